//! Losses for classes, which lie along axis 1.

use anabranch_ir::Reduction;
use anabranch_library::formula::Term;
use anabranch_library::sorting::take;
use anabranch_tensor::Result;

use super::{NodeSite, Op, several, single};
use crate::import::{channels_first, channels_last};

pub const OPS: &[Op] = &[
    single("NegativeLogLikelihoodLoss", |s| loss(s, channels_last(s.input(0)))),
    several("SoftmaxCrossEntropyLoss", |s| {
        let logs = channels_last(s.input(0)).softmax(true);
        Ok(vec![loss(s, logs)?, channels_first(logs)])
    }),
];

/// The classes of `logs` are last.
fn loss<'a>(s: NodeSite<'a>, logs: Term<'a>) -> Result<Term<'a>> {
    let (labels, wide) = (s.input(1).index(), logs.widened());
    let counts = match s.attr_opt::<i64>("ignore_index")? {
        Some(ignored) => labels.ne(ignored),
        None => s.flag(true).broadcast_as(labels.shape()),
    };
    let labels = labels.only_where(counts);
    let weights = s.optional(2).map(|weights| weights.widened().gather(0, labels));
    let weights = weights.unwrap_or(s.number(wide.dtype(), 1.0));
    let each = (-take(wide, labels) * weights).only_where(counts);
    let total = |x: Term<'a>| x.reduce_all(Reduction::Sum);
    let result = match s.word("reduction", &["mean", "sum", "none"])? {
        "mean" => total(each) / total(weights.only_where(counts)),
        "sum" => total(each),
        _ => each,
    };
    Ok(result.cast(logs.dtype()))
}
