//! The getters of an operation's attrs. Those of lists write at most `max_values` items.

use std::ffi::{c_char, c_int, c_uchar, c_void};

use anabranch_files::wire::Writer;
use anabranch_formats::proto::{encode_attr, encode_shape};
use anabranch_graph::{Attr, DataType, FromAttr};
use anabranch_tensor::{Result, Shape, ensure, err};

use crate::buffer::TF_Buffer;
use crate::description::kind_of;
use crate::graph::TF_Operation;
use crate::pointers::{dims_of, fill, new, rank_of, text};
use crate::status::{TF_Status, guard};
use crate::tensor::{TF_DataType, TF_Tensor};

pub type TF_AttrType = c_int;

/// The values of `TF_AttrType`, in order.
const KINDS: [&str; 9] =
    ["string", "int", "float", "bool", "type", "shape", "tensor", "placeholder", "func"];

/// What an attr holds.
#[repr(C)]
#[derive(Default)]
pub struct TF_AttrMetadata {
    pub is_list: c_uchar,
    /// The number of items, or -1 for a single value.
    pub list_size: i64,
    pub r#type: TF_AttrType,
    /// The bytes of all strings, or the dimensions of all shapes; otherwise -1.
    pub total_size: i64,
}

/// Calls `read` with an attr's value.
unsafe fn with_attr<T: Default>(
    oper: &TF_Operation,
    name: *const c_char,
    status: Option<&mut TF_Status>,
    read: impl FnOnce(&Attr) -> Result<T>,
) -> T {
    guard(status, || {
        let (node, name) = (oper.read(|module, id| module.graph[id].clone()), text(name));
        let attr = node.attr(&name).ok_or_else(|| err!("there is no such attr"));
        attr.and_then(read)
            .map_err(|error| error.about(format_args!("attr '{name}'")).at(&node.name))
    })
}

/// Writes an attr's single value, which is a `T`.
unsafe fn get<T: for<'a> FromAttr<'a>, C>(
    oper: &TF_Operation,
    name: *const c_char,
    value: *mut C,
    status: Option<&mut TF_Status>,
    convert: fn(T) -> Result<C>,
) {
    with_attr(oper, name, status, |attr| Ok(fill(value, 1, [convert(T::from_attr(attr)?)?])));
}

/// Writes the items of a list of `T`.
unsafe fn get_list<T: for<'a> FromAttr<'a>, C>(
    oper: &TF_Operation,
    name: *const c_char,
    (values, room): (*mut C, c_int),
    status: Option<&mut TF_Status>,
    convert: fn(T) -> Result<C>,
) {
    with_attr(oper, name, status, |attr| {
        let wanted = Vec::<T>::from_attr(attr)?.into_iter().take(room.max(0) as usize);
        Ok(fill(values, room, wanted.map(convert).collect::<Result<Vec<_>>>()?))
    });
}

/// Copies arrays one after another into `storage`, and gives the address of each.
unsafe fn store<T>(arrays: Vec<Vec<T>>, storage: *mut T, room: usize) -> Result<Vec<*mut T>> {
    let needed: usize = arrays.iter().map(Vec::len).sum();
    ensure!(needed <= room, "the storage must have room for {needed} elements, not {room}");
    let mut next = storage;
    let store = |array: Vec<T>| {
        let start = next;
        next = start.wrapping_add(fill(start, array.len(), array) as usize);
        start
    };
    Ok(arrays.into_iter().map(store).collect())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrMetadata(
    oper: &TF_Operation,
    name: *const c_char,
    status: Option<&mut TF_Status>,
) -> TF_AttrMetadata {
    let declared = oper.read(|module, id| {
        let signature = module.library.signature(&module.graph[id].op)?;
        Some(signature.attrs.iter().find(|def| def.name == text(name))?.kind.clone())
    });
    with_attr(oper, name, status, |attr| {
        let is_list = matches!(attr, Attr::List(_) | Attr::Unset);
        let items = if is_list { <&[Attr]>::from_attr(attr)? } else { attr.items() };
        let kind = match items.first() {
            Some(item) => kind_of(item).unwrap_or("placeholder"),
            None => declared
                .as_deref()
                .unwrap_or("int")
                .trim_start_matches("list(")
                .trim_end_matches(')'),
        };
        let size = |item: &Attr| match item {
            Attr::String(bytes) => bytes.len() as i64,
            Attr::Shape(shape) if is_list => rank_of(shape).max(0).into(),
            Attr::Shape(shape) => rank_of(shape).into(),
            _ => 0,
        };
        Ok(TF_AttrMetadata {
            is_list: is_list.into(),
            list_size: if is_list { items.len() as i64 } else { -1 },
            r#type: KINDS.iter().position(|it| *it == kind).unwrap_or(0) as TF_AttrType,
            total_size: if matches!(kind, "string" | "shape") {
                items.iter().map(size).sum()
            } else {
                -1
            },
        })
    })
}

/// Copies the bytes, with no terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrString(
    oper: &TF_Operation,
    name: *const c_char,
    value: *mut c_void,
    max_length: usize,
    status: Option<&mut TF_Status>,
) {
    with_attr(oper, name, status, |attr| {
        Ok(fill(value.cast(), max_length, <&[u8]>::from_attr(attr)?.iter().copied()))
    });
}

/// Copies the strings into `storage`, and points `values` at them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrStringList(
    oper: &TF_Operation,
    name: *const c_char,
    values: *mut *mut c_void,
    lengths: *mut usize,
    max_values: c_int,
    storage: *mut c_void,
    storage_size: usize,
    status: Option<&mut TF_Status>,
) {
    with_attr(oper, name, status, |attr| {
        let strings = Vec::<&[u8]>::from_attr(attr)?.into_iter().take(max_values.max(0) as usize);
        fill(lengths, max_values, strings.clone().map(<[u8]>::len));
        Ok(fill(
            values.cast(),
            max_values,
            store(strings.map(Vec::from).collect(), storage.cast(), storage_size)?,
        ))
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrInt(
    oper: &TF_Operation,
    name: *const c_char,
    value: *mut i64,
    status: Option<&mut TF_Status>,
) {
    get(oper, name, value, status, Ok);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrIntList(
    oper: &TF_Operation,
    name: *const c_char,
    values: *mut i64,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    get_list(oper, name, (values, max_values), status, Ok);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloat(
    oper: &TF_Operation,
    name: *const c_char,
    value: *mut f32,
    status: Option<&mut TF_Status>,
) {
    get(oper, name, value, status, Ok);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloatList(
    oper: &TF_Operation,
    name: *const c_char,
    values: *mut f32,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    get_list(oper, name, (values, max_values), status, Ok);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBool(
    oper: &TF_Operation,
    name: *const c_char,
    value: *mut c_uchar,
    status: Option<&mut TF_Status>,
) {
    get(oper, name, value, status, |value: bool| Ok(value.into()));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBoolList(
    oper: &TF_Operation,
    name: *const c_char,
    values: *mut c_uchar,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    get_list(oper, name, (values, max_values), status, |value: bool| Ok(value.into()));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrType(
    oper: &TF_Operation,
    name: *const c_char,
    value: *mut TF_DataType,
    status: Option<&mut TF_Status>,
) {
    get(oper, name, value, status, |value: DataType| Ok(value.0));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTypeList(
    oper: &TF_Operation,
    name: *const c_char,
    values: *mut TF_DataType,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    get_list(oper, name, (values, max_values), status, |value: DataType| Ok(value.0));
}

/// A tensor attr as C sees it.
struct Copied(TF_Tensor);

impl<'a> FromAttr<'a> for Copied {
    fn from_attr(attr: &'a Attr) -> Result<Self> {
        // SAFETY: the new tensor owns its memory.
        unsafe { TF_Tensor::from_attr(FromAttr::from_attr(attr)?) }.map(Self)
    }
}

/// Gives a copy, which the caller deletes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensor(
    oper: &TF_Operation,
    name: *const c_char,
    value: *mut *mut TF_Tensor,
    status: Option<&mut TF_Status>,
) {
    get(oper, name, value, status, |Copied(tensor)| Ok(new(tensor)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorList(
    oper: &TF_Operation,
    name: *const c_char,
    values: *mut *mut TF_Tensor,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    get_list(oper, name, (values, max_values), status, |Copied(tensor)| Ok(new(tensor)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShape(
    oper: &TF_Operation,
    name: *const c_char,
    dims: *mut i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    with_attr(oper, name, status, |attr| {
        Ok(fill(dims, num_dims, dims_of(&Shape::from_attr(attr)?)))
    });
}

/// Copies the dimensions into `storage`, and points `dims` at them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShapeList(
    oper: &TF_Operation,
    name: *const c_char,
    dims: *mut *mut i64,
    num_dims: *mut c_int,
    max_values: c_int,
    storage: *mut i64,
    storage_size: c_int,
    status: Option<&mut TF_Status>,
) {
    with_attr(oper, name, status, |attr| {
        let mut shapes = Vec::<Shape>::from_attr(attr)?;
        shapes.truncate(max_values.max(0) as usize);
        fill(num_dims, max_values, shapes.iter().map(rank_of));
        let arrays = shapes.iter().map(|shape| dims_of(shape).collect()).collect();
        Ok(fill(dims, max_values, store(arrays, storage, storage_size.max(0) as usize)?))
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProto(
    oper: &TF_Operation,
    name: *const c_char,
    value: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    with_attr(oper, name, status, |attr| {
        Shape::from_attr(attr).and_then(|shape| value.write(|w| encode_shape(&shape, w)))
    });
}

/// Gives new buffers, which the caller deletes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProtoList(
    oper: &TF_Operation,
    name: *const c_char,
    values: *mut *mut TF_Buffer,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    let encode = |shape: Shape| Ok(new(Writer::build(|w| encode_shape(&shape, w)).into()));
    get_list(oper, name, (values, max_values), status, encode);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrValueProto(
    oper: &TF_Operation,
    name: *const c_char,
    value: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    with_attr(oper, name, status, |attr| value.write(|w| encode_attr(attr, w)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetNumAttrs(oper: &TF_Operation) -> c_int {
    oper.read(|module, id| module.graph[id].attrs.iter().len() as c_int)
}

unsafe fn attr_name(oper: &TF_Operation, index: c_int) -> Option<String> {
    oper.read(|module, id| Some(module.graph[id].attrs.iter().nth(index as usize)?.0.into()))
}

/// The length of the name of attr number `index`, or -1 if there is no such attr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrNameLength(oper: &TF_Operation, index: c_int) -> c_int {
    attr_name(oper, index).map_or(-1, |name| name.len() as c_int)
}

/// Copies the name of attr number `index`, with no terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrName(
    oper: &TF_Operation,
    index: c_int,
    output: *mut c_char,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let name = attr_name(oper, index)
            .ok_or_else(|| err!(OutOfRange, "there is no attr number {index}"))?;
        Ok(fill(output.cast(), name.len(), name.bytes()))
    });
}
