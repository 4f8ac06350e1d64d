//! Every composite op and numeric kernel, once. A front decodes its own attrs and calls these.
//!
//! An op is a function on [terms](formula) with typed parameters. Most add primitives, which are
//! then compiled, fused, batched and differentiated with no more work. What primitives cannot
//! express, or only slowly, is a [`Kernel`].

pub mod bits;
pub mod blocks;
pub mod complex;
pub mod einsum;
pub mod elements;
pub mod float8;
pub mod formula;
pub mod fourier;
pub mod indexing;
mod kernel;
pub mod matrices;
pub mod random;
pub mod resample;
pub mod sorting;
pub mod special;
mod spelling;
pub mod statistics;
pub mod suppression;
pub mod windows;

pub use kernel::{Kernel, parse};
