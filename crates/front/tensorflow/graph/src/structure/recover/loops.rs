//! Frames become loops. The header is translated as the test, and what the body and the nodes
//! after the loop use of it is translated again for each, with the test's answer known.

use anabranch_tensor::{Shape, Tensor};

use super::loop_shape::{LoopShape, Part, Variable};
use super::merge::is_handle;
use super::{Failure, Image, Outcome, Outputs, Recovery, Value};
use crate::frames::FrameId;
use crate::structure::Client;
use crate::structure::program::{Carry, Kind, Loop, RegionId};
use crate::structure::scopes::{Liveness, ScopeId};
use crate::{Attr, Node, NodeId, Port};

/// Loops in loops' tests double the program at each level, so it may grow only this many times.
const MAX_GROWTH: usize = 64;

/// What a loop's nodes see in one place: before it, in its test, in its body or after it.
#[derive(Clone)]
struct View {
    scope: ScopeId,
    variables: Vec<Port>,
    borrowed: Vec<Port>,
}

impl Recovery<'_, '_> {
    pub(super) fn frame(&mut self, frame: FrameId) -> Outcome {
        let enters = self.frames.frames[frame.0].enters.clone();
        enters.iter().try_for_each(|&enter| self.translate(enter))?;
        let steps = self.steps[frame.0].clone();
        if !steps.iter().any(|&id| self.graph[id].is_next_iteration()) {
            return self.translate_all(&steps);
        }
        let Some(scope) = self.loop_scope(frame, &enters)? else {
            self.frames.frames[frame.0]
                .exits
                .iter()
                .for_each(|exit| self.images[exit.index()] = None);
            return Ok(());
        };
        let entered: Vec<_> = enters
            .iter()
            .filter_map(|id| Some((*id, self.images[id.index()].as_ref()?.port())))
            .collect();
        let (base, start) = (self.base, self.program.items.len());
        let built =
            self.loop_shape(frame).and_then(|shape| self.build_loop(&shape, &entered, scope));
        self.base = base;
        match built {
            Err(Failure::Unstructured(why)) if self.request.client == Client::Importer => {
                self.program.items[start..].iter_mut().for_each(|item| item.kind = Kind::Discarded);
                Ok(self.wrap_frame(frame, &entered, scope, &why)?)
            }
            other => other,
        }
    }

    /// Where the loop runs. That is where all its inputs are live, if its test needs no less.
    fn loop_scope(&mut self, frame: FrameId, enters: &[NodeId]) -> Outcome<Liveness> {
        let all = self.conjunction(enters)?;
        if enters.iter().all(|id| self.images[id.index()].as_ref().map(|image| image.scope) == all)
        {
            return Ok(all);
        }
        let mut reached = rustc_hash::FxHashSet::default();
        for step in self.steps[frame.0].iter().rev() {
            if self.graph[*step].op == "LoopCond" || reached.contains(step) {
                let sources =
                    self.receivers(step).iter().flat_map(|&id| self.graph[id].predecessors());
                reached.extend(
                    sources
                        .filter(|&id| !self.graph[id].is_next_iteration())
                        .map(|id| self.step_of(id)),
                );
            }
        }
        let tested: Vec<_> = enters.iter().copied().filter(|id| reached.contains(id)).collect();
        match (self.conjunction(&tested)?, all) {
            (None, _) => Ok(None),
            (Some(tested), Some(all)) if self.program.scopes.implies(tested, all) => Ok(Some(all)),
            _ => self.unstructured(
                enters[0],
                "its loop may run while some of the loop's inputs are dead",
            ),
        }
    }

    fn conjunction(&mut self, nodes: &[NodeId]) -> Outcome<Liveness> {
        let mut scopes =
            nodes.iter().map(|id| self.images[id.index()].as_ref().map(|image| image.scope));
        Ok(scopes.try_fold(Some(self.base), |all, scope| self.program.scopes.and(all, scope))?)
    }

    fn build_loop(
        &mut self,
        shape: &LoopShape,
        entered: &[(NodeId, Port)],
        outer: ScopeId,
    ) -> Outcome {
        if self.program.items.len() > MAX_GROWTH * self.graph.len() {
            return self.unstructured(shape.test, "too many loops are nested in loops' tests");
        }
        let entered: rustc_hash::FxHashMap<_, _> = entered.iter().copied().collect();
        let invariants: Vec<_> = shape.invariants.iter().map(|id| (*id, entered[id])).collect();
        let variables = shape.variables.iter().map(|variable| entered[&variable.enter]).collect();
        let mut first = View { scope: outer, variables, borrowed: vec![] };
        let mut node = self.loop_node(shape);
        if shape.is_rotated {
            first.borrowed = self.header(shape, &invariants, &first)?;
            node.controls = self.borrowed_waits(shape);
        }
        let scopes = [self.program.scopes.add_frame(outer)?, self.program.scopes.add_frame(outer)?];
        let kind = Kind::Loop(Loop { scopes, regions: [RegionId::ROOT; 2], carries: vec![] });
        let owner = self.program.add(node, kind, outer);
        self.program[owner].after.extend(shape.invariants.iter().map(|id| entered[id].node));

        let mut carries = vec![];
        for (variable, &port) in shape.variables.iter().zip(&first.variables) {
            carries.push(self.carry_variable(owner, variable, port)?);
        }
        let mut extras = vec![];
        for &port in &first.borrowed {
            let (name, ty) =
                (self.program[port.node].node.name.clone(), self.program.type_of(port)?);
            extras.push(self.program.add_carry(owner, &name, port, ty));
        }
        let view = |scope, pick: fn(&Carry) -> NodeId| View {
            scope,
            variables: (carries.iter().zip(&first.variables))
                .map(|(carry, &port)| carry.as_ref().map_or(port, |c| pick(c).out(0)))
                .collect(),
            borrowed: extras.iter().map(|carry| pick(carry).out(0)).collect(),
        };

        let test = view(scopes[0], |carry| carry.params[0]);
        let answer = if shape.is_rotated {
            test.borrowed[0]
        } else {
            self.header(shape, &invariants, &test)?[0]
        };
        self.program[owner].node.inputs.push(answer);

        let mut next = view(scopes[1], |carry| carry.params[1]);
        self.part_in(shape, &shape.body, &invariants, &next, true)?;
        for ((variable, carry), port) in
            shape.variables.iter().zip(&carries).zip(&mut next.variables)
        {
            let value =
                self.always_live(variable.next.out(0), "the loop's next trip may lack this value")?;
            if let Some(carry) = carry {
                self.program[carry.node].node.inputs.push(value);
                *port = value;
            }
        }
        if shape.is_rotated {
            for (carry, port) in extras.iter().zip(self.header(shape, &invariants, &next)?) {
                self.program[carry.node].node.inputs.push(port);
            }
        }

        self.part_in(shape, &shape.after, &invariants, &view(outer, |carry| carry.node), false)?;
        // An Exit waits for the loop even if its value does not come from it.
        for &id in shape.after.steps.iter().filter(|&&id| self.graph[id].is_exit()) {
            if let Some(&Image { outputs: Outputs::Of(exit), .. }) =
                self.images[id.index()].as_ref()
                && self.program.step_of(self.program[exit].node.inputs[0].node) != owner
            {
                self.program[exit].node.controls.push(owner);
            }
        }
        Ok(())
    }

    fn loop_node(&self, shape: &LoopShape) -> Node {
        let test = &self.graph[shape.test];
        let name =
            format!("{}/While", test.name.rsplit_once('/').map_or(&*test.name, |parts| parts.0));
        let parallel =
            shape.variables.first().and_then(|v| self.graph[v.enter].attr("parallel_iterations"));
        let node = Node { device: test.device.clone(), ..Node::new(name, "While", []) };
        node.with("parallel_iterations", parallel.cloned().unwrap_or(Attr::Int(1)))
    }

    /// A carry, unless the variable is a handle that every trip passes on.
    fn carry_variable(
        &mut self,
        owner: NodeId,
        variable: &Variable,
        first: Port,
    ) -> Outcome<Option<Carry>> {
        let merge = &self.graph[variable.merge];
        let ty = self.relayed_type(merge, first)?;
        let relays = |id: &NodeId| {
            let node = &self.graph[*id];
            let is_relay =
                node.is_switch() || node.is_next_iteration() || node.op.ends_with("Identity");
            node.inputs.first().filter(|_| is_relay).map(|port| port.node)
        };
        if is_handle(ty)
            && std::iter::successors(Some(variable.next), relays).last() == Some(variable.merge)
        {
            self.program[owner].after.push(first.node);
            return Ok(None);
        }
        let carry = self.program.add_carry(owner, &merge.name, first, ty);
        let shapes: Vec<Shape> = merge.get("_output_shapes").unwrap_or_default();
        self.program[carry.node]
            .node
            .attrs
            .set("shape", shapes.into_iter().next().unwrap_or_default());
        Ok(Some(carry))
    }

    fn look_from(&mut self, shape: &LoopShape, invariants: &[(NodeId, Port)], view: &View) {
        self.base = view.scope;
        let merges = shape
            .variables
            .iter()
            .map(|variable| variable.merge)
            .zip(view.variables.iter().copied());
        for (id, port) in merges.chain(invariants.iter().copied()) {
            self.images[id.index()] = Some(Image::of(port, view.scope));
        }
    }

    /// Translates the header, and gives the test's answer and then the borrowed values.
    fn header(
        &mut self,
        shape: &LoopShape,
        invariants: &[(NodeId, Port)],
        view: &View,
    ) -> Outcome<Vec<Port>> {
        self.look_from(shape, invariants, view);
        self.translate_all(&shape.header)?;
        for &id in shape.body.borrowed.iter().chain(&shape.after.borrowed) {
            if self.images[id.index()].as_ref().is_none_or(|image| image.scope != view.scope) {
                return self.unstructured(
                    id,
                    "a loop's body uses it, but it is in a branch of the loop's test",
                );
            }
        }
        let ports = std::iter::once(shape.test.out(0)).chain(shape.borrowed_values.iter().copied());
        ports.map(|port| self.always_live(port, "the loop's test may be dead")).collect()
    }

    fn borrowed_waits(&self, shape: &LoopShape) -> Vec<NodeId> {
        self.waits(&Node {
            controls: [&shape.body.borrowed[..], &shape.after.borrowed].concat(),
            ..Node::default()
        })
    }

    fn part_in(
        &mut self,
        shape: &LoopShape,
        part: &Part,
        invariants: &[(NodeId, Port)],
        view: &View,
        answer: bool,
    ) -> Outcome {
        self.look_from(shape, invariants, view);
        let name = format!("{}/{answer}", self.graph[shape.test].name);
        self.images[shape.test.index()] =
            Some(self.add(Node::constant(name, Tensor::scalar(answer)), view.scope));
        for &id in &part.borrowed {
            let mut values = vec![];
            for (source, &port) in shape
                .borrowed_values
                .iter()
                .zip(view.borrowed.iter().skip(1))
                .filter(|(source, _)| source.node == id)
            {
                values.resize(source.index, None);
                values.push(Some(Value { port, scope: view.scope }));
            }
            self.images[id.index()] =
                Some(Image { scope: view.scope, waits: vec![], outputs: Outputs::Each(values) });
        }
        self.translate_all(&part.steps)
    }

    fn always_live(&self, port: Port, why: &str) -> Outcome<Port> {
        match self.value(port) {
            Some(value) if value.scope == self.base => Ok(value.port),
            _ => self.unstructured(port.node, why),
        }
    }
}
