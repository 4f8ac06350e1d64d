//! Tensors as text for people, and as JSON for programs.

use std::borrow::Cow;

use anabranch::internal::tensor::{Bytes, DType, Result, Tensor, dispatch, ensure};
use serde_json::{Value, json};

/// A tensor with more elements than this is abridged.
const SHOWN_WHOLE: usize = 200;
/// What is left of each end of an abridged axis.
const EDGE: usize = 3;

/// Escapes the control characters that a name in a file could send to a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    // This spelling is right inside a JSON string too.
    let escape = |c: char| if is_unsafe(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.chars().map(escape).collect()
}

/// One element, with the fewest digits that identify it.
fn element(tensor: &Tensor, index: usize) -> Result<String> {
    Ok(match tensor.dtype() {
        DType::String => match str::from_utf8(&tensor.data::<Bytes>()?[index]) {
            Ok(text) => Value::from(text).to_string(),
            Err(_) => format!("b\"{}\"", tensor.data::<Bytes>()?[index].escape_ascii()),
        },
        dtype if dtype.is_complex() => {
            dispatch!(dtype, [complex], T => tensor.data::<T>()?[index].to_string(), _ => String::new())
        }
        dtype => dispatch!(dtype, T => format!("{:?}", tensor.data::<T>()?[index])),
    })
}

/// The elements as nested lists, a row to a line.
pub fn text(tensor: &Tensor) -> Result<String> {
    fn write(tensor: &Tensor, axis: usize, offset: usize, out: &mut String) -> Result<()> {
        let Some(&len) = tensor.dims().get(axis) else {
            return element(tensor, offset).map(|element| out.push_str(&element));
        };
        let is_row = axis + 1 == tensor.rank();
        let separator = if is_row { ", ".into() } else { format!(",\n{:1$}", "", axis + 1) };
        let skipped = if tensor.len() > SHOWN_WHOLE { len.saturating_sub(2 * EDGE) } else { 0 };
        out.push('[');
        for shown in 0..len - skipped {
            out.push_str(if shown > 0 { &separator } else { "" });
            if shown == EDGE && skipped > 0 {
                out.extend(["...", &separator]);
            }
            let index = if shown < EDGE { shown } else { shown + skipped };
            write(tensor, axis + 1, offset * len + index, out)?;
        }
        out.push(']');
        Ok(())
    }
    if tensor.is_empty() {
        return Ok("[]".into());
    }
    let mut out = String::new();
    check_rank(tensor).and_then(|()| write(tensor, 0, 0, &mut out)).map(|()| out)
}

/// Printing recurses on the axes.
fn check_rank(tensor: &Tensor) -> Result<()> {
    ensure!(tensor.rank() <= 64, Unimplemented, "cannot print a tensor of rank {}", tensor.rank());
    Ok(())
}

/// The dtype, the shape, and the elements as nested lists. What JSON has no number for, such as
/// `NaN` and `1+2i`, is a string; bytes that are not UTF-8 are `{"bytes": [...]}`.
pub fn json(tensor: &Tensor) -> Result<Value> {
    fn nest(tensor: &Tensor, axis: usize, offset: usize) -> Result<Value> {
        if let Some(&len) = tensor.dims().get(axis) {
            return (0..len).map(|index| nest(tensor, axis + 1, offset * len + index)).collect();
        }
        let text = element(tensor, offset)?;
        Ok(serde_json::from_str(&text).unwrap_or_else(|_| match tensor.data::<Bytes>() {
            Ok(strings) => json!({ "bytes": strings[offset] }),
            Err(_) => text.into(),
        }))
    }
    check_rank(tensor)?;
    let values = if tensor.is_empty() { json!([]) } else { nest(tensor, 0, 0)? };
    Ok(json!({ "dtype": tensor.dtype().name(), "shape": tensor.dims(), "values": values }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_axis_keeps_its_ends() {
        let tensor = Tensor::new(&[2, 500], (0..1000).collect()).unwrap();
        let expected = "[[0, 1, 2, ..., 497, 498, 499],\n [500, 501, 502, ..., 997, 998, 999]]";
        assert_eq!(text(&tensor).unwrap(), expected);
    }

    #[test]
    fn json_holds_what_it_has_no_number_for() {
        let floats = Tensor::vector(vec![0.1f32, f32::NAN, f32::NEG_INFINITY]);
        assert_eq!(json(&floats).unwrap()["values"].to_string(), r#"[0.1,"NaN","-inf"]"#);
        let strings = Tensor::vector(vec![b"a\n".to_vec(), vec![255]]);
        assert_eq!(json(&strings).unwrap()["values"], json!(["a\n", { "bytes": [255] }]));
    }
}
