//! Bytes in, bytes out. What is read has its nodes in order, and is within the limits.

mod decode;
mod encode;
mod external;
mod order;
mod tensors;

pub use decode::decode;
pub use encode::encode;
pub use external::External;

/// The newest version of each domain whose ops are known.
pub const NEWEST_OPSETS: [(&str, i64); 2] = [("", 29), ("ai.onnx.ml", 5)];
