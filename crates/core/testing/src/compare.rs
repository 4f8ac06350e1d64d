//! Comparing what a pass or a back end makes of a program with what the interpreter does.

use std::ops::Range;

use anabranch_interp::{eval, run};
use anabranch_ir::{Datum, Env, Prim, Program, verify};
use anabranch_tensor::{Code, Complex64, DType, Result, Tensor};

use crate::{Options, random_program};

/// What must become of a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failures {
    /// It has the same code, message and node.
    Same,
    /// A failed assertion is still some failure. Any other may go with the unused value it was for.
    MayBePruned,
}

/// The first `count` seeds, or those that `ANABRANCH_SEEDS` names, as in `7` or `0..5000`.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(chosen) = std::env::var("ANABRANCH_SEEDS") else { return 0..count };
    let number = |text: &str| text.parse::<u64>().expect("ANABRANCH_SEEDS holds numbers");
    match chosen.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&chosen)..number(&chosen) + 1,
    }
}

/// Runs a program on its arguments.
type BackEnd<'a> = &'a dyn Fn(&Program, Vec<Datum>) -> Result<Vec<Datum>>;

/// Panics, showing the program, unless `back_end` agrees with the interpreter on `count` seeds.
pub fn check_back_end(count: u64, options: Options, failures: Failures, back_end: BackEnd) {
    for seed in seeds(count) {
        // Shown only if the test fails, when it names the seed of a panic.
        println!("seed {seed}");
        let sample = random_program(seed, options);
        let expected = run(&sample.program, sample.args(), &Env::default());
        if let Err(difference) =
            compare_outcomes(&expected, &back_end(&sample.program, sample.args()), failures)
        {
            panic!("{:#}\nANABRANCH_SEEDS={seed}: {difference}", sample.program);
        }
    }
}

/// Panics unless `pass` keeps `count` random programs well formed and their meaning the same.
pub fn check_pass(count: u64, options: Options, pass: &dyn Fn(&Program) -> Result<Program>) {
    check_back_end(count, options, Failures::MayBePruned, &|program, args| {
        let new = pass(program).and_then(|new| verify(&new).map(|()| new));
        run(&new.unwrap_or_else(|error| panic!("{program:#}\n{error}")), args, &Env::default())
    });
}

/// Says how the outcomes differ, by more than rounding, if they do.
pub fn compare_outcomes(
    expected: &Result<Vec<Datum>>,
    actual: &Result<Vec<Datum>>,
    failures: Failures,
) -> Result<(), String> {
    let agree = match (expected, actual) {
        (Ok(expected), Ok(actual)) if expected.len() == actual.len() => {
            let compare = |i: usize| {
                compare_data(&expected[i], &actual[i]).map_err(|how| format!("result {i}: {how}"))
            };
            return (0..expected.len()).try_for_each(compare);
        }
        (Ok(_), _) => false,
        (_, Err(error)) if error.code() == Code::Internal => false,
        (Err(error), _) if failures == Failures::MayBePruned => {
            error.code() != Code::Aborted || actual.is_err()
        }
        (Err(a), Err(b)) => (a.code(), a.message(), a.node()) == (b.code(), b.message(), b.node()),
        (Err(_), Ok(_)) => false,
    };
    if agree { Ok(()) } else { Err(format!("expected {expected:?}, got {actual:?}")) }
}

fn compare_data(expected: &Datum, actual: &Datum) -> Result<(), String> {
    match (expected, actual) {
        (Datum::Tensor(a), Datum::Tensor(b))
            if expected.ty() == actual.ty() && a.dtype().is_inexact() =>
        {
            compare_inexact(a, b)
        }
        (Datum::Tensor(a), Datum::Tensor(b)) if a == b => Ok(()),
        (Datum::List(a), Datum::List(b)) if a.items.len() == b.items.len() => {
            a.items.iter().zip(&b.items).try_for_each(|pair| match pair {
                (Some(a), Some(b)) => compare_data(a, b),
                (None, None) => Ok(()),
                (a, b) => Err(format!("expected the element {a:?}, got {b:?}")),
            })
        }
        _ => Err(format!("expected {expected:?}, got {actual:?}")),
    }
}

fn compare_inexact(expected: &Tensor, actual: &Tensor) -> Result<(), String> {
    let widened = |x: &Tensor| {
        let cast = eval(&Prim::Cast(DType::C128), vec![x.clone().into()], &[], &Env::default());
        cast.unwrap()[0].tensor().unwrap().data::<Complex64>().unwrap().to_vec()
    };
    // A float64 result may have passed through float32, so there is one tolerance.
    const TOLERANCE: f64 = 5e-4;
    let (expected, actual) = (widened(expected), widened(actual));
    let scale = expected.iter().map(|x| x.norm()).filter(|x| x.is_finite()).fold(1.0, f64::max);
    let close = |a: Complex64, b: Complex64| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).norm() <= TOLERANCE * scale
    };
    match (0..expected.len()).find(|&i| !close(expected[i], actual[i])) {
        Some(i) => Err(format!("element {i} is {}, not {}", actual[i], expected[i])),
        None => Ok(()),
    }
}
