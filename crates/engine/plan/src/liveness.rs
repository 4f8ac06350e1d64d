//! The last use of each value within one region.

use anabranch_ir::{Op, Program, Region, Value, Values, deeper};
use rustc_hash::FxHashSet;

/// A back end releases a value where it dies, or moves it into the instruction that uses it last,
/// which is what lets an update happen in place.
pub struct Liveness {
    /// For each instruction, what it uses or defines that nothing later in the region needs.
    pub dying: Vec<Values>,
    live_on_entry: FxHashSet<Value>,
}

impl Liveness {
    pub fn of(region: &Region) -> Self {
        let mut live: FxHashSet<Value> = region.results.iter().copied().collect();
        let mut dying = vec![Values::new(); region.insts.len()];
        for (inst, dying) in region.insts.iter().zip(&mut dying).rev() {
            dying.extend(inst.results.iter().copied().filter(|result| !live.remove(result)));
            dying.extend(inst.op.uses().filter(|&value| live.insert(value)));
        }
        Self { dying, live_on_entry: live }
    }

    /// Whether the region needs this parameter or outer value at all.
    pub fn needs(&self, value: Value) -> bool {
        self.live_on_entry.contains(&value)
    }
}

/// The sum, over all instructions, of the values that are live at each. A kernel counts as one.
pub fn pressure(program: &Program, region: &Region) -> usize {
    pressure_within(program, region, 0)
}

fn pressure_within(program: &Program, region: &Region, outer: usize) -> usize {
    let (mut live, mut total) = (FxHashSet::from_iter(region.results.iter().copied()), 0usize);
    for inst in region.insts.iter().rev() {
        inst.results.iter().for_each(|result| _ = live.remove(result));
        let around = outer + live.len();
        let regions = inst.op.regions().filter(|_| !matches!(inst.op, Op::Fused(_)));
        let inner = regions.map(|region| deeper(|| pressure_within(program, region, around)));
        total = inner.fold(total.saturating_add(around), usize::saturating_add);
        live.extend(inst.op.uses().filter(|&value| program.constant(value).is_none()));
    }
    total
}
