//! Writes WGSL: numbers and elementwise primitives that mean what they do in the interpreter.
//!
//! Drivers may flush subnormal numbers to zero. Nothing else that they are allowed, from loose
//! functions to assuming that there are no NaNs, is relied on: the library has its own.

mod elementwise;
mod library;
mod series;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use anabranch_ir::Reduction;
use anabranch_plan::identity_bits;
use anabranch_tensor::{DType, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::device::{Array, Shader, Stream, flat_grid, wgsl_type};
pub use elementwise::{cast, domain_error, has_code, loop_rounds};

/// The threads in a workgroup.
pub const GROUP: usize = 256;

/// The name of a value in a shader.
pub type Name = String;

/// The body of a shader's `main`, in which `thread` counts all threads, `group` all workgroups,
/// and `lane` the threads of one. It is run by [`launch`].
#[derive(Default)]
pub struct Code {
    /// Declarations outside `main`.
    globals: String,
    /// What is computed first, and so is in scope everywhere.
    head: String,
    body: String,
    hoisted: FxHashMap<String, Name>,
    names: usize,
    /// The operands of each sum or difference of floats.
    sums: FxHashMap<Name, [Name; 2]>,
}

/// Appends a formatted line to a [`Code`].
macro_rules! emit {
    ($code:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $code.line(line)
    }};
}
pub(crate) use emit;

impl Code {
    pub fn line(&mut self, line: impl Display) {
        self.body += &format!("    {line}\n");
    }

    /// Adds a declaration outside `main`, unless it is there.
    pub fn global(&mut self, declaration: String) {
        if !self.globals.contains(&declaration) {
            self.globals += &(declaration + "\n");
        }
    }

    pub fn fresh(&mut self, prefix: char) -> Name {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Names an expression from here to the end of the block.
    pub fn bind(&mut self, expression: impl Display) -> Name {
        let name = self.fresh('t');
        emit!(self, "let {name} = {expression};");
        name
    }

    /// Names an expression of params and constants, everywhere.
    pub fn hoist(&mut self, expression: String) -> Name {
        if let Some(name) = self.hoisted.get(&expression) {
            return name.clone();
        }
        let name = self.fresh('H');
        self.first(format!("let {name} = {expression};"));
        self.hoisted.insert(expression, name.clone());
        name
    }

    /// `value` if `condition` holds. If not, it is zero, and `value` is not evaluated.
    pub fn guarded(&mut self, dtype: DType, condition: &str, value: &str) -> Name {
        let name = self.fresh('g');
        emit!(self, "var {name} = {}(0); if {condition} {{ {name} = {value}; }}", wgsl_type(dtype));
        name
    }

    /// Adds a statement to those that run before all lines.
    pub fn first(&mut self, statement: impl Display) {
        self.head += &format!("    {statement}\n");
    }

    /// Declares a variable that is in scope everywhere, and starts as zero.
    pub fn variable(&mut self, dtype: DType) -> Name {
        let name = self.fresh('v');
        self.first(format!("var {name}: {};", wgsl_type(dtype)));
        name
    }

    /// One of the params that [`launch`] is given.
    pub fn param(&mut self, number: usize) -> Name {
        self.hoist(format!("param({}u)", number + 1))
    }

    /// Gives the params these names, in order.
    pub fn name_params(&mut self, names: &[&str]) {
        for (number, name) in names.iter().enumerate() {
            self.first(format!("let {name} = param({}u);", number + 1));
        }
    }

    /// The number whose bits are the low ones of `bits`.
    pub fn constant(&mut self, dtype: DType, bits: i64) -> Name {
        let (ty, narrow) = (wgsl_type(dtype), f32::from_bits(bits as u32));
        let word =
            if dtype.size() == 8 { format!("{bits:#x}lu") } else { format!("{:#x}u", bits as u32) };
        self.hoist(match dtype {
            DType::Bool => (bits != 0).to_string(),
            DType::F32 if narrow.is_normal() => format!("{narrow:e}f"),
            DType::F64 if f64::from_bits(bits as u64).is_normal() => {
                format!("{:e}lf", f64::from_bits(bits as u64))
            }
            // Compilers would take a product with zero to be zero, and WGSL cannot spell the rest.
            DType::F32 | DType::F64 => format!("from_bits_{ty}({word})"),
            _ => format!("bitcast<{ty}>({word})"),
        })
    }

    /// What a reduction gives on no elements.
    pub fn identity(&mut self, op: Reduction, dtype: DType) -> Name {
        let bits = identity_bits(op, dtype).expect("typing allows this reduction");
        self.constant(dtype, bits)
    }

    /// The whole shader.
    pub fn finish(self) -> String {
        let Self { globals, head, body, .. } = self;
        library::link(format!(
            "{globals}@compute @workgroup_size({GROUP})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {{
    hidden_zero = param(0u);
    let group = flat_group(id);
    let thread = group * {GROUP}u + lane;
{head}{body}}}
"
        ))
    }
}

/// Runs a shader that a [`Code`] has written on at least this many threads. Params wrap.
pub fn launch(
    stream: &mut Stream,
    shader: &impl Shader,
    operands: &[&Array],
    params: &[usize],
    threads: usize,
) -> Result<()> {
    let words: SmallVec<[u32; 32]> = [0].iter().chain(params).map(|&it| it as u32).collect();
    stream.launch(shader, operands, &words, flat_grid(threads.div_ceil(GROUP)))
}

/// Whether a name is from [`Code::hoist`], and so has one value wherever it is used.
pub fn is_hoisted(name: &str) -> bool {
    name.starts_with('H')
}

/// The unsigned integer of a number's width.
pub fn unsigned(dtype: DType) -> DType {
    if dtype.size() == 8 { DType::U64 } else { DType::U32 }
}

/// Whether an index of this dtype is from zero to below a `u32`.
pub fn is_below(index: &str, dtype: DType, size: &str) -> String {
    let wide = wgsl_type(unsigned(dtype));
    format!("(bitcast<{wide}>({index}) < {wide}({size}))")
}
