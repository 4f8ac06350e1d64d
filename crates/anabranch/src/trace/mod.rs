//! Programs written in Rust, with branches and loops that depend on their data.
//!
//! Operations on an [`Array`] run at once, unless they are inside a function given to [`jit`], which
//! traces it and runs it as native code. The results are the same either way.
//!
//! ```
//! use anabranch::trace::{Array, grad, jit, while_loop};
//!
//! // Multiplies by x until the product reaches 100.
//! let power = |x: Array| while_loop(|y| Ok(y.lt(100.0)), |y| Ok(y * &x), x.clone());
//! let curvature = jit(grad(grad(power)));
//! // From 5 that is x^3, whose second derivative is 6x.
//! assert_eq!(curvature.call(Array::from(5.0))?.item::<f64>()?, 30.0);
//! # Ok::<(), anabranch::Error>(())
//! ```

mod array;
mod control;
mod operators;
pub(crate) mod raw;
mod state;
mod transforms;
mod tree;

pub use array::Array;
pub use control::{
    check, cond, fori_loop, map, scan, switch, while_loop, while_loop_checkpointed, with_device,
};
pub use operators::Operand;
pub use state::{List, Variable};
pub use transforms::{
    Jit, custom_vjp, export, grad, hessian, jacobian, jit, jvp, value_and_grad, vjp, vmap,
};
pub use tree::{Leaf, Tree};
