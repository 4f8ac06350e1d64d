//! A dense, row-major, copy-on-write array.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::memory::Charge;
use crate::storage::Storage;
use crate::{Bytes, DType, Dims, Element, Error, Result, Shape, element_count, memory};
use crate::{bail, dispatch, ensure, err};

/// A dense, row-major array. Cloning and reshaping share the elements; writing copies them first
/// if they are shared.
#[derive(Clone)]
pub struct Tensor {
    dims: Dims,
    storage: Arc<Storage>,
}

impl Tensor {
    /// A tensor of these elements, in row-major order.
    pub fn new<T: Element>(dims: &[usize], elements: Vec<T>) -> Result<Self> {
        Self::vector(elements).reshaped(dims)
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(element: T) -> Self {
        Self { dims: Dims::new(), storage: Arc::new(Storage::owned(vec![element])) }
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: Vec<T>) -> Self {
        Self { dims: Dims::from_slice(&[elements.len()]), storage: Storage::owned(elements).into() }
    }

    /// A tensor of zeros, `false` or empty strings.
    pub fn zeros(dtype: DType, dims: &[usize]) -> Result<Self> {
        let len = element_count(dims)?;
        dispatch!(dtype, T => Self::new(dims, memory::filled(T::default(), len)?))
    }

    /// Copies elements from their bytes, in this machine's byte order. Not for strings.
    pub fn from_bytes(dtype: DType, dims: &[usize], bytes: &[u8]) -> Result<Self> {
        let (len, size) = (element_count(dims)?, bytes.len());
        ensure!(
            len.checked_mul(dtype.size()) == Some(size),
            "{size} bytes do not make a {dtype} tensor of shape {dims:?}"
        );
        if dtype == DType::Bool {
            return Self::new(dims, bytes.iter().map(|&byte| byte != 0).collect());
        }
        dispatch!(dtype, [int half float complex], T => {
            let mut elements = memory::filled(T::default(), len)?;
            bytemuck::cast_slice_mut(&mut elements).copy_from_slice(bytes);
            Self::new(dims, elements)
        }, _ => bail!("{dtype} elements have no fixed size"))
    }

    /// A tensor over memory that belongs to someone else, which it never writes.
    ///
    /// # Safety
    /// Until `owner` is dropped, `data` must point to aligned, valid and unchanging elements of
    /// `dtype`, as many as `dims` needs.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn from_foreign(
        dtype: DType,
        dims: &[usize],
        data: *const u8,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        // SAFETY: the caller's promise.
        let storage = unsafe { Storage::foreign(dtype, data, dims.iter().product(), owner) };
        Self { dims: Dims::from_slice(dims), storage: Arc::new(storage) }
    }

    /// A tensor that takes over memory, which `owner` frees.
    ///
    /// # Safety
    /// As for [`from_foreign`](Self::from_foreign). Besides, the memory may be written, and nothing
    /// else refers to it.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn adopting(
        dtype: DType,
        dims: &[usize],
        data: *mut u8,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        // SAFETY: the caller's promise.
        let storage =
            unsafe { Storage::foreign(dtype, data, dims.iter().product(), owner).adopted() };
        Self { dims: Dims::from_slice(dims), storage: Arc::new(storage) }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.storage.dtype()
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The dimensions as a fully known shape.
    pub fn shape(&self) -> Shape {
        Shape::fixed(&self.dims)
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.storage.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements, if they are `T`s.
    pub fn data<T: Element>(&self) -> Result<&[T]> {
        self.storage.elements().ok_or_else(|| wrong_dtype::<T>(self.dtype()))
    }

    /// The elements for writing, if they are `T`s.
    pub fn data_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        if !self.is_exclusive() {
            *self = self.deep_copy()?;
        }
        let dtype = self.dtype();
        (Arc::get_mut(&mut self.storage).and_then(Storage::elements_mut))
            .ok_or_else(|| wrong_dtype::<T>(dtype))
    }

    /// The only element.
    pub fn item<T: Element>(&self) -> Result<T> {
        match self.data::<T>()? {
            [element] => Ok(element.clone()),
            _ => bail!("expected a scalar, got shape {:?}", self.dims()),
        }
    }

    /// The elements' bytes, in this machine's byte order. Not for strings.
    pub fn bytes(&self) -> Result<&[u8]> {
        self.storage.bytes().ok_or_else(|| err!("string elements have no fixed size"))
    }

    /// The same elements under other dimensions.
    pub fn reshaped(mut self, dims: &[usize]) -> Result<Self> {
        let len = self.len();
        ensure!(element_count(dims)? == len, "cannot reshape {len} elements to shape {dims:?}");
        self.dims = Dims::from_slice(dims);
        Ok(self)
    }

    /// The elements of an integer tensor of any width.
    #[doc(hidden)]
    #[allow(clippy::unnecessary_cast)]
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        dispatch!(self.dtype(), [int], T => Ok(self.data::<T>()?.iter().map(|&n| n as i64).collect()),
            _ => bail!("expected integers, got {}", self.dtype()))
    }

    /// Whether the elements can be written without copying them.
    #[doc(hidden)]
    pub fn is_exclusive(&self) -> bool {
        Arc::strong_count(&self.storage) == 1 && self.storage.is_writable()
    }

    /// The same tensor, for a model's weights: a large one moves to a mapped file, and then takes
    /// memory only while it is read.
    #[doc(hidden)]
    #[must_use]
    pub fn mapped(self) -> Self {
        #[cfg(unix)]
        if !self.is_mapped()
            && let Some(storage) = self.storage.mapped()
        {
            return Self { storage: storage.into(), ..self };
        }
        self
    }

    #[doc(hidden)]
    pub fn is_mapped(&self) -> bool {
        self.storage.is_mapped()
    }

    /// Says that the elements may not be read again, so a [mapped](Self::mapped) tensor can give
    /// its memory back.
    #[doc(hidden)]
    pub fn page_out(&self) {
        self.storage.page_out();
    }

    /// A tensor that is safe to keep after the call that supplied this one: foreign memory is
    /// copied, since its owner may change it.
    #[doc(hidden)]
    pub fn detached(self) -> Result<Self> {
        if self.storage.is_foreign() { self.deep_copy() } else { Ok(self) }
    }

    /// A result for the caller: it is [detached](Self::detached), and no longer counts against the
    /// memory budget unless something else holds it too.
    #[doc(hidden)]
    pub fn handed_over(self) -> Result<Self> {
        let mut tensor = self.detached()?;
        tensor.recharge(|_| 0);
        Ok(tensor)
    }

    /// Tells the memory budget that strings were changed through [`data_mut`](Self::data_mut).
    #[doc(hidden)]
    pub fn count_text(&mut self, added: usize, removed: usize) {
        self.recharge(|bytes| (bytes + added).saturating_sub(removed));
    }

    /// The bytes in all the strings, which is zero for numbers.
    #[doc(hidden)]
    pub fn text_len(&self) -> usize {
        self.storage.elements::<Bytes>().map_or(0, |strings| strings.iter().map(Vec::len).sum())
    }

    fn recharge(&mut self, change: impl FnOnce(usize) -> usize) {
        if let Some(storage) = Arc::get_mut(&mut self.storage) {
            storage.charge = Charge::new(change(storage.charge.bytes()));
        }
    }

    /// Whether the two are the same bit for bit, so NaN equals NaN and 0 differs from -0.
    #[doc(hidden)]
    pub fn is_identical(&self, other: &Self) -> bool {
        self.dtype() == other.dtype()
            && self.dims == other.dims
            && (Arc::ptr_eq(&self.storage, &other.storage)
                || (self.storage.bytes() == other.storage.bytes()
                    && self.storage.elements::<Bytes>() == other.storage.elements::<Bytes>()))
    }

    fn deep_copy(&self) -> Result<Self> {
        memory::ensure_room(self.text_len())?;
        dispatch!(self.dtype(), T => {
            let mut elements = memory::with_capacity(self.len())?;
            elements.extend_from_slice(self.data::<T>()?);
            Self::new(&self.dims, elements)
        })
    }
}

fn wrong_dtype<T: Element>(actual: DType) -> Error {
    err!("expected {}, got {actual}", T::DTYPE)
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dims == other.dims
            && dispatch!(self.dtype(), T => self.data::<T>() == other.data::<T>())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{}{} ", self.dtype(), self.shape())?;
        let mut list = f.debug_list();
        dispatch!(self.dtype(), T => list.entries(self.data::<T>().unwrap_or(&[]).iter().take(SHOWN)));
        if self.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_a_clone_leaves_the_original() {
        let original = Tensor::vector(vec![1, 2]);
        let mut clone = original.clone();
        clone.data_mut::<i32>().unwrap()[0] = 9;
        assert_eq!(original.data::<i32>().unwrap(), [1, 2]);
        assert_eq!(clone.data::<i32>().unwrap(), [9, 2]);
    }

    #[test]
    fn an_absurd_size_is_refused() {
        let error = Tensor::zeros(DType::F32, &[1 << 30, 1 << 30]).unwrap_err();
        assert_eq!(error.code(), crate::Code::ResourceExhausted);
    }

    #[test]
    fn bytes_round_trip() {
        let tensor = Tensor::new(&[2, 1], vec![1.5f64, -0.0]).unwrap();
        let copy = Tensor::from_bytes(DType::F64, &[2, 1], tensor.bytes().unwrap()).unwrap();
        assert!(copy.is_identical(&tensor));
        assert!(Tensor::from_bytes(DType::F64, &[3], tensor.bytes().unwrap()).is_err());
    }
}
