//! Chooses an instruction set at run time, and lets one piece of code be compiled for each.
//!
//! Plain loops go through [`vectorized`] and are left to the compiler. Products need exact control
//! of registers, so they are written against [`Vector`].

mod portable;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use anabranch_simd::Level;
pub(crate) use portable::Portable;

/// Runs `work` compiled for the current level. Only inlined code is compiled that way, so `work`
/// and what it calls are marked `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    match Level::current() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level was detected on this processor.
        Level::Avx512 => unsafe { x86::with_avx512(work) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Level::Avx2 => unsafe { x86::with_avx2(work) },
        _ => work(),
    }
}

/// One register of floats, or of [pairs](crate::integers::Pair).
///
/// Every method needs the vector's instruction set, and pointers valid for the lanes it touches.
pub(crate) trait Vector: Copy {
    type Element: crate::matmul::Tiled;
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
    /// `count` is less than `LANES`.
    unsafe fn store_first(self, to: *mut Self::Element, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    /// `self * factor + addend`, fused where the processor can.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The sum of the lanes.
    unsafe fn total(self) -> Self::Element;
}

/// Starts to bring a line into the second-level cache. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line, options(nostack, preserves_flags));
    }
}
