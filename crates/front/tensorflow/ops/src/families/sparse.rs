//! Sparse tensors as coordinates, values and a dense shape.

use anabranch_ir::{Combine, Reduction};
use anabranch_library::matrices::shifted;
use anabranch_library::sorting::argsort;
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, normalize_axis};

use super::indexing::{coordinates, positions};
use super::segment::{bincount, identity};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("SparseToDense", to_dense),
    several("SparseReshape", reshape),
    several("SparseReorder", |s| Ok(Sparse::input(s, 0)?.sorted()?.outputs()[..2].into())),
    several("SparseFillEmptyRows", |s| {
        let x = Sparse::input(s, 0)?;
        fill_empty_rows(x.indices, x.values, x.dims[0], s.input(3))
    }),
    several("SparseFillEmptyRowsGrad", fill_empty_rows_grad),
    several("SparseConcat", concat),
    several("SparseSlice", |s| {
        let x = Sparse::input(s, 0)?;
        let [start, size] = [3, 4].map(|input| s.input(input).entries_of_len(x.dims.len()));
        Ok(x.slice(&start?, &size?).outputs())
    }),
    single("SparseSliceGrad", |s| {
        let [dy, indices, start, kept] = s.inputs();
        values_at(s, indices, kept + start, dy)
    }),
    several("SparseAddGrad", |s| {
        let [dy, a, b, sum] = s.inputs();
        Ok(vec![values_at(s, a, sum, dy)?, values_at(s, b, sum, dy)?])
    }),
    several("SparseSplit", split),
    several("SparseAdd", |s| {
        let (sum, threshold) = (merge(s, |a, b| a + b)?, s.input(6));
        let alone = merge_with(s, |x| s.int(1).broadcast_as(x.shape()), |a, b| a + b)?.values.eq(1);
        Ok(sum.rows((alone | sum.values.abs().ge(threshold)).nonzero()).outputs())
    }),
    several("SparseSparseMaximum", |s| Ok(merge(s, Term::max)?.outputs()[..2].into())),
    several("SparseSparseMinimum", |s| Ok(merge(s, Term::min)?.outputs()[..2].into())),
    single("SparseReduceSum", |s| Reduced::new(s)?.dense(Combine::Add)),
    single("SparseReduceMax", |s| Reduced::new(s)?.dense(Combine::Max)),
    several("SparseReduceSumSparse", |s| Ok(Reduced::new(s)?.sparse(Combine::Add)?.outputs())),
    several("SparseReduceMaxSparse", |s| Ok(Reduced::new(s)?.sparse(Combine::Max)?.outputs())),
    single("SparseSoftmax", softmax),
    single("SparseDenseCwiseAdd", |s| Ok(s.input(1) + dense_at_entries(s)?)),
    single("SparseDenseCwiseMul", |s| Ok(s.input(1) * dense_at_entries(s)?)),
    single("SparseDenseCwiseDiv", |s| {
        // TensorFlow does not look for one among halves.
        if !matches!(s.input(3).dtype(), DType::F16 | DType::BF16) {
            s.input(3).ne(0).require("the dense divisor holds a zero", &[])?;
        }
        Ok(s.input(1) / dense_at_entries(s)?)
    }),
    single("SparseTensorDenseAdd", |s| {
        let (x, dense) = (Sparse::input(s, 0)?, s.input(3));
        let dense = dense.expect(s.shape_of_sizes(&x.dims));
        Ok(dense.flatten().scatter(x.positions()?, x.values, Combine::Add).reshape(&x.dims))
    }),
    single("SparseTensorDenseMatMul", matmul),
    single("SparseBincount", |s| {
        let x = Sparse::input(s, 0)?;
        let rows = (x.dims.len() > 1).then_some(x.dims[0]);
        bincount(
            s,
            x.values,
            if rows.is_some() { x.column(0) } else { s.int(0) },
            rows,
            s.input(3),
            s.input(4),
        )
    }),
];

#[derive(Clone)]
pub(super) struct Sparse<'a> {
    /// A row of int64 coordinates for each value.
    pub indices: Term<'a>,
    pub values: Term<'a>,
    pub dims: Vec<Term<'a>>,
}

impl<'a> Sparse<'a> {
    fn new(indices: Term<'a>, values: Term<'a>, shape: Term<'a>) -> Result<Self> {
        let dims = shape.expect(Shape::from_iter([indices.known_shape().dim(1)])).entries()?;
        ensure!(!dims.is_empty(), "a sparse tensor must not be a scalar");
        let indices = indices.expect(Shape::from_iter([None, Some(dims.len())])).index();
        Ok(Self { indices, values: values.expect_rank(1), dims })
    }

    /// From three inputs in a row.
    pub fn input(s: NodeSite<'a>, first: usize) -> Result<Self> {
        Self::new(s.input(first), s.input(first + 1), s.input(first + 2))
    }

    pub fn outputs(&self) -> Vec<Term<'a>> {
        vec![self.indices, self.values, self.values.site.vector(&self.dims)]
    }

    fn column(&self, axis: usize) -> Term<'a> {
        self.indices.at(1, self.indices.site.size(axis))
    }

    /// The row-major position of each value.
    pub fn positions(&self) -> Result<Term<'a>> {
        checked_positions(self.indices, &self.dims)
    }

    fn rows(&self, rows: Term<'a>) -> Self {
        Self {
            indices: self.indices.gather(0, rows),
            values: self.values.gather(0, rows),
            dims: self.dims.clone(),
        }
    }

    fn sorted(&self) -> Result<Self> {
        Ok(self.rows(argsort(&[self.positions()?])))
    }

    /// What lies in a box, which may reach past the edges.
    fn slice(&self, start: &[Term<'a>], size: &[Term<'a>]) -> Self {
        let s = self.values.site;
        let indices = self.indices - s.vector(start);
        let inside = (indices.ge(0) & indices.lt(s.vector(size))).reduce(Reduction::Min, &[1]);
        let dims =
            (0..start.len()).map(|axis| (self.dims[axis] - start[axis]).clamp(0, size[axis]));
        Self { indices, values: self.values, dims: dims.collect() }.rows(inside.nonzero())
    }
}

fn checked_positions<'a>(indices: Term<'a>, dims: &[Term<'a>]) -> Result<Term<'a>> {
    let (s, [positions, in_range]) = (indices.site, positions(indices, dims)?);
    let count =
        dims.iter().fold(s.number(DType::F64, 1.0), |count, dim| count * dim.cast(DType::F64));
    let valid = in_range.all() & count.lt(i64::MAX as f64);
    valid.require(
        "a sparse index is out of range, or the shape is too large",
        &[indices, s.vector(dims)],
    )?;
    Ok(positions)
}

/// The distinct keys in increasing order, and the place of each key among them.
pub(super) fn groups(keys: Term) -> Result<[Term; 2]> {
    let order = argsort(&[keys]);
    let sorted = keys.gather(0, order);
    let is_first = sorted.ne(shifted(sorted, 0, -1)?) | keys.site.iota(keys.dim(0)).eq(0);
    let places = is_first.index().cumulative(Reduction::Sum, 0, false, false) - 1;
    Ok([
        sorted.gather(0, is_first.nonzero()),
        keys.zeros_like().scatter(order, places, Combine::Set),
    ])
}

/// For each row of `wanted`, the value that has those `indices`, or zero.
fn values_at<'a>(
    s: NodeSite<'a>,
    wanted: Term<'a>,
    indices: Term<'a>,
    values: Term<'a>,
) -> Result<Term<'a>> {
    let count = indices.dim(0);
    let (all, axis) = (s.concat(&[indices, wanted], 0), s.constant(Tensor::vector(vec![0i64])));
    let group = s.apply_all("UniqueV2", &[], &[all, axis])?[1];
    let table =
        combined(values.expect_rank(1), group.slice(0, 0, count), all.dim(0), Combine::Add)?;
    Ok(table.gather(0, group.slice(0, count, wanted.dim(0))))
}

/// Combines the values of each of `count` groups.
fn combined<'a>(
    values: Term<'a>,
    group: Term<'a>,
    count: Term<'a>,
    combine: Combine,
) -> Result<Term<'a>> {
    Ok(identity(values, combine)?.broadcast(&[count]).scatter(group, values, combine))
}

fn to_dense(s: NodeSite) -> Result<Term> {
    let [indices, shape, values, default] = s.inputs();
    let (indices, dims) = (indices.expand_to(2), shape.expect_rank(1).entries()?);
    let positions =
        checked_positions(indices.expect(Shape::from_iter([None, Some(dims.len())])), &dims)?;
    if s.attr("validate_indices")? {
        let rising = positions.gt(positions.cumulative(Reduction::Max, 0, true, false));
        rising.require("sparse indices are repeated or out of order", &[indices])?;
    }
    let empty = default.expect_rank(0).broadcast(&[s.product(&dims)]);
    Ok(empty
        .scatter(positions, values.broadcast_as(positions.shape()), Combine::Set)
        .reshape(&dims))
}

fn reshape(s: NodeSite) -> Result<Vec<Term>> {
    let [indices, old, new] = s.inputs();
    let (old, new) = (old.expect_rank(1).entries()?, new.expect_rank(1).entries()?);
    let (count, given) = (s.product(&old), s.product(&new).abs());
    let new: Vec<_> = new.iter().map(|dim| dim.eq(-1).select(count / given.max(1), *dim)).collect();
    let fits = new.iter().fold(s.product(&new).eq(count), |fits, dim| fits & dim.ge(0));
    fits.require("a sparse tensor cannot take this shape", &[s.input(1), s.input(2)])?;
    let indices = indices.expect(Shape::from_iter([None, Some(old.len())]));
    Ok(vec![coordinates(positions(indices, &old)?[0], &new), s.vector(&new)])
}

/// Gives the indices, the values, which rows were empty, and where each old value went.
pub(super) fn fill_empty_rows<'a>(
    indices: Term<'a>,
    values: Term<'a>,
    rows: Term<'a>,
    default: Term<'a>,
) -> Result<Vec<Term<'a>>> {
    let (s, count) = (indices.site, indices.dim(0));
    let own = indices.at(1, s.int(0));
    let empty = s.flag(true).broadcast(&[rows]).scatter(
        own,
        s.flag(false).broadcast(&[count]),
        Combine::Set,
    );
    let missing = empty.nonzero();
    let added =
        missing.expand(&[1]).pad(&[[s.int(0); 2], [s.int(0), indices.dim(1) - 1]], s.int(0))?;
    let order = argsort(&[s.concat(&[own, missing], 0)]);
    let values = s.concat(&[values, default.expect_rank(0).broadcast_as(missing.shape())], 0);
    let moved =
        order.zeros_like().scatter(order, s.iota(order.dim(0)), Combine::Set).slice(0, 0, count);
    Ok(vec![s.concat(&[indices, added], 0).gather(0, order), values.gather(0, order), empty, moved])
}

pub(super) fn fill_empty_rows_grad(s: NodeSite) -> Result<Vec<Term>> {
    let [moved, dy] = s.inputs().map(|x| x.expect_rank(1));
    let own = dy.gather(0, moved);
    Ok(vec![own, dy.scatter(moved, own.zeros_like(), Combine::Set).sum(&[0])])
}

fn concat(s: NodeSite) -> Result<Vec<Term>> {
    let count: usize = s.attr("N")?;
    let part = |i| Sparse::new(s.input(i), s.input(count + i), s.input(2 * count + i));
    let mut dims = part(0)?.dims;
    let axis = normalize_axis(s.attr("concat_dim")?, dims.len())?;
    let (mut offset, mut indices, mut values) = (vec![s.int(0); dims.len()], vec![], vec![]);
    for i in 0..count.max(1) {
        let part = part(i)?;
        ensure!(part.dims.len() == dims.len(), "sparse tensors to join differ in rank");
        dims[axis] = part.dims[axis];
        s.vector(&dims)
            .eq(s.vector(&part.dims))
            .require("sparse tensors to join differ in shape", &[])?;
        indices.push(part.indices + s.vector(&offset));
        values.push(part.values);
        offset[axis] = offset[axis] + part.dims[axis];
    }
    dims[axis] = offset[axis];
    Ok(Sparse { indices: s.concat(&indices, 0), values: s.concat(&values, 0), dims }
        .sorted()?
        .outputs())
}

/// The first parts take what does not divide.
fn split(s: NodeSite) -> Result<Vec<Term>> {
    let (x, count) = (Sparse::input(s, 1)?, s.attr::<i64>("num_split")?);
    let axis = normalize_axis(s.input(0).known_int()?, x.dims.len())?;
    let dim = x.dims[axis];
    (dim.ge(count) & s.flag(count > 0)).require("num_split must be from 1 to the size", &[dim])?;
    let (mut start, mut size) = (vec![s.int(0); x.dims.len()], x.dims.clone());
    let parts = (0..count).map(|part| {
        start[axis] = dim / count * part + (dim % count).min(part);
        size[axis] = dim / count + (dim % count).gt(part).index();
        x.slice(&start, &size).outputs()
    });
    let parts: Vec<_> = parts.collect();
    Ok((0..3).flat_map(|field| parts.iter().map(move |part| part[field])).collect())
}

fn merge<'a>(s: NodeSite<'a>, op: fn(Term<'a>, Term<'a>) -> Term<'a>) -> Result<Sparse<'a>> {
    merge_with(s, |values| values, op)
}

/// `op` of two sparse inputs wherever either has a value, after `read` of each one's values.
fn merge_with<'a>(
    s: NodeSite<'a>,
    read: impl Fn(Term<'a>) -> Term<'a>,
    op: fn(Term<'a>, Term<'a>) -> Term<'a>,
) -> Result<Sparse<'a>> {
    let (a, b) = (Sparse::input(s, 0)?, Sparse::input(s, 3)?);
    s.vector(&a.dims).eq(s.vector(&b.dims)).require("the sparse tensors differ in shape", &[])?;
    let [keys, group] = groups(s.concat(&[a.positions()?, b.positions()?], 0))?;
    let spread = |x: &Sparse<'a>, start| {
        combined(read(x.values), group.slice(0, start, x.values.dim(0)), keys.dim(0), Combine::Add)
    };
    let values = op(spread(&a, s.int(0))?, spread(&b, a.values.dim(0))?);
    Ok(Sparse { indices: coordinates(keys, &a.dims), values, dims: a.dims })
}

/// The values of a reduction's input, each with its position in the result.
struct Reduced<'a> {
    values: Term<'a>,
    positions: Term<'a>,
    dims: Vec<Term<'a>>,
}

impl<'a> Reduced<'a> {
    fn new(s: NodeSite<'a>) -> Result<Self> {
        let (x, keep_dims) = (Sparse::input(s, 0)?, s.attr::<bool>("keep_dims")?);
        let axes =
            s.input(3).known_ints()?.into_iter().map(|axis| normalize_axis(axis, x.dims.len()));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        let (mut positions, mut dims) = (x.positions()?.zeros_like(), vec![]);
        for (axis, &dim) in x.dims.iter().enumerate() {
            if !axes.contains(&axis) {
                positions = positions * dim + x.column(axis);
                dims.push(dim);
            } else if keep_dims {
                dims.push(s.int(1));
            }
        }
        Ok(Self { values: x.values, positions, dims })
    }

    fn sparse(self, combine: Combine) -> Result<Sparse<'a>> {
        let [keys, group] = groups(self.positions)?;
        let values = combined(self.values, group, keys.dim(0), combine)?;
        Ok(Sparse { indices: coordinates(keys, &self.dims), values, dims: self.dims })
    }

    fn dense(self, combine: Combine) -> Result<Term<'a>> {
        let (s, count) = (self.values.site, self.values.site.product(&self.dims));
        let present = combined(
            s.flag(true).broadcast_as(self.values.shape()),
            self.positions,
            count,
            Combine::Set,
        )?;
        Ok(combined(self.values, self.positions, count, combine)?
            .only_where(present)
            .reshape(&self.dims))
    }
}

/// Over the values that are present along the last axis.
fn softmax(s: NodeSite) -> Result<Term> {
    let x = Sparse::input(s, 0)?.sorted()?;
    let [keys, group] = groups(x.positions()? / x.dims[x.dims.len() - 1])?;
    let of_row = |values, combine| {
        combined(values, group, keys.dim(0), combine).map(|all| all.gather(0, group))
    };
    let weights = (x.values - of_row(x.values, Combine::Max)?.stop_gradient()).exp();
    Ok(weights / of_row(weights, Combine::Add)?)
}

/// The dense fourth input, broadcast, at the indices of the sparse first.
fn dense_at_entries(s: NodeSite) -> Result<Term> {
    let (x, dense) = (Sparse::input(s, 0)?, s.input(3));
    let dims = dense.dims()?;
    ensure!(dims.len() <= x.dims.len(), "{} has more axes than the sparse tensor", dense.ty());
    let mut positions = x.positions()?.zeros_like();
    for (axis, dim) in (x.dims.len() - dims.len()..).zip(dims) {
        (dim.eq(1) | dim.eq(x.dims[axis]))
            .require("the dense tensor does not broadcast", &[dense.shape()])?;
        positions = positions * dim + x.column(axis).only_where(dim.ne(1));
    }
    Ok(dense.flatten().gather(0, positions))
}

fn matmul(s: NodeSite) -> Result<Term> {
    let (a, b) = (Sparse::input(s, 0)?, s.input(3).expect_rank(2));
    ensure!(a.dims.len() == 2, "the sparse operand must be a matrix");
    let b = if s.attr("adjoint_b")? { b.adjoint() } else { b };
    let (outer, inner, values) =
        if s.attr("adjoint_a")? { (1, 0, a.values.conj()) } else { (0, 1, a.values) };
    a.dims[inner].eq(b.dim(0)).require("the inner sizes differ", &[s.input(2), b.shape()])?;
    let terms = values.expand(&[1]) * b.gather(0, a.column(inner));
    Ok(s.zeros(b.dtype(), &[a.dims[outer], b.dim(1)]).scatter(a.column(outer), terms, Combine::Add))
}
