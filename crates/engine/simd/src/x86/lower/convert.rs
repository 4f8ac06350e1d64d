//! Operations that move lanes: changes of type and width, and swaps.

use super::{Lowering, Parts};
use crate::program::{Id, Ty};
use crate::x86::inst::{Class, FRAME_WORK, Form, Inst, Kind, Length, Memory, Reg};
use crate::x86::opcodes::*;

impl Lowering<'_> {
    pub(super) fn convert(&mut self, value: Id, to: Ty) -> Parts {
        let (from, parts) = (self.program.ty(value), self.parts(value));
        let mut converted = Parts::new();
        if from.size() == to.size() {
            converted.extend(parts.iter().map(|&part| self.convert_low(part, from, to)));
        } else if to.is_wide() {
            for part in parts {
                let high = self.high_half(part, from);
                converted.extend([part, high].map(|half| self.convert_low(half, from, to)));
            }
        } else {
            converted.extend(parts.chunks(2).map(|pair| self.narrow(pair[0], pair[1], from, to)));
        }
        converted
    }

    /// Converts as many of the low lanes as fit in a register of the wider type.
    fn convert_low(&mut self, part: Reg, from: Ty, to: Ty) -> Reg {
        let evex = self.function.evex;
        let opcode = match (from, to) {
            (Ty::Mask32, _) if evex => return part,
            (Ty::Mask32, _) | (Ty::I32, Ty::I64) => VPMOVSXDQ,
            (Ty::I32, Ty::F32) => VCVTDQ2PS,
            (Ty::F32, Ty::I32) => VCVTTPS2DQ,
            (Ty::F32, Ty::F64) => VCVTPS2PD,
            (Ty::F64, Ty::F32) => VCVTPD2PS,
            (Ty::I32, Ty::F64) => VCVTDQ2PD,
            (Ty::F64, Ty::I32) => VCVTTPD2DQ,
            _ if !evex => return self.convert_lane_by_lane(part, to),
            (Ty::I64, Ty::F32) => VCVTQQ2PS,
            (Ty::I64, Ty::F64) => VCVTQQ2PD,
            (Ty::F64, Ty::I64) => VCVTTPD2QQ,
            _ => unreachable!("no conversion from {from:?} to {to:?}"),
        };
        self.vector(Inst::vector(opcode).b(part))
    }

    /// AVX2 converts between floats and 64-bit integers only one at a time.
    fn convert_lane_by_lane(&mut self, part: Reg, to: Ty) -> Reg {
        let [source, target] = FRAME_WORK.map(Memory::frame);
        self.store_whole(source, part);
        for lane in 0..self.part_lanes(Ty::I64) {
            let (source, target) = (source.after(8 * lane), target.after(to.size() * lane));
            let low = |opcode| Inst::vector(opcode).length(Length::Low).at(source);
            if to == Ty::I64 {
                let integer = self.define(Class::General, low(VCVTTSD2SI));
                self.push(Inst::new(Kind::Store(8)).a(integer).at(target));
            } else {
                let opcode = if to.is_wide() { VCVTSI2SD } else { VCVTSI2SS };
                let float = self.vector(low(opcode).a(part));
                self.store_first(target, float, to.size());
            }
        }
        self.vector(Inst::vector(VMOVUPS).at(target))
    }

    /// The upper half of a register, moved down.
    pub(super) fn high_half(&mut self, part: Reg, ty: Ty) -> Reg {
        let class = self.class(ty);
        let inst = if class == Class::Mask {
            Inst::vector(KSHIFTRW).length(Length::Vex(false)).form(Form::FromRegister).immediate(8)
        } else if self.function.evex {
            Inst::vector(VSHUFF64X2).a(part).immediate(0xEE)
        } else {
            Inst::vector(VPERMQ).immediate(0xEE)
        };
        self.define(class, inst.b(part))
    }

    fn narrow(&mut self, low: Reg, high: Reg, from: Ty, to: Ty) -> Reg {
        if self.class(to) == Class::Mask {
            let inst = Inst::vector(KUNPCKBW).length(Length::Vex(true)).form(Form::FromRegister);
            return self.define(Class::Mask, inst.a(high).b(low));
        }
        if from.is_float() || to.is_float() {
            let [low, high] = [low, high].map(|part| self.convert_low(part, from, to));
            let insert = if self.function.evex { VINSERTF64X4 } else { VINSERTF128 };
            return self.vector(Inst::vector(insert).a(low).b(high).immediate(1));
        }
        // Each 128 bits get the low words of two lanes of `low`, then of two lanes of `high`.
        let mixed = self.vector(Inst::vector(VSHUFPS).a(low).b(high).immediate(0x88));
        let half = self.part_lanes(from);
        self.permute(mixed, |lane| lane % half / 2 * 4 + lane % 2 + lane / half * 2)
    }

    /// Gives each 32-bit word the one that `source` names.
    pub(super) fn permute(&mut self, part: Reg, source: impl Fn(usize) -> usize) -> Reg {
        let sources = self.constant(Ty::I32, |word| source(word) as i64);
        self.vector(Inst::vector(VPERMD).a(sources).b(part))
    }

    pub(super) fn swap(&mut self, value: Id, distance: usize) -> Parts {
        let (ty, parts) = (self.program.ty(value), self.parts(value));
        let (registers, words) = (distance / self.part_lanes(ty), distance * ty.size() / 4);
        let shuffle = |order, part| Inst::vector(VPSHUFD).b(part).immediate(order);
        (0..parts.len())
            .map(|part| match words {
                _ if registers > 0 => parts[part ^ registers],
                1 => self.vector(shuffle(0b10_11_00_01, parts[part])),
                2 => self.vector(shuffle(0b01_00_11_10, parts[part])),
                _ => self.permute(parts[part], |word| word ^ words),
            })
            .collect()
    }
}
