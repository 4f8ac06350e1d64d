//! Operations that move lanes: changes of type and width, swaps and shuffles.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self as clif, ConstantData, InstBuilder, types};

use super::{Lowering, Parts, REGISTER_BYTES, part_lanes, register_type};
use crate::program::{Id, Shuffle, Ty};

impl Lowering<'_> {
    /// Gives each group of `size` bytes the one that `source` names, counting through both registers.
    pub(super) fn pick(
        &mut self,
        pair: [clif::Value; 2],
        size: usize,
        source: impl Fn(usize) -> usize,
    ) -> clif::Value {
        let ty = self.b.func.dfg.value_type(pair[0]);
        let order =
            (0..REGISTER_BYTES).map(|byte| (source(byte / size) * size + byte % size) as u8);
        let order = self.b.func.dfg.immediates.push(ConstantData::from_iter(order));
        let [a, b] = pair.map(|it| self.bitcast(it, types::I8X16));
        let picked = self.b.ins().shuffle(a, b, order);
        self.bitcast(picked, ty)
    }

    pub(super) fn swap(&mut self, value: Id, distance: usize) -> Parts {
        let (ty, parts) = (self.program.ty(value), self.parts(value));
        let swapped = |part: usize| match distance / part_lanes(ty) {
            0 => self.pick([parts[part]; 2], ty.size(), |lane| lane ^ distance),
            registers => parts[part ^ registers],
        };
        (0..parts.len()).map(swapped).collect()
    }

    pub(super) fn shuffle(&mut self, shuffle: Shuffle, a: Id, b: Id) -> Parts {
        let (ty, a, b) = (self.program.ty(a), self.parts(a), self.parts(b));
        let (lanes, both) = (part_lanes(ty), [&a[..], &b[..]].concat());
        let shuffled = |part: usize| match shuffle {
            Shuffle::Unzip { odd } => {
                let pair = [both[2 * part], both[2 * part + 1]];
                self.pick(pair, ty.size(), |lane| 2 * lane + usize::from(odd))
            }
            Shuffle::Zip { high } => {
                let part = part + usize::from(high) * a.len();
                let source = |lane: usize| lane % 2 * lanes + part % 2 * lanes / 2 + lane / 2;
                self.pick([a[part / 2], b[part / 2]], ty.size(), source)
            }
        };
        (0..a.len()).map(shuffled).collect()
    }

    pub(super) fn convert(&mut self, value: Id, to: Ty) -> Parts {
        let (from, parts) = (self.program.ty(value), self.parts(value));
        let mut converted = Parts::new();
        if from.size() == to.size() {
            converted.extend(parts.iter().map(|&part| self.convert_low(part, from, to)));
        } else if to.is_wide() {
            for part in parts {
                let high = self.pick([part; 2], 4, |lane| lane | 2);
                converted.extend([part, high].map(|half| self.convert_low(half, from, to)));
            }
        } else {
            converted.extend(parts.chunks(2).map(|pair| self.narrow([pair[0], pair[1]], from, to)));
        }
        converted
    }

    fn narrow(&mut self, pair: [clif::Value; 2], from: Ty, to: Ty) -> clif::Value {
        if !from.is_float() && !to.is_float() {
            let pair = pair.map(|it| self.bitcast(it, register_type(to)));
            return self.pick(pair, 4, |lane| 2 * lane);
        }
        let halves = pair.map(|it| self.convert_low(it, from, to));
        self.pick(halves, 8, |half| 2 * half)
    }

    /// Converts as many of the low lanes as fit in a register of the wider type.
    fn convert_low(&mut self, x: clif::Value, from: Ty, to: Ty) -> clif::Value {
        let lane = register_type(to).lane_type();
        match (from, to) {
            (Ty::Mask32, _) | (Ty::I32, Ty::I64) => self.b.ins().swiden_low(x),
            (Ty::F32, Ty::F64) => self.b.ins().fvpromote_low(x),
            (Ty::F64, Ty::F32) => self.b.ins().fvdemote(x),
            (Ty::I32, Ty::F32) => self.b.ins().fcvt_from_sint(types::F32X4, x),
            (Ty::I32, Ty::F64) => {
                let wide = self.b.ins().swiden_low(x);
                self.b.ins().fcvt_from_sint(types::F64X2, wide)
            }
            (Ty::I64, _) => {
                self.lane_by_lane(to, &[x], |it, x| it.b.ins().fcvt_from_sint(lane, x[0]))
            }
            (Ty::F32, _) => {
                let x = self.or_least(x, from, to);
                self.b.ins().fcvt_to_sint_sat(types::I32X4, x)
            }
            (_, Ty::I32) => {
                let (x, zeros) = (self.or_least(x, from, to), self.constant(Ty::I64, |_| 0));
                let wide = self.b.ins().fcvt_to_sint_sat(types::I64X2, x);
                self.b.ins().snarrow(wide, zeros)
            }
            _ => {
                let x = self.or_least(x, from, to);
                self.lane_by_lane(to, &[x], |it, x| it.b.ins().fcvt_to_sint_sat(lane, x[0]))
            }
        }
    }

    /// Floats, with the least integer of type `to` for those that are too great for it, or NaN.
    fn or_least(&mut self, x: clif::Value, from: Ty, to: Ty) -> clif::Value {
        let limit = 2f64.powi(8 * to.size() as i32 - 1);
        let bits =
            |x: f64| if from.is_wide() { x.to_bits() as i64 } else { (x as f32).to_bits().into() };
        let [limit, least] = [limit, -limit].map(|it| self.constant(from, |_| bits(it)));
        let fits = self.b.ins().fcmp(FloatCC::LessThan, x, limit);
        self.select(fits, x, least)
    }
}
