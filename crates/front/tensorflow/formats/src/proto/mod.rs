//! The messages of a `GraphDef`, between their binary form and the graph's data model. Field numbers
//! are those of `tensorflow.proto`.

mod attr;
mod function;
mod graph;
mod tensor;

pub use attr::{decode_attr, encode_attr};
pub use function::{decode_function, decode_signature, encode_function, encode_signature};
pub use graph::{GraphDef, decode_node, encode_graph, encode_node};
pub use tensor::{
    decode_shape, decode_tensor, encode_shape, encode_tensor, serialize_tensor, stored_elements,
    typed_tensor,
};
pub(crate) use tensor::{decode_values, encode_values};
