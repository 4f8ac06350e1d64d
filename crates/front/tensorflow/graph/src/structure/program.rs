//! The form between dataflow and functions: nodes with no dead tensors, which use each other's
//! values freely across scopes. Scheduling then gives each node a place in a tree of regions.

use std::ops::{Index, IndexMut};

use anabranch_tensor::{Result, Tensor, err};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::{ScopeId, Scopes, Selector};
use crate::{DataType, Function, Library, Node, NodeId, Port};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RegionId(pub usize);

impl RegionId {
    pub const ROOT: Self = Self(0);
}

/// The top level, an arm of a branch, or a loop's test or body.
pub(super) struct Region {
    /// The branch or loop that this is a part of.
    pub owner: Option<NodeId>,
    pub depth: usize,
    /// Ops, branches and loops, in the order that they run.
    pub steps: Vec<NodeId>,
}

pub(super) enum Kind {
    Op,
    /// Before scheduling: the input of the arm that the selector picks.
    Choice(Selector),
    /// After scheduling: a result of this branch, with an input from each arm.
    Phi(NodeId),
    /// The input is the selector's value.
    Branch(Branch),
    /// The input is the test's result.
    Loop(Loop),
    /// A variable of this loop. Its inputs are the first value and the next, and its output the last.
    Carry(NodeId),
    /// This carry's value during a trip.
    Param(NodeId),
    /// Left over from a loop that turned out to have no structured form, or unused.
    Discarded,
}

pub(super) struct Branch {
    pub is_index: bool,
    pub arms: Vec<RegionId>,
    pub phis: Vec<NodeId>,
}

/// Each pair is for the test, then the body.
pub(super) struct Loop {
    pub scopes: [ScopeId; 2],
    pub regions: [RegionId; 2],
    pub carries: Vec<Carry>,
}

#[derive(Clone, Copy)]
pub(super) struct Carry {
    pub node: NodeId,
    pub params: [NodeId; 2],
}

/// When a node may be dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// Never: it may fail or have an effect.
    Always,
    /// If no edge comes from it.
    IfUsed,
    /// If no data edge comes from it.
    IfRead,
}

pub(super) struct Item {
    pub node: Node,
    pub kind: Kind,
    pub need: Need,
    pub scope: ScopeId,
    pub region: RegionId,
    /// Nodes that scheduling must put first, though no edge says so.
    pub after: Vec<NodeId>,
}

pub(super) struct Program<'a> {
    pub library: &'a Library,
    pub items: Vec<Item>,
    pub scopes: Scopes,
    pub regions: Vec<Region>,
    /// The types of unknown ops' outputs.
    pub inferred_types: FxHashMap<Port, DataType>,
    /// The name and device of the first Switch on each selector.
    pub switches: FxHashMap<Selector, (String, String)>,
    /// The bodies of the `_Dataflow` nodes.
    pub unstructured: FxHashMap<NodeId, Function>,
    pub args: Vec<NodeId>,
    pub results: Vec<Port>,
    pub control_results: Vec<NodeId>,
    /// Nodes at the top level that keep their names.
    pub pins: Vec<NodeId>,
    /// Nodes that may be fed, so whose values are not what the graph says.
    pub feedable: FxHashSet<NodeId>,
}

impl<'a> Program<'a> {
    pub fn new(library: &'a Library) -> Self {
        Self {
            library,
            items: vec![],
            scopes: Scopes::new(),
            regions: vec![Region { owner: None, depth: 0, steps: vec![] }],
            inferred_types: FxHashMap::default(),
            switches: FxHashMap::default(),
            unstructured: FxHashMap::default(),
            args: vec![],
            results: vec![],
            control_results: vec![],
            pins: vec![],
            feedable: FxHashSet::default(),
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.items.len()).map(NodeId::new)
    }

    /// Adds a node, before scheduling.
    pub fn add(&mut self, node: Node, kind: Kind, scope: ScopeId) -> NodeId {
        // A predecessor already waits for the predicates of the scopes that it shares with this node.
        let shared = node.predecessors().map(|id| self.scopes.common(scope, self[id].scope));
        let shared =
            shared.chain([self.scopes.frame(scope)]).max_by_key(|&id| self.scopes.depth(id));
        let tests = self.scopes.tests_below(shared.unwrap_or(scope), scope);
        let mut after: Vec<_> = tests.iter().map(|test| test.0.value.node).collect();
        if let Kind::Choice(selector) = kind {
            after.push(selector.value.node);
        }
        let id = self.add_to(node, kind, RegionId::ROOT);
        (self[id].scope, self[id].after) = (scope, after);
        id
    }

    /// Adds a node of a region, without making it one of the region's steps.
    pub fn add_to(&mut self, node: Node, kind: Kind, region: RegionId) -> NodeId {
        let need = match kind {
            Kind::Op if !is_plumbing(&node.op) => Need::Always,
            Kind::Loop(_) => Need::Always,
            _ => Need::IfUsed,
        };
        self.items.push(Item { node, kind, need, scope: ScopeId::ROOT, region, after: vec![] });
        NodeId::new(self.items.len() - 1)
    }

    /// Adds an op at the end of a region.
    pub fn append(&mut self, node: Node, region: RegionId) -> NodeId {
        let id = self.add_to(node, Kind::Op, region);
        self.regions[region.0].steps.push(id);
        id
    }

    pub fn add_region(&mut self, owner: NodeId) -> RegionId {
        let depth = self.regions[self[owner].region.0].depth + 1;
        self.regions.push(Region { owner: Some(owner), depth, steps: vec![] });
        RegionId(self.regions.len() - 1)
    }

    /// Adds a branch with empty arms, without making it one of the region's steps.
    pub fn add_branch(&mut self, node: Node, selector: Selector, region: RegionId) -> NodeId {
        let id =
            self.add_to(Node { inputs: vec![selector.value], ..node }, Kind::Discarded, region);
        let arms = (0..selector.arms).map(|_| self.add_region(id)).collect();
        self[id].kind = Kind::Branch(Branch { is_index: selector.is_index, arms, phis: vec![] });
        id
    }

    /// Adds a result to a branch. An arm with no value gives an undefined one.
    pub fn add_phi(&mut self, branch: NodeId, values: &[Option<Port>], ty: DataType) -> Port {
        let name = format!("{}/unused", self[branch].node.name);
        let inputs: Vec<_> = (self.parts(branch).to_vec().into_iter().zip(values))
            .map(|(arm, value)| {
                value.unwrap_or_else(|| self.append(undefined(&name, ty), arm).out(0))
            })
            .collect();
        let phi = self.add_to(typed("", "", inputs, ty), Kind::Phi(branch), self[branch].region);
        self.adopt_phi(branch, phi);
        phi.out(0)
    }

    pub fn adopt_phi(&mut self, branch: NodeId, phi: NodeId) {
        (self[phi].kind, self[phi].region) = (Kind::Phi(branch), self[branch].region);
        if let Kind::Branch(branch) = &mut self[branch].kind {
            branch.phis.push(phi);
        }
    }

    /// Adds a variable to a loop. Its next value is still to be pushed on the carry's inputs.
    pub fn add_carry(&mut self, owner: NodeId, name: &str, first: Port, ty: DataType) -> Carry {
        let Kind::Loop(Loop { scopes, regions, .. }) = self[owner].kind else {
            unreachable!("only loops carry")
        };
        let node =
            self.add_to(typed(name, "", [first], ty), Kind::Carry(owner), self[owner].region);
        let params = [0, 1].map(|part| {
            let param = self.add_to(typed(name, "", [], ty), Kind::Param(node), regions[part]);
            self[param].scope = scopes[part];
            param
        });
        self[node].scope = self[owner].scope;
        self[owner].after.push(first.node);
        if let Kind::Loop(owner) = &mut self[owner].kind {
            owner.carries.push(Carry { node, params });
        }
        Carry { node, params }
    }

    /// The regions of a branch or loop.
    pub fn parts(&self, id: NodeId) -> &[RegionId] {
        match &self[id].kind {
            Kind::Branch(branch) => &branch.arms,
            Kind::Loop(looped) => &looped.regions,
            _ => &[],
        }
    }

    /// The step that computes a node.
    pub fn step_of(&self, id: NodeId) -> NodeId {
        if let Kind::Phi(owner) | Kind::Carry(owner) = self[id].kind { owner } else { id }
    }

    /// The region in which a node's input number `position` is read.
    pub fn reader(&self, id: NodeId, position: usize) -> RegionId {
        match self[id].kind {
            Kind::Phi(branch) => self.parts(branch)[position],
            Kind::Carry(owner) if position == 1 => self.parts(owner)[1],
            Kind::Loop(_) => self.parts(id)[0],
            _ => self[id].region,
        }
    }

    /// The branches and loops that hold `region` and are inside `ancestor`, innermost first.
    pub fn owners(&self, region: RegionId, ancestor: RegionId) -> impl Iterator<Item = NodeId> {
        let owner = move |id: RegionId| self.regions[id.0].owner.filter(|_| id != ancestor);
        std::iter::successors(owner(region), move |&id| owner(self[id].region))
    }

    /// The step of `ancestor` that is or holds this node.
    pub fn step_in(&self, id: NodeId, ancestor: RegionId) -> NodeId {
        self.owners(self[id].region, ancestor).last().unwrap_or(self.step_of(id))
    }

    /// The innermost region that holds both.
    pub fn common_region(&self, mut a: RegionId, mut b: RegionId) -> RegionId {
        while a != b {
            let deeper =
                if self.regions[a.0].depth > self.regions[b.0].depth { &mut a } else { &mut b };
            *deeper = self.regions[deeper.0].owner.map_or(RegionId::ROOT, |id| self[id].region);
        }
        a
    }

    pub fn type_of(&self, port: Port) -> Result<DataType> {
        let Item { node, kind, .. } = &self[port.node];
        match (kind, self.library.signature(&node.op)) {
            (Kind::Op, Some(op)) => op.output_type(port.index, &node.attrs),
            (Kind::Op, None) => self.inferred_types.get(&port).copied().ok_or_else(|| {
                err!(
                    NotFound,
                    "nothing gives the type of output {} of the unknown op {}",
                    port.index,
                    node.op
                )
            }),
            _ => node.get("T"),
        }
        .map_err(|error| error.at(&node.name))
    }

    pub fn is_ref(&self, port: Port) -> bool {
        self.type_of(port).is_ok_and(DataType::is_ref)
    }

    /// The value that a chain of Identities starts from.
    pub fn source(&self, port: Port) -> Port {
        let input = |port: &Port| {
            let node = &self[port.node].node;
            node.inputs.first().copied().filter(|&input| {
                node.op == "Identity" && !self.is_ref(input) && !self.feedable.contains(&port.node)
            })
        };
        std::iter::successors(Some(port), input).last().unwrap_or(port)
    }

    /// The value of an `int32` Const, or of a copy of one.
    pub fn integer(&self, port: Port) -> Option<i32> {
        self.constant(self.source(port))?.item().ok()
    }

    /// The value of a small Const.
    pub fn constant(&self, port: Port) -> Option<Tensor> {
        const SMALL: usize = 1 << 16;
        let node = Some(&self[port.node].node)
            .filter(|node| node.op == "Const" && !self.feedable.contains(&port.node))?;
        let value: &crate::TensorAttr = node.get("value").ok()?;
        (value.shape().element_count()? <= SMALL).then(|| value.to_tensor().ok())?
    }
}

/// Whether an op can neither fail nor have an effect.
fn is_plumbing(op: &str) -> bool {
    matches!(op, "Identity" | "IdentityN" | "RefIdentity" | "Const" | "NoOp" | "_Undefined")
}

/// A node whose only attr is `T`.
pub(super) fn typed(name: &str, op: &str, inputs: impl Into<Vec<Port>>, ty: DataType) -> Node {
    Node::new(name, op, inputs).with("T", ty)
}

pub(super) fn undefined(name: &str, ty: DataType) -> Node {
    typed(name, "_Undefined", [], ty)
}

impl Index<NodeId> for Program<'_> {
    type Output = Item;

    fn index(&self, id: NodeId) -> &Item {
        &self.items[id.index()]
    }
}

impl IndexMut<NodeId> for Program<'_> {
    fn index_mut(&mut self, id: NodeId) -> &mut Item {
        &mut self.items[id.index()]
    }
}
