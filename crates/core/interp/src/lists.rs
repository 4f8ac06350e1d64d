//! Lists, by the rules of TensorFlow's TensorList. Indices have been checked.

use std::sync::Arc;

use anabranch_ir::{Binary, Datum, List, Type};
use anabranch_tensor::{DType, Dims, Error, Result, Shape, Tensor, bail, ensure, err, memory};

use crate::elementwise::binary;
use crate::movement::{extract, insert};
use crate::strided::View;

/// The list for changing, copied first if something else holds it.
pub fn edit(list: &mut Datum) -> Result<&mut List> {
    match list {
        Datum::List(list) => Ok(Arc::make_mut(list)),
        other => bail!("expected a list, got {}", other.ty()),
    }
}

/// What a partial shape operand says.
pub fn partial_shape(operand: &Datum) -> Result<Shape> {
    let operand = operand.tensor()?;
    let dims = operand.to_i64s()?.into_iter().map(|dim| usize::try_from(dim).ok());
    Ok(if operand.rank() == 0 { Shape::UNKNOWN } else { dims.collect() })
}

pub fn element_shape(list: &List) -> Tensor {
    match list.element_shape.dims() {
        Some(dims) => {
            Tensor::vector(dims.iter().map(|dim| dim.map_or(-1, |dim| dim as i64)).collect())
        }
        None => Tensor::scalar(-1i64),
    }
}

pub fn from_tensor(x: &Tensor, element_shape: Shape) -> Result<List> {
    let mut items = memory::with_capacity(x.dims()[0])?;
    for row in 0..x.dims()[0] {
        items.push(Some(extract(x, &row_view(x.dims(), row), &x.dims()[1..])?.into()));
    }
    Ok(List { items, element_shape, max_len: None })
}

fn row_view(dims: &[usize], row: usize) -> View {
    let mut view = View::dense(dims).sliced(0, row as isize, 1);
    view.steps.remove(0);
    view
}

/// `ty` is the static type of the result.
pub fn stack(list: &List, dtype: DType, hint: &Shape, ty: &Type) -> Result<Tensor> {
    let rows = ty.shape().and_then(Shape::dims).and_then(|dims| dims.get(1..));
    let row = element_dims(
        list,
        hint,
        &rows.map_or(Shape::UNKNOWN, |dims| dims.iter().copied().collect()),
    )?;
    let dims = [&[list.items.len()], &row[..]].concat();
    let mut result = Tensor::zeros(dtype, &dims)?;
    for (i, item) in list.items.iter().enumerate() {
        let Some(item) = item.as_ref().map(Datum::tensor).transpose()? else { continue };
        let fits = item.dtype() == dtype && item.dims() == &row[..];
        ensure!(fits, "cannot stack a {} as a {}", Type::of(item), Type::fixed(dtype, &row));
        insert(&mut result, &row_view(&dims, i), item, None)?;
    }
    Ok(result)
}

fn element_dims(list: &List, hint: &Shape, typed: &Shape) -> Result<Dims> {
    let mut written = list.items.iter().flatten().map(|item| Ok(item.tensor()?.shape()));
    unwritten_dims(&list.element_shape, hint, typed, &mut written)
}

/// The dimensions of an unwritten element, from as many of these sources as it takes.
pub fn unwritten_dims(
    promised: &Shape,
    hint: &Shape,
    typed: &Shape,
    written: &mut dyn Iterator<Item = Result<Shape>>,
) -> Result<Dims> {
    let mut shape = both(promised, hint)?;
    if shape.to_fixed().is_none() {
        shape = both(&shape, typed)?;
    }
    if shape.to_fixed().is_none() {
        for item in written {
            shape = both(&shape, &item?)?;
        }
    }
    shape.to_fixed().ok_or_else(|| {
        err!("a list has no written element, and its element shape {shape} is not fully defined")
    })
}

fn both(a: &Shape, b: &Shape) -> Result<Shape> {
    a.meet(b).ok_or_else(|| err!("a list's elements have incompatible shapes {a} and {b}"))
}

/// What `item`, which is or was in `list`, reads as.
pub fn read(list: &List, item: Option<Datum>, hint: &Shape, ty: &Type) -> Result<Datum> {
    match (item, ty) {
        (Some(item), _) => Ok(item),
        (None, Type::Tensor(dtype, shape)) => {
            Ok(Tensor::zeros(*dtype, &element_dims(list, hint, shape)?)?.into())
        }
        (None, Type::List { len, .. }) => {
            Ok(List { items: memory::filled(None, len.unwrap_or(0))?, ..List::default() }.into())
        }
        (None, _) => bail!("this element of the list was never written"),
    }
}

/// `datum`, if it is a value of `ty`.
pub fn checked(datum: Datum, ty: &Type) -> Result<Datum> {
    ensure!(datum.fits(ty), "expected {ty}, got {}", datum.ty());
    Ok(datum)
}

pub fn set(list: &mut List, index: usize, item: Datum) -> Result<()> {
    if let Datum::Tensor(item) = &item {
        let promised = &list.element_shape;
        ensure!(
            promised.admits(item.dims()),
            "an element of shape {} is incompatible with a list of {promised}",
            item.shape()
        );
    }
    list.items[index] = Some(item);
    Ok(())
}

pub fn push(list: &mut List, item: Datum) -> Result<()> {
    let len = list.items.len();
    if list.max_len.is_some_and(|max| len >= max) {
        return Err(full_list(len));
    }
    resize(list, len + 1)?;
    set(list, len, item)
}

/// The error for a push onto a list that has reached its limit.
pub fn full_list(len: usize) -> Error {
    err!("cannot push onto a full list of {len}")
}

pub fn resize(list: &mut List, len: usize) -> Result<()> {
    let bytes = len.saturating_mul(size_of::<Option<Datum>>());
    if bytes > memory::room()
        || list.items.try_reserve(len.saturating_sub(list.items.len())).is_err()
    {
        return Err(memory::exhausted(bytes));
    }
    list.items.resize(len, None);
    Ok(())
}

pub fn zeros_like(mut x: Datum) -> Result<Datum> {
    match &mut x {
        Datum::Tensor(x) => *x = Tensor::zeros(x.dtype(), x.dims())?,
        Datum::List(list) => {
            for item in &mut Arc::make_mut(list).items {
                *item = item.take().map(zeros_like).transpose()?;
            }
        }
        Datum::Variable(variable) => return variable.snapshot().0.map_or(Ok(x), zeros_like),
        Datum::Opaque(_) => {}
    }
    Ok(x)
}

pub fn accumulate(x: Datum, y: Datum) -> Result<Datum> {
    match (x, y) {
        (Datum::Tensor(x), _) if matches!(x.dtype(), DType::Bool | DType::String) => Ok(x.into()),
        (handle @ (Datum::Variable(_) | Datum::Opaque(_)), _) => Ok(handle),
        (Datum::Tensor(x), Datum::Tensor(y)) if x.dtype() == y.dtype() && x.dims() == y.dims() => {
            let dims = Dims::from_slice(x.dims());
            Ok(binary(Binary::Add, x, y, &dims)?.into())
        }
        (Datum::List(x), Datum::List(y)) if x.items.len() == y.items.len() => {
            let mut sum = Arc::unwrap_or_clone(x);
            sum.element_shape = both(&sum.element_shape, &y.element_shape)?;
            for (item, other) in sum.items.iter_mut().zip(&y.items) {
                *item = match (item.take(), other.clone()) {
                    (Some(x), Some(y)) => Some(accumulate(x, y)?),
                    (x, y) => x.or(y),
                };
            }
            Ok(sum.into())
        }
        (x, y) => bail!("cannot add {} and {}", x.ty(), y.ty()),
    }
}
