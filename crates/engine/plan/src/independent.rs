//! Finds the counted loops whose trips do not depend on each other, and so may run side by side.
//!
//! Every carry of such a loop either follows from the trip's number, or only collects what the
//! trips produce in a way that their order cannot change.

use anabranch_ir::{
    Binary, Combine, Counted, Effects, Induction, Inst, Op, Prim, Producers, Program, Region, Type,
    Value, While, deeper,
};
use anabranch_tensor::DType;
use rustc_hash::FxHashSet;

/// Each carry is traced through the whole body, so wider loops are left alone.
const MAX_CARRIES: usize = 32;

#[derive(Debug)]
pub struct Independent {
    pub counted: Counted,
    pub carries: Vec<Carry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carry {
    /// An integer that each trip changes by this step.
    Induction(i64),
    /// An integer that trips add to and never look at. Floats do not count, since the order of
    /// their additions matters.
    Sum,
    /// A list or tensor of which each trip sets one row and reads none.
    Rows(Rows),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// The row's index is this induction variable plus `offset`.
    pub induction: Induction,
    pub offset: i64,
    pub row: Value,
}

impl Independent {
    pub fn of(program: &Program, repeat: &While) -> Option<Self> {
        let pure = repeat.body.effects.is_repeatable() && repeat.cond.effects == Effects::NONE;
        let counted = repeat.counted(&program.values).filter(|_| pure)?;
        Some(Self { counted, carries: Carry::of(program, repeat).collect::<Option<_>>()? })
    }
}

impl Carry {
    /// The kind of each carry of a loop, or `None` for one that ties a trip to the one before.
    pub fn of(program: &Program, repeat: &While) -> impl Iterator<Item = Option<Self>> {
        let While { body, inits, .. } = repeat;
        let (inductions, producers) = (repeat.inductions(&program.values), Producers::new(body));
        (0..inits.len()).map(move |carry| match inductions.iter().find(|it| it.carry == carry) {
            _ if inits.len() > MAX_CARRIES => None,
            Some(induction) => Some(Self::Induction(induction.step)),
            None if is_sum(program, body, carry) => Some(Self::Sum),
            None => rows(program, body, &producers, &inductions, carry).map(Self::Rows),
        })
    }
}

fn rows(
    program: &Program,
    body: &Region,
    producers: &Producers,
    inductions: &[Induction],
    carry: usize,
) -> Option<Rows> {
    let (before, after) = (body.params[carry], body.results[carry]);
    let (target, mut index, row) = match producers.prim(after)? {
        (Prim::ListSet, &[list, index, row]) => (list, index, row),
        (Prim::Scatter(indexing, Combine::Set), &[x, index, row])
            if indexing.axis == 0 && program.ty(index).element_count() == Some(1) =>
        {
            (x, index, row)
        }
        (Prim::UpdateSlice { axis: 0, combine: Combine::Set, .. }, &[x, row, index])
            if program.ty(row).shape()?.dim(0) == Some(1) =>
        {
            (x, index, row)
        }
        _ => return None,
    };
    let uses = || body.insts.iter().flat_map(|it| it.op.uses()).chain(body.results.iter().copied());
    let used_once = |value| uses().filter(|&used| used == value).count() == 1;
    (target == before && used_once(before) && used_once(after)).then_some(())?;

    let mut offset = 0i64;
    while let Some((prim, args)) = producers.prim(index) {
        let constant = || program.values.constant_int(args[1]);
        offset = match prim {
            Prim::Cast(DType::I32 | DType::I64) | Prim::Reshape => offset,
            Prim::Binary(Binary::Add) => offset.checked_add(constant()?)?,
            Prim::Binary(Binary::Sub) => offset.checked_sub(constant()?)?,
            _ => return None,
        };
        // Every value on the way then lies within this of a valid index, and cannot have wrapped.
        (offset.unsigned_abs() < 1 << 20).then_some(())?;
        index = args[0];
    }
    let induction = *inductions.iter().find(|it| body.params[it.carry] == index && it.step != 0)?;
    Some(Rows { induction, offset, row })
}

fn is_sum(program: &Program, body: &Region, carry: usize) -> bool {
    let mut sums = FxHashSet::from_iter([body.params[carry]]);
    [DType::I32, DType::I64].map(Type::scalar).contains(program.ty(body.params[carry]))
        && trace(body, &mut sums)
            .is_some_and(|flags| (0..flags.len()).all(|i| flags[i] == (i == carry)))
}

/// Adds to `sums` the values that are one of them plus something else, and says which results are.
/// Gives `None` if one is used in any other way.
fn trace(region: &Region, sums: &mut FxHashSet<Value>) -> Option<Vec<bool>> {
    for inst in &region.insts {
        if inst.op.uses().any(|used| sums.contains(&used)) {
            let flags = deeper(|| trace_inst(inst, sums))?;
            sums.extend(inst.results.iter().zip(flags).filter(|it| it.1).map(|it| *it.0));
        }
    }
    Some(region.results.iter().map(|result| sums.contains(result)).collect())
}

fn trace_inst(inst: &Inst, sums: &mut FxHashSet<Value>) -> Option<Vec<bool>> {
    let flags: Vec<_> = inst.op.operands().map(|operand| sums.contains(&operand)).collect();
    match (&inst.op, &flags[..]) {
        (Op::Prim(Prim::Binary(Binary::Add), _), [true, false] | [false, true])
        | (Op::Prim(Prim::Binary(Binary::Sub), _), [true, false])
        | (Op::Prim(Prim::Select, _), [false, true, true]) => Some(vec![true]),
        (Op::Case(case), [false]) => {
            let mut branches = case.branches.iter().map(|branch| trace(branch, sums));
            let first = branches.next()??;
            branches.all(|flags| flags.as_ref() == Some(&first)).then_some(first)
        }
        (Op::While(repeat), _) => {
            for region in [&repeat.cond, &repeat.body] {
                sums.extend(region.params.iter().zip(&flags).filter(|it| *it.1).map(|it| *it.0));
            }
            let blind = trace(&repeat.cond, sums)? == [false];
            (blind && trace(&repeat.body, sums)? == flags).then_some(flags)
        }
        _ => None,
    }
}
