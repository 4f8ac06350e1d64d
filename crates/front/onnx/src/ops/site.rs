//! Where a node's formula is built: its inputs as terms, and its attrs.

use std::cell::RefCell;
use std::ops::Deref;

use anabranch_front::Resources;
use anabranch_library::formula::{Site, Term};
use anabranch_tensor::{Result, Shape, Tensor, ensure, err, normalize_axis};

use crate::attrs::FromAttr;
use crate::elements::Narrow;
use crate::graph::Node;
use crate::import::Slot;

#[derive(Clone, Copy)]
pub struct NodeSite<'a> {
    pub site: Site<'a>,
    pub node: &'a Node,
    pub slots: &'a [Option<Slot>],
    pub resources: &'a Resources,
    /// What is known of the first output if the node must wait until run time.
    pub promised: &'a RefCell<Shape>,
}

impl<'a> Deref for NodeSite<'a> {
    type Target = Site<'a>;

    fn deref(&self) -> &Site<'a> {
        &self.site
    }
}

impl<'a> NodeSite<'a> {
    fn slot(self, position: usize) -> Option<Slot> {
        *self.slots.get(position)?
    }

    pub fn optional(self, position: usize) -> Option<Term<'a>> {
        self.slot(position).map(|slot| self.term(slot.value))
    }

    pub fn input(self, position: usize) -> Term<'a> {
        let missing = || err!("{} needs an input at position {position}", self.node.op);
        self.attempt(|| self.optional(position).ok_or_else(missing))
    }

    pub fn inputs<const N: usize>(self) -> [Term<'a>; N] {
        std::array::from_fn(|position| self.input(position))
    }

    /// At least one.
    pub fn all_inputs(self) -> Vec<Term<'a>> {
        (0..self.slots.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn narrow(self, position: usize) -> Option<Narrow> {
        self.slot(position)?.narrow
    }

    /// An input of positions along an axis of this `size`, where negative ones count from the end.
    pub fn positions(self, position: usize, size: Term<'a>) -> Term<'a> {
        let indices = self.input(position);
        let is_counter = self.slot(position).is_some_and(|slot| slot.is_counter);
        if is_counter { indices } else { indices.index().wrapped(size) }
    }

    pub fn has(self, name: &str) -> bool {
        self.node.has(name)
    }

    pub fn attr<T: FromAttr<'a>>(self, name: &str) -> Result<T> {
        self.node.attr(name)
    }

    pub fn attr_opt<T: FromAttr<'a>>(self, name: &str) -> Result<Option<T>> {
        self.node.attr_opt(name)
    }

    pub fn attr_or<T: FromAttr<'a>>(self, name: &str, default: T) -> Result<T> {
        self.node.attr_or(name, default)
    }

    pub fn word(self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        self.node.word(name, words)
    }

    /// The first of these attrs that the node has, as a tensor.
    pub fn table(self, names: &[&str]) -> Result<Option<Tensor>> {
        names.iter().find(|name| self.has(name)).map(|name| self.attr(name)).transpose()
    }

    /// What was an attr in early opsets, and is an input in later ones.
    pub fn setting(self, position: usize, name: &str) -> Result<Option<Term<'a>>> {
        Ok(self.optional(position).or(self.table(&[name])?.map(|it| self.constant(it))))
    }

    pub fn required(self, position: usize, name: &str) -> Result<Term<'a>> {
        self.setting(position, name)?.ok_or_else(|| err!("{} needs '{name}'", self.node.op))
    }

    /// The attr `axis`, as one of `x`.
    pub fn axis(self, x: Term, default: i64) -> Result<usize> {
        x.axis(self.attr_or("axis", default)?)
    }

    /// The setting `axes`, among `rank` and in the order given.
    pub fn axes(self, position: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(given) = self.setting(position, "axes")? else { return Ok(None) };
        let mut axes = vec![];
        for axis in given.known_ints()? {
            let axis = normalize_axis(axis, rank)?;
            ensure!(!axes.contains(&axis), "axis {axis} is given twice");
            axes.push(axis);
        }
        Ok(Some(axes))
    }

    pub fn promise_rank(self, rank: usize) {
        self.promised.replace(Shape::of_rank(rank));
    }
}
