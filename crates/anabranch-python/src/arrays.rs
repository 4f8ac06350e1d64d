//! NumPy arrays as tensors and back. An array that is laid out as a tensor is borrowed; any other
//! value goes through `anabranch._arrays` first.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use anabranch::{Bytes, DType, Tensor, bf16};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES::*, NpyTypes, PY_ARRAY_API};
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt};

use crate::error::raise;

/// Up to this size, copying a result is quicker than making an object to own it.
const COPIED_BYTES: usize = 1024;

/// C's `long` has 32 bits on Windows.
const IS_LONG_WIDE: bool = size_of::<std::ffi::c_long>() == 8;

/// NumPy's number for a dtype, if it has one.
fn type_number(dtype: DType) -> Option<i32> {
    Some(match dtype {
        DType::Bool => NPY_BOOL,
        DType::I8 => NPY_BYTE,
        DType::I16 => NPY_SHORT,
        DType::I32 if IS_LONG_WIDE => NPY_INT,
        DType::I64 if !IS_LONG_WIDE => NPY_LONGLONG,
        DType::I32 | DType::I64 => NPY_LONG,
        DType::U8 => NPY_UBYTE,
        DType::U16 => NPY_USHORT,
        DType::U32 if IS_LONG_WIDE => NPY_UINT,
        DType::U64 if !IS_LONG_WIDE => NPY_ULONGLONG,
        DType::U32 | DType::U64 => NPY_ULONG,
        DType::F16 => NPY_HALF,
        DType::F32 => NPY_FLOAT,
        DType::F64 => NPY_DOUBLE,
        DType::C64 => NPY_CFLOAT,
        DType::C128 => NPY_CDOUBLE,
        _ => return None,
    } as i32)
}

/// The tensor to feed as `name`, which wants `dtype`.
pub fn to_tensor(value: &Bound<'_, PyAny>, dtype: DType, name: &str) -> PyResult<Tensor> {
    let plain = value.is_exact_instance_of::<PyUntypedArray>().then(|| borrow(value, dtype));
    if let Some(tensor) = plain.flatten().or_else(|| python_scalar(value, dtype)) {
        return Ok(tensor);
    }
    let py = value.py();
    let unmasked = helpers(py)?.call_method1("refuse_masked", (value,));
    let tensor =
        unmasked.and_then(|_| borrow(value, dtype).map_or_else(|| convert(value, dtype), Ok));
    tensor.map_err(|error| {
        let is_about_the_value = error.is_instance_of::<PyValueError>(py)
            || error.is_instance_of::<PyTypeError>(py)
            || error.is_instance_of::<PyOverflowError>(py);
        if !is_about_the_value {
            return error;
        }
        let message = format!("cannot feed '{name}', which is {dtype}: {}", error.value(py));
        let node = name.rsplit_once(':').map_or(name, |(node, _)| node);
        raise(py, anabranch::Error::new(anabranch::Code::InvalidArgument, message).at(node))
    })
}

fn borrow(value: &Bound<'_, PyAny>, dtype: DType) -> Option<Tensor> {
    let array = value.cast::<PyUntypedArray>().ok()?;
    let descr = array.dtype();
    let is_same_type = match dtype {
        DType::BF16 => bfloat16(value.py()).ok()?.is_some_and(|ours| descr.is(ours)),
        _ => type_number(dtype).is_some_and(|number| {
            // SAFETY: NumPy knows both numbers. Two of C's integer types may be the same.
            let is_twin = || unsafe {
                PY_ARRAY_API.PyArray_EquivTypenums(value.py(), descr.num(), number) != 0
            };
            (descr.num() == number || (matches!(descr.kind(), b'i' | b'u') && is_twin()))
                && descr.is_native_byteorder() != Some(false)
        }),
    };
    if !is_same_type || !array.is_c_contiguous() || !array.is_aligned() {
        return None;
    }
    // SAFETY: the array is contiguous and aligned, and the tensor keeps it alive. As with any NumPy
    // function that releases the GIL, the caller must not write to it from another thread meanwhile.
    unsafe {
        let data = (*array.as_array_ptr()).fields.data.cast::<u8>();
        if dtype == DType::Bool && !array.is_empty() {
            // A view can hold bytes that are not Rust's `true` or `false`.
            let bytes = std::slice::from_raw_parts(data, array.len());
            if bytes.iter().fold(0, |all, byte| all | byte) > 1 {
                return Tensor::from_bytes(dtype, array.shape(), bytes).ok();
            }
        }
        Some(Tensor::from_foreign(dtype, array.shape(), data, Box::new(value.clone().unbind())))
    }
}

fn python_scalar(value: &Bound<'_, PyAny>, dtype: DType) -> Option<Tensor> {
    let float = || value.cast::<PyFloat>().ok().map(|float| float.value());
    let int = || value.cast::<PyInt>().ok();
    Some(match dtype {
        DType::F32 => Tensor::scalar(float()? as f32),
        DType::F64 => Tensor::scalar(float()?),
        DType::I32 => Tensor::scalar(int()?.extract::<i32>().ok()?),
        DType::I64 => Tensor::scalar(int()?.extract::<i64>().ok()?),
        _ => return None,
    })
}

fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("anabranch._arrays").map(Bound::unbind))?.bind(py))
}

/// NumPy has no bfloat16 of its own. This is that of `ml_dtypes`, if it is installed.
fn bfloat16(py: Python<'_>) -> PyResult<Option<&Bound<'_, PyArrayDescr>>> {
    static DESCR: pyo3::sync::PyOnceLock<Option<Py<PyArrayDescr>>> = pyo3::sync::PyOnceLock::new();
    let find = || match py.import("ml_dtypes") {
        Ok(module) => {
            PyArrayDescr::new(py, module.getattr("bfloat16")?).map(|it| Some(it.unbind()))
        }
        Err(_) => Ok(None),
    };
    Ok(DESCR.get_or_try_init(py, find)?.as_ref().map(|descr| descr.bind(py)))
}

fn convert(value: &Bound<'_, PyAny>, dtype: DType) -> PyResult<Tensor> {
    let py = value.py();
    let tensor = match dtype {
        DType::String => {
            let (dims, strings): (Vec<usize>, Vec<Bound<'_, PyBytes>>) =
                helpers(py)?.call_method1("strings", (value,))?.extract()?;
            Tensor::new(&dims, strings.iter().map(|string| string.as_bytes().to_vec()).collect())
        }
        DType::BF16 => {
            let wide = convert(value, DType::F32)?;
            let narrow = |wide: &[f32]| wide.iter().copied().map(bf16::from_f32).collect();
            wide.data().map(narrow).and_then(|narrow| Tensor::new::<bf16>(wide.dims(), narrow))
        }
        _ => {
            let array = helpers(py)?.call_method1("numbers", (value, dtype.name()))?;
            return borrow(&array, dtype)
                .ok_or_else(|| PyTypeError::new_err("NumPy cannot convert it"));
        }
    };
    tensor.map_err(|error| raise(py, error))
}

/// Keeps alive the memory of an array that we returned.
#[pyclass(frozen, module = "anabranch._native")]
struct Buffer(#[allow(dead_code)] Tensor);

/// An array that the caller may write to without affecting anything else.
pub fn to_array(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let failed = |error| raise(py, error);
    let descr = match type_number(tensor.dtype()) {
        // SAFETY: NumPy knows the number.
        Some(number) => Some(unsafe { PY_ARRAY_API.PyArray_DescrFromType(py, number) }),
        None if tensor.dtype() == DType::BF16 => {
            bfloat16(py)?.map(|it| it.clone().into_dtype_ptr())
        }
        None => None,
    };
    let Some(descr) = descr else {
        if let Ok(halves) = tensor.data::<bf16>() {
            let wide =
                Tensor::new(tensor.dims(), halves.iter().map(|half| half.to_f32()).collect());
            return to_array(py, wide.map_err(failed)?);
        }
        let strings = tensor.data::<Bytes>().map_err(failed)?.iter();
        let objects = strings.map(|string| PyBytes::new(py, string).into_any().unbind());
        return PyArray1::from_iter(py, objects).call_method1("reshape", (tensor.dims(),));
    };
    let bytes = tensor.bytes().map_err(failed)?;
    let is_handed_over = bytes.len() > COPIED_BYTES && tensor.is_exclusive();
    let (data, flags) = match is_handed_over {
        true => (bytes.as_ptr().cast_mut(), NPY_ARRAY_WRITEABLE),
        false => (null_mut(), 0),
    };
    // SAFETY: dimensions fit an `isize`, so have its layout. The array either allocates `bytes.len()`
    // bytes, or views memory that only `tensor` refers to, and owns `tensor` through its base.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr,
            tensor.rank() as _,
            tensor.dims().as_ptr().cast_mut().cast(),
            null_mut(),
            data.cast(),
            flags,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        let raw = array.as_ptr().cast::<npyffi::PyArrayObject>();
        if is_handed_over {
            PY_ARRAY_API.PyArray_SetBaseObject(py, raw, Bound::new(py, Buffer(tensor))?.into_ptr());
        } else {
            (*raw).fields.data.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        Ok(array)
    }
}
