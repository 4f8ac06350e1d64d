//! Adding gradients to a model.
//!
//! One node stands for the request. A session differentiates it once it knows the shapes of its
//! feeds; saving or rewriting the model first turns it into ops that TensorFlow has.

use std::borrow::Cow;

use anabranch_graph::{Attr, DataType, Module, Node, Port};
use anabranch_ops::{GRADIENT_OP, check_gradient, export_gradients};
use anabranch_tensor::{DType, Result, ensure, err};

use crate::Model;
use crate::session::names;

/// The settings of [`Model::add_gradients_with`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct GradientOptions {
    seeds: Vec<String>,
    checkpoints: Option<usize>,
}

impl GradientOptions {
    /// Names a tensor for each of `ys`, which weights its elements in the sum. The default is ones.
    pub fn seeds(self, seeds: &[&str]) -> Self {
        Self { seeds: seeds.iter().map(|&name| name.into()).collect(), ..self }
    }

    /// Reverses each loop while holding at most this many of its states, by running trips again.
    /// The default saves what each trip needs.
    pub fn checkpoints(self, states: usize) -> Self {
        Self { checkpoints: Some(states), ..self }
    }
}

impl Model {
    /// Adds the gradient of the sum of `ys` by each of `xs`, and gives the names to fetch.
    ///
    /// Each of `xs` is a placeholder, a variable or any other tensor outside a loop. One that `ys`
    /// do not depend on gets zeros. A gradient can be among the `ys` of a later call. Sessions that
    /// are already open do not see the change.
    pub fn add_gradients(&mut self, ys: &[&str], xs: &[&str]) -> Result<Vec<String>> {
        self.add_gradients_with(ys, xs, &GradientOptions::default())
    }

    /// Like [`add_gradients`](Self::add_gradients), with seeds or a bound on memory.
    pub fn add_gradients_with(
        &mut self,
        ys: &[&str],
        xs: &[&str],
        options: &GradientOptions,
    ) -> Result<Vec<String>> {
        let node = request(&self.stored().module, ys, xs, options)?;
        let module = &mut self.stored_mut().module;
        let id = module.graph.add_unique(node);
        check_gradient(module, id).inspect_err(|_| module.graph.truncate(id.index()))?;
        Ok((0..xs.len()).map(|index| module.graph.port_name(id.out(index))).collect())
    }

    /// The model with its added gradients written as TensorFlow's own ops.
    pub(crate) fn with_gradients_exported(&self) -> Result<Cow<'_, Self>> {
        Ok(export_gradients(&self.stored().module)?
            .map_or(Cow::Borrowed(self), |module| Cow::Owned(self.rewritten(module, None))))
    }
}

fn request(module: &Module, ys: &[&str], xs: &[&str], options: &GradientOptions) -> Result<Node> {
    let GradientOptions { seeds, checkpoints } = options;
    ensure!(!ys.is_empty() && !xs.is_empty(), "a gradient needs at least one of ys and one of xs");
    let (wanted, given) = (ys.len(), seeds.len());
    ensure!(
        given == 0 || given == wanted,
        "{wanted} seeds are needed, one for each y, not {given}"
    );
    ensure!(*checkpoints != Some(0), "checkpoints must be at least 1");
    let find = |names: &[&str], role: &str| -> Result<Vec<_>> {
        names.iter().map(|name| Operand::find(module, name, role)).collect()
    };
    let seeds: Vec<_> = seeds.iter().map(String::as_str).collect();
    let (ys, xs) = (find(ys, "differentiate")?, find(xs, "differentiate by")?);
    let seeds = find(&seeds, "seed a gradient with")?;
    for y in ys.iter().chain(&seeds) {
        ensure!(
            y.ty != DataType::RESOURCE,
            "'{}' is a variable's handle; name a read of it",
            y.name
        );
    }
    for (y, seed) in ys.iter().zip(&seeds) {
        ensure!(
            y.dtype == seed.dtype,
            "'{}' is {}, but its seed '{}' is {}",
            y.name,
            y.dtype,
            seed.name,
            seed.dtype
        );
    }
    let dtypes = |operands: &[Operand]| Attr::list(operands.iter().map(|operand| operand.dtype));
    let inputs: Vec<_> = ys.iter().chain(&xs).chain(&seeds).map(|operand| operand.port).collect();
    module.graph.check_outside_loops(&inputs, "differentiate")?;
    Ok(Node::new("gradients", GRADIENT_OP, inputs)
        .with("Tys", dtypes(&ys))
        .with("Txs", Attr::list(xs.iter().map(|x| x.ty)))
        .with("Tseeds", dtypes(&seeds))
        .with("Tout", dtypes(&xs))
        .with("checkpoints", checkpoints.unwrap_or(0).min(i64::MAX as usize)))
}

/// A tensor or a variable of floats or complex numbers.
struct Operand {
    name: String,
    port: Port,
    ty: DataType,
    /// Of a variable, that of its content.
    dtype: DType,
}

impl Operand {
    fn find(module: &Module, name: &str, role: &str) -> Result<Self> {
        let Module { graph, library, .. } = module;
        let port = names::tensor(module, name, role)?;
        let refuse = |why: String| err!("cannot {role} '{name}': {why}").at(&graph[port.node].name);
        let ty = graph
            .port_type(port, library)
            .or_else(|| graph.inferred_types(library).get(&port).copied());
        let ty = ty.ok_or_else(|| refuse("its type is unknown".into()))?;
        let content =
            if graph[port.node].op == "VarHandleOp" { graph[port.node].get("dtype")? } else { ty };
        let dtype = content.dtype().filter(|dtype| dtype.is_inexact());
        let dtype =
            dtype.ok_or_else(|| refuse(format!("it is {content}, not a float or complex type")))?;
        Ok(Self { name: name.into(), port, ty, dtype })
    }
}
