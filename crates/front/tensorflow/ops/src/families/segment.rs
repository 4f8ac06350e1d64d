//! Reductions of the rows that share a segment id, and counting.

use anabranch_ir::{Combine, Indexing, Reduction};
use anabranch_tensor::{DType, Result, Tensor, bail, bf16, dispatch, ensure, f16};

use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("UnsortedSegmentSum", |s| unsorted(s, Combine::Add)),
    single("UnsortedSegmentProd", |s| unsorted(s, Combine::Mul)),
    single("UnsortedSegmentMax", |s| unsorted(s, Combine::Max)),
    single("UnsortedSegmentMin", |s| unsorted(s, Combine::Min)),
    single("SegmentSum", |s| Sorted::new(s.input(1), None)?.reduce(s.input(0), Combine::Add)),
    single("SegmentProd", |s| Sorted::new(s.input(1), None)?.reduce(s.input(0), Combine::Mul)),
    single("SegmentMax", |s| Sorted::new(s.input(1), None)?.extreme(s.input(0), Combine::Max)),
    single("SegmentMin", |s| Sorted::new(s.input(1), None)?.extreme(s.input(0), Combine::Min)),
    single("SegmentMean", |s| Sorted::new(s.input(1), None)?.scaled_sum(s.input(0), Scale::Mean)),
    single("SparseSegmentSum", |s| sparse(s, Scale::Sum)),
    single("SparseSegmentMean", |s| sparse(s, Scale::Mean)),
    single("SparseSegmentSqrtN", |s| sparse(s, Scale::SqrtN)),
    single("SparseSegmentSumWithNumSegments", |s| sparse(s, Scale::Sum)),
    single("SparseSegmentMeanWithNumSegments", |s| sparse(s, Scale::Mean)),
    single("SparseSegmentSqrtNWithNumSegments", |s| sparse(s, Scale::SqrtN)),
    single("SparseSegmentSumGrad", |s| sparse_grad(s, Scale::Sum)),
    single("SparseSegmentMeanGrad", |s| sparse_grad(s, Scale::Mean)),
    single("SparseSegmentSqrtNGrad", |s| sparse_grad(s, Scale::SqrtN)),
    several("SparseSegmentSumGradV2", |s| touched_rows(s, Scale::Sum)),
    several("SparseSegmentMeanGradV2", |s| touched_rows(s, Scale::Mean)),
    several("SparseSegmentSqrtNGradV2", |s| touched_rows(s, Scale::SqrtN)),
    single("Bincount", |s| bincount(s, s.input(0), s.int(0), None, s.input(1), s.input(2))),
    single("DenseBincount", |s| {
        let [values, size, weights] = s.inputs();
        if values.rank()? < 2 {
            return bincount(s, values, s.int(0), None, size, weights);
        }
        let [rows, _] = values.dims_of_rank()?;
        bincount(s, values, s.iota(rows).expand(&[1]), Some(rows), size, weights)
    }),
    single("HistogramFixedWidth", histogram),
];

/// What changes nothing that it is combined with.
pub(super) fn identity(like: Term, combine: Combine) -> Result<Term> {
    let (s, dtype) = (like.site, like.dtype());
    match combine {
        Combine::Max if dtype.is_float() => Ok(s.number(dtype, f64::NEG_INFINITY)),
        Combine::Min if dtype.is_float() => Ok(s.number(dtype, f64::INFINITY)),
        _ => finite_identity(like, combine),
    }
}

/// The same among finite numbers, which is where some of TensorFlow's kernels start.
pub(super) fn finite_identity(like: Term, combine: Combine) -> Result<Term> {
    let (s, dtype) = (like.site, like.dtype());
    macro_rules! bound {
        ($T:ty) => {
            Tensor::scalar(if combine == Combine::Max { <$T>::MIN } else { <$T>::MAX })
        };
    }
    Ok(match combine {
        Combine::Set | Combine::Add => s.zero(dtype),
        Combine::Mul => s.number(dtype, 1.0),
        Combine::Max | Combine::Min => s.constant(match dtype {
            DType::F16 => bound!(f16),
            DType::BF16 => bound!(bf16),
            _ => dispatch!(dtype, [int float], T => bound!(T), _ => bail!("{dtype} has no order")),
        }),
    })
}

pub(super) const LENIENT: Indexing = Indexing { axis: 0, batch_dims: 0, lenient: true };

/// Rows whose id is out of range are left out.
fn segments<'a>(
    data: Term<'a>,
    ids: Term<'a>,
    count: Term<'a>,
    combine: Combine,
) -> Result<Term<'a>> {
    segments_from(identity(data, combine)?, data, ids, count, combine)
}

fn segments_from<'a>(
    empty: Term<'a>,
    data: Term<'a>,
    ids: Term<'a>,
    count: Term<'a>,
    combine: Combine,
) -> Result<Term<'a>> {
    let (dims, leading) = (data.dims()?, ids.rank()?);
    ensure!(leading <= dims.len(), "segment ids {} do not fit {}", ids.ty(), data.ty());
    Ok(empty
        .broadcast(&[&[count], &dims[leading..]].concat())
        .scatter_by(LENIENT, ids, data, combine))
}

fn unsorted(s: NodeSite, combine: Combine) -> Result<Term> {
    let (data, ids, count) = (s.input(0), s.input(1), s.input(2).scalar_index());
    ids.index().lt(count).require("a segment id is out of range", &[ids, count])?;
    segments_from(finite_identity(data, combine)?, data, ids, count, combine)
}

#[derive(Clone, Copy, PartialEq)]
enum Scale {
    Sum,
    Mean,
    SqrtN,
}

/// Segment ids that do not decrease.
struct Sorted<'a> {
    ids: Term<'a>,
    count: Term<'a>,
}

impl<'a> Sorted<'a> {
    fn new(ids: Term<'a>, count: Option<Term<'a>>) -> Result<Self> {
        let ids = ids.expect_rank(1).index();
        let count = count.unwrap_or_else(|| ids.reduce(Reduction::Max, &[0]).max(-1) + 1);
        let in_order = ids.eq(ids.cumulative(Reduction::Max, 0, false, false));
        let valid = in_order & ids.ge(0) & ids.lt(count);
        valid.require("segment ids are out of order or out of range", &[ids])?;
        Ok(Self { ids, count })
    }

    fn reduce(&self, data: Term<'a>, combine: Combine) -> Result<Term<'a>> {
        segments(data, self.ids, self.count, combine)
    }

    /// The number of rows in each segment, shaped to broadcast against `like`.
    fn sizes(&self, like: Term<'a>) -> Result<Term<'a>> {
        let ones = like.site.int(1).broadcast_as(self.ids.shape());
        Ok(self.reduce(ones, Combine::Add)?.expand_to(like.rank()?))
    }

    /// An empty segment is zero.
    fn extreme(&self, data: Term<'a>, combine: Combine) -> Result<Term<'a>> {
        Ok(self.reduce(data, combine)?.only_where(self.sizes(data)?.gt(0)))
    }

    fn scale(&self, sums: Term<'a>, scale: Scale) -> Result<Term<'a>> {
        let sizes = || Ok(self.sizes(sums)?.max(1).cast(sums.dtype()));
        match scale {
            Scale::Sum => Ok(sums),
            Scale::Mean => sizes().map(|sizes| sums / sizes),
            Scale::SqrtN => sizes().map(|sizes: Term| sums / sizes.sqrt()),
        }
    }

    fn scaled_sum(&self, data: Term<'a>, scale: Scale) -> Result<Term<'a>> {
        Ok(self.scale(self.reduce(data.widened(), Combine::Add)?, scale)?.cast(data.dtype()))
    }
}

fn sparse(s: NodeSite, scale: Scale) -> Result<Term> {
    let [data, indices, ids] = s.inputs();
    let count = s.all_inputs().get(3).map(|count| count.scalar_index());
    Sorted::new(ids, count)?.scaled_sum(data.gather(0, indices.expect_rank(1)), scale)
}

fn sparse_grad(s: NodeSite, scale: Scale) -> Result<Term> {
    let [dy, indices, ids, rows] = s.inputs();
    let shares = Sorted { ids, count: dy.dim(0) }.scale(dy, scale)?.gather(0, ids);
    let mut dims = dy.dims()?;
    ensure!(!dims.is_empty(), "a gradient of segments must not be a scalar");
    dims[0] = rows.scalar_index();
    Ok(s.zeros(dy.dtype(), &dims).scatter(indices, shares, Combine::Add))
}

/// The rows of the gradient that any index names, and those indices.
fn touched_rows(s: NodeSite, scale: Scale) -> Result<Vec<Term>> {
    let [_, indices, _, rows] = s.inputs();
    let marks = s.flag(true).broadcast_as(indices.shape());
    let named = s.zeros(DType::Bool, &[rows.scalar_index()]).scatter(indices, marks, Combine::Set);
    let named = named.nonzero();
    Ok(vec![sparse_grad(s, scale)?.gather(0, named), named.cast(indices.dtype())])
}

/// Counts `values` below `size`, each in its row of `rows` if there are any. Empty weights are ones.
pub(super) fn bincount<'a>(
    s: NodeSite<'a>,
    values: Term<'a>,
    row: Term<'a>,
    rows: Option<Term<'a>>,
    size: Term<'a>,
    weights: Term<'a>,
) -> Result<Term<'a>> {
    let dtype = weights.dtype();
    let (values, size) = (values.index(), size.expect_rank(0).index());
    values.ge(0).require("a value to count is negative", &[values])?;
    let binary = s.attr_or("binary_output", false)?;
    let (count, given) = (values.element_count(), weights.element_count());
    (given.eq(0) | given.eq(count))
        .require("the weights do not fit the values", &[given, count])?;
    let one = s.number(dtype, 1.0);
    let weights = if binary || given.as_int() == Some(0) {
        one.broadcast(&[count])
    } else {
        weights.flatten().pad(&[[s.int(0), count - given]], one)?
    };
    let bins = values.ge(size).select(-1, row * size + values).flatten();
    let dims: Vec<_> = rows.into_iter().chain([size]).collect();
    let combine = if binary { Combine::Set } else { Combine::Add };
    Ok(segments(weights, bins, s.product(&dims), combine)?.reshape(&dims))
}

fn histogram(s: NodeSite) -> Result<Term> {
    let [values, range, count] = s.inputs();
    let range = range.expect(anabranch_tensor::Shape::fixed(&[2])).cast(DType::F64);
    let (low, high, count) = (range.element(0), range.element(1), count.scalar_index());
    (low.lt(high) & count.gt(0))
        .require("the range or the number of bins is empty", &[range, count])?;
    let (values, bins) = (values.flatten().cast(DType::F64), count.cast(DType::F64));
    values.eq(values).require("a histogram's values hold NaN", &[])?;
    let bin = ((values.max(low) - low) / ((high - low) / bins)).min(bins - 1).index();
    segments(s.number(s.attr("dtype")?, 1.0).broadcast_as(bin.shape()), bin, count, Combine::Add)
}
