//! What does not run where it was asked to: a warning, once for a session, or a strict one's error.

use std::fmt;
use std::sync::{Arc, Mutex};

use anabranch_ir::Origin;
use anabranch_tensor::{Result, err};
use rustc_hash::FxHashSet;

use crate::session::lock;

/// How many causes a warning spells out.
const LISTED: usize = 5;

#[derive(Clone)]
pub(crate) struct Notices {
    pub strict: bool,
    pub warn: Arc<dyn Fn(&str) + Send + Sync>,
    told: Arc<Mutex<Told>>,
}

#[derive(Default)]
struct Told {
    causes: FxHashSet<String>,
    warnings: Vec<String>,
}

impl Default for Notices {
    fn default() -> Self {
        let warn = Arc::new(|text: &str| eprintln!("anabranch: warning: {text}"));
        Self { strict: false, warn, told: Arc::default() }
    }
}

impl Notices {
    /// The same settings, for a session that has been told nothing yet.
    pub fn afresh(&self) -> Self {
        Self { told: Arc::default(), ..self.clone() }
    }

    /// Tells of the nodes that are moved to `instead`, each with the cause.
    pub fn tell(&self, moved: &[(Origin, String)], instead: &str) -> Result<()> {
        if let Some((origin, cause)) = moved.first().filter(|_| self.strict) {
            return Err(origin.blame(err!("{cause}, and placement is strict")));
        }
        let mut told = lock(&self.told);
        let new = moved.iter().filter(|(_, cause)| told.causes.insert(cause.clone()));
        let describe = |(origin, cause): &(Origin, String)| match origin.name() {
            Some(name) => format!("{cause} (node '{name}')"),
            None => cause.clone(),
        };
        let mut causes: Vec<_> = new.map(describe).collect();
        if let more @ 1.. = causes.len().saturating_sub(LISTED) {
            causes.truncate(LISTED);
            causes.push(format!("and {more} more"));
        }
        if !causes.is_empty() {
            let warning = format!("some nodes run on {instead}: {}", causes.join("; "));
            told.warnings.push(warning.clone());
            drop(told);
            (self.warn)(&warning);
        }
        Ok(())
    }

    /// Tells of something that moves no node to another device, so that even a strict session goes on.
    pub fn tell_once(&self, warning: String) {
        let mut told = lock(&self.told);
        if told.causes.insert(warning.clone()) {
            told.warnings.push(warning.clone());
            drop(told);
            (self.warn)(&warning);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.told).warnings.clone()
    }
}

impl fmt::Debug for Notices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notices").field("strict", &self.strict).finish_non_exhaustive()
    }
}
