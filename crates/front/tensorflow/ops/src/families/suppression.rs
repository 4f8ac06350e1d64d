//! The ops of non-maximum suppression.

use anabranch_library::suppression::{Limits, intersection_over_union};
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, memory};

use crate::Kernel;
use crate::elements::{cast, dims_of, double, integers, size};
use crate::formula::{NodeSite, Term, several};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("NonMaxSuppression", |s| suppress(s, Outputs::Indices, Overlap::Boxes)),
    several("NonMaxSuppressionV2", |s| suppress(s, Outputs::Indices, Overlap::Boxes)),
    several("NonMaxSuppressionV3", |s| suppress(s, Outputs::Indices, Overlap::Boxes)),
    several("NonMaxSuppressionV4", |s| suppress(s, Outputs::WithCount, Overlap::Boxes)),
    several("NonMaxSuppressionV5", |s| suppress(s, Outputs::WithScores, Overlap::Boxes)),
    several("NonMaxSuppressionWithOverlaps", |s| suppress(s, Outputs::Indices, Overlap::Given)),
    several("CombinedNonMaxSuppression", combined),
];

#[derive(Clone, Copy, PartialEq)]
enum Outputs {
    Indices,
    WithCount,
    WithScores,
}

#[derive(Clone, Copy, PartialEq)]
enum Overlap {
    Boxes,
    Given,
}

fn suppress(s: NodeSite, outputs: Outputs, kind: Overlap) -> Result<Vec<Term>> {
    let (threshold, padded) =
        (s.attr_or("iou_threshold", 0f32)?, s.attr_or("pad_to_max_output_size", false)?);
    let kernel = Kernel::pure(move |args| {
        let setting = |input: usize, absent: f32| {
            args.get(input).map_or(Ok(absent), |x| double(x).map(|x| x as f32))
        };
        let (count, overlap) = (size(&args[2], "max_output_size")?, setting(3, threshold)?);
        let limits =
            Limits { count, overlap, score: setting(4, f32::MIN)?, sigma: setting(5, 0.0)? };
        let valid =
            kind == Overlap::Given || ((0.0..=1.0).contains(&overlap) && limits.sigma >= 0.0);
        ensure!(valid, "iou_threshold must be from 0 to 1, and soft_nms_sigma not negative");
        let (boxes, scores) = (cast(&args[0], DType::F32)?, cast(&args[1], DType::F32)?);
        let [len] = dims_of(&scores, "scores")?;
        let expected = [len, if kind == Overlap::Boxes { 4 } else { len }];
        ensure!(
            boxes.dims() == expected,
            "expected boxes of shape {expected:?}, got {}",
            boxes.shape()
        );
        let numbers = boxes.data::<f32>()?;
        let corners = numbers.as_chunks().0;
        let chosen = match kind {
            Overlap::Boxes => limits
                .choose(scores.data()?, &|a, b| intersection_over_union(&corners[a], &corners[b])),
            Overlap::Given => limits.choose(scores.data()?, &|a, b| numbers[a * len + b]),
        };
        let len = if padded { count } else { chosen.len() };
        let (mut indices, mut scores) = (memory::filled(0, len)?, memory::filled(0f32, len)?);
        chosen
            .iter()
            .enumerate()
            .for_each(|(i, kept)| (indices[i], scores[i]) = (kept.index, kept.score));
        let mut results = vec![integers(DType::I32, &[len], &indices)?];
        if outputs == Outputs::WithScores {
            results.push(cast(&Tensor::vector(scores), args[1].dtype())?);
        }
        results.extend((outputs != Outputs::Indices).then(|| Tensor::scalar(chosen.len() as i32)));
        Ok(results)
    });
    let len = s.input(2).as_int().filter(|_| padded).and_then(|len| len.try_into().ok());
    let vectors = if outputs == Outputs::WithScores { 2 } else { 1 };
    let shapes = std::iter::repeat_n(Shape::from_iter([len]), vectors).chain([Shape::scalar()]);
    s.kernel(kernel.shapes(shapes).pullback(|_, _| Ok(vec![])))
}

/// Suppresses within each class of each image, and keeps the best of all classes.
fn combined(s: NodeSite) -> Result<Vec<Term>> {
    let (pad_per_class, clip) = (s.attr::<bool>("pad_per_class")?, s.attr::<bool>("clip_boxes")?);
    let kernel = Kernel::pure(move |args| {
        let ([batch, len, sets, four], [images, rows, classes]) =
            (dims_of(&args[0], "boxes")?, dims_of(&args[1], "scores")?);
        let fits = (batch, len, four) == (images, rows, 4) && (sets == 1 || sets == classes);
        ensure!(
            fits,
            "boxes of shape {} do not fit scores of {}",
            args[0].shape(),
            args[1].shape()
        );
        let (count, total) =
            (size(&args[2], "max_output_size_per_class")?, size(&args[3], "max_total_size")?);
        let limits = Limits { count, overlap: args[4].item()?, score: args[5].item()?, sigma: 0.0 };
        let valid = count > 0 && total > 0 && (0.0..=1.0).contains(&limits.overlap);
        ensure!(valid, "the sizes must be positive, and iou_threshold from 0 to 1");
        let width = if pad_per_class { total.min(count * classes) } else { total };
        let (boxes, scores) = (args[0].data::<f32>()?.as_chunks::<4>().0, args[1].data::<f32>()?);
        let mut kept_boxes = memory::filled([0f32; 4], batch * width)?;
        let (mut kept_scores, mut kept_classes) =
            (vec![0f32; batch * width], vec![0f32; batch * width]);
        let mut counts = vec![];
        for image in 0..batch {
            let corners =
                |index: usize, class: usize| &boxes[(image * len + index) * sets + class % sets];
            let mut best = vec![];
            for class in 0..classes {
                let own: Vec<_> =
                    (0..len).map(|index| scores[(image * len + index) * classes + class]).collect();
                let chosen = limits.choose(&own, &|a, b| {
                    intersection_over_union(corners(a, class), corners(b, class))
                });
                best.extend(chosen.into_iter().map(|kept| (kept, class)));
            }
            best.sort_by(|a, b| b.0.score.total_cmp(&a.0.score));
            counts.push(best.len().min(width) as i32);
            for (at, (kept, class)) in (image * width..(image + 1) * width).zip(best) {
                kept_boxes[at] =
                    corners(kept.index, class).map(|x| if clip { x.clamp(0.0, 1.0) } else { x });
                (kept_scores[at], kept_classes[at]) = (kept.score, class as f32);
            }
        }
        Ok(vec![
            Tensor::new(&[batch, width, 4], kept_boxes.into_flattened())?,
            Tensor::new(&[batch, width], kept_scores)?,
            Tensor::new(&[batch, width], kept_classes)?,
            Tensor::vector(counts),
        ])
    });
    let batch = s.input(0).known_shape().dim(0);
    let width = s.input(3).as_int().filter(|_| !pad_per_class).and_then(|len| len.try_into().ok());
    let dims = [batch, width, Some(4)];
    s.kernel(kernel.shapes([3, 2, 2, 1].map(|rank| dims[..rank].iter().copied().collect())))
}
