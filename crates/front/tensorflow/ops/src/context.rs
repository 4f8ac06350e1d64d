//! What a translation is given: the builder, the node's attrs, and the values of its inputs.
//!
//! A translation handles only known ranks, and constant axes, permutations and paddings. It asks
//! for them with the `known_*` methods and passes their errors on; where the answer is not known
//! until run time, the node is translated then instead. So it must ask before it adds an effect.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anabranch_files::Access;
use anabranch_front::Resources;
use anabranch_front::deferred::Attempt;
use anabranch_graph::{ArgType, Attr, DataType, FromAttr, Node, Signature, op_signature};
use anabranch_ir::{Builder, Effects, Host, Prim, Type, Value, Values};
use anabranch_tensor::{Relevance, Result, Shape, bail, ensure, err};
use smallvec::smallvec;

use crate::deferred::{Deferred, Recipe};
use crate::families::variants;
use crate::registry::{self, Translation};

/// Dereferences to the builder.
pub struct Context<'a> {
    builder: &'a mut Builder,
    node: &'a Node,
    inputs: &'a [Value],
    resources: &'a Resources,
    /// The calls that lead to the node, which with its name identify its state.
    scope: &'a str,
    /// What is known of the outputs' shapes even if the node must wait for run time.
    promised: Vec<Shape>,
}

impl Deref for Context<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Context<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl<'a> Context<'a> {
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// An attr, or the op's default for it.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.get(name)
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.inputs.get(index).copied().ok_or_else(|| err!("input {index} is missing"))
    }

    /// The first `N` inputs: `let [x, y] = cx.inputs()?`.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        self.inputs.first_chunk().copied().ok_or_else(|| err!("{N} inputs are needed"))
    }

    pub fn all_inputs(&self) -> &'a [Value] {
        self.inputs
    }

    /// What is known of a tensor's shape, which may be nothing.
    pub fn shape(&self, x: Value) -> Shape {
        self.ty(x).shape().cloned().unwrap_or_default()
    }

    /// Says what the outputs' shapes will be, so that they stay known if a later question has to
    /// wait for run time.
    pub fn promise(&mut self, shapes: impl IntoIterator<Item = Shape>) {
        self.promised = shapes.into_iter().collect();
    }

    pub(crate) fn resources(&self) -> &'a Resources {
        self.resources
    }

    pub(crate) fn scope(&self) -> &'a str {
        self.scope
    }

    /// State that this node keeps for the whole session.
    pub fn state<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        self.resources.get_or_make(&format!("{}{}", self.scope, self.node.name), make)
    }

    /// State that nodes share by their attrs `container` and `shared_name`, or else this node's.
    pub fn shared<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Result<Arc<T>> {
        Ok(self.resources.get_or_make(&self.shared_name()?, make))
    }

    /// The name of that state. A node's own name is unique only within its function.
    pub(crate) fn shared_name(&self) -> Result<String> {
        let given = self.node.get_opt::<&[u8]>("shared_name")?.unwrap_or_default();
        let by_node = given.is_empty() && self.node.get_opt("use_node_name_sharing")? == Some(true);
        match given {
            b"" | ANONYMOUS if !by_node => Ok(format!("_private/{}{}", self.scope, self.node.name)),
            _ => resource_name(self.node),
        }
    }

    /// The only way for an op to reach a file.
    pub fn files(&self) -> Access {
        self.resources.files().asked_by(&self.node.op)
    }

    /// The type of each output by the op's signature, with no shapes.
    pub fn output_types(&self) -> Result<Vec<Type>> {
        let Some(signature) = op_signature(&self.node.op) else {
            bail!(Internal, "{} has no signature", self.node.op)
        };
        Ok(signature.output_types(&self.node.attrs)?.into_iter().map(widest_type).collect())
    }

    pub(crate) fn new(
        builder: &'a mut Builder,
        node: &'a Node,
        inputs: &'a [Value],
        resources: &'a Resources,
        scope: &'a str,
    ) -> Self {
        Self { builder, node, inputs, resources, scope, promised: vec![] }
    }

    /// Adds the node's translation, or else a host op that translates it at run time.
    pub(crate) fn translate(&mut self) -> Result<Values> {
        if let Attempt::Done(results) = self.attempt()? {
            return Ok(results);
        }
        let mut types = self.shaped_outputs(&self.promised)?;
        let signature = op_signature(&self.node.op);
        if signature.is_some_and(|op| op.outputs.iter().any(|arg| arg.is_ref)) {
            // An op on a reference gives it back.
            types.fill(self.ty(self.input(0)?).clone());
        }
        let stateful =
            signature.is_some_and(|op| op.is_stateful || op.inputs.iter().any(|arg| arg.is_ref));
        let effects = if stateful { Effects::ALL } else { Effects::MAY_FAIL };
        let (node, resources, scope) =
            (self.node.clone(), self.resources.clone(), self.scope.into());
        let deferred = Deferred::new(Recipe { node, resources, scope }, types, effects);
        self.builder.emit(Prim::Host(Host::new(deferred)), self.inputs)
    }

    /// The outputs' types, the first of them with these shapes.
    pub(crate) fn shaped_outputs(&self, shapes: &[Shape]) -> Result<Vec<Type>> {
        let mut types = self.output_types()?;
        for (ty, known) in types.iter_mut().zip(shapes) {
            if let Type::Tensor(_, shape) = ty {
                shape.clone_from(known);
            }
        }
        Ok(types)
    }

    pub(crate) fn attempt(&mut self) -> Result<Attempt> {
        self.run_translation().map(Attempt::Done).or_else(|error| {
            let Relevance::Premature { value } = error.relevance() else { return Err(error) };
            let input = self.inputs.iter().position(|input| Some(input.index()) == value);
            Ok(Attempt::Waiting { input })
        })
    }

    fn run_translation(&mut self) -> Result<Values> {
        let Some(op) = registry::find(&self.node.op) else {
            bail!(NotFound, "op {} is not supported", self.node.op)
        };
        // A dtype that TensorFlow lacks does no harm, but an unknown word would be read as another.
        op_signature(op.name).map_or(Ok(()), |it| it.check_words(&self.node.attrs))?;
        op_signature(op.name).map_or(Ok(()), |it| refuse_float8_arithmetic(it, self.node))?;
        let is_tensor = |&input: &Value| self.ty(input).dtype().is_some();
        if !self.inputs.iter().all(is_tensor)
            && let Some(results) = variants::moved(self)?
        {
            return Ok(results);
        }
        match op.translation {
            Translation::Single(translate) => Ok(smallvec![translate(self)?]),
            Translation::Multiple(translate) => translate(self),
            Translation::Formula(formula) => formula.translate(self),
            Translation::Structural(_) => bail!(Unimplemented, "{} cannot be used here", op.name),
        }
    }
}

/// A float8 is held as its byte, which an op that computes would take for an integer. Such ops
/// restrict their types, as those that only move elements do not.
fn refuse_float8_arithmetic(signature: &Signature, node: &Node) -> Result<()> {
    let compares = matches!(&*node.op, "Equal" | "NotEqual");
    let restricted = signature.attrs.iter().filter(|attr| compares || !attr.allowed.is_empty());
    for attr in restricted.filter(|_| node.op != "Bitcast") {
        if let Some(&Attr::Type(ty)) = node.attrs.get(&attr.name) {
            ensure!(!ty.is_float8(), Unimplemented, "{} does not take {ty}", node.op);
        }
    }
    Ok(())
}

/// Eager TensorFlow's `shared_name` for a resource that is shared with nothing.
pub(crate) const ANONYMOUS: &[u8] = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// The name under which a node's resource is shared.
pub fn resource_name(node: &Node) -> Result<String> {
    let text = |name| node.get_opt::<&[u8]>(name).map(Option::unwrap_or_default);
    let name = Some(text("shared_name")?).filter(|name| !name.is_empty() && *name != ANONYMOUS);
    let name = String::from_utf8_lossy(name.unwrap_or(node.name.as_bytes()));
    Ok(match text("container")? {
        b"" | b"localhost" => name.into(),
        container => format!("{}/{name}", String::from_utf8_lossy(container)),
    })
}

/// The type of everything that can travel along an edge of this type.
pub(crate) fn widest_type(ty: DataType) -> Type {
    match ty.dtype() {
        Some(dtype) if !ty.is_ref() => Type::Tensor(dtype, Shape::UNKNOWN),
        _ => Type::Any,
    }
}

/// Adds a stateless TensorFlow op, for a translation or a pullback that is written in terms of
/// another: `apply(b, "Digamma", [], &[x])`. Attrs that give the inputs' types may be left out.
pub fn apply<'n>(
    builder: &mut Builder,
    op: &str,
    attrs: impl IntoIterator<Item = (&'n str, Attr)>,
    inputs: &[Value],
) -> Result<Values> {
    let mut node = Node::new(builder.origin().name().unwrap_or(op), op, []);
    node.attrs = attrs.into_iter().collect();
    let signature = op_signature(op).ok_or_else(|| err!(Internal, "{op} has no signature"))?;
    let mut position = 0;
    for arg in &signature.inputs {
        ensure!(position <= inputs.len(), Internal, "{op} is given too few inputs");
        let dtype = inputs.get(position).and_then(|&input| builder.ty(input).dtype());
        let len = signature.arg_len(arg, &node.attrs)?;
        if let (ArgType::Attr(name), Some(dtype), 1..) = (&arg.ty, dtype, len) {
            node.attrs.set(name, dtype);
        }
        position += len;
    }
    Context::new(builder, &node, inputs, &Resources::default(), "").translate()
}
