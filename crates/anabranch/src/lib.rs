//! Runs tensor programs whose branches and loops depend on their data as native code.
//!
//! A [`Model`] is a TensorFlow or ONNX graph with its weights and signatures, read from a file. A
//! [`Session`] compiles and runs it.
//!
//! ```
//! use anabranch::{Model, Session, Tensor};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//! let model = Model::load("examples/collatz.pbtxt")?;
//! let steps = Session::new(&model)?.compile(&["steps:0"], &["n:0"], &[])?;
//! assert_eq!(steps.run(&[Tensor::scalar(27i64)])?[0].item::<i32>()?, 111);
//! # Ok::<(), anabranch::Error>(())
//! ```
//!
//! The [`trace`] module is for programs written directly. Derivatives of any order pass through
//! their loops, as they do through a model's with [`Model::add_gradients`].
//!
//! ```
//! use anabranch::trace::{Array, grad, jit, while_loop};
//!
//! // Multiplies by x until the product reaches 100. From 5 that is x^3.
//! let power = |x: Array| while_loop(|y| Ok(y.lt(100.0)), |y| Ok(y * &x), x.clone());
//! assert_eq!(jit(grad(power)).call(Array::from(5.0))?.item::<f64>()?, 75.0);
//! # Ok::<(), anabranch::Error>(())
//! ```
//!
//! # Features
//!
//! - `gpu` runs programs on a graphics processor.
//! - `ndarray` converts between [`trace::Array`] and that crate's arrays.
//!
//! # Stability
//!
//! Later releases keep everything that this documentation shows. What it hides is for the project's
//! own crates, and may change at any time.
#![warn(missing_docs)]

mod gradients;
#[doc(hidden)]
pub mod internal;
mod model;
mod rewrite;
mod save;
mod session;
mod signature;
pub mod trace;

pub use anabranch_tensor::{Bytes, Complex32, Complex64, bf16, f16};
pub use anabranch_tensor::{Code, DType, Element, Error, Result, Shape, Tensor};
pub use gradients::GradientOptions;
pub use model::{LoadOptions, Model, SignatureInfo, TensorInfo};
pub use rewrite::{NodeInfo, OptimizeOptions};
pub use save::SaveOptions;
pub use session::{Call, Device, Engine, Interrupt, RunOptions, Session, SessionOptions};
pub use session::{PlacedNode, Placement, Transfer};
pub use signature::Signature;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
