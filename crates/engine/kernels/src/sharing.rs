//! Cutting an output among the threads.

use std::ops::Range;

use anabranch_team::{Disjoint, Team, part};

/// Cuts `out`, which holds `items` equal parts, among the team.
pub(crate) fn split<T: Copy + Send>(
    team: &Team,
    cost: usize,
    items: usize,
    out: &mut [T],
    work: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    if out.is_empty() {
        return;
    }
    let (tasks, size) = (team.tasks_for(cost).min(items), out.len() / items);
    let out = Disjoint::new(out);
    team.run(tasks, |task| {
        let own = part(items, 1, tasks, task);
        // SAFETY: the parts are disjoint and lie in `out`.
        work(own.clone(), unsafe { out.slice(own.start * size..own.end * size) });
    });
}

/// The cost of copying so many bytes, for [`Team::tasks_for`]. What fits in one core's cache takes
/// longer to reach another core than to copy here.
pub(crate) fn copy_cost(bytes: usize) -> usize {
    if bytes < 192 << 10 { 0 } else { bytes / 16 }
}
