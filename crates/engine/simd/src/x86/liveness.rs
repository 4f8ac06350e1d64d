//! Where each virtual register holds a value that will be read, and how much it is used there.
//!
//! Instruction `i` reads at point `2i` and writes at point `2i + 1`, so its result may take the
//! register of an operand that it reads for the last time.

use smallvec::SmallVec;

use super::inst::{Function, Kind};

/// Disjoint half-open spans of points, in order.
pub(super) type Spans = SmallVec<[(u32, u32); 2]>;

/// A guess at how often each instruction runs: eight times for each loop around it, and half as
/// often for each branch.
pub(super) fn frequencies(function: &Function) -> Vec<f32> {
    let labels = label_positions(function);
    let mut steps = vec![0; function.insts.len() + 1];
    for (position, inst) in function.insts.iter().enumerate() {
        if let Kind::Jump(_, label) = inst.kind {
            let target = labels[label as usize];
            let weight = if target < position { 4 } else { -1 };
            steps[target.min(position) + 1] += weight;
            steps[target.max(position) + 1] -= weight;
        }
    }
    let mut exponent = 0;
    let frequency = |step: i32| {
        exponent += step;
        2f32.powi(exponent.clamp(-60, 60))
    };
    steps.into_iter().map(frequency).collect()
}

fn label_positions(function: &Function) -> Vec<usize> {
    let mut positions = vec![0; function.labels as usize];
    for (position, inst) in function.insts.iter().enumerate() {
        if let Kind::Label(label) = inst.kind {
            positions[label as usize] = position;
        }
    }
    positions
}

/// The spans of each register.
pub(super) fn spans(function: &Function) -> Vec<Spans> {
    let (insts, registers) = (&function.insts, function.classes.len());
    let words = registers.div_ceil(64);
    let mut live_at_label = vec![vec![0u64; words]; function.labels as usize];
    // Each pass carries liveness over one more back edge, so loop depth bounds the passes.
    loop {
        let mut spans = vec![Spans::new(); registers];
        let mut live = vec![0u64; words];
        // For each live register, the end of the span that is being traced backwards.
        let mut ends = vec![0; registers];
        let mut changed = false;
        let mut read = vec![false; function.labels as usize];
        for (position, inst) in insts.iter().enumerate().rev() {
            let point = 2 * position as u32;
            match inst.kind {
                Kind::Label(label) => {
                    let known = &mut live_at_label[label as usize];
                    changed |= read[label as usize] && *known != live;
                    known.clone_from(&live);
                }
                Kind::Jump(_, label) => {
                    read[label as usize] = true;
                    for (word, &at_target) in live_at_label[label as usize].iter().enumerate() {
                        let mut new = at_target & !live[word];
                        live[word] |= new;
                        while new != 0 {
                            ends[64 * word + new.trailing_zeros() as usize] = point + 2;
                            new &= new - 1;
                        }
                    }
                }
                _ => {}
            }
            if let Some(reg) = inst.result.map(|it| it.index()) {
                let was_live = live[reg / 64] >> (reg % 64) & 1 == 1;
                spans[reg].push((point + 1, if was_live { ends[reg] } else { point + 2 }));
                live[reg / 64] &= !(1 << (reg % 64));
            }
            for reg in inst.uses().map(|it| it.index()) {
                if live[reg / 64] >> (reg % 64) & 1 == 0 {
                    live[reg / 64] |= 1 << (reg % 64);
                    ends[reg] = point + 1;
                }
            }
        }
        if !changed {
            assert!(live.iter().all(|&word| word == 0), "a value is read before it is set");
            spans.iter_mut().for_each(|it| it.reverse());
            return spans;
        }
    }
}

/// The union of two registers' spans, unless they overlap.
pub(super) fn union(a: &Spans, b: &Spans) -> Option<Spans> {
    let mut all: Spans = a.iter().chain(b).copied().collect();
    all.sort_unstable();
    all.windows(2).all(|pair| pair[0].1 <= pair[1].0).then_some(all)
}
