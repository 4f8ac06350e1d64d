//! Memory and dispatches on one adapter, with wgpu out of sight.
//!
//! All arrays of a run live in a few large buffers that are bound once, and a dispatch is told
//! their addresses. It therefore costs no bind group, and takes any number of operands.

mod adapter;
mod array;
mod buffers;
mod heap;
mod shader;
mod stream;
mod submission;

pub(crate) use adapter::lock;
pub use adapter::{Features, Gpu};
pub use array::{Array, Ghost};
pub use shader::{Shader, flat_grid, wgsl_type};
pub use stream::{Counts, Gate, Stream, Traffic, Workspace};

#[cfg(test)]
pub(crate) mod tests;
