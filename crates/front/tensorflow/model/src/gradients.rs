//! Adding gradients to a model.
//!
//! One node stands for the request. A session differentiates it once it knows the shapes of its
//! feeds; saving or rewriting the model first turns it into ops that TensorFlow has.

use std::borrow::Cow;

use anabranch_graph::{Attr, DataType, Module, Node, Port};
use anabranch_ops::{GRADIENT_OP, check_gradient, export_gradients};
use anabranch_tensor::{DType, Result, ensure, err};

use crate::{TensorFlow, names};

impl TensorFlow {
    /// Adds the gradient of the sum of `ys`, weighted by `seeds` if there are any, by each of `xs`.
    /// Gives the names to fetch.
    pub fn add_gradients(
        &mut self,
        [ys, xs, seeds]: [&[&str]; 3],
        checkpoints: Option<usize>,
    ) -> Result<Vec<String>> {
        let module = &mut self.0.module;
        let node = request(module, [ys, xs, seeds], checkpoints)?;
        let id = module.graph.add_unique(node);
        check_gradient(module, id).inspect_err(|_| module.graph.truncate(id.index()))?;
        Ok((0..xs.len()).map(|index| module.graph.port_name(id.out(index))).collect())
    }

    /// The model with its added gradients written as TensorFlow's own ops.
    pub(crate) fn with_gradients_exported(&self) -> Result<Cow<'_, Self>> {
        let exported = export_gradients(&self.0.module)?;
        Ok(exported.map_or(Cow::Borrowed(self), |module| Cow::Owned(self.rewritten(module, None))))
    }
}

fn request(
    module: &Module,
    [ys, xs, seeds]: [&[&str]; 3],
    checkpoints: Option<usize>,
) -> Result<Node> {
    let find = |names: &[&str], role: &str| -> Result<Vec<_>> {
        names.iter().map(|name| Operand::find(module, name, role)).collect()
    };
    let (ys, xs) = (find(ys, "differentiate")?, find(xs, "differentiate by")?);
    let seeds = find(seeds, "seed a gradient with")?;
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
