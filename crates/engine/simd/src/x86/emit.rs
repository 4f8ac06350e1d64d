//! Writes out an allocated function: its pool, then its code.
//!
//! An operand that lives in memory is read in place where the instruction allows, and otherwise
//! passes through a scratch register that is free again after the instruction.

use super::allocate::{GENERAL_SCRATCH, Home, Homes, MASK_SCRATCH, VECTOR_SCRATCH};
use super::encode::{Encoder, Operands, RSP, Rm};
use super::inst::{
    Class, FRAME_PARAMS, FRAME_WORK, Form, Function, Inst, Kind, Length, Memory, Reg,
};
use super::opcodes::*;
use crate::program::{Binary, Fused};

const RAX: u8 = 0;
const RDX: u8 = 2;
const RBP: u8 = 5;
/// `rdi`, `rsi`, `rdx` and `rcx`.
const ARGUMENTS: [u8; 4] = [7, 6, 2, 1];
const CALLEE_SAVED: [u8; 5] = [3, 12, 13, 14, 15];
const VZEROUPPER: [u8; 3] = [0xC5, 0xF8, 0x77];
const PAGE: i32 = 4096;

struct Emitter<'a> {
    function: &'a Function,
    homes: &'a Homes,
    out: Encoder,
    /// For each class, how many scratch registers the current instruction has taken.
    scratch: [usize; 3],
    saved: Vec<u8>,
}

pub(super) fn emit(function: &Function, homes: &Homes) -> Vec<u8> {
    let generals = function.classes.iter().zip(&homes.of).filter(|it| *it.0 == Class::General);
    let used = |&register: &u8| generals.clone().any(|it| *it.1 == Home::Register(register));
    let saved = CALLEE_SAVED.into_iter().filter(used).collect();
    let mut bytes = Vec::with_capacity(function.pool.len() + 8 * function.insts.len() + 128);
    bytes.extend_from_slice(&function.pool);
    let mut it = Emitter { function, homes, out: Encoder { bytes }, scratch: [0; 3], saved };

    it.prologue();
    let (mut labels, mut jumps) = (vec![0; function.labels as usize], vec![]);
    // Early exits come after the end, each with a label beyond the function's own.
    let (mut exits, mut calls) = (vec![], homes.saved.iter());
    for inst in &function.insts {
        let (flags, label) = match inst.kind {
            Kind::Jump(flags, label) => (flags, label),
            Kind::ExitIf(flags, status) => {
                exits.push(status);
                (flags, function.labels + exits.len() as u32 - 1)
            }
            Kind::Label(label) => {
                labels[label as usize] = it.out.bytes.len();
                continue;
            }
            Kind::Call(function) => {
                it.call(function, calls.next().expect("each call has its list"));
                continue;
            }
            _ => {
                it.instruction(inst);
                continue;
            }
        };
        it.out.raw(&[0x0F, 0x80 | flags.0, 0, 0, 0, 0]);
        jumps.push((it.out.bytes.len(), label));
    }
    it.epilogue(0);
    for status in exits {
        labels.push(it.out.bytes.len());
        it.epilogue(status);
    }
    let mut bytes = it.out.bytes;
    for (end, label) in jumps {
        let distance = labels[label as usize] as i32 - end as i32;
        bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
    }
    bytes
}

fn operand(reg: Option<Reg>) -> Reg {
    reg.expect("lowering gives each instruction its operands")
}

impl Emitter<'_> {
    fn prologue(&mut self) {
        self.out.raw(&[0x55]); // push rbp
        self.copy(Class::General, Rm::Register(RBP), Rm::Register(RSP));
        for &register in &self.saved {
            self.out.raw(&[0x40 | register >> 3, 0x50 | register & 7]); // push
        }
        self.arithmetic(Binary::And, RSP, Err(-64));
        // Touching each page in turn keeps a large frame from jumping over the stack's guard.
        let mut left = self.homes.frame_bytes;
        while left > 0 {
            self.arithmetic(Binary::Sub, RSP, Err(left.min(PAGE / 2)));
            left -= PAGE / 2;
            self.copy(Class::General, Rm::frame(FRAME_PARAMS), Rm::Register(ARGUMENTS[0]));
        }
        for (number, &register) in ARGUMENTS.iter().enumerate().skip(1) {
            let slot = Rm::frame(FRAME_PARAMS + 8 * number as i32);
            self.copy(Class::General, slot, Rm::Register(register));
        }
    }

    fn epilogue(&mut self, status: i32) {
        self.immediate(RAX, status.into());
        let offset = -8 * self.saved.len() as i32;
        self.out.legacy(
            true,
            &[0x8D],
            RSP,
            Rm::Memory { base: RBP, index: None, scale: 1, offset },
        );
        for &register in self.saved.iter().rev() {
            self.out.raw(&[0x40 | register >> 3, 0x58 | register & 7]); // pop
        }
        self.out.raw(&VZEROUPPER);
        self.out.raw(&[0x5D, 0xC3]); // pop rbp; ret
    }

    fn call(&mut self, function: usize, live: &[(Class, u8, i32)]) {
        for &(class, register, slot) in live {
            self.copy(class, Rm::frame(slot), Rm::Register(register));
        }
        self.out.raw(&VZEROUPPER);
        self.immediate(ARGUMENTS[0], function as i64);
        self.out.legacy(true, &[0x8D], ARGUMENTS[1], Rm::frame(FRAME_WORK[0]));
        self.immediate(ARGUMENTS[2], self.function.vector_bytes() as i64);
        // In plain sight, the test of this number's range becomes a relocation that may not link.
        self.immediate(RAX, std::hint::black_box(super::apply as *const u8 as i64));
        self.out.raw(&[0xFF, 0xD0]); // call rax
        for &(class, register, slot) in live {
            self.copy(class, Rm::Register(register), Rm::frame(slot));
        }
    }

    fn instruction(&mut self, inst: &Inst) {
        self.scratch = [0; 3];
        let memory = inst.memory.map(|it| self.address(it));
        let in_memory = || memory.expect("lowering gives each access its address");
        match inst.kind {
            Kind::Label(_) | Kind::Jump(..) | Kind::ExitIf(..) | Kind::Call(_) => {
                unreachable!("`emit` does control flow")
            }
            Kind::Move => {
                let (result, a) = (operand(inst.result), operand(inst.a));
                self.copy(self.class(a), self.home(result), self.home(a));
            }
            Kind::Constant(offset) => {
                let result = operand(inst.result);
                self.copy(self.class(result), self.home(result), Rm::Pool(offset));
            }
            Kind::Vector { .. } => self.vector(inst, memory),
            Kind::Fma { fused, wide } => self.fma(inst, fused, wide),
            Kind::Gather { wide } => self.gather(inst, in_memory(), wide),
            Kind::Scalar(op, constant) => self.scalar(inst, op, constant),
            Kind::Compare(constant) => {
                let a = self.register(operand(inst.a));
                match inst.b {
                    Some(b) => self.out.legacy(true, &[0x3B], a, self.home(b)),
                    None => self.with_constant(&[0x81], 7, a, constant),
                }
            }
            Kind::Store(size) => {
                let a = self.register(operand(inst.a));
                self.out.raw(if size == 2 { &[0x66] } else { &[] });
                self.out.legacy(size == 8, &[if size == 1 { 0x88 } else { 0x89 }], a, in_memory());
            }
            Kind::Immediate(value) => self.write(inst, |it, result| it.immediate(result, value)),
            Kind::Popcount => self.write(inst, |it, result| {
                it.out.raw(&[0xF3]);
                it.out.legacy(true, &[0x0F, 0xB8], result, it.home(operand(inst.a)));
            }),
            Kind::Load(size) => {
                let opcode: &[u8] = match size {
                    1 => &[0x0F, 0xB6],
                    2 => &[0x0F, 0xB7],
                    4 => &[0x63],
                    _ => &[0x8B],
                };
                self.write(inst, |it, result| it.out.legacy(true, opcode, result, in_memory()));
            }
            Kind::Address => {
                self.write(inst, |it, result| it.out.legacy(true, &[0x8D], result, in_memory()));
            }
        }
    }

    fn vector(&mut self, inst: &Inst, memory: Option<Rm>) {
        let Kind::Vector { opcode, length, form, mut immediate } = inst.kind else { return };
        let (mut a, mut b) = (inst.a, inst.b);
        if form == Form::Commutative && !matches!(self.home(operand(a)), Rm::Register(_)) {
            (a, b) = (b, a);
        }
        let vvvv = a.map_or(0, |it| self.register(it));
        let mut mask = inst.c.map_or(0, |it| self.register(it));
        if inst.c.is_some() && !self.function.evex {
            immediate = Some(std::mem::take(&mut mask) << 4);
        }
        let b = match form {
            Form::Plain | Form::Commutative => memory.unwrap_or_else(|| self.home(operand(b))),
            _ => Rm::Register(self.register(operand(b))),
        };
        let zeroing = mask != 0 && inst.result.is_some() && inst.a.is_none();
        let encode = |it: &mut Self, result| {
            let (reg, rm) = match (form, b) {
                (Form::Store, Rm::Register(b)) => (b, memory.unwrap_or(Rm::Register(result))),
                (Form::Test, Rm::Register(register)) => (register, b),
                _ => (result, b),
            };
            let operands = Operands { reg, vvvv, rm, immediate };
            match (length, it.function.evex) {
                (Length::Vex(long), _) => it.out.vex(opcode, long, operands),
                (_, true) => it.out.evex(opcode, length == Length::Full, mask, zeroing, operands),
                (_, false) => it.out.vex(opcode, length == Length::Full, operands),
            }
        };
        if inst.result.is_some() { self.write(inst, encode) } else { encode(self, 0) }
    }

    /// The instruction overwrites one of its operands, and reads one other from anywhere.
    fn fma(&mut self, inst: &Inst, fused: Fused, wide: bool) {
        let [mut a, mut b, c] = [inst.a, inst.b, inst.c].map(operand);
        self.write(inst, |it, result| {
            it.scratch[Class::Vector as usize] = 1;
            let holds = |it: &Self, reg| it.home(reg) == Rm::Register(result);
            let in_register = |it: &Self, reg| matches!(it.home(reg), Rm::Register(_));
            if holds(it, b) || (!holds(it, a) && !in_register(it, b)) {
                (a, b) = (b, a);
            }
            let (order, vvvv, rm) = if holds(it, c) && !holds(it, a) {
                (0x20, b, a) // 231
            } else {
                it.copy(Class::Vector, Rm::Register(result), it.home(a));
                if in_register(it, b) { (0x10, b, c) } else { (0x00, c, b) } // 213, 132
            };
            let signs = match fused {
                Fused::Add => 0,
                Fused::Sub => 2,
                Fused::SubFrom => 4,
            };
            let opcode = Opcode { byte: VFMADD132PS.byte + order + signs, w: wide, ..VFMADD132PS };
            let vvvv = it.register(vvvv);
            it.full(opcode, Operands::new(result, vvvv, it.home(rm)));
        });
    }

    /// A gather clears its mask as it goes, and its three registers must all differ.
    fn gather(&mut self, inst: &Inst, memory: Rm, wide: bool) {
        let Rm::Memory { base, scale, offset, .. } = memory else { return };
        let (mask, gathered) = (operand(inst.c), self.take_scratch(Class::Vector));
        let pending = self.take_scratch(self.class(mask));
        self.copy(self.class(mask), Rm::Register(pending), self.home(mask));
        self.full(VXORPS, Operands::new(gathered, gathered, Rm::Register(gathered)));
        let rm = Rm::Memory { base, index: Some(self.register(operand(inst.a))), scale, offset };
        let opcode = VGATHERDPS.with_w(wide);
        match self.function.evex {
            true => self.out.evex(opcode, true, pending, false, Operands::new(gathered, 0, rm)),
            false => self.out.vex(opcode, true, Operands::new(gathered, pending, rm)),
        }
        self.copy(Class::Vector, self.home(operand(inst.result)), Rm::Register(gathered));
    }

    fn scalar(&mut self, inst: &Inst, op: Binary, constant: i32) {
        let (result, a) = (self.home(operand(inst.result)), self.home(operand(inst.a)));
        let b = inst.b.map(|it| self.home(it)).ok_or(constant);
        let target = match result {
            Rm::Register(register) if b != Ok(result) && op != Binary::Div => register,
            _ => RAX,
        };
        self.copy(Class::General, Rm::Register(target), a);
        self.arithmetic(op, target, b);
        self.copy(Class::General, result, Rm::Register(target));
    }

    /// `target = target op b`, where `b` is in a place or else a constant.
    fn arithmetic(&mut self, op: Binary, target: u8, b: Result<Rm, i32>) {
        let group = match op {
            Binary::Add => Some(0),
            Binary::Or => Some(1),
            Binary::And => Some(4),
            Binary::Sub => Some(5),
            Binary::Xor => Some(6),
            _ => None,
        };
        match (op, group, b) {
            (_, Some(group), Ok(b)) => self.out.legacy(true, &[group << 3 | 3], target, b),
            (_, Some(group), Err(constant)) => self.with_constant(&[0x81], group, target, constant),
            (Binary::Mul, _, Ok(b)) => self.out.legacy(true, &[0x0F, 0xAF], target, b),
            (Binary::Mul, _, Err(constant)) => {
                self.with_constant(&[0x69], target, target, constant)
            }
            (Binary::Div, _, Ok(b)) => {
                self.out.raw(&[0x48, 0x99]); // cqo
                self.out.legacy(true, &[0xF7], 7, b);
            }
            (Binary::Min | Binary::Max, _, Ok(b)) => {
                self.out.legacy(true, &[0x3B], target, b);
                let cmov = if op == Binary::Min { 0x4F } else { 0x4C };
                self.out.legacy(true, &[0x0F, cmov], target, b);
            }
            (Binary::Min | Binary::Max, _, Err(constant)) => {
                self.immediate(RDX, constant.into());
                self.arithmetic(op, target, Ok(Rm::Register(RDX)));
            }
            _ => unreachable!("indices have no {op:?}"),
        }
    }

    fn with_constant(&mut self, opcode: &[u8], reg: u8, rm: u8, constant: i32) {
        self.out.legacy(true, opcode, reg, Rm::Register(rm));
        self.out.raw(&constant.to_le_bytes());
    }

    fn immediate(&mut self, register: u8, value: i64) {
        if let Ok(value) = i32::try_from(value) {
            return self.with_constant(&[0xC7], 0, register, value);
        }
        self.out.raw(&[0x48 | register >> 3, 0xB8 | register & 7]);
        self.out.raw(&value.to_le_bytes());
    }

    /// An unmasked instruction on whole vectors.
    fn full(&mut self, opcode: Opcode, operands: Operands) {
        match self.function.evex {
            true => self.out.evex(opcode, true, 0, false, operands),
            false => self.out.vex(opcode, true, operands),
        }
    }

    fn copy(&mut self, class: Class, target: Rm, source: Rm) {
        let (load, register, rm) = match (target, source) {
            _ if target == source => return,
            (Rm::Register(register), _) => (true, register, source),
            (_, Rm::Register(register)) => (false, register, target),
            _ => {
                let scratch = Rm::Register(self.take_scratch(class));
                self.copy(class, scratch, source);
                return self.copy(class, target, scratch);
            }
        };
        let operands = Operands::new(register, 0, rm);
        match class {
            Class::General => {
                self.out.legacy(true, &[if load { 0x8B } else { 0x89 }], register, rm)
            }
            Class::Vector => self.full(if load { VMOVAPS } else { VMOVUPS_STORE }, operands),
            Class::Mask => self.out.vex(if load { KMOV } else { KMOV_STORE }, false, operands),
        }
    }

    /// Has `body` compute the instruction's result into a register: its home, or the first scratch
    /// register, whose operand has been read by then.
    fn write(&mut self, inst: &Inst, body: impl FnOnce(&mut Self, u8)) {
        let result = operand(inst.result);
        let (class, home) = (self.class(result), self.home(result));
        let register = if let Rm::Register(it) = home { it } else { scratch_of(class)[0] };
        body(self, register);
        self.copy(class, home, Rm::Register(register));
    }

    /// A machine register that holds the operand.
    fn register(&mut self, reg: Reg) -> u8 {
        let (class, home) = (self.class(reg), self.home(reg));
        let register = if let Rm::Register(it) = home { it } else { self.take_scratch(class) };
        self.copy(class, Rm::Register(register), home);
        register
    }

    fn address(&mut self, memory: Memory) -> Rm {
        let base = memory.base.map_or(RSP, |it| self.register(it));
        let index = memory.index.map(|it| self.register(it));
        Rm::Memory { base, index, scale: memory.scale, offset: memory.offset }
    }

    fn take_scratch(&mut self, class: Class) -> u8 {
        self.scratch[class as usize] += 1;
        scratch_of(class)[self.scratch[class as usize] - 1]
    }

    fn class(&self, reg: Reg) -> Class {
        self.function.classes[reg.index()]
    }

    fn home(&self, reg: Reg) -> Rm {
        match self.homes.of[reg.index()] {
            Home::Register(register) => Rm::Register(register),
            Home::Frame(offset) => Rm::frame(offset),
            Home::Pool(offset) => Rm::Pool(offset),
        }
    }
}

fn scratch_of(class: Class) -> &'static [u8] {
    match class {
        Class::General => &GENERAL_SCRATCH,
        Class::Vector => &VECTOR_SCRATCH,
        Class::Mask => &MASK_SCRATCH,
    }
}
