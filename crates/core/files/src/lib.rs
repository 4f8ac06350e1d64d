//! What every format needs of files: the gate that says which a model may touch, writes that are
//! whole or not at all, the wire form of protocol buffers, and NumPy's arrays.

mod access;
mod mapped;
#[cfg(feature = "npy")]
pub mod npy;
mod paths;
mod replace;
pub mod wire;

pub use access::Access;
pub use mapped::Mapped;
pub use paths::{check_graph_size, has_extension, io_error, read_message, resolve};
pub use replace::{private_folder, update_folder, write_atomically};
