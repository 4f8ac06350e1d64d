//! A constructor for each function of the op library, which documents them.

use anabranch::internal::library::einsum::{Sizes, contract, einsum};
use anabranch::internal::library::indexing::{self, Layout, Margins};
use anabranch::internal::library::matrices::{self, Routine};
use anabranch::internal::library::special::Function;
use anabranch::internal::library::windows::{Slide, Window, convolve};
use anabranch::internal::library::{bits, fourier, random, sorting};
use anabranch::internal::raw::{Combine, Compare, Reduction};
use pyo3::prelude::*;

use super::{Op, dtype_named, named};

type Pairs = Vec<[usize; 2]>;

/// The stride, the dilation and the padding along each axis.
type Slides = Vec<(usize, usize, [usize; 2])>;

/// The fields of a [`Layout`], with the batching axes of the operand and of the indices apart.
type Axes = [Vec<usize>; 5];

fn to_slides(slides: &Slides) -> Vec<Slide> {
    let slide = |&(stride, dilation, padding)| Slide { stride, dilation, padding: Some(padding) };
    slides.iter().map(slide).collect()
}

fn to_layout([window_axes, collapsed, indexed, own, of_indices]: Axes) -> Layout {
    let batching = own.into_iter().zip(of_indices).map(<[usize; 2]>::from).collect();
    Layout { window_axes, collapsed, indexed, batching }
}

fn routine(routine: Routine) -> Op {
    Op::of_any(move |args| matrices::apply(routine, args))
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Library;

#[pymethods]
impl Library {
    #[staticmethod]
    fn einsum(equation: String) -> Op {
        Op::of_any(move |operands| Ok(vec![einsum(&equation, operands, Sizes::Broadcast)?]))
    }

    #[staticmethod]
    fn contract(summed: Pairs, shared: Pairs) -> Op {
        Op::of(move |operands| Ok(vec![contract(operands, &summed, &shared)?]))
    }

    #[staticmethod]
    fn convolve(slides: Slides) -> Op {
        Op::of(move |[image, filter]| Ok(vec![convolve(image, filter, &to_slides(&slides))?]))
    }

    #[staticmethod]
    fn pool(py: Python, op: &str, sizes: Vec<usize>, slides: Slides) -> PyResult<Op> {
        let (op, window) =
            (named(py, op, Reduction::from_name)?, Window { sizes, slides: to_slides(&slides) });
        Ok(Op::of(move |[x, fill]| {
            Ok(vec![window.reduce(x, fill, |a, b| a.binary(op.binary(a.dtype()), b))?])
        }))
    }

    #[staticmethod]
    fn taps(sizes: Vec<usize>, slides: Slides) -> Op {
        let window = Window { sizes, slides: to_slides(&slides) };
        Op::of(move |[x, fill]| window.taps(x, fill))
    }

    /// `stays` is the comparison by which the best key so far keeps its place against the next.
    #[staticmethod]
    fn select_in_windows(
        py: Python,
        stays: &str,
        sizes: Vec<usize>,
        slides: Slides,
    ) -> PyResult<Op> {
        let (stays, window) =
            (named(py, stays, Compare::from_name)?, Window { sizes, slides: to_slides(&slides) });
        Ok(Op::of(move |[keys, fill, values]| {
            Ok(vec![window.select([keys, fill], values, |key, best| !best.compare(stays, key))?])
        }))
    }

    #[staticmethod]
    fn pad(margins: Vec<(i64, i64, usize)>) -> Op {
        let margins =
            margins.into_iter().map(|(low, high, between)| Margins { edges: [low, high], between });
        let margins = Vec::from_iter(margins);
        Op::of(move |[x, fill]| Ok(vec![indexing::pad(x, fill, &margins)?]))
    }

    #[staticmethod]
    fn clamped_start() -> Op {
        Op::of(|[start, size, len]| Ok(vec![indexing::clamped(start, size, len)]))
    }

    #[staticmethod]
    fn gather(axes: Axes, sizes: Vec<usize>) -> Op {
        let layout = to_layout(axes);
        Op::of(move |[x, indices]| {
            let sizes = Vec::from_iter(sizes.iter().map(|&size| x.site.size(size)));
            Ok(indexing::gather(x, indices, &sizes, &layout)?.into())
        })
    }

    #[staticmethod]
    fn scatter(py: Python, combine: &str, axes: Axes, clips: bool) -> PyResult<Op> {
        let (combine, layout) = (named(py, combine, Combine::from_name)?, to_layout(axes));
        Ok(Op::of(move |args| Ok(vec![indexing::scatter(args, &layout, combine, clips)?])))
    }

    #[staticmethod]
    fn argsort() -> Op {
        Op::of_any(|keys| Ok(vec![sorting::argsort(keys)]))
    }

    #[staticmethod]
    fn take() -> Op {
        Op::of(|[x, positions]| Ok(vec![sorting::take(x, positions)]))
    }

    #[staticmethod]
    fn top() -> Op {
        Op::of(|[x, count]| Ok(sorting::top(x, count)?.into()))
    }

    #[staticmethod]
    fn search(inclusive: bool) -> Op {
        Op::of(move |[sorted, values]| Ok(vec![sorting::search(sorted, values, inclusive)]))
    }

    #[staticmethod]
    fn fft(axis: usize, inverse: bool) -> Op {
        Op::of(move |[x]| Ok(vec![fourier::fft(x, axis, inverse)]))
    }

    #[staticmethod]
    fn real_fft(axis: usize) -> Op {
        Op::of(move |[x]| Ok(vec![fourier::real_fft(x, axis)]))
    }

    #[staticmethod]
    fn inverse_real_fft(axis: usize) -> Op {
        Op::of(move |[x, len]| Ok(vec![fourier::inverse_real_fft(x, axis, len)]))
    }

    #[staticmethod]
    fn special(py: Python, name: &str) -> PyResult<Op> {
        let function = named(py, name, Function::from_name)?;
        Ok(Op::of_any(move |args| Ok(vec![function.of(args)])))
    }

    #[staticmethod]
    fn reinterpret(py: Python, dtype: &str) -> PyResult<Op> {
        let dtype = dtype_named(py, dtype)?;
        Ok(Op::of(move |[x]| Ok(vec![bits::reinterpret(x, dtype)?])))
    }

    #[staticmethod]
    fn population_count() -> Op {
        Op::of(|[x]| Ok(vec![bits::population_count(x)]))
    }

    #[staticmethod]
    fn leading_zeros() -> Op {
        Op::of(|[x]| Ok(vec![bits::leading_zeros(x)]))
    }

    #[staticmethod]
    fn next_after() -> Op {
        Op::of(|[x, goal]| Ok(vec![bits::next_after(x, goal)]))
    }

    #[staticmethod]
    fn round_to(
        mantissa_bits: i32,
        least_exponent: i32,
        largest: f64,
        overflow: f64,
        signs_zero: bool,
    ) -> Op {
        let format =
            bits::NarrowFloat { mantissa_bits, least_exponent, largest, overflow, signs_zero };
        Op::of(move |[x]| Ok(vec![bits::round_to(x, format)]))
    }

    #[staticmethod]
    fn threefry() -> Op {
        Op::of(|words| Ok(random::threefry(words).into()))
    }

    #[staticmethod]
    fn solve() -> Op {
        Op::of(|[a, b]| Ok(vec![matrices::solve(a, b, false)?]))
    }

    #[staticmethod]
    fn taken_as_self_adjoint() -> Op {
        Op::of(|[a]| Ok(vec![matrices::taken_as_self_adjoint(a)]))
    }

    #[staticmethod]
    fn lu() -> Op {
        routine(Routine::Lu)
    }

    #[staticmethod]
    #[pyo3(signature = (lower, adjoint = false, unit = false))]
    fn substitute(lower: bool, adjoint: bool, unit: bool) -> Op {
        routine(Routine::Substitute { lower, adjoint, unit })
    }

    #[staticmethod]
    fn cholesky() -> Op {
        routine(Routine::Cholesky)
    }

    #[staticmethod]
    fn determinant() -> Op {
        routine(Routine::Determinant)
    }

    #[staticmethod]
    fn log_determinant() -> Op {
        routine(Routine::LogDeterminant)
    }

    #[staticmethod]
    fn qr(full: bool) -> Op {
        routine(Routine::Qr { full })
    }

    #[staticmethod]
    fn eigen(vectors: bool) -> Op {
        routine(Routine::Eigen { vectors })
    }

    #[staticmethod]
    fn svd(vectors: bool, full: bool) -> Op {
        routine(Routine::Svd { vectors, full })
    }

    #[staticmethod]
    fn pseudo_inverse() -> Op {
        routine(Routine::PseudoInverse)
    }

    #[staticmethod]
    fn tridiagonal_solve() -> Op {
        routine(Routine::Tridiagonal)
    }
}
