//! The two sides of a loop that [threads may finish](crate::spread): the pause in the ordinary loop,
//! and the function for a run of trips.

use anabranch_ir::{Inst, Op, Prim, Value, While};
use anabranch_plan::{Carry, Reach, Share, Strips, exclusive_carry};
use anabranch_tensor::{DType, Result, bail};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, StackSlotData, StackSlotKind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

use super::dense::{Dense, Repr, Scalars, Storage, TRUSTED};
use super::extent::{AT_MOST, Extent};
use super::{Codegen, WORD};
use crate::form::Form;
use crate::runtime::View;
use crate::spread::{self, ABANDON, Buffer, CARRIES, END, Spread};

/// Trips without a loop or a kernel of their own take some nanoseconds each.
const LEAST_SHORT_TRIPS: i64 = 4096;

/// A loop that may pause for threads to finish it.
pub struct Offer {
    spread: Arc<Spread>,
    strips: Strips,
    /// The counter's first value, and the time then.
    timing: clif::Value,
}

/// What the function for a run of trips must keep to.
#[derive(Default)]
pub struct Confines {
    /// The start and the length of its strips, for each version of a buffer.
    strips: FxHashMap<Value, [Extent; 2]>,
    /// The address of a flag that is set once another run has failed.
    pub abandon: Option<clif::Value>,
}

impl Confines {
    pub fn strip_of(&self, buffer: Value) -> Option<[Extent; 2]> {
        self.strips.get(&buffer).copied()
    }
}

impl Offer {
    pub fn counter(&self) -> usize {
        self.strips.counted.counter.carry
    }
}

impl<'p> Codegen<'p, '_> {
    fn strips(&self, repeat: &While) -> Option<Strips> {
        Strips::of(self.unit.program, repeat, &|value| self.in_registers(value))
    }

    /// The offer, if the loop is a candidate.
    pub(super) fn offer(&mut self, inst: &Inst, repeat: &While) -> Option<Offer> {
        let (source, body) = (self.unit.source.clone()?, &repeat.body);
        (!self.scopes.iter().any(|scope| scope.is_offered)).then_some(())?;
        let strips = self.strips(repeat)?;
        let pushes = body.walk().any(|it| matches!(it.op, Op::Prim(Prim::ListPush, _)));
        let crosses = |&value: &Value| matches!(self.unit.form(value), Form::Dense(layout) if !(layout.is_list && pushes));
        let is_held = |(share, &param): (&Share, &Value)| {
            let is_integer = matches!(share, Share::Independent(Carry::Induction(_) | Carry::Sum));
            crosses(&param) && is_integer == self.in_registers(param)
        };
        let calls = body.walk().any(|it| matches!(it.op, Op::Call(..)));
        let all_cross = body.captures.iter().all(crosses)
            && strips.carries.iter().zip(&body.params).all(is_held);
        (all_cross && !calls).then_some(())?;

        // A kernel in a trip could have had all threads to itself.
        let least = if body.walk().any(|it| self.may_take_long(it)) {
            4 * self.unit.team.threads() as i64
        } else if body.walk().any(|it| matches!(it.op, Op::While(_) | Op::Fused(_))) {
            3
        } else {
            LEAST_SHORT_TRIPS
        };
        let trips = repeat.constant_trips(&self.unit.program.values);
        trips.is_none_or(|trips| trips >= least as u64).then_some(())?;
        let size = body.walk().count();
        let spread = Arc::new(Spread::new(source, inst.results[0], strips.clone(), size, least));
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 16, 3);
        let slot = self.b.create_sized_stack_slot(slot);
        Some(Offer { spread, strips, timing: self.b.ins().stack_addr(WORD, slot, 0) })
    }

    pub(super) fn limit(&mut self, offer: &Offer) -> clif::Value {
        let limit = self.index(offer.strips.counted.limit).expect("a limit is a scalar");
        self.word(limit)
    }

    /// The counter's value at which the ordinary loop pauses, which may be its limit.
    pub(super) fn pause(&mut self, offer: &Offer, inits: &[Repr]) -> clif::Value {
        let (first, limit) = (self.integer_in(&inits[offer.counter()]), self.limit(offer));
        let (many, known) = (self.b.create_block(), self.b.create_block());
        let least = self.b.ins().iadd_imm_s(first, offer.spread.least_trips());
        let least = self.b.ins().smax(least, first);
        let is_few = self.b.ins().icmp(AT_MOST, limit, least);
        self.b.ins().brif(is_few, known, &[limit.into()], many, &[]);
        self.b.switch_to_block(many);
        let args = [self.address(Arc::as_ptr(&offer.spread)), first, limit, offer.timing];
        let pause = self.call_native(spread::begin as *const u8, &args, Some(WORD))[0];
        self.b.ins().jump(known, &[pause.into()]);
        self.b.switch_to_block(known);
        self.b.append_block_param(known, WORD)
    }

    pub(super) fn integer_in(&mut self, carry: &Repr) -> clif::Value {
        let Repr::Dense(dense) = carry else { unreachable!("an integer is dense") };
        self.cast(dense.registers().expect("a scalar")[0], dense.dtype, DType::I64)
    }

    /// Advances `carries`, which are owned, past the trips that the threads make.
    pub(super) fn hand_over(&mut self, offer: &Offer, repeat: &While, carries: &mut [Repr]) {
        let zero = self.word(Extent::ZERO);
        let (mut words, mut views) = (Scalars::from_slice(&[self.limit(offer), zero]), vec![]);
        let (mut widths, mut buffers) = (Scalars::new(), vec![]);
        for (share, carry) in offer.strips.carries.iter().zip(&mut *carries) {
            let Repr::Dense(dense @ Dense { storage: Storage::Memory { .. }, .. }) = carry else {
                words.extend([self.integer_in(carry), zero]);
                continue;
            };
            *dense = self.writable(dense.clone(), &dense.dims);
            words.extend([zero; 2]);
            if let Share::Strip(strip, _) = share {
                let width = strip.width.and_then(|it| self.index(it)).unwrap_or(Extent::ONE);
                widths.push(self.word(width));
                buffers.push((views.len(), dense.dtype, strip.shift));
            }
            views.extend(self.words_of(carry));
        }
        for &capture in &repeat.body.captures {
            let repr = self.repr(capture);
            views.extend(self.words_of(&repr));
        }
        let (spread, count, integers) = (offer.spread.clone(), carries.len(), words.len());
        let inputs = [&[offer.timing][..], &widths, &words, &views].concat();
        let own_words = integers + views.len();
        let outputs = self.call(&inputs, count, move |cx, words| {
            let (timing, widths) = (words.next() as *const [i64; 2], words.take(buffers.len()));
            let own = words.take(own_words);
            let buffer = |(&(at, dtype, shift), &width): (&(usize, DType, i64), &usize)| {
                let view = &own[integers + at..];
                let dims = &view[View::HEADER..][..view[2]];
                let unit_bytes = dims[1..].iter().product::<usize>() * dtype.size();
                Buffer { data: view[1] as _, len: dims[0], unit_bytes, width: width as i64, shift }
            };
            let buffers: SmallVec<[_; 8]> = buffers.iter().zip(&*widths).map(buffer).collect();
            // SAFETY: the words are as `finish` asks, and the carries have just been made writable.
            unsafe { spread.finish(cx, *timing, own, &buffers) };
            own[CARRIES..].iter().step_by(2).take(count).for_each(|&word| words.put(word));
            Ok(())
        });
        for (carry, output) in carries.iter_mut().zip(outputs) {
            if let Repr::Dense(Dense { dtype, storage: Storage::Registers(scalar), .. }) = carry {
                scalar[0] = self.cast(output, DType::I64, *dtype);
            }
        }
    }

    /// The body of the function that makes a run of the trips of `inst`.
    pub(super) fn trips_body(&mut self, inst: &'p Inst, words: clif::Value) -> Result<()> {
        let Op::While(repeat) = &inst.op else { bail!(Internal, "{} is no loop", inst.op.name()) };
        let Some(strips) = self.strips(repeat) else { bail!(Internal, "the loop has no strips") };
        let (unwind, params) = (self.open_scope(1, true), &repeat.body.params);
        let word = |this: &mut Self, at: usize| this.load_words(words, at..at + 1)[0];
        let mut next_view = CARRIES + 2 * params.len();
        let mut borrowed = |this: &mut Self, value: Value| {
            let (layout, at) = (this.layout(value), next_view);
            next_view += View::HEADER + layout.dims.len();
            let dims = this.load_words(words, at + View::HEADER..next_view);
            let storage = Storage::Memory { block: this.context, data: word(this, at + 1) };
            let dims = dims.into_iter().map(Extent::Dynamic).collect();
            this.settle(Dense { dtype: layout.dtype, dims, storage }, &layout)
        };
        let mut inits = vec![];
        for (carry, (share, &param)) in strips.carries.iter().zip(params).enumerate() {
            let pair = [0, 1].map(|half| word(self, CARRIES + 2 * carry + half));
            let joins = match share {
                Share::Independent(Carry::Rows(_)) => vec![repeat.cond.params[carry], param],
                Share::Strip(_, versions) => {
                    let own = pair.map(Extent::Dynamic);
                    self.confines.strips.extend(versions.iter().map(|&it| (it, own)));
                    let is_copied = |value| self.in_registers(value);
                    let buffer = exclusive_carry(self.unit.program, repeat, carry, &is_copied);
                    buffer.map_or(vec![], |it| it.joins)
                }
                Share::Independent(_) => {
                    let dtype = self.layout(param).dtype;
                    let scalar = Scalars::from_elem(self.cast(pair[0], DType::I64, dtype), 1);
                    let (dims, storage) = (SmallVec::new(), Storage::Registers(scalar));
                    inits.push(Repr::Dense(Dense { dtype, dims, storage }));
                    continue;
                }
            };
            let buffer = borrowed(self, param);
            self.note_exclusive(joins, &buffer);
            inits.push(Repr::Dense(buffer));
        }
        for &capture in &repeat.body.captures {
            let dense = borrowed(self, capture);
            self.define_params(&[capture], &[Repr::Dense(dense)]);
        }
        self.confines.abandon = Some(word(self, ABANDON));
        (self.depth, self.current.inst) = (1, Some(inst));
        let end = (strips.counted.counter.carry, word(self, END));
        let results = self.make_trips(inst, repeat, inits, None, super::loops::End::At(end))?;
        for (carry, share) in strips.carries.iter().enumerate() {
            if let Share::Independent(Carry::Sum) = share {
                let sum = self.integer_in(&results[carry]);
                self.b.ins().store(TRUSTED, sum, words, 8 * (CARRIES + 2 * carry) as i32);
            }
        }
        self.leave(true);
        self.b.switch_to_block(unwind);
        self.leave(false);
        Ok(())
    }

    /// The first position and the number of those that the code may use in a version of a buffer.
    pub(super) fn own_part(&mut self, buffer: Value) -> [Extent; 2] {
        self.confines.strip_of(buffer).unwrap_or_else(|| [Extent::ZERO, self.dims(buffer)[0]])
    }

    /// The conditions under which `len` positions from `start` on lie in a part.
    pub(super) fn lies_in(&mut self, [start, len]: [Extent; 2], part: [Extent; 2]) -> [Extent; 2] {
        let [first, room] = part;
        let mut minus = |a: Extent, b: Extent| {
            let (a, b) = (self.word(a), self.word(b));
            Extent::Dynamic(self.b.ins().isub(a, b))
        };
        let offset = minus(start, first);
        let left = minus(room, offset);
        [(offset, room), (len, left)].map(|(a, b)| self.holds(a, IntCC::UnsignedLessThanOrEqual, b))
    }

    /// In a run of trips, gives up if `inst` is about to leave its strips.
    pub(super) fn confine(&mut self, inst: &Inst) {
        if self.confines.strips.is_empty() || self.is_settled(inst) {
            return;
        } else if let Op::Fused(region) = &inst.op {
            return region.insts.iter().for_each(|inner| self.confine(inner));
        }
        let Some((buffer, reach)) = Reach::of(self.unit.program, inst) else { return };
        let Some(&part @ [first, room]) = self.confines.strips.get(&buffer) else { return };
        let start = self.index(reach.start()).expect("a position is in a register");
        let len = match reach {
            Reach::One(_) if self.is_checked(start, room) => return,
            Reach::One(_) => {
                let (index, first) = (self.word(start), self.word(first));
                let offset = Extent::Dynamic(self.b.ins().isub(index, first));
                let is_inside = self.holds(offset, IntCC::UnsignedLessThan, room);
                self.give_up_unless(is_inside);
                let whole = self.dims(buffer)[0];
                return [room, whole].into_iter().for_each(|len| self.note_checked(start, len));
            }
            Reach::Slice(_, len) => self.index(len).expect("a length is in a register"),
            Reach::Update(_, update) => self.dims(update)[0],
        };
        self.lies_in([start, len], part).into_iter().for_each(|it| self.give_up_unless(it));
    }

    /// The error does not matter, since the ordinary loop makes the trip again.
    fn give_up_unless(&mut self, condition: Extent) {
        let condition = self.word(condition);
        self.unwind_unless(condition);
    }
}
