//! Non-maximum suppression: greedily keeping the best boxes that do not overlap a better one.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// Either pair of opposite corners makes a box.
pub fn intersection_over_union(a: &[f32; 4], b: &[f32; 4]) -> f32 {
    let extent = |c: &[f32; 4], axis: usize| (c[axis].min(c[axis + 2]), c[axis].max(c[axis + 2]));
    let (mut area_a, mut area_b, mut shared) = (1.0, 1.0, 1.0);
    for axis in 0..2 {
        let ((a_low, a_high), (b_low, b_high)) = (extent(a, axis), extent(b, axis));
        (area_a, area_b) = (area_a * (a_high - a_low), area_b * (b_high - b_low));
        shared *= (a_high.min(b_high) - a_low.max(b_low)).max(0.0);
    }
    if area_a <= 0.0 || area_b <= 0.0 { 0.0 } else { shared / (area_a + area_b - shared) }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Candidate {
    pub score: f32,
    pub index: usize,
    /// How many of the chosen boxes have already lowered the score.
    compared: usize,
}

impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub struct Limits {
    pub count: usize,
    pub overlap: f32,
    pub score: f32,
    /// If positive, an overlap lowers a score by a Gaussian instead of removing the box.
    pub sigma: f32,
}

impl Limits {
    pub fn choose(&self, scores: &[f32], overlap: &dyn Fn(usize, usize) -> f32) -> Vec<Candidate> {
        let passing = scores.iter().enumerate().filter(|(_, score)| **score > self.score);
        let mut queue: BinaryHeap<_> =
            passing.map(|(index, &score)| Candidate { score, index, compared: 0 }).collect();
        let mut chosen: Vec<Candidate> = vec![];
        while chosen.len() < self.count
            && let Some(next) = queue.pop()
        {
            let mut overlaps = chosen[next.compared..]
                .iter()
                .rev()
                .map(|better| overlap(next.index, better.index));
            if self.sigma > 0.0 {
                let score =
                    overlaps.fold(next.score, |score, o| score * (-0.5 / self.sigma * o * o).exp());
                if score == next.score {
                    chosen.push(next);
                } else if score > self.score {
                    queue.push(Candidate { score, compared: chosen.len(), ..next });
                }
            } else if !overlaps.any(|overlap| overlap > self.overlap) {
                chosen.push(next);
            }
        }
        chosen
    }
}
