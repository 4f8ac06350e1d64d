//! The formulas of `anabranch_interp`'s complex functions, with selects in place of its branches.

use crate::formula::Term;
use anabranch_ir::{Binary, Unary};
use anabranch_tensor::DType;

use super::primitives::Parts;

pub(super) fn function<'a>(op: Unary, z @ [a, b]: Parts<'a>) -> Parts<'a> {
    let one = [1.0, 0.0].map(|it| a.site.number(a.dtype(), it));
    match op {
        Unary::Sqrt => sqrt(z),
        Unary::Rsqrt => divide(one, sqrt(z)),
        Unary::Expm1 => {
            let ([re, im], half_sine) = (exp(z), (b / 2).unary(Unary::Sin));
            let near = a.expm1() * b.unary(Unary::Cos) - 2 * half_sine * half_sine;
            [a.gt(1).select(re - 1, near), im]
        }
        Unary::Log => log(z),
        Unary::Log1p => {
            let ([rough, angle], square) = (log([a + 1, b]), a * a + b * b);
            [square.lt(0.25).select((2 * a + square).unary(Unary::Log1p) / 2, rough), angle]
        }
        Unary::Sinh => sinh(z),
        Unary::Cosh => cosh(z),
        Unary::Tanh => tanh(z),
        Unary::Sin => turned(sinh, z),
        Unary::Cos => cosh([-b, a]),
        Unary::Tan => turned(tanh, z),
        Unary::Asin => asin(z),
        Unary::Acos => acos(z),
        Unary::Atan => turned(atanh, z),
        Unary::Asinh => turned(asin, z),
        Unary::Acosh => {
            let [re, im] = acos(z);
            [im.abs(), signed_like(re, b)]
        }
        Unary::Atanh => atanh(z),
        Unary::Sigmoid => {
            let decayed = exp(choose(a.lt(0), z, [-a, -b]));
            divide(choose(a.lt(0), decayed, one), [decayed[0] + 1, decayed[1]])
        }
        _ => unreachable!("{op:?} is not a function of complex numbers"),
    }
}

pub(super) fn power<'a>(z: Parts<'a>, w @ [c, _]: Parts<'a>) -> Parts<'a> {
    let [one, zero] = [1.0, 0.0].map(|it| c.site.number(c.dtype(), it));
    let usual = choose(is_zero(z) & c.gt(0), [zero; 2], exp(multiply(w, log(z))));
    choose(is_zero(w), [one, zero], usual)
}

fn choose<'a>(condition: Term<'a>, yes: Parts<'a>, no: Parts<'a>) -> Parts<'a> {
    [0, 1].map(|part| condition.select(yes[part], no[part]))
}

fn multiply<'a>([a, b]: Parts<'a>, [c, d]: Parts<'a>) -> Parts<'a> {
    [a * c - b * d, a * d + b * c]
}

fn is_zero<'a>([a, b]: Parts<'a>) -> Term<'a> {
    a.eq(0) & b.eq(0)
}

fn signed_like<'a>(x: Term<'a>, model: Term<'a>) -> Term<'a> {
    (model.lt(0) | (1 / model).lt(0)).select(-x.abs(), x.abs())
}

fn angle<'a>(rise: Term<'a>, run: Term<'a>) -> Term<'a> {
    rise.binary(Binary::Atan2, run)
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

pub(super) fn modulus<'a>(z: Parts<'a>) -> Term<'a> {
    let [scale, inverse] = scales(z);
    let [a, b] = z.map(|part| part * scale);
    is_infinite(z).select(f64::INFINITY, (a * a + b * b).sqrt() * inverse)
}

pub(super) fn divide<'a>([a, b]: Parts<'a>, w: Parts<'a>) -> Parts<'a> {
    let scale = scales(w)[0];
    let [c, d] = w.map(|part| part * scale);
    let (size, is_zero) = (c * c + d * d, is_zero([c, d]));
    let vanishes = is_infinite(w) & a.abs().lt(f64::INFINITY) & b.abs().lt(f64::INFINITY);
    [(a, a * c + b * d), (b, b * c - a * d)].map(|(own, product)| {
        vanishes.select(0, is_zero.select(own, product) / is_zero.select(c, size) * scale)
    })
}

pub(super) fn exp<'a>([a, b]: Parts<'a>) -> Parts<'a> {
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
    let usual =
        [is_right.select(larger, smaller.abs()), is_right.select(smaller, signed_like(larger, b))];
    let is_edge = is_zero(z) | b.abs().eq(f64::INFINITY);
    [is_edge.select(b.abs(), usual[0]), is_edge.select(b, usual[1])]
}

fn log<'a>(z @ [a, b]: Parts<'a>) -> Parts<'a> {
    [modulus(z).log(), angle(b, a)]
}

fn turned<'a>(f: fn(Parts<'a>) -> Parts<'a>, [a, b]: Parts<'a>) -> Parts<'a> {
    let [re, im] = f([-b, a]);
    [im, -re]
}

/// `op` of `x`, which grows like `exp`, times `factor`. A zero stays zero.
fn grown<'a>(op: Unary, x: Term<'a>, factor: Term<'a>) -> Term<'a> {
    let bounded = x.min(700).max(-700);
    bounded.unary(op) * factor * factor.eq(0).select(1, (x - bounded).abs().exp())
}

fn sinh<'a>([a, b]: Parts<'a>) -> Parts<'a> {
    [grown(Unary::Sinh, a, b.unary(Unary::Cos)), grown(Unary::Cosh, a, b.unary(Unary::Sin))]
}

fn cosh<'a>([a, b]: Parts<'a>) -> Parts<'a> {
    [grown(Unary::Cosh, a, b.unary(Unary::Cos)), grown(Unary::Sinh, a, b.unary(Unary::Sin))]
}

fn tanh<'a>([a, b]: Parts<'a>) -> Parts<'a> {
    let ([sin, cos], [sinh, cosh]) = (
        [Unary::Sin, Unary::Cos].map(|it| b.unary(it)),
        [Unary::Sinh, Unary::Cosh].map(|it| a.unary(it)),
    );
    let near = [sinh * cosh, sin * cos].map(|part| part / (sinh * sinh + cos * cos));
    choose(a.abs().gt(20), [a.sign(), 4 * sin * cos * (-2 * a.abs()).exp()], near)
}

/// The roots of `1 - z` and of `1 + z`.
fn roots<'a>([a, b]: Parts<'a>) -> [Parts<'a>; 2] {
    [sqrt([1 - a, -b]), sqrt([1 + a, b])]
}

fn asin<'a>(z @ [a, b]: Parts<'a>) -> Parts<'a> {
    let ([below, above], is_far) = (roots(z), is_infinite(z));
    let height = multiply([below[0], -below[1]], above)[1].unary(Unary::Asinh);
    let run = is_far.select(b.abs(), multiply(below, above)[0]);
    [angle(a, run), signed_like(is_far.select(f64::INFINITY, height), b)]
}

fn acos<'a>(z @ [a, b]: Parts<'a>) -> Parts<'a> {
    let [below, above] = roots(z);
    [is_infinite(z).select(angle(b.abs(), a), 2 * angle(below[0], above[0])), -asin(z)[1]]
}

fn atanh<'a>(z @ [a, b]: Parts<'a>) -> Parts<'a> {
    let (x, distance) = (a.abs(), modulus([1 - a.abs(), b]));
    let re = is_infinite(z).select(0, (4 * (x / distance) / distance).unary(Unary::Log1p) / 4);
    [signed_like(re, a), (angle(b, 1 + x) + angle(b, 1 - x)) / 2]
}
