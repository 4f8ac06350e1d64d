//! The inverse cosine transform of a block, in fixed point. Every rounding here shows in the samples.

use std::array::from_fn;
use std::f64::consts::{PI, SQRT_2};
use std::num::Wrapping;

use super::Block;

/// A way to turn a component's blocks into samples.
pub(super) struct Transform {
    factors: Block,
    is_accurate: bool,
}

impl Transform {
    pub fn new(steps: Block, is_accurate: bool) -> Self {
        // The fast transform leaves out these scales, and has two bits of fraction.
        let scale = |k: usize| if k == 0 { 1.0 } else { (k as f64 * PI / 16.0).cos() * SQRT_2 };
        let scaled = |at: usize| {
            let scale = (scale(at / 8) * scale(at % 8) * 16384.0).round() as i64;
            ((i64::from(steps[at] as u16) * scale + 2048) >> 12) as i16
        };
        Self { factors: if is_accurate { steps } else { from_fn(scaled) }, is_accurate }
    }

    pub fn samples(&self, block: &Block) -> [[u8; 8]; 8] {
        let scaled = |at: usize| block[at].wrapping_mul(self.factors[at]);
        let level = |x: i32| (x + 128).clamp(0, 255) as u8;
        if self.is_accurate {
            let column = |x| accurate(from_fn(|y| Wrapping(scaled(8 * y + x).into())), 11);
            let columns: [_; 8] = from_fn(column);
            from_fn(|y| accurate(from_fn(|x| columns[x][y]), 18).map(|it| level(it.0)))
        } else {
            let columns: [_; 8] = from_fn(|x| fast(from_fn(|y| Wrapping(scaled(8 * y + x)))));
            from_fn(|y| fast(from_fn(|x| columns[x][y])).map(|it| level(i32::from(it.0) >> 5)))
        }
    }
}

/// Arai, Agui and Nakajima's factorisation, with constants of 8 bits of fraction.
#[inline]
fn fast(c: [Wrapping<i16>; 8]) -> [Wrapping<i16>; 8] {
    let times = |x: Wrapping<i16>, k: i32| Wrapping(((i32::from((x << 2).0) * k) >> 10) as i16);
    let (sum, difference, outer) = (c[0] + c[4], c[0] - c[4], c[2] + c[6]);
    let inner = times(c[2] - c[6], 362) - outer;
    let even = [sum + outer, difference + inner, difference - inner, sum - outer];

    let (near_sum, near, far_sum, far) = (c[5] + c[3], c[5] - c[3], c[1] + c[7], c[1] - c[7]);
    let shared = times(near + far, 473);
    let first = far_sum + near_sum;
    let second = times(near, -413) - near + shared - first;
    let third = times(far_sum - near_sum, 362) - second;
    let odd = [first, second, third, shared - times(far, 277) - third];
    from_fn(|i| if i < 4 { even[i] + odd[i] } else { even[7 - i] - odd[7 - i] })
}

/// Loeffler, Ligtenberg and Moschytz's, with 13 bits of fraction, of which `shift` are rounded off.
#[inline]
fn accurate(c: [Wrapping<i32>; 8], shift: usize) -> [Wrapping<i32>; 8] {
    let times = |x: Wrapping<i32>, k: i32| x * Wrapping(k);
    let half = Wrapping(1 << (shift - 1));
    let (sum, difference) = (((c[0] + c[4]) << 13) + half, ((c[0] - c[4]) << 13) + half);
    let shared = times(c[2] + c[6], 4433);
    let (outer, inner) = (shared + times(c[2], 6270), shared - times(c[6], 15137));
    let even = [sum + outer, difference + inner, difference - inner, sum - outer];

    let shared = times(c[1] + c[3] + c[5] + c[7], 9633);
    let (ends, middle) = (times(c[1] + c[7], 7373), times(c[3] + c[5], 20995));
    let (high, low) = (shared - times(c[3] + c[7], 16069), shared - times(c[1] + c[5], 3196));
    let odd = [
        times(c[1], 12299) - ends + low,
        times(c[3], 25172) - middle + high,
        times(c[5], 16819) - middle + low,
        times(c[7], 2446) - ends + high,
    ];
    from_fn(|i| if i < 4 { even[i] + odd[i] } else { even[7 - i] - odd[7 - i] } >> shift)
}
