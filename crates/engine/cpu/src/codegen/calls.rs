//! Calls from compiled code into Rust, and the ways out when something fails.

use anabranch_tensor::Result;
use cranelift_codegen::ir::{
    self as clif, AbiParam, InstBuilder, Signature, StackSlotData, StackSlotKind, types,
};
use rustc_hash::FxHashMap;

use super::dense::{Dense, Repr, Scalars, Storage, TRUSTED};
use super::extent::Extent;
use super::{Codegen, WORD};
use crate::form::Form;
use crate::runtime::{Callback, Context, View, Words, run_callback};

/// What one function's calls reuse.
#[derive(Default)]
pub struct Scratch {
    /// Stack slots by the logarithm of their size: those in use by this instruction come first.
    slots: FxHashMap<u32, (usize, Vec<clif::StackSlot>)>,
    signatures: FxHashMap<(Vec<clif::Type>, Option<clif::Type>), clif::SigRef>,
}

impl Scratch {
    /// Frees all stack space for the next instruction.
    pub fn recycle(&mut self) {
        self.slots.values_mut().for_each(|(used, _)| *used = 0);
    }
}

impl Codegen<'_, '_> {
    /// The address of `bytes` on the stack, which last until the next instruction.
    pub(super) fn stack_space(&mut self, bytes: usize) -> clif::Value {
        let size = bytes.max(128).next_power_of_two() as u32;
        let (used, slots) = self.scratch.slots.entry(size.ilog2()).or_default();
        if *used == slots.len() {
            slots.push(self.b.create_sized_stack_slot(StackSlotData::new(
                StackSlotKind::ExplicitSlot,
                size,
                4,
            )));
        }
        *used += 1;
        self.b.ins().stack_addr(WORD, slots[*used - 1], 0)
    }

    pub(super) fn address<T>(&mut self, pointer: *const T) -> clif::Value {
        self.b.ins().iconst(WORD, pointer as i64)
    }

    /// Calls an `extern "C"` function that cannot panic.
    pub(super) fn call_native(
        &mut self,
        function: *const u8,
        args: &[clif::Value],
        result: Option<clif::Type>,
    ) -> Scalars {
        let types: Vec<_> = args.iter().map(|&arg| self.b.func.dfg.value_type(arg)).collect();
        let signature =
            *self.scratch.signatures.entry((types, result)).or_insert_with_key(|(types, _)| {
                let mut signature = Signature::new(self.b.func.signature.call_conv);
                signature.params.extend(types.iter().copied().map(AbiParam::new));
                signature.returns.extend(result.map(AbiParam::new));
                self.b.import_signature(signature)
            });
        let function = self.address(function);
        let call = self.b.ins().call_indirect(signature, function, args);
        self.b.inst_results(call).into()
    }

    /// Calls `action`, which reads `inputs` and then writes `outputs` words, and gives those. If it
    /// fails, so does the function, in the name of the current instruction.
    pub(super) fn call<F>(&mut self, inputs: &[clif::Value], outputs: usize, action: F) -> Scalars
    where
        F: Fn(&mut Context, &mut Words) -> Result<()> + Send + Sync + 'static,
    {
        let origin = self.current.inst.map(|inst| inst.origin.clone()).unwrap_or_default();
        let site = Box::new(Callback { action, origin });
        let address = std::ptr::from_ref(&*site).cast();
        self.unit.retained.push(site);
        self.call_site(run_callback::<F> as *const u8, address, inputs, outputs)
    }

    fn call_site(
        &mut self,
        runner: *const u8,
        site: *const u8,
        inputs: &[clif::Value],
        outputs: usize,
    ) -> Scalars {
        let len = inputs.len() + outputs;
        let words = self.stack_space(len * 8);
        self.store_all(inputs, words);
        let args = [self.context, self.address(site), words, self.word(len.into())];
        let done = self.call_native(runner, &args, Some(types::I8))[0];
        self.unwind_unless(done);
        self.load_words(words, inputs.len()..len)
    }

    pub(super) fn load_words(
        &mut self,
        words: clif::Value,
        range: std::ops::Range<usize>,
    ) -> Scalars {
        range.map(|i| self.b.ins().load(WORD, TRUSTED, words, i as i32 * 8)).collect()
    }

    /// Calls `action` on views of `operands` and on the `extra` words, and gives the word that it returns.
    pub(super) fn call_on<const N: usize, const M: usize>(
        &mut self,
        operands: [&Dense; N],
        extra: [Extent; M],
        action: impl Fn(&mut Context, [View; N], [usize; M]) -> Result<usize> + Send + Sync + 'static,
    ) -> Extent {
        let mut inputs: Scalars =
            operands.into_iter().flat_map(|dense| self.view_words(dense)).collect();
        inputs.extend(extra.map(|extent| self.word(extent)));
        let outputs = self.call(&inputs, 1, move |cx, words| {
            let (views, extra) =
                (std::array::from_fn(|_| words.view()), std::array::from_fn(|_| words.next()));
            words.put(action(cx, views, extra)?);
            Ok(())
        });
        Extent::Dynamic(outputs[0])
    }

    fn view_words(&mut self, dense: &Dense) -> Scalars {
        let (block, data) = self.memory(dense);
        let sizes = [dense.dims.len().into()].into_iter().chain(dense.dims.iter().copied());
        [block, data].into_iter().chain(sizes.map(|size| self.word(size))).collect()
    }

    /// The words in which `repr` crosses to Rust or to another function.
    pub(super) fn words_of(&mut self, repr: &Repr) -> Scalars {
        match repr {
            Repr::Dense(dense) => self.view_words(dense),
            _ => repr.block().into_iter().collect(),
        }
    }

    /// The owned value that crossed in the next of `words`.
    pub(super) fn received(
        &mut self,
        form: &Form,
        words: &mut impl Iterator<Item = clif::Value>,
    ) -> Repr {
        let Form::Dense(layout) = form else { return Self::assemble(form, words) };
        let words: Scalars = words.take(form.width()).collect();
        let dims = words[View::HEADER..].iter().copied().map(Extent::Dynamic).collect();
        let storage = Storage::Memory { block: words[0], data: words[1] };
        Repr::Dense(self.settle(Dense { dtype: layout.dtype, dims, storage }, layout))
    }

    /// Ends the current block with a call of `action`, which gives the error to leave with.
    pub(super) fn fail_with<F>(&mut self, inputs: &[clif::Value], action: F)
    where
        F: Fn(&mut Context, &mut Words) -> Result<()> + Send + Sync + 'static,
    {
        self.call(inputs, 0, action);
        self.b.set_cold_block(self.b.current_block().expect("a block is open"));
        let unwind = self.unwind();
        self.b.ins().jump(unwind, &[]);
    }

    pub(super) fn cold_block(&mut self) -> clif::Block {
        let block = self.b.create_block();
        self.b.set_cold_block(block);
        block
    }

    /// Leaves the function, with the error that is in the context, if `done` is zero.
    pub(super) fn unwind_unless(&mut self, done: clif::Value) {
        let next = self.b.create_block();
        let unwind = self.unwind();
        self.b.ins().brif(done, next, &[], unwind, &[]);
        self.b.switch_to_block(next);
    }

    /// Goes on only if `condition` is not zero. All checks come before an instruction changes or
    /// gives up an operand, since the interpreter repeats the instruction to word the error.
    pub(super) fn require(&mut self, condition: Extent) {
        if matches!(condition, Extent::Fixed(1..)) {
            return;
        }
        let (condition, next) = (self.word(condition), self.b.create_block());
        let known = self.current.on_failure;
        let failure = known.unwrap_or_else(|| self.cold_block());
        self.b.ins().brif(condition, next, &[], failure, &[]);
        if known.is_none() {
            self.current.on_failure = Some(failure);
            self.b.switch_to_block(failure);
            self.explain();
        }
        self.b.switch_to_block(next);
    }

    pub(super) fn require_equal(&mut self, a: &[Extent], b: &[Extent]) {
        for (&a, &b) in a.iter().zip(b) {
            let equal = self.equal(a, b);
            self.require(equal);
        }
    }

    /// Requires `0 <= index < len`.
    pub(super) fn require_below(&mut self, index: Extent, len: Extent) {
        let below = self.holds(index, clif::condcodes::IntCC::UnsignedLessThan, len);
        self.require(below);
    }

    pub(super) fn require_size(&mut self, size: Extent) {
        let valid = self.holds(Extent::ZERO, clif::condcodes::IntCC::SignedLessThanOrEqual, size);
        self.require(valid);
    }
}
