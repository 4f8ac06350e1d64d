//! Matrix products and Einstein sums.

use anabranch_library::einsum::{self, Sizes};
use anabranch_tensor::{DType, Result, Shape, err};

use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("MatMul", |s| matmul(s, s.input(0), s.input(1))),
    single("SparseMatMul", |s| matmul(s, s.input(0).cast(DType::F32), s.input(1).cast(DType::F32))),
    single("BatchMatMul", |s| batch_matmul(s, s.attr("T")?)),
    single("BatchMatMulV2", |s| batch_matmul(s, s.attr("T")?)),
    single("BatchMatMulV3", |s| batch_matmul(s, s.attr("Tout")?)),
    single("Einsum", einsum),
    single("Cross", cross),
];

pub(super) fn matmul<'a>(s: NodeSite<'a>, a: Term<'a>, b: Term<'a>) -> Result<Term<'a>> {
    let (a, b) = (a.expect_rank(2), b.expect_rank(2));
    Ok(a.matmul_transposed(s.attr("transpose_a")?, b, s.attr("transpose_b")?))
}

fn batch_matmul(s: NodeSite, dtype: DType) -> Result<Term> {
    let (adjoint_a, adjoint_b) = (s.attr("adj_x")?, s.attr("adj_y")?);
    let [a, b] = [(0, adjoint_a), (1, adjoint_b)].map(|(input, adjoint)| {
        let x = s.input(input).cast(dtype);
        if adjoint { x.conj() } else { x }
    });
    Ok(a.matmul_transposed(adjoint_a, b, adjoint_b))
}

fn cross(s: NodeSite) -> Result<Term> {
    let [a, b] = s.inputs();
    a.require_shape_of(b)?;
    let last = a.axis(-1)?;
    a.dim(last).eq(3).require("a cross product needs vectors of 3 elements", &[a.shape()])?;
    let [a, b] = [a, b].map(|x| x.parts::<3>(last));
    Ok(s.concat(&[(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]), last))
}

fn einsum(s: NodeSite) -> Result<Term> {
    let equation: &str = s.attr("equation")?;
    let (_, output) =
        equation.split_once("->").ok_or_else(|| err!("the equation '{equation}' has no '->'"))?;
    if !output.contains("...") {
        s.promise(Shape::of_rank(output.replace(' ', "").len()));
    }
    einsum::einsum(equation, &s.all_inputs(), Sizes::Equal)
}
