//! Ragged tensors as row partitions and flat values.

use anabranch_ir::{Combine, Reduction};
use anabranch_tensor::{DType, Result, bail, ensure};

use super::segment::{LENIENT, bincount};
use super::sparse::{fill_empty_rows, fill_empty_rows_grad};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("RaggedRange", range),
    several("RaggedGather", gather),
    several("RaggedTensorToSparse", to_sparse),
    single("RaggedTensorToTensor", to_dense),
    single("RaggedBincount", |s| {
        let [splits, values, size, weights] = s.inputs();
        let rows = Rows::from_splits(splits)?;
        bincount(s, values, rows.ids(), Some(rows.count()), size, weights)
    }),
    several("RaggedFillEmptyRows", |s| {
        let [ids, values, rows, default] = s.inputs();
        let mut filled =
            fill_empty_rows(ids.expect_rank(1).expand(&[1]), values, rows.scalar_index(), default)?;
        filled[0] = filled[0].flatten();
        Ok(filled)
    }),
    several("RaggedFillEmptyRowsGrad", fill_empty_rows_grad),
];

/// A division of items into consecutive rows.
#[derive(Clone, Copy)]
struct Rows<'a> {
    /// Where each row starts, and then the number of items.
    splits: Term<'a>,
}

impl<'a> Rows<'a> {
    fn from_splits(splits: Term<'a>) -> Result<Self> {
        let rows = Self { splits: splits.expect_rank(1).index() };
        let valid = rows.lengths().ge(0).all() & rows.splits.at(0, splits.site.int(0)).eq(0);
        valid.require("row splits must start at 0 and never fall", &[splits])?;
        Ok(rows)
    }

    fn from_lengths(lengths: Term<'a>) -> Self {
        let (s, ends) = (lengths.site, lengths.cumulative(Reduction::Sum, 0, false, false));
        Self { splits: s.concat(&[s.vector(&[s.int(0)]), ends], 0) }
    }

    fn from_ids(ids: Term<'a>, count: Term<'a>) -> Self {
        let (s, ones) = (ids.site, ids.site.int(1).broadcast_as(ids.shape()));
        Self::from_lengths(s.zeros(DType::I64, &[count]).scatter(ids, ones, Combine::Add))
    }

    fn count(self) -> Term<'a> {
        self.splits.dim(0) - 1
    }

    fn items(self) -> Term<'a> {
        self.splits.at(0, self.count())
    }

    fn lengths(self) -> Term<'a> {
        self.splits.slice(0, 1, self.count()) - self.splits.slice(0, 0, self.count())
    }

    fn longest(self) -> Term<'a> {
        self.lengths().reduce(Reduction::Max, &[0]).max(0)
    }

    /// The row of each item.
    fn ids(self) -> Term<'a> {
        let (s, ends) = (self.splits.site, self.splits.slice(0, 1, self.count()));
        let steps = s.zeros(DType::I64, &[self.items()]);
        let steps =
            steps.scatter_by(LENIENT, ends, s.int(1).broadcast_as(ends.shape()), Combine::Add);
        steps.cumulative(Reduction::Sum, 0, false, false)
    }

    /// The place of each item in its row.
    fn places(self) -> Term<'a> {
        self.splits.site.iota(self.items()) - self.splits.gather(0, self.ids())
    }
}

fn range(s: NodeSite) -> Result<Vec<Term>> {
    let [starts, limits, deltas] = s.inputs();
    let (shape, dtype) = ((starts + limits + deltas).flatten().shape(), starts.dtype());
    let [starts, limits, deltas] = [starts, limits, deltas].map(|x| x.broadcast_as(shape));
    deltas.ne(0).require("a delta is zero", &[deltas])?;
    let lengths = ((limits - starts).cast(DType::F64) / deltas.cast(DType::F64))
        .cast(if dtype.is_float() { dtype } else { DType::F64 });
    let rows = Rows::from_lengths(lengths.ceil().max(0).index());
    let values =
        starts.gather(0, rows.ids()) + rows.places().cast(dtype) * deltas.gather(0, rows.ids());
    Ok(vec![rows.splits.cast(s.attr("Tsplits")?), values])
}

fn gather(s: NodeSite) -> Result<Vec<Term>> {
    let depth: usize = s.attr("PARAMS_RAGGED_RANK")?;
    let (values, indices) = (s.input(depth), s.input(depth + 1));
    let dims = indices.dims()?;
    let uniform = |axis: usize| s.iota(s.product(&dims[..axis]) + 1) * dims[axis];
    let mut splits: Vec<_> = (1..dims.len()).map(uniform).collect();
    let mut chosen = indices.flatten().index();
    for level in 0..depth {
        let old = Rows::from_splits(s.input(level))?;
        let new = Rows::from_lengths(old.lengths().gather(0, chosen));
        chosen = old.splits.gather(0, chosen).gather(0, new.ids()) + new.places();
        splits.push(new.splits);
    }
    let (dtype, kept) = (s.attr("Tsplits")?, s.attr::<usize>("OUTPUT_RAGGED_RANK")?);
    ensure!(kept <= splits.len(), "the output has {} levels, not {kept}", splits.len());
    let splits = splits[splits.len() - kept..].iter().map(|splits| splits.cast(dtype));
    Ok(splits.chain([values.gather(0, chosen)]).collect())
}

fn to_sparse(s: NodeSite) -> Result<Vec<Term>> {
    let depth: usize = s.attr("RAGGED_RANK")?;
    let (values, outer) = (s.input(depth), Rows::from_splits(s.input(0))?.count());
    let (mut columns, mut dims) = (vec![s.iota(outer)], vec![outer]);
    let value_dims = values.dims()?;
    ensure!(!value_dims.is_empty(), "ragged values must not be a scalar");
    for level in 0..depth + value_dims.len() - 1 {
        let (rows, dim) = match level.checked_sub(depth) {
            None => Rows::from_splits(s.input(level)).map(|rows| (rows, rows.longest()))?,
            Some(axis) => {
                let (count, dim) = (s.product(&value_dims[..=axis]), value_dims[axis + 1]);
                (Rows { splits: s.iota(count + 1) * dim }, dim)
            }
        };
        columns.iter_mut().for_each(|column| *column = column.gather(0, rows.ids()));
        columns.push(rows.places());
        dims.push(dim);
    }
    Ok(vec![s.stack(&columns, 1), values.flatten(), s.vector(&dims)])
}

/// The node's row partitions, outermost first.
fn partitions(s: NodeSite) -> Result<Vec<Rows>> {
    let (mut levels, mut count) = (Vec::<Rows>::new(), None);
    for (kind, tensor) in s
        .attr::<Vec<&str>>("row_partition_types")?
        .into_iter()
        .zip(s.all_inputs().into_iter().skip(3))
    {
        match (kind, levels.last().map(|outer| outer.items()).or(count)) {
            ("FIRST_DIM_SIZE", _) => count = Some(tensor.scalar_index()),
            ("ROW_SPLITS", _) => levels.push(Rows::from_splits(tensor)?),
            ("VALUE_ROWIDS", Some(count)) => {
                levels.push(Rows::from_ids(tensor.expect_rank(1), count))
            }
            _ => bail!("a row partition of type {kind} is not supported here"),
        }
    }
    ensure!(!levels.is_empty(), "a ragged tensor needs a row partition");
    Ok(levels)
}

/// The shape may cut rows short. Where it is unknown, it fits the longest.
fn to_dense(s: NodeSite) -> Result<Term> {
    let ([shape, mut values, default], levels) = (s.inputs(), partitions(s)?);
    let mut dims = vec![levels[0].count()];
    dims.extend(levels.iter().map(|rows| rows.longest()).chain(values.dims()?.into_iter().skip(1)));
    if shape.rank()? > 0 {
        for (dim, asked) in
            dims.iter_mut().zip(shape.entries_of_len(levels.len() + values.rank()?)?)
        {
            *dim = if asked.as_int() >= Some(0) { asked } else { asked.lt(0).select(*dim, asked) };
        }
    }
    let (outer, inner) = dims.split_at(levels.len() + 1);
    let mut positions = s.iota(levels[0].count());
    let mut inside = positions.lt(outer[0]);
    for (rows, &dim) in levels.iter().zip(&outer[1..]) {
        positions = positions.gather(0, rows.ids()) * dim + rows.places();
        inside = inside.gather(0, rows.ids()) & rows.places().lt(dim);
    }
    let default = default.broadcast(inner);
    for (axis, &dim) in (1..).zip(inner) {
        if !dim.is(values.dim(axis)) {
            let (kept, mut filler) = (values.dim(axis).min(dim), values.dims()?);
            filler[axis] = dim - kept;
            values = s.concat(&[values.slice(axis, 0, kept), s.input(2).broadcast(&filler)], axis);
        }
    }
    let empty = default.broadcast(&[&[s.product(outer)], inner].concat());
    Ok(empty
        .scatter_by(LENIENT, (!inside).select(-1, positions), values, Combine::Set)
        .reshape(&dims))
}
