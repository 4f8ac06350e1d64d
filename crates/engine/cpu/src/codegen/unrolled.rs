//! Arithmetic on tensors so small that each element gets its own instructions.

use anabranch_ir::{Binary, Compare, Inst, Op, Prim, Program, Reduction, Value};
use anabranch_tensor::{DType, Dims};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData};
use rustc_hash::FxHashMap;

use super::Codegen;
use super::dense::{Dense, Scalars, scalar_type};
use super::extent::{Extent, Extents};
use super::movement::Window;
use crate::form::is_scalar;

impl Codegen<'_, '_> {
    pub(super) fn elementwise(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        let dtype = self.layout(*args.last()?).dtype;
        let count = self.layout(result).registers().filter(|_| is_scalar(dtype))?;
        (!matches!(prim, Prim::Binary(op) if !Self::has_binary(*op, dtype))).then_some(())?;
        let dims = self.result_dims(prim, args, result);
        let mut operands = smallvec::SmallVec::<[Scalars; 3]>::new();
        for &arg in args {
            let dense = self.dense(arg);
            operands.push(match dense.registers() {
                Some(scalars) if scalars.len() == count => scalars.into(),
                _ => {
                    let window = self.stretched(&dense.dims, dims.len());
                    self.read(&dims, &dense, &window)
                }
            });
        }
        if let Some(scalars) = self.packed_elementwise(prim, dtype, &operands) {
            return self.define_scalars(result, scalars);
        }
        let product = self.fusable_product(prim, args, dtype);
        let element = |i: usize| {
            let x = |operand: usize| operands[operand][i];
            if let Some(sum) = product.and_then(|side| self.multiply_add(prim, side, [x(0), x(1)]))
            {
                return sum;
            }
            match prim {
                Prim::Unary(op) => self.unary(*op, dtype, x(0)),
                Prim::Binary(op) => self.binary(*op, dtype, x(0), x(1)),
                Prim::Compare(op) => self.compare(*op, dtype, x(0), x(1)),
                Prim::Select => self.b.ins().select(x(0), x(1), x(2)),
                Prim::Cast(to) => self.cast(x(0), dtype, *to),
                Prim::Bitcast(to) if scalar_type(*to) == scalar_type(dtype) => x(0),
                Prim::Bitcast(to) => {
                    self.b.ins().bitcast(scalar_type(*to), MemFlagsData::new(), x(0))
                }
                _ => self.binary(Binary::Add, dtype, x(0), x(1)),
            }
        };
        let scalars = (0..count).map(element).collect();
        self.define_scalars(result, scalars)
    }

    /// Which operand of a float sum or difference may be multiplied in the same instruction. Nothing
    /// else may see the rounded product, and two products stay apart so that equal ones cancel.
    fn fusable_product(&mut self, prim: &Prim, args: &[Value], dtype: DType) -> Option<usize> {
        (matches!(prim, Prim::Binary(Binary::Add | Binary::Sub)) && dtype.is_float() && has_fma())
            .then_some(())?;
        let side = match [args[0], args[1]].map(|arg| self.unit.products.get(&arg)) {
            [Some(1), None] => 0,
            [None, Some(1)] => 1,
            _ => return None,
        };
        (self.depth_of(args[side]) == self.depth).then_some(side)
    }

    fn multiply_add(
        &mut self,
        prim: &Prim,
        side: usize,
        terms: [clif::Value; 2],
    ) -> Option<clif::Value> {
        let dfg = &self.b.func.dfg;
        let clif::InstructionData::Binary { opcode: clif::Opcode::Fmul, args: [mut x, y] } =
            dfg.insts[dfg.value_def(terms[side]).inst()?]
        else {
            return None;
        };
        let mut addend = terms[1 - side];
        if *prim == Prim::Binary(Binary::Sub) {
            let negated = if side == 0 { &mut addend } else { &mut x };
            *negated = self.b.ins().fneg(*negated);
        }
        Some(self.b.ins().fma(x, y, addend))
    }

    pub(super) fn iota(&mut self, result: Value) -> Option<()> {
        let layout = self.layout(result);
        let scalars =
            (0..layout.registers()?).map(|i| self.number(layout.dtype, i as f64)).collect();
        self.define_scalars(result, scalars)
    }

    /// A reduction or product of operands in registers, none of them empty.
    pub(super) fn unrolled(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        args.iter()
            .chain([&result])
            .all(|&value| self.layout(value).registers() > Some(0))
            .then_some(())?;
        let x = self.dense(args[0]);
        let dtype = x.dtype;
        let scalars = match prim {
            Prim::Reduce { op, axes } => {
                let (elements, len) = self.grouped(&x, axes);
                let fold = |group: &[clif::Value]| {
                    group[1..]
                        .iter()
                        .fold(group[0], |x, &y| self.binary(op.binary(dtype), dtype, x, y))
                };
                elements.chunks(len).map(fold).collect()
            }
            Prim::ArgReduce { op, axis, dtype: index } if is_scalar(*index) => {
                let (elements, len) = self.grouped(&x, &[*axis]);
                elements.chunks(len).map(|group| self.position(*op, dtype, *index, group)).collect()
            }
            Prim::MatMul { transpose_a, transpose_b }
                if x.dims.len() == 2 && self.layout(args[1]).dims.len() == 2 =>
            {
                let y = self.dense(args[1]);
                let (rows, depth) = self.grouped(&x, &[usize::from(!transpose_a)]);
                let (across, _) = self.grouped(&y, &[usize::from(!transpose_b)]);
                if let Some(product) = self.packed_product(dtype, &rows, &across, depth) {
                    return self.define_scalars(result, product);
                }
                let (columns, _) = self.grouped(&y, &[usize::from(*transpose_b)]);
                let pairs = rows
                    .chunks(depth)
                    .flat_map(|row| columns.chunks(depth).map(move |column| (row, column)));
                pairs.map(|(row, column)| self.dot(dtype, row, column)).collect()
            }
            _ => return None,
        };
        self.define_scalars(result, scalars)
    }

    /// The elements of `x` with `axes` moved last, and how many of them those axes span.
    fn grouped(&mut self, x: &Dense, axes: &[usize]) -> (Scalars, usize) {
        let order: Dims = (0..x.dims.len())
            .filter(|axis| !axes.contains(axis))
            .chain(axes.iter().copied())
            .collect();
        let strides = self.strides(&x.dims);
        let dims: Extents = order.iter().map(|&axis| x.dims[axis]).collect();
        let window = Window {
            offset: Extent::ZERO,
            strides: order.iter().map(|&axis| strides[axis]).collect(),
        };
        (
            self.read(&dims, x, &window),
            axes.iter().filter_map(|&axis| x.dims[axis].fixed()).product(),
        )
    }

    pub(super) fn dot(
        &mut self,
        dtype: DType,
        row: &[clif::Value],
        column: &[clif::Value],
    ) -> clif::Value {
        let first = self.binary(Binary::Mul, dtype, row[0], column[0]);
        row.iter().zip(column).skip(1).fold(first, |sum, (&x, &y)| {
            if dtype.is_float() && has_fma() {
                return self.b.ins().fma(x, y, sum);
            }
            let product = self.binary(Binary::Mul, dtype, x, y);
            self.binary(Binary::Add, dtype, sum, product)
        })
    }

    /// The position of the first extreme of `group`. As in TensorFlow, a NaN never wins.
    fn position(
        &mut self,
        op: Reduction,
        dtype: DType,
        index: DType,
        group: &[clif::Value],
    ) -> clif::Value {
        let (beats, sign) =
            if op == Reduction::Max { (Compare::Gt, -1.0) } else { (Compare::Lt, 1.0) };
        let mut best = match dtype {
            DType::F32 => self.number(dtype, sign * f64::from(f32::MAX)),
            DType::F64 => self.number(dtype, sign * f64::MAX),
            _ => group[0],
        };
        let mut position = self.number(index, 0.0);
        for (i, &x) in group.iter().enumerate() {
            let (better, here) =
                (self.compare(beats, dtype, x, best), self.number(index, i as f64));
            position = self.b.ins().select(better, here, position);
            best = self.b.ins().select(better, x, best);
        }
        position
    }
}

/// How often each product is used.
pub fn count_products(program: &Program) -> FxHashMap<Value, usize> {
    let mut products = FxHashMap::default();
    let is_product = |inst: &&Inst| matches!(inst.op, Op::Prim(Prim::Binary(Binary::Mul), _));
    products.extend(program.walk().filter(is_product).map(|inst| (inst.results[0], 0)));
    let bodies = program.functions().map(|(_, function)| &function.body);
    let regions = bodies.chain(program.walk().flat_map(|inst| inst.op.regions()));
    let results = regions.flat_map(|region| region.results.iter().copied());
    for value in program.walk().flat_map(|inst| inst.op.operands()).chain(results) {
        products.entry(value).and_modify(|uses| *uses += 1);
    }
    products
}

/// Without the instruction, Cranelift would call the C library for each term.
fn has_fma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("fma") && is_x86_feature_detected!("avx");
    #[cfg(not(target_arch = "x86_64"))]
    true
}
