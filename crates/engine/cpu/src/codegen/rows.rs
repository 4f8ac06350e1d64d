//! Rows that are joined from registers only to go into a list. However long they are, they stay in
//! registers until then, which spares allocating a block and copying it on each trip.

use anabranch_ir::{Inst, Op, Prim, Program, Value};
use rustc_hash::FxHashSet;

use super::Codegen;
use super::dense::{Dense, Repr, Scalars, Storage};
use super::extent::Extent;

/// The values whose only use is to be written to a list.
pub fn only_stored(program: &Program) -> FxHashSet<Value> {
    only_used_by(program, |inst| match &inst.op {
        Op::Prim(Prim::ListPush | Prim::ListSet, args) => args.last().copied(),
        _ => None,
    })
}

/// The values that are operands only of instructions from which `pick` takes one.
pub fn only_used_by(program: &Program, pick: fn(&Inst) -> Option<Value>) -> FxHashSet<Value> {
    let mut values: FxHashSet<_> = program.walk().filter_map(pick).collect();
    let bodies = program.functions().map(|(_, function)| &function.body);
    for region in bodies.chain(program.walk().flat_map(|inst| inst.op.regions())) {
        let others = region.insts.iter().filter(|inst| pick(inst).is_none());
        for value in others.flat_map(|inst| inst.op.operands()).chain(region.results.clone()) {
            values.remove(&value);
        }
    }
    values
}

impl Codegen<'_, '_> {
    /// Defines `result` as `parts` joined along their first axis, if it is such a row.
    pub(super) fn row_in_registers(&mut self, parts: &[Value], result: Value) -> Option<()> {
        let layout = self.layout(result);
        (self.unit.rows.contains(&result) && parts.iter().all(|&part| self.in_registers(part)))
            .then_some(())?;
        let dims = layout.dims.iter().map(|dim| dim.map(Extent::from)).collect::<Option<_>>()?;
        let mut scalars = Scalars::new();
        for &part in parts {
            scalars.extend_from_slice(self.dense(part).registers()?);
        }
        let storage = Storage::Registers(scalars);
        self.define(result, Repr::Dense(Dense { dtype: layout.dtype, dims, storage }));
        Some(())
    }
}
