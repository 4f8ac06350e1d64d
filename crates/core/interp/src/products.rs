//! Matrix products, convolution and its two transposes.

use anabranch_ir::ConvSpec;
use anabranch_tensor::{Complex64, DType, Dims, Element, Result, Tensor, bail};

use crate::cast::cast;
use crate::movement::transpose;
use crate::strided::{View, each_run};

trait Ring: Element + Copy {
    fn plus_product(self, x: Self, y: Self) -> Self;
}

macro_rules! inexact_rings {
    ($($T:ident)*) => {$(
        impl Ring for $T {
            #[inline(always)]
            fn plus_product(self, x: Self, y: Self) -> Self {
                self + x * y
            }
        }
    )*};
}

inexact_rings! { f32 f64 Complex64 }

impl Ring for i64 {
    fn plus_product(self, x: Self, y: Self) -> Self {
        self.wrapping_add(x.wrapping_mul(y))
    }
}

/// Calls a generic function on the elements of three tensors whose dtype is a [`ring`].
macro_rules! in_ring {
    ($function:ident($result:ident, $x:ident, $y:ident, $($rest:expr),*)) => {
        match $x.dtype() {
            DType::F32 => $function::<f32>($result.data_mut()?, $x.data()?, $y.data()?, $($rest),*),
            DType::F64 => $function::<f64>($result.data_mut()?, $x.data()?, $y.data()?, $($rest),*),
            DType::I64 => $function::<i64>($result.data_mut()?, $x.data()?, $y.data()?, $($rest),*),
            _ => $function::<Complex64>($result.data_mut()?, $x.data()?, $y.data()?, $($rest),*),
        }
    };
}

/// The dtype in which products of `dtype` are summed.
fn ring(dtype: DType) -> Result<DType> {
    Ok(match dtype {
        DType::F64 => DType::F64,
        _ if dtype.is_float() => DType::F32,
        _ if dtype.is_complex() => DType::C128,
        _ if dtype.is_integer() => DType::I64,
        _ => bail!("{dtype} cannot be multiplied"),
    })
}

/// `sums += factor * row`
fn add_scaled<T: Ring>(sums: &mut [T], factor: T, row: &[T]) {
    // Indexing, unlike an iterator, is quick enough in a build without optimisation.
    let (row, mut i) = (&row[..sums.len()], 0);
    while i < row.len() {
        sums[i] = sums[i].plus_product(factor, row[i]);
        i += 1;
    }
}

pub fn matmul(
    a: Tensor,
    transpose_a: bool,
    b: Tensor,
    transpose_b: bool,
    dims: &[usize],
) -> Result<Tensor> {
    let (dtype, wide) = (a.dtype(), ring(a.dtype())?);
    let upright = |x: Tensor, transposed: bool| {
        let mut permutation: Dims = (0..x.rank()).collect();
        permutation.swap(x.rank() - 2, x.rank() - 1);
        cast(if transposed { transpose(&x, &permutation)? } else { x }, wide)
    };
    let (a, b) = (upright(a, transpose_a)?, upright(b, transpose_b)?);
    let mut result = Tensor::zeros(wide, dims)?;
    if !result.is_empty() && !a.is_empty() {
        let (batch, matrix) = dims.split_at(dims.len() - 2);
        let [of_a, of_b] =
            [&a, &b].map(|x| View::broadcast(&x.dims()[..x.rank() - 2], batch.len()));
        let mut pairs = vec![];
        each_run(batch, &of_a, &of_b, &mut |run| {
            pairs.extend(
                (0..run.len as isize)
                    .map(|i| [0, 1].map(|x| (run.starts[x] + i * run.steps[x]) as usize)),
            );
        });
        in_ring!(multiply(result, a, b, &pairs, [matrix[0], a.dims()[a.rank() - 1], matrix[1]]));
    }
    cast(result, dtype)
}

/// Each matrix of the result is the product of the pair of matrices at its position in `pairs`.
fn multiply<T: Ring>(
    result: &mut [T],
    a: &[T],
    b: &[T],
    pairs: &[[usize; 2]],
    [m, k, n]: [usize; 3],
) {
    for (row, sums) in result.chunks_exact_mut(n).enumerate() {
        let [of_a, of_b] = pairs[row / m];
        let (a, b) = (&a[(of_a * m + row % m) * k..][..k], &b[of_b * k * n..]);
        for (i, &factor) in a.iter().enumerate() {
            add_scaled(sums, factor, &b[i * n..]);
        }
    }
}

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy)]
pub enum Unknown {
    Output,
    Image,
    Filter,
}

/// `x` and `y` are the primitive's first two operands.
pub fn conv(
    spec: &ConvSpec,
    unknown: Unknown,
    x: Tensor,
    y: Tensor,
    dims: &[usize],
) -> Result<Tensor> {
    let (dtype, wide) = (x.dtype(), ring(x.dtype())?);
    let (x, y, mut result) = (cast(x, wide)?, cast(y, wide)?, Tensor::zeros(wide, dims)?);
    let (image, filter, output) = match unknown {
        Unknown::Output => (x.dims(), y.dims(), dims),
        Unknown::Image => (dims, y.dims(), x.dims()),
        Unknown::Filter => (x.dims(), dims, y.dims()),
    };
    if !(result.is_empty() || x.is_empty() || y.is_empty()) {
        in_ring!(convolve(result, x, y, unknown, &Geometry { spec, image, filter, output }));
    }
    cast(result, dtype)
}

fn convolve<T: Ring>(result: &mut [T], x: &[T], y: &[T], unknown: Unknown, geometry: &Geometry) {
    let (channels, inputs, outputs) = (geometry.image[3], geometry.filter[2], geometry.filter[3]);
    let per_group = outputs / (channels / inputs);
    geometry.each_tap(&mut |[pixel, tap, out]| {
        for channel in 0..channels {
            let first = channel / inputs * per_group;
            let image = pixel * channels + channel;
            let filter = (tap * inputs + channel % inputs) * outputs + first;
            let output = out * outputs + first;
            match unknown {
                Unknown::Output => {
                    add_scaled(&mut result[output..][..per_group], x[image], &y[filter..])
                }
                Unknown::Filter => {
                    add_scaled(&mut result[filter..][..per_group], x[image], &y[output..])
                }
                Unknown::Image => {
                    let add = |sum: T, i: usize| sum.plus_product(x[output + i], y[filter + i]);
                    result[image] = (0..per_group).fold(result[image], add);
                }
            }
        }
    });
}

struct Geometry<'a> {
    spec: &'a ConvSpec,
    image: &'a [usize],
    filter: &'a [usize],
    output: &'a [usize],
}

impl Geometry<'_> {
    /// Visits each pixel of the image, tap of the filter and pixel of the output that meet.
    fn each_tap(&self, visit: &mut dyn FnMut([usize; 3])) {
        let Self { spec, image, filter, output } = *self;
        let before = [0, 1].map(|axis| {
            spec.extent(axis, image[1 + axis], filter[axis]).map_or(0, |(_, before)| before)
        });
        let source = |axis: usize, out: usize, tap: usize| {
            let padded = out * spec.strides[axis] + tap * spec.dilations[axis];
            padded.checked_sub(before[axis]).filter(|&position| position < image[1 + axis])
        };
        for out in 0..output[0] * output[1] * output[2] {
            let (batch, row, column) =
                (out / output[2] / output[1], out / output[2] % output[1], out % output[2]);
            for tap in 0..filter[0] * filter[1] {
                if let (Some(y), Some(x)) =
                    (source(0, row, tap / filter[1]), source(1, column, tap % filter[1]))
                {
                    visit([(batch * image[1] + y) * image[2] + x, tap, out]);
                }
            }
        }
    }
}
