//! Rewrites of a TensorFlow model's graph, each of which gives a new model.

use std::fmt;
use std::sync::Arc;

use anabranch_tensor::Result;
use anabranch_tensorflow::OpEvaluator;
use anabranch_tensorflow::graph::{Node, Optimizations};

use crate::Model;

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
        self.tensorflow("functionalize")?.functionalize(keep).map(Self::of)
    }

    /// The model with Switch, Merge and frames in place of If, While and Case. Each new node takes
    /// the device of the node that it came from, unless it names its own.
    ///
    /// `keep` is as for [`functionalize`](Self::functionalize).
    pub fn lower(&self, keep: Option<&[&str]>) -> Result<Self> {
        self.tensorflow("lower")?.lower(keep).map(Self::of)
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
        let optimizations = Optimizations {
            evaluator: &OpEvaluator,
            max_constant_bytes: options.max_constant_bytes,
            may_fold: &|node| passes(&options.may_fold, node),
            may_merge: &|node| passes(&options.may_merge, node),
        };
        self.tensorflow("optimize")?.optimize(keep, optimizations).map(Self::of)
    }

    /// The model with constants in place of the variables that nothing kept writes.
    ///
    /// `keep` is as for [`functionalize`](Self::functionalize), except that the initializers and
    /// restore ops of frozen variables are dropped, unless they are named.
    pub fn freeze(&self, keep: Option<&[&str]>) -> Result<Self> {
        Ok(Self::of(self.tensorflow("freeze")?.freeze(keep)?.0))
    }
}
