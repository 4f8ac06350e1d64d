//! Products, convolutions, triangular systems and Fourier transforms.

use anabranch_library::einsum::{Sizes, contract, einsum};
use anabranch_library::formula::Term;
use anabranch_library::fourier;
use anabranch_library::indexing::{Margins, pad, placed};
use anabranch_library::matrices::{self, Routine};
use anabranch_library::windows::convolve;
use anabranch_tensor::{DType, Result, ensure};

use super::Rule::Single;
use super::windows::motion;
use super::{Call, Rules};

pub(super) const RULES: Rules = &[
    ("dot_general", Single(dot_general)),
    ("dot", Single(|c| product(c, |[a, b]| contract([a, b], &[[a.axis(-1)?, 0]], &[])))),
    ("einsum", Single(|c| product(c, |it| einsum(c.op.text("einsum_config")?, &it, Sizes::Equal)))),
    ("convolution", Single(|c| convolution(c, &c.op.ints("padding")?))),
    ("dynamic_conv", Single(|c| convolution(c, &c.args::<3>()?[2].known_ints()?))),
    ("cholesky", Single(|c| Ok(cholesky(c.args::<1>()?[0], c.op.flag("lower")?)))),
    ("triangular_solve", Single(triangular_solve)),
    ("fft", Single(fft)),
];

/// Multiplies in the result's dtype, or in the factors' where that is a wider float.
fn product<'a>(
    c: Call<'a, '_>,
    multiply: impl FnOnce([Term<'a>; 2]) -> Result<Term<'a>>,
) -> Result<Term<'a>> {
    let ([a, b], result) = (c.args()?, c.dtype()?);
    let dtype = match result {
        DType::Bool => DType::I32,
        _ if a.dtype() == b.dtype()
            && a.dtype().is_inexact()
            && a.dtype().size() > result.size() =>
        {
            a.dtype()
        }
        _ => result,
    };
    Ok(multiply([a.cast(dtype), b.cast(dtype)])?.cast(result))
}

fn dot_general<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    product(c, |[a, b]| {
        let pairs = |kind: &str| {
            let left = c.op.below(&format!("lhs_{kind}_dimensions"), a.rank()?)?;
            let right = c.op.below(&format!("rhs_{kind}_dimensions"), b.rank()?)?;
            ensure!(left.len() == right.len(), "the {kind} dimensions are not in pairs");
            Ok(Vec::from_iter(left.into_iter().zip(right).map(<[usize; 2]>::from)))
        };
        contract([a, b], &pairs("contracting")?, &pairs("batching")?)
    })
}

fn convolution<'a>(c: Call<'a, '_>, padding: &[i64]) -> Result<Term<'a>> {
    product(c, |[image, filter]| {
        let (site, op, rank) = (c.site, c.op, image.rank()?);
        let axis = |name: &str| op.axis(&format!("{name}_dimension"), rank);
        let spatial = |side: &str| op.below(&format!("{side}_spatial_dimensions"), rank);
        let channels_last = |side: &str| -> Result<_> {
            let [batch, feature] = ["batch", "feature"].map(|it| axis(&format!("{side}_{it}")));
            Ok([vec![batch?], spatial(side)?, vec![feature?]].concat())
        };
        let features = [axis("kernel_input_feature")?, axis("kernel_output_feature")?];
        let mut filter = filter.transpose(&[&*spatial("kernel")?, &features].concat());
        let mut image = image.transpose(&channels_last("input")?);
        ensure!(image.rank()? >= 2, "an image needs a batch and features");
        for (axis, _) in op.ints("window_reversal")?.iter().enumerate().filter(|it| *it.1 != 0) {
            filter = filter.reverse(axis);
        }
        if let groups @ 2.. = op.int("batch_group_count")? {
            // Groups of examples become groups of channels.
            let mut dims = image.dims()?;
            dims[0] = dims[0] / groups;
            let apart = image.reshape(&[&[site.int(groups)], &*dims].concat());
            dims[rank - 1] = dims[rank - 1] * groups;
            image = apart.move_axis(0, rank - 1).reshape(&dims);
        }
        let (margins, slides) = motion(op, ["lhs_dilation", "rhs_dilation"], padding, rank - 2)?;
        let none = [Margins { edges: [0; 2], between: 0 }];
        let image = pad(image, site.zero(image.dtype()), &[&none, &*margins, &none].concat())?;
        Ok(placed(convolve(image, filter, &slides)?, &channels_last("output")?))
    })
}

pub(super) fn cholesky(a: Term, lower: bool) -> Term {
    if lower { matrices::cholesky(a) } else { matrices::cholesky(a.adjoint()).adjoint() }
}

pub(super) fn transposed(x: Term) -> Term {
    x.site.attempt(|| Ok(x.move_axis(x.axis(-2)?, x.axis(-1)?)))
}

/// A system with a triangular matrix, which may be transposed and conjugated first.
pub(super) struct Triangular {
    pub on_left: bool,
    pub lower: bool,
    pub unit: bool,
    pub transposes: bool,
    pub conjugates: bool,
}

impl Triangular {
    /// A solve from the right is the transpose of one from the left.
    pub fn solve<'a>(&self, a: Term<'a>, b: Term<'a>) -> Term<'a> {
        let adjoint = self.transposes == self.on_left;
        let a = if self.conjugates == adjoint { a } else { a.conj() };
        let routine = Routine::Substitute { lower: self.lower, adjoint, unit: self.unit };
        let turned = |x| if self.on_left { x } else { transposed(x) };
        turned(matrices::single(routine, &[a, turned(b)]))
    }
}

fn triangular_solve<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    const TRANSPOSE: i64 = 2;
    let ([a, b], turn) = (c.args()?, c.op.int("transpose_a")?);
    let system = Triangular {
        on_left: c.op.flag("left_side")?,
        lower: c.op.flag("lower")?,
        unit: c.op.flag("unit_diagonal")?,
        transposes: turn >= TRANSPOSE,
        conjugates: turn > TRANSPOSE,
    };
    Ok(system.solve(a, b))
}

/// A real signal is transformed first along the last axis, and made again last.
fn fft<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let ([x], lengths, kind) = (c.args()?, c.sizes("fft_length")?, c.op.axis("fft_type", 4)?);
    let (rank, is_real, inverse) = (x.rank()?, kind >= 2, kind % 2 == 1);
    ensure!((1..=rank).contains(&lengths.len()), "the lengths do not fit {}", x.ty());
    let x = if is_real && !inverse { fourier::real_fft(x, rank - 1) } else { x };
    let axes = rank - lengths.len()..rank - usize::from(is_real);
    let x = axes.fold(x, |x, axis| fourier::fft(x, axis, inverse));
    let len = lengths[lengths.len() - 1];
    Ok(if is_real && inverse { fourier::inverse_real_fft(x, rank - 1, len) } else { x })
}
