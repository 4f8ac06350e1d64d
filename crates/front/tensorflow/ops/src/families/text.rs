//! Conversions between strings and numbers: printing, parsing and raw bytes.

use std::str::FromStr;

use anabranch_formats::proto::{decode_tensor, serialize_tensor, stored_elements};
use anabranch_graph::DataType;
use anabranch_tensor::{
    Bytes, Complex64, DType, Element, Result, Shape, Tensor, bail, ensure, err, memory,
};

use super::strings::strip;
use crate::Kernel;
use crate::elements::{cast, doubles, size};
use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("AsString", as_string),
    single("StringFormat", format),
    single("StringToNumber", |s| {
        let dtype = s.attr("out_type")?;
        let kernel = Kernel::pure(move |args| Ok(vec![parse_numbers(&args[0], dtype)?]));
        Ok(s.call(kernel.shapes([s.input(0).known_shape()])))
    }),
    single("DecodeRaw", decode_raw),
    single("DecodePaddedRaw", decode_raw),
    single("SerializeTensor", |s| {
        let ty: DataType = s.attr("T")?;
        let kernel =
            Kernel::pure(move |args| Ok(vec![Tensor::scalar(serialize_tensor(&args[0], ty))]));
        Ok(s.call(kernel.shapes([Shape::scalar()])))
    }),
    single("ParseTensor", |s| {
        Ok(s.call(Kernel::pure(|args| Ok(vec![deserialize(&args[0].item::<Bytes>()?)?]))))
    }),
];

pub(super) fn serialize(tensor: &Tensor) -> Bytes {
    serialize_tensor(tensor, tensor.dtype().into())
}

pub(super) fn deserialize(bytes: &[u8]) -> Result<Tensor> {
    decode_tensor(bytes)
        .and_then(|attr| stored_elements(&attr))
        .map_err(|error| err!("not a tensor: {error}"))
}

/// The numbers that the strings of `texts` spell.
pub(super) fn parse_numbers(texts: &Tensor, dtype: DType) -> Result<Tensor> {
    fn parse<T: FromStr + Element>(
        texts: &Tensor,
        unusual: fn(&str) -> Option<T>,
    ) -> Result<Tensor> {
        let number = |text: &Bytes| {
            let parsed = str::from_utf8(strip(text))
                .ok()
                .and_then(|text| text.parse().ok().or_else(|| unusual(text)));
            parsed.ok_or_else(|| {
                err!("'{}' is not a number of type {}", text.escape_ascii(), T::DTYPE)
            })
        };
        Tensor::new(texts.dims(), texts.data()?.iter().map(number).collect::<Result<_>>()?)
    }
    match dtype {
        DType::I32 => parse::<i32>(texts, |_| None),
        DType::I64 => parse::<i64>(texts, |_| None),
        DType::U32 => parse::<u32>(texts, |_| None),
        DType::U64 => parse::<u64>(texts, |_| None),
        DType::F32 => parse(texts, |text| parse_hexadecimal(text).map(|x| x as f32)),
        DType::F64 => parse(texts, parse_hexadecimal),
        _ => bail!("strings cannot be read as {dtype}"),
    }
}

/// C's `-0x1.8p3`, where the point and the exponent are optional.
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let (text, sign) = (text.to_ascii_lowercase(), if text.starts_with('-') { -1.0 } else { 1.0 });
    let text = text.strip_prefix(['+', '-']).unwrap_or(&text).strip_prefix("0x")?;
    let (digits, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = u128::from_str_radix(&[whole, fraction].concat(), 16)
        .ok()
        .filter(|_| !digits.contains('+'))?;
    let exponent = f64::from(exponent.parse::<i32>().ok()?) - 4.0 * fraction.len() as f64;
    // In two steps, since the power alone may be out of range.
    let half = (exponent / 2.0).floor().min(1023.0);
    Some(sign * digits as f64 * half.exp2() * (exponent - half).min(1023.0).exp2())
}

/// C's `%f`, `%e` and `%g`.
#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Fixed,
    Scientific,
    General,
}

fn print_float(x: f64, notation: Notation, precision: usize) -> String {
    if !x.is_finite() {
        return x.to_string().to_lowercase();
    }
    let scientific = |precision: usize| {
        let text = format!("{x:.precision$e}");
        let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        (digits.to_owned(), exponent.parse::<i64>().unwrap_or(0))
    };
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
            .to_owned()
    };
    let significant = precision.max(1) as i64;
    match (
        notation,
        scientific(precision - usize::from(notation == Notation::General && precision > 0)),
    ) {
        (Notation::Fixed, _) => format!("{x:.precision$}"),
        (Notation::Scientific, (digits, exponent)) => format!("{digits}e{exponent:+03}"),
        (_, (_, exponent @ -4..)) if exponent < significant => {
            trimmed(&format!("{x:.*}", (significant - 1 - exponent) as usize))
        }
        (_, (digits, exponent)) => format!("{}e{exponent:+03}", trimmed(&digits)),
    }
}

/// Each element as text, with `float` for the real numbers in it.
fn print(tensor: &Tensor, float: &dyn Fn(f64) -> String, bools: [&str; 2]) -> Result<Vec<String>> {
    Ok(match tensor.dtype() {
        DType::Bool => {
            tensor.data::<bool>()?.iter().map(|&flag| bools[usize::from(flag)].into()).collect()
        }
        DType::U64 => tensor.data::<u64>()?.iter().map(u64::to_string).collect(),
        DType::String => tensor.data::<Bytes>()?.iter().map(|text| quote(text)).collect(),
        dtype if dtype.is_float() => doubles(tensor)?.into_iter().map(float).collect(),
        dtype if dtype.is_complex() => {
            let pair = |z: &Complex64| format!("({},{})", float(z.re), float(z.im));
            cast(tensor, DType::C128)?.data()?.iter().map(pair).collect()
        }
        _ => tensor.to_i64s()?.iter().map(i64::to_string).collect(),
    })
}

/// In quotes, with C's escapes for all but the bytes of UTF-8 text.
fn quote(text: &[u8]) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' | '"' | '\'' | '\\' => c.escape_default().to_string(),
        _ if c.is_ascii_control() => format!("\\{:03o}", c as u8),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_utf8_lossy(text).chars().map(escape).collect::<String>())
}

fn as_string(s: NodeSite) -> Result<Term> {
    const MAX_WIDTH: usize = 10_000;
    let (x, fill) = (s.input(0), s.attr::<&str>("fill")?.to_owned());
    let given = |name| s.attr::<i64>(name).map(|n| usize::try_from(n).ok());
    let (width, precision) = (given("width")?.unwrap_or(0), given("precision")?);
    let notation = match (s.attr("scientific")?, s.attr("shortest")?) {
        (false, false) => Notation::Fixed,
        (true, false) => Notation::Scientific,
        (false, true) => Notation::General,
        (true, true) => bail!("scientific and shortest exclude each other"),
    };
    let plain = notation == Notation::Fixed && precision.is_none();
    ensure!(plain || x.dtype().is_inexact(), "{} has no precision or notation", x.dtype());
    ensure!(
        matches!(&*fill, "" | " " | "+" | "-" | "0" | "#"),
        "the fill '{fill}' is not supported"
    );
    ensure!(
        width.max(precision.unwrap_or(0)) <= MAX_WIDTH,
        "the width or the precision is over {MAX_WIDTH}"
    );
    let pad = move |text: String| {
        let (sign, digits) = text
            .strip_prefix('-')
            .map_or((if matches!(&*fill, " " | "+") { &*fill } else { "" }, &*text), |digits| {
                ("-", digits)
            });
        match &*fill {
            "0" if digits.starts_with(|c: char| c.is_ascii_digit()) => {
                format!("{sign}{digits:0>0$}", width.saturating_sub(sign.len()))
            }
            "-" => format!("{text:<width$}"),
            _ => format!("{:>width$}", format!("{sign}{digits}")),
        }
    };
    let kernel = Kernel::pure(move |args| {
        let (x, float) = (&args[0], |x| print_float(x, notation, precision.unwrap_or(6)));
        let texts: Vec<Bytes> = match x.dtype() {
            DType::String => x
                .data::<Bytes>()?
                .iter()
                .map(|text| [&b" ".repeat(width.saturating_sub(text.len())), &text[..]].concat())
                .collect(),
            DType::Bool | DType::C64 | DType::C128 => {
                print(x, &|x| pad(float(x)), ["false", "true"])?
                    .into_iter()
                    .map(String::into_bytes)
                    .collect()
            }
            _ => {
                print(x, &float, ["", ""])?.into_iter().map(|text| pad(text).into_bytes()).collect()
            }
        };
        Ok(vec![Tensor::new(x.dims(), texts)?])
    });
    Ok(s.call(kernel.shapes([x.known_shape()])))
}

/// Nested brackets, with only `edge` entries at each end of a longer axis.
fn nest(texts: &[String], dims: &[usize], depth: usize, edge: usize) -> String {
    let Some((&len, inner)) = dims.split_first() else { return texts[0].clone() };
    let step = texts.len().checked_div(len).unwrap_or(0);
    let entry = |at: usize| nest(&texts[at * step..][..step], inner, depth + 1, edge);
    let entries: Vec<_> = if len > edge.saturating_mul(2) {
        (0..edge).map(entry).chain(["...".into()]).chain((len - edge..len).map(entry)).collect()
    } else {
        (0..len).map(entry).collect()
    };
    let gap = if inner.is_empty() {
        " ".into()
    } else {
        "\n".repeat(inner.len()) + &" ".repeat(depth + 1)
    };
    format!("[{}]", entries.join(&gap))
}

/// A tensor as `tf.print` shows it.
fn summarize(tensor: &Tensor, edge: usize) -> Result<Bytes> {
    let single = tensor.dtype().real() != DType::F64;
    let float = |x: f64| {
        let (short, long) = if single { (6, 9) } else { (15, 17) };
        let text = print_float(x, Notation::General, short);
        let exact = if single { text.parse() == Ok(x as f32) } else { text.parse() == Ok(x) };
        if exact { text } else { print_float(x, Notation::General, long) }
    };
    let texts = print(tensor, &float, ["0", "1"])?;
    Ok(if tensor.is_empty() { "[]".into() } else { nest(&texts, tensor.dims(), 0, edge) }
        .into_bytes())
}

fn format(s: NodeSite) -> Result<Term> {
    let parts: Vec<String> =
        s.attr::<&str>("template")?.split(s.attr::<&str>("placeholder")?).map(Into::into).collect();
    let (edge, count) =
        (s.attr::<i64>("summarize")?.try_into().unwrap_or(usize::MAX), s.all_inputs().len());
    ensure!(
        parts.len() == count + 1,
        "the template has {} placeholders for {count} inputs",
        parts.len() - 1
    );
    let kernel = Kernel::pure(move |args| {
        let mut text: Bytes = parts[0].clone().into();
        for (tensor, part) in args.iter().zip(&parts[1..]) {
            text.extend(summarize(tensor, edge)?.into_iter().chain(part.bytes()));
        }
        Ok(vec![Tensor::scalar(text)])
    });
    Ok(s.call(kernel.shapes([Shape::scalar()])))
}

/// With a second input, strings are cut or padded to that many bytes; without, they must be alike.
fn decode_raw(s: NodeSite) -> Result<Term> {
    let (dtype, little_endian) = (s.attr::<DType>("out_type")?, s.attr::<bool>("little_endian")?);
    let kernel = Kernel::pure(move |args| {
        let texts = args[0].data::<Bytes>()?;
        let len = args
            .get(1)
            .map_or(Ok(texts.first().map_or(0, Vec::len)), |len| size(len, "fixed_length"))?;
        ensure!(
            args.len() > 1 || texts.iter().all(|text| text.len() == len),
            "the strings differ in length"
        );
        ensure!(len % dtype.size() == 0, "{len} bytes do not make a whole number of {dtype}");
        let mut bytes = memory::filled(0u8, len.saturating_mul(texts.len()))?;
        for (row, text) in bytes.chunks_mut(len.max(1)).zip(texts) {
            row.iter_mut().zip(text).for_each(|(byte, given)| *byte = *given);
        }
        if little_endian != cfg!(target_endian = "little") {
            bytes.chunks_mut(dtype.real().size()).for_each(<[u8]>::reverse);
        }
        Ok(vec![Tensor::from_bytes(
            dtype,
            &[args[0].dims(), &[len / dtype.size()]].concat(),
            &bytes,
        )?])
    });
    let len = s.all_inputs().get(1).and_then(|len| usize::try_from(len.as_int()?).ok());
    let dims = s.input(0).known_dims()?.into_iter().chain([len.map(|len| len / dtype.size())]);
    Ok(s.call(kernel.shapes([dims.collect()])))
}
