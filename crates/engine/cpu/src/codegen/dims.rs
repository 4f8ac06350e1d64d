//! The dimensions of a primitive's result, and the checks on its operands that types leave open.

use anabranch_ir::{Indexing, Operand, Prim, Type, Value, infer};
use anabranch_tensor::{DType, Tensor, element_count, err};
use cranelift_codegen::ir::InstBuilder;

use super::Codegen;
use super::dense::Scalars;
use super::extent::{Extent, Extents, all_fixed};

impl Codegen<'_, '_> {
    /// Whether [`result_dims`](Self::result_dims) can read the primitive's shape or index operands.
    pub(super) fn has_readable_sizes(&self, prim: &Prim, args: &[Value]) -> bool {
        args[first_size_operand(prim, args)..].iter().all(|&arg| self.in_registers(arg))
    }

    /// Checks the operands' dimensions, and gives the result's. It reads no tensor's elements.
    pub(super) fn result_dims(&mut self, prim: &Prim, args: &[Value], result: Value) -> Extents {
        let known: Vec<_> =
            self.layout(result).dims.iter().map(|dim| dim.map(Extent::from)).collect();
        let sizes = &args[first_size_operand(prim, args)..];
        let settled = args.iter().all(|&arg| self.unit.program.ty(arg).element_count().is_some())
            && sizes.iter().all(|&arg| self.unit.program.constant(arg).is_some());
        if let Some(dims) = known.iter().copied().collect::<Option<_>>().filter(|_| settled) {
            return dims;
        }
        let dims = self.compute_dims(prim, args, &known);
        dims.into_iter().zip(known).map(|(dim, known)| known.unwrap_or(dim)).collect()
    }

    fn compute_dims(&mut self, prim: &Prim, args: &[Value], known: &[Option<Extent>]) -> Extents {
        let mut x = self.dims(args[0]);
        let size = |this: &mut Self, i: usize| this.index(args[i]).expect("a readable size");
        match prim {
            _ if prim.is_elementwise() => {
                for &arg in &args[1..] {
                    let other = self.dims(arg);
                    x = self.broadcast_dims(&x, &other);
                }
            }
            Prim::Accumulate => {
                let other = self.dims(args[1]);
                self.require_equal(&x, &other);
            }
            Prim::Refine(_) => {
                let expected: Extents =
                    known.iter().zip(&x).map(|(known, &dim)| known.unwrap_or(dim)).collect();
                self.require_equal(&x, &expected);
            }
            Prim::Softmax { .. } => {}
            Prim::Reshape
                if known.iter().filter(|dim| dim.is_none()).count() <= 1
                    && !known.contains(&Some(Extent::ZERO)) =>
            {
                return self.reshaped_dims(&x, args[1], known);
            }
            Prim::Broadcast | Prim::SumTo => {
                let shape = self.integers(args[1]).expect("a readable size");
                shape.iter().for_each(|&size| self.require_size(size));
                let (small, large) =
                    if *prim == Prim::Broadcast { (&x, &shape) } else { (&shape, &x) };
                for (&from, &to) in small.iter().rev().zip(large.iter().rev()) {
                    let (same, one) = (self.equal(from, to), self.equal(from, Extent::ONE));
                    let fits = self.either(same, one);
                    self.require(fits);
                }
                return shape;
            }
            Prim::Transpose(permutation) => {
                return permutation.iter().map(|&axis| x[axis]).collect();
            }
            Prim::Concat { axis } => {
                for &arg in &args[1..] {
                    let mut other = self.dims(arg);
                    x[*axis] = self.plus(x[*axis], other[*axis]);
                    other[*axis] = x[*axis];
                    self.require_equal(&x, &other);
                }
            }
            Prim::Pad { low, high } => {
                (0..x.len())
                    .for_each(|i| x[i] = self.plus(x[i], low[i].saturating_add(high[i]).into()));
            }
            Prim::Slice { axis, stride } => {
                let (start, len) = (size(self, 1), size(self, 2));
                self.require_size(len);
                self.require_slice(x[*axis], start, len, *stride);
                x[*axis] = len;
            }
            Prim::Gather(indexing) => return self.gathered_dims(*indexing, &x, args[1]),
            Prim::Reduce { axes, .. } => axes.iter().rev().for_each(|&axis| _ = x.remove(axis)),
            Prim::ArgReduce { axis, .. } => {
                let len = x.remove(*axis);
                self.require_below(Extent::ZERO, len);
            }
            Prim::MatMul { transpose_a, transpose_b } => {
                let mut y = self.dims(args[1]);
                let inner = x.remove(x.len() - 1 - usize::from(*transpose_a));
                let depth = y.remove(y.len() - 2 + usize::from(*transpose_b));
                self.require_equal(&[inner], &[depth]);
                let matrix = [x.remove(x.len() - 1), y.remove(y.len() - 1)];
                x = self.broadcast_dims(&x, &y);
                x.extend(matrix);
            }
            _ => return self.inferred_dims(prim, args, known.len()),
        }
        x
    }

    fn broadcast_dims(&mut self, a: &[Extent], b: &[Extent]) -> Extents {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut dims = Extents::from_slice(long);
        for (dim, &other) in dims[long.len() - short.len()..].iter_mut().zip(short) {
            if *dim != other && other != Extent::ONE {
                let (is_one, other_is_one) =
                    (self.equal(*dim, Extent::ONE), self.equal(other, Extent::ONE));
                let (same, any_one) = (self.equal(*dim, other), self.either(is_one, other_is_one));
                let fits = self.either(same, any_one);
                self.require(fits);
                *dim = self.choose(is_one, other, *dim);
            }
        }
        dims
    }

    /// For a reshape to at most one dimension that is not known, and none that is known to be zero.
    fn reshaped_dims(
        &mut self,
        from: &[Extent],
        shape: Value,
        known: &[Option<Extent>],
    ) -> Extents {
        let (total, fixed) = (
            self.product(from),
            self.product(&Extents::from_iter(known.iter().flatten().copied())),
        );
        let Some(open) = known.iter().position(Option::is_none) else {
            self.require_equal(&[total], &[fixed]);
            return known.iter().flatten().copied().collect();
        };
        let rest = match fixed {
            Extent::ONE => total,
            _ => {
                let (total, fixed) = (self.word(total), self.word(fixed));
                Extent::Dynamic(self.b.ins().udiv(total, fixed))
            }
        };
        let (asked, covered) =
            (self.integers(shape).expect("a readable size")[open], self.times(rest, fixed));
        let (wild, named) = (self.equal(asked, Extent::Fixed(-1)), self.equal(asked, rest));
        let fits = self.either(wild, named);
        self.require(fits);
        self.require_equal(&[covered], &[total]);
        known.iter().map(|dim| dim.unwrap_or(rest)).collect()
    }

    pub(super) fn require_slice(&mut self, dim: Extent, start: Extent, len: Extent, stride: isize) {
        use cranelift_codegen::ir::condcodes::IntCC::{SignedLessThanOrEqual, UnsignedLessThan};
        let (empty, steps) = (self.equal(len, Extent::ZERO), self.plus(len, Extent::Fixed(-1)));
        let span = self.times(steps, Extent::Fixed(stride as i64));
        let last = self.plus(start, span);
        // The first of these keeps the others from overflowing.
        let short = self.holds(
            len,
            SignedLessThanOrEqual,
            Extent::Fixed(i64::MAX / 2 / stride.unsigned_abs() as i64 + 1),
        );
        self.require(short);
        for index in [start, last].into_iter().take(if last == start { 1 } else { 2 }) {
            let inside = self.holds(index, UnsignedLessThan, dim);
            let fine = self.either(empty, inside);
            self.require(fine);
        }
    }

    pub(super) fn gathered_dims(
        &mut self,
        Indexing { axis, batch_dims, .. }: Indexing,
        x: &[Extent],
        indices: Value,
    ) -> Extents {
        let picks = self.dims(indices);
        self.require_equal(&x[..batch_dims], &picks[..batch_dims]);
        [&x[..axis], &picks[batch_dims..], &x[axis + 1..]].into_iter().flatten().copied().collect()
    }

    /// Applies the primitive's typing rule at run time, for the rules that are too rare to compile.
    fn inferred_dims(&mut self, prim: &Prim, args: &[Value], rank: usize) -> Extents {
        let (tensors, sizes) = args.split_at(first_size_operand(prim, args));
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

/// Where the operands that give sizes or positions begin.
fn first_size_operand(prim: &Prim, args: &[Value]) -> usize {
    match prim {
        Prim::Reshape | Prim::Broadcast | Prim::SumTo | Prim::Slice { .. } => 1,
        Prim::UpdateSlice { .. } | Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_) => 2,
        _ => args.len(),
    }
}
