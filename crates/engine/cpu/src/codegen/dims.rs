//! The dimensions of a primitive's result, and the checks on its operands that types leave open.

use anabranch_ir::shape_rules::{self, Operands, Sizing};
use anabranch_ir::{Operand, Prim, Type, Value, infer};
use anabranch_tensor::{DType, Tensor, element_count, err};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC::UnsignedLessThan;

use super::Codegen;
use super::dense::Scalars;
use super::extent::{AT_MOST, Extent, Extents, all_fixed};

impl Codegen<'_, '_> {
    /// Whether [`result_dims`](Self::result_dims) can read the primitive's shape or index operands.
    pub(super) fn has_readable_sizes(&self, prim: &Prim, args: &[Value]) -> bool {
        prim.info().split(args).1.iter().all(|&arg| self.in_registers(arg))
    }

    /// Checks the operands' dimensions, and gives the result's. It reads no tensor's elements.
    pub(super) fn result_dims(&mut self, prim: &Prim, args: &[Value], result: Value) -> Extents {
        let (typed, program) = (self.layout(result).dims, self.unit.program);
        let known = || typed.iter().map(|dim| dim.map(Extent::from));
        let settled = args.iter().all(|&arg| program.ty(arg).element_count().is_some())
            && prim.info().split(args).1.iter().all(|&arg| program.constant(arg).is_some());
        if let Some(dims) = known().collect::<Option<_>>().filter(|_| settled) {
            return dims;
        }
        let dims = shape_rules::result_dims(self, prim, args, &typed)
            .unwrap_or_else(|| self.inferred_dims(prim, args, typed.len()));
        dims.into_iter().zip(known()).map(|(dim, known)| known.unwrap_or(dim)).collect()
    }

    fn require_either(&mut self, a: Extent, b: Extent) -> Option<()> {
        let holds = self.either(a, b);
        self.require(holds);
        Some(())
    }

    /// Applies the primitive's typing rule at run time, for the rules that are too rare to compile.
    fn inferred_dims(&mut self, prim: &Prim, args: &[Value], rank: usize) -> Extents {
        let (tensors, sizes) = prim.info().split(args);
        let shapes: Vec<_> =
            tensors.iter().map(|&arg| (self.layout(arg).dtype, self.dims(arg))).collect();
        let shape = sizes.first().and_then(|&shape| self.integers(shape));
        let extents: Extents =
            shapes.iter().map(|(_, dims)| dims).chain(&shape).flatten().copied().collect();
        let inputs: Scalars = extents.into_iter().map(|extent| self.word(extent)).collect();
        let ranks: Vec<_> = shapes.iter().map(|(dtype, dims)| (*dtype, dims.len())).collect();
        let (prim, entries) = (prim.clone(), shape.map(|shape| shape.len()));
        let dims = self.call(&inputs, rank, move |_, words| {
            let mut types: Vec<_> =
                ranks.iter().map(|&(dtype, rank)| Type::fixed(dtype, words.take(rank))).collect();
            let shape = entries
                .map(|len| Tensor::vector(words.take(len).iter().map(|&n| n as i64).collect()));
            types.extend(entries.map(|len| Type::fixed(DType::I64, &[len])));
            let known = |i: usize| shape.as_ref().filter(|_| i == ranks.len());
            let operands: Vec<_> =
                types.iter().enumerate().map(|(i, ty)| Operand::new(ty, known(i))).collect();
            let dims = infer(&prim, &operands)?.0[0]
                .fixed_dims()
                .ok_or_else(|| err!(Internal, "no shape"))?;
            element_count(&dims)?;
            words.take(rank).copy_from_slice(&dims);
            Ok(())
        });
        dims.into_iter().map(Extent::Dynamic).collect()
    }

    /// The number of elements, if it is small enough to unroll a loop over them.
    pub(super) fn unrollable(dims: &[Extent], dtype: DType) -> Option<usize> {
        let count = element_count(&all_fixed(dims)?).ok()?;
        (count <= crate::form::MAX_IN_REGISTERS && crate::form::is_scalar(dtype)).then_some(count)
    }
}

/// What cannot be settled while compiling becomes a check.
impl Sizing for Codegen<'_, '_> {
    type Size = Extent;

    fn fixed(&mut self, size: usize) -> Extent {
        size.into()
    }

    fn sum(&mut self, a: &Extent, b: &Extent) -> Extent {
        self.plus(*a, *b)
    }

    fn multiple(&mut self, a: &Extent, b: &Extent) -> Extent {
        self.times(*a, *b)
    }

    fn quotient(&mut self, a: &Extent, b: &Extent) -> Option<Extent> {
        if *b == Extent::ONE {
            return Some(*a);
        }
        let (a, b) = (self.word(*a), self.word(*b));
        Some(Extent::Dynamic(self.b.ins().udiv(a, b)))
    }

    fn equate(&mut self, a: &Extent, b: &Extent) -> Option<Extent> {
        self.require_equal(&[*a], &[*b]);
        Some(*a)
    }

    fn unify(&mut self, &a: &Extent, &b: &Extent) -> Option<Extent> {
        if a == b || b == Extent::ONE {
            return Some(a);
        }
        let (a_is_one, b_is_one) = (self.equal(a, Extent::ONE), self.equal(b, Extent::ONE));
        let (same, any_one) = (self.equal(a, b), self.either(a_is_one, b_is_one));
        self.require_either(same, any_one)?;
        Some(self.choose(a_is_one, b, a))
    }

    fn stretch(&mut self, from: &Extent, to: &Extent) -> Option<()> {
        let (same, one) = (self.equal(*from, *to), self.equal(*from, Extent::ONE));
        self.require_either(same, one)
    }
}

impl Operands for Codegen<'_, '_> {
    fn dims_of(&mut self, value: Value) -> Option<Extents> {
        Some(self.dims(value))
    }

    fn entry(&mut self, value: Value, position: usize) -> Option<Extent> {
        self.integers(value)?.get(position).copied()
    }

    fn at_least(&mut self, size: &Extent, least: usize) -> Option<()> {
        let holds = self.holds(least.into(), AT_MOST, *size);
        self.require(holds);
        Some(())
    }

    fn names(&mut self, entry: &Extent, size: &Extent) -> Option<()> {
        let (open, named) = (self.equal(*entry, Extent::Fixed(-1)), self.equal(*entry, *size));
        self.require_either(open, named)
    }

    fn spans(&mut self, dim: &Extent, [&start, &len]: [&Extent; 2], stride: isize) -> Option<()> {
        let (empty, steps) = (self.equal(len, Extent::ZERO), self.plus(len, Extent::Fixed(-1)));
        let span = self.times(steps, Extent::Fixed(stride as i64));
        let last = self.plus(start, span);
        // The first of these keeps the others from overflowing.
        let longest = Extent::Fixed(i64::MAX / 2 / stride.unsigned_abs() as i64 + 1);
        let short = self.holds(len, AT_MOST, longest);
        self.require(short);
        [start, last].into_iter().take(if last == start { 1 } else { 2 }).try_for_each(|index| {
            let inside = self.holds(index, UnsignedLessThan, *dim);
            self.require_either(empty, inside)
        })
    }
}
