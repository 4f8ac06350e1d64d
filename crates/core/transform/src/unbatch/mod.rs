//! Turns a loop over a batch, in which each example has its own condition, back into a loop for
//! each example. That is how JAX's `vmap` leaves a `while_loop`:
//!
//! ```text
//! before                                  after
//! while any(active)                       for i in 0..32
//!     x: [32,2] = select(active, f(x), x)     x_i: [1,2] = x[i], active_i = active[i]
//!     active: [32] = active & test(x)         while active_i
//!                                                 x_i = f(x_i), active_i = test(x_i)
//!                                             x[i] = x_i
//! ```
//!
//! No example then takes trips that it does not need, so none can spoil a derivative, and the new
//! loop's trips are independent: they run in lanes, or in a GPU's threads. An example keeps the
//! batch's axis with a size of 1, so its primitives keep their attributes.

mod marks;
mod masked;
mod sources;

use std::borrow::Cow;

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Combine, CustomGradient, Inst, LoopPart, Op, Pass, Prim, Program, Rebuilder, Region,
    Type, Value, Values, While, rebuild,
};
use anabranch_tensor::{Dims, Result, Tensor, err};
use rustc_hash::FxHashMap;

use crate::tidy;
use marks::{Mark, Marks};
use masked::Masked;

/// A loop whose examples share large weights stays as it is, unless it may be differentiated.
pub fn unbatch(program: &Program) -> Result<Program> {
    let mut program = Cow::Borrowed(program);
    // Each round takes one axis from the outermost loops.
    loop {
        let mut pass = Unbatch::default();
        let next = rebuild(&program, builder(), &mut pass)?;
        if !pass.has_changed {
            return Ok(next);
        }
        program = Cow::Owned(tidy(&next)?);
    }
}

/// A quick test that most other loops fail.
pub fn may_be_batched(op: &Op) -> bool {
    matches!(op, Op::While(repeat) if Masked::is_tested(repeat).is_some())
}

#[derive(Default)]
struct Unbatch {
    has_changed: bool,
    /// Whether a value that a derivative is taken by has come before.
    is_watched: bool,
}

impl<'p> Pass<'p> for Unbatch {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        self.is_watched |= matches!(inst.op, Op::Prim(Prim::Watch, _));
        let marks = Marks::of(r.old, inst).filter(|it| self.is_watched || !it.shares_weights);
        let Some(marks) = marks else { return r.copy(self, b, inst) };
        self.has_changed = true;
        for_each_example(r, b, inst, &marks)
    }
}

fn dims(program: &Program, value: Value) -> Result<Dims> {
    program.ty(value).fixed_dims().ok_or_else(|| err!(Internal, "a batch has no fixed shape"))
}

/// The dimensions with `axis` moved to the front.
fn rows_first(dims: &[usize], axis: usize) -> Dims {
    [&dims[axis..=axis], &dims[..axis], &dims[axis + 1..]].concat().into()
}

fn for_each_example<'p>(
    r: &mut Rebuilder<'p>,
    b: &mut Builder,
    inst: &'p Inst,
    marks: &Marks,
) -> Result<()> {
    let (program, mut tables, mut outputs) = (r.old, vec![], Values::new());
    for &(value, axis) in &marks.cut {
        let (whole, axes) = (r.value(b, value)?, Vec::from_iter(0..dims(program, value)?.len()));
        tables.push(b.transpose(whole, &rows_first(&axes, axis))?);
    }
    for &result in &inst.results {
        let shape = b.dims(&rows_first(&dims(program, result)?, marks.axis));
        let dtype = program.ty(result).dtype().ok_or_else(|| err!(Internal, "not a tensor"))?;
        outputs.push(b.zeros(dtype, shape)?);
    }
    let (count, one) = (b.int(marks.size as i64), b.int(1));
    let outputs = b.counted_loop(count, &outputs, None, |b, index, outputs| {
        let mut example = Example { marks, index, cut: FxHashMap::default() };
        for (&(value, axis), &table) in marks.cut.iter().zip(&tables) {
            let mut dims = dims(program, value)?;
            dims[axis] = 1;
            let row = b.slice(table, 0, index, one)?;
            example.cut.insert((value, axis), b.reshape_to(row, &dims)?);
        }
        example.inst(r, b, inst)?;
        let set = Prim::UpdateSlice { axis: 0, stride: 1, combine: Combine::Set };
        let store = |(&result, &output): (&Value, &Value)| {
            let mut dims = rows_first(&dims(program, result)?, marks.axis);
            dims[0] = 1;
            let row = r.value(b, result).and_then(|it| b.reshape_to(it, &dims))?;
            b.prim(set.clone(), &[output, row, index])
        };
        inst.results.iter().zip(outputs).map(store).collect()
    })?;
    // The axes before the batch's have a size of 1.
    for (&result, output) in inst.results.iter().zip(outputs) {
        r.bind(&[result], &[b.reshape_to(output, &dims(program, result)?)?]);
    }
    Ok(())
}

/// Rebuilds a loop's instructions for the example at `index`.
struct Example<'m> {
    marks: &'m Marks,
    index: Value,
    cut: FxHashMap<(Value, usize), Value>,
}

fn shrunk(ty: &Type, mark: Mark) -> Type {
    match (ty, mark) {
        (Type::List { element, len }, _) => Type::list(shrunk(element, mark), *len),
        (&Type::Tensor(dtype, _), Some(axis)) if let Some(mut dims) = ty.fixed_dims() => {
            dims[axis] = 1;
            Type::fixed(dtype, &dims)
        }
        _ => ty.clone(),
    }
}

impl<'p> Pass<'p> for Example<'_> {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let Some(marks) = self.marks.of_all(&inst.results) else { return Ok(()) };
        let results = match &inst.op {
            Op::Prim(prim, args) if let Some(axis) = marks[0] => {
                self.prim(r, b, prim, args, inst.results[inst.results.len() - 1], axis)?
            }
            Op::Case(case) => {
                let selector = r.value(b, case.selector)?;
                b.case(selector, case.branches.len(), marks.len(), |b, i| {
                    self.region(r, b, &case.branches[i], &[], &marks)
                })?
            }
            Op::While(repeat) => self.repeat(r, b, repeat, &marks)?,
            Op::CustomGradient(custom) => {
                let of_inputs = self.marks.of_all(&custom.inputs).unwrap_or_default();
                let outputs = self.values(r, b, &custom.outputs, &marks)?;
                let inputs = r.values(b, &custom.inputs)?;
                let backward = b.region(&b.types(&outputs), inputs.len(), |b, seeds| {
                    self.region(r, b, &custom.backward, seeds, &of_inputs)
                })?;
                b.custom_gradient(CustomGradient { outputs, inputs, backward, once: custom.once })?
            }
            _ => return r.copy(&mut (), b, inst),
        };
        r.bind(&inst.results, &results);
        Ok(())
    }
}

impl Example<'_> {
    fn values(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        old: &[Value],
        marks: &[Mark],
    ) -> Result<Values> {
        let value = |(&old, &mark): (&Value, &Mark)| match mark {
            Some(axis) if let Some(&row) = self.cut.get(&(old, axis)) => Ok(row),
            // It is the same for all examples.
            Some(axis) if r.old.constant(old).is_some() => {
                let (whole, start, len) = (r.value(b, old)?, b.int(0), b.int(1));
                b.slice(whole, axis, start, len)
            }
            _ => r.value(b, old),
        };
        old.iter().zip(marks).map(value).collect()
    }

    fn region<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        region: &'p Region,
        args: &[Value],
        marks: &[Mark],
    ) -> Result<Values> {
        r.bind(&region.params, args);
        self.insts(r, b, region)?;
        self.values(r, b, &region.results, marks)
    }

    fn repeat<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        repeat: &'p While,
        marks: &[Mark],
    ) -> Result<Values> {
        let (inits, masked) = (self.values(r, b, &repeat.inits, marks)?, Masked::of(r.old, repeat));
        let types = repeat.body.params.iter().zip(marks);
        let hint = Vec::from_iter(types.map(|(&carry, &mark)| shrunk(r.old.ty(carry), mark)));
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            if part == LoopPart::Cond {
                return self.region(r, b, &repeat.cond, carries, &[None]);
            }
            let mut carries = Values::from_slice(carries);
            // The only example is active for as long as the loop runs.
            if let Some(Masked { carry, .. }) = masked
                && let Some(dims) = hint[carry].fixed_dims().filter(|it| it.iter().all(|&n| n == 1))
            {
                carries[carry] = b.constant(Tensor::new(&dims, vec![true])?);
            }
            self.region(r, b, &repeat.body, &carries, marks)
        })?;
        b.emit_while(While { checkpoints: repeat.checkpoints, ..new })
    }

    /// `result` is the last, and has the batch along `axis`.
    fn prim(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        prim: &Prim,
        old: &[Value],
        result: Value,
        axis: usize,
    ) -> Result<Values> {
        let marks = sources::sources(r.old, prim, old, result, axis).unwrap_or_default();
        let (mut args, ty) =
            (self.values(r, b, old, &marks)?, shrunk(r.old.ty(result), Some(axis)));
        let (dims, last) = (ty.fixed_dims().unwrap_or_default(), args.len() - 1);
        let prim = match prim {
            Prim::Iota(dtype) => {
                args = Values::from_slice(&[b.cast(self.index, *dtype)?, b.dims(&dims)]);
                Prim::Reshape
            }
            Prim::Reshape | Prim::Broadcast | Prim::SumTo => {
                args[last] = b.dims(&dims);
                prim.clone()
            }
            Prim::ListNew(element) => {
                return Ok(Values::from_elem(b.list_new(shrunk(element, Some(axis)), args[0])?, 1));
            }
            Prim::ListGet(_) | Prim::ListPop(_) => {
                args[last] = b.dims(&dims);
                if matches!(prim, Prim::ListGet(_)) { Prim::ListGet(ty) } else { Prim::ListPop(ty) }
            }
            Prim::ListStack(_) => {
                args[last] = b.dims(&dims[1..]);
                prim.clone()
            }
            Prim::Refine(_) => Prim::Refine(ty),
            _ => prim.clone(),
        };
        b.emit(prim, &args)
    }
}
