//! The dataflow executor, for the regions of a graph that have no structured form.
//!
//! It follows TensorFlow's rules for Switch, Merge, frames and dead tensors, one node at a time.
//! Every other op is imported on its own and interpreted, so it means what it means elsewhere.
//!
//! A token is a value or dead, and is tagged with a frame and an iteration. Had this loop, which
//! halves `x` while it is above 1, no structured form, it would run on `x = 2` like this:
//!
//! ```text
//! node                              iteration 0      iteration 1
//! enter  = Enter(x)                 2
//! merge  = Merge(enter, next)       2, from enter    1, from next
//! more   = LoopCond(merge > 1)      true             false
//! switch = Switch(merge, more)      dead, 2          1, dead
//! half   = switch:1 / 2             1                dead, and not computed
//! next   = NextIteration(half)      1, sent on       dead, so there is no iteration 2
//! exit   = Exit(switch:0)           dead, held back  1, sent to the frame outside
//! ```
//!
//! A node runs once all its inputs have come, and a Merge once a live one has. To the rest of the
//! program the whole region is one instruction.

mod executor;
mod single;

use std::sync::{Arc, OnceLock};

use anabranch_front::Resources;
use anabranch_graph::{DataType, Function, Library, Node, NodeId};
use anabranch_ir::{Datum, Effects, Env, HostOp, Reason, Type};
use anabranch_tensor::{DType, Result};
use rustc_hash::FxHashMap;

pub(crate) use self::single::Single;
use crate::context::widest_type;

/// A `_Dataflow` node as a host op.
pub struct Dataflow {
    node: Node,
    function: Arc<Function>,
    library: Arc<Library>,
    resources: Resources,
    scope: String,
    /// The edges that leave each node.
    edges: Vec<Vec<Edge>>,
    /// Where each node stands among those that are ready at once.
    priorities: Vec<(u8, usize)>,
    /// How many Enter nodes each frame has.
    enters: FxHashMap<Vec<u8>, usize>,
    singles: Vec<OnceLock<Result<Single>>>,
}

#[derive(Clone, Copy)]
struct Edge {
    to: Target,
    /// `None` for a control edge.
    output: Option<usize>,
}

#[derive(Clone, Copy)]
enum Target {
    Node { id: NodeId, input: usize },
    Result(usize),
}

impl Dataflow {
    pub(crate) fn new(
        node: &Node,
        library: &Arc<Library>,
        resources: &Resources,
        scope: &str,
    ) -> Result<Self> {
        let function = library.instantiate(node.get("f")?)?;
        let graph = &function.body;
        let (mut edges, mut enters) = (vec![vec![]; graph.len()], FxHashMap::default());
        for (id, node) in graph.iter() {
            let data = node.inputs.iter().map(|port| (port.node, Some(port.index)));
            for (input, (from, output)) in
                data.chain(node.controls.iter().map(|&from| (from, None))).enumerate()
            {
                edges[from.index()].push(Edge { to: Target::Node { id, input }, output });
            }
            if node.is_enter() {
                *enters.entry(node.get::<&[u8]>("frame_name")?.to_vec()).or_default() += 1;
            }
        }
        for (position, port) in function.results.iter().enumerate() {
            edges[port.node.index()]
                .push(Edge { to: Target::Result(position), output: Some(port.index) });
        }
        let priority =
            |(id, node): (NodeId, &Node)| (crate::import::lateness(node, library), id.index());
        Ok(Self {
            node: node.clone(),
            priorities: graph.iter().map(priority).collect(),
            singles: graph.ids().map(|_| OnceLock::new()).collect(),
            library: library.clone(),
            resources: resources.clone(),
            scope: scope.into(),
            function,
            edges,
            enters,
        })
    }

    /// Runs a node that is not one of the dataflow primitives.
    fn compute(&self, id: NodeId, inputs: Vec<Datum>, env: &Env) -> Result<Vec<Datum>> {
        let make = || Single::new(&self.function.body[id], &self.library);
        let single = self.singles[id.index()].get_or_init(make).as_ref().map_err(Clone::clone)?;
        single.run(inputs, &self.resources, &self.scope, env)
    }
}

/// The content of a reference where an edge of type `ty` wants one, and otherwise `datum`.
fn dereferenced(datum: Datum, ty: DataType) -> Result<Datum> {
    match datum {
        Datum::Variable(variable) if !ty.is_ref() && ty.dtype().is_some() => variable.read(),
        other => Ok(other),
    }
}

/// Why `node`, which holds a region for the executor, has no structured form.
pub(crate) fn reason(node: &Node) -> Option<Reason> {
    Some(Reason::DataflowExecutor { why: node.get::<&str>("reason").ok()?.into() })
}

impl HostOp for Dataflow {
    #[allow(clippy::misnamed_getters, reason = "a host op is named after its op, not its node")]
    fn name(&self) -> &str {
        &self.node.op
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        let ty = |ty: DataType| match ty.dtype() {
            // A reference to a string is as likely to be an old handle to a queue or a table.
            Some(dtype) if ty.is_ref() && dtype != DType::String => {
                Type::Variable(widest_type(ty.base()).into())
            }
            _ => widest_type(ty),
        };
        Ok(self.function.result_types().into_iter().map(ty).collect())
    }

    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        let results = executor::run(self, args, env)?.into_iter().zip(self.function.result_types());
        let results: Vec<_> =
            results.map(|(result, ty)| dereferenced(result, ty)).collect::<Result<_>>()?;
        anabranch_front::deferred::check_results(&results, &self.result_types(&[])?)?;
        Ok(results)
    }

    fn effects(&self) -> Effects {
        Effects::ALL
    }

    fn miss(&self) -> Option<Reason> {
        reason(&self.node)
    }
}
