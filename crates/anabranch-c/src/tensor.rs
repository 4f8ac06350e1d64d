//! `TF_Tensor`: memory that C may read and write, and its way to and from a [`Tensor`].

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use anabranch_formats::proto::{decode_tensor, stored_elements, typed_tensor};
use anabranch_graph::{DataType, TensorAttr};
use anabranch_tensor::{Bytes, DType, Dims, Result, Tensor, element_count, ensure, err, memory};

use crate::buffer::{TF_Buffer, unparsable};
use crate::pointers::{delete, items, new};
use crate::status::{TF_Status, guard};
use crate::string::{TF_StringDealloc, TF_TString};

pub type TF_DataType = c_int;

const ALIGNMENT: usize = 64;

/// A dense, row-major array. The elements of a TF_STRING tensor are TF_TString.
pub struct TF_Tensor {
    dtype: DataType,
    dims: Dims,
    memory: Arc<Memory>,
}

struct Memory {
    data: *mut u8,
    len: usize,
    owner: Owner,
}

enum Owner {
    Caller(Option<unsafe extern "C" fn(*mut c_void, usize, *mut c_void)>, *mut c_void),
    /// Allocated here, and whether that goes for the strings in it too.
    Library {
        owns_strings: bool,
    },
    /// A result that nothing else refers to.
    Result(#[allow(dead_code)] Tensor),
}

// SAFETY: the memory is plain bytes, and the API lets a deallocator run on any thread.
unsafe impl Send for Memory {}
// SAFETY: as above; the library never writes to memory that the caller has seen.
unsafe impl Sync for Memory {}

impl Memory {
    unsafe fn zeroed(len: usize, owns_strings: bool) -> Result<Self> {
        let mut data = null_mut();
        if len > memory::budget() || libc::posix_memalign(&mut data, ALIGNMENT, len.max(1)) != 0 {
            return Err(memory::exhausted(len));
        }
        data.cast::<u8>().write_bytes(0, len);
        Ok(Self { data: data.cast(), len, owner: Owner::Library { owns_strings } })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `owner` says where `data` came from, and this is the last reference to it.
        unsafe {
            match self.owner {
                Owner::Caller(Some(free), argument) => free(self.data.cast(), self.len, argument),
                Owner::Caller(None, _) | Owner::Result(_) => {}
                Owner::Library { owns_strings } => {
                    let count = if owns_strings { self.len / size_of::<TF_TString>() } else { 0 };
                    (0..count).for_each(|i| {
                        TF_StringDealloc(&mut *self.data.cast::<TF_TString>().add(i))
                    });
                    libc::free(self.data.cast());
                }
            }
        }
    }
}

/// The bytes that the elements take.
fn size_of_all(dtype: DataType, dims: &[usize]) -> Result<usize> {
    let size =
        if dtype == DataType::STRING { size_of::<TF_TString>() } else { TF_DataTypeSize(dtype.0) };
    element_count(dims)?.checked_mul(size).ok_or_else(|| memory::exhausted(usize::MAX))
}

unsafe fn read_dims(dims: *const i64, rank: c_int) -> Result<Dims> {
    let dims = items(dims, rank);
    dims.iter()
        .map(|&dim| dim.try_into().map_err(|_| err!("{dims:?} is not a tensor's shape")))
        .collect()
}

impl TF_Tensor {
    /// A tensor whose memory is large enough for its shape, as that of every `TF_Tensor` is.
    fn checked(dtype: DataType, dims: Dims, memory: Arc<Memory>) -> Result<Self> {
        let needed = size_of_all(dtype, &dims)?;
        let given = if memory.data.is_null() { 0 } else { memory.len };
        ensure!(
            needed <= given,
            "a {dtype} tensor of shape {dims:?} needs {needed} bytes, not {given}"
        );
        Ok(Self { dtype, dims, memory })
    }

    pub(crate) unsafe fn from_attr(attr: &TensorAttr) -> Result<Self> {
        Self::from_tensor(stored_elements(attr)?, Some(attr.data_type()))
    }

    pub(crate) unsafe fn to_attr(&self) -> Result<TensorAttr> {
        typed_tensor(self.borrowed()?.detached()?, self.dtype)
    }

    /// Only the `declared` type can tell that a tensor's integers are quantized.
    pub(crate) unsafe fn from_tensor(tensor: Tensor, declared: Option<DataType>) -> Result<Self> {
        let declared = declared.filter(|ty| ty.dtype() == Some(tensor.dtype()));
        let dtype = declared.map_or(tensor.dtype().into(), DataType::base);
        let dims = Dims::from_slice(tensor.dims());
        let len = size_of_all(dtype, &dims)?;
        let memory = match tensor.bytes() {
            Ok(bytes) if tensor.is_exclusive() && len > 0 => {
                Memory { data: bytes.as_ptr().cast_mut(), len, owner: Owner::Result(tensor) }
            }
            Ok(bytes) => {
                let memory = Memory::zeroed(len, false)?;
                memory.data.copy_from_nonoverlapping(bytes.as_ptr(), len);
                memory
            }
            Err(_) => {
                let memory = Memory::zeroed(len, true)?;
                for (index, bytes) in tensor.data::<Bytes>()?.iter().enumerate() {
                    let string =
                        TF_TString::copy_of(bytes).ok_or_else(|| memory::exhausted(bytes.len()))?;
                    memory.data.cast::<TF_TString>().add(index).write(string);
                }
                memory
            }
        };
        Self::checked(dtype, dims, memory.into())
    }

    /// A tensor for the length of one call, during which the caller leaves the memory alone.
    pub(crate) unsafe fn borrowed(&self) -> Result<Tensor> {
        let (dtype, data) = (self.dtype.to_dtype()?, self.memory.data);
        match dtype {
            DType::String => {
                ensure!(data.cast::<TF_TString>().is_aligned(), "a string tensor is not aligned");
                let strings = items(data.cast::<TF_TString>(), element_count(&self.dims)?);
                Tensor::new(
                    &self.dims,
                    strings.iter().map(|string| string.bytes().to_vec()).collect(),
                )
            }
            // C's booleans may be any byte, so they are copied too.
            _ if dtype == DType::Bool || !(data as usize).is_multiple_of(dtype.real().size()) => {
                Tensor::from_bytes(
                    dtype,
                    &self.dims,
                    items(data, size_of_all(self.dtype, &self.dims)?),
                )
            }
            _ => Ok(Tensor::from_foreign(dtype, &self.dims, data, Box::new(self.memory.clone()))),
        }
    }
}

/// The bytes that one element takes, or 0 for a type of no fixed size.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DataTypeSize(dtype: TF_DataType) -> usize {
    match (DataType(dtype).dtype(), dtype) {
        (Some(DType::String), _) => 0,
        (Some(dtype), _) => dtype.size(),
        // Quantized integers, and types of eight bits or fewer.
        (_, 11 | 12 | 24..=33) => 1,
        (_, 15 | 16) => 2,
        (_, 13) => 4,
        _ => 0,
    }
}

/// A tensor over the caller's memory, which `deallocator` is given back when nothing needs it any
/// more. If `len` is too small for the shape, that happens at once and the result is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    data: *mut c_void,
    len: usize,
    deallocator: Option<unsafe extern "C" fn(data: *mut c_void, len: usize, arg: *mut c_void)>,
    deallocator_arg: *mut c_void,
) -> *mut TF_Tensor {
    let memory =
        Memory { data: data.cast(), len, owner: Owner::Caller(deallocator, deallocator_arg) };
    guard(None, || {
        TF_Tensor::checked(DataType(dtype), read_dims(dims, num_dims)?, memory.into()).map(new)
    })
}

/// A tensor of `len` zero bytes, or null if that is too few for the shape or too many for the machine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    len: usize,
) -> *mut TF_Tensor {
    guard(None, || {
        let (dtype, dims) = (DataType(dtype), read_dims(dims, num_dims)?);
        TF_Tensor::checked(dtype, dims, Memory::zeroed(len, false)?.into()).map(new)
    })
}

/// The tensor itself if nothing else shares its memory and the library allocated that; else null.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorMaybeMove(tensor: &mut TF_Tensor) -> *mut TF_Tensor {
    let is_ours = !matches!(tensor.memory.owner, Owner::Caller(..));
    if is_ours && Arc::strong_count(&tensor.memory) == 1 { tensor } else { null_mut() }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteTensor(tensor: *mut TF_Tensor) {
    delete(tensor);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorType(tensor: &TF_Tensor) -> TF_DataType {
    tensor.dtype.0
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NumDims(tensor: &TF_Tensor) -> c_int {
    tensor.dims.len() as c_int
}

/// The size of one axis, or -1 if there is no such axis.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Dim(tensor: &TF_Tensor, axis: c_int) -> i64 {
    tensor.dims.get(axis as usize).map_or(-1, |&dim| dim as i64)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorByteSize(tensor: &TF_Tensor) -> usize {
    tensor.memory.len
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorData(tensor: &TF_Tensor) -> *mut c_void {
    tensor.memory.data.cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorElementCount(tensor: &TF_Tensor) -> i64 {
    tensor.dims.iter().product::<usize>() as i64
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorDefaultAlignment() -> usize {
    ALIGNMENT
}

/// Whether the memory has the default alignment. Tensors work without it.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorIsAligned(tensor: &TF_Tensor) -> bool {
    (tensor.memory.data as usize).is_multiple_of(ALIGNMENT)
}

/// Changes the shape, unless the memory is too small for the new one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetShape(tensor: &mut TF_Tensor, dims: *const i64, num_dims: c_int) {
    guard(None, || {
        *tensor =
            TF_Tensor::checked(tensor.dtype, read_dims(dims, num_dims)?, tensor.memory.clone())?;
        Ok(())
    })
}

/// Makes `to` a view of the bytes of `from`, under another type and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorBitcastFrom(
    from: *const TF_Tensor,
    dtype: TF_DataType,
    to: *mut TF_Tensor,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let (from, dtype, dims) = (&*from, DataType(dtype), read_dims(dims, num_dims)?);
        let is_plain = |dtype: DataType| TF_DataTypeSize(dtype.0) > 0;
        ensure!(is_plain(from.dtype) && is_plain(dtype), "cannot view {} as {dtype}", from.dtype);
        let (old, new) = (size_of_all(from.dtype, &from.dims)?, size_of_all(dtype, &dims)?);
        ensure!(old == new, "cannot view {old} bytes as a tensor of {new} bytes");
        *to = TF_Tensor::checked(dtype, dims, from.memory.clone())?;
        Ok(())
    })
}

/// Replaces `to` with the tensor in a serialized TensorProto.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorFromProto(
    from: &TF_Buffer,
    to: &mut TF_Tensor,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let tensor = decode_tensor(from.bytes()).map_err(unparsable("TensorProto"))?;
        *to = TF_Tensor::from_attr(&tensor)?;
        Ok(())
    })
}
