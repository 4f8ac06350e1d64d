//! What some calls have been compiled to, and what their runs have cost.

use rustc_hash::FxHashSet;

use super::placement::Survey;
use super::specialize::Specializations;
use super::{Call, Placement};

/// A report on one call of a session, or on all the versions of a `jit` function. Each method is
/// documented where [`Call`] has it.
pub struct Report<'a>(Vec<&'a Call>);

#[allow(missing_docs)]
impl<'a> Report<'a> {
    pub fn new(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        Self(calls.into_iter().collect())
    }

    pub fn explain(&self) -> Vec<String> {
        let misses = self.0.iter().map(|call| call.programs()).flat_map(|(programs, state)| {
            programs.misses().into_iter().chain(programs.foreseen_misses(state))
        });
        lines(misses)
    }

    pub fn fallbacks(&self) -> Vec<String> {
        lines(self.all().flat_map(Specializations::misses).filter(|it| it.reason.is_fallback()))
    }

    pub fn placement(&self) -> Placement {
        let mut survey = Survey::default();
        for all in self.all() {
            all.programs().iter().for_each(|program| program.runnable.survey(&mut survey));
        }
        survey.finish(lines(self.all().flat_map(|all| all.backend.warnings())))
    }

    pub fn profile(&self) -> String {
        let mut timings = vec![];
        for all in self.all() {
            timings.extend(all.programs().iter().flat_map(|program| program.runnable.timings()));
        }
        super::profile::report(&timings, &self.fallbacks(), &self.placement())
    }

    fn all(&self) -> impl Iterator<Item = &Specializations> {
        self.0.iter().map(|call| call.programs().0)
    }
}

/// Each text once, in order.
fn lines(items: impl Iterator<Item = impl ToString>) -> Vec<String> {
    let mut seen = FxHashSet::default();
    items.map(|item| item.to_string()).filter(|line| seen.insert(line.clone())).collect()
}
