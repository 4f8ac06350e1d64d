//! Ties each stored custom gradient to the nodes that name it.
//!
//! A SavedModel says only by name which tensors a gradient function captures, so any rewrite would
//! lose them. Here they become edges:
//!
//! ```text
//! y = Op(x), gradient "G"     =>     y/forward = Op(x)
//!                                    y = IdentityN(y/forward, x, captures...), function G
//! ```
//!
//! A capture that lives further out is passed down through the calls, branches and loops between.
//! The functions on the way are copied, since the SavedModel's objects describe the originals.

use std::collections::BTreeMap;
use std::rc::Rc;

use anabranch_tensor::Shape;
use rustc_hash::FxHashMap;

use super::{deeper, region};
use crate::{ArgDef, Attr, BoundGradient, DataType, FuncRef, Function, Library, Module};
use crate::{Node, NodeId, Port};

/// A tensor that a gradient function reads of the forward computation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Capture {
    /// The function that computes it, or `None` for the main graph.
    pub function: Option<String>,
    pub tensor: String,
}

/// A gradient as a SavedModel holds it.
#[derive(Debug)]
pub struct StoredGradient {
    /// Takes a cotangent for each output of the op, and then the captures.
    pub function: String,
    pub captures: Vec<Capture>,
    /// For each result of the function, the op's input whose cotangent it is.
    pub targets: Vec<usize>,
}

/// Binds the nodes whose override is among `stored`. One whose captures are out of reach stays as
/// it is, so that the model still runs and only a derivative through that node is refused.
pub fn bind_gradients(module: &mut Module, stored: &BTreeMap<String, StoredGradient>) {
    let function = Function { body: std::mem::take(&mut module.graph), ..Function::default() };
    let mut main = Body { function, name: None, imports: BTreeMap::new() };
    let (bodies, copies) = Default::default();
    Binder { library: &mut module.library, stored, bodies, copies }.bind(&mut main);
    module.graph = main.function.body;
}

/// Captures with their types, in the order in which they are passed.
type Passed = BTreeMap<Capture, DataType>;

struct Body {
    function: Function,
    /// `None` for the main graph.
    name: Option<String>,
    /// The `_Arg` for each capture that must come from the caller. They are not yet in the signature.
    imports: BTreeMap<Capture, (NodeId, DataType)>,
}

impl Body {
    fn reach(&mut self, capture: &Capture, ty: DataType, library: &Library) -> Option<Port> {
        let Self { function, name, imports } = self;
        if capture.function == *name {
            let port = function.body.find_port(&capture.tensor)?;
            return (function.body.port_type(port, library)? == ty).then_some(port);
        }
        name.as_ref()?;
        let arg = || (function.body.add_unique(Node::new(ARG, "_Arg", []).with("T", ty)), ty);
        Some(imports.entry(capture.clone()).or_insert_with(arg).0.out(0))
    }
}

const ARG: &str = "gradient_capture";

struct Binder<'a> {
    library: &'a mut Library,
    stored: &'a BTreeMap<String, StoredGradient>,
    /// Each function that was visited, with its new body if it changed.
    bodies: FxHashMap<FuncRef, Option<Rc<Body>>>,
    copies: FxHashMap<(FuncRef, Passed, bool), FuncRef>,
}

impl Binder<'_> {
    /// Gives whether anything changed.
    fn bind(&mut self, body: &mut Body) -> bool {
        let mut has_changed = false;
        for id in body.function.body.ids() {
            has_changed |= self.pass_down(body, id).is_some();
            has_changed |= self.bind_node(body, id).is_some();
        }
        has_changed
    }

    fn bind_node(&mut self, body: &mut Body, id: NodeId) -> Option<()> {
        let node = &body.function.body[id];
        let stored = self.stored.get(node.gradient_override()?)?;
        node.bound_gradient().ok()?.is_none().then_some(())?;
        let [inputs, outputs] = region::types(node, self.library).ok()?;
        let (function, arity) = (FuncRef::new(&stored.function), inputs.len());
        let gradient = self.library.instantiate(&function).ok()?;
        let taken = gradient.arg_types();
        let captured = taken.strip_prefix(&outputs[..])?;
        let given = stored.targets.iter().map(|&target| inputs.get(target));
        let fits = outputs.len() == arity
            && captured.len() == stored.captures.len()
            && given.len() == gradient.results.len()
            && given.clone().all(|ty| ty.is_some());
        fits.then_some(())?;
        let reach = |(capture, &ty)| body.reach(capture, ty, self.library);
        let captures: Vec<_> =
            stored.captures.iter().zip(captured).map(reach).collect::<Option<_>>()?;

        let graph = &mut body.function.body;
        let mut forward = Node { name: format!("{}/forward", graph[id].name), ..graph[id].clone() };
        let mut bound = Node::new(&graph[id].name, "IdentityN", [])
            .with("T", Attr::list([&outputs[..], &inputs, captured].concat()));
        bound.device.clone_from(&forward.device);
        bound.take_gradient_override(&mut forward);
        let forward = graph.add_unique(forward);
        bound.inputs.extend((0..arity).map(|index| forward.out(index)));
        bound.inputs.extend(graph[forward].inputs.iter().chain(&captures));
        bound.set_bound_gradient(BoundGradient {
            function,
            arity,
            targets: stored.targets.clone(),
        });
        graph[id] = bound;
        Some(())
    }

    /// Has a call, a branch or a loop run the bound copies of its functions.
    fn pass_down(&mut self, body: &mut Body, id: NodeId) -> Option<()> {
        let callees = region::functions(&body.function.body[id], self.library).ok()?;
        let changed: Vec<_> = callees.iter().filter_map(|callee| self.body(callee)).collect();
        (!changed.is_empty()).then_some(())?;
        let imports = changed.iter().flat_map(|callee| &callee.imports);
        let passed: Passed = imports.map(|(capture, &(_, ty))| (capture.clone(), ty)).collect();
        let reach = |(capture, &ty)| body.reach(capture, ty, self.library);
        let ports: Vec<_> = passed.iter().map(reach).collect::<Option<_>>()?;

        let node = &mut body.function.body[id];
        let [mut inputs, mut outputs] = region::types(node, self.library).ok()?;
        let (is_while, op) = (region::is_while(node), node.op.clone());
        let copy = |(index, callee)| self.copy(callee, &passed, is_while && index == 1);
        region::set_functions(node, callees.iter().enumerate().map(copy).collect());
        if passed.is_empty() && node.op == op {
            return Some(());
        }
        node.inputs.extend(ports);
        inputs.extend(passed.values());
        if is_while {
            outputs.extend(passed.values());
            let mut shapes = node.get::<Vec<Shape>>("output_shapes").unwrap_or_default();
            shapes.resize(if shapes.is_empty() { 0 } else { outputs.len() }, Shape::UNKNOWN);
            node.attrs.set("output_shapes", Attr::list(shapes));
        }
        region::set_types(node, &inputs[region::first_operand(node)..], &outputs);
        Some(())
    }

    fn body(&mut self, callee: &region::Callee) -> Option<Rc<Body>> {
        if let Some(known) = self.bodies.get(&callee.reference) {
            return known.clone();
        }
        // This is also the answer for a recursive call.
        self.bodies.insert(callee.reference.clone(), None);
        let (function, name) = ((*callee.function).clone(), callee.reference.name.clone());
        (!self.library.gradients.contains_key(&name)).then_some(())?;
        let mut body = Body { function, name: Some(name), imports: BTreeMap::new() };
        // A gradient that captures what follows its own node would close a cycle.
        let is_bound =
            deeper(|| self.bind(&mut body)) && body.function.body.topological_order().is_ok();
        let body = is_bound.then(|| Rc::new(body));
        self.bodies.insert(callee.reference.clone(), body.clone());
        body
    }

    /// The bound function, which also takes `passed`, and gives them back if it is a loop's body.
    fn copy(&mut self, callee: &region::Callee, passed: &Passed, gives_back: bool) -> FuncRef {
        let key = (callee.reference.clone(), passed.clone(), gives_back);
        let body = self.body(callee);
        if body.is_none() && passed.is_empty() {
            return key.0;
        }
        let copy = self.copies.entry(key).or_insert_with(|| {
            let mut function = body.as_ref().map_or(&*callee.function, |it| &it.function).clone();
            for (capture, &ty) in passed {
                let port = match body.as_ref().and_then(|body| body.imports.get(capture)) {
                    Some(&(arg, _)) => {
                        function.signature.inputs.push(ArgDef::new(&function.body[arg].name, ty));
                        function.args.push(arg);
                        arg.out(0)
                    }
                    None => function.add_arg(ARG, ty),
                };
                if gives_back {
                    function.add_result(port, ty);
                }
            }
            if !passed.is_empty() {
                region::forget_argument_records(&mut function);
            }
            self.library.add_unique(function)
        });
        copy.clone()
    }
}
