//! The forward computation again, saving the residuals that the plan names; and their way back in.

use anabranch_ir::{
    Builder, Case, FunctionId, Inst, LoopPart, Op, Prim, Program, Region, Type, Value, Values,
    While,
};
use anabranch_tensor::{DType, Dims, Result, Tensor, err};

use super::plan::{Construct, Layout, Plan, SMALL, Slot, frame_type};
use super::{Need, Sweep};
use crate::derivative::zeros::{extent, extent_type};

impl<'a, 'p> Sweep<'a, 'p> {
    fn planned(&self) -> Result<&'a Plan<'p>> {
        self.plan.ok_or_else(|| err!(Internal, "a rehearsal records nothing"))
    }

    pub(super) fn record(&mut self, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let plan = self.planned()?;
        b.set_origin(inst.origin.clone());
        let on_path = self.path.has_inst(inst);
        let all = match &inst.op {
            Op::Case(case) if on_path => self.record_case(b, inst, case, plan.construct(inst))?,
            Op::While(repeat) if on_path => self.record_loop(b, repeat, plan.construct(inst))?,
            Op::Call(id, args) if on_path => {
                let (args, recorder) = (self.r.values(b, args)?, self.recorder(b, *id)?);
                b.call(recorder, &args)?
            }
            Op::CustomGradient(custom) if on_path && custom.once => {
                let outputs = self.r.values(b, &custom.outputs)?;
                self.r.bind(&inst.results, &outputs);
                return self.note_extents(b, &inst.results);
            }
            _ => {
                self.note_overwritten(b, inst)?;
                self.r.copy(&mut (), b, inst)?;
                return self.note_extents(b, &inst.results);
            }
        };
        self.bind_recorded(b, inst, &all)
    }

    /// `all` is the results of `inst`, then its residuals.
    pub(super) fn bind_recorded(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        all: &[Value],
    ) -> Result<()> {
        self.r.bind(&inst.results, all);
        self.residuals.insert(inst.results[0], all[inst.results.len()..].into());
        self.note_extents(b, &inst.results)
    }

    /// Taken at once, since holding a value for its shape would keep it from changing in place.
    pub(super) fn note_extents(&mut self, b: &mut Builder, xs: &[Value]) -> Result<()> {
        for &x in xs {
            if self.planned()?.needs(Need::Extent(x)) {
                let new = self.r.value(b, x)?;
                self.noted.insert(Need::Extent(x), extent(b, new, self.old.ty(x))?);
            }
        }
        Ok(())
    }

    fn note_overwritten(&mut self, b: &mut Builder, inst: &Inst) -> Result<()> {
        let (Op::Prim(prim, args), Some(&key)) = (&inst.op, inst.results.first()) else {
            return Ok(());
        };
        if !self.planned()?.needs(Need::Overwritten(key)) {
            return Ok(());
        }
        let new = self.r.values(b, args)?;
        let old = if let Prim::UpdateSlice { axis, stride, .. } = *prim {
            let len = b.dim(new[1], axis)?;
            b.prim(Prim::Slice { axis, stride }, &[new[0], new[2], len])?
        } else {
            let element = self.old.ty(args[0]).element().cloned().unwrap_or(Type::Any);
            let hint = element_shape(b, new[2])?;
            let item = b.prim(Prim::ListGet(element.clone()), &[new[0], new[1], hint])?;
            extent(b, item, &element)?
        };
        self.noted.insert(Need::Overwritten(key), old);
        Ok(())
    }

    /// Gives the results of `region`, and its residuals.
    fn record_region(
        &mut self,
        b: &mut Builder,
        region: &'p Region,
        layout: &Layout,
        args: &[Value],
    ) -> Result<(Values, Values)> {
        self.r.bind(&region.params, args);
        self.note_extents(b, &region.params)?;
        let around = b.origin().clone();
        region.insts.iter().try_for_each(|inst| self.record(b, inst))?;
        b.set_origin(around);
        Ok((self.r.values(b, &region.results)?, self.collect(b, layout)?))
    }

    /// The residuals of a region that has just been recorded.
    pub(super) fn collect(&mut self, b: &mut Builder, layout: &Layout) -> Result<Values> {
        let mut saved = Values::new();
        for slot in &layout.slots {
            match slot {
                Slot::Own(Need::Value(x)) => saved.push(self.r.value(b, *x)?),
                Slot::Own(need) => saved.push(self.noted[need]),
                Slot::Nested(key, _) => saved.extend_from_slice(&self.residuals[key]),
            }
        }
        let mut saved = refine_all(b, &saved, &layout.types)?;
        if layout.packed {
            let empty = new_tape(b, &frame_type())?;
            let push = |frame, &item| b.prim(Prim::ListPush, &[frame, item]);
            saved = Values::from_elem(saved.iter().try_fold(empty, push)?, 1);
        }
        Ok(saved)
    }

    /// Makes what the backward sweep needs of a region available, given its residuals.
    pub(super) fn restore(
        &mut self,
        b: &mut Builder,
        layout: &Layout<'p>,
        residuals: &[Value],
    ) -> Result<()> {
        let mut saved = Values::from_slice(residuals);
        if layout.packed {
            let (mut frame, no_hint) = (saved.remove(0), b.int(-1));
            for ty in layout.types.iter().rev() {
                let popped = b.emit(Prim::ListPop(ty.clone()), &[frame, no_hint])?;
                frame = popped[0];
                saved.push(popped[1]);
            }
            saved.reverse();
        }
        let mut saved = refine_all(b, &saved, &layout.types)?.into_iter();
        for &slot in &layout.slots {
            match slot {
                Slot::Nested(key, count) => {
                    self.residuals.insert(key, saved.by_ref().take(count).collect());
                }
                Slot::Own(Need::Value(x)) => {
                    let value = saved.next().map(|value| b.refine(value, self.old.ty(x)));
                    self.r.bind(&[x], value.transpose()?.as_slice());
                }
                Slot::Own(need) => self.noted.extend(saved.next().map(|value| (need, value))),
            }
        }
        layout.replayed.iter().try_for_each(|inst| self.r.inst(&mut (), b, inst))
    }

    fn record_case(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        case: &'p Case,
        construct: &Construct,
    ) -> Result<Values> {
        let selector = self.r.value(b, case.selector)?;
        let count = inst.results.len() + construct.types.len();
        b.case(selector, case.branches.len(), count, |b, i| {
            let (mut all, own) =
                self.record_region(b, &case.branches[i], &construct.layouts[i], &[])?;
            let range = construct.range(i);
            for (position, ty) in construct.types.iter().enumerate() {
                let is_own = range.contains(&position);
                all.push(if is_own { own[position - range.start] } else { filler(b, ty)? });
            }
            Ok(all)
        })
    }

    /// The loop carries its residuals after its own values.
    fn record_loop(
        &mut self,
        b: &mut Builder,
        repeat: &'p While,
        construct: &Construct<'p>,
    ) -> Result<Values> {
        let limit = repeat.checkpoints.or(self.span.derivative.checkpoints);
        let (mut inits, width) = (self.r.values(b, &repeat.inits)?, repeat.inits.len());
        inits.push(b.int(0));
        inits.extend(limit.map(|_| b.int(1)));
        for ty in &construct.types[inits.len() - width..] {
            inits.push(new_tape(b, ty)?);
        }
        let hint = [self.r.old_types(&repeat.body.params), construct.types.clone()].concat();
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            if part == LoopPart::Cond {
                return self.r.inline(&mut (), b, &repeat.cond, carries);
            }
            let (state, trip, saved) = (&carries[..width], carries[width], &carries[width + 1..]);
            let (mut next, saved) = match limit {
                Some(limit) => self.record_checkpointed(
                    b,
                    &repeat.body,
                    construct,
                    limit,
                    state,
                    (trip, saved),
                )?,
                None => {
                    let (next, items) =
                        self.record_region(b, &repeat.body, &construct.layouts[0], state)?;
                    (next, push_all(b, saved, &items)?)
                }
            };
            let one = b.int(1);
            next.push(b.add(trip, one)?);
            next.extend(saved);
            Ok(next)
        })?;
        b.emit_while(While { checkpoints: repeat.checkpoints, ..new })
    }

    /// The function that also returns its residuals.
    fn recorder(&mut self, b: &mut Builder, id: FunctionId) -> Result<FunctionId> {
        if let Some(&new) = self.recorders.get(&id) {
            return Ok(new);
        }
        // Copying it halfway through what follows would rebind its values.
        self.r.function(&mut (), b, id)?;
        let (old, layout) = (self.old.function(id), self.planned()?.function(id));
        let results = [old.result_types.clone(), layout.outer_types()].concat();
        let params = self.r.old_types(&old.body.params);
        let new = b.declare(&format!("{}_forward", old.name), &params, &results);
        self.recorders.insert(id, new);
        b.define(new, |b, params| {
            let (results, residuals) = self.record_region(b, &old.body, layout, params)?;
            Ok(results.into_iter().chain(residuals).collect())
        })?;
        Ok(new)
    }
}

pub fn overwritten_type(program: &Program, inst: &Inst) -> Type {
    let operand = |i: usize| inst.op.operands().nth(i).map_or(&Type::Any, |x| program.ty(x));
    operand(0).element().map_or_else(|| operand(1).clone(), extent_type)
}

pub fn refine_all(b: &mut Builder, values: &[Value], types: &[Type]) -> Result<Values> {
    values.iter().zip(types).map(|(&value, ty)| b.refine(value, ty)).collect()
}

/// The partial shape with which to read an element like `item`.
pub fn element_shape(b: &mut Builder, item: Value) -> Result<Value> {
    if b.ty(item).dtype().is_some() { b.shape_of(item) } else { Ok(b.int(-1)) }
}

/// An empty list of the type `ty`.
pub fn new_tape(b: &mut Builder, ty: &Type) -> Result<Value> {
    let len = b.int(0);
    b.list_new(ty.element().cloned().unwrap_or(Type::Any), len)
}

pub fn push_all(b: &mut Builder, tapes: &[Value], items: &[Value]) -> Result<Values> {
    tapes.iter().zip(items).map(|(&tape, &item)| b.prim(Prim::ListPush, &[tape, item])).collect()
}

pub fn read_tape(b: &mut Builder, tape: Value, index: Value) -> Result<Value> {
    let (element, no_hint) = (b.ty(tape).element().cloned().unwrap_or(Type::Any), b.int(-1));
    b.prim(Prim::ListGet(element), &[tape, index, no_hint])
}

/// What a branch gives, at no cost, for a residual of another branch.
fn filler(b: &mut Builder, ty: &Type) -> Result<Value> {
    if ty.element().is_some() {
        return new_tape(b, ty);
    }
    let (dtype, dims) = filler_form(ty);
    Ok(b.constant(Tensor::zeros(dtype, &dims)?))
}

pub fn filler_type(ty: &Type) -> Type {
    let (dtype, dims) = filler_form(ty);
    ty.element().map_or(Type::fixed(dtype, &dims), |element| Type::list(element.clone(), Some(0)))
}

fn filler_form(ty: &Type) -> (DType, Dims) {
    let small = ty.fixed_dims().filter(|_| ty.element_count().is_some_and(|n| n <= SMALL));
    let empty = || Dims::from_elem(0, ty.rank().unwrap_or(0));
    (ty.dtype().unwrap_or(DType::F32), small.unwrap_or_else(empty))
}
