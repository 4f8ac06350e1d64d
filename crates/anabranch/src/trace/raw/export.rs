//! A traced function as a model.

use std::collections::BTreeMap;

use anabranch_formats::{SignatureDef, StoredModel, TensorInfo};
use anabranch_graph::{DataType, Graph, Node, Port};
use anabranch_ir::{Datum, Type};
use anabranch_tensor::{Result, Shape, bail, ensure};

use super::closure::Closure;
use super::item::Items;
use super::stack::{Derivatives, Purpose, here, is_tracing};
use crate::Model;

/// The graph version of TensorFlow 2.11, whose ops suffice.
const PRODUCER: i32 = 1286;

/// A function that also gives the names of its results.
type Named<'a> = &'a mut dyn FnMut(Items) -> Result<(Items, Vec<String>)>;

/// The model has a node for each input and output under its name, and the signature
/// `serving_default`. Its variables start as the function's are now.
#[track_caller]
pub fn export(inputs: &[(String, Type)], f: Named) -> Result<Model> {
    ensure!(!is_tracing(), "a function cannot be exported from inside a traced one");
    // Custom derivatives are kept, since gradients may be added to the model.
    let purpose =
        Purpose { derivatives: Derivatives::OneMore, ..Purpose::staging("an exported function") };
    let (params, mut names): (Vec<_>, _) =
        (inputs.iter().map(|(_, ty)| ty.clone()).collect(), vec![]);
    let closure = Closure::trace(purpose, &params, &here(), &mut |args| {
        let results;
        (results, names) = f(args)?;
        Ok(results)
    })?;

    let mut model = StoredModel::default();
    model.module.versions.producer = PRODUCER;
    let (graph, library) = (&mut model.module.graph, &mut model.module.library);
    let (mut args, mut signature) = (vec![], [BTreeMap::new(), BTreeMap::new()]);
    for (name, ty) in inputs {
        let info = describe(name, ty)?;
        let node = Node::new(name, "Placeholder", [])
            .with("dtype", info.dtype)
            .with("shape", info.shape.clone());
        args.push((graph.add(node)?.out(0), info.dtype));
        signature[0].insert(name.clone(), info);
    }
    let outputs = names.iter().zip(closure.result_types()).map(|(name, ty)| describe(name, ty));
    let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    let reserved: Vec<_> =
        names.iter().map(|name| graph.add(Node::new(name, "NoOp", []))).collect::<Result<_>>()?;
    for capture in &closure.captures {
        let Some(Datum::Variable(variable)) = capture.datum() else {
            bail!(Unimplemented, "an exported function cannot use a list made outside it")
        };
        let handle = add_variable(graph, variable.name(), &capture.ty().tangent())?;
        graph[handle.node].device = variable.device().into();
        model.variables.insert(graph[handle.node].name.clone(), variable.read()?.into_tensor()?);
        args.push((handle, DataType::RESOURCE));
    }
    let dtypes: Vec<_> = outputs.iter().map(|info| info.dtype).collect();
    let exported =
        anabranch_ops::export(&closure.program, (graph, library), "main", &args, &dtypes)?;
    let effects = exported.effects.iter().filter(|(_, effects, _)| !effects.is_removable());
    for ((id, result), info) in reserved.into_iter().zip(exported.results).zip(outputs) {
        let name = graph[id].name.clone();
        graph[id] = Node::new(&name, "Identity", [result]).with("T", info.dtype);
        graph[id].controls.extend(effects.clone().map(|(node, ..)| *node));
        signature[1].insert(name, info);
    }
    let [inputs, outputs] = signature;
    model.signatures.insert("serving_default".into(), SignatureDef::new(inputs, outputs));
    Ok(Model::from_stored(model))
}

fn describe(name: &str, ty: &Type) -> Result<TensorInfo> {
    let Type::Tensor(dtype, shape) = ty else {
        bail!("a model takes and gives arrays, but '{name}' is a {ty}")
    };
    Ok(TensorInfo { name: format!("{name}:0"), dtype: (*dtype).into(), shape: Shape::clone(shape) })
}

fn add_variable(graph: &mut Graph, name: &str, content: &Type) -> Result<Port> {
    let TensorInfo { dtype, shape, .. } = describe(name, content)?;
    let id = graph
        .add_unique(Node::new(name, "VarHandleOp", []).with("dtype", dtype).with("shape", shape));
    graph[id] = graph[id].clone().with("shared_name", graph[id].name.as_str());
    Ok(id.out(0))
}
