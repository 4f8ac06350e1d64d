//! From a graph in functional form to a program.
//!
//! Functions are traced with the types of their actual arguments, so shapes are specialised and
//! shape arithmetic folds. Results, effects and failures are preserved: what is wrong with a node
//! becomes a failure at the point where it would have run.

pub(crate) mod callees;
mod calls;
pub(crate) mod control;
pub(crate) mod gradient;
mod overrides;
mod plan;
mod schedule;
mod trace;
pub(crate) mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anabranch_front::{Imported, Resources};
use anabranch_graph::{Function, Library, Node};
use anabranch_ir::{Miss, Origin, Reason, Type};
use anabranch_tensor::{DeviceName, Result, err};

pub(crate) use schedule::lateness;

use self::callees::{Structure, structure};
use self::plan::{Plan, Planner};
use self::trace::Importer;

/// A function that is ready to be imported, for any types of argument.
pub struct Source {
    library: Arc<Library>,
    /// The first is the entry's.
    plans: Vec<Plan>,
    /// A node that declares each variable, by the variable's name.
    variables: BTreeMap<String, Node>,
    is_spread: bool,
    /// Whether a node asks for the gradient that `tf.gradients` would give.
    adds_gradient: bool,
}

impl Source {
    /// Prunes `main` and the functions that it reaches, and refuses them if an op that is left
    /// cannot run.
    pub fn new(main: Arc<Function>, library: Arc<Library>) -> Result<Self> {
        let mut planner = Planner::new(&library, false);
        planner.plan(main.clone(), None, true)?;
        if planner.differentiates && (planner.meets_override || !library.gradients.is_empty()) {
            planner = Planner::new(&library, true);
            planner.plan(main, None, true)?;
        }
        let Planner { mut plans, finished, unsupported, adds_gradient, .. } = planner;
        if let Some(node) = unsupported.values().next() {
            let ops: Vec<_> =
                unsupported.iter().map(|(op, node)| format!("{op} ('{node}')")).collect();
            let subject = if ops.len() == 1 { "this op is" } else { "these ops are" };
            return Err(err!(NotFound, "{subject} not supported: {}", ops.join(", ")).at(node));
        }
        calls::choose_outlined(&mut plans, &finished);
        let variables = variables::declared(&plans, &library)?;
        Ok(Self { library, plans, variables, is_spread: false, adds_gradient })
    }

    /// Says whether the variables are spread over several processes. If so, no import looks at
    /// their contents, so that each process gets the same program.
    #[must_use]
    pub fn spread(self, is_spread: bool) -> Self {
        Self { is_spread, ..self }
    }

    /// Refuses a node that may run and whose device's name is malformed.
    pub fn check_devices(&self) -> Result<()> {
        let mut last = "";
        for node in self.plans.iter().flat_map(Plan::nodes) {
            if !node.device.is_empty() && node.device != std::mem::replace(&mut last, &node.device)
            {
                node.device.parse::<DeviceName>().map_err(|error| error.at(&node.name))?;
            }
        }
        Ok(())
    }

    pub fn main(&self) -> &Function {
        &self.plans[0].function
    }

    /// Why each part that does not run as native code does not.
    pub fn fallbacks(&self) -> Vec<Miss> {
        let miss = |node: &Node| {
            let reason = match structure(node, &self.library)? {
                Structure::Dataflow => crate::dataflow::reason(node)?,
                Structure::Dataset => Reason::DatasetFunction,
                _ => return None,
            };
            Some(reason.at(&Origin::new(&node.name, "", &Origin::default())))
        };
        self.plans.iter().flat_map(Plan::nodes).filter_map(miss).collect()
    }

    /// The program for arguments of these types, in which every variable is a parameter.
    pub fn import(&self, args: &[Type], resources: &Resources) -> Result<Imported> {
        self.import_with(args, resources, "", BTreeSet::new())
    }

    /// Like [`import`](Self::import), but variables that are only read, and have seldom changed,
    /// become constants.
    pub fn specialize(&self, args: &[Type], resources: &Resources) -> Result<Imported> {
        self.import_with(args, resources, "", variables::freezable(self))
    }

    /// Imports again for as long as the program breaks what was assumed of its variables. Each
    /// round gives up an assumption, and from the third on no variable is a constant.
    pub(crate) fn import_with(
        &self,
        args: &[Type],
        resources: &Resources,
        scope: &str,
        mut frozen: BTreeSet<String>,
    ) -> Result<Imported> {
        let mut first = true;
        loop {
            let mut importer = Importer::new(self, resources, scope);
            let imported = importer.program(args, &frozen);
            if !importer.variables.revise(&mut frozen) {
                return imported;
            }
            if !std::mem::take(&mut first) {
                frozen.clear();
            }
        }
    }
}
