//! Number crunching on slices: what compiled code calls when a tensor is too big for registers.
//!
//! Every kernel writes into an output that the caller provides and allocates nothing once the
//! calling threads' scratch space has grown to fit. Results never depend on the number of threads
//! or on which thread ran what. The instruction set is chosen at run time (see [`anabranch_simd::Level`]).
//!
//! Slices too short for the stated shape are a bug in the caller, and panic. Bad *data*, such as an
//! index out of range, is reported in the result.

#![allow(unsafe_code)]

mod conv;
mod element;
mod factor;
mod integers;
mod matmul;
mod movement;
mod reduce;
mod scan;
mod scratch;
mod sharing;
mod simd;
mod softmax;

pub use conv::{Conv, PackedFilter, Window, conv2d_filter_gradient, conv2d_input_gradient};
pub use element::{Float, Number};
pub use factor::Factor;
pub use matmul::{
    Addend, Batch, Matrix, Output, Packed, batch_matmul, matmul, matmul_packed, plain_matmul,
};
pub use movement::{BadIndex, Indices, StridedCopy, compress, count_nonzero, gather, nonzero};
pub use reduce::{Axes, Extreme, Positions, Reduction, arg_reduce, reduce};
pub use scan::{Scan, scan};
pub use scratch::{prefer_huge_pages, return_freed_pages};
pub use softmax::softmax;
