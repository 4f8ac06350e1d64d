//! Lowers If, Case and While to Switch, Merge and frames.
//!
//! A lowered node's name goes to an IdentityN of its outputs, so fetches and control edges work
//! as before, and feeds too if the name is kept. Every new node takes the device of the node that it came from, unless it is a
//! copy of one that names its own. Calls that hide control flow are inlined; a function that cannot
//! be (it is recursive, say) is lowered where it stands. What XLA compiles is left, since XLA takes
//! no frames.

use anabranch_tensor::{Result, Shape, Tensor, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::editor::{Editor, Taint, Workshop};
use super::inline::{CallSite, Copied, Descent, asks_for_xla, call_stays_whole};
use super::purity::Purity;
use super::region::{self, Callee};
use super::{Keep, deeper};
use crate::callees::{Callees, Pass, mentions, reached_functions};
use crate::{Attr, DataType, FuncRef, Function, Graph, Library, Module, Node, NodeId, Port};

/// The module with no If, Case or While left, in the main graph or in any function but XLA's.
pub fn lower(module: &Module, keep: &Keep) -> Result<Module> {
    let (mut workshop, mut known) = (Workshop::new(module), FxHashMap::default());
    let mut lower = |editor, workshop: &mut Workshop| {
        Lowering { editor, workshop, has_regions: &mut known, frames: FxHashSet::default() }.run()
    };
    // Pruning comes first, so that a broken part that nothing needs does no harm.
    let needed = Editor::of_main(module.graph.clone(), keep)?.finish().body;
    let mut graph = lower(Editor::of_main(needed, keep)?, &mut workshop)?.body;
    let mut library = std::mem::take(&mut workshop.library);
    let compiled = compiled_by_xla(&graph, &library)?;
    let rewrite = &mut |mut function: Function, library: &mut Library| {
        if compiled.contains(function.name()) {
            return Ok(function);
        }
        std::mem::swap(library, &mut workshop.library);
        declare_effects(&mut function, &mut workshop);
        let lowered = lower(Editor::of_function(function, &mut workshop), &mut workshop);
        std::mem::swap(library, &mut workshop.library);
        lowered
    };
    let pass = Pass { concerns: region::is_region_op, skips_broken: false, rewrite };
    Callees::apply(&mut graph, &mut library, pass, vec![])?;
    Ok(Workshop { library, ..workshop }.finish(graph, module))
}

/// The functions that XLA compiles, with all that they reach.
fn compiled_by_xla(graph: &Graph, library: &Library) -> Result<FxHashSet<String>> {
    let reached = reached_functions(graph, library, vec![]);
    let main = graph.nodes().iter().map(|node| (&*node.op, &node.attrs));
    let nodes = main.chain(reached.iter().flat_map(|name| library.ops_of(name)));
    let calls = nodes.filter(|(op, attrs)| op.starts_with("Xla") || asks_for_xla(attrs));
    let mut roots = mentions(calls, library);
    for name in reached.iter().filter(|name| library.contains(name)) {
        roots.extend(asks_for_xla(&library.def(name)?.attrs).then(|| name.clone()));
    }
    Ok(reached_functions(&Graph::default(), library, roots).into_iter().collect())
}

/// Makes control outputs of the nodes that have effects. After lowering, it is no longer
/// plain which node a caller could wait for.
fn declare_effects(function: &mut Function, workshop: &mut Workshop) {
    if function.body.nodes().iter().any(Node::is_dataflow) {
        return;
    }
    let declared: FxHashSet<_> = function.control_results.iter().copied().collect();
    for id in function.body.ids().filter(|id| !declared.contains(id)) {
        if workshop.purity(&function.body[id]) == Purity::Effect {
            function.add_control_result(id);
        }
    }
}

/// Whether a function has an If, Case or While, or calls one that has.
fn has_regions(
    callee: &FuncRef,
    library: &Library,
    known: &mut FxHashMap<FuncRef, bool>,
) -> Result<bool> {
    if let Some(&answer) = known.get(callee) {
        return Ok(answer);
    }
    known.insert(callee.clone(), false);
    for node in library.instantiate(callee)?.body.nodes() {
        let inner = region::callee(node, library)?;
        if region::is_region(node)
            || inner.map_or(Ok(false), |inner| deeper(|| has_regions(&inner, library, known)))?
        {
            known.insert(callee.clone(), true);
            return Ok(true);
        }
    }
    Ok(false)
}

struct Lowering<'a> {
    editor: Editor,
    workshop: &'a mut Workshop,
    has_regions: &'a mut FxHashMap<FuncRef, bool>,
    frames: FxHashSet<String>,
}

impl Lowering<'_> {
    fn run(mut self) -> Result<Function> {
        let graph = self.editor.graph();
        let frames = graph.nodes().iter().filter_map(|node| node.get::<&str>("frame_name").ok());
        self.frames.extend(frames.map(String::from));
        let order = graph.topological_order()?;
        order.iter().for_each(|&id| self.editor.update_taint(id, self.workshop));
        // Copies of bodies are appended, so this reaches nested regions too.
        let mut next = NodeId(0);
        while next.index() < self.editor.graph().len() {
            self.node(next)?;
            next.0 += 1;
        }
        Ok(self.editor.finish())
    }

    fn node(&mut self, id: NodeId) -> Result<()> {
        let (node, library) = (&self.editor[id], &self.workshop.library);
        let functions = region::functions(node, library)?;
        if let Some(name) = node.gradient_override().filter(|_| region::is_region(node)) {
            bail!(
                Unimplemented,
                "lowering '{}' would lose its gradient override '{name}'",
                node.name
            );
        }
        match &functions[..] {
            [] => Ok(()),
            [condition, body] if region::is_while(node) => self.lower_loop(id, condition, body),
            branches if region::is_branching(node) => self.lower_branches(id, branches),
            [callee, ..] => {
                let is_wanted = has_regions(&callee.reference, library, self.has_regions)?;
                if is_wanted && !call_stays_whole(node) && self.workshop.may_copy(callee) {
                    self.editor.inline(id, callee, self.workshop)?;
                } else if self
                    .workshop
                    .is_recursive(&callee.reference.name, Descent::RegionsAndCalls)
                {
                    // With no If left in the way, TensorFlow's shape inference would recurse without end.
                    self.editor[id].attrs.set("_disable_call_shape_inference", true);
                }
                Ok(())
            }
        }
    }

    fn add(
        &mut self,
        origin: NodeId,
        part: &str,
        op: &str,
        inputs: &[Port],
        ty: DataType,
    ) -> NodeId {
        self.editor.add(self.editor.part_of(origin, part, op, inputs).with("T", ty.base()))
    }

    /// Within a branch or trip, everything is live together, so nothing there needs a gate.
    fn inside(&mut self, port: Port) -> Port {
        self.editor.notes_mut(port.node).taint = Taint::default();
        port
    }

    /// Runs `callee` whenever the site's gate is live: as a copy if possible, and else as a call.
    fn place(&mut self, site: CallSite, callee: &Callee, operands: &[Port]) -> Result<Copied> {
        let function = &callee.function;
        if self.workshop.may_copy_with(callee, Descent::Regions) {
            let args = self.editor.arguments(site, function, operands);
            let args: Vec<_> = args.into_iter().map(|arg| self.inside(arg)).collect();
            return self.editor.copy(site, function, &args, self.workshop);
        }
        let part = format!("{}call", site.scope);
        // TensorFlow would inline a PartitionedCall without end if it were recursive.
        let FuncRef { name, attrs } = callee.reference.clone();
        let controls = Vec::from_iter(site.gate);
        let call =
            Node { attrs, controls, ..self.editor.part_of(site.origin, &part, &name, operands) };
        let call = self.editor.add(call);
        Ok(Copied {
            results: (0..function.results.len()).map(|index| call.out(index)).collect(),
            effects: vec![call],
        })
    }

    /// A predicate as a Switch takes it. If and While also take numbers, strings and arrays.
    fn scalar_bool(&mut self, origin: NodeId, value: Port, ty: DataType) -> Port {
        let is_trusted = region::is_marked_for_lowering(&self.editor[origin]);
        let is_scalar =
            declared_shape(&self.editor[value.node]).is_some_and(|shape| shape.rank() == Some(0));
        if ty.base() == DataType::BOOL && (is_trusted || is_scalar) {
            return value;
        }
        self.add(origin, "to_bool", "ToBool", &[value], ty).out(0)
    }

    fn lower_branches(&mut self, id: NodeId, branches: &[Callee]) -> Result<()> {
        let gate = self.editor.entry_gate(id, self.workshop)?;
        let node = self.editor[id].clone();
        let [input_types, types] = region::types(&node, &self.workshop.library)?;
        let (choice, choice_type) = match region::is_if(&node) {
            true => (self.scalar_bool(id, node.inputs[0], input_types[0]), DataType::BOOL),
            false => (node.inputs[0], DataType::I32),
        };
        let choice = self.editor.identity(id, "choice", choice, choice_type, gate);
        let mut switch = |input: Port, ty: DataType| {
            if region::is_if(&node) {
                return self.add(id, "Switch", "Switch", &[input, choice], ty);
            }
            let switch = self.add(id, "Switch", "_SwitchN", &[input, choice], ty);
            self.editor[switch].attrs.set("num_outs", branches.len());
            switch
        };
        let pivots = switch(choice, choice_type);
        let switches: Vec<_> = node
            .inputs
            .iter()
            .zip(input_types)
            .skip(1)
            .map(|(&input, ty)| switch(input, ty))
            .collect();

        let (mut results, mut ends, mut has_effects) = (vec![], vec![], false);
        for (index, branch) in branches.iter().enumerate() {
            let scope = &match region::is_if(&node) {
                true => ["else/", "then/"][index].to_owned(),
                false => format!("branch_{index}/"),
            };
            let pivot = self.editor.identity(
                id,
                &format!("{scope}pivot"),
                pivots.out(index),
                choice_type,
                [],
            );
            let site = CallSite { origin: id, scope, gate: Some(self.inside(pivot).node) };
            let operands: Vec<_> = switches.iter().map(|switch| switch.out(index)).collect();
            let copied = self.place(site, branch, &operands)?;
            has_effects |= !copied.effects.is_empty();
            ends.push(self.editor.identity(
                id,
                &format!("{scope}done"),
                pivot,
                choice_type,
                copied.effects,
            ));
            results.push(copied.results);
        }

        let done =
            (has_effects || types.is_empty()).then(|| self.merge(id, "done", &ends, choice_type));
        let mut outputs = vec![];
        for (index, &ty) in types.iter().enumerate() {
            let inputs: Vec<_> = results.iter().map(|results| results[index]).collect();
            let output = self.merge(id, "Merge", &inputs, ty).out(0);
            let must_wait = done.is_some() && !region::is_marked_for_lowering(&node);
            outputs.push(if must_wait {
                self.editor.identity(id, "result", output, ty, done)
            } else {
                output
            });
        }
        self.editor.replace_by_outputs(id, &outputs, &types, Vec::from_iter(done));
        Ok(())
    }

    fn merge(&mut self, origin: NodeId, part: &str, inputs: &[Port], ty: DataType) -> NodeId {
        let merge = self.add(origin, part, "Merge", inputs, ty);
        self.editor[merge].attrs.set("N", inputs.len());
        merge
    }

    fn lower_loop(&mut self, id: NodeId, condition: &Callee, body: &Callee) -> Result<()> {
        let gate = self.editor.entry_gate(id, self.workshop)?;
        let node = self.editor[id].clone();
        let (mut initial, mut types) = (node.inputs.clone(), body.function.result_types());
        let (count, mut is_invariant) = (types.len(), region::invariants(&body.function));
        if !is_invariant.contains(&false) {
            // A frame needs something to go round it.
            let controls = gate.or(self.editor.notes(id).pivot);
            initial.push(self.editor.constant(id, "token", Tensor::scalar(true), controls));
            types.push(DataType::BOOL);
            is_invariant.push(false);
        }
        let carried: Vec<_> = (0..types.len()).filter(|&i| !is_invariant[i]).collect();

        let (frame, parallel_iterations) =
            (self.new_frame(&node.name), node.get::<i64>("parallel_iterations")?);
        let mut values = vec![];
        for i in 0..types.len() {
            let enter =
                self.editor.part_of(id, "Enter", "Enter", [initial[i]]).with("T", types[i].base());
            let enter = enter.with("frame_name", &*frame).with("is_constant", is_invariant[i]);
            let enter = enter.with("parallel_iterations", parallel_iterations);
            let enter = self.editor.add(Node { controls: Vec::from_iter(gate), ..enter }).out(0);
            values.push(if is_invariant[i] {
                enter
            } else {
                self.merge(id, "Merge", &[enter; 2], types[i]).out(0)
            });
        }
        let (merges, first) = (values.clone(), carried[0]);

        let pivot = self.editor.identity(id, "cond/pivot", merges[first], types[first], []);
        let site = CallSite { origin: id, scope: "cond/", gate: Some(self.inside(pivot).node) };
        let Copied { results, effects } = self.place(site, condition, &values[..count])?;
        let go_on = self.scalar_bool(id, results[0], condition.function.result_types()[0]);
        let go_on =
            Node { controls: effects, ..self.editor.part_of(id, "LoopCond", "LoopCond", [go_on]) };
        let go_on = self.editor.add(go_on).out(0);

        let mut outputs = initial;
        for &i in &carried {
            let switch = self.add(id, "Switch", "Switch", &[merges[i], go_on], types[i]);
            outputs[i] = self.add(id, "Exit", "Exit", &[switch.out(0)], types[i]).out(0);
            values[i] = switch.out(1);
        }
        let pivot = self.editor.identity(id, "body/pivot", values[first], types[first], []);
        let site = CallSite { origin: id, scope: "body/", gate: Some(self.inside(pivot).node) };
        let Copied { mut results, effects } = self.place(site, body, &values[..count])?;
        results.push(pivot);
        let done = self.editor.join(id, "body/done", effects);
        for &i in &carried {
            let next = self.add(id, "NextIteration", "NextIteration", &[results[i]], types[i]);
            self.editor[next].controls.extend(done);
            self.editor[merges[i].node].inputs[1] = next.out(0);
        }

        let exit = outputs[first].node;
        for i in (0..count).filter(|&i| is_invariant[i]) {
            outputs[i] = self.editor.identity(id, "result", outputs[i], types[i], [exit]);
        }
        let controls = if count == 0 { vec![exit] } else { vec![] };
        self.editor.replace_by_outputs(id, &outputs[..count], &types[..count], controls);
        Ok(())
    }

    fn new_frame(&mut self, wish: &str) -> String {
        let mut name = wish.to_owned();
        while !self.frames.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

/// The shape that a source node says it has.
fn declared_shape(node: &Node) -> Option<Shape> {
    match (&*node.op, node.attrs.get("value"), node.attrs.get("shape")) {
        ("Const", Some(Attr::Tensor(value)), _) => Some(value.shape()),
        ("Placeholder", _, Some(Attr::Shape(shape))) => Some(shape.clone()),
        _ => None,
    }
}
