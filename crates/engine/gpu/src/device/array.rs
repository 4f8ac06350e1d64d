//! Tensors that are on the host, on the device, or on both.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anabranch_ir::Type;
use anabranch_tensor::{DType, Dims, Result, Tensor};

use super::heap::{Address, Block};

/// A dense, row-major tensor. One that starts on the host is uploaded when a dispatch first needs it.
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    dims: Dims,
    /// The position of the first element in `data`.
    offset: usize,
    pub(super) data: Arc<Data>,
}

#[derive(Default)]
pub(super) struct Data {
    pub host: OnceLock<Tensor>,
    pub block: OnceLock<Block>,
    len: usize,
    /// How many of the references are ghosts.
    ghosts: AtomicUsize,
}

/// The words that one element takes on the device.
pub(super) fn width(dtype: DType) -> usize {
    dtype.size().div_ceil(4)
}

/// The bytes of a tensor as the device holds it.
pub(super) fn encode(tensor: &Tensor) -> Result<Cow<'_, [u8]>> {
    let bytes = tensor.bytes()?;
    Ok(match tensor.dtype() {
        DType::Bool => bytes.iter().flat_map(|&it| u32::from(it).to_ne_bytes()).collect(),
        _ => bytes.into(),
    })
}

pub(super) fn decode(dtype: DType, dims: &[usize], words: &[u32]) -> Result<Tensor> {
    match dtype {
        DType::Bool => Tensor::new(dims, words.iter().map(|&word| word != 0).collect()),
        _ => Tensor::from_bytes(dtype, dims, bytemuck::cast_slice(words)),
    }
}

impl From<Tensor> for Array {
    fn from(tensor: Tensor) -> Self {
        let (dtype, dims, len) = (tensor.dtype(), tensor.dims().into(), tensor.len());
        let data = Data { host: tensor.into(), len, ..Data::default() };
        Self { dtype, dims, offset: 0, data: Arc::new(data) }
    }
}

impl Array {
    pub(super) fn new(dtype: DType, dims: &[usize], block: Block) -> Self {
        let data = Data { block: block.into(), len: dims.iter().product(), ..Data::default() };
        Self { dtype, dims: dims.into(), offset: 0, data: Arc::new(data) }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn ty(&self) -> Type {
        Type::fixed(self.dtype, &self.dims)
    }

    pub fn len(&self) -> usize {
        if self.dims.contains(&0) { 0 } else { self.dims.iter().product() }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements under `dims`, which hold as many.
    pub fn reshaped(self, dims: &[usize]) -> Self {
        Self { dims: dims.into(), ..self }
    }

    /// The elements from position `first` on that fill `dims`. The dtype is one that the device holds.
    pub fn view(&self, first: usize, dims: &[usize]) -> Self {
        let view = Self { offset: self.offset + first, ..self.clone() }.reshaped(dims);
        debug_assert!(view.is_empty() || first + view.len() <= self.len());
        view
    }

    /// Whether its owner may write over it.
    pub fn is_unshared(&self) -> bool {
        let owners = Arc::strong_count(&self.data) - self.data.ghosts.load(Relaxed);
        owners == 1 && !self.is_known()
    }

    /// Whether both are in one block.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.data, &other.data)
    }

    /// Whether both are the same elements of the same memory.
    pub fn is_same(&self, other: &Self) -> bool {
        self.overlaps(other) && (self.offset, &self.dims) == (other.offset, &other.dims)
    }

    /// Whether the host has the elements.
    pub fn is_known(&self) -> bool {
        self.data.host.get().is_some()
    }

    /// The elements, if the host has them.
    pub fn known(&self) -> Option<Tensor> {
        let tensor = self.data.host.get()?;
        if self.is_whole() {
            return tensor.clone().reshaped(&self.dims).ok();
        }
        Tensor::from_bytes(self.dtype, &self.dims, self.known_bytes()?).ok()
    }

    /// Its one element, if that is an int32, an int64 or a bool that the host has.
    pub fn integer(&self) -> Option<i64> {
        let (tensor, at) = (self.data.host.get().filter(|_| self.len() == 1)?, self.offset);
        match self.dtype {
            DType::Bool => Some(tensor.data::<bool>().ok()?[at].into()),
            DType::I32 => Some(tensor.data::<i32>().ok()?[at].into()),
            DType::I64 => Some(tensor.data::<i64>().ok()?[at]),
            _ => None,
        }
    }

    pub(super) fn known_bytes(&self) -> Option<&[u8]> {
        let (bytes, size) = (self.data.host.get()?.bytes().ok()?, self.dtype.size());
        let first = if self.is_empty() { 0 } else { self.offset };
        Some(&bytes[first * size..][..self.len() * size])
    }

    pub(super) fn is_whole(&self) -> bool {
        self.len() == self.data.len
    }

    pub(super) fn words(&self) -> usize {
        self.len() * width(self.dtype)
    }

    pub(super) fn address(&self) -> Option<Address> {
        Some(self.data.block.get()?.address.plus(self.offset * width(self.dtype)))
    }

    pub fn ghost(&self) -> Ghost {
        self.data.ghosts.fetch_add(1, Relaxed);
        Ghost(self.clone())
    }
}

/// Keeps an array's memory from being freed, but not from being written over. It still has its
/// elements if every dispatch since it was made was switched off.
pub struct Ghost(Array);

impl Ghost {
    pub fn array(&self) -> &Array {
        &self.0
    }
}

impl Drop for Ghost {
    fn drop(&mut self) {
        self.0.data.ghosts.fetch_sub(1, Relaxed);
    }
}
