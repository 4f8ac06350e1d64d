//! Makes a module smaller without changing what its kept nodes give.
//!
//! A round is a pass forward, which inlines calls, removes dead branches, folds constants and
//! merges equal nodes, then a pass backward, which removes unused outputs and loop variables. Both
//! descend into each region with what is known at that one place, and give it its own functions.

mod dead;
mod fold;
mod lists;
mod merge;
mod modernize;
mod regions;
mod simplify;
mod trim;

use anabranch_tensor::{Result, Shape, Tensor};

use super::Keep;
use super::editor::{Editor, Workshop};
use crate::feeding::mark_relied_on;
use crate::prepare::is_placeholder;
use crate::{Module, Node};

/// Each round can expose more for the next, but after the third that is rare.
const MAX_ROUNDS: usize = 3;

/// What is known of a tensor before the graph runs.
#[derive(Clone, Debug, Default)]
pub struct Fact {
    pub shape: Shape,
    pub value: Option<Tensor>,
    /// Of a list, the shape of every element.
    pub element: Shape,
}

impl Fact {
    pub fn of_shape(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }

    pub fn of_value(value: Tensor) -> Self {
        Self { shape: value.shape(), value: Some(value), ..Self::default() }
    }

    /// What holds of a tensor of which one of the two facts holds.
    fn join(&self, other: &Self) -> Self {
        let is_same =
            |value: &&Tensor| other.value.as_ref().is_some_and(|other| value.is_identical(other));
        Self {
            shape: self.shape.join(&other.shape),
            value: self.value.as_ref().filter(is_same).cloned(),
            element: self.element.join(&other.element),
        }
    }
}

/// Knows what ops compute. It is asked only about nodes without state or functions. `None` means
/// that the op is unknown or fails, and leaves the node for run time.
pub trait Evaluator {
    /// What follows for the outputs from what is known of the inputs. This should be quick.
    fn infer(&self, node: &Node, inputs: &[Fact]) -> Option<Vec<Fact>>;

    fn evaluate(&self, node: &Node, inputs: &[Tensor]) -> Option<Vec<Tensor>>;
}

/// Says whether a rewrite may touch a node.
pub type NodeFilter<'a> = &'a dyn Fn(&Node) -> bool;

/// How to optimise.
#[derive(Clone, Copy)]
pub struct Optimizations<'a> {
    pub evaluator: &'a dyn Evaluator,
    /// Folding makes no constant that is larger than both this and the node's inputs together.
    pub max_constant_bytes: usize,
    /// The nodes that may be replaced by constants.
    pub may_fold: NodeFilter<'a>,
    /// The nodes that may be merged with equal ones.
    pub may_merge: NodeFilter<'a>,
}

/// What the passes over all bodies share.
struct Optimizer<'a> {
    workshop: Workshop,
    options: Optimizations<'a>,
    /// The bytes that folding may yet produce, in all.
    spare_bytes: usize,
    /// Until version 21, a placeholder's empty shape meant an unknown one.
    trusts_scalar_shapes: bool,
}

pub fn optimize(module: &Module, keep: &Keep, options: Optimizations) -> Result<Module> {
    /// Half of what a graph file can hold.
    const FOLDED_BYTES: usize = 1 << 30;
    let (mut current, mut size, mut spare_bytes) = (module.clone(), None, FOLDED_BYTES);
    let mut graph = Editor::of_main(std::mem::take(&mut current.graph), keep)?.finish().body;
    let (before, fed) = (graph.clone(), keep.fed_names(&graph));
    // Inlining must not make the new nodes into names that have to survive.
    let keep = |graph| {
        let mut editor = Editor::of_main(graph, &Keep { everything: false, ..keep.clone() })?;
        let originals = module.graph.nodes().iter().filter(|_| keep.everything);
        for id in originals.filter_map(|node| editor.graph().find(&node.name)).collect::<Vec<_>>() {
            editor.notes_mut(id).is_pinned = true;
        }
        Result::<_>::Ok(editor)
    };
    for _ in 0..MAX_ROUNDS {
        let mut optimizer = Optimizer {
            workshop: Workshop::new(&current),
            options,
            spare_bytes,
            trusts_scalar_shapes: module.versions.producer > 21,
        };
        let simplified = optimizer.simplify(keep(graph)?, &[])?.0.body;
        optimizer.workshop.budget = Workshop::budget_for(&optimizer.workshop.library);
        let trimmed = trim::trim(keep(simplified)?, &mut optimizer.workshop)?.body;
        (current, spare_bytes) =
            (optimizer.workshop.finish(trimmed, module), optimizer.spare_bytes);
        graph = std::mem::take(&mut current.graph);
        let in_functions: usize =
            current.library.names().map(|name| current.library.ops_of(name).len()).sum();
        if size.replace(graph.len() + in_functions) == size {
            break;
        }
    }
    mark_relied_on(&before, &mut graph, &|node| is_placeholder(node) || fed.contains(&node.name));
    Ok(Module { graph, ..current })
}
