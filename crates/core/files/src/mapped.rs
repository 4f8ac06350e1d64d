//! Tensors whose elements stay in a file, and are paged in as they are read.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Arc;

use anabranch_tensor::{DType, Result, Tensor, element_count, err};
use memmap2::Mmap;

use crate::{Access, io_error};

#[derive(Clone)]
pub struct Mapped(Arc<Mmap>);

impl Mapped {
    pub fn open(access: &Access, path: &Path) -> Result<Self> {
        let file = access.open(path)?;
        // SAFETY: the manual asks that a model's files stay as they are while it is loaded. Our own
        // writes replace a file, and leave what is mapped alone.
        let map = unsafe { Mmap::map(&file) };
        map.map(|map| Self(Arc::new(map))).map_err(|error| io_error(path, error))
    }

    /// `len` bytes from `offset`, or else all the rest.
    pub fn bytes(&self, offset: usize, len: Option<usize>) -> Result<&[u8]> {
        let rest = self.0.get(offset..);
        rest.and_then(|rest| rest.get(..len.unwrap_or(rest.len()))).ok_or_else(|| {
            err!(DataLoss, "the data is truncated: the file has only {} bytes", self.0.len())
        })
    }

    /// The tensor at `offset`. It is a copy only if its elements cannot be used where they lie.
    pub fn tensor(&self, dtype: DType, dims: &[usize], offset: usize) -> Result<Tensor> {
        let len = element_count(dims)?.saturating_mul(dtype.size());
        let bytes = self.bytes(offset, Some(len))?;
        let is_number = dtype.is_integer() || dtype.is_inexact();
        if !is_number || !offset.is_multiple_of(dtype.size()) {
            return Tensor::from_bytes(dtype, dims, bytes);
        }
        // SAFETY: a map starts on a page, so the elements are aligned. Any bits are a number, and
        // the owner keeps them mapped.
        Ok(unsafe { Tensor::from_foreign(dtype, dims, bytes.as_ptr(), Box::new(self.clone())) })
    }
}
