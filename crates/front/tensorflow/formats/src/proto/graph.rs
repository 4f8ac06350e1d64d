//! `NodeDef` and `GraphDef`.

use anabranch_files::wire::{self, Writer};
use anabranch_graph::{Graph, Library, Module, NodeDef, Versions};
use anabranch_tensor::{Result, ensure};

use super::attr::{decode_entry, encode_attrs};
use super::function::{decode_library, encode_library};

pub fn decode_node(message: &[u8]) -> Result<NodeDef> {
    let (mut node, mut attrs) = (NodeDef::default(), vec![]);
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => node.name = field.string()?,
            2 => node.op = field.string()?,
            3 => node.inputs.push(field.string()?),
            4 => node.device = field.string()?,
            5 => attrs.push(decode_entry(field.bytes()?, 0).map_err(|e| e.at(&node.name))?),
            _ => node.unknown.extend(field.raw),
        }
    }
    node.attrs = attrs.into_iter().collect();
    Ok(node)
}

pub fn encode_node(node: &NodeDef, w: &mut Writer) {
    w.bytes_unless_empty(1, &node.name);
    w.bytes_unless_empty(2, &node.op);
    node.inputs.iter().for_each(|input| w.bytes(3, input));
    w.bytes_unless_empty(4, &node.device);
    encode_attrs(5, &node.attrs, w);
    w.raw(&node.unknown);
}

/// A graph as its file holds it, before its edges are resolved and checked.
#[derive(Default)]
pub struct GraphDef {
    pub nodes: Vec<NodeDef>,
    pub library: Library,
    pub versions: Versions,
    pub unknown: Vec<u8>,
}

impl GraphDef {
    pub fn decode(message: &[u8]) -> Result<Self> {
        let mut def = Self::default();
        for field in wire::fields(message) {
            let field = field?;
            match field.number {
                1 => def.nodes.push(decode_node(field.bytes()?)?),
                2 => decode_library(field.bytes()?, &mut def.library)?,
                4 => decode_versions(field.bytes()?, &mut def.versions)?,
                _ => def.unknown.extend(field.raw),
            }
        }
        Ok(def)
    }

    /// Resolves and checks the main graph's edges.
    pub fn into_module(self) -> Result<Module> {
        let Self { nodes, library, versions, unknown } = self;
        for (index, node) in nodes.iter().enumerate() {
            ensure!(!node.name.is_empty(), "node number {} has no name", index + 1);
            ensure!(!node.op.is_empty(), "node '{}' has no op", node.name);
        }
        Ok(Module { graph: Graph::from_defs(nodes, &library)?, library, versions, unknown })
    }
}

fn decode_versions(message: &[u8], versions: &mut Versions) -> Result<()> {
    let mut bad_consumers = vec![];
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => versions.producer = field.int()? as i32,
            2 => versions.min_consumer = field.int()? as i32,
            3 => field.append_ints(&mut bad_consumers)?,
            _ => {}
        }
    }
    versions.bad_consumers.extend(bad_consumers.into_iter().map(|version| version as i32));
    Ok(())
}

/// The binary `GraphDef`.
pub fn encode_graph(module: &Module) -> Result<Vec<u8>> {
    let mut w = Writer::default();
    for id in module.graph.ids() {
        w.message(1, |w| encode_node(&module.graph.to_def(id), w));
    }
    w.bytes_unless_empty(2, encode_library(&module.library)?);
    w.message(4, |w| {
        w.int_unless_zero(1, module.versions.producer.into());
        w.int_unless_zero(2, module.versions.min_consumer.into());
        w.packed_ints(3, module.versions.bad_consumers.iter().map(|&version| version.into()));
    });
    w.raw(&module.unknown);
    anabranch_files::check_graph_size(w.0.len() as u64)?;
    Ok(w.0)
}
