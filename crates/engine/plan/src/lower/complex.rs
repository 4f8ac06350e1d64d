//! Complex arithmetic on real and imaginary parts, with the interpreter's results at the edges.

use anabranch_ir::{Binary, Class, Compare, Prim, Role, Tangent, Unary};
use anabranch_library::formula::Term;
use anabranch_tensor::DType;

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
    use Unary::*;
    is_linear(prim)
        || matches!(prim, Prim::Unary(Conj | Real | Imag | Abs | Sqrt | Exp | Log))
        || matches!(prim, Prim::Binary(Binary::Mul | Binary::Div) | Prim::Cast(_))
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
        Prim::Unary(Unary::Exp) => exp(z).into(),
        Prim::Unary(Unary::Sqrt) => precisely(&|[z, _]| sqrt(z)),
        Prim::Unary(Unary::Log) => {
            let size = modulus(z.map(|part| part.cast(DType::F64))).log().cast(a.dtype());
            vec![size, b.binary(Binary::Atan2, a)]
        }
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

/// A power of two that keeps the parts' squares from overflowing or vanishing, and its inverse.
fn scales<'a>([a, b]: Parts<'a>) -> Parts<'a> {
    let [limit, step] = if a.dtype() == DType::F32 { [50, 90] } else { [450, 600] };
    let (size, power) = (a.abs().max(b.abs()), |n: i32| a.site.number(a.dtype(), 2f64.powi(n)));
    let (is_great, is_tiny) = (size.gt(power(limit)), size.lt(power(-limit)));
    [step, -step].map(|up| is_great.select(power(-up), is_tiny.select(power(up), power(0))))
}

fn is_infinite<'a>([a, b]: Parts<'a>) -> Term<'a> {
    a.abs().eq(f64::INFINITY) | b.abs().eq(f64::INFINITY)
}

fn modulus<'a>(z: Parts<'a>) -> Term<'a> {
    let [scale, inverse] = scales(z);
    let [a, b] = z.map(|part| part * scale);
    is_infinite(z).select(f64::INFINITY, (a * a + b * b).sqrt() * inverse)
}

fn divide<'a>([a, b]: Parts<'a>, w: Parts<'a>) -> Parts<'a> {
    let scale = scales(w)[0];
    let [c, d] = w.map(|part| part * scale);
    let (size, is_zero) = (c * c + d * d, c.eq(0) & d.eq(0));
    let vanishes = is_infinite(w) & a.abs().lt(f64::INFINITY) & b.abs().lt(f64::INFINITY);
    [(a, a * c + b * d), (b, b * c - a * d)].map(|(own, product)| {
        vanishes.select(0, is_zero.select(own, product) / is_zero.select(c, size) * scale)
    })
}

fn exp<'a>([a, b]: Parts<'a>) -> Parts<'a> {
    // A product with the sine or the cosine may be finite although the exponential is not.
    let is_great = a.gt(80);
    let first = is_great.select(a / 2, a).exp();
    let second = (!is_great).select(1, first);
    [Unary::Cos, Unary::Sin].map(|op| {
        let factor = b.unary(op);
        let part = factor.eq(0).select(factor, first * factor * second);
        a.eq(f64::NEG_INFINITY).select(0, part)
    })
}

fn sqrt<'a>(z @ [a, b]: Parts<'a>) -> Parts<'a> {
    let larger = (a.abs() / 2 + modulus(z.map(|part| part / 2))).sqrt();
    let (smaller, is_right) = (b / (2 * larger), a.ge(0));
    let is_below = (1 / b).lt(0);
    let usual = [
        is_right.select(larger, smaller.abs()),
        is_right.select(smaller, is_below.select(-larger, larger)),
    ];
    let is_edge = a.eq(0) & b.eq(0) | b.abs().eq(f64::INFINITY);
    [is_edge.select(b.abs(), usual[0]), is_edge.select(b, usual[1])]
}
