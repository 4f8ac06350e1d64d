//! Passes that remove work wherever it is. They leave derivatives, and what those watch, in place.

mod aliases;
mod identities;
mod inline;
mod liveness;
mod prune;
mod simplify;
mod sink;
mod stacks;
mod unroll;

pub use inline::inline;
pub use prune::prune;
pub use simplify::simplify;
pub use sink::{reports, sink};
pub use unroll::unroll_kernels;
