//! Makes a function of each region, and an If, Case or While of each branch and loop. What a
//! region reads from outside becomes an argument, and its control edges move to its owner.

use anabranch_tensor::{Result, Shape, err};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::program::{Branch, Kind, Loop, Program, RegionId};
use super::{Client, Request, descend};
use crate::{Attr, DataType, FuncRef, Function, Node, NodeId, Port};

/// The program as a function like `source`, and the new functions that it calls.
pub(super) fn outline(
    mut program: Program,
    source: &Function,
    request: &Request,
) -> Result<(Function, Vec<Function>)> {
    let awaited = lift_controls(&mut program);
    let mut outliner = Outliner {
        unstructured: std::mem::take(&mut program.unstructured),
        program: &program,
        client: request.client,
        captures: captures(&program),
        awaited,
        pins: program.pins.iter().map(|&id| (&*program[id].node.name, id)).collect(),
        emitted: vec![NodeId(0).out(0); program.items.len()],
        functions: vec![],
        names: FxHashSet::default(),
        prefix: if request.is_main { String::new() } else { format!("{}_", source.name()) },
    };
    let mut top = Body { function: Function::default(), captured: FxHashMap::default() };
    outliner.fill(RegionId::ROOT, &mut top)?;
    let results = program.results.iter().map(|&port| outliner.port(&top, port)).collect();
    let mut function = Function {
        signature: source.signature.clone(),
        args: program.args.iter().map(|&arg| outliner.emitted[arg.index()].node).collect(),
        results,
        attrs: source.attrs.clone(),
        unknown: source.unknown.clone(),
        ..top.function
    };
    function.signature.control_outputs.clear();
    outliner.finish(
        RegionId::ROOT,
        &mut function,
        request.is_main && request.client == Client::Importer,
    );
    Ok((function, outliner.functions))
}

/// Moves each control edge to the steps of the region that holds both its ends. Gives the nodes
/// that their regions must now run for the sake of such an edge.
fn lift_controls(program: &mut Program) -> FxHashSet<NodeId> {
    let mut awaited = FxHashSet::default();
    let mut lift = |program: &Program, id: NodeId, region: RegionId| {
        let path =
            std::iter::once(program.step_of(id)).chain(program.owners(program[id].region, region));
        awaited.extend(path.take_while(|&step| program[step].region != region));
        program.step_in(id, region)
    };
    let mut edges = vec![];
    for id in program.ids() {
        for control in std::mem::take(&mut program[id].node.controls) {
            let region = program.common_region(program[control].region, program[id].region);
            edges.push((program.step_in(id, region), lift(program, control, region)));
        }
    }
    let ends: Vec<_> =
        program.control_results.iter().map(|&id| lift(program, id, RegionId::ROOT)).collect();
    awaited.extend(ends);
    edges.sort_unstable();
    edges.dedup();
    for (to, from) in edges.into_iter().filter(|(to, from)| to != from) {
        program[to].node.controls.push(from);
    }
    awaited
}

type Captures = IndexSet<Port, FxBuildHasher>;

/// The values that each branch and loop reads from outside.
fn captures(program: &Program) -> FxHashMap<NodeId, Captures> {
    let mut captures: FxHashMap<NodeId, Captures> = FxHashMap::default();
    for id in program.ids() {
        for (position, &port) in program[id].node.inputs.iter().enumerate() {
            for owner in program.owners(program.reader(id, position), program[port.node].region) {
                if !captures.entry(owner).or_default().insert(port) {
                    break;
                }
            }
        }
    }
    captures
}

/// A function being written.
struct Body {
    function: Function,
    /// The argument for each value of the program that is one.
    captured: FxHashMap<Port, Port>,
}

struct Outliner<'p> {
    program: &'p Program<'p>,
    client: Client,
    captures: FxHashMap<NodeId, Captures>,
    awaited: FxHashSet<NodeId>,
    unstructured: FxHashMap<NodeId, Function>,
    pins: FxHashMap<&'p str, NodeId>,
    /// Where each node's first output is, in its region's function.
    emitted: Vec<Port>,
    functions: Vec<Function>,
    names: FxHashSet<String>,
    prefix: String,
}

impl Outliner<'_> {
    fn port(&self, body: &Body, port: Port) -> Port {
        let first = self.emitted[port.node.index()];
        body.captured.get(&port).copied().unwrap_or(first.node.out(first.index + port.index))
    }

    fn fill(&mut self, region: RegionId, body: &mut Body) -> Result<()> {
        let program = self.program;
        for &id in &program.regions[region.0].steps {
            let (mut node, outputs) = match &program[id].kind {
                Kind::Branch(branch) => (descend(|| self.branch(id, branch))?, branch.phis.clone()),
                Kind::Loop(looped) => (
                    descend(|| self.looped(id, looped))?,
                    looped.carries.iter().map(|c| c.node).collect(),
                ),
                _ => (program[id].node.clone(), vec![]),
            };
            if let Some(function) = self.unstructured.remove(&id) {
                node.attrs.set("f", self.publish(function));
            }
            node.inputs.iter_mut().for_each(|port| *port = self.port(body, *port));
            node.controls
                .iter_mut()
                .for_each(|control| *control = self.emitted[control.index()].node);
            body.function.signature.is_stateful |= program.library.is_stateful(&node);
            let is_reserved = |name: &str| {
                region == RegionId::ROOT && self.pins.get(name).is_some_and(|&pin| pin != id)
            };
            let emitted = body.function.body.add_avoiding(node, &is_reserved);
            self.emitted[id.index()] = emitted.out(0);
            for (index, output) in outputs.into_iter().enumerate() {
                self.emitted[output.index()] = emitted.out(index);
            }
        }
        Ok(())
    }

    /// Lists the nodes that a call must run: those awaited, and with `all`, any that nothing uses.
    fn finish(&self, region: RegionId, function: &mut Function, all: bool) {
        let mut is_used = vec![false; function.body.len()];
        let used = function.body.nodes().iter().flat_map(Node::predecessors);
        used.chain(function.results.iter().map(|port| port.node))
            .for_each(|id| is_used[id.index()] = true);
        for step in &self.program.regions[region.0].steps {
            let id = self.emitted[step.index()].node;
            if function.body[id].op != "_Arg"
                && (self.awaited.contains(step) || (all && !is_used[id.index()]))
            {
                function.add_control_result(id);
            }
        }
        if self.client == Client::TensorFlow {
            function.body.drop_lost_colocations();
        }
    }

    /// Writes a region as a function, and says whether it is stateful.
    fn function(
        &mut self,
        region: RegionId,
        name: &str,
        args: &[Arg],
        results: &[(Port, DataType)],
    ) -> Result<(FuncRef, bool)> {
        let mut body = Body {
            function: Function::new(format!("{}{name}", self.prefix)),
            captured: FxHashMap::default(),
        };
        for arg in args {
            if arg.ty.is_ref() && self.client == Client::TensorFlow {
                let why =
                    "a reference to something other than a variable cannot enter a branch or loop";
                return Err(err!("there is no structured form: {why}").at(arg.name));
            }
            let port = body.function.add_arg(arg.name, arg.ty);
            match arg.is_param {
                true => self.emitted[arg.port.node.index()] = port,
                false => drop(body.captured.insert(arg.port, port)),
            }
        }
        self.fill(region, &mut body)?;
        for &(port, ty) in results {
            let port = self.port(&body, port);
            body.function.add_result(port, ty);
        }
        let mut function = body.function;
        self.finish(region, &mut function, true);
        if self.client == Client::Importer {
            function.attrs.set("_from_dataflow", true);
        }
        let is_stateful = function.signature.is_stateful || args.iter().any(|arg| arg.ty.is_ref());
        Ok((self.publish(function), is_stateful))
    }

    fn publish(&mut self, mut function: Function) -> FuncRef {
        let wish = function.name().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let suffixed = (self.names.len()..).map(|suffix| format!("{wish}_{suffix}"));
        let is_free = |name: &String| {
            !self.names.contains(name) && self.program.library.signature(name).is_none()
        };
        let name = std::iter::once(wish.clone()).chain(suffixed).find(is_free).unwrap_or_default();
        function.signature.name = name.clone();
        self.functions.push(function);
        self.names.insert(name.clone());
        FuncRef::new(name)
    }

    fn branch(&mut self, id: NodeId, branch: &Branch) -> Result<Node> {
        let (program, mut node) = (self.program, self.program[id].node.clone());
        let args = captured_args(program, self.captures.remove(&id))?;
        let types: Vec<DataType> =
            branch.phis.iter().map(|&phi| program.type_of(phi.out(0))).collect::<Result<_>>()?;
        let (mut arms, mut is_stateful) = (vec![], false);
        for (arm, &region) in branch.arms.iter().enumerate() {
            let name = match branch.is_index {
                true => format!("{}_branch{arm}", node.name),
                false => format!("{}_{}", node.name, ["else", "then"][arm]),
            };
            let results: Vec<_> = branch
                .phis
                .iter()
                .map(|&phi| program[phi].node.inputs[arm])
                .zip(types.clone())
                .collect();
            let (function, has_state) = self.function(region, &name, &args, &results)?;
            arms.push(function);
            is_stateful |= has_state;
        }
        node.inputs.extend(args.iter().map(|arg| arg.port));
        node = node
            .with("Tin", Attr::list(args.iter().map(|arg| arg.ty)))
            .with("Tout", Attr::list(types));
        node = match branch.is_index {
            true => node.with("branches", Attr::list(arms)),
            false => (node.with("Tcond", DataType::BOOL))
                .with("else_branch", arms[0].clone())
                .with("then_branch", arms[1].clone()),
        };
        Ok(self.mark(node, is_stateful))
    }

    fn looped(&mut self, id: NodeId, looped: &Loop) -> Result<Node> {
        let (program, mut node) = (self.program, self.program[id].node.clone());
        let captured = captured_args(program, self.captures.remove(&id))?;
        let carries: Vec<_> =
            looped.carries.iter().map(|carry| &program[carry.node].node).collect();
        let mut types: Vec<DataType> =
            carries.iter().map(|carry| carry.get("T")).collect::<Result<_>>()?;
        types.extend(captured.iter().map(|arg| arg.ty));
        let args = |part: usize| {
            let params =
                looped.carries.iter().zip(&carries).zip(&types).map(|((carry, node), &ty)| Arg {
                    port: carry.params[part].out(0),
                    name: &node.name,
                    ty,
                    is_param: true,
                });
            params.chain(captured.iter().copied()).collect::<Vec<_>>()
        };
        let values = |input: usize| {
            carries
                .iter()
                .map(move |carry| carry.inputs[input])
                .chain(captured.iter().map(|arg| arg.port))
        };
        let answer = [(node.inputs[0], DataType::BOOL)];
        let (test, test_has_state) =
            self.function(looped.regions[0], &format!("{}_cond", node.name), &args(0), &answer)?;
        let next: Vec<_> = values(1).zip(types.iter().copied()).collect();
        let (body, body_has_state) =
            self.function(looped.regions[1], &format!("{}_body", node.name), &args(1), &next)?;
        node.inputs = values(0).collect();
        // Without this attr, TensorFlow would take each result to keep the shape of its first value.
        let shapes = carries.iter().map(|carry| carry.get("shape").unwrap_or_default());
        let shapes = Attr::list(shapes.chain(captured.iter().map(|_| Shape::UNKNOWN)));
        node = node
            .with("T", Attr::list(types.clone()))
            .with("cond", test)
            .with("body", body)
            .with("output_shapes", shapes);
        Ok(self.mark(node, test_has_state || body_has_state))
    }

    fn mark(&self, mut node: Node, is_stateful: bool) -> Node {
        if !is_stateful {
            node.op.insert_str(0, "Stateless");
        }
        match self.client {
            // A Switch, unlike an If, refuses a predicate that is not a scalar.
            Client::Importer => node.with("_from_dataflow", true),
            // TensorFlow then prunes inside the node, as it did in the source.
            Client::TensorFlow => node.with("_lower_using_switch_merge", true),
        }
    }
}

#[derive(Clone, Copy)]
struct Arg<'p> {
    port: Port,
    name: &'p str,
    ty: DataType,
    is_param: bool,
}

fn captured_args<'p>(program: &'p Program, captures: Option<Captures>) -> Result<Vec<Arg<'p>>> {
    let arg = |port: Port| {
        Ok(Arg {
            port,
            name: &program[port.node].node.name,
            ty: program.type_of(port)?,
            is_param: false,
        })
    };
    captures.into_iter().flatten().map(arg).collect()
}
