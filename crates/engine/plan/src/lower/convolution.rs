//! The convolutions that the kernels, which vectorise across channels of floats, do not suit.

use anabranch_ir::{Binary, ConvSpec, Padding, Prim, Type};
use anabranch_library::formula::Term;
use anabranch_library::windows::Slide;
use anabranch_tensor::{DType, Result};

/// With more, the sum no longer fits one fused kernel.
const MAX_TAPS: usize = 25;

/// Whether one small filter meets one channel, and fits the image.
pub(super) fn is_stencil(image: &Type, filter: &Type) -> bool {
    let (Some(&[_, _, _, 1]), Some(&[height, width, 1, 1])) =
        (image.fixed_dims().as_deref(), filter.fixed_dims().as_deref())
    else {
        return false;
    };
    (1..=MAX_TAPS).contains(&(height * width)) && image.element_count() != Some(0)
}

/// A sum of shifted images, whose lanes run along the width.
pub(super) fn stencil<'a>(spec: ConvSpec, image: Term<'a>, filter: Term<'a>) -> Result<Term<'a>> {
    let slide = |axis: usize| Slide {
        stride: spec.strides[axis],
        dilation: spec.dilations[axis],
        padding: if let Padding::Explicit(padding) = spec.padding {
            Some(padding[axis])
        } else {
            None
        },
    };
    let (plane, weights) = (image.widened().squeeze(&[3]), filter.widened().flatten());
    let (slides, sizes) =
        ([Slide::STILL, slide(0), slide(1)], [1, filter.known_dim(0)?, filter.known_dim(1)?]);
    let taps = Slide::all_taps(&slides, &sizes, plane, plane.site.zero(plane.dtype()))?;
    let term = |at: usize| taps[at] * weights.element(at);
    Ok((1..taps.len()).fold(term(0), |sum, at| sum + term(at)).cast(image.dtype()).expand(&[3]))
}

/// A product of integers as products of their 16-bit pieces in float64. Those are exact in sums of
/// up to 2^19 terms, also by Winograd's method; pieces of 8 bits serve where there may be more.
pub(super) fn by_limbs<'a>(prim: &Prim, args: &[Term<'a>]) -> Term<'a> {
    let (site, dtype) = (args[0].site, args[0].dtype());
    let is_short = args[1].ty().element_count().is_some_and(|count| count <= 1 << 19);
    let width = if is_short && dtype.size() > 1 { 16 } else { 8 };
    let limb = |x: Term<'a>, number: i64| {
        let shifted = x.cast(DType::I64).binary(Binary::Shr, site.int(number * width));
        (shifted & site.int((1 << width) - 1)).cast(DType::F64)
    };
    let count = 8 * dtype.size() as i64 / width;
    let pairs = (0..count).flat_map(|i| (0..count - i).map(move |j| (i, j)));
    let total = pairs.fold(site.int(0), |total, (i, j)| {
        let product =
            site.prim(prim.clone(), &[&[limb(args[0], i), limb(args[1], j)], &args[2..]].concat());
        total + product.cast(DType::I64).binary(Binary::Shl, site.int((i + j) * width))
    });
    total.cast(dtype)
}
