//! Timers around loops and kernels. Arithmetic in registers is too short to time, so it counts
//! only towards its loop.

use std::sync::Arc;

use anabranch_ir::{Inst, Op, Prim};
use cranelift_codegen::ir as clif;

use super::extent::Extent;
use super::{Codegen, WORD};
use crate::profile::{self, Counter};

pub struct Timer {
    counter: *const Counter,
    started: clif::Value,
}

impl Codegen<'_, '_> {
    pub(super) fn start_timer(&mut self, inst: &Inst) -> Option<Timer> {
        self.unit.counters.as_ref()?;
        let small = inst
            .op
            .operands()
            .chain(inst.results.iter().copied())
            .all(|value| self.in_registers(value));
        let kind = match &inst.op {
            Op::While(_) | Op::Prim(Prim::Host(_), _) => inst.op.name(),
            Op::Call(function, _) => format!("call {}", self.unit.program.function(*function).name),
            Op::Fused(region) => {
                let mut names: Vec<_> = region.walk().map(|inst| inst.op.name()).collect();
                names.sort_unstable();
                names.dedup();
                format!("fused {}", names.join(" "))
            }
            Op::Prim(prim, _) if !small && *prim != Prim::Reshape => inst.op.name(),
            _ => return None,
        };
        let largest = inst.results.iter().map(|&result| self.unit.program.ty(result));
        let largest = largest.filter(|ty| ty.dtype().is_some()).max_by_key(|ty| ty.element_count());
        let kind = match largest.filter(|_| matches!(inst.op, Op::Prim(..) | Op::Fused(_))) {
            Some(ty) => format!("{kind}: {ty}"),
            None => kind,
        };
        let counter = Arc::new(Counter::new(
            inst.origin.clone(),
            kind,
            self.scopes.len() - 1,
            matches!(inst.op, Op::While(_)),
        ));
        let timer = Timer {
            counter: Arc::as_ptr(&counter),
            started: self.call_native(profile::now as _, &[], Some(WORD))[0],
        };
        self.unit.counters.as_mut()?.push(counter);
        Some(timer)
    }

    pub(super) fn stop_timer(&mut self, timer: Option<Timer>) {
        if let Some(Timer { counter, started }) = timer {
            let trips = self.current.trips.map_or(Extent::ZERO, Extent::Dynamic);
            let args = [self.address(counter), started, self.word(trips)];
            self.call_native(profile::record as _, &args, None);
        }
    }
}
