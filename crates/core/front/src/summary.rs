//! What a model holds, in numbers and lists.

use std::collections::BTreeMap;

use anabranch_ir::{Datum, Op, Region, deeper};

use crate::{Endpoint, Whole};

#[derive(Debug, Default)]
pub struct Summary {
    pub nodes: usize,
    pub functions: usize,
    /// The version of whatever wrote it.
    pub producer: Option<i64>,
    pub tags: Vec<String>,
    /// Each with whether the model has a value for it.
    pub variables: Vec<(Endpoint, bool)>,
    pub assets: Vec<String>,
    /// In reading order.
    pub control_flow: Vec<Construct>,
    /// How many nodes have each op.
    pub ops: BTreeMap<String, usize>,
    pub unsupported: Vec<Unsupported>,
}

/// A loop, a branch, or a call that has one inside.
#[derive(Debug)]
pub struct Construct {
    /// How many others it is inside.
    pub depth: usize,
    /// `while`, `if`, `case`, `call` or `unstructured`.
    pub kind: &'static str,
    pub name: Option<String>,
    pub remark: Option<String>,
}

/// An op that cannot run.
#[derive(Debug)]
pub struct Unsupported {
    pub op: String,
    pub count: usize,
    /// A node that has it.
    pub example: String,
    /// Whether running the model in the usual way would meet it.
    pub is_needed: bool,
}

impl Summary {
    /// Counts instructions as nodes, and primitives as ops.
    pub fn of(whole: &Whole) -> Self {
        let program = &whole.imported.program;
        let mut summary = Self { functions: program.functions().len() - 1, ..Self::default() };
        for inst in program.walk() {
            summary.nodes += 1;
            *summary.ops.entry(inst.op.name()).or_default() += 1;
        }
        let params = &program.main().body.params[whole.inputs.len()..];
        for (binding, &param) in whole.imported.bindings.iter().zip(params) {
            let content = program.ty(param).tangent();
            if let (Datum::Variable(variable), Some(dtype), Some(shape)) =
                (&binding.datum, content.dtype(), content.shape())
            {
                let described = Endpoint::new(variable.name(), dtype, shape.clone());
                summary.variables.push((described, variable.read().is_ok()));
            }
        }
        program.functions().for_each(|(_, function)| summary.outline(&function.body, 0));
        summary
    }

    fn outline(&mut self, region: &Region, depth: usize) {
        for inst in &region.insts {
            let (kind, remark) = match &inst.op {
                Op::While(_) => ("while", None),
                Op::Case(case) if case.branches.len() == 2 => ("if", None),
                Op::Case(case) => ("case", Some(format!("{} branches", case.branches.len()))),
                _ => continue,
            };
            let name = inst.origin.name().map(Into::into);
            self.control_flow.push(Construct { depth, kind, name, remark });
            inst.op.regions().for_each(|inner| deeper(|| self.outline(inner, depth + 1)));
        }
    }
}
