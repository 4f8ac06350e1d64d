//! Each TensorFlow op once, as its translation to primitives, and the importer that applies those
//! translations to a graph in functional form; and the way back, from a program to a graph.

mod context;
mod dataflow;
mod deferred;
mod elements;
mod export;
mod families;
mod formula;
mod import;
mod kernel;
mod registry;

pub use anabranch_front::deferred::Deferred;
pub use context::{Context, apply, resource_name};
pub use export::{Exported, GRADIENT_OP, check_gradient, export, export_gradients};
pub use families::xla::unsupported_within;
pub use import::Source;
pub use kernel::{Kernel, KernelOp, Pullback};
pub use registry::{is_supported, supported_ops};

/// How TensorFlow's kernels treat subnormal floats.
pub const SUBNORMALS: anabranch_team::Subnormals = anabranch_team::Subnormals::Flushed;
