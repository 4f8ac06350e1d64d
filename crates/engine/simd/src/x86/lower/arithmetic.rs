//! Lane-wise operations on one register, with sequences for what AVX2 lacks on 64-bit integers.

use super::Lowering;
use crate::program::{Binary, Comparison, Op, Ty, Unary};
use crate::x86::inst::{Class, FRAME_WORK, Form, Inst, Kind, Length, Memory, Reg};
use crate::x86::opcodes::*;

impl Lowering<'_> {
    pub(super) fn arithmetic(&mut self, op: Op, ty: Ty, part: usize) -> Reg {
        let of = |id| self.part(id, part);
        let wide = ty.is_wide();
        match op {
            Op::Unary(op, a) => {
                // Bit 3 of the rounding mode silences the precision exception.
                let round = |mode: u8| {
                    Inst::vector(if wide { VROUNDPD } else { VROUNDPS }).immediate(8 | mode)
                };
                let inst = match op {
                    Unary::Sqrt => Inst::vector(VSQRTPS.sized(wide)),
                    Unary::Round => round(0),
                    Unary::Floor => round(1),
                    Unary::Ceil => round(2),
                    Unary::FromHalf | Unary::ToHalf | Unary::AsHalf => return self.half(op, of(a)),
                };
                self.vector(inst.b(of(a)))
            }
            Op::Binary(Binary::ShiftRight, a, b) if wide && !self.function.evex => {
                self.shift_right_wide(of(a), of(b), self.program.constant(b))
            }
            Op::Binary(op, a, b) => self.binary(op, ty, of(a), of(b)),
            Op::Fma(fused, a, b, c) => {
                self.vector(Inst::new(Kind::Fma { fused, wide }).a(of(a)).b(of(b)).c(of(c)))
            }
            Op::Compare(op, a, b) => self.compare(op, self.program.ty(a), of(a), of(b)),
            Op::Select(mask, yes, no) => self.select(ty, of(mask), of(yes), of(no)),
            _ => unreachable!("{op:?} is not arithmetic"),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, ty: Ty, a: Reg, b: Reg) -> Reg {
        use Binary::*;
        let (wide, float) = (ty.is_wide(), ty.is_float());
        if self.class(ty) == Class::Mask {
            let opcode = match op {
                And => KAND,
                Or => KOR,
                Xor => KXOR,
                AndNot => KANDN,
                _ => unreachable!("masks have no {op:?}"),
            };
            let inst = Inst::vector(opcode).length(Length::Vex(true)).form(Form::FromRegister);
            return self.define(Class::Mask, inst.a(a).b(b));
        }
        let emulated = ty == Ty::I64 && !self.function.evex;
        let either = |of_floats, of_integers| if float { of_floats } else { of_integers };
        let opcode = match op {
            Mul if emulated => return self.multiply_wide(a, b),
            Min | Max if emulated => {
                let less = self.compare(Comparison::Lt, ty, a, b);
                let (yes, no) = if op == Min { (a, b) } else { (b, a) };
                return self.select(ty, less, yes, no);
            }
            Div if !float => return self.divide_wide(a, b),
            Add => either(VADDPS, if wide { VPADDQ } else { VPADDD }),
            Sub => either(VSUBPS, if wide { VPSUBQ } else { VPSUBD }),
            Mul => either(VMULPS, VPMULLD),
            Div => VDIVPS,
            Min => either(VMINPS, VPMINSD),
            Max => either(VMAXPS, VPMAXSD),
            And => either(VANDPS, VPAND),
            Or => either(VORPS, VPOR),
            Xor => either(VXORPS, VPXOR),
            AndNot => either(VANDNPS, VPANDN),
            ShiftLeft => VPSLLVD,
            ShiftRightLogical => VPSRLVD,
            ShiftRight => VPSRAVD,
        };
        let commutes = matches!(op, Add | Mul | And | Or | Xor);
        let form = if commutes { Form::Commutative } else { Form::Plain };
        self.vector(Inst::vector(opcode.sized(wide)).form(form).a(a).b(b))
    }

    pub(super) fn compare(&mut self, comparison: Comparison, ty: Ty, a: Reg, b: Reg) -> Reg {
        let wide = ty.is_wide();
        if ty.is_float() || self.function.evex {
            let predicate = match comparison {
                Comparison::Eq => 0,
                Comparison::Lt => 1,
                Comparison::Le => 2,
                Comparison::Ne => 4,
            };
            let opcode = if ty.is_float() { VCMPPS } else { VPCMPD };
            let inst = Inst::vector(opcode.sized(wide)).immediate(predicate);
            return self.define(self.class(ty.mask()), inst.a(a).b(b));
        }
        let equal = Inst::vector(if wide { VPCMPEQQ } else { VPCMPEQD }).form(Form::Commutative);
        let greater = Inst::vector(if wide { VPCMPGTQ } else { VPCMPGTD });
        let opposite = match comparison {
            Comparison::Eq => return self.vector(equal.a(a).b(b)),
            Comparison::Lt => return self.vector(greater.a(b).b(a)),
            Comparison::Ne => self.vector(equal.a(a).b(b)),
            Comparison::Le => self.vector(greater.a(a).b(b)),
        };
        let ones = self.constant(ty, |_| -1);
        self.binary(Binary::Xor, ty, opposite, ones)
    }

    fn select(&mut self, ty: Ty, mask: Reg, yes: Reg, no: Reg) -> Reg {
        let opcode = if self.function.evex { VBLENDMPS.sized(ty.is_wide()) } else { VBLENDVPS };
        self.vector(Inst::vector(opcode).a(no).b(yes).c(mask))
    }

    /// The low 64 bits of a product, from three products of halves.
    fn multiply_wide(&mut self, a: Reg, b: Reg) -> Reg {
        let half = self.constant(Ty::I64, |_| 32);
        let [a_high, b_high] =
            [a, b].map(|it| self.binary(Binary::ShiftRightLogical, Ty::I64, it, half));
        let [low, left, right] = [(a, b), (a_high, b), (a, b_high)]
            .map(|(a, b)| self.vector(Inst::vector(VPMULUDQ).form(Form::Commutative).a(a).b(b)));
        let cross = self.binary(Binary::Add, Ty::I64, left, right);
        let cross = self.binary(Binary::ShiftLeft, Ty::I64, cross, half);
        self.binary(Binary::Add, Ty::I64, low, cross)
    }

    /// Shifts zeros in, then extends the sign from where it has landed.
    fn shift_right_wide(&mut self, a: Reg, count: Reg, known: Option<i64>) -> Reg {
        let sign = self.constant(Ty::I64, |_| (1u64 << 63 >> known.unwrap_or(0)) as i64);
        let sign = match known {
            Some(_) => sign,
            None => self.binary(Binary::ShiftRightLogical, Ty::I64, sign, count),
        };
        let shifted = self.binary(Binary::ShiftRightLogical, Ty::I64, a, count);
        let flipped = self.binary(Binary::Xor, Ty::I64, shifted, sign);
        self.binary(Binary::Sub, Ty::I64, flipped, sign)
    }

    pub(super) fn call(&mut self, function: u32, a: Reg, b: Reg) -> Reg {
        let work = self.store_work(a, b);
        let function = std::ptr::from_ref(&self.functions[function as usize]);
        self.push(Inst::new(Kind::Call(function as usize)));
        self.vector(Inst::vector(VMOVUPS).at(work[0]))
    }

    fn store_work(&mut self, a: Reg, b: Reg) -> [Memory; 2] {
        let work = FRAME_WORK.map(Memory::frame);
        self.store_whole(work[0], a);
        self.store_whole(work[1], b);
        work
    }

    fn divide_wide(&mut self, a: Reg, b: Reg) -> Reg {
        let work = self.store_work(a, b);
        for lane in 0..self.part_lanes(Ty::I64) {
            let at = work.map(|it| it.after(8 * lane));
            let [a, b] = at.map(|it| self.define(Class::General, Inst::new(Kind::Load(8)).at(it)));
            let quotient = Inst::new(Kind::Scalar(Binary::Div, 0)).a(a).b(b);
            let quotient = self.define(Class::General, quotient);
            self.push(Inst::new(Kind::Store(8)).a(quotient).at(at[0]));
        }
        self.vector(Inst::vector(VMOVUPS).at(work[0]))
    }
}
