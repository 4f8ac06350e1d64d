//! Instruction selection: a program goes in, and a function on virtual registers comes out.
//!
//! Each vector becomes as many registers as its lanes fill. This module does control flow and
//! indices; its children do arithmetic, conversions and memory.

mod arithmetic;
mod convert;
mod memory;

use smallvec::{SmallVec, smallvec};

use super::inst::{Class, FRAME_PARAMS, Flags, Form, Function, Inst, Kind, Length, Memory, Reg};
use super::opcodes::*;
use crate::Scalar;
use crate::program::{Binary, Comparison, Id, Op, Program, Statement, Test, Ty};

/// The registers of a value, lowest lanes first.
type Parts = SmallVec<[Reg; 4]>;

struct Lowering<'a> {
    program: &'a Program,
    functions: &'a [Scalar],
    function: Function,
    values: Vec<Parts>,
    variables: Vec<Parts>,
    /// The register of each vector in the pool. They are loaded on entry.
    constants: Vec<(Reg, u32)>,
    /// For masks that have compressed something in this block, the order of lanes and their count.
    packings: Vec<((Reg, Ty), [Reg; 2])>,
}

pub(super) fn lower(program: &Program, functions: &[Scalar], evex: bool) -> Function {
    let insts = Vec::with_capacity(2 * program.values.len());
    let function = Function { evex, insts, classes: vec![], labels: 0, pool: vec![] };
    let values = vec![Parts::new(); program.values.len()];
    let mut it = Lowering {
        program,
        functions,
        function,
        values,
        variables: vec![],
        constants: vec![],
        packings: vec![],
    };
    for &ty in &program.variables {
        let parts = (0..it.part_count(ty)).map(|_| it.register(it.class(ty))).collect();
        it.variables.push(parts);
    }
    it.block(&program.body);
    let Lowering { mut function, constants, .. } = it;
    let load = |(reg, offset)| Inst { result: Some(reg), ..Inst::new(Kind::Constant(offset)) };
    function.insts.splice(0..0, constants.into_iter().map(load));
    remove_dead(&mut function);
    function
}

/// Drops instructions whose results nothing uses, such as the parts that a reduction discards.
fn remove_dead(function: &mut Function) {
    let mut uses = vec![0u32; function.classes.len()];
    function.insts.iter().flat_map(Inst::uses).for_each(|reg| uses[reg.index()] += 1);
    function.insts.reverse();
    function.insts.retain(|inst| {
        let dead = inst.result.is_some_and(|reg| uses[reg.index()] == 0);
        if dead {
            inst.uses().for_each(|reg| uses[reg.index()] -= 1);
        }
        !dead
    });
    function.insts.reverse();
}

impl Lowering<'_> {
    fn block(&mut self, body: &[Statement]) {
        let known = self.packings.len();
        for statement in body {
            match statement {
                Statement::Compute(id) => self.values[id.index()] = self.compute(*id),
                Statement::Set(variable, id) => {
                    let targets = self.variables[*variable as usize].clone();
                    for (target, part) in targets.into_iter().zip(self.parts(*id)) {
                        self.push(Inst { result: Some(target), ..Inst::new(Kind::Move).a(part) });
                    }
                }
                Statement::Store(at, value, lanes) => self.store(*at, *value, *lanes),
                Statement::If(test, body) => {
                    let (flags, end) = (self.test(*test), self.label());
                    self.push(Inst::new(Kind::Jump(flags.negated(), end)));
                    self.block(body);
                    self.push(Inst::new(Kind::Label(end)));
                }
                Statement::Repeat(body, test) => {
                    let start = self.label();
                    self.push(Inst::new(Kind::Label(start)));
                    self.block(body);
                    let flags = self.test(*test);
                    self.push(Inst::new(Kind::Jump(flags, start)));
                }
                Statement::ExitIf(test, status) => {
                    let flags = self.test(*test);
                    self.push(Inst::new(Kind::ExitIf(flags, *status)));
                }
            }
        }
        self.packings.truncate(known);
    }

    fn test(&mut self, test: Test) -> Flags {
        match test {
            Test::Compare(comparison, a, b) => {
                let inst = self.on_indices(a, b, Kind::Compare);
                self.push(inst);
                match comparison {
                    Comparison::Eq => Flags::ZERO,
                    Comparison::Ne => Flags::NOT_ZERO,
                    Comparison::Lt => Flags::LESS,
                    Comparison::Le => Flags::LESS_OR_EQUAL,
                }
            }
            Test::Any(mask) => {
                let ty = self.program.ty(mask);
                let parts = self.parts(mask).into_iter();
                let any = parts.reduce(|a, b| self.binary(Binary::Or, ty, a, b));
                let test = match self.function.evex {
                    true => Inst::vector(on_lanes_of(KORTEST, ty)).length(Length::Vex(false)),
                    false => Inst::vector(VTESTPS),
                };
                self.push(test.form(Form::Test).b(any.expect("a mask has parts")));
                Flags::NOT_ZERO
            }
        }
    }

    fn compute(&mut self, id: Id) -> Parts {
        let (op, ty) = self.program.values[id.index()];
        let index = |it: &mut Self, inst| smallvec![it.define(Class::General, inst)];
        let count = self.part_count(ty);
        match op {
            Op::Const(value) if ty == Ty::Index => index(self, Inst::new(Kind::Immediate(value))),
            Op::Const(bits) => smallvec![self.constant(ty, |_| bits); count],
            Op::Param(number) => {
                let slot = Memory::frame(FRAME_PARAMS + 8 * i32::from(number));
                index(self, Inst::new(Kind::Load(8)).at(slot))
            }
            Op::Iota => {
                let lanes = self.part_lanes(ty);
                (0..count).map(|part| self.constant(ty, |it| (part * lanes + it) as i64)).collect()
            }
            Op::Get(variable) => {
                let (class, parts) = (self.class(ty), self.variables[variable as usize].clone());
                parts.iter().map(|&it| self.define(class, Inst::new(Kind::Move).a(it))).collect()
            }
            Op::Splat(a) => smallvec![self.splat(self.part(a, 0), ty); count],
            Op::Binary(op, a, b) if ty == Ty::Index => {
                let inst = self.on_indices(a, b, |constant| Kind::Scalar(op, constant));
                index(self, inst)
            }
            Op::Unary(..) | Op::Binary(..) | Op::Fma(..) | Op::Compare(..) | Op::Select(..) => {
                let mut parts = Parts::new();
                for part in 0..count {
                    // Broadcast operands have one register for all parts, and so has their result.
                    let repeats = |id| part > 0 && self.part(id, part) == self.part(id, 0);
                    let same = op.operands().all(repeats);
                    parts.push(if same { parts[0] } else { self.arithmetic(op, ty, part) });
                }
                parts
            }
            Op::Call(function, a, b) => (0..count)
                .map(|part| self.call(function, self.part(a, part), self.part(b, part)))
                .collect(),
            Op::Convert(a) => self.convert(a, ty),
            Op::Bitcast(a) => self.parts(a),
            Op::Swap(a, distance) => self.swap(a, distance.into()),
            Op::Shuffle(shuffle, a, b) => self.shuffle(shuffle, a, b),
            Op::Count(mask) => {
                let mut total = None;
                for part in self.parts(mask) {
                    let count = self.count(part, self.program.ty(mask));
                    total = Some(total.map_or(count, |total| self.add(total, count)));
                }
                total.into_iter().collect()
            }
            Op::Load(at, mask) => self.load(at, ty, mask),
            Op::LoadOne(at) if ty == Ty::Index => {
                let inst = Inst::new(Kind::Load(at.size)).at(self.memory(at));
                index(self, inst)
            }
            Op::LoadOne(at) => {
                smallvec![self.vector(self.broadcast(ty).at(self.memory(at))); count]
            }
            Op::Gather(at, offsets, mask) => self.gather(at, ty, offsets, mask),
        }
    }

    /// An instruction on two indices, the second as a constant if it is a small one.
    fn on_indices(&self, a: Id, b: Id, kind: impl Fn(i32) -> Kind) -> Inst {
        match self.program.constant(b).and_then(|it| i32::try_from(it).ok()) {
            Some(constant) => Inst::new(kind(constant)).a(self.part(a, 0)),
            None => Inst::new(kind(0)).a(self.part(a, 0)).b(self.part(b, 0)),
        }
    }

    fn add(&mut self, a: Reg, b: Reg) -> Reg {
        self.define(Class::General, Inst::new(Kind::Scalar(Binary::Add, 0)).a(a).b(b))
    }

    /// One bit for each lane of a part of a mask.
    fn mask_bits(&mut self, part: Reg, ty: Ty) -> Reg {
        let inst = match self.function.evex {
            true => Inst::vector(on_lanes_of(KMOV_TO_GENERAL, ty)).length(Length::Vex(false)),
            false => Inst::vector(VMOVMSKPS.sized(ty.is_wide())),
        };
        self.define(Class::General, inst.form(Form::FromRegister).b(part))
    }

    fn count(&mut self, part: Reg, ty: Ty) -> Reg {
        let bits = self.mask_bits(part, ty);
        self.define(Class::General, Inst::new(Kind::Popcount).a(bits))
    }

    fn splat(&mut self, index: Reg, ty: Ty) -> Reg {
        let low = self.vector(Inst::vector(VMOVQ_FROM_GENERAL).length(Length::Low).b(index));
        self.vector(self.broadcast(ty).b(low))
    }

    fn broadcast(&self, ty: Ty) -> Inst {
        let wide = VBROADCASTSD.with_w(self.function.evex);
        Inst::vector(if ty.is_wide() { wide } else { VBROADCASTSS })
    }

    /// A register with these bits in its lanes.
    fn constant(&mut self, ty: Ty, bits: impl Fn(usize) -> i64) -> Reg {
        let (class, length) = (self.class(ty), self.function.vector_bytes());
        let mut bytes = [0; 64];
        for (lane, chunk) in bytes.chunks_exact_mut(ty.size()).enumerate() {
            chunk.copy_from_slice(&bits(lane).to_le_bytes()[..ty.size()]);
        }
        let Function { pool, classes, .. } = &self.function;
        let same = |&&(reg, offset): &&(Reg, u32)| {
            classes[reg.index()] == class && pool[offset as usize..][..length] == bytes[..length]
        };
        if let Some(&(reg, _)) = self.constants.iter().find(same) {
            return reg;
        }
        let reg = self.register(class);
        self.constants.push((reg, self.function.pool.len() as u32));
        self.function.pool.extend_from_slice(&bytes[..length]);
        reg
    }

    fn class(&self, ty: Ty) -> Class {
        match ty {
            Ty::Index => Class::General,
            _ if ty.is_mask() && self.function.evex => Class::Mask,
            _ => Class::Vector,
        }
    }

    fn part_lanes(&self, ty: Ty) -> usize {
        self.function.vector_bytes() / ty.size()
    }

    fn part_count(&self, ty: Ty) -> usize {
        if ty == Ty::Index { 1 } else { self.program.lanes / self.part_lanes(ty) }
    }

    fn parts(&self, id: Id) -> Parts {
        self.values[id.index()].clone()
    }

    fn part(&self, id: Id, part: usize) -> Reg {
        self.values[id.index()][part]
    }

    fn label(&mut self) -> u32 {
        self.function.labels += 1;
        self.function.labels - 1
    }

    fn register(&mut self, class: Class) -> Reg {
        self.function.classes.push(class);
        Reg(self.function.classes.len() as u32 - 1)
    }

    fn push(&mut self, inst: Inst) {
        self.function.insts.push(inst);
    }

    /// Appends an instruction with its result in a new register.
    fn define(&mut self, class: Class, inst: Inst) -> Reg {
        let result = self.register(class);
        self.push(Inst { result: Some(result), ..inst });
        result
    }

    fn vector(&mut self, inst: Inst) -> Reg {
        self.define(Class::Vector, inst)
    }
}

/// The form of a mask instruction that reads only the bits in use. A mask of 64-bit lanes has eight,
/// and the rest of its register is arbitrary.
fn on_lanes_of(opcode: Opcode, ty: Ty) -> Opcode {
    opcode.sized(ty.is_wide()).with_w(false)
}
