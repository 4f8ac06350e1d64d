//! A traced function as a front, so that it runs as a session's calls do.

use std::fmt;
use std::sync::Arc;

use anabranch_front::{
    Binding, Endpoint, Feed, Frontend, Imported, Request, Resources, Source, Subnormals, Variables,
};
use anabranch_ir::{Datum, Origin, Program, Type};
use anabranch_tensor::Result;

/// One trace, for arguments of fixed types. Those go by position and need not be tensors, so it
/// names no inputs or outputs, and the caller answers for their types.
#[derive(Clone)]
pub struct Function {
    /// Takes the arguments, and then `captures`.
    pub program: Arc<Program>,
    pub captures: Vec<Datum>,
    pub subnormals: Subnormals,
}

impl Frontend for Function {
    fn kind(&self) -> &'static str {
        "a traced function"
    }

    fn subnormals(&self) -> Subnormals {
        self.subnormals
    }

    fn inputs(&self) -> Vec<Endpoint> {
        vec![]
    }

    fn outputs(&self) -> Vec<Endpoint> {
        vec![]
    }

    fn prepare(&self, _: &Request) -> Result<Box<dyn Source>> {
        Ok(Box::new(self.clone()))
    }
}

impl Source for Function {
    fn feeds(&self) -> &[Feed] {
        &[]
    }

    fn import(&self, _: &[Type], _: &Resources, _: Variables) -> Result<Imported> {
        Ok(imported(Program::clone(&self.program), &self.captures))
    }
}

pub fn imported(program: Program, captures: &[Datum]) -> Imported {
    let binding = |datum: &Datum| {
        let variable = datum.variable().ok();
        let origin = variable.map(|it| Origin::new(it.name(), it.device(), &Origin::default()));
        Binding { datum: datum.clone(), origin }
    };
    Imported { program, bindings: captures.iter().map(binding).collect(), guards: vec![] }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())
    }
}
