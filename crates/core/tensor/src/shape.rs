//! Concrete dimensions, and shapes that are only partly known.

use std::fmt;

use smallvec::SmallVec;

use crate::{Result, ensure, err};

/// The dimensions of an actual tensor.
pub type Dims = SmallVec<[usize; 4]>;

/// A dimension, or `None` if it is known only at run time.
pub type Dim = Option<usize>;

/// What is known of a tensor's shape: nothing, its rank, or some or all of its dimensions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(Option<SmallVec<[Dim; 3]>>);

impl Shape {
    /// A shape of unknown rank.
    pub const UNKNOWN: Self = Self(None);

    /// The shape of a scalar.
    pub fn scalar() -> Self {
        Self::fixed(&[])
    }

    /// A fully known shape.
    pub fn fixed(dims: &[usize]) -> Self {
        dims.iter().copied().map(Some).collect()
    }

    /// A shape of which only the rank is known.
    pub fn of_rank(rank: usize) -> Self {
        std::iter::repeat_n(None, rank).collect()
    }

    /// The dimensions, if the rank is known.
    pub fn dims(&self) -> Option<&[Dim]> {
        let Some(dims) = &self.0 else {
            // Otherwise the optimiser also tests the absent vector's length, which valgrind reports.
            std::hint::black_box(());
            return None;
        };
        Some(dims)
    }

    /// The number of dimensions, if it is known.
    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[_]>::len)
    }

    /// One dimension, if it exists and is known.
    pub fn dim(&self, axis: usize) -> Dim {
        *self.dims()?.get(axis)?
    }

    /// The dimensions, if all are known.
    #[doc(hidden)]
    pub fn to_fixed(&self) -> Option<Dims> {
        self.dims()?.iter().copied().collect()
    }

    /// The number of elements, if it is known and fits a `usize`.
    pub fn element_count(&self) -> Option<usize> {
        self.dims()?.iter().try_fold(1usize, |count, dim| count.checked_mul((*dim)?))
    }

    /// Whether a tensor of this shape can have these dimensions.
    #[doc(hidden)]
    pub fn admits(&self, dims: &[usize]) -> bool {
        self.dims().is_none_or(|ours| {
            ours.len() == dims.len()
                && ours.iter().zip(dims).all(|(a, b)| a.is_none_or(|a| a == *b))
        })
    }

    /// What holds of a tensor that has one of the two shapes.
    #[doc(hidden)]
    pub fn join(&self, other: &Self) -> Self {
        match (self.dims(), other.dims()) {
            (Some(a), Some(b)) if a.len() == b.len() => {
                a.iter().zip(b).map(|(a, b)| if a == b { *a } else { None }).collect()
            }
            _ => Self::UNKNOWN,
        }
    }

    /// What holds of a tensor that has both shapes, or `None` if none can.
    #[doc(hidden)]
    pub fn meet(&self, other: &Self) -> Option<Self> {
        match (self.dims(), other.dims()) {
            (None, _) => Some(other.clone()),
            (_, None) => Some(self.clone()),
            (Some(a), Some(b)) if a.len() == b.len() => (a.iter().zip(b))
                .map(|(a, b)| (a.is_none() || b.is_none() || a == b).then(|| a.or(*b)))
                .collect(),
            _ => None,
        }
    }
}

impl FromIterator<Dim> for Shape {
    fn from_iter<I: IntoIterator<Item = Dim>>(dims: I) -> Self {
        Self(Some(dims.into_iter().collect()))
    }
}

/// Prints as `[2,?]`, or `[*]` if the rank is unknown.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.write_str("[*]") };
        let dims: Vec<_> = dims.iter().map(|d| d.map_or("?".into(), |d| d.to_string())).collect();
        write!(f, "[{}]", dims.join(","))
    }
}

/// The product of `dims`, refusing one whose nonzero factors overflow.
pub fn element_count(dims: &[usize]) -> Result<usize> {
    let product = dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.max(1)));
    match product.filter(|&count| isize::try_from(count).is_ok()) {
        Some(_) if dims.contains(&0) => Ok(0),
        Some(count) => Ok(count),
        None => Err(err!(ResourceExhausted, "a tensor of shape {dims:?} has too many elements")),
    }
}

/// The row-major stride of each axis, in elements.
pub fn strides(dims: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, dims.len());
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = strides[axis] * dims[axis];
    }
    strides
}

/// The dimensions that NumPy's broadcasting gives.
pub fn broadcast_dims(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut dims = Dims::from_slice(long);
    for (dim, &other) in dims[long.len() - short.len()..].iter_mut().zip(short) {
        ensure!(*dim == other || *dim == 1 || other == 1, "incompatible shapes {a:?} and {b:?}");
        if *dim == 1 {
            *dim = other;
        }
    }
    Ok(dims)
}

/// Resolves an axis that may count from the end.
pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&resolved), "axis {axis} is out of range for rank {rank}");
    Ok(resolved as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn join_forgets_and_meet_learns() {
        let (a, b) = (Shape::from_iter([Some(2), None]), Shape::from_iter([None, Some(3)]));
        assert_eq!(a.join(&b), Shape::of_rank(2));
        assert_eq!(a.meet(&b), Some(Shape::fixed(&[2, 3])));
        assert_eq!(a.meet(&Shape::fixed(&[3, 3])), None);
        assert_eq!(a.join(&Shape::scalar()), Shape::UNKNOWN);
    }

    #[test]
    fn an_empty_axis_broadcasts_only_against_one() {
        assert_eq!(broadcast_dims(&[2, 1], &[0]).unwrap()[..], [2, 0]);
        assert!(broadcast_dims(&[2], &[0]).is_err());
    }

    #[test]
    fn overflow_is_refused_even_beside_a_zero() {
        assert!(element_count(&[0, 1 << 40, 1 << 40]).is_err());
        assert_eq!(element_count(&[0, 7]), Ok(0));
    }
}
