//! Nodes whose gradient in TensorFlow is not the derivative of what they compute. Each one's
//! results are wrapped in a custom gradient, and only in a program that adds a gradient.

use anabranch_graph::{BoundGradient, DataType, Node};
use anabranch_ir::{Builder, CustomGradient, Prim, Type, Unary, Value, Values};
use anabranch_tensor::{Result, ensure, err};

use super::gradient::{fit, zeros_for};
use super::plan::{PlanId, Step};
use super::trace::Importer;
use crate::apply;
use crate::deferred::is_differentiable;

/// Ops whose gradient is an op on their result, which gives zero for a zero cotangent even where
/// the derivative is infinite. Masked distances and norms rely on that.
const GRADIENT_OPS: [(&str, &str); 4] = [
    ("Sqrt", "SqrtGrad"),
    ("Rsqrt", "RsqrtGrad"),
    ("Reciprocal", "ReciprocalGrad"),
    ("Inv", "InvGrad"),
];

impl Importer<'_> {
    /// The `results` of `node`, with the gradient that TensorFlow gives them.
    pub(super) fn with_own_gradient(
        &mut self,
        b: &mut Builder,
        node: &Node,
        step: &Step,
        inputs: &[Value],
        results: Values,
    ) -> Result<Values> {
        let Some(name) = node.gradient_override() else {
            return with_gradient_op(b, node, inputs, results);
        };
        let signature = self.source.library.signature(&node.op);
        let types = signature.map_or(Ok(vec![]), |op| op.output_types(&node.attrs))?;
        let mut results = self.read_references(b, &results, &types)?;
        let inputs = self.read_references(b, inputs, &self.input_types(node)?)?;
        if let Some((bound, function)) = node.bound_gradient()?.zip(step.gradient) {
            let outputs = self.stored_gradient(b, &bound, function, &inputs)?;
            results[..bound.arity].copy_from_slice(&outputs);
            return Ok(results);
        }
        let is_unary = inputs.len() == 1 && b.ty(inputs[0]).dtype().is_some() && results.len() == 1;
        match name {
            "Identity" | "Neg" if is_unary => wrap(b, &results, &inputs, |b, dy| {
                let dx = if name == "Neg" { b.unary(Unary::Neg, dy[0])? } else { dy[0] };
                let dx = b.cast(dx, b.dtype(inputs[0])?)?;
                Ok(Values::from_elem(fit(b, dx, inputs[0])?, 1))
            }),
            _ => self.refused(b, node, name, &inputs, &results),
        }
    }

    fn read_references(
        &self,
        b: &mut Builder,
        values: &[Value],
        types: &[DataType],
    ) -> Result<Values> {
        let read =
            |(&value, &ty): (&Value, &DataType)| self.read_unless_handle(b, value, ty.base());
        values.iter().zip(types).map(read).collect()
    }

    fn stored_gradient(
        &mut self,
        b: &mut Builder,
        bound: &BoundGradient,
        function: PlanId,
        operands: &[Value],
    ) -> Result<Values> {
        let [outputs, inputs, captures] = bound.split(operands);
        let targets: Values = bound.targets.iter().map(|&target| inputs[target]).collect();
        wrap(b, outputs, &targets, |b, cotangents| {
            let given = self.call(b, function, &[cotangents, captures].concat())?;
            let count = targets.len();
            ensure!(given.len() == count, "the gradient function must give {count} values");
            given.into_iter().zip(&targets).map(|(dx, &x)| fit(b, dx, x)).collect()
        })
    }

    /// The results, whose cotangents would have to pass a PreventGradient on each input.
    fn refused(
        &mut self,
        b: &mut Builder,
        node: &Node,
        name: &str,
        inputs: &[Value],
        results: &[Value],
    ) -> Result<Values> {
        let why = format!(
            "{} takes the gradient that its program registered as '{name}', and the model does not \
             hold that in a form that can be used",
            node.op
        );
        let mut barriers = Values::new();
        for &(mut x) in inputs {
            if !is_differentiable(b.ty(x)) {
                continue;
            }
            if let Type::Variable(_) = b.ty(x) {
                x = b.prim(Prim::Read, &[x])?;
            }
            let attrs = [("T", DataType::VARIANT.into()), ("message", why.as_str().into())];
            barriers.extend(apply(b, "PreventGradient", attrs, &[x])?);
        }
        wrap(b, results, &barriers, |b, _| barriers.iter().map(|&x| zeros_for(b, x)).collect())
    }
}

fn with_gradient_op(
    b: &mut Builder,
    node: &Node,
    inputs: &[Value],
    results: Values,
) -> Result<Values> {
    let gradient = GRADIENT_OPS.iter().find(|(op, _)| *op == node.op);
    let (Some((_, gradient)), &[x], &[y]) = (gradient, inputs, &results[..]) else {
        return Ok(results);
    };
    if b.as_constant(y).is_some() {
        return Ok(results);
    }
    wrap(b, &results, &[x], |b, dy| apply(b, gradient, [], &[y, dy[0]]))
}

/// `outputs`, whose cotangents go to `inputs` as `backward` says and nowhere else. That takes a
/// value for each output and gives one for each input, also for those that have no derivative.
pub(super) fn wrap(
    b: &mut Builder,
    outputs: &[Value],
    inputs: &[Value],
    backward: impl FnOnce(&mut Builder, &[Value]) -> Result<Values>,
) -> Result<Values> {
    let active = |values: &[Value]| -> Vec<usize> {
        (0..values.len()).filter(|&i| is_differentiable(b.ty(values[i]))).collect()
    };
    let pick = |values: &[Value], at: &[usize]| at.iter().map(|&i| values[i]).collect::<Values>();
    let (mut of, wrt) = (active(outputs), active(inputs));
    of.retain(|&i| !matches!(b.ty(outputs[i]), Type::Variable(_)));
    let mut results = Values::from(outputs);
    if of.is_empty() {
        return Ok(results);
    }
    let backward = b.region(&b.types(&pick(outputs, &of)), wrt.len(), |b, given| {
        let cotangent = |(i, &output): (usize, &Value)| {
            of.binary_search(&i).map(|position| given[position]).or_else(|_| zeros_for(b, output))
        };
        let cotangents: Values =
            outputs.iter().enumerate().map(cotangent).collect::<Result<_>>()?;
        let all = backward(b, &cotangents)?;
        let missing = || err!(Internal, "a cotangent is missing");
        wrt.iter().map(|&i| all.get(i).copied().ok_or_else(missing)).collect()
    })?;
    let custom = CustomGradient {
        outputs: pick(outputs, &of),
        inputs: pick(inputs, &wrt),
        backward,
        once: false,
    };
    of.iter().zip(b.custom_gradient(custom)?).for_each(|(&i, value)| results[i] = value);
    Ok(results)
}
