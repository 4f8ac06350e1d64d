//! The nodes that ask for derivatives, and the library's own gradients.

use anabranch_graph::{DataType, FuncRef, Node};
use anabranch_ir::{Builder, Derivative, Mode, Prim, Type, Value, Values};
use anabranch_tensor::{DType, Result, ensure, err};

use super::overrides::wrap;
use super::plan::Step;
use super::trace::Importer;
use crate::deferred::is_differentiable;

/// The `ys`, `xs` and `seeds` among the inputs of an `_AnabranchGradient`.
pub(crate) fn operands<'a, T>(node: &Node, inputs: &'a [T]) -> Result<[&'a [T]; 3]> {
    let count = |attr| node.get::<Vec<DataType>>(attr).map(|types| types.len());
    let missing = || err!("some inputs are missing");
    let (ys, rest) = inputs.split_at_checked(count("Tys")?).ok_or_else(missing)?;
    let (xs, seeds) = rest.split_at_checked(count("Txs")?).ok_or_else(missing)?;
    Ok([ys, xs, seeds])
}

/// An `_AnabranchGradient`, whose `xs` are already watched.
pub(super) fn gradient(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
    let [ys, xs, given] = operands(node, inputs)?;
    ensure!(given.is_empty() || given.len() == ys.len(), "{} seeds are needed", ys.len());
    let (mut seeds, origin) = (Values::new(), b.origin().clone());
    for (i, &y) in ys.iter().enumerate() {
        // A seed is made where the backward sweep will start.
        let device = b.definition(y).and_then(|inst| inst.origin.device()).or(origin.device());
        b.set_origin(origin.clone().on(device.unwrap_or_default()));
        let seed = given.get(i).map_or_else(|| b.number_like(y, 1.0), |&seed| Ok(seed))?;
        let shape = b.shape_of(y)?;
        seeds.push(b.broadcast(seed, shape)?);
    }
    b.set_origin(origin);
    let checkpoints = Some(node.get("checkpoints")?).filter(|&limit| limit > 0);
    let (of, wrt) = (ys.into(), xs.into());
    b.derivative(Derivative { mode: Mode::Reverse, of, wrt, seeds, checkpoints })
}

impl Importer<'_> {
    /// Takes the arguments of a function or an op and a cotangent for each of its results, and
    /// gives a cotangent for each argument.
    pub(super) fn symbolic_gradient(
        &mut self,
        b: &mut Builder,
        node: &Node,
        step: &Step,
        inputs: &[Value],
    ) -> Result<Values> {
        if let Some(gradient) = step.gradient {
            return self.call(b, gradient, inputs);
        }
        let count = node.get::<Vec<DataType>>("Tout")?.len();
        let (args, seeds) =
            inputs.split_at_checked(count).ok_or_else(|| err!("some inputs are missing"))?;
        let mut args = Values::from(args);
        let active: Vec<_> = (0..count).filter(|&i| is_differentiable(b.ty(args[i]))).collect();
        for &i in &active {
            args[i] = b.prim(Prim::Watch, &[args[i]])?;
        }
        let results = match step.callees.first() {
            Some(&function) => self.call(b, function, &args)?,
            None => {
                let op: &FuncRef = node.get("f")?;
                let forward =
                    Node { attrs: op.attrs.clone(), ..Node::new(&node.name, &op.name, []) };
                self.ordinary(b, &forward, args.clone())?
            }
        };
        ensure!(
            results.len() == seeds.len(),
            "{} cotangents are needed, not {}",
            results.len(),
            seeds.len()
        );
        let (mut of, mut fitted) = (Values::new(), Values::new());
        for (&result, &seed) in results.iter().zip(seeds) {
            if is_differentiable(b.ty(result)) && !matches!(b.ty(result), Type::Variable(_)) {
                of.push(result);
                fitted.push(fit(b, seed, result)?);
            }
        }
        let wrt = active.iter().map(|&i| args[i]).collect();
        let derivative =
            Derivative { mode: Mode::Reverse, of, wrt, seeds: fitted, checkpoints: None };
        let mut derived = b.derivative(derivative)?.into_iter();
        let cotangent = |&arg: &Value| match is_differentiable(b.ty(arg)) {
            true => derived.next().ok_or_else(|| err!(Internal, "a cotangent is missing")),
            false => zeros_for(b, arg),
        };
        args.iter().map(cotangent).collect()
    }

    /// A call whose derivative is the one that the library gives, if it gives one.
    pub(super) fn call_with_gradient(
        &mut self,
        b: &mut Builder,
        step: &Step,
        args: &[Value],
    ) -> Result<Values> {
        let results = self.call_step(b, step, args)?;
        let Some(gradient) = step.gradient else { return Ok(results) };
        wrap(b, &results, args, |b, cotangents| {
            let given = self.call(b, gradient, &[args, cotangents].concat())?;
            let count = args.len();
            ensure!(given.len() == count, "the gradient function must give {count} values");
            given.into_iter().zip(args).map(|(cotangent, &arg)| fit(b, cotangent, arg)).collect()
        })
    }
}

/// A cotangent in the shape of its primal, which TensorFlow leaves to broadcasting.
pub(super) fn fit(b: &mut Builder, cotangent: Value, primal: Value) -> Result<Value> {
    if !b.ty(primal).dtype().is_some_and(DType::is_inexact) {
        return Ok(cotangent);
    }
    let shape = b.shape_of(primal)?;
    b.broadcast(cotangent, shape)
}

pub(super) fn zeros_for(b: &mut Builder, value: Value) -> Result<Value> {
    match b.ty(value) {
        Type::Tensor(..) | Type::List { .. } => b.prim(Prim::ZerosLike, &[value]),
        _ => b.number(DType::F32, 0.0),
    }
}
