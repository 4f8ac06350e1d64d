//! The bytes of x86-64 instructions on machine registers: legacy, VEX and EVEX.

use super::opcodes::Opcode;

pub(super) const RSP: u8 = 4;

/// What the `r/m` field names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rm {
    Register(u8),
    /// The index is a vector register in a gather.
    Memory {
        base: u8,
        index: Option<u8>,
        scale: u8,
        offset: i32,
    },
    /// This offset from the start of the output, reached from the instruction pointer.
    Pool(u32),
}

impl Rm {
    pub fn frame(offset: i32) -> Self {
        Self::Memory { base: RSP, index: None, scale: 1, offset }
    }

    /// The numbers that the X and B bits extend.
    fn index_and_base(self) -> (u8, u8) {
        match self {
            // EVEX keeps a register's fifth bit in X.
            Self::Register(register) => (register >> 1 & 8, register),
            Self::Memory { base, index, .. } => (index.unwrap_or(0), base),
            Self::Pool(_) => (0, 0),
        }
    }
}

/// The operands of a VEX or EVEX instruction.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub reg: u8,
    /// Zero if unused.
    pub vvvv: u8,
    pub rm: Rm,
    pub immediate: Option<u8>,
}

impl Operands {
    pub fn new(reg: u8, vvvv: u8, rm: Rm) -> Self {
        Self { reg, vvvv, rm, immediate: None }
    }
}

pub(super) struct Encoder {
    pub bytes: Vec<u8>,
}

/// Bit 3 of `reg` and the X and B bits, in the order that every prefix has them.
fn extensions(reg: u8, rm: Rm) -> u8 {
    let (index, base) = rm.index_and_base();
    (reg & 8) >> 1 | (index & 8) >> 2 | (base & 8) >> 3
}

impl Encoder {
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// A general-purpose instruction. It always has a REX prefix, so every register has a low byte.
    pub fn legacy(&mut self, wide: bool, opcode: &[u8], reg: u8, rm: Rm) {
        self.bytes.push(0x40 | u8::from(wide) << 3 | extensions(reg, rm));
        self.raw(opcode);
        self.operands(Operands::new(reg, 0, rm), true);
    }

    pub fn vex(&mut self, opcode: Opcode, long: bool, operands: Operands) {
        let Operands { reg, vvvv, rm, .. } = operands;
        let first = !extensions(reg, rm) << 5 | opcode.map;
        let second = (!vvvv & 15) << 3 | u8::from(long) << 2 | opcode.prefix;
        if first & 0x7F == 0x61 && !opcode.w {
            self.raw(&[0xC5, first & 0x80 | second, opcode.byte]);
        } else {
            self.raw(&[0xC4, first, u8::from(opcode.w) << 7 | second, opcode.byte]);
        }
        self.operands(operands, true);
    }

    /// On 512 bits if `full`, else 128. Mask zero is no mask.
    pub fn evex(&mut self, opcode: Opcode, full: bool, mask: u8, zeroing: bool, with: Operands) {
        let Operands { reg, vvvv, rm, .. } = with;
        // V' is the fifth bit of `vvvv`, or of the index of a gather, which has no `vvvv`.
        let fifth = (vvvv | rm.index_and_base().0) & 16;
        self.raw(&[
            0x62,
            !extensions(reg, rm) << 5 | !reg & 16 | opcode.map,
            u8::from(opcode.w) << 7 | (!vvvv & 15) << 3 | 4 | opcode.prefix,
            u8::from(zeroing) << 7 | u8::from(full) << 6 | (fifth ^ 16) >> 1 | mask,
            opcode.byte,
        ]);
        // EVEX scales a one-byte offset by a size that depends on the instruction.
        self.operands(with, false);
    }

    fn operands(&mut self, operands: Operands, short_offsets: bool) {
        let Operands { reg, rm, immediate, .. } = operands;
        let reg = (reg & 7) << 3;
        match rm {
            Rm::Register(register) => self.bytes.push(0xC0 | reg | register & 7),
            Rm::Pool(offset) => {
                let end = self.bytes.len() + 5 + usize::from(immediate.is_some());
                self.bytes.push(reg | 5);
                self.raw(&(offset as i32 - end as i32).to_le_bytes());
            }
            Rm::Memory { base, index, scale, offset } => {
                let (mode, length) = match offset {
                    0 if base & 7 != 5 => (0x00, 0),
                    -128..=127 if short_offsets || offset == 0 => (0x40, 1),
                    _ => (0x80, 4),
                };
                if index.is_some() || base & 7 == RSP {
                    let index = (scale.ilog2() as u8) << 6 | (index.unwrap_or(RSP) & 7) << 3;
                    self.raw(&[mode | reg | 4, index | base & 7]);
                } else {
                    self.bytes.push(mode | reg | base & 7);
                }
                self.raw(&offset.to_le_bytes()[..length]);
            }
        }
        self.bytes.extend(immediate);
    }
}
