//! The instruction sets that vector programs and precompiled kernels are compiled for.

use std::sync::LazyLock;

/// An instruction set, ordered from the least to the most capable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Vectors of 128 bits, which every processor of the target has: NEON, or SSE on x86-64.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
}

static CURRENT: LazyLock<Level> = LazyLock::new(|| {
    let cap = match std::env::var("ANABRANCH_SIMD").map(|it| it.to_ascii_lowercase()).as_deref() {
        Ok("portable") => Level::Portable,
        Ok("avx2") => Level::Avx2,
        _ => Level::Avx512,
    };
    cap.min(Level::detect())
});

impl Level {
    /// The best level of this processor, capped by `ANABRANCH_SIMD` (`portable` or `avx2`).
    #[inline]
    pub fn current() -> Self {
        *CURRENT
    }

    /// Every level that this processor can run.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Portable, Self::Avx2, Self::Avx512].into_iter().filter(|&it| it <= Self::detect())
    }

    /// The fewest lanes that a program may have: one register of 32-bit elements.
    pub fn lanes(self) -> usize {
        match self {
            Self::Portable => 4,
            Self::Avx2 => 8,
            Self::Avx512 => 16,
        }
    }

    /// How many vectors of [`lanes`](Self::lanes) 32-bit elements fit in registers.
    pub fn registers(self) -> usize {
        match self {
            Self::Portable if cfg!(target_arch = "aarch64") => 32,
            Self::Portable | Self::Avx2 => 16,
            Self::Avx512 => 32,
        }
    }

    pub(crate) fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") && has!("popcnt") {
                let wide = has!("avx512f") && has!("avx512dq") && has!("avx512bw");
                return if wide && has!("avx512vl") { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }
}
