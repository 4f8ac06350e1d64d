//! TensorFlow's C API, binary-compatible with `tensorflow/c/c_api.h`. The doc comments of the exported
//! functions become those of the header, which the crate's tests generate.
//!
//! # Safety
//! Every unsafe operation here rests on the one promise that C callers make: each pointer is what the
//! header says, with as many elements as the count beside it, and each object is alive. Only the
//! `extern "C"` functions, and helpers marked `unsafe`, touch such pointers. What a caller can get
//! wrong without breaking that promise (graphs, shapes, indices, bytes) gives a status.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, non_camel_case_types)]

mod buffer;
mod description;
mod edit;
mod function;
mod get_attr;
mod gradients;
mod graph;
mod import;
mod import_options;
mod operation;
mod pointers;
mod session;
mod set_attr;
mod shapes;
mod status;
mod string;
mod tensor;
mod unimplemented;
mod while_loop;
