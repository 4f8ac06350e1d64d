//! What running a node can do besides computing its outputs from its inputs.

use rustc_hash::FxHashMap;

use super::deeper;
use crate::{FuncRef, Function, Library, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purity {
    Pure,
    /// Its outputs depend on state or chance, but nothing is lost if it does not run.
    Reads,
    /// It changes state or checks something, or nothing is known of it.
    Effect,
}

/// The purity of nodes, which for a call or a region is that of the functions behind it.
#[derive(Default)]
pub(super) struct Purities {
    functions: FxHashMap<FuncRef, Purity>,
}

impl Purities {
    pub fn of_node(&mut self, node: &Node, library: &Library) -> Purity {
        if let Some(callee) = library.callee(node) {
            return self.of_reference(&callee, library);
        }
        let is_region = super::region::is_region(node) || node.op.ends_with("PartitionedCall");
        let own = if is_region { Purity::Pure } else { of_op(node, library) };
        node.attrs.functions().map(|callee| self.of_reference(callee, library)).fold(own, Ord::max)
    }

    pub fn of_function(&mut self, function: &Function, library: &Library) -> Purity {
        let nodes = function.body.nodes().iter();
        nodes.map(|node| self.of_node(node, library)).fold(Purity::Pure, Ord::max)
    }

    fn of_reference(&mut self, callee: &FuncRef, library: &Library) -> Purity {
        if let Some(&purity) = self.functions.get(callee) {
            return purity;
        }
        // This is the answer for a recursive call, and for a function that cannot be read.
        self.functions.insert(callee.clone(), Purity::Effect);
        let Ok(function) = library.instantiate(callee) else { return Purity::Effect };
        let purity = deeper(|| self.of_function(&function, library));
        self.functions.insert(callee.clone(), purity);
        purity
    }
}

fn of_op(node: &Node, library: &Library) -> Purity {
    if node.is_dataflow() || matches!(&*node.op, "_Arg" | "NoOp" | "RefIdentity") {
        return Purity::Pure;
    }
    let Some(signature) = library.signature(&node.op) else { return Purity::Effect };
    let may_write = signature.inputs.iter().any(|input| input.is_ref);
    if READERS.contains(&&*node.op) {
        Purity::Reads
    } else if signature.is_stateful || may_write || signature.outputs.is_empty() {
        Purity::Effect
    } else {
        Purity::Pure
    }
}

/// Stateful ops that are known to change nothing that matters, and ops that read the world although
/// TensorFlow calls them stateless.
const READERS: &[&str] = &[
    "DeepCopy",
    "Empty",
    "HashTable",
    "HashTableV2",
    "ImmutableConst",
    "InplaceAdd",
    "InplaceSub",
    "InplaceUpdate",
    "IsVariableInitialized",
    "LookupTableFind",
    "LookupTableFindV2",
    "LookupTableSize",
    "LookupTableSizeV2",
    "MatchingFiles",
    "Multinomial",
    "RandomGamma",
    "RandomShuffle",
    "RandomStandardNormal",
    "RandomUniform",
    "RandomUniformInt",
    "ReadFile",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "TruncatedNormal",
    "VarHandleOp",
    "VarIsInitializedOp",
    "Variable",
    "VariableShape",
    "VariableV2",
];
