//! Memory and dispatches on one adapter, with wgpu out of sight.
//!
//! All arrays of a run live in a few large buffers that are bound once, and a dispatch is told
//! their addresses. It therefore costs no bind group, and takes any number of operands.

mod adapter;
mod array;
mod buffers;
mod counts;
mod courier;
mod heap;
mod lasting;
mod shader;
mod stream;
mod submission;
mod workspace;

pub(crate) use adapter::lock;
pub use adapter::{Features, Gpu};
pub use array::{Array, Ghost};
pub use counts::{Counts, Traffic};
pub use lasting::DeviceArray;
pub use shader::{Shader, flat_grid, wgsl_type};
pub use stream::{Gate, Stream};
pub use workspace::Workspace;

#[cfg(test)]
pub(crate) mod tests;
