//! Products and convolutions of int32, by the instruction that multiplies 16-bit integers in pairs.
//!
//! Each number is `low + (high << 16)` with both halves signed, so that modulo 2³²
//!
//! ```text
//! a × b = a.low × b.low + ((a.high × b.low + a.low × b.high) << 16)
//! ```
//!
//! Quantized numbers have no high half, and take one pass, at twice the rate of float32.

use std::num::Wrapping;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anabranch_team::Team;

use crate::conv::convolve_directly;
use crate::scratch::with_scratch;
use crate::sharing::split;
use crate::simd::vectorized;
use crate::{Axes, Batch, Conv, Factor, Matrix, Output, Packed, PackedFilter};
use crate::{matmul, matmul_packed, plain_matmul};

/// As a factor, two int16 that are neighbours along the summed axis. As a sum, an int32.
pub(crate) type Pair = Wrapping<i32>;

/// With fewer rows or columns, pairing up the other operand takes longer than it saves.
const LEAST_SIDE: usize = 4;

#[inline(always)]
pub(crate) fn pair_product(a: Pair, b: Pair) -> Pair {
    (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)
}

#[inline(always)]
fn high(x: i32) -> i32 {
    x.wrapping_add(0x8000) >> 16
}

/// The two halves of an operand, in some form.
#[derive(Default)]
pub struct Halves<P> {
    low: P,
    high: P,
    has_high: bool,
}

impl<P> Halves<P> {
    fn get(&self) -> (&P, Option<&P>) {
        (&self.low, self.has_high.then_some(&self.high))
    }

    fn fill(&mut self, (low, high): Paired, mut pack: impl FnMut(&mut P, &[Pair])) {
        self.has_high = high.is_some();
        pack(&mut self.low, low);
        high.into_iter().for_each(|high| pack(&mut self.high, high));
    }
}

/// The low halves, and the high ones unless all are zero.
type Paired<'a> = (&'a [Pair], Option<&'a [Pair]>);

/// Lends `work` the halves of `data`, in pairs along the middle of `axes`.
fn with_pairs(team: &Team, data: &[i32], axes: Axes, work: impl FnOnce(Paired)) {
    let len = axes.outer * axes.len.div_ceil(2) * axes.inner;
    with_scratch(len, |low| {
        if !pair_up(team, data, axes, low, |x| x) {
            return work((low, None));
        }
        with_scratch(len, |highs| {
            pair_up(team, data, axes, highs, high);
            work((low, Some(highs)));
        });
    });
}

/// Returns whether any number has a high half.
fn pair_up(
    team: &Team,
    data: &[i32],
    Axes { outer, len, inner }: Axes,
    out: &mut [Pair],
    half: impl Fn(i32) -> i32 + Sync,
) -> bool {
    let has_high = AtomicBool::new(false);
    split(team, data.len() / 4, outer, out, |planes, out| {
        let data = &data[planes.start * len * inner..planes.end * len * inner];
        let pair = |a: i32, b: i32| Wrapping(half(a) & 0xffff | half(b) << 16);
        // Rows of an even length run into each other.
        let len = if inner == 1 && len % 2 == 0 { data.len() } else { len };
        let highs = vectorized(
            #[inline(always)]
            || {
                let planes = out.chunks_exact_mut(len.div_ceil(2) * inner);
                for (plane, out) in data.chunks_exact(len * inner).zip(planes) {
                    let (whole, odd) = plane.split_at(len / 2 * 2 * inner);
                    let (out, last) = out.split_at_mut(len / 2 * inner);
                    last.iter_mut().zip(odd).for_each(|(out, &a)| *out = pair(a, 0));
                    if inner == 1 {
                        let pairs = out.iter_mut().zip(whole.as_chunks().0);
                        pairs.for_each(|(out, &[a, b])| *out = pair(a, b));
                        continue;
                    }
                    for (rows, out) in whole.chunks(2 * inner).zip(out.chunks_mut(inner)) {
                        let columns = out.iter_mut().zip(rows.iter().zip(&rows[inner..]));
                        columns.for_each(|(out, (&a, &b))| *out = pair(a, b));
                    }
                }
                data.iter().fold(0, |any, &x| any | high(x))
            },
        );
        has_high.fetch_or(highs != 0, Relaxed);
    });
    has_high.into_inner()
}

/// Puts a bilinear `product` together from those of the halves.
fn by_halves<B: ?Sized>(
    (a_low, a_high): Paired,
    (b_low, b_high): (&B, Option<&B>),
    out: &mut [i32],
    product: impl Fn(&[Pair], &B, &mut [Pair]),
) {
    let out: &mut [Pair] = bytemuck::cast_slice_mut(out);
    product(a_low, b_low, out);
    for (a, b) in a_high.map(|a| (a, b_low)).into_iter().chain(b_high.map(|b| (a_low, b))) {
        with_scratch(out.len(), |upper| {
            product(a, b, upper);
            out.iter_mut().zip(upper).for_each(|(sum, upper)| *sum += *upper << 16);
        });
    }
}

/// The pairs of a matrix that lay around `axes`, with the summed axis last.
fn rows_of(pairs: &[Pair], axes: Axes) -> Matrix<'_, Pair> {
    match axes.inner {
        1 => Matrix::new(pairs, axes.outer, axes.len.div_ceil(2)),
        rows => Matrix::new(pairs, axes.len.div_ceil(2), rows).transposed(),
    }
}

/// The same convolution on pairs of channels, and how its input and its filter lie around those.
fn in_pairs(conv: &Conv) -> (Conv, [Axes; 2]) {
    let channels = conv.in_channels / conv.groups;
    let input = Axes::new(conv.input_len() / channels, channels, 1);
    let taps = conv.window.size.iter().product();
    let paired = Conv { in_channels: conv.groups * channels.div_ceil(2), ..*conv };
    (paired, [input, Axes::new(taps, channels, conv.out_channels)])
}

impl Factor for i32 {
    type Packed = Halves<Packed<Pair>>;
    type PackedFilter = Halves<PackedFilter<Pair>>;

    fn pack(team: &Team, b: Matrix<Self>, into: &mut Self::Packed) {
        let (data, axes) = b.around(0).expect("weights have no gaps");
        with_pairs(team, data, axes, |b| {
            into.fill(b, |into, half| into.pack(team, rows_of(half, axes).transposed()));
        });
    }

    fn matmul(
        team: &Team,
        a: Matrix<Self>,
        b: Matrix<Self>,
        packed: Option<&Self::Packed>,
        out: &mut [Self],
    ) {
        let ([rows, depth], [_, columns]) = (a.shape(), b.shape());
        let least = if packed.is_some() { 1 } else { LEAST_SIDE };
        let pays = rows >= least && columns >= LEAST_SIDE && depth > 1;
        let (true, Some((left, across)), Some((right, down))) = (pays, a.around(1), b.around(0))
        else {
            return plain_matmul(team, Batch { count: 1, a_step: 0, b_step: 0 }, a, b, out);
        };
        with_pairs(team, left, across, |a| match packed {
            Some(b) => by_halves(a, b.get(), out, |a, b, out| {
                matmul_packed(team, rows_of(a, across), b, Output::new(out));
            }),
            None => with_pairs(team, right, down, |b| {
                by_halves(a, b, out, |a, b, out| {
                    let b = rows_of(b, down).transposed();
                    matmul(team, rows_of(a, across), b, Output::new(out));
                });
            }),
        });
    }

    fn pack_filter(team: &Team, conv: &Conv, filter: &[Self], into: &mut Self::PackedFilter) {
        if conv.in_channels > 0 {
            let (conv, [_, axes]) = in_pairs(conv);
            with_pairs(team, filter, axes, |filter| {
                into.fill(filter, |into, half| into.pack(team, &conv, half));
            });
        }
    }

    fn conv2d(
        team: &Team,
        conv: &Conv,
        [input, filter]: [&[Self]; 2],
        packed: Option<&Self::PackedFilter>,
        out: &mut [Self],
    ) {
        if conv.check(input.len(), filter.len(), out.len()) {
            return out.fill(0);
        }
        let (conv, [across, down]) = in_pairs(conv);
        with_pairs(team, input, across, |input| match packed.filter(|it| it.low.serves(&conv)) {
            Some(filter) => by_halves(input, filter.get(), out, |input, filter, out| {
                filter.convolve(team, &conv, input, out);
            }),
            None => with_pairs(team, filter, down, |filter| {
                by_halves(input, filter, out, |input, filter, out| {
                    convolve_directly(team, &conv, [input, filter], out);
                });
            }),
        });
    }
}
