//! Who holds each reference: binding values, moving and releasing them, and changing their form.

use std::mem::offset_of;

use anabranch_ir::{Datum, Region, Value, deeper};
use anabranch_plan::Liveness;
use anabranch_tensor::Result;
use cranelift_codegen::ir::{self as clif, InstBuilder};

use super::dense::{Dense, Repr, Scalars, Storage, TRUSTED};
use super::extent::Extent;
use super::packed::register_type;
use super::{Binding, Codegen, Current, WORD};
use crate::form::Form;
use crate::runtime::{self, Block};

impl<'p> Codegen<'p, '_> {
    /// Translates `region`, whose parameters are bound, and gives its results, owned and in `forms`.
    /// The region takes over the references of `inherited`.
    pub(super) fn region(
        &mut self,
        region: &'p Region,
        inherited: &[Value],
        forms: &[Form],
    ) -> Result<Vec<Repr>> {
        let outer = std::mem::take(&mut self.current);
        self.depth += 1;
        let checked = self.checked.len();
        let liveness = Liveness::of(region);
        for &value in inherited {
            let depth = self.depth;
            let binding = self.binding(value);
            binding.owner = binding.repr.block().map(|_| depth);
            if !liveness.needs(value) {
                self.release(value);
            }
        }
        for (inst, dying) in region.insts.iter().zip(liveness.dying) {
            self.current = Current { inst: Some(inst), dying, ..Current::default() };
            self.scratch.recycle();
            deeper(|| self.inst(inst))?;
            std::mem::take(&mut self.current.dying)
                .into_iter()
                .for_each(|value| self.release(value));
        }
        self.current = Current { inst: outer.inst, ..Current::default() };
        let results = self.take_all(&region.results, forms, |_| true);
        self.depth -= 1;
        self.checked.truncate(checked);
        self.current = outer;
        Ok(results)
    }

    fn binding(&mut self, value: Value) -> &mut Binding {
        self.unit.bindings[value.index()].as_mut().expect("a value is defined before it is used")
    }

    /// Binds a value of the current region, which owns the reference in `repr`.
    pub(super) fn define(&mut self, value: Value, repr: Repr) {
        let (owner, repr) = (repr.block().map(|_| self.depth), self.unpacked(repr));
        self.unit.bindings[value.index()] = Some(Binding { repr, depth: self.depth, owner });
    }

    /// Binds the parameters of a region that is about to be translated, as borrowed.
    pub(super) fn define_params(&mut self, params: &[Value], reprs: &[Repr]) {
        for (param, repr) in params.iter().zip(reprs) {
            let repr = self.unpacked(repr.clone());
            self.unit.bindings[param.index()] =
                Some(Binding { repr, depth: self.depth + 1, owner: None });
        }
    }

    /// Gives `result` the elements of `view`, which lie within those of `source`.
    pub(super) fn define_view(&mut self, result: Value, source: Value, view: Dense) -> Option<()> {
        let layout = self.layout(result);
        let Storage::Memory { block, data } = view.storage else {
            return self.define_dense(result, view);
        };
        if layout.registers().is_some() {
            return self.define_dense(
                result,
                Dense { storage: Storage::Memory { block: self.context, data }, ..view },
            );
        }
        // What this region does not own outlives it, and so needs no further reference.
        let owned = self.owns(source);
        if owned && !self.give_up(source, self.is_last_use(source)) {
            self.retain(block);
        }
        self.define_dense(result, view);
        self.binding(result).owner = owned.then_some(self.depth);
        Some(())
    }

    pub(super) fn owns(&self, value: Value) -> bool {
        self.unit.bindings[value.index()]
            .as_ref()
            .is_some_and(|binding| binding.owner == Some(self.depth))
    }

    /// The depth of the region that defines `value`; constants are outside all.
    pub(super) fn depth_of(&self, value: Value) -> usize {
        self.unit.bindings[value.index()].as_ref().map_or(0, |binding| binding.depth)
    }

    /// Whether the current instruction uses `value` just once, and nothing does afterwards.
    pub(super) fn is_last_use(&self, value: Value) -> bool {
        let once =
            |inst: &anabranch_ir::Inst| inst.op.uses().filter(|&used| used == value).count() == 1;
        self.owns(value)
            && self.current.dying.contains(&value)
            && self.current.inst.is_some_and(once)
    }

    /// Hands this region's reference to `value` to the caller, if it has one and `may` holds.
    pub(super) fn give_up(&mut self, value: Value, may: bool) -> bool {
        let moves = may && self.owns(value);
        if moves {
            self.binding(value).owner = None;
        }
        moves
    }

    /// Borrows a value that is not a boxed constant.
    pub(super) fn repr(&mut self, value: Value) -> Repr {
        match self.unit.program.constant(value) {
            Some(_) => Repr::Dense(self.dense(value)),
            None => self.binding(value).repr.clone(),
        }
    }

    /// A reference to `value`: this region's own if `may_move`, and otherwise a new one.
    fn take(&mut self, value: Value, may_move: bool) -> Repr {
        if let (Some(tensor), Form::Boxed) =
            (self.unit.program.constant(value), self.unit.form(value))
        {
            let datum = Datum::from(tensor.clone());
            let words =
                self.call(&[], 1, move |cx, words| Form::Boxed.encode(cx, datum.clone(), words));
            return Repr::Boxed(words[0]);
        }
        let repr = self.repr(value);
        if let Some(block) = repr.block().filter(|_| !self.give_up(value, may_move)) {
            self.retain(block);
        }
        repr
    }

    /// A reference to an operand of the current instruction, in `form`.
    pub(super) fn take_as(&mut self, value: Value, form: &Form) -> Repr {
        let repr = self.take(value, self.is_last_use(value));
        self.convert(repr, &self.unit.form(value), form)
    }

    /// A reference to a dense operand of the current instruction.
    pub(super) fn take_dense(&mut self, value: Value) -> Dense {
        let Repr::Dense(dense) = self.take(value, self.is_last_use(value)) else {
            unreachable!("{value:?} is not dense")
        };
        dense
    }

    pub(super) fn take_all(
        &mut self,
        values: &[Value],
        forms: &[Form],
        may_move: impl Fn(Value) -> bool,
    ) -> Vec<Repr> {
        // Converting may release a block, so every reference is taken first.
        let taken: Vec<_> = values.iter().map(|&value| self.take(value, may_move(value))).collect();
        let converted = |((repr, &value), form)| self.convert(repr, &self.unit.form(value), form);
        taken.into_iter().zip(values).zip(forms).map(converted).collect()
    }

    fn release(&mut self, value: Value) {
        if self.give_up(value, true)
            && let Some(block) = self.binding(value).repr.block()
        {
            self.release_block(block);
        }
    }

    pub(super) fn retain(&mut self, block: clif::Value) {
        if block != self.context {
            let refs = self.b.ins().load(WORD, TRUSTED, block, offset_of!(Block, refs) as i32);
            let refs = self.b.ins().iadd_imm_s(refs, 1);
            self.b.ins().store(TRUSTED, refs, block, offset_of!(Block, refs) as i32);
        }
    }

    pub(super) fn release_block(&mut self, block: clif::Value) {
        if block != self.context {
            self.call_native(runtime::release as *const u8, &[self.context, block], None);
        }
    }

    /// Changes how an owned value is held, to a form that admits it.
    pub(super) fn convert(&mut self, repr: Repr, from: &Form, to: &Form) -> Repr {
        match (repr, from, to) {
            (_, _, Form::Never) => Repr::Never,
            (Repr::Never, ..) => {
                let zeros: Scalars = Self::scalar_types(to)
                    .into_iter()
                    .map(|ty| self.scalar_from_bits(ty, 0))
                    .collect();
                self.unpacked(Self::assemble(to, &mut zeros.into_iter()))
            }
            (repr @ Repr::Boxed(_), _, Form::Boxed) => repr,
            (Repr::Dense(dense), Form::Dense(old), Form::Dense(new))
                if old.dtype == new.dtype && old.dims.len() == new.dims.len() =>
            {
                Repr::Dense(self.settle(dense, new))
            }
            (repr, ..) => {
                let (inputs, forms) = (self.words_of(&repr), (from.clone(), to.clone()));
                let outputs = self.call(&inputs, to.width(), move |cx, words| {
                    // SAFETY: the words are those of a live value in that form.
                    let datum = unsafe { forms.0.decode(words)? };
                    let datum = if forms.0 == Form::Boxed { datum } else { datum.detached()? };
                    forms.1.encode(cx, datum, words)
                });
                repr.block().into_iter().for_each(|block| self.release_block(block));
                self.received(to, &mut outputs.into_iter())
            }
        }
    }

    /// The types of the Cranelift values that carry a value in `form` from one block to another.
    pub(super) fn scalar_types(form: &Form) -> Vec<clif::Type> {
        match form {
            Form::Never => vec![],
            Form::Boxed => vec![WORD],
            Form::Dense(layout) => match layout.registers() {
                Some(count) => {
                    let ty = register_type(layout.dtype, count);
                    vec![ty; count / ty.lane_count() as usize]
                }
                None => vec![WORD; 2 + layout.dims.iter().filter(|dim| dim.is_none()).count()],
            },
        }
    }

    /// The Cranelift values that carry `repr`, which is held as `form` says.
    pub(super) fn disassemble(&mut self, repr: &Repr, form: &Form) -> Scalars {
        match (repr, form) {
            (Repr::Dense(dense), Form::Dense(layout)) => match &dense.storage {
                Storage::Registers(scalars) => {
                    self.pack(scalars, register_type(dense.dtype, scalars.len()))
                }
                Storage::Memory { block, data } => {
                    let dynamic =
                        dense.dims.iter().zip(&layout.dims).filter(|(_, known)| known.is_none());
                    [*block, *data]
                        .into_iter()
                        .chain(dynamic.map(|(&dim, _)| self.word(dim)))
                        .collect()
                }
            },
            _ => repr.block().into_iter().collect(),
        }
    }

    /// The inverse of [`disassemble`](Self::disassemble).
    pub(super) fn assemble(form: &Form, scalars: &mut impl Iterator<Item = clif::Value>) -> Repr {
        let mut next = || scalars.next().expect("enough values for the form");
        match form {
            Form::Never => Repr::Never,
            Form::Boxed => Repr::Boxed(next()),
            Form::Dense(layout) => {
                let storage = match layout.registers() {
                    Some(_) => Storage::Registers(
                        Self::scalar_types(form).iter().map(|_| next()).collect(),
                    ),
                    None => Storage::Memory { block: next(), data: next() },
                };
                let dims = layout
                    .dims
                    .iter()
                    .map(|dim| dim.map_or_else(|| Extent::Dynamic(next()), Extent::from));
                Repr::Dense(Dense { dtype: layout.dtype, dims: dims.collect(), storage })
            }
        }
    }
}
