//! Ops that run as plain Rust functions, for what the primitives cannot express.
//!
//! ```text
//! op("StringLength", |cx| {
//!     let shape = cx.shape(cx.input(0)?);
//!     Kernel::pure(|args| Ok(vec![lengths(&args[0])?])).shapes([shape]).single(cx)
//! })
//! ```
//!
//! The function captures whatever attrs and [state](Context::state) it needs.

use std::any::Any;
use std::sync::Arc;

use anabranch_front::deferred::check_results;
use anabranch_graph::Node;
use anabranch_ir::{Builder, Datum, Effects, Env, Host, HostOp, Prim, Type, Value, Values};
use anabranch_ir::{Operand, infer};
use anabranch_tensor::{Result, Shape, Tensor, bail, err};

use crate::Context;

type Run = dyn Fn(&[Datum], &Env) -> Result<Vec<Datum>> + Send + Sync;

/// Gives the cotangent of each input, or `None` for zero. Inputs past the end get none.
type Rule = fn(&mut Builder, Pullback) -> Result<Vec<Option<Value>>>;

/// What the rule for a kernel's derivative is given. The rule must be linear in `cotangents`.
#[derive(Clone, Copy)]
pub struct Pullback<'a> {
    pub node: &'a Node,
    pub inputs: &'a [Value],
    pub outputs: &'a [Value],
    /// One for each output, `None` standing for zero. At least one is given.
    pub cotangents: &'a [Option<Value>],
}

/// A function that computes all the outputs of a node from all its inputs.
#[must_use]
pub struct Kernel {
    run: Box<Run>,
    effects: Effects,
    shapes: Vec<Shape>,
    types: Vec<Type>,
    pullback: Option<Rule>,
}

impl Kernel {
    /// A function of tensors that has no effect but to fail.
    pub fn pure(run: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static) -> Self {
        Self::general(Effects::MAY_FAIL, move |args, _| {
            Ok(run(&tensors(args)?)?.into_iter().map(Datum::Tensor).collect())
        })
    }

    /// A function that may take and give handles. What it stores must be `detached` first.
    pub fn general(
        effects: Effects,
        run: impl Fn(&[Datum], &Env) -> Result<Vec<Datum>> + Send + Sync + 'static,
    ) -> Self {
        Self { run: Box::new(run), effects, shapes: vec![], types: vec![], pullback: None }
    }

    /// Gives a handle to `resource`, which other kernels open with [`Kernel::open`].
    pub fn handle<T: Any + Send + Sync>(resource: Arc<T>) -> Self {
        Self::general(Effects::NONE, move |_, _| Ok(vec![Datum::Opaque(resource.clone())]))
    }

    /// What a handle refers to. `kind` names it in the error: "a table".
    pub fn open<'a, T: Any>(handle: &'a Datum, kind: &str) -> Result<&'a T> {
        let resource = if let Datum::Opaque(any) = handle { any.downcast_ref() } else { None };
        resource.ok_or_else(|| err!("expected a handle to {kind}, got {}", handle.ty()))
    }

    /// The node whose kernel gave `handle`, if that is in sight.
    pub fn maker(builder: &Builder, handle: Value) -> Option<&Node> {
        let (Prim::Host(host), _) = builder.producer(handle)? else { return None };
        host.downcast().map(KernelOp::node)
    }

    /// Adds effects, such as `WRITES` for a function that changes its state.
    pub fn effects(self, effects: Effects) -> Self {
        Self { effects: self.effects | effects, ..self }
    }

    /// What is known of the shapes of the first outputs. Their dtypes come from the signature.
    pub fn shapes(self, shapes: impl IntoIterator<Item = Shape>) -> Self {
        Self { shapes: shapes.into_iter().collect(), ..self }
    }

    /// The types of the first outputs, where the signature says only "variant" or "resource".
    pub fn types(self, types: impl IntoIterator<Item = Type>) -> Self {
        Self { types: types.into_iter().collect(), ..self }
    }

    pub fn pullback(self, rule: Rule) -> Self {
        Self { pullback: Some(rule), ..self }
    }

    /// Adds a call on the node's inputs.
    pub fn emit(self, cx: &mut Context) -> Result<Values> {
        let (mut types, inputs) = (cx.shaped_outputs(&self.shapes)?, cx.all_inputs());
        types.iter_mut().zip(&self.types).for_each(|(ty, given)| ty.clone_from(given));
        let op = KernelOp { node: cx.node().clone(), kernel: self, types };
        cx.emit(Prim::Host(Host::new(op)), inputs)
    }

    /// [`emit`](Self::emit), for an op with one output.
    pub fn single(self, cx: &mut Context) -> Result<Value> {
        self.emit(cx)?.first().copied().ok_or_else(|| err!(Internal, "the op has no output"))
    }
}

/// The tensors among `args`, which must be all of them.
pub(crate) fn tensors(args: &[Datum]) -> Result<Vec<Tensor>> {
    args.iter().map(|arg| arg.tensor().cloned()).collect()
}

/// The one result of a primitive, for a kernel that needs it along the way.
pub(crate) fn evaluate(prim: &Prim, args: &[Tensor]) -> Result<Tensor> {
    let types: Vec<_> = args.iter().map(Type::of).collect();
    let operands: Vec<_> =
        types.iter().zip(args).map(|(ty, arg)| Operand::new(ty, Some(arg))).collect();
    let (args, types) =
        (args.iter().cloned().map(Datum::from).collect(), infer(prim, &operands)?.0);
    anabranch_interp::eval(prim, args, &types, &Env::default())?.swap_remove(0).into_tensor()
}

/// A [`Kernel`] as an instruction, whose operands and results are those of its node.
pub struct KernelOp {
    node: Node,
    kernel: Kernel,
    types: Vec<Type>,
}

impl KernelOp {
    /// The node to write when the program is exported. Its edges mean nothing any more.
    pub fn node(&self) -> &Node {
        &self.node
    }
}

impl HostOp for KernelOp {
    #[allow(clippy::misnamed_getters, reason = "a host op is named after its op, not its node")]
    fn name(&self) -> &str {
        &self.node.op
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.types.clone())
    }

    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        let results = (self.kernel.run)(args, env)?;
        check_results(&results, &self.types)?;
        Ok(results)
    }

    fn effects(&self) -> Effects {
        self.kernel.effects
    }

    fn pullback(
        &self,
        builder: &mut Builder,
        inputs: &[Value],
        outputs: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        let mut given = match self.kernel.pullback {
            _ if cotangents.iter().all(Option::is_none) => vec![],
            Some(rule) => {
                rule(builder, Pullback { node: &self.node, inputs, outputs, cotangents })?
            }
            None => bail!(NotFound, "{} has no derivative", self.node.op),
        };
        given.resize(inputs.len(), None);
        Ok(given)
    }
}
