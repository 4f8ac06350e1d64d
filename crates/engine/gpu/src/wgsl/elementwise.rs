//! Each elementwise primitive on each dtype, as an expression of named operands.

use anabranch_ir::{Binary, Compare, Prim, Reduction, Unary};
use anabranch_tensor::DType;

use super::{Code, Name, is_hoisted, unsigned};
use crate::device::wgsl_type;

impl Code {
    /// An elementwise primitive whose last operand has `dtype`. See [`domain_error`].
    pub fn apply(&mut self, prim: &Prim, dtype: DType, args: &[Name]) -> Name {
        let (ty, x) = (wgsl_type(dtype), args[0].as_str());
        let expression = match *prim {
            Prim::Unary(Unary::Not) if dtype == DType::Bool => format!("!{x}"),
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

    pub fn binary(&mut self, op: Binary, dtype: DType, x: &str, y: &str) -> Name {
        let symbol = match op {
            Binary::Add | Binary::Sub if dtype.is_float() => return self.sum(op, dtype, x, y),
            Binary::Add => "+",
            Binary::Sub => "-",
            Binary::Mul => "*",
            Binary::And => "&",
            Binary::Or => "|",
            Binary::Xor if dtype == DType::Bool => "!=",
            Binary::Xor => "^",
            _ => return self.bind(format!("{}_{}({x}, {y})", op.name(), wgsl_type(dtype))),
        };
        self.bind(format!("{x} {symbol} {y}"))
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
    use Binary::*;
    match prim {
        Prim::Binary(Div | Rem | FloorDiv | FloorMod) if dtype.is_integer() => {
            Some(format!("({last} == 0)"))
        }
        Prim::Binary(Pow) if dtype.is_signed() => Some(format!("({last} < 0)")),
        _ => None,
    }
}

/// The most times that a loop inside a primitive's function goes round.
pub fn loop_rounds(prim: &Prim, dtype: DType) -> usize {
    match (prim, dtype) {
        (Prim::Binary(Binary::Rem | Binary::FloorMod | Binary::FloorDiv), DType::F32) => 33,
        (Prim::Binary(Binary::Rem | Binary::FloorMod | Binary::FloorDiv), DType::F64) => 187,
        (Prim::Binary(Binary::Pow), _) if dtype.is_integer() => 8 * dtype.size() + 1,
        _ => 0,
    }
}
