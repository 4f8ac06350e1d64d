//! Ops that order, search or deduplicate elements.

use anabranch_ir::Indexing;
use anabranch_library::sorting;
use anabranch_tensor::{Complex64, DType, Result, Shape, Tensor, ensure, normalize_axis};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Kernel;
use crate::elements::{cast, cells, dims_of, from_cells, integers, order_keys, picked};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("TopK", |s| top_k(s, s.size(s.attr("k")?))),
    several("TopKV2", |s| top_k(s, s.input(1).scalar_index())),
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

fn top_k<'a>(s: NodeSite<'a>, k: Term<'a>) -> Result<Vec<Term<'a>>> {
    let [values, positions] = sorting::top(s.input(0), k)?;
    Ok(vec![values, positions.cast(s.attr_or("index_type", DType::I32)?)])
}

/// Exact, as it is in TensorFlow on a CPU.
fn approximate_top_k(s: NodeSite) -> Result<Vec<Term>> {
    let (x, k) = (s.input(0), s.size(s.attr("k")?));
    let (axis, last) = (x.axis(s.attr("reduction_dimension")?)?, x.axis(-1)?);
    let sign = if s.attr("is_max_k")? { 1 } else { -1 };
    let top = sorting::top(x.move_axis(axis, last) * sign, k)?;
    Ok(vec![(top[0] * sign).move_axis(last, axis), top[1].cast(DType::I32).move_axis(last, axis)])
}

/// Elements that tie share the derivative.
fn nth_element(s: NodeSite) -> Result<Term> {
    let (x, n) = (s.input(0), s.input(1).scalar_index());
    let last = x.axis(-1)?;
    let rank = if s.attr("reverse")? { n } else { x.dim(last) - 1 - n };
    let nth = sorting::top(x, rank + 1)?[0].at(last, rank);
    Ok(nth.with_gradient(&[x], |dy| {
        let ties = x.eq(nth.expand(&[last])).cast(x.dtype());
        vec![ties * (dy / ties.sum(&[last])).expand(&[last])]
    }))
}

fn in_top_k<'a>(s: NodeSite<'a>, k: Term<'a>) -> Result<Term<'a>> {
    let (scores, targets) = (s.input(0).expect_rank(2), s.input(1).expect_rank(1).index());
    let own = scores.gather_by(Indexing { axis: 1, batch_dims: 1, lenient: true }, targets);
    let ahead = scores.gt(own.expand(&[1])).cast(DType::I64).sum(&[1]);
    let finite = scores.abs().lt(f64::INFINITY).reduce(anabranch_ir::Reduction::Min, &[1]);
    Ok(ahead.lt(k) & finite & targets.ge(0) & targets.lt(scores.dim(1)))
}

/// For each value, how many in its sorted row are below it or, if `inclusive`, not above it.
fn search(s: NodeSite, inclusive: bool) -> Result<Term> {
    let [sorted, values] = s.inputs().map(|x| x.expect_rank(2));
    let fits = sorted.dim(0).eq(values.dim(0));
    fits.require("the sorted rows do not fit those of values", &[sorted.shape(), values.shape()])?;
    Ok(sorting::search(sorted, values, inclusive).cast(s.attr("out_type")?))
}

fn bucketize(s: NodeSite) -> Result<Term> {
    let (x, boundaries) = (s.input(0), s.attr::<Vec<f32>>("boundaries")?);
    ensure!(boundaries.is_sorted(), "the boundaries are not in order");
    let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let [sorted, values] = [s.constant(Tensor::vector(boundaries)), x].map(|it| it.cast(dtype));
    Ok(sorting::search(sorted, values.flatten(), true).cast(DType::I32).reshape(&x.dims()?))
}

/// The bytes of each element, the same for those that are equal and different for each NaN.
pub(super) fn identities(tensor: &Tensor) -> Result<Tensor> {
    if tensor.dtype().is_complex() {
        // Adding zero makes 0 of -0.
        let wide = cast(tensor, DType::C128)?;
        return Ok(Tensor::vector(
            wide.data::<Complex64>()?.iter().map(|z| z + Complex64::ZERO).collect(),
        ));
    }
    if !tensor.dtype().is_float() {
        return Ok(tensor.clone());
    }
    let keys = order_keys(tensor)?.into_iter().zip(0..);
    Ok(Tensor::vector(keys.map(|(key, at)| if key == u64::MAX { key - at } else { key }).collect()))
}

/// The distinct slices along an axis, in order of first appearance.
fn unique(s: NodeSite, with_counts: bool) -> Result<Vec<Term>> {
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

fn list_diff(s: NodeSite) -> Result<Vec<Term>> {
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
