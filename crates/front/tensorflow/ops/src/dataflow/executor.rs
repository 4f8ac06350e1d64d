//! One run of a dataflow graph. A token is a value, or `None` if it is dead; each belongs to one
//! iteration of one frame. Earlier iterations go first, so the order is the same on every run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use anabranch_graph::{Node, NodeId};
use anabranch_ir::{Datum, Env};
use anabranch_tensor::{Result, Tensor, ensure, err};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Dataflow, Target, dereferenced};

/// A node's outputs, or `None` if the node itself is dead.
type Outcome = Option<Vec<Option<Datum>>>;

/// A frame and one of its iterations.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Tag {
    frame: usize,
    iteration: usize,
}

#[derive(Default)]
struct Frame<'a> {
    name: &'a [u8],
    parent: Option<Tag>,
    /// The iterations of the frames around it, outermost first.
    path: SmallVec<[usize; 4]>,
    /// The iterations that have not ended, from number `first` on.
    iterations: VecDeque<Iteration<'a>>,
    first: usize,
    enters_awaited: usize,
    /// What the constant Enter nodes give to every iteration.
    invariants: Vec<(NodeId, Outcome)>,
    /// Whether each Exit that has run was ever live. The others give dead tensors at the end.
    exits: FxHashMap<NodeId, bool>,
}

#[derive(Default)]
struct Iteration<'a> {
    waiting: FxHashMap<NodeId, Arrivals>,
    children: FxHashMap<&'a [u8], usize>,
    ready: usize,
}

/// What has reached a node.
#[derive(Default)]
struct Arrivals {
    inputs: Vec<Option<Datum>>,
    data: usize,
    controls: usize,
    dead: bool,
    fired: bool,
}

type Task = Reverse<(SmallVec<[usize; 4]>, (u8, usize), Tag)>;

struct Executor<'a> {
    graph: &'a Dataflow,
    frames: FxHashMap<usize, Frame<'a>>,
    frames_made: usize,
    queue: BinaryHeap<Task>,
    results: Vec<Option<Datum>>,
}

const ROOT: Tag = Tag { frame: 0, iteration: 0 };

pub(super) fn run(graph: &Dataflow, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
    let function = &graph.function;
    let root = Frame { iterations: [Iteration::default()].into(), ..Frame::default() };
    let mut executor = Executor {
        graph,
        frames: [(ROOT.frame, root)].into_iter().collect(),
        frames_made: 1,
        queue: BinaryHeap::new(),
        results: vec![None; function.results.len()],
    };
    for (id, node) in function.body.iter() {
        if node.op != "_Arg" && node.predecessors().next().is_none() {
            executor.enqueue(id, ROOT);
        }
    }
    for (&id, arg) in function.args.iter().zip(args) {
        executor.send(id, &Some(vec![Some(arg.clone())]), ROOT);
    }
    while let Some(Reverse((_, (_, index), tag))) = executor.queue.pop() {
        let id = NodeId(index as u32);
        let stepped = env.check_stop().and_then(|()| executor.step(id, tag, env));
        stepped.map_err(|error| match (error.at(&function.body[id].name), tag == ROOT) {
            (error, true) => error,
            (error, false) => error.note(format!("on trip {} of its loop", tag.iteration)),
        })?;
    }
    let delivered = |(result, port): (Option<Datum>, &anabranch_graph::Port)| {
        let dead = || err!("this tensor has no value: it lies in a branch that was not taken");
        result.ok_or_else(|| dead().at(&function.body[port.node].name))
    };
    executor.results.into_iter().zip(&function.results).map(delivered).collect()
}

impl<'a> Executor<'a> {
    fn node(&self, id: NodeId) -> &'a Node {
        &self.graph.function.body[id]
    }

    fn frame(&mut self, frame: usize) -> &mut Frame<'a> {
        self.frames.get_mut(&frame).expect("a frame lasts while it has work")
    }

    fn iteration(&mut self, tag: Tag) -> &mut Iteration<'a> {
        let frame = self.frame(tag.frame);
        &mut frame.iterations[tag.iteration - frame.first]
    }

    fn enqueue(&mut self, id: NodeId, tag: Tag) {
        self.iteration(tag).ready += 1;
        let mut path = self.frame(tag.frame).path.clone();
        path.push(tag.iteration);
        self.queue.push(Reverse((path, self.graph.priorities[id.index()], tag)));
    }

    /// Passes a node's outcome along its edges, within one iteration.
    fn send(&mut self, from: NodeId, outcome: &Outcome, tag: Tag) {
        let from_enter = self.node(from).is_enter();
        for edge in &self.graph.edges[from.index()] {
            let token =
                edge.output.map(|output| outcome.as_ref().and_then(|all| all.get(output)?.clone()));
            let (id, input) = match edge.to {
                Target::Node { id, input } => (id, input),
                Target::Result(position) => {
                    self.results[position] = token.flatten();
                    continue;
                }
            };
            let node = self.node(id);
            let arrivals = self.iteration(tag).waiting.entry(id).or_default();
            if arrivals.fired {
                continue;
            }
            if arrivals.receive(node, input, token, outcome.is_none(), from_enter) {
                arrivals.fired = true;
                self.enqueue(id, tag);
            }
        }
    }

    fn step(&mut self, id: NodeId, tag: Tag, env: &Env) -> Result<()> {
        let node = self.node(id);
        let arrivals = self.iteration(tag).waiting.entry(id).or_default();
        let (inputs, dead) = (std::mem::take(&mut arrivals.inputs), arrivals.dead);
        let outcome = if dead { None } else { Some(self.evaluate(id, inputs, env)?) };
        if node.is_enter() {
            self.enter(id, outcome, tag)?;
        } else if node.is_exit() {
            let parent =
                self.frame(tag.frame).parent.ok_or_else(|| err!("this Exit is in no loop"))?;
            let was_live = self.frame(tag.frame).exits.entry(id).or_default();
            if outcome.is_some() && !std::mem::replace(was_live, true) {
                self.send(id, &outcome, parent);
            }
        } else if !node.is_next_iteration() {
            self.send(id, &outcome, tag);
        } else if outcome.is_some() {
            let next = self.next_iteration(tag);
            self.send(id, &outcome, next);
        }
        self.iteration(tag).ready -= 1;
        self.retire(tag.frame);
        Ok(())
    }

    fn evaluate(
        &self,
        id: NodeId,
        inputs: Vec<Option<Datum>>,
        env: &Env,
    ) -> Result<Vec<Option<Datum>>> {
        let node = self.node(id);
        let position = inputs.iter().position(Option::is_some).unwrap_or_default();
        let inputs: Vec<_> = inputs.into_iter().flatten().collect();
        if !node.is_dataflow() && !matches!(&*node.op, "Identity" | "RefIdentity") {
            return Ok(self.graph.compute(id, inputs, env)?.into_iter().map(Some).collect());
        }
        // These share a reference's storage instead of reading it, as in TensorFlow.
        let mut inputs = inputs.into_iter();
        let data = inputs.next().filter(|_| node.op != "ControlTrigger");
        let Some(selector) = inputs.next().filter(|_| node.is_switch()) else {
            let index = node.is_merge().then(|| Tensor::scalar(position as i32).into());
            return Ok(vec![data, index]);
        };
        let selector = dereferenced(selector, anabranch_graph::DataType::BOOL)?.into_tensor()?;
        ensure!(
            selector.rank() == 0,
            "the predicate must be a scalar, but has shape {}",
            selector.shape()
        );
        let count = node.get_opt::<usize>("num_outs")?.unwrap_or(2).max(1);
        let index = selector.item::<i32>().or_else(|_| selector.item::<bool>().map(i32::from))?;
        let mut outputs = vec![None; count];
        outputs[usize::try_from(index).unwrap_or(count).min(count - 1)] = data;
        Ok(outputs)
    }

    fn enter(&mut self, id: NodeId, outcome: Outcome, parent: Tag) -> Result<()> {
        let (name, fresh) = (self.node(id).get::<&[u8]>("frame_name")?, self.frames_made);
        let frame = *self.iteration(parent).children.entry(name).or_insert(fresh);
        if frame == fresh {
            let mut path = self.frame(parent.frame).path.clone();
            path.push(parent.iteration);
            let (iterations, enters_awaited) =
                ([Iteration::default()].into(), self.graph.enters[name]);
            let parent = Some(parent);
            self.frames.insert(
                frame,
                Frame { name, parent, path, iterations, enters_awaited, ..Frame::default() },
            );
            self.frames_made += 1;
        }
        // No iteration ends while an Enter is awaited, so the first is still there.
        let is_constant = self.node(id).get("is_constant")?;
        for iteration in 0..if is_constant { self.frame(frame).iterations.len() } else { 1 } {
            self.send(id, &outcome, Tag { frame, iteration });
        }
        self.frame(frame).invariants.extend(is_constant.then_some((id, outcome)));
        self.frame(frame).enters_awaited -= 1;
        self.retire(frame);
        Ok(())
    }

    fn next_iteration(&mut self, tag: Tag) -> Tag {
        let (next, frame) = (Tag { iteration: tag.iteration + 1, ..tag }, self.frame(tag.frame));
        if next.iteration == frame.first + frame.iterations.len() {
            frame.iterations.push_back(Iteration::default());
            for (id, outcome) in frame.invariants.clone() {
                self.send(id, &outcome, next);
            }
        }
        next
    }

    /// Ends the iterations in which nothing more can happen, and then any frame that has none left.
    fn retire(&mut self, mut id: usize) {
        loop {
            let frame = self.frame(id);
            let Some(parent) = frame.parent.filter(|_| frame.enters_awaited == 0) else { return };
            while frame
                .iterations
                .pop_front_if(|it| it.ready == 0 && it.children.is_empty())
                .is_some()
            {
                frame.first += 1;
            }
            if !frame.iterations.is_empty() {
                return;
            }
            let Some(frame) = self.frames.remove(&id) else { return };
            for (exit, _) in frame.exits.into_iter().filter(|(_, was_live)| !was_live) {
                self.send(exit, &None, parent);
            }
            self.iteration(parent).children.remove(frame.name);
            id = parent.frame;
        }
    }
}

impl Arrivals {
    /// Takes a data token, or else a control edge. Gives whether the node can now run.
    fn receive(
        &mut self,
        node: &Node,
        input: usize,
        token: Option<Option<Datum>>,
        source_dead: bool,
        from_enter: bool,
    ) -> bool {
        self.inputs.resize(node.inputs.len(), None);
        let has_value = node.is_merge() && self.inputs.iter().any(Option::is_some);
        match token {
            None => {
                self.controls += 1;
                self.dead |= source_dead && !node.is_merge() && node.op != "ControlTrigger";
            }
            Some(_) if has_value => {}
            Some(token) => {
                self.data += 1;
                // A loop's Merge never hears from its back edge if the loop was entered dead.
                let decisive = !node.is_merge() || from_enter || self.data == node.inputs.len();
                self.dead = (self.dead && !node.is_merge()) || (token.is_none() && decisive);
                self.inputs[input] = token;
            }
        }
        let decided = match node.is_merge() {
            true => self.dead || self.inputs.iter().any(Option::is_some),
            false => self.data == node.inputs.len(),
        };
        decided && self.controls == node.controls.len()
    }
}
