//! What the command line, the C API and the Python package need beyond the public interface.
//! Any of it may change in any release.
#![allow(missing_docs)]

use std::sync::Arc;

pub use anabranch_files as files;
pub use anabranch_front as front;
use anabranch_front::Frontend;
pub use anabranch_onnx::Onnx;
pub use anabranch_tensor as tensor;
use anabranch_tensor::{Result, Tensor};
pub use anabranch_tensorflow as tensorflow;
use anabranch_tensorflow::TensorFlow;

pub use crate::model::is_onnx;
pub use crate::save::{Interface, Named};
pub use crate::session::{Peers, Report};
use crate::{Call, Model, RunOptions, Session, SessionOptions};

pub use anabranch_library as library;

/// The tracer on flat lists of values.
pub mod raw {
    pub use crate::trace::raw::*;
}

/// Each method is documented where [`Model`] has it.
pub trait ModelInternals: Sized {
    fn of(front: impl Frontend) -> Self;
    fn front(&self) -> &dyn Frontend;
    fn onnx(&self) -> Option<&Onnx>;
    fn tensorflow(&self, verb: &str) -> Result<&TensorFlow>;
}

impl ModelInternals for Model {
    fn of(front: impl Frontend) -> Self {
        Model::of(front)
    }

    fn front(&self) -> &dyn Frontend {
        Model::front(self)
    }

    fn onnx(&self) -> Option<&Onnx> {
        Model::onnx(self)
    }

    fn tensorflow(&self, verb: &str) -> Result<&TensorFlow> {
        Model::tensorflow(self, verb)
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
