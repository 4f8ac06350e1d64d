//! Dense linear algebra and Fourier transforms on slices, for the op library's kernels.
//!
//! faer and RustFFT are generic and slow to compile. This crate knows no IR and has no generic
//! interface, so they are compiled once, and not on every change to the library.

pub mod fourier;
pub mod matrices;
