//! Short ways to write common instructions and shape arithmetic.

use anabranch_tensor::{
    Complex32, Complex64, DType, Error, Result, Tensor, bail, bf16, dispatch, err, f16,
};

use crate::{Binary, Builder, Compare, Indexing, Prim, Reduction, Type, Unary, Value, Values};

macro_rules! binary_methods {
    ($($method:ident $op:ident,)*) => {$(
        pub fn $method(&mut self, x: Value, y: Value) -> Result<Value> {
            self.binary(Binary::$op, x, y)
        }
    )*};
}

impl Builder {
    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn dtype(&self, x: Value) -> Result<DType> {
        self.check_operands(&[x])?;
        self.ty(x)
            .dtype()
            .ok_or_else(|| self.run_time_error(err!("expected a tensor, got {}", self.ty(x))))
    }

    /// An int64 scalar.
    pub fn int(&mut self, n: i64) -> Value {
        self.constant(Tensor::scalar(n))
    }

    /// An int64 vector.
    pub fn ints(&mut self, ns: &[i64]) -> Value {
        self.constant(Tensor::vector(ns.to_vec()))
    }

    /// A shape operand.
    pub fn dims(&mut self, dims: &[usize]) -> Value {
        self.constant(Tensor::vector(dims.iter().map(|&dim| dim as i64).collect()))
    }

    /// A scalar of any dtype but string.
    #[allow(clippy::unnecessary_cast)]
    pub fn number(&mut self, dtype: DType, n: f64) -> Result<Value> {
        let tensor = match dtype {
            DType::Bool => Tensor::scalar(n != 0.0),
            DType::F16 => Tensor::scalar(f16::from_f64(n)),
            DType::BF16 => Tensor::scalar(bf16::from_f64(n)),
            DType::C64 => Tensor::scalar(Complex32::from(n as f32)),
            DType::C128 => Tensor::scalar(Complex64::from(n)),
            _ => {
                dispatch!(dtype, [int float], T => Tensor::scalar(n as T), _ => bail!("{dtype} is not a number"))
            }
        };
        Ok(self.constant(tensor))
    }

    /// A scalar of the same dtype as `x`.
    pub fn number_like(&mut self, x: Value, n: f64) -> Result<Value> {
        self.number(self.dtype(x)?, n)
    }

    pub fn zeros(&mut self, dtype: DType, shape: Value) -> Result<Value> {
        let zero = self.constant(Tensor::zeros(dtype, &[])?);
        self.broadcast(zero, shape)
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Result<Value> {
        self.prim(Prim::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, x: Value, y: Value) -> Result<Value> {
        self.prim(Prim::Binary(op), &[x, y])
    }

    binary_methods! { add Add, sub Sub, mul Mul, div Div, max Max, min Min, and And, or Or, }

    pub fn compare(&mut self, op: Compare, x: Value, y: Value) -> Result<Value> {
        self.prim(Prim::Compare(op), &[x, y])
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.prim(Prim::Select, &[condition, if_true, if_false])
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.prim(Prim::Cast(dtype), &[x])
    }

    /// `x`, with a check at run time unless it is known to have the type `ty`.
    pub fn refine(&mut self, x: Value, ty: &Type) -> Result<Value> {
        if self.ty(x).is_within(ty) { Ok(x) } else { self.prim(Prim::Refine(ty.clone()), &[x]) }
    }

    pub fn shape_of(&mut self, x: Value) -> Result<Value> {
        self.prim(Prim::Shape, &[x])
    }

    /// The size of one axis, as an int64 scalar.
    pub fn dim(&mut self, x: Value, axis: usize) -> Result<Value> {
        if let Some(dim) = self.ty(x).shape().and_then(|shape| shape.dim(axis)) {
            return Ok(self.int(dim as i64));
        }
        let (shape, axis) = (self.shape_of(x)?, self.int(axis as i64));
        self.gather(shape, axis, 0)
    }

    /// The size of each axis of a tensor of known rank.
    pub fn all_dims(&mut self, x: Value) -> Result<Values> {
        (0..self.known_dims(x)?.len()).map(|axis| self.dim(x, axis)).collect()
    }

    /// The shape operand made of these integer scalars.
    pub fn shape_from(&mut self, dims: &[Value]) -> Result<Value> {
        let mut parts = Values::new();
        for &dim in dims {
            let dim = self.cast(dim, DType::I64)?;
            parts.push(self.reshape_to(dim, &[1])?);
        }
        if parts.is_empty() { Ok(self.dims(&[])) } else { self.concat(&parts, 0) }
    }

    pub fn reshape(&mut self, x: Value, shape: Value) -> Result<Value> {
        self.prim(Prim::Reshape, &[x, shape])
    }

    pub fn reshape_to(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        let shape = self.dims(dims);
        self.reshape(x, shape)
    }

    /// Inserts an axis of size 1 at each of `axes`, which are positions in the result, in order.
    pub fn expand_dims(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let mut sources: Vec<_> = (0..self.known_dims(x)?.len()).map(Some).collect();
        for &axis in axes {
            if axis > sources.len() {
                return Err(
                    self.run_time_error(err!("axis {axis} is out of range for {}", self.ty(x)))
                );
            }
            sources.insert(axis, None);
        }
        self.regroup(x, &sources)
    }

    /// Removes `axes`, which have size 1.
    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let kept = (0..self.known_dims(x)?.len()).filter(|axis| !axes.contains(axis));
        self.regroup(x, &kept.map(Some).collect::<Vec<_>>())
    }

    /// Reshapes `x` to the sizes of these axes of its own, where `None` stands for 1.
    fn regroup(&mut self, x: Value, sources: &[Option<usize>]) -> Result<Value> {
        let known = self.known_dims(x)?;
        let unknown = known.iter().filter(|dim| dim.is_none()).count();
        // A lone unknown size can be -1, which needs no arithmetic at run time.
        let shape = if unknown == 0 || (unknown == 1 && !known.contains(&Some(0))) {
            let entry = |axis: usize| known[axis].map_or(-1, |dim| dim as i64);
            self.ints(&sources.iter().map(|source| source.map_or(1, entry)).collect::<Vec<_>>())
        } else {
            let one = self.int(1);
            let dims =
                sources.iter().map(|source| source.map_or(Ok(one), |axis| self.dim(x, axis)));
            let dims = dims.collect::<Result<Values>>()?;
            self.shape_from(&dims)?
        };
        self.reshape(x, shape)
    }

    pub fn broadcast(&mut self, x: Value, shape: Value) -> Result<Value> {
        self.prim(Prim::Broadcast, &[x, shape])
    }

    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        self.prim(Prim::Transpose(permutation.into()), &[x])
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.prim(Prim::Concat { axis }, parts)
    }

    pub fn slice(&mut self, x: Value, axis: usize, start: Value, len: Value) -> Result<Value> {
        self.prim(Prim::Slice { axis, stride: 1 }, &[x, start, len])
    }

    pub fn gather(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        self.prim(Prim::Gather(Indexing { axis, ..Indexing::default() }), &[x, indices])
    }

    pub fn reduce(&mut self, op: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        self.prim(Prim::Reduce { op, axes: axes.into() }, &[x])
    }

    pub fn matmul(
        &mut self,
        a: Value,
        b: Value,
        transpose_a: bool,
        transpose_b: bool,
    ) -> Result<Value> {
        self.prim(Prim::MatMul { transpose_a, transpose_b }, &[a, b])
    }

    /// A list of `len` unwritten elements, with no promise about their shape and no limit.
    pub fn list_new(&mut self, element: Type, len: Value) -> Result<Value> {
        let none = self.int(-1);
        self.prim(Prim::ListNew(element), &[len, none, none])
    }

    /// Fails with `error`, followed by `data`, unless the bool scalar `condition` holds.
    pub fn require(&mut self, condition: Value, error: Error, data: &[Value]) -> Result<()> {
        let fail = Prim::Fail { error, shown: 8 };
        self.branch(condition, 0, |b, holds| {
            if !holds {
                b.prim(fail.clone(), data)?;
            }
            Ok(Values::new())
        })?;
        Ok(())
    }
}
