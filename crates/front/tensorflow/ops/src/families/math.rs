//! Elementwise arithmetic, comparisons, logic and casts.

use anabranch_graph::DataType;
use anabranch_ir::{Binary, Prim, Unary};
use anabranch_library::bits::{bits, next_after, population_count, reinterpret};
use anabranch_library::float8::Float8;
use anabranch_tensor::{DType, Result, Shape};

use crate::formula::{NodeSite, Term, binary, single, unary};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    binary("Add", |x, y| x + y),
    binary("AddV2", |x, y| x + y),
    binary("Sub", |x, y| x - y),
    binary("Mul", |x, y| x * y),
    binary("Div", |x, y| x / y),
    binary("RealDiv", |x, y| x / y),
    binary("TruncateDiv", |x, y| truncate(x / y)),
    binary("FloorDiv", floor_div),
    binary("Mod", |x, y| x % y),
    binary("TruncateMod", |x, y| x % y),
    binary("FloorMod", |x, y| x.floor_mod(y)),
    binary("Pow", pow),
    binary("Maximum", |x, y| x.max(y)),
    binary("Minimum", |x, y| x.min(y)),
    binary("Atan2", |y, x| y.binary(Binary::Atan2, x)),
    binary("SquaredDifference", |x, y| (x - y).conj() * (x - y)),
    binary("DivNoNan", div_no_nan),
    binary("MulNoNan", mul_no_nan),
    binary("Xdivy", xdivy),
    binary("Xlogy", |x, y| times_log(x, y, y.log(), y)),
    binary("Xlog1py", |x, y| times_log(x, y, y.unary(Unary::Log1p), y + 1)),
    binary("NextAfter", |x, goal| {
        next_after(x, goal).with_gradient(&[x], |dy| vec![dy.sum_to(x.shape())])
    }),
    single("AddN", add_n),
    single("AccumulateNV2", add_n),
    single("ClipByValue", |s| Ok(s.input(0).clamp(s.input(1), s.input(2)))),
    unary("Neg", |x| -x),
    unary("Abs", |x| x.abs()),
    unary("Sign", |x| x.sign()),
    unary("Square", |x| x * x),
    unary("Reciprocal", |x| 1 / x),
    unary("Inv", |x| 1 / x),
    unary("Floor", |x| x.floor()),
    unary("Ceil", |x| x.ceil()),
    unary("Rint", |x| x.round()),
    unary("Round", |x| if x.dtype().is_integer() { x } else { x.round() }),
    unary("Sqrt", |x| x.sqrt()),
    unary("Rsqrt", |x| x.rsqrt()),
    unary("Exp", |x| x.exp()),
    unary("Expm1", |x| x.expm1()),
    unary("Log", |x| x.log()),
    unary("Log1p", |x| x.unary(Unary::Log1p)),
    unary("Sin", |x| x.unary(Unary::Sin)),
    unary("Cos", |x| x.unary(Unary::Cos)),
    unary("Tan", |x| x.unary(Unary::Tan)),
    unary("Asin", |x| x.unary(Unary::Asin)),
    unary("Acos", |x| x.unary(Unary::Acos)),
    unary("Atan", |x| x.unary(Unary::Atan)),
    unary("Sinh", |x| x.unary(Unary::Sinh)),
    unary("Cosh", |x| x.unary(Unary::Cosh)),
    unary("Tanh", |x| x.tanh()),
    unary("Asinh", |x| x.unary(Unary::Asinh)),
    unary("Acosh", |x| x.unary(Unary::Acosh)),
    unary("Atanh", |x| x.unary(Unary::Atanh)),
    unary("Sigmoid", |x| x.sigmoid()),
    unary("Erf", |x| x.unary(Unary::Erf)),
    unary("Erfc", |x| x.unary(Unary::Erfc)),
    // A gradient graph conjugates the result that it gives to these two.
    single("TanhGrad", |s| alike(s, |y, dy| dy * (1 - y * y))),
    single("SigmoidGrad", |s| alike(s, |y, dy| (1 - y) * y * dy)),
    single("SqrtGrad", |s| alike(s, |y, dy| scale_cotangent(dy, 0.5 / y))),
    single("RsqrtGrad", |s| alike(s, |y, dy| scale_cotangent(dy, -0.5 * (y * y * y)))),
    single("ReciprocalGrad", |s| alike(s, |y, dy| scale_cotangent(dy, -(y * y)))),
    single("InvGrad", |s| alike(s, |y, dy| scale_cotangent(dy, -(y * y)))),
    binary("Complex", |re, im| re.binary(Binary::Complex, im)),
    unary("ComplexAbs", |z| z.abs()),
    unary("Conj", |z| z.conj()),
    unary("Real", |z| z.unary(Unary::Real)),
    unary("Imag", |z| z.unary(Unary::Imag)),
    unary("Angle", |z| z.unary(Unary::Imag).binary(Binary::Atan2, z.unary(Unary::Real))),
    single("Equal", |s| equality(s, true)),
    single("NotEqual", |s| equality(s, false)),
    binary("Less", |x, y| x.lt(y)),
    binary("LessEqual", |x, y| x.le(y)),
    binary("Greater", |x, y| x.gt(y)),
    binary("GreaterEqual", |x, y| x.ge(y)),
    single("ApproximateEqual", |s| Ok((s.input(0) - s.input(1)).abs().lt(s.float("tolerance")?))),
    unary("IsNan", |x| x.ne(x)),
    unary("IsInf", |x| x.abs().eq(f64::INFINITY)),
    unary("IsFinite", |x| x.abs().lt(f64::INFINITY)),
    binary("LogicalAnd", |x, y| x & y),
    binary("LogicalOr", |x, y| x | y),
    unary("LogicalNot", |x| !x),
    binary("BitwiseAnd", |x, y| x & y),
    binary("BitwiseOr", |x, y| x | y),
    binary("BitwiseXor", |x, y| x.binary(Binary::Xor, y)),
    unary("Invert", |x| !x),
    binary("LeftShift", |x, y| x.binary(Binary::Shl, shift_count(y))),
    binary("RightShift", |x, y| x.binary(Binary::Shr, shift_count(y))),
    unary("PopulationCount", |x| population_count(x).cast(DType::U8)),
    single("Select", select_rows),
    single("SelectV2", |s| Ok(s.input(0).select(s.input(1), s.input(2)))),
    single("Cast", cast),
    single("_HostCast", cast),
    single("Bitcast", |s| reinterpret(s.input(0), s.attr("type")?)),
    single("ToBool", to_bool),
    single("_UnaryOpsComposition", |s| {
        let ops: Vec<&str> = s.attr("op_names")?;
        Ok(ops.into_iter().fold(s.input(0), |x, op| s.apply(op, &[], &[x])))
    }),
];

/// An op of two inputs that does not broadcast them.
pub(super) fn alike<'a>(
    s: NodeSite<'a>,
    f: impl Fn(Term<'a>, Term<'a>) -> Term<'a>,
) -> Result<Term<'a>> {
    let [x, y] = s.inputs();
    x.require_shape_of(y).map(|()| f(x, y))
}

/// A zero cotangent stays zero whatever the derivative is. Only a derivative that is not finite is
/// left out, so that the result is still linear in the cotangent.
fn scale_cotangent<'a>(dy: Term<'a>, derivative: Term<'a>) -> Term<'a> {
    dy * derivative.conj().only_where(dy.ne(0) | derivative.abs().lt(f64::INFINITY))
}

fn truncate(x: Term) -> Term {
    if x.dtype().is_float() { x.lt(0).select(x.ceil(), x.floor()) } else { x }
}

/// Of floats, TensorFlow takes the floor of the rounded quotient.
fn floor_div<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    if x.dtype().is_float() { (x / y).floor() } else { x.binary(Binary::FloorDiv, y) }
}

fn shift_count(count: Term) -> Term {
    count.clamp(0, 8 * count.dtype().size() as i64 - 1)
}

fn pow<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let squares = y.as_constant().is_some() && y.is(x.site.number(x.dtype(), 2.0));
    if squares { x * x } else { x.pow(y) }
}

/// The divisor is replaced where it is zero, so that the derivative has no NaN either.
pub(super) fn div_no_nan<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    (x / y.eq(0).select(1, y)).only_where(y.ne(0))
}

/// It is zero where `y` is, but its derivative by `y` is not.
fn mul_no_nan<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    (x * y).only_where(y.ne(0)).with_gradient(&[x, y], |dz| {
        let terms = [(x, scale_cotangent(y.conj(), dz.conj())), (y, scale_cotangent(dz, x))];
        terms.map(|(input, term)| term.sum_to(input.shape())).into()
    })
}

fn xdivy<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    (x / x.eq(0).select(1, y)).only_where(x.ne(0))
}

/// `x * log`, where `log` is that of `argument`, which rises as `y` does. It is zero where `x` is,
/// but its derivative by `x` is not.
fn times_log<'a>(x: Term<'a>, y: Term<'a>, log: Term<'a>, argument: Term<'a>) -> Term<'a> {
    (x * log).only_where(x.ne(0)).with_gradient(&[x, y], |dz| {
        let slopes = [(x, log), (y, xdivy(x, argument))];
        slopes.map(|(input, slope)| (dz * slope.conj()).sum_to(input.shape())).into()
    })
}

fn add_n(s: NodeSite) -> Result<Term> {
    let rest = s.all_inputs().into_iter().skip(1);
    let add = |sum: Term, x: Term| {
        let (sum, x) = (sum.value()?, x.value()?);
        s.with(|cx| super::lists::accumulate(cx, sum, x))
    };
    Ok(rest.fold(s.input(0), |sum, x| s.attempt(|| Ok(s.term(add(sum, x)?)))))
}

/// Shapes that are known not to broadcast may give a plain answer. Those that prove so only at run
/// time always fail, since the result's rank would otherwise be unknown.
fn equality(s: NodeSite, equal: bool) -> Result<Term> {
    let [x, y] = s.inputs();
    let (a, b) = (x.known_shape(), y.known_shape());
    let aligned =
        a.dims().unwrap_or_default().iter().rev().zip(b.dims().unwrap_or_default().iter().rev());
    let clash = aligned.filter_map(|(m, n)| m.zip(*n)).any(|(m, n)| m != n && m != 1 && n != 1);
    if clash && !s.attr::<bool>("incompatible_shape_error")? {
        return Ok(s.flag(!equal));
    }
    Ok(if equal { x.eq(y) } else { x.ne(y) })
}

/// The condition is a scalar, a vector that picks whole rows, or as large as the alternatives.
fn select_rows(s: NodeSite) -> Result<Term> {
    let [condition, x, y] = s.inputs();
    x.require_shape_of(y)?;
    s.promise(x.known_shape());
    match condition.rank()? {
        0 => Ok(condition.select(x, y)),
        1 if x.rank()? > 1 => {
            let rows = condition.expect(Shape::from_iter([x.known_shape().dim(0)]));
            Ok(rows.expand_to(x.rank()?).select(x, y))
        }
        _ => condition.require_shape_of(x).map(|()| condition.select(x, y)),
    }
}

/// Such floats are held as their bytes.
fn float8(ty: DataType) -> Option<Float8> {
    ty.is_float8().then_some(if ty == DataType::FLOAT8_E5M2 { Float8::E5M2 } else { Float8::E4M3 })
}

fn cast(s: NodeSite) -> Result<Term> {
    let (x, to) = (s.input(0), s.attr::<DType>("DstT")?);
    let x = float8(s.attr("SrcT")?).map_or(x, |format| format.decode(x));
    if let Some(format) = float8(s.attr("DstT")?) {
        return Ok(format.encode(x));
    }
    let precision = |dtype| match dtype {
        DType::BF16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        _ => 52,
    };
    let from = x.dtype();
    if s.attr("Truncate")? && from.is_float() && to.is_float() && from.size() > to.size() {
        let bits = bits(x);
        let mask = s.int(-1 << (precision(from) - precision(to))).cast(bits.dtype());
        let cut = x.ne(x).select(x, s.prim(Prim::Bitcast(from), &[bits & mask]));
        return Ok(cut.cast(to).with_gradient(&[x], |dy| vec![dy.cast(from)]));
    }
    Ok(x.cast(to))
}

fn to_bool(s: NodeSite) -> Result<Term> {
    let x = s.input(0);
    s.promise(Shape::scalar());
    Ok(if x.rank()? == 0 { x.ne(s.zero(x.dtype())) } else { x.element_count().gt(0) })
}
