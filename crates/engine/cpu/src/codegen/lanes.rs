//! Offers a loop's trips to a vector kernel before the ordinary loop runs whatever is left.

use anabranch_ir::{Value, While};
use anabranch_plan::Carry;
use anabranch_tensor::DType;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder};

use super::dense::{Dense, Repr, Scalars, Storage};
use super::extent::Extent;
use super::{Codegen, WORD};
use crate::form::Form;
use crate::fused::{LaneLoop, Refusal};

impl Codegen<'_, '_> {
    /// Advances `carries`, which are owned, past the trips that run in lanes, and gives their number.
    pub(super) fn run_in_lanes(
        &mut self,
        repeat: &While,
        carries: &mut [Repr],
    ) -> Option<clif::Value> {
        let row_len = |value: Value| match self.unit.form(value) {
            Form::Dense(layout) => layout.dims.iter().skip(1).copied().product(),
            _ => None,
        };
        let lanes = LaneLoop::new(self.unit.program, repeat, &row_len);
        let done = lanes.and_then(|lanes| self.call_lanes(lanes, carries).ok_or(Refusal::Rows));
        done.map_err(|refusal| self.unit.choices.refused.insert(repeat, refusal)).ok()
    }

    fn call_lanes(&mut self, lanes: LaneLoop, carries: &mut [Repr]) -> Option<clif::Value> {
        let mut denses = vec![];
        for (carry, repr) in lanes.carries.iter().zip(carries) {
            let Repr::Dense(dense) = repr else { return None };
            (matches!(carry, Carry::Rows(_)) == dense.registers().is_none()).then_some(())?;
            denses.push(dense);
        }

        let limit = self.index(lanes.limit())?;
        for dense in &mut denses {
            **dense = self.writable(dense.clone(), &dense.dims);
        }
        let mut words = Scalars::from_elem(self.word(limit), 1);
        for dense in &denses {
            match dense.registers() {
                Some(scalar) => words.extend([
                    self.cast(scalar[0], dense.dtype, DType::I64),
                    self.word(Extent::ONE),
                ]),
                None => words.extend(self.rows_of(dense)),
            }
        }
        // The number of trips that the kernel has made, and the first word of each carry.
        let (many, after) = (self.b.create_block(), self.b.create_block());
        let unchanged = words.iter().skip(1).step_by(2).copied();
        let unchanged =
            Vec::from_iter([self.word(Extent::ZERO)].into_iter().chain(unchanged).map(Into::into));
        let distance = self.b.ins().isub(words[0], words[1 + 2 * lanes.counter()]);
        let distance = self.b.ins().iabs(distance);
        let is_few =
            self.b.ins().icmp_imm_u(IntCC::UnsignedLessThan, distance, lanes.least_distance());
        self.b.ins().brif(is_few, after, &unchanged, many, &[]);
        self.b.switch_to_block(many);
        for &input in &lanes.inputs {
            let dense = self.dense(input);
            words.extend(self.rows_of(&dense));
        }
        let (count, operands) = (denses.len(), words.len() - 1);
        let outputs = self.call(&words, 1 + count, move |cx, words| {
            let limit = words.next() as i64;
            let (operands, outputs) = words.rest().split_at_mut(operands);
            let operands = operands.as_chunks_mut().0;
            // SAFETY: the words are as `run` asks, and the carries have just been made writable.
            outputs[0] = unsafe { lanes.run(cx.team, cx.stop, limit, operands) };
            outputs[1..]
                .iter_mut()
                .zip(operands)
                .for_each(|(output, operand)| *output = operand[0]);
            Ok(())
        });
        self.b.ins().jump(after, &Vec::from_iter(outputs.iter().map(|&it| it.into())));
        self.b.switch_to_block(after);
        let outputs =
            Vec::from_iter(outputs.iter().map(|_| self.b.append_block_param(after, WORD)));
        for (dense, &output) in denses.into_iter().zip(&outputs[1..]) {
            if let Storage::Registers(scalar) = &mut dense.storage {
                scalar[0] = self.cast(output, DType::I64, dense.dtype);
            }
        }
        Some(outputs[0])
    }

    fn rows_of(&mut self, dense: &Dense) -> [clif::Value; 2] {
        [self.memory(dense).1, self.word(dense.dims.first().copied().unwrap_or(Extent::ONE))]
    }
}
