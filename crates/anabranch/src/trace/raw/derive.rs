//! Derivatives of traced functions.

use std::borrow::Cow;

use anabranch_ir::{CustomGradient, Datum, Derivative, Effects, Mode, Origin, Prim, Type, Values};
use anabranch_tensor::{Result, ensure};
use anabranch_transform::check_derivative;

use super::callback::muted;
use super::closure::Closure;
use super::control::Body;
use super::item::{Item, Items, private_copy, types};
use super::stack::{Derivatives, Purpose, apply_at, here, is_staging, stage, staging_trace};

/// A function that gives the values to differentiate, and others that are only passed on.
type WithExtras<'a> = &'a mut dyn FnMut(Items) -> Result<(Items, Items)>;

/// Gives both groups of the results of `f`, and then the derivatives. Without `seeds`, there must
/// be one scalar to differentiate. What is not a float or complex has zeros for a derivative.
#[track_caller]
pub fn derive(mode: Mode, xs: &[Item], seeds: Option<&[Item]>, f: WithExtras) -> Result<Items> {
    derive_at(&here(), !is_staging(), mode, xs, seeds, f)
}

fn derive_at(
    origin: &Origin,
    records: bool,
    mode: Mode,
    xs: &[Item],
    seeds: Option<&[Item]>,
    f: WithExtras,
) -> Result<Items> {
    let mut count = 0;
    let closure = trace_on(xs, records, origin, &mut |params| {
        let wrt = watch_all(origin, &params)?;
        let (of, extras) = f(wrt.clone())?;
        count = of.len();
        let derivatives = derivatives(origin, mode, &of, &wrt, seeds)?;
        Ok([of, extras, derivatives].concat())
    })?;
    check_derivative(&closure.program, xs.len(), count)?;
    closure.call(origin, xs)
}

fn watch_all(origin: &Origin, xs: &[Item]) -> Result<Items> {
    let watch = |x: &Item| {
        if x.is_differentiable() { unary(origin, Prim::Watch, x) } else { Ok(x.clone()) }
    };
    xs.iter().map(watch).collect()
}

/// Stages the derivatives of `of` by `wrt`, which the innermost trace watches.
fn derivatives(
    origin: &Origin,
    mode: Mode,
    of: &[Item],
    wrt: &[Item],
    seeds: Option<&[Item]>,
) -> Result<Items> {
    let (seeded, derived) = if mode == Mode::Reverse { (of, wrt) } else { (wrt, of) };
    let seeds = checked_seeds(seeded, seeds).map_err(|error| origin.blame(error))?;
    let inexact = |items: &[Item], models: &[Item]| -> Items {
        let pairs = items.iter().zip(models).filter(|(_, model)| model.is_differentiable());
        pairs.map(|(item, _)| item.clone()).collect()
    };
    let groups = [inexact(of, of), inexact(wrt, wrt), inexact(&seeds, seeded)];
    let results = stage(origin, &groups.concat(), &|b, args| {
        let (of, rest) = args.split_at(groups[0].len());
        let (wrt, seeds) = rest.split_at(groups[1].len());
        let (of, wrt, seeds) = (of.into(), wrt.into(), seeds.into());
        b.derivative(Derivative { mode, of, wrt, seeds, checkpoints: None })
    })?;
    let mut results = results.into_iter();
    let derivative = |x: &Item| match x.is_differentiable().then(|| results.next()).flatten() {
        Some(derivative) => Ok(derivative),
        None => unary(origin, Prim::ZerosLike, x),
    };
    derived.iter().map(derivative).collect()
}

/// Traces a function that will be differentiated. A recording gives it the contents of `xs`.
fn trace_on(xs: &[Item], records: bool, origin: &Origin, f: Body) -> Result<Closure> {
    ensure!(
        !xs.iter().any(|x| matches!(x.ty, Type::Variable(_))),
        "cannot differentiate by a variable; pass what it holds instead"
    );
    let purpose =
        Purpose { scope: "a differentiated function", records, derivatives: Derivatives::OneMore };
    let mut failure = None;
    let mut closure = Closure::trace(purpose, &types(xs), origin, &mut |mut params| {
        if !records {
            return f(params);
        }
        params.iter_mut().zip(xs).for_each(|(param, x)| param.datum.clone_from(&x.datum));
        f(params).or_else(|error| {
            failure = Some(error);
            Ok(vec![])
        })
    })?;
    if records && let Some(program) = muted(&closure.program)? {
        closure.program = program;
    }
    let Some(failure) = failure else { return Ok(closure) };
    // As in any run, the effects that came before the failure stay.
    if closure.program.main().body.effects.intersects(Effects::WRITES) {
        closure.call(origin, xs)?;
    }
    Err(failure)
}

fn unary(origin: &Origin, prim: Prim, x: &Item) -> Result<Item> {
    Ok(apply_at(origin, std::slice::from_ref(x), &|b, args| b.emit(prim.clone(), args))?.remove(0))
}

fn checked_seeds(seeded: &[Item], seeds: Option<&[Item]>) -> Result<Items> {
    let Some(seeds) = seeds else {
        let given = types(seeded).iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        let scalar = matches!(seeded, [y] if y.ty.rank() == Some(0) && y.dtype()?.is_float());
        ensure!(
            scalar,
            "a gradient needs a function that gives one float scalar, not ({given}); sum it, or take a Jacobian"
        );
        let mut b = anabranch_interp::builder();
        let one = b.number(seeded[0].dtype()?, 1.0)?;
        return Ok(b.as_constant(one).cloned().into_iter().map(Item::from).collect());
    };
    ensure!(
        seeds.len() == seeded.len(),
        "{} tangents are given for {} values",
        seeds.len(),
        seeded.len()
    );
    for (x, seed) in seeded.iter().zip(seeds).filter(|(x, _)| x.is_differentiable()) {
        ensure!(
            x.ty.meet(&seed.ty) != Type::Never,
            "a tangent of {} is given for a {}",
            seed.ty,
            x.ty
        );
    }
    Ok(seeds.to_vec())
}

/// The map from cotangents of a function's results to those of its arguments.
///
/// In the staging trace that made it, it reverses the run that gave the results. Anywhere else it
/// runs the function again, on the variables as they were, and no change to them lasts.
pub struct Pullback {
    closure: Closure,
    /// The staging trace that watches `xs` and holds `results`.
    home: Option<u64>,
    xs: Items,
    results: Items,
    /// What the variables of `closure` held before it ran.
    contents: Items,
}

impl Pullback {
    /// Also gives the results of `f`.
    #[track_caller]
    pub fn new(xs: &[Item], f: Body) -> Result<(Items, Self)> {
        let (origin, home) = (here(), staging_trace());
        let closure = trace_on(xs, home.is_none(), &origin, f)?;
        let contents = read_all(&origin, &state_of(&closure))?;
        let xs = if home.is_some() { watch_all(&origin, xs)? } else { xs.to_vec() };
        let results = closure.call(&origin, &xs)?;
        Ok((results.clone(), Self { closure, home, xs, results, contents }))
    }

    /// Results beyond those that `cotangents` are for count as extras.
    #[track_caller]
    pub fn call(&self, cotangents: &[Item]) -> Result<Items> {
        let (origin, count) = (here(), cotangents.len().min(self.results.len()));
        if self.home.is_some() && self.home == staging_trace() {
            check_derivative(&self.closure.program, self.xs.len(), count)?;
            let of = &self.results[..count];
            return derivatives(&origin, Mode::Reverse, of, &self.xs, Some(cotangents));
        }
        let mut closure = Cow::Borrowed(&self.closure);
        if let Some(program) = muted(&closure.program)? {
            closure.to_mut().program = program;
        }
        if !is_staging() && !self.contents.is_empty() {
            // Other threads may use the variables between the steps below.
            for capture in &mut closure.to_mut().captures {
                if let Some(variable) = capture.as_variable() {
                    *capture = Item::known(Datum::Variable(private_copy(variable)), &capture.ty);
                }
            }
        }
        let variables = state_of(&closure);
        let current = read_all(&origin, &variables)?;
        write_all(&origin, &variables, &self.contents)?;
        let results =
            derive_at(&origin, false, Mode::Reverse, &self.xs, Some(cotangents), &mut |xs| {
                Ok((closure.call(&origin, &xs)?[..count].to_vec(), vec![]))
            });
        write_all(&origin, &variables, &current)?;
        Ok(results?.split_off(count))
    }
}

/// The variables that `closure` may read or write.
fn state_of(closure: &Closure) -> Items {
    let touches_state =
        closure.program.main().body.effects.intersects(Effects::READS | Effects::WRITES);
    let is_variable = |item: &&Item| touches_state && matches!(item.ty, Type::Variable(_));
    closure.captures.iter().filter(is_variable).cloned().collect()
}

fn read_all(origin: &Origin, variables: &[Item]) -> Result<Items> {
    variables.iter().map(|variable| unary(origin, Prim::Read, variable)).collect()
}

fn write_all(origin: &Origin, variables: &[Item], contents: &[Item]) -> Result<()> {
    variables.iter().zip(contents).try_for_each(|(variable, content)| {
        apply_at(origin, &[variable.clone(), content.clone()], &|b, args| b.emit(Prim::Write, args))
            .map(drop)
    })
}

/// Copies of the arguments of a function with a custom derivative. They let its use of an argument
/// be told from its use of the same value from outside, which the derivative would miss.
#[track_caller]
pub fn custom_inputs(args: &[Item]) -> Result<Items> {
    let origin = here();
    let copy = |x: &Item| {
        if x.is_differentiable() && x.is_traced() {
            unary(&origin, Prim::Watch, x)
        } else {
            Ok(x.clone())
        }
    };
    args.iter().map(copy).collect()
}

/// `outputs`, whose cotangents `backward` sends to `inputs`, instead of along the way they came.
/// The inputs are from [`custom_inputs`]. If `once`, that holds only for the first derivative.
#[track_caller]
pub fn custom_vjp(outputs: &[Item], inputs: &[Item], once: bool, backward: Body) -> Result<Items> {
    let (origin, cotangents) = (here(), types(outputs));
    let backward =
        Closure::trace(Purpose::staging("a backward function"), &cotangents, &origin, backward)?;
    let given = backward.result_types();
    ensure!(
        given.len() == inputs.len(),
        "the backward function gives {} cotangents for {} arguments",
        given.len(),
        inputs.len()
    );
    for (input, given) in inputs.iter().zip(given).filter(|(input, _)| input.is_differentiable()) {
        ensure!(
            input.ty.meet(given) != Type::Never,
            "the backward function gives a {given} for a {}",
            input.ty
        );
    }
    Closure::apply(&[&backward], &origin, &[outputs, inputs].concat(), &|b, args, backward| {
        let (outputs, inputs) = args.split_at(cotangents.len());
        let backward =
            b.region(&cotangents, inputs.len(), |b, cotangents| backward[0].inline(b, cotangents))?;
        b.custom_gradient(CustomGradient {
            outputs: Values::from(outputs),
            inputs: inputs.into(),
            backward,
            once,
        })
    })
}

#[track_caller]
pub fn stop_gradient(x: &Item) -> Result<Item> {
    // A recording holds only for the values that it saw, so it may as well have a constant.
    if x.datum.is_some() {
        Ok(Item { staged: None, ..x.clone() })
    } else {
        unary(&here(), Prim::StopGradient, x)
    }
}
