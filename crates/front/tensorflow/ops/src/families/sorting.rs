//! Ops that order, search or deduplicate elements.

use std::cmp::Reverse;

use anabranch_ir::{Combine, Indexing};
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, normalize_axis};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Kernel;
use crate::elements::{cells, dims_of, from_cells, integers, order_keys, picked, size};
use crate::formula::{Site, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("TopK", |s| {
        s.apply_all("TopKV2", &[], &[s.input(0), s.size(s.attr("k")?).cast(DType::I32)])
    }),
    several("TopKV2", top_k),
    several("ApproxTopK", approximate_top_k),
    single("NthElement", nth_element),
    single("InTopK", |s| in_top_k(s, s.int(s.attr("k")?))),
    single("InTopKV2", |s| in_top_k(s, s.input(2).scalar_index())),
    single("LowerBound", |s| search(s, false)),
    single("UpperBound", |s| search(s, true)),
    single("Bucketize", bucketize),
    several("Unique", |s| unique(s, false)),
    several("UniqueV2", |s| unique(s, false)),
    several("UniqueWithCounts", |s| unique(s, true)),
    several("UniqueWithCountsV2", |s| unique(s, true)),
    several("ListDiff", list_diff),
];

/// The positions that put a vector of int64 keys in increasing order. Equal keys keep theirs.
pub(super) fn argsort(keys: Term) -> Term {
    let s = keys.site;
    s.attempt(|| Ok(s.apply_all("TopKV2", &[], &[!keys, keys.dim(0).cast(DType::I32)])?[1].index()))
}

/// Of equal elements, the earlier comes first.
fn top_k(s: Site) -> Result<Vec<Term>> {
    let ([x, k], index_type) = (s.inputs(), s.attr("index_type")?);
    let (last, mut dims) = (x.axis(-1)?, x.known_dims()?);
    dims[last] = k.as_int().and_then(|k| k.try_into().ok());
    let kernel = Kernel::pure(move |args| {
        let (x, k) = (&args[0], size(&args[1], "k")?);
        let (mut dims, len) = (x.dims().to_vec(), x.dims()[last]);
        ensure!(k <= len, "cannot take the top {k} of {len} elements");
        dims[last] = k;
        let (mut columns, mut positions, mut ranked) = (vec![], vec![], Vec::with_capacity(len));
        for (row, keys) in order_keys(x)?.chunks(len.max(1)).enumerate() {
            ranked.clear();
            ranked.extend(keys.iter().map(|&key| Reverse(key)).zip(0usize..));
            if k < len {
                ranked.select_nth_unstable(k);
            }
            ranked[..k].sort_unstable();
            columns.extend(ranked[..k].iter().map(|(_, column)| column));
            positions.extend(ranked[..k].iter().map(|(_, column)| row * len + column));
        }
        Ok(vec![picked(x, &dims, &positions)?, integers(index_type, &dims, &columns)?])
    });
    s.kernel(kernel.shapes(vec![dims.into_iter().collect(); 2]).pullback(|b, call| {
        call.by(b, |s, y, dy| {
            let (x, last) = (s.input(0), s.input(0).axis(-1)?);
            let indexing = Indexing { axis: last, batch_dims: last, lenient: false };
            Ok(vec![Some(x.zeros_like().scatter_by(indexing, y[1], dy[0], Combine::Add))])
        })
    }))
}

/// Exact, as it is in TensorFlow on a CPU.
fn approximate_top_k(s: Site) -> Result<Vec<Term>> {
    let (x, k) = (s.input(0), s.size(s.attr("k")?).cast(DType::I32));
    let (axis, last) = (x.axis(s.attr("reduction_dimension")?)?, x.axis(-1)?);
    let sign = if s.attr("is_max_k")? { 1 } else { -1 };
    let top = s.apply_all("TopKV2", &[], &[x.move_axis(axis, last) * sign, k])?;
    Ok(vec![(top[0] * sign).move_axis(last, axis), top[1].move_axis(last, axis)])
}

/// Elements that tie share the derivative.
fn nth_element(s: Site) -> Result<Term> {
    let (x, n) = (s.input(0), s.input(1).scalar_index());
    let last = x.axis(-1)?;
    let rank = if s.attr("reverse")? { n } else { x.dim(last) - 1 - n };
    let nth = s.apply("TopKV2", &[], &[x, (rank + 1).cast(DType::I32)]).at(last, rank);
    Ok(nth.with_gradient(&[x], |dy| {
        let ties = x.eq(nth.expand(&[last])).cast(x.dtype());
        vec![ties * (dy / ties.sum(&[last])).expand(&[last])]
    }))
}

fn in_top_k<'a>(s: Site<'a>, k: Term<'a>) -> Result<Term<'a>> {
    let (scores, targets) = (s.input(0).expect_rank(2), s.input(1).expect_rank(1).index());
    let own = scores.gather_by(Indexing { axis: 1, batch_dims: 1, lenient: true }, targets);
    let ahead = scores.gt(own.expand(&[1])).cast(DType::I64).sum(&[1]);
    let finite = scores.abs().lt(f64::INFINITY).reduce(anabranch_ir::Reduction::Min, &[1]);
    Ok(ahead.lt(k) & finite & targets.ge(0) & targets.lt(scores.dim(1)))
}

/// For each value, how many in its sorted row are below it or, if `inclusive`, not above it.
fn search(s: Site, inclusive: bool) -> Result<Term> {
    let dtype = s.attr("out_type")?;
    let kernel = Kernel::pure(move |args| {
        let ([rows, len], [batch, count]) =
            (dims_of(&args[0], "sorted_inputs")?, dims_of(&args[1], "values")?);
        ensure!(rows == batch, "{rows} sorted rows do not fit {batch} rows of values");
        let (sorted, values) = (order_keys(&args[0])?, order_keys(&args[1])?);
        let place = |(at, &value): (usize, &u64)| {
            sorted[at / count * len..][..len]
                .partition_point(|&key| key < value || (inclusive && key == value))
        };
        Ok(vec![integers(
            dtype,
            args[1].dims(),
            &values.iter().enumerate().map(place).collect::<Vec<_>>(),
        )?])
    });
    Ok(s.call(kernel.shapes([s.input(1).expect_rank(2).known_shape()])))
}

fn bucketize(s: Site) -> Result<Term> {
    let (x, boundaries) = (s.input(0), s.attr::<Vec<f32>>("boundaries")?);
    ensure!(boundaries.is_sorted(), "the boundaries are not in order");
    let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let rows = [s.constant(Tensor::vector(boundaries)), x]
        .map(|row| row.cast(dtype).flatten().expand(&[0]));
    Ok(s.apply("UpperBound", &[], &rows).reshape(&x.dims()?))
}

/// The bytes of each element, the same for those that are equal and different for each NaN.
fn identities(tensor: &Tensor) -> Result<Tensor> {
    if !tensor.dtype().is_float() {
        return Ok(tensor.clone());
    }
    let keys = order_keys(tensor)?.into_iter().zip(0..);
    Ok(Tensor::vector(keys.map(|(key, at)| if key == u64::MAX { key - at } else { key }).collect()))
}

/// The distinct slices along an axis, in order of first appearance.
fn unique(s: Site, with_counts: bool) -> Result<Vec<Term>> {
    let (x, dtype) = (s.input(0), s.attr("out_idx")?);
    let named =
        s.all_inputs().get(1).map(|axis| axis.known_ints()).transpose()?.unwrap_or_default();
    let mut dims = if named.is_empty() { x.expect_rank(1) } else { x }.known_dims()?;
    ensure!(named.len() <= 1, "only one axis can be made unique");
    let axis = normalize_axis(named.first().copied().unwrap_or(0), dims.len())?;
    let (len, rank) = (dims[axis].take(), dims.len());
    let kernel = Kernel::pure(move |args| {
        let mut dims = args[0].dims().to_vec();
        ensure!(dims.len() == rank, "expected a tensor of rank {rank}, got {}", args[0].shape());
        let (len, inner) = (dims[axis], dims[axis + 1..].iter().product::<usize>());
        let outer: usize = dims[..axis].iter().product();
        let run =
            |before: usize, at: usize| (before * len + at) * inner..(before * len + at + 1) * inner;
        let identities = identities(&args[0])?;
        let cells = cells(&identities)?;
        let slices: Vec<_> = (0..len)
            .flat_map(|at| (0..outer).flat_map(move |before| run(before, at)))
            .map(|at| cells[at])
            .collect();
        let (mut seen, mut firsts, mut counts, mut ids) =
            (FxHashMap::default(), vec![], vec![], vec![]);
        for at in 0..len {
            let id =
                *seen.entry(&slices[at * outer * inner..][..outer * inner]).or_insert(firsts.len());
            if id == firsts.len() {
                firsts.push(at);
                counts.push(0);
            }
            counts[id] += 1;
            ids.push(id);
        }
        dims[axis] = firsts.len();
        let kept = (0..outer).flat_map(|before| firsts.iter().flat_map(move |&at| run(before, at)));
        let mut outputs = vec![
            picked(&args[0], &dims, &kept.collect::<Vec<_>>())?,
            integers(dtype, &[len], &ids)?,
        ];
        if with_counts {
            outputs.push(integers(dtype, &[counts.len()], &counts)?);
        }
        Ok(outputs)
    });
    s.kernel(kernel.shapes([
        dims.into_iter().collect(),
        Shape::from_iter([len]),
        Shape::of_rank(1),
    ]))
}

fn list_diff(s: Site) -> Result<Vec<Term>> {
    let dtype = s.attr("out_idx")?;
    let kernel = Kernel::pure(move |args| {
        let ([len], [_]) = (dims_of(&args[0], "x")?, dims_of(&args[1], "y")?);
        let both = [cells(&args[0])?, cells(&args[1])?].concat();
        let both = identities(&from_cells(args[0].dtype(), &[both.len()], &both)?)?;
        let cells = cells(&both)?;
        let removed: FxHashSet<_> = cells[len..].iter().collect();
        let kept: Vec<_> = (0..len).filter(|&at| !removed.contains(&cells[at])).collect();
        Ok(vec![picked(&args[0], &[kept.len()], &kept)?, integers(dtype, &[kept.len()], &kept)?])
    });
    s.kernel(kernel.shapes([Shape::of_rank(1), Shape::of_rank(1)]))
}
