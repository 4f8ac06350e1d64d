//! Rewrites of a model's graph, each of which gives a new model. Added gradients are first written
//! as ordinary ops, since merging or moving a tensor would change what they are taken by.
//!
//! `keep` names the nodes and tensors that must survive. Without it, all outside control flow do.

use std::collections::BTreeMap;

use anabranch_formats::variable_name;
use anabranch_graph::{self as graph, Keep, Module, Node, Optimizations};
use anabranch_tensor::Result;

use crate::TensorFlow;

impl TensorFlow {
    pub fn functionalize(&self, keep: Option<&[&str]>) -> Result<Self> {
        let module = &self.with_gradients_exported()?.0.module;
        Ok(self.rewritten(graph::functionalize(module, self.kept_names(keep).as_deref())?, keep))
    }

    pub fn lower(&self, keep: Option<&[&str]>) -> Result<Self> {
        let module = &self.with_gradients_exported()?.0.module;
        Ok(self.rewritten(graph::lower(module, &self.keeping(keep))?, keep))
    }

    pub fn optimize(&self, keep: Option<&[&str]>, optimizations: Optimizations) -> Result<Self> {
        let module = &self.with_gradients_exported()?.0.module;
        Ok(self.rewritten(graph::optimize(module, &self.keeping(keep), optimizations)?, keep))
    }

    /// Also gives, for each variable that stays one, a node that is the reason.
    pub fn freeze(&self, keep: Option<&[&str]>) -> Result<(Self, BTreeMap<String, String>)> {
        let stored = &self.with_gradients_exported()?.0;
        let value_of = |node: &Node| {
            let (name, value) = stored.variables.get_key_value(variable_name(node)?)?;
            // As a constant it would lose its type.
            let is_quantized = node.get("dtype").is_ok_and(graph::DataType::is_quantized);
            (!is_quantized).then_some((name.as_str(), value))
        };
        let frozen = graph::freeze(&stored.module, &self.keeping(keep), &value_of)?;
        Ok((self.rewritten(frozen.module, keep), frozen.spoilers))
    }

    /// The model without what `keep` does not need.
    pub fn prune(&self, keep: Option<&[&str]>) -> Result<Self> {
        Ok(self.rewritten(graph::keep_only(&self.0.module, &self.keeping(keep))?, keep))
    }

    /// This model around a new graph. Without `keep`, its default outputs stay what they were.
    pub(crate) fn rewritten(&self, mut module: Module, keep: Option<&[&str]>) -> Self {
        if keep.is_none() {
            module.keep_default_outputs(&self.0.module);
        }
        Self(self.0.with_module(module))
    }

    fn keeping(&self, keep: Option<&[&str]>) -> Keep {
        let inputs = self.0.signatures.values().flat_map(|signature| signature.inputs().values());
        Keep {
            names: self.kept_names(keep).unwrap_or_else(|| self.0.initializer_names()),
            inputs: inputs.map(|input| input.name.clone()).collect(),
            everything: keep.is_none(),
        }
    }

    /// The names that the caller wants, and those that opening a session needs.
    fn kept_names(&self, keep: Option<&[&str]>) -> Option<Vec<String>> {
        let wanted = keep?.iter().map(|&name| name.to_owned());
        Some(wanted.chain(self.0.initializer_names()).collect())
    }
}
