//! Ops that pick elements by their values.

use anabranch_ir::{Combine, Effects, Reduction, Type};
use anabranch_library::elements::{dims_of, double, integer};
use anabranch_library::formula::Term;
use anabranch_library::sorting::{argsort, take, top};
use anabranch_library::suppression::{Limits, intersection_over_union};
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure};

use super::shapes::matrix;
use super::{NodeSite, Op, POSITIONS, VALUES_THEN_POSITIONS, several, single};

pub const OPS: &[Op] = &[
    several("TopK", top_k).giving(VALUES_THEN_POSITIONS),
    several("Unique", unique).giving(VALUES_THEN_POSITIONS),
    single("NonMaxSuppression", suppress),
    single("Compress", |s| {
        let x = if s.has("axis") { s.input(0) } else { s.input(0).flatten() };
        Ok(x.gather(s.axis(x, 0)?, s.input(1).expect_rank(1).nonzero()))
    }),
    single("NonZero", |s| {
        s.promise_rank(2);
        let x = s.input(0);
        let (dims, found) = (x.dims()?, x.flatten().ne(s.zero(x.dtype())).nonzero());
        let along = |axis: usize| found / s.product(&dims[axis + 1..]).max(1) % dims[axis].max(1);
        Ok(match dims.len() {
            0 => s.zeros(DType::I64, &[s.int(0), found.dim(0)]),
            rank => s.stack(&Vec::from_iter((0..rank).map(along)), 0),
        })
    })
    .giving(POSITIONS),
];

fn top_k(s: NodeSite) -> Result<Vec<Term>> {
    let (axis, last) = (s.axis(s.input(0), -1)?, s.input(0).axis(-1)?);
    let x = s.input(0).move_axis(axis, last);
    let key = match s.attr_or("largest", true)? {
        true => x,
        false if x.dtype().is_float() => -x,
        false => !x,
    };
    let [_, positions] = top(key, s.required(1, "k")?.scalar_index())?;
    Ok([take(x, positions), positions].map(|it| it.move_axis(last, axis)).into())
}

/// Sorting brings equal slices together, with the earliest first.
fn unique(s: NodeSite) -> Result<Vec<Term>> {
    let x = if s.has("axis") { s.input(0) } else { s.input(0).flatten() };
    let axis = s.axis(x, 0)?;
    let (rows, len) = (matrix(x.move_axis(axis, 0), 1)?, x.dim(axis));
    let columns = Vec::from_iter((0..rows.known_dim(1)?).map(|at| rows.at(1, s.size(at))));
    let order = if columns.is_empty() { s.iota(len) } else { argsort(&columns) };
    let (sorted, places) = (rows.gather(0, order), s.iota(len));
    let differs = sorted.ne(sorted.gather(0, (places - 1).max(0))).reduce(Reduction::Max, &[1]);
    let is_first = differs | places.eq(0);
    let groups = is_first.index().cumulative(Reduction::Sum, 0, false, false) - 1;
    let mut firsts = order.gather(0, is_first.nonzero());
    let mut inverse = places.scatter(order, groups, Combine::Set);
    if !s.attr_or("sorted", true)? {
        let by_appearance = argsort(&[firsts]);
        inverse = argsort(&[by_appearance]).gather(0, inverse);
        firsts = firsts.gather(0, by_appearance);
    }
    let counts = firsts.zeros_like().scatter(inverse, s.int(1).broadcast(&[len]), Combine::Add);
    Ok(vec![x.gather(axis, firsts), firsts, inverse, counts])
}

/// Gives the image, the class and the number of each box that is kept.
fn suppress(s: NodeSite) -> Result<Term> {
    let is_centred = s.attr_or("center_point_box", false)?;
    let or = |position, default| s.optional(position).unwrap_or(default);
    let [overlap, score] = [0.0, f64::NEG_INFINITY].map(|it| s.number(DType::F32, it));
    let args = [s.input(0), s.input(1), or(2, s.int(0)), or(3, overlap), or(4, score)];
    let ty = Type::Tensor(DType::I64, Shape::from_iter([None, Some(3)]));
    s.routine(&args, ty, Effects::MAY_FAIL, move |args| {
        let [images, classes, len] = dims_of(args[1], "scores")?;
        let (boxes, scores) = (args[0].shape(), args[1].shape());
        ensure!(
            args[0].dims() == [images, len, 4],
            "boxes of shape {boxes} do not fit scores of {scores}"
        );
        let (overlap, score) = (double(args[3])? as f32, double(args[4])? as f32);
        ensure!((0.0..=1.0).contains(&overlap), "iou_threshold must be from 0 to 1");
        let limits =
            Limits { count: integer(args[2])?.max(0) as usize, overlap, score, sigma: 0.0 };
        let corners = |&given @ [x, y, width, height]: &[f32; 4]| match is_centred {
            true => [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0],
            false => given,
        };
        let boxes = Vec::from_iter(args[0].data::<f32>()?.as_chunks().0.iter().map(corners));
        let mut kept = vec![];
        for (row, scores) in args[1].data::<f32>()?.chunks(len.max(1)).enumerate() {
            let (image, own) = (row / classes, &boxes[row / classes * len..]);
            for chosen in limits.choose(scores, &|a, b| intersection_over_union(&own[a], &own[b])) {
                kept.extend([image, row % classes, chosen.index].map(|it| it as i64));
            }
        }
        Tensor::new(&[kept.len() / 3, 3], kept)
    })
}
