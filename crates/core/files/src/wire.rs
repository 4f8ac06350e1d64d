//! Protocol buffer fields, read without a schema and without copying, so that a field we do not
//! know can be written back as it came.

use anabranch_tensor::{Error, Result, ensure, err};
use prost::encoding::{decode_varint, encode_varint};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED32: u64 = 5;

/// One field of a message.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub number: u64,
    /// The whole field, with its tag.
    pub raw: &'a [u8],
    wire_type: u64,
    payload: &'a [u8],
}

pub fn truncated() -> Error {
    err!(DataLoss, "the data is truncated or corrupt")
}

/// Removes a varint from the front of `bytes`.
pub fn take_varint(bytes: &mut &[u8]) -> Result<u64> {
    decode_varint(bytes).map_err(|_| truncated())
}

/// Removes `len` bytes from the front of `bytes`.
pub fn take<'a>(bytes: &mut &'a [u8], len: u64) -> Result<&'a [u8]> {
    let len = usize::try_from(len).map_err(|_| truncated())?;
    bytes.split_off(..len).ok_or_else(truncated)
}

/// The fields of a message, in file order. Nothing follows an error.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>>> {
    std::iter::from_fn(move || {
        (!message.is_empty()).then(|| take_field(&mut message).inspect_err(|_| message = &[]))
    })
}

/// The last field with this number, which is the one that counts if it is not repeated.
pub fn find(message: &[u8], number: u64) -> Result<Option<Field<'_>>> {
    fields(message).try_fold(None, |found, field| {
        field.map(|field| if field.number == number { Some(field) } else { found })
    })
}

/// The payload of a message or bytes field, which is empty if the field is absent.
pub fn bytes_at(message: &[u8], number: u64) -> Result<&[u8]> {
    find(message, number)?.map_or(Ok(&[]), Field::bytes)
}

/// A string field, which is empty if the field is absent.
pub fn str_at(message: &[u8], number: u64) -> Result<&str> {
    find(message, number)?.map_or(Ok(""), Field::str)
}

/// An integer field, which is zero if the field is absent.
pub fn int_at(message: &[u8], number: u64) -> Result<i64> {
    find(message, number)?.map_or(Ok(0), Field::int)
}

/// The payloads of a repeated message or bytes field.
pub fn all_at(message: &[u8], number: u64) -> Result<Vec<&[u8]>> {
    (fields(message).filter(|field| !field.as_ref().is_ok_and(|field| field.number != number)))
        .map(|field| field?.bytes())
        .collect()
}

/// The key and value of an entry in a map with string keys.
pub fn entry(message: &[u8]) -> Result<(&str, &[u8])> {
    Ok((str_at(message, 1)?, bytes_at(message, 2)?))
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Result<Field<'a>> {
    let start = *rest;
    let tag = take_varint(rest)?;
    let (number, wire_type) = (tag >> 3, tag & 7);
    let len = match wire_type {
        _ if number == 0 => return Err(truncated()),
        VARINT => rest.iter().position(|byte| byte & 0x80 == 0).ok_or_else(truncated)? as u64 + 1,
        FIXED64 => 8,
        DELIMITED => take_varint(rest)?,
        FIXED32 => 4,
        _ => return Err(truncated()),
    };
    let payload = take(rest, len)?;
    Ok(Field { number, raw: &start[..start.len() - rest.len()], wire_type, payload })
}

impl<'a> Field<'a> {
    fn payload(self, wire_types: &[u64]) -> Result<&'a [u8]> {
        ensure!(
            wire_types.contains(&self.wire_type),
            DataLoss,
            "the data is corrupt: field {} has the wrong type",
            self.number
        );
        Ok(self.payload)
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        self.payload(&[DELIMITED])
    }

    pub fn str(self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?)
            .map_err(|_| err!(DataLoss, "the data is corrupt: a name is not UTF-8"))
    }

    pub fn string(self) -> Result<String> {
        self.str().map(str::to_owned)
    }

    pub fn int(self) -> Result<i64> {
        Ok(take_varint(&mut self.payload(&[VARINT])?)? as i64)
    }

    pub fn fixed32(self) -> Result<[u8; 4]> {
        self.payload(&[FIXED32])?.try_into().map_err(|_| truncated())
    }

    /// Appends the values of a repeated integer field, packed or not.
    pub fn append_ints(self, ints: &mut Vec<i64>) -> Result<()> {
        let mut payload = self.payload(&[VARINT, DELIMITED])?;
        while !payload.is_empty() {
            ints.push(take_varint(&mut payload)? as i64);
        }
        Ok(())
    }

    /// The values of a repeated field of `N`-byte floats, packed or not.
    pub fn fixed<const N: usize>(self) -> Result<&'a [[u8; N]]> {
        match self.payload(&[if N == 4 { FIXED32 } else { FIXED64 }, DELIMITED])?.as_chunks() {
            (values, []) => Ok(values),
            _ => Err(truncated()),
        }
    }
}

/// A message being written.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    /// The bytes of the message that `body` writes.
    pub fn build(body: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut writer = Self::default();
        body(&mut writer);
        writer.0
    }

    pub fn varint(&mut self, value: u64) {
        encode_varint(value, &mut self.0);
    }

    /// Appends bytes that are already encoded.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn int(&mut self, number: u64, value: i64) {
        self.varint(number << 3 | VARINT);
        self.varint(value as u64);
    }

    pub fn int_unless_zero(&mut self, number: u64, value: i64) {
        if value != 0 {
            self.int(number, value);
        }
    }

    pub fn fixed32(&mut self, number: u64, value: [u8; 4]) {
        self.varint(number << 3 | FIXED32);
        self.raw(&value);
    }

    pub fn bytes(&mut self, number: u64, value: impl AsRef<[u8]>) {
        self.varint(number << 3 | DELIMITED);
        self.varint(value.as_ref().len() as u64);
        self.raw(value.as_ref());
    }

    pub fn bytes_unless_empty(&mut self, number: u64, value: impl AsRef<[u8]>) {
        if !value.as_ref().is_empty() {
            self.bytes(number, value);
        }
    }

    pub fn message(&mut self, number: u64, body: impl FnOnce(&mut Self)) {
        self.bytes(number, Self::build(body));
    }

    /// Writes an entry of a map from strings to messages.
    pub fn entry(&mut self, number: u64, key: &str, value: impl FnOnce(&mut Self)) {
        self.message(number, |entry| {
            entry.bytes(1, key);
            entry.message(2, value);
        });
    }

    pub fn packed_ints(&mut self, number: u64, values: impl IntoIterator<Item = i64>) {
        let packed = Self::build(|w| values.into_iter().for_each(|value| w.varint(value as u64)));
        self.bytes_unless_empty(number, packed);
    }
}
