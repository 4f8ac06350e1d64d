//! C's strings and arrays as Rust values.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int};

use anabranch_tensor::{Result, Shape, ensure};

/// The text of a C string, which is empty for a null pointer.
pub unsafe fn text<'a>(string: *const c_char) -> Cow<'a, str> {
    if string.is_null() { "".into() } else { CStr::from_ptr(string).to_string_lossy() }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// An array, which is empty for a null pointer or a count below one.
pub unsafe fn items<'a, T>(first: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        Ok(count @ 1..) if !first.is_null() => std::slice::from_raw_parts(first, count),
        _ => &[],
    }
}

/// Writes as many of `values` as fit in the caller's array, and gives that number.
pub unsafe fn fill<T>(
    first: *mut T,
    room: impl TryInto<usize>,
    values: impl IntoIterator<Item = T>,
) -> c_int {
    let room = room.try_into().ok().filter(|_| !first.is_null()).unwrap_or(0);
    let mut count = 0;
    for value in values.into_iter().take(room) {
        first.add(count).write(value);
        count += 1;
    }
    count as c_int
}

/// A shape in which -1 stands for an unknown rank or dimension.
pub unsafe fn shape(dims: *const i64, rank: c_int) -> Result<Shape> {
    let dims = items(dims, rank);
    ensure!(rank >= -1 && dims.iter().all(|&dim| dim >= -1), "{dims:?} is not a shape");
    Ok(if rank < 0 {
        Shape::UNKNOWN
    } else {
        dims.iter().map(|&dim| dim.try_into().ok()).collect()
    })
}

/// The dimensions of a shape, with -1 for those that are unknown.
pub fn dims_of(shape: &Shape) -> impl Iterator<Item = i64> {
    shape.dims().into_iter().flatten().map(|dim| dim.map_or(-1, |dim| dim as i64))
}

pub fn rank_of(shape: &Shape) -> c_int {
    shape.rank().map_or(-1, |rank| rank as c_int)
}

/// Gives an object to the caller, who hands it back to [`delete`].
pub fn new<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

pub unsafe fn delete<T: ?Sized>(object: *mut T) {
    if !object.is_null() {
        drop(Box::from_raw(object));
    }
}
