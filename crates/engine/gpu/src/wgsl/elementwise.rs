//! Each elementwise primitive on each dtype, as an expression of named operands.
//!
//! What is no operator is the library's function of the same name or, if there is none, its
//! decomposition.

use std::convert::Infallible;

use anabranch_ir::{Binary, Class, Compare, Decomposition, Prim, Reduction, Step, Type, Unary};
use anabranch_plan::element_bits;
use anabranch_tensor::DType;

use super::{Code, Name, is_hoisted, library, unsigned};
use crate::device::wgsl_type;

/// WGSL's operator for a primitive, if it means the same.
fn operator(prim: &Prim, dtype: DType) -> Option<&'static str> {
    Some(match prim {
        Prim::Unary(Unary::Not) if dtype == DType::Bool => "!",
        Prim::Binary(Binary::Add) => "+",
        Prim::Binary(Binary::Sub) => "-",
        Prim::Binary(Binary::Mul) => "*",
        Prim::Binary(Binary::And) => "&",
        Prim::Binary(Binary::Or) => "|",
        Prim::Binary(Binary::Xor) if dtype == DType::Bool => "!=",
        Prim::Binary(Binary::Xor) => "^",
        _ => return None,
    })
}

/// Whether a primitive is neither an operator nor a function of the library.
fn is_missing(prim: &Prim, dtype: DType) -> bool {
    let name = match prim {
        Prim::Unary(op) => op.name(),
        Prim::Binary(op) => op.name(),
        _ => return false,
    };
    operator(prim, dtype).is_none() && !library::declares(&format!("{name}_{}", wgsl_type(dtype)))
}

/// What stands in for a missing primitive.
fn substitute(prim: &Prim, dtype: DType) -> Option<Decomposition> {
    let count = if let Prim::Binary(_) = prim { 2 } else { 1 };
    is_missing(prim, dtype).then(|| Decomposition::of(prim, &vec![Type::scalar(dtype); count]))?
}

/// Whether [`Code::apply`] takes an elementwise primitive whose last operand has `dtype`.
pub fn has_code(prim: &Prim, dtype: DType) -> bool {
    let has_step = |(prim, last): (&Prim, &Type)| last.dtype().is_some_and(|it| has_code(prim, it));
    !is_missing(prim, dtype) || substitute(prim, dtype).is_some_and(|it| it.prims().all(has_step))
}

impl Code {
    /// An elementwise primitive whose last operand has `dtype`. See [`domain_error`].
    pub fn apply(&mut self, prim: &Prim, dtype: DType, args: &[Name]) -> Name {
        if let Some(steps) = substitute(prim, dtype) {
            return self.decomposed(&steps, dtype, args);
        }
        let (ty, x) = (wgsl_type(dtype), args[0].as_str());
        let expression = match *prim {
            Prim::Unary(_) if let Some(symbol) = operator(prim, dtype) => format!("{symbol}{x}"),
            Prim::Unary(op) => format!("{}_{ty}({x})", op.name()),
            Prim::Binary(op) => return self.binary(op, dtype, x, &args[1]),
            Prim::Compare(op) => compare(op, dtype, x, &args[1]),
            // A choice between the things compared would become a minimum, which drops NaNs.
            Prim::Select if dtype.is_float() => {
                format!("select(opaque_{ty}({}), {}, {x})", args[2], args[1])
            }
            Prim::Select => format!("select({}, {}, {x})", args[2], args[1]),
            Prim::Cast(to) => cast(x, dtype, to),
            Prim::Bitcast(to) if to == dtype => x.into(),
            Prim::Bitcast(to) => format!("bitcast<{}>({x})", wgsl_type(to)),
            _ => unreachable!("{prim:?} is not elementwise"),
        };
        self.bind(expression)
    }

    fn decomposed(&mut self, steps: &Decomposition, dtype: DType, args: &[Name]) -> Name {
        let mut take = |step: Step<(Name, DType)>| match step {
            Step::Constant(number) => {
                let bits = element_bits(number.bytes().expect("a constant is a number"));
                (self.constant(number.dtype(), bits), number.dtype())
            }
            Step::Apply(prim, mut args, _) if prim.info().class == Class::Identity => {
                args.remove(0)
            }
            Step::Apply(prim, args, ty) => {
                let (names, dtypes): (Vec<_>, Vec<_>) = args.into_iter().unzip();
                let result = self.apply(prim, dtypes[dtypes.len() - 1], &names);
                (result, ty.dtype().expect("a step gives a number"))
            }
        };
        let args = args.iter().map(|name| (name.clone(), dtype)).collect();
        let Ok((result, _)) = steps.evaluate(args, |step| Ok::<_, Infallible>(take(step)));
        result
    }

    pub fn binary(&mut self, op: Binary, dtype: DType, x: &str, y: &str) -> Name {
        match operator(&Prim::Binary(op), dtype) {
            Some("+" | "-") if dtype.is_float() => self.sum(op, dtype, x, y),
            Some(symbol) => self.bind(format!("{x} {symbol} {y}")),
            None => self.bind(format!("{}_{}({x}, {y})", op.name(), wgsl_type(dtype))),
        }
    }

    /// Hides an operand wherever a compiler would cancel it, as in `(x + y) - x` or `x - x`.
    fn sum(&mut self, op: Binary, dtype: DType, x: &str, y: &str) -> Name {
        let operand = |own: &str, other: &str| {
            let is_in = |parts: &[Name; 2]| {
                parts.iter().any(|it| it == other)
                    || (is_hoisted(other) && parts.iter().any(|it| is_hoisted(it)))
            };
            match self.sums.get(own).is_some_and(is_in) {
                true => format!("opaque_{}({own})", wgsl_type(dtype)),
                false => own.to_string(),
            }
        };
        let name = self.bind(match op {
            Binary::Sub if x == y => format!("opaque_{}({x}) - {y}", wgsl_type(dtype)),
            Binary::Sub => format!("{} - {}", operand(x, y), operand(y, x)),
            _ => format!("{} + {}", operand(x, y), operand(y, x)),
        });
        self.sums.insert(name.clone(), [x.into(), y.into()]);
        name
    }

    /// Whether `x` is strictly better than `y` in a search for a maximum or minimum.
    pub fn beats(&mut self, op: Reduction, dtype: DType, x: &str, y: &str) -> Name {
        let op = if op == Reduction::Max { Compare::Gt } else { Compare::Lt };
        self.bind(compare(op, dtype, x, y))
    }
}

fn compare(op: Compare, dtype: DType, x: &str, y: &str) -> String {
    let (x, y) = match dtype {
        DType::Bool => (format!("u32({x})"), format!("u32({y})")),
        // This is how programs test for NaN.
        _ if dtype.is_float() && x == y => (format!("opaque_{}({x})", wgsl_type(dtype)), y.into()),
        _ => (x.into(), y.into()),
    };
    match op {
        Compare::Eq => format!("({x} == {y})"),
        // WGSL's own is false of a NaN on some drivers.
        Compare::Ne => format!("!({x} == {y})"),
        Compare::Lt => format!("({x} < {y})"),
        Compare::Le => format!("({x} <= {y})"),
        Compare::Gt => format!("({x} > {y})"),
        Compare::Ge => format!("({x} >= {y})"),
    }
}

/// An expression for `x` as another dtype.
pub fn cast(x: &str, from: DType, to: DType) -> String {
    let (source, target) = (wgsl_type(from), wgsl_type(to));
    if from == to {
        x.into()
    } else if from.is_float() && to == DType::Bool {
        format!("!is_zero_{source}({x})")
    } else if from.is_float() && to.is_integer() {
        // WGSL saturates too, but at the greatest integer that the float can hold.
        let bits = 8 * to.size() - usize::from(to.is_signed());
        let (greatest, limit) = (u64::MAX >> (64 - bits), (1u128 << bits) as f64);
        let greatest = format!("{target}({greatest}{})", if to.size() == 8 { "lu" } else { "u" });
        let saturated = format!("select({target}({x}), {greatest}, {x} >= {limit:e})");
        format!("select({saturated}, {target}(0), is_nan_{source}({x}))")
    } else if from.is_integer() && to.is_integer() {
        // The source's signedness decides how it is extended.
        let signed = if to.size() == 8 { DType::I64 } else { DType::I32 };
        let resized = if from.is_signed() { signed } else { unsigned(to) };
        let cast = format!("bitcast<{target}>({}({x}))", wgsl_type(resized));
        // Mesa 22 gets an order comparison with a constant wrong if it sees a widening before it.
        let zero = format!("bitcast<{target}>(u64(hidden_zero) << 32u)");
        if to.size() > from.size() { format!("({cast} | {zero})") } else { cast }
    } else {
        format!("{target}({x})")
    }
}

/// The condition on its last operand under which a primitive fails, if it can.
pub fn domain_error(prim: &Prim, dtype: DType, last: &str) -> Option<String> {
    let Prim::Binary(op) = prim else { return None };
    Some(compare(op.fails_if(dtype)?, dtype, last, "0"))
}

/// The most times that a loop inside a primitive's function goes round.
pub fn loop_rounds(prim: &Prim, dtype: DType) -> usize {
    if let Some(steps) = substitute(prim, dtype) {
        return steps
            .prims()
            .map(|(prim, last)| loop_rounds(prim, last.dtype().unwrap_or(dtype)))
            .sum();
    }
    match (prim, dtype) {
        (Prim::Binary(Binary::Rem | Binary::FloorMod | Binary::FloorDiv), DType::F32) => 33,
        (Prim::Binary(Binary::Rem | Binary::FloorMod | Binary::FloorDiv), DType::F64) => 187,
        (Prim::Binary(Binary::Pow), _) if dtype.is_integer() => 8 * dtype.size() + 1,
        _ => 0,
    }
}
