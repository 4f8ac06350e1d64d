//! The GPU back end: shaders generated from `plan`, run through wgpu.

pub mod device;

pub use device::Gpu;
