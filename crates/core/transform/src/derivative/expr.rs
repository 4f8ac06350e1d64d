//! Elementwise formulas, written with operators and then added to a builder.

use std::ops::{Add, BitAnd, Div, Mul, Neg, Sub};

use anabranch_ir::{Binary, Builder, Compare, Prim, Unary, Value, Values};
use anabranch_tensor::{DType, Result, bail, err};

#[derive(Clone)]
pub enum Expr {
    Value(Value),
    /// Supplied when the formula is built, and only if it is mentioned.
    Hole(Hole),
    /// Takes the dtype of the last operand beside it.
    Number(f64),
    Apply(Prim, Vec<Expr>),
}

/// A value of the instruction that a formula is about.
#[derive(Clone, Copy)]
pub enum Hole {
    Operand(usize),
    Result,
    /// The derivative that the formula scales.
    Seed,
}

pub type Fill<'a> = dyn FnMut(&mut Builder, Hole) -> Result<Value> + 'a;

pub fn of(value: Value) -> Expr {
    Expr::Value(value)
}

pub fn select(condition: Expr, if_true: impl Into<Expr>, if_false: impl Into<Expr>) -> Expr {
    Expr::Apply(Prim::Select, vec![condition, if_true.into(), if_false.into()])
}

impl Expr {
    pub fn map(self, op: Unary) -> Self {
        Self::Apply(Prim::Unary(op), vec![self])
    }

    pub fn cast(self, dtype: DType) -> Self {
        Self::Apply(Prim::Cast(dtype), vec![self])
    }

    pub fn with(self, op: Binary, other: impl Into<Self>) -> Self {
        Self::Apply(Prim::Binary(op), vec![self, other.into()])
    }

    pub fn is(self, op: Compare, other: impl Into<Self>) -> Self {
        Self::Apply(Prim::Compare(op), vec![self, other.into()])
    }

    /// Adds a formula without holes.
    pub fn build(&self, b: &mut Builder) -> Result<Value> {
        self.build_with(b, &mut |_, _| bail!(Internal, "a formula has a hole"))
    }

    pub fn build_with(&self, b: &mut Builder, fill: &mut Fill) -> Result<Value> {
        let (prim, operands) = match self {
            Self::Value(value) => return Ok(*value),
            Self::Hole(hole) => return fill(b, *hole),
            Self::Number(_) => bail!(Internal, "a number has no dtype"),
            Self::Apply(prim, operands) => (prim, operands),
        };
        let typed = operands.iter().filter(|operand| !matches!(operand, Self::Number(_)));
        let mut args: Values = typed.map(|x| x.build_with(b, fill)).collect::<Result<_>>()?;
        let like = *args.last().ok_or_else(|| err!(Internal, "a number has no dtype"))?;
        for (position, operand) in operands.iter().enumerate() {
            if let Self::Number(n) = operand {
                args.insert(position, b.number_like(like, *n)?);
            }
        }
        b.prim(prim.clone(), &args)
    }
}

impl From<f64> for Expr {
    fn from(n: f64) -> Self {
        Self::Number(n)
    }
}

impl From<Value> for Expr {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Unary::Neg)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident,)*) => {$(
        impl<T: Into<Expr>> $operator<T> for Expr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with(Binary::$op, other)
            }
        }

        impl $operator<Expr> for f64 {
            type Output = Expr;

            fn $method(self, other: Expr) -> Expr {
                Expr::Number(self).with(Binary::$op, other)
            }
        }
    )*};
}

operators! { Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, }
