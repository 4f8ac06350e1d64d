//! Rules for the primitives that move elements.

use anabranch_ir::{Builder, Combine, Indexing, Prim, Reduction, Value};
use anabranch_tensor::{DType, Dims, Result};

use super::{Generator, Rule, Want};

pub const RULES: &[Rule] = &[
    reshape,
    broadcast,
    iota,
    transpose,
    concat,
    pad,
    slice,
    slice,
    update_slice,
    gather,
    gather,
    scatter,
    masked,
];

type Made = Result<Option<Value>>;

fn reshape(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let mut dims = want.dims.clone();
    match g.rng.u8(..3) {
        0 => dims = Dims::from_slice(&[want.len()]),
        1 => dims.reverse(),
        _ => dims.insert(g.rng.usize(..=dims.len()), 1),
    }
    let (x, shape) = (g.value(b, &want.sized(&dims), fuel)?, g.shape(b, &want.dims));
    b.reshape(x, shape).map(Some)
}

fn broadcast(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let kept = &want.dims[g.rng.usize(..=want.dims.len())..];
    let dims: Dims = kept.iter().map(|&dim| g.pick(&[1, dim])).collect();
    let x = g.value(b, &want.sized(&dims), fuel)?;
    let shape = if g.rng.bool() {
        g.shape(b, &want.dims)
    } else {
        let like = g.value(b, want, fuel.min(1))?;
        b.shape_of(like)?
    };
    b.broadcast(x, shape).map(Some)
}

fn iota(g: &mut Generator, b: &mut Builder, want: &Want, _: u32) -> Made {
    if want.dims.len() != 1 || !(want.dtype.is_signed() || want.dtype.is_float() && want.len() < 9)
    {
        return Ok(None);
    }
    let len = g.count(b, want.len());
    b.prim(Prim::Iota(want.dtype), &[len]).map(Some)
}

fn transpose(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if want.dims.len() < 2 {
        return Ok(None);
    }
    let (mut permutation, mut source) = (Dims::from_iter(0..want.dims.len()), want.clone());
    g.rng.shuffle(&mut permutation);
    permutation.iter().zip(&want.dims).for_each(|(&axis, &dim)| source.dims[axis] = dim);
    let x = g.value(b, &source, fuel)?;
    b.transpose(x, &permutation).map(Some)
}

fn concat(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let Some(axis) = g.axis(want) else { return Ok(None) };
    let (mut left, mut parts) = (want.dims[axis], vec![]);
    for remaining in (0..g.rng.usize(2..=3)).rev() {
        let size = if remaining == 0 { left } else { g.rng.usize(left.min(1)..=left.div_ceil(2)) };
        parts.push(g.value(b, &want.resized(axis, size), fuel)?);
        left -= size;
    }
    b.concat(&parts, axis).map(Some)
}

fn pad(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let mut margin = |room: usize| g.rng.usize(..=room.min(2));
    let low: Dims = want.dims.iter().map(|&dim| margin(dim / 2)).collect();
    let high: Dims = want.dims.iter().map(|&dim| margin(dim / 2)).collect();
    let inner: Dims = (0..low.len()).map(|axis| want.dims[axis] - low[axis] - high[axis]).collect();
    let (x, value) = (g.value(b, &want.sized(&inner), fuel)?, g.value(b, &want.sized(&[]), 0)?);
    b.prim(Prim::Pad { low, high }, &[x, value]).map(Some)
}

/// The first position of a slice of `len` among `size`.
fn start(
    g: &mut Generator,
    b: &mut Builder,
    size: usize,
    len: usize,
    stride: isize,
    fuel: u32,
) -> Result<Value> {
    let span = len.saturating_sub(1) * stride.unsigned_abs();
    let (room, first) = ((size - span).max(1), if stride < 0 { span } else { 0 });
    if g.rng.bool() {
        return Ok(b.int((first + g.rng.usize(..room)) as i64));
    }
    let offset = g.indices(b, &[], room, fuel)?;
    let first = b.number_like(offset, first as f64)?;
    b.add(offset, first)
}

fn slice(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let Some(axis) = g.axis(want) else { return Ok(None) };
    let (len, stride) = (want.dims[axis], g.pick(&[1, 1, 1, 1, 2, -1, -2isize]));
    let size = len * stride.unsigned_abs() + g.rng.usize(..3);
    let args = [
        g.value(b, &want.resized(axis, size), fuel)?,
        start(g, b, size, len, stride, fuel)?,
        g.count(b, len),
    ];
    b.prim(Prim::Slice { axis, stride }, &args).map(Some)
}

fn combine(g: &mut Generator, want: &Want) -> Combine {
    use Combine::*;
    g.pick(match want.dtype {
        DType::Bool => &[Set],
        dtype if dtype.is_integer() => Combine::ALL,
        _ => &[Set, Set, Add, Add, Max, Min],
    })
}

fn update_slice(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let Some(axis) = g.axis(want) else { return Ok(None) };
    let (size, stride) = (want.dims[axis], g.pick(&[1, 1, 1, 2, -1isize]));
    let len = g.rng.usize(size.min(1)..=size.div_ceil(stride.unsigned_abs()));
    let args = [
        g.value(b, want, fuel)?,
        g.value(b, &want.resized(axis, len), fuel)?,
        start(g, b, size, len, stride, fuel)?,
    ];
    b.prim(Prim::UpdateSlice { axis, stride, combine: combine(g, want) }, &args).map(Some)
}

/// An indexing along `axis`, and indices of these dimensions after the batch axes of `dims`.
fn indexing(
    g: &mut Generator,
    b: &mut Builder,
    dims: &[usize],
    axis: usize,
    picks: &[usize],
    fuel: u32,
) -> Result<(Indexing, Value)> {
    let batch_dims = if g.one_in(4) { g.rng.usize(..=axis) } else { 0 };
    let lenient = dims[axis] == 0 || g.one_in(5);
    let indices = g.indices(
        b,
        &[&dims[..batch_dims], picks].concat(),
        dims[axis] + usize::from(lenient),
        fuel,
    )?;
    Ok((Indexing { axis, batch_dims, lenient }, indices))
}

fn gather(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let axis = g.rng.usize(..=want.dims.len());
    let (picks, after) =
        want.dims[axis..].split_at(g.rng.usize(..=(want.dims.len() - axis).min(2)));
    let dims = [&want.dims[..axis], &[g.size_beside(want.len())], after].concat();
    let x = g.value(b, &want.sized(&dims), fuel)?;
    let (indexing, indices) = indexing(g, b, &dims, axis, picks, fuel)?;
    b.prim(Prim::Gather(indexing), &[x, indices]).map(Some)
}

fn scatter(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let Some(axis) = g.axis(want) else { return Ok(None) };
    let picks = &[g.rng.usize(1..4), 2][..g.rng.usize(..3)];
    let x = g.value(b, want, fuel)?;
    let (indexing, indices) = indexing(g, b, &want.dims, axis, picks, fuel)?;
    let updates = g.value(
        b,
        &want.sized(&[&want.dims[..axis], picks, &want.dims[axis + 1..]].concat()),
        fuel,
    )?;
    b.prim(Prim::Scatter(indexing, combine(g, want)), &[x, indices, updates]).map(Some)
}

/// The greatest of a value and of the rows that a mask picks: a size that depends on the data.
fn masked(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if !g.options.dynamic_shapes {
        return Ok(None);
    }
    let rows = g.size_beside(want.len());
    let (x, mask) = (
        g.value(b, &want.with_axis(0, rows), fuel)?,
        g.value(b, &Want::exact(DType::Bool, &[rows]), fuel)?,
    );
    let positions = b.prim(Prim::NonZero, &[mask])?;
    let picked = b.gather(x, positions, 0)?;
    greatest(g, b, picked, want).map(Some)
}

/// The greatest of some value and any number of `rows`.
pub fn greatest(g: &mut Generator, b: &mut Builder, rows: Value, want: &Want) -> Result<Value> {
    let (best, floor) = (b.reduce(Reduction::Max, rows, &[0])?, g.value(b, want, 0)?);

    b.binary(Reduction::Max.binary(want.dtype), best, floor)
}
