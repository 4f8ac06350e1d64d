//! Walks a dataflow graph in order, finds the scope in which each tensor is live, and writes each
//! node into the program in its scope. Switches leave nothing behind but the scopes of their users.

mod boundary;
mod fallback;
mod loop_shape;
mod loops;
mod merge;
mod switch;

use anabranch_tensor::{Error, Result, ensure, err};
use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Kind, Program, typed};
use super::scopes::{Liveness, ScopeId};
use super::{Place, Request};
use crate::frames::{FrameId, Frames};
use crate::{DataType, Graph, Library, Node, NodeId, Port, order};

pub(super) enum Failure {
    /// The graph may be legal, but has no structured form.
    Unstructured(Error),
    Invalid(Error),
}

type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unstructured(error) | Failure::Invalid(error) => error,
        }
    }
}

/// A tensor of the program that stands for one of the source, and where that one is live.
#[derive(Clone, Copy)]
struct Value {
    port: Port,
    scope: ScopeId,
}

/// What a node of the source became.
#[derive(Clone)]
struct Image {
    scope: ScopeId,
    /// What a control edge from the node waits for.
    waits: Vec<NodeId>,
    outputs: Outputs,
}

#[derive(Clone)]
enum Outputs {
    /// Those of this node of the program.
    Of(NodeId),
    Each(Vec<Option<Value>>),
}

/// A live node's edges, in the program's terms.
struct Edges {
    inputs: Vec<Port>,
    controls: Vec<NodeId>,
    scope: ScopeId,
}

pub(super) struct Recovery<'a, 'l> {
    graph: &'a Graph,
    request: &'a Request,
    frames: Frames,
    /// Each frame's nodes in order, without its Enters. An Enter stands for a whole inner frame.
    steps: Vec<Vec<NodeId>>,
    program: Program<'l>,
    /// `None` for a dead node. A loop's header is translated more than once, and the last stays.
    images: Vec<Option<Image>>,
    /// The scope of the test, body or top level that is being translated.
    base: ScopeId,
    inferred_types: FxHashMap<NodeId, Vec<(usize, DataType)>>,
    /// The outputs of each node that a gradient is taken by.
    differentiated: FxHashMap<NodeId, Vec<usize>>,
    /// Whether each node's second output is used.
    index_is_used: Vec<bool>,
    origins: FxHashMap<Port, switch::Origin>,
    /// For each value_index, the values that it takes and the scope of each.
    winners: FxHashMap<Port, Vec<(usize, ScopeId)>>,
    /// The scope in which one or more of some scopes hold.
    unions: FxHashMap<Vec<ScopeId>, Liveness>,
}

impl<'a, 'l> Recovery<'a, 'l> {
    pub fn run(
        graph: &'a Graph,
        results: &[Port],
        library: &'l Library,
        request: &'a Request,
    ) -> Outcome<Self> {
        let frames = Frames::new(graph)?;
        frames.check(graph)?;
        let mut recovery = Self {
            graph,
            request,
            steps: order_frames(graph, &frames)?,
            frames,
            program: Program::new(library),
            images: vec![None; graph.len()],
            base: ScopeId::ROOT,
            inferred_types: FxHashMap::default(),
            differentiated: FxHashMap::default(),
            index_is_used: vec![false; graph.len()],
            origins: FxHashMap::default(),
            winners: FxHashMap::default(),
            unions: FxHashMap::default(),
        };
        recovery.survey(results)?;
        recovery.translate_all(&recovery.steps[FrameId::ROOT.0].clone())?;
        Ok(recovery)
    }

    fn survey(&mut self, results: &[Port]) -> Result<()> {
        for (port, ty) in self.graph.inferred_types(self.program.library) {
            self.inferred_types.entry(port.node).or_default().push((port.index, ty));
        }
        let reads = self.graph.nodes().iter().flat_map(|node| &node.inputs).chain(results);
        for port in reads.filter(|port| port.index == 1) {
            self.index_is_used[port.node.index()] = true;
        }
        for node in self.graph.nodes() {
            check_arity(node).map_err(|error| error.at(&node.name))?;
            if node.op == "_AnabranchGradient" {
                for x in &node.inputs[boundary::xs_of(node)?] {
                    self.differentiated.entry(x.node).or_default().push(x.index);
                }
            }
        }
        Ok(())
    }

    /// Where each node is.
    pub fn places(&self) -> Vec<Place> {
        let scopes = &self.program.scopes;
        let unions: FxHashSet<_> =
            self.unions.values().flatten().filter_map(|&scope| scopes.test(scope)).collect();
        let place = |(id, node): (NodeId, &Node)| match &self.images[id.index()] {
            _ if node.is_switch() || self.frames.of_outputs(id) != FrameId::ROOT => Place::Inside,
            Some(Image { scope: ScopeId::ROOT, .. }) => Place::Outside,
            Some(image)
                if scopes
                    .tests_below(ScopeId::ROOT, image.scope)
                    .iter()
                    .all(|test| unions.contains(test)) =>
            {
                Place::Merged
            }
            _ => Place::Inside,
        };
        self.graph.iter().map(place).collect()
    }

    fn translate_all(&mut self, steps: &[NodeId]) -> Outcome {
        for &id in steps {
            let node = &self.graph[id];
            let done = match node.is_enter() {
                true => super::descend(|| self.frame(self.frames.of_outputs(id))),
                false => self.translate(id),
            };
            done.map_err(|failure| match failure {
                Failure::Invalid(error) => Failure::Invalid(error.at(&node.name)),
                unstructured => unstructured,
            })?;
        }
        Ok(())
    }

    fn translate(&mut self, id: NodeId) -> Outcome {
        let node = &self.graph[id];
        self.images[id.index()] = if node.is_merge() {
            self.merge(id)?
        } else if node.op == "ControlTrigger" {
            Some(Image {
                scope: self.base,
                waits: self.waits(node),
                outputs: Outputs::Each(vec![]),
            })
        } else if node.op == "_AnabranchGradient" {
            self.gradient(node)?
        } else if let Some(edges) = self.edges(node)? {
            Some(match &*node.op {
                _ if node.is_switch() => self.switch(node, edges)?,
                _ if node.is_enter() => self.alias(node, edges)?,
                _ if node.is_dataflow() || node.op == "RefIdentity" => {
                    self.relay(node, &node.name, edges)?
                }
                _ => self.copy(id, edges),
            })
        } else {
            None
        };
        self.note_origin(id);
        Ok(self.expose_to_gradients(id)?)
    }

    fn value(&self, port: Port) -> Option<Value> {
        let image = self.images[port.node.index()].as_ref()?;
        match &image.outputs {
            Outputs::Of(id) => Some(Value { port: id.out(port.index), scope: image.scope }),
            Outputs::Each(values) => *values.get(port.index)?,
        }
    }

    /// What a node's control edges wait for, leaving out the dead ones.
    fn waits(&self, node: &Node) -> Vec<NodeId> {
        let images = node.controls.iter().filter_map(|id| self.images[id.index()].as_ref());
        let mut waits: Vec<_> = images.flat_map(|image| image.waits.iter().copied()).collect();
        waits.sort_unstable();
        waits.dedup();
        waits
    }

    /// The edges of a node that is dead if any of them is.
    fn edges(&mut self, node: &Node) -> Result<Option<Edges>> {
        let mut live = Some(self.base);
        let mut inputs = Vec::with_capacity(node.inputs.len());
        for &port in &node.inputs {
            let value = self.value(port);
            live = self.program.scopes.and(live, value.map(|value| value.scope))?;
            inputs.extend(value.map(|value| value.port));
        }
        for control in &node.controls {
            live = self
                .program
                .scopes
                .and(live, self.images[control.index()].as_ref().map(|i| i.scope))?;
        }
        Ok(live.map(|scope| Edges { inputs, controls: self.waits(node), scope }))
    }

    fn copy(&mut self, id: NodeId, Edges { inputs, controls, scope }: Edges) -> Image {
        let image = self.add(Node { inputs, controls, ..self.graph[id].clone() }, scope);
        for &(index, ty) in self.inferred_types.get(&id).into_iter().flatten() {
            self.program.inferred_types.insert(image.waits[0].out(index), ty);
        }
        image
    }

    fn add(&mut self, node: Node, scope: ScopeId) -> Image {
        let id = self.program.add(node, Kind::Op, scope);
        Image { scope, waits: vec![id], outputs: Outputs::Of(id) }
    }

    /// An Identity in place of a node that passes on its first input.
    fn relay(&mut self, like: &Node, name: &str, edges: Edges) -> Result<Image> {
        let ty = self.relayed_type(like, edges.inputs[0])?;
        let op = if ty.is_ref() { "RefIdentity" } else { "Identity" };
        let node = typed(name, op, [edges.inputs[0]], ty.base());
        Ok(self.add(
            Node { controls: edges.controls, device: like.device.clone(), ..node },
            edges.scope,
        ))
    }

    /// Like [`relay`](Self::relay), with no node unless there is something to wait for or to read.
    fn alias(&mut self, like: &Node, edges: Edges) -> Result<Image> {
        let port = edges.inputs[0];
        if edges.controls.is_empty() && (like.op.starts_with("Ref") || !self.program.is_ref(port)) {
            return Ok(Image::of(port, edges.scope));
        }
        self.relay(like, &format!("{}/input", like.name), edges)
    }

    /// Only the Ref ops pass on a reference; the others read it.
    fn relayed_type(&self, like: &Node, port: Port) -> Result<DataType> {
        let ty = self.program.type_of(port)?;
        Ok(if like.op.starts_with("Ref") { ty } else { ty.base() })
    }

    fn unstructured<T>(&self, id: NodeId, why: impl std::fmt::Display) -> Outcome<T> {
        Err(unstructured(&self.graph[id], why))
    }
}

impl Image {
    /// The image of a node whose one output is `port`.
    fn of(port: Port, scope: ScopeId) -> Self {
        Self {
            scope,
            waits: vec![port.node],
            outputs: Outputs::Each(vec![Some(Value { port, scope })]),
        }
    }

    /// The first output of a node that is known to have it.
    fn port(&self) -> Port {
        match &self.outputs {
            Outputs::Of(id) => id.out(0),
            Outputs::Each(values) => values[0].expect("a relayed value is live").port,
        }
    }
}

fn unstructured(node: &Node, why: impl std::fmt::Display) -> Failure {
    Failure::Unstructured(err!("there is no structured form: {why}").at(&node.name))
}

/// Loading lets a node with missing attrs have any number of inputs.
fn check_arity(node: &Node) -> Result<()> {
    let wanted = match &*node.op {
        _ if node.is_switch() => 2,
        _ if node.is_merge() => node.inputs.len().max(1),
        "ControlTrigger" => 0,
        op if node.is_dataflow() || op == "RefIdentity" => 1,
        _ => return Ok(()),
    };
    ensure!(node.inputs.len() == wanted, "{} takes {wanted} inputs", node.op);
    Ok(())
}

/// Sorts each frame's nodes, with each inner frame as one step.
fn order_frames(graph: &Graph, frames: &Frames) -> Outcome<Vec<Vec<NodeId>>> {
    let step = |id: NodeId| match graph[id].is_exit() {
        true => frames.frames[frames.of_inputs(id).0].enters[0],
        false => id,
    };
    let ids: Vec<_> = graph.ids().collect();
    let members = |index: usize| match graph[ids[index]].is_enter() {
        true => &frames.frames[frames.of_outputs(ids[index]).0].enters[..],
        false => &ids[index..=index],
    };
    let is_step = |&index: &usize| members(index)[0] == ids[index];
    let predecessors = |index| {
        let edges = members(index)
            .iter()
            .flat_map(|&to| graph[to].predecessors().map(move |from| (from, to)));
        let edges =
            edges.filter(|&(from, to)| !graph.is_back_edge(from, to) && !graph[from].is_enter());
        edges.map(move |(from, _)| step(from).index())
    };
    let order = order::sort(graph.len(), (0..graph.len()).filter(is_step), predecessors).map_err(
        |cycle| {
            let cycle: Vec<_> = cycle.into_iter().map(NodeId::new).collect();
            let why = format!("a loop needs its own result, through {}", graph.describe(&cycle));
            unstructured(&graph[cycle[0]], why)
        },
    )?;
    let mut steps = vec![vec![]; frames.frames.len()];
    for id in order.into_iter().map(NodeId::new) {
        steps[frames.of_inputs(id).0].push(id);
    }
    Ok(steps)
}
