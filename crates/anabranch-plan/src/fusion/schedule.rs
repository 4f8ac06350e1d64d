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

impl Kernel<'_> {
    fn stage(&self, value: Value) -> Option<Stage> {
        self.made.iter().find(|made| made.0 == value).map(|made| made.1)
    }

    fn makes_any(&self, values: &[Value]) -> bool {
        self.made.iter().any(|made| values.contains(&made.0))
    }

    fn absorb(&mut self, other: Self) {
        self.reduced = self.reduced.or(other.reduced);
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
        let (mut insts, operands) =
            (vec![position], Vec::from_iter(self.insts[position].op.operands()));
        let reads = [&operands[..], &self.expand(&operands, &mut insts)].concat();
        if insts.len() == 1 {
            return self.plain(position);
        }
        self.close(|it| it.makes_any(&reads));
        insts.sort_unstable();
        self.steps.push(Step::Kernel(insts));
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
        let updated = args.first().filter(|_| prim.updates_in_place());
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
        let dims = |value: &Value| program.ty(*value).shape().and_then(|shape| shape.dims());
        let has_all_at = |it: &Kernel, stage| {
            let fits =
                |x: &Value| it.stage(*x).is_none_or(|s| s == stage && dims(x) == Some(domain));
            direct.iter().all(fits)
        };
        let continues = |it: &Kernel| it.makes_any(direct) && has_all_at(it, Stage::AfterReduction);
        if prim.is_elementwise()
            && let Some(kernel) = self.open.iter().position(continues)
        {
            let mut kernel = self.open.remove(kernel);
            self.close(|it| it.makes_any(direct));
            new.made.push((inst.results[0], Stage::AfterReduction));
            kernel.absorb(new);
            return self.open.push(kernel);
        }

        // Join the kernels that make an operand, or that walk over one anyway.
        let shares =
            |it: &Kernel| direct.iter().any(|x| dims(x) == Some(domain) && it.reads.contains(x));
        for kernel in std::mem::take(&mut self.open) {
            let compatible = kernel.domain == domain
                && kernel.reduced.zip(new.reduced).is_none_or(|(a, b)| a == b)
                && has_all_at(&kernel, Stage::Whole);
            if compatible && (kernel.makes_any(direct) || shares(&kernel)) {
                new.absorb(kernel);
            } else {
                self.open.push(kernel);
            }
        }
        let mut excess = (self.open.len() + 1).saturating_sub(MAX_OPEN);
        self.close(|it| std::mem::take(&mut excess) > 0 || it.makes_any(direct));
        let stage = match prim {
            Prim::Concat { .. } => Stage::Stored,
            _ if prim.is_elementwise() => Stage::Whole,
            _ => Stage::AfterReduction,
        };
        new.made.push((inst.results[0], stage));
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
