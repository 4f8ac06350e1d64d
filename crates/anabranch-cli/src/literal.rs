//! Tensors typed on the command line, and arrays converted to the type that an input wants.
//! Floats may be rounded; no other value may change.

use anabranch::internal::tensor::{Bytes, Complex32, Complex64, DType, Result, Tensor, bf16, f16};
use anabranch::internal::tensor::{bail, dispatch, ensure, err};
use serde_json::Value;

/// A number, before it has its dtype.
#[derive(Clone, Copy)]
enum Number {
    Integer(i128),
    Float(f64),
}

/// Reads a scalar or nested lists, such as `3`, `true`, `[[1, 2.5], [nan, -inf]]` or `["a", "b"]`.
/// For a string input, anything but a JSON list or string is the string itself.
pub fn parse(text: &str, dtype: DType) -> Result<Tensor> {
    let value = match serde_json::from_str(&if dtype == DType::String {
        text.into()
    } else {
        quote_words(text)
    }) {
        Ok(value @ (Value::Array(_) | Value::String(_))) => value,
        Err(error) if dtype != DType::String || text.starts_with('[') => {
            bail!("'{text}' is neither a .npy file nor a literal: {}", without_position(&error))
        }
        _ => Value::String(text.into()),
    };
    let (mut dims, mut level) = (vec![], vec![&value]);
    while let Some(Value::Array(first)) = level.first() {
        let mut rows =
            level.iter().map(|row| row.as_array().filter(|row| row.len() == first.len()));
        ensure!(rows.all(|row| row.is_some()), "the lists in '{text}' differ in length");
        dims.push(first.len());
        level = level.into_iter().filter_map(Value::as_array).flatten().collect();
    }
    let words = level.into_iter().map(|element| match element {
        Value::Array(_) => bail!("the lists in '{text}' differ in depth"),
        _ => element.as_str().ok_or_else(|| err!("{element} is not a string in quotes")),
    });
    match dtype {
        DType::String => {
            Tensor::new(&dims, words.map(|word| word.map(Bytes::from)).collect::<Result<_>>()?)
        }
        _ => build(&dims, &words.map(|word| number(word?)).collect::<Result<Vec<_>>>()?, dtype),
    }
}

fn without_position(error: &serde_json::Error) -> String {
    error.to_string().split(" at line ").next().unwrap_or_default().into()
}

/// Puts each word in quotes, since people type numbers that JSON lacks: `.5`, `1.`, `nan`, `True`.
fn quote_words(text: &str) -> String {
    let is_punctuation = |c: char| "[],".contains(c);
    let pieces = text.split_inclusive(is_punctuation).map(|piece| {
        let word = piece.trim_end_matches(is_punctuation);
        match word.trim() {
            "" => piece.into(),
            trimmed => format!("{}{}", Value::from(trimmed), &piece[word.len()..]),
        }
    });
    pieces.collect()
}

fn number(word: &str) -> Result<Number> {
    let truth = word.to_ascii_lowercase().parse::<bool>().map(i128::from);
    let integer = word.parse().ok().filter(|_| word != "-0").or(truth.ok()).map(Number::Integer);
    let float = || word.parse().ok().map(Number::Float);
    integer
        .or_else(float)
        .ok_or_else(|| err!("'{word}' is not a number, nor the path of a .npy file"))
}

/// The same values as `dtype`.
#[allow(clippy::useless_conversion)]
pub fn convert(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    let (given, dims) = (tensor.dtype(), tensor.dims());
    let numbers: Vec<_> = match (given, dtype) {
        _ if given == dtype => return Ok(tensor),
        (DType::C64, DType::C128) => {
            let widen = |z: &Complex32| Complex64::new(z.re.into(), z.im.into());
            return Tensor::new(dims, tensor.data()?.iter().map(widen).collect());
        }
        (DType::C128, DType::C64) => {
            let narrow = |z: &Complex64| Complex32::new(z.re as f32, z.im as f32);
            return Tensor::new(dims, tensor.data()?.iter().map(narrow).collect());
        }
        (DType::String | DType::C64 | DType::C128, _) | (_, DType::String) => {
            bail!("the array is {given}, but the model wants {dtype}")
        }
        _ if given.is_float() => dispatch!(given, [half float], T => {
            tensor.data::<T>()?.iter().map(|&x| Number::Float(x.into())).collect()
        }, _ => vec![]),
        _ => dispatch!(given, [bool int], T => {
            tensor.data::<T>()?.iter().map(|&n| Number::Integer(n.into())).collect()
        }, _ => vec![]),
    };
    build(dims, &numbers, dtype)
}

fn build(dims: &[usize], numbers: &[Number], dtype: DType) -> Result<Tensor> {
    let floats = numbers.iter().map(|number| match *number {
        Number::Integer(n) => n as f64,
        Number::Float(x) => x,
    });
    let misfit =
        |value: &dyn std::fmt::Display| err!("the model wants {dtype}, which cannot hold {value}");
    let integers = numbers.iter().map(|number| match *number {
        Number::Integer(n) => Ok(n),
        Number::Float(x) if x.fract() == 0.0 && x.abs() < 1e20 => Ok(x as i128),
        Number::Float(x) => Err(misfit(&x)),
    });
    match dtype {
        DType::F16 => Tensor::new(dims, floats.map(f16::from_f64).collect()),
        DType::BF16 => Tensor::new(dims, floats.map(bf16::from_f64).collect()),
        DType::F32 => Tensor::new(dims, floats.map(|x| x as f32).collect()),
        DType::F64 => Tensor::new(dims, floats.collect()),
        DType::C64 => Tensor::new(dims, floats.map(|x| Complex32::from(x as f32)).collect()),
        DType::C128 => Tensor::new(dims, floats.map(Complex64::from).collect()),
        DType::Bool => {
            let fit = |n: i128| if n == 0 || n == 1 { Ok(n == 1) } else { Err(misfit(&n)) };
            Tensor::new(dims, integers.map(|n| fit(n?)).collect::<Result<_>>()?)
        }
        _ => dispatch!(dtype, [int], T => {
            let fit = |n: i128| T::try_from(n).map_err(|_| misfit(&n));
            Tensor::new(dims, integers.map(|n| fit(n?)).collect::<Result<_>>()?)
        }, _ => bail!("the value is a number, but the model wants {dtype}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_take_the_wanted_type() {
        let matrix = Tensor::new(&[2, 2], vec![1.0f32, 0.5, 2.0, f32::NEG_INFINITY]).unwrap();
        assert_eq!(parse("[[1, .5], [2., -inf]]", DType::F32), Ok(matrix));
        assert_eq!(parse("18446744073709551615", DType::U64), Ok(Tensor::scalar(u64::MAX)));
        assert_eq!(parse("[True,false]", DType::Bool), Ok(Tensor::vector(vec![true, false])));
        assert_eq!(parse("[[],[]]", DType::I32).unwrap().dims(), [2, 0]);
        assert_eq!(parse("1e3", DType::I32), Ok(Tensor::scalar(1000)));
    }

    #[test]
    fn a_string_needs_quotes_only_in_a_list() {
        assert_eq!(parse("12 a", DType::String), Ok(Tensor::scalar(b"12 a".to_vec())));
        assert_eq!(parse("1.50", DType::String), Ok(Tensor::scalar(b"1.50".to_vec())));
        assert_eq!(parse(r#"["a,b"]"#, DType::String), Ok(Tensor::vector(vec![b"a,b".to_vec()])));
    }

    #[test]
    fn values_that_would_change_are_refused() {
        for text in ["1.5", "3000000000", "nan", "[1,[2]]", "[[1],[2,3]]", "[1", "1,2", "[1 2]", ""]
        {
            assert!(parse(text, DType::I32).is_err(), "{text}");
        }
        assert!(parse("2", DType::Bool).is_err());
        assert!(convert(Tensor::scalar(-1i64), DType::U8).is_err());
        assert_eq!(convert(Tensor::scalar(7i64), DType::F32), Ok(Tensor::scalar(7f32)));
    }
}
