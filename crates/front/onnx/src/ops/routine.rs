//! Ops that run as plain Rust functions, for what the primitives cannot express.

use anabranch_front::deferred::check_results;
use anabranch_ir::{Builder, Datum, Effects, Env, Host, HostOp, Prim, Type, Value};
use anabranch_library::formula::{Term, values};
use anabranch_tensor::{Result, Tensor};

use super::NodeSite;

type Run = dyn Fn(&[&Tensor]) -> Result<Tensor> + Send + Sync;

/// Its result does not vary smoothly with its operands, so it passes no derivative on.
struct Routine {
    op: String,
    ty: Type,
    effects: Effects,
    run: Box<Run>,
}

impl<'a> NodeSite<'a> {
    /// What `run` makes of `args`, which must have the type `ty`.
    pub fn routine(
        self,
        args: &[Term<'a>],
        ty: Type,
        effects: Effects,
        run: impl Fn(&[&Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Term<'a>> {
        let (op, args) = (self.node.op.clone(), values(args)?);
        let routine = Routine { op, ty, effects, run: Box::new(run) };
        Ok(self.build(|b| b.prim(Prim::Host(Host::new(routine)), &args)))
    }
}

impl HostOp for Routine {
    fn name(&self) -> &str {
        &self.op
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![self.ty.clone()])
    }

    fn run(&self, args: &[Datum], _: &Env) -> Result<Vec<Datum>> {
        let args = args.iter().map(Datum::tensor).collect::<Result<Vec<_>>>()?;
        let results = vec![(self.run)(&args)?.into()];
        check_results(&results, std::slice::from_ref(&self.ty)).map(|()| results)
    }

    fn effects(&self) -> Effects {
        self.effects
    }

    fn pullback(
        &self,
        _: &mut Builder,
        args: &[Value],
        _: &[Value],
        _: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        Ok(vec![None; args.len()])
    }
}
