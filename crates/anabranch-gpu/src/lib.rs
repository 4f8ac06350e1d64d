//! The GPU back end: shaders generated from `plan`, run through wgpu.

pub mod device;
pub mod kernels;
mod wgsl;

pub use device::Gpu;
