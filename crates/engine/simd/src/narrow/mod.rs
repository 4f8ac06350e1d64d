//! The back end for every processor: a program goes to Cranelift's vectors of 128 bits.
//!
//! Each vector becomes as many registers as its lanes fill. This module does control flow and
//! arithmetic; its children move lanes, and load and store them.
#![allow(unsafe_code)]

mod memory;
mod movement;

use anabranch_tensor::Result;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{
    self as clif, AbiParam, ConstantData, Endianness, InstBuilder, MemFlagsData, Signature,
    StackSlotData, StackSlotKind, types,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use smallvec::{SmallVec, smallvec};

use crate::program::{Binary, Comparison, Fused, Id, Op, Program, Statement, Test, Ty, Unary};
use crate::{Allocation, Jit, MAX_LANES, Scalar};

type Entry = unsafe extern "C" fn(usize, usize, usize, usize) -> i32;

/// The registers of a value, lowest lanes first.
type Parts = SmallVec<[clif::Value; 4]>;

const REGISTER_BYTES: usize = 16;
/// The type of indices.
const WORD: clif::Type = types::I64;

pub(crate) struct Code {
    pub entry: Entry,
    _memory: Jit,
    /// The code points into this.
    _functions: Box<[Scalar]>,
}

pub(crate) fn compile(program: &Program) -> Result<Code> {
    let functions = Box::<[_]>::from(&program.functions[..]);
    let (jit, _) = Jit::compile(Allocation::Thorough, |target, config| {
        target.signature.params = vec![AbiParam::new(WORD); 4];
        target.signature.returns = vec![AbiParam::new(types::I32)];
        let mut scratch = FunctionBuilderContext::new();
        let mut it = Lowering::new(FunctionBuilder::new(target, &mut scratch), program, &functions);
        it.block(&program.body);
        it.exit(0);
        it.b.seal_all_blocks();
        it.b.finalize(config);
        Ok(())
    })?;
    // SAFETY: the function has this signature, and `Code` keeps it mapped.
    let entry = unsafe { std::mem::transmute::<*const u8, Entry>(jit.entry()) };
    Ok(Code { entry, _memory: jit, _functions: functions })
}

/// What a call in machine code goes through.
extern "C" fn apply(function: &Scalar, x: &mut Lanes, y: &Lanes, bytes: usize) {
    function.apply(&mut x[..bytes / 8], y);
}

type Lanes = [i64; MAX_LANES];

struct Lowering<'a> {
    b: FunctionBuilder<'a>,
    program: &'a Program,
    functions: &'a [Scalar],
    params: Parts,
    values: Vec<Parts>,
    variables: Vec<SmallVec<[Variable; 4]>>,
    /// Room for two vectors, for work that is done lane by lane.
    work: [clif::StackSlot; 2],
}

fn register_type(ty: Ty) -> clif::Type {
    match ty {
        Ty::Index => WORD,
        Ty::F32 => types::F32X4,
        Ty::F64 => types::F64X2,
        Ty::I32 | Ty::Mask32 => types::I32X4,
        Ty::I64 | Ty::Mask64 => types::I64X2,
    }
}

/// The lanes in one register.
fn part_lanes(ty: Ty) -> usize {
    REGISTER_BYTES / ty.size()
}

fn integer_relation(comparison: Comparison) -> IntCC {
    match comparison {
        Comparison::Eq => IntCC::Equal,
        Comparison::Ne => IntCC::NotEqual,
        Comparison::Lt => IntCC::SignedLessThan,
        Comparison::Le => IntCC::SignedLessThanOrEqual,
    }
}

impl<'a> Lowering<'a> {
    fn new(mut b: FunctionBuilder<'a>, program: &'a Program, functions: &'a [Scalar]) -> Self {
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        let room = StackSlotData::new(StackSlotKind::ExplicitSlot, size_of::<Lanes>() as u32, 4);
        let work = [(); 2].map(|()| b.create_sized_stack_slot(room.clone()));
        let (params, values) =
            (b.block_params(entry).into(), vec![smallvec![]; program.values.len()]);
        let mut it = Self { b, program, functions, params, values, variables: vec![], work };
        for &ty in &program.variables {
            let parts =
                (0..it.part_count(ty)).map(|_| it.b.declare_var(register_type(ty))).collect();
            it.variables.push(parts);
        }
        it
    }

    fn part_count(&self, ty: Ty) -> usize {
        if ty == Ty::Index { 1 } else { self.program.lanes / part_lanes(ty) }
    }

    fn parts(&self, id: Id) -> Parts {
        self.values[id.index()].clone()
    }

    fn part(&self, id: Id, part: usize) -> clif::Value {
        self.values[id.index()][part]
    }

    fn block(&mut self, body: &[Statement]) {
        for statement in body {
            match statement {
                Statement::Compute(id) => self.values[id.index()] = self.compute(*id),
                Statement::Set(variable, id) => {
                    let pairs =
                        self.variables[*variable as usize].iter().zip(&self.values[id.index()]);
                    pairs.for_each(|(&variable, &part)| self.b.def_var(variable, part));
                }
                Statement::Store(at, value, lanes) => self.store(*at, *value, *lanes),
                Statement::If(test, body) => {
                    let (inside, after) = self.branch(*test);
                    self.b.switch_to_block(inside);
                    self.block(body);
                    self.b.ins().jump(after, &[]);
                    self.b.switch_to_block(after);
                }
                Statement::Repeat(body, test) => {
                    let (start, after) = (self.b.create_block(), self.b.create_block());
                    self.b.ins().jump(start, &[]);
                    self.b.switch_to_block(start);
                    self.block(body);
                    let again = self.test(*test);
                    self.b.ins().brif(again, start, &[], after, &[]);
                    self.b.switch_to_block(after);
                }
                Statement::ExitIf(test, status) => {
                    let (exit, after) = self.branch(*test);
                    self.b.set_cold_block(exit);
                    self.b.switch_to_block(exit);
                    self.exit(*status);
                    self.b.switch_to_block(after);
                }
            }
        }
    }

    /// Ends the current block, and gives the blocks for the test's holding and its failing.
    fn branch(&mut self, test: Test) -> (clif::Block, clif::Block) {
        let (holds, yes, no) = (self.test(test), self.b.create_block(), self.b.create_block());
        self.b.ins().brif(holds, yes, &[], no, &[]);
        (yes, no)
    }

    fn exit(&mut self, status: i32) {
        let status = self.b.ins().iconst(types::I32, i64::from(status as u32));
        self.b.ins().return_(&[status]);
    }

    fn test(&mut self, test: Test) -> clif::Value {
        match test {
            Test::Compare(comparison, a, b) => {
                let (a, b) = (self.part(a, 0), self.part(b, 0));
                self.b.ins().icmp(integer_relation(comparison), a, b)
            }
            Test::Any(mask) => {
                let any = self.parts(mask).into_iter().reduce(|a, b| self.b.ins().bor(a, b));
                self.b.ins().vany_true(any.expect("a mask has parts"))
            }
        }
    }

    fn compute(&mut self, id: Id) -> Parts {
        let (op, ty) = self.program.values[id.index()];
        let count = self.part_count(ty);
        match op {
            Op::Const(value) if ty == Ty::Index => smallvec![self.b.ins().iconst(WORD, value)],
            Op::Const(bits) => smallvec![self.constant(ty, |_| bits); count],
            Op::Param(number) => smallvec![self.params[usize::from(number)]],
            Op::Iota => (0..count)
                .map(|part| self.constant(ty, |lane| (part * part_lanes(ty) + lane) as i64))
                .collect(),
            Op::Get(variable) => {
                self.variables[variable as usize].iter().map(|&it| self.b.use_var(it)).collect()
            }
            Op::Splat(index) => {
                let index = self.part(index, 0);
                let lane =
                    if ty.is_wide() { index } else { self.b.ins().ireduce(types::I32, index) };
                smallvec![self.b.ins().splat(register_type(ty), lane); count]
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
            Op::Call(function, x, y) => self.call(function, x, y, ty),
            Op::Convert(a) => self.convert(a, ty),
            Op::Bitcast(a) => {
                self.parts(a).into_iter().map(|it| self.bitcast(it, register_type(ty))).collect()
            }
            Op::Swap(a, distance) => self.swap(a, distance.into()),
            Op::Shuffle(shuffle, a, b) => self.shuffle(shuffle, a, b),
            Op::Count(mask) => {
                let bits = self.mask_bits(mask);
                smallvec![self.b.ins().popcnt(bits)]
            }
            Op::Load(at, mask) => self.load(at, ty, mask),
            Op::LoadOne(at) => self.load_one(at, ty),
            Op::Gather(at, offsets, mask) => self.gather(at, ty, offsets, mask),
        }
    }

    fn arithmetic(&mut self, op: Op, ty: Ty, part: usize) -> clif::Value {
        let x: Parts = op.operands().map(|id| self.part(id, part)).collect();
        match op {
            Op::Unary(Unary::Sqrt, _) => self.b.ins().sqrt(x[0]),
            Op::Unary(Unary::Round, _) => self.b.ins().nearest(x[0]),
            Op::Unary(Unary::Floor, _) => self.b.ins().floor(x[0]),
            Op::Unary(Unary::Ceil, _) => self.b.ins().ceil(x[0]),
            Op::Binary(op, _, b) => self.binary(op, ty, x[0], x[1], self.program.constant(b)),
            Op::Fma(fused, ..) => {
                let factor = if fused == Fused::SubFrom { self.b.ins().fneg(x[0]) } else { x[0] };
                let term = if fused == Fused::Sub { self.b.ins().fneg(x[2]) } else { x[2] };
                self.b.ins().fma(factor, x[1], term)
            }
            Op::Compare(comparison, a, _) if self.program.ty(a).is_float() => {
                let relation = match comparison {
                    Comparison::Eq => FloatCC::Equal,
                    Comparison::Ne => FloatCC::NotEqual,
                    Comparison::Lt => FloatCC::LessThan,
                    Comparison::Le => FloatCC::LessThanOrEqual,
                };
                self.b.ins().fcmp(relation, x[0], x[1])
            }
            Op::Compare(comparison, ..) => {
                self.b.ins().icmp(integer_relation(comparison), x[0], x[1])
            }
            Op::Select(..) => self.select(x[0], x[1], x[2]),
            _ => unreachable!("{op:?} is not recorded for 128-bit vectors"),
        }
    }

    /// `known` is `b` if that is a constant.
    fn binary(
        &mut self,
        op: Binary,
        ty: Ty,
        a: clif::Value,
        b: clif::Value,
        known: Option<i64>,
    ) -> clif::Value {
        use Binary::*;
        let ins = self.b.ins();
        match (op, ty.is_float()) {
            (Add, true) => ins.fadd(a, b),
            (Sub, true) => ins.fsub(a, b),
            (Mul, true) => ins.fmul(a, b),
            (Div, true) => ins.fdiv(a, b),
            (Min | Max, true) => {
                let (lesser, greater) = if op == Min { (a, b) } else { (b, a) };
                let wins = ins.fcmp(FloatCC::LessThan, lesser, greater);
                self.select(wins, a, b)
            }
            (Add, _) => ins.iadd(a, b),
            (Sub, _) => ins.isub(a, b),
            (Mul, _) => ins.imul(a, b),
            (Min, _) => ins.smin(a, b),
            (Max, _) => ins.smax(a, b),
            (And, _) => ins.band(a, b),
            (Or, _) => ins.bor(a, b),
            (Xor, _) => ins.bxor(a, b),
            (AndNot, _) => ins.band_not(b, a),
            (Div, _) => self.lane_by_lane(ty, &[a, b], |it, x| it.b.ins().sdiv(x[0], x[1])),
            // Cranelift shifts all lanes by one count.
            _ if let Some(count) = known => {
                let count = ins.iconst(types::I32, count & 63);
                self.shift(op, a, count)
            }
            _ => self.lane_by_lane(ty, &[a, b], |it, x| it.shift(op, x[0], x[1])),
        }
    }

    fn shift(&mut self, op: Binary, x: clif::Value, count: clif::Value) -> clif::Value {
        match op {
            Binary::ShiftLeft => self.b.ins().ishl(x, count),
            Binary::ShiftRight => self.b.ins().sshr(x, count),
            _ => self.b.ins().ushr(x, count),
        }
    }

    fn select(&mut self, mask: clif::Value, yes: clif::Value, no: clif::Value) -> clif::Value {
        let mask = self.bitcast(mask, self.b.func.dfg.value_type(yes));
        self.b.ins().bitselect(mask, yes, no)
    }

    fn bitcast(&mut self, x: clif::Value, to: clif::Type) -> clif::Value {
        if self.b.func.dfg.value_type(x) == to {
            return x;
        }
        self.b.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), x)
    }

    fn constant(&mut self, ty: Ty, bits: impl Fn(usize) -> i64) -> clif::Value {
        let lane = |lane| bits(lane).to_le_bytes().into_iter().take(ty.size());
        let bytes = ConstantData::from_iter((0..part_lanes(ty)).flat_map(lane));
        let bytes = self.b.func.dfg.constants.insert(bytes);
        self.b.ins().vconst(register_type(ty), bytes)
    }

    /// A register of `ty` whose low lanes are `scalars`.
    fn assemble(&mut self, ty: Ty, scalars: &[clif::Value]) -> clif::Value {
        let first = self.b.ins().scalar_to_vector(register_type(ty), scalars[0]);
        (1..)
            .zip(&scalars[1..])
            .fold(first, |all, (lane, &x)| self.b.ins().insertlane(all, x, lane))
    }

    /// A register of `ty`, whose low lanes `scalar` computes from those of `operands`.
    fn lane_by_lane(
        &mut self,
        ty: Ty,
        operands: &[clif::Value],
        scalar: impl Fn(&mut Self, &[clif::Value]) -> clif::Value,
    ) -> clif::Value {
        let lanes = self.b.func.dfg.value_type(operands[0]).lane_count();
        let lane = |lane: u32| {
            let x: Parts =
                operands.iter().map(|&it| self.b.ins().extractlane(it, lane as u8)).collect();
            scalar(self, &x)
        };
        let scalars: Parts = (0..lanes).map(lane).collect();
        self.assemble(ty, &scalars)
    }

    fn call(&mut self, function: u32, x: Id, y: Id, ty: Ty) -> Parts {
        let [x, y] = [(0, x), (1, y)].map(|(slot, id)| self.spill(slot, &self.parts(id)));
        let mut signature = Signature::new(self.b.func.signature.call_conv);
        signature.params = vec![AbiParam::new(WORD); 4];
        let signature = self.b.import_signature(signature);
        let words = [
            apply as *const u8 as usize,
            std::ptr::from_ref(&self.functions[function as usize]) as usize,
            self.program.lanes * ty.size(),
        ];
        let [callee, function, bytes] = words.map(|word| self.b.ins().iconst(WORD, word as i64));
        self.b.ins().call_indirect(signature, callee, &[function, x, y, bytes]);
        self.load_whole(x, 0, ty, ty.size())
    }
}
