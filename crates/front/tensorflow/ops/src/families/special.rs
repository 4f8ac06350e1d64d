//! Special functions, computed in double precision.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, SQRT_2};

use anabranch_ir::{Combine, Unary};
use anabranch_tensor::{Dims, Result, Tensor, broadcast_dims};
use spec_math::cephes64 as cephes;

use crate::Kernel;
use crate::elements::{broadcast, cast, doubles};
use crate::formula::{Site, Term, single};
use crate::registry::Op;

/// An op that applies `$value` to the elements of its inputs, broadcast. `$slopes` are its
/// derivatives by each input, in terms of those and of its output.
macro_rules! function {
    ($name:literal, |$($arg:ident),*| $value:expr, |$y:pat_param| $slopes:expr) => {
        single($name, |s| {
            let kernel = pointwise(s, |args| if let &[$($arg),*] = args { $value } else { f64::NAN });
            Ok(s.call(kernel.pullback(|b, call| {
                call.by(b, |s, y, dy| {
                    let ([$($arg),*], $y) = (s.inputs(), y[0]);
                    Ok(chain(dy[0], &[$($arg),*], &$slopes))
                })
            })))
        })
    };
}

pub(super) const OPS: &[Op] = &[
    function!("Lgamma", |x| log_gamma(x), |_| [Some(of("Digamma", x))]),
    function!("Digamma", |x| digamma(x), |_| [Some(of_two("Polygamma", 1 + x.zeros_like(), x))]),
    function!("Polygamma", |n, x| polygamma(n, x), |_| [None, Some(of_two("Polygamma", n + 1, x))]),
    function!("Zeta", |x, q| cephes::zeta(x, q), |_| [None, Some(-x * of_two("Zeta", x + 1, q))]),
    function!("Erfinv", |x| cephes::ndtri(0.5 * x + 0.5) / SQRT_2, |y| [Some(
        (y * y).exp() / FRAC_2_SQRT_PI
    )]),
    function!("Ndtri", |x| cephes::ndtri(x), |y| [Some(
        (y * y / 2).exp() * (2.0 * SQRT_2 / FRAC_2_SQRT_PI)
    )]),
    function!("Igamma", |a, x| cephes::igam(a, x), |_| igamma_slopes(a, x).map(Some)),
    function!("Igammac", |a, x| cephes::igamc(a, x), |_| igamma_slopes(a, x)
        .map(|slope| Some(-slope))),
    single("IgammaGradA", |s| Ok(s.call(pointwise(s, |args| igamma_by_a(args[0], args[1]))))),
    function!("Betainc", |a, b, x| cephes::incbet(a, b, x), |_| {
        let log_beta = of("Lgamma", a) + of("Lgamma", b) - of("Lgamma", a + b);
        [
            None,
            None,
            Some((of_two("Xlog1py", b - 1, -x) + of_two("Xlogy", a - 1, x) - log_beta).exp()),
        ]
    }),
    function!("BesselI0", |x| cephes::i0(x), |_| [Some(of("BesselI1", x))]),
    function!("BesselI0e", |x| cephes::i0e(x), |y| [Some(of("BesselI1e", x) - x.sign() * y)]),
    function!("BesselI1", |x| cephes::i1(x), |y| [Some(
        x.eq(0).select(0.5, of("BesselI0", x) - y / x)
    )]),
    function!("BesselI1e", |x| cephes::i1e(x), |y| [Some(
        x.eq(0).select(0.5, of("BesselI0e", x) - y * (x.sign() + 1 / x))
    )]),
    function!("BesselK0", |x| cephes::k0(x), |_| [Some(-of("BesselK1", x))]),
    function!("BesselK0e", |x| cephes::k0e(x), |y| [Some(y - of("BesselK1e", x))]),
    function!("BesselK1", |x| cephes::k1(x), |y| [Some(-of("BesselK0", x) - y / x)]),
    function!("BesselK1e", |x| cephes::k1e(x), |y| [Some(y * (1 - 1 / x) - of("BesselK0e", x))]),
    function!("BesselJ0", |x| cephes::j0(x), |_| [Some(-of("BesselJ1", x))]),
    function!("BesselJ1", |x| cephes::j1(x), |y| [Some(
        x.eq(0).select(0.5, of("BesselJ0", x) - y / x)
    )]),
    function!("BesselY0", |x| cephes::y0(x), |_| [Some(-of("BesselY1", x))]),
    function!("BesselY1", |x| cephes::y1(x), |y| [Some(of("BesselY0", x) - y / x)]),
    function!("Dawsn", |x| cephes::dawsn(x), |y| [Some(1 - 2 * x * y)]),
    function!("Spence", |x| cephes::spence(x), |_| [Some(x.eq(1).select(-1, x.log() / (1 - x)))]),
    function!("FresnelSin", |x| cephes::fresnl(x).0, |_| [Some(
        (FRAC_PI_2 * x * x).unary(Unary::Sin)
    )]),
    function!("FresnelCos", |x| cephes::fresnl(x).1, |_| [Some(
        (FRAC_PI_2 * x * x).unary(Unary::Cos)
    )]),
    single("CumulativeLogsumexp", running_log_sum),
];

fn pointwise(s: Site, f: fn(&[f64]) -> f64) -> Kernel {
    let shape = s.all_inputs().into_iter().reduce(|a, b| a + b).map(Term::known_shape);
    let kernel = Kernel::pure(move |args| {
        let dims =
            args.iter().try_fold(Dims::new(), |dims, arg| broadcast_dims(&dims, arg.dims()))?;
        let columns =
            args.iter().map(|arg| doubles(&broadcast(arg, &dims)?)).collect::<Result<Vec<_>>>()?;
        let mut row = vec![0.0; args.len()];
        let results = (0..columns[0].len()).map(|at| {
            row.iter_mut().zip(&columns).for_each(|(x, column)| *x = column[at]);
            f(&row)
        });
        Ok(vec![cast(&Tensor::new(&dims, results.collect())?, args[0].dtype())?])
    });
    kernel.shapes(shape)
}

fn chain<'a>(
    dy: Term<'a>,
    inputs: &[Term<'a>],
    slopes: &[Option<Term<'a>>],
) -> Vec<Option<Term<'a>>> {
    inputs
        .iter()
        .zip(slopes)
        .map(|(x, slope)| slope.map(|slope| (dy * slope).sum_to(x.shape())))
        .collect()
}

fn of<'a>(op: &str, x: Term<'a>) -> Term<'a> {
    x.site.apply(op, &[], &[x])
}

fn of_two<'a>(op: &str, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    x.site.apply(op, &[], &[x, y])
}

fn log_gamma(x: f64) -> f64 {
    if x.is_infinite() { f64::INFINITY } else { cephes::lgam(x) }
}

fn digamma(x: f64) -> f64 {
    if x <= 0.0 && x == x.floor() { f64::NAN } else { cephes::psi(x) }
}

fn polygamma(n: f64, x: f64) -> f64 {
    match n {
        0.0 => digamma(x),
        _ if n < 0.0 || n != n.floor() => f64::NAN,
        _ => (-1f64).powf(n + 1.0) * cephes::gamma(n + 1.0) * cephes::zeta(n + 1.0, x),
    }
}

fn igamma_slopes<'a>(a: Term<'a>, x: Term<'a>) -> [Term<'a>; 2] {
    [of_two("IgammaGradA", a, x), (-x + of_two("Xlogy", a - 1, x) - of("Lgamma", a)).exp()]
}

/// By differences of the fourth order, of whichever tail is smaller.
fn igamma_by_a(a: f64, x: f64) -> f64 {
    if x == 0.0 {
        return 0.0;
    }
    let upper = x > a;
    let tail = |a: f64| if upper { -cephes::igamc(a, x) } else { cephes::igam(a, x) };
    let step = 1e-3 * a.min(a.sqrt());
    let rise = |k: f64| tail(a + k * step) - tail(a - k * step);
    (8.0 * rise(1.0) - rise(2.0)) / (12.0 * step)
}

fn running_log_sum(s: Site) -> Result<Term> {
    let (x, exclusive, reverse) =
        (s.input(0), s.attr::<bool>("exclusive")?, s.attr::<bool>("reverse")?);
    s.promise(x.known_shape());
    let axis = x.axis(s.input(1).known_int()?)?;
    let (len, mut dims) = (x.dim(axis), x.dims()?);
    dims[axis] = s.int(1);
    let nothing = s.number(x.dtype(), f64::NEG_INFINITY).broadcast(&dims);
    let results = s.repeat(len, &[x, nothing], &|trip, carries| {
        let at = if reverse { len - 1 - trip } else { trip };
        let (before, next) = (carries[1], x.slice(axis, at, s.int(1)));
        let high = before.max(next);
        let gap =
            (before.ge(next).select(next, before) - high).only_where(high.abs().lt(f64::INFINITY));
        let total = high + gap.unary(Unary::Softplus);
        vec![
            carries[0].update_slice(
                axis,
                at,
                1,
                if exclusive { before } else { total },
                Combine::Set,
            ),
            total,
        ]
    })?;
    Ok(results[0])
}
