//! Decisions about memory that do not depend on the device: when each value dies, which buffers are
//! updated in place, which lists are one flat buffer, and what is fused into one kernel.

mod buffers;
mod fusion;
mod independent;
mod liveness;
mod nest;

pub use buffers::Buffers;
pub use fusion::{Target, fuse};
pub use independent::{Carry, Independent, Rows};
pub use liveness::Liveness;
pub use nest::{
    Affine, Axis, Guard, Loops, MAX_EXTENT, Nest, Size, Store, Term, TermId, Unknown, element_bits,
};
