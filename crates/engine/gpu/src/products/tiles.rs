//! The kernels of a product, and the choice among them.
//!
//! A workgroup computes one tile of the result over one share of the depth. There is more than one
//! share only where the tiles are too few to fill a GPU, or the depth too long for one thread.

use std::fmt::Write;

use anabranch_tensor::DType;

use super::Sizes;
use super::formulas::Formulas;
use crate::device::{Shader, wgsl_type};

const THREADS: usize = 256;
/// About as many workgroups as keep a large GPU busy.
const ENOUGH_GROUPS: usize = 128;
/// The most rounds of its loop that a thread makes, since drivers cut long loops off.
const MAX_ROUNDS: usize = 4096;
/// A share takes at least this many rounds, to be worth the pass that adds the shares up.
const MIN_ROUNDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tiling {
    /// Each element of the result is summed straight from memory, by this many threads.
    Direct {
        lanes: usize,
    },
    Staged(Tile),
}

/// The operands pass through workgroup memory, and each thread keeps a square of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    /// Threads down, across and along the depth.
    threads: [usize; 3],
    /// The side of a thread's square, in quads.
    quads: usize,
    /// The depth that one round covers.
    chunk: usize,
}

/// Largest first. Each takes at most 16 KiB of workgroup memory, which every adapter has.
const TILES: [Tile; 3] = [
    Tile { threads: [16, 16, 1], quads: 2, chunk: 8 },
    Tile { threads: [16, 16, 1], quads: 1, chunk: 16 },
    Tile { threads: [4, 8, 8], quads: 1, chunk: 64 },
];

impl Tile {
    fn sides(self) -> [usize; 2] {
        [0, 1].map(|axis| self.threads[axis] * self.quads * 4)
    }
}

impl Tiling {
    pub fn suiting(sizes: Sizes, dtype: DType) -> Self {
        let Sizes { batch, rows, columns, depth } = sizes;
        let elements = batch * rows * columns;
        if rows.min(columns) < 8 || depth < 8 || elements * depth < 1 << 21 {
            let wanted = (ENOUGH_GROUPS * THREADS / elements).min(depth / 4);
            return Self::Direct {
                lanes: [32, 8].into_iter().find(|&it| it <= wanted).unwrap_or(1),
            };
        }
        let fills = |tile: &Tile| {
            let [height, width] = tile.sides();
            let tiles = Self::Staged(*tile).tiles(sizes);
            tiles >= ENOUGH_GROUPS && 3 * elements > 2 * tiles * height * width
        };
        // Wide elements leave room for half the chunk, and registers for small squares only.
        let halving = dtype.size() / 4;
        let tile = TILES[halving - 1..].iter().copied().find(fills).unwrap_or(TILES[2]);
        Self::Staged(Tile { chunk: tile.chunk / halving, ..tile })
    }

    pub fn tiles(self, Sizes { batch, rows, columns, .. }: Sizes) -> usize {
        match self {
            Self::Direct { lanes } => (batch * rows * columns).div_ceil(THREADS / lanes),
            Self::Staged(tile) => {
                batch * rows.div_ceil(tile.sides()[0]) * columns.div_ceil(tile.sides()[1])
            }
        }
    }

    /// The depth that one workgroup covers.
    pub fn share(self, sizes: Sizes) -> usize {
        let chunk = match self {
            Self::Direct { lanes } => lanes,
            Self::Staged(tile) => tile.chunk,
        };
        let (rounds, wanted) = (sizes.depth.div_ceil(chunk), 2 * ENOUGH_GROUPS / self.tiles(sizes));
        let shares = wanted.min(rounds / (2 * MIN_ROUNDS)).max(rounds.div_ceil(MAX_ROUNDS));
        chunk * rounds.div_ceil(shares)
    }
}

/// Takes the two operands, and the sums of each share.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub dtype: DType,
    pub formulas: Formulas,
    pub tiling: Tiling,
}

impl Shader for Kernel {
    fn source(&self) -> String {
        let (shared, body) = match self.tiling {
            Tiling::Direct { lanes } => direct(lanes, self.formulas.runs_along_depth()),
            Tiling::Staged(tile) => staged(tile, self.formulas.runs_along_depth()),
        };
        format!(
            "alias T = {};
fn batch() -> u32 {{ return param(0u); }}
fn rows() -> u32 {{ return param(1u); }}
fn columns() -> u32 {{ return param(2u); }}
fn depth() -> u32 {{ return param(3u); }}
{}fn put(share: u32, b: u32, m: u32, n: u32, sum: T) {{
    if b < batch() && m < rows() && n < columns() {{
        store2(share * batch() * rows() * columns() + position(b, m, n), sum);
    }}
}}
{shared}
@compute @workgroup_size({THREADS})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {{
    let tile = flat_group(group) / param(5u);
    let share = flat_group(group) % param(5u);
    let start = share * param(4u);
    let end = min(start + param(4u), depth());
{body}}}
",
            wgsl_type(self.dtype),
            self.formulas.source()
        )
    }
}

/// The workgroup memory and the body of a direct kernel.
fn direct(lanes: usize, along_depth: [bool; 2]) -> (String, String) {
    let elements = THREADS / lanes;
    // Neighbouring threads read neighbouring elements of the right operand.
    let (element, lane, next) = match along_depth[1] {
        true => (format!("thread / {lanes}u"), format!("thread % {lanes}u"), 1),
        false => (format!("thread % {elements}u"), format!("thread / {elements}u"), elements),
    };
    let mut body = format!(
        "    let element = tile * {elements}u + {element};
    let lane = {lane};
    let n = element % columns();
    let m = element / columns() % rows();
    let b = element / columns() / rows();
    var sum = T();
    if b < batch() {{
        var k = start + lane;
        for (; k + {}u < end; k += {}u) {{
            sum += {};
        }}
        for (; k < end; k += {lanes}u) {{ sum += left(b, m, k) * right(b, k, n); }}
    }}
",
        3 * lanes,
        4 * lanes,
        // Four at a time, so that their loads are in flight together.
        [0, 1, 2, 3]
            .map(|i| format!("left(b, m, k + {0}u) * right(b, k + {0}u, n)", i * lanes))
            .join(" + "),
    );
    if lanes > 1 {
        let others: Vec<_> = (1..lanes).map(|i| format!("sums[thread + {}u]", i * next)).collect();
        let _ = writeln!(
            body,
            "    sums[thread] = sum;\n    workgroupBarrier();\n    if lane == 0u {{ sum += {}; }}",
            others.join(" + ")
        );
    }
    body += "    if lane == 0u { put(share, b, m, n, sum); }\n";
    (format!("var<workgroup> sums: array<T, {THREADS}>;"), body)
}

/// The workgroup memory and the body of a staged kernel. A thread fetches the next chunk into
/// registers while it multiplies the present one.
fn staged(tile: Tile, along_depth: [bool; 2]) -> (String, String) {
    let Tile { threads: [down, across, lanes], quads, chunk } = tile;
    let [height, width] = tile.sides();
    // Each step along the depth has a line of quads: the left operand's, the right one's, and one
    // more, which spreads the lines over the banks.
    let line = (height + width) / 4 + 1;
    let (mut declare, mut fetch, mut stage) = (String::new(), String::new(), String::new());
    for (operand, side) in [height, width].into_iter().enumerate() {
        let count = side / 4 * chunk;
        for round in 0..count.div_ceil(THREADS) {
            // The right operand's quads are taken from the last thread on, to even out the work.
            let own =
                if operand == 0 { "thread".into() } else { format!("({}u - thread)", THREADS - 1) };
            let (name, i) =
                (format!("{operand}_{round}"), format!("({own} + {}u)", round * THREADS));
            let (quad, step) = match along_depth[operand] {
                true => (format!("{i} / {chunk}u"), format!("{i} % {chunk}u")),
                false => (format!("{i} % {}u", side / 4), format!("{i} / {}u", side / 4)),
            };
            let (function, first) = [("lefts", "top"), ("rights", "side")][operand];
            let _ = writeln!(declare, "    var next{name} = vec4<T>();");
            let _ = writeln!(
                fetch,
                "        if {i} < {count}u {{ next{name} = {function}(b, {first} + 4u * ({quad}), k + {step}, end); }}"
            );
            let at = format!("({step}) * {line}u + {}u + {quad}", operand * height / 4);
            let _ = writeln!(stage, "        if {i} < {count}u {{ staged[{at}] = next{name}; }}");
        }
    }
    let squares = || (0..4 * quads).flat_map(|row| (0..quads).map(move |quad| (row, quad)));
    let (mut multiply, mut finish) = (String::new(), String::new());
    for step in 0..chunk / lanes {
        let _ = write!(multiply, "        {{ let at = (lane + {}u) * {line}u;", step * lanes);
        for quad in 0..quads {
            let (left, right) = (quad * down, height / 4 + quad * across);
            let _ = write!(multiply, " let l{quad} = staged[at + {left}u + y];");
            let _ = write!(multiply, " let r{quad} = staged[at + {right}u + x];");
        }
        for (row, quad) in squares() {
            let _ = write!(multiply, " sum{row}_{quad} += l{}[{}] * r{quad};", row / 4, row % 4);
        }
        multiply += " }\n";
    }
    for (row, quad) in squares() {
        let sum = format!("sum{row}_{quad}");
        let _ = writeln!(declare, "    var {sum} = vec4<T>();");
        if lanes > 1 {
            let others = (1..lanes).map(|i| format!("staged[thread + {}u]", i * down * across));
            let _ = writeln!(
                finish,
                "    workgroupBarrier(); staged[thread] = {sum}; workgroupBarrier();\n    if lane == 0u {{ {sum} += {}; }}",
                others.collect::<Vec<_>>().join(" + ")
            );
        }
        let (m, n) = (row / 4 * down * 4 + row % 4, quad * across * 4);
        let _ = writeln!(
            finish,
            "    if lane == 0u {{ puts(share, b, top + 4u * y + {m}u, side + 4u * x + {n}u, {sum}); }}"
        );
    }
    // Past an edge, a quad repeats the last row or column, whose sums are then dropped.
    let quad_of = |element: &str, count: &str| {
        let at = |i| element.replace('#', &format!("min(first + {i}u, {count}() - 1u)"));
        format!(
            "(b: u32, first: u32, k: u32, end: u32) -> vec4<T> {{
    if k >= end {{ return vec4<T>(); }}
    return vec4({});
}}",
            [0, 1, 2, 3].map(at).join(", ")
        )
    };
    let shared = format!(
        "var<workgroup> staged: array<vec4<T>, {}>;
fn lefts{}
fn rights{}
fn puts(share: u32, b: u32, m: u32, n: u32, sums: vec4<T>) {{ {} }}",
        (line * chunk).max(if lanes > 1 { THREADS } else { 0 }),
        quad_of("left(b, #, k)", "rows"),
        quad_of("right(b, k, #)", "columns"),
        [0, 1, 2, 3].map(|i| format!("put(share, b, m, n + {i}u, sums[{i}]);")).join(" "),
    );
    let body = format!(
        "    let tiles_across = (columns() - 1u) / {width}u + 1u;
    let tiles_down = (rows() - 1u) / {height}u + 1u;
    let side = tile % tiles_across * {width}u;
    let top = tile / tiles_across % tiles_down * {height}u;
    let b = tile / tiles_across / tiles_down;
    if b >= batch() {{ return; }}
    let x = thread % {across}u;
    let y = thread / {across}u % {down}u;
    let lane = thread / {}u;
{declare}    var k = start;
{fetch}    while k < end {{
        workgroupBarrier();
{stage}        workgroupBarrier();
        k += {chunk}u;
{fetch}{multiply}    }}
{finish}",
        down * across
    );
    (shared, body)
}
