//! The derivative of each elementwise primitive, with TensorFlow's choices at ties and kinks.
//!
//! A formula scales the seed `T` by a partial derivative, so it serves both modes. For complex
//! numbers, reverse mode fills in the conjugates of `X`, `Y` and `Z`.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use anabranch_ir::Compare::{Eq, Ge, Gt, Le, Ne};
use anabranch_ir::{Binary, Prim, Program, Unary, Value};
use anabranch_tensor::DType;

use super::expr::{Expr, Hole, select};

const T: Expr = Expr::Hole(Hole::Seed);
const X: Expr = Expr::Hole(Hole::Operand(0));
const Y: Expr = Expr::Hole(Hole::Operand(1));
const Z: Expr = Expr::Hole(Hole::Result);

/// The formula for one operand of `prim`, or `None` if no derivative passes through it or it is not
/// a unary, binary or select. One between real and complex numbers holds in reverse mode only.
pub fn partial(program: &Program, prim: &Prim, args: &[Value], operand: usize) -> Option<Expr> {
    let dtype = program.ty(args[operand]).dtype()?;
    match prim {
        Prim::Unary(op) => unary(*op, dtype),
        Prim::Binary(Binary::Pow) if operand == 0 => Some(power(known_real(program, args[1]))),
        Prim::Binary(op) => binary(*op, dtype).map(|[x, y]| if operand == 0 { x } else { y }),
        Prim::Select if operand == 1 => Some(select(X, T, 0.0)),
        Prim::Select if operand == 2 => Some(select(X, 0.0, T)),
        _ => None,
    }
}

fn unary(op: Unary, dtype: DType) -> Option<Expr> {
    use Unary::*;
    Some(match op {
        Sign | Floor | Ceil | Round | Not => return None,
        Neg => -T,
        Abs if dtype.is_complex() => (T / select(Z.is(Eq, 0.0), 1.0, Z)).cast(dtype) * X.map(Conj),
        Abs => T * X.map(Sign),
        Relu => select(Z.is(Gt, 0.0), T, 0.0),
        Sqrt => 0.5 * T / Z,
        Rsqrt => -0.5 * T * (Z * Z * Z),
        Exp => T * Z,
        Expm1 => T * X.map(Exp),
        Log => T / X,
        Log1p => T / (1.0 + X),
        Log2 => T / (X * LN_2),
        Log10 => T / (X * LN_10),
        Cbrt => T / (3.0 * Z * Z),
        Sin => T * X.map(Cos),
        Cos => -T * X.map(Sin),
        Tan => T * (1.0 + Z * Z),
        Asin => T / (1.0 - X * X).map(Sqrt),
        Acos => -T / (1.0 - X * X).map(Sqrt),
        Atan => T / (1.0 + X * X),
        Sinh => T * X.map(Cosh),
        Cosh => T * X.map(Sinh),
        Tanh => T * (1.0 - Z * Z),
        Asinh => T / Z.map(Cosh),
        Acosh => T / Z.map(Sinh),
        Atanh => T / (1.0 - X * X),
        Sigmoid => T * Z * (1.0 - Z),
        Softplus => T * X.map(Sigmoid),
        Erf => T * FRAC_2_SQRT_PI * (-(X * X)).map(Exp),
        Erfc => T * -FRAC_2_SQRT_PI * (-(X * X)).map(Exp),
        Conj => T.map(Conj),
        Real => T.cast(dtype),
        Imag => Expr::Number(0.0).with(Binary::Complex, T),
    })
}

fn binary(op: Binary, dtype: DType) -> Option<[Expr; 2]> {
    use Binary::*;
    let first_if = |wins: Expr| [select(wins.clone(), T, 0.0), select(wins, 0.0, T)];
    Some(match op {
        FloorDiv | And | Or | Xor | Shl | Shr => return None,
        Add => [T, T],
        Sub => [T, -T],
        Mul => [T * Y, T * X],
        Div => [T / Y, -(T / Y) * Z],
        Rem | FloorMod => [T, -T * ((X - Z) / Y).map(Unary::Round)],
        Pow => {
            let has_log = X.is(if dtype.is_complex() { Ne } else { Gt }, 0.0);
            [power(None), T * Z * select(has_log, X, 1.0).map(Unary::Log)]
        }
        Max => first_if(X.is(Ge, Y)),
        Min => first_if(X.is(Le, Y)),
        Atan2 => [T * Y / (X * X + Y * Y), -T * X / (X * X + Y * Y)],
        Complex => [T.map(Unary::Real), T.map(Unary::Imag)],
    })
}

/// By the base. The derivative of `x^0` is zero even at zero, so polynomials have every order.
fn power(exponent: Option<f64>) -> Expr {
    match exponent {
        Some(2.0) => T * Y * X,
        Some(n) if n != 0.0 => T * Y * X.with(Binary::Pow, Y - 1.0),
        _ => T * Y * X.with(Binary::Pow, select(X.is(Eq, 0.0) & Y.is(Eq, 0.0), 1.0, Y - 1.0)),
    }
}

fn known_real(program: &Program, value: Value) -> Option<f64> {
    let tensor = program.constant(value)?;
    tensor.item::<f64>().or_else(|_| tensor.item::<f32>().map(f64::from)).ok()
}
