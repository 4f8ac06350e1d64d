//! What a kernel is, and the WGSL through which it reaches its operands and parameters.

use std::fmt::Write;
use std::hash::Hash;

use anabranch_tensor::DType;

use super::buffers::FAILURE;

/// The immediate data that every adapter has room for. The first word is the address of whatever
/// does not fit; the addresses of the operands follow, and then the parameters.
pub(super) const IMMEDIATE_WORDS: usize = 32;
/// The width of a grid that stands for one long row of workgroups.
const FLAT_WIDTH: usize = 1 << 15;

/// A kernel. Its value is the key of its pipelines, so sizes that may change belong in parameters.
///
/// The source has an entry point `main`, and can call:
///
/// | Function | |
/// |---|---|
/// | `load3(i) -> T`, `store3(i, value)` | Element `i` of operand 3 |
/// | `param(j) -> u32` | A parameter; `j` is the same in a whole workgroup |
/// | `fail(code)` | Fails the run with a [`failure_code`](super::Stream::failure_code) |
/// | `flat_group(workgroup_id) -> u32` | The number of a workgroup in a [`flat_grid`] |
///
/// Nothing checks its indices or bounds its loops. Workgroup memory starts out undefined.
pub trait Shader: Hash + Eq + Clone + Send + 'static {
    fn source(&self) -> String;
}

/// A grid of at least this many workgroups, within every adapter's limit on one axis.
pub fn flat_grid(groups: usize) -> [u32; 3] {
    [groups.min(FLAT_WIDTH) as u32, groups.div_ceil(FLAT_WIDTH) as u32, 1]
}

/// The WGSL type of an element, for a dtype that a device can hold.
pub fn wgsl_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I32 => "i32",
        DType::U32 => "u32",
        DType::F32 => "f32",
        DType::I64 => "i64",
        DType::U64 => "u64",
        DType::F64 => "f64",
        other => unreachable!("no device holds {other}"),
    }
}

/// The dtype and the segment of an operand.
pub(super) type Operand = (DType, u8);

/// How many buffers a dispatch on these operands binds.
pub(super) fn segments(operands: &[Operand]) -> usize {
    operands.iter().map(|&(_, segment)| usize::from(segment) + 1).max().unwrap_or(1)
}

/// The whole module of `shader` for these operands.
pub(super) fn module(shader: &impl Shader, operands: &[Operand]) -> String {
    let source = shader.source();
    let mut text = String::new();
    (0..segments(operands)).for_each(|segment| text += &memory(segment));
    // Immediate data cannot be an array. With a constant `j`, all but one field folds away.
    let quads = || 0..IMMEDIATE_WORDS / 4;
    let fields: String = quads().map(|q| format!("q{q}: vec4<u32>, ")).collect();
    let picks: String = quads()
        .map(|q| format!("quad = select(quad, immediates.q{q}, at / 4u == {q}u); "))
        .collect();
    let _ = write!(
        text,
        "struct Immediates {{ {fields}}}
var<immediate> immediates: Immediates;
fn param(j: u32) -> u32 {{
    let at = {}u + j;
    if at >= {IMMEDIATE_WORDS}u {{ return word0(immediates.q0.x + at - {IMMEDIATE_WORDS}u); }}
    var quad = vec4<u32>();
    {picks}
    return quad[at % 4u];
}}
fn flat_group(id: vec3<u32>) -> u32 {{ return id.y * {FLAT_WIDTH}u + id.x; }}
",
        1 + operands.len()
    );
    if source.contains("fail(") {
        let _ = writeln!(
            text,
            "fn fail(code: u32) {{ if word0({FAILURE}u) == 0u {{ set_word0({FAILURE}u, code); }} }}"
        );
    }
    for (k, &(dtype, segment)) in operands.iter().enumerate() {
        let used = |(name, _): &(&str, String)| source.contains(&format!("{name}{k}("));
        for (name, rest) in accessors(k, dtype, segment).into_iter().filter(used) {
            let _ = writeln!(text, "fn {name}{k}{rest}");
        }
    }
    text += &source;
    if text.contains("f64") { "enable wgpu_f64;\n".to_owned() + &text } else { text }
}

/// One buffer's binding, and the functions on its words.
fn memory(s: usize) -> String {
    format!(
        "@group(0) @binding({s}) var<storage, read_write> heap{s}: array<u32>;
fn word{s}(a: u32) -> u32 {{ return heap{s}[a]; }}
fn set_word{s}(a: u32, v: u32) {{ heap{s}[a] = v; }}
"
    )
}

/// The name, and the rest of the definition, of each function on operand `k`.
fn accessors(k: usize, dtype: DType, s: u8) -> [(&'static str, String); 2] {
    let (ty, slot) = (wgsl_type(dtype), k + 1);
    let at = match slot.checked_sub(IMMEDIATE_WORDS) {
        None => format!("immediates.q{}[{}] + i", slot / 4, slot % 4),
        Some(far) => format!("word0(immediates.q0.x + {far}u) + i"),
    };
    let (load, store) = match dtype {
        DType::Bool => {
            (format!("return word{s}({at}) != 0u"), format!("set_word{s}({at}, u32(v))"))
        }
        DType::I64 | DType::U64 | DType::F64 => (
            format!(
                "let a = {at} * 2u; return bitcast<{ty}>(u64(word{s}(a)) | (u64(word{s}(a + 1u)) << 32u))"
            ),
            format!(
                "let a = {at} * 2u; let bits = bitcast<u64>(v); \
                 set_word{s}(a, u32(bits)); set_word{s}(a + 1u, u32(bits >> 32u))"
            ),
        ),
        _ => (
            format!("return bitcast<{ty}>(word{s}({at}))"),
            format!("set_word{s}({at}, bitcast<u32>(v))"),
        ),
    };
    [
        ("load", format!("(i: u32) -> {ty} {{ {load}; }}")),
        ("store", format!("(i: u32, v: {ty}) {{ {store}; }}")),
    ]
}
