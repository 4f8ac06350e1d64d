//! Running reductions, and the positions of a mask, which follow from a running count.
//!
//! A thread scans one run of a line. If there are several, their totals are scanned first.

use anabranch_ir::{Prim, Reduction};
use anabranch_tensor::{DType, Result};

use super::elementwise;
use super::reduction::Accumulator;
use crate::device::{Array, Shader, Stream};
use crate::wgsl::{self, Code, emit};

const RUN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scan {
    pub op: Reduction,
    pub exclusive: bool,
    pub reverse: bool,
}

/// Its operands are the elements, the result and, for `Continue`, what came before each run.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pass(Scan, DType, Stage);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    Whole,
    Totals,
    Continue,
}

impl Scan {
    /// Along the middle one of three dimensions.
    pub fn run(
        self,
        stream: &mut Stream,
        x: &Array,
        [rows, len, inner]: [usize; 3],
    ) -> Result<Array> {
        let (dtype, runs) = (x.dtype(), len.div_ceil(RUN));
        let (result, count) = (stream.allocate(dtype, x.dims())?, rows * runs * inner);
        let launch = |stream: &mut Stream, stage, operands: &[&Array]| {
            wgsl::launch(
                stream,
                &Pass(self, dtype, stage),
                operands,
                &[count, len, inner, runs],
                count,
            )
        };
        if runs <= 1 {
            launch(stream, Stage::Whole, &[x, &result])?;
        } else {
            let totals = stream.allocate(dtype, &[count])?;
            launch(stream, Stage::Totals, &[x, &totals])?;
            let of_totals = Self { op: self.op, exclusive: true, reverse: false };
            let before = of_totals.run(stream, &totals, [rows, runs, inner])?;
            launch(stream, Stage::Continue, &[x, &result, &before])?;
        }
        Ok(result)
    }
}

impl Shader for Pass {
    fn source(&self) -> String {
        let (mut code, &Self(Scan { op, exclusive, reverse }, dtype, stage)) =
            (Code::default(), self);
        code.name_params(&["count", "len", "inner", "runs"]);
        code.line("if thread >= count { return; }");
        code.line("let start = thread / inner / runs * len * inner + thread % inner;");
        emit!(code, "let first = thread / inner % runs * {RUN}u;");
        let accumulator = Accumulator::new(&mut code, op, &[dtype]);
        let total = &accumulator.parts[0].0;
        if stage == Stage::Continue {
            emit!(code, "{total} = load2(thread);");
        }
        emit!(code, "for (var i = first; i < min(len, first + {RUN}u); i++) {{");
        emit!(code, "let at = start + inner * {};", if reverse { "(len - 1u - i)" } else { "i" });
        let before = code.bind(total);
        accumulator.take(&mut code, &["load0(at)".into()]);
        match stage {
            Stage::Totals => emit!(code, "}} store1(thread, {total});"),
            _ => emit!(code, "store1(at, {}); }}", if exclusive { &before } else { total }),
        }
        code.finish()
    }
}

/// Takes a mask, its running count and the result.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Positions;

/// Waits for the device, to learn how many there are.
pub fn non_zero(stream: &mut Stream, mask: Array) -> Result<Array> {
    let Some(last) = mask.len().checked_sub(1) else { return stream.allocate(DType::I64, &[0]) };
    let ones =
        elementwise(stream, &Prim::Cast(DType::U32), std::slice::from_ref(&mask), mask.dims())?;
    let sum = Scan { op: Reduction::Sum, exclusive: false, reverse: false };
    let counts = sum.run(stream, &ones, [1, mask.len(), 1])?;
    let count = stream.read(&counts.view(last, &[]))?.item::<u32>()?;
    let result = stream.allocate(DType::I64, &[count as usize])?;
    wgsl::launch(stream, &Positions, &[&mask, &counts, &result], &[mask.len()], mask.len())?;
    Ok(result)
}

impl Shader for Positions {
    fn source(&self) -> String {
        let mut code = Code::default();
        code.name_params(&["len"]);
        code.line("if thread < len && load0(thread) { store2(load1(thread) - 1u, i64(thread)); }");
        code.finish()
    }
}
