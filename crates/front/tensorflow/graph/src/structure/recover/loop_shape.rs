//! Sorts a frame's nodes into the parts of a loop, or says why they do not make one.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Outcome, Recovery};
use crate::frames::FrameId;
use crate::structure::arrays;
use crate::{DataType, NodeId, Port};

/// When a node runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Before the test, so once more than the body.
    Header,
    Body,
    /// Once, when the test has failed.
    After,
}

pub(super) struct Variable {
    pub merge: NodeId,
    pub enter: NodeId,
    pub next: NodeId,
}

/// The body, or what follows the last test.
#[derive(Default)]
pub(super) struct Part {
    /// Its own steps, and those of the header that it uses and may compute again.
    pub steps: Vec<NodeId>,
    /// Nodes of the header that it uses, but that must run only once for each test.
    pub borrowed: Vec<NodeId>,
}

pub(super) struct LoopShape {
    pub test: NodeId,
    pub variables: Vec<Variable>,
    /// Enters of values that are the same on every trip.
    pub invariants: Vec<NodeId>,
    pub header: Vec<NodeId>,
    pub body: Part,
    pub after: Part,
    /// The outputs of borrowed nodes that are read.
    pub borrowed_values: Vec<Port>,
    /// Whether the header has to run before the loop and at the end of the body, because a
    /// While's test can give nothing but its answer.
    pub is_rotated: bool,
}

/// A frame's nodes by phase.
struct Phases {
    nodes: FxHashMap<NodeId, Phase>,
    /// The LoopCond and its copies.
    tests: FxHashSet<NodeId>,
    /// The Switches on the test.
    switches: FxHashSet<NodeId>,
}

impl Phases {
    fn of(&self, id: NodeId) -> Phase {
        self.nodes.get(&id).copied().unwrap_or(Phase::Header)
    }

    fn of_port(&self, port: Port) -> Phase {
        match (self.switches.contains(&port.node), port.index) {
            (true, 0) => Phase::After,
            (true, _) => Phase::Body,
            (false, _) => self.of(port.node),
        }
    }
}

impl Recovery<'_, '_> {
    pub(super) fn loop_shape(&self, frame: FrameId) -> Outcome<LoopShape> {
        let (graph, enters) = (self.graph, &self.frames.frames[frame.0].enters);
        let is_variable =
            |id: &NodeId| graph[*id].predecessors().any(|from| graph.is_back_edge(from, *id));
        let (merges, steps): (Vec<_>, Vec<_>) =
            self.steps[frame.0].iter().copied().partition(is_variable);
        let variables =
            merges.iter().map(|&merge| self.variable(merge)).collect::<Outcome<Vec<_>>>()?;
        let tests: Vec<_> =
            steps.iter().copied().filter(|&id| graph[id].op == "LoopCond").collect();
        let [test] = tests[..] else {
            return self.unstructured(
                enters[0],
                format_args!("its loop has {} LoopCond nodes", tests.len()),
            );
        };
        let phases = self.phases(&steps, test)?;
        if phases.of(test) != Phase::Header {
            return self.unstructured(test, "the loop's test depends on its own answer");
        }
        let header: Vec<_> =
            steps.iter().copied().filter(|&id| phases.of(id) == Phase::Header).collect();
        let mut borrowed_values = vec![];
        let body = self.part(&steps, &phases, Phase::Body, test, &mut borrowed_values);
        let after = self.part(&steps, &phases, Phase::After, test, &mut borrowed_values);
        borrowed_values.sort_unstable();
        borrowed_values.dedup();
        let is_rotated = !borrowed_values.is_empty()
            || header.iter().any(|&id| arrays::is_writer(&graph[id].op));
        let is_seeded = |id: &&NodeId| {
            ["seed", "seed2"].iter().any(|seed| graph[**id].get(seed).is_ok_and(|n: i64| n != 0))
        };
        if let Some(&id) = header.iter().find(is_seeded).filter(|_| is_rotated) {
            return self.unstructured(id, "a loop's body uses a seeded random value from its test");
        }
        let invariants = enters.iter().copied().filter(|&id| self.is_invariant(id)).collect();
        Ok(LoopShape {
            test,
            variables,
            invariants,
            header,
            body,
            after,
            borrowed_values,
            is_rotated,
        })
    }

    fn is_invariant(&self, enter: NodeId) -> bool {
        self.graph[enter].get("is_constant").unwrap_or(false)
    }

    fn variable(&self, merge: NodeId) -> Outcome<Variable> {
        let (graph, node) = (self.graph, &self.graph[merge]);
        let sources = || node.inputs.iter().map(|port| port.node);
        let enter = sources().find(|&id| graph[id].is_enter() && !self.is_invariant(id));
        let next = sources().find(|&id| graph[id].is_next_iteration());
        match (enter, next) {
            _ if self.index_is_used[merge.index()] => {
                self.unstructured(merge, "a loop's Merge has its value_index read")
            }
            (Some(enter), Some(next)) if node.predecessors().count() == 2 => {
                Ok(Variable { merge, enter, next })
            }
            _ => {
                self.unstructured(merge, "a loop's Merge must join one Enter and one NextIteration")
            }
        }
    }

    /// The nodes whose edges are a step's edges: itself, or an inner frame's Enters.
    pub(super) fn receivers<'s>(&'s self, step: &'s NodeId) -> &'s [NodeId] {
        match self.graph[*step].is_enter() {
            true => &self.frames.frames[self.frames.of_outputs(*step).0].enters,
            false => std::slice::from_ref(step),
        }
    }

    /// The step that gives a node's outputs: itself, or the frame that it is an Exit of.
    pub(super) fn step_of(&self, id: NodeId) -> NodeId {
        if self.graph[id].is_exit() {
            self.frames.frames[self.frames.of_inputs(id).0].enters[0]
        } else {
            id
        }
    }

    fn phases(&self, steps: &[NodeId], test: NodeId) -> Outcome<Phases> {
        let graph = self.graph;
        let mut phases = Phases {
            nodes: FxHashMap::default(),
            tests: [test].into_iter().collect(),
            switches: FxHashSet::default(),
        };
        for step in steps {
            let (id, node) = (*step, &graph[*step]);
            let phase = self.phase(step, &phases)?;
            phases.nodes.insert(id, phase);
            match (&*node.op, &node.inputs[..]) {
                ("Identity", [input]) if phases.tests.contains(&input.node) => {
                    phases.tests.insert(id);
                }
                ("Switch" | "RefSwitch", [_, input]) if phases.tests.contains(&input.node) => {
                    phases.switches.insert(id);
                }
                _ if node.is_enter() => {
                    let exits = &self.frames.frames[self.frames.of_outputs(id).0].exits;
                    phases.nodes.extend(exits.iter().map(|&exit| (exit, phase)));
                }
                _ => {}
            }
        }
        Ok(phases)
    }

    fn phase(&self, step: &NodeId, phases: &Phases) -> Outcome<Phase> {
        let (graph, id, node) = (self.graph, *step, &self.graph[*step]);
        // Edges whose deadness spreads set the phase, and the others must fit it.
        let (mut setting, mut fitting) = (vec![], vec![]);
        for receiver in self.receivers(step).iter().map(|&id| &graph[id]) {
            for from in receiver.predecessors() {
                if graph[from].is_next_iteration()
                    || (graph[from].is_enter() && !self.is_invariant(from))
                {
                    return self.unstructured(
                        id,
                        format_args!("'{}' reaches it on some trips only", graph[from].name),
                    );
                }
            }
            setting.extend(receiver.inputs.iter().map(|&port| phases.of_port(port)));
            for &control in &receiver.controls {
                let spreads = !node.is_merge()
                    && (graph[control].op != "ControlTrigger" || node.op == "ControlTrigger");
                if spreads { &mut setting } else { &mut fitting }.push(phases.of(control));
            }
        }
        let found =
            setting.iter().copied().find(|&phase| phase != Phase::Header).unwrap_or(Phase::Header);
        let phase = if node.is_next_iteration() { Phase::Body } else { found };
        if setting.iter().chain(&fitting).any(|&other| other != phase && other != Phase::Header)
            || (node.is_merge() && setting.iter().any(|&other| other != phase))
        {
            return self.unstructured(id, "it joins values from both sides of a loop's test");
        }
        if node.is_exit() && phase != Phase::After {
            return self
                .unstructured(id, "it leaves the loop without waiting for the test to fail");
        }
        Ok(phase)
    }

    fn part(
        &self,
        steps: &[NodeId],
        phases: &Phases,
        phase: Phase,
        test: NodeId,
        borrowed_values: &mut Vec<Port>,
    ) -> Part {
        let is_header = |id: &NodeId| *id != test && phases.nodes.get(id) == Some(&Phase::Header);
        let (mut part, mut repeated) = (Part::default(), FxHashSet::default());
        for step in steps.iter().rev() {
            if phases.of(*step) != phase && !repeated.contains(step) {
                continue;
            }
            part.steps.push(*step);
            for node in self.receivers(step).iter().map(|&id| &self.graph[id]) {
                let (again, once): (Vec<_>, Vec<_>) =
                    node.predecessors().filter(is_header).partition(|&id| self.is_repeatable(id));
                borrowed_values.extend(node.inputs.iter().filter(|port| once.contains(&port.node)));
                part.borrowed.extend(once);
                repeated.extend(again);
            }
        }
        part.steps.reverse();
        part
    }

    /// Whether a node of the header gives the same again when the body repeats it.
    fn is_repeatable(&self, id: NodeId) -> bool {
        let (node, library) = (&self.graph[id], self.program.library);
        let reads_ref = || {
            node.inputs
                .iter()
                .any(|&port| self.graph.port_type(port, library).is_some_and(DataType::is_ref))
        };
        !node.is_exit()
            && (node.is_dataflow()
                || node.op == "RefIdentity"
                || !(library.is_stateful(node) || reads_ref()))
    }
}
