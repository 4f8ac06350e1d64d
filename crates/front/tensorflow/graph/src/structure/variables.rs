//! A function cannot take a reference, so the reference variables that a branch or loop touches
//! become resource variables. What passed on a reference passes on the handle, each user of the
//! value reads it for itself, and a node whose name must survive gives the value.

use anabranch_tensor::{Result, Shape, err};
use rustc_hash::FxHashMap;

use super::program::typed;
use super::{Place, Request, places};
use crate::aliases::is_variable;
use crate::{Attr, DataType, Function, Graph, Library, Node, NodeId, Port, op_signature};

/// The function with those variables converted, if it has any. Its nodes keep their ids.
pub(super) fn convert(
    function: &Function,
    library: &Library,
    request: &Request,
) -> Result<Option<Function>> {
    let source = &function.body;
    if !source.nodes().iter().any(is_variable) {
        return Ok(None);
    }
    let marked = crossing(source, library, &places(source, library, request)?);
    if !marked.contains(&true) {
        return Ok(None);
    }
    let may_reshape = source
        .iter()
        .any(|(id, node)| marked[id.index()] && node.get("validate_shape") == Ok(false));
    let mut converted = function.clone();
    let mut rewriter = Rewriter {
        source,
        library,
        marked,
        may_reshape,
        graph: &mut converted.body,
        handles: FxHashMap::default(),
    };
    for id in source.ids().filter(|id| rewriter.marked[id.index()]).collect::<Vec<_>>() {
        // A node that is not fetched can stand for the handle itself.
        let is_fetched =
            request.pins.contains_key(&id) || function.results.iter().any(|port| port.node == id);
        let handle = match is_fetched && rewriter.is_handle(id.out(0)) {
            true => {
                rewriter.graph.add_unique(Node::new(format!("{}/handle", source[id].name), "", []))
            }
            false => id,
        };
        rewriter.handles.insert(id, handle);
    }
    source.ids().try_for_each(|id| rewriter.rewrite(id))?;
    Ok(Some(converted))
}

/// Whether each input is one that the op takes by reference.
fn takes_refs(node: &Node, library: &Library) -> Vec<bool> {
    let types = library.signature(&node.op).and_then(|op| op.input_types(&node.attrs).ok());
    types.map_or(vec![false; node.inputs.len()], |types| {
        types.into_iter().map(DataType::is_ref).collect()
    })
}

/// Marks the variables that control flow touches, and the ops that take them by reference.
fn crossing(graph: &Graph, library: &Library, places: &[Place]) -> Vec<bool> {
    let (mut neighbours, mut seeds) = (vec![vec![]; graph.len()], vec![]);
    for (id, node) in graph.iter() {
        for (&port, by_ref) in node.inputs.iter().zip(takes_refs(node, library)) {
            if !graph.port_type(port, library).is_some_and(DataType::is_ref) {
                continue;
            }
            if by_ref {
                neighbours[id.index()].push(port.node);
                neighbours[port.node.index()].push(id);
            }
            if places[id.index()] != Place::Outside || node.is_merge() {
                seeds.push(port.node);
            }
        }
    }
    let (mut seen, mut marked) = (vec![false; graph.len()], vec![false; graph.len()]);
    for seed in seeds {
        let (mut group, mut pending) = (vec![], vec![seed]);
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut seen[id.index()], true) {
                group.push(id);
                pending.append(&mut neighbours[id.index()]);
            }
        }
        if group.iter().any(|&id| is_variable(&graph[id])) {
            group.iter().for_each(|id| marked[id.index()] = true);
        }
    }
    marked
}

struct Rewriter<'a> {
    source: &'a Graph,
    library: &'a Library,
    marked: Vec<bool>,
    /// Whether an assignment may give a variable a shape other than the one that it declares.
    may_reshape: bool,
    graph: &'a mut Graph,
    /// The node that gives the handle in place of each marked node's reference.
    handles: FxHashMap<NodeId, NodeId>,
}

impl Rewriter<'_> {
    fn is_handle(&self, port: Port) -> bool {
        self.marked[port.node.index()]
            && self.source.port_type(port, self.library).is_some_and(DataType::is_ref)
    }

    fn handle(&self, port: Port) -> Port {
        self.handles[&port.node].out(port.index)
    }

    fn rewrite(&mut self, id: NodeId) -> Result<()> {
        let node = &self.source[id];
        self.graph[id].controls =
            node.controls.iter().map(|&control| self.awaited(control)).collect();
        if !node.inputs.iter().any(|&port| self.is_handle(port)) && !self.marked[id.index()] {
            return Ok(());
        }
        let inputs = self.inputs(node, &takes_refs(node, self.library));
        let Some(&handle) = self.handles.get(&id) else {
            self.graph[id].inputs = inputs;
            return Ok(());
        };
        let replacement = self.on_handles(id, inputs)?;
        self.graph[handle] = Node { name: self.graph[handle].name.clone(), ..replacement };
        if handle == id {
            return Ok(());
        }
        self.graph[id] =
            match node.op.strip_prefix("Ref").filter(|_| node.is_switch() || node.is_merge()) {
                Some(op) => Node { op: op.into(), inputs: self.inputs(node, &[]), ..node.clone() },
                None => Node { name: node.name.clone(), ..self.read(node, id.out(0)) },
            };
        Ok(())
    }

    /// A node's inputs: handles where it takes references, and values read just before it elsewhere.
    fn inputs(&mut self, node: &Node, by_ref: &[bool]) -> Vec<Port> {
        let mut inputs = node.inputs.clone();
        for (position, port) in inputs.iter_mut().enumerate() {
            if !self.is_handle(*port) {
                continue;
            }
            *port = if by_ref.get(position) == Some(&true) {
                self.handle(*port)
            } else {
                let mut read = self.read(node, *port);
                if !node.is_merge() {
                    read.controls = node
                        .predecessors()
                        .filter(|&id| id != port.node)
                        .map(|id| self.awaited(id))
                        .collect();
                }
                self.graph.add_unique(read).out(0)
            };
        }
        inputs
    }

    /// Waiting for a variable must not read it: it may not be initialised yet.
    fn awaited(&self, id: NodeId) -> NodeId {
        self.handles.get(&id).copied().unwrap_or(id)
    }

    fn read(&self, user: &Node, port: Port) -> Node {
        let dtype =
            self.source.port_type(port, self.library).map_or(Attr::Unset, |ty| ty.base().into());
        let read = Node::new(
            format!("{}/ReadVariableOp", user.name),
            "ReadVariableOp",
            [self.handle(port)],
        );
        Node { device: user.device.clone(), ..read }.with("dtype", dtype)
    }

    /// The node that does a marked node's work on handles, and gives the handle if that gave a reference.
    fn on_handles(&mut self, id: NodeId, inputs: Vec<Port>) -> Result<Node> {
        let node = &self.source[id];
        let mut new = Node { inputs, ..self.graph[id].clone() };
        new.attrs.remove("_output_shapes");
        if is_variable(node) {
            let shared_name =
                Some(node.get::<&str>("shared_name")?).filter(|name| !name.is_empty());
            let mut new = Node { op: "VarHandleOp".into(), ..new }
                .with("shared_name", shared_name.unwrap_or(&node.name));
            if node.op == "Variable" || self.may_reshape {
                new.attrs.set("shape", Shape::UNKNOWN);
            }
            return Ok(new);
        }
        if let Some(op) =
            node.op.strip_prefix("Ref").filter(|_| node.is_dataflow() || node.op == "RefIdentity")
        {
            return Ok(Node { op: op.into(), ..new }.with("T", DataType::RESOURCE));
        }
        new.op = match &*node.op {
            "Assign" | "AssignAdd" | "AssignSub" => format!("{}VariableOp", node.op),
            "IsVariableInitialized" => "VarIsInitializedOp".into(),
            op => format!("Resource{op}"),
        };
        let Some(signature) = op_signature(&new.op) else {
            return Err(err!(
                "{} has no form for the resource variable that control flow needs",
                node.op
            )
            .at(&node.name));
        };
        let declared = |name: &str| {
            name.starts_with('_') || signature.attrs.iter().any(|attr| attr.name == name)
        };
        let dtype = node.attrs.get("T").map(|dtype| ("dtype", dtype));
        let attrs = new
            .attrs
            .iter()
            .chain(dtype)
            .filter(|(name, _)| declared(name) && *name != "validate_shape");
        new.attrs = attrs.map(|(name, attr)| (name, attr.clone())).collect();
        if !self.is_handle(id.out(0)) {
            return Ok(new);
        }
        let handle = typed("", "Identity", [new.inputs[0]], DataType::RESOURCE);
        let update =
            self.graph.add_unique(Node { name: format!("{}/{}", node.name, new.op), ..new });
        Ok(Node { controls: vec![update], device: node.device.clone(), ..handle })
    }
}
