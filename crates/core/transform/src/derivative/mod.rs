//! Replaces each [`Op::Derivative`] by ordinary instructions, which can be differentiated again.
//!
//! A derivative's *span* is the instructions of its region from its first `Watch` up to itself. The
//! span is rebuilt once, so effects and random draws happen once. Each round expands the
//! derivatives whose spans hold no other, and rounds go on until none is left.

mod expr;
mod forward;
mod lost;
pub mod markers;
mod partials;
mod path;
mod reverse;
mod zeros;

use anabranch_ir::{
    Builder, Derivative, Effects, FunctionId, Inst, Mode, Op, Origin, Pass, Prim, Program,
    Rebuilder, Region, Type, Value, rebuild,
};
use anabranch_tensor::{Result, ensure, err};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::regions::InstId;
use crate::tidy;
pub use lost::check_derivative;

/// The same program without derivatives, and without the markers that only they look at: `Watch`,
/// `StopGradient` and custom gradients.
pub fn expand_derivatives(program: &Program) -> Result<Program> {
    if program.walk().any(is_derivative) {
        return tidy(&strip_markers(&expand_keeping_markers(program)?)?);
    }
    if program.walk().any(is_marker) { strip_markers(program) } else { Ok(program.clone()) }
}

/// Like [`expand_derivatives`], for a program that may be differentiated later.
pub fn expand_keeping_markers(program: &Program) -> Result<Program> {
    let mut program = crate::driver::prepare(program)?;
    while let Some(origin) = first_derivative(&program) {
        let holders = reaching(&program, is_derivative);
        let writers = reaching(&program, writes_variable(&program));
        let mut round = Round { holders, writers, expanded: false };
        let next = rebuild(&program, anabranch_interp::builder(), &mut round)?;
        let endless = "a derivative reaches back through a call to the function that takes it";
        if !round.expanded && next.walk().any(is_derivative) {
            return Err(origin.blame(err!(Unimplemented, "{endless}")));
        }
        program = tidy(&next)?;
    }
    Ok(program)
}

fn first_derivative(program: &Program) -> Option<Origin> {
    program.walk().find(|inst| is_derivative(inst)).map(|inst| inst.origin.clone())
}

fn is_derivative(inst: &Inst) -> bool {
    matches!(inst.op, Op::Derivative(_))
}

fn is_marker(inst: &Inst) -> bool {
    matches!(inst.op, Op::CustomGradient(_) | Op::Prim(Prim::Watch | Prim::StopGradient, _))
}

fn writes_variable(program: &Program) -> impl Fn(&Inst) -> bool {
    |inst| {
        let Op::Prim(_, args) = &inst.op else { return false };
        let handle = |&arg: &Value| matches!(program.ty(arg), Type::Variable(_) | Type::Any);
        inst.effects.intersects(Effects::WRITES) && args.iter().any(handle)
    }
}

/// The instructions that pass `test`, hold one that does, or call a function that holds one.
fn reaching(program: &Program, test: impl Fn(&Inst) -> bool) -> FxHashSet<InstId> {
    #[derive(Clone, Copy)]
    enum Owner<'p> {
        Inst(&'p Inst),
        Function(FunctionId),
    }
    let mut owners = FxHashMap::default();
    let mut calls = vec![vec![]; program.functions().len()];
    let mut pending = vec![];
    for (id, function) in program.functions() {
        let mut regions = vec![(&function.body, Owner::Function(id))];
        while let Some((region, owner)) = regions.pop() {
            for inst in &region.insts {
                owners.insert(InstId::of(inst), owner);
                regions.extend(inst.op.regions().map(|region| (region, Owner::Inst(inst))));
                if let Op::Call(callee, _) = inst.op {
                    calls[callee.index()].push(inst);
                }
                pending.extend(test(inst).then_some(inst));
            }
        }
    }
    let mut found = FxHashSet::default();
    while let Some(inst) = pending.pop() {
        if found.insert(InstId::of(inst)) {
            match owners[&InstId::of(inst)] {
                Owner::Inst(owner) => pending.push(owner),
                Owner::Function(id) => pending.append(&mut calls[id.index()]),
            }
        }
    }
    found
}

/// A derivative with the instructions that it looks back over.
struct Span<'p> {
    insts: &'p [Inst],
    /// The instruction that holds `derivative`.
    inst: &'p Inst,
    derivative: &'p Derivative,
    /// Whether no variable changes in the span, so that reading one again gives the same content.
    reads_repeat: bool,
}

struct Round {
    holders: FxHashSet<InstId>,
    writers: FxHashSet<InstId>,
    expanded: bool,
}

impl Round {
    /// The positions at which each span that holds no derivative starts and ends.
    fn ready(&self, region: &Region) -> Result<Vec<(usize, usize)>> {
        let (mut watches, mut clear_from, mut ready) = (FxHashMap::default(), 0, vec![]);
        for (position, inst) in region.insts.iter().enumerate() {
            if let Op::Prim(Prim::Watch, _) = inst.op {
                watches.insert(inst.results[0], position);
            }
            if let Op::Derivative(derivative) = &inst.op {
                let watched = derivative.wrt.iter().all(|x| watches.contains_key(x));
                ensure!(
                    watched,
                    Internal,
                    "a derivative is by a value that its region does not watch"
                );
                let start = derivative.wrt.iter().map(|x| watches[x]).min().unwrap_or(position);
                ready.extend((start >= clear_from).then_some((start, position)));
            }
            if self.holders.contains(&InstId::of(inst)) {
                clear_from = position + 1;
            }
        }
        Ok(ready)
    }
}

impl<'p> Pass<'p> for Round {
    fn insts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, region: &'p Region) -> Result<()> {
        let mut done = 0;
        for (start, end) in self.ready(region)? {
            region.insts[done..start].iter().try_for_each(|inst| r.inst(self, b, inst))?;
            let (insts, inst) = (&region.insts[start..end], &region.insts[end]);
            let Op::Derivative(derivative) = &inst.op else { unreachable!("a span ends with one") };
            let writes = insts.iter().any(|inst| self.writers.contains(&InstId::of(inst)));
            let span = Span { insts, inst, derivative, reads_repeat: !writes };
            self.expanded = true;
            let results = match derivative.mode {
                Mode::Forward => forward::expand(r, b, &span)?,
                Mode::Reverse => reverse::expand(r, b, &span)?,
            };
            r.bind(&inst.results, &results);
            done = end + 1;
        }
        region.insts[done..].iter().try_for_each(|inst| r.inst(self, b, inst))
    }
}

fn strip_markers(program: &Program) -> Result<Program> {
    struct Strip;
    impl<'p> Pass<'p> for Strip {
        fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
            let passed = match &inst.op {
                Op::Prim(Prim::Watch | Prim::StopGradient, args) => r.values(b, args)?,
                Op::CustomGradient(custom) => r.values(b, &custom.outputs)?,
                _ => return r.copy(self, b, inst),
            };
            r.bind(&inst.results, &passed);
            Ok(())
        }
    }
    rebuild(program, anabranch_interp::builder(), &mut Strip)
}
