//! Gathering and scattering by tensors of indices.

use anabranch_ir::{Combine, Indexing, Reduction};
use anabranch_tensor::{DType, Result, ensure, normalize_axis};

use crate::formula::{NodeSite, Term, binary, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    binary("Gather", |x, indices| x.gather(0, indices)),
    single("GatherV2", gather),
    single("GatherNd", |s| {
        let target = Target::new(s, s.input(0), s.input(1))?;
        Ok(target.rows.gather_by(target.indexing, target.indices))
    }),
    single("ScatterNd", |s| {
        let [indices, updates, shape] = s.inputs();
        if updates.dtype() == DType::Bool {
            let none = s.zero(DType::I32).broadcast_as(shape);
            return Ok(scatter_nd(s, none, indices, updates.cast(DType::I32), Combine::Add)?.ne(0));
        }
        scatter_nd(s, s.zero(updates.dtype()).broadcast_as(shape), indices, updates, Combine::Add)
    }),
    single("TensorScatterUpdate", |s| {
        scatter_nd(s, s.input(0), s.input(1), s.input(2), Combine::Set)
    }),
    single("TensorScatterAdd", |s| scatter_nd(s, s.input(0), s.input(1), s.input(2), Combine::Add)),
    single("TensorScatterSub", |s| {
        scatter_nd(s, s.input(0), s.input(1), -s.input(2), Combine::Add)
    }),
    single("TensorScatterMax", |s| scatter_nd(s, s.input(0), s.input(1), s.input(2), Combine::Max)),
    single("TensorScatterMin", |s| scatter_nd(s, s.input(0), s.input(1), s.input(2), Combine::Min)),
    single("ScatterNdNonAliasingAdd", |s| {
        scatter_nd(s, s.input(0), s.input(1), s.input(2), Combine::Add)
    }),
    single("InplaceUpdate", |s| Ok(update_rows(s, s.input(2), Combine::Set))),
    single("InplaceAdd", |s| Ok(update_rows(s, s.input(2), Combine::Add))),
    single("InplaceSub", |s| Ok(update_rows(s, -s.input(2), Combine::Add))),
    single("DynamicStitch", dynamic_stitch),
    single("ParallelDynamicStitch", dynamic_stitch),
    several("DynamicPartition", dynamic_partition),
    single("OneHot", one_hot),
    single("Where", |s| {
        let x = s.input(0);
        let mask = if x.dtype() == DType::Bool { x } else { x.ne(0) };
        Ok(coordinates(mask.flatten().nonzero(), &x.dims()?))
    }),
    single("UnravelIndex", |s| {
        let [indices, dims] = s.inputs();
        let (flat, dims) = (indices.flatten().index(), dims.expect_rank(1).entries()?);
        (flat.ge(0) & flat.lt(s.product(&dims))).require("an index is out of range", &[indices])?;
        let found = coordinates(flat, &dims).transpose(&[1, 0]).cast(indices.dtype());
        Ok(if indices.rank()? == 0 { found.flatten() } else { found })
    }),
];

fn gather(s: NodeSite) -> Result<Term> {
    let [x, indices, axis] = s.inputs();
    let (axis, batch_dims) = (x.axis(axis.known_int()?)?, s.attr::<i64>("batch_dims")?);
    let batch_dims = if batch_dims < 0 { indices.axis(batch_dims)? } else { batch_dims as usize };
    if indices.is_scalar() && batch_dims == 0 {
        return Ok(x.at(axis, indices));
    }
    Ok(x.gather_by(Indexing { axis, batch_dims, lenient: false }, indices))
}

/// A matrix with a row of coordinates for each row-major position in a tensor of these dimensions.
pub(super) fn coordinates<'a>(positions: Term<'a>, dims: &[Term<'a>]) -> Term<'a> {
    let (s, mut rest) = (positions.site, positions);
    if dims.is_empty() {
        return s.zeros(DType::I64, &[positions.dim(0), s.int(0)]);
    }
    let mut columns = vec![];
    for dim in dims[1..].iter().rev() {
        columns.push(rest % dim.max(1));
        rest = rest / dim.max(1);
    }
    columns.push(rest);
    columns.reverse();
    s.stack(&columns, 1)
}

/// The row-major position of the coordinates along the last axis of `indices`, and whether each
/// coordinate is in range.
pub(super) fn positions<'a>(indices: Term<'a>, dims: &[Term<'a>]) -> Result<[Term<'a>; 2]> {
    let (s, last, indices) = (indices.site, indices.axis(-1)?, indices.index());
    let strides: Vec<_> = (0..dims.len()).map(|axis| s.product(&dims[axis + 1..])).collect();
    let in_range = (indices.ge(0) & indices.lt(s.vector(dims))).reduce(Reduction::Min, &[last]);
    Ok([(indices * s.vector(&strides)).sum(&[last]), in_range])
}

/// A tensor with its first axes merged into one, and coordinates on those as positions on that.
struct Target<'a> {
    rows: Term<'a>,
    indices: Term<'a>,
    indexing: Indexing,
}

impl<'a> Target<'a> {
    fn new(s: NodeSite<'a>, x: Term<'a>, coordinates: Term<'a>) -> Result<Self> {
        let (dims, last) = (x.dims()?, coordinates.axis(-1)?);
        let depth = coordinates.known_dim(last)?;
        ensure!(depth <= dims.len(), "{depth} coordinates are too many for {}", x.ty());
        let lenient = s.attr_or("bad_indices_policy", "")? == "IGNORE";
        let indexing = Indexing { lenient, ..Indexing::default() };
        if depth == 1 {
            return Ok(Self { rows: x, indices: coordinates.squeeze(&[last]), indexing });
        }
        let [indices, in_range] = positions(coordinates, &dims[..depth])?;
        if !lenient {
            in_range.require("an index is out of range", &[coordinates, x.shape()])?;
        }
        let rows = x.reshape(&[&[s.product(&dims[..depth])], &dims[depth..]].concat());
        Ok(Self {
            rows,
            indices: if lenient { (!in_range).select(-1, indices) } else { indices },
            indexing,
        })
    }
}

fn scatter_nd<'a>(
    s: NodeSite<'a>,
    x: Term<'a>,
    indices: Term<'a>,
    updates: Term<'a>,
    combine: Combine,
) -> Result<Term<'a>> {
    s.promise(x.known_shape());
    // Unlike GatherNd, these read a vector as several indices of one coordinate.
    let indices = if indices.rank()? == 1 { indices.expand(&[1]) } else { indices };
    let Target { rows, indices, indexing } = Target::new(s, x, indices)?;
    Ok(rows.scatter_by(indexing, indices, updates, combine).reshape(&x.dims()?))
}

fn update_rows<'a>(s: NodeSite<'a>, rows: Term<'a>, combine: Combine) -> Term<'a> {
    let [x, indices] = s.inputs();
    x.scatter(indices.index().floor_mod(x.dim(0).max(1)), rows, combine)
}

fn dynamic_stitch(s: NodeSite) -> Result<Term> {
    let inputs = s.all_inputs();
    ensure!(inputs.len() >= 2, "there is nothing to stitch");
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let last =
        indices.iter().fold(s.int(-1), |last, i| last.max(i.reduce_all(Reduction::Max).index()));
    let (dims, leading) = (data[0].dims()?, indices[0].rank()?);
    ensure!(leading <= dims.len(), "{} does not fit {}", indices[0].ty(), data[0].ty());
    let empty = s.zeros(data[0].dtype(), &[&[last + 1], &dims[leading..]].concat());
    Ok(indices.iter().zip(data).fold(empty, |all, (&i, &rows)| all.scatter(i, rows, Combine::Set)))
}

fn dynamic_partition(s: NodeSite) -> Result<Vec<Term>> {
    let ([x, labels], count) = (s.inputs(), s.attr::<i64>("num_partitions")?);
    let (dims, leading) = (x.dims()?, labels.rank()?);
    ensure!(leading <= dims.len(), "{} does not fit {}", labels.ty(), x.ty());
    let rows = x.reshape(&[&[labels.element_count()], &dims[leading..]].concat());
    (labels.ge(0) & labels.lt(count)).require("a partition is out of range", &[labels])?;
    Ok((0..count).map(|part| rows.gather(0, labels.flatten().eq(part).nonzero())).collect())
}

/// Whether each of `indices` equals each position on a new axis of size `depth`.
pub(super) fn hits<'a>(indices: Term<'a>, depth: Term<'a>, axis: usize) -> Result<Term<'a>> {
    let classes = indices.site.iota(depth).expand_to(indices.rank()? + 1 - axis);
    Ok(indices.index().expand(&[axis]).eq(classes))
}

fn one_hot(s: NodeSite) -> Result<Term> {
    let [indices, depth, on, off] = s.inputs();
    let axis = normalize_axis(s.attr("axis")?, indices.rank()? + 1)?;
    let hits = hits(indices, depth.expect_rank(0).index(), axis)?;
    Ok(hits.select(on.expect_rank(0), off.expect_rank(0)))
}
