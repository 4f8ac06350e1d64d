//! What a model's files hold: its variables, its control flow and its ops.

use std::collections::{BTreeMap, HashSet};

use anabranch_formats::{StoredModel, variable_name};
use anabranch_front::summary::{Summary, Unsupported};
use anabranch_graph::{Attrs, Module};
use anabranch_tensor::Result;

use crate::interface::described;
use crate::outline::outline;

pub fn summary(model: &StoredModel) -> Result<Summary> {
    let Module { graph, library, versions, .. } = &model.module;
    let variables = graph.nodes().iter().filter_map(|node| {
        let has_value = model.variables.contains_key(variable_name(node)?);
        let (ty, shape) = (node.get("dtype").ok(), node.get("shape").unwrap_or_default());
        Some((described(node.name.clone(), ty, shape), has_value))
    });
    let (ops, unsupported) = ops(model)?;
    Ok(Summary {
        nodes: graph.len(),
        functions: library.len(),
        producer: Some(versions.producer.into()),
        tags: model.tags.clone(),
        variables: variables.collect(),
        assets: model.assets.iter().map(|asset| asset.name.clone()).collect(),
        control_flow: outline(&model.module),
        ops,
        unsupported,
    })
}

/// How many nodes have each op, and the ops that cannot run. Such an op is `needed` if a signature
/// or an initializer depends on it; in a model without signatures, if the main graph does.
fn ops(model: &StoredModel) -> Result<(BTreeMap<String, usize>, Vec<Unsupported>)> {
    let Module { graph, library, .. } = &model.module;
    let initializers = model.initializer_names();
    let roots = model
        .signatures
        .values()
        .flat_map(|def| def.tensors())
        .chain(initializers.iter().map(String::as_str));
    let mut pending: Vec<_> = roots.filter_map(|name| Some(graph.find_port(name)?.node)).collect();
    let mut is_needed = vec![model.signatures.is_empty(); graph.len()];
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut is_needed[id.index()], true) {
            pending.extend(graph[id].predecessors());
        }
    }

    let mut census = Census::default();
    for (node, &is_needed) in graph.nodes().iter().zip(&is_needed) {
        census.add(&node.op, &node.attrs, is_needed, &|| node.name.clone());
    }
    let (mut seen, mut rest) = (HashSet::new(), library.names());
    // The functions that are needed come first, and then all others.
    while let Some((name, is_needed)) = (census.called.pop().map(|name| (name, true)))
        .or_else(|| Some((rest.next()?.into(), false)))
    {
        if library.contains(&name) && seen.insert(name.clone()) {
            for node in &library.def(&name)?.nodes {
                census
                    .add(&node.op, &node.attrs, is_needed, &|| format!("{} in {name}", node.name));
            }
        }
    }

    census.uses.retain(|op, _| !library.contains(op));
    let unsupported = census.uses.iter().filter(|(op, _)| !can_run(op)).map(|(op, it)| {
        let (op, example) = (op.clone(), it.example.clone());
        Unsupported { op, count: it.count, example, is_needed: it.is_needed }
    });
    Ok((census.uses.iter().map(|(op, it)| (op.clone(), it.count)).collect(), unsupported.collect()))
}

fn can_run(op: &str) -> bool {
    anabranch_ops::is_supported(op) || anabranch_graph::Node::new("", op, []).is_dataflow()
}

#[derive(Default)]
struct Census {
    uses: BTreeMap<String, Uses>,
    /// Ops and functions that needed nodes name, and that are still to be looked up in the library.
    called: Vec<String>,
}

#[derive(Default)]
struct Uses {
    count: usize,
    example: String,
    is_needed: bool,
}

impl Census {
    fn add(&mut self, op: &str, attrs: &Attrs, is_needed: bool, place: &dyn Fn() -> String) {
        let uses = self.uses.entry(op.into()).or_default();
        if uses.count == 0 || is_needed && !uses.is_needed {
            (uses.example, uses.is_needed) = (place(), is_needed);
        }
        uses.count += 1;
        for missing in anabranch_ops::unsupported_within(op, attrs) {
            self.add(&missing, &Attrs::default(), is_needed, place);
        }
        if is_needed {
            self.called.extend(attrs.functions().map(|it| it.name.clone()).chain([op.into()]));
        }
    }
}
