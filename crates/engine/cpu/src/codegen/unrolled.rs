//! Arithmetic on tensors so small that each element gets its own instructions.

use anabranch_ir::{Binary, Inst, Op, Prim, Program, Value};
use anabranch_plan::{self as plan, scalarize};
use anabranch_tensor::DType;
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData};
use rustc_hash::FxHashMap;

use super::Codegen;
use super::arithmetic::has_code;
use super::dense::{Scalars, scalar_type};
use super::extent::Extent;
use crate::form::is_scalar;

impl plan::Scalars for Codegen<'_, '_> {
    type Element = clif::Value;

    fn elements(&mut self, value: Value) -> Option<Vec<clif::Value>> {
        let dense = self.in_registers(value).then(|| self.dense(value))?;
        let whole = self.whole(&dense.dims);
        Some(self.read(&dense.dims, &dense, &whole).into_vec())
    }

    fn constant(&mut self, dtype: DType, bits: i64) -> Option<clif::Value> {
        is_scalar(dtype).then(|| self.scalar_from_bits(scalar_type(dtype), bits as u64))
    }

    fn apply(&mut self, prim: &Prim, dtype: DType, x: &[clif::Value]) -> Option<clif::Value> {
        has_code(prim, dtype).then(|| self.element(prim, dtype, x))
    }

    fn fail_if(&mut self, condition: &clif::Value) {
        let passes = self.b.ins().bxor_imm_u(*condition, 1);
        self.require(Extent::Dynamic(passes));
    }

    fn multiply_add(&mut self, dtype: DType, terms: [clif::Value; 3]) -> Option<clif::Value> {
        Some(self.product_step(dtype, terms))
    }

    fn whole_product(
        &mut self,
        dtype: DType,
        [a, b]: [&[clif::Value]; 2],
        depth: usize,
    ) -> Option<Vec<clif::Value>> {
        self.packed_product(dtype, a, b, depth).map(Scalars::into_vec)
    }
}

impl Codegen<'_, '_> {
    /// A primitive whose operands and result are in registers.
    pub(super) fn unrolled(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        args.iter().chain([&result]).all(|&value| self.in_registers(value)).then_some(())?;
        let program = self.unit.program;
        let scalars = scalarize(self, program, prim, args, result)?;
        self.define_scalars(result, scalars.into())
    }

    /// Unlike [`unrolled`](Self::unrolled), this takes operands whose sizes only the run knows, and
    /// keeps packed rows whole.
    pub(super) fn elementwise(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        let dtype = self.layout(*args.last()?).dtype;
        let count = self.layout(result).registers().filter(|_| has_code(prim, dtype))?;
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
            let x = Scalars::from_iter(operands.iter().map(|all| all[i]));
            let sum = product.and_then(|side| self.contracted(prim, side, [x[0], x[1]]));
            sum.unwrap_or_else(|| self.element(prim, dtype, &x))
        };
        let scalars = (0..count).map(element).collect();
        self.define_scalars(result, scalars)
    }

    fn element(&mut self, prim: &Prim, dtype: DType, x: &[clif::Value]) -> clif::Value {
        match *prim {
            Prim::Unary(op) => self.unary(op, dtype, x[0]),
            Prim::Binary(op) => self.binary(op, dtype, x[0], x[1]),
            Prim::Accumulate => self.binary(Binary::Add, dtype, x[0], x[1]),
            Prim::Compare(op) => self.compare(op, dtype, x[0], x[1]),
            Prim::Select => self.b.ins().select(x[0], x[1], x[2]),
            Prim::Cast(to) => self.cast(x[0], dtype, to),
            Prim::Bitcast(to) if scalar_type(to) == scalar_type(dtype) => x[0],
            Prim::Bitcast(to) => self.b.ins().bitcast(scalar_type(to), MemFlagsData::new(), x[0]),
            _ => unreachable!("{prim:?} has no code"),
        }
    }

    /// Which operand of a float sum or difference may be multiplied in the same instruction. Nothing
    /// else may see the rounded product, and two products stay apart so that equal ones cancel.
    fn fusable_product(&mut self, prim: &Prim, args: &[Value], dtype: DType) -> Option<usize> {
        (matches!(prim, Prim::Binary(Binary::Add | Binary::Sub)) && dtype.is_float() && has_fma())
            .then_some(())
            .filter(|()| self.unit.contracts)?;
        let side = match [args[0], args[1]].map(|arg| self.unit.products.get(&arg)) {
            [Some(1), None] => 0,
            [None, Some(1)] => 1,
            _ => return None,
        };
        (self.depth_of(args[side]) == self.depth).then_some(side)
    }

    fn contracted(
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

    /// `x * y + sum`, on scalars or vectors.
    pub(super) fn product_step(
        &mut self,
        dtype: DType,
        [x, y, sum]: [clif::Value; 3],
    ) -> clif::Value {
        if dtype.is_float() && has_fma() {
            return self.b.ins().fma(x, y, sum);
        }
        let product = self.binary(Binary::Mul, dtype, x, y);
        self.binary(Binary::Add, dtype, sum, product)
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
