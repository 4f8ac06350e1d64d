//! One node or function as a program of its own, imported once for each list of operand ranks.

use std::sync::{Arc, Mutex, PoisonError};

use anabranch_front::{Imported, Resources};
use anabranch_graph::{DataType, Function, Library, Node};
use anabranch_ir::{Datum, Env, Type};
use anabranch_tensor::{Result, Shape, ensure, err};
use rustc_hash::FxHashMap;

use super::dereferenced;
use crate::Source;

pub(crate) struct Single {
    source: Source,
    inputs: Vec<DataType>,
    programs: Mutex<FxHashMap<Vec<Type>, Arc<Imported>>>,
}

impl Single {
    pub fn new(node: &Node, library: &Arc<Library>) -> Result<Self> {
        let unknown = || err!(NotFound, "op {} is not supported", node.op);
        let signature = library.signature(&node.op).ok_or_else(unknown)?;
        let (mut function, inputs) =
            (Function::new(&node.name), signature.input_types(&node.attrs)?);
        // The node goes in first, so that it keeps its name.
        let id = function.body.add(Node { controls: vec![], ..node.clone() })?;
        function.body[id].inputs = inputs.iter().map(|&ty| function.add_arg("input", ty)).collect();
        for (index, ty) in signature.output_types(&node.attrs)?.into_iter().enumerate() {
            function.add_result(id.out(index), if ty.is_ref() { DataType::RESOURCE } else { ty });
        }
        function.add_control_result(id);
        Self::of(function.into(), library)
    }

    pub fn of(function: Arc<Function>, library: &Arc<Library>) -> Result<Self> {
        Ok(Self {
            inputs: function.arg_types().into_iter().collect(),
            source: Source::new(function, library.clone())?,
            programs: Mutex::default(),
        })
    }

    pub fn run(
        &self,
        inputs: Vec<Datum>,
        resources: &Resources,
        scope: &str,
        env: &Env,
    ) -> Result<Vec<Datum>> {
        let (name, count) = (self.source.main().name(), self.inputs.len());
        ensure!(inputs.len() == count, "'{name}' takes {count} inputs, not {}", inputs.len());
        let read = inputs.into_iter().zip(&self.inputs).map(|(input, &ty)| dereferenced(input, ty));
        let mut args: Vec<_> = read.collect::<Result<_>>()?;
        let imported = self.program(args.iter().map(outline).collect(), resources, scope)?;
        args.extend(imported.bindings.iter().map(|bound| bound.datum.clone()));
        anabranch_interp::run(&imported.program, args, env)
    }

    fn program(
        &self,
        types: Vec<Type>,
        resources: &Resources,
        scope: &str,
    ) -> Result<Arc<Imported>> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let is_current = |known: &&Arc<Imported>| known.guards.iter().all(|guard| guard.holds());
        if let Some(known) = programs.get(&types).filter(is_current) {
            return Ok(known.clone());
        }
        let mut imported = self.source.import_with(&types, resources, scope, Default::default())?;
        imported.program = anabranch_transform::without_derivatives(imported.program)?;
        Ok(programs.entry(types).insert_entry(imported.into()).get().clone())
    }
}

/// A type that stays the same while sizes change from trip to trip.
fn outline(datum: &Datum) -> Type {
    match datum {
        Datum::Tensor(tensor) => Type::Tensor(tensor.dtype(), Shape::of_rank(tensor.rank())),
        Datum::List(_) => Type::list(Type::Any, None),
        other => other.ty(),
    }
}
