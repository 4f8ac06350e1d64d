//! `TensorProto` and `SparseTensorProto`.

use anabranch_files::wire::{self, Writer};
use anabranch_ir::{Combine, Env, Indexing, Prim};
use anabranch_library::elements::cast;
use anabranch_tensor::{Bytes, DType, Result, Tensor, bail, element_count, ensure, err, strides};

use super::External;
use crate::elements::{Narrow, code_of, holder_of};
use crate::graph::Stored;

/// Where the elements are, if not in the message.
#[derive(Default)]
struct Place<'a> {
    location: &'a str,
    offset: usize,
    length: Option<usize>,
}

/// A tensor with its name.
pub fn decode(message: &[u8], external: &mut External) -> Result<(String, Stored)> {
    let name = wire::str_at(message, 8)?;
    let stored = content(message, external).map_err(|it| it.about(format!("tensor '{name}'")))?;
    Ok((name.into(), stored))
}

fn content(message: &[u8], external: &mut External) -> Result<Stored> {
    let (dims, code) = (dims_at(message, 1)?, wire::int_at(message, 2)?);
    let (dtype, narrow) = (holder_of(code)?, Narrow::of(code));
    if dtype == DType::String {
        let strings = wire::all_at(message, 6)?.into_iter().map(Bytes::from);
        return Tensor::new(&dims, strings.collect()).map(Stored::from);
    }
    let listed;
    let bytes = if wire::int_at(message, 14)? == 1 {
        let Place { location, offset, length } = place(message)?;
        let file = external.open(location)?;
        let Some(narrow) = narrow else {
            let size = element_count(&dims)?.saturating_mul(dtype.size());
            let given = length.unwrap_or(size);
            ensure!(given == size, "{given} bytes do not make a {dtype} tensor of shape {dims:?}");
            return file
                .tensor(dtype, &dims, offset)
                .map(Stored::from)
                .map_err(|e| e.about(location));
        };
        let size = length.unwrap_or(element_count(&dims)?.div_ceil(8 / narrow.bits));
        file.bytes(offset, Some(size)).map_err(|error| error.about(location))?
    } else if let Some(raw) = wire::find(message, 9)? {
        raw.bytes()?
    } else {
        listed = listed_bytes(message, narrow.map_or(dtype.size(), |_| 1))?;
        &listed
    };
    Ok(match narrow {
        Some(it) => Stored { tensor: it.unpack(&dims, bytes)?, narrow: Some((it, bytes.into())) },
        None => Tensor::from_bytes(dtype, &dims, bytes)?.mapped().into(),
    })
}

fn dims_at(message: &[u8], number: u64) -> Result<Vec<usize>> {
    let dim = |size| usize::try_from(size).map_err(|_| err!("a size of {size} is negative"));
    ints_at(message, number)?.into_iter().map(dim).collect()
}

pub fn ints_at(message: &[u8], number: u64) -> Result<Vec<i64>> {
    let mut ints = vec![];
    for field in wire::fields(message) {
        let field = field?;
        if field.number == number {
            field.append_ints(&mut ints)?;
        }
    }
    Ok(ints)
}

fn place(message: &[u8]) -> Result<Place<'_>> {
    let mut place = Place::default();
    for entry in wire::all_at(message, 13)? {
        let (key, value) = (wire::str_at(entry, 1)?, wire::str_at(entry, 2)?);
        let number = || value.parse().map_err(|_| err!("its {key} '{value}' is not a size"));
        match key {
            "location" => place.location = value,
            "offset" => place.offset = number()?,
            "length" => place.length = Some(number()?),
            _ => {}
        }
    }
    ensure!(!place.location.is_empty(), "its data is external, but has no location");
    Ok(place)
}

/// The bytes of elements that are given as lists of numbers. An integer stands for `width` bytes.
fn listed_bytes(message: &[u8], width: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut ints) = (vec![], vec![]);
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            4 => bytes.extend(field.fixed::<4>()?.as_flattened()),
            10 => bytes.extend(field.fixed::<8>()?.as_flattened()),
            5 | 7 | 11 => field.append_ints(&mut ints)?,
            _ => {}
        }
    }
    bytes.extend(ints.into_iter().flat_map(|int| int.to_le_bytes().into_iter().take(width)));
    Ok(bytes)
}

/// A sparse tensor with its name, made dense.
pub fn decode_sparse(message: &[u8], external: &mut External) -> Result<(String, Stored)> {
    let (name, Stored { tensor: values, narrow: None }) =
        decode(wire::bytes_at(message, 1)?, external)?
    else {
        bail!(
            Unimplemented,
            "a sparse tensor of under 8 bits, or of 8-bit floats, is not supported"
        )
    };
    let (dims, indices) = (dims_at(message, 3)?, content(wire::bytes_at(message, 2)?, external)?);
    let zeros = Tensor::zeros(values.dtype(), &[element_count(&dims)?])?;
    let mut positions = cast(&indices.tensor, DType::I64)?;
    if positions.rank() == 2 && !dims.is_empty() {
        let steps = strides(&dims);
        let term = |(&at, &step): (&i64, &usize)| at.saturating_mul(step as i64);
        let flat = |point: &[i64]| point.iter().zip(&steps).map(term).fold(0, i64::saturating_add);
        positions = Tensor::vector(positions.data()?.chunks(dims.len()).map(flat).collect());
    }
    let fits = values.rank() == 1 && values.dims() == positions.dims();
    ensure!(fits, "the sparse tensor '{name}' needs one index for each value");
    let scatter = Prim::Scatter(Indexing::default(), Combine::Set);
    let args = [zeros, positions, values].map(Into::into).into_iter().collect();
    let dense = anabranch_interp::eval(&scatter, args, &[], &Env::default())?.remove(0);
    Ok((name, dense.into_tensor()?.reshaped(&dims)?.into()))
}

pub fn encode(w: &mut Writer, name: &str, Stored { tensor, narrow }: &Stored) {
    tensor.dims().iter().for_each(|&dim| w.int(1, dim as i64));
    w.int(2, narrow.as_ref().map_or(code_of(tensor.dtype()), |(format, _)| format.code));
    w.bytes_unless_empty(8, name);
    match (narrow, tensor.bytes()) {
        (Some((_, packed)), _) => w.bytes(9, packed),
        (None, Ok(bytes)) => w.bytes(9, bytes),
        (None, Err(_)) => {
            tensor.data::<Bytes>().into_iter().flatten().for_each(|it| w.bytes(6, it))
        }
    }
}
