//! Groups a region's members into kernels, and orders the kernels among the other instructions.
//!
//! A kernel stays open, and takes in more members, until something outside it needs a result. So an
//! open kernel depends only on steps that are already placed, and no cycle can form. Nothing moves
//! past an effect, a loop or a call, and nothing that reads a buffer moves past an update of it.

use anabranch_ir::{Effects, Inst, Op, Prim, Program, Region, Value};
use anabranch_tensor::Dim;
use rustc_hash::FxHashMap;

use super::reduced_axes;
use super::roles::{Role, data_operands, domain};
use crate::nest::filtered_rows;

/// Beyond this many instructions a kernel spills more than fusing saves.
const MAX_KERNEL: usize = 160;
/// More open kernels would hold on to their inputs for long, and make each search slower.
const MAX_OPEN: usize = 12;

/// Instructions are named by their positions in the region.
#[derive(Debug)]
pub(super) enum Step {
    Plain(usize),
    /// Members and what they inline, in order.
    Kernel(Vec<usize>),
}

/// When a kernel has an element of a member's result at hand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Whole,
    AfterReduction,
    /// Only once the kernel has ended.
    Stored,
}

#[derive(Default)]
struct Kernel<'p> {
    domain: &'p [Dim],
    reduced: Option<&'p [usize]>,
    /// The one mask that its filters may have.
    mask: Option<Value>,
    insts: Vec<usize>,
    made: Vec<(Value, Stage)>,
    reads: Vec<Value>,
    /// Writes of its results to lists, which wait so as not to end it early.
    followers: Vec<usize>,
}

struct Scheduler<'p> {
    program: &'p Program,
    insts: &'p [Inst],
    inlined: FxHashMap<Value, usize>,
    open: Vec<Kernel<'p>>,
    steps: Vec<Step>,
}

pub(super) fn schedule(program: &Program, region: &Region, roles: &[Role]) -> Vec<Step> {
    let (insts, inlined) = (&region.insts[..], FxHashMap::default());
    let mut it = Scheduler { program, insts, inlined, open: vec![], steps: vec![] };
    for (position, role) in roles.iter().enumerate() {
        match role {
            Role::Plain => it.plain(position),
            Role::Member => it.member(position),
            Role::Inlined => it.inline(position),
            Role::Filter => it.filter(position),
        }
    }
    it.close(|_| true);
    it.steps
}

fn has_dims(program: &Program, value: Value, dims: &[Dim]) -> bool {
    program.ty(value).shape().and_then(|shape| shape.dims()) == Some(dims)
}

impl Kernel<'_> {
    fn stage(&self, value: Value) -> Option<Stage> {
        self.made.iter().find(|made| made.0 == value).map(|made| made.1)
    }

    fn makes_any(&self, values: &[Value]) -> bool {
        self.made.iter().any(|made| values.contains(&made.0))
    }

    /// Whether those of `values` that it makes have these dimensions and this stage.
    fn has_at(&self, program: &Program, values: &[Value], dims: &[Dim], stage: Stage) -> bool {
        values
            .iter()
            .all(|&x| self.stage(x).is_none_or(|it| it == stage && has_dims(program, x, dims)))
    }

    fn absorb(&mut self, other: Self) {
        self.reduced = self.reduced.or(other.reduced);
        self.mask = self.mask.or(other.mask);
        self.insts.extend(other.insts);
        self.made.extend(other.made);
        self.reads.extend(other.reads);
        self.followers.extend(other.followers);
    }
}

impl<'p> Scheduler<'p> {
    /// Places the open kernels that `done` picks.
    fn close(&mut self, mut done: impl FnMut(&Kernel<'p>) -> bool) {
        for Kernel { mut insts, mut followers, .. } in self.open.extract_if(.., |it| done(it)) {
            insts.sort_unstable();
            insts.dedup();
            followers.sort_unstable();
            self.steps.push(Step::Kernel(insts));
            self.steps.extend(followers.into_iter().map(Step::Plain));
        }
    }

    fn inline(&mut self, position: usize) {
        self.inlined.insert(self.insts[position].results[0], position);
    }

    fn filter(&mut self, position: usize) {
        let (program, inst) = (self.program, &self.insts[position]);
        let Op::Prim(prim, args) = &inst.op else { return };
        let mut insts = vec![position];
        self.expand(&args[1..], &mut insts);
        insts.sort_unstable();
        let Op::Prim(Prim::NonZero, mask) = &self.insts[insts[0]].op else {
            // The positions are needed elsewhere too.
            let reads = Vec::from_iter(insts.iter().flat_map(|&it| self.insts[it].op.operands()));
            self.close(|it| it.makes_any(&reads));
            return self.steps.push(if insts.len() > 1 {
                Step::Kernel(insts)
            } else {
                Step::Plain(position)
            });
        };
        let (x, mask) = (args[0], mask[0]);
        if filtered_rows(program, prim, x).is_none() {
            self.close(|it| it.makes_any(&[x, mask]));
            return self.steps.push(Step::Kernel(insts));
        }
        let domain = program.ty(mask).shape().and_then(|shape| shape.dims()).unwrap_or_default();
        let new =
            Kernel { domain, mask: Some(mask), insts, reads: vec![x, mask], ..Kernel::default() };
        self.join(new, &[x, mask], inst.results[0], Stage::Stored);
    }

    fn plain(&mut self, position: usize) {
        let inst = &self.insts[position];
        let ordered = inst.effects.intersects(Effects::KEPT | Effects::WRITES);
        let Op::Prim(prim, args) = &inst.op else {
            self.close(|_| true);
            return self.steps.push(Step::Plain(position));
        };
        if let (Prim::ListSet | Prim::ListPush, [earlier @ .., element]) = (prim, &args[..]) {
            let stored = |it: &Kernel| it.stage(*element).is_some();
            self.close(|it| it.makes_any(earlier) && !stored(it));
            if let Some(kernel) = self.open.iter_mut().find(|it| stored(it)) {
                kernel.made.push((inst.results[0], Stage::Stored));
                return kernel.followers.push(position);
            }
        }
        let updated = args.first().filter(|_| prim.info().in_place);
        let reads_updated = |it: &Kernel| updated.is_some_and(|x| it.reads.contains(x));
        self.close(|it| ordered || it.makes_any(args) || reads_updated(it));
        self.steps.push(Step::Plain(position));
    }

    fn member(&mut self, position: usize) {
        let (program, inst) = (self.program, &self.insts[position]);
        let Op::Prim(prim, _) = &inst.op else { return };
        let (direct, domain) = (data_operands(inst), domain(program, inst));
        let mut new = Kernel { domain, reduced: reduced_axes(prim), ..Kernel::default() };
        new.insts.push(position);
        let indirect = self.expand(direct, &mut new.insts);
        new.reads = [direct, &indirect].concat();
        self.close(|it| it.makes_any(&indirect) || it.insts.len() > MAX_KERNEL);

        // Arithmetic on the result of a reduction happens as soon as that is known.
        let continues = |it: &Kernel| {
            it.makes_any(direct) && it.has_at(program, direct, domain, Stage::AfterReduction)
        };
        if prim.is_elementwise()
            && let Some(kernel) = self.open.iter().position(continues)
        {
            let mut kernel = self.open.remove(kernel);
            self.close(|it| it.makes_any(direct));
            new.made.push((inst.results[0], Stage::AfterReduction));
            kernel.absorb(new);
            return self.open.push(kernel);
        }
        let stage = match prim {
            Prim::Concat { .. } => Stage::Stored,
            _ if prim.is_elementwise() => Stage::Whole,
            _ => Stage::AfterReduction,
        };
        self.join(new, direct, inst.results[0], stage);
    }

    /// Opens `new`, merged with the kernels that make one of its operands or walk over one anyway.
    fn join(&mut self, mut new: Kernel<'p>, operands: &[Value], result: Value, stage: Stage) {
        let (program, domain) = (self.program, new.domain);
        for kernel in std::mem::take(&mut self.open) {
            let compatible = kernel.domain == domain
                && kernel.reduced.zip(new.reduced).is_none_or(|(a, b)| a == b)
                && kernel.mask.zip(new.mask).is_none_or(|(a, b)| a == b)
                && kernel.has_at(program, operands, domain, Stage::Whole);
            let shared = |x: &Value| has_dims(program, *x, domain) && kernel.reads.contains(x);
            if compatible && (kernel.makes_any(operands) || operands.iter().any(shared)) {
                new.absorb(kernel);
            } else {
                self.open.push(kernel);
            }
        }
        let mut excess = (self.open.len() + 1).saturating_sub(MAX_OPEN);
        self.close(|it| std::mem::take(&mut excess) > 0 || it.makes_any(operands));
        new.made.push((result, stage));
        self.open.push(new);
    }

    /// Adds what `operands` inline to `insts`, and gives the stored values that those read.
    fn expand(&self, operands: &[Value], insts: &mut Vec<usize>) -> Vec<Value> {
        let mut pending: Vec<_> = operands.iter().filter_map(|it| self.inlined.get(it)).collect();
        let mut stored = vec![];
        while let Some(&position) = pending.pop() {
            if !insts.contains(&position) {
                insts.push(position);
                for operand in self.insts[position].op.operands() {
                    match self.inlined.get(&operand) {
                        Some(inner) => pending.push(inner),
                        None => stored.push(operand),
                    }
                }
            }
        }
        stored
    }
}
