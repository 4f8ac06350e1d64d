//! The plain evaluator, which defines what a program means.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::ControlFlow;

use anabranch_tensor::f16;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::program::{
    Binary, Comparison, Fused, Id, Lanes, Op, Place, Program, Shuffle, Statement, Test, Ty, Unary,
    index_arithmetic,
};

thread_local! {
    static SLOTS: RefCell<Vec<i64>> = const { RefCell::new(Vec::new()) };
}

/// # Safety
/// See [`Kernel::call`](crate::Kernel::call).
pub(crate) unsafe fn run(program: &Program, params: [usize; 4]) -> i32 {
    SLOTS.with_borrow_mut(|slots| {
        let split = program.variables.len() * program.lanes;
        let needed = split + program.values.len() * program.lanes;
        slots.resize(needed.max(slots.len()), 0);
        let (variables, values) = slots.split_at_mut(split);
        let mut machine = Machine { program, params, variables, values };
        machine.block(&program.body).break_value().unwrap_or(0)
    })
}

/// Exists only inside [`run`], whose caller vouches for every address that the program forms.
struct Machine<'a> {
    program: &'a Program,
    params: [usize; 4],
    /// One word a lane for each variable and value. Narrow lanes are packed into the first half.
    variables: &'a mut [i64],
    values: &'a mut [i64],
}

/// The values that are computed so far.
#[derive(Clone, Copy)]
struct Values<'a> {
    program: &'a Program,
    words: &'a [i64],
}

impl<'a> Values<'a> {
    fn lanes<T: Pod>(self, id: Id) -> &'a [T] {
        let lanes = self.program.lanes;
        &cast_slice(&self.words[id.index() * lanes..][..lanes])[..lanes]
    }

    fn index(self, id: Id) -> i64 {
        self.lanes(id)[0]
    }

    fn lane(self, id: Id, lane: usize) -> i64 {
        match self.program.ty(id).is_wide() {
            true => self.lanes(id)[lane],
            false => self.lanes::<i32>(id)[lane].into(),
        }
    }

    fn true_lanes(self, mask: Id) -> impl Iterator<Item = usize> {
        (0..self.program.lanes).filter(move |&lane| self.lane(mask, lane) != 0)
    }

    fn pointer(self, at: Place, step: i64) -> *mut u8 {
        let index = at.index.map_or(0, |id| self.index(id)).wrapping_add(step + at.offset as i64);
        self.index(at.base).wrapping_add(index.wrapping_mul(at.size.into())) as *mut u8
    }

    fn read(self, at: Place, step: i64) -> i64 {
        let pointer = self.pointer(at, step);
        // SAFETY: the invariant of `Machine`.
        unsafe {
            match at.size {
                1 => pointer.read_volatile().into(),
                2 => pointer.cast::<u16>().read_unaligned().into(),
                4 => pointer.cast::<i32>().read_unaligned().into(),
                _ => pointer.cast::<i64>().read_unaligned(),
            }
        }
    }

    fn write(self, at: Place, step: usize, bits: i64) {
        let pointer = self.pointer(at, step as i64);
        // SAFETY: the invariant of `Machine`.
        unsafe {
            match at.size {
                1 => pointer.write_volatile(bits as u8),
                2 => pointer.cast::<u16>().write_unaligned(bits as u16),
                4 => pointer.cast::<i32>().write_unaligned(bits as i32),
                _ => pointer.cast::<i64>().write_unaligned(bits),
            }
        }
    }

    fn store(self, at: Place, value: Id, which: Lanes) {
        let write = |step, lane| self.write(at, step, self.lane(value, lane));
        match which {
            Lanes::All => (0..self.program.lanes).for_each(|lane| write(lane, lane)),
            Lanes::First => write(0, 0),
            Lanes::Masked(mask) => self.true_lanes(mask).for_each(|lane| write(lane, lane)),
            Lanes::Scattered { offsets, mask } => self
                .true_lanes(mask)
                .for_each(|lane| write(self.lane(offsets, lane) as usize, lane)),
            Lanes::Compressed { mask, .. } => {
                self.true_lanes(mask).enumerate().for_each(|(step, lane)| write(step, lane));
            }
        }
    }

    fn holds(self, test: Test) -> bool {
        match test {
            Test::Compare(comparison, a, b) => comparison.holds(self.index(a), self.index(b)),
            Test::Any(mask) => self.true_lanes(mask).next().is_some(),
        }
    }
}

impl Machine<'_> {
    fn values(&self) -> Values<'_> {
        Values { program: self.program, words: self.values }
    }

    fn block(&mut self, body: &[Statement]) -> ControlFlow<i32> {
        let lanes = self.program.lanes;
        for statement in body {
            match statement {
                Statement::Compute(id) => self.compute(*id),
                Statement::Set(variable, id) => self.variables[*variable as usize * lanes..]
                    [..lanes]
                    .copy_from_slice(&self.values[id.index() * lanes..][..lanes]),
                Statement::Store(at, value, which) => self.values().store(*at, *value, *which),
                Statement::If(test, body) if self.values().holds(*test) => self.block(body)?,
                Statement::If(..) => {}
                Statement::Repeat(body, test) => loop {
                    self.block(body)?;
                    if !self.values().holds(*test) {
                        break;
                    }
                },
                Statement::ExitIf(test, status) if self.values().holds(*test) => {
                    return ControlFlow::Break(*status);
                }
                Statement::ExitIf(..) => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn compute(&mut self, id: Id) {
        let (program, lanes) = (self.program, self.program.lanes);
        let (op, ty) = program.values[id.index()];
        let (words, rest) = self.values.split_at_mut(id.index() * lanes);
        let (v, out) = (Values { program, words }, &mut rest[..lanes]);
        match op {
            Op::Const(bits) => fill(out, ty, |_| bits),
            Op::Param(number) => out[0] = self.params[usize::from(number)] as i64,
            Op::Iota => fill(out, ty, |lane| lane as i64),
            Op::Get(it) => out.copy_from_slice(&self.variables[it as usize * lanes..][..lanes]),
            Op::Splat(a) => fill(out, ty, |_| v.index(a)),
            Op::Binary(op, a, b) if ty == Ty::Index => {
                out[0] = index_arithmetic(op, v.index(a), v.index(b));
            }
            Op::Unary(op @ (Unary::FromHalf | Unary::ToHalf | Unary::AsHalf), a) => {
                fill(out, ty, |lane| half(op, v.lane(a, lane) as u32).into());
            }
            Op::Unary(..) | Op::Binary(..) | Op::Fma(..) | Op::Select(..) => {
                arithmetic(op, ty, v, out);
            }
            Op::Compare(comparison, a, b) => compare(comparison, a, b, v, out),
            Op::Call(function, a, b) => {
                out.copy_from_slice(v.lanes(a));
                let used = &mut out[..lanes * ty.size() / 8];
                program.functions[function as usize].apply(used, v.lanes(b));
            }
            Op::Convert(a) => convert(a, ty, v, out),
            Op::Bitcast(a) => out.copy_from_slice(v.lanes(a)),
            Op::Swap(a, distance) => fill(out, ty, |lane| v.lane(a, lane ^ usize::from(distance))),
            Op::Shuffle(shuffle, a, b) => fill(out, ty, |lane| match shuffle {
                Shuffle::Unzip { odd } => {
                    v.lane([a, b][2 * lane / lanes], 2 * lane % lanes + usize::from(odd))
                }
                Shuffle::Zip { high } => {
                    v.lane([a, b][lane % 2], (lane + usize::from(high) * lanes) / 2)
                }
            }),
            Op::Count(mask) => out[0] = v.true_lanes(mask).count() as i64,
            Op::Load(at, mask) => fill(out, ty, |lane| match mask {
                Some(mask) if v.lane(mask, lane) == 0 => 0,
                _ => v.read(at, lane as i64),
            }),
            Op::LoadOne(at) => {
                let bits = v.read(at, 0);
                fill(out, ty, |_| bits);
            }
            Op::Gather(at, offsets, mask) => fill(out, ty, |lane| match v.lane(mask, lane) {
                0 => 0,
                _ => v.read(at, v.lane(offsets, lane)),
            }),
        }
    }
}

fn half(op: Unary, bits: u32) -> u32 {
    match op {
        Unary::FromHalf => f16::from_bits(bits as u16).to_f32().to_bits(),
        Unary::ToHalf => f16::from_f32(f32::from_bits(bits)).to_bits().into(),
        _ => half(Unary::FromHalf, half(Unary::ToHalf, bits)),
    }
}

fn fill(out: &mut [i64], ty: Ty, bits: impl Fn(usize) -> i64) {
    let lanes = out.len();
    if ty.is_wide() {
        (0..lanes).for_each(|lane| out[lane] = bits(lane));
    } else {
        let out: &mut [i32] = cast_slice_mut(out);
        (0..lanes).for_each(|lane| out[lane] = bits(lane) as i32);
    }
}

/// Sets each lane of `$out` to `$result`, with each `$name` rebound from a value to its lane.
macro_rules! each {
    ($v:ident, $out:ident: $T:ty => $U:ty, $($name:ident)+ => $result:expr) => {{
        let lanes = $out.len();
        $(let $name = &$v.lanes::<$T>($name)[..lanes];)+
        for (lane, out) in cast_slice_mut::<_, $U>($out)[..lanes].iter_mut().enumerate() {
            $(let $name = $name[lane];)+
            *out = $result;
        }
    }};
}

fn arithmetic(op: Op, ty: Ty, v: Values<'_>, out: &mut [i64]) {
    use Binary::*;
    macro_rules! float {
        ($T:ty) => {
            match op {
                Op::Unary(Unary::Sqrt, a) => each!(v, out: $T => $T, a => a.sqrt()),
                Op::Unary(Unary::Round, a) => each!(v, out: $T => $T, a => a.round_ties_even()),
                Op::Unary(Unary::Floor, a) => each!(v, out: $T => $T, a => a.floor()),
                Op::Unary(Unary::Ceil, a) => each!(v, out: $T => $T, a => a.ceil()),
                Op::Binary(Add, a, b) => each!(v, out: $T => $T, a b => a + b),
                Op::Binary(Sub, a, b) => each!(v, out: $T => $T, a b => a - b),
                Op::Binary(Mul, a, b) => each!(v, out: $T => $T, a b => a * b),
                Op::Binary(Div, a, b) => each!(v, out: $T => $T, a b => a / b),
                Op::Binary(Min, a, b) => each!(v, out: $T => $T, a b => if a < b { a } else { b }),
                Op::Binary(Max, a, b) => each!(v, out: $T => $T, a b => if a > b { a } else { b }),
                Op::Fma(Fused::Add, a, b, c) => each!(v, out: $T => $T, a b c => a.mul_add(b, c)),
                Op::Fma(Fused::Sub, a, b, c) => each!(v, out: $T => $T, a b c => a.mul_add(b, -c)),
                Op::Fma(Fused::SubFrom, a, b, c) => {
                    each!(v, out: $T => $T, a b c => a.mul_add(-b, c))
                }
                _ => arithmetic(op, ty.integer(), v, out),
            }
        };
    }
    macro_rules! integer {
        ($T:ty, $Unsigned:ty) => {
            match op {
                Op::Binary(Add, a, b) => each!(v, out: $T => $T, a b => a.wrapping_add(b)),
                Op::Binary(Sub, a, b) => each!(v, out: $T => $T, a b => a.wrapping_sub(b)),
                Op::Binary(Mul, a, b) => each!(v, out: $T => $T, a b => a.wrapping_mul(b)),
                Op::Binary(Div, a, b) => each!(v, out: $T => $T, a b => a / b),
                Op::Binary(Min, a, b) => each!(v, out: $T => $T, a b => a.min(b)),
                Op::Binary(Max, a, b) => each!(v, out: $T => $T, a b => a.max(b)),
                Op::Binary(And, a, b) => each!(v, out: $T => $T, a b => a & b),
                Op::Binary(Or, a, b) => each!(v, out: $T => $T, a b => a | b),
                Op::Binary(Xor, a, b) => each!(v, out: $T => $T, a b => a ^ b),
                Op::Binary(AndNot, a, b) => each!(v, out: $T => $T, a b => !a & b),
                Op::Binary(ShiftLeft, a, b) => each!(v, out: $T => $T, a b => a << b),
                Op::Binary(ShiftRight, a, b) => each!(v, out: $T => $T, a b => a >> b),
                Op::Binary(ShiftRightLogical, a, b) => {
                    each!(v, out: $Unsigned => $Unsigned, a b => a >> b)
                }
                Op::Select(mask, a, b) => each!(v, out: $T => $T, mask a b => mask & a | !mask & b),
                _ => unreachable!("integers have no {op:?}"),
            }
        };
    }
    match ty {
        Ty::F32 => float!(f32),
        Ty::F64 => float!(f64),
        Ty::I32 | Ty::Mask32 => integer!(i32, u32),
        Ty::I64 | Ty::Mask64 | Ty::Index => integer!(i64, u64),
    }
}

fn compare(comparison: Comparison, a: Id, b: Id, v: Values<'_>, out: &mut [i64]) {
    match v.program.ty(a) {
        Ty::F32 => each!(v, out: f32 => i32, a b => -i32::from(comparison.holds(a, b))),
        Ty::F64 => each!(v, out: f64 => i64, a b => -i64::from(comparison.holds(a, b))),
        Ty::I32 => each!(v, out: i32 => i32, a b => -i32::from(comparison.holds(a, b))),
        _ => each!(v, out: i64 => i64, a b => -i64::from(comparison.holds(a, b))),
    }
}

fn convert(a: Id, to: Ty, v: Values<'_>, out: &mut [i64]) {
    macro_rules! truncate {
        ($T:ty => $U:ty) => {
            each!(v, out: $T => $U, a => if a < -(<$U>::MIN as $T) { a as $U } else { <$U>::MIN })
        };
    }
    match (v.program.ty(a), to) {
        (Ty::F32, Ty::F64) => each!(v, out: f32 => f64, a => a.into()),
        (Ty::F64, Ty::F32) => each!(v, out: f64 => f32, a => a as f32),
        (Ty::I32, Ty::F32) => each!(v, out: i32 => f32, a => a as f32),
        (Ty::I32, Ty::F64) => each!(v, out: i32 => f64, a => a.into()),
        (Ty::I64, Ty::F32) => each!(v, out: i64 => f32, a => a as f32),
        (Ty::I64, Ty::F64) => each!(v, out: i64 => f64, a => a as f64),
        (Ty::F32, Ty::I32) => truncate!(f32 => i32),
        (Ty::F64, Ty::I32) => truncate!(f64 => i32),
        (Ty::F64, Ty::I64) => truncate!(f64 => i64),
        _ => fill(out, to, |lane| v.lane(a, lane)),
    }
}
