//! Rules for elementwise ops, reductions and products.

use anabranch_ir::{Binary, Builder, Compare, ConvSpec, Padding, Prim, Reduction, Unary, Value};
use anabranch_tensor::{DType, Dims, Result};

use super::{Generator, MAX_ELEMENTS, Rule, Want};

pub const RULES: &[Rule] = &[
    unary, unary, binary, binary, binary, binary, compare, compare, compare, select, cast, reduce,
    sum_to, arg_reduce, cumulative, softmax, matmul, matmul, conv,
];

type Made = Result<Option<Value>>;

impl Generator {
    /// An operand that broadcasts to `want`.
    fn smaller(&mut self, b: &mut Builder, want: &Want, fuel: u32) -> Result<Value> {
        let mut dims = want.dims.clone();
        if self.one_in(3) {
            dims.drain(..self.rng.usize(..=dims.len()));
            dims.iter_mut().filter(|_| self.one_in(3)).for_each(|dim| *dim = 1);
        }
        self.value(b, &want.sized(&dims), fuel)
    }

    fn reduction(&mut self, want: &Want) -> Reduction {
        let arithmetic = want.dtype.is_integer() || !want.exact;
        self.pick(if arithmetic { Reduction::ALL } else { &[Reduction::Max, Reduction::Min] })
    }
}

/// `1 + x * x`
fn at_least_one(b: &mut Builder, x: Value) -> Result<Value> {
    let (square, one) = (b.mul(x, x)?, b.number_like(x, 1.0)?);
    b.add(square, one)
}

/// A sum of `terms` floats, brought back near 1.
pub fn averaged(b: &mut Builder, sum: Value, terms: usize) -> Result<Value> {
    if terms <= 4 || !b.dtype(sum)?.is_float() {
        return Ok(sum);
    }
    let scale = b.number_like(sum, 2.0 / terms as f64)?;
    b.mul(sum, scale)
}

fn unary(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    use Unary::*;
    let op = g.pick(if want.exact {
        &[Neg, Abs, Sign, Relu, Not, Floor, Ceil, Round]
    } else {
        Unary::ALL
    });
    if op.result(want.dtype).is_none() {
        return Ok(None);
    }
    let exact = want.exact || matches!(op, Sign | Floor | Ceil | Round);
    let mut x = g.value(b, &Want { exact, ..want.clone() }, fuel)?;
    if matches!(op, Exp | Expm1 | Sinh | Cosh | Tan | Asin | Acos | Atanh | Log1p) {
        let (bounded, half) = (b.unary(Tanh, x)?, b.number_like(x, 0.5)?);
        x = b.mul(bounded, half)?;
    }
    for _ in 0..usize::from(matches!(op, Sqrt | Rsqrt | Log | Log2 | Log10 | Cbrt))
        + 2 * usize::from(op == Acosh)
    {
        x = at_least_one(b, x)?;
    }
    b.unary(op, x).map(Some)
}

fn binary(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    use Binary::*;
    let op = g.pick(match (want.dtype.is_float(), want.exact) {
        (true, true) => &[Add, Add, Sub, Max, Min, Rem, FloorMod, FloorDiv],
        (true, false) => &[Add, Add, Sub, Mul, Mul, Div, Max, Min, Pow, Atan2],
        (false, _) => Binary::ALL,
    });
    if op.result(want.dtype).is_none() {
        return Ok(None);
    }
    let (mut x, mut y) = (g.value(b, want, fuel)?, g.smaller(b, want, fuel)?);
    if g.rng.bool() {
        (x, y) = (y, x);
    }
    match op {
        Div | Rem | FloorDiv | FloorMod if want.exact => {
            let (zero, other) = (b.number_like(y, 0.0)?, b.number_like(y, 3.0)?);
            let is_zero = b.compare(Compare::Eq, y, zero)?;
            if !(want.dtype.is_integer() && g.options.failures && g.one_in(4)) {
                y = b.select(is_zero, other, y)?;
            }
        }
        Div | Atan2 => y = at_least_one(b, y)?,
        Pow if g.one_in(3) => y = b.number_like(y, 2.0)?,
        Pow if want.exact => {
            let mask = b.number_like(y, 3.0)?;
            y = b.and(y, mask)?;
        }
        Pow => (x, y) = (at_least_one(b, x)?, b.unary(Unary::Tanh, y)?),
        _ => {}
    }
    let (result, shape) = (b.binary(op, x, y)?, b.dims(&want.dims));
    if op == Pow { b.broadcast(result, shape).map(Some) } else { Ok(Some(result)) }
}

fn compare(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if want.dtype != DType::Bool {
        return Ok(None);
    }
    let operand = Want::exact(g.pick(g.options.dtypes), &want.dims);
    let operand = if g.one_in(3) { Want::exact(DType::I32, &want.dims) } else { operand };
    let (x, y) = (g.value(b, &operand, fuel)?, g.smaller(b, &operand, fuel)?);
    b.compare(g.pick(Compare::ALL), x, y).map(Some)
}

fn select(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let condition = g.smaller(b, &Want::exact(DType::Bool, &want.dims), fuel)?;
    let (x, y) = (g.value(b, want, fuel)?, g.smaller(b, want, fuel)?);
    b.select(condition, x, y).map(Some)
}

fn cast(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let from = g.pick(g.options.dtypes);
    let mut x = g.value(b, &Want::new(from, &want.dims, want.exact), fuel)?;
    if from.is_integer() && want.dtype.is_float() {
        let modulus = b.number(from, 3.0)?;
        x = b.binary(Binary::Rem, x, modulus)?;
    }
    b.cast(x, want.dtype).map(Some)
}

/// An operand for a reduction, whose result then stays finite and moderate.
fn reducible(
    g: &mut Generator,
    b: &mut Builder,
    op: Reduction,
    want: &Want,
    fuel: u32,
) -> Result<Value> {
    let x = g.value(b, want, fuel)?;
    if op == Reduction::Prod && !want.exact { b.unary(Unary::Tanh, x) } else { Ok(x) }
}

fn reduce(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let (op, mut whole, mut axes) = (g.reduction(want), want.clone(), Dims::new());
    for _ in 0..g.rng.usize(1..=2) {
        let axis = g.rng.usize(axes.last().map_or(0, |last| last + 1)..=whole.dims.len());
        let least =
            usize::from(matches!(op, Reduction::Max | Reduction::Min) && want.dtype.is_float());
        whole = whole.with_axis(axis, g.size_beside(whole.len()).max(least));
        axes.push(axis);
    }
    let x = reducible(g, b, op, &whole, fuel)?;
    let result = b.reduce(op, x, &axes)?;
    let terms =
        if op == Reduction::Sum { axes.iter().map(|&axis| whole.dims[axis]).product() } else { 1 };
    averaged(b, result, terms).map(Some)
}

fn sum_to(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if want.exact && !want.dtype.is_integer() {
        return Ok(None);
    }
    let mut whole = want.with_axis(0, g.rng.usize(1..3));
    whole.dims.iter_mut().filter(|dim| **dim == 1).take(2).for_each(|dim| *dim = 2);
    let (x, shape) = (g.value(b, &whole, fuel)?, g.shape(b, &want.dims));
    b.prim(Prim::SumTo, &[x, shape]).map(Some)
}

fn arg_reduce(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if !matches!(want.dtype, DType::I32 | DType::I64) {
        return Ok(None);
    }
    let (op, axis) = (g.pick(&[Reduction::Max, Reduction::Min]), g.rng.usize(..=want.dims.len()));
    let whole = Want::exact(g.pick(g.options.dtypes), &want.dims)
        .with_axis(axis, g.size_beside(want.len()).max(1));
    let x = g.value(b, &whole, fuel)?;
    b.prim(Prim::ArgReduce { op, axis, dtype: want.dtype }, &[x]).map(Some)
}

fn cumulative(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let Some(axis) = g.axis(want) else { return Ok(None) };
    let op = g.reduction(want);
    let extreme = matches!(op, Reduction::Max | Reduction::Min);
    let (exclusive, reverse) = (g.rng.bool() && !(extreme && want.dtype.is_float()), g.rng.bool());
    let x = reducible(g, b, op, want, fuel)?;
    let result = b.prim(Prim::Cumulative { op, axis, exclusive, reverse }, &[x])?;
    averaged(b, result, if op == Reduction::Sum { want.dims[axis] } else { 1 }).map(Some)
}

fn softmax(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if want.exact || want.dims.is_empty() {
        return Ok(None);
    }
    let x = g.value(b, want, fuel)?;
    b.prim(Prim::Softmax { log: g.rng.bool() }, &[x]).map(Some)
}

fn matmul(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let [ref batch @ .., m, n] = want.dims[..] else { return Ok(None) };
    if want.exact && want.dtype != DType::I32 {
        return Ok(None);
    }
    let k = g.size_beside(batch.iter().product::<usize>() * m.max(n));
    let (transpose_a, transpose_b) = (g.one_in(4), g.one_in(4));
    let left = [batch, &if transpose_a { [k, m] } else { [m, k] }].concat();
    let right =
        [if g.rng.bool() { batch } else { &[] }, &if transpose_b { [n, k] } else { [k, n] }]
            .concat();
    let (left, right) =
        (g.value(b, &want.sized(&left), fuel)?, g.value(b, &want.sized(&right), fuel)?);
    let product = b.matmul(left, right, transpose_a, transpose_b)?;
    averaged(b, product, k).map(Some)
}

/// Any of a convolution's three tensors, from the other two.
fn conv(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let [d0, d1, d2, d3] = want.dims[..] else { return Ok(None) };
    if want.exact || want.len() == 0 || want.len() > MAX_ELEMENTS / 4 {
        return Ok(None);
    }
    let mut small = || g.rng.usize(1..=2);
    let (strides, dilations) = ([small(), small()], [small(), small()]);
    let padding = Padding::Explicit([[small() + 1, small()], [small(), small() + 1]]);
    let (window, other) = ([small() + 1, small()], small() + 1);
    let (unknown, same) = (g.rng.u8(..3), g.rng.bool());
    let spec = ConvSpec {
        strides,
        dilations,
        padding: if same || unknown != 1 { Padding::Same } else { padding },
    };
    let groups = if d3 % 2 == 0 && g.one_in(3) { 2 } else { 1 };
    let (image, filter) = match unknown {
        0 => (
            [d0, d1 * strides[0], d2 * strides[1], other * groups],
            [window[0], window[1], other, d3],
        ),
        1 => ([d0, d1, d2, d3], [window[0], window[1], d3 / groups, other * groups]),
        _ => ([other, window[0] + 2, window[1] + 2, d2 * groups], [d0, d1, d2, d3]),
    };
    let extent =
        |axis: usize| spec.extent(axis, image[1 + axis], filter[axis]).map_or(0, |(size, _)| size);
    let output = [image[0], extent(0), extent(1), filter[3]];
    let (prim, x, y) = match unknown {
        0 => (Prim::Conv(spec), image, filter),
        1 => (Prim::ConvImageGrad(spec), output, filter),
        _ => (Prim::ConvFilterGrad(spec), image, output),
    };
    let mut args = vec![g.value(b, &want.sized(&x), fuel)?, g.value(b, &want.sized(&y), fuel)?];
    args.extend((unknown != 0).then(|| g.shape(b, &want.dims)));
    let result = b.prim(prim, &args)?;
    averaged(b, result, 16).map(Some)
}
