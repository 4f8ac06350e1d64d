//! The TensorFlow-shaped graph (names, attrs, devices, control edges, a function library) and its
//! rewrites. Ops, attrs and fields that it does not know pass through untouched.

mod aliases;
mod attr;
mod callees;
mod data_type;
mod def;
mod device;
mod feeding;
mod frames;
mod function;
mod functionalize;
mod gradient_override;
mod graph;
mod instantiate;
mod library;
mod node;
mod op_table;
mod order;
mod outputs;
mod prepare;
mod prune;
mod rewrite;
mod signature;
mod structure;
mod tensor_attr;
mod validate;

pub use attr::{Attr, Attrs, FromAttr, FuncRef};
pub use data_type::DataType;
pub use def::{FunctionDef, NodeDef, split_tensor_name};
pub use function::Function;
pub use functionalize::functionalize;
pub use gradient_override::BoundGradient;
pub use graph::{Graph, Module, Versions};
pub use library::Library;
pub use node::{Node, NodeId, Port};
pub use op_table::{op_names, op_signature};
pub use prepare::{Prepared, prepare};
pub use rewrite::{
    Capture, Evaluator, Fact, Frozen, Keep, NodeFilter, Optimizations, StoredGradient,
    bind_gradients, freeze, keep_only, lower, optimize,
};
pub use signature::{ArgDef, ArgType, AttrDef, Signature};
pub use tensor_attr::TensorAttr;
