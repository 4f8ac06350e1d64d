//! What TensorFlow offers and anabranch does not. The symbols exist so that clients link.

use std::ffi::{c_char, c_int, c_void};

use anabranch_tensor::err;

use crate::buffer::TF_Buffer;
use crate::graph::{TF_Operation, TF_Output};
use crate::session::{TF_Session, TF_SessionOptions};
use crate::status::{TF_Status, guard};
use crate::tensor::TF_Tensor;

pub struct TF_ApiDefMap;
pub struct TF_Library;
pub struct TF_Server;

fn refuse<T: Default>(status: Option<&mut TF_Status>, what: &str) -> T {
    guard(status, || Err(err!(Unimplemented, "anabranch does not offer {what}")))
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_LoadLibrary(
    _file: *const c_char,
    status: Option<&mut TF_Status>,
) -> *mut TF_Library {
    refuse(status, "plug-ins")
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetOpList(_library: *mut TF_Library) -> TF_Buffer {
    TF_Buffer::default()
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteLibraryHandle(_library: *mut TF_Library) {}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_LoadPluggableDeviceLibrary(
    _file: *const c_char,
    status: Option<&mut TF_Status>,
) -> *mut TF_Library {
    refuse(status, "plug-ins")
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeletePluggableDeviceLibraryHandle(_library: *mut TF_Library) {}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_RegisterFilesystemPlugin(
    _file: *const c_char,
    status: Option<&mut TF_Status>,
) {
    refuse(status, "plug-ins")
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_RegisterLogListener(_listener: Option<extern "C" fn(*const c_char)>) {}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewServer(
    _proto: *const c_void,
    _length: usize,
    status: Option<&mut TF_Status>,
) -> *mut TF_Server {
    refuse(status, "servers")
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerStart(_server: *mut TF_Server, status: Option<&mut TF_Status>) {
    refuse(status, "servers")
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerStop(_server: *mut TF_Server, status: Option<&mut TF_Status>) {
    refuse(status, "servers")
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerJoin(_server: *mut TF_Server, status: Option<&mut TF_Status>) {
    refuse(status, "servers")
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerTarget(_server: *mut TF_Server) -> *const c_char {
    c"".as_ptr()
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteServer(_server: *mut TF_Server) {}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Reset(
    _options: *const TF_SessionOptions,
    _containers: *mut *const c_char,
    _count: c_int,
    status: Option<&mut TF_Status>,
) {
    refuse(status, "containers")
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewApiDefMap(
    _op_list: *mut TF_Buffer,
    status: Option<&mut TF_Status>,
) -> *mut TF_ApiDefMap {
    refuse(status, "op documentation")
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ApiDefMapPut(
    _map: *mut TF_ApiDefMap,
    _text: *const c_char,
    _length: usize,
    status: Option<&mut TF_Status>,
) {
    refuse(status, "op documentation")
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ApiDefMapGet(
    _map: *mut TF_ApiDefMap,
    _name: *const c_char,
    _length: usize,
    status: Option<&mut TF_Status>,
) -> *mut TF_Buffer {
    refuse(status, "op documentation")
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteApiDefMap(_map: *mut TF_ApiDefMap) {}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SessionPRunSetup(
    _session: *mut TF_Session,
    _inputs: *const TF_Output,
    _num_inputs: c_int,
    _outputs: *const TF_Output,
    _num_outputs: c_int,
    _targets: *const *const TF_Operation,
    _num_targets: c_int,
    _handle: *mut *const c_char,
    status: Option<&mut TF_Status>,
) {
    refuse(status, "partial runs")
}

/// Not offered: gives TF_UNIMPLEMENTED.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SessionPRun(
    _session: *mut TF_Session,
    _handle: *const c_char,
    _inputs: *const TF_Output,
    _input_values: *const *mut TF_Tensor,
    _num_inputs: c_int,
    _outputs: *const TF_Output,
    _output_values: *mut *mut TF_Tensor,
    _num_outputs: c_int,
    _targets: *const *const TF_Operation,
    _num_targets: c_int,
    status: Option<&mut TF_Status>,
) {
    refuse(status, "partial runs")
}

/// Not offered: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeletePRunHandle(_handle: *const c_char) {}

/// Defines symbols that the header leaves out, from the number of arguments before the status. Each of
/// those fits a register, as does the result, which is zero or null.
macro_rules! link_only {
    ($what:literal: $($name:ident($($argument:tt),*) $($status:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize,)* $($status: Option<&mut TF_Status>)?) -> usize {
            refuse(None$(.or($status))?, $what)
        }
    )*};
}

link_only! { "the eager API":
    TFE_NewContextOptions();
    TFE_ContextOptionsSetConfig(_, _, _) status;
    TFE_ContextOptionsSetAsync(_, _);
    TFE_DeleteContextOptions(_);
    TFE_NewContext(_) status;
    TFE_ContextListDevices(_) status;
    TFE_DeleteContext(_);
    TFE_NewTensorHandle(_) status;
    TFE_TensorHandleDataType(_);
    TFE_TensorHandleNumDims(_) status;
    TFE_TensorHandleDim(_, _) status;
    TFE_TensorHandleDeviceName(_) status;
    TFE_TensorHandleBackingDeviceName(_) status;
    TFE_TensorHandleResolve(_) status;
    TFE_TensorHandleCopyToDevice(_, _, _) status;
    TFE_DeleteTensorHandle(_);
}

link_only! { "the deprecated session":
    TF_NewDeprecatedSession(_) status;
    TF_ExtendGraph(_, _, _) status;
    TF_Run(_, _, _, _, _, _, _, _, _, _, _) status;
    TF_PRunSetup(_, _, _, _, _, _, _, _) status;
    TF_PRun(_, _, _, _, _, _, _, _, _, _) status;
    TF_DeprecatedSessionListDevices(_) status;
    TF_CloseDeprecatedSession(_) status;
    TF_DeleteDeprecatedSession(_) status;
}

link_only! { "the hooks of TensorFlow's Python package":
    TF_GraphImportGraphDefWithResultsNoSerialization(_, _, _) status;
    TF_SetFullType(_, _, _);
    TF_SetRequireShapeInferenceFns(_, _);
    TF_GetHandleShapeAndType(_, _, _);
    TF_SetHandleShapeAndType(_, _, _, _, _) status;
    TF_AddWhileInputHack(_, _, _, _) status;
}
