//! Complex primitives on real and imaginary parts.

use crate::formula::Term;
use anabranch_ir::{Binary, Class, Compare, Prim, Role, Tangent, Unary};
use anabranch_tensor::DType;

use super::functions::{divide, exp, function, modulus, power};

/// A real operand has the same term twice.
pub(super) type Parts<'a> = [Term<'a>; 2];

/// Whether a primitive does the same to each part.
pub(super) fn is_linear(prim: &Prim) -> bool {
    let info = prim.info();
    let is_plain = matches!(info.class, Class::Movement | Class::Tensor);
    is_plain && info.tangent == Tangent::Linear
        || matches!(prim, Prim::Unary(Unary::Neg) | Prim::Binary(Binary::Add | Binary::Sub))
        || matches!(prim, Prim::Select | Prim::Accumulate | Prim::ZerosLike | Prim::StopGradient)
}

/// Whether [`formula`] has a primitive that takes or gives complex numbers.
pub(super) fn has_formula(prim: &Prim) -> bool {
    is_linear(prim)
        || matches!(
            prim,
            Prim::Unary(_) | Prim::Binary(Binary::Mul | Binary::Div | Binary::Pow) | Prim::Cast(_)
        )
        || matches!(prim, Prim::Compare(Compare::Eq | Compare::Ne))
        || matches!(prim, Prim::MatMul { .. } | Prim::Conv(_) | Prim::Shape)
}

/// The parts of the result, or the result alone if it is real. `from` is the first operand's dtype.
pub(super) fn formula<'a>(prim: &Prim, from: DType, args: &[Parts<'a>]) -> Vec<Term<'a>> {
    let (z @ [a, b], w @ [c, d]) = (args[0], args[args.len() - 1]);
    let of = |args: &[Term<'a>]| a.site.prim(prim.clone(), args);
    // The interpreter takes these steps in double precision.
    let precisely = |f: &dyn Fn([Parts<'a>; 2]) -> Parts<'a>| {
        f([z, w].map(|it| it.map(|part| part.cast(DType::F64)))).map(|it| it.cast(a.dtype())).into()
    };
    match *prim {
        _ if is_linear(prim) => {
            let info = prim.info();
            let operand =
                |i: usize, part: usize| args[i][if info.role(i) == Role::Data { part } else { 0 }];
            [0, 1].map(|part| of(&Vec::from_iter((0..args.len()).map(|i| operand(i, part))))).into()
        }
        Prim::Unary(Unary::Real) => vec![a],
        Prim::Unary(Unary::Imag) => vec![b],
        Prim::Unary(Unary::Conj) => vec![a, -b],
        Prim::Unary(Unary::Abs) => vec![modulus(z)],
        Prim::Unary(Unary::Sign) => {
            z.map(|part| (a.eq(0) & b.eq(0)).select(part, part / modulus(z))).into()
        }
        Prim::Unary(Unary::Exp) => exp(z).into(),
        Prim::Unary(op) => precisely(&|[z, _]| function(op, z)),
        Prim::Binary(Binary::Pow) => precisely(&|[z, w]| power(z, w)),
        Prim::Binary(Binary::Div) => precisely(&|[z, w]| divide(z, w)),
        Prim::Compare(Compare::Eq) => vec![a.eq(c) & b.eq(d)],
        Prim::Compare(_) => vec![a.ne(c) | b.ne(d)],
        Prim::Cast(DType::Bool) => vec![a.ne(0) | b.ne(0)],
        Prim::Cast(to) if to.is_complex() && from.is_complex() => {
            z.map(|it| it.cast(to.real())).into()
        }
        Prim::Cast(to) if to.is_complex() => {
            vec![a.cast(to.real()), a.site.zero(to.real()).broadcast_as(a.shape())]
        }
        Prim::Cast(_) | Prim::Shape => vec![of(&[a])],
        // What is left multiplies.
        _ => vec![of(&[a, c]) - of(&[b, d]), of(&[a, d]) + of(&[b, c])],
    }
}
