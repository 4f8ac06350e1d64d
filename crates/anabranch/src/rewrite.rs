//! Rewrites of a model's graph, each of which gives a new model.

use anabranch_graph as graph;
use anabranch_tensor::Result;

use crate::Model;

impl Model {
    /// The model with If, While and Case in place of Switch and Merge, lists in place of
    /// TensorArrays and Stacks, and resource variables where reference ones meet control flow.
    ///
    /// The nodes and tensors named in `keep` survive, and what they do not need is dropped. Without
    /// `keep`, every name outside control flow survives. A kept tensor that is inside a branch can
    /// be fetched, but not fed. A part with no structured form is an error that names a node and why.
    pub fn functionalize(&self, keep: Option<&[&str]>) -> Result<Self> {
        let module = graph::functionalize(&self.stored().module, self.kept_names(keep).as_deref())?;
        Ok(Self::from_stored(self.stored().with_module(module)))
    }

    /// The names that the caller wants, and those that opening a session needs.
    fn kept_names(&self, keep: Option<&[&str]>) -> Option<Vec<String>> {
        let wanted = keep?.iter().map(|&name| name.to_owned());
        Some(wanted.chain(self.stored().initializer_names()).collect())
    }
}
