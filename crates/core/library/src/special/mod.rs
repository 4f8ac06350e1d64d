//! Special functions of real numbers, element by element, computed in double precision.

mod gamma;
mod inverse_erf;

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, SQRT_2};

use anabranch_ir::Unary;
use anabranch_tensor::{Code, DType, Error, Result, Tensor, ensure, memory};
use smallvec::smallvec;
use spec_math::cephes64 as cephes;

use crate::Kernel;
use crate::elements::cast;
use crate::formula::Term;
use crate::kernel::{Call, Cotangents, Example, Family};
use crate::spelling::{Spelled, spelled};

/// Each row gives a function's name, its value, and its derivative by each argument in terms of
/// those and of its result. `None` passes no derivative on.
macro_rules! functions {
    ($($(#[$doc:meta])* $Variant:ident = $name:literal, |$($arg:ident),*| $value:expr, |$y:pat_param| $slopes:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Function { $($(#[$doc])* $Variant,)* }

        spelled!(Function { $($Variant = $name,)* });

        impl Function {
            pub const ALL: &[Self] = &[$(Self::$Variant,)*];

            fn arity(self) -> usize {
                match self { $(Self::$Variant => [$(stringify!($arg)),*].len(),)* }
            }

            fn value(self, args: [f64; 3]) -> f64 {
                match self { $(Self::$Variant => { let [$($arg,)* ..] = args; $value })* }
            }

            #[allow(unused_variables, unreachable_code, clippy::diverging_sub_expression)]
            fn slopes<'a>(self, args: [Term<'a>; 3], result: Term<'a>) -> Result<Cotangents<'a>> {
                use Function::*;
                match self {
                    $(Self::$Variant => { let ([$($arg,)* ..], $y) = (args, result); Ok($slopes) })*
                }
            }
        }
    };
}

functions! {
    LogGamma = "log_gamma", |x| log_gamma(x), |_| vec![Some(Digamma.of(&[x]))];
    Digamma = "digamma", |x| digamma(x), |_| vec![Some(Polygamma.of(&[1 + x.zeros_like(), x]))];
    Polygamma = "polygamma", |n, x| polygamma(n, x), |_| vec![None, Some(Polygamma.of(&[n + 1, x]))];
    Zeta = "zeta", |x, q| cephes::zeta(x, q), |_| vec![None, Some(-x * Zeta.of(&[x + 1, q]))];
    InverseErf = "inverse_erf", |x| inverse_erf(x), |y| vec![Some((y * y).exp() / FRAC_2_SQRT_PI)];
    /// The quantiles of the standard normal distribution.
    InverseNormal = "inverse_normal", |x| cephes::ndtri(x),
        |y| vec![Some((y * y / 2).exp() * (2.0 * SQRT_2 / FRAC_2_SQRT_PI))];
    /// Regularised, like the next two.
    LowerGamma = "lower_gamma", |a, x| if x == 0.0 { 0.0 } else { tail(cephes::igam, a, x) },
        |_| gamma_slopes(a, x).map(Some).into();
    UpperGamma = "upper_gamma", |a, x| tail(cephes::igamc, a, x),
        |_| gamma_slopes(a, x).map(|slope| Some(-slope)).into();
    IncompleteBeta = "incomplete_beta", |a, b, x| incomplete_beta(a, b, x), |_| {
        let log_beta = LogGamma.of(&[a]) + LogGamma.of(&[b]) - LogGamma.of(&[a + b]);
        let log = times(b - 1, (-x).unary(Unary::Log1p)) + times(a - 1, x.log()) - log_beta;
        vec![None, None, Some(log.exp())]
    };
    /// The derivative of `LowerGamma` by its first argument.
    LowerGammaSlope = "lower_gamma_slope", |a, x| lower_gamma_slope(a, x),
        |_| return Err(Error::new(Code::NotFound, "lower_gamma_slope has no derivative"));
    BesselI0 = "bessel_i0", |x| cephes::i0(x), |_| vec![Some(BesselI1.of(&[x]))];
    BesselI0e = "bessel_i0e", |x| cephes::i0e(x), |y| vec![Some(BesselI1e.of(&[x]) - x.sign() * y)];
    BesselI1 = "bessel_i1", |x| cephes::i1(x),
        |y| vec![Some(x.eq(0).select(0.5, BesselI0.of(&[x]) - y / x))];
    BesselI1e = "bessel_i1e", |x| cephes::i1e(x),
        |y| vec![Some(x.eq(0).select(0.5, BesselI0e.of(&[x]) - y * (x.sign() + 1 / x)))];
    BesselK0 = "bessel_k0", |x| cephes::k0(from_pole(x)), |_| vec![Some(-BesselK1.of(&[x]))];
    BesselK0e = "bessel_k0e", |x| cephes::k0e(from_pole(x)),
        |y| vec![Some(y - BesselK1e.of(&[x]))];
    BesselK1 = "bessel_k1", |x| cephes::k1(from_pole(x)),
        |y| vec![Some(-BesselK0.of(&[x]) - y / x)];
    BesselK1e = "bessel_k1e", |x| cephes::k1e(from_pole(x)),
        |y| vec![Some(y * (1 - 1 / x) - BesselK0e.of(&[x]))];
    BesselJ0 = "bessel_j0", |x| cephes::j0(x), |_| vec![Some(-BesselJ1.of(&[x]))];
    BesselJ1 = "bessel_j1", |x| cephes::j1(x),
        |y| vec![Some(x.eq(0).select(0.5, BesselJ0.of(&[x]) - y / x))];
    BesselY0 = "bessel_y0", |x| cephes::y0(from_pole(x)), |_| vec![Some(-BesselY1.of(&[x]))];
    BesselY1 = "bessel_y1", |x| cephes::y1(from_pole(x)),
        |y| vec![Some(BesselY0.of(&[x]) - y / x)];
    Dawson = "dawson", |x| cephes::dawsn(x), |y| vec![Some(1 - 2 * x * y)];
    Spence = "spence", |x| cephes::spence(x), |_| vec![Some(x.eq(1).select(-1, x.log() / (1 - x)))];
    FresnelSin = "fresnel_sin", |x| fresnel(x).0,
        |_| vec![Some((FRAC_PI_2 * x * x).unary(Unary::Sin))];
    FresnelCos = "fresnel_cos", |x| fresnel(x).1,
        |_| vec![Some((FRAC_PI_2 * x * x).unary(Unary::Cos))];
}

impl Function {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|function| function.name() == name)
    }

    /// The arguments broadcast.
    pub fn of<'a>(self, args: &[Term<'a>]) -> Term<'a> {
        Kernel::Special(self).single(args)
    }
}

/// Roughly the cycles that one value takes.
const COST: usize = 150;

impl Family for Function {
    fn own_rank(&self, _: usize) -> usize {
        0
    }

    fn results(&self, args: &[Example]) -> Result<Vec<Example>> {
        let (dtype, arity) = (args[0].0, self.arity());
        let fits = args.len() == arity && args.iter().all(|arg| arg.0 == dtype && dtype.is_float());
        ensure!(fits, "{self:?} takes {arity} argument(s) of one float dtype, not {dtype}");
        Ok(vec![(dtype, smallvec![])])
    }

    fn run(&self, Call { args, count, results, team }: Call) -> Result<Vec<Tensor>> {
        let args = args.iter().map(|arg| cast(arg, DType::F64)).collect::<Result<Vec<_>>>()?;
        let columns = args.iter().map(Tensor::data::<f64>).collect::<Result<Vec<_>>>()?;
        let mut values = memory::filled(0.0, count)?;
        let share = count.div_ceil(team.tasks_for(count * COST)).max(1);
        team.share_out(values.chunks_mut(share).enumerate(), |(task, values)| {
            for (at, value) in (task * share..).zip(values) {
                *value =
                    self.value(std::array::from_fn(|i| columns.get(i).map_or(0.0, |it| it[at])));
            }
        });
        Ok(vec![cast(&Tensor::new(&results[0].1, values)?, results[0].0)?])
    }

    fn pullback<'a>(
        &self,
        args: &[Term<'a>],
        results: &[Term<'a>],
        cotangents: &[Option<Term<'a>>],
    ) -> Result<Cotangents<'a>> {
        let slopes = self.slopes(std::array::from_fn(|i| args[i % args.len()]), results[0])?;
        Ok(slopes.into_iter().map(|slope| Some(cotangents[0]? * slope?)).collect())
    }

    fn unroll<'a>(&self, args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        let is_narrow = args[0].dtype() != DType::F64;
        Ok(match self {
            Self::InverseErf => Some(vec![inverse_erf::formula(args[0])]),
            Self::LogGamma if is_narrow => Some(vec![gamma::log_gamma(args[0])]),
            Self::Digamma if is_narrow => Some(vec![gamma::digamma(args[0])]),
            _ => None,
        })
    }
}

/// Zero where `factor` is, even if the logarithm is infinite.
fn times<'a>(factor: Term<'a>, logarithm: Term<'a>) -> Term<'a> {
    factor * logarithm.only_where(factor.ne(0) | logarithm.abs().lt(f64::INFINITY))
}

fn gamma_slopes<'a>(a: Term<'a>, x: Term<'a>) -> [Term<'a>; 2] {
    let by_x = (-x + times(a - 1, x.log()) - Function::LogGamma.of(&[a])).exp();
    [Function::LowerGammaSlope.of(&[a, x]), by_x]
}

fn log_gamma(x: f64) -> f64 {
    if x.is_infinite() { f64::INFINITY } else { cephes::lgam(x) }
}

fn digamma(x: f64) -> f64 {
    match x {
        0.0 => f64::NEG_INFINITY,
        _ if x < 0.0 && x == x.floor() => f64::NAN,
        _ => cephes::psi(x),
    }
}

/// Left of their pole, Bessel functions of the second kind are as they are on it.
fn from_pole(x: f64) -> f64 {
    x.clamp(0.0, f64::INFINITY)
}

/// Far out, the square of `x` overflows.
fn fresnel(x: f64) -> (f64, f64) {
    if x.abs() > 1e100 { (0.5f64.copysign(x), 0.5f64.copysign(x)) } else { cephes::fresnl(x) }
}

fn tail(of_gamma: fn(f64, f64) -> f64, a: f64, x: f64) -> f64 {
    if a > 0.0 && x >= 0.0 { of_gamma(a, x) } else { f64::NAN }
}

/// A parameter of zero puts all of the weight on one end.
fn incomplete_beta(a: f64, b: f64, x: f64) -> f64 {
    match (a, b) {
        _ if !(0.0..=1.0).contains(&x) => f64::NAN,
        (0.0, _) if b > 0.0 => 1.0,
        (_, 0.0) if a > 0.0 => 0.0,
        _ => cephes::incbet(a, b, x),
    }
}

fn polygamma(n: f64, x: f64) -> f64 {
    match n {
        0.0 => digamma(x),
        _ if n < 0.0 || n != n.floor() => f64::NAN,
        _ => (-1f64).powf(n + 1.0) * cephes::gamma(n + 1.0) * cephes::zeta(n + 1.0, x),
    }
}

/// Near zero, `1 - x` loses digits, which a Newton step brings back.
fn inverse_erf(x: f64) -> f64 {
    let rough = (cephes::ndtri(0.5 * (1.0 - x.abs())) / SQRT_2).copysign(x);
    match x != 0.0 && x.abs() < 0.5 {
        true => rough - (cephes::erf(rough) - x) * (rough * rough).exp() / FRAC_2_SQRT_PI,
        false => rough,
    }
}

/// By differences of the fourth order, of whichever tail is smaller.
fn lower_gamma_slope(a: f64, x: f64) -> f64 {
    if x == 0.0 {
        return 0.0;
    }
    let upper = cephes::igam(a, x) > 0.5;
    let tail = |a: f64| if upper { -cephes::igamc(a, x) } else { cephes::igam(a, x) };
    let step = 1e-3 * a.min(a.sqrt());
    let rise = |k: f64| tail(a + k * step) - tail(a - k * step);
    (8.0 * rise(1.0) - rise(2.0)) / (12.0 * step)
}
