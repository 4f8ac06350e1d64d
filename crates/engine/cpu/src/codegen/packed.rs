//! Small matrices in 128-bit registers, which halves their instructions and their spills.
//!
//! A tensor in registers is still a list of scalars, but those may be lanes taken from vectors. An
//! instruction that can work on the vectors looks through to them, and Cranelift drops the lanes
//! that nothing then uses.

use anabranch_ir::{Binary, Prim, Unary};
use anabranch_tensor::DType;
use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData, MemFlagsData, Opcode};

use super::Codegen;
use super::dense::{Repr, Scalars, Storage, TRUSTED, scalar_type};

/// Shorter tensors are mostly used an element at a time, which packing would only delay.
const MIN_PACKED: usize = 8;
const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

fn vector_type(scalar: clif::Type) -> Option<clif::Type> {
    scalar.by(16 / scalar.bytes()).filter(|_| scalar.is_float())
}

/// The type of the registers in which `count` elements are loaded and pass between blocks.
pub fn register_type(dtype: DType, count: usize) -> clif::Type {
    let fits = |vector: &clif::Type| {
        count >= MIN_PACKED && count.is_multiple_of(vector.lane_count() as usize)
    };
    vector_type(scalar_type(dtype)).filter(fits).unwrap_or(scalar_type(dtype))
}

impl Codegen<'_, '_> {
    /// The vector whose lanes are exactly `scalars`, if there is one.
    fn source(&self, scalars: &[clif::Value]) -> Option<clif::Value> {
        let dfg = &self.b.func.dfg;
        let lane = |i: usize| match dfg.insts[dfg.value_def(scalars[i]).inst()?] {
            InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm }
                if usize::from(imm) == i =>
            {
                Some(arg)
            }
            _ => None,
        };
        lane(0).filter(|&vector| (1..scalars.len()).all(|i| lane(i) == Some(vector)))
    }

    /// `scalars` in registers of type `ty`, which may be their own.
    pub(super) fn pack(&mut self, scalars: &[clif::Value], ty: clif::Type) -> Scalars {
        if scalars.first().is_none_or(|&first| self.b.func.dfg.value_type(first) == ty) {
            return scalars.into();
        }
        let vector = |lanes: &[clif::Value]| {
            self.source(lanes).unwrap_or_else(|| {
                if lanes.iter().all(|&lane| lane == lanes[0]) {
                    return self.b.ins().splat(ty, lanes[0]);
                }
                let first = self.b.ins().scalar_to_vector(ty, lanes[0]);
                (1..lanes.len())
                    .fold(first, |vector, i| self.b.ins().insertlane(vector, lanes[i], i as u8))
            })
        };
        scalars.chunks(ty.lane_count() as usize).map(vector).collect()
    }

    fn unpack(&mut self, registers: &[clif::Value]) -> Scalars {
        let mut scalars = Scalars::new();
        for &register in registers {
            match self.b.func.dfg.value_type(register).lane_count() as u8 {
                1 => scalars.push(register),
                lanes => scalars.extend((0..lanes).map(|i| self.b.ins().extractlane(register, i))),
            }
        }
        scalars
    }

    /// `repr`, which may have just come from another block, with a scalar for each element.
    pub(super) fn unpacked(&mut self, mut repr: Repr) -> Repr {
        if let Repr::Dense(dense) = &mut repr
            && let Storage::Registers(registers) = &mut dense.storage
        {
            *registers = self.unpack(registers);
        }
        repr
    }

    pub(super) fn load_all(&mut self, dtype: DType, count: usize, data: clif::Value) -> Scalars {
        let ty = register_type(dtype, count);
        let flags = if ty.is_vector() { UNALIGNED } else { TRUSTED };
        let offsets = (0..count * dtype.size()).step_by(ty.bytes() as usize);
        let registers: Scalars =
            offsets.map(|offset| self.b.ins().load(ty, flags, data, offset as i32)).collect();
        self.unpack(&registers)
    }

    pub(super) fn store_all(&mut self, mut scalars: &[clif::Value], data: clif::Value) {
        let mut offset = 0;
        while let Some(&first) = scalars.first() {
            let ty = self.b.func.dfg.value_type(first);
            let lanes =
                vector_type(ty).and_then(|vector| scalars.get(..vector.lane_count() as usize));
            let (stored, count) = lanes
                .and_then(|lanes| Some((self.source(lanes)?, lanes.len())))
                .unwrap_or((first, 1));
            self.b.ins().store(UNALIGNED, stored, data, offset);
            offset += count as i32 * ty.bytes() as i32;
            scalars = &scalars[count..];
        }
    }

    /// Simple arithmetic, if an operand is already in vectors.
    pub(super) fn packed_elementwise(
        &mut self,
        prim: &Prim,
        dtype: DType,
        operands: &[Scalars],
    ) -> Option<Scalars> {
        let ty = vector_type(scalar_type(dtype))?;
        let lanes = ty.lane_count() as usize;
        let is_packed = |scalars: &Scalars| {
            scalars.len().is_multiple_of(lanes)
                && scalars.chunks(lanes).all(|lanes| self.source(lanes).is_some())
        };
        let simple = matches!(
            prim,
            Prim::Unary(Unary::Neg)
                | Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)
        );
        (simple && operands.iter().any(is_packed)).then_some(())?;
        let vectors: Vec<_> = operands.iter().map(|scalars| self.pack(scalars, ty)).collect();
        let result = |i: usize| match prim {
            Prim::Binary(op) => self.binary(*op, dtype, vectors[0][i], vectors[1][i]),
            _ => self.unary(Unary::Neg, dtype, vectors[0][i]),
        };
        let results: Scalars = (0..vectors[0].len()).map(result).collect();
        Some(self.unpack(&results))
    }

    /// The product of two row-major matrices, if its rows are whole vectors.
    pub(super) fn packed_product(
        &mut self,
        dtype: DType,
        a: &[clif::Value],
        b: &[clif::Value],
        depth: usize,
    ) -> Option<Scalars> {
        let (ty, columns) = (vector_type(scalar_type(dtype))?, b.len() / depth);
        columns.is_multiple_of(ty.lane_count() as usize).then_some(())?;
        let b = self.pack(b, ty);
        let width = b.len() / depth;
        let mut product = Scalars::new();
        for row in a.chunks(depth) {
            let row: Scalars = row.iter().map(|&x| self.b.ins().splat(ty, x)).collect();
            for j in 0..width {
                let first = self.binary(Binary::Mul, dtype, row[0], b[j]);
                let step =
                    |sum, k: usize| self.product_step(dtype, [row[k], b[k * width + j], sum]);
                product.push((1..depth).fold(first, step));
            }
        }
        Some(self.unpack(&product))
    }
}
