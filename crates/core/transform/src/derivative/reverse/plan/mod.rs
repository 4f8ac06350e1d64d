//! Decides which of the values that the backward sweep needs are saved, and which are recomputed.
//!
//! A value is recomputed if it is the same on every trip, if it is cheap and its operands take no
//! more room than it does, or if it is far wider than the state that it comes from. So a slice of a
//! changing table is saved, and the table never is.
//!
//! This is reverse mode's partial evaluation. Take a loop whose body is on the left, with `w` from
//! outside. Reversing it needs `e` and `s`:
//!
//! ```text
//! before           after: forward       backward, last trip first
//! e = exp(x)       e = exp(x)           e = es[trip]           costly, so saved
//! s = add(x, w)    s = add(x, w)        x = xs[trip]
//! yield mul(e, s)  push e on es         s = add(x, w)          cheap, so recomputed
//!                  push x on xs         yield add(mul(t, e), mul(mul(t, s), e))
//!                  yield mul(e, s)
//! ```
//!
//! The need for `s` has become one for the carry `x`, which is saved, and one for `w`, which is
//! still in scope.

mod layout;

use anabranch_ir::{
    Effects, FunctionId, Induction, Inst, Op, Prim, Program, Region, Type, Value, While, deeper,
};
use anabranch_tensor::{DType, Shape};
use rustc_hash::{FxHashMap, FxHashSet};

use super::record::{filler_type, overwritten_type};
use super::{Demand, Need};
use crate::derivative::Span;
use crate::derivative::path::Path;
use crate::derivative::zeros::extent_type;
pub use layout::{Construct, Counter, Layout, Slot, frame_type};

/// The most elements that the back end keeps in registers.
pub const SMALL: usize = 16;
/// A costly value is recomputed if it is this many times wider than its sources.
const WIDE: usize = 32;
/// The size assumed of a dimension that is known only at run time.
const UNKNOWN_DIM: usize = 64;
/// Residuals are packed into one list before they pass out through more regions than this, or out of
/// more branches or as more results of a function. Otherwise code would grow faster than linearly.
const MAX_HEIGHT: usize = 6;
const MAX_BRANCHES: usize = 8;
const MAX_RETURNED: usize = 32;

pub struct Plan<'p> {
    pub demand: Demand,
    constructs: FxHashMap<Value, Construct<'p>>,
    functions: FxHashMap<FunctionId, (Layout<'p>, Vec<usize>)>,
}

impl<'p> Plan<'p> {
    pub fn make(old: &'p Program, span: &Span<'p>, path: &Path, demand: Demand) -> Self {
        let plan =
            Self { demand, constructs: FxHashMap::default(), functions: FxHashMap::default() };
        let mut planner = Planner {
            old,
            span,
            path,
            plan,
            costs: FxHashMap::default(),
            replayable: FxHashSet::default(),
            deferred: vec![],
        };
        for inst in span.insts {
            planner.nested(inst, 0);
        }
        while let Some(id) = planner.deferred.pop() {
            planner.function(id, true);
        }
        planner.plan
    }

    pub fn needs(&self, need: Need) -> bool {
        self.demand.needs.contains(&need)
    }

    pub fn construct(&self, inst: &Inst) -> &Construct<'p> {
        &self.constructs[&inst.results[0]]
    }

    pub fn function(&self, id: FunctionId) -> &Layout<'p> {
        &self.functions[&id].0
    }

    /// The positions of the arguments that the backward function is given again.
    pub fn passed(&self, id: FunctionId) -> &[usize] {
        &self.functions[&id].1
    }
}

/// What it takes to have a value in the backward sweep. Those of the span itself take nothing.
#[derive(Clone, Copy, Default)]
struct Cost {
    /// The elements that would be saved for its sake alone.
    saved: usize,
    /// The size of the widest changing value that it would be computed from.
    width: usize,
    /// How many loops deep it changes.
    level: usize,
}

struct Planner<'a, 'p> {
    old: &'p Program,
    span: &'a Span<'p>,
    path: &'a Path,
    plan: Plan<'p>,
    costs: FxHashMap<Value, Cost>,
    replayable: FxHashSet<Value>,
    /// Recursive functions, whose callers need not wait for their layouts.
    deferred: Vec<FunctionId>,
}

impl<'p> Planner<'_, 'p> {
    fn size(&self, x: Value) -> usize {
        let Some(shape) = self.old.ty(x).shape() else {
            return if let Type::Variable(_) = self.old.ty(x) { 1 } else { u32::MAX as usize };
        };
        let dims = shape.dims().unwrap_or(&[None, None]).iter();
        dims.fold(1, |size, dim| size.saturating_mul(dim.unwrap_or(UNKNOWN_DIM)))
    }

    fn needs_value(&self, x: Value) -> bool {
        self.plan.needs(Need::Value(x))
    }

    fn need_value(&mut self, x: Value) {
        self.plan.demand.needs.insert(Need::Value(x));
    }

    fn is_repeatable(&self, inst: &Inst) -> bool {
        let reads_repeat = self.span.reads_repeat && !inst.effects.intersects(Effects::WRITES);
        let is_host = matches!(inst.op, Op::Prim(Prim::Host(_), _));
        inst.effects.is_repeatable() || (reads_repeat && !is_host)
    }

    fn set_cost(&mut self, x: Value, mut cost: Cost) {
        if self.needs_value(x) {
            cost.saved = 0;
        }
        self.costs.insert(x, cost);
    }

    fn saved_cost(&self, x: Value, level: usize) -> Cost {
        Cost { saved: self.size(x), width: self.size(x), level }
    }

    /// Decides whether `inst`, inside `level` loops, would be run again if a result were needed.
    fn weigh(&mut self, inst: &Inst, level: usize) {
        let sources = inst.op.uses().filter_map(|x| self.costs.get(&x));
        let mut via = sources.fold(Cost::default(), |all, one| Cost {
            saved: all.saved.saturating_add(one.saved),
            width: all.width.max(one.width),
            level: all.level.max(one.level),
        });
        let size = inst.results.iter().map(|&x| self.size(x)).max().unwrap_or(0);
        let invariant = via.level < level && via.saved <= size.saturating_mul(WIDE);
        let is_inexact = |x: Value| self.old.ty(x).dtype().is_some_and(DType::is_inexact);
        let replay = self.is_repeatable(inst)
            && match &inst.op {
                Op::Prim(Prim::Read, _) => true,
                // Floats may round differently the second time, and a decision must not change.
                Op::Prim(Prim::Compare(_) | Prim::Cast(_) | Prim::ArgReduce { .. }, args)
                    if size <= SMALL && is_inexact(args[0]) && !is_inexact(inst.results[0]) =>
                {
                    false
                }
                Op::Prim(prim, args) => {
                    let tiny = size <= SMALL && args.iter().all(|&x| self.size(x) <= SMALL);
                    let wide = via.width > 0 && via.width.saturating_mul(WIDE) <= size;
                    if matches!(prim, Prim::Gather(_) | Prim::Slice { .. } | Prim::ListGet(_)) {
                        via.width = via.width.max(if invariant { 0 } else { size });
                    }
                    invariant || (via.saved <= size && (is_cheap(prim, tiny) || wide))
                }
                Op::Case(_) | Op::Call(..) => invariant && !self.path.has_inst(inst),
                _ => false,
            };
        for &x in &inst.results {
            self.set_cost(x, if replay { via } else { self.saved_cost(x, level) });
            self.replayable.extend(replay.then_some(x));
        }
    }

    /// The costs of the parameters have been set, and those that `region` saves are left to add.
    fn region(&mut self, region: &'p Region, level: usize) -> Layout<'p> {
        region.insts.iter().for_each(|inst| self.weigh(inst, level));
        let mut layout = Layout::default();
        for inst in region.insts.iter().rev() {
            let Some(&key) = inst.results.first() else { continue };
            if let Some((types, height)) = deeper(|| self.nested(inst, level)) {
                layout.height = layout.height.max(if types.is_empty() { 0 } else { height + 1 });
                layout.slots.push(Slot::Nested(key, types.len()));
                layout.types.extend(types);
            }
            if self.plan.needs(Need::Overwritten(key)) {
                layout.slots.push(Slot::Own(Need::Overwritten(key)));
                layout.types.push(overwritten_type(self.old, inst));
            }
            let replay = self.replayable.contains(&key);
            if replay && inst.results.iter().any(|&x| self.needs_value(x)) {
                layout.replayed.push(inst);
                inst.op.uses().for_each(|x| self.need_value(x));
            }
            for &x in &inst.results {
                self.save(&mut layout, x, (!replay).then(|| self.saved_type(inst, x)));
            }
        }
        layout.replayed.reverse();
        layout.packed = layout.height >= MAX_HEIGHT;
        layout
    }

    /// A variable's content is shared, which a list of fixed-size elements would copy instead.
    fn saved_type(&self, inst: &Inst, x: Value) -> Type {
        match (&inst.op, self.old.ty(x)) {
            (Op::Prim(Prim::Read, _), Type::Tensor(dtype, shape)) if self.size(x) > SMALL => {
                Type::Tensor(*dtype, shape.rank().map_or(Shape::UNKNOWN, Shape::of_rank))
            }
            (_, ty) => ty.clone(),
        }
    }

    /// Adds slots for what is needed of `x`, which has no `ty` if the value comes another way.
    fn save(&mut self, layout: &mut Layout, x: Value, ty: Option<Type>) {
        if self.needs_value(x) {
            if !matches!(self.old.ty(x), Type::Variable(_)) {
                self.plan.demand.needs.remove(&Need::Extent(x));
            }
            layout.slots.extend(ty.is_some().then_some(Slot::Own(Need::Value(x))));
            layout.types.extend(ty);
        }
        if self.plan.needs(Need::Extent(x)) {
            layout.slots.push(Slot::Own(Need::Extent(x)));
            layout.types.push(extent_type(self.old.ty(x)));
        }
    }

    /// Plans a branch, loop or call on the path. Gives the types and the height of its residuals.
    fn nested(&mut self, inst: &'p Inst, level: usize) -> Option<(Vec<Type>, usize)> {
        let construct = match &inst.op {
            _ if !self.path.has_inst(inst) => return None,
            Op::Case(case) => self.case(&case.branches, level),
            Op::While(repeat) => self.repeat(repeat, level + 1),
            Op::Call(id, args) => {
                let demand = &self.plan.demand;
                if demand.recursive.contains(id) || !demand.functions.contains_key(id) {
                    self.deferred.push(*id);
                    return Some((vec![frame_type()], 0));
                }
                self.function(*id, false);
                self.plan.passed(*id).to_vec().iter().for_each(|&i| self.need_value(args[i]));
                let layout = self.plan.function(*id);
                return Some((layout.outer_types(), layout.outer_height()));
            }
            _ => return None,
        };
        let height = construct.layouts.iter().map(Layout::outer_height).max().unwrap_or(0);
        let types = construct.types.clone();
        self.plan.constructs.insert(inst.results[0], construct);
        Some((types, height))
    }

    fn case(&mut self, branches: &'p [Region], level: usize) -> Construct<'p> {
        let mut layouts: Vec<_> =
            branches.iter().map(|branch| self.region(branch, level)).collect();
        let (mut starts, mut types) = (vec![], vec![]);
        let saving = layouts.iter().filter(|layout| !layout.types.is_empty()).count();
        if saving > MAX_BRANCHES || layouts.iter().any(|layout| layout.packed) {
            layouts.iter_mut().for_each(|layout| layout.packed = true);
            (starts, types) = (vec![0; layouts.len()], vec![frame_type()]);
        } else {
            for layout in &layouts {
                starts.push(types.len());
                types.extend(layout.types.iter().map(|ty| ty.join(&filler_type(ty))));
            }
        }
        Construct { layouts, starts, types, pinned: vec![] }
    }

    fn repeat(&mut self, repeat: &'p While, level: usize) -> Construct<'p> {
        let body = &repeat.body;
        for &carry in &body.params {
            let cost = self.saved_cost(carry, level);
            // Small carries are saved in preference to the many values that follow from them.
            let saved = if cost.saved <= SMALL { 0 } else { cost.saved };
            self.set_cost(carry, Cost { saved, ..cost });
        }
        let mut layout = self.region(body, level);
        let mut inductions = repeat.inductions(&self.old.values).into_iter().peekable();
        for (position, &carry) in body.params.iter().enumerate() {
            match inductions.next_if(|induction| induction.carry == position) {
                Some(Induction { init, step, .. }) if self.needs_value(carry) => {
                    layout.counters.push(Counter { carry, start: init, step });
                    self.need_value(init);
                }
                _ => self.save(&mut layout, carry, Some(self.old.ty(carry).clone())),
            }
        }
        let (mut types, mut pinned) = (vec![Type::scalar(DType::I64)], vec![]);
        let mut taped = layout.outer_types();
        if repeat.checkpoints.or(self.span.derivative.checkpoints).is_some() {
            types.push(Type::scalar(DType::I64));
            taped = body.params.iter().map(|&carry| self.old.ty(carry).clone()).collect();
            let once = |inst: &&Inst| !inst.results.is_empty() && !self.is_repeatable(inst);
            for inst in body.insts.iter().filter(once).collect::<Vec<_>>() {
                let mut saved: Vec<_> =
                    inst.results.iter().map(|&x| self.saved_type(inst, x)).collect();
                saved.extend(self.residual_types(inst));
                taped.extend_from_slice(&saved);
                pinned.push((inst, saved));
            }
        }
        types.extend(taped.into_iter().map(|ty| Type::list(ty, None)));
        Construct { layouts: vec![layout], starts: vec![0], types, pinned }
    }

    /// Of an instruction that has been planned.
    fn residual_types(&mut self, inst: &'p Inst) -> Vec<Type> {
        match self.plan.constructs.get(&inst.results[0]) {
            Some(construct) => construct.types.clone(),
            None => self.nested(inst, 0).map(|(types, _)| types).unwrap_or_default(),
        }
    }

    fn function(&mut self, id: FunctionId, recursive: bool) {
        if self.plan.functions.contains_key(&id) {
            return;
        }
        let body = &self.old.function(id).body;
        body.params.iter().for_each(|&param| self.set_cost(param, self.saved_cost(param, 0)));
        let (mut layout, mut passed) = (self.region(body, 0), vec![]);
        for (i, &param) in body.params.iter().enumerate() {
            passed.extend((!recursive && self.needs_value(param)).then_some(i));
            self.save(&mut layout, param, recursive.then(|| self.old.ty(param).clone()));
        }
        layout.packed |= recursive || layout.types.len() > MAX_RETURNED;
        self.plan.functions.insert(id, (layout, passed));
    }
}

/// Whether `prim` takes about as long as saving and loading its result. It is `tiny` if that and its
/// operands fit in registers.
fn is_cheap(prim: &Prim, tiny: bool) -> bool {
    use anabranch_ir::Cost::*;
    match prim.info().cost {
        Simple | Quotient | Remainder => true,
        Combining => tiny,
        Root | Exponential | Series | Power | Heavy => false,
    }
}
