//! A 128-bit vector as a plain array, which the compiler maps to NEON or SSE2.

use std::array::from_fn;

use super::Vector;
use crate::matmul::Tiled;

#[derive(Clone, Copy)]
pub(crate) struct Portable<T, const LANES: usize>([T; LANES]);

impl<T: Tiled, const LANES: usize> Vector for Portable<T, LANES> {
    type Element = T;
    type Mask = usize;
    const LANES: usize = LANES;

    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller vouches for every lane.
        Self(unsafe { from.cast::<[T; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller vouches for every lane.
        unsafe { to.cast::<[T; LANES]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn mask(count: usize) -> usize {
        count
    }

    #[inline(always)]
    unsafe fn load_masked(from: *const T, count: usize) -> Self {
        // SAFETY: the caller vouches for the first `count` lanes.
        Self(from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { T::zero() }))
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, count: usize) {
        // SAFETY: the caller vouches for the first `count` lanes.
        unsafe { to.copy_from_nonoverlapping(self.0.as_ptr(), count) }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].times_plus(factor.0[lane], addend.0[lane])))
    }

    #[inline(always)]
    unsafe fn total(self) -> T {
        self.0.into_iter().fold(T::zero(), T::add)
    }
}
