//! How a program reaches the session's variables.
//!
//! A handle is a parameter of the entry. A *frozen* variable has no handle: its content, as a
//! constant, travels in the handle's place. That is an assumption, as is a variable's declared
//! shape. A program that breaks one is imported again without it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anabranch_front::{Binding, Guard, Resources};
use anabranch_graph::{DataType, Library, Node};
use anabranch_ir::{Builder, Datum, Effects, Origin, Type, Value, Variable};
use anabranch_tensor::{Result, Shape};
use rustc_hash::FxHashMap;

use super::Source;
use super::callees::{Structure, structure};
use super::plan::Plan;
use crate::context::{ANONYMOUS, resource_name, widest_type};
use crate::{Context, Kernel};

/// A variable that has changed under this many programs is not made a constant again.
const MAX_THAWS: usize = 2;

/// What the session has learnt of a variable.
#[derive(Default)]
struct History {
    thaws: AtomicUsize,
    /// Whether it has been given a shape other than the declared one.
    reshaped: AtomicBool,
}

type Guards = Vec<Box<dyn Guard>>;

/// An assumption about a variable.
struct Assumption {
    variable: Arc<Variable>,
    history: Arc<History>,
    assumed: Assumed,
}

enum Assumed {
    Version(u64),
    Content(Type),
    /// That no program gives it another shape than the declared one.
    Declared,
}

impl Guard for Assumption {
    /// If it does not, later imports are told.
    fn holds(&self) -> bool {
        let version = self.variable.version();
        match &self.assumed {
            Assumed::Content(ty) => self.variable.admits(ty),
            Assumed::Declared => !self.history.reshaped.load(Relaxed),
            Assumed::Version(assumed) => {
                self.history.thaws.fetch_add((version != *assumed).into(), Relaxed);
                version == *assumed
            }
        }
    }
}

/// Whether an op that takes or gives a variable leaves its content alone.
pub(super) fn only_reads(op: &str) -> bool {
    matches!(
        op,
        "VarHandleOp"
            | "Variable"
            | "VariableV2"
            | "Identity"
            | "IdentityN"
            | "RefIdentity"
            | "ReadVariableOp"
            | "_ReadVariablesOp"
            | "ResourceGather"
            | "ResourceGatherNd"
            | "VariableShape"
            | "VarIsInitializedOp"
            | "IsVariableInitialized"
            | "DisableCopyOnRead"
    )
}

/// A node that declares each variable that the plans reach.
pub(super) fn declared(plans: &[Plan], library: &Library) -> Result<BTreeMap<String, Node>> {
    let is_anonymous = |node: &Node| node.get::<&[u8]>("shared_name") == Ok(ANONYMOUS);
    // In a function, an anonymous handle makes a new variable each time it runs.
    let inner = plans[1..].iter().flat_map(Plan::nodes).filter(|node| !is_anonymous(node));
    let nodes = inner.chain(plans[0].nodes());
    let variables = nodes.filter(|node| structure(node, library) == Some(Structure::Variable));
    variables.map(|node| Ok((resource_name(node)?, node.clone()))).collect()
}

/// The variables that the entry itself does not plainly write. The dataflow executor and datasets
/// find their variables at run time, so with them in play there are none.
pub(super) fn freezable(source: &Source) -> BTreeSet<String> {
    let is = |node: &Node, kind| structure(node, &source.library) == Some(kind);
    let is_opaque = |node: &Node| is(node, Structure::Dataflow) || is(node, Structure::Dataset);
    let has_opaque = || source.plans.iter().flat_map(Plan::nodes).any(is_opaque);
    if source.is_spread || source.variables.is_empty() || has_opaque() {
        return BTreeSet::new();
    }
    let mut names: BTreeSet<_> = source.variables.keys().cloned().collect();
    let graph = &source.main().body;
    for node in graph.nodes() {
        let writes = structure(node, &source.library).is_none() && !only_reads(&node.op);
        let operands =
            source.library.signature(&node.op).filter(|_| writes).map_or(&[][..], |op| &op.inputs);
        let is_handle = |arg: &&anabranch_graph::ArgDef| {
            arg.is_ref || arg.ty == anabranch_graph::ArgType::Fixed(DataType::RESOURCE)
        };
        for (_, port) in operands.iter().take_while(is_handle).zip(&node.inputs) {
            if is(&graph[port.node], Structure::Variable) {
                resource_name(&graph[port.node]).map(|name| names.remove(&name)).ok();
            }
        }
    }
    names
}

/// The variables of one attempt at a program.
#[derive(Default)]
pub(super) struct Variables {
    /// Each variable's parameter or constant.
    handles: FxHashMap<String, Value>,
    histories: FxHashMap<Value, Arc<History>>,
    /// The device that each variable names, if it names one.
    devices: FxHashMap<Value, String>,
    parameters: Vec<(String, Arc<History>)>,
    any_frozen: bool,
    /// The values in the place of handles that something wanted to write through.
    written: BTreeSet<Value>,
    thaw_all: bool,
    reshaped: bool,
}

impl Variables {
    /// Makes constants of those in `frozen` that can be, and gives the rest, with their types.
    pub fn bind(
        &mut self,
        b: &mut Builder,
        source: &Source,
        resources: &Resources,
        frozen: &BTreeSet<String>,
    ) -> Result<(Vec<(Binding, Type)>, Guards)> {
        let (mut bindings, mut guards) = (vec![], Guards::new());
        for (name, node) in &source.variables {
            let variable = resources.variable(name);
            let history = resources.get_or_make(name, History::default);
            let assumed = match variable.snapshot() {
                (Some(Datum::Tensor(content)), version)
                    if frozen.contains(name) && history.thaws.load(Relaxed) < MAX_THAWS =>
                {
                    self.handles.insert(name.clone(), b.constant(content));
                    self.any_frozen = true;
                    Assumed::Version(version)
                }
                (content, _) => {
                    let content = content.filter(|_| !source.is_spread);
                    let mut ty = declared_type(node).map_err(|error| error.at(&node.name))?;
                    if history.reshaped.load(Relaxed) || content.is_some_and(|c| !c.fits(&ty)) {
                        ty = widest_type(node.get("dtype")?);
                    }
                    let origin = Some(Origin::new(&node.name, &node.device, &Origin::default()));
                    let binding = Binding { datum: Datum::Variable(variable.clone()), origin };
                    bindings.push((binding, Type::Variable(ty.clone().into())));
                    self.parameters.push((name.clone(), history.clone()));
                    let is_declared = source.is_spread && ty.rank().is_some();
                    if is_declared { Assumed::Declared } else { Assumed::Content(ty) }
                }
            };
            let guard = Assumption { variable, history, assumed };
            if !matches!(&guard.assumed, Assumed::Content(ty) if ty.rank().is_none()) {
                guards.push(Box::new(guard));
            }
        }
        Ok((bindings, guards))
    }

    /// Takes the entry's parameters for the variables that [`bind`](Self::bind) gave.
    pub fn receive(&mut self, source: &Source, handles: &[Value]) {
        for ((name, history), &handle) in self.parameters.drain(..).zip(handles) {
            self.handles.insert(name, handle);
            self.histories.insert(handle, history);
        }
        let placed = source.variables.iter().filter(|(_, node)| !node.device.is_empty());
        self.devices =
            placed.map(|(name, node)| (self.handles[name], node.device.clone())).collect();
    }

    /// The device of the first variable that an op takes as a handle, since the op runs there.
    pub fn device_among(&self, types: &[DataType], inputs: &[Value]) -> Option<&str> {
        let is_handle = |(_, ty): &(_, &DataType)| ty.is_ref() || **ty == DataType::RESOURCE;
        let (handle, _) = inputs.iter().zip(types).find(is_handle)?;
        self.devices.get(handle).map(String::as_str)
    }

    /// The output of a node that declares a variable.
    pub fn handle(&self, b: &mut Builder, node: &Node, resources: &Resources) -> Result<Value> {
        let name = resource_name(node)?;
        let (kernel, ty) = match self.handles.get(&name) {
            Some(&handle) if b.in_scope(handle) => return Ok(handle),
            // A function that is not inlined cannot see the entry's parameters.
            Some(&handle) => (constant_handle(resources.variable(&name)), b.ty(handle).clone()),
            None => (fresh_handle(&node.name), Type::Variable(declared_type(node)?.into())),
        };
        kernel.types([ty]).single(&mut Context::new(b, node, &[], resources, ""))
    }

    /// Looks at an op that is about to be translated for what it breaks. A frozen operand that it
    /// would write is replaced, so that this attempt can go on to find the others.
    pub fn note_use(
        &mut self,
        b: &mut Builder,
        node: &Node,
        types: &[DataType],
        inputs: &mut [Value],
    ) -> Result<()> {
        for (input, ty) in inputs.iter_mut().zip(types).filter(|_| self.any_frozen) {
            match b.ty(*input).clone() {
                _ if !ty.is_ref() && *ty != DataType::RESOURCE => {}
                content @ Type::Tensor(..) if !only_reads(&node.op) => {
                    self.written.insert(*input);
                    *input = stand_in(b, &content)?;
                }
                // It may be a frozen variable on one path and a handle on another.
                Type::Any => self.thaw_all |= crate::families::variables::takes_variable(&node.op),
                _ => {}
            }
        }
        let unchecked = || node.get::<bool>("validate_shape") == Ok(false);
        if let ("Assign" | "AssignVariableOp", &[handle, value]) = (&*node.op, &*inputs)
            && let Some(history) = self.histories.get(&handle)
            && let (content, given) = (b.ty(handle).tangent(), b.ty(value))
            && content.rank().is_some()
            && !given.is_within(&content)
            && unchecked()
            && (node.op == "Assign" || given.meet(&content) == Type::Never)
        {
            history.reshaped.store(true, Relaxed);
            self.reshaped = true;
        }
        Ok(())
    }

    /// Whether the program must be imported again. Takes what it writes out of `frozen`.
    pub fn revise(&self, frozen: &mut BTreeSet<String>) -> bool {
        let traced = |value: &Value| self.handles.values().any(|handle| handle == value);
        if self.thaw_all || !self.written.iter().all(traced) {
            frozen.clear();
        }
        frozen.retain(|name| self.handles.get(name).is_none_or(|v| !self.written.contains(v)));
        self.thaw_all || self.reshaped || !self.written.is_empty()
    }
}

fn declared_type(node: &Node) -> Result<Type> {
    let shape: Shape = node.get("shape")?;
    // The first version of the op wrote an unknown shape as a scalar's.
    let shape =
        if node.op == "Variable" && shape.rank() == Some(0) { Shape::UNKNOWN } else { shape };
    Ok(node.get::<DataType>("dtype")?.dtype().map_or(Type::Any, |dtype| Type::Tensor(dtype, shape)))
}

fn constant_handle(variable: Arc<Variable>) -> Kernel {
    Kernel::general(Effects::NONE, move |_, _| Ok(vec![Datum::Variable(variable.clone())]))
}

/// Makes a new variable each time it runs.
pub(crate) fn fresh_handle(name: &str) -> Kernel {
    let name = name.to_owned();
    Kernel::general(Effects::READS, move |_, _| {
        Ok(vec![Datum::Variable(Variable::new(&name, None).into())])
    })
}

/// A handle to a variable that nobody reads.
pub(super) fn stand_in(b: &mut Builder, content: &Type) -> Result<Value> {
    let node = Node::new("unused", "VarHandleOp", [])
        .with("dtype", content.dtype().map_or(DataType::VARIANT, DataType::from))
        .with("shape", content.shape().cloned().unwrap_or_default());
    let kernel = constant_handle(Variable::new("unused", None).into());
    kernel.types([Type::Variable(content.clone().into())]).single(&mut Context::new(
        b,
        &node,
        &[],
        &Resources::default(),
        "",
    ))
}
