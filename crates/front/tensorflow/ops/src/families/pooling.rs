//! Max and average pooling.

use anabranch_graph::Attr;
use anabranch_ir::Combine;
use anabranch_library::windows::Window;
use anabranch_tensor::{Result, Shape, ensure};

use super::segment::{finite_identity, identity};
use super::window::slides;
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("MaxPool", |s| max_pool(s, 4, s.input(0))),
    single("MaxPoolGrad", |s| s.input(0).pull_back(s.input(2), &|x| max_pool(s, 4, x))),
    single("MaxPoolGradGrad", |s| at_maxima(s, 4, s.input(2))),
    single("MaxPoolV2", |s| with_window_inputs(s, "MaxPool", 1)),
    single("MaxPoolGradV2", |s| with_window_inputs(s, "MaxPoolGrad", 3)),
    single("MaxPoolGradGradV2", |s| with_window_inputs(s, "MaxPoolGradGrad", 3)),
    single("MaxPool3D", |s| max_pool(s, 5, s.input(0))),
    single("MaxPool3DGrad", volume_max_grad),
    single("MaxPool3DGradGrad", |s| at_maxima(s, 5, s.input(2))),
    several("MaxPoolWithArgmax", |s| {
        let x = s.input(0).expect_rank(4);
        let positions = s.iota(x.element_count()).reshape_as(x.shape()) - skipped_images(s)?;
        let maxima = window(s, 4)?.reduce(x, identity(x, Combine::Max)?, Term::max)?;
        // Where nothing beats the padding, the first element of the image counts.
        let first = window(s, 4)?.reduce(positions, s.int(i64::MAX), Term::min)?;
        Ok(vec![maxima, at_maxima(s, 4, positions)?.max(first).cast(s.attr("Targmax")?)])
    }),
    single("MaxPoolGradWithArgmax", |s| {
        let [x, dy, argmax] = s.inputs();
        let positions = argmax.index() + skipped_images(s)?;
        Ok(x.zeros_like().flatten().scatter(positions, dy, Combine::Add).reshape_as(x.shape()))
    }),
    single("AvgPool", |s| window(s, 4)?.average(s.input(0))),
    single("AvgPoolGrad", |s| average_pool_grad(s, 4)),
    single("AvgPool3D", |s| window(s, 5)?.average(s.input(0))),
    single("AvgPool3DGrad", |s| average_pool_grad(s, 5)),
];

fn window(s: NodeSite, rank: usize) -> Result<Window> {
    let (sizes, slides) = (s.attr::<Vec<usize>>("ksize")?, slides(s, rank)?);
    let valid = sizes.len() == rank && !sizes.contains(&0);
    ensure!(valid, "ksize must be {rank} positive numbers, not {sizes:?}");
    Ok(Window { sizes, slides })
}

fn max_pool<'a>(s: NodeSite<'a>, rank: usize, x: Term<'a>) -> Result<Term<'a>> {
    window(s, rank)?.reduce(x, finite_identity(x, Combine::Max)?, Term::max)
}

/// The element of `values` at the first maximum of each window of the first input.
fn at_maxima<'a>(s: NodeSite<'a>, rank: usize, values: Term<'a>) -> Result<Term<'a>> {
    let keys = [s.input(0), s.number(s.input(0).dtype(), f64::NEG_INFINITY)];
    window(s, rank)?.select(keys, values, Term::gt)
}

/// Unlike in a plane, every element that is about as great as its window's maximum gets all of the
/// window's gradient.
fn volume_max_grad(s: NodeSite) -> Result<Term> {
    const NEAR: f64 = 1e-5;
    let ([x, y, dy], window) = (s.inputs(), window(s, 5)?);
    let taps = |x| window.taps(x, s.zero(y.dtype()));
    let seeds: Vec<_> =
        taps(x)?.into_iter().map(|tap| dy.only_where((tap - y).abs().lt(NEAR))).collect();
    Ok(s.pull_back(&[x], &seeds, &|x| taps(x[0]))?[0])
}

fn average_pool_grad(s: NodeSite, rank: usize) -> Result<Term> {
    let ([shape, dy], window) = (s.inputs(), window(s, rank)?);
    s.zeros(dy.dtype(), &shape.entries_of_len(rank)?).pull_back(dy, &|x| window.average(x))
}

/// The op whose attrs `ksize` and `strides` this node has as inputs, after `data` others.
fn with_window_inputs<'a>(s: NodeSite<'a>, op: &str, data: usize) -> Result<Term<'a>> {
    s.promise(Shape::of_rank(4));
    let attrs = [
        ("ksize", Attr::list(s.input(data).known_ints()?)),
        ("strides", Attr::list(s.input(data + 1).known_ints()?)),
        ("padding", s.attr::<&str>("padding")?.into()),
        ("data_format", s.attr::<&str>("data_format")?.into()),
    ];
    Ok(s.apply(op, &attrs, &s.all_inputs()[..data]))
}

/// What an argmax leaves out of a row-major position in the input.
fn skipped_images(s: NodeSite) -> Result<Term> {
    let [batch, height, width, channels] = s.input(0).dims_of_rank()?;
    let starts = (s.iota(batch) * (height * width * channels)).expand_to(4);
    Ok(if s.attr("include_batch_in_index")? { s.int(0) } else { starts })
}
