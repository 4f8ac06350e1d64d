//! Connectionist temporal classification: decoding, the loss, and the edit distance that scores it.

use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, err, memory};
use rustc_hash::FxHashMap;

use super::sorting::identities;
use super::sparse::Sparse;
use crate::Kernel;
use crate::elements::{
    cast, cells, dims_of, doubles, from_cells, integers, sparse_layout, sparse_shapes,
};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("CTCGreedyDecoder", |s| {
        let (merge, blank) = (s.attr::<bool>("merge_repeated")?, s.attr::<i64>("blank_index")?);
        decoder(s, 1, move |steps, classes| {
            let blank = anabranch_tensor::normalize_axis(blank, classes)?;
            let best = |step: &&[f64]| {
                (0..classes)
                    .fold(0, |best, class| if step[class] > step[best] { class } else { best })
            };
            let mut labels: Vec<_> = steps.iter().map(best).collect();
            let score = steps.iter().zip(&labels).map(|(step, &label)| -step[label]).sum();
            labels.dedup_by(|a, b| merge && a == b);
            labels.retain(|&label| label != blank);
            Ok(vec![(labels, score)])
        })
    }),
    several("CTCBeamSearchDecoder", |s| {
        let (width, paths, merge) =
            (s.attr("beam_width")?, s.attr("top_paths")?, s.attr::<bool>("merge_repeated")?);
        decoder(s, paths, move |steps, _| {
            let mut best = Beam::search(steps, width);
            ensure!(paths <= best.len(), "the beam holds only {} of {paths} paths", best.len());
            best.truncate(paths);
            best.iter_mut().for_each(|(labels, _)| labels.dedup_by(|a, b| merge && a == b));
            Ok(best)
        })
    }),
    several("CTCLoss", loss),
    single("EditDistance", edit_distance),
];

const NEVER: f64 = f64::NEG_INFINITY;

/// Labels, and their score.
type Path = (Vec<usize>, f64);

fn log_add(a: f64, b: f64) -> f64 {
    if a == NEVER {
        b
    } else if b == NEVER {
        a
    } else {
        a.max(b) + (-(a - b).abs()).exp().ln_1p()
    }
}

fn log_softmax(logits: &[f64]) -> Vec<f64> {
    let total = logits.iter().copied().fold(NEVER, log_add);
    logits.iter().map(|logit| logit - total).collect()
}

/// The logits of each step of each sequence, from a tensor that has time first.
fn sequences<'l>(
    logits: &'l [f64],
    [time, batch, classes]: [usize; 3],
    lengths: &Tensor,
) -> Result<Vec<Vec<&'l [f64]>>> {
    ensure!(
        classes > 0 && lengths.dims() == [batch],
        "the logits need classes, and a length for each sequence"
    );
    let steps = |(sequence, len): (usize, i64)| {
        ensure!(
            (0..=time as i64).contains(&len),
            FailedPrecondition,
            "a sequence length of {len} is not within {time}"
        );
        Ok((0..len as usize)
            .map(|t| &logits[(t * batch + sequence) * classes..][..classes])
            .collect())
    };
    lengths.to_i64s()?.into_iter().enumerate().map(steps).collect()
}

/// An op that gives the best `paths` of each sequence as sparse matrices, and their scores.
fn decoder<'a>(
    s: NodeSite<'a>,
    paths: usize,
    decode: impl Fn(&[&[f64]], usize) -> Result<Vec<Path>> + Send + Sync + 'static,
) -> Result<Vec<Term<'a>>> {
    let kernel = Kernel::pure(move |args| {
        let (logits, dims @ [_, batch, classes]) =
            (doubles(&args[0])?, dims_of(&args[0], "the logits")?);
        let decoded =
            sequences(&logits, dims, &args[1])?.into_iter().map(|steps| decode(&steps, classes));
        let decoded = decoded.collect::<Result<Vec<_>>>()?;
        let mut outputs = [vec![], vec![], vec![]];
        for path in 0..paths {
            let lengths = decoded.iter().map(|best| best[path].0.len()).collect();
            let labels: Vec<_> = decoded.iter().flat_map(|best| best[path].0.clone()).collect();
            let [indices, shape] = sparse_layout(&[vec![batch], lengths])?;
            let tensors = [indices, integers(DType::I64, &[labels.len()], &labels)?, shape];
            outputs.iter_mut().zip(tensors).for_each(|(all, tensor)| all.push(tensor));
        }
        let scores =
            Tensor::new(&[batch, paths], decoded.iter().flatten().map(|path| path.1).collect())?;
        Ok([outputs.concat(), vec![cast(&scores, args[0].dtype())?]].concat())
    });
    let scores = Shape::from_iter([s.input(0).known_shape().dim(1), Some(paths)]);
    let shapes = sparse_shapes(2).into_iter().flat_map(|shape| std::iter::repeat_n(shape, paths));
    s.kernel(kernel.shapes(shapes.chain([scores])).pullback(|_, _| Ok(vec![])))
}

/// The log probabilities that the steps so far spell a prefix.
#[derive(Clone, Copy)]
struct Odds {
    ending_in_blank: f64,
    ending_in_label: f64,
    total: f64,
}

const IMPOSSIBLE: Odds = Odds { ending_in_blank: NEVER, ending_in_label: NEVER, total: NEVER };

struct Prefix {
    /// The prefix that is one shorter, and the label that follows it.
    source: Option<(usize, usize)>,
    before: Odds,
    now: Odds,
}

/// The likeliest prefixes so far, as the leaves of a tree. The last class is the blank.
struct Beam {
    prefixes: Vec<Prefix>,
    children: FxHashMap<(usize, usize), usize>,
    /// From best to worst.
    leaves: Vec<usize>,
    width: usize,
}

impl Beam {
    fn search(steps: &[&[f64]], width: usize) -> Vec<Path> {
        let root = Prefix {
            source: None,
            before: IMPOSSIBLE,
            now: Odds { ending_in_blank: 0.0, total: 0.0, ..IMPOSSIBLE },
        };
        let mut beam = Self {
            prefixes: vec![root],
            children: FxHashMap::default(),
            leaves: vec![0],
            width: width.max(1),
        };
        steps.iter().for_each(|step| beam.advance(&log_softmax(step)));
        let path = |&leaf: &usize| {
            let sources = std::iter::successors(beam.prefixes[leaf].source, |&(parent, _)| {
                beam.prefixes[parent].source
            });
            let mut labels: Vec<_> = sources.map(|(_, label)| label).collect();
            labels.reverse();
            (labels, beam.prefixes[leaf].now.total)
        };
        beam.leaves.iter().map(path).collect()
    }

    /// The odds of `parent` in a state from which `label` makes it longer.
    fn ready_for(&self, parent: usize, label: usize) -> f64 {
        let Prefix { source, before, .. } = &self.prefixes[parent];
        if source.is_some_and(|(_, last)| last == label) {
            before.ending_in_blank
        } else {
            before.total
        }
    }

    fn has_room_for(&self, total: f64) -> bool {
        total > NEVER
            && self
                .leaves
                .get(self.width - 1)
                .is_none_or(|&worst| total > self.prefixes[worst].now.total)
    }

    fn advance(&mut self, odds: &[f64]) {
        let (blank, old_leaves) = (odds.len() - 1, self.leaves.clone());
        old_leaves.iter().for_each(|&leaf| self.prefixes[leaf].before = self.prefixes[leaf].now);
        for &leaf in &old_leaves {
            let Prefix { source, before, .. } = self.prefixes[leaf];
            let ending_in_label = source.map_or(NEVER, |(parent, label)| {
                let grown = if self.prefixes[parent].now.total > NEVER {
                    self.ready_for(parent, label)
                } else {
                    NEVER
                };
                log_add(before.ending_in_label, grown) + odds[label]
            });
            let ending_in_blank = before.total + odds[blank];
            self.prefixes[leaf].now = Odds {
                ending_in_blank,
                ending_in_label,
                total: log_add(ending_in_blank, ending_in_label),
            };
        }
        self.leaves
            .sort_by(|&a, &b| self.prefixes[b].now.total.total_cmp(&self.prefixes[a].now.total));
        for leaf in old_leaves {
            if self.has_room_for(self.prefixes[leaf].before.total) {
                (0..blank).for_each(|label| self.grow(leaf, label, odds[label]));
            }
        }
    }

    /// Offers the beam the prefix that is `parent` and then `label`, unless it has that already.
    fn grow(&mut self, parent: usize, label: usize, odds: f64) {
        let (known, total) =
            (self.children.get(&(parent, label)).copied(), self.ready_for(parent, label) + odds);
        if known.is_some_and(|child| self.prefixes[child].now.total > NEVER) {
            return;
        }
        if !self.has_room_for(total) {
            known.into_iter().for_each(|child| self.prefixes[child].before = IMPOSSIBLE);
            return;
        }
        let child = known.unwrap_or_else(|| {
            self.children.insert((parent, label), self.prefixes.len());
            self.prefixes.push(Prefix {
                source: Some((parent, label)),
                before: IMPOSSIBLE,
                now: IMPOSSIBLE,
            });
            self.prefixes.len() - 1
        });
        self.prefixes[child].now = Odds { ending_in_label: total, total, ..IMPOSSIBLE };
        self.leaves.insert(
            self.leaves.partition_point(|&leaf| self.prefixes[leaf].now.total >= total),
            child,
        );
        self.leaves
            .drain(self.width.min(self.leaves.len())..)
            .for_each(|worst| self.prefixes[worst].now = IMPOSSIBLE);
    }
}

/// For each step and each state, the log probability of having reached it, before that step's class.
fn arrivals(odds: &[Vec<f64>], states: &[usize], merge: bool) -> Vec<Vec<f64>> {
    let mut all = vec![
        (0..states.len()).map(|state| if state < 2 { 0.0 } else { NEVER }).collect::<Vec<_>>(),
    ];
    for step in &odds[..odds.len() - 1] {
        let left = |state: usize| all[all.len() - 1][state] + step[states[state]];
        let arrive = |state: usize| {
            let is_label = state % 2 == 1;
            let may_skip = is_label && state >= 2 && !(merge && states[state] == states[state - 2]);
            let moves = [merge || !is_label, state >= 1, may_skip];
            (0..3).filter(|&back| moves[back]).map(|back| left(state - back)).fold(NEVER, log_add)
        };
        let next = (0..states.len()).map(arrive).collect();
        all.push(next);
    }
    all
}

/// The loss of one sequence, and its gradient by each step's logits.
fn alignment(steps: &[&[f64]], labels: &[usize], merge: bool) -> (f64, Vec<Vec<f64>>) {
    let (mut odds, blank) =
        (steps.iter().map(|step| log_softmax(step)).collect::<Vec<_>>(), steps[0].len() - 1);
    let mut states: Vec<_> =
        labels.iter().flat_map(|&label| [blank, label]).chain([blank]).collect();
    let forward = arrivals(&odds, &states, merge);
    odds.reverse();
    states.reverse();
    let backward = arrivals(&odds, &states, merge);
    let (last_step, last_state) = (steps.len() - 1, states.len() - 1);
    let through = |t: usize, state: usize| {
        forward[last_step - t][last_state - state] + odds[t][states[state]] + backward[t][state]
    };
    let total = (0..states.len()).map(|state| through(0, state)).fold(NEVER, log_add);
    let gradient = |t: usize| {
        let mut slopes: Vec<_> = odds[t].iter().map(|odds| odds.exp()).collect();
        if total != NEVER {
            (0..states.len())
                .for_each(|state| slopes[states[state]] -= (through(t, state) - total).exp());
        }
        slopes
    };
    (-total, (0..steps.len()).rev().map(gradient).collect())
}

/// The blank, and any label above it, pads the end of a sequence.
fn unpadded(labels: &[usize], blank: usize) -> Result<&[usize]> {
    let (real, padding) = labels.split_at(labels.iter().take_while(|&&it| it < blank).count());
    ensure!(padding.iter().all(|&it| it >= blank), "a label follows a blank in {labels:?}");
    Ok(real)
}

fn loss(s: NodeSite) -> Result<Vec<Term>> {
    let (collapse, merge) =
        (s.attr::<bool>("preprocess_collapse_repeated")?, s.attr("ctc_merge_repeated")?);
    let ignore_longer: bool = s.attr("ignore_longer_outputs_than_inputs")?;
    let kernel = Kernel::pure(move |args| {
        let (logits, dims @ [_, batch, classes]) =
            (doubles(&args[0])?, dims_of(&args[0], "the logits")?);
        let (sequences, mut labels) = (sequences(&logits, dims, &args[3])?, vec![vec![]; batch]);
        for (&[sequence, _], label) in
            args[1].to_i64s()?.as_chunks().0.iter().zip(args[2].to_i64s()?)
        {
            ensure!(label >= 0, "label {label} is negative");
            labels
                .get_mut(sequence as usize)
                .ok_or_else(|| err!("there is no sequence {sequence}"))?
                .push(label as usize);
        }
        let (mut losses, mut gradient) = (vec![0.0; batch], memory::filled(0.0, logits.len())?);
        for (sequence, (steps, labels)) in sequences.iter().zip(&mut labels).enumerate() {
            ensure!(!labels.is_empty(), "sequence {sequence} has no labels");
            if steps.is_empty() || (ignore_longer && labels.len() > steps.len()) {
                continue;
            }
            ensure!(
                labels.len() <= steps.len(),
                "{} steps are too few for {} labels",
                steps.len(),
                labels.len()
            );
            labels.dedup_by(|a, b| collapse && a == b);
            let (loss, slopes) = alignment(steps, unpadded(labels, classes - 1)?, merge);
            losses[sequence] = loss;
            for (t, slopes) in slopes.iter().enumerate() {
                gradient[(t * batch + sequence) * classes..][..classes].copy_from_slice(slopes);
            }
        }
        [Tensor::vector(losses), Tensor::new(&dims, gradient)?]
            .iter()
            .map(|x| cast(x, args[0].dtype()))
            .collect()
    });
    let shape = s.input(0).expect_rank(3).known_shape();
    s.kernel(kernel.shapes([Shape::from_iter([shape.dim(1)]), shape]).pullback(|b, call| {
        call.by(b, |_, y, dy| Ok(vec![Some(dy[0].expand(&[1]) * y[1].stop_gradient())]))
    }))
}

fn levenshtein(a: &[&[u8]], b: &[&[u8]]) -> usize {
    let mut row = Vec::from_iter(0..=b.len());
    for (i, x) in a.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, y) in b.iter().enumerate() {
            let best = (diagonal + usize::from(x != y)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[b.len()]
}

/// Between the sequences along the last axis of two sparse tensors.
fn edit_distance(s: NodeSite) -> Result<Term> {
    let (normalize, rank) = (s.attr::<bool>("normalize")?, Sparse::input(s, 0)?.dims.len());
    ensure!(
        rank >= 2 && Sparse::input(s, 3)?.dims.len() == rank,
        "both tensors need one rank, of 2 or more"
    );
    let kernel = Kernel::pure(move |args| {
        let sizes = args[2].to_i64s()?.into_iter().zip(args[5].to_i64s()?).take(rank - 1);
        let dims: Vec<_> = sizes.map(|(a, b)| a.max(b).max(0) as usize).collect();
        let mut pairs = memory::filled([vec![], vec![]], anabranch_tensor::element_count(&dims)?)?;
        let both = [cells(&args[1])?, cells(&args[4])?].concat();
        let both = identities(&from_cells(args[1].dtype(), &[both.len()], &both)?)?;
        let both = cells(&both)?;
        for (side, values) in
            [&both[..args[1].len()], &both[args[1].len()..]].into_iter().enumerate()
        {
            for (index, &value) in args[3 * side].to_i64s()?.chunks(rank).zip(values) {
                let inside =
                    index.iter().zip(&dims).all(|(&at, &dim)| (0..dim as i64).contains(&at));
                ensure!(inside, "the index {index:?} is out of range");
                pairs[index.iter().zip(&dims).fold(0, |flat, (&at, dim)| flat * dim + at as usize)]
                    [side]
                    .push(value);
            }
        }
        let distance = |[guess, truth]: &[Vec<&[u8]>; 2]| match levenshtein(guess, truth) as f32 {
            edits if normalize && edits > 0.0 => edits / truth.len() as f32,
            edits => edits,
        };
        Ok(vec![Tensor::new(&dims, pairs.iter().map(distance).collect())?])
    });
    Ok(s.call(kernel.shapes([Shape::of_rank(rank - 1)])))
}
