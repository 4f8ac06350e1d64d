//! The words that compiled code and Rust pass each other: operands first, then room for results.

use anabranch_tensor::DType;

use super::Block;

/// A cursor that reads operands and then writes results.
pub struct Words<'a>(&'a mut [usize]);

/// A dense value in memory.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub block: *mut Block,
    pub data: *mut u8,
    pub dims: &'a [usize],
}

impl<'a> Words<'a> {
    pub fn new(words: &'a mut [usize]) -> Self {
        Self(words)
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> &'a mut [usize] {
        let taken;
        (taken, self.0) = std::mem::take(&mut self.0).split_at_mut(count);
        taken
    }

    /// The words that have not been taken yet.
    pub fn rest(&mut self) -> &mut [usize] {
        self.0
    }

    #[inline]
    pub fn next(&mut self) -> usize {
        self.take(1)[0]
    }

    #[inline]
    pub fn put(&mut self, word: usize) {
        self.take(1)[0] = word;
    }

    #[inline]
    pub fn view(&mut self) -> View<'a> {
        let header = self.take(View::HEADER);
        View { block: header[0] as _, data: header[1] as _, dims: self.take(header[2]) }
    }

    pub fn put_view(&mut self, block: *mut Block, data: *const u8, dims: &[usize]) {
        self.take(View::HEADER).copy_from_slice(&[block as usize, data as usize, dims.len()]);
        self.take(dims.len()).copy_from_slice(dims);
    }
}

impl<'a> View<'a> {
    /// The words before the dimensions: block, data and rank.
    pub const HEADER: usize = 3;

    #[inline]
    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    /// # Safety
    /// The view is live and its elements are `T`s. It is written only if it is an output.
    #[inline]
    pub unsafe fn elements<T>(self) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.data.cast(), self.len()) }
    }

    /// # Safety
    /// As for [`elements`](Self::elements), and nothing else uses the memory.
    #[inline]
    pub unsafe fn elements_mut<T>(self) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.data.cast(), self.len()) }
    }

    /// # Safety
    /// The view is live and its elements have this dtype.
    #[inline]
    pub unsafe fn bytes(self, dtype: DType) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.data, self.len() * dtype.size()) }
    }

    /// # Safety
    /// As for [`bytes`](Self::bytes), and nothing else uses the memory.
    #[inline]
    pub unsafe fn bytes_mut(self, dtype: DType) -> &'a mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.data, self.len() * dtype.size()) }
    }
}
