//! Seeded random programs, with arguments for them.
//!
//! A program is grown backwards: each rule makes a value of a wanted dtype and actual size, from
//! operands that it wants in turn. Its static type may say less. Engines may round differently, so
//! whatever jumps (a comparison, `floor`, a cast to an integer) gets only *exact* operands, and
//! everything else is kept near 1 in size.

mod arithmetic;
mod control;
mod movement;

use std::sync::Arc;

use anabranch_interp::eval;
use anabranch_ir::{
    Builder, Datum, Env, Origin, Prim, Program, Type, Value, Values, Variable, rebuild,
};
use anabranch_tensor::{DType, Dims, Result, Tensor};
use fastrand::Rng;

/// What a program may hold.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Those of its data. Indices and conditions have their own.
    pub dtypes: &'static [DType],
    /// The dimensions to choose from, if not the usual mix of mostly small ones.
    pub sizes: Option<&'static [usize]>,
    pub dynamic_shapes: bool,
    pub lists: bool,
    pub calls: bool,
    pub variables: bool,
    /// Whether some programs fail. Others always have failures that their guards prevent.
    pub failures: bool,
    /// Whether nothing jumps as a float argument changes, as finite differences need.
    pub continuous: bool,
    /// Whether it has been through the folding builder, as every real program has.
    pub folded: bool,
}

impl Default for Options {
    fn default() -> Self {
        use DType::*;
        Self {
            dtypes: &[F32, F32, F32, F32, F32, F32, F64, F64, I32, I32, I64, Bool, U8, I16, F16],
            sizes: None,
            dynamic_shapes: true,
            lists: true,
            calls: true,
            variables: true,
            failures: true,
            continuous: false,
            folded: true,
        }
    }
}

impl Options {
    /// Float64 programs whose derivatives can be checked by finite differences.
    pub fn differentiable() -> Self {
        Self {
            dtypes: &[DType::F64],
            variables: false,
            failures: false,
            continuous: true,
            ..Self::default()
        }
    }
}

pub struct Sample {
    pub program: Program,
    tensors: Vec<Tensor>,
}

impl Sample {
    /// The arguments, with a fresh variable where the program takes one.
    pub fn args(&self) -> Vec<Datum> {
        let arg = |(tensor, &param): (&Tensor, &Value)| match self.program.ty(param) {
            Type::Variable(_) => {
                Datum::Variable(Arc::new(Variable::new("v", Some(tensor.clone().into()))))
            }
            _ => tensor.clone().into(),
        };
        self.tensors.iter().zip(&self.program.main().body.params).map(arg).collect()
    }
}

pub fn random_program(seed: u64, options: Options) -> Sample {
    let mut rng = Rng::with_seed(seed);
    let sizes: &[usize] = match rng.u8(..8) {
        0 => &[0, 1, 2, 3],
        1 | 2 => &[1, 3, 8, 17, 32],
        3 => &[2, 5, 64, 130],
        _ => &[1, 2, 3, 4],
    };
    let options = Options {
        dynamic_shapes: options.dynamic_shapes && rng.bool(),
        failures: options.failures && rng.u8(..4) == 0,
        ..options
    };
    let mut generator = Generator {
        rng,
        options,
        sizes: options.sizes.unwrap_or(sizes),
        tensors: vec![],
        scope: Scope::default(),
        in_main: true,
        nodes: 0,
    };
    let program =
        generator.program().unwrap_or_else(|error| panic!("seed {seed} is ill-typed: {error}"));
    Sample { program, tensors: generator.tensors }
}

/// What a value must be when the program runs.
#[derive(Clone, Debug, PartialEq)]
struct Want {
    dtype: DType,
    dims: Dims,
    /// Whether every engine must give the same number.
    exact: bool,
}

impl Want {
    fn new(dtype: DType, dims: &[usize], exact: bool) -> Self {
        Self {
            dtype,
            dims: dims.into(),
            exact: exact || !matches!(dtype.real(), DType::F32 | DType::F64),
        }
    }

    fn exact(dtype: DType, dims: &[usize]) -> Self {
        Self::new(dtype, dims, true)
    }

    fn sized(&self, dims: &[usize]) -> Self {
        Self { dims: dims.into(), ..*self }
    }

    fn resized(&self, axis: usize, size: usize) -> Self {
        let mut want = self.clone();
        want.dims[axis] = size;
        want
    }

    fn with_axis(&self, axis: usize, size: usize) -> Self {
        let mut want = self.clone();
        want.dims.insert(axis, size);
        want
    }

    fn len(&self) -> usize {
        self.dims.iter().product()
    }
}

/// What the region being built can use.
#[derive(Clone, Default)]
struct Scope {
    values: Vec<(Want, Value)>,
    variables: Vec<(Want, Value)>,
    /// How many regions and calls lie around it.
    depth: usize,
}

/// Builds a value, or declines before building anything.
type Rule = fn(&mut Generator, &mut Builder, &Want, u32) -> Result<Option<Value>>;

struct Generator {
    rng: Rng,
    options: Options,
    sizes: &'static [usize],
    tensors: Vec<Tensor>,
    scope: Scope,
    in_main: bool,
    nodes: usize,
}

const MAX_ELEMENTS: usize = 5000;
const MAX_NODES: usize = 120;

impl Generator {
    fn program(&mut self) -> Result<Program> {
        let b = &mut Builder::new(None).strict();
        b.begin_function(&[]);
        if self.options.variables && self.one_in(3) {
            let want = self.any_want();
            let tensor = self.tensor(&want)?;
            let variable = b.add_param(Type::Variable(Type::of(&tensor).into()));
            self.tensors.push(tensor);
            self.scope.variables.push((want, variable));
        }
        let mut results = Values::new();
        for _ in 0..self.rng.usize(1..=3) {
            let want = self.any_want();
            results.push(self.computed(b, &want, 4)?);
        }
        for &(_, variable) in &self.scope.variables {
            results.push(b.prim(Prim::Read, &[variable])?);
        }
        let main = b.end_function("main", &results);
        let program = std::mem::replace(b, Builder::new(None)).finish(main)?;
        if self.options.folded {
            rebuild(&program, anabranch_interp::builder(), &mut ())
        } else {
            Ok(program)
        }
    }

    /// A value that is at hand, or one computed by at most `fuel` rules in a row.
    fn value(&mut self, b: &mut Builder, want: &Want, fuel: u32) -> Result<Value> {
        let suits = |has: &Want| {
            has.dtype == want.dtype && has.dims == want.dims && has.exact >= want.exact
        };
        let at_hand: Values = self
            .scope
            .values
            .iter()
            .filter(|(has, _)| suits(has))
            .map(|&(_, value)| value)
            .collect();
        let spent = fuel == 0 || self.nodes > MAX_NODES;
        if !at_hand.is_empty() && self.rng.u8(..8) < if spent { 7 } else { 2 } {
            return Ok(self.pick(&at_hand));
        }
        if spent { self.leaf(b, want) } else { self.computed(b, want, fuel - 1) }
    }

    fn computed(&mut self, b: &mut Builder, want: &Want, fuel: u32) -> Result<Value> {
        self.nodes += 1;
        let outer = b.set_origin(Origin::new(format!("n{}", self.nodes), "", &Origin::default()));
        let value = loop {
            let rules = match self.rng.u8(..10) {
                _ if want.len() > MAX_ELEMENTS => break self.leaf(b, want)?,
                0..4 => arithmetic::RULES,
                4..7 => movement::RULES,
                _ if fuel == 0 || self.scope.depth >= 3 => continue,
                _ => control::RULES,
            };
            if let Some(value) = self.pick(rules)(self, b, want, fuel)? {
                break value;
            }
        };
        b.set_origin(outer);
        self.scope.values.push((want.clone(), value));
        Ok(value)
    }

    /// A new argument or constant.
    fn leaf(&mut self, b: &mut Builder, want: &Want) -> Result<Value> {
        let tensor = self.tensor(want)?;
        let must_not_vary = self.options.continuous && want.exact && want.dtype.is_inexact();
        if !self.in_main || must_not_vary || self.one_in(6) {
            return Ok(b.constant(tensor));
        }
        self.argument(b, want, tensor)
    }

    fn argument(&mut self, b: &mut Builder, want: &Want, tensor: Tensor) -> Result<Value> {
        let value = b.add_param(self.static_type(want));
        self.tensors.push(tensor);
        self.scope.values.push((want.clone(), value));
        Ok(value)
    }

    fn tensor(&mut self, want: &Want) -> Result<Tensor> {
        let number = |_| match want.dtype {
            DType::Bool => self.rng.u8(..2).into(),
            dtype if dtype.is_unsigned() => self.rng.u8(..200).into(),
            dtype if dtype.is_signed() => self.rng.i8(-9..10).into(),
            _ if want.exact => f64::from(self.rng.i8(-8..9)) / 4.0,
            _ => self.rng.f64() * 2.0 - 1.0,
        };
        let numbers = Tensor::new(&want.dims, (0..want.len()).map(number).collect())?;
        eval(&Prim::Cast(want.dtype), vec![numbers.into()], &[], &Env::default())?
            .remove(0)
            .into_tensor()
    }

    /// A type for `want` that may leave some dimensions unknown.
    fn static_type(&mut self, want: &Want) -> Type {
        let known = |&dim: &usize| (!self.options.dynamic_shapes || self.rng.bool()).then_some(dim);
        Type::Tensor(want.dtype, want.dims.iter().map(known).collect())
    }

    /// An integer scalar or vector, which the compiler may not get to know.
    fn sizes(&mut self, b: &mut Builder, sizes: Tensor) -> Value {
        if !(self.options.dynamic_shapes && self.in_main && self.one_in(3)) {
            return b.constant(sizes);
        }
        let value = b.add_param(Type::of(&sizes));
        self.tensors.push(sizes);
        value
    }

    fn shape(&mut self, b: &mut Builder, dims: &[usize]) -> Value {
        self.sizes(b, Tensor::vector(dims.iter().map(|&dim| dim as i64).collect()))
    }

    fn count(&mut self, b: &mut Builder, count: usize) -> Value {
        self.sizes(b, Tensor::scalar(count as i32))
    }

    /// Integers below `size`, which is not 0, unless this is where the program is to fail.
    fn indices(
        &mut self,
        b: &mut Builder,
        dims: &[usize],
        size: usize,
        fuel: u32,
    ) -> Result<Value> {
        let dtype = self.pick(&[DType::I32, DType::I64]);
        let any = self.value(b, &Want::exact(dtype, dims), fuel.min(1))?;
        let size = if self.options.failures && self.one_in(8) { size + 2 } else { size };
        let size = b.number(dtype, size as f64)?;
        b.binary(anabranch_ir::Binary::FloorMod, any, size)
    }

    fn any_want(&mut self) -> Want {
        let mut dims = Dims::new();
        for _ in 0..self.pick(&[0, 1, 1, 2, 2, 2, 3, 4]) {
            dims.push(self.size_beside(dims.iter().product()));
        }
        Want::new(self.pick(self.options.dtypes), &dims, self.one_in(5))
    }

    /// A size for one more axis of a tensor that has `len` elements so far.
    fn size_beside(&mut self, len: usize) -> usize {
        let size = self.pick(self.sizes);
        if size * len > MAX_ELEMENTS { 1 } else { size }
    }

    fn axis(&mut self, want: &Want) -> Option<usize> {
        self.rng.choice(0..want.dims.len())
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }
}
