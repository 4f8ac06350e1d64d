//! Makes every value visible where it is read, and drops the plumbing that nothing uses.

use std::collections::hash_map::Entry;

use anabranch_tensor::{Result, Shape, Tensor, bail};
use rustc_hash::FxHashMap;

use super::Client;
use super::program::{Kind, Need, Program};
use crate::{Attr, DataType, Node, NodeId, Port};

pub(super) fn tidy(program: &mut Program, client: Client) -> Result<()> {
    sweep(program);
    export_values(program)?;
    if client == Client::TensorFlow {
        program.ids().try_for_each(|id| use_stock_ops(program, id))?;
    }
    Ok(())
}

fn sweep(program: &mut Program) {
    let mut live = vec![false; program.items.len()];
    let is_root = |&id: &NodeId| {
        program[id].need == Need::Always && !matches!(program[id].kind, Kind::Discarded)
    };
    let mut pending: Vec<_> = program.ids().filter(is_root).collect();
    pending.extend(program.results.iter().map(|port| port.node));
    pending.extend(program.pins.iter().chain(&program.control_results));
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut live[id.index()], true) {
            continue;
        }
        let item = &program[id];
        pending.extend(item.node.inputs.iter().map(|port| port.node));
        pending.extend(
            item.node.controls.iter().filter(|&&control| program[control].need != Need::IfRead),
        );
        pending.extend(program.regions[item.region.0].owner);
        if let Kind::Phi(whole) | Kind::Carry(whole) | Kind::Param(whole) = item.kind {
            pending.push(whole);
        }
    }
    let is_live = |id: &NodeId| live[id.index()];
    program.regions.iter_mut().for_each(|region| region.steps.retain(is_live));
    for (item, &is_kept) in program.items.iter_mut().zip(&live) {
        item.node.controls.retain(is_live);
        match &mut item.kind {
            kind if !is_kept => (*kind, item.node) = (Kind::Discarded, Node::default()),
            Kind::Branch(branch) => branch.phis.retain(is_live),
            Kind::Loop(looped) => looped.carries.retain(|carry| is_live(&carry.node)),
            _ => {}
        }
    }
}

/// A value that is read outside its arm becomes a result of the branch, undefined in other arms.
fn export_values(program: &mut Program) -> Result<()> {
    let mut exported: FxHashMap<Port, Port> = FxHashMap::default();
    for id in program.ids() {
        for position in 0..program[id].node.inputs.len() {
            let mut port = program[id].node.inputs[position];
            let visible =
                program.common_region(program[port.node].region, program.reader(id, position));
            for owner in program.owners(program[port.node].region, visible).collect::<Vec<_>>() {
                if let Entry::Vacant(entry) = exported.entry(port) {
                    let arms = program.parts(owner).iter();
                    let values: Vec<_> = arms
                        .map(|&arm| (arm == program[port.node].region).then_some(port))
                        .collect();
                    entry.insert(program.add_phi(owner, &values, program.type_of(port)?));
                }
                port = exported[&port];
            }
            program[id].node.inputs[position] = port;
        }
    }
    Ok(())
}

/// Replaces an `_Undefined` by any value of its type, and a `_DeadTensor` by one that fails first.
fn use_stock_ops(program: &mut Program, id: NodeId) -> Result<()> {
    if !matches!(&*program[id].node.op, "_Undefined" | "_DeadTensor") {
        return Ok(());
    }
    let (node, region) = (program[id].node.clone(), program[id].region);
    let mut added = vec![];
    let mut add = |node: Node| {
        added.push(program.add_to(node, Kind::Op, region));
        added[added.len() - 1]
    };
    let named = |part: &str| format!("{}/{part}", node.name);
    let mut filler = match node.get("T")? {
        DataType::VARIANT => {
            let unknown = add(Node::constant(named("unknown"), Tensor::scalar(-1))).out(0);
            let list = Node::new(&node.name, "EmptyTensorList", [unknown, unknown]);
            list.with("element_dtype", DataType::F32).with("shape_type", DataType::I32)
        }
        DataType::RESOURCE => (Node::new(&node.name, "VarHandleOp", [])
            .with("dtype", DataType::F32))
        .with("shape", Shape::UNKNOWN),
        ty if ty.is_ref() => bail!("'{}' would pass a reference out of a branch", node.name),
        ty => Node::constant(&node.name, Tensor::zeros(ty.to_dtype()?, &[])?),
    };
    if let Some(message) = node.get_opt::<&[u8]>("message")? {
        let condition = add(Node::constant(named("condition"), Tensor::scalar(false))).out(0);
        let message =
            add(Node::constant(named("message"), Tensor::scalar(message.to_vec()))).out(0);
        let check = Node::new(named("Assert"), "Assert", [condition, message]);
        filler.controls.push(add(check.with("T", Attr::list([DataType::STRING]))));
    }
    program[id].node = Node { device: node.device, ..filler };
    if !added.is_empty() {
        let steps = &mut program.regions[region.0].steps;
        let position = steps.iter().rposition(|&step| step == id).unwrap_or(0);
        steps.splice(position..position, added);
    }
    Ok(())
}
