//! Every derivative faces finite differences and the dot-product identity.

mod control;
mod cost;
mod primitives;

use anabranch_interp::{builder, eval, run};
use anabranch_ir::{Datum, Derivative, Env, Mode, Prim, Program, Rebuilder, Values, verify};
use anabranch_tensor::{Complex64, DType, Tensor};
use anabranch_testing::{Options, random_program, seeds};
use anabranch_transform::expand_derivatives;
use fastrand::Rng;

/// The program that takes the same arguments and then seeds, and gives the derivatives between
/// all inexact results and arguments.
fn derived(program: &Program, mode: Mode, checkpoints: Option<usize>) -> Program {
    let (mut r, mut b, main) = (Rebuilder::new(program), builder(), &program.main().body);
    let inexact = |x: &_| program.ty(*x).dtype().is_some_and(DType::is_inexact);
    let seeded = if mode == Mode::Forward { &main.params } else { &main.results };
    let params: Values =
        main.params.iter().copied().chain(seeded.iter().copied().filter(inexact)).collect();
    let params = b.begin_function(&r.old_types(&params));
    let (args, seeds) = params.split_at(main.params.len());
    let args: Values = args.iter().map(|&x| b.prim(Prim::Watch, &[x]).unwrap()).collect();
    let results = r.inline(&mut (), &mut b, main, &args).unwrap();
    let kept = |old: &Values, new: Values| -> Values {
        old.iter().zip(new).filter(|(old, _)| inexact(old)).map(|(_, new)| new).collect()
    };
    let (of, wrt) = (kept(&main.results, results), kept(&main.params, args));
    let results =
        b.derivative(Derivative { mode, of, wrt, seeds: seeds.into(), checkpoints }).unwrap();
    let main = b.end_function("main", &results);
    b.finish(main).unwrap()
}

fn expanded(program: &Program) -> Program {
    let new = expand_derivatives(program).unwrap_or_else(|error| panic!("{program:#}\n{error}"));
    verify(&new).unwrap_or_else(|error| panic!("{new:#}\n{error}"));
    new
}

fn results(program: &Program, args: &[Tensor]) -> Vec<Tensor> {
    let args = args.iter().cloned().map(Datum::from).collect();
    let results =
        run(program, args, &Env::default()).unwrap_or_else(|error| panic!("{program:#}\n{error}"));
    results.into_iter().map(|result| result.into_tensor().unwrap()).collect()
}

fn cast(x: Tensor, dtype: DType) -> Tensor {
    let cast = eval(&Prim::Cast(dtype), vec![x.into()], &[], &Env::default());
    cast.unwrap().remove(0).into_tensor().unwrap()
}

/// The elements of all inexact tensors.
fn flat(tensors: &[Tensor]) -> Vec<Complex64> {
    let inexact = tensors.iter().filter(|x| x.dtype().is_inexact());
    inexact.flat_map(|x| cast(x.clone(), DType::C128).data().unwrap().to_vec()).collect()
}

/// The inverse of [`flat`], which keeps the other tensors.
fn refilled(tensors: &[Tensor], mut elements: impl Iterator<Item = Complex64>) -> Vec<Tensor> {
    let refill = |x: &Tensor| match x.dtype().is_inexact() {
        true => cast(
            Tensor::new(x.dims(), elements.by_ref().take(x.len()).collect()).unwrap(),
            x.dtype(),
        ),
        false => x.clone(),
    };
    tensors.iter().map(refill).collect()
}

/// A random tensor like each inexact one.
fn direction(rng: &mut Rng, tensors: &[Tensor]) -> Vec<Tensor> {
    let numbers = std::iter::repeat_with(|| Complex64::new(rng.f64() - 0.5, rng.f64() - 0.5));
    refilled(tensors, numbers).into_iter().filter(|x| x.dtype().is_inexact()).collect()
}

fn dot(a: &[Tensor], b: &[Tensor]) -> f64 {
    let shapes = |all: &[Tensor]| -> Vec<_> {
        all.iter().filter(|x| x.dtype().is_inexact()).map(|x| (x.dtype(), x.shape())).collect()
    };
    assert_eq!(shapes(a), shapes(b));
    flat(a).iter().zip(flat(b)).map(|(a, b)| (a.conj() * b).re).sum()
}

/// Checks both modes at `args`, then again on one of the derivatives, `orders` times in all.
/// Gives `false` if it stopped early at a kink, where finite differences say nothing.
fn check_orders(program: &Program, args: &[Tensor], orders: usize, rng: &mut Rng) -> bool {
    const STEP: f64 = 1e-6;
    let plain = expanded(program);
    let (v, u) = (direction(rng, args), direction(rng, &results(&plain, args)));
    let moved = |step: f64| {
        let elements = flat(args).into_iter().zip(flat(&v)).map(|(x, v)| x + v * step);
        dot(&u, &results(&plain, &refilled(args, elements)))
    };
    let (before, here, after) = (moved(-STEP), moved(0.0), moved(STEP));
    let estimate = (after - before) / (2.0 * STEP);
    let scale = 1.0 + estimate.abs() + here.abs() * 1e-3;
    let checkpoints = rng.bool().then(|| rng.usize(1..5));
    let forward = (derived(program, Mode::Forward, None), [args, &v].concat());
    let reverse = (derived(program, Mode::Reverse, checkpoints), [args, &u].concat());
    let by_forward = dot(&u, &results(&expanded(&forward.0), &forward.1));
    let by_reverse = dot(&v, &results(&expanded(&reverse.0), &reverse.1));
    let agree = |a: f64, b: f64, tolerance: f64| (a - b).abs() <= tolerance * scale;
    assert!(
        agree(by_forward, by_reverse, 1e-9),
        "{program:#}\nforward {by_forward}, reverse {by_reverse}"
    );
    if !agree((after - here) / STEP, (here - before) / STEP, 1e-4) {
        return false;
    }
    assert!(
        agree(estimate, by_reverse, 1e-4),
        "{program:#}\nestimated {estimate}, got {by_reverse}"
    );
    let (next, args) = if rng.u8(..3) == 0 { forward } else { reverse };
    orders == 1 || check_orders(&next, &args, orders - 1, rng)
}

/// Checks a program, given as text, to third order at random arguments between 0.2 and 0.9.
fn check(text: &str) {
    let program = anabranch_ir::parse(text).unwrap();
    for seed in seeds(1) {
        let rng = &mut Rng::with_seed(seed);
        let arg = |&param: &_| {
            let ty = program.ty(param);
            let dims: Vec<_> = ty
                .shape()
                .unwrap()
                .dims()
                .unwrap_or(&[None])
                .iter()
                .map(|dim| dim.unwrap_or(3))
                .collect();
            let mut number = || 0.2 + 0.7 * rng.f64();
            let numbers =
                (0..dims.iter().product()).map(|_: usize| Complex64::new(number(), number()));
            cast(Tensor::new(&dims, numbers.collect()).unwrap(), ty.dtype().unwrap())
        };
        let args: Vec<_> = program.main().body.params.iter().map(arg).collect();
        assert!(check_orders(&program, &args, 3, rng), "{text}\nis not smooth");
    }
}

/// The elements of the results of a program, given as text, on float64 scalars.
fn evaluate(text: &str, args: &[f64]) -> Vec<f64> {
    let args: Vec<_> = args.iter().map(|&x| Tensor::scalar(x)).collect();
    let results = results(&expanded(&anabranch_ir::parse(text).unwrap()), &args);
    flat(&results).iter().map(|z| z.re).collect()
}

#[test]
fn random_programs_have_derivatives_to_third_order() {
    let (mut smooth, mut all) = (0, 0);
    for seed in seeds(20) {
        println!("seed {seed}");
        let sample = random_program(seed, Options::differentiable());
        let args: Vec<_> = sample.args().into_iter().map(|x| x.into_tensor().unwrap()).collect();
        smooth += usize::from(check_orders(&sample.program, &args, 3, &mut Rng::with_seed(seed)));
        all += 1;
    }
    assert!(smooth * 10 >= all * 8, "only {smooth} of {all} were smooth");
}
