//! The boxed path: a node whose ranks or axes are known only at run time is translated then, on
//! its actual operands, and interpreted. Its derivatives wait for run time in the same way.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use anabranch_ir::{Builder, Datum, Derivative, Effects, Env, Host, HostOp, Mode};
use anabranch_ir::{Prim, Program, Reason, Type, Value, Values};
use anabranch_tensor::{DType, Result, Tensor, bail, ensure};
use anabranch_transform::without_derivatives;

/// How many translations of one node are kept.
const CACHED: usize = 32;

/// How a translation ended, if it did not fail.
pub enum Attempt {
    Done(Values),
    /// It needs to know more of an input, or of a value made from them.
    Waiting {
        input: Option<usize>,
    },
}

/// What to translate once the operands are known.
pub trait Recipe: Any + Send + Sync {
    fn op(&self) -> &str;

    fn build(&self, b: &mut Builder, args: &[Value]) -> Result<Attempt>;
}

/// Takes the operands of `primal`, then the cotangents of its results `of`, and gives those of
/// its operands `wrt`.
struct Pullback {
    primal: Arc<dyn Recipe>,
    of: Vec<usize>,
    wrt: Vec<usize>,
}

impl Recipe for Pullback {
    fn op(&self) -> &str {
        self.primal.op()
    }

    fn build(&self, b: &mut Builder, args: &[Value]) -> Result<Attempt> {
        let Self { primal, of, wrt } = self;
        let (operands, seeds) = args.split_at(args.len() - of.len());
        let (mut operands, mut watched) = (Values::from(operands), Values::new());
        for &i in wrt {
            watched.push(b.prim(Prim::Watch, &[operands[i]])?);
            // The translation may have asked for a constant, which it could not see past a watch.
            if b.as_constant(operands[i]).is_none() {
                operands[i] = watched[watched.len() - 1];
            }
        }
        let results = match primal.build(b, &operands)? {
            Attempt::Done(results) => results,
            waiting => return Ok(waiting),
        };
        let of = of.iter().map(|&i| results[i]).collect();
        let (mode, seeds) = (Mode::Reverse, seeds.into());
        b.derivative(Derivative { mode, of, wrt: watched, seeds, checkpoints: None })
            .map(Attempt::Done)
    }
}

struct Translation {
    types: Vec<Type>,
    /// The operands whose content the program relies on.
    constants: Vec<Option<Tensor>>,
    program: Program,
}

impl Translation {
    fn serves(&self, types: &[Type], args: &[Datum]) -> bool {
        let same = |(constant, arg): (&Option<Tensor>, &Datum)| {
            constant.as_ref().is_none_or(|ours| arg.tensor().is_ok_and(|t| t.is_identical(ours)))
        };
        self.types == types && self.constants.iter().zip(args).all(same)
    }
}

/// A node, or a derivative of one, as a host op.
pub struct Deferred {
    recipe: Arc<dyn Recipe>,
    types: Vec<Type>,
    effects: Effects,
    cache: Mutex<VecDeque<Arc<Translation>>>,
}

impl Deferred {
    pub fn new(recipe: impl Recipe, types: Vec<Type>, effects: Effects) -> Self {
        Self { recipe: Arc::new(recipe), types, effects, cache: Mutex::default() }
    }

    /// What it was made from, which a derivative of it does not give.
    pub fn recipe<R: Recipe>(&self) -> Option<&R> {
        (&*self.recipe as &dyn Any).downcast_ref()
    }

    fn translation(&self, args: &[Datum]) -> Result<Arc<Translation>> {
        let ty = |arg: &Datum| match arg {
            Datum::Variable(variable) => Ok(Type::Variable(variable.read()?.ty().into())),
            other => Ok(other.ty()),
        };
        let types: Vec<_> = args.iter().map(ty).collect::<Result<_>>()?;
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = cache().iter().find(|known| known.serves(&types, args)) {
            return Ok(found.clone());
        }
        let translation = Arc::new(self.translate(types, args)?);
        let mut cache = cache();
        cache.truncate(CACHED - 1);
        cache.push_front(translation.clone());
        Ok(translation)
    }

    /// Each round makes at least one more operand a constant.
    fn translate(&self, types: Vec<Type>, args: &[Datum]) -> Result<Translation> {
        let mut constants: Vec<Option<Tensor>> = vec![None; args.len()];
        loop {
            let mut b = anabranch_interp::builder();
            let mut operands = b.begin_function(&types);
            for (operand, constant) in operands.iter_mut().zip(&constants) {
                *operand = constant.clone().map_or(*operand, |tensor| b.constant(tensor));
            }
            let wanted = match self.recipe.build(&mut b, &operands)? {
                Attempt::Waiting { input } => input,
                Attempt::Done(results) => {
                    let entry = b.end_function(self.name(), &results);
                    let program = without_derivatives(b.finish(entry)?)?;
                    return Ok(Translation { types, constants, program });
                }
            };
            let open = |&i: &usize| constants[i].is_none() && args[i].tensor().is_ok();
            let by_likelihood = |&i: &usize| {
                (
                    Some(i) != wanted,
                    !types[i].dtype().is_some_and(DType::is_integer),
                    types[i].element_count(),
                )
            };
            let Some(next) = (0..args.len()).filter(open).min_by_key(by_likelihood) else {
                bail!("the shapes of the operands of {} do not agree", self.name())
            };
            constants[next] = Some(args[next].tensor()?.clone().detached()?);
        }
    }
}

impl HostOp for Deferred {
    fn name(&self) -> &str {
        self.recipe.op()
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.types.clone())
    }

    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        let results = anabranch_interp::run(&self.translation(args)?.program, args.to_vec(), env)?;
        check_results(&results, &self.types)?;
        Ok(results)
    }

    fn effects(&self) -> Effects {
        self.effects
    }

    fn miss(&self) -> Option<Reason> {
        Some(Reason::TranslatedAtRunTime { op: self.name().into() })
    }

    fn pullback(
        &self,
        b: &mut Builder,
        args: &[Value],
        _: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        let mut given = vec![None; args.len()];
        let of: Vec<_> = (0..cotangents.len()).filter(|&i| cotangents[i].is_some()).collect();
        let wrt: Vec<_> = (0..args.len()).filter(|&i| is_differentiable(b.ty(args[i]))).collect();
        if of.is_empty() || wrt.is_empty() {
            return Ok(given);
        }
        if !self.effects.is_repeatable() {
            bail!(NotFound, "{} has no derivative", self.name())
        }
        let types = wrt.iter().map(|&i| b.ty(args[i]).clone()).collect();
        let recipe = Pullback { primal: self.recipe.clone(), of, wrt: wrt.clone() };
        let operands: Values = args.iter().chain(cotangents.iter().flatten()).copied().collect();
        let host = Host::new(Self::new(recipe, types, self.effects));
        for (i, cotangent) in wrt.into_iter().zip(b.emit(Prim::Host(host), &operands)?) {
            given[i] = Some(cotangent);
        }
        Ok(given)
    }
}

/// Whether values of this type hold numbers that have derivatives.
pub fn is_differentiable(ty: &Type) -> bool {
    match ty {
        Type::Tensor(dtype, _) => dtype.is_inexact(),
        Type::List { element, .. } => **element == Type::Any || is_differentiable(element),
        Type::Variable(content) => is_differentiable(content),
        Type::Never | Type::Any => false,
    }
}

/// Native code trusts a host op's result types, so they are checked.
pub fn check_results(results: &[Datum], types: &[Type]) -> Result<()> {
    ensure!(results.len() == types.len(), Internal, "wrong number of outputs");
    for (result, ty) in results.iter().zip(types) {
        ensure!(result.fits(ty), "expected an output of type {ty}, got {}", result.ty());
    }
    Ok(())
}
