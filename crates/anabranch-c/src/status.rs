//! `TF_Status`, and the guard that turns errors and panics into one.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch_tensor::{Error, Result};

use crate::pointers::{c_string, delete, new, text};

pub type TF_Code = c_int;

/// The outcome of a call: a code, and a message if that is not TF_OK.
#[derive(Default)]
pub struct TF_Status {
    code: TF_Code,
    message: CString,
    payloads: BTreeMap<CString, CString>,
}

impl From<Error> for TF_Status {
    fn from(error: Error) -> Self {
        Self {
            code: error.code() as TF_Code,
            message: c_string(&error.to_string()),
            ..Self::default()
        }
    }
}

/// Does `work`, and records how it went. After a failure the result is zero, null or nothing.
pub fn guard<T: Default>(status: Option<&mut TF_Status>, work: impl FnOnce() -> Result<T>) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let (value, outcome) = match outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) {
        Ok(value) => (value, TF_Status::default()),
        Err(error) => (T::default(), error.into()),
    };
    if let Some(status) = status {
        *status = outcome;
    }
    value
}

/// The version of TensorFlow whose interface this is, followed by anabranch's own.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Version() -> *const c_char {
    concat!("2.22.0+anabranch.", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewStatus() -> *mut TF_Status {
    new(TF_Status::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteStatus(status: *mut TF_Status) {
    delete(status);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatus(
    status: &mut TF_Status,
    code: TF_Code,
    message: *const c_char,
) {
    let message = if code == 0 { CString::default() } else { c_string(&text(message)) };
    *status = TF_Status { code, message, ..TF_Status::default() };
}

/// Sets the status from a value of `errno`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatusFromIOError(
    status: &mut TF_Status,
    error_code: c_int,
    context: *const c_char,
) {
    let error = std::io::Error::from_raw_os_error(error_code);
    *status = match error_code {
        0 => TF_Status::default(),
        _ => anabranch_files::io_error((*text(context)).as_ref(), error).into(),
    };
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetCode(status: &TF_Status) -> TF_Code {
    status.code
}

/// The message, which lasts until the status changes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Message(status: &TF_Status) -> *const c_char {
    status.message.as_ptr()
}

/// Attaches a note to a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetPayload(
    status: &mut TF_Status,
    key: *const c_char,
    value: *const c_char,
) {
    if status.code != 0 {
        status.payloads.insert(CStr::from_ptr(key).into(), CStr::from_ptr(value).into());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ForEachPayload(
    status: &TF_Status,
    visitor: unsafe extern "C" fn(key: *const c_char, value: *const c_char, capture: *mut c_void),
    capture: *mut c_void,
) {
    status.payloads.iter().for_each(|(key, value)| visitor(key.as_ptr(), value.as_ptr(), capture));
}
