//! Matrix products and convolutions. Each is a batch of products `left · right` whose operands and
//! result are reached through index formulas, so one tiled kernel serves all.

mod formulas;
mod tiles;

use anabranch_ir::{ConvSpec, Prim, Reduction};
use anabranch_tensor::{DType, Dims, Result, Tensor, bail, broadcast_dims};

use crate::device::{Array, Stream, flat_grid};
use crate::kernels;
use formulas::{Filter, Formulas, Unknown};
use tiles::{Kernel, Tiling};

/// The sizes of a batch of products.
#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    rows: usize,
    columns: usize,
    depth: usize,
}

pub fn is_product(prim: &Prim) -> bool {
    use Prim::*;
    matches!(prim, MatMul { .. } | Conv(_) | ConvImageGrad(_) | ConvFilterGrad(_))
}

/// The shapes have been checked, and the result, which has `dims`, is not empty.
pub fn run(stream: &mut Stream, prim: &Prim, args: &[Array], dims: &[usize]) -> Result<Array> {
    let (a, b) = (&args[0], &args[1]);
    if a.is_empty() || b.is_empty() {
        let zero = Tensor::zeros(a.dtype(), &[])?.into();
        return kernels::run(stream, &Prim::Broadcast, vec![zero], dims);
    }
    let (unknown, spec, shapes) = match *prim {
        Prim::MatMul { transpose_a, transpose_b } => {
            return matmul(stream, [a, b], [transpose_a, transpose_b], dims);
        }
        Prim::Conv(spec) => (Unknown::Output, spec, [a.dims(), b.dims(), dims]),
        Prim::ConvImageGrad(spec) => (Unknown::Image, spec, [dims, b.dims(), a.dims()]),
        Prim::ConvFilterGrad(spec) => (Unknown::Filter, spec, [a.dims(), dims, b.dims()]),
        _ => bail!(Internal, "{prim:?} is not a product"),
    };
    let (formulas, sizes, params) = convolution(unknown, spec, shapes);
    launch(stream, formulas, sizes, [a, b], &params, dims)
}

fn matmul(
    stream: &mut Stream,
    operands: [&Array; 2],
    transposed: [bool; 2],
    dims: &[usize],
) -> Result<Array> {
    let (leading, &[mut rows, columns]) = dims.split_last_chunk().expect("a product is a matrix");
    let mut batch: usize = leading.iter().product();
    let mut operands = operands.map(Array::clone);
    let mut steps = [0; 2];
    for (operand, step) in operands.iter_mut().zip(&mut steps) {
        let matrix: usize = operand.dims()[operand.dims().len() - 2..].iter().product();
        if operand.len() > matrix && operand.len() < matrix * batch {
            let full = broadcast_dims(&[leading, &[1, 1]].concat(), operand.dims())?;
            *operand = kernels::run(stream, &Prim::Broadcast, vec![operand.clone()], &full)?;
        }
        *step = if operand.len() > matrix { matrix as u32 } else { 0 };
    }
    let depth = operands[0].dims()[operands[0].dims().len() - 1 - usize::from(transposed[0])];
    if steps[1] == 0 && !transposed[0] {
        (batch, rows) = (1, batch * rows);
    }
    let sizes = Sizes { batch, rows, columns, depth };
    launch(stream, Formulas::Matrices { transposed }, sizes, operands.each_ref(), &steps, dims)
}

/// Takes the dimensions of the image, the filter and the output.
fn convolution(
    unknown: Unknown,
    spec: ConvSpec,
    shapes: [&[usize]; 3],
) -> (Formulas, Sizes, Vec<u32>) {
    let [image, filter, output] = shapes;
    let (taps, groups) = (filter[0] * filter[1], image[3] / filter[2]);
    let (inputs, outputs) = (filter[2], filter[3] / groups);
    let pixels = |dims: &[usize]| dims[..3].iter().product();
    let (rows, columns, depth) = match unknown {
        Unknown::Output => (pixels(output), outputs, taps * inputs),
        Unknown::Image => (pixels(image), inputs, taps * outputs),
        Unknown::Filter => (taps * inputs, outputs, pixels(output)),
    };
    let before = |axis| spec.extent(axis, image[1 + axis], filter[axis]).map_or(0, |it| it.1);
    let params = [image[1], image[2], output[1], output[2], before(0), before(1)];
    let ConvSpec { strides, dilations, .. } = spec;
    let filter = Filter { width: filter[1], groups, inputs, outputs, strides, dilations };
    let sizes = Sizes { batch: groups, rows, columns, depth };
    (Formulas::Convolution(unknown, filter), sizes, params.map(|it| it as u32).into())
}

fn launch(
    stream: &mut Stream,
    formulas: Formulas,
    sizes: Sizes,
    [left, right]: [&Array; 2],
    params: &[u32],
    dims: &[usize],
) -> Result<Array> {
    let dtype: DType = left.dtype();
    let tiling = Tiling::suiting(sizes, dtype);
    let (tiles, share) = (tiling.tiles(sizes), tiling.share(sizes));
    let shares = sizes.depth.div_ceil(share);
    let sums = stream.allocate(dtype, &[&[shares], dims].concat())?;
    let Sizes { batch, rows, columns, depth } = sizes;
    let common = [batch, rows, columns, depth, share, shares].map(|it| it as u32);
    let kernel = Kernel { dtype, formulas, tiling };
    stream.launch(
        &kernel,
        &[left, right, &sums],
        &[&common, params].concat(),
        flat_grid(tiles * shares),
    )?;
    if shares == 1 {
        return Ok(sums.reshaped(dims));
    }
    let total = Prim::Reduce { op: Reduction::Sum, axes: Dims::from_elem(0, 1) };
    kernels::run(stream, &total, vec![sums], dims)
}
