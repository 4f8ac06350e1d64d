//! Rewrites of a model's graph, each of which gives a new model. Added gradients are first written
//! as ordinary ops, since merging or moving a tensor would change what they are taken by.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anabranch_formats::variable_name;
use anabranch_graph::{self as graph, Keep, Module, Node};
use anabranch_tensor::Result;

use crate::Model;
use crate::evaluator::OpEvaluator;

/// A node, as a filter of [`OptimizeOptions`] sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NodeInfo<'a> {
    /// Its name in its graph. A node that has been inlined is named under the call.
    pub name: &'a str,
    /// Its op, such as `MatMul`.
    pub op: &'a str,
    /// The device that it asks for, which may be empty.
    pub device: &'a str,
}

type Filter = Arc<dyn Fn(NodeInfo<'_>) -> bool + Send + Sync>;

/// Limits on what [`Model::optimize_with`] does.
#[derive(Clone)]
#[non_exhaustive]
#[must_use]
pub struct OptimizeOptions {
    max_constant_bytes: usize,
    may_fold: Filter,
    may_merge: Filter,
}

impl Default for OptimizeOptions {
    fn default() -> Self {
        Self {
            max_constant_bytes: 1 << 20,
            may_fold: Arc::new(|_| true),
            may_merge: Arc::new(|_| true),
        }
    }
}

impl OptimizeOptions {
    /// Folding makes no constant that is larger than both this and the node's inputs together.
    /// The default is 1 MiB.
    pub fn max_constant_bytes(self, max_constant_bytes: usize) -> Self {
        Self { max_constant_bytes, ..self }
    }

    /// Replaces by constants only the nodes that pass this filter.
    pub fn fold_if(self, filter: impl Fn(NodeInfo<'_>) -> bool + Send + Sync + 'static) -> Self {
        Self { may_fold: Arc::new(filter), ..self }
    }

    /// Merges equal nodes only if both pass this filter.
    pub fn merge_if(self, filter: impl Fn(NodeInfo<'_>) -> bool + Send + Sync + 'static) -> Self {
        Self { may_merge: Arc::new(filter), ..self }
    }
}

impl fmt::Debug for OptimizeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OptimizeOptions")
            .field("max_constant_bytes", &self.max_constant_bytes)
            .finish_non_exhaustive()
    }
}

impl Model {
    /// The model with If, While and Case in place of Switch and Merge, lists in place of
    /// TensorArrays and Stacks, and resource variables where reference ones meet control flow.
    ///
    /// The nodes and tensors named in `keep` survive, and what they do not need is dropped. Without
    /// `keep`, every name outside control flow survives. A kept tensor that is inside a branch can
    /// be fetched, but not fed. A part with no structured form is an error that names a node and why.
    pub fn functionalize(&self, keep: Option<&[&str]>) -> Result<Self> {
        let exported = self.with_gradients_exported()?;
        let module = &exported.stored().module;
        Ok(self.rewritten(graph::functionalize(module, self.kept_names(keep).as_deref())?, keep))
    }

    /// The model with Switch, Merge and frames in place of If, While and Case. Each new node takes
    /// the device of the node that it came from, unless it names its own.
    ///
    /// `keep` is as for [`functionalize`](Self::functionalize).
    pub fn lower(&self, keep: Option<&[&str]>) -> Result<Self> {
        let exported = self.with_gradients_exported()?;
        Ok(self.rewritten(graph::lower(&exported.stored().module, &self.keeping(keep))?, keep))
    }

    /// The model with calls inlined, constants folded, equal nodes merged, and dead branches, unused
    /// outputs and unused loop variables removed.
    ///
    /// `keep` is as for [`functionalize`](Self::functionalize). Afterwards only placeholders,
    /// signatures' inputs and the names in `keep` may be fed: other tensors may have been bypassed.
    pub fn optimize(&self, keep: Option<&[&str]>) -> Result<Self> {
        self.optimize_with(keep, &OptimizeOptions::default())
    }

    /// Like [`optimize`](Self::optimize), within limits.
    pub fn optimize_with(&self, keep: Option<&[&str]>, options: &OptimizeOptions) -> Result<Self> {
        let passes = |filter: &Filter, node: &Node| {
            filter(NodeInfo { name: &node.name, op: &node.op, device: &node.device })
        };
        let optimizations = graph::Optimizations {
            evaluator: &OpEvaluator,
            max_constant_bytes: options.max_constant_bytes,
            may_fold: &|node| passes(&options.may_fold, node),
            may_merge: &|node| passes(&options.may_merge, node),
        };
        graph::optimize(
            &self.with_gradients_exported()?.stored().module,
            &self.keeping(keep),
            optimizations,
        )
        .map(|module| self.rewritten(module, keep))
    }

    /// The model with constants in place of the variables that nothing kept writes.
    ///
    /// `keep` is as for [`functionalize`](Self::functionalize), except that the initializers and
    /// restore ops of frozen variables are dropped, unless they are named.
    pub fn freeze(&self, keep: Option<&[&str]>) -> Result<Self> {
        Ok(self.freeze_with_reasons(keep)?.0)
    }

    /// Also gives, for each variable that stays one, a node that is the reason.
    pub(crate) fn freeze_with_reasons(
        &self,
        keep: Option<&[&str]>,
    ) -> Result<(Self, BTreeMap<String, String>)> {
        let exported = self.with_gradients_exported()?;
        let stored = exported.stored();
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
    pub(crate) fn prune(&self, keep: Option<&[&str]>) -> Result<Self> {
        graph::keep_only(&self.stored().module, &self.keeping(keep))
            .map(|module| self.rewritten(module, keep))
    }

    /// This model around a new graph. Without `keep`, its default outputs stay what they were.
    pub(crate) fn rewritten(&self, mut module: Module, keep: Option<&[&str]>) -> Self {
        if keep.is_none() {
            module.keep_default_outputs(&self.stored().module);
        }
        Self::from_stored(self.stored().with_module(module))
    }

    fn keeping(&self, keep: Option<&[&str]>) -> Keep {
        let inputs =
            self.stored().signatures.values().flat_map(|signature| signature.inputs().values());
        Keep {
            names: self.kept_names(keep).unwrap_or_else(|| self.stored().initializer_names()),
            inputs: inputs.map(|input| input.name.clone()).collect(),
            everything: keep.is_none(),
        }
    }

    /// The names that the caller wants, and those that opening a session needs.
    fn kept_names(&self, keep: Option<&[&str]>) -> Option<Vec<String>> {
        let wanted = keep?.iter().map(|&name| name.to_owned());
        Some(wanted.chain(self.stored().initializer_names()).collect())
    }
}
