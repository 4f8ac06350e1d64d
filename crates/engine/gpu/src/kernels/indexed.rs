//! Slices, gathers and their updates: each picks some positions along one axis of a tensor.
//!
//! There is a thread for each element picked, so an update in place costs only what it changes.

use std::ops::Range;

use anabranch_ir::Combine;
use anabranch_plan::Picking;
use anabranch_tensor::{DType, Result, Tensor};

use super::{around, failure_code, writable};
use crate::device::{Array, Shader, Stream, wgsl_type};
use crate::wgsl::{self, Code, emit};

/// A scatter's threads each look through this many indices for duplicates of their own.
const PICKS_AT_ONCE: usize = 256;

/// Its operands are the tensor, the indices, and the result or the updates.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Picks {
    dtype: DType,
    index_dtype: DType,
    /// Whether one index is the start of evenly spaced picks.
    is_slice: bool,
    update: Option<Combine>,
}

pub fn run(
    stream: &mut Stream,
    picking: Picking,
    args: Vec<Array>,
    dims: &[usize],
) -> Result<Array> {
    let Picking { indexing, stride, update } = picking;
    let mut args = args.into_iter();
    let mut next = || args.next().expect("typing counts the operands");
    let (x, mut indices, picked) = match (next(), next()) {
        (x, indices) if update.is_none() => (x.clone(), indices, stream.allocate(x.dtype(), dims)?),
        (x, updates) if stride.is_some() => (x, next(), updates),
        (x, indices) => (x, indices, next()),
    };
    if picked.is_empty() {
        return Ok(x);
    }
    let x = if update.is_some() { writable(stream, x)? } else { x };
    let [rows, size, inner] = around(x.dims(), indexing.axis);
    let picks = picked.len() / (rows * inner);
    let batch_rows = x.dims()[indexing.batch_dims..indexing.axis].iter().product();

    let valid = valid_starts(size, picks, stride.unwrap_or(0));
    let is_valid = |index: i64| usize::try_from(index).is_ok_and(|it| valid.contains(&it));
    let code = if indexing.lenient { 0 } else { failure_code(stream, &indices, is_valid) };
    if stride.is_some()
        && let Some(start) = indices.known()
    {
        // Every device has this dtype.
        indices = Tensor::scalar(start.to_i64s()?[0].clamp(-1, i32::MAX.into()) as i32).into();
    }
    let is_slice = stride.is_some();
    let shader = Picks { dtype: x.dtype(), index_dtype: indices.dtype(), is_slice, update };
    let at_once = if update.is_some() && !is_slice { PICKS_AT_ONCE } else { picks };
    for first in (0..picks).step_by(at_once) {
        let (some, stride) = (at_once.min(picks - first), stride.unwrap_or(0) as usize);
        let count = rows * some * inner;
        let params = [
            count,
            size,
            inner,
            picks,
            first,
            some,
            batch_rows,
            stride,
            valid.start,
            valid.end,
            code,
        ];
        wgsl::launch(stream, &shader, &[&x, &indices, &picked], &params, count)?;
    }
    Ok(if update.is_some() { x } else { picked })
}

/// The indices from which so many picks, `stride` apart, stay below `size`.
fn valid_starts(size: usize, picks: usize, stride: isize) -> Range<usize> {
    let span = (picks - 1).saturating_mul(stride.unsigned_abs()).min(size);
    if stride < 0 { span..size } else { 0..size - span }
}

impl Shader for Picks {
    fn source(&self) -> String {
        let (mut code, dtype) = (Code::default(), self.dtype);
        code.name_params(&[
            "count",
            "size",
            "inner",
            "picks",
            "first",
            "some",
            "batch_rows",
            "stride",
            "least",
            "bound",
            "code",
        ]);
        code.line("if thread >= count { return; }");
        code.line("let column = thread % inner;");
        code.line("let pick = first + thread / inner % some;");
        code.line("let row = thread / inner / some;");
        code.line("let indices = row / batch_rows * picks;");
        emit!(code, "let index = load1({});", if self.is_slice { "0u" } else { "indices + pick" });
        let below = wgsl::is_below("index", self.index_dtype, "bound");
        emit!(code, "if !{below} || u32(index) < least {{");
        code.line("if code != 0u { fail(code); }");
        if self.update.is_none() {
            emit!(code, "store2(thread, {}(0));", wgsl_type(dtype));
        }
        code.line("return; }");
        code.line("let at = (row * size + u32(index) + pick * stride) * inner + column;");
        let Some(combine) = self.update else {
            code.line("store2(thread, load0(at));");
            return code.finish();
        };

        code.line("var total = load0(at);");
        if self.is_slice {
            code.line("{ let other = pick; {");
        } else {
            // The first thread to pick an element makes all the updates of it, in order.
            code.line("for (var other = first; other < first + some; other++) {");
            code.line("if load1(indices + other) == index {");
            code.line("if other < pick { return; }");
        }
        let new = code.bind("load2((row * picks + other) * inner + column)");
        let next = combine.binary().map_or(new.clone(), |op| code.binary(op, dtype, "total", &new));
        emit!(code, "total = {next}; }} }}");
        code.line("store0(at, total);");
        code.finish()
    }
}
