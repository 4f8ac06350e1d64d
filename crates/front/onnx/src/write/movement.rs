//! The rules for indexing, convolutions and the library's kernels.

use anabranch_ir::{Combine, ConvSpec, Indexing, Padding, Prim, Type};
use anabranch_library::Kernel;
use anabranch_library::formula::Term;
use anabranch_library::sorting::{Ordering, take};
use anabranch_library::windows::Slide;
use anabranch_tensor::{DType, Result, Shape};

use super::arithmetic::signed_order;
use super::lower::node;
use crate::graph::Attr;
use crate::import::{channels_first, channels_last};

pub fn rewrite<'a>(prim: &Prim, args: &[Term<'a>], shape: &Shape) -> Result<Option<Term<'a>>> {
    let (x, s, dtype) = (args[0], args[0].site, args[0].dtype());
    let steps = |start: Term<'a>, len, stride| start.index() + s.iota(len) * stride as i64;
    Ok(Some(match *prim {
        Prim::SumTo => {
            let (kept, extra) = (args[1].index(), x.shape().dim(0) - args[1].dim(0));
            let axes = s.concat(&[s.int(1).broadcast(&[extra]), kept], 0).eq(1).nonzero();
            let attrs = [("noop_with_empty_axes", Attr::Int(1))];
            node("ReduceSum", &attrs, &[x, axes], &[Type::Tensor(dtype, Shape::UNKNOWN)])
                .reshape_as(kept)
        }
        Prim::Slice { axis, stride } if stride < 0 => {
            x.gather(axis, steps(args[1], args[2], stride))
        }
        Prim::UpdateSlice { axis, stride: 1, combine } => {
            let (start, len) = (args[2].index(), args[1].dim(axis));
            let new = combine
                .binary()
                .map_or(args[1], |op| x.slice(axis, start, len).binary(op, args[1]));
            let after = x.slice(axis, start + len, x.dim(axis) - (start + len));
            s.concat(&[x.slice(axis, 0, start), new, after], axis)
        }
        Prim::UpdateSlice { axis, stride, combine } => {
            let indexing = Indexing { axis, ..Indexing::default() };
            x.scatter_by(indexing, steps(args[2], args[1].dim(axis), stride), args[1], combine)
        }
        Prim::Gather(indexing @ Indexing { lenient: true, .. }) => {
            let [x, indices] = with_spare(x, args[1], indexing.axis)?;
            x.gather_by(Indexing { lenient: false, ..indexing }, indices)
        }
        Prim::Scatter(indexing @ Indexing { axis, lenient: true, .. }, combine) => {
            let [wider, indices] = with_spare(x, args[1], axis)?;
            let strict = Indexing { lenient: false, ..indexing };
            wider.scatter_by(strict, indices, args[2], combine).slice(axis, 0, x.dim(axis))
        }
        Prim::Gather(indexing) if indexing.batch_dims > 0 => {
            let rows = Rows::new(x, args[1], indexing)?;
            let dims = [args[1].dims()?, rows.dims[indexing.batch_dims + 1..].into()].concat();
            rows.matrix.gather(0, rows.positions).reshape(&dims).transpose(&inverse(&rows.order))
        }
        Prim::Scatter(indexing, combine) => scatter([x, args[1], args[2]], indexing, combine)?,
        Prim::Pad { ref low, ref high } if dtype == DType::String => {
            let mut x = x;
            for axis in 0..low.len() {
                let mut dims = x.dims()?;
                let [before, after] = [low[axis], high[axis]].map(|width| {
                    dims[axis] = s.size(width);
                    args[1].broadcast(&dims)
                });
                x = s.concat(&[before, x, after], axis);
            }
            x
        }
        Prim::MatMul { transpose_a, transpose_b } if transpose_a || transpose_b => {
            let turned = |x: Term<'a>, turns| if turns { x.adjoint() } else { x };
            turned(x, transpose_a).matmul(turned(args[1], transpose_b))
        }
        Prim::Conv(spec) if dtype == DType::F32 => convolution(x, args[1], spec, shape)?,
        Prim::Conv(spec) => by_taps(x, args[1], spec)?,
        Prim::ConvImageGrad(spec) => s
            .zero(dtype)
            .broadcast_as(args[2])
            .pull_back(x, &|image| by_taps(image, args[1], spec))?,
        Prim::ConvFilterGrad(spec) => s
            .zero(dtype)
            .broadcast_as(args[2])
            .pull_back(args[1], &|filter| by_taps(x, filter, spec))?,
        Prim::Host(ref host) if let Some(&Kernel::Sorting(ordering)) = host.downcast() => {
            sorting(ordering, args)?
        }
        _ => return Ok(None),
    }))
}

/// `x` with one more place along `axis`, and indices that name that one if they are out of range.
fn with_spare<'a>(x: Term<'a>, indices: Term<'a>, axis: usize) -> Result<[Term<'a>; 2]> {
    let (s, indices, len) = (x.site, indices.index(), x.dim(axis));
    Ok([
        x.pad_axis(axis, [s.int(0), s.int(1)])?,
        (indices.ge(0) & indices.lt(len)).select(indices, len),
    ])
}

/// An indexed tensor as a matrix, with a row for each place along the batch and the indexed axis.
struct Rows<'a> {
    matrix: Term<'a>,
    /// The tensor's sizes once the indexed axis follows the batch.
    dims: Vec<Term<'a>>,
    positions: Term<'a>,
    /// The transpose of what is picked that puts the axes of the indices first.
    order: Vec<usize>,
}

impl<'a> Rows<'a> {
    fn new(
        x: Term<'a>,
        indices: Term<'a>,
        Indexing { axis, batch_dims, .. }: Indexing,
    ) -> Result<Self> {
        let (s, moved) = (x.site, x.move_axis(axis, batch_dims));
        let (dims, own) = (moved.dims()?, indices.rank()? - batch_dims);
        let matrix =
            moved.reshape(&[s.product(&dims[..=batch_dims]), s.product(&dims[batch_dims + 1..])]);
        let mut positions = indices.index();
        if batch_dims > 0 {
            let firsts = s.iota(s.product(&dims[..batch_dims])) * dims[batch_dims];
            positions = positions + firsts.reshape(&dims[..batch_dims]).expand_to(batch_dims + own);
        }
        let mut order = Vec::from_iter(0..dims.len() - 1 + own);
        order[batch_dims..axis + own].rotate_right(own);
        Ok(Self { matrix, dims, positions: positions.reshape(&[positions.element_count()]), order })
    }
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_by_key(|&axis| order[axis]);
    inverse
}

/// ScatterND would be shorter, but ONNX Runtime's takes equal indices in any order.
fn scatter<'a>(
    [x, indices, updates]: [Term<'a>; 3],
    indexing: Indexing,
    combine: Combine,
) -> Result<Term<'a>> {
    let Rows { matrix, dims, positions, order } = Rows::new(x, indices, indexing)?;
    let size = [positions.dim(0), matrix.dim(1)];
    let args =
        [matrix, positions.expand(&[1]).broadcast(&size), updates.transpose(&order).reshape(&size)];
    let reduction =
        Attr::Text(if combine == Combine::Set { "none" } else { combine.name() }.into());
    let merged = node("ScatterElements", &[("reduction", reduction)], &args, &[matrix.ty()]);
    Ok(merged.reshape(&dims).move_axis(indexing.batch_dims, indexing.axis))
}

fn slides(spec: ConvSpec) -> [Slide; 2] {
    [0, 1].map(|axis| {
        let padding =
            if let Padding::Explicit(widths) = spec.padding { Some(widths[axis]) } else { None };
        Slide { stride: spec.strides[axis], dilation: spec.dilations[axis], padding }
    })
}

fn convolution<'a>(
    image: Term<'a>,
    filter: Term<'a>,
    spec: ConvSpec,
    shape: &Shape,
) -> Result<Term<'a>> {
    let (s, [mut image, filter]) = (image.site, [image, filter].map(|it| it.expect_rank(4)));
    let groups = image.known_dim(3)? / filter.known_dim(2)?.max(1);
    let mut pads = [0; 4];
    for (axis, slide) in slides(spec).iter().enumerate() {
        let (dim, stride) = (image.dim(1 + axis), slide.stride as i64);
        let span = (filter.dim(axis) - 1) * slide.dilation as i64 + 1;
        let total = ((dim - 1) / stride * stride + span - dim).max(0);
        match slide
            .padding
            .map_or([total / 2, total - total / 2], |it| it.map(|width| s.size(width)))
        {
            [before, after] if let Some(widths) = before.as_int().zip(after.as_int()) => {
                (pads[axis], pads[2 + axis]) = widths
            }
            widths => image = image.pad_axis(1 + axis, widths)?,
        }
    }
    let ints = |sizes: [usize; 2]| Attr::Ints(sizes.map(|size| size as i64).into());
    let attrs = [
        ("strides", ints(spec.strides)),
        ("dilations", ints(spec.dilations)),
        ("pads", Attr::Ints(pads.into())),
        ("group", Attr::Int(groups as i64)),
    ];
    let ty =
        Type::Tensor(DType::F32, [0, 3, 1, 2].map(|axis| shape.dim(axis)).into_iter().collect());
    Ok(channels_last(node(
        "Conv",
        &attrs,
        &[channels_first(image), filter.transpose(&[3, 2, 0, 1])],
        &[ty],
    )))
}

/// A convolution as one product for each group, which has every dtype and derivatives.
fn by_taps<'a>(image: Term<'a>, filter: Term<'a>, spec: ConvSpec) -> Result<Term<'a>> {
    let (s, [image, filter], [down, across]) =
        (image.site, [image, filter].map(|it| it.expect_rank(4)), slides(spec));
    let sizes = [1, filter.known_dim(0)?, filter.known_dim(1)?, 1];
    let taps = Slide::all_taps(
        &[Slide::STILL, down, across, Slide::STILL],
        &sizes,
        image,
        s.zero(image.dtype()),
    )?;
    let ([batch, rows, columns, channels], [_, _, inputs, outputs]) =
        (taps[0].dims_of_rank()?, filter.dims_of_rank()?);
    let (groups, stops, count) = (channels / inputs, batch * rows * columns, s.size(taps.len()));
    let patches = s.stack(&taps, 3).reshape(&[stops, count, groups, inputs]).move_axis(2, 0);
    let weights = filter.reshape(&[count * inputs, groups, outputs / groups]).move_axis(1, 0);
    let sums = patches.reshape(&[groups, stops, count * inputs]).matmul(weights);
    Ok(sums.move_axis(0, 1).reshape(&[batch, rows, columns, outputs]))
}

/// Keys without NaN, and in dtypes that TopK takes, which together are in the order of `x`.
fn plain_keys(x: Term) -> Vec<Term> {
    let x = x.widened();
    match x.dtype().is_float() {
        true => vec![x.ne(x).cast(DType::I32), x.ne(x).select(0, x)],
        false => vec![signed_order(x).cast(DType::I64)],
    }
}

fn sorting<'a>(ordering: Ordering, args: &[Term<'a>]) -> Result<Term<'a>> {
    let (s, last) = (args[0].site, args[0].axis(-1)?);
    let len = args[0].dim(last);
    // TopK is stable, so the first key goes last.
    let order = |largest: bool| {
        let keys = Vec::from_iter(args.iter().copied().flat_map(plain_keys));
        let sorted = |key: Term<'a>| {
            let types = [key.ty(), Type::Tensor(DType::I64, key.known_shape())];
            node(
                "TopK",
                &[("largest", Attr::Int(largest.into()))],
                &[key, s.vector(&[len])],
                &types,
            )
        };
        let others = keys.iter().rev().skip(1);
        others
            .fold(sorted(keys[keys.len() - 1]), |order, &key| take(order, sorted(take(key, order))))
    };
    Ok(match ordering {
        Ordering::Ascending => order(false),
        Ordering::Greatest { count } => order(true).slice(last, 0, s.size(count)),
        Ordering::Search { inclusive } => {
            let (sorted, values) = (args[0].expand(&[last]), args[1].expand(&[last + 1]));
            let is_below = |x: Term<'a>, y: Term<'a>| x.lt(y) | (y.ne(y) & x.eq(x));
            let counted =
                if inclusive { !is_below(values, sorted) } else { is_below(sorted, values) };
            counted.index().sum(&[last + 1])
        }
    })
}
