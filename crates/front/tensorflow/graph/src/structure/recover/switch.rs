//! Switches: which predicate each one really tests, and the scopes of its outputs.

use anabranch_tensor::{Result, ensure};

use super::{Edges, Image, Outputs, Recovery, Value};
use crate::structure::scopes::{ScopeId, Selector};
use crate::{DataType, Node, NodeId, Port};

/// A Case with more arms than this is a corrupt file.
const MAX_ARMS: usize = 1 << 16;

/// The tensor that another is a copy, or the negation, of.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    port: Port,
    is_negated: bool,
    /// Whether a node on the way has control inputs, which a Switch must still wait for.
    has_waited: bool,
}

impl Recovery<'_, '_> {
    pub(super) fn switch(&mut self, node: &Node, mut edges: Edges) -> Result<Image> {
        let (predicate, scope) = (edges.inputs[1], edges.scope);
        let is_index = node.op == "_SwitchN";
        let arms = if is_index { node.get("num_outs")? } else { 2 };
        ensure!((1..=MAX_ARMS).contains(&arms), "a switch cannot have {arms} outputs");
        let mut origin = self.origin(predicate);
        if self.program.is_ref(origin.port) {
            origin.port = self.read_predicate(node, &edges)?;
        }
        let selector = Selector { value: origin.port, arms, is_index };
        let known = self.known_arm(origin, arms);
        let winners = self.compared_winners(origin.port);
        if origin.has_waited
            || winners.is_some()
            || (known.is_some() && !self.program[origin.port.node].node.controls.is_empty())
        {
            edges.controls.push(predicate.node);
        }
        self.program
            .switches
            .entry(selector)
            .or_insert_with(|| (node.name.clone(), node.device.clone()));
        let mut image = self.alias(node, edges)?;
        image.waits.extend(known.is_none().then_some(predicate.node));
        let mut outputs = Vec::with_capacity(arms);
        for output in 0..arms {
            let arm = output ^ usize::from(origin.is_negated);
            let live = match (known, winners.as_ref().map(|winners| &winners[arm][..])) {
                (Some(known), _) => (known == arm).then_some(scope),
                (_, Some(&[])) => None,
                (_, Some(&[winner])) => self.program.scopes.and(Some(scope), Some(winner))?,
                _ => self.program.scopes.and_test(scope, (selector, arm))?,
            };
            outputs.push(live.map(|scope| Value { port: image.port(), scope }));
        }
        Ok(Image { outputs: Outputs::Each(outputs), ..image })
    }

    /// If a predicate compares a Merge's value_index with a constant, as the gradient of a Merge
    /// does: the scopes in which it is false, and those in which it is true.
    fn compared_winners(&self, predicate: Port) -> Option<[Vec<ScopeId>; 2]> {
        let node = &self.program[predicate.node].node;
        let ("Equal", &[index, other]) = (&*node.op, &node.inputs[..]) else { return None };
        let winners = self.winners.get(&self.origin(index).port)?;
        let other =
            self.program.constant(other).filter(|value| value.rank() == 0)?.item::<i32>().ok()?;
        let mut sides = [vec![], vec![]];
        winners
            .iter()
            .for_each(|&(input, scope)| sides[usize::from(input as i32 == other)].push(scope));
        Some(sides)
    }

    /// A variable may change between two Switches on it, so each takes its own copy.
    fn read_predicate(&mut self, node: &Node, edges: &Edges) -> Result<Port> {
        let edges =
            Edges { inputs: vec![edges.inputs[1]], controls: edges.controls.clone(), ..*edges };
        let like = Node { device: node.device.clone(), ..Node::default() };
        Ok(self.relay(&like, &format!("{}/predicate", node.name), edges)?.port())
    }

    fn origin(&self, port: Port) -> Origin {
        let itself = Origin { port, is_negated: false, has_waited: false };
        self.origins.get(&port).copied().unwrap_or(itself)
    }

    fn known_arm(&self, origin: Origin, arms: usize) -> Option<usize> {
        let value = self.program.constant(origin.port).filter(|v| v.rank() == 0)?;
        let index = value.item::<bool>().map(i32::from).or_else(|_| value.item::<i32>()).ok()?;
        Some(usize::try_from(index).map_or(arms - 1, |index| index.min(arms - 1)))
    }

    /// Records where the value of a node that was just translated comes from.
    pub(super) fn note_origin(&mut self, id: NodeId) {
        let Some(Image { scope, waits, .. }) = &self.images[id.index()] else { return };
        let &[image] = &waits[..] else { return };
        let (node, port) = (&self.program[image].node, image.out(0));
        if *scope == ScopeId::ROOT
            && self.request.feedable.contains(&id)
            && node.name == self.graph[id].name
        {
            self.program.feedable.insert(image);
        } else if let ("Identity" | "LogicalNot", &[input]) = (&*node.op, &node.inputs[..])
            && !self.program.feedable.contains(&image)
            && matches!(self.program.type_of(input), Ok(DataType::BOOL | DataType::I32))
        {
            let mut origin = self.origin(input);
            origin.is_negated ^= node.op == "LogicalNot";
            origin.has_waited |= !node.controls.is_empty();
            self.origins.insert(port, origin);
        }
    }
}
