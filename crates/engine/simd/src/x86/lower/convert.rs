//! Operations that move lanes: changes of type and width, swaps and shuffles.

use super::{Lowering, Parts};
use crate::program::{Id, Shuffle, Ty, Unary};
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
        self.unzip([low, high], Ty::I32, false)
    }

    /// Every other lane of two registers.
    fn unzip(&mut self, [low, high]: [Reg; 2], ty: Ty, odd: bool) -> Reg {
        // Each 128 bits get two words of `low`, then two of `high`.
        let words = [[0x88, 0xDD], [0x44, 0xEE]][usize::from(ty.is_wide())][usize::from(odd)];
        let mixed = self.vector(Inst::vector(VSHUFPS).a(low).b(high).immediate(words));
        let half = self.part_lanes(Ty::I64);
        self.permute(mixed, |word| word % half / 2 * 4 + word % 2 + word / half * 2)
    }

    pub(super) fn shuffle(&mut self, shuffle: Shuffle, a: Id, b: Id) -> Parts {
        let (ty, a, b) = (self.program.ty(a), self.parts(a), self.parts(b));
        let half = self.part_lanes(Ty::I64);
        match shuffle {
            Shuffle::Unzip { odd } => [&a[..], &b[..]]
                .concat()
                .chunks(2)
                .map(|it| self.unzip([it[0], it[1]], ty, odd))
                .collect(),
            Shuffle::Zip { high } => {
                let mut parts = Parts::new();
                for pair in a.iter().zip(&b) {
                    // Each 128 bits get two words of the low half, then two of the high half.
                    let spread = |word: usize| word / 4 * 2 + word % 2 + word / 2 % 2 * half;
                    let [a, b] = [*pair.0, *pair.1].map(|it| self.permute(it, spread));
                    let unpack =
                        |opcode: Opcode| Inst::vector(opcode.sized(ty.is_wide())).a(a).b(b);
                    parts.extend([VUNPCKLPS, VUNPCKHPS].map(|it| self.vector(unpack(it))));
                }
                parts[usize::from(high) * a.len()..][..a.len()].into()
            }
        }
    }

    /// The low `size` bytes of each 32-bit lane, next to each other.
    pub(super) fn pack(&mut self, part: Reg, size: usize) -> Reg {
        if self.function.evex {
            let opcode = if size == 1 { VPMOVDB } else { VPMOVDW };
            return self.vector(Inst::vector(opcode).form(Form::Store).b(part));
        }
        let bytes = if size == 1 { [0x0C08_0400; 2] } else { [0x0504_0100, 0x0D0C_0908] };
        let bytes = self.constant(Ty::I32, |word| bytes[word % 2]);
        let halves = self.vector(Inst::vector(VPSHUFB).a(part).b(bytes));
        self.permute(halves, |word| word / size % 2 * 4 + word % size)
    }

    pub(super) fn half(&mut self, op: Unary, part: Reg) -> Reg {
        let packed = match op {
            Unary::FromHalf => self.pack(part, 2),
            _ => self.vector(Inst::vector(VCVTPS2PH).form(Form::Store).immediate(0).b(part)),
        };
        self.vector(Inst::vector(if op == Unary::ToHalf { VPMOVZXWD } else { VCVTPH2PS }).b(packed))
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
