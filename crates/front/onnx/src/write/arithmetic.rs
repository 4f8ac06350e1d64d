//! The rules for arithmetic that ONNX lacks, or on which its runtimes differ from the IR.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use anabranch_ir::{Binary, Compare, Prim, Reduction, Type, Unary};
use anabranch_library::formula::{Term, values};
use anabranch_tensor::{DType, Result, Shape};

use super::lower::node;
use crate::elements::{code_of, integer_range};
use crate::graph::Attr;

/// The operands are 32 or 64 bits wide, except for casts and work on bits.
pub fn rewrite<'a>(prim: &Prim, args: &[Term<'a>], shape: &Shape) -> Result<Option<Term<'a>>> {
    let (x, s, dtype) = (args[0], args[0].site, args[0].dtype());
    let decomposed = || {
        let args = values(args)?;
        Ok(s.with(|b| b.decompose(prim, &args))?.map(|value| s.term(value)))
    };
    Ok(Some(match *prim {
        Prim::Unary(Unary::Log2 | Unary::Log10 | Unary::Cbrt | Unary::Softplus) => {
            return decomposed();
        }
        Prim::Binary(Binary::FloorDiv) if dtype.is_float() => return decomposed(),
        Prim::Unary(op) => return Ok(unary(op, x)),
        Prim::Binary(op) => return binary(op, x, args[1], shape),
        Prim::Compare(Compare::Ne) => !x.eq(args[1]),
        Prim::Accumulate if matches!(dtype, DType::Bool | DType::String) => x,
        Prim::Accumulate => x + args[1],
        Prim::Iota(to) if to != DType::I64 => s.iota(x).cast(to),
        Prim::Bitcast(to) if dtype.is_integer() && to.is_integer() => x.cast(to),
        Prim::Cast(to) if dtype.is_float() && to.is_integer() => saturated(x.widened(), to),
        Prim::Reduce { op: op @ (Reduction::Max | Reduction::Min), ref axes }
            if dtype.is_float() =>
        {
            let axes_given = s.vector(&Vec::from_iter(axes.iter().map(|&axis| s.size(axis))));
            let name = if op == Reduction::Max { "ReduceMax" } else { "ReduceMin" };
            let types = [Type::Tensor(dtype, shape.clone())];
            let best = node(name, &[("keepdims", Attr::Int(0))], &[x, axes_given], &types);
            // Runtimes skip NaN.
            x.ne(x).reduce(Reduction::Max, axes).select(f64::NAN, best)
        }
        Prim::ArgReduce { op, axis, dtype: to } => {
            let (name, worst) = if op == Reduction::Max {
                ("ArgMax", f64::NEG_INFINITY)
            } else {
                ("ArgMin", f64::INFINITY)
            };
            let x = if dtype.is_float() { x.ne(x).select(worst, x) } else { signed_order(x) };
            let attrs = [("axis", Attr::Int(axis as i64)), ("keepdims", Attr::Int(0))];
            node(name, &attrs, &[x], &[Type::Tensor(DType::I64, shape.clone())]).cast(to)
        }
        Prim::Reduce { op, ref axes } if dtype == DType::U64 => {
            signed_order(x).reduce(op, axes).binary(Binary::Xor, s.int(i64::MIN)).cast(dtype)
        }
        Prim::Cumulative { op, axis, exclusive, reverse } if op != Reduction::Sum => {
            let turned = |x: Term<'a>| if reverse { x.reverse(axis) } else { x };
            turned(running(op, turned(x), axis, exclusive)?)
        }
        _ => return Ok(None),
    }))
}

/// Numbers in the same order as `x`, which are not uint64.
pub fn signed_order(x: Term) -> Term {
    if x.dtype() == DType::U64 {
        x.cast(DType::I64).binary(Binary::Xor, x.site.int(i64::MIN))
    } else {
        x
    }
}

fn unary(op: Unary, x: Term) -> Option<Term> {
    Some(match op {
        Unary::Relu if x.dtype().is_integer() => x.max(0),
        Unary::Rsqrt => 1 / x.sqrt(),
        Unary::Erfc => 1 - x.unary(Unary::Erf),
        // Near zero, the error of rounding `u` cancels in the quotient.
        Unary::Expm1 => {
            let u = x.exp();
            u.eq(1).select(x, x.abs().lt(0.5).select((u - 1) * x / u.log(), u - 1))
        }
        Unary::Log1p => {
            let u = 1 + x;
            u.eq(1).select(x, x.abs().lt(0.5).select(u.log() * x / (u - 1), u.log()))
        }
        // ONNX Runtime has the others only for float32.
        _ if x.dtype() != DType::F64 => return None,
        Unary::Tan => x.unary(Unary::Sin) / x.unary(Unary::Cos),
        Unary::Sinh => (x.expm1() - (-x).expm1()) / 2,
        Unary::Cosh => (x.exp() + (-x).exp()) / 2,
        Unary::Asinh => {
            let size = x.abs();
            let small = (size + size * size / (1 + (1 + size * size).sqrt())).unary(Unary::Log1p);
            x.sign() * size.gt(1e150).select(size.log() + 2f64.ln(), small)
        }
        Unary::Acosh => (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).unary(Unary::Log1p),
        Unary::Atanh => (x.unary(Unary::Log1p) - (-x).unary(Unary::Log1p)) / 2,
        Unary::Asin => (x / ((1 - x) * (1 + x)).sqrt()).unary(Unary::Atan),
        Unary::Acos => 2 * ((1 - x) / (1 + x)).sqrt().unary(Unary::Atan),
        Unary::Atan => {
            // The tangent of the error of float32's answer is that error, to three times its digits.
            let (x, rough) =
                (x.clamp(-1e300, 1e300), x.cast(DType::F32).unary(op).cast(DType::F64));
            let (sin, cos) = (rough.unary(Unary::Sin), rough.unary(Unary::Cos));
            rough + (x * cos - sin) / (x * sin + cos)
        }
        Unary::Erf => x.site.attempt(|| {
            // A series whose terms have one sign. Past 6 the result is 1.
            let (s, x) = (x.site, x.clamp(-6, 6));
            let sums = s.repeat(s.int(130), &[x, x], &|n, it| {
                let term = it[0] * (2 * x * x) / (2 * n + 3).cast(DType::F64);
                vec![term, it[1] + term]
            })?;
            Ok((FRAC_2_SQRT_PI * (-x * x).exp() * sums[1]).clamp(-1, 1))
        }),
        _ => return None,
    })
}

fn binary<'a>(op: Binary, x: Term<'a>, y: Term<'a>, shape: &Shape) -> Result<Option<Term<'a>>> {
    let (s, dtype) = (x.site, x.dtype());
    Ok(Some(match op {
        // Runtimes take these two through doubles.
        Binary::Rem if dtype.is_integer() => x - x / y * y,
        Binary::Pow if dtype.is_integer() => {
            let zeros = (x + y).zeros_like();
            let steps =
                s.repeat(s.size(8 * dtype.size()), &[zeros + 1, zeros + x, y], &|_, it| {
                    vec![
                        it[2].floor_mod(2).eq(1).select(it[0] * it[1], it[0]),
                        it[1] * it[1],
                        it[2] / 2,
                    ]
                })?;
            steps[0]
        }
        Binary::FloorDiv => {
            x / y - ((x % y).ne(0) & x.lt(0).binary(Binary::Xor, y.lt(0))).cast(dtype)
        }
        Binary::FloorMod if dtype.is_float() => {
            let rest = x % y;
            (rest.ne(0) & rest.lt(0).binary(Binary::Xor, y.lt(0))).select(rest + y, rest)
        }
        Binary::Atan2 => {
            let is_negative = |x: Term<'a>| x.lt(0) | (1 / x).lt(0);
            let is_alike = x.abs().eq(y.abs());
            let slope = is_alike.select(x.ne(0).cast(dtype), (x / y).abs()).unary(Unary::Atan);
            let angle = is_negative(y).select(PI - slope, slope);
            is_negative(x).select(-angle, angle)
        }
        Binary::Shl | Binary::Shr => {
            // A negative number is shifted to the right as its complement.
            let (wide, count) = (x.cast(DType::I64), y.cast(DType::I64));
            let fill = if op == Binary::Shr && dtype.is_signed() {
                -wide.lt(0).cast(DType::I64)
            } else {
                s.int(0)
            };
            let operands =
                [wide.binary(Binary::Xor, fill), count.clamp(0, 63)].map(|it| it.cast(DType::U64));
            let direction = Attr::Text(if op == Binary::Shl { "LEFT" } else { "RIGHT" }.into());
            let moved = node(
                "BitShift",
                &[("direction", direction)],
                &operands,
                &[Type::Tensor(DType::U64, shape.clone())],
            );
            let moved = moved.cast(DType::I64).only_where(count.ge(0) & count.lt(64));
            moved.binary(Binary::Xor, fill).cast(dtype)
        }
        _ => return Ok(None),
    }))
}

/// ONNX leaves the cast of NaN, or of what is out of range, undefined.
fn saturated(x: Term, to: DType) -> Term {
    let [least, most] = integer_range(to, 8 * to.size());
    let is_over = x.ge(most + 1.0);
    let inside = x.max(least).only_where(x.lt(most + 1.0));
    let whole = node(
        "Cast",
        &[("to", Attr::Int(code_of(to)))],
        &[inside],
        &[Type::Tensor(to, x.known_shape())],
    );
    is_over.select(most, whole)
}

/// A running product, maximum or minimum. Each trip doubles how far back an element has seen.
fn running(op: Reduction, x: Term, axis: usize, exclusive: bool) -> Result<Term> {
    let (s, len, combine) = (x.site, x.dim(axis), op.binary(x.dtype()));
    let (places, later) = (s.iota(len), x.rank()? - axis);
    let earlier = |x, distance| Term::gather(x, axis, Term::max(places - distance, 0));
    let trips = ((len + 1).cast(DType::F64).log() / 2f64.ln()).index() + 1;
    let all = s.repeat(trips, &[x, s.int(1)], &|_, it| {
        let combined = earlier(it[0], it[1]).binary(combine, it[0]);
        vec![places.ge(it[1]).expand_to(later).select(combined, it[0]), it[1] * 2]
    })?[0];
    let none = s.zeros(x.dtype(), &[s.int(0)]).reduce(op, &[0]);
    Ok(if exclusive {
        places.eq(0).expand_to(later).select(none, earlier(all, s.int(1)))
    } else {
        all
    })
}
