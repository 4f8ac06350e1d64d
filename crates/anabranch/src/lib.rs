//! Runs tensor programs whose branches and loops depend on their data as native code.
//!
//! A [`Model`] is a TensorFlow graph with its variables and signatures, read from a file. The
//! [`trace`] module is for programs written directly.
#![warn(missing_docs)]

mod evaluator;
mod gradients;
mod model;
mod rewrite;
mod session;
mod signature;
pub mod trace;

pub use anabranch_tensor::{Bytes, Complex32, Complex64, bf16, f16};
pub use anabranch_tensor::{Code, DType, Element, Error, Result, Shape, Tensor};
#[doc(hidden)]
pub use evaluator::OpEvaluator;
pub use gradients::GradientOptions;
pub use model::{Model, SignatureInfo, TensorInfo};
pub use rewrite::{NodeInfo, OptimizeOptions};
pub use session::{Call, Device, Engine, Interrupt, RunOptions, Session, SessionOptions};
pub use signature::Signature;
