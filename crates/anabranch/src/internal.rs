//! What the command line, the C API and the Python package need beyond the public interface.
//! Any of it may change in any release.
#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::sync::Arc;

pub use anabranch_formats::StoredModel;
use anabranch_tensor::{Result, Tensor};

pub use crate::evaluator::OpEvaluator;
pub use crate::session::Peers;
use crate::{Call, Model, RunOptions, Session, SessionOptions};

pub use anabranch_library as library;

/// The tracer on flat lists of values.
pub mod raw {
    pub use crate::trace::raw::*;
}

/// Each method is documented where [`Model`] has it.
pub trait ModelInternals: Sized {
    fn from_stored(stored: StoredModel) -> Self;
    fn stored(&self) -> &StoredModel;
    fn stored_mut(&mut self) -> &mut StoredModel;
    fn prune(&self, keep: Option<&[&str]>) -> Result<Self>;
    fn freeze_with_reasons(
        &self,
        keep: Option<&[&str]>,
    ) -> Result<(Self, BTreeMap<String, String>)>;
}

impl ModelInternals for Model {
    fn from_stored(stored: StoredModel) -> Self {
        Model::from_stored(stored)
    }

    fn stored(&self) -> &StoredModel {
        Model::stored(self)
    }

    fn stored_mut(&mut self) -> &mut StoredModel {
        Model::stored_mut(self)
    }

    fn prune(&self, keep: Option<&[&str]>) -> Result<Self> {
        Model::prune(self, keep)
    }

    fn freeze_with_reasons(
        &self,
        keep: Option<&[&str]>,
    ) -> Result<(Self, BTreeMap<String, String>)> {
        Model::freeze_with_reasons(self, keep)
    }
}

/// Each method is documented where [`Session`] has it.
pub trait SessionInternals {
    fn with_model(&self, model: &Model) -> Self;
}

impl SessionInternals for Session {
    fn with_model(&self, model: &Model) -> Self {
        Session::with_model(self, model)
    }
}

/// The options of a session that is task `index` among the `count` of a cluster.
pub fn as_task(options: SessionOptions, index: usize, count: usize) -> SessionOptions {
    options.task(index, count)
}

/// A task's share of a run that every task of its cluster is given. A fetch that another computes
/// is `None`.
pub fn run_task(
    call: &Call,
    inputs: &[Tensor],
    peers: Arc<dyn Peers>,
    options: &RunOptions,
) -> Result<Vec<Option<Tensor>>> {
    call.run_task(inputs, peers, options)
}
