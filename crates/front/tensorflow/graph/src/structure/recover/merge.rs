//! Merges: a decision tree over the predicates of the inputs' scopes picks a live input. If some
//! path finds none, whether the Merge is live becomes a predicate of its own.

use anabranch_tensor::{Result, Tensor};

use super::{Edges, Image, Outcome, Outputs, Recovery, Value};
use crate::structure::descend;
use crate::structure::program::{Kind, typed, undefined};
use crate::structure::scopes::{Liveness, ScopeId, Selector};
use crate::{Attr, DataType, Node, NodeId, Port};

/// How many more leaves than inputs a decision tree may have.
const SPARE_LEAVES: usize = 1024;

pub(super) enum Decision {
    /// The position of a live input, if there is one.
    Leaf(Option<usize>, ScopeId),
    Split(Selector, ScopeId, Vec<Decision>),
}

impl Decision {
    fn leaves(&self, found: &mut Vec<(Option<usize>, ScopeId)>) {
        match self {
            Self::Leaf(input, scope) => found.push((*input, *scope)),
            Self::Split(_, _, arms) => arms.iter().for_each(|arm| arm.leaves(found)),
        }
    }
}

/// What a leaf gives: a tensor that exists, or a node to add.
pub(super) enum Leaf {
    Port(Port),
    Node(Box<Node>),
}

impl From<Node> for Leaf {
    fn from(node: Node) -> Self {
        Self::Node(node.into())
    }
}

impl Recovery<'_, '_> {
    pub(super) fn merge(&mut self, id: NodeId) -> Outcome<Option<Image>> {
        let node = &self.graph[id];
        let mut values: Vec<_> = node.inputs.iter().map(|&port| self.value(port)).collect();
        for value in values.iter_mut().flatten() {
            let edges = Edges { inputs: vec![value.port], controls: vec![], scope: value.scope };
            value.port = self.alias(node, edges)?.port();
        }
        let Some(first) = values.iter().flatten().next() else { return Ok(None) };
        let ty = self.program.type_of(first.port)?;
        let base = self.shared_scope(&values)?;
        let decision = self.decide(id, base, &values)?;
        let mut leaves = vec![];
        decision.leaves(&mut leaves);
        let winners: Vec<_> =
            leaves.iter().filter_map(|&(input, scope)| Some((input?, scope))).collect();
        let live = if winners.len() < leaves.len() {
            self.union(node, base, &values, &decision)?
        } else {
            Some(base)
        };
        let Some(scope) = live else { return Ok(None) };

        let port = self.choose(node, &decision, ty, &|input| match input
            .and_then(|input| values[input])
        {
            Some(value) => Leaf::Port(value.port),
            None => undefined(&format!("{}/unused", node.name), ty).into(),
        });
        // A Merge is not dead for having a dead control input. Inputs that lose must still run.
        let mut controls = self.waits(node);
        winners.iter().for_each(|&(input, _)| values[input] = None);
        controls.extend(values.iter().flatten().map(|value| value.port.node));
        let is_pinned = self.request.pins.get(&id).is_some_and(|outputs| outputs.contains(&1));
        if !self.index_is_used[id.index()] && !is_pinned {
            return Ok(Some(self.relay(
                node,
                &node.name,
                Edges { inputs: vec![port], controls, scope },
            )?));
        }
        let index = self.choose(node, &decision, DataType::I32, &|input| {
            Node::constant(
                format!("{}/index", node.name),
                Tensor::scalar(input.unwrap_or(0) as i32),
            )
            .into()
        });
        let both = Node::new(&node.name, "IdentityN", [port, index])
            .with("T", Attr::list([ty.base(), DataType::I32]));
        let mut image = self.add(Node { controls, device: node.device.clone(), ..both }, scope);
        self.winners.insert(image.waits[0].out(1), winners);
        if ty.is_ref() {
            let outputs = [port, image.waits[0].out(1)].map(|port| Some(Value { port, scope }));
            image.outputs = Outputs::Each(outputs.into());
        }
        Ok(Some(image))
    }

    /// The conjunction of the tests that every input has passed.
    fn shared_scope(&mut self, values: &[Option<Value>]) -> Result<ScopeId> {
        let scopes = &mut self.program.scopes;
        let live: Vec<_> = values.iter().flatten().map(|value| value.scope).collect();
        let mut shared = live.iter().fold(live[0], |a, &b| scopes.common(a, b));
        for (selector, arm) in scopes.tests_below(shared, live[0]) {
            if live.iter().all(|&scope| scopes.decided(scope, selector) == Some(arm)) {
                shared = scopes.and_test(shared, (selector, arm))?.unwrap_or(shared);
            }
        }
        Ok(shared)
    }

    /// The tree that finds a live one of `values` in `scope`.
    pub(super) fn decide(
        &mut self,
        id: NodeId,
        scope: ScopeId,
        values: &[Option<Value>],
    ) -> Outcome<Decision> {
        let live =
            values.iter().enumerate().filter_map(|(input, value)| Some((input, (*value)?.scope)));
        self.split(id, scope, &live.collect::<Vec<_>>(), &mut (values.len() + SPARE_LEAVES))
    }

    fn split(
        &mut self,
        id: NodeId,
        scope: ScopeId,
        inputs: &[(usize, ScopeId)],
        budget: &mut usize,
    ) -> Outcome<Decision> {
        let (mut possible, mut next, mut found) = (vec![], None, None);
        for &(input, goal) in inputs {
            let Some(open) = self.program.scopes.open_tests(scope, goal) else { continue };
            possible.push((input, goal));
            next = next.or(open.first().map(|test| test.0));
            found = found.or(open.is_empty().then_some(input));
        }
        let (Some(selector), None) = (next, found) else {
            let Some(left) = budget.checked_sub(1) else {
                return self.unstructured(id, "its inputs depend on too many unrelated predicates");
            };
            *budget = left;
            return Ok(Decision::Leaf(found, scope));
        };
        let mut arms = Vec::with_capacity(selector.arms);
        for arm in 0..selector.arms {
            let inner = self.program.scopes.and_test(scope, (selector, arm))?.unwrap_or(scope);
            arms.push(descend(|| self.split(id, inner, &possible, budget))?);
        }
        Ok(Decision::Split(selector, scope, arms))
    }

    /// The value that a decision picks.
    pub(super) fn choose(
        &mut self,
        like: &Node,
        decision: &Decision,
        ty: DataType,
        leaf: &dyn Fn(Option<usize>) -> Leaf,
    ) -> Port {
        let (node, kind, scope) = match decision {
            Decision::Leaf(input, scope) => match leaf(*input) {
                Leaf::Port(port) => return port,
                Leaf::Node(node) => (*node, Kind::Op, *scope),
            },
            Decision::Split(selector, scope, arms) => {
                let inputs: Vec<_> =
                    arms.iter().map(|arm| descend(|| self.choose(like, arm, ty, leaf))).collect();
                // A handle that every arm passes on is best seen to be the same handle.
                if is_handle(ty) && inputs.iter().all(|&port| port == inputs[0]) {
                    return inputs[0];
                }
                (typed(&like.name, "", inputs, ty), Kind::Choice(*selector), *scope)
            }
        };
        self.program.add(Node { device: like.device.clone(), ..node }, kind, scope).out(0)
    }

    /// The scope in which at least one of `values` is live.
    fn union(
        &mut self,
        like: &Node,
        base: ScopeId,
        values: &[Option<Value>],
        decision: &Decision,
    ) -> Result<Liveness> {
        let mut key: Vec<_> = values.iter().flatten().map(|value| value.scope).collect();
        key.sort_unstable();
        if let Some(&known) = self.unions.get(&key) {
            return Ok(known);
        }
        let selector = Selector::boolean(self.choose(like, decision, DataType::BOOL, &|input| {
            Node::constant(format!("{}/is_live", like.name), Tensor::scalar(input.is_some())).into()
        }));
        self.program.switches.insert(selector, (like.name.clone(), like.device.clone()));
        let live = self.program.scopes.and_test(base, (selector, 1))?;
        self.unions.insert(key, live);
        Ok(live)
    }
}

pub(super) fn is_handle(ty: DataType) -> bool {
    ty.is_ref() || ty == DataType::RESOURCE
}
