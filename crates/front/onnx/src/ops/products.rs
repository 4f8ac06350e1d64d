//! Matrix products and determinants.

use anabranch_library::einsum::{Sizes, einsum};
use anabranch_library::formula::Term;
use anabranch_library::matrices::{self, Routine};
use anabranch_tensor::{DType, Result};

use super::{NodeSite, Op, arithmetic, single};

pub const OPS: &[Op] = &[
    arithmetic("MatMul", |s| matmul(s.input(0), s.input(1))),
    arithmetic("Gemm", gemm),
    single("Einsum", |s| einsum(s.attr("equation")?, &s.all_inputs(), Sizes::Broadcast)),
    single("Det", |s| {
        let x = s.input(0);
        Ok(matrices::single(Routine::Determinant, &[x.widened()]).cast(x.dtype()))
    }),
];

/// As in NumPy, a vector is a row on the left and a column on the right.
pub fn matmul<'a>(a: Term<'a>, b: Term<'a>) -> Result<Term<'a>> {
    if a.rank()? == 1 {
        let product = matmul(a.expand(&[0]), b)?;
        return Ok(product.squeeze(&[product.rank()?.saturating_sub(2)]));
    }
    if b.rank()? == 1 {
        let product = a.matmul(b.expand(&[1]));
        return Ok(product.squeeze(&[product.axis(-1)?]));
    }
    Ok(a.matmul(b))
}

fn gemm(s: NodeSite) -> Result<Term> {
    let (a, b) = (s.input(0), s.input(1).expect_rank(2));
    let (turns_a, turns_b) = (s.attr_or("transA", false)?, s.attr_or("transB", false)?);
    let product = match s.node.opset {
        29.. if a.rank()? == 1 => a.expand(&[0]).matmul_transposed(false, b, turns_b).squeeze(&[0]),
        29.. => a.matmul_transposed(turns_a, b, turns_b),
        _ => a.expect_rank(2).matmul_transposed(turns_a, b, turns_b),
    };
    let (product, beta) = (scaled(product, s.attr_or("alpha", 1.0)?), s.attr_or("beta", 1.0)?);
    Ok(s.optional(2).filter(|_| beta != 0.0).map_or(product, |c| product + scaled(c, beta)))
}

pub fn scaled(x: Term, factor: f64) -> Term {
    match x.dtype() {
        _ if factor == 1.0 => x,
        dtype if dtype.is_integer() => (x.cast(DType::F64) * factor).cast(dtype),
        _ => x * factor,
    }
}
