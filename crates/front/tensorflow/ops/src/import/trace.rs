//! Walking a plan: each node's operands are gathered and its translation is added to the program.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_front::{Imported, Resources};
use anabranch_graph::{DataType, Node, Port};
use anabranch_ir::{Builder, Env, Host, Origin, Prim, Type, Value, Values, deeper};
use anabranch_tensor::{Bytes, Result, Tensor, ensure, merge_devices};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::Source;
use super::callees::{Structure, structure};
use super::calls::Instances;
use super::plan::{PlanId, Step, is_from_dataflow};
use super::variables::Variables;
use crate::Context;
use crate::dataflow::{Dataflow, Single};
use crate::families::{datasets, xla};

pub(super) struct Importer<'a> {
    pub source: &'a Source,
    pub resources: &'a Resources,
    pub variables: Variables,
    pub instances: Instances,
    /// The names of the calls, branches and loops around the current node.
    pub scope: String,
    /// The name of the branch or loop whose body is being traced, unless a call lies between.
    owner: Option<&'a str>,
    /// How many functions are being traced within the current function of the program.
    pub depth: usize,
    /// The types on which each loop's carries settled when it was last traced.
    pub hints: FxHashMap<String, Vec<Type>>,
    /// Stands for a value that was pruned, or that an untaken branch gives and nobody reads.
    undefined: Option<Value>,
}

impl<'a> Importer<'a> {
    pub fn new(source: &'a Source, resources: &'a Resources, scope: &str) -> Self {
        Self {
            source,
            resources,
            variables: Variables::default(),
            instances: Instances::default(),
            scope: scope.into(),
            owner: None,
            depth: 0,
            hints: FxHashMap::default(),
            undefined: None,
        }
    }

    pub fn program(&mut self, args: &[Type], frozen: &BTreeSet<String>) -> Result<Imported> {
        let main = self.source.main();
        ensure!(args.len() == main.args.len(), "{} arguments are needed", main.args.len());
        let mut b = anabranch_interp::builder();
        let (bound, guards) = self.variables.bind(&mut b, self.source, self.resources, frozen)?;
        let (bindings, types): (Vec<_>, Vec<_>) = bound.into_iter().unzip();
        let params = [args, &types].concat();
        let program = b.program(&params, main.results.len(), |b, params| {
            let (args, handles) = params.split_at(args.len());
            self.variables.receive(self.source, handles);
            self.trace(b, 0, args)
        })?;
        Ok(Imported { program, bindings, guards })
    }

    pub fn undefined(&mut self, b: &mut Builder) -> Value {
        *self.undefined.get_or_insert_with(|| b.constant(Tensor::scalar(b"undefined".to_vec())))
    }

    pub fn is_undefined(&self, value: Value) -> bool {
        self.undefined == Some(value)
    }

    /// Adds the body of a function to the current region, and gives its results.
    pub fn trace(&mut self, b: &mut Builder, plan: PlanId, args: &[Value]) -> Result<Values> {
        let caller = b.origin().clone();
        self.depth += 1;
        let results = deeper(|| self.trace_steps(b, plan, args, &caller));
        self.depth -= 1;
        b.set_origin(caller);
        results
    }

    fn trace_steps(
        &mut self,
        b: &mut Builder,
        plan: PlanId,
        args: &[Value],
        caller: &Origin,
    ) -> Result<Values> {
        let plan = &self.source.plans[plan];
        let (function, undefined) = (&*plan.function, self.undefined(b));
        let graph = &function.body;
        let owner = self.owner.filter(|_| !is_from_dataflow(&function.attrs));
        let mut outputs = vec![Values::new(); graph.len()];
        let fetch = |outputs: &[Values], port: &Port| {
            outputs[port.node.index()].get(port.index).copied().unwrap_or(undefined)
        };
        let watch =
            |this: &mut Self, b: &mut Builder, id: anabranch_graph::NodeId, values: &mut Values| {
                for (index, value) in values.iter_mut().enumerate() {
                    if plan.watched.contains(&id.out(index)) {
                        let ty = graph.port_type(id.out(index), &this.source.library);
                        *value = ty.map_or(Ok(*value), |ty| this.coerce(b, *value, ty))?;
                        *value = b.prim(Prim::Watch, &[*value])?;
                    }
                }
                Result::<()>::Ok(())
            };
        ensure!(
            args.len() == function.args.len(),
            "'{}' takes {} inputs",
            function.name(),
            function.args.len()
        );
        for ((&id, &arg), ty) in function.args.iter().zip(args).zip(function.arg_types()) {
            let mut values = smallvec![self.read_unless_handle(b, arg, ty)?];
            watch(self, b, id, &mut values)?;
            outputs[id.index()] = values;
        }
        for step in &plan.steps {
            let node = &graph[step.node];
            let inputs: Values = node.inputs.iter().map(|port| fetch(&outputs, port)).collect();
            let device = merge_devices(&node.device, caller.device().unwrap_or_default());
            b.set_origin(Origin::new(qualified(&node.name, owner), device, caller));
            let mut values = self.node(b, node, step, inputs.clone())?;
            if self.source.adds_gradient && !graph.is_stock_custom_gradient(node) {
                let own = self.with_own_gradient(b, node, step, &inputs, values);
                values = own.map_err(|error| b.origin().blame(error))?;
            }
            watch(self, b, step.node, &mut values)?;
            if step.keep {
                self.keep(b, node, &values)?;
            }
            outputs[step.node.index()] = values;
        }
        let results = function.results.iter().zip(function.result_types()).zip(&plan.wanted);
        let is_entry = std::ptr::eq(plan, &self.source.plans[0]);
        let result = |((port, ty), &wanted): ((&Port, DataType), &bool)| {
            let value = if wanted { fetch(&outputs, port) } else { undefined };
            if matches!(b.ty(value), Type::Variable(_)) {
                b.set_origin(Origin::new(&graph[port.node].name, "", caller));
            }
            self.read_unless_handle(b, value, if is_entry { ty.base() } else { ty })
        };
        results.map(result).collect()
    }

    /// Makes sure that a node runs, and so may fail, although its outputs are unused.
    fn keep(&mut self, b: &mut Builder, node: &Node, outputs: &[Value]) -> Result<()> {
        let kept: Values = match node.op.as_str() {
            // Its input is kept instead, but for the read of a reference, which happens here.
            "Identity" => match self.read_unless_handle(b, outputs[0], node.get("T")?)? {
                same if same == outputs[0] => return Ok(()),
                content => smallvec![content],
            },
            _ => outputs.iter().copied().filter(|&v| b.definition(v).is_some()).collect(),
        };
        b.emit(Prim::Keep, &kept).map(drop)
    }

    fn node(
        &mut self,
        b: &mut Builder,
        node: &'a Node,
        step: &Step,
        inputs: Values,
    ) -> Result<Values> {
        let Some(structure) = structure(node, &self.source.library) else {
            return self.ordinary(b, node, inputs);
        };
        let outer = self.scope.len();
        self.scope.extend([&node.name, "/"]);
        let is_control = matches!(structure, Structure::If | Structure::Case | Structure::While);
        let owner = std::mem::replace(&mut self.owner, is_control.then_some(&node.name));
        let results = self.structural(b, structure, node, step, inputs);
        self.owner = owner;
        self.scope.truncate(outer);
        results.map_err(|error| b.origin().blame(error))
    }

    fn structural(
        &mut self,
        b: &mut Builder,
        structure: Structure,
        node: &Node,
        step: &Step,
        mut inputs: Values,
    ) -> Result<Values> {
        // Reads of references happen now, not whenever a callee gets round to them.
        if inputs.iter().any(|&input| matches!(b.ty(input), Type::Variable(_))) {
            for (input, ty) in inputs.iter_mut().zip(self.input_types(node)?) {
                *input = self.read_unless_handle(b, *input, ty)?;
            }
        }
        match structure {
            Structure::If | Structure::Case => self.choice(b, structure, node, step, &inputs),
            Structure::While => self.while_loop(b, node, step, &inputs),
            Structure::For => self.for_loop(b, step, &inputs),
            Structure::Call if node.op == "RemoteCall" => {
                let target = inputs.first().and_then(|&target| b.as_constant(target));
                if let Some(Ok(device)) = target.map(Tensor::item::<Bytes>) {
                    b.set_origin(b.origin().clone().on(String::from_utf8_lossy(&device)));
                }
                self.call_with_gradient(b, step, inputs.get(1..).unwrap_or_default())
            }
            Structure::Call => self.call_with_gradient(b, step, &inputs),
            Structure::SymbolicGradient => self.symbolic_gradient(b, node, step, &inputs),
            Structure::Gradient => super::gradient::gradient(b, node, &inputs),
            Structure::Dataflow => {
                let executor =
                    Dataflow::new(node, &self.source.library, self.resources, &self.scope)?;
                b.emit(Prim::Host(Host::new(executor)), &inputs)
            }
            Structure::Dataset => {
                let function = self.source.plans[step.callees[0]].function.clone();
                let single = Single::of(function, &self.source.library)?;
                let (resources, scope) = (self.resources.clone(), self.scope.clone());
                let run = move |args, env: &Env| single.run(args, &resources, &scope, env);
                let mut cx = Context::new(b, node, &inputs, self.resources, &self.scope);
                datasets::translate(&mut cx, Arc::new(run))
            }
            Structure::Xla => {
                let functions =
                    step.callees.iter().map(|&id| self.source.plans[id].function.clone());
                let mut cx = Context::new(b, node, &inputs, self.resources, &self.scope);
                xla::translate(&mut cx, &Vec::from_iter(functions), &self.source.library)
            }
            Structure::Variable => Ok(smallvec![self.variables.handle(b, node, self.resources)?]),
            Structure::Undefined => Ok(smallvec![self.undefined(b)]),
        }
    }

    /// Translates a node that holds no function.
    pub fn ordinary(&mut self, b: &mut Builder, node: &Node, mut inputs: Values) -> Result<Values> {
        // As in TensorFlow, the identity of a reference shares the variable's storage.
        if !matches!(&*node.op, "Identity" | "RefIdentity") {
            let types = self.input_types(node).map_err(|error| b.run_time_error(error))?;
            for (input, &ty) in inputs.iter_mut().zip(&types) {
                *input = self.coerce(b, *input, ty)?;
            }
            if let Some(device) = self.variables.device_among(&types, &inputs) {
                b.set_origin(b.origin().clone().on(device));
            }
            self.variables.note_use(b, node, &types, &mut inputs)?;
        }
        let results = Context::new(b, node, &inputs, self.resources, &self.scope).translate();
        results.map_err(|error| b.run_time_error(error))
    }

    pub fn input_types(&self, node: &Node) -> Result<Vec<DataType>> {
        let signature = self.source.library.signature(&node.op);
        signature.map_or(Ok(vec![]), |signature| signature.input_types(&node.attrs))
    }

    /// `value` as an operand of type `ty`.
    pub fn coerce(&mut self, b: &mut Builder, value: Value, ty: DataType) -> Result<Value> {
        match ty.dtype() {
            _ if !self.is_undefined(value) => self.read_unless_handle(b, value, ty),
            Some(dtype) => Ok(b.constant(Tensor::zeros(dtype, &[])?)),
            None => super::control::filler(b, &Type::list(Type::Never, None)),
        }
    }

    /// A reference is read where it meets an edge that is neither a reference nor a resource.
    pub fn read_unless_handle(&self, b: &mut Builder, value: Value, ty: DataType) -> Result<Value> {
        let is_handle = ty.is_ref() || ty == DataType::RESOURCE;
        match ty.dtype() {
            Some(dtype) if !is_handle && matches!(b.ty(value), Type::Variable(_)) => {
                let content = b.prim(Prim::Read, &[value])?;
                b.refine(content, &crate::context::widest_type(dtype.into()))
            }
            _ => Ok(value),
        }
    }
}

/// The name that a node of a branch or a loop would have in the graph around it.
fn qualified(name: &str, owner: Option<&str>) -> String {
    let Some(owner) = owner else { return name.into() };
    let own_scope = owner.rsplit('/').next().unwrap_or(owner);
    let within = |scope: &str| name.strip_prefix(scope)?.strip_prefix('/');
    format!("{owner}/{}", within(owner).or(within(own_scope)).unwrap_or(name))
}
