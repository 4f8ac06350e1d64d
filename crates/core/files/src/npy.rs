//! NumPy's `.npy` and `.npz` files. Reading takes either byte order and either array order.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use anabranch_tensor::{Bytes, DType, Result, Tensor, bail, element_count, ensure, err, strides};
use npyz::{Endianness, NpyHeader, Order, TypeChar};

use crate::{io_error, write_atomically};

/// The array in a `.npy` file.
pub fn read(path: &Path) -> Result<Tensor> {
    let bytes = std::fs::read(path).map_err(|error| io_error(path, error))?;
    decode(&bytes).map_err(|error| error.about(path.display()))
}

/// The arrays in a `.npz` file, with their names.
pub fn read_archive(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let members = || -> io::Result<Vec<(String, Vec<u8>)>> {
        let mut archive = zip::ZipArchive::new(io::BufReader::new(std::fs::File::open(path)?))?;
        let count = archive.len();
        let member = |index| {
            let (mut member, mut bytes) = (archive.by_index(index)?, vec![]);
            member.read_to_end(&mut bytes)?;
            Ok((member.name().strip_suffix(".npy").unwrap_or(member.name()).to_owned(), bytes))
        };
        (0..count).map(member).collect()
    };
    let array = |(name, bytes): (String, Vec<u8>)| match decode(&bytes) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(error.about(format_args!("{}: '{name}'", path.display()))),
    };
    members().map_err(|error| io_error(path, error))?.into_iter().map(array).collect()
}

/// Writes arrays with distinct names to a `.npz` file.
pub fn write_archive(path: &Path, arrays: &[(String, Tensor)]) -> Result<()> {
    let mut archive = zip::ZipWriter::new(Cursor::new(vec![]));
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, tensor) in arrays {
        let bytes =
            encode(tensor).map_err(|e| e.about(format_args!("{}: '{name}'", path.display())))?;
        let options = stored.large_file(bytes.len() >= u32::MAX as usize);
        let started = archive.start_file(format!("{name}.npy"), options).map_err(io::Error::from);
        started.and_then(|()| archive.write_all(&bytes)).map_err(|error| io_error(path, error))?;
    }
    let archive = archive.finish().map_err(|error| io_error(path, error.into()))?;
    write_atomically(path, archive.get_ref())
}

/// NumPy's letter for the kind of a dtype.
fn kind(dtype: DType) -> TypeChar {
    match dtype {
        DType::Bool => TypeChar::Bool,
        DType::String => TypeChar::ByteStr,
        _ if dtype.is_signed() => TypeChar::Int,
        _ if dtype.is_unsigned() => TypeChar::Uint,
        _ if dtype.is_complex() => TypeChar::Complex,
        _ => TypeChar::Float,
    }
}

/// Reads the contents of a `.npy` file.
pub fn decode(mut bytes: &[u8]) -> Result<Tensor> {
    let header = NpyHeader::from_reader(&mut bytes)
        .map_err(|error| err!("not a .npy file of numbers or fixed-width strings: {error}"))?;
    let npyz::DType::Plain(element) = header.dtype() else {
        bail!("a structured array is not a tensor");
    };
    let dims: Vec<_> = header.shape().iter().map(|&dim| dim as usize).collect();
    let (len, width) = (element_count(&dims)?, element.num_bytes().unwrap_or(0));
    let size = len.checked_mul(width.max(1)).filter(|&size| size <= bytes.len());
    let mut data = bytes[..size.ok_or_else(|| err!(DataLoss, "the file is truncated"))?].to_vec();
    ensure!(width > 0, "elements of type {element} are not supported");

    if header.order() == Order::Fortran {
        data = to_row_major(&data, &dims, width);
    }
    let word = match element.type_char() {
        TypeChar::UnicodeStr => 4,
        TypeChar::ByteStr => 1,
        TypeChar::Complex => width / 2,
        _ => width,
    };
    if ![Endianness::of_machine(), Endianness::Irrelevant].contains(&element.endianness()) {
        data.chunks_mut(word).for_each(<[u8]>::reverse);
    }
    let unpadded = |mut string: Bytes| {
        string.truncate(string.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        string
    };
    let utf8 = |units: &[u8]| {
        let chars =
            units.as_chunks().0.iter().map(|&unit| char::from_u32(u32::from_ne_bytes(unit)));
        let string = chars.collect::<Option<String>>();
        string.map(|string| unpadded(string.into())).ok_or_else(|| err!("invalid Unicode"))
    };
    match element.type_char() {
        TypeChar::ByteStr => {
            Tensor::new(&dims, data.chunks(width).map(|string| unpadded(string.into())).collect())
        }
        TypeChar::UnicodeStr => {
            Tensor::new(&dims, data.chunks(width).map(utf8).collect::<Result<_>>()?)
        }
        letter => {
            let dtype = DType::ALL.iter().find(|&&it| kind(it) == letter && it.size() == width);
            let dtype =
                dtype.ok_or_else(|| err!("elements of type {element} are not supported"))?;
            Tensor::from_bytes(*dtype, &dims, &data)
        }
    }
}

fn to_row_major(column_major: &[u8], dims: &[usize], width: usize) -> Vec<u8> {
    let (mut row_major, strides) = (vec![0; column_major.len()], strides(dims));
    for (mut position, element) in column_major.chunks(width).enumerate() {
        let mut offset = 0;
        for (dim, stride) in dims.iter().zip(&strides) {
            offset += position % dim * stride;
            position /= dim;
        }
        row_major[offset * width..][..width].copy_from_slice(element);
    }
    row_major
}

/// The contents of a `.npy` file. NumPy has no bfloat16, so that is widened to float32.
pub fn encode(tensor: &Tensor) -> Result<Vec<u8>> {
    let (width, data) = match tensor.dtype() {
        DType::String => {
            let strings = tensor.data::<Bytes>()?;
            ensure!(
                strings.iter().all(|string| string.last() != Some(&0)),
                "a string ends in a zero byte, which NumPy's files cannot hold; use --json instead"
            );
            let width = strings.iter().map(Vec::len).fold(1, usize::max);
            let padded = |string: &Bytes| [string, &vec![0; width - string.len()][..]].concat();
            (width, strings.iter().flat_map(padded).collect())
        }
        DType::BF16 => {
            let halves = tensor.data::<anabranch_tensor::bf16>()?;
            (4, halves.iter().flat_map(|half| half.to_f32().to_ne_bytes()).collect())
        }
        dtype => (dtype.size(), tensor.bytes()?.to_vec()),
    };
    let dims: String = tensor.dims().iter().map(|dim| format!("{dim},")).collect();
    let descr =
        format!("{}{}{width}", Endianness::of_machine().to_str(), kind(tensor.dtype()).to_str());
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({dims})}}");
    // The data starts on a multiple of 64 bytes, after 10 bytes, the header and a line end.
    let length = (header.len() + 11).next_multiple_of(64) - 10;
    let header = format!("{header:0$}\n", length - 1);
    Ok([b"\x93NUMPY\x01\x00", &(length as u16).to_le_bytes()[..], header.as_bytes(), &data]
        .concat())
}
