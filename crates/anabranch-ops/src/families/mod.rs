//! The translations, one family of ops a module.

mod activation;
pub(crate) mod basic;
mod indexing;
mod joining;
pub(crate) mod lists;
mod math;
mod matmul;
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
