//! Operations on the bits of numbers.

use anabranch_ir::{Binary, Prim, Unary};
use anabranch_tensor::{DType, Result, ensure};

use crate::formula::Term;

fn signed(bytes: usize) -> DType {
    match bytes {
        1 => DType::I8,
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    }
}

fn bitcast(x: Term, dtype: DType) -> Term {
    x.site.prim(Prim::Bitcast(dtype), &[x])
}

/// The bits of a real number or a bool, as a signed integer.
pub fn bits(x: Term) -> Term {
    if x.dtype() == DType::Bool { x.cast(DType::I8) } else { bitcast(x, signed(x.dtype().size())) }
}

/// The integer of the dtype of `x` that has the low bits of `pattern`.
fn mask(x: Term, pattern: u64) -> Term {
    x.site.int(pattern as i64).cast(x.dtype())
}

fn shift(op: Binary, x: Term, count: u32) -> Term {
    x.binary(op, mask(x, count.into()))
}

/// With zeros coming in.
pub(crate) fn shift_right_logical(x: Term, count: u32) -> Term {
    if x.dtype().is_unsigned() {
        return shift(Binary::Shr, x, count);
    }
    shift(Binary::Shr, x, count) & mask(x, u64::MAX >> (64 - 8 * x.dtype().size() as u32 + count))
}

pub(crate) fn rotate_left(x: Term, count: u32) -> Term {
    shift(Binary::Shl, x, count) | shift_right_logical(x, 8 * x.dtype().size() as u32 - count)
}

/// The same bytes as another dtype. A narrower one adds a last axis, and a wider one takes it away.
pub fn reinterpret(x: Term, to: DType) -> Result<Term> {
    let (site, from) = (x.site, x.dtype());
    ensure!(from != DType::String && to != DType::String, "cannot read {from} as {to}");
    if from.size() == to.size() && [from, to].iter().all(|it| it.is_integer() || it.is_float()) {
        return Ok(bitcast(x, to));
    }
    let (rank, mut dims) = (x.rank()?, x.dims()?);
    if from.size() > to.size() {
        dims.push(site.size(from.size() / to.size()));
    } else if from.size() < to.size() {
        let fits =
            dims.pop().map_or(site.flag(false), |last| last.eq((to.size() / from.size()) as i64));
        fits.require(
            &format!("the last axis does not hold the {from}s of one {to}"),
            &[x.shape()],
        )?;
    }
    let parts = || site.stack(&[Unary::Real, Unary::Imag].map(|part| x.unary(part)), rank);
    let words = bits(if from.is_complex() { parts() } else { x });
    let words = regrouped(words, signed(to.real().size()));
    Ok(match to {
        DType::Bool => words.reshape(&dims).ne(0),
        _ if to.is_complex() => {
            let pairs = bitcast(words, to.real()).reshape(&[&dims[..], &[site.int(2)]].concat());
            let [re, im] = [0, 1].map(|at| pairs.gather(dims.len(), site.int(at)));
            re.binary(Binary::Complex, im)
        }
        _ => bitcast(words, to).reshape(&dims),
    })
}

/// Little-endian words as others, in row-major order and in any shape.
fn regrouped(words: Term, to: DType) -> Term {
    let (site, from) = (words.site, words.dtype().size());
    let places =
        |count: usize, bytes: usize| (0..count).map(move |at| (at, (8 * bytes * at) as u32));
    if from >= to.size() {
        let part = |(_, place)| shift(Binary::Shr, words.flatten(), place).cast(to);
        let parts = Vec::from_iter(places(from / to.size(), to.size()).map(part));
        return if parts.len() == 1 { words } else { site.stack(&parts, 1) };
    }
    let (count, flat) = (to.size() / from, words.flatten());
    let part = |(at, place)| {
        let len = flat.dim(0) / count as i64;
        let part = flat.strided(0, site.size(at) * len.min(1), len, count as isize).cast(to);
        shift(Binary::Shl, part & mask(part, (1 << (8 * from)) - 1), place)
    };
    places(count, from).map(part).reduce(|a, b| a | b).unwrap_or(words)
}

/// The bits of each integer as an int32 or an int64, with zeros above them.
fn in_word(x: Term) -> Term {
    let width = 8 * x.dtype().size() as u32;
    let word = bits(x).cast(if width > 32 { DType::I64 } else { DType::I32 });
    if width < 32 { word & mask(word, (1 << width) - 1) } else { word }
}

/// How many bits of each integer are set, in its own dtype.
pub fn population_count(x: Term) -> Term {
    let (word, width) = (in_word(x), 8 * x.dtype().size() as u32);
    let (down, low) = (
        |x, count| shift(Binary::Shr, x, count),
        |field: u32| mask(word, u64::MAX / ((1 << field) + 1)),
    );
    // Each step adds neighbouring counts, in fields of twice the width.
    let pairs = word - (down(word, 1) & low(1));
    let nibbles = (pairs & low(2)) + (down(pairs, 2) & low(2));
    let bytes = (nibbles + down(nibbles, 4)) & low(4);
    let total = (3..width.ilog2()).fold(bytes, |sums, step| sums + down(sums, 1 << step));
    (total & mask(word, 0x7f)).cast(x.dtype())
}

/// How many zeros come before each integer's first set bit, in its own dtype.
pub fn leading_zeros<'a>(x: Term<'a>) -> Term<'a> {
    let (word, width) = (in_word(x), 8 * x.dtype().size() as i64);
    // A float's exponent is the place of its first bit. A clear second bit keeps it from rounding up.
    let length = |word: Term<'a>| {
        let head = if width < 32 { word } else { word & !shift(Binary::Shr, word, 1) };
        let length = (shift(Binary::Shr, bits(head.cast(DType::F32)), 23) - 126).max(0);
        if width < 32 { length } else { word.lt(0).select(32, length) }
    };
    let length = if width > 32 {
        let [high, low] = [shift(Binary::Shr, word, 32), word].map(|half| half.cast(DType::I32));
        length(high.eq(0).select(low, high)) + high.ne(0).cast(DType::I32) * 32
    } else {
        length(word)
    };
    (width - length).cast(x.dtype())
}

/// The next float after `x` on the way to `goal`. It works on bits, so subnormals are not flushed.
pub fn next_after<'a>(x: Term<'a>, goal: Term<'a>) -> Term<'a> {
    let (start, end) = (bits(x), bits(goal));
    let sign = mask(start, 1 << (8 * x.dtype().size() - 1));
    let (size, end_size) = (start & !sign, end & !sign);
    let shrinks = start.binary(Binary::Xor, end).lt(0) | size.gt(end_size);
    let tiniest = (end & sign) | mask(start, 1);
    let moved = size.eq(0).select(tiniest, shrinks.select(start - 1, start + 1));
    let moved = (start.eq(end) | (size | end_size).eq(0)).select(end, moved);
    (x.ne(x) | goal.ne(goal)).select(x + goal, bitcast(moved, x.dtype()))
}

/// A format of floats that has no dtype here, such as one of 8 bits.
#[derive(Clone, Copy)]
pub struct NarrowFloat {
    pub mantissa_bits: i32,
    /// That of the least normal number.
    pub least_exponent: i32,
    pub largest: f64,
    /// What a greater number becomes: infinity, NaN or `largest`.
    pub overflow: f64,
    pub signs_zero: bool,
}

/// The nearest number of `format` to each float32 or float64, with ties to even.
pub fn round_to(x: Term, format: NarrowFloat) -> Term {
    let digits = if x.dtype() == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
    let size = x.unary(Unary::Abs).min(2.0 * format.largest);
    let power = bitcast(bits(size) & mask(bits(size), u64::MAX << (digits - 1)), x.dtype());
    // Adding so great a number leaves no room for the digits that the format lacks.
    let great = power.max(2f64.powi(format.least_exponent))
        * 2f64.powi(digits as i32 - 1 - format.mantissa_bits);
    let rounded = (size + great) - great;
    let rounded = rounded.gt(format.largest).select(format.overflow, rounded);
    let is_negative = if format.signs_zero { bits(x).lt(0) } else { x.lt(0) & rounded.ne(0) };
    is_negative.select(-rounded, rounded)
}
