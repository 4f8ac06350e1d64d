//! The ops into which TensorFlow's optimiser merges a product and what follows it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use anabranch_ir::Unary;
use anabranch_tensor::{Result, err};

use super::activation::{bias_add, leaky_relu};
use super::convolution::convolve;
use super::matmul::matmul;
use super::normalization::normalize;
use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("_FusedMatMul", |s| epilogue(s, matmul(s, s.input(0), s.input(1))?)),
    single("_FusedConv2D", |s| epilogue(s, convolve(s, s.input(0), s.input(1))?)),
];

/// Applies the node's `fused_ops`, which take their operands in turn from its further inputs.
fn epilogue<'a>(s: NodeSite<'a>, product: Term<'a>) -> Result<Term<'a>> {
    let mut args = s.all_inputs().into_iter().skip(2);
    let mut next = || args.next().ok_or_else(|| err!("the fused ops need more arguments"));
    s.attr::<Vec<&str>>("fused_ops")?.into_iter().try_fold(product, |x, op| match op {
        "BiasAdd" => bias_add(s, x, next()?),
        "Add" => Ok(x + next()?),
        "FusedBatchNorm" => {
            normalize(s, x, [next()?, next()?, next()?, next()?], s.float("epsilon")?)
        }
        "LeakyRelu" => Ok(leaky_relu(x, s.float("leakyrelu_alpha")?)),
        "Relu" | "Relu6" | "Elu" | "Tanh" | "Sigmoid" => Ok(s.apply(op, &[], &[x])),
        "GeluExact" => Ok(0.5 * x * (-FRAC_1_SQRT_2 * x).unary(Unary::Erfc)),
        "GeluApproximate" => {
            Ok(0.5 * x * (1 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).tanh()))
        }
        _ => Err(err!(Unimplemented, "the fused op {op} is not supported")),
    })
}
