//! Which of the things that code generation declined would matter to a user.
//!
//! Library kernels, variables and code that only leads to a failure are no misses, nor, outside
//! loops, are lists, ranges and a little arithmetic on sizes.

use anabranch_ir::{Inst, Miss, Op, Prim, Program, Reason, Region, Type, Value, While, deeper};
use anabranch_plan::{Buffers, Carry};
use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::form::{Form, MAX_IN_REGISTERS};
use crate::fused::Refusal;

/// What code generation chose, by address in its program.
#[derive(Default)]
pub struct Choices {
    pub interpreted: FxHashSet<*const Inst>,
    /// The loops that have no kernel for their trips.
    pub refused: FxHashMap<*const While, Refusal>,
}

pub fn misses(program: &Program, buffers: &Buffers, choices: &Choices) -> Vec<Miss> {
    let mut survey = Survey { program, buffers, choices, misses: vec![] };
    for (id, function) in program.functions() {
        survey.region(&function.body, Place { repeats: id != program.entry, ..Place::default() });
    }
    survey.misses
}

struct Survey<'p> {
    program: &'p Program,
    buffers: &'p Buffers,
    choices: &'p Choices,
    misses: Vec<Miss>,
}

/// What lies around an instruction.
#[derive(Clone, Copy, Default)]
struct Place {
    repeats: bool,
    /// The ordinary code of such a loop runs only if its kernel gives up.
    in_lanes: bool,
}

impl Survey<'_> {
    fn region(&mut self, region: &Region, place: Place) {
        if region.always_fails() {
            return;
        }
        for inst in &region.insts {
            let (reason, inner) = match &inst.op {
                Op::Prim(prim, args) => (self.prim(inst, prim, args, place), place),
                Op::While(repeat) => {
                    let refusal = self.choices.refused.get(&std::ptr::from_ref(&**repeat));
                    let reason = refusal.filter(|_| !place.in_lanes);
                    let reason = reason.and_then(|refusal| self.no_lanes(repeat, refusal));
                    let in_lanes = place.in_lanes || refusal.is_none();
                    (reason, Place { repeats: true, in_lanes })
                }
                _ => (None, place),
            };
            self.misses.extend(reason.map(|reason| reason.at(&inst.origin)));
            inst.op.regions().for_each(|region| deeper(|| self.region(region, inner)));
        }
    }

    fn prim(&self, inst: &Inst, prim: &Prim, args: &[Value], place: Place) -> Option<Reason> {
        let (program, result) = (self.program, inst.results.first().copied());
        let values = || args.iter().chain(&inst.results).copied();
        let op = |value: Value| format!("{} of {}", inst.op.name(), program.ty(value));
        if place.in_lanes || !self.choices.interpreted.contains(&std::ptr::from_ref(inst)) {
            return None;
        }
        match prim {
            // A front reports its own fallbacks, before anything is compiled.
            Prim::Host(host) => return host.miss().filter(|reason| !reason.is_fallback()),
            Prim::Read | Prim::Write => return None,
            _ => {}
        }
        let is_list = |value: &Value| matches!(program.ty(*value), Type::List { .. });
        let is_boxed = |value: &Value| {
            Form::of(program.ty(*value), self.buffers.row_type(*value)) == Form::Boxed
        };
        let is_unranked = |value: &Value| match program.ty(*value) {
            Type::Tensor(_, shape) => shape.rank().is_none(),
            _ => false,
        };
        let is_tensor = |value: Value| program.ty(value).dtype().is_some();
        let is_cheap =
            matches!(prim, Prim::Shape | Prim::Reshape | Prim::Refine(_) | Prim::Iota(_));
        let is_slight = is_cheap
            || values().any(|value| is_list(&value))
            || values().all(|value| is_bookkeeping(program.ty(value)));
        if is_slight && !place.repeats {
            None
        } else if let Some(list) = values().filter(is_list).find(is_boxed) {
            Some(Reason::BoxedList { op: op(list) })
        } else if let Some(unranked) = values().find(is_unranked) {
            Some(Reason::UnknownRank { op: op(unranked) })
        } else if prim.is_elementwise() && !is_small(program.ty(result?)) {
            let large = args.iter().rfind(|&&arg| !is_small(program.ty(arg)));
            Some(Reason::NoVectorForm { op: op(*large.or(args.last())?) })
        } else {
            // A handle is only passed on.
            let subject = if matches!(prim, Prim::Iota(_)) { result } else { values().next() };
            subject
                .filter(|_| values().any(is_tensor))
                .map(|it| Reason::NoNativeCode { op: op(it) })
        }
    }

    /// A map over large rows is vectorised within each trip. It loses by having no lanes only if
    /// each trip takes its own path.
    fn no_lanes(&self, repeat: &While, refusal: &Refusal) -> Option<Reason> {
        let (program, body) = (self.program, &repeat.body);
        repeat.counted(&program.values)?;
        let carries: Vec<_> = Carry::of(program, repeat).collect::<Option<_>>()?;
        let branches = |inst: &Inst| match &inst.op {
            Op::Case(case) => !case.branches.iter().any(Region::always_fails),
            op => matches!(op, Op::While(_) | Op::Call(..)),
        };
        let is_large = |value: &Value| {
            let ty = program.ty(*value);
            ty.dtype().is_some() && !is_small(ty) && !body.results.contains(value)
        };
        let works_on_large = |inst: &Inst| {
            matches!(inst.op, Op::Fused(_)) && inst.op.uses().any(|used| is_large(&used))
                || inst.results.iter().any(is_large)
        };
        let is_map = carries.iter().any(|carry| matches!(carry, Carry::Rows(_)));
        let has_lanes = |inst: &Inst| matches!(&inst.op, Op::While(it) if !self.choices.refused.contains_key(&std::ptr::from_ref(&**it)));
        if !is_map
            || body.insts.iter().any(has_lanes)
            || body.walk().any(works_on_large) && !body.walk().any(branches)
        {
            return None;
        }
        let why = match refusal {
            Refusal::FewTrips => return None,
            Refusal::TiedTrips => "they have effects, whose order matters".into(),
            Refusal::LongBody => "its body is too long".into(),
            Refusal::Rows => "a lane cannot hold one of its rows".into(),
            Refusal::Instruction(op) => format!("lanes have no code for {op}"),
        };
        Some(Reason::NoLanes { why })
    }
}

fn is_small(ty: &Type) -> bool {
    ty.element_count().is_some_and(|count| count <= MAX_IN_REGISTERS)
}

/// Whether a value could be a shape, an index, a flag or a name.
fn is_bookkeeping(ty: &Type) -> bool {
    is_small(ty) && !ty.dtype().is_some_and(DType::is_inexact)
}
