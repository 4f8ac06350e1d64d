//! The tracer on flat lists of values, under both the typed Rust interface and the Python package.
//!
//! Each thread has a stack of traces. With none, an operation runs at once. Under a *staging* trace
//! it only adds to that trace's program. Under a *recording* one, which is how a derivative is taken
//! outside `jit`, it does both. Every branch, loop body and transformed function gets a trace of its
//! own and ends as a [`Closure`], which the trace around it inlines.
#![allow(missing_docs)]

mod callback;
mod closure;
mod compile;
mod control;
mod derive;
mod export;
mod front;
mod item;
mod model;
mod placed;
mod stack;
mod traced;

pub use anabranch_ir::{
    Binary, Combine, Compare, Datum, Indexing, Mode, Prim, Reduction, Type, Unary,
};
pub use anabranch_team::Subnormals;
pub use callback::Callback;
pub use closure::Closure;
pub use compile::{Compiled, Embedding, embed};
pub use control::{Body, Scan, check, scan, switch, vmap, while_loop};
pub use derive::{Pullback, custom_inputs, custom_vjp, derive, stop_gradient};
pub use export::export;
pub use item::{Item, Items};
pub use model::call_model;
pub use stack::{
    Composite, apply, assign, composite, derivative_order, is_staging, is_tracing, prim,
};
pub use stack::{check_device, device, enter_device, set_device};
pub use traced::Traced;
