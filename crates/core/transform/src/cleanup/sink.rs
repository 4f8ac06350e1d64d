//! Moves what is computed only for a failure's message into the branch that fails.

use anabranch_interp::builder;
use anabranch_ir::{Builder, Inst, Op, Pass, Prim, Program, Rebuilder, Region, Value, rebuild};
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

pub fn sink(program: &Program) -> Result<Program> {
    rebuild(program, builder(), &mut Sink::default())
}

/// Whether the branch ends in a failure that shows data.
pub fn reports(branch: &Region) -> bool {
    matches!(branch.insts.last(), Some(Inst { op: Op::Prim(Prim::Fail { .. }, data), .. }) if !data.is_empty())
}

#[derive(Default)]
struct Sink<'p> {
    /// What goes at the start of each such branch, in reverse order.
    moved: FxHashMap<*const Region, Vec<&'p Inst>>,
}

impl<'p> Pass<'p> for Sink<'p> {
    fn insts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, region: &'p Region) -> Result<()> {
        let moved = self.moved.remove(&std::ptr::from_ref(region)).unwrap_or_default();
        let staying = self.separate(region);
        moved.iter().rev().chain(staying.iter().rev()).try_for_each(|inst| r.inst(self, b, inst))
    }
}

impl<'p> Sink<'p> {
    /// Gives the instructions that stay, in reverse order, and notes where the others go.
    fn separate(&mut self, region: &'p Region) -> Vec<&'p Inst> {
        // For each value used further on, the one failing branch that needs it, if that is all.
        let mut users = FxHashMap::from_iter(region.results.iter().map(|&result| (result, None)));
        let mut staying = vec![];
        for inst in region.insts.iter().rev() {
            let movable = matches!(inst.op, Op::Prim(..))
                && inst.effects.is_repeatable()
                && inst.effects.is_removable();
            let home = match inst.results[..] {
                [result] if movable => users.get(&result).copied().flatten(),
                _ => None,
            };
            let mut used = |value: Value, user: Option<*const Region>| {
                users
                    .entry(value)
                    .and_modify(|only| *only = user.filter(|_| user == *only))
                    .or_insert(user);
            };
            inst.op.operands().for_each(|operand| used(operand, home));
            for inner in inst.op.regions() {
                let user = (matches!(inst.op, Op::Case(_)) && reports(inner))
                    .then_some(std::ptr::from_ref(inner));
                inner.captures.iter().for_each(|&capture| used(capture, user));
            }
            home.map_or(&mut staying, |branch| self.moved.entry(branch).or_default()).push(inst);
        }
        staying
    }
}
