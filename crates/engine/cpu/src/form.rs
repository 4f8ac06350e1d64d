//! How each value is held while native code runs, and how it crosses to and from Rust.
//!
//! A value crosses as machine words: `block, data, rank, dims...` if it is dense, or one `block`
//! that holds a [`Datum`] if it is boxed.

use anabranch_ir::{Datum, List, Type};
use anabranch_tensor::{DType, Dim, Result, Shape, Tensor, ensure};
use smallvec::SmallVec;

use crate::runtime::{Block, Context, View, Words};

/// The most elements that a tensor may have and still live in registers. Beyond this, unrolled
/// scalar code loses to a call of a SIMD kernel.
pub const MAX_IN_REGISTERS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// No value ever has this form.
    Never,
    Dense(Layout),
    Boxed,
}

/// A tensor of known rank in row-major order, or a list held as the tensor that stacking it gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub dtype: DType,
    pub dims: SmallVec<[Dim; 3]>,
    pub is_list: bool,
}

/// Whether a register can hold an element. That of a half float holds its bits.
pub fn is_scalar(dtype: DType) -> bool {
    dtype.is_integer() || dtype.is_float() || dtype == DType::Bool
}

impl Layout {
    /// The number of registers that hold the value, if registers do.
    pub fn registers(&self) -> Option<usize> {
        let count = self.dims.iter().try_fold(1usize, |n, dim| n.checked_mul((*dim)?))?;
        (!self.is_list && is_scalar(self.dtype) && count <= MAX_IN_REGISTERS).then_some(count)
    }

    fn admits(&self, tensor: &Tensor, dims: &[Dim]) -> Result<()> {
        let shape = Shape::from_iter(dims.iter().copied());
        let fits = tensor.dtype() == self.dtype && shape.admits(tensor.dims());
        ensure!(fits, "expected {}{shape}, got {}", self.dtype, Type::of(tensor));
        Ok(())
    }
}

impl Form {
    /// The form of a value of type `ty`; `row` is the type of its rows if it is a flat list.
    pub fn of(ty: &Type, row: Option<&Type>) -> Self {
        let dense = |ty: &Type, len: Option<Dim>| {
            let dtype = ty.dtype().filter(|&dtype| dtype != DType::String)?;
            let dims = len.into_iter().chain(ty.shape()?.dims()?.iter().copied()).collect();
            Some(Self::Dense(Layout { dtype, dims, is_list: len.is_some() }))
        };
        match ty {
            Type::Never => Some(Self::Never),
            Type::List { len, .. } => row.and_then(|row| dense(row, Some(*len))),
            _ => dense(ty, None),
        }
        .unwrap_or(Self::Boxed)
    }

    /// The number of words in which a value crosses.
    pub fn width(&self) -> usize {
        match self {
            Self::Never => 0,
            Self::Dense(layout) => View::HEADER + layout.dims.len(),
            Self::Boxed => 1,
        }
    }

    /// Hands `datum` to native code, which then owns one reference to its block.
    pub fn encode(&self, cx: &mut Context, datum: Datum, words: &mut Words) -> Result<()> {
        match self {
            Self::Never => Err(anabranch_tensor::err!(Internal, "a value of no type exists")),
            Self::Boxed => {
                words.put(cx.heap.hold(datum) as usize);
                Ok(())
            }
            Self::Dense(layout) if layout.is_list => encode_rows(layout, cx, datum.list()?, words),
            Self::Dense(layout) => {
                let tensor = datum.tensor()?;
                layout.admits(tensor, &layout.dims)?;
                let block = cx.heap.hold(datum.clone());
                words.put_view(block, tensor.bytes()?.as_ptr(), tensor.dims());
                Ok(())
            }
        }
    }

    /// The value that native code passed. A dense tensor may be a foreign view of its block.
    ///
    /// # Safety
    /// The next words describe a live value of this form, which outlives the result unless that is
    /// [`detached`](Datum::detached).
    pub unsafe fn decode(&self, words: &mut Words) -> Result<Datum> {
        let layout = match self {
            Self::Never => anabranch_tensor::bail!(Internal, "a value of no type exists"),
            // SAFETY: the caller's promise.
            Self::Boxed => return Ok(unsafe { (*(words.next() as *const Block)).datum() }.clone()),
            Self::Dense(layout) => layout,
        };
        let view = words.view();
        if layout.is_list {
            let row = view.dims[1..].iter().product::<usize>() * layout.dtype.size();
            // SAFETY: the caller's promise.
            let bytes = unsafe { view.bytes(layout.dtype) };
            let mut items = anabranch_tensor::memory::with_capacity(view.dims[0])?;
            for i in 0..view.dims[0] {
                items.push(Some(
                    Tensor::from_bytes(layout.dtype, &view.dims[1..], &bytes[i * row..][..row])?
                        .into(),
                ));
            }
            return Ok(
                List { items, element_shape: Shape::fixed(&view.dims[1..]), max_len: None }.into()
            );
        }
        // SAFETY: the caller's promise.
        let held = unsafe { (*view.block).whole_tensor(view.data, layout.dtype, view.len()) };
        Ok(Datum::Tensor(match held {
            Some(tensor) => tensor.clone().reshaped(view.dims)?,
            // SAFETY: the caller's promise; nothing writes a block while another value uses it.
            None => unsafe {
                Tensor::from_foreign(layout.dtype, view.dims, view.data, Box::new(()))
            },
        }))
    }
}

fn encode_rows(layout: &Layout, cx: &mut Context, list: &List, words: &mut Words) -> Result<()> {
    let len = list.items.len();
    ensure!(layout.dims[0].is_none_or(|n| n == len), "a list has {len} elements, against its type");
    let dims: SmallVec<[usize; 4]> =
        [len].into_iter().chain(layout.dims[1..].iter().flatten().copied()).collect();
    let (block, bytes) = cx.heap.allocate_tensor(layout.dtype, &dims)?;
    let row = bytes.len().checked_div(len).unwrap_or(0);
    for (i, item) in list.items.iter().enumerate() {
        let to = &mut bytes[i * row..][..row];
        match item {
            Some(item) => {
                layout.admits(item.tensor()?, &layout.dims[1..])?;
                to.copy_from_slice(item.tensor()?.bytes()?);
            }
            None => to.fill(0),
        }
    }
    words.put_view(block, bytes.as_ptr(), &dims);
    Ok(())
}
