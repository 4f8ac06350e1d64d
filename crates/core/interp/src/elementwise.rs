//! Elementwise primitives. Each writes over an operand that nothing else holds.

use std::cmp::Ordering;

use anabranch_ir::{Binary, Compare, Unary};
use anabranch_tensor::{
    Complex64, DType, Result, Tensor, bail, dispatch, element_count, ensure, memory,
};

use crate::cast::{cast, working};
use crate::movement::broadcast;
use crate::scalar::Scalar;
use crate::strided::{View, combine};

pub fn unary(op: Unary, x: Tensor) -> Result<Tensor> {
    let dtype = x.dtype();
    if dtype.is_complex() && matches!(op, Unary::Abs | Unary::Real | Unary::Imag) {
        let mut x = cast(x, DType::C128)?;
        for z in x.data_mut::<Complex64>()? {
            z.re = match op {
                Unary::Abs => z.norm(),
                Unary::Imag => z.im,
                _ => z.re,
            };
        }
        return cast(x, dtype.real());
    }
    let mut x = cast(x, working(dtype))?;
    dispatch!(x.dtype(), [bool int float complex], T => map(x.data_mut()?, T::unary(op)),
        _ => bail!(Internal, "{} is not defined on {dtype}", op.name()));
    cast(x, dtype)
}

fn map<T: Copy>(elements: &mut [T], op: fn(T) -> T) {
    for element in elements {
        *element = op(*element);
    }
}

pub fn binary(op: Binary, x: Tensor, y: Tensor, dims: &[usize]) -> Result<Tensor> {
    let dtype = x.dtype();
    if op == Binary::Complex {
        return complex(broadcast(x, dims)?, broadcast(y, dims)?);
    }
    if dtype.is_integer() && !dims.contains(&0) {
        check_integer_domain(op, &y)?;
    }
    let (mut x, y) = (broadcast(cast(x, working(dtype))?, dims)?, cast(y, working(dtype))?);
    let from = View::broadcast(y.dims(), dims.len());
    combine((&mut x, &View::dense(dims)), (&y, &from), dims, Some(op))?;
    cast(x, dtype)
}

fn check_integer_domain(op: Binary, y: &Tensor) -> Result<()> {
    match op {
        Binary::Div | Binary::Rem | Binary::FloorDiv | Binary::FloorMod => {
            ensure!(!y.to_i64s()?.contains(&0), "integer division by zero");
        }
        Binary::Pow if y.dtype().is_signed() => {
            ensure!(
                y.to_i64s()?.iter().all(|&n| n >= 0),
                "integers cannot be raised to a negative power"
            );
        }
        _ => {}
    }
    Ok(())
}

fn complex(re: Tensor, im: Tensor) -> Result<Tensor> {
    let dtype = if re.dtype() == DType::F32 { DType::C64 } else { DType::C128 };
    let (mut result, im) = (cast(re, DType::C128)?, cast(im, DType::F64)?);
    for (z, &im) in result.data_mut::<Complex64>()?.iter_mut().zip(im.data()?) {
        z.im = im;
    }
    cast(result, dtype)
}

pub fn compare(op: Compare, x: Tensor, y: Tensor, dims: &[usize]) -> Result<Tensor> {
    let holds: fn(Option<Ordering>) -> bool = match op {
        Compare::Eq => |order| order.is_some_and(Ordering::is_eq),
        Compare::Ne => |order| order.is_none_or(Ordering::is_ne),
        Compare::Lt => |order| order.is_some_and(Ordering::is_lt),
        Compare::Le => |order| order.is_some_and(Ordering::is_le),
        Compare::Gt => |order| order.is_some_and(Ordering::is_gt),
        Compare::Ge => |order| order.is_some_and(Ordering::is_ge),
    };
    let spread = |x: Tensor| if x.len() == 1 { Ok(x) } else { broadcast(x, dims) };
    let (x, y) = (spread(x)?, spread(y)?);
    let mut result = memory::filled(false, element_count(dims)?)?;
    dispatch!(x.dtype(), T => compare_elements::<T>(holds, x.data()?, y.data()?, &mut result));
    Tensor::new(dims, result)
}

fn compare_elements<T: Scalar>(
    holds: fn(Option<Ordering>) -> bool,
    x: &[T],
    y: &[T],
    result: &mut [bool],
) {
    for (result, (x, y)) in result.iter_mut().zip(x.iter().cycle().zip(y.iter().cycle())) {
        *result = holds(x.order(y));
    }
}

pub fn select(
    condition: Tensor,
    if_true: Tensor,
    if_false: Tensor,
    dims: &[usize],
) -> Result<Tensor> {
    if let [whole] = condition.data::<bool>()? {
        return broadcast(if *whole { if_true } else { if_false }, dims);
    }
    let (condition, if_true) = (broadcast(condition, dims)?, broadcast(if_true, dims)?);
    let (condition, mut result) = (condition.data()?, broadcast(if_false, dims)?);
    let text = result.text_len();
    dispatch!(result.dtype(), T => copy_where::<T>(condition, if_true.data()?, result.data_mut()?));
    result.count_text(result.text_len(), text);
    Ok(result)
}

fn copy_where<T: Clone>(mask: &[bool], from: &[T], to: &mut [T]) {
    for (i, &chosen) in mask.iter().enumerate() {
        if chosen {
            to[i] = from[i].clone();
        }
    }
}
