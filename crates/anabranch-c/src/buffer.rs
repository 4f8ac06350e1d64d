//! `TF_Buffer`: bytes that cross the interface, usually a serialized message.

use std::ffi::c_void;

use anabranch_files::wire::Writer;
use anabranch_tensor::{Error, Result, ensure, err};

use crate::pointers::{delete, items, new};

/// Bytes, and the function that frees them. A buffer that a call is to fill must be empty.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TF_Buffer {
    pub data: *const c_void,
    pub length: usize,
    pub data_deallocator: Option<unsafe extern "C" fn(data: *mut c_void, length: usize)>,
}

unsafe extern "C" fn free_bytes(data: *mut c_void, length: usize) {
    drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(data.cast::<u8>(), length)));
}

impl From<Vec<u8>> for TF_Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        let bytes = Box::into_raw(bytes.into_boxed_slice());
        Self { data: bytes.cast(), length: bytes.len(), data_deallocator: Some(free_bytes) }
    }
}

impl TF_Buffer {
    pub(crate) unsafe fn bytes(&self) -> &[u8] {
        items(self.data.cast(), self.length)
    }

    /// Fills this empty buffer with the message that `body` writes.
    pub(crate) fn write(&mut self, body: impl FnOnce(&mut Writer)) -> Result<()> {
        ensure!(self.data.is_null(), "the TF_Buffer to fill must be empty");
        *self = Writer::build(body).into();
        Ok(())
    }
}

/// TensorFlow's code for bytes that are not the message they should be.
pub fn unparsable(message: &str) -> impl Fn(Error) -> Error {
    move |cause| err!("the bytes are not a {message}: {cause}")
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewBuffer() -> *mut TF_Buffer {
    new(TF_Buffer::default())
}

/// A buffer with a copy of these bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewBufferFromString(
    bytes: *const c_void,
    length: usize,
) -> *mut TF_Buffer {
    new(items(bytes.cast::<u8>(), length).to_vec().into())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteBuffer(buffer: *mut TF_Buffer) {
    if let Some(&TF_Buffer { data, length, data_deallocator: Some(free) }) = buffer.as_ref() {
        free(data.cast_mut(), length);
    }
    delete(buffer);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetBuffer(buffer: &TF_Buffer) -> TF_Buffer {
    *buffer
}
