//! Derivatives of traced functions.

use anabranch_ir::{CustomGradient, Derivative, Effects, Mode, Origin, Prim, Type, Values};
use anabranch_tensor::{Result, ensure};

use super::closure::Closure;
use super::control::Body;
use super::item::{Item, Items, types};
use super::stack::{Purpose, apply_at, here, is_staging, stage};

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
    let closure = trace_on(xs, records, origin, &mut |params| {
        let watch = |x: Item| {
            if x.is_differentiable() { Ok(unary(origin, Prim::Watch, &x)?) } else { Ok(x) }
        };
        let wrt: Items = params.into_iter().map(watch).collect::<Result<_>>()?;
        let (of, extras) = f(wrt.clone())?;
        let (seeded, derived) = if mode == Mode::Reverse { (&of, &wrt) } else { (&wrt, &of) };
        let seeds = checked_seeds(seeded, seeds).map_err(|error| origin.blame(error))?;
        let seeds: Items = seeded
            .iter()
            .zip(seeds)
            .filter(|(x, _)| x.is_differentiable())
            .map(|(_, seed)| seed)
            .collect();
        let [of_floats, wrt_floats] = [&of, &wrt]
            .map(|items| Items::from_iter(items.iter().filter(|x| x.is_differentiable()).cloned()));
        let derivatives =
            stage(origin, &[&of_floats[..], &wrt_floats, &seeds].concat(), &|b, args| {
                let (of, rest) = args.split_at(of_floats.len());
                let (wrt, seeds) = rest.split_at(wrt_floats.len());
                b.derivative(Derivative {
                    mode,
                    of: of.into(),
                    wrt: wrt.into(),
                    seeds: seeds.into(),
                    checkpoints: None,
                })
            })?;
        let mut derivatives = derivatives.into_iter();
        let derivative =
            |x: &Item| match x.is_differentiable().then(|| derivatives.next()).flatten() {
                Some(derivative) => Ok(derivative),
                None => unary(origin, Prim::ZerosLike, x),
            };
        of.iter().chain(&extras).cloned().map(Ok).chain(derived.iter().map(derivative)).collect()
    })?;
    closure.call(origin, xs)
}

/// Traces a function that will be differentiated. A recording gives it the contents of `xs`.
fn trace_on(xs: &[Item], records: bool, origin: &Origin, f: Body) -> Result<Closure> {
    let purpose = Purpose { scope: "a differentiated function", records, differentiates: true };
    Closure::trace(purpose, &types(xs), origin, &mut |mut params| {
        params
            .iter_mut()
            .zip(xs)
            .filter(|_| records)
            .for_each(|(param, x)| param.datum.clone_from(&x.datum));
        f(params)
    })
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
/// Each call runs the function again, on the variables as they were the first time.
pub struct Pullback {
    closure: Closure,
    xs: Items,
    variables: Items,
    contents: Items,
}

impl Pullback {
    /// Also gives the results of `f`.
    #[track_caller]
    pub fn new(xs: &[Item], f: Body) -> Result<(Items, Self)> {
        let origin = here();
        let closure = trace_on(xs, !is_staging(), &origin, f)?;
        let touches_state =
            closure.program.main().body.effects.intersects(Effects::READS | Effects::WRITES);
        let is_variable = |item: &&Item| touches_state && matches!(item.ty, Type::Variable(_));
        let variables: Items =
            xs.iter().chain(&closure.captures).filter(is_variable).cloned().collect();
        let contents = read_all(&origin, &variables)?;
        Ok((closure.call(&origin, xs)?, Self { closure, xs: xs.to_vec(), variables, contents }))
    }

    /// Results beyond those that `cotangents` are for count as extras.
    #[track_caller]
    pub fn call(&self, cotangents: &[Item]) -> Result<Items> {
        let origin = here();
        let current = read_all(&origin, &self.variables)?;
        write_all(&origin, &self.variables, &self.contents)?;
        let results =
            derive_at(&origin, false, Mode::Reverse, &self.xs, Some(cotangents), &mut |xs| {
                let mut of = self.closure.call(&origin, &xs)?;
                of.truncate(cotangents.len());
                Ok((of, vec![]))
            });
        write_all(&origin, &self.variables, &current)?;
        Ok(results?.split_off(cotangents.len()))
    }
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

/// `outputs`, whose cotangents `backward` sends to `inputs`, instead of along the way they came.
#[track_caller]
pub fn custom_vjp(outputs: &[Item], inputs: &[Item], backward: Body) -> Result<Items> {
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
