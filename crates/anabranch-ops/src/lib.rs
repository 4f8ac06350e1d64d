//! Each TensorFlow op once, as its translation to primitives, and the importer that applies those
//! translations to a graph in functional form.

mod context;
mod dataflow;
mod deferred;
mod elements;
mod families;
mod formula;
mod import;
mod kernel;
mod registry;
mod resources;

pub use context::{Context, apply, resource_name};
pub use deferred::{Deferred, without_derivatives};
pub use import::{Binding, Guard, Imported, Source};
pub use kernel::{Kernel, KernelOp, Pullback};
pub use registry::{is_supported, supported_ops};
pub use resources::Resources;
