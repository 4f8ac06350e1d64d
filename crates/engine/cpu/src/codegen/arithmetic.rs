//! Arithmetic on one element in a register, with the interpreter's results.

use anabranch_interp::scalar;
use anabranch_ir::{Binary, Compare, Prim, Unary};
use anabranch_tensor::{DType, bf16, f16};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData, ValueDef, types};

use super::Codegen;
use super::dense::scalar_type;
use super::extent::Extent;
use crate::form::is_scalar;
use crate::runtime::{apply_binary, apply_unary};

type Scalar = clif::Value;

/// Whether native code has an elementwise primitive whose last operand has `dtype`. Every function
/// from floats to floats has code, since it can call the interpreter's. Anything else is listed.
pub fn has_code(prim: &Prim, dtype: DType) -> bool {
    use Binary::*;
    use Unary::*;
    is_scalar(dtype)
        && match *prim {
            Prim::Select => true,
            Prim::Bitcast(to) => is_scalar(to),
            // Lowering leaves no other arithmetic on half floats.
            Prim::Cast(to) if is_half(to) => dtype == DType::F32,
            _ if is_half(dtype) => *prim == Prim::Cast(DType::F32),
            Prim::Unary(op) if dtype.is_float() => op.result(dtype) == Some(dtype),
            Prim::Binary(op) if dtype.is_float() => op.result(dtype) == Some(dtype),
            Prim::Unary(Neg | Abs | Sign | Relu | Not) => true,
            Prim::Binary(Add | Sub | Mul | Div | Rem | FloorDiv | FloorMod | Max | Min) => true,
            Prim::Binary(And | Or | Xor | Shl | Shr) => true,
            Prim::Cast(to) => is_scalar(to),
            Prim::Compare(_) => true,
            Prim::Accumulate => dtype != DType::Bool,
            _ => false,
        }
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Half floats cross as the low bits of a `u32`.
extern "C" fn widen_half(bits: u32, is_brain: u32) -> f32 {
    let bits = bits as u16;
    if is_brain == 0 { f16::from_bits(bits).to_f32() } else { bf16::from_bits(bits).to_f32() }
}

extern "C" fn narrow_to_half(x: f32, is_brain: u32) -> u32 {
    if is_brain == 0 { f16::from_f32(x).to_bits() } else { bf16::from_f32(x).to_bits() }.into()
}

impl Codegen<'_, '_> {
    pub(super) fn number(&mut self, dtype: DType, n: f64) -> Scalar {
        let bits = match dtype {
            DType::F32 => (n as f32).to_bits().into(),
            DType::F64 => n.to_bits(),
            _ => n as i64 as u64,
        };
        self.scalar_from_bits(scalar_type(dtype), bits)
    }

    pub(super) fn unary(&mut self, op: Unary, dtype: DType, x: Scalar) -> Scalar {
        let float = dtype.is_float();
        match op {
            Unary::Neg if float => self.b.ins().fneg(x),
            Unary::Neg => self.b.ins().ineg(x),
            Unary::Abs if float => self.b.ins().fabs(x),
            Unary::Abs if dtype.is_signed() => self.b.ins().iabs(x),
            Unary::Abs => x,
            Unary::Not if dtype == DType::Bool => self.b.ins().bxor_imm_u(x, 1),
            Unary::Not => self.b.ins().bnot(x),
            Unary::Floor => self.b.ins().floor(x),
            Unary::Ceil => self.b.ins().ceil(x),
            Unary::Round => self.b.ins().nearest(x),
            Unary::Sqrt => self.b.ins().sqrt(x),
            Unary::Rsqrt => {
                let (one, root) = (self.number(dtype, 1.0), self.b.ins().sqrt(x));
                self.b.ins().fdiv(one, root)
            }
            Unary::Relu => {
                let zero = self.number(dtype, 0.0);
                self.binary(Binary::Max, dtype, x, zero)
            }
            Unary::Sign if !float => {
                let (one, least) = (
                    self.number(dtype, 1.0),
                    self.number(dtype, if dtype.is_signed() { -1.0 } else { 0.0 }),
                );
                let capped = self.binary(Binary::Min, dtype, x, one);
                self.binary(Binary::Max, dtype, capped, least)
            }
            _ if dtype == DType::F32 => {
                self.call_scalar(apply_unary::<f32> as _, scalar::unary_f32(op) as _, &[x])
            }
            _ => self.call_scalar(apply_unary::<f64> as _, scalar::unary_f64(op) as _, &[x]),
        }
    }

    fn call_scalar(&mut self, adapter: *const u8, function: *const u8, args: &[Scalar]) -> Scalar {
        let (function, ty) = (self.address(function), self.b.func.dfg.value_type(args[0]));
        self.call_native(adapter, &[&[function], args].concat(), Some(ty))[0]
    }

    pub(super) fn binary(&mut self, op: Binary, dtype: DType, x: Scalar, y: Scalar) -> Scalar {
        if dtype.is_float() {
            return match op {
                Binary::Add => self.b.ins().fadd(x, y),
                Binary::Sub => self.b.ins().fsub(x, y),
                Binary::Mul => self.b.ins().fmul(x, y),
                Binary::Div => self.b.ins().fdiv(x, y),
                Binary::Max => self.b.ins().fmax(x, y),
                Binary::Min => self.b.ins().fmin(x, y),
                _ if dtype == DType::F32 => {
                    self.call_scalar(apply_binary::<f32> as _, scalar::binary_f32(op) as _, &[x, y])
                }
                _ => {
                    self.call_scalar(apply_binary::<f64> as _, scalar::binary_f64(op) as _, &[x, y])
                }
            };
        }
        let signed = dtype.is_signed();
        match op {
            Binary::Add => self.b.ins().iadd(x, y),
            Binary::Sub => self.b.ins().isub(x, y),
            Binary::Mul => self.b.ins().imul(x, y),
            Binary::And => self.b.ins().band(x, y),
            Binary::Or => self.b.ins().bor(x, y),
            Binary::Xor => self.b.ins().bxor(x, y),
            Binary::Max if signed => self.b.ins().smax(x, y),
            Binary::Max => self.b.ins().umax(x, y),
            Binary::Min if signed => self.b.ins().smin(x, y),
            Binary::Min => self.b.ins().umin(x, y),
            Binary::Shl | Binary::Shr => self.shift(op, dtype, x, y),
            Binary::FloorMod if dtype.size() == 8 && self.positive_constant(y, dtype).is_none() => {
                self.wrap_around(dtype, x, y)
            }
            Binary::Div | Binary::Rem | Binary::FloorDiv | Binary::FloorMod => {
                self.divide(op, dtype, x, y)
            }
            _ => unreachable!("{op:?} has no code for {dtype}"),
        }
    }

    /// The processor takes the count modulo the width.
    fn shift(&mut self, op: Binary, dtype: DType, x: Scalar, count: Scalar) -> Scalar {
        let width = dtype.size() as u64 * 8;
        let is_safe = self.positive_constant(count, dtype).is_some_and(|count| count < width);
        let most = self.number(dtype, (width - 1) as f64);
        let shifted = match op {
            Binary::Shl => self.b.ins().ishl(x, count),
            _ if dtype.is_signed() => {
                let count = if is_safe { count } else { self.b.ins().umin(count, most) };
                return self.b.ins().sshr(x, count);
            }
            _ => self.b.ins().ushr(x, count),
        };
        if is_safe {
            return shifted;
        }
        let (zero, fits) = (
            self.number(dtype, 0.0),
            self.b.ins().icmp(IntCC::UnsignedLessThanOrEqual, count, most),
        );
        self.b.ins().select(fits, shifted, zero)
    }

    fn positive_constant(&self, x: Scalar, dtype: DType) -> Option<u64> {
        let ValueDef::Result(inst, _) = self.b.func.dfg.value_def(x) else { return None };
        let InstructionData::UnaryImm { imm, .. } = self.b.func.dfg.insts[inst] else {
            return None;
        };
        Some(imm.bits() as u64).filter(|&n| n > 0 && n >> (dtype.size() * 8 - 1) == 0)
    }

    /// A remainder without a division where `x` is within one period of the range, as it is for a
    /// neighbour on a ring or a sum of residues.
    fn wrap_around(&mut self, dtype: DType, x: Scalar, y: Scalar) -> Scalar {
        let (far, done) = (self.cold_block(), self.b.create_block());
        let (above, below) = (self.b.ins().iadd(x, y), self.b.ins().isub(x, y));
        let nearest = self.b.ins().umin(x, below);
        let nearest = if dtype.is_signed() { self.b.ins().umin(nearest, above) } else { nearest };
        // Nothing is below a period that is negative, or so long that those sums could wrap.
        let (is_unfit, zero) = (self.b.ins().ushr_imm_u(y, 62), self.number(dtype, 0.0));
        let period = self.b.ins().select(is_unfit, zero, y);
        let is_near = self.b.ins().icmp(IntCC::UnsignedLessThan, nearest, period);
        self.b.ins().brif(is_near, done, &[nearest.into()], far, &[]);
        self.b.switch_to_block(far);
        let remainder = self.divide(Binary::FloorMod, dtype, x, y);
        self.b.ins().jump(done, &[remainder.into()]);
        self.b.switch_to_block(done);
        self.b.append_block_param(done, types::I64)
    }

    fn divide(&mut self, op: Binary, dtype: DType, x: Scalar, mut y: Scalar) -> Scalar {
        let quotient = matches!(op, Binary::Div | Binary::FloorDiv);
        let (floors, known) =
            (matches!(op, Binary::FloorDiv | Binary::FloorMod), self.positive_constant(y, dtype));
        if let Some(power) =
            known.filter(|n| n.is_power_of_two() && (floors || dtype.is_unsigned()))
        {
            let shift = i64::from(power.trailing_zeros());
            return match (quotient, dtype.is_signed()) {
                (true, true) => self.b.ins().sshr_imm_u(x, shift),
                (true, false) => self.b.ins().ushr_imm_u(x, shift),
                (false, _) => self.b.ins().band_imm_u(x, power as i64 - 1),
            };
        }
        if let Some(divisor) = known.filter(|_| floors && dtype == DType::I64) {
            let floor = self.floor_by_constant(x, divisor);
            let covered = self.b.ins().imul(floor, y);
            return if quotient { floor } else { self.b.ins().isub(x, covered) };
        }
        if known.is_none() {
            self.require(Extent::Dynamic(y));
        }
        if dtype.is_unsigned() {
            return if quotient { self.b.ins().udiv(x, y) } else { self.b.ins().urem(x, y) };
        }
        let mut x = x;
        if known.is_none() {
            // The processor traps on the lowest number over -1, where the result should wrap.
            let (minus_one, one, negated) =
                (self.number(dtype, -1.0), self.number(dtype, 1.0), self.b.ins().ineg(x));
            let flips = self.b.ins().icmp(IntCC::Equal, y, minus_one);
            (x, y) = (self.b.ins().select(flips, negated, x), self.b.ins().select(flips, one, y));
        }
        let truncated = self.b.ins().sdiv(x, y);
        let covered = self.b.ins().imul(truncated, y);
        let remainder = self.b.ins().isub(x, covered);
        if !floors {
            return if quotient { truncated } else { remainder };
        }
        let (zero, signs) = (self.number(dtype, 0.0), self.b.ins().bxor(remainder, y));
        let differ = self.b.ins().icmp(IntCC::SignedLessThan, signs, zero);
        let inexact = self.b.ins().icmp(IntCC::NotEqual, remainder, zero);
        let adjust = self.b.ins().band(differ, inexact);
        let (plain, adjusted) = if quotient {
            let one = self.number(dtype, 1.0);
            (truncated, self.b.ins().isub(truncated, one))
        } else {
            (remainder, self.b.ins().iadd(remainder, y))
        };
        self.b.ins().select(adjust, adjusted, plain)
    }

    /// Multiplies by the inverse, rounded up to 64 bits, which is exact below 2^63. Inverting the
    /// bits of a negative dividend and of its quotient rounds that down. `divisor` is over 2.
    fn floor_by_constant(&mut self, x: Scalar, divisor: u64) -> Scalar {
        let shift = divisor.ilog2();
        let inverse = (1u128 << (64 + shift)).div_ceil(divisor.into());
        let (inverse, sign) =
            (self.b.ins().iconst(types::I64, inverse as i64), self.b.ins().sshr_imm_u(x, 63));
        let size = self.b.ins().bxor(x, sign);
        let scaled = self.b.ins().umulhi(size, inverse);
        let quotient = self.b.ins().ushr_imm_u(scaled, i64::from(shift));
        self.b.ins().bxor(quotient, sign)
    }

    pub(super) fn compare(&mut self, op: Compare, dtype: DType, x: Scalar, y: Scalar) -> Scalar {
        let (float, signed) = match op {
            Compare::Eq => (FloatCC::Equal, IntCC::Equal),
            Compare::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            Compare::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
            Compare::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            Compare::Gt => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
            Compare::Ge => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
        };
        if dtype.is_float() {
            // Cranelift finds a minimum or a maximum, which needs no branch, only after a `<`.
            return match float {
                FloatCC::GreaterThan => self.b.ins().fcmp(FloatCC::LessThan, y, x),
                _ => self.b.ins().fcmp(float, x, y),
            };
        }
        self.b.ins().icmp(if dtype.is_signed() { signed } else { signed.unsigned() }, x, y)
    }

    pub(super) fn cast(&mut self, x: Scalar, from: DType, to: DType) -> Scalar {
        let ty = scalar_type(to);
        if is_half(from) || is_half(to) {
            let is_brain =
                self.b.ins().iconst(types::I32, i64::from([from, to].contains(&DType::BF16)));
            if is_half(from) {
                let bits = self.b.ins().uextend(types::I32, x);
                return self.call_native(widen_half as _, &[bits, is_brain], Some(ty))[0];
            }
            let bits = self.call_native(narrow_to_half as _, &[x, is_brain], Some(types::I32))[0];
            return self.b.ins().ireduce(ty, bits);
        }
        if to == DType::Bool {
            let zero = self.number(from, 0.0);
            return self.compare(Compare::Ne, from, x, zero);
        }
        match (from.is_float(), to.is_float(), from.size().cmp(&to.size())) {
            (true, true, std::cmp::Ordering::Less) => self.b.ins().fpromote(ty, x),
            (true, true, std::cmp::Ordering::Greater) => self.b.ins().fdemote(ty, x),
            (false, false, std::cmp::Ordering::Less) if from.is_signed() => {
                self.b.ins().sextend(ty, x)
            }
            (false, false, std::cmp::Ordering::Less) => self.b.ins().uextend(ty, x),
            (false, false, std::cmp::Ordering::Greater) => self.b.ins().ireduce(ty, x),
            (true, true, _) | (false, false, _) => x,
            (false, true, _) if from == DType::U64 => self.b.ins().fcvt_from_uint(ty, x),
            (false, true, _) => {
                let wide = self.cast(x, from, DType::I64);
                self.b.ins().fcvt_from_sint(ty, wide)
            }
            (true, false, _) if to.size() >= 4 && to.is_signed() => {
                self.b.ins().fcvt_to_sint_sat(ty, x)
            }
            (true, false, _) if to.size() >= 4 => self.b.ins().fcvt_to_uint_sat(ty, x),
            (true, false, _) => {
                let span = f64::from(1 << ty.bits());
                let least = if to.is_signed() { -span / 2.0 } else { 0.0 };
                let (least, most) =
                    (self.number(DType::I32, least), self.number(DType::I32, least + span - 1.0));
                let wide = self.b.ins().fcvt_to_sint_sat(types::I32, x);
                let wide = self.b.ins().smax(wide, least);
                let wide = self.b.ins().smin(wide, most);
                self.b.ins().ireduce(ty, wide)
            }
        }
    }
}
