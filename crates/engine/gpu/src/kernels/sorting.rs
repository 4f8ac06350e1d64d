//! Sorting and searching along the last axis.
//!
//! A thread finds the place of one element. In the first dispatch it counts those of its short run
//! that precede it. Each later one merges pairs of runs: the thread searches the other run.

use anabranch_ir::Host;
use anabranch_library::Kernel;
use anabranch_library::sorting::Ordering;
use anabranch_tensor::{DType, Result};

use crate::device::{Array, Shader, Stream, wgsl_type};
use crate::wgsl::{self, Code, emit};

const FIRST_RUN: usize = 32;

/// What `host` does, if it is one of these kernels.
pub fn of(host: &Host) -> Option<Ordering> {
    match host.downcast()? {
        Kernel::Sorting(ordering) => Some(*ordering),
        _ => None,
    }
}

pub fn run(stream: &mut Stream, of: Ordering, args: &[Array], dims: &[usize]) -> Result<Array> {
    let (result, width) = (stream.allocate(DType::I64, dims)?, dims[dims.len() - 1]);
    let (len, count) = (args[0].dims()[dims.len() - 1], args[0].len());
    if let Ordering::Search { inclusive } = of {
        let (shader, count) = (Search { dtype: args[0].dtype(), inclusive }, result.len());
        wgsl::launch(stream, &shader, &[&args[0], &args[1], &result], &[count, len, width], count)?;
        return Ok(result);
    }
    let keys: Vec<_> = args.iter().map(Array::dtype).collect();
    let (mut order, mut run) = (None::<Array>, FIRST_RUN);
    loop {
        let is_last = run >= len;
        let new = if is_last { result.clone() } else { stream.allocate(DType::U32, &[count])? };
        let descends = of != Ordering::Ascending;
        let shader = Pass { keys: keys.clone(), descends, merges: order.is_some(), is_last };
        let operands: Vec<_> = args.iter().chain([&new]).chain(&order).collect();
        wgsl::launch(stream, &shader, &operands, &[count, len, run, width], count)?;
        if is_last {
            return Ok(result);
        }
        (order, run) = (Some(new), 2 * run);
    }
}

/// An integer that is ordered as the library orders `element`.
fn key(code: &mut Code, dtype: DType, element: &str) -> String {
    let (infinity, suffix) = match dtype {
        DType::F32 => (f32::INFINITY.to_bits().into(), "u"),
        DType::F64 => (f64::INFINITY.to_bits(), "lu"),
        DType::Bool => return format!("u32({element})"),
        _ => return element.into(),
    };
    let (float, word) = (wgsl_type(dtype), wgsl_type(wgsl::unsigned(dtype)));
    let sign = 1u64 << (8 * dtype.size() - 1);
    code.global(format!(
        "fn key_of_{float}(x: {float}) -> {word} {{
    let bits = bitcast<{word}>(x);
    let sign = {sign:#x}{suffix};
    let size = bits & ~sign;
    if size > {infinity:#x}{suffix} {{ return sign | ~sign; }}
    return select(sign - size, sign + size, bits < sign);
}}"
    ));
    format!("key_of_{float}({element})")
}

/// Takes the keys, the new order and, if it merges, the old one. It leaves sorted runs of `run`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pass {
    keys: Vec<DType>,
    descends: bool,
    merges: bool,
    /// Whether it writes the result, which has only the first `width` positions of each row.
    is_last: bool,
}

impl Shader for Pass {
    fn source(&self) -> String {
        let (mut code, new, old) = (Code::default(), self.keys.len(), self.keys.len() + 1);
        let (mut tests, before) = (String::new(), if self.descends { '>' } else { '<' });
        for (k, &dtype) in self.keys.iter().enumerate() {
            let [a, b] = ['a', 'b'].map(|at| key(&mut code, dtype, &format!("load{k}({at})")));
            tests +=
                &format!("{{ let x = {a}; let y = {b}; if x != y {{ return x {before} y; }} }} ");
        }
        code.global(format!("fn precedes(a: u32, b: u32) -> bool {{ {tests}return a < b; }}"));
        code.name_params(&["count", "len", "run", "width"]);
        code.line("if thread >= count { return; }");
        code.line("let row = thread / len * len;");
        code.line("let start = row + (thread - row) / run * run;");
        code.line("let end = min(start + run, row + len);");
        if self.merges {
            emit!(code, "let own = load{old}(thread);");
            code.line("let middle = min(start + run / 2u, end);");
            code.line("var low = select(start, middle, thread < middle);");
            code.line("var high = select(middle, end, thread < middle);");
            bisect(&mut code, &format!("precedes(load{old}(probe), own)"));
            code.line("let place = thread + low - middle;");
        } else {
            code.line("let own = thread; var place = start;");
            code.line("for (var i = start; i < end; i++) { place += u32(precedes(i, own)); }");
        }
        if self.is_last {
            code.line("if place - row >= width { return; }");
            emit!(code, "store{new}(thread / len * width + place - row, i64(own - row));");
        } else {
            emit!(code, "store{new}(place, own);");
        }
        code.finish()
    }
}

/// Raises `low` to the first `probe` below `high` at which `is_before` fails.
fn bisect(code: &mut Code, is_before: &str) {
    code.line("while low < high { let probe = low + (high - low) / 2u;");
    emit!(code, "if {is_before} {{ low = probe + 1u; }} else {{ high = probe; }} }}");
}

/// Takes the sorted rows, the values and the result.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Search {
    dtype: DType,
    inclusive: bool,
}

impl Shader for Search {
    fn source(&self) -> String {
        let mut code = Code::default();
        let [probed, own] =
            ["load0(probe)", "load1(thread)"].map(|it| key(&mut code, self.dtype, it));
        code.name_params(&["count", "len", "width"]);
        code.line("if thread >= count { return; }");
        emit!(code, "let own = {own}; let row = thread / width * len;");
        code.line("var low = row; var high = row + len;");
        bisect(&mut code, &format!("{probed} {} own", if self.inclusive { "<=" } else { "<" }));
        code.line("store2(thread, i64(low - row));");
        code.finish()
    }
}
