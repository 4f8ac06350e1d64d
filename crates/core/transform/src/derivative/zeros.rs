//! Zero derivatives, and the least that must be known of a value to make one.
//!
//! The derivative of a list is a list of the same length. An element that is a tensor may be
//! unwritten, which stands for zero. The derivative of a variable has the form of its content.

use anabranch_ir::{Builder, Prim, Type, Value};
use anabranch_tensor::{DType, Result, Shape};

/// Whether a value of this type can hold a number that has a derivative.
pub fn is_differentiable(ty: &Type) -> bool {
    match ty {
        Type::Never => false,
        Type::Tensor(dtype, _) => dtype.is_inexact(),
        Type::List { element: inner, .. } | Type::Variable(inner) => is_differentiable(inner),
        Type::Any => true,
    }
}

/// Whether `ty` is a list of tensors.
pub fn is_flat_list(ty: &Type) -> bool {
    matches!(ty.element(), Some(Type::Tensor(..) | Type::Never))
}

/// The *extent* of `x`: a tensor's shape, the length of a list of tensors, or else all of `x`.
/// Its form depends only on `ty`, which may be wider than the type of `x`.
pub fn extent(b: &mut Builder, x: Value, ty: &Type) -> Result<Value> {
    if let Some(known) = known_extent(b, ty) {
        return Ok(known);
    }
    match ty {
        Type::Tensor(..) => b.shape_of(x),
        Type::Variable(content) => {
            let read = b.prim(Prim::Read, &[x])?;
            extent(b, read, content)
        }
        _ if is_flat_list(ty) => b.prim(Prim::ListLen, &[x]),
        _ => Ok(x),
    }
}

/// The extent, if the type alone gives it.
pub fn known_extent(b: &mut Builder, ty: &Type) -> Option<Value> {
    match ty {
        Type::Variable(content) => known_extent(b, content),
        Type::List { len, .. } if is_flat_list(ty) => Some(b.int((*len)? as i64)),
        _ => Some(b.dims(&ty.fixed_dims()?)),
    }
}

pub fn extent_type(ty: &Type) -> Type {
    match ty {
        Type::Tensor(_, shape) => Type::Tensor(DType::I64, Shape::from_iter([shape.rank()])),
        Type::Variable(content) => extent_type(content),
        _ if is_flat_list(ty) => Type::scalar(DType::I64),
        _ => ty.clone(),
    }
}

/// The zero derivative of a value with this type and extent.
pub fn zeros(b: &mut Builder, ty: &Type, extent: Value) -> Result<Value> {
    let zeros = match ty {
        Type::Tensor(dtype, _) => b.zeros(*dtype, extent)?,
        Type::Variable(content) => return zeros(b, content, extent),
        Type::List { element, .. } if is_flat_list(ty) => {
            b.list_new((**element).clone(), extent)?
        }
        _ => b.prim(Prim::ZerosLike, &[extent])?,
    };
    b.refine(zeros, &ty.tangent())
}

pub fn zeros_like(b: &mut Builder, x: Value) -> Result<Value> {
    let ty = b.ty(x).clone();
    let extent = extent(b, x, &ty)?;
    zeros(b, &ty, extent)
}

/// The sum of two derivatives of one value.
pub fn sum(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let tensors = b.ty(x).dtype().and(b.ty(y).dtype()).is_some();
    if tensors { b.add(x, y) } else { b.prim(Prim::Accumulate, &[x, y]) }
}

/// `seed` as a derivative of `x`. A tensor is broadcast, which also checks its shape.
pub fn fit_seed(b: &mut Builder, mut seed: Value, x: Value) -> Result<Value> {
    let ty = b.ty(x).clone();
    if ty.tangent().dtype().is_some() {
        let shape = extent(b, x, &ty)?;
        seed = b.broadcast(seed, shape)?;
    }
    b.refine(seed, &ty.tangent())
}

/// `shape` without its first entry.
pub fn row_shape(b: &mut Builder, shape: Value) -> Result<Value> {
    let (rank, one) = (b.dim(shape, 0)?, b.int(1));
    let rest = b.sub(rank, one)?;
    b.slice(shape, 0, one, rest)
}
