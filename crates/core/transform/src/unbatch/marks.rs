//! Finds the batch's axis in each value of a masked loop, from the results back.
//!
//! It succeeds only if no example's values depend on another's. Each value is marked once.

use anabranch_ir::{Inst, Op, Prim, Program, Type, Value};
use rustc_hash::FxHashMap;

use super::masked::Masked;
use super::sources::sources;
use crate::loops::UNROLLED_WEIGHTS;

/// The batch's axis in a tensor or in a list's elements, or `None` if the examples share the value.
pub type Mark = Option<usize>;

pub struct Marks {
    /// In the carries.
    pub axis: usize,
    pub size: usize,
    /// The values from outside of which each example takes its own part, along an axis.
    pub cut: Vec<(Value, usize)>,
    pub shares_weights: bool,
    marks: FxHashMap<Value, Mark>,
}

struct Search<'p> {
    program: &'p Program,
    /// For each value that the loop defines, the instruction whose result it is or stands for.
    makers: FxHashMap<Value, (&'p Inst, usize)>,
    /// The cotangents that custom gradients give for a value, which have its axis.
    cotangents: FxHashMap<Value, Vec<Value>>,
    pending: Vec<Value>,
    found: Marks,
}

impl Marks {
    pub fn of(program: &Program, inst: &Inst) -> Option<Self> {
        let Op::While(repeat) = &inst.op else { return None };
        let Masked { dims, .. } = Masked::of(program, repeat)?;
        let axis = dims.iter().position(|&size| size != 1).filter(|_| !dims.contains(&0))?;
        (inst.effects.is_repeatable() && inst.effects.is_removable()).then_some(())?;
        let (cut, marks, makers, cotangents) = Default::default();
        let found = Self { axis, size: dims[axis], cut, shares_weights: false, marks };
        let mut search = Search { program, makers, cotangents, pending: vec![], found };
        let all = || repeat.cond.walk().chain(repeat.body.walk()).chain([inst]);
        all().for_each(|inst| search.note(inst));
        inst.results.iter().try_for_each(|&result| search.want(result, Some(axis)))?;
        while let Some(value) = search.pending.pop() {
            search.follow(value)?;
        }
        all().all(|inst| search.found.is_settled(inst)).then_some(search.found)
    }

    /// `None` if nothing needs them.
    pub fn of_all(&self, values: &[Value]) -> Option<Vec<Mark>> {
        let marks: Option<Vec<_>> = values.iter().map(|it| self.marks.get(it).copied()).collect();
        marks.filter(|marks| !marks.is_empty())
    }

    /// Whether it is not needed at all, or all that rebuilding it takes is known.
    fn is_settled(&self, inst: &Inst) -> bool {
        let inputs = if let Op::CustomGradient(it) = &inst.op { &it.inputs[..] } else { &[] };
        let is_marked = |value| self.marks.contains_key(value);
        !inst.results.iter().any(is_marked) || inst.results.iter().chain(inputs).all(is_marked)
    }
}

impl<'p> Search<'p> {
    fn note(&mut self, inst: &'p Inst) {
        let params = inst.op.regions().map(|region| &region.params);
        for values in params.chain([&inst.results]) {
            self.makers.extend(values.iter().enumerate().map(|(i, &value)| (value, (inst, i))));
        }
        if let Op::CustomGradient(custom) = &inst.op {
            for (&input, &cotangent) in custom.inputs.iter().zip(&custom.backward.results) {
                self.cotangents.entry(input).or_default().push(cotangent);
            }
        }
    }

    fn want(&mut self, value: Value, mark: Mark) -> Option<()> {
        if self.makers.contains_key(&value) {
            let before = self.found.marks.insert(value, mark);
            self.pending.extend(before.is_none().then_some(value));
            return before.is_none_or(|before| before == mark).then_some(());
        }
        let Some(axis) = mark.filter(|_| !self.is_uniform(value)) else { return Some(()) };
        self.program.ty(value).fixed_dims()?;
        if !self.found.cut.contains(&(value, axis)) {
            self.found.cut.push((value, axis));
        }
        Some(())
    }

    fn is_uniform(&self, value: Value) -> bool {
        self.program.constant(value).is_some_and(|tensor| {
            let size = tensor.dtype().size();
            tensor.bytes().is_ok_and(|it| it.len() >= size && it[size..] == it[..it.len() - size])
        })
    }

    fn follow(&mut self, value: Value) -> Option<()> {
        let (program, (inst, i), mark) =
            (self.program, self.makers[&value], self.found.marks[&value]);
        let mut alike = self.cotangents.get(&value).cloned().unwrap_or_default();
        alike.push(inst.results[i]);
        match &inst.op {
            Op::Prim(prim, args) => {
                let last = inst.results[inst.results.len() - 1];
                let marks = match mark {
                    Some(axis) => sources(program, prim, args, last, axis)?,
                    None => vec![None; args.len()],
                };
                let is_weight = |(&arg, mark): (&Value, &Mark)| {
                    mark.is_none() && program.ty(arg).element_count() > Some(UNROLLED_WEIGHTS)
                };
                self.found.shares_weights |= matches!(prim, Prim::MatMul { .. } | Prim::Conv(_))
                    && mark.is_some()
                    && args.iter().zip(&marks).any(is_weight);
                args.iter().zip(marks).try_for_each(|(&arg, mark)| self.want(arg, mark))?;
                alike.extend(&inst.results);
            }
            Op::Case(case) => {
                self.want(case.selector, None)?;
                let given = case.branches.iter().map(|branch| branch.results[i]);
                alike.extend(given.filter(|&it| *program.ty(it) != Type::Never));
            }
            Op::While(repeat) => {
                alike.extend(repeat.carries().map(|carries| carries[i]));
                // One example alone may stop when it is done, though the others go on.
                let masked = Masked::of(program, repeat);
                if masked.is_some_and(|it| mark.is_some_and(|axis| axis < it.dims.len())) {
                    self.found.marks.insert(repeat.cond.results[0], None);
                } else {
                    let tested = Masked::is_tested(repeat).map(|carry| repeat.cond.params[carry]);
                    tested.into_iter().try_for_each(|tested| self.want(tested, None))?;
                    self.want(repeat.cond.results[0], None)?;
                }
            }
            Op::CustomGradient(custom) => {
                alike.extend([custom.outputs[i], custom.backward.params[i]])
            }
            Op::Call(..) | Op::Derivative(_) | Op::Fused(_) => return None,
        }
        alike.into_iter().try_for_each(|value| self.want(value, mark))
    }
}
