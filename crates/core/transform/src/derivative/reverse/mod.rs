//! Reverse mode. The backward sweep is the transposition of the span's derivative: it visits the
//! instructions last first, and each adds to its operands' cotangents from its result's.
//!
//! ```text
//! before                            after
//! p = mul(x, w)                     p = mul(x, w)
//! s = sin(p)                        s = sin(p)
//! y = add(s, x)                     y = add(s, x)
//! dx = derivative of y by x, on t   dp = mul(t, cos(p))       add gave t to s and to x
//!                                   dx = add(t, mul(dp, w))   w is not on the path
//! ```
//!
//! A branch becomes a branch on the same selector, and a loop a loop over its trips in reverse.
//! There are four steps, which each take linear time:
//!
//! 1. The backward sweep is rehearsed in a scratch builder, to learn what it [needs](Need) of the
//!    forward computation.
//! 2. A [plan](plan::Plan) decides, for each need, between saving and recomputing.
//! 3. The span is rebuilt so that branches and calls return what is saved (their *residuals*), and
//!    loops push it on one list for each value.
//! 4. The backward sweep is built, where the derivative was.
//!
//! A missing cotangent is zero. Those of captured values pass through branches, loops and calls as
//! accumulators, so that reading a part of a large value costs that part in both directions.

mod checkpoint;
mod control;
mod lists;
mod pieces;
mod plan;
mod products;
mod record;
mod rules;
mod updates;

use anabranch_ir::{
    Builder, Datum, Derivative, Env, FunctionId, Host, HostOp, Inst, Prim, Program, Rebuilder,
    Type, Value, Values,
};
use anabranch_tensor::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use self::plan::Plan;
use super::Span;
use super::path::Path;
use super::zeros::{extent, extent_type, fit_seed, known_extent, sum, zeros};

pub fn expand<'p>(r: &mut Rebuilder<'p>, b: &mut Builder, span: &Span<'p>) -> Result<Values> {
    let path = &Path::find(r.old, span);
    let mut rehearsal = Sweep::new(r, span, path, None);
    anabranch_interp::builder().program(&[], 0, |b, _| rehearsal.run(b).map(|_| Values::new()))?;
    let demand = rehearsal.demand;
    let plan = Plan::make(r.old, span, path, demand);
    let mut sweep = Sweep::new(r, span, path, Some(&plan));
    span.insts.iter().try_for_each(|inst| sweep.record(b, inst))?;
    sweep.run(b)
}

/// Something that the backward sweep reads of the forward computation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Need {
    Value(Value),
    /// See [`extent`].
    Extent(Value),
    /// Of the update with this result: the slice that it changed, or a list element's old shape.
    Overwritten(Value),
}

/// What the rehearsal learns.
#[derive(Default)]
struct Demand {
    needs: FxHashSet<Need>,
    /// The roots whose cotangents were started from explicit zeros.
    zeroed: FxHashSet<Value>,
    /// Each function that was reached, and whether it has been finished.
    functions: FxHashMap<FunctionId, bool>,
    /// At least one function of every cycle of calls.
    recursive: FxHashSet<FunctionId>,
}

impl Demand {
    /// Whether the backward function takes the cotangent of `param` so far, to add to it in place.
    fn threads(&self, function: FunctionId, param: Value) -> bool {
        self.zeroed.contains(&param) && !self.recursive.contains(&function)
    }
}

/// Maps are keyed by the values of the old program; an instruction goes by its first result.
struct Sweep<'a, 'p> {
    old: &'p Program,
    r: &'a mut Rebuilder<'p>,
    span: &'a Span<'p>,
    path: &'a Path,
    /// `None` in the rehearsal, which fills `demand` instead.
    plan: Option<&'a Plan<'p>>,
    demand: Demand,
    /// By [root](Path::root).
    cotangents: FxHashMap<Value, Value>,
    pieces: FxHashMap<Value, Vec<pieces::Piece>>,
    /// The needs that are not plain values, which `r` holds.
    noted: FxHashMap<Need, Value>,
    residuals: FxHashMap<Value, Values>,
    recorders: FxHashMap<FunctionId, FunctionId>,
    reversals: FxHashMap<FunctionId, FunctionId>,
}

impl<'a, 'p> Sweep<'a, 'p> {
    fn new(
        r: &'a mut Rebuilder<'p>,
        span: &'a Span<'p>,
        path: &'a Path,
        plan: Option<&'a Plan<'p>>,
    ) -> Self {
        Self {
            old: r.old,
            r,
            span,
            path,
            plan,
            demand: Demand::default(),
            cotangents: FxHashMap::default(),
            pieces: FxHashMap::default(),
            noted: FxHashMap::default(),
            residuals: FxHashMap::default(),
            recorders: FxHashMap::default(),
            reversals: FxHashMap::default(),
        }
    }

    fn run(&mut self, b: &mut Builder) -> Result<Values> {
        let Derivative { of, wrt, seeds, .. } = self.span.derivative;
        b.set_origin(self.span.inst.origin.clone());
        for (&y, &seed) in of.iter().zip(seeds).filter(|(y, _)| self.path.has(**y)) {
            let (seed, new) = (self.value(b, seed)?, self.value(b, y)?);
            let seed = fit_seed(b, seed, new)?;
            self.add(b, y, seed)?;
        }
        self.backward(b, self.span.insts)?;
        wrt.iter().map(|&x| self.cotangent_or_zeros(b, x)).collect()
    }

    fn backward(&mut self, b: &mut Builder, insts: &'p [Inst]) -> Result<()> {
        let around = b.origin().clone();
        for inst in insts.iter().rev() {
            let fed = |x| self.cotangents.contains_key(x) || self.pieces.contains_key(x);
            if inst.results.iter().any(fed) {
                b.set_origin(inst.origin.clone());
                self.pull_back(b, inst).map_err(|error| inst.origin.blame(error))?;
            }
        }
        b.set_origin(around);
        Ok(())
    }

    /// The forward value of `x`.
    fn value(&mut self, b: &mut Builder, x: Value) -> Result<Value> {
        match (self.plan, self.old.constant(x)) {
            (Some(_), _) => self.r.value(b, x),
            (None, Some(tensor)) => Ok(b.constant(tensor.clone())),
            (None, None) => self.ask(b, Need::Value(x), self.old.ty(x)),
        }
    }

    fn values(&mut self, b: &mut Builder, xs: &[Value]) -> Result<Values> {
        xs.iter().map(|&x| self.value(b, x)).collect()
    }

    fn extent(&mut self, b: &mut Builder, x: Value) -> Result<Value> {
        let ty = self.old.ty(x);
        let noted = || self.noted.get(&Need::Extent(x)).copied();
        if let Some(extent) = known_extent(b, ty).or_else(noted) {
            return Ok(extent);
        }
        if self.plan.is_none() {
            return self.ask(b, Need::Extent(x), &extent_type(ty));
        }
        let new = self.r.value(b, x)?;
        extent(b, new, ty)
    }

    /// The size of one axis of `x`.
    fn dim(&mut self, b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
        if let Some(dim) = self.old.ty(x).shape().and_then(|shape| shape.dim(axis)) {
            return Ok(b.int(dim as i64));
        }
        let (shape, axis) = (self.extent(b, x)?, b.int(axis as i64));
        b.gather(shape, axis, 0)
    }

    fn overwritten(&mut self, b: &mut Builder, inst: &Inst) -> Result<Value> {
        let need = Need::Overwritten(inst.results[0]);
        match self.noted.get(&need) {
            Some(&value) => Ok(value),
            None => self.ask(b, need, &record::overwritten_type(self.old, inst)),
        }
    }

    /// Notes a need during the rehearsal, and gives a stand-in for it.
    fn ask(&mut self, b: &mut Builder, need: Need, ty: &Type) -> Result<Value> {
        if self.plan.is_some() {
            bail!(Internal, "a derivative needs a value that was not saved");
        }
        self.demand.needs.insert(need);
        stand_in(b, ty)
    }

    fn cotangent(&mut self, b: &mut Builder, x: Value) -> Result<Option<Value>> {
        self.settle(b, self.path.root(x))?;
        self.without_pieces(b, x)
    }

    fn without_pieces(&self, b: &mut Builder, x: Value) -> Result<Option<Value>> {
        let found = self.cotangents.get(&self.path.root(x)).filter(|_| self.path.has(x));
        found.map(|&cotangent| b.refine(cotangent, &self.old.ty(x).tangent())).transpose()
    }

    fn cotangent_or_zeros(&mut self, b: &mut Builder, x: Value) -> Result<Value> {
        self.cotangent(b, x)?.map_or_else(|| self.zeros(b, x), Ok)
    }

    fn cotangents_or_zeros(&mut self, b: &mut Builder, xs: &[Value]) -> Result<Values> {
        xs.iter().map(|&x| self.cotangent_or_zeros(b, x)).collect()
    }

    fn zeros(&mut self, b: &mut Builder, x: Value) -> Result<Value> {
        self.demand.zeroed.insert(self.path.root(x));
        let extent = self.extent(b, x)?;
        zeros(b, self.old.ty(x), extent)
    }

    /// Replaces the cotangent of `x`.
    fn set(&mut self, b: &mut Builder, x: Value, cotangent: Value) -> Result<()> {
        self.pieces.remove(&self.path.root(x));
        self.store(b, x, cotangent)
    }

    fn store(&mut self, b: &mut Builder, x: Value, cotangent: Value) -> Result<()> {
        if self.path.has(x) {
            let cotangent = b.refine(cotangent, &self.old.ty(x).tangent())?;
            self.cotangents.insert(self.path.root(x), cotangent);
        }
        Ok(())
    }

    fn set_all(&mut self, b: &mut Builder, xs: &[Value], cotangents: &[Value]) -> Result<()> {
        xs.iter().zip(cotangents).try_for_each(|(&x, &cotangent)| self.set(b, x, cotangent))
    }

    /// Adds to the cotangent of `x`, if it is on the path.
    fn add(&mut self, b: &mut Builder, x: Value, term: Value) -> Result<()> {
        let total = self.without_pieces(b, x)?.map_or(Ok(term), |so_far| sum(b, so_far, term))?;
        self.store(b, x, total)
    }

    fn add_all(&mut self, b: &mut Builder, xs: &[Value], terms: &[Value]) -> Result<()> {
        xs.iter().zip(terms).try_for_each(|(&x, &term)| self.add(b, x, term))
    }

    /// Like [`add`](Self::add), but builds the term only if it is wanted.
    fn add_with(
        &mut self,
        b: &mut Builder,
        x: Value,
        term: impl FnOnce(&mut Self, &mut Builder) -> Result<Value>,
    ) -> Result<()> {
        if !self.path.has(x) {
            return Ok(());
        }
        let term = term(self, b)?;
        self.add(b, x, term)
    }
}

/// An unknown value of the type `ty`, in the rehearsal.
fn stand_in(b: &mut Builder, ty: &Type) -> Result<Value> {
    struct StandIn(Type);
    impl HostOp for StandIn {
        fn name(&self) -> &str {
            "stand-in"
        }

        fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
            Ok(vec![self.0.clone()])
        }

        fn run(&self, _: &[Datum], _: &Env) -> Result<Vec<Datum>> {
            bail!(Internal, "a rehearsal does not run")
        }
    }
    b.prim(Prim::Host(Host::new(StandIn(ty.clone()))), &[])
}

fn stand_ins(b: &mut Builder, types: &[Type]) -> Result<Values> {
    types.iter().map(|ty| stand_in(b, ty)).collect()
}
