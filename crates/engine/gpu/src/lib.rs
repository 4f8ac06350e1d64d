//! The GPU back end: shaders generated from `plan`, run through wgpu.
//!
//! The host walks the program and records dispatches. It knows every shape, and keeps counters and
//! other small integers to itself, so it runs ahead of the device and waits only for a number that
//! it cannot go on without.

mod activity;
mod device;
mod executable;
mod kernels;
mod lower;
mod products;
mod run;
mod sites;
mod threads;
mod wgsl;

pub use activity::{Activity, SiteActivity};
pub use device::{DeviceArray, Features, Gpu, Traffic};
pub use executable::Executable;
