//! AVX2 and AVX-512 vectors.

// Each method is one intrinsic, whose conditions are those that `Vector` puts on its caller.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use super::Vector;
use crate::integers::Pair;

#[target_feature(enable = "avx2,fma,popcnt")]
pub(crate) fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,popcnt")]
pub(crate) fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// AMD's masked stores of AVX2 take some 40 cycles.
#[inline(always)]
unsafe fn in_pieces<V: Vector>(all: V, to: *mut V::Element, count: usize) {
    let (from, mut at) = ((&raw const all).cast::<V::Element>(), 0);
    for piece in [4, 2, 1] {
        if piece < V::LANES && count & piece != 0 {
            from.add(at).copy_to_nonoverlapping(to.add(at), piece);
            at += piece;
        }
    }
}

macro_rules! vector {
    (
        $vector:ty: [$element:ty; $lanes:literal], $mask_type:ty,
        $splat:expr, $load:expr, $store:expr, $add:expr, $mul_add:expr,
        mask: |$count:ident| $mask:expr,
        load_masked: |$from:ident, $load_mask:ident| $load_masked:expr,
        store_first: $store_first:expr,
        total: |$value:ident| $total:expr,
    ) => {
        impl Vector for $vector {
            type Element = $element;
            type Mask = $mask_type;
            const LANES: usize = $lanes;

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                $load(from)
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                $store(to, self)
            }

            #[inline(always)]
            unsafe fn mask($count: usize) -> $mask_type {
                $mask
            }

            #[inline(always)]
            unsafe fn load_masked($from: *const $element, $load_mask: $mask_type) -> Self {
                $load_masked
            }

            #[inline(always)]
            unsafe fn store_first(self, to: *mut $element, count: usize) {
                $store_first(self, to, count)
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                $add(self, other)
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                $mul_add(self, factor, addend)
            }

            #[inline(always)]
            unsafe fn total(self) -> $element {
                let $value = self;
                $total
            }
        }
    };
}

vector! {
    __m256: [f32; 8], __m256i,
    _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_fmadd_ps,
    mask: |count| {
        let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)
    },
    load_masked: |from, mask| _mm256_maskload_ps(from, mask),
    store_first: in_pieces,
    total: |all| {
        let four = _mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    },
}

vector! {
    __m256d: [f64; 4], __m256i,
    _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_add_pd, _mm256_fmadd_pd,
    mask: |count| {
        _mm256_cmpgt_epi64(_mm256_set1_epi64x(count as i64), _mm256_setr_epi64x(0, 1, 2, 3))
    },
    load_masked: |from, mask| _mm256_maskload_pd(from, mask),
    store_first: in_pieces,
    total: |all| {
        let two = _mm_add_pd(_mm256_castpd256_pd128(all), _mm256_extractf128_pd::<1>(all));
        _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
    },
}

vector! {
    __m512: [f32; 16], __mmask16,
    _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_fmadd_ps,
    mask: |count| ((1u32 << count) - 1) as __mmask16,
    load_masked: |from, mask| _mm512_maskz_loadu_ps(mask, from),
    store_first: |all, to, count| _mm512_mask_storeu_ps(to, Self::mask(count), all),
    total: |all| _mm512_reduce_add_ps(all),
}

vector! {
    __m512d: [f64; 8], __mmask8,
    _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_add_pd, _mm512_fmadd_pd,
    mask: |count| ((1u32 << count) - 1) as __mmask8,
    load_masked: |from, mask| _mm512_maskz_loadu_pd(mask, from),
    store_first: |all, to, count| _mm512_mask_storeu_pd(to, Self::mask(count), all),
    total: |all| _mm512_reduce_add_pd(all),
}

/// The same bits as another vector.
#[inline(always)]
unsafe fn cast<A: Copy, B: Copy>(vector: A) -> B {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    std::mem::transmute_copy(&vector)
}

/// Pairs in a register of floats, which has the same loads and stores.
macro_rules! pairs {
    ($name:ident($floats:ty), $add:ident, |$a:ident, $b:ident, $sums:ident| $mul_add:expr) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name($floats);

        impl Vector for $name {
            type Element = Pair;
            type Mask = <$floats as Vector>::Mask;
            const LANES: usize = <$floats>::LANES;

            #[inline(always)]
            unsafe fn splat(value: Pair) -> Self {
                Self(Vector::splat(f32::from_bits(value.0 as u32)))
            }

            #[inline(always)]
            unsafe fn load(from: *const Pair) -> Self {
                Self(Vector::load(from.cast()))
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut Pair) {
                self.0.store(to.cast())
            }

            #[inline(always)]
            unsafe fn mask(count: usize) -> Self::Mask {
                <$floats>::mask(count)
            }

            #[inline(always)]
            unsafe fn load_masked(from: *const Pair, mask: Self::Mask) -> Self {
                Self(Vector::load_masked(from.cast(), mask))
            }

            #[inline(always)]
            unsafe fn store_first(self, to: *mut Pair, count: usize) {
                self.0.store_first(to.cast(), count)
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                Self(cast($add(cast(self.0), cast(other.0))))
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                let ($a, $b, $sums) = (cast(self.0), cast(factor.0), cast(addend.0));
                Self(cast($mul_add))
            }

            #[inline(always)]
            unsafe fn total(self) -> Pair {
                cast::<_, [Pair; Self::LANES]>(self.0).into_iter().sum()
            }
        }
    };
}

pairs!(Pairs256(__m256), _mm256_add_epi32, |a, b, sums| {
    _mm256_add_epi32(_mm256_madd_epi16(a, b), sums)
});
pairs!(Pairs512(__m512), _mm512_add_epi32, |a, b, sums| {
    _mm512_add_epi32(_mm512_madd_epi16(a, b), sums)
});
pairs!(PairsVnni(__m512), _mm512_add_epi32, |a, b, sums| _mm512_dpwssd_epi32(sums, a, b));
