//! Which loop of the dataflow form each node is in.

use anabranch_tensor::{Result, err};
use rustc_hash::FxHashMap;

use crate::{Graph, Node, NodeId, Port};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FrameId(pub usize);

impl FrameId {
    pub const ROOT: Self = Self(0);
}

pub(crate) struct Frame {
    pub parent: FrameId,
    pub name: String,
    pub enters: Vec<NodeId>,
    pub exits: Vec<NodeId>,
}

pub(crate) struct Frames {
    pub frames: Vec<Frame>,
    /// The frame of each node's outputs: an Enter's is the inner one, and an Exit's the outer.
    outputs: Vec<FrameId>,
    /// The frame of each node's inputs.
    inputs: Vec<FrameId>,
}

impl Graph {
    /// Fails if one of these tensors is inside a loop, where `verb` cannot be done to it.
    pub fn check_outside_loops(&self, ports: &[Port], verb: &str) -> Result<()> {
        if !self.nodes().iter().any(Node::is_enter) {
            return Ok(());
        }
        let frames = Frames::new(self)?;
        ports.iter().try_for_each(|port| frames.check_outside(self, port.node, verb))
    }
}

impl Frames {
    /// Gives each node the frame of its first input. [`check`](Self::check) looks at the others.
    pub fn new(graph: &Graph) -> Result<Self> {
        let root =
            Frame { parent: FrameId::ROOT, name: String::new(), enters: vec![], exits: vec![] };
        let mut frames = vec![root];
        let mut outputs = vec![FrameId::ROOT; graph.len()];
        let mut inputs = outputs.clone();
        let mut children = FxHashMap::default();
        for id in graph.topological_order()? {
            let node = &graph[id];
            let first = node.predecessors().find(|&from| !graph.is_back_edge(from, id));
            let frame = first.map_or(FrameId::ROOT, |from| outputs[from.index()]);
            inputs[id.index()] = frame;
            outputs[id.index()] = if node.is_enter() {
                let name: &[u8] = node.get("frame_name").unwrap_or_default();
                let child = *children.entry((frame, name)).or_insert_with(|| {
                    let name = String::from_utf8_lossy(name).into();
                    frames.push(Frame { parent: frame, name, enters: vec![], exits: vec![] });
                    FrameId(frames.len() - 1)
                });
                frames[child.0].enters.push(id);
                child
            } else if node.is_exit() {
                frames[frame.0].exits.push(id);
                frames[frame.0].parent
            } else {
                frame
            };
        }
        Ok(Self { frames, outputs, inputs })
    }

    /// Checks that edges enter and leave frames only through Enter and Exit.
    pub fn check(&self, graph: &Graph) -> Result<()> {
        for (id, node) in graph.iter() {
            let frame = self.of_inputs(id);
            if let Some(from) = node.predecessors().find(|&from| self.of_outputs(from) != frame) {
                let (one, other) = (self.describe(frame), self.describe(self.of_outputs(from)));
                let message = format!("one is {one}, and '{}' is {other}", graph[from].name);
                return Err(err!("its inputs are from different frames: {message}").at(&node.name));
            }
            if frame == FrameId::ROOT && (node.is_exit() || node.is_next_iteration()) {
                return Err(err!("{} is outside any loop", node.op).at(&node.name));
            }
        }
        Ok(())
    }

    /// Refuses to `verb` (feed, say) a node that has a value for each trip of a loop.
    pub fn check_outside(&self, graph: &Graph, id: NodeId, verb: &str) -> Result<()> {
        match self.of_outputs(id) {
            FrameId::ROOT => Ok(()),
            frame => {
                Err(err!("cannot {verb} a tensor {}", self.describe(frame)).at(&graph[id].name))
            }
        }
    }

    pub fn of_inputs(&self, id: NodeId) -> FrameId {
        self.inputs[id.index()]
    }

    pub fn of_outputs(&self, id: NodeId) -> FrameId {
        self.outputs[id.index()]
    }

    fn describe(&self, frame: FrameId) -> String {
        match frame {
            FrameId::ROOT => "outside any loop".into(),
            _ => format!("inside the loop '{}'", self.frames[frame.0].name),
        }
    }
}
