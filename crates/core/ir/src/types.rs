//! What is known of a value before it is computed. Types form a lattice from `Never` up to `Any`.

use std::fmt;
use std::sync::Arc;

use anabranch_tensor::{DType, Dim, Dims, Shape, Tensor};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// No value: the result of a failure, or the element of a list that has never been written.
    Never,
    Tensor(DType, Shape),
    /// A list whose written elements all have the type `element`.
    List {
        element: Arc<Type>,
        len: Dim,
    },
    /// A handle to a variable. Reads check that its content has this type.
    Variable(Arc<Type>),
    /// Anything, opaque resources included. Only `refine` and host ops look inside.
    Any,
}

impl Type {
    pub fn scalar(dtype: DType) -> Self {
        Self::Tensor(dtype, Shape::scalar())
    }

    pub fn fixed(dtype: DType, dims: &[usize]) -> Self {
        Self::Tensor(dtype, Shape::fixed(dims))
    }

    pub fn list(element: Self, len: Dim) -> Self {
        Self::List { element: Arc::new(element), len }
    }

    pub fn of(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.dtype(), tensor.shape())
    }

    pub fn dtype(&self) -> Option<DType> {
        if let Self::Tensor(dtype, _) = self { Some(*dtype) } else { None }
    }

    pub fn shape(&self) -> Option<&Shape> {
        if let Self::Tensor(_, shape) = self { Some(shape) } else { None }
    }

    pub fn rank(&self) -> Option<usize> {
        self.shape()?.rank()
    }

    /// A tensor's dimensions, if all are known.
    pub fn fixed_dims(&self) -> Option<Dims> {
        self.shape()?.to_fixed()
    }

    /// A tensor's number of elements, if it is known.
    pub fn element_count(&self) -> Option<usize> {
        self.shape()?.element_count()
    }

    /// A list's element type.
    pub fn element(&self) -> Option<&Self> {
        if let Self::List { element, .. } = self { Some(element) } else { None }
    }

    /// The narrowest type that holds the values of both.
    pub fn join(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Never, only) | (only, Self::Never) => only.clone(),
            (Self::Tensor(a, x), Self::Tensor(b, y)) if a == b => Self::Tensor(*a, x.join(y)),
            (Self::List { element: a, len: m }, Self::List { element: b, len: n }) => {
                Self::list(a.join(b), m.filter(|_| m == n))
            }
            (Self::Variable(a), Self::Variable(b)) => Self::Variable(a.join(b).into()),
            _ => Self::Any,
        }
    }

    /// The widest type whose values belong to both.
    pub fn meet(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Any, only) | (only, Self::Any) => only.clone(),
            (Self::Tensor(a, x), Self::Tensor(b, y)) if a == b => {
                x.meet(y).map_or(Self::Never, |shape| Self::Tensor(*a, shape))
            }
            (Self::List { element: a, len: m }, Self::List { element: b, len: n })
                if m.is_none() || n.is_none() || m == n =>
            {
                Self::list(a.meet(b), m.or(*n))
            }
            (Self::Variable(a), Self::Variable(b)) => Self::Variable(a.meet(b).into()),
            _ => Self::Never,
        }
    }

    /// Whether every value of this type is also one of `wider`.
    pub fn is_within(&self, wider: &Self) -> bool {
        self == wider || self.join(wider) == *wider
    }

    /// The type of a derivative by a value of this type. A variable stands for its content.
    pub fn tangent(&self) -> Self {
        match self {
            Self::Variable(content) => (**content).clone(),
            Self::List { element, len } if element.dtype().is_none() => {
                Self::list(element.tangent(), *len)
            }
            _ => self.clone(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never"),
            Self::Tensor(dtype, shape) => write!(f, "{dtype}{shape}"),
            Self::List { element, len: Some(len) } => write!(f, "list<{element};{len}>"),
            Self::List { element, len: None } => write!(f, "list<{element}>"),
            Self::Variable(content) => write!(f, "variable<{content}>"),
            Self::Any => f.write_str("any"),
        }
    }
}
