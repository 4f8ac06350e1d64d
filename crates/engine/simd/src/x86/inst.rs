//! Machine instructions on virtual registers, which may be assigned more than once.

use super::opcodes::Opcode;
use crate::program::{Binary, Fused};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    General,
    Vector,
    /// An AVX-512 mask register.
    Mask,
}

/// A position in [`Function::classes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reg(pub u32);

impl Reg {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The frame starts with the four params, then three vectors for work that is done lane by lane.
pub(super) const FRAME_PARAMS: i32 = 0;
pub(super) const FRAME_WORK: [i32; 2] = [64, 128];
pub(super) const FRAME_OFFSETS: i32 = 192;
pub(super) const FRAME_SPILLS: i32 = 256;

/// `base + index * scale + offset`. With no base, the offset is into the frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Memory {
    pub base: Option<Reg>,
    pub index: Option<Reg>,
    pub scale: u8,
    pub offset: i32,
}

impl Memory {
    pub fn frame(offset: i32) -> Self {
        Self { base: None, index: None, scale: 1, offset }
    }

    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as i32, ..self }
    }
}

/// The vector length field, and with it the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Length {
    /// The whole register of the level.
    Full,
    /// 128 bits.
    Low,
    /// VEX at any level, with this L bit: the instructions on mask registers.
    Vex(bool),
}

/// Which operands go in the `reg` and `r/m` fields. The `vvvv` field is always operand `a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// The result, and `b` or memory.
    Plain,
    /// The same, and `a` and `b` may change places.
    Commutative,
    /// The result, and `b`, which cannot be in memory.
    FromRegister,
    /// `b`, and memory or the result.
    Store,
    /// `b` in both.
    Test,
}

/// The low four bits of a conditional jump.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flags(pub u8);

impl Flags {
    pub const ZERO: Self = Self(0x4);
    pub const NOT_ZERO: Self = Self(0x5);
    pub const LESS: Self = Self(0xC);
    pub const LESS_OR_EQUAL: Self = Self(0xE);

    pub fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// `c` is the write mask under EVEX, and the fourth register under VEX.
    Vector {
        opcode: Opcode,
        length: Length,
        form: Form,
        immediate: Option<u8>,
    },
    /// Its form is chosen once it is known which operand shares the result's register.
    Fma {
        fused: Fused,
        wide: bool,
    },
    /// From the memory operand at the offsets `a`, under the mask `c`.
    Gather {
        wide: bool,
    },
    Move,
    /// From this offset in the pool, which is also where the value lives if it gets no register.
    Constant(u32),
    Immediate(i64),
    /// On `a`, and `b` or else the constant.
    Scalar(Binary, i32),
    /// Sets the flags from `a`, and `b` or else the constant.
    Compare(i32),
    Popcount,
    /// Of so many bytes.
    Load(u8),
    Store(u8),
    Address,
    /// Of the `Scalar` at this address, on the work vectors. It preserves every register.
    Call(usize),
    Label(u32),
    Jump(Flags, u32),
    ExitIf(Flags, i32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Inst {
    pub kind: Kind,
    pub result: Option<Reg>,
    pub a: Option<Reg>,
    pub b: Option<Reg>,
    pub c: Option<Reg>,
    pub memory: Option<Memory>,
}

impl Inst {
    pub fn new(kind: Kind) -> Self {
        Self { kind, result: None, a: None, b: None, c: None, memory: None }
    }

    pub fn vector(opcode: Opcode) -> Self {
        Self::new(Kind::Vector { opcode, length: Length::Full, form: Form::Plain, immediate: None })
    }

    pub fn a(self, a: Reg) -> Self {
        Self { a: Some(a), ..self }
    }

    pub fn b(self, b: Reg) -> Self {
        Self { b: Some(b), ..self }
    }

    pub fn c(self, c: impl Into<Option<Reg>>) -> Self {
        Self { c: c.into(), ..self }
    }

    pub fn at(self, memory: Memory) -> Self {
        Self { memory: Some(memory), ..self }
    }

    pub fn length(mut self, new: Length) -> Self {
        if let Kind::Vector { length, .. } = &mut self.kind {
            *length = new;
        }
        self
    }

    pub fn form(mut self, new: Form) -> Self {
        if let Kind::Vector { form, .. } = &mut self.kind {
            *form = new;
        }
        self
    }

    pub fn immediate(mut self, new: u8) -> Self {
        if let Kind::Vector { immediate, .. } = &mut self.kind {
            *immediate = Some(new);
        }
        self
    }

    pub fn uses(&self) -> impl Iterator<Item = Reg> + use<> {
        let (base, index) = self.memory.map_or((None, None), |it| (it.base, it.index));
        [self.a, self.b, self.c, base, index].into_iter().flatten()
    }
}

pub(super) struct Function {
    /// AVX-512 rather than AVX2.
    pub evex: bool,
    pub insts: Vec<Inst>,
    pub classes: Vec<Class>,
    pub labels: u32,
    /// Whole vectors of constants.
    pub pool: Vec<u8>,
}

impl Function {
    pub fn vector_bytes(&self) -> usize {
        if self.evex { 64 } else { 32 }
    }
}
