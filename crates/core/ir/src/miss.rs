//! What is off the fast path, where and why. Whoever declines to do something quickly says so here.

use std::fmt;

use crate::Origin;

#[derive(Clone, Debug)]
pub struct Miss {
    pub origin: Origin,
    pub reason: Reason,
}

/// An `op` is a primitive with the type that it works on, such as `pow of int32[1000]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Native code hands a primitive to the interpreter.
    NoNativeCode {
        op: String,
    },
    /// The same, for elementwise arithmetic that no vector kernel can hold.
    NoVectorForm {
        op: String,
    },
    /// A list in a loop is not one buffer.
    BoxedList {
        op: String,
    },
    UnknownRank {
        op: String,
    },
    /// The trips of a map run one after another.
    NoLanes {
        why: String,
    },
    /// A front could not translate a node without seeing its operands.
    TranslatedAtRunTime {
        op: String,
    },
    /// A part of a graph has no structured form.
    DataflowExecutor {
        why: String,
    },
    DatasetFunction,
    /// A front hands an operation back to the framework that it came from.
    CalledBack {
        why: String,
    },
    /// Work that was meant for a GPU, or for a device that is not there.
    MovedToCpu {
        why: String,
    },
    NoExecutableMemory {
        why: String,
    },
    InterpreterChosen,
}

impl Reason {
    /// Whether a whole region runs outside native code though it was not asked to.
    pub fn is_fallback(&self) -> bool {
        use Reason::*;
        matches!(self, DataflowExecutor { .. } | DatasetFunction | NoExecutableMemory { .. })
    }

    pub fn at(self, origin: &Origin) -> Miss {
        Miss { origin: origin.clone(), reason: self }
    }

    /// The miss of a whole program.
    pub fn everywhere(self) -> Miss {
        self.at(&Origin::default())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNativeCode { op } => {
                write!(f, "{op} runs on the interpreter, as there is no native code for it")
            }
            Self::NoVectorForm { op } => {
                write!(f, "{op} runs on the interpreter, as it has no vector form")
            }
            Self::BoxedList { op } => write!(
                f,
                "{op} runs on the interpreter in a loop, as only a list of numbers with one fixed \
                 shape is a flat buffer"
            ),
            Self::UnknownRank { op } => {
                write!(f, "{op} runs on the interpreter, as a rank is unknown until run time")
            }
            Self::NoLanes { why } => {
                write!(f, "the trips of this map run one by one, not in vector lanes, as {why}")
            }
            Self::TranslatedAtRunTime { op } => write!(
                f,
                "{op} is translated at run time and runs on the interpreter, as a rank, an axis or \
                 a size is unknown until then"
            ),
            Self::DataflowExecutor { why } => write!(f, "runs on the dataflow executor: {why}"),
            Self::DatasetFunction => write!(f, "the function of this dataset is interpreted"),
            Self::CalledBack { why } => write!(f, "is called back into {why}"),
            Self::MovedToCpu { why } => write!(f, "runs on the host's CPU, as {why}"),
            Self::NoExecutableMemory { why } => {
                write!(f, "everything runs on the slow interpreter, as {why}")
            }
            Self::InterpreterChosen => {
                write!(f, "everything runs on the slow interpreter, as that engine was chosen")
            }
        }
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.origin.name(), self.origin.outermost()) {
            (Some(name), Some(outer)) if outer != name => write!(f, "{name}, inside {outer}: ")?,
            (Some(name), _) => write!(f, "{name}: ")?,
            (None, _) => {}
        }
        self.reason.fmt(f)
    }
}
