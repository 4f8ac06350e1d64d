//! The values that the host handles while it records.

use std::rc::Rc;

use anabranch_ir::{Datum, Type};
use anabranch_tensor::{Result, Shape, bail};
use rpds::RedBlackTreeMap;
use smallvec::SmallVec;

use crate::device::{Array, Ghost, Traffic};

#[derive(Clone)]
pub enum Val {
    Array(Array),
    List(Rc<List>),
    /// A variable, or something that only host ops understand.
    Handle(Datum),
}

pub type Vals = SmallVec<[Val; 3]>;

/// A list holds its elements where they were computed, so writing one takes no dispatch. A copy of
/// a list shares its structure.
#[derive(Clone, Default)]
pub struct List {
    pub len: usize,
    /// The first elements, unless they have been written since.
    pub rows: Option<Array>,
    pub written: RedBlackTreeMap<usize, Val>,
    pub element_shape: Shape,
    pub max_len: Option<usize>,
}

/// A value as it was, for the case that all the dispatches since are switched off. Unlike a copy,
/// it lets them work in place.
pub enum Haunt {
    Array(Ghost),
    Other(Val),
}

impl Haunt {
    pub fn revive(&self) -> Val {
        match self {
            Self::Array(ghost) => Val::Array(ghost.array().clone()),
            Self::Other(value) => value.clone(),
        }
    }
}

impl Val {
    pub fn array(&self) -> Result<&Array> {
        let Self::Array(array) = self else { bail!("expected a tensor, got {}", self.outline()) };
        Ok(array)
    }

    pub fn haunt(&self) -> Haunt {
        match self {
            Self::Array(array) => Haunt::Array(array.ghost()),
            other => Haunt::Other(other.clone()),
        }
    }

    /// Its type, but for that of a list's elements.
    pub fn outline(&self) -> Type {
        match self {
            Self::Array(array) => array.ty(),
            Self::List(list) => Type::list(Type::Never, Some(list.len)),
            Self::Handle(handle) => handle.ty(),
        }
    }

    pub fn fits(&self, ty: &Type) -> bool {
        match (self, ty) {
            (Self::Handle(handle), _) => handle.fits(ty),
            (Self::Array(array), Type::Tensor(dtype, shape)) => {
                array.dtype() == *dtype && shape.admits(array.dims())
            }
            (Self::List(list), Type::List { len, .. }) => len.is_none_or(|len| len == list.len),
            _ => *ty == Type::Any,
        }
    }

    /// Whether both are certainly the same value.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => {
                a.is_same(b) || a.known().zip(b.known()).is_some_and(|(a, b)| a.is_identical(&b))
            }
            (Self::List(a), Self::List(b)) => Rc::ptr_eq(a, b),
            _ => false,
        }
    }

    /// What fetching it copies from the device.
    pub fn remote_traffic(&self) -> Traffic {
        match self {
            Self::Array(array) if !array.is_known() => {
                Traffic { count: 1, bytes: (array.len() * array.dtype().size()) as u64 }
            }
            _ => Traffic::default(),
        }
    }
}

impl From<Datum> for Val {
    fn from(datum: Datum) -> Self {
        match datum {
            Datum::Tensor(tensor) => Self::Array(tensor.into()),
            Datum::List(list) => {
                let written = list.items.iter().enumerate();
                let written = written.filter_map(|(i, item)| Some((i, item.clone()?.into())));
                Self::from(List {
                    len: list.items.len(),
                    rows: None,
                    written: written.collect(),
                    element_shape: list.element_shape.clone(),
                    max_len: list.max_len,
                })
            }
            handle => Self::Handle(handle),
        }
    }
}

impl From<List> for Val {
    fn from(list: List) -> Self {
        Self::List(Rc::new(list))
    }
}

impl List {
    /// An element, unless it has never been written.
    pub fn get(&self, index: usize) -> Option<Val> {
        self.written.get(&index).cloned().or_else(|| {
            let rows = self.rows.as_ref().filter(|rows| index < rows.dims()[0])?;
            let dims = &rows.dims()[1..];
            Some(Val::Array(rows.view(index * dims.iter().product::<usize>(), dims)))
        })
    }

    /// The positions of the elements that have been written, in order.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        let rows = self.rows.as_ref().map_or(0, |rows| rows.dims()[0]);
        (0..rows).chain(self.written.range(rows..).map(|(&index, _)| index))
    }

    pub fn resize(&mut self, len: usize) {
        while let Some((&last, _)) = self.written.last().filter(|&(&last, _)| last >= len) {
            self.written.remove_mut(&last);
        }
        if let Some(rows) = self.rows.as_mut().filter(|rows| rows.dims()[0] > len) {
            *rows = rows.view(0, &[&[len], &rows.dims()[1..]].concat());
        }
        self.len = len;
    }
}
