//! The one error type: a TensorFlow status code, the node at fault, and the cause.

use std::fmt;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// TensorFlow's status codes, with their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// The run was interrupted.
    Cancelled = 1,
    /// The cause fits no other code.
    Unknown = 2,
    /// A file, a program or a value is wrong in itself, or an assertion failed.
    InvalidArgument = 3,
    /// The run took longer than its timeout.
    DeadlineExceeded = 4,
    /// A file, a node, a signature or an op does not exist.
    NotFound = 5,
    /// What was to be made exists already.
    AlreadyExists = 6,
    /// A file may not be read or written.
    PermissionDenied = 7,
    /// Memory, or one of the stated limits, ran out.
    ResourceExhausted = 8,
    /// The state is not ready, as when a variable has no value yet.
    FailedPrecondition = 9,
    /// The run was given up because of something that happened beside it.
    Aborted = 10,
    /// A sequence, such as a closed queue, has ended.
    OutOfRange = 11,
    /// The request is valid, but not supported.
    Unimplemented = 12,
    /// A bug in anabranch.
    Internal = 13,
    /// A device or a worker cannot be reached.
    Unavailable = 14,
    /// A file is damaged or cut short.
    DataLoss = 15,
}

impl Code {
    #[doc(hidden)]
    pub const ALL: &[Self] = {
        use Code::*;
        &[
            Cancelled,
            Unknown,
            InvalidArgument,
            DeadlineExceeded,
            NotFound,
            AlreadyExists,
            PermissionDenied,
            ResourceExhausted,
            FailedPrecondition,
            Aborted,
            OutOfRange,
            Unimplemented,
            Internal,
            Unavailable,
            DataLoss,
        ]
    };
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Why a file could not be read, or a program could not be compiled or run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Details {
    code: Code,
    message: String,
    node: Option<String>,
    notes: Vec<String>,
    relevance: Relevance,
}

/// When an error that was found while building a program counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Relevance {
    Always,
    /// Only if control reaches it, like a shape mismatch in a branch that may never be taken.
    IfReached,
    /// Not if the work is done again at run time, when more is known of this value, or of some value.
    Premature {
        value: Option<usize>,
    },
}

/// Deep recursion would otherwise bury the cause under a thousand notes.
const MAX_NOTES: usize = 12;

impl Error {
    /// An error that names no node yet.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            code,
            message,
            node: None,
            notes: vec![],
            relevance: Relevance::Always,
        }))
    }

    /// The error for a panic that was caught before it could cross into another language.
    #[doc(hidden)]
    pub fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::new(Code::Internal, format!("a bug in anabranch: {message}"))
    }

    /// The status code that TensorFlow would give.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// The cause, without the node or the notes.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The name of the node at fault, if there is one.
    pub fn node(&self) -> Option<&str> {
        self.0.node.as_deref()
    }

    /// Blames `node`, unless a node further in has already been blamed.
    #[doc(hidden)]
    pub fn at(mut self, node: impl Into<String>) -> Self {
        self.0.node.get_or_insert_with(|| node.into());
        self
    }

    /// Puts a subject, such as a file name, before the cause.
    #[doc(hidden)]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// Adds a line on where the failure happened, such as a loop's trip or a caller.
    #[doc(hidden)]
    pub fn note(mut self, note: impl Into<String>) -> Self {
        match self.0.notes.len() {
            ..MAX_NOTES => self.0.notes.push(note.into()),
            MAX_NOTES => self.0.notes.push("...".into()),
            _ => {}
        }
        self
    }

    /// The error of what needs a rank, a size or a content that is known only at run time.
    #[doc(hidden)]
    pub fn premature(value: Option<usize>) -> Self {
        let mut error = Self::new(Code::Internal, "an operand is not known until run time");
        error.0.relevance = Relevance::Premature { value };
        error
    }

    #[doc(hidden)]
    pub fn only_if_reached(mut self) -> Self {
        self.0.relevance = Relevance::IfReached;
        self
    }

    #[doc(hidden)]
    pub fn is_only_if_reached(&self) -> bool {
        self.0.relevance == Relevance::IfReached
    }

    #[doc(hidden)]
    pub fn relevance(&self) -> Relevance {
        self.0.relevance
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(node) = self.node() {
            write!(f, "node '{node}': ")?;
        }
        f.write_str(self.message())?;
        self.0.notes.iter().try_for_each(|note| write!(f, "\n  {note}"))
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`]: `err!(NotFound, "no node '{name}'")`. The default code is `InvalidArgument`.
#[macro_export]
macro_rules! err {
    ($code:ident, $($format:tt)+) => { $crate::Error::new($crate::Code::$code, format!($($format)+)) };
    ($($format:tt)+) => { $crate::err!(InvalidArgument, $($format)+) };
}

/// Returns early with an [`err!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::err!($($error)+)) };
}

/// Returns early with an [`err!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if $condition {} else { $crate::bail!($($error)+) }
    };
}
