//! The tiles, compiled for each element type and instruction set.

use anabranch_simd::Level;
use bytemuck::Pod;
use num_traits::Zero;

use super::tile::{Panels, Tile, Tiles, dots, multiply, pack};
use crate::conv::Taps;
use crate::integers::{Pair, pair_product};
#[cfg(target_arch = "x86_64")]
use crate::simd::x86::{Pairs256, Pairs512, PairsVnni};
use crate::simd::{Portable, Vector};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};

/// What tiles multiply: a float, or two short integers.
pub trait Tiled: Pod + Zero + Send + Sync {
    #[doc(hidden)]
    fn tiles() -> &'static Tiles<Self>;
    /// One lane of a tile's step.
    #[doc(hidden)]
    fn times_plus(self, factor: Self, addend: Self) -> Self;
}

/// The table for one vector type, with its kernels compiled under the given attribute.
macro_rules! tiles {
    ($(#[$features:meta])? $vector:ty, rows: $($rows:literal)*) => {{
        type T = <$vector as Vector>::Element;
        $(#[$features])?
        unsafe fn kernel<const R: usize, const N: usize>(tile: &Tile<T>, start: usize, end: usize) {
            // SAFETY: the conditions are passed on.
            unsafe { multiply::<$vector, R, N>(tile, start, end) }
        }
        $(#[$features])?
        unsafe fn dots_kernel(shared: *const T, others: [*const T; 4], len: usize) -> [T; 4] {
            // SAFETY: the conditions are passed on.
            unsafe { dots::<$vector>(shared, others, len) }
        }
        $(#[$features])?
        unsafe fn pack_kernel(from: Panels<T>, to: Panels<T>, depth: usize, columns: usize) {
            // SAFETY: the conditions are passed on.
            unsafe { pack::<$vector>(from, to, depth, columns) }
        }
        $(#[$features])?
        unsafe fn depthwise_kernel(taps: &mut Taps<T>) {
            // SAFETY: the conditions are passed on.
            unsafe { taps.multiply::<$vector>() }
        }
        Tiles {
            lanes: <$vector>::LANES,
            rows: [$($rows),*].len(),
            narrow: [
                kernel::<1, 1>, kernel::<2, 1>, kernel::<3, 1>, kernel::<4, 1>,
                kernel::<5, 1>, kernel::<6, 1>, kernel::<7, 1>, kernel::<8, 1>,
            ],
            panel: &[$(kernel::<$rows, 2>),*],
            two_panels: [kernel::<1, 4>, kernel::<2, 4>],
            four_panels: kernel::<1, 8>,
            dots: dots_kernel,
            pack: pack_kernel,
            depthwise: depthwise_kernel,
        }
    }};
}

/// One table for each `Level` that the target has, in the order of that enum.
macro_rules! levels {
    ($portable:ty, $avx2:ty, $avx512:ty) => {
        &[
            #[cfg(not(target_arch = "x86_64"))]
            tiles!($portable, rows: 1 2 3 4 5 6 7 8),
            #[cfg(target_arch = "x86_64")]
            tiles!($portable, rows: 1 2 3 4),
            #[cfg(target_arch = "x86_64")]
            tiles!(#[target_feature(enable = "avx2,fma")] $avx2, rows: 1 2 3 4 5 6),
            #[cfg(target_arch = "x86_64")]
            tiles!(#[target_feature(enable = "avx512f,avx512bw")] $avx512, rows: 1 2 3 4 5 6 7 8),
        ]
    };
}

macro_rules! floats {
    ($type:ty, $($vectors:ty),*) => {
        impl Tiled for $type {
            fn tiles() -> &'static Tiles<Self> {
                static TABLES: &[Tiles<$type>] = levels!($($vectors),*);
                &TABLES[Level::current() as usize]
            }

            #[inline(always)]
            fn times_plus(self, factor: Self, addend: Self) -> Self {
                // Without the instruction, a fused multiply-add is a slow library call.
                let is_fused = cfg!(target_arch = "aarch64");
                if is_fused { self.mul_add(factor, addend) } else { self * factor + addend }
            }
        }
    };
}

floats!(f32, Portable<f32, 4>, __m256, __m512);
floats!(f64, Portable<f64, 2>, __m256d, __m512d);

impl Tiled for Pair {
    fn tiles() -> &'static Tiles<Self> {
        static TABLES: &[Tiles<Pair>] = levels!(Portable<Pair, 4>, Pairs256, Pairs512);
        #[cfg(target_arch = "x86_64")]
        if Level::current() == Level::Avx512 && is_x86_feature_detected!("avx512vnni") {
            static VNNI: Tiles<Pair> = tiles!(
                #[target_feature(enable = "avx512f,avx512vnni")] PairsVnni,
                rows: 1 2 3 4 5 6 7 8
            );
            return &VNNI;
        }
        &TABLES[Level::current() as usize]
    }

    #[inline(always)]
    fn times_plus(self, factor: Self, addend: Self) -> Self {
        pair_product(self, factor) + addend
    }
}
