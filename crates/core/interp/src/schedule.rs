//! A function with its values numbered and their last uses marked.
//!
//! A value is moved at its last use, also into a branch or a loop's carries, so that whatever
//! updates it finds it exclusive and need not copy it.

use anabranch_ir::{Inst, Op, Program, Region, Value, deeper};
use rustc_hash::{FxHashMap, FxHashSet};

/// A position in a function's frame.
pub type Slot = usize;

pub struct Schedule {
    pub body: Block,
    pub slots: FxHashMap<Value, Slot>,
}

/// Goes with a region, and has a step for each of its instructions.
pub struct Block {
    pub params: Vec<Slot>,
    /// What the block was given and does not use.
    pub unused: Vec<Slot>,
    pub steps: Vec<Step>,
    pub results: Vec<Source>,
}

pub struct Step {
    pub operands: Vec<Source>,
    pub blocks: Vec<Block>,
    /// The outer values that each of the blocks takes over and releases.
    pub given: Vec<Slot>,
    pub results: Vec<Slot>,
    /// What is no longer needed afterwards, and was not moved.
    pub dead: Vec<Slot>,
}

pub enum Source {
    Constant(Value),
    Copy(Slot),
    Move(Slot),
}

impl Schedule {
    pub fn new(program: &Program, body: &Region) -> Self {
        let mut scheduler = Scheduler { program, slots: FxHashMap::default() };
        let body = scheduler.block(body, &[]);
        Self { body, slots: scheduler.slots }
    }
}

struct Scheduler<'p> {
    program: &'p Program,
    slots: FxHashMap<Value, Slot>,
}

/// The values that a block must release and has not yet been seen to use, walking backwards.
type Unseen = FxHashSet<Value>;

impl Scheduler<'_> {
    /// `given` are outer values whose last use is this block.
    fn block(&mut self, region: &Region, given: &[Value]) -> Block {
        let defined = region.insts.iter().flat_map(|inst| &inst.results);
        let mut unseen: Unseen =
            given.iter().chain(&region.params).chain(defined).copied().collect();
        let results = self.sources(&region.results, &mut unseen);
        let mut steps: Vec<_> =
            region.insts.iter().rev().map(|inst| self.step(inst, &mut unseen)).collect();
        steps.reverse();
        Block {
            params: self.slots(&region.params),
            unused: self.slots(&Vec::from_iter(unseen)),
            steps,
            results,
        }
    }

    fn step(&mut self, inst: &Inst, unseen: &mut Unseen) -> Step {
        let mut dead: Vec<_> =
            inst.results.iter().copied().filter(|result| unseen.remove(result)).collect();
        let captures = inst.op.regions().flat_map(|region| &region.captures);
        let mut dying: Vec<_> =
            captures.copied().filter(|capture| unseen.remove(capture)).collect();
        if !matches!(inst.op, Op::Case(_) | Op::Fused(_)) {
            dead.append(&mut dying);
        }
        Step {
            given: self.slots(&dying),
            blocks: inst.op.regions().map(|region| deeper(|| self.block(region, &dying))).collect(),
            operands: self.sources(&Vec::from_iter(inst.op.operands()), unseen),
            results: self.slots(&inst.results),
            dead: self.slots(&dead),
        }
    }

    fn sources(&mut self, values: &[Value], unseen: &mut Unseen) -> Vec<Source> {
        let source = |&value: &Value| match self.program.constant(value) {
            Some(_) => Source::Constant(value),
            None if unseen.remove(&value) => Source::Move(self.slot(value)),
            None => Source::Copy(self.slot(value)),
        };
        let mut sources: Vec<_> = values.iter().rev().map(source).collect();
        sources.reverse();
        sources
    }

    fn slots(&mut self, values: &[Value]) -> Vec<Slot> {
        values.iter().map(|&value| self.slot(value)).collect()
    }

    fn slot(&mut self, value: Value) -> Slot {
        let next = self.slots.len();
        *self.slots.entry(value).or_insert(next)
    }
}
