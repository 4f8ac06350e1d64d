//! Decisions about memory that do not depend on the device: when each value dies, which buffers are
//! updated in place, which lists are one flat buffer, and what is fused into one kernel.

mod buffers;
mod liveness;

pub use buffers::Buffers;
pub use liveness::Liveness;
