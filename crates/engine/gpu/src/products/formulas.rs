//! Where the elements of a product's operands and result are, as WGSL.
//!
//! Each kind defines `left(b, m, k)`, `right(b, k, n)` and `position(b, m, n)`, for arguments in
//! range. Its own parameters follow the six that every product has.

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Formulas {
    /// Parameters: how far each operand moves on from one product of the batch to the next.
    Matrices { transposed: [bool; 2] },
    /// One product for each group. Parameters: the height and width of the image, those of the
    /// output, and the padding above and to the left.
    Convolution(Unknown, Filter),
}

/// Which of a convolution's three tensors is computed from the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unknown {
    Output,
    Image,
    Filter,
}

/// The sizes that are compiled in, since dividing by a constant is cheap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Filter {
    pub width: usize,
    pub groups: usize,
    /// The channels of one group.
    pub inputs: usize,
    pub outputs: usize,
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
}

impl Formulas {
    /// For each operand, whether elements that are neighbours along `k` are so in memory.
    pub fn runs_along_depth(self) -> [bool; 2] {
        match self {
            Self::Matrices { transposed: [left, right] } => [!left, right],
            Self::Convolution(Unknown::Output, _) => [true, false],
            Self::Convolution(Unknown::Image, _) => [true, true],
            Self::Convolution(Unknown::Filter, _) => [false, false],
        }
    }

    pub fn source(self) -> String {
        let (helpers, [left, right, position]) = match self {
            Self::Matrices { transposed: [left, right] } => {
                let left = if left {
                    "load0(b * param(6u) + k * rows() + m)"
                } else {
                    "load0(b * param(6u) + m * depth() + k)"
                };
                let right = if right {
                    "load1(b * param(7u) + n * depth() + k)"
                } else {
                    "load1(b * param(7u) + k * columns() + n)"
                };
                (String::new(), [left, right, "(b * rows() + m) * columns() + n"])
            }
            Self::Convolution(unknown, filter) => (filter.helpers(), unknown.formulas()),
        };
        format!(
            "{helpers}fn left(b: u32, m: u32, k: u32) -> T {{ return {left}; }}
fn right(b: u32, k: u32, n: u32) -> T {{ return {right}; }}
fn position(b: u32, m: u32, n: u32) -> u32 {{ return {position}; }}
"
        )
    }
}

impl Unknown {
    fn formulas(self) -> [&'static str; 3] {
        let (by_depth, by_row) =
            ("load1((k * GROUPS + b) * OUTPUTS + n)", "(m * GROUPS + b) * OUTPUTS + n");
        match self {
            Self::Output => ["under_tap(b, m, k)", by_depth, by_row],
            Self::Filter => ["under_tap(b, k, m)", by_depth, by_row],
            Self::Image => [
                "reached_from(b, m, k)",
                "load1(((k / OUTPUTS * INPUTS + n) * GROUPS + b) * OUTPUTS + k % OUTPUTS)",
                "(m * GROUPS + b) * INPUTS + n",
            ],
        }
    }
}

impl Filter {
    fn helpers(self) -> String {
        let Self { width, groups, inputs, outputs, strides: [sy, sx], dilations: [dy, dx] } = self;
        // A position before the edge wraps around, and is then past the other edge.
        format!(
            "const GROUPS = {groups}u;
const INPUTS = {inputs}u;
const OUTPUTS = {outputs}u;
const STRIDES = vec2({sy}u, {sx}u);
fn image_size() -> vec2<u32> {{ return vec2(param(6u), param(7u)); }}
fn output_size() -> vec2<u32> {{ return vec2(param(8u), param(9u)); }}
fn reach(tap: u32) -> vec2<u32> {{
    return vec2(tap / {width}u * {dy}u, tap % {width}u * {dx}u) - vec2(param(10u), param(11u));
}}
fn place(pixel: u32, size: vec2<u32>) -> vec3<u32> {{
    let line = pixel / size.y;
    return vec3(line % size.x, pixel % size.y, line / size.x);
}}
fn under_tap(group: u32, pixel: u32, weight: u32) -> T {{
    let size = image_size();
    let output = place(pixel, output_size());
    let at = output.xy * STRIDES + reach(weight / INPUTS);
    if any(at >= size) {{ return T(); }}
    return load0((((output.z * size.x + at.x) * size.y + at.y) * GROUPS + group) * INPUTS + weight % INPUTS);
}}
fn reached_from(group: u32, pixel: u32, weight: u32) -> T {{
    let size = output_size();
    let image = place(pixel, image_size());
    let spread = image.xy - reach(weight / OUTPUTS);
    let at = spread / STRIDES;
    if any(spread >= vec2(1u << 31u)) || any(at >= size) || any(at * STRIDES != spread) {{ return T(); }}
    return load0((((image.z * size.x + at.x) * size.y + at.y) * GROUPS + group) * OUTPUTS + weight % OUTPUTS);
}}
"
        )
    }
}
