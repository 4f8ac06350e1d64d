//! Each TensorFlow op once, as its translation to primitives, and the importer that applies those
//! translations to a graph in functional form.

mod context;
mod families;
mod formula;
mod kernel;
mod registry;
mod resources;

pub use context::{Context, apply};
pub use kernel::{Kernel, KernelOp, Pullback};
pub use registry::{is_supported, supported_ops};
pub use resources::Resources;
