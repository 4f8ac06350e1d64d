//! `TensorShapeProto` and `TensorProto`.

use anabranch_files::wire::{self, Field, Writer};
use anabranch_graph::{DataType, TensorAttr};
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, bf16, f16};
use anabranch_tensor::{bail, dispatch, element_count, ensure, err};

pub fn decode_shape(message: &[u8]) -> Result<Shape> {
    if wire::int_at(message, 3)? != 0 {
        return Ok(Shape::UNKNOWN);
    }
    let dim = |dim| Ok(usize::try_from(wire::int_at(dim, 1)?).ok());
    wire::all_at(message, 2)?.into_iter().map(dim).collect()
}

pub fn encode_shape(shape: &Shape, w: &mut Writer) {
    let Some(dims) = shape.dims() else { return w.int(3, 1) };
    for dim in dims {
        w.message(2, |w| w.int_unless_zero(1, dim.map_or(-1, |dim| dim as i64)));
    }
}

/// Reads a tensor. Contents that do not fit the shape fail only when the tensor is used.
pub fn decode_tensor(message: &[u8]) -> Result<TensorAttr> {
    let dtype = DataType(wire::int_at(message, 1)? as i32);
    let shape = decode_shape(wire::bytes_at(message, 2)?)?;
    Ok(decode_elements(message, dtype, &shape).unwrap_or_else(|error| TensorAttr::Opaque {
        dtype,
        shape,
        encoded: message.into(),
        error,
    }))
}

/// The integers that a quantized tensor stores. Any other tensor gives its own elements.
pub fn stored_elements(attr: &TensorAttr) -> Result<Tensor> {
    match attr {
        TensorAttr::Opaque { dtype, shape, encoded, .. } if dtype.is_float8() => {
            // Their own field lists them as bytes, and that of uint8s as integers.
            let listed = wire::bytes_at(encoded, 18)?.iter().map(|&byte| byte.into());
            let as_integers = Writer::build(|w| w.packed_ints(values_field(DType::U8), listed));
            decode_elements(&[encoded, &as_integers[..]].concat(), DType::U8.into(), shape)?
                .to_tensor()
        }
        TensorAttr::Opaque { dtype, shape, encoded, .. } if dtype.is_quantized() => {
            decode_elements(encoded, dtype.to_dtype()?.into(), shape)?.to_tensor()
        }
        _ => attr.to_tensor(),
    }
}

/// The inverse of [`stored_elements`], for `elements` whose type is `ty`.
pub fn typed_tensor(elements: Tensor, ty: DataType) -> Result<TensorAttr> {
    if !ty.is_quantized() {
        return Ok(TensorAttr::Dense(elements));
    }
    decode_tensor(&serialize_tensor(&elements, ty))
}

/// The `TensorProto` that `SerializeTensor` gives, with the elements packed however few they are.
pub fn serialize_tensor(elements: &Tensor, ty: DataType) -> Vec<u8> {
    Writer::build(|w| {
        w.int(1, ty.base().0.into());
        w.message(2, |w| encode_shape(&elements.shape(), w));
        match elements.bytes() {
            Ok(content) => w.bytes_unless_empty(4, content),
            Err(_) => encode_values(elements, w),
        }
    })
}

fn decode_elements(message: &[u8], dtype: DataType, shape: &Shape) -> Result<TensorAttr> {
    // It stays encoded, so that it keeps its type when it is written back.
    ensure!(!dtype.is_quantized(), Unimplemented, "tensors of type {dtype} are not supported here");
    let dtype = dtype.to_dtype()?;
    let dims = shape.to_fixed().ok_or_else(|| err!("a constant cannot have shape {shape}"))?;
    let len = element_count(&dims)?;
    let content = wire::bytes_at(message, 4)?;
    if len > 0 && !content.is_empty() {
        return Ok(TensorAttr::Dense(match dtype {
            DType::String => Tensor::new(&dims, unpack_strings(content, len)?)?,
            _ => Tensor::from_bytes(dtype, &dims, content)?,
        }));
    }
    let head = decode_values(message, dtype, len)?;
    Ok(match head.len() == len {
        true => TensorAttr::Dense(head.reshaped(&dims)?),
        false => TensorAttr::Repeated { dims, head },
    })
}

/// Strings stored as all their lengths and then all their bytes.
fn unpack_strings(mut content: &[u8], len: usize) -> Result<Vec<Bytes>> {
    let lengths = (0..len).map(|_| wire::take_varint(&mut content)).collect::<Result<Vec<_>>>()?;
    lengths.into_iter().map(|length| Ok(wire::take(&mut content, length)?.to_vec())).collect()
}

/// The repeated field that lists values of this type.
fn values_field(dtype: DType) -> u64 {
    match dtype {
        DType::F32 => 5,
        DType::F64 => 6,
        DType::String => 8,
        DType::C64 => 9,
        DType::I64 => 10,
        DType::Bool => 11,
        DType::C128 => 12,
        DType::F16 | DType::BF16 => 13,
        DType::U32 => 16,
        DType::U64 => 17,
        _ => 7,
    }
}

/// A vector of the listed values. Like TensorFlow, this ignores any past the first `len`.
#[allow(clippy::unnecessary_cast)]
pub(crate) fn decode_values(message: &[u8], dtype: DType, len: usize) -> Result<Tensor> {
    let number = values_field(dtype);
    let fields = || wire::fields(message).flatten().filter(move |field| field.number == number);
    if dtype == DType::String {
        let strings = fields().take(len).map(|field| field.bytes().map(Bytes::from));
        return Ok(Tensor::vector(strings.collect::<Result<_>>()?));
    }
    if matches!(dtype.real(), DType::F32 | DType::F64) {
        return decode_floats(&mut fields(), dtype, len);
    }
    let mut ints = vec![];
    fields().try_for_each(|field| field.append_ints(&mut ints))?;
    let ints = ints.into_iter().take(len);
    Ok(match dtype {
        DType::Bool => Tensor::vector(ints.map(|n| n != 0).collect()),
        DType::F16 => Tensor::vector(ints.map(|n| f16::from_bits(n as u16)).collect()),
        DType::BF16 => Tensor::vector(ints.map(|n| bf16::from_bits(n as u16)).collect()),
        _ => dispatch!(dtype, [int], T => Tensor::vector(ints.map(|n| n as T).collect()),
            _ => bail!(Unimplemented, "constants of type {dtype} are not supported")),
    })
}

fn decode_floats(
    fields: &mut dyn Iterator<Item = Field>,
    dtype: DType,
    len: usize,
) -> Result<Tensor> {
    let mut bytes = vec![];
    for field in fields {
        bytes.extend_from_slice(match dtype.real() {
            DType::F32 => field.fixed::<4>()?.as_flattened(),
            _ => field.fixed::<8>()?.as_flattened(),
        });
    }
    ensure!(bytes.len() % dtype.size() == 0, "a complex constant lacks an imaginary part");
    let len = len.min(bytes.len() / dtype.size());
    Tensor::from_bytes(dtype, &[len], &bytes[..len * dtype.size()])
}

pub fn encode_tensor(attr: &TensorAttr, w: &mut Writer) {
    let elements = match attr {
        TensorAttr::Opaque { encoded, .. } => return w.raw(encoded),
        TensorAttr::Dense(elements) | TensorAttr::Repeated { head: elements, .. } => elements,
    };
    w.int(1, attr.data_type().0.into());
    w.message(2, |w| encode_shape(&attr.shape(), w));
    match (attr, elements.bytes()) {
        (TensorAttr::Dense(_), Ok(content)) if elements.len() > 1 => w.bytes(4, content),
        _ => encode_values(elements, w),
    }
}

pub(crate) fn encode_values(values: &Tensor, w: &mut Writer) {
    let (number, bytes) = (values_field(values.dtype()), values.bytes().unwrap_or_default());
    match values.dtype() {
        DType::String => {
            values.data::<Bytes>().into_iter().flatten().for_each(|string| w.bytes(number, string));
        }
        DType::F32 | DType::F64 | DType::C64 | DType::C128 => w.bytes_unless_empty(number, bytes),
        DType::Bool => w.bytes_unless_empty(number, bytes),
        DType::F16 | DType::BF16 => {
            w.packed_ints(
                number,
                bytes.as_chunks().0.iter().map(|&b| u16::from_le_bytes(b).into()),
            );
        }
        _ => w.packed_ints(number, values.to_i64s().unwrap_or_default()),
    }
}
