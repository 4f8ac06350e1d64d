//! The setters of a new operation's attrs.

use std::ffi::{c_char, c_int, c_uchar, c_void};

use anabranch_formats::proto::{decode_attr, decode_shape};
use anabranch_graph::{Attr, DataType, FuncRef};
use anabranch_tensor::{Result, err};

use crate::buffer::unparsable;
use crate::description::TF_OperationDescription;
use crate::pointers::{items, shape, text};
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

fn list(values: impl Iterator<Item = Result<impl Into<Attr>>>) -> Result<Attr> {
    values.collect::<Result<Vec<_>>>().map(Attr::list)
}

unsafe fn byte_arrays<'a>(
    arrays: *const *const c_void,
    lengths: *const usize,
    count: c_int,
) -> impl Iterator<Item = &'a [u8]> {
    items(arrays, count)
        .iter()
        .zip(items(lengths, count))
        .map(|(array, &length)| items(array.cast(), length))
}

fn shape_attr(proto: &[u8]) -> Result<Attr> {
    decode_shape(proto).map(Attr::from).map_err(unparsable("TensorShapeProto"))
}

unsafe fn tensor_attr(tensor: *const TF_Tensor) -> Result<Attr> {
    Ok(tensor.as_ref().ok_or_else(|| err!("the tensor is null"))?.to_attr()?.into())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrString(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    value: *const c_void,
    length: usize,
) {
    desc.set(name, Ok(Attr::String(items(value.cast(), length).into())));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrStringList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    values: *const *const c_void,
    lengths: *const usize,
    count: c_int,
) {
    desc.set(
        name,
        Ok(Attr::list(byte_arrays(values, lengths, count).map(|it| Attr::String(it.into())))),
    );
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrInt(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    value: i64,
) {
    desc.set(name, Ok(value));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrIntList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    values: *const i64,
    count: c_int,
) {
    desc.set(name, Ok(Attr::list(items(values, count).to_vec())));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloat(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    value: f32,
) {
    desc.set(name, Ok(value));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloatList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    values: *const f32,
    count: c_int,
) {
    desc.set(name, Ok(Attr::list(items(values, count).to_vec())));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBool(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    value: c_uchar,
) {
    desc.set(name, Ok(value != 0));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBoolList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    values: *const c_uchar,
    count: c_int,
) {
    desc.set(name, Ok(Attr::list(items(values, count).iter().map(|&value| value != 0))));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrType(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    value: TF_DataType,
) {
    desc.set(name, Ok(DataType(value)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTypeList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    values: *const TF_DataType,
    count: c_int,
) {
    desc.set(name, Ok(Attr::list(items(values, count).iter().map(|&value| DataType(value)))));
}

/// In the body of a function, gives the attr the value of the function's attr `placeholder`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrPlaceholder(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    placeholder: *const c_char,
) {
    desc.set(name, Ok(Attr::Placeholder(text(placeholder).into())));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFuncName(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    value: *const c_char,
    length: usize,
) {
    desc.set(name, Ok(FuncRef::new(String::from_utf8_lossy(items(value.cast(), length)))));
}

/// -1 stands for an unknown rank or dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShape(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    dims: *const i64,
    num_dims: c_int,
) {
    desc.set(name, shape(dims, num_dims));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShapeList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    dims: *const *const i64,
    num_dims: *const c_int,
    count: c_int,
) {
    let shapes = items(dims, count)
        .iter()
        .zip(items(num_dims, count))
        .map(|(&dims, &rank)| shape(dims, rank));
    desc.set(name, list(shapes));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProto(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    desc.try_set(name, status, || shape_attr(items(proto.cast(), length)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProtoList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    protos: *const *const c_void,
    lengths: *const usize,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    desc.try_set(name, status, || list(byte_arrays(protos, lengths, count).map(shape_attr)));
}

/// Sets the attr to a copy of the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensor(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    value: *const TF_Tensor,
    status: Option<&mut TF_Status>,
) {
    desc.try_set(name, status, || tensor_attr(value));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorList(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    values: *const *mut TF_Tensor,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    desc.try_set(name, status, || {
        list(items(values, count).iter().map(|&value| tensor_attr(value)))
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrValueProto(
    desc: &mut TF_OperationDescription,
    name: *const c_char,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    desc.try_set(name, status, || {
        decode_attr(items(proto.cast(), length)).map_err(unparsable("AttrValue"))
    });
}
