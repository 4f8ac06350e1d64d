//! Looking at the flag that stops a run: on each trip of a loop, and before whatever may take long.

use anabranch_ir::{Inst, Op, Prim, Value};
use anabranch_tensor::bail;
use cranelift_codegen::ir::{InstBuilder, types};

use super::Codegen;
use super::dense::TRUSTED;

/// An instruction on tensors of at most this many elements ends within microseconds.
const QUICK_ELEMENTS: usize = 4096;

impl Codegen<'_, '_> {
    /// Leaves the function with `Cancelled` if the flag is set.
    pub(super) fn poll(&mut self) {
        let (next, known) = (self.b.create_block(), self.scope().stopped);
        let stopped = known.unwrap_or_else(|| self.cold_block());
        // Without the optimiser, Cranelift leaves this load in its loop.
        let mut stop = self.b.ins().uload8(types::I32, TRUSTED, self.stop, 0);
        if let Some(flag) = self.confines.abandon {
            let abandon = self.b.ins().uload8(types::I32, TRUSTED, flag, 0);
            stop = self.b.ins().bor(stop, abandon);
        }
        self.b.ins().brif(stop, stopped, &[], next, &[]);
        if known.is_none() {
            self.scope().stopped = Some(stopped);
            self.b.switch_to_block(stopped);
            // All polls of the scope come here, so the error names none of their instructions.
            let inst = self.current.inst.take_if(|inst| !matches!(inst.op, Op::While(_)));
            self.fail_with(&[], |_, _| bail!(Cancelled, "the run was interrupted"));
            self.current.inst = inst.or(self.current.inst);
        }
        self.b.switch_to_block(next);
    }

    pub(super) fn poll_before(&mut self, inst: &Inst) {
        if self.may_take_long(inst) {
            self.poll();
        }
    }

    pub(super) fn may_take_long(&self, inst: &Inst) -> bool {
        use Prim::*;
        let is_large = |value: Value| {
            self.unit.program.ty(value).element_count().is_none_or(|len| len > QUICK_ELEMENTS)
        };
        let gives_large = || inst.results.iter().copied().any(is_large);
        match &inst.op {
            Op::Prim(Host(_), _) => true,
            Op::Prim(
                Shape | Reshape | Refine(_) | Keep | StopGradient | Watch | Read | Write,
                _,
            )
            | Op::Prim(ListLen | ListElementShape | ListGet(_) | ListPop(_), _) => false,
            // These cost as much as the part that they move, however large the whole is.
            Op::Prim(Slice { .. } | Gather(_), _) => gives_large(),
            Op::Prim(UpdateSlice { .. } | Scatter(..) | ListSet | ListPush, args) => {
                args[1..].iter().copied().any(is_large)
            }
            Op::Prim(..) | Op::Fused(_) => gives_large() || inst.op.operands().any(is_large),
            // Calls and loops poll by themselves.
            _ => false,
        }
    }
}
