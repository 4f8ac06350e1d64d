//! Lists that grow, and variables that outlive a call.

use anabranch_ir::{Prim, Type};
use anabranch_tensor::{DType, Result, Shape};

use super::array::index;
use super::raw::{self, Item};
use super::{Array, Leaf, Operand, Tree};

/// An immutable list of arrays, whose length may depend on the data. Derivatives pass through it.
///
/// Pushing gives a new list, which compiled code makes in place. Errors travel as in [`Array`].
#[derive(Clone, Debug)]
pub struct List(Array);

impl List {
    /// An empty list for arrays of this dtype and these dimensions.
    #[track_caller]
    pub fn new(dtype: DType, dims: &[usize]) -> Self {
        let args = [Array::from(0i64), Array::from(-1i64)];
        Self(Array::prim(
            Prim::ListNew(Type::Tensor(dtype, Shape::fixed(dims))),
            &[&args[0], &args[1], &args[1]],
        ))
    }

    /// The list with `element` at its end.
    #[must_use]
    #[track_caller]
    pub fn push(&self, element: &Array) -> Self {
        Self(Array::prim(Prim::ListPush, &[&self.0, element]))
    }

    /// The list without its last element, and that element.
    #[track_caller]
    pub fn pop(&self) -> (Self, Array) {
        let last = self.len() - 1;
        (Self(Array::prim(Prim::ListResize, &[&self.0, &last])), self.get(last))
    }

    /// The element at a position.
    #[track_caller]
    pub fn get(&self, position: impl Operand) -> Array {
        Array::prim(
            Prim::ListGet(self.element()),
            &[&self.0, &index(position), &Array::from(-1i64)],
        )
    }

    /// The number of elements, as an int64 scalar.
    #[track_caller]
    pub fn len(&self) -> Array {
        Array::prim(Prim::ListLen, &[&self.0])
    }

    /// The elements as the rows of one array.
    #[track_caller]
    pub fn stack(&self) -> Array {
        Array::prim(
            Prim::ListStack(self.element().dtype().unwrap_or(DType::Bool)),
            &[&self.0, &Array::from(-1i64)],
        )
    }

    fn element(&self) -> Type {
        self.0.leaf().ok().and_then(|list| list.ty().element().cloned()).unwrap_or(Type::Any)
    }
}

/// An array that can be replaced by another of its dtype and shape. Clones share it.
///
/// Reads and writes happen in program order, compiled or not. No derivative passes through them,
/// and taking one that would have to is an error. Calls of [`jit`](super::jit) functions that write
/// the same variable take turns.
#[derive(Clone, Debug)]
pub struct Variable(Array);

impl Variable {
    /// A variable that starts as `initial`, which is not traced. An exported model uses the name.
    pub fn new(name: &str, initial: &Array) -> Result<Self> {
        Item::variable(name, initial.tensor()?).map(|item| Self(Array(Leaf(Ok(item)))))
    }

    /// What it holds now.
    #[track_caller]
    pub fn get(&self) -> Array {
        Array::prim(Prim::Read, &[&self.0])
    }

    /// Replaces what it holds.
    #[track_caller]
    pub fn set(&self, content: &Array) -> Result<()> {
        raw::assign(self.0.leaf()?, content.leaf()?)
    }
}

impl Tree for List {
    fn leaves(&mut self, visit: &mut dyn FnMut(&mut Leaf)) {
        self.0.leaves(visit);
    }
}

impl Tree for Variable {
    fn leaves(&mut self, visit: &mut dyn FnMut(&mut Leaf)) {
        self.0.leaves(visit);
    }
}
