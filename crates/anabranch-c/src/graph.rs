//! `TF_Graph`: a module behind a lock, with a stable handle for each node.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anabranch_files::wire::{self, Writer};
use anabranch_formats::proto::{encode_graph, encode_signature};
use anabranch_graph::{Module, Node, NodeId, Port, op_names, op_signature};
use anabranch_tensor::{Result, ensure, err};
use rustc_hash::FxHashSet;

use crate::buffer::TF_Buffer;
use crate::pointers::{new, text};
use crate::shapes::Shapes;
use crate::status::{TF_Status, guard};

/// The graph version of the TensorFlow whose op signatures we have.
const PRODUCER: i32 = 2474;

/// A graph of operations. Threads may share it, and it lasts as long as any session on it.
pub struct TF_Graph(Mutex<State>);

/// A node of a graph, which lasts as long as the graph.
pub struct TF_Operation {
    pub(crate) graph: *const TF_Graph,
    pub(crate) id: NodeId,
}

/// One output of an operation.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TF_Output {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

/// One input of an operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Input {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

#[derive(Default)]
pub(crate) struct State {
    this: *const TF_Graph,
    module: Module,
    /// Counts the changes to `module`, by which sessions know that their code is stale.
    revision: u64,
    pub shapes: Shapes,
    /// For each node, the nodes that have an edge from it. Built when it is first needed.
    users: Option<Vec<Vec<NodeId>>>,
    #[allow(clippy::vec_box)] // C holds pointers to these.
    handles: Vec<Box<TF_Operation>>,
    strings: FxHashSet<CString>,
    /// For the condition of a loop being built: the graph that the loop is for, and its inputs there.
    pub parent: Option<(Arc<TF_Graph>, Vec<Port>)>,
}

// SAFETY: the only pointers are to the graph that holds this state, and are followed only to its lock.
unsafe impl Send for State {}

impl TF_Graph {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Another owner of a graph, which must have come from `TF_NewGraph`.
    pub(crate) unsafe fn share(graph: *const Self) -> Arc<Self> {
        Arc::increment_strong_count(graph);
        Arc::from_raw(graph)
    }
}

impl State {
    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.module.graph[id]
    }

    /// Lets `add` add nodes and functions. If it fails, it has added no node.
    pub fn extend<T>(&mut self, add: impl FnOnce(&mut Module) -> Result<T>) -> Result<T> {
        let len = self.module.graph.len();
        self.revision += 1;
        self.users = None;
        add(&mut self.module).inspect_err(|_| self.module.graph.truncate(len))
    }

    /// Lets `change` change a node. If the result is not valid, the node is left as it was.
    pub fn edit(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) -> Result<()> {
        let before = self.node(id).clone();
        self.shapes.forget_inferred();
        self.extend(|Module { graph, library, .. }| {
            change(&mut graph[id]);
            graph.validate_node(id, library).inspect_err(|_| graph[id] = before)
        })
    }

    pub fn users(&mut self, id: NodeId) -> Vec<NodeId> {
        let graph = &self.module.graph;
        let users = self.users.get_or_insert_with(|| {
            let mut users = vec![vec![]; graph.len()];
            for (user, node) in graph.iter() {
                node.predecessors().for_each(|source| users[source.index()].push(user));
            }
            users.iter_mut().for_each(Vec::dedup);
            users
        });
        users[id.index()].clone()
    }

    /// The module and its shapes, which are inferred when they are asked for.
    pub fn with_shapes(&mut self) -> (&Module, &mut Shapes) {
        (&self.module, &mut self.shapes)
    }

    pub fn operation(&mut self, id: NodeId) -> *mut TF_Operation {
        for index in self.handles.len()..=id.index() {
            self.handles
                .push(Box::new(TF_Operation { graph: self.this, id: NodeId(index as u32) }));
        }
        (&raw const *self.handles[id.index()]).cast_mut()
    }

    pub fn output(&mut self, port: Port) -> TF_Output {
        TF_Output { oper: self.operation(port.node), index: port.index as c_int }
    }

    /// A C string that lasts as long as the graph.
    pub fn keep(&mut self, string: CString) -> *const c_char {
        self.strings.insert(string.clone());
        self.strings.get(&string).map_or(std::ptr::null(), |kept| kept.as_ptr())
    }

    pub unsafe fn id(&self, operation: *const TF_Operation) -> Result<NodeId> {
        let operation = operation.as_ref().ok_or_else(|| err!("an operation is null"))?;
        ensure!(
            operation.graph == self.this,
            "an operation belongs to another graph; a loop sees only what is passed as its inputs"
        );
        Ok(operation.id)
    }

    pub unsafe fn port(&self, output: TF_Output) -> Result<Port> {
        let (id, index) = (self.id(output.oper)?, output.index);
        let (name, count) = (&self.node(id).name, output_count(&self.module, id));
        let exists = index >= 0 && count.is_none_or(|count| (index as usize) < count);
        ensure!(exists, OutOfRange, "node '{name}' has no output {index}");
        Ok(id.out(index as usize))
    }

    pub unsafe fn ports(&self, outputs: &[TF_Output]) -> Result<Vec<Port>> {
        outputs.iter().map(|&output| self.port(output)).collect()
    }

    pub unsafe fn ids(&self, operations: &[*const TF_Operation]) -> Result<Vec<NodeId>> {
        operations.iter().map(|&operation| self.id(operation)).collect()
    }
}

/// How many outputs a node has, if its op is known.
pub fn output_count(module: &Module, id: NodeId) -> Option<usize> {
    let node = &module.graph[id];
    module.library.signature(&node.op)?.output_count(&node.attrs).ok()
}

/// Whether each node is one of `roots`, or is reached from them backwards without passing through a
/// node at which to `stop`.
pub fn ancestors(
    module: &Module,
    roots: impl Iterator<Item = NodeId>,
    stop: impl Fn(&Node) -> bool,
) -> Vec<bool> {
    let (mut is_reached, mut pending) = (vec![false; module.graph.len()], Vec::from_iter(roots));
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut is_reached[id.index()], true) && !stop(&module.graph[id]) {
            pending.extend(module.graph[id].predecessors());
        }
    }
    is_reached
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewGraph() -> *mut TF_Graph {
    let graph = Arc::new_cyclic(|this| {
        let mut state = State { this: this.as_ptr(), ..State::default() };
        state.module.versions.producer = PRODUCER;
        TF_Graph(Mutex::new(state))
    });
    Arc::into_raw(graph).cast_mut()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteGraph(graph: *mut TF_Graph) {
    if !graph.is_null() {
        drop(Arc::from_raw(graph));
    }
}

/// The operation of this name, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphOperationByName(
    graph: &TF_Graph,
    name: *const c_char,
) -> *mut TF_Operation {
    let mut state = graph.lock();
    state.module.graph.find(&text(name)).map_or(null_mut(), |id| state.operation(id))
}

/// The next operation, or null after the last. `*position` starts at zero.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphNextOperation(
    graph: &TF_Graph,
    position: &mut usize,
) -> *mut TF_Operation {
    let mut state = graph.lock();
    if *position >= state.module.graph.len() {
        return null_mut();
    }
    *position += 1;
    state.operation(NodeId(*position as u32 - 1))
}

/// Serializes the graph as a GraphDef that TensorFlow can run, gradients included.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphToGraphDef(
    graph: &TF_Graph,
    graph_def: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let state = graph.lock();
        let exported = anabranch_ops::export_gradients(&state.module)?;
        let bytes = encode_graph(exported.as_ref().unwrap_or(&state.module))?;
        graph_def.write(|w| w.0 = bytes)
    })
}

/// Serializes the graph's VersionDef.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphVersions(
    graph: &TF_Graph,
    version_def: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let empty = Module { versions: graph.lock().module.versions.clone(), ..Module::default() };
        let bytes = encode_graph(&empty)?;
        let versions = wire::bytes_at(&bytes, 4)?;
        version_def.write(|w| w.raw(versions))
    })
}

/// Serializes the OpDef of an op or of one of the graph's functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetOpDef(
    graph: &TF_Graph,
    op: *const c_char,
    op_def: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let (state, op) = (graph.lock(), text(op));
        let signature = state
            .module
            .library
            .signature(&op)
            .ok_or_else(|| err!(NotFound, "there is no op '{op}'"))?;
        op_def.write(|w| encode_signature(signature, w))
    })
}

/// An OpList of every op that a graph may hold, including those that cannot run.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetAllOpList() -> *mut TF_Buffer {
    let signatures = op_names().filter(|op| !op.starts_with('_')).filter_map(op_signature);
    new(Writer::build(|w| signatures.for_each(|it| w.message(1, |w| encode_signature(it, w))))
        .into())
}

fn kernel_list(is_wanted: impl Fn(&str) -> bool) -> *mut TF_Buffer {
    let mut list = Writer::default();
    for (_, op) in anabranch_ops::supported_ops().filter(|(_, op)| is_wanted(op)) {
        list.message(1, |kernel| {
            kernel.bytes(1, op);
            kernel.bytes(2, "CPU");
        });
    }
    new(list.0.into())
}

/// A KernelList with one entry for each op that can run.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetAllRegisteredKernels(status: Option<&mut TF_Status>) -> *mut TF_Buffer {
    guard(status, || Ok(kernel_list(|_| true)))
}

/// A KernelList that is empty unless this op can run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetRegisteredKernelsForOp(
    op: *const c_char,
    status: Option<&mut TF_Status>,
) -> *mut TF_Buffer {
    guard(status, || Ok(kernel_list(|name| name == text(op))))
}
