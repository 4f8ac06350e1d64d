//! The dimensions of each primitive's result, for any way of knowing a dimension.
//!
//! Typing knows one as a number or not at all, a fused nest as a polynomial, and native code as a
//! register. Each supplies its arithmetic, and its way to require something: typing fails if that
//! cannot hold, a nest adds a guard, and native code adds a check. A rule gives `None` if a
//! requirement did. Ranks and axes are taken to fit, since typing checks those first.

use anabranch_tensor::Dim;
use smallvec::SmallVec;

use crate::{Class, Indexing, Prim, Value};

/// The dimensions of a tensor.
pub type Sizes<S> = SmallVec<[<S as Sizing>::Size; 4]>;

/// A kind of dimension.
pub trait Sizing {
    type Size: Clone;

    fn fixed(&mut self, size: usize) -> Self::Size;
    fn sum(&mut self, a: &Self::Size, b: &Self::Size) -> Self::Size;
    fn multiple(&mut self, a: &Self::Size, b: &Self::Size) -> Self::Size;
    /// Rounded down. The divisor is not zero.
    fn quotient(&mut self, a: &Self::Size, b: &Self::Size) -> Option<Self::Size>;
    /// Requires two sizes to be equal, and gives that size.
    fn equate(&mut self, a: &Self::Size, b: &Self::Size) -> Option<Self::Size>;
    /// Requires two sizes to be equal unless one is 1, and gives the other.
    fn unify(&mut self, a: &Self::Size, b: &Self::Size) -> Option<Self::Size>;
    /// Requires `from` to be 1 or `to`.
    fn stretch(&mut self, from: &Self::Size, to: &Self::Size) -> Option<()>;
}

/// A back end's kind of dimension, which it also has for the values of a program.
pub trait Operands: Sizing {
    fn dims_of(&mut self, value: Value) -> Option<Sizes<Self>>;
    /// An element of an index or a shape.
    fn entry(&mut self, value: Value, position: usize) -> Option<Self::Size>;
    /// Requires `least <= size`.
    fn at_least(&mut self, size: &Self::Size, least: usize) -> Option<()>;
    /// Requires an entry of a new shape to be `size` or -1.
    fn names(&mut self, entry: &Self::Size, size: &Self::Size) -> Option<()>;
    /// Requires `start + i * stride` to be within `dim` for each `i < len`.
    fn spans(
        &mut self,
        dim: &Self::Size,
        start_and_len: [&Self::Size; 2],
        stride: isize,
    ) -> Option<()>;
}

/// The dimensions of the result of `prim`, of which typing has found `typed`. Also gives `None` if
/// there is no rule here: for convolutions, and for a reshape of which little is known.
pub fn result_dims<S: Operands>(
    s: &mut S,
    prim: &Prim,
    args: &[Value],
    typed: &[Dim],
) -> Option<Sizes<S>> {
    let mut x = s.dims_of(args[0])?;
    match (prim, prim.info().class) {
        (_, Class::Elementwise) => args[1..].iter().try_fold(x, |x, &arg| {
            let other = s.dims_of(arg)?;
            broadcast(s, &x, &other)
        }),
        (_, Class::Rowwise) | (Prim::Cumulative { .. }, _) => Some(x),
        (_, Class::Identity) => {
            let refined = |(dim, typed): (S::Size, &Dim)| match typed.map(|it| s.fixed(it)) {
                Some(typed) => s.equate(&typed, &dim),
                None => Some(dim),
            };
            x.into_iter().zip(typed).map(refined).collect()
        }
        (Prim::Accumulate, _) => {
            let other = s.dims_of(args[1])?;
            equal(s, &x, &other)
        }
        (Prim::Iota(_), _) => asked(s, args[0], typed),
        (Prim::Reshape, _) => {
            let open = typed.iter().position(Option::is_none);
            (open == typed.iter().rposition(Option::is_none) && !typed.contains(&Some(0)))
                .then_some(())?;
            let given: Sizes<S> = typed.iter().flatten().map(|&dim| s.fixed(dim)).collect();
            let dims = reshape(s, &x, given, open)?;
            if let Some(open) = open {
                let entry = s.entry(args[1], open)?;
                s.names(&entry, &dims[open])?;
            }
            Some(dims)
        }
        (Prim::Broadcast | Prim::SumTo, _) => {
            let dims = asked(s, args[1], typed)?;
            let (small, large) = if *prim == Prim::Broadcast { (&x, &dims) } else { (&dims, &x) };
            stretch(s, small, large)?;
            Some(dims)
        }
        (Prim::Transpose(permutation), _) => Some(transpose::<S>(&x, permutation)),
        (Prim::Concat { axis }, _) => args[1..].iter().try_fold(x, |x, &arg| {
            let other = s.dims_of(arg)?;
            concat(s, &x, &other, *axis)
        }),
        (Prim::Pad { low, high }, _) => Some(pad(s, &x, low, high)),
        (&Prim::Slice { axis, stride }, _) => {
            let (start, len) = (s.entry(args[1], 0)?, s.entry(args[2], 0)?);
            s.at_least(&len, 0)?;
            s.spans(&x[axis], [&start, &len], stride)?;
            x[axis] = len;
            Some(x)
        }
        (&Prim::UpdateSlice { axis, stride, .. }, _) => {
            let (update, start) = (s.dims_of(args[1])?, s.entry(args[2], 0)?);
            beside(s, &x, &update, axis)?;
            s.spans(&x[axis], [&start, &update[axis]], stride)?;
            Some(x)
        }
        (Prim::Gather(indexing), _) => {
            let indices = s.dims_of(args[1])?;
            gather(s, &x, &indices, indexing)
        }
        (Prim::Scatter(indexing, _), _) => {
            let (indices, updates) = (s.dims_of(args[1])?, s.dims_of(args[2])?);
            let picked = gather(s, &x, &indices, indexing)?;
            equal(s, &picked, &updates).and(Some(x))
        }
        (Prim::Reduce { axes, .. }, _) => Some(reduce::<S>(&x, axes)),
        (&Prim::ArgReduce { axis, .. }, _) => {
            s.at_least(&x[axis], 1).map(|()| reduce::<S>(&x, &[axis]))
        }
        (&Prim::MatMul { transpose_a, transpose_b }, _) => {
            let other = s.dims_of(args[1])?;
            matmul(s, (&x, transpose_a), (&other, transpose_b))
        }
        _ => None,
    }
}

/// The dimensions that a shape operand asks for.
fn asked<S: Operands>(s: &mut S, shape: Value, typed: &[Dim]) -> Option<Sizes<S>> {
    let size = |(axis, typed): (usize, &Dim)| match *typed {
        Some(size) => Some(s.fixed(size)),
        None => s.entry(shape, axis).filter(|size| s.at_least(size, 0).is_some()),
    };
    typed.iter().enumerate().map(size).collect()
}

fn equal<S: Sizing>(s: &mut S, a: &[S::Size], b: &[S::Size]) -> Option<Sizes<S>> {
    a.iter().zip(b).map(|(a, b)| s.equate(a, b)).collect()
}

/// `a`, which must equal `b` except along `axis`.
fn beside<S: Sizing>(s: &mut S, a: &[S::Size], b: &[S::Size], axis: usize) -> Option<Sizes<S>> {
    let size = |i: usize| if i == axis { Some(a[i].clone()) } else { s.equate(&a[i], &b[i]) };
    (0..a.len()).map(size).collect()
}

pub(crate) fn broadcast<S: Sizing>(s: &mut S, a: &[S::Size], b: &[S::Size]) -> Option<Sizes<S>> {
    let shared = a.len().min(b.len());
    let ((only_a, a), (only_b, b)) = (a.split_at(a.len() - shared), b.split_at(b.len() - shared));
    let leading = only_a.iter().chain(only_b).cloned().map(Some);
    leading.chain(a.iter().zip(b).map(|(a, b)| s.unify(a, b))).collect()
}

pub(crate) fn stretch<S: Sizing>(s: &mut S, from: &[S::Size], to: &[S::Size]) -> Option<()> {
    from.iter().rev().zip(to.iter().rev()).try_for_each(|(from, to)| s.stretch(from, to))
}

fn count<S: Sizing>(s: &mut S, dims: &[S::Size]) -> S::Size {
    let one = s.fixed(1);
    dims.iter().fold(one, |count, dim| s.multiple(&count, dim))
}

/// `given`, with whatever is left of `from` inserted at `open`. Then none of `given` is zero.
pub(crate) fn reshape<S: Sizing>(
    s: &mut S,
    from: &[S::Size],
    mut given: Sizes<S>,
    open: Option<usize>,
) -> Option<Sizes<S>> {
    let (total, mut covered) = (count(s, from), count(s, &given));
    if let Some(open) = open {
        let rest = s.quotient(&total, &covered)?;
        covered = s.multiple(&rest, &covered);
        given.insert(open, rest);
    }
    s.equate(&covered, &total).and(Some(given))
}

pub(crate) fn transpose<S: Sizing>(x: &[S::Size], permutation: &[usize]) -> Sizes<S> {
    permutation.iter().map(|&axis| x[axis].clone()).collect()
}

pub(crate) fn concat<S: Sizing>(
    s: &mut S,
    a: &[S::Size],
    b: &[S::Size],
    axis: usize,
) -> Option<Sizes<S>> {
    let mut dims = beside(s, a, b, axis)?;
    dims[axis] = s.sum(&a[axis], &b[axis]);
    Some(dims)
}

pub(crate) fn pad<S: Sizing>(s: &mut S, x: &[S::Size], low: &[usize], high: &[usize]) -> Sizes<S> {
    let padded = |axis: usize| {
        let added = s.fixed(low[axis].saturating_add(high[axis]));
        s.sum(&x[axis], &added)
    };
    (0..x.len()).map(padded).collect()
}

pub(crate) fn gather<S: Sizing>(
    s: &mut S,
    x: &[S::Size],
    indices: &[S::Size],
    &Indexing { axis, batch_dims, .. }: &Indexing,
) -> Option<Sizes<S>> {
    let mut dims = equal(s, &x[..batch_dims], &indices[..batch_dims])?;
    let rest = [&x[batch_dims..axis], &indices[batch_dims..], &x[axis + 1..]];
    dims.extend(rest.into_iter().flatten().cloned());
    Some(dims)
}

pub(crate) fn reduce<S: Sizing>(x: &[S::Size], axes: &[usize]) -> Sizes<S> {
    (0..x.len()).filter(|axis| !axes.contains(axis)).map(|axis| x[axis].clone()).collect()
}

/// Each factor comes with whether it is transposed.
pub(crate) fn matmul<S: Sizing>(
    s: &mut S,
    (a, transpose_a): (&[S::Size], bool),
    (b, transpose_b): (&[S::Size], bool),
) -> Option<Sizes<S>> {
    let ((batch_a, a), (batch_b, b)) = (a.split_last_chunk::<2>()?, b.split_last_chunk::<2>()?);
    s.equate(&a[usize::from(!transpose_a)], &b[usize::from(transpose_b)])?;
    let mut dims = broadcast(s, batch_a, batch_b)?;
    dims.extend([&a[usize::from(transpose_a)], &b[usize::from(!transpose_b)]].map(Clone::clone));
    Some(dims)
}
