//! The memory behind a tensor: a vector of ours, or a mapped file or a foreign buffer, which are
//! never written.
#![allow(unsafe_code)]

use std::any::Any;

use crate::memory::Charge;
use crate::{Bytes, DType, Element};

/// About what a tensor costs besides its elements, which is most of a scalar's cost.
const OVERHEAD_BYTES: usize = 160;

pub(crate) struct Storage {
    dtype: DType,
    /// Points to `len` aligned, initialised elements of `dtype` for as long as `owner` lives.
    data: *mut u8,
    len: usize,
    foreign: bool,
    is_writable: bool,
    pub charge: Charge,
    #[cfg_attr(not(unix), expect(dead_code))]
    owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the elements are `Send + Sync`, and are written only through `&mut self`.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    pub fn owned<T: Element>(mut elements: Vec<T>) -> Self {
        let (data, len) = (elements.as_mut_ptr().cast(), elements.len());
        let strings = (&elements as &dyn Any).downcast_ref::<Vec<Bytes>>();
        let text: usize = strings.map_or(0, |strings| strings.iter().map(Vec::len).sum());
        let charge = Charge::new(OVERHEAD_BYTES + len * size_of::<T>() + text);
        Self {
            dtype: T::DTYPE,
            data,
            len,
            foreign: false,
            is_writable: true,
            charge,
            owner: Box::new(elements),
        }
    }

    /// # Safety
    /// See [`Tensor::from_foreign`](crate::Tensor::from_foreign).
    pub unsafe fn foreign(
        dtype: DType,
        data: *const u8,
        len: usize,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        // An empty foreign buffer may be null, which a slice may not.
        let data = if len == 0 { std::ptr::dangling::<u128>().cast() } else { data };
        Self {
            dtype,
            data: data.cast_mut(),
            len,
            foreign: true,
            is_writable: false,
            charge: Charge::default(),
            owner,
        }
    }

    /// Makes foreign memory ours.
    ///
    /// # Safety
    /// Nothing but the owner refers to it, and it may be written.
    pub unsafe fn adopted(self) -> Self {
        let charge = Charge::new(OVERHEAD_BYTES + self.len * self.dtype.size());
        Self { foreign: false, is_writable: true, charge, ..self }
    }

    /// The same elements in a mapped file, if they are many and the system has room for one.
    #[cfg(unix)]
    pub fn mapped(&self) -> Option<Self> {
        let file = crate::mapped::Mapped::copy_of(self.bytes()?)?;
        // A mapping starts on a page, so the elements are aligned.
        let (data, charge) = (file.start().cast_mut(), Charge::new(self.charge.bytes()));
        Some(Self {
            data,
            foreign: false,
            is_writable: false,
            charge,
            owner: Box::new(file),
            ..*self
        })
    }

    pub fn is_mapped(&self) -> bool {
        #[cfg(unix)]
        return self.owner.is::<crate::mapped::Mapped>();
        #[cfg(not(unix))]
        false
    }

    pub fn page_out(&self) {
        #[cfg(unix)]
        if let Some(file) = self.owner.downcast_ref::<crate::mapped::Mapped>() {
            file.page_out();
        }
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_foreign(&self) -> bool {
        self.foreign
    }

    pub fn elements<T: Element>(&self) -> Option<&[T]> {
        // SAFETY: the invariant on `data`; `Element` is sealed, so the dtype identifies `T`.
        (T::DTYPE == self.dtype)
            .then(|| unsafe { std::slice::from_raw_parts(self.data.cast(), self.len) })
    }

    pub fn elements_mut<T: Element>(&mut self) -> Option<&mut [T]> {
        // SAFETY: as in `elements`, and memory that is writable is ours alone.
        (T::DTYPE == self.dtype && self.is_writable)
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.data.cast(), self.len) })
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the invariant on `data`; every element type but a string is plain, unpadded data.
        (self.dtype != DType::String)
            .then(|| unsafe { std::slice::from_raw_parts(self.data, self.len * self.dtype.size()) })
    }
}
