//! Concatenation, of several operands in each dispatch.

use anabranch_tensor::Result;

use super::around;
use crate::device::{Array, Shader, Stream};
use crate::wgsl::{self, Code, emit};

const PARTS_AT_ONCE: usize = 12;
/// The width of each part's rows follows these.
const PARAMS: [&str; 4] = ["count", "width", "start", "stride"];

/// Takes the result and then this many parts.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Concat(usize);

pub fn concat(stream: &mut Stream, parts: &[Array], axis: usize, dims: &[usize]) -> Result<Array> {
    let (result, [rows, ..]) = (stream.allocate(parts[0].dtype(), dims)?, around(dims, axis));
    let (parts, mut start) = (Vec::from_iter(parts.iter().filter(|part| !part.is_empty())), 0);
    for parts in parts.chunks(PARTS_AT_ONCE) {
        let widths = parts.iter().map(|part| part.len() / rows);
        let width: usize = widths.clone().sum();
        let params = [rows * width, width, start, result.len() / rows].into_iter().chain(widths);
        let operands = [&[&result], parts].concat();
        wgsl::launch(
            stream,
            &Concat(parts.len()),
            &operands,
            &Vec::from_iter(params),
            rows * width,
        )?;
        start += width;
    }
    Ok(result)
}

impl Shader for Concat {
    fn source(&self) -> String {
        let mut code = Code::default();
        code.name_params(&PARAMS);
        code.line("if thread >= count { return; }");
        code.line("let row = thread / width;");
        code.line("var column = thread - row * width;");
        code.line("let at = row * stride + start + column;");
        for part in 0..self.0 {
            let (own, operand) = (code.param(PARAMS.len() + part), part + 1);
            emit!(code, "if column < {own} {{ store0(at, load{operand}(row * {own} + column)); }}");
            // Past its own part, a column wraps to more than any width.
            emit!(code, "column -= {own};");
        }
        code.finish()
    }
}
