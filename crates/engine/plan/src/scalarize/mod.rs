//! Turns a primitive on small tensors into arithmetic on their elements.
//!
//! ```text
//! %y: float32[2] = matmul(%m, %x)     y0 = add(mul(m0, x0), mul(m1, x1))
//!                                     y1 = add(mul(m2, x0), mul(m3, x1))
//! %z: float32[] = gather(%y, %i)      fail if i < 0 or i > 1
//!                                     z0 = select(eq(i, 1), y1, y0)
//! ```
//!
//! The scalar form goes straight to a back end's [`Scalars`], where an element is a register, a
//! vector with a lane for each trip, or a name in a shader. It is not a second program, because a
//! loop in lanes or in a shader keeps its tensor form to fall back on, and because Cranelift's
//! emitter packs whole rows. Sums and products are taken from first to last.

mod picks;
mod reductions;

use anabranch_ir::{
    Binary, Class, Compare, Datum, Decomposition, Env, Prim, Program, Reduction, Role, Step, Type,
    Value,
};
use anabranch_tensor::{DType, Dims, Tensor, strides};

use crate::element_bits;
pub use picks::Picking;
pub use reductions::identity_bits;

/// A back end's way of computing with single elements. A method gives `None` for what it cannot do.
pub trait Scalars {
    type Element: Clone;

    /// The elements of a value in row-major order, if they are few enough.
    fn elements(&mut self, value: Value) -> Option<Vec<Self::Element>>;

    /// The number whose bits are the low ones of `bits`.
    fn constant(&mut self, dtype: DType, bits: i64) -> Option<Self::Element>;

    /// An elementwise primitive whose last operand has `dtype`. Where it is not defined, a failure
    /// has been recorded and any result will do.
    fn apply(
        &mut self,
        prim: &Prim,
        dtype: DType,
        operands: &[Self::Element],
    ) -> Option<Self::Element>;

    /// Makes the instruction fail if a bool is true.
    fn fail_if(&mut self, condition: &Self::Element);

    /// The least and the greatest that an integer scalar can be, if that is known.
    fn bounds(&self, _value: Value) -> Option<[i64; 2]> {
        None
    }

    /// A select by a condition on an index, as opposed to one on the elements chosen from.
    fn choose(&mut self, dtype: DType, operands: [Self::Element; 3]) -> Option<Self::Element> {
        self.apply(&Prim::Select, dtype, &operands)
    }

    /// `x * y + sum`, as a step of a matrix product.
    fn multiply_add(
        &mut self,
        dtype: DType,
        [x, y, sum]: [Self::Element; 3],
    ) -> Option<Self::Element> {
        let product = self.apply(&Prim::Binary(Binary::Mul), dtype, &[x, y])?;
        self.apply(&Prim::Binary(Binary::Add), dtype, &[sum, product])
    }

    /// The product of two row-major matrices, if there is a better way than an element at a time.
    fn whole_product(
        &mut self,
        _dtype: DType,
        _factors: [&[Self::Element]; 2],
        _depth: usize,
    ) -> Option<Vec<Self::Element>> {
        None
    }
}

/// The elements of `result`, which the caller has found to be small. Gives `None` if an operand is
/// not, if a size is known only at run time, or if the back end lacks a step.
pub fn scalarize<S: Scalars>(
    s: &mut S,
    program: &Program,
    prim: &Prim,
    args: &[Value],
    result: Value,
) -> Option<Vec<S::Element>> {
    let info = prim.info();
    let operand = |(position, &arg): (usize, &Value)| {
        let (ty, constant) = (program.ty(arg), program.constant(arg).cloned());
        let (dtype, dims, bounds) = (ty.dtype()?, ty.fixed_dims()?, s.bounds(arg));
        let elements = match (info.role(position), &constant) {
            (Role::Size, None) => return None,
            (Role::Data, _) | (_, None) => s.elements(arg)?,
            _ => vec![],
        };
        Some(Small { dtype, dims, elements, constant, bounds })
    };
    let operands = args.iter().enumerate().map(operand).collect::<Option<_>>()?;
    unroll(s, prim, operands, program.ty(result))
}

/// An operand.
#[derive(Clone)]
struct Small<E> {
    dtype: DType,
    dims: Dims,
    /// Empty for a constant that only gives positions or sizes.
    elements: Vec<E>,
    constant: Option<Tensor>,
    bounds: Option<[i64; 2]>,
}

impl<E: Clone> Small<E> {
    fn at(&self, positions: &[usize]) -> Vec<E> {
        positions.iter().map(|&position| self.elements[position].clone()).collect()
    }

    fn broadcast(&self, dims: &[usize]) -> Vec<E> {
        self.at(&broadcast_positions(&self.dims, dims))
    }
}

fn unroll<S: Scalars>(
    s: &mut S,
    prim: &Prim,
    mut args: Vec<Small<S::Element>>,
    result: &Type,
) -> Option<Vec<S::Element>> {
    let (dtype, dims, x) = (result.dtype()?, result.fixed_dims()?, args.first()?);
    match (prim, prim.info().class) {
        (_, Class::Identity) => Some(args.swap_remove(0).elements),
        (_, Class::Elementwise) => elementwise(s, prim, &args, &dims),
        (_, Class::Movement) if let Some(elements) = moved(s, prim, &args) => Some(elements),
        _ if let Some(picking) = Picking::of(prim) => picking.unroll(s, args, &dims),
        (Prim::ZerosLike, _) => Some(vec![s.constant(dtype, 0)?; x.elements.len()]),
        (Prim::Accumulate, _) if dtype == DType::Bool => Some(args.swap_remove(0).elements),
        (Prim::Accumulate, _) => elementwise(s, &Prim::Binary(Binary::Add), &args, &dims),
        (Prim::Iota(_), _) => (0..dims[0]).map(|i| whole_number(s, dtype, i)).collect(),
        (Prim::SumTo, _) => reductions::reduce(s, Reduction::Sum, x, &dims),
        (Prim::Reduce { op, axes }, _) => {
            let mut kept = x.dims.clone();
            axes.iter().for_each(|&axis| kept[axis] = 1);
            reductions::reduce(s, *op, x, &kept)
        }
        (&Prim::ArgReduce { op, axis, .. }, _) => reductions::search(s, op, x, axis, dtype),
        (&Prim::Cumulative { op, axis, exclusive, reverse }, _) => {
            reductions::running(s, op, x, axis, exclusive, reverse)
        }
        (&Prim::MatMul { transpose_a, transpose_b }, _) => {
            reductions::matmul(s, [(x, transpose_a), (&args[1], transpose_b)], &dims)
        }
        _ => decomposed(s, prim, args),
    }
}

fn elementwise<S: Scalars>(
    s: &mut S,
    prim: &Prim,
    args: &[Small<S::Element>],
    dims: &[usize],
) -> Option<Vec<S::Element>> {
    let (last, count) = (args.last()?, dims.iter().product());
    if let Prim::Binary(op) = prim
        && let Some(fails) = op.fails_if(last.dtype).filter(|_| count > 0)
    {
        let is_valid = |&n: &i64| if fails == Compare::Eq { n != 0 } else { n >= 0 };
        let known = last.constant.as_ref().and_then(|it| it.to_i64s().ok());
        if !known.is_some_and(|all| all.iter().all(is_valid)) {
            for element in &last.elements {
                let operands = [element.clone(), s.constant(last.dtype, 0)?];
                let failing = s.apply(&Prim::Compare(fails), last.dtype, &operands)?;
                s.fail_if(&failing);
            }
        }
    }
    let operands: Vec<_> = args.iter().map(|arg| arg.broadcast(dims)).collect();
    let at = |i: usize| Vec::from_iter(operands.iter().map(|all| all[i].clone()));
    (0..count).map(|i| s.apply(prim, last.dtype, &at(i))).collect()
}

/// Has the interpreter move the elements' numbers, to see where each one goes. Gives `None` unless
/// all positions are constants and in range.
fn moved<S: Scalars>(
    s: &mut S,
    prim: &Prim,
    args: &[Small<S::Element>],
) -> Option<Vec<S::Element>> {
    let (info, mut elements) = (prim.info(), vec![]);
    let numbered = |(position, arg): (usize, &Small<S::Element>)| {
        if info.role(position) != Role::Data {
            return arg.constant.clone().map(Datum::from);
        }
        // Zero is left for what a lenient gather fills in.
        let first = elements.len() as i64 + 1;
        elements.extend_from_slice(&arg.elements);
        Tensor::new(&arg.dims, (first..=elements.len() as i64).collect()).ok().map(Datum::from)
    };
    let numbered = args.iter().enumerate().map(numbered).collect::<Option<_>>()?;
    let moved = anabranch_interp::eval(prim, numbered, &[], &Env::default()).ok()?;
    let element = |&number: &i64| match number {
        0 => s.constant(args[0].dtype, 0),
        _ => Some(elements[number as usize - 1].clone()),
    };
    moved[0].tensor().ok()?.data::<i64>().ok()?.iter().map(element).collect()
}

fn decomposed<S: Scalars>(
    s: &mut S,
    prim: &Prim,
    args: Vec<Small<S::Element>>,
) -> Option<Vec<S::Element>> {
    let types: Vec<_> = args.iter().map(|arg| Type::fixed(arg.dtype, &arg.dims)).collect();
    let mut take = |step: Step<Small<S::Element>>| {
        let (ty, elements, constant) = match step {
            Step::Apply(prim, args, ty) => (ty.clone(), unroll(s, prim, args, ty)?, None),
            Step::Constant(tensor) => {
                // A device may lack the dtype of a shape, whose elements nothing reads.
                let bits = tensor.bytes().ok()?.chunks(tensor.dtype().size()).map(element_bits);
                let is_shape = tensor.rank() > 0;
                let elements = bits.filter(|_| !is_shape).map(|it| s.constant(tensor.dtype(), it));
                (Type::of(tensor), elements.collect::<Option<_>>()?, Some(tensor.clone()))
            }
        };
        Some(Small { dtype: ty.dtype()?, dims: ty.fixed_dims()?, elements, constant, bounds: None })
    };
    let result = Decomposition::of(prim, &types)?.evaluate(args, |step| take(step).ok_or(()));
    Some(result.ok()?.elements)
}

fn whole_number<S: Scalars>(s: &mut S, dtype: DType, n: usize) -> Option<S::Element> {
    let bits = match dtype {
        DType::F32 => (n as f32).to_bits().into(),
        DType::F64 => (n as f64).to_bits() as i64,
        DType::Bool => (n > 0).into(),
        _ => dtype.is_integer().then_some(n as i64)?,
    };
    s.constant(dtype, bits)
}

/// For each index into `dims`, in row-major order, its sum of products with `steps`.
fn positions(dims: &[usize], steps: &[usize]) -> Vec<usize> {
    dims.iter().zip(steps).fold(vec![0], |outer, (&dim, &step)| {
        outer.into_iter().flat_map(|start| (0..dim).map(move |i| start + i * step)).collect()
    })
}

/// The element of a tensor of dimensions `from` that each of its broadcast to `to` is.
fn broadcast_positions(from: &[usize], to: &[usize]) -> Vec<usize> {
    let own = from.iter().zip(strides(from)).map(|(&dim, step)| if dim == 1 { 0 } else { step });
    positions(to, &Dims::from_iter(std::iter::repeat_n(0, to.len() - from.len()).chain(own)))
}
