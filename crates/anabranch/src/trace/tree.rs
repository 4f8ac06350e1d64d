//! Tuples, vectors and structs of arrays, as the state of loops and the arguments of functions.

use anabranch_tensor::{Result, ensure};

use super::raw::{Item, Items};

/// One array, list or variable in a [`Tree`].
#[derive(Clone, Debug)]
pub struct Leaf(pub(super) Result<Item>);

/// Anything made of arrays, lists and variables. [`tree!`](crate::tree) implements it for a struct.
pub trait Tree: Clone {
    /// Calls `visit` on each leaf, always in the same order.
    fn leaves(&mut self, visit: &mut dyn FnMut(&mut Leaf));
}

/// Makes a struct a [`Tree`](crate::trace::Tree), given all of its fields.
///
/// ```
/// # use anabranch::trace::Array;
/// #[derive(Clone)]
/// struct State { position: Array, velocity: Array }
/// anabranch::tree!(State { position, velocity });
/// ```
#[macro_export]
macro_rules! tree {
    ($name:ident { $($field:ident),* $(,)? }) => {
        impl $crate::trace::Tree for $name {
            fn leaves(&mut self, visit: &mut dyn FnMut(&mut $crate::trace::Leaf)) {
                let Self { $($field),* } = self;
                $($crate::trace::Tree::leaves($field, visit);)*
            }
        }
    };
}

impl Tree for () {
    fn leaves(&mut self, _: &mut dyn FnMut(&mut Leaf)) {}
}

impl<T: Tree> Tree for Vec<T> {
    fn leaves(&mut self, visit: &mut dyn FnMut(&mut Leaf)) {
        self.iter_mut().for_each(|tree| tree.leaves(visit));
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn leaves(&mut self, visit: &mut dyn FnMut(&mut Leaf)) {
        self.iter_mut().for_each(|tree| tree.leaves(visit));
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Tree, $($rest: Tree),*> Tree for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn leaves(&mut self, visit: &mut dyn FnMut(&mut Leaf)) {
                let ($first, $($rest),*) = self;
                $first.leaves(visit);
                $($rest.leaves(visit);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// The leaves, or the first error that one holds.
pub(super) fn flatten(tree: &impl Tree) -> Result<Items> {
    let mut leaves = vec![];
    tree.clone().leaves(&mut |leaf| leaves.push(leaf.0.clone()));
    leaves.into_iter().collect()
}

/// A tree like `like` whose leaves are taken from the front of `items`.
pub(super) fn take<T: Tree>(like: &T, items: &mut Items) -> Result<T> {
    let (mut tree, mut used) = (like.clone(), 0);
    tree.leaves(&mut |leaf| {
        items.get(used).into_iter().for_each(|item| leaf.0 = Ok(item.clone()));
        used += 1;
    });
    ensure!(used <= items.len(), "expected {used} values, got {}", items.len());
    items.drain(..used);
    Ok(tree)
}

/// Remembers the form of what a traced function gave, to rebuild its results in.
pub(super) struct Form<T>(Option<T>);

impl<T: Tree> Form<T> {
    pub fn new() -> Self {
        Self(None)
    }

    pub fn flatten(&mut self, tree: T) -> Result<Items> {
        flatten(self.0.insert(tree))
    }

    pub fn take(&self, items: &mut Items) -> Result<T> {
        take(self.0.as_ref().expect("the function has been traced"), items)
    }
}
