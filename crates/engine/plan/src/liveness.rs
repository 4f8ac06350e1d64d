//! The last use of each value within one region.

use anabranch_ir::{Region, Value, Values};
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
