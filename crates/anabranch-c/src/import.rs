//! Adds the nodes of a `GraphDef` to a graph, renamed and rewired as the options say. An import that
//! fails changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_int};

use anabranch_formats::proto::GraphDef;
use anabranch_graph::{Attr, Graph, Module, Node, NodeId, Port, split_tensor_name};
use anabranch_tensor::{Result, ensure, err};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::buffer::{TF_Buffer, unparsable};
use crate::description::add_defaults;
use crate::function::merged;
use crate::graph::{State, TF_Graph, TF_Output, output_count};
use crate::import_options::{CONTROL, TF_ImportGraphDefOptions, TF_ImportGraphDefResults};
use crate::pointers::{c_string, fill, new};
use crate::status::{TF_Status, guard};

struct Importer<'a> {
    options: &'a TF_ImportGraphDefOptions,
    prefix: String,
    /// The tensors of the graph that stand in for some of the GraphDef's. For a control edge, only
    /// the node counts.
    mappings: BTreeMap<(&'a str, c_int), Port>,
    used: BTreeSet<(&'a str, c_int)>,
    control_dependencies: Vec<NodeId>,
    /// The new nodes, by their names in the GraphDef.
    ids: FxHashMap<String, NodeId>,
}

/// Whether a name is that of a node, or of a scope that nodes are in.
pub fn is_in_use(graph: &Graph, name: &str) -> bool {
    let is_under = |node: &Node| {
        node.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    graph.nodes().iter().any(is_under)
}

/// The first of `name`, `name_1`, `name_2` and so on that is not taken.
pub fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = [name.into()].into_iter().chain((1..).map(|suffix| format!("{name}_{suffix}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

impl<'a> Importer<'a> {
    unsafe fn new(state: &State, options: &'a TF_ImportGraphDefOptions) -> Result<Self> {
        let (graph, mut prefix) =
            (&state.module().graph, options.prefix.trim_end_matches('/').to_owned());
        if !prefix.is_empty() {
            ensure!(
                options.uniquify_prefix || !is_in_use(graph, &prefix),
                "the prefix '{prefix}' is in use"
            );
            prefix = unused(&prefix, |name| is_in_use(graph, name)) + "/";
        }
        let mapping = |((name, index), &target): (&'a (String, c_int), &TF_Output)| {
            let port = if *index == CONTROL {
                state.id(target.oper)?.out(0)
            } else {
                state.port(target)?
            };
            Ok(((name.as_str(), *index), port))
        };
        Ok(Self {
            options,
            prefix,
            mappings: options.mappings.iter().map(mapping).collect::<Result<_>>()?,
            used: BTreeSet::new(),
            control_dependencies: state.ids(&options.control_dependencies)?,
            ids: FxHashMap::default(),
        })
    }

    /// What a tensor or control edge of the GraphDef has become.
    fn resolve(&mut self, name: &str, index: c_int) -> Result<Port> {
        let mapping = self.options.mappings.get_key_value(&(name.into(), index));
        if let Some(((name, _), _)) = mapping {
            self.used.insert((name, index));
            return Ok(self.mappings[&(name.as_str(), index)]);
        }
        let id = self.ids.get(name).ok_or_else(|| err!("'{name}' is not in the GraphDef"))?;
        Ok(id.out(index.max(0) as usize))
    }

    fn add(&mut self, module: &mut Module, def: GraphDef) -> Result<()> {
        let (library, graph) = (merged(&module.library, &def.library)?, &mut module.graph);
        let old_len = graph.len();
        let wished: FxHashSet<_> =
            def.nodes.iter().map(|node| self.prefix.clone() + &node.name).collect();
        let mut edges = vec![];
        for def in def.nodes {
            let mut name = self.prefix.clone() + &def.name;
            if self.options.uniquify_names && graph.find(&name).is_some() {
                name = unused(&name, |name| graph.find(name).is_some() || wished.contains(name));
            }
            let device = if def.device.is_empty() {
                self.options.default_device.clone()
            } else {
                def.device
            };
            let mut node = Node {
                name,
                op: def.op,
                device,
                attrs: def.attrs,
                unknown: def.unknown,
                ..Node::default()
            };
            ensure!(!def.name.is_empty() && !node.op.is_empty(), "a node lacks its name or its op");
            if let Some(signature) = library.signature(&node.op) {
                add_defaults(&mut node, signature);
                signature.check_values(&node.attrs).map_err(|error| error.at(&def.name))?;
            }
            let id = graph.add(node)?;
            ensure!(
                self.ids.insert(def.name.clone(), id).is_none(),
                "two nodes are named '{}'",
                def.name
            );
            edges.push((id, def.inputs));
        }
        for (id, inputs) in edges {
            for input in inputs {
                let (name, index) = split_tensor_name(input.trim_start_matches('^'));
                let index = if input.starts_with('^') {
                    CONTROL
                } else {
                    index.min(c_int::MAX as usize) as c_int
                };
                let port = self.resolve(name, index).map_err(|error| error.at(&graph[id].name))?;
                if index == CONTROL {
                    graph[id].controls.push(port.node)
                } else {
                    graph[id].inputs.push(port)
                }
            }
            if graph[id].predecessors().all(|source| source.index() < old_len) {
                graph[id].controls.extend(&self.control_dependencies);
            }
        }
        self.rename_in_attrs(graph, old_len);
        graph.ids().skip(old_len).try_for_each(|id| graph.validate_node(id, &library))?;
        graph.topological_order()?;
        module.library = library;
        // Ops may mean what they meant in the oldest version that wrote any of them.
        if graph.len() > old_len {
            module.versions.producer = module.versions.producer.min(def.versions.producer);
        }
        Ok(())
    }

    /// Keeps the new loops' frames apart from the old ones, and colocation groups with their nodes.
    fn rename_in_attrs(&self, graph: &mut Graph, old_len: usize) {
        let frame = |node: &Node| {
            node.get::<&str>("frame_name").ok().filter(|_| node.is_enter()).map(str::to_owned)
        };
        let old_frames: FxHashSet<_> = graph.nodes()[..old_len].iter().filter_map(frame).collect();
        let new_frames: FxHashSet<_> = graph.nodes()[old_len..].iter().filter_map(frame).collect();
        for id in graph.ids().skip(old_len) {
            if let Some(frame) = frame(&graph[id]) {
                let wish = self.prefix.clone() + &frame;
                let is_taken = |name: &str| {
                    old_frames.contains(name) || name != wish && new_frames.contains(name)
                };
                graph[id].attrs.set("frame_name", unused(&wish, is_taken));
            }
            if let Ok(groups) = graph[id].get::<Vec<&str>>("_class") {
                let leader = |group: &str| self.ids.get(group.strip_prefix("loc:@")?);
                let renamed = |group| {
                    leader(group).map_or(group.into(), |&id| format!("loc:@{}", graph[id].name))
                };
                let groups = Attr::list(groups.into_iter().map(renamed));
                graph[id].attrs.set("_class", groups);
            }
        }
    }
}

pub(crate) unsafe fn import(
    state: &mut State,
    def: GraphDef,
    options: &TF_ImportGraphDefOptions,
) -> Result<TF_ImportGraphDefResults> {
    let mut importer = Importer::new(state, options)?;
    let (outputs, operations) = state.extend(|module| {
        let before = (module.library.clone(), module.versions.clone());
        let add = || {
            importer.add(module, def)?;
            let mut outputs = vec![];
            for (name, index) in &options.return_outputs {
                let port = importer.resolve(name, *index)?;
                let exists = output_count(module, port.node).is_none_or(|count| port.index < count);
                ensure!(exists && *index >= 0, "'{name}' has no output {index}");
                outputs.push(port);
            }
            let id = |name| {
                importer
                    .ids
                    .get(name)
                    .copied()
                    .ok_or_else(|| err!("'{name}' is not in the GraphDef"))
            };
            Ok((outputs, options.return_operations.iter().map(id).collect::<Result<Vec<_>>>()?))
        };
        add().inspect_err(|_| (module.library, module.versions) = before)
    })?;
    let exists = |&(name, index): &(&str, c_int)| {
        let count = |&id| output_count(state.module(), id).unwrap_or(usize::MAX);
        importer.ids.get(name).is_some_and(|id| index == CONTROL || (index as usize) < count(id))
    };
    let missing =
        importer.mappings.keys().filter(|key| !importer.used.contains(key) && !exists(key));
    let (names, missing_indexes): (Vec<CString>, _) =
        missing.map(|&(name, index)| (c_string(name), index)).unzip();
    Ok(TF_ImportGraphDefResults {
        outputs: outputs.into_iter().map(|port| state.output(port)).collect(),
        operations: operations.into_iter().map(|id| state.operation(id)).collect(),
        missing_names: names.into_iter().map(|name| state.keep(name)).collect(),
        missing_indexes,
    })
}

unsafe fn import_bytes(
    graph: &TF_Graph,
    bytes: &TF_Buffer,
    options: &TF_ImportGraphDefOptions,
) -> Result<TF_ImportGraphDefResults> {
    import(
        &mut graph.lock(),
        GraphDef::decode(bytes.bytes()).map_err(unparsable("GraphDef"))?,
        options,
    )
}

/// Adds the nodes and functions of a serialized GraphDef. Unknown ops fail only a run that needs them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDef(
    graph: &TF_Graph,
    graph_def: &TF_Buffer,
    options: &TF_ImportGraphDefOptions,
    status: Option<&mut TF_Status>,
) {
    guard(status, || import_bytes(graph, graph_def, options));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithResults(
    graph: &TF_Graph,
    graph_def: &TF_Buffer,
    options: &TF_ImportGraphDefOptions,
    status: Option<&mut TF_Status>,
) -> *mut TF_ImportGraphDefResults {
    guard(status, || import_bytes(graph, graph_def, options).map(new))
}

/// `num_outputs` must be the number of outputs that the options ask for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithReturnOutputs(
    graph: &TF_Graph,
    graph_def: &TF_Buffer,
    options: &TF_ImportGraphDefOptions,
    outputs: *mut TF_Output,
    num_outputs: c_int,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let wanted = options.return_outputs.len();
        ensure!(
            num_outputs as usize == wanted,
            "the options ask for {wanted} outputs, not {num_outputs}"
        );
        Ok(fill(outputs, num_outputs, import_bytes(graph, graph_def, options)?.outputs))
    });
}
