//! What must be visible at the top level: results, kept names, and the tensors of a gradient.

use std::ops::Range;

use anabranch_tensor::{Result, ensure};

use super::merge::Leaf;
use super::{Edges, Image, Outcome, Outputs, Recovery, Value};
use crate::structure::program::{Kind, Program, typed, undefined};
use crate::structure::scopes::ScopeId;
use crate::{Attr, DataType, Function, Node, NodeId, Port};

/// The positions of the `xs` among the inputs of an `_AnabranchGradient`.
pub(super) fn xs_of(node: &Node) -> Result<Range<usize>> {
    let (ys, xs) = (node.get::<&[Attr]>("Tys")?.len(), node.get::<&[Attr]>("Txs")?.len());
    ensure!(ys + xs <= node.inputs.len(), "'{}' has too few inputs", node.name);
    Ok(ys..ys + xs)
}

impl<'l> Recovery<'_, 'l> {
    /// Gives the program the ends of `function`, and the kept names.
    pub fn finish(mut self, function: &Function) -> Outcome<Program<'l>> {
        self.program.args = function.args.iter().flat_map(|&arg| self.waits_for(arg)).collect();
        self.program.pins = self.program.args.clone();
        self.program.control_results =
            function.control_results.iter().flat_map(|&id| self.waits_for(id)).collect();
        for &port in &function.results {
            self.frames.check_outside(self.graph, port.node, "return")?;
            let result = self.require(port)?;
            self.program.results.push(result);
        }
        for (&id, outputs) in &self.request.pins {
            let pin = self.pin(id, outputs)?;
            self.program.pins.push(pin);
        }
        Ok(self.program)
    }

    fn waits_for(&self, id: NodeId) -> Vec<NodeId> {
        self.images[id.index()].as_ref().map_or(vec![], |image| image.waits.clone())
    }

    /// A tensor's value at the top level, which is an error to compute when the tensor is dead.
    fn require(&mut self, port: Port) -> Outcome<Port> {
        let (node, value) = (&self.graph[port.node], self.value(port));
        let (ty, lifted) = match value {
            Some(Value { port, scope: ScopeId::ROOT }) => return Ok(port),
            Some(value) => {
                (self.program.type_of(value.port)?.base(), Some(self.lift(node, value)?.port))
            }
            None => (
                self.graph
                    .port_type(port, self.program.library)
                    .map_or(DataType::F32, DataType::base),
                None,
            ),
        };
        let message = format!(
            "'{}' has no value: it is in a branch that was not taken",
            self.graph.port_name(port)
        );
        let dead =
            typed(&format!("{}/dead", node.name), "_DeadTensor", [], ty).with("message", message);
        let decision = self.decide(port.node, ScopeId::ROOT, &[value])?;
        Ok(self.choose(node, &decision, ty, &|input| {
            input.and(lifted).map_or_else(|| dead.clone().into(), Leaf::Port)
        }))
    }

    /// The same value, by way of a node at the top level, where it is undefined if it is dead.
    fn lift(&mut self, like: &Node, value: Value) -> Result<Value> {
        let edges = Edges { inputs: vec![value.port], controls: vec![], scope: ScopeId::ROOT };
        let reader = Node { device: like.device.clone(), ..Node::default() };
        Ok(Value {
            port: self.relay(&reader, &format!("{}/value", like.name), edges)?.port(),
            ..value
        })
    }

    /// A node at the top level that has a kept node's name and gives these outputs of it.
    fn pin(&mut self, id: NodeId, outputs: &[usize]) -> Outcome<NodeId> {
        let node = &self.graph[id];
        if let Some(Image { scope: ScopeId::ROOT, waits, .. }) = &self.images[id.index()]
            && let [image] = waits[..]
            && self.program[image].node.name == node.name
        {
            return Ok(image);
        }
        let scope = |index| self.value(id.out(index)).map(|value| value.scope);
        if outputs.iter().any(|&index| scope(index) != scope(outputs[0])) {
            return self.unstructured(id, "its kept outputs are in different branches");
        }
        let mut pin = Node { device: node.device.clone(), ..Node::new(&node.name, "NoOp", []) };
        let Some(&last) = outputs.iter().max() else {
            return Ok(self.program.add(
                Node { controls: self.waits_for(id), ..pin },
                Kind::Op,
                ScopeId::ROOT,
            ));
        };
        let count = self.program.library.signature(&node.op).map(|op| op.output_count(&node.attrs));
        if count.transpose()?.is_some_and(|count| last >= count) {
            return Err(anabranch_tensor::err!("it has no output {last} to keep")
                .at(&node.name)
                .into());
        }
        pin.inputs = vec![self.require(id.out(last))?; last + 1];
        for &index in outputs.iter().filter(|&&index| index != last) {
            pin.inputs[index] = self.require(id.out(index))?;
        }
        let types: Result<Vec<_>> =
            pin.inputs.iter().map(|&port| Ok(self.program.type_of(port)?.base())).collect();
        let mut pin = Node { op: "IdentityN".into(), ..pin }.with("T", Attr::list(types?));
        pin.mark_fetch_only();
        Ok(self.program.add(pin, Kind::Op, ScopeId::ROOT))
    }

    /// Routes every use of a tensor that a gradient is taken by through a node at the top level.
    pub(super) fn expose_to_gradients(&mut self, id: NodeId) -> Result<()> {
        let (node, Some(indices)) = (&self.graph[id], self.differentiated.get(&id).cloned()) else {
            return Ok(());
        };
        let count = self.program.library.signature(&node.op).map(|op| op.output_count(&node.attrs));
        let mut values: Vec<_> =
            (0..count.transpose()?.unwrap_or(0)).map(|index| self.value(id.out(index))).collect();
        for (_, slot) in values.iter_mut().enumerate().filter(|(index, _)| indices.contains(index))
        {
            if let Some(value) =
                slot.filter(|value| value.scope != ScopeId::ROOT || node.is_switch())
            {
                *slot = Some(self.lift(node, value)?);
            }
        }
        if let (Some(image), false) = (&mut self.images[id.index()], values.is_empty()) {
            image.outputs = Outputs::Each(values);
        }
        Ok(())
    }

    /// A gradient is computed at the top level, and is live where its `ys` and its `x` are.
    pub(super) fn gradient(&mut self, node: &Node) -> Result<Option<Image>> {
        let xs = xs_of(node)?;
        let others = [&node.inputs[..xs.start], &node.inputs[xs.end..]].concat();
        let Some(mut edges) = self.edges(&Node { inputs: others, ..node.clone() })? else {
            return Ok(None);
        };
        let mut scopes = vec![];
        for (position, ty) in xs.zip(node.get::<Vec<DataType>>("Txs")?) {
            let value = self.value(node.inputs[position]);
            scopes
                .push(self.program.scopes.and(Some(edges.scope), value.map(|value| value.scope))?);
            let port = match value {
                Some(value) => value.port,
                None => self.add(undefined(&format!("{}/unused", node.name), ty), self.base).port(),
            };
            edges.inputs.insert(position, port);
        }
        let image = self.add(
            Node { inputs: edges.inputs, controls: edges.controls, ..node.clone() },
            self.base,
        );
        let output = |(index, scope): (usize, Option<_>)| {
            Some(Value { port: image.waits[0].out(index), scope: scope? })
        };
        Ok(Some(Image {
            outputs: Outputs::Each(scopes.into_iter().enumerate().map(output).collect()),
            ..image
        }))
    }
}
