//! Weighs the time that a team's workers save against the time that waiting for them costs.

use std::time::Duration;

/// A delay that cache misses and interrupts do not explain, so a thread was without a core.
pub(super) const STALL: Duration = Duration::from_micros(100);
/// A team that is behind runs serially for this many times as long, which bounds what stalls cost.
const BACKOFF: u32 = 16;
const LONGEST_BACKOFF: Duration = Duration::from_millis(200);
/// About one time slice, so that a good past excuses a stall but not a run of them.
const MOST_CREDIT: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct Ledger {
    credit: Duration,
}

impl Ledger {
    /// Enters one call, and gives how long to run serially, if the team has fallen behind.
    pub fn enter(&mut self, saved: Duration, lost: Duration) -> Option<Duration> {
        let lost = if lost > STALL { lost } else { Duration::ZERO };
        if let Some(left) = (self.credit + saved).checked_sub(lost) {
            self.credit = left.min(MOST_CREDIT);
            return None;
        }
        // The workers fall asleep meanwhile, and waking them may stall too. Without credit for
        // that, the first call after each pause would start the next.
        self.credit = (2 * lost).min(MOST_CREDIT);
        Some(((lost + self.credit) * BACKOFF).min(LONGEST_BACKOFF))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these calls, as microseconds saved and lost, make the team back off.
    fn pauses(calls: &[(u64, u64)]) -> usize {
        let (mut ledger, time) = (Ledger::default(), Duration::from_micros);
        calls.iter().filter_map(|&(saved, lost)| ledger.enter(time(saved), time(lost))).count()
    }

    #[test]
    fn a_team_backs_off_only_if_stalls_cost_more_than_it_saves() {
        let after_slow_wake = [&[(20, 150)][..], &[(20, 0); 30]].concat();
        assert_eq!(pauses(&after_slow_wake.repeat(10)), 1);
        assert_eq!(pauses(&[(150, 120); 100]), 0);
        assert_eq!(pauses(&[(10, 5000); 9]), 9);
    }
}
