//! TensorFlow's files and NumPy's: bytes in, bytes out. Writing is deterministic and atomic, and
//! fields that are not understood pass through.

mod access;
mod archive;
pub mod checkpoint;
pub mod files;
mod load;
#[cfg(feature = "npy")]
pub mod npy;
pub mod proto;
mod replace;
mod saved_model;
mod sniff;
mod stored;
mod text;
pub mod wire;

pub use access::Access;
pub use saved_model::{SignatureDef, TensorInfo, variable_name};
pub use stored::{Asset, Initializer, StoredModel};
