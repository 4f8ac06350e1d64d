//! Calls from a traced program into the language that traces it.

use anabranch_ir::{
    Builder, Datum, Effects, Env, Host, HostOp, Inst, Op, Pass, Prim, Program, Reason, Rebuilder,
    Type, rebuild,
};
use anabranch_team::Subnormals;
use anabranch_tensor::{Result, Tensor, ensure};

use super::item::{Item, Items};
use super::stack::{is_staging, prim};

type Function = dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>> + Send + Sync;

pub struct Callback {
    pub name: String,
    /// Its arguments may view memory that lasts only for the call.
    pub function: Box<Function>,
    pub results: Vec<Type>,
    /// Whether it does more than compute its results, and so runs once each time it is reached.
    pub acts: bool,
    /// Why it stands in for compiled code, if it does.
    pub stands_in: Option<String>,
}

impl HostOp for Callback {
    fn name(&self) -> &str {
        &self.name
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.results.clone())
    }

    fn run(&self, args: &[Datum], _: &Env) -> Result<Vec<Datum>> {
        let args = args.iter().map(|arg| arg.tensor().cloned()).collect::<Result<_>>()?;
        let results = Subnormals::Kept.during(|| (self.function)(args))?;
        let (name, count) = (&self.name, self.results.len());
        ensure!(results.len() == count, "{name} gave {} arrays, not {count}", results.len());
        for (given, wanted) in results.iter().map(Type::of).zip(&self.results) {
            ensure!(given.is_within(wanted), "{name} gave a {given}, not a {wanted}");
        }
        Ok(results.into_iter().map(Datum::from).collect())
    }

    fn effects(&self) -> Effects {
        if self.acts { Effects::ALL } else { Effects::MAY_FAIL }
    }

    fn folds(&self) -> bool {
        false
    }

    fn miss(&self) -> Option<Reason> {
        self.stands_in.clone().map(|why| Reason::CalledBack { why })
    }
}

impl Callback {
    #[track_caller]
    pub fn call(self, args: &[Item]) -> Result<Items> {
        if is_staging() {
            return prim(&Prim::Host(Host::new(self)), args);
        }
        let is_inexact = |ty: &Type| ty.dtype().is_some_and(|dtype| dtype.is_inexact());
        ensure!(
            !(self.results.iter().any(is_inexact) && args.iter().any(Item::is_differentiated)),
            "{} has no derivative; give it one with custom_vjp or custom_jvp, or pass its arguments through stop_gradient",
            self.name
        );
        let args = args.iter().map(|arg| arg.tensor().cloned().map(Datum::from));
        let results = self.run(&args.collect::<Result<Vec<_>>>()?, &Env::default())?;
        results.iter().map(|result| result.tensor().cloned().map(Item::from)).collect()
    }
}

fn acting(inst: &Inst) -> Option<&Callback> {
    let Op::Prim(Prim::Host(host), _) = &inst.op else { return None };
    host.downcast::<Callback>().filter(|callback| callback.acts)
}

/// A program for repeating a run of `program` whose callbacks have already acted, if it has any.
pub(super) fn muted(program: &Program) -> Result<Option<Program>> {
    let acts = program.walk().any(|inst| acting(inst).is_some());
    acts.then(|| rebuild(program, anabranch_interp::builder(), &mut Mute)).transpose()
}

struct Mute;

impl<'p> Pass<'p> for Mute {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let Some(callback) = acting(inst) else { return r.copy(self, b, inst) };
        ensure!(
            inst.results.is_empty(),
            "this derivative would have to call {} a second time; take it inside jit, or declare the callback pure",
            callback.name
        );
        Ok(())
    }
}
