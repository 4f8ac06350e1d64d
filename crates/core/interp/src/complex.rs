//! Complex functions as C has them: the sign of a zero picks the side of a cut, and nothing
//! overflows on the way to a finite result. The inverse functions are by Kahan's formulas.

use anabranch_ir::Unary;
use anabranch_tensor::Complex64 as Z;
use libm::asinh;

/// Beyond this, `exp` overflows although a product with it may not.
const MAX_EXPONENT: f64 = 700.0;

/// Those that single precision gets by rounding.
pub(crate) fn function(op: Unary, z: Z) -> Z {
    match op {
        Unary::Sqrt => sqrt(z),
        Unary::Rsqrt => divide(Z::ONE, sqrt(z)),
        Unary::Exp => exp(z),
        Unary::Expm1 if z.re > 1.0 => exp(z) - 1.0,
        Unary::Expm1 => {
            Z::new(z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2), exp(z).im)
        }
        Unary::Log => z.ln(),
        Unary::Log1p => log1p(z),
        Unary::Sinh => sinh(z),
        Unary::Cosh => cosh(z),
        Unary::Tanh => tanh(z),
        Unary::Sin => turned(sinh, z),
        Unary::Cos => cosh(Z::new(-z.im, z.re)),
        Unary::Tan => turned(tanh, z),
        Unary::Asin => asin(z),
        Unary::Acos => acos(z),
        Unary::Atan => turned(atanh, z),
        Unary::Asinh => turned(asin, z),
        Unary::Acosh => Z::new(acos(z).im.abs(), acos(z).re.copysign(z.im)),
        Unary::Atanh => atanh(z),
        Unary::Sigmoid if z.re < 0.0 => divide(exp(z), exp(z) + 1.0),
        Unary::Sigmoid => divide(Z::ONE, exp(-z) + 1.0),
        _ => crate::scalar::undefined(op.name()),
    }
}

/// The plain quotient squares the divisor, which may overflow or vanish.
pub(crate) fn divide(x: Z, y: Z) -> Z {
    match y.norm_sqr() {
        size if size.is_normal() => x / y,
        _ if y == Z::ZERO => x * f64::INFINITY.copysign(y.re),
        _ if y.is_infinite() && x.is_finite() => Z::ZERO,
        _ => x.fdiv(y),
    }
}

pub(crate) fn power(x: Z, y: Z) -> Z {
    match (x, y) {
        (_, Z::ZERO) => Z::ONE,
        (Z::ZERO, _) if y.re > 0.0 => Z::ZERO,
        _ => exp(y * x.ln()),
    }
}

/// `f(iz) / i`, which makes a circular function of a hyperbolic one and the reverse.
fn turned(f: fn(Z) -> Z, z: Z) -> Z {
    let w = f(Z::new(-z.im, z.re));
    Z::new(w.im, -w.re)
}

/// `f(x) * factor` for an `f` that grows like `exp`. A zero stays zero.
fn grown(f: fn(f64) -> f64, x: f64, factor: f64) -> f64 {
    let bounded = x.clamp(-MAX_EXPONENT, MAX_EXPONENT);
    if factor == 0.0 {
        f(bounded) * factor
    } else {
        f(bounded) * factor * (x - bounded).abs().exp()
    }
}

fn exp(z: Z) -> Z {
    if z.re == f64::NEG_INFINITY {
        return Z::ZERO;
    }
    let scaled =
        |factor: f64| if z.re < 0.0 { z.re.exp() * factor } else { grown(f64::exp, z.re, factor) };
    Z::new(scaled(z.im.cos()), scaled(z.im.sin()))
}

fn sinh(z: Z) -> Z {
    Z::new(grown(f64::sinh, z.re, z.im.cos()), grown(f64::cosh, z.re, z.im.sin()))
}

fn cosh(z: Z) -> Z {
    Z::new(grown(f64::cosh, z.re, z.im.cos()), grown(f64::sinh, z.re, z.im.sin()))
}

fn tanh(z: Z) -> Z {
    let (sin, cos) = z.im.sin_cos();
    if z.re.abs() > 20.0 {
        return Z::new(z.re.signum(), 4.0 * sin * cos * (-2.0 * z.re.abs()).exp());
    }
    Z::new(z.re.sinh() * z.re.cosh(), sin * cos) / (z.re.sinh().powi(2) + cos * cos)
}

fn sqrt(z: Z) -> Z {
    if z == Z::ZERO || z.im.is_infinite() {
        return Z::new(z.im.abs(), z.im);
    }
    let larger = (z.re.abs() / 2.0 + (z / 2.0).norm()).sqrt();
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Z::new(re, im.copysign(z.im))
}

fn log1p(z: Z) -> Z {
    let rough = Z::new(1.0 + z.re, z.im).ln();
    if z.norm() < 0.5 { Z::new((2.0 * z.re + z.norm_sqr()).ln_1p() / 2.0, rough.im) } else { rough }
}

/// The roots of `1 - z` and of `1 + z`.
fn roots(z: Z) -> (Z, Z) {
    (sqrt(Z::new(1.0 - z.re, -z.im)), sqrt(Z::new(1.0 + z.re, z.im)))
}

fn asin(z: Z) -> Z {
    if z.is_infinite() {
        return Z::new(z.re.atan2(z.im.abs()), f64::INFINITY.copysign(z.im));
    }
    let (below, above) = roots(z);
    Z::new(z.re.atan2((below * above).re), asinh((below.conj() * above).im).copysign(z.im))
}

fn acos(z: Z) -> Z {
    let (below, above) = roots(z);
    let re = if z.is_infinite() { z.im.abs().atan2(z.re) } else { 2.0 * below.re.atan2(above.re) };
    Z::new(re, -asin(z).im)
}

fn atanh(z: Z) -> Z {
    let (x, y) = (z.re.abs(), z.im);
    let distance = (1.0 - x).hypot(y);
    let re = if z.is_infinite() { 0.0 } else { (4.0 * (x / distance) / distance).ln_1p() / 4.0 };
    Z::new(re.copysign(z.re), (y.atan2(1.0 + x) + y.atan2(1.0 - x)) / 2.0)
}
