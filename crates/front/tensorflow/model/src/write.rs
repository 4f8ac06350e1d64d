//! A program, from whichever front, as a TensorFlow model.

use std::collections::BTreeMap;

use anabranch_formats::{SignatureDef, StoredModel, TensorInfo};
use anabranch_front::Whole;
use anabranch_graph::{DataType, Graph, Node, Port};
use anabranch_ir::{Datum, Type};
use anabranch_tensor::{Result, Shape, bail, ensure};

use crate::TensorFlow;

/// The graph version of TensorFlow 2.11, whose ops suffice.
const PRODUCER: i32 = 1286;

impl TensorFlow {
    /// The model has a node for each input and output under its name, and the signature
    /// `serving_default`. Its variables start as the program's are now.
    pub fn write(whole: &Whole) -> Result<Self> {
        let Whole { inputs, outputs: names, imported, needs_initializers } = whole;
        ensure!(
            !needs_initializers,
            Unimplemented,
            "a model that must run to set itself up cannot be written in another format"
        );
        let (program, mut model) = (&imported.program, StoredModel::default());
        model.module.versions.producer = PRODUCER;
        let (graph, library) = (&mut model.module.graph, &mut model.module.library);
        let (mut args, mut signature) = (vec![], [BTreeMap::new(), BTreeMap::new()]);
        for (name, ty) in inputs {
            let info = describe(name, ty)?;
            let node = Node::new(node_name(name), "Placeholder", [])
                .with("dtype", info.dtype)
                .with("shape", info.shape.clone());
            args.push((graph.add(node)?.out(0), info.dtype));
            signature[0].insert(name.clone(), info);
        }
        let outputs = names.iter().zip(&program.main().result_types);
        let outputs: Vec<_> =
            outputs.map(|(name, ty)| describe(name, ty)).collect::<Result<_>>()?;
        let reserved = names.iter().map(|name| graph.add(Node::new(node_name(name), "NoOp", [])));
        let reserved: Vec<_> = reserved.collect::<Result<_>>()?;
        let params = &program.main().body.params[inputs.len()..];
        for (binding, &param) in imported.bindings.iter().zip(params) {
            let Datum::Variable(variable) = &binding.datum else {
                bail!(Unimplemented, "an exported function cannot use a list made outside it")
            };
            let handle = add_variable(graph, variable.name(), &program.ty(param).tangent())?;
            graph[handle.node].device = variable.device().into();
            let content = variable.read()?.into_tensor()?;
            model.variables.insert(graph[handle.node].name.clone(), content);
            args.push((handle, DataType::RESOURCE));
        }
        let dtypes: Vec<_> = outputs.iter().map(|info| info.dtype).collect();
        let exported = anabranch_ops::export(program, (graph, library), "main", &args, &dtypes)?;
        let effects = exported.effects.iter().filter(|(_, effects, _)| !effects.is_removable());
        for ((id, result), info) in reserved.into_iter().zip(exported.results).zip(outputs) {
            let name = graph[id].name.clone();
            graph[id] = Node::new(&name, "Identity", [result]).with("T", info.dtype);
            graph[id].controls.extend(effects.clone().map(|(node, ..)| *node));
            signature[1].insert(name, info);
        }
        let [inputs, outputs] = signature;
        model.signatures.insert("serving_default".into(), SignatureDef::new(inputs, outputs));
        Ok(Self(model))
    }
}

/// Another format's name for a tensor, in the characters that TensorFlow allows in a node's.
fn node_name(name: &str) -> String {
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"_./-".contains(c);
    let plain = name.strip_suffix(":0").unwrap_or(name).replace(is_foreign, "_");
    plain.trim_start_matches(['_', '/', '-']).into()
}

fn describe(name: &str, ty: &Type) -> Result<TensorInfo> {
    let Type::Tensor(dtype, shape) = ty else {
        bail!("a model takes and gives arrays, but '{name}' is a {ty}")
    };
    Ok(TensorInfo {
        name: format!("{}:0", node_name(name)),
        dtype: (*dtype).into(),
        shape: Shape::clone(shape),
    })
}

fn add_variable(graph: &mut Graph, name: &str, content: &Type) -> Result<Port> {
    let TensorInfo { dtype, shape, .. } = describe(name, content)?;
    let id = graph
        .add_unique(Node::new(name, "VarHandleOp", []).with("dtype", dtype).with("shape", shape));
    graph[id] = graph[id].clone().with("shared_name", graph[id].name.as_str());
    Ok(id.out(0))
}
