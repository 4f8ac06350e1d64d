//! Dtype-blind access to the elements of tensors, which keeps kernels from being generic.

use anabranch_ir::{Env, Prim};
use anabranch_tensor::{DType, Result, Tensor, bail, ensure};

pub fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    eval(&Prim::Cast(dtype), &[tensor])
}

pub fn broadcast(tensor: &Tensor, dims: &[usize]) -> Result<Tensor> {
    eval(&Prim::Broadcast, &[tensor, &integers(DType::I64, &[dims.len()], dims)?])
}

fn eval(prim: &Prim, args: &[&Tensor]) -> Result<Tensor> {
    let args = args.iter().map(|&arg| arg.clone().into()).collect();
    anabranch_interp::eval(prim, args, &[], &Env::default())?.remove(0).into_tensor()
}

pub fn doubles(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(cast(tensor, DType::F64)?.data()?.to_vec())
}

/// The only element of a real tensor.
pub fn double(tensor: &Tensor) -> Result<f64> {
    cast(tensor, DType::F64)?.item()
}

/// The only element of an integer tensor.
pub fn integer(tensor: &Tensor) -> Result<i64> {
    cast(tensor, DType::I64)?.item()
}

/// The only element of an integer tensor, which `what` names if it is negative.
pub fn size(tensor: &Tensor, what: &str) -> Result<usize> {
    let n = integer(tensor)?;
    ensure!(n >= 0, "{what} must not be negative, but is {n}");
    Ok(n as usize)
}

/// Positions or counts as a tensor of an integer dtype.
pub fn integers(dtype: DType, dims: &[usize], numbers: &[usize]) -> Result<Tensor> {
    match dtype {
        DType::I32 => Tensor::new(dims, numbers.iter().map(|&n| n as i32).collect()),
        _ => cast(&Tensor::new(dims, numbers.iter().map(|&n| n as i64).collect())?, dtype),
    }
}

/// The dimensions of a tensor that must have rank `N`.
pub fn dims_of<const N: usize>(tensor: &Tensor, what: &str) -> Result<[usize; N]> {
    match tensor.dims().try_into() {
        Ok(dims) => Ok(dims),
        Err(_) => bail!("{what} must have rank {N}, but has shape {}", tensor.shape()),
    }
}

/// Numbers that are in the order of a real tensor's elements. Zeros are equal, and NaN is last.
pub fn order_keys(tensor: &Tensor) -> Result<Vec<u64>> {
    const SIGN: u64 = 1 << 63;
    let of_float = |x: f64| match (x + 0.0).to_bits() {
        _ if x.is_nan() => u64::MAX,
        bits if bits & SIGN == 0 => bits | SIGN,
        bits => !bits,
    };
    Ok(match tensor.dtype() {
        DType::F32 => tensor.data::<f32>()?.iter().map(|&x| of_float(x.into())).collect(),
        DType::F64 => tensor.data::<f64>()?.iter().map(|&x| of_float(x)).collect(),
        DType::I32 => tensor.data::<i32>()?.iter().map(|&n| n as u64 ^ SIGN).collect(),
        DType::U64 => tensor.data()?.to_vec(),
        dtype if dtype.is_float() => doubles(tensor)?.into_iter().map(of_float).collect(),
        DType::Bool => tensor.data::<bool>()?.iter().map(|&x| x.into()).collect(),
        _ => tensor.to_i64s()?.into_iter().map(|n| n as u64 ^ SIGN).collect(),
    })
}
