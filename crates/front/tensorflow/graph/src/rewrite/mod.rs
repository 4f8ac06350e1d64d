//! Rewrites of a whole module that keep its results: lowering, optimising and freezing.
//!
//! Each takes a module and a [`Keep`], and gives a new module without the nodes and functions that
//! nothing kept needs. None has to know what an op computes.

mod bind_gradients;
mod editor;
mod freeze;
mod inline;
mod lower;
mod optimize;
mod purity;
mod region;

use anabranch_tensor::{Result, err};
use rustc_hash::FxHashSet;

pub use bind_gradients::{Capture, StoredGradient, bind_gradients};
pub use freeze::{Frozen, freeze};
pub use lower::lower;
pub use optimize::{Evaluator, Fact, NodeFilter, Optimizations, optimize};

use crate::{Graph, Module, NodeId, split_tensor_name};
use editor::{Editor, Workshop};

/// The nodes of the main graph that a rewrite must leave usable, by node or tensor name.
#[derive(Clone, Debug, Default)]
pub struct Keep {
    /// These survive, and may be fed, fetched or run.
    pub names: Vec<String>,
    /// These may be fed, if something else needs them.
    pub inputs: Vec<String>,
    /// Every other node outside control flow survives too, to be fetched or run.
    pub everything: bool,
}

impl Keep {
    /// Keeps just these names.
    pub fn only(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Keeps every name.
    pub fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    /// The nodes that may be fed.
    fn fed_names(&self, graph: &Graph) -> FxHashSet<String> {
        let ids = self.names.iter().chain(&self.inputs).filter_map(|name| find(graph, name));
        ids.map(|id| graph[id].name.clone()).collect()
    }

    fn named(&self, graph: &Graph) -> Result<Vec<NodeId>> {
        let missing = |name| err!(NotFound, "there is no node '{name}' to keep");
        self.names.iter().map(|name| find(graph, name).ok_or_else(|| missing(name))).collect()
    }
}

/// The module without the nodes and functions that nothing kept needs.
pub fn keep_only(module: &Module, keep: &Keep) -> Result<Module> {
    let graph = Editor::of_main(module.graph.clone(), keep)?.finish().body;
    Ok(Workshop::new(module).finish(graph, module))
}

fn find(graph: &Graph, name: &str) -> Option<NodeId> {
    let name = name.trim_start_matches('^');
    graph.find(name).or_else(|| graph.find(split_tensor_name(name).0))
}

/// Runs a step of a recursion that goes as deep as functions nest.
fn deeper<R>(step: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(256 << 10, 4 << 20, step)
}
