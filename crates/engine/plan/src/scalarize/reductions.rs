//! Reductions, searches, running totals and matrix products of small tensors.

use anabranch_ir::{Binary, Compare, Env, Prim, Reduction};
use anabranch_tensor::{DType, Dims, Tensor, strides};

use super::{Scalars, Small, broadcast_positions, positions, whole_number};
use crate::element_bits;

/// What a reduction gives on no elements, if it is defined on `dtype`.
pub fn identity_bits(op: Reduction, dtype: DType) -> Option<i64> {
    let (reduce, nothing) = (Prim::Reduce { op, axes: [0][..].into() }, Tensor::zeros(dtype, &[0]));
    let results = anabranch_interp::eval(&reduce, vec![nothing.ok()?.into()], &[], &Env::default());
    results.ok()?[0].tensor().ok()?.bytes().ok().map(element_bits)
}

/// Reduces `x` to `kept`, which broadcasts to its dimensions.
pub(super) fn reduce<S: Scalars>(
    s: &mut S,
    op: Reduction,
    x: &Small<S::Element>,
    kept: &[usize],
) -> Option<Vec<S::Element>> {
    let mut groups = vec![vec![]; kept.iter().product()];
    for (element, group) in x.elements.iter().zip(broadcast_positions(kept, &x.dims)) {
        groups[group].push(element.clone());
    }
    let combine = Prim::Binary(op.binary(x.dtype));
    let fold = |group: Vec<S::Element>| {
        let mut rest = group.into_iter();
        let first = rest.next().or_else(|| s.constant(x.dtype, identity_bits(op, x.dtype)?))?;
        rest.try_fold(first, |total, next| s.apply(&combine, x.dtype, &[total, next]))
    };
    groups.into_iter().map(fold).collect()
}

/// The position of the first extreme of each line along `axis`. A NaN never wins.
pub(super) fn search<S: Scalars>(
    s: &mut S,
    op: Reduction,
    x: &Small<S::Element>,
    axis: usize,
    index: DType,
) -> Option<Vec<S::Element>> {
    let beats = Prim::Compare(if op == Reduction::Max { Compare::Gt } else { Compare::Lt });
    let worst = identity_bits(op, x.dtype)?;
    let winner = |line: Vec<usize>| {
        let (mut best, mut position) = (s.constant(x.dtype, worst)?, s.constant(index, 0)?);
        for (i, element) in x.at(&line).into_iter().enumerate() {
            let better = s.apply(&beats, x.dtype, &[element.clone(), best.clone()])?;
            let here = whole_number(s, index, i)?;
            position = s.choose(index, [better.clone(), here, position])?;
            best = s.apply(&Prim::Select, x.dtype, &[better, element, best])?;
        }
        Some(position)
    };
    lines(&x.dims, axis).map(winner).collect()
}

pub(super) fn running<S: Scalars>(
    s: &mut S,
    op: Reduction,
    x: &Small<S::Element>,
    axis: usize,
    exclusive: bool,
    reverse: bool,
) -> Option<Vec<S::Element>> {
    let (combine, mut result) = (Prim::Binary(op.binary(x.dtype)), x.elements.clone());
    let identity = s.constant(x.dtype, identity_bits(op, x.dtype)?)?;
    for mut line in lines(&x.dims, axis) {
        if reverse {
            line.reverse();
        }
        let mut total = identity.clone();
        for at in line {
            let next = s.apply(&combine, x.dtype, &[total.clone(), x.elements[at].clone()])?;
            let before = std::mem::replace(&mut total, next);
            result[at] = if exclusive { before } else { total.clone() };
        }
    }
    Some(result)
}

/// Each factor comes with whether it is transposed.
pub(super) fn matmul<S: Scalars>(
    s: &mut S,
    factors: [(&Small<S::Element>, bool); 2],
    dims: &[usize],
) -> Option<Vec<S::Element>> {
    let (&[ref batch @ .., rows, columns], (first, transposed)) = (dims, factors[0]) else {
        return None;
    };
    let (dtype, depth) = (first.dtype, first.dims[first.dims.len() - 1 - usize::from(transposed)]);
    if rows * columns * depth == 0 {
        return Some(vec![s.constant(dtype, 0)?; dims.iter().product()]);
    }
    // For each member of the batch, the factor's matrix as it is multiplied, in row-major order.
    let [a, b] = factors.map(|(x, transposed)| {
        let (own_batch, matrix) = x.dims.split_at(x.dims.len() - 2);
        let within = match transposed {
            true => positions(&[matrix[1], matrix[0]], &[1, matrix[1]]),
            false => (0..matrix[0] * matrix[1]).collect(),
        };
        let member = |number: usize| {
            Vec::from_iter(within.iter().map(|at| x.elements[number * within.len() + at].clone()))
        };
        Vec::from_iter(broadcast_positions(own_batch, batch).into_iter().map(member))
    });
    let mut result = vec![];
    for (a, b) in a.iter().zip(&b) {
        if let Some(product) = s.whole_product(dtype, [a, b], depth) {
            result.extend(product);
            continue;
        }
        for (row, column) in a.chunks(depth).flat_map(|row| (0..columns).map(move |j| (row, j))) {
            let mut pairs = row.iter().cloned().zip(b[column..].iter().step_by(columns).cloned());
            let first =
                s.apply(&Prim::Binary(Binary::Mul), dtype, &<[_; 2]>::from(pairs.next()?))?;
            result.push(pairs.try_fold(first, |sum, (x, y)| s.multiply_add(dtype, [x, y, sum]))?);
        }
    }
    Some(result)
}

/// The positions in each line along an axis.
fn lines(dims: &[usize], axis: usize) -> impl Iterator<Item = Vec<usize>> + use<> {
    let (mut others, steps) = (Dims::from_slice(dims), strides(dims));
    let (len, step) = (std::mem::replace(&mut others[axis], 1), steps[axis]);
    let line = move |start: usize| (0..len).map(|i| start + i * step).collect();
    positions(&others, &steps).into_iter().map(line)
}
