//! The fused ops of the domain `com.microsoft` that ONNX Runtime's optimiser and quantizer leave in files.

use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, ensure};

use super::elementwise::{gelu, swish};
use super::normalization::{affine, layer};
use super::products::{matmul, scaled};
use super::quantized::{product, quantize_to_fit};
use super::{FLOATS, NodeSite, Op, pointwise, several, single};

pub const OPS: &[Op] = &[
    pointwise("com.microsoft.Gelu", |s| Ok(biased_gelu(s, true))),
    pointwise("com.microsoft.BiasGelu", |s| Ok(biased_gelu(s, true))),
    pointwise("com.microsoft.FastGelu", |s| Ok(biased_gelu(s, false))),
    pointwise("com.microsoft.QuickGelu", |s| Ok(swish(s.input(0), s.attr_or("alpha", 1.702)?))),
    single("com.microsoft.FusedMatMul", |s| {
        let is_plain = !s.attr_or("transBatchA", false)? && !s.attr_or("transBatchB", false)?;
        ensure!(is_plain, Unimplemented, "FusedMatMul cannot transpose its batch");
        let operand = |position, name| -> Result<_> {
            let x = s.input(position);
            Ok(if s.attr_or(name, false)? && x.rank()? > 1 { x.adjoint() } else { x })
        };
        Ok(scaled(matmul(operand(0, "transA")?, operand(1, "transB")?)?, s.attr_or("alpha", 1.0)?))
    }),
    several("com.microsoft.SkipLayerNormalization", |s| {
        let sum = s.input(0) + s.input(1);
        let sum = s.optional(4).map_or(sum, |bias| sum + bias);
        let [y, average, inverse] = layer(sum, sum.axis(-1)?, s.attr_or("epsilon", 1e-12)?)?;
        Ok(vec![affine(y, s.input(2), s.optional(3)), average, inverse, sum])
    }),
    single("com.microsoft.DynamicQuantizeMatMul", |s| {
        let y = quantized_matmul(s.input(0), s.input(1), s.input(2), s.optional(3))?;
        Ok(s.optional(4).map_or(y, |bias| y + bias))
    }),
    single("com.microsoft.MatMulIntegerToFloat", |s| {
        let sums = product([s.input(0), s.input(1)], [s.optional(4), s.optional(5)])?;
        Ok(rescaled(sums, s.input(2) * s.input(3), s.optional(6)))
    })
    .giving(FLOATS),
];

fn biased_gelu(s: NodeSite, is_exact: bool) -> Term {
    let x = s.input(0).widened();
    gelu(s.optional(1).map_or(x, |bias| x + bias.widened()), is_exact).cast(s.input(0).dtype())
}

/// The product of `x`, quantized to fit its range, and of quantized `weights`.
pub fn quantized_matmul<'a>(
    x: Term<'a>,
    weights: Term<'a>,
    scale: Term<'a>,
    zero: Option<Term<'a>>,
) -> Result<Term<'a>> {
    let [x, own_scale, own_zero] = quantize_to_fit(x);
    Ok(rescaled(product([x, weights], [Some(own_zero), zero])?, own_scale * scale, None))
}

fn rescaled<'a>(sums: Term<'a>, scale: Term<'a>, bias: Option<Term<'a>>) -> Term<'a> {
    let y = (sums.cast(DType::F32) * scale.widened()).cast(scale.dtype());
    bias.map_or(y, |bias| y + bias)
}
