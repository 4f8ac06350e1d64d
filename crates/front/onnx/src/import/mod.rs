//! From a graph to a program.
//!
//! Graphs are traced with the types of their actual arguments, so shape arithmetic folds, and a
//! branch on a shape is never built. A subgraph sees outer names as a region sees outer values, and
//! functions are inlined. What is wrong with a node becomes a failure where it would have run.

mod control;
mod counters;
mod layout;
mod node;
mod scan;

use std::borrow::Cow;
use std::collections::BTreeMap;

use anabranch_front::Resources;
use anabranch_ir::{Builder, Origin, Prim, Program, Type, Value, Values, deeper};
use anabranch_tensor::{Result, bail, ensure, err};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::elements::Narrow;
use crate::graph::{Attr, Graph, Model, Node};
use crate::{gradients, ops};

pub use layout::{channels_first, channels_last, is_stored_channels_last};

/// A value with what its type does not say.
#[derive(Clone, Copy)]
pub struct Slot {
    pub value: Value,
    /// The format that its numbers are really in.
    pub narrow: Option<Narrow>,
    /// Whether it is an integer that is never negative, and so needs no wrapping as an index.
    pub is_counter: bool,
    /// Of a half float that arithmetic gave, the float32 that it was rounded from.
    pub unrounded: Option<Value>,
}

impl From<Value> for Slot {
    fn from(value: Value) -> Self {
        Self { value, narrow: None, is_counter: false, unrounded: None }
    }
}

/// The names that a node can see.
struct Scope<'s> {
    /// `None` is an optional input that the call of a function left out.
    slots: FxHashMap<&'s str, Option<Slot>>,
    outer: Option<&'s Scope<'s>>,
    /// Those of the call of the function that this is in.
    attrs: &'s BTreeMap<String, Attr>,
    origin: Origin,
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Option<Slot> {
        let mut chain = std::iter::successors(Some(self), |scope| scope.outer);
        *chain.find_map(|scope| scope.slots.get(name))?
    }
}

/// A node that holds graphs, with its inputs and the names around it.
#[derive(Clone, Copy)]
pub struct Holder<'s> {
    node: &'s Node,
    inputs: &'s [Option<Value>],
    scope: &'s Scope<'s>,
}

pub struct Importer<'m> {
    model: &'m Model,
    resources: &'m Resources,
    /// The types that each loop's carries settled on, by its body and the types that it started
    /// from. Finding them anew on each trace of an outer loop would take exponential time.
    settled: FxHashMap<(*const Graph, Vec<Type>), Vec<Type>>,
}

type Structure = fn(&mut Importer, &mut Builder, Holder) -> Result<Values>;

pub fn is_structure(node: &Node) -> bool {
    structure(node).is_some()
}

/// The translation of a node that is not a formula of its inputs.
fn structure(node: &Node) -> Option<Structure> {
    Some(match (&*node.domain, &*node.op) {
        ("", "If") => control::branch,
        ("", "Loop") => control::repeat,
        ("", "Scan") => scan::scan,
        ("", "SequenceMap") => scan::sequence_map,
        _ if gradients::is_request(node) => {
            |_, b, holder| gradients::derive(b, holder.node, &holder.inputs_from(0)?)
        }
        _ => return None,
    })
}

/// The program that takes the first inputs of `graph`, and gives its first `fetches` outputs.
pub fn program(
    model: &Model,
    graph: &Graph,
    args: &[Type],
    fetches: usize,
    resources: &Resources,
) -> Result<Program> {
    let mut importer = Importer { model, resources, settled: FxHashMap::default() };
    anabranch_interp::builder().program(args, fetches, |b, params| {
        let mut args = Vec::from_iter(params.iter().map(|&param| Some(param.into())));
        args.resize(graph.inputs.len(), Some(ops::sequences::absent(b)?.into()));
        let attrs = &BTreeMap::new();
        let scope =
            Scope { slots: FxHashMap::default(), outer: None, attrs, origin: Origin::default() };
        let results = plain(graph, importer.trace(b, graph, &args, scope)?)?;
        if results.len() > fetches {
            b.emit(Prim::Keep, &results[fetches..])?;
        }
        Ok(results[..fetches].into())
    })
}

/// The results of a graph, which cannot take a narrow format with them.
fn plain(graph: &Graph, results: Vec<Slot>) -> Result<Values> {
    let value = |(slot, output): (Slot, &crate::graph::Declared)| match slot.narrow {
        Some(Narrow { name, .. }) => {
            bail!(Unimplemented, "'{}' is {name}, which cannot leave its graph", output.name)
        }
        None => Ok(slot.value),
    };
    results.into_iter().zip(&graph.outputs).map(value).collect()
}

impl Importer<'_> {
    fn trace<'s>(
        &mut self,
        b: &mut Builder,
        graph: &'s Graph,
        args: &[Option<Slot>],
        mut scope: Scope<'s>,
    ) -> Result<Vec<Slot>> {
        let watched: FxHashSet<_> = graph.nodes.iter().flat_map(gradients::sources).collect();
        let bind =
            |b: &mut Builder, scope: &mut Scope<'s>, name: &'s str, mut slot: Option<Slot>| {
                if let Some(slot) = slot.as_mut().filter(|_| watched.contains(name)) {
                    (slot.value, slot.unrounded) = (b.prim(Prim::Watch, &[slot.value])?, None);
                }
                scope.slots.insert(name, slot);
                Ok::<_, anabranch_tensor::Error>(())
            };
        for (name, stored) in &graph.initializers {
            let narrow = stored.narrow.as_ref().map(|(format, _)| *format);
            let slot = Slot { narrow, ..b.constant(stored.tensor.clone()).into() };
            bind(b, &mut scope, name, Some(slot))?;
        }
        for (input, &arg) in graph.inputs.iter().zip(args) {
            bind(b, &mut scope, &input.name, arg)?;
        }
        let around = b.origin().clone();
        for node in &graph.nodes {
            let origin = Origin::new(node.label(), "", &scope.origin);
            b.set_origin(origin.clone());
            let results = self.node(b, &resolved(node, scope.attrs), &scope);
            b.set_origin(origin);
            let results = results.map_err(|error| b.run_time_error(error))?;
            for (position, name) in node.outputs.iter().enumerate().filter(|it| !it.1.is_empty()) {
                let missing = || b.run_time_error(err!("{} has no output {position}", node.op));
                let slot = *results.get(position).ok_or_else(missing)?;
                bind(b, &mut scope, name, Some(slot))?;
            }
        }
        b.set_origin(around);
        let result = |name: &str| scope.find(name).ok_or_else(|| err!("'{name}' has no value"));
        graph.outputs.iter().map(|output| result(&output.name)).collect()
    }

    fn node(&mut self, b: &mut Builder, node: &Node, scope: &Scope) -> Result<Vec<Slot>> {
        let inputs = Vec::from_iter(node.inputs.iter().map(|name| scope.find(name)));
        if let Some(function) = self.model.functions.get(&node.callee()) {
            let mut attrs = function.defaults.clone();
            attrs.extend(node.attrs.clone());
            let (slots, origin) = (FxHashMap::default(), b.origin().clone());
            let inner = Scope { slots, outer: None, attrs: &attrs, origin };
            return deeper(|| self.trace(b, &function.body, &inputs, inner));
        }
        let Some(translate) = structure(node) else {
            return node::translate(b, node, &inputs, self.resources);
        };
        if let Some(Narrow { name, .. }) = inputs.iter().find_map(|input| input.as_ref()?.narrow) {
            bail!(Unimplemented, "{} cannot take {name}", node.op);
        }
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.map(|slot| slot.value)));
        let results = translate(self, b, Holder { node, inputs: &inputs, scope })?;
        Ok(results.into_iter().map(Slot::from).collect())
    }

    /// Traces one of the graphs of `holder`, which must give `count` results.
    fn subgraph(
        &mut self,
        b: &mut Builder,
        holder: Holder,
        graph: &Graph,
        args: &[Slot],
        count: usize,
    ) -> Result<Values> {
        let (name, takes, gives) = (&graph.name, graph.inputs.len(), graph.outputs.len());
        let is_given =
            |input: &crate::graph::Declared| graph.initializers.contains_key(&input.name);
        let fits = graph.inputs.get(args.len()..).is_some_and(|rest| rest.iter().all(is_given));
        ensure!(fits, "graph '{name}' takes {takes} inputs, but is given {}", args.len());
        ensure!(gives == count, "graph '{name}' gives {gives} outputs, but {count} are needed");
        let (slots, outer, origin) = (FxHashMap::default(), Some(holder.scope), b.origin().clone());
        let scope = Scope { slots, outer, attrs: holder.scope.attrs, origin };
        let args = Vec::from_iter(args.iter().copied().map(Some));
        plain(graph, self.trace(b, graph, &args, scope)?)
    }
}

impl Holder<'_> {
    fn optional(&self, position: usize) -> Option<Value> {
        *self.inputs.get(position)?
    }

    fn inputs_from(&self, first: usize) -> Result<Values> {
        let given = |at| self.optional(at).ok_or_else(|| err!("input {at} is missing"));
        (first..self.inputs.len()).map(given).collect()
    }
}

/// The node with the attrs of its function's caller in place of references to them.
fn resolved<'n>(node: &'n Node, given: &BTreeMap<String, Attr>) -> Cow<'n, Node> {
    let mut result = Cow::Borrowed(node);
    for (name, attr) in &node.attrs {
        if let Attr::Reference(outer) = attr {
            let attrs = &mut result.to_mut().attrs;
            attrs.remove(name);
            attrs.extend(given.get(outer).map(|value| (name.clone(), value.clone())));
        }
    }
    result
}
