//! TensorFlow's files: bytes in, bytes out. Writing is deterministic and atomic, and
//! fields that are not understood pass through.

mod archive;
pub mod checkpoint;
mod load;
pub mod proto;
mod saved_model;
pub mod sniff;
mod stored;
mod text;

pub use saved_model::{SignatureDef, TensorInfo, variable_name};
pub use stored::{Asset, StoredModel};
