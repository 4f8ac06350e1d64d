//! The two ways in which SentencePiece cuts normal text into parts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::super::characters;
use super::model::{Kind, Model};

/// How much less likely than the rarest piece an unknown character is.
const UNKNOWN_PENALTY: f32 = 10.0;

/// An integer in the order of a score.
fn rank(score: f32) -> i32 {
    let bits = (score + 0.0).to_bits() as i32;
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

impl Model {
    /// A unigram model's parts: those whose scores have the greatest sum.
    pub(super) fn likeliest(&self, text: &[u8]) -> Vec<Range<usize>> {
        let cuts =
            Vec::from_iter([0].into_iter().chain(characters(text).map(|(span, _)| span.end)));
        // For each cut, the best sum up to it and the cut before it on that path.
        let mut best: Vec<Option<(f32, usize)>> = vec![None; cuts.len()];
        for from in 0..cuts.len() {
            let (start, before) = (cuts[from], best[from].map_or(0.0, |(sum, _)| sum));
            let reach = |&to: &usize| to == from + 1 || cuts[to] - start <= self.longest;
            for to in (from + 1..cuts.len()).take_while(reach) {
                let score = match self.usable(&text[start..cuts[to]]) {
                    Some(piece) if piece.kind == Kind::Normal => f64::from(piece.score),
                    Some(piece) => f64::from(piece.text.len() as f32 * self.scores[1]) - 0.1,
                    None if to == from + 1 => f64::from(self.scores[0] - UNKNOWN_PENALTY),
                    None => continue,
                };
                let sum = score + f64::from(before);
                if best[to].is_none_or(|(other, _)| sum > other.into()) {
                    best[to] = Some((sum as f32, from));
                }
            }
        }
        let path =
            std::iter::successors(Some(cuts.len() - 1), |&to| best[to].map(|(_, from)| from));
        Vec::from_iter(path).windows(2).rev().map(|pair| cuts[pair[1]]..cuts[pair[0]]).collect()
    }

    /// A BPE model's parts: characters, of which the pair with the best score is merged each time.
    pub(super) fn merged(&self, text: &[u8]) -> Vec<Range<usize>> {
        // Each part's end, at its start, and the start of the part that ends at each place.
        let (mut ends, mut starts) = (vec![None; text.len() + 1], vec![None; text.len() + 1]);
        let (mut is_fixed, mut next) = (vec![false; text.len()], 0);
        for (span, _) in characters(text) {
            if span.start >= next {
                let symbol = self.normalizer.symbol(&text[span.start..]);
                next = span.start + symbol.unwrap_or(span.len());
                (ends[span.start], starts[next]) = (Some(next), Some(span.start));
                is_fixed[span.start] = symbol.is_some();
            }
        }
        let pair_at = |ends: &[Option<usize>], start: usize| {
            let (middle, end) = ends[start].and_then(|middle| Some((middle, ends[middle]?)))?;
            let piece =
                self.usable(&text[start..end]).filter(|_| !is_fixed[start] && !is_fixed[middle])?;
            Some((rank(piece.score), Reverse(start), middle, end))
        };
        let mut pairs = BinaryHeap::from_iter((0..text.len()).filter_map(|at| pair_at(&ends, at)));
        while let Some((_, Reverse(start), middle, end)) = pairs.pop() {
            if [ends[start], ends[middle]] == [Some(middle), Some(end)] {
                (ends[start], ends[middle], starts[end]) = (Some(end), None, Some(start));
                pairs.extend(
                    [starts[start], Some(start)].into_iter().filter_map(|at| pair_at(&ends, at?)),
                );
            }
        }
        ends.into_iter().enumerate().filter_map(|(start, end)| Some(start..end?)).collect()
    }
}
