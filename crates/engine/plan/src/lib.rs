//! Decisions that do not depend on the device: when each value dies, which buffers are updated in
//! place, which lists are one flat buffer, which dtypes are computed in others, in which order axes lie, what is fused into one kernel, and how a small tensor
//! becomes scalars.

mod buffers;
mod decoding;
mod elements;
mod exclusive;
mod fusion;
mod independent;
mod layout;
mod liveness;
mod lower;
mod nest;
mod products;
mod scalarize;
mod strips;
mod views;

pub use buffers::Buffers;
pub use decoding::trim_products;
pub use elements::{Bound, Ranges, carry_elements, is_one_sweep, vectorize};
pub use exclusive::{Exclusive, exclusive_carry};
pub use fusion::{Target, fuse};
pub use independent::{Carry, Independent, Rows};
pub use layout::lay_out;
pub use liveness::{Liveness, pressure};
pub use lower::lower;
pub use nest::{
    Affine, Axis, Guard, Loops, MAX_EXTENT, Nest, Size, Store, Term, TermId, Unknown, element_bits,
};
pub use products::spell_out_products;
pub use scalarize::{Picking, Scalars, identity_bits, scalarize};
pub use strips::{Reach, Share, Strip, Strips};
pub use views::brief_views;
