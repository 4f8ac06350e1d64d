//! A second version of a loop, without the checks that [guards before it](Ranges) settle.
//!
//! If a guard fails, the ordinary version runs, so an error still comes on its own trip.

use anabranch_ir::{Binary, Inst, Op, Prim, Value, While};
use anabranch_plan::{Bound, Ranges};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData};
use rustc_hash::FxHashMap;

use super::Codegen;
use super::dense::{Repr, Scalars};
use super::extent::Extent::{self, Dynamic, Fixed};

/// Fewer trips cost less than their guards.
const MIN_TRIPS: i64 = 4;
/// This version does not look at the flag that stops a run, so it must end soon.
const MAX_TRIPS: i64 = 1 << 24;
/// An index that moves by less than this cannot wrap around in so many trips.
const MAX_STRIDE: i64 = 1 << 36;

/// An index on the first trip, and what each trip adds to it.
type Line = [Extent; 2];

impl Codegen<'_, '_> {
    /// Goes to `otherwise` unless all trips from the carries `inits` on are within their ranges.
    pub(super) fn guard_trips(
        &mut self,
        repeat: &While,
        ranges: &Ranges,
        inits: &[Repr],
        end: Option<clif::Value>,
        otherwise: clif::Block,
    ) {
        let (params, counter) = (&repeat.body.params, ranges.counted.counter);
        let limit = end.map_or_else(|| self.outer_index(ranges.counted.limit), Dynamic);
        let first = self.first_value(&inits[counter.carry]);
        let [low, high] = if counter.step > 0 { [first, limit] } else { [limit, first] };
        let trips = self.wrapping(Binary::Sub, high, low);
        // If the difference has wrapped into this range, the loop makes no trip.
        self.guard_within(trips, [MIN_TRIPS, MAX_TRIPS], otherwise);
        let steps = self.wrapping(Binary::Sub, trips, Extent::ONE);

        let mut lines = FxHashMap::default();
        for it in repeat.inductions(&self.unit.program.values) {
            let first = self.first_value(&inits[it.carry]);
            lines.insert(params[it.carry], [first, Fixed(it.step)]);
        }
        for &(result, op, operands) in &ranges.formulas {
            let [x, y] = operands.map(|it| self.line(&lines, it));
            let stride = match op {
                Binary::Mul if x[1] == Extent::ZERO => self.wrapping(op, x[0], y[1]),
                Binary::Mul => self.wrapping(op, x[1], y[0]),
                _ => self.wrapping(op, x[1], y[1]),
            };
            lines.insert(result, [self.wrapping(op, x[0], y[0]), stride]);
        }
        for &(index, bound) in &ranges.guards {
            let [first, stride] = self.line(&lines, index);
            let [start, len] = self.allowed(bound, params, inits, otherwise);
            self.guard_within(stride, [-MAX_STRIDE, MAX_STRIDE], otherwise);
            let first = self.wrapping(Binary::Sub, first, start);
            let span = self.wrapping(Binary::Mul, stride, steps);
            let last = self.wrapping(Binary::Add, first, span);
            let rises_from_zero = first == Extent::ZERO && stride == Extent::ONE;
            if last != first && !rises_from_zero {
                self.guard_below(first, len, otherwise);
            }
            self.guard_below(last, len, otherwise);
        }
        for &flag in &ranges.flags {
            let flag = Dynamic(self.scalar(flag));
            self.guard(flag, otherwise);
        }
    }

    pub(super) fn is_settled(&self, inst: &Inst) -> bool {
        self.settled.contains(&std::ptr::from_ref(inst))
    }

    /// Translates `inst` if the guards leave nothing of it to do.
    pub(super) fn skip_settled(&mut self, inst: &Inst) -> Option<()> {
        self.is_settled(inst).then_some(())?;
        match &inst.op {
            Op::Prim(Prim::Select, args) => {
                let plain = Scalars::from_elem(self.scalar(args[2]), 1);
                self.define_scalars(inst.results[0], plain)
            }
            Op::Case(_) => Some(()),
            _ => None,
        }
    }

    fn first_value(&mut self, counter: &Repr) -> Extent {
        let first = self.integer_in(counter);
        match self.definition(first) {
            Some(InstructionData::UnaryImm { imm, .. }) => Fixed(imm.bits()),
            _ => Dynamic(first),
        }
    }

    fn outer_index(&mut self, value: Value) -> Extent {
        self.index(value).expect("an index is a scalar")
    }

    fn line(&mut self, lines: &FxHashMap<Value, Line>, value: Value) -> Line {
        lines.get(&value).copied().unwrap_or_else(|| [self.outer_index(value), Extent::ZERO])
    }

    /// The first index that `bound` allows, and their number, which is not negative.
    fn allowed(
        &mut self,
        bound: Bound,
        params: &[Value],
        inits: &[Repr],
        otherwise: clif::Block,
    ) -> [Extent; 2] {
        let len = match bound {
            Bound::None => Fixed(i64::MAX),
            Bound::Size(size) => {
                let size = self.outer_index(size);
                self.guard_within(size, [0, i64::MAX], otherwise);
                size
            }
            Bound::Length(vector) if let Some(strip) = self.confines.strip_of(vector) => {
                return strip;
            }
            Bound::Length(vector) => match params.iter().position(|&it| it == vector) {
                Some(carry) => match &self.with_exclusive(params, inits.into())[carry] {
                    Repr::Dense(dense) => dense.dims[0],
                    _ => Extent::ZERO,
                },
                None => match self.repr(vector) {
                    Repr::Dense(dense) => dense.dims[0],
                    _ => Extent::ZERO,
                },
            },
        };
        [Extent::ZERO, len]
    }

    /// As the program's integers, where sizes would saturate.
    fn wrapping(&mut self, op: Binary, x: Extent, y: Extent) -> Extent {
        match (op, x, y) {
            (Binary::Add, Fixed(x), Fixed(y)) => Fixed(x.wrapping_add(y)),
            (Binary::Add, ..) => self.plus(x, y),
            (Binary::Mul, Fixed(x), Fixed(y)) => Fixed(x.wrapping_mul(y)),
            (Binary::Mul, ..) => self.times(x, y),
            (_, _, Fixed(y)) => self.wrapping(Binary::Add, x, Fixed(y.wrapping_neg())),
            (_, _, Dynamic(y)) => {
                let x = self.word(x);
                Dynamic(self.b.ins().isub(x, y))
            }
        }
    }

    fn guard_within(&mut self, x: Extent, [least, most]: [i64; 2], otherwise: clif::Block) {
        let past_least = self.wrapping(Binary::Sub, x, Fixed(least));
        self.guard_below(past_least, Fixed(most - least), otherwise);
    }

    fn guard_below(&mut self, x: Extent, len: Extent, otherwise: clif::Block) {
        let is_below = self.holds(x, IntCC::UnsignedLessThan, len);
        self.guard(is_below, otherwise);
    }

    fn guard(&mut self, condition: Extent, otherwise: clif::Block) {
        if condition != Extent::ONE {
            let (condition, next) = (self.word(condition), self.b.create_block());
            self.fall_through_if(condition, [next, otherwise], &[]);
            self.b.switch_to_block(next);
        }
    }
}
