//! Evaluating one primitive by the interpreter's rule: for what has no native code, and to word
//! the error when a check in native code fails.

use anabranch_ir::{Datum, Inst, Op, Prim, Type, Value};
use anabranch_tensor::{Result, ensure};

use super::Codegen;
use super::dense::Scalars;
use crate::form::Form;
use crate::runtime::{Block, Context, Words};

struct Evaluation {
    prim: Prim,
    operands: Vec<Operand>,
    result_types: Vec<Type>,
    /// Whether the primitive may keep an operand, in its results or in some state.
    keeps_operands: bool,
}

enum Operand {
    Constant(Datum),
    Borrowed(Form),
    /// A boxed value whose reference comes along, so that a list can be changed in place.
    Moved,
}

impl Evaluation {
    fn run(&self, cx: &mut Context, words: &mut Words) -> Result<Vec<Datum>> {
        // SAFETY: compiled code passed a live value in each form, with a reference if it is moved.
        // What may outlive the instruction is detached, here or in `interpret`.
        let operand = |operand: &Operand| unsafe {
            match operand {
                Operand::Constant(datum) => Ok(datum.clone()),
                Operand::Borrowed(form @ Form::Dense(_)) if self.keeps_operands => {
                    form.decode(words)?.detached()
                }
                Operand::Borrowed(form) => form.decode(words),
                Operand::Moved => {
                    let block = words.next() as *mut Block;
                    let datum = (*block).datum().clone();
                    cx.heap.release(block);
                    Ok(datum)
                }
            }
        };
        let args = self.operands.iter().map(operand).collect::<Result<_>>()?;
        anabranch_interp::eval(&self.prim, args, &self.result_types, &cx.env)
    }
}

impl Codegen<'_, '_> {
    pub(super) fn interpret(&mut self, inst: &Inst, prim: &Prim, args: &[Value]) {
        self.unit.choices.interpreted.insert(inst);
        let (evaluation, inputs) = self.evaluation(inst, prim, args, true);
        let forms: Vec<_> = inst.results.iter().map(|&result| self.unit.form(result)).collect();
        let (width, result_forms) = (forms.iter().map(Form::width).sum(), forms.clone());
        let outputs = self.call(&inputs, width, move |cx, words| {
            let results = evaluation.run(cx, words)?;
            ensure!(
                results.len() == result_forms.len(),
                Internal,
                "{:?} gave too few results",
                evaluation.prim
            );
            for (datum, form) in results.into_iter().zip(&result_forms) {
                let datum = if evaluation.keeps_operands { datum } else { datum.detached()? };
                form.encode(cx, datum, words)?;
            }
            Ok(())
        });
        let mut outputs = outputs.into_iter();
        for (&result, form) in inst.results.iter().zip(&forms) {
            let repr = self.received(form, &mut outputs);
            self.define(result, repr);
        }
    }

    /// Fills the current block with code that fails as the interpreter does on this instruction.
    pub(super) fn explain(&mut self) {
        let Some(inst @ Inst { op: Op::Prim(prim, args), .. }) = self.current.inst else {
            unreachable!("only primitives make checks")
        };
        let (evaluation, inputs) = self.evaluation(inst, prim, args, false);
        self.fail_with(&inputs, move |cx, words| {
            evaluation.run(cx, words)?;
            anabranch_tensor::bail!(Internal, "native code refused a valid {:?}", evaluation.prim)
        });
    }

    fn evaluation(
        &mut self,
        inst: &Inst,
        prim: &Prim,
        args: &[Value],
        may_move: bool,
    ) -> (Evaluation, Scalars) {
        let program = self.unit.program;
        let mut inputs = Scalars::new();
        let mut operand = |arg: Value| {
            if let Some(tensor) = program.constant(arg) {
                return Operand::Constant(tensor.clone().into());
            }
            let (repr, form) = (self.repr(arg), self.unit.form(arg));
            inputs.extend(self.words_of(&repr));
            let moved = may_move && form == Form::Boxed && self.give_up(arg, self.is_last_use(arg));
            if moved { Operand::Moved } else { Operand::Borrowed(form) }
        };
        let operands = args.iter().map(|&arg| operand(arg)).collect();
        let result_types: Vec<_> =
            inst.results.iter().map(|&result| program.ty(result).clone()).collect();
        let keeps_operands =
            !inst.effects.is_repeatable() || result_types.iter().any(|ty| ty.dtype().is_none());
        (Evaluation { prim: prim.clone(), operands, result_types, keeps_operands }, inputs)
    }
}
