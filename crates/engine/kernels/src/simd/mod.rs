//! Chooses an instruction set at run time, and lets one piece of code be compiled for each.
//!
//! Plain loops go through [`vectorized`] and are left to the compiler. Products need exact control
//! of registers, so they are written against [`Vector`].

mod portable;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use std::sync::LazyLock;

pub(crate) use portable::Portable;

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// What every processor of the target has: NEON on AArch64, SSE2 on x86-64.
    Portable,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Level {
    /// The best level of this processor, capped by the environment variable `ANABRANCH_SIMD`
    /// (`portable`, `avx2` or `avx512`), which is read once.
    #[inline]
    pub fn get() -> Self {
        static LEVEL: LazyLock<Level> = LazyLock::new(|| Level::detect().min(Level::cap()));
        *LEVEL
    }

    fn cap() -> Self {
        match std::env::var("ANABRANCH_SIMD").unwrap_or_default().to_ascii_lowercase().as_str() {
            "portable" => Self::Portable,
            "avx2" => Self::Avx2,
            _ => Self::Avx512,
        }
    }

    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("popcnt") {
                let wide =
                    has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }
}

/// Runs `work` compiled for the current level. Only inlined code is compiled that way, so `work`
/// and what it calls are marked `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    match Level::get() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level was detected on this processor.
        Level::Avx512 => unsafe { x86::with_avx512(work) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Level::Avx2 => unsafe { x86::with_avx2(work) },
        _ => work(),
    }
}

/// One register of floats.
///
/// Every method needs the vector's instruction set, and pointers valid for the lanes it touches.
pub(crate) trait Vector: Copy {
    type Element: crate::Float;
    /// Selects the first few lanes.
    type Mask: Copy;
    const LANES: usize;

    unsafe fn splat(value: Self::Element) -> Self;
    unsafe fn load(from: *const Self::Element) -> Self;
    unsafe fn store(self, to: *mut Self::Element);
    /// `count` is at most `LANES`.
    unsafe fn mask(count: usize) -> Self::Mask;
    /// Lanes outside the mask are zero, and their memory is not touched.
    unsafe fn load_masked(from: *const Self::Element, mask: Self::Mask) -> Self;
    unsafe fn store_masked(self, to: *mut Self::Element, mask: Self::Mask);
    unsafe fn add(self, other: Self) -> Self;
    /// `self * factor + addend`, fused where the processor can.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The sum of the lanes.
    unsafe fn total(self) -> Self::Element;
}
