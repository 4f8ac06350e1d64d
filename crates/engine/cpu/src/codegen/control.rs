//! Functions, calls and branches.

use std::mem::offset_of;

use anabranch_ir::{Case, Effects, Function, FunctionId, Inst, Op, Prim, Region, Value};
use anabranch_tensor::{DType, Result};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{
    self as clif, BlockArg, InstBuilder, InstructionData, JumpTableData, types,
};
use rustc_hash::FxHashSet;

use super::dense::{Repr, Scalars, Storage, TRUSTED};
use super::{Codegen, WORD};
use crate::form::Form;
use crate::runtime::Context;

/// A function's body, or a loop in it.
pub struct Scope {
    /// The depth of the innermost region whose values stay the same throughout.
    pub invariant_depth: usize,
    /// Differs each time that the scope is entered.
    pub epoch: clif::Value,
    /// Where a failure inside goes.
    unwind: clif::Block,
    /// Whether any code goes there.
    pub may_fail: bool,
    /// Where a run that has been told to stop goes, once some code looks.
    pub stopped: Option<clif::Block>,
    /// Whether threads may finish this loop.
    pub is_offered: bool,
}

/// Branches with at most this many integer instructions both run, and the result is selected: that
/// costs less than a misprediction.
const MAX_SPECULATED: usize = 8;

fn always_fails(region: &Region) -> bool {
    region.insts.iter().any(|inst| matches!(inst.op, Op::Prim(Prim::Fail { .. }, _)))
}

impl<'p> Codegen<'p, '_> {
    pub(super) fn unwind(&mut self) -> clif::Block {
        self.scope().may_fail = true;
        self.scope().unwind
    }

    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a function is a scope")
    }

    /// Only weights are packed by epochs, so a scope that has no products needs none of its own.
    pub(super) fn open_scope(&mut self, invariant_depth: usize, has_products: bool) -> clif::Block {
        let mut epoch = self.context;
        if has_products {
            let offset = offset_of!(Context, epoch) as i32;
            epoch = self.b.ins().load(WORD, TRUSTED, self.context, offset);
            epoch = self.b.ins().iadd_imm_s(epoch, 1);
            self.b.ins().store(TRUSTED, epoch, self.context, offset);
        }
        let unwind = self.cold_block();
        self.scopes.push(Scope {
            invariant_depth,
            epoch,
            unwind,
            may_fail: false,
            stopped: None,
            is_offered: false,
        });
        unwind
    }

    pub(super) fn function_body(
        &mut self,
        function: &'p Function,
        words: clif::Value,
    ) -> Result<()> {
        let (body, unwind) = (&function.body, self.open_scope(1, true));
        let forms = self.forms(&body.params);
        let width = forms.iter().map(Form::width).sum();
        let mut args = self.load_words(words, 0..width).into_iter();
        let params: Vec<_> = forms.iter().map(|form| self.received(form, &mut args)).collect();
        self.define_params(&body.params, &params);
        let mut outputs = Scalars::new();
        for mut result in self.region(body, &body.params, &self.unit.result_forms(function))? {
            // The stack frame ends here, so what is in registers leaves in a block.
            if let Repr::Dense(dense) = &mut result
                && let Storage::Registers(scalars) = dense.storage.clone()
            {
                *dense = self.allocate(dense.dtype, dense.dims.clone());
                let data = self.memory(dense).1;
                self.store_all(&scalars, data);
            }
            outputs.extend(self.words_of(&result));
        }
        let results = self.b.ins().iadd_imm_s(words, width as i64 * 8);
        self.store_all(&outputs, results);
        self.leave(true);
        self.b.switch_to_block(unwind);
        self.leave(false);
        Ok(())
    }

    pub(super) fn leave(&mut self, done: bool) {
        let done = self.b.ins().iconst(types::I8, i64::from(done));
        self.b.ins().return_(&[done]);
    }

    pub(super) fn call_function(&mut self, inst: &'p Inst, id: FunctionId, args: &[Value]) {
        let function = self.unit.program.function(id);
        let (params, results) =
            (self.forms(&function.body.params), self.unit.result_forms(function));
        let dying: FxHashSet<_> = self.current.dying.iter().copied().collect();
        let args = self.take_all(args, &params, |arg| dying.contains(&arg));
        let inputs: Scalars = args.iter().flat_map(|arg| self.words_of(arg)).collect();
        let (name, origin) = (function.name.clone(), inst.origin.clone());
        let outputs =
            self.call(&inputs, results.iter().map(Form::width).sum(), move |cx, words| {
                let outer = cx.env;
                cx.env = outer.enter(&name).map_err(|error| origin.blame(error))?;
                // SAFETY: the words are the function's arguments, and room for its results.
                let outcome = unsafe { cx.enter(id.index(), words.rest().as_mut_ptr()) };
                cx.env = outer;
                outcome
            });
        let mut outputs = outputs.into_iter();
        for (&result, form) in inst.results.iter().zip(&results) {
            let repr = self.received(form, &mut outputs);
            let repr = self.convert(repr, form, &self.unit.form(result));
            self.define(result, repr);
        }
    }

    pub(super) fn forms(&self, values: &[Value]) -> Vec<Form> {
        values.iter().map(|&value| self.unit.form(value)).collect()
    }

    /// The references that pass to the regions of the current instruction, since nothing needs
    /// them afterwards.
    fn bequeath(&mut self) -> Vec<Value> {
        self.current.dying.clone().into_iter().filter(|&value| self.give_up(value, true)).collect()
    }

    pub(super) fn define_all(&mut self, values: &[Value], reprs: Vec<Repr>) {
        values.iter().zip(reprs).for_each(|(&value, repr)| self.define(value, repr));
    }

    /// Runs a region without parameters, one instruction after another.
    pub(super) fn inline(&mut self, inst: &'p Inst, region: &'p Region) -> Result<()> {
        let inherited = self.bequeath();
        let results = self.region(region, &inherited, &self.forms(&inst.results))?;
        self.define_all(&inst.results, results);
        Ok(())
    }

    /// A block whose parameters are values in `forms`.
    pub(super) fn join_block(&mut self, forms: &[Form]) -> (clif::Block, Vec<Repr>) {
        let block = self.b.create_block();
        let types = forms.iter().flat_map(Self::scalar_types);
        let params: Vec<_> = types.map(|ty| self.b.append_block_param(block, ty)).collect();
        let mut params = params.into_iter();
        (block, forms.iter().map(|form| Self::assemble(form, &mut params)).collect())
    }

    pub(super) fn block_args(&mut self, reprs: &[Repr], forms: &[Form]) -> Vec<BlockArg> {
        reprs
            .iter()
            .zip(forms)
            .flat_map(|(repr, form)| self.disassemble(repr, form))
            .map(BlockArg::from)
            .collect()
    }

    pub(super) fn scalar(&mut self, value: Value) -> clif::Value {
        self.dense(value).registers().expect("a scalar is in a register")[0]
    }

    pub(super) fn case(&mut self, inst: &'p Inst, case: &'p Case) -> Result<()> {
        let (selector, forms) = (self.scalar(case.selector), self.passed_forms(&inst.results));
        let is_bool = self.layout(case.selector).dtype == DType::Bool;
        if is_bool && self.is_cheap_to_speculate(inst, case) {
            return self.select_branch(inst, case, selector, &forms);
        }
        let blocks: Vec<_> = case.branches.iter().map(|_| self.b.create_block()).collect();
        if is_bool && case.branches[0].insts.is_empty() {
            self.fall_through_if(selector, [blocks[1], blocks[0]], &[]);
        } else if is_bool {
            self.b.ins().brif(selector, blocks[1], &[], blocks[0], &[]);
        } else {
            let mut targets: Vec<_> =
                blocks.iter().map(|&block| self.b.func.dfg.block_call(block, &[])).collect();
            let last = targets.pop().expect("a case has a branch");
            let table = self.b.create_jump_table(JumpTableData::new(last, &targets));
            self.b.ins().br_table(selector, table);
        }
        let (inherited, (join, results)) = (self.bequeath(), self.join_block(&forms));
        for (branch, block) in case.branches.iter().zip(blocks) {
            self.b.switch_to_block(block);
            let first_new = self.b.func.dfg.num_blocks() as u32;
            let results = self.region(branch, &inherited, &forms)?;
            // A branch without results or writes can only check something.
            let only_checks =
                forms.is_empty() && !branch.insts.is_empty() && branch.effects.is_repeatable();
            let has_idle_twin = case.branches.iter().any(|other| other.insts.is_empty());
            if always_fails(branch) || (only_checks && has_idle_twin) {
                let new =
                    (first_new..self.b.func.dfg.num_blocks() as u32).map(clif::Block::from_u32);
                new.chain([block]).for_each(|block| self.b.set_cold_block(block));
            }
            // If it rejoined, every live register would be saved around its call.
            if always_fails(branch) && !case.branches.iter().all(always_fails) {
                let unwind = self.unwind();
                self.b.ins().jump(unwind, &[]);
                continue;
            }
            let args = self.block_args(&results, &forms);
            self.b.ins().jump(join, &args);
        }
        self.b.switch_to_block(join);
        self.define_all(&inst.results, self.with_exclusive(&inst.results, results));
        Ok(())
    }

    /// Cranelift puts a branch's second target right after it, so `near` is made that.
    pub(super) fn fall_through_if(
        &mut self,
        flag: clif::Value,
        [near, far]: [clif::Block; 2],
        args: &[BlockArg],
    ) {
        let opposite = match self.definition(flag) {
            Some(InstructionData::IntCompare { cond, args: [x, y], .. }) => {
                self.b.ins().icmp(cond.complement(), x, y)
            }
            Some(InstructionData::FloatCompare { cond, args: [x, y], .. })
                if cfg!(target_arch = "x86_64") =>
            {
                self.b.ins().fcmp(cond.complement(), x, y)
            }
            _ => self.b.ins().icmp_imm_u(IntCC::Equal, flag, 0),
        };
        self.b.ins().brif(opposite, far, args, near, args);
    }

    fn is_cheap_to_speculate(&self, inst: &Inst, case: &Case) -> bool {
        let integer = |value: Value| {
            let ty = self.unit.program.ty(value);
            ty.rank() == Some(0)
                && ty.dtype().is_some_and(|dtype| dtype.is_integer() || dtype == DType::Bool)
        };
        let cheap = |inst: &Inst| {
            matches!(&inst.op, Op::Prim(prim, _) if prim.is_elementwise())
                && inst.op.operands().chain(inst.results.iter().copied()).all(integer)
        };
        inst.effects == Effects::NONE
            && case.branches.iter().map(|branch| branch.insts.len()).sum::<usize>()
                <= MAX_SPECULATED
            && case.branches.iter().flat_map(|branch| &branch.insts).all(cheap)
            && inst.results.iter().copied().all(integer)
    }

    fn select_branch(
        &mut self,
        inst: &'p Inst,
        case: &'p Case,
        condition: clif::Value,
        forms: &[Form],
    ) -> Result<()> {
        let (if_false, if_true) = (
            self.region(&case.branches[0], &[], forms)?,
            self.region(&case.branches[1], &[], forms)?,
        );
        for (i, &result) in inst.results.iter().enumerate() {
            let (x, y) = (
                self.disassemble(&if_true[i], &forms[i])[0],
                self.disassemble(&if_false[i], &forms[i])[0],
            );
            let chosen = self.b.ins().select(condition, x, y);
            self.define_scalars(result, [chosen].into_iter().collect());
        }
        Ok(())
    }
}
