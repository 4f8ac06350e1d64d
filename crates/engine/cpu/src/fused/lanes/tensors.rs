//! Primitives on tiny tensors, whose elements are each a vector with one lane for each trip.

use anabranch_ir::{self as ir, Binary, Indexing, Inst, Prim};
use anabranch_plan::{Scalars, scalarize};
use anabranch_simd::{Condition, Ty, Value};
use anabranch_tensor::DType;

use super::control::{Elements, Trips};
use crate::form::MAX_IN_REGISTERS;
use crate::fused::conversion::{self, from_stored, lane_type, stored_type};
use crate::fused::elementwise;

/// The trips that reach an instruction.
struct Active<'t, 'a, 'b> {
    trips: &'t mut Trips<'a, 'b>,
    lanes: Value<'b>,
}

impl<'b> Scalars for Active<'_, '_, 'b> {
    type Element = Value<'b>;

    fn elements(&mut self, value: ir::Value) -> Option<Elements<'b>> {
        self.trips.tensor(value)
    }

    fn constant(&mut self, dtype: DType, bits: i64) -> Option<Value<'b>> {
        lane_type(dtype).map(|_| conversion::constant(self.trips.b, dtype, bits))
    }

    fn apply(&mut self, prim: &Prim, dtype: DType, operands: &[Value<'b>]) -> Option<Value<'b>> {
        elementwise::has_code(prim, dtype).then(|| elementwise::apply(prim, dtype, operands))
    }

    fn fail_if(&mut self, condition: &Value<'b>) {
        self.trips.fail_where(self.lanes & *condition);
    }

    fn choose(&mut self, _: DType, [condition, x, y]: [Value<'b>; 3]) -> Option<Value<'b>> {
        Some(condition.select(x, y))
    }
}

impl<'b> Trips<'_, 'b> {
    pub fn prim(
        &mut self,
        inst: &Inst,
        prim: &Prim,
        args: &[ir::Value],
        active: Value<'b>,
    ) -> Option<Elements<'b>> {
        match prim {
            Prim::Keep => return Some(vec![]),
            Prim::Fail { .. } => {
                self.fail_where(active);
                return Some(vec![]);
            }
            _ => {}
        }
        let (program, &[result]) = (self.program, &inst.results[..]) else { return None };
        let (dtype, count) = self.tiny(result)?;
        self.compute_uniform(inst, prim);
        match prim {
            Prim::ListGet(_) => {
                (program.ty(args[0]).element()? == program.ty(result)).then_some(())?;
                return self.rows(args[0], args[1], dtype, count, active);
            }
            Prim::Gather(Indexing { axis: 0, lenient: false, .. })
            | Prim::Slice { axis: 0, .. }
                if program.ty(args[0]).element_count().is_none_or(|it| it > MAX_IN_REGISTERS)
                    && let Some(row) = self.rows(args[0], args[1], dtype, count, active) =>
            {
                return Some(row);
            }
            Prim::Cast(DType::I64) if let Some(&first) = self.consecutive.get(&args[0]) => {
                self.consecutive.insert(result, first);
            }
            &Prim::Binary(op) if let Some(first) = self.shifted(op, [args[0], args[1]]) => {
                self.consecutive.insert(result, first);
            }
            Prim::Select | Prim::Cast(DType::I64 | DType::U64) | Prim::Binary(Binary::FloorMod) => {
                let plain = args[if *prim == Prim::Select { 2 } else { 0 }];
                let first = self.consecutive.get(&plain).or(self.mostly_consecutive.get(&plain));
                self.mostly_consecutive.extend(first.map(|&first| (result, first)));
            }
            _ => {}
        }
        scalarize(&mut Active { trips: self, lanes: active }, program, prim, args, result)
    }

    /// For each trip, one row of `count` elements from a list or tensor outside the loop.
    fn rows(
        &mut self,
        source: ir::Value,
        index: ir::Value,
        dtype: DType,
        count: usize,
        active: Value<'b>,
    ) -> Option<Elements<'b>> {
        (self.row_len)(source).filter(|&len| len == count)?;
        let (row, (data, len)) = (self.scalar(index)?, self.input(source)?);
        if let Some(row) = self.uniform(index) {
            let (start, exists) = self.uniform_row((data, len), row, (count * dtype.size()) as i64);
            self.fail_where(active & exists.splat(Ty::I32).eq(0));
            let element = |position| start.element(exists & position, dtype.size());
            let load = |position| conversion::load_one(element(position), dtype);
            return Some((0..count as i64).map(load).collect());
        }
        self.fail_where(active & (row.lt(0) | row.ge(len.splat(row.ty()))));
        let (ty, size) = (stored_type(dtype), dtype.size());
        if let (Some(&first), 1, Ty::I64) = (self.mostly_consecutive.get(&index), count, row.ty()) {
            let is_next = row.eq(first.splat(Ty::I64) + self.b.iota(Ty::I64));
            let loaded = self.b.variable(data.element(first, size).load(ty, active & is_next));
            let others = active & !is_next;
            self.b.when(Condition::any(others), || {
                let gathered = data.element(0, size).gather(ty, row.convert(Ty::I32), others);
                loaded.set(others.select(gathered, loaded.get()));
            });
            return Some(vec![from_stored(loaded.get(), dtype)]);
        }
        let load = |position: i64| match self.consecutive.get(&index) {
            Some(&first) if count == 1 => data.element(first, size).load(ty, active),
            _ => {
                data.element(position, size).gather(ty, row.convert(Ty::I32) * count as i64, active)
            }
        };
        Some((0..count as i64).map(|position| from_stored(load(position), dtype)).collect())
    }
}
