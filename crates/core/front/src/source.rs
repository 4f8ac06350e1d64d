//! From the names of a run to its programs.

use anabranch_ir::{Datum, Miss, Origin, Program, Type};
use anabranch_tensor::{DType, Result, Shape};

use crate::Resources;

/// Which tensors a run is fed and gives, and which nodes it runs for their effects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub feeds: &'a [&'a str],
    pub fetches: &'a [&'a str],
    pub targets: &'a [&'a str],
    /// Whether the devices that nodes name will be honoured, so that a malformed name matters.
    pub uses_devices: bool,
    /// Whether several processes hold the variables. Each must then get the same programs, so no
    /// import may look at what a variable holds.
    pub is_spread: bool,
}

/// What a session checks of a value that is fed.
#[derive(Clone, Debug)]
pub struct Feed {
    /// The node that an error names.
    pub node: String,
    pub dtype: DType,
    pub shape: Shape,
}

/// A request whose names have been resolved.
pub trait Source: Send + Sync {
    /// One for each of the request's.
    fn feeds(&self) -> &[Feed];

    /// The program for feeds of these types. It may still hold derivatives.
    fn import(
        &self,
        args: &[Type],
        resources: &Resources,
        variables: Variables,
    ) -> Result<Imported>;

    /// The [fallbacks](anabranch_ir::Reason::is_fallback) that every one of its programs has.
    fn fallbacks(&self) -> Vec<Miss> {
        vec![]
    }
}

/// How a program may reach the session's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variables {
    Parameters,
    /// One that is only read may become a constant, under a [`Guard`].
    Foldable,
}

/// A program, with what it needs of the session's state.
pub struct Imported {
    /// Takes the feeds and then the bindings, and gives the fetches.
    pub program: Program,
    pub bindings: Vec<Binding>,
    /// The program does not run unless all of these hold.
    pub guards: Vec<Box<dyn Guard>>,
}

/// An argument that is the same in every run, such as a variable's handle.
#[derive(Clone)]
pub struct Binding {
    pub datum: Datum,
    /// Of a variable, its name and its device.
    pub origin: Option<Origin>,
}

/// What a program assumes of the session's state. It is asked again only after a run that writes.
pub trait Guard: Send + Sync {
    /// If not, the program is imported again, and must then assume something that is true.
    fn holds(&self) -> bool;
}
