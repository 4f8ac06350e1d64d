//! `TF_TString`, the element of a string tensor. Clients inline TensorFlow's own accessors, so the
//! layout is fixed, and long strings live in memory from `malloc`.

use std::ffi::{c_char, c_int, c_void};

use crate::pointers::items;

pub type TF_TString_Type = c_int;

const SMALL: TF_TString_Type = 0;
const LARGE: TF_TString_Type = 1;
const OFFSET: TF_TString_Type = 2;
const VIEW: TF_TString_Type = 3;
const SMALL_CAPACITY: usize = 22;

/// A string of bytes. All zeros is the empty string.
#[repr(C)]
#[derive(Default)]
pub struct TF_TString {
    // The lowest two bits give the type, and the bits above them the size. Then come the bytes
    // (small), a capacity and a pointer (large), an offset, or a pointer and its owner (view).
    words: [usize; 3],
}

/// What keeps the bytes of a view alive, if anything does.
#[repr(C)]
struct Owner {
    retain: *const c_void,
    release: unsafe extern "C" fn(*mut Owner) -> bool,
}

impl TF_TString {
    pub(crate) unsafe fn bytes(&self) -> &[u8] {
        items(TF_StringGetDataPointer(self).cast(), TF_StringGetSize(self))
    }

    /// A string with a copy of `bytes`, or `None` if there is no memory for it.
    pub(crate) unsafe fn copy_of(bytes: &[u8]) -> Option<Self> {
        let (mut string, size) = (Self::default(), bytes.len());
        let data = if size <= SMALL_CAPACITY {
            string.words[0] = size << 2;
            string.words.as_mut_ptr().cast::<u8>().add(1)
        } else {
            let data = std::ptr::NonNull::new(libc::calloc(size + 1, 1))?.as_ptr();
            string.words = [size << 2 | LARGE as usize, size, data as usize];
            data.cast()
        };
        data.copy_from_nonoverlapping(bytes.as_ptr(), size);
        Some(string)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringInit(string: *mut TF_TString) {
    string.write(TF_TString::default());
}

/// Makes an initialised string hold a copy of these bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringCopy(string: *mut TF_TString, bytes: *const c_char, size: usize) {
    let copy = TF_TString::copy_of(items(bytes.cast(), size));
    TF_StringDealloc(&mut *string);
    *string = copy.unwrap_or_default();
}

/// Makes an initialised string refer to these bytes, which must outlive it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringAssignView(
    string: &mut TF_TString,
    bytes: *const c_char,
    size: usize,
) {
    TF_StringDealloc(string);
    string.words = [size << 2 | VIEW as usize, bytes as usize, 0];
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetType(string: &TF_TString) -> TF_TString_Type {
    (string.words[0] & 3) as TF_TString_Type
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetSize(string: &TF_TString) -> usize {
    match TF_StringGetType(string) {
        SMALL => (string.words[0] & 0xff) >> 2,
        OFFSET => (string.words[0] as u32 >> 2) as usize,
        _ => string.words[0] >> 2,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetCapacity(string: &TF_TString) -> usize {
    match TF_StringGetType(string) {
        SMALL => SMALL_CAPACITY,
        LARGE => string.words[1],
        _ => 0,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetDataPointer(string: &TF_TString) -> *const c_char {
    let start = string.words.as_ptr() as usize;
    (match TF_StringGetType(string) {
        SMALL => start + 1,
        LARGE => string.words[2],
        OFFSET => start + (string.words[0] >> 32),
        _ => string.words[1],
    }) as *const c_char
}

/// Frees what a string owns, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringDealloc(string: &mut TF_TString) {
    match (TF_StringGetType(string), string.words[2]) {
        (LARGE, data) => libc::free(data as *mut c_void),
        (VIEW, owner @ 1..) => _ = ((*(owner as *mut Owner)).release)(owner as *mut Owner),
        _ => {}
    }
    *string = TF_TString::default();
}
