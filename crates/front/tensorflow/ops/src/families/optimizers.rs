//! The optimisers' update ops. Each rule is written once, on the contents of its variables, and
//! serves reference and resource variables, whole or a row at a time.

use anabranch_front::Resources;
use anabranch_graph::{ArgDef, ArgType, DataType, op_signature};
use anabranch_ir::{Type, Value, Values};
use anabranch_tensor::{Result, Shape, err};

use super::basic::scalar;
use super::variables::{changed, read, same_shape, update_rows, write};
use crate::Context;
use crate::formula::{Formula, NodeSite, Term};
use crate::registry::{Op, multi};

/// Gives the new content of each variable, in the order of the op's inputs.
type Rule = for<'a> fn(NodeSite<'a>) -> Result<Vec<Term<'a>>>;

macro_rules! optimizers {
    ($($rule:ident: $($name:literal)*;)*) => {
        pub(super) const OPS: &[Op] = &[$($(multi($name, |cx| update(cx, $rule)),)*)*];
    };
}

optimizers! {
    descent: "ApplyGradientDescent" "ResourceApplyGradientDescent";
    proximal_descent: "ApplyProximalGradientDescent" "ResourceApplyProximalGradientDescent"
        "SparseApplyProximalGradientDescent" "ResourceSparseApplyProximalGradientDescent";
    momentum: "ApplyMomentum" "ResourceApplyMomentum" "SparseApplyMomentum" "ResourceSparseApplyMomentum";
    keras_momentum: "ResourceApplyKerasMomentum" "ResourceSparseApplyKerasMomentum";
    adagrad: "ApplyAdagrad" "ResourceApplyAdagrad" "SparseApplyAdagrad" "ResourceSparseApplyAdagrad"
        "ApplyAdagradV2" "ResourceApplyAdagradV2" "SparseApplyAdagradV2" "ResourceSparseApplyAdagradV2";
    proximal_adagrad: "ApplyProximalAdagrad" "ResourceApplyProximalAdagrad"
        "SparseApplyProximalAdagrad" "ResourceSparseApplyProximalAdagrad";
    adadelta: "ApplyAdadelta" "ResourceApplyAdadelta" "SparseApplyAdadelta" "ResourceSparseApplyAdadelta";
    rms_prop: "ApplyRMSProp" "ResourceApplyRMSProp" "SparseApplyRMSProp" "ResourceSparseApplyRMSProp";
    centered_rms_prop: "ApplyCenteredRMSProp" "ResourceApplyCenteredRMSProp"
        "SparseApplyCenteredRMSProp" "ResourceSparseApplyCenteredRMSProp";
    ftrl: "ApplyFtrl" "ResourceApplyFtrl" "SparseApplyFtrl" "ResourceSparseApplyFtrl"
        "ApplyFtrlV2" "ResourceApplyFtrlV2" "SparseApplyFtrlV2" "ResourceSparseApplyFtrlV2";
    adam: "ApplyAdam" "ResourceApplyAdam" "ResourceApplyAdamWithAmsgrad";
    adamax: "ApplyAdaMax" "ResourceApplyAdaMax";
}

fn operands(op: &str) -> &'static [ArgDef] {
    op_signature(op).map_or(&[], |signature| &signature.inputs)
}

fn position(op: &str, name: &str) -> Option<usize> {
    operands(op).iter().position(|arg| arg.name == name)
}

fn update(cx: &mut Context, rule: Rule) -> Result<Values> {
    let (node, mut inputs) = (cx.node(), cx.all_inputs().to_vec());
    let is_variable = |arg: &&ArgDef| arg.is_ref || arg.ty == ArgType::Fixed(DataType::RESOURCE);
    let slots = operands(&node.op).iter().take_while(is_variable).count();
    let (mut gradient, indices) = (0, position(&node.op, "indices"));
    for (i, (arg, given)) in operands(&node.op).iter().zip(cx.all_inputs()).enumerate() {
        match arg.name.as_str() {
            _ if i < slots => {
                inputs[i] = read(cx, i)?;
                inputs[i] = same_shape(cx, inputs[i], inputs[0])?;
            }
            "grad" | "delta" => gradient = i,
            "indices" => {
                let vector = Type::Tensor(cx.dtype(*given)?, Shape::of_rank(1));
                inputs[i] = cx.refine(*given, &vector)?;
            }
            name => inputs[i] = scalar(cx, *given, name)?,
        }
    }
    let apply = |b: &mut anabranch_ir::Builder, mut inputs: Vec<Value>| {
        let resources = Resources::default();
        inputs[gradient] = same_shape(b, inputs[gradient], inputs[0])?;
        Formula::Several(rule).translate(&mut Context::new(b, node, &inputs, &resources, ""))
    };
    if let Some(indices) = indices {
        update_rows(cx, &inputs[..slots], inputs[indices], |b, position, rows| {
            let mut inputs = [rows, &inputs[slots..]].concat();
            inputs[gradient] = b.gather(inputs[gradient], position, 0)?;
            apply(b, inputs)
        })?;
    } else {
        let contents = apply(cx, inputs)?;
        contents.into_iter().enumerate().try_for_each(|(slot, new)| write(cx, slot, new))?;
    }
    changed(cx)
}

/// The input that the signature calls `name`, if the op has one.
fn optional<'a>(s: NodeSite<'a>, name: &str) -> Option<Term<'a>> {
    position(&s.node().op, name).map(|position| s.input(position))
}

/// The inputs that the signature calls by these names, which spaces separate.
fn named<'a, const N: usize>(s: NodeSite<'a>, names: &str) -> [Term<'a>; N] {
    let mut names = names.split(' ');
    let missing = || err!(Internal, "an optimiser lacks an input");
    std::array::from_fn(|_| {
        s.attempt(|| names.next().and_then(|name| optional(s, name)).ok_or_else(missing))
    })
}

fn descent(s: NodeSite) -> Result<Vec<Term>> {
    let [var, rate, grad] = s.inputs();
    Ok(vec![var - grad * rate])
}

/// A step, followed by the shrinking that the penalties `l1` and `l2` ask for.
fn proximal<'a>(s: NodeSite<'a>, var: Term<'a>, grad: Term<'a>, rate: Term<'a>) -> Term<'a> {
    let ([l1, l2], stepped) = (named(s, "l1 l2"), var - grad * rate);
    stepped.sign() * (stepped.abs() - rate * l1.max(0)).max(0) / (1 + l2 * rate)
}

fn proximal_descent(s: NodeSite) -> Result<Vec<Term>> {
    let [var, rate, _, _, grad] = s.inputs();
    Ok(vec![proximal(s, var, grad, rate)])
}

fn momentum(s: NodeSite) -> Result<Vec<Term>> {
    let [var, accum, lr, grad, momentum] = named(s, "var accum lr grad momentum");
    let accum = accum * momentum + grad;
    let step = if s.attr("use_nesterov")? { grad * lr + accum * momentum * lr } else { accum * lr };
    Ok(vec![var - step, accum])
}

fn keras_momentum(s: NodeSite) -> Result<Vec<Term>> {
    let [var, accum, lr, grad, momentum] = named(s, "var accum lr grad momentum");
    let accum = accum * momentum - grad * lr;
    Ok(vec![
        var + if s.attr("use_nesterov")? { accum * momentum - grad * lr } else { accum },
        accum,
    ])
}

fn adagrad(s: NodeSite) -> Result<Vec<Term>> {
    let [var, accum, lr, grad] = named(s, "var accum lr grad");
    let accum = if s.attr("update_slots")? { accum + grad * grad } else { accum };
    let scale = optional(s, "epsilon").map_or(accum.sqrt(), |epsilon| accum.sqrt() + epsilon);
    Ok(vec![var - grad * lr / scale, accum])
}

fn proximal_adagrad(s: NodeSite) -> Result<Vec<Term>> {
    let [var, accum, lr, grad] = named(s, "var accum lr grad");
    let accum = accum + grad * grad;
    Ok(vec![proximal(s, var, grad, lr / accum.sqrt()), accum])
}

fn adadelta(s: NodeSite) -> Result<Vec<Term>> {
    let [var, accum, updates, lr, rho, epsilon, grad] = s.inputs();
    let accum = accum * rho + grad * grad * (1 - rho);
    let step = (updates + epsilon).sqrt() / (accum + epsilon).sqrt() * grad;
    Ok(vec![var - step * lr, accum, updates * rho + step * step * (1 - rho)])
}

fn rms_prop(s: NodeSite) -> Result<Vec<Term>> {
    let [var, square, velocity, lr, rho, momentum, epsilon, grad] = s.inputs();
    let square = square + (grad * grad - square) * (1 - rho);
    let velocity = velocity * momentum + grad * lr / (square + epsilon).sqrt();
    Ok(vec![var - velocity, square, velocity])
}

fn centered_rms_prop(s: NodeSite) -> Result<Vec<Term>> {
    let [var, mean, square, velocity, lr, rho, momentum, epsilon, grad] = s.inputs();
    let (mean, square) =
        (mean + (grad - mean) * (1 - rho), square + (grad * grad - square) * (1 - rho));
    let velocity = velocity * momentum + grad * lr / (square - mean * mean + epsilon).sqrt();
    Ok(vec![var - velocity, mean, square, velocity])
}

fn ftrl(s: NodeSite) -> Result<Vec<Term>> {
    let [var, accum, linear, grad, lr, l1, l2, power] =
        named(s, "var accum linear grad lr l1 l2 lr_power");
    let shrunk = optional(s, "l2_shrinkage").map_or(grad, |shrinkage| grad + 2 * shrinkage * var);
    let grown = accum + grad * grad;
    let (before, after) = (accum.pow(-power), grown.pow(-power));
    let (linear, bound, quadratic) = match s.attr("multiply_linear_by_lr")? {
        true => (linear + shrunk * lr - (after - before) * var, l1 * lr, after + 2 * l2 * lr),
        false => (linear + shrunk - (after - before) / lr * var, l1, after / lr + 2 * l2),
    };
    let var = ((bound * linear.sign() - linear) / quadratic).only_where(linear.abs().gt(bound));
    Ok(vec![var, grown, linear])
}

fn adam(s: NodeSite) -> Result<Vec<Term>> {
    let [var, m, v, grad] = named(s, "var m v grad");
    let [power1, power2, lr, beta1, beta2, epsilon] =
        named(s, "beta1_power beta2_power lr beta1 beta2 epsilon");
    let rate = lr * (1 - power2).sqrt() / (1 - power1);
    let (m, v) = (m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2));
    let highest = optional(s, "vhat").map(|highest| highest.max(v));
    let direction =
        if s.attr_or("use_nesterov", false)? { grad * (1 - beta1) + beta1 * m } else { m };
    let var = var - direction * rate / (highest.unwrap_or(v).sqrt() + epsilon);
    Ok([var, m, v].into_iter().chain(highest).collect())
}

fn adamax(s: NodeSite) -> Result<Vec<Term>> {
    let [var, m, v, power1, lr, beta1, beta2, epsilon, grad] = s.inputs();
    let (m, v) = (m + (grad - m) * (1 - beta1), (beta2 * v).max(grad.abs()));
    Ok(vec![var - lr / (1 - power1) * (m / (v + epsilon)), m, v])
}
