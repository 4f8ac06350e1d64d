//! IR to IR: derivatives, simplification and loop optimisation.

mod batch;
mod cleanup;
mod derivative;
mod driver;
mod loops;
pub mod partition;
mod regions;
mod unbatch;

pub use batch::batch;
pub use derivative::markers::without_derivatives;
pub use derivative::{check_derivative, expand_derivatives, expand_keeping_markers};
use driver::tidy;
pub use driver::{PASSES, Transform, optimize};
