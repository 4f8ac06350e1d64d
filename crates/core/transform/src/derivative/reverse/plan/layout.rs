//! Where each residual of a region, a branch or a loop lies among those that it passes out.

use std::ops::Range;

use anabranch_ir::{Inst, Type, Value};

use crate::derivative::reverse::Need;

/// What a region saves, and how its backward counterpart gets the rest.
#[derive(Default)]
pub struct Layout<'p> {
    pub slots: Vec<Slot>,
    pub types: Vec<Type>,
    /// Whether the residuals leave the region as one list.
    pub packed: bool,
    pub counters: Vec<Counter>,
    pub replayed: Vec<&'p Inst>,
    pub(super) height: usize,
}

#[derive(Clone, Copy)]
pub enum Slot {
    Own(Need),
    /// So many residuals of the instruction with this first result.
    Nested(Value, usize),
}

/// An integer carry that the trip's number determines.
pub struct Counter {
    pub carry: Value,
    pub start: Value,
    pub step: i64,
}

/// A branch or a loop.
pub struct Construct<'p> {
    pub layouts: Vec<Layout<'p>>,
    /// Where the residuals of each branch start.
    pub(super) starts: Vec<usize>,
    /// The types of all its residuals. A loop's first is its number of trips.
    pub types: Vec<Type>,
    /// In a loop with checkpoints, each instruction that must not run again, with the types of its
    /// results and its residuals, which are saved on every trip.
    pub pinned: Vec<(&'p Inst, Vec<Type>)>,
}

pub fn frame_type() -> Type {
    Type::list(Type::Any, None)
}

impl Layout<'_> {
    pub fn outer_types(&self) -> Vec<Type> {
        if self.packed { vec![frame_type()] } else { self.types.clone() }
    }

    pub(super) fn outer_height(&self) -> usize {
        if self.packed { 0 } else { self.height }
    }
}

impl Construct<'_> {
    pub fn range(&self, branch: usize) -> Range<usize> {
        let (start, layout) = (self.starts[branch], &self.layouts[branch]);
        start..start + if layout.packed { 1 } else { layout.types.len() }
    }
}
