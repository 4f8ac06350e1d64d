//! How threads share a reduction. Each takes every so-many-th element, and a tree in workgroup
//! memory joins their results, so the order of operations depends on the sizes alone.

use anabranch_ir::Reduction;
use anabranch_tensor::{DType, Result};

use crate::device::{Array, Shader, Stream, wgsl_type};
use crate::wgsl::{self, Code, GROUP, Name, emit};

/// The most elements that one thread takes, which also bounds the rounding error of a sum.
const MAX_RUN: usize = 256;
/// With fewer elements each, more threads would not pay for their tree, nor parts for their pass.
const MIN_RUN: usize = 4;
const MIN_SPLIT_RUN: usize = 32;
/// Enough workgroups to fill a large GPU.
const FULL: usize = 1024;
/// So many neighbouring threads should load neighbouring elements.
const COALESCED: usize = 32;

/// The threads of a workgroup that reduce one line of elements, or one part of it.
#[derive(Clone, Copy)]
pub struct Team {
    /// A power of two.
    pub size: usize,
    /// Members are two to this power lanes apart.
    pub shift: usize,
    pub parts: usize,
}

impl Team {
    /// For whole lines whose elements are neighbours in memory.
    pub fn along(len: usize) -> Self {
        Self { size: len.div_ceil(MIN_RUN).next_power_of_two().min(GROUP), shift: 0, parts: 1 }
    }

    pub fn new(lines: usize, len: usize, along: bool) -> Self {
        let mut team = Self::along(len);
        if !along {
            team.size = team.size.min(GROUP / lines.next_power_of_two().min(COALESCED));
            team.shift = (GROUP / team.size).ilog2() as usize;
        }
        let run = len.div_ceil(team.size);
        let to_fill = (FULL / team.groups(lines).max(1)).min(2 * run / MIN_SPLIT_RUN);
        let wanted = if run > MIN_SPLIT_RUN { to_fill } else { 1 };
        Self { parts: wanted.max(run.div_ceil(MAX_RUN)).max(1), ..team }
    }

    pub fn groups(self, lines: usize) -> usize {
        lines.div_ceil(GROUP / self.size) * self.parts
    }
}

/// The variables of one reduction: its result so far and, in a search, the position of that.
pub struct Accumulator {
    op: Reduction,
    pub parts: Vec<(Name, DType)>,
}

impl Accumulator {
    pub fn new(code: &mut Code, op: Reduction, dtypes: &[DType]) -> Self {
        let parts: Vec<_> = dtypes.iter().map(|&dtype| (code.variable(dtype), dtype)).collect();
        let identity = code.identity(op, dtypes[0]);
        for ((name, _), start) in parts.iter().zip([&identity, "0u"]) {
            emit!(code, "{name} = {start};");
        }
        Self { op, parts }
    }

    /// Takes in an element, or another accumulator's parts.
    pub fn take(&self, code: &mut Code, new: &[String]) {
        let ((total, dtype), value) = (&self.parts[0], code.bind(&new[0]));
        let Some((position, _)) = self.parts.get(1) else {
            let next = code.binary(self.op.binary(*dtype), *dtype, total, &value);
            return emit!(code, "{total} = {next};");
        };
        let (better, at) = (code.beats(self.op, *dtype, &value, total), code.bind(&new[1]));
        emit!(code, "if {better} | (({value} == {total}) & ({at} < {position})) {{");
        emit!(code, "    {total} = {value}; {position} = {at};");
        code.line("}");
    }

    /// Gives every member of a team the result of the whole team. All threads must get here, with
    /// a [`Team`]'s `size` and `shift` and their own `member` in scope.
    pub fn share(&self, code: &mut Code) {
        // An array of bools in workgroup memory reads back wrongly on NVIDIA's driver.
        let stored = |dtype| if dtype == DType::Bool { DType::U32 } else { dtype };
        let mut publish = String::new();
        for (i, &(ref own, dtype)) in self.parts.iter().enumerate() {
            let (ty, value) = (wgsl_type(stored(dtype)), wgsl::cast(own, dtype, stored(dtype)));
            code.global(format!("var<workgroup> shared{i}_{dtype}: array<{ty}, {GROUP}>;"));
            publish += &format!("shared{i}_{dtype}[lane] = {value};");
        }
        let published_by = |lane: &str| -> Vec<_> {
            let read = |(i, &(_, dtype))| {
                wgsl::cast(&format!("shared{i}_{dtype}[{lane}]"), stored(dtype), dtype)
            };
            self.parts.iter().enumerate().map(read).collect()
        };
        emit!(code, "workgroupBarrier(); {publish} workgroupBarrier();");
        code.line("for (var half = size / 2u; half > 0u; half /= 2u) {");
        code.line("if member < half {");
        self.take(code, &published_by("lane + (half << shift)"));
        emit!(code, "{publish} }} workgroupBarrier(); }}");
        for ((own, _), total) in self.parts.iter().zip(published_by("lane - (member << shift)")) {
            emit!(code, "{own} = {total};");
        }
    }
}

/// Softmax along rows, each of which one team reads three times.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Softmax {
    pub dtype: DType,
    pub log: bool,
}

impl Softmax {
    pub const MAX_ROW: usize = GROUP * MAX_RUN;

    pub fn run(&self, stream: &mut Stream, x: Array) -> Result<Array> {
        let len = x.dims().last().copied().unwrap_or(1);
        let (team, rows) = (Team::along(len), x.len() / len);
        let result =
            if x.is_unshared() { x.clone() } else { stream.allocate(x.dtype(), x.dims())? };
        let params = [rows, len, team.size, team.shift];
        wgsl::launch(stream, self, &[&x, &result], &params, team.groups(rows) * GROUP)?;
        Ok(result)
    }
}

impl Shader for Softmax {
    fn source(&self) -> String {
        let (mut code, dtype, ty) = (Code::default(), self.dtype, wgsl_type(self.dtype));
        code.name_params(&["rows", "len", "size", "shift"]);
        code.line("let member = lane & (size - 1u);");
        code.line("let row = thread / size;");
        code.line("let end = select(0u, (row + 1u) * len, row < rows);");
        let along = "for (var at = row * len + member; at < end; at += size) {";
        let mut reduce = |op, element: String| {
            let accumulator = Accumulator::new(&mut code, op, &[dtype]);
            code.line(along);
            accumulator.take(&mut code, &[element]);
            code.line("}");
            accumulator.share(&mut code);
            accumulator.parts[0].0.clone()
        };
        let shifted =
            format!("opaque_{ty}(load0(at) - {})", reduce(Reduction::Max, "load0(at)".into()));
        let total = reduce(Reduction::Sum, format!("exp_{ty}({shifted})"));
        let result = match self.log {
            true => format!("{shifted} - {}", code.bind(format!("log_{ty}({total})"))),
            false => format!("div_{ty}(exp_{ty}({shifted}), {total})"),
        };
        emit!(code, "{along} store1(at, {result}); }}");
        code.finish()
    }
}
