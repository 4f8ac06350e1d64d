//! Arithmetic, logic, casts and activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use anabranch_ir::{Binary, Compare, Unary};
use anabranch_library::bits::reinterpret;
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, Tensor, ensure};

use super::{NodeSite, Op, pointwise, single, tensor_of};
use crate::elements::Narrow;

macro_rules! unary {
    ($name:literal, $op:ident) => {
        pointwise($name, |s| Ok(s.input(0).unary(Unary::$op)))
    };
}

macro_rules! binary {
    ($name:literal, $op:ident) => {
        pointwise($name, |s| pair(s).map(|[x, y]| x.binary(Binary::$op, y)))
    };
}

macro_rules! compare {
    ($name:literal, $op:ident) => {
        Op {
            is_arithmetic: false,
            gives: |_, _| tensor_of(DType::Bool),
            ..pointwise($name, |s| pair(s).map(|[x, y]| x.compare(Compare::$op, y)))
        }
    };
}

pub const OPS: &[Op] = &[
    unary!("Abs", Abs),
    unary!("Acos", Acos),
    unary!("Acosh", Acosh),
    unary!("Asin", Asin),
    unary!("Asinh", Asinh),
    unary!("Atan", Atan),
    unary!("Atanh", Atanh),
    unary!("BitwiseNot", Not),
    unary!("Cos", Cos),
    unary!("Cosh", Cosh),
    unary!("Erf", Erf),
    unary!("Exp", Exp),
    unary!("Expm1", Expm1),
    unary!("Log", Log),
    unary!("Log1p", Log1p),
    unary!("Neg", Neg),
    unary!("Not", Not),
    unary!("Relu", Relu),
    unary!("Sigmoid", Sigmoid),
    unary!("Sign", Sign),
    unary!("Sin", Sin),
    unary!("Sinh", Sinh),
    unary!("Softplus", Softplus),
    unary!("Sqrt", Sqrt),
    unary!("Tan", Tan),
    unary!("Tanh", Tanh),
    unary!("Ceil", Ceil),
    unary!("Floor", Floor),
    unary!("Round", Round),
    binary!("Add", Add),
    binary!("Sub", Sub),
    binary!("Mul", Mul),
    binary!("Div", Div),
    binary!("And", And),
    binary!("Or", Or),
    binary!("Xor", Xor),
    binary!("BitwiseAnd", And),
    binary!("BitwiseOr", Or),
    binary!("BitwiseXor", Xor),
    compare!("Equal", Eq),
    compare!("Less", Lt),
    compare!("LessOrEqual", Le),
    compare!("Greater", Gt),
    compare!("GreaterOrEqual", Ge),
    pointwise("Reciprocal", |s| Ok(1 / s.input(0))),
    pointwise("Pow", |s| pair(s).map(|[x, y]| power(x, y))),
    pointwise("Mod", |s| {
        let op = if s.attr_or("fmod", false)? { Binary::Rem } else { Binary::FloorMod };
        Ok(s.input(0).binary(op, s.input(1)))
    }),
    pointwise("BitShift", |s| {
        let is_left = s.word("direction", &["RIGHT", "LEFT"])? == "LEFT";
        Ok(s.input(0).binary(if is_left { Binary::Shl } else { Binary::Shr }, s.input(1)))
    }),
    pointwise("Sum", |s| Ok(fold(s, Binary::Add))),
    pointwise("Max", |s| Ok(fold(s, Binary::Max))),
    pointwise("Min", |s| Ok(fold(s, Binary::Min))),
    pointwise("Mean", |s| Ok(fold(s, Binary::Add) / s.slots.len() as i64)),
    pointwise("Where", |s| Ok(s.input(0).select(s.input(1), s.input(2)))),
    pointwise("IsNaN", |s| Ok(s.input(0).ne(s.input(0)))),
    pointwise("IsInf", |s| {
        let side = |name, end: f64| s.attr_or(name, true).map(|it| s.input(0).eq(end) & s.flag(it));
        Ok(side("detect_negative", f64::NEG_INFINITY)? | side("detect_positive", f64::INFINITY)?)
    }),
    pointwise("Clip", |s| {
        let (x, low, high) = (s.input(0), s.setting(1, "min")?, s.setting(2, "max")?);
        let x = low.map_or(x, |low| x.max(low.reshape(&[]).cast(x.dtype())));
        Ok(high.map_or(x, |high| x.min(high.reshape(&[]).cast(x.dtype()))))
    }),
    Op {
        is_arithmetic: false,
        ..pointwise("Cast", |s| cast(s, s.attr("to")?, Narrow::of(s.attr("to")?)))
    },
    single("CastLike", |s| cast(s, s.input(1).dtype(), s.narrow(1))),
    single("BitCast", |s| {
        let (x, to) = (s.input(0), s.attr::<DType>("to")?);
        let is_plain = s.narrow(0).is_none() && Narrow::of(s.attr("to")?).is_none();
        ensure!(
            is_plain,
            Unimplemented,
            "BitCast does not take types that are under 8 bits or 8-bit floats"
        );
        ensure!(x.dtype().size() == to.size(), "cannot read {} as {to}", x.dtype());
        reinterpret(x, to)
    })
    .giving(|s, _| tensor_of(s.attr("to")?)),
    pointwise("PRelu", |s| {
        let (x, slope) = (s.input(0), s.input(1));
        // Before opset 7, a vector had a slope for each channel.
        let is_by_channel = s.node.opset < 7 && slope.rank()? == 1;
        let slope =
            if is_by_channel { slope.expand_to(x.rank()?.saturating_sub(1)) } else { slope };
        Ok(x.lt(0).select(x * slope, x))
    }),
    pointwise("Shrink", |s| {
        let (x, bias, limit) = (s.input(0), s.attr_or("bias", 0.0)?, s.attr_or("lambd", 0.5)?);
        let wide = if x.dtype().is_float() { x } else { x.cast(DType::F64) };
        Ok(wide
            .lt(-limit)
            .select(wide + bias, (wide - bias).only_where(wide.gt(limit)))
            .cast(x.dtype()))
    }),
    pointwise("Celu", |s| {
        let alpha = s.attr_or("alpha", 1.0)?;
        Ok(widened(s, |x| x.lt(0).select(alpha * (x.min(0) / alpha).expm1(), x)))
    }),
    pointwise("Elu", |s| s.attr_or("alpha", 1.0).map(|alpha| widened(s, |x| elu(x, alpha)))),
    pointwise("Selu", |s| {
        let alpha = s.attr_or("alpha", 1.673_263_192_176_818_8)?;
        let gamma = s.attr_or("gamma", 1.050_701_022_148_132_3)?;
        Ok(widened(s, |x| gamma * elu(x, alpha)))
    }),
    pointwise("Gelu", |s| {
        let is_exact = s.word("approximate", &["none", "tanh"])? == "none";
        Ok(widened(s, |x| gelu(x, is_exact)))
    }),
    pointwise("GeGLU", |s| {
        let is_exact = s.word("approximate", &["none", "tanh"])? == "none";
        Ok(widened(s, |x| gelu(x, is_exact)) * s.input(1))
    }),
    pointwise("HardSigmoid", |s| {
        let (alpha, beta) = (s.attr_or("alpha", 0.2)?, s.attr_or("beta", 0.5)?);
        Ok(widened(s, |x| hard_sigmoid(x, alpha, beta)))
    }),
    pointwise("HardSwish", |s| Ok(widened(s, |x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5)))),
    pointwise("LeakyRelu", |s| Ok(leaky_relu(s.input(0), s.attr_or("alpha", 0.01)?))),
    pointwise("Mish", |s| Ok(widened(s, |x| x * x.unary(Unary::Softplus).tanh()))),
    pointwise("Softsign", |s| Ok(widened(s, softsign))),
    pointwise("Swish", |s| s.attr_or("alpha", 1.0).map(|alpha| widened(s, |x| swish(x, alpha)))),
    pointwise("SwiGLU", |s| Ok(swish(s.input(0), s.attr_or("alpha", 1.0)?) * s.input(1))),
    pointwise("ThresholdedRelu", |s| Ok(thresholded(s.input(0), s.attr_or("alpha", 1.0)?))),
    single("Identity", |s| Ok(s.input(0))),
    single("Constant", |s| {
        let mut values = s.node.attrs.keys().filter(|name| name.contains("value"));
        Ok(s.constant(s.attr::<Tensor>(values.next().map_or("value", String::as_str))?))
    }),
];

/// Before opset 7, `axis` said where the second operand's axes lie among those of the first.
fn pair(s: NodeSite<'_>) -> Result<[Term<'_>; 2]> {
    let [x, y] = s.inputs();
    Ok([x, if s.has("axis") { y.expand_to(x.rank()? - s.axis(x, 0)?) } else { y }])
}

fn fold(s: NodeSite, op: Binary) -> Term {
    s.all_inputs()[1..].iter().fold(s.input(0), |all, &x| all.binary(op, x))
}

/// A half float's steps are taken in float32, and rounded once.
fn widened<'a>(s: NodeSite<'a>, f: impl FnOnce(Term<'a>) -> Term<'a>) -> Term<'a> {
    f(s.input(0).widened()).cast(s.input(0).dtype())
}

/// The exponent may have another dtype. Exporters write squares and cubes this way.
pub fn power<'a>(x: Term<'a>, exponent: Term<'a>) -> Term<'a> {
    let dtype = x.dtype();
    let known = exponent.as_constant().filter(|it| it.rank() <= x.ty().rank().unwrap_or(0));
    match known.and_then(|it| anabranch_library::elements::double(&it).ok()) {
        Some(1.0) => x,
        Some(2.0) => x * x,
        Some(3.0) => (x.widened() * x.widened() * x.widened()).cast(dtype),
        _ if dtype.is_integer() && exponent.dtype().is_float() => {
            x.cast(DType::F64).pow(exponent.cast(DType::F64)).cast(dtype)
        }
        _ => x.widened().pow(exponent.cast(x.widened().dtype())).cast(dtype),
    }
}

fn cast(s: NodeSite, to: DType, narrow: Option<Narrow>) -> Result<Term> {
    let saturates = s.attr_or("saturate", true)?;
    Ok(narrow.map_or_else(|| s.input(0).cast(to), |format| format.convert(s.input(0), saturates)))
}

pub fn elu(x: Term, alpha: f64) -> Term {
    x.lt(0).select(alpha * x.min(0).expm1(), x)
}

pub fn gelu(x: Term, is_exact: bool) -> Term {
    let step = match is_exact {
        true => (x * FRAC_1_SQRT_2).unary(Unary::Erf),
        false => (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh(),
    };
    0.5 * x * (step + 1)
}

pub fn hard_sigmoid(x: Term, alpha: f64, beta: f64) -> Term {
    (alpha * x + beta).clamp(0, 1)
}

pub fn leaky_relu(x: Term, alpha: f64) -> Term {
    x.gt(0).select(x, x * alpha)
}

pub fn softsign(x: Term) -> Term {
    x / (x.abs() + 1)
}

pub fn swish(x: Term, alpha: f64) -> Term {
    x * if alpha == 1.0 { x } else { x * alpha }.sigmoid()
}

pub fn thresholded(x: Term, alpha: f64) -> Term {
    x.only_where(x.gt(alpha))
}
