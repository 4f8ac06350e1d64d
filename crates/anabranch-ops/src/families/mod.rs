//! The translations, one family of ops a module.

mod activation;
mod arrays;
pub(crate) mod basic;
mod checkpoints;
mod indexing;
mod joining;
pub(crate) mod lists;
mod math;
mod matmul;
mod optimizers;
mod queues;
mod random;
mod reduction;
mod segment;
mod shape;
mod slicing;
pub(crate) mod variables;

use crate::registry::Op;

/// Each family's title in the manual, and its ops.
pub(crate) const FAMILIES: &[(&str, &[Op])] = &[
    ("Constants and checks", basic::OPS),
    ("Control flow and functions", crate::import::callees::OPS),
    ("Variables", variables::OPS),
    ("Lists and optionals", lists::OPS),
    ("TensorArrays and stacks", arrays::OPS),
    ("Queues", queues::OPS),
    ("Random numbers", random::OPS),
    ("Optimisers", optimizers::OPS),
    ("Checkpoints", checkpoints::OPS),
    ("Elementwise math", math::OPS),
    ("Reductions", reduction::OPS),
    ("Shapes", shape::OPS),
    ("Slices", slicing::OPS),
    ("Joining, splitting and padding", joining::OPS),
    ("Gather and scatter", indexing::OPS),
    ("Segments", segment::OPS),
    ("Matrix products", matmul::OPS),
    ("Activations and losses", activation::OPS),
];
