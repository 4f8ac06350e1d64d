//! The ops that only read a variable, and what each becomes when it is given the value.

use anabranch_tensor::{Result, Tensor};

use super::handles::Handle;
use crate::rewrite::editor::Editor;
use crate::{DataType, Node, NodeId};

/// Rewrites a node that only reads the variable at its first input. Returns false for any other.
pub(super) fn read(editor: &mut Editor, id: NodeId, handle: &Handle) -> Result<bool> {
    let Node { op, mut inputs, mut controls, .. } = editor[id].clone();
    let old = editor[id].clone();
    if old.get_opt("dtype")?.is_some_and(|ty: DataType| ty != handle.ty) {
        return Ok(false);
    }
    let gather = |op| {
        Result::<_>::Ok(
            Node::new("", op, [])
                .with("Tparams", handle.ty)
                .with("Tindices", old.get::<DataType>("Tindices")?),
        )
    };
    let node = match &*op {
        "ReadVariableOp" => Node::new("", "Identity", []).with("T", handle.ty),
        "VariableShape" => Node::new("", "Shape", [])
            .with("T", handle.ty)
            .with("out_type", old.get::<DataType>("out_type")?),
        "ResourceGatherNd" => gather("GatherNd")?,
        "ResourceGather" => {
            let batch_dims = old.get::<i64>("batch_dims")?;
            let anchor = editor.anchor(id, inputs[0], handle.ty);
            inputs.push(editor.constant(id, "axis", Tensor::scalar(batch_dims), [anchor]));
            gather("GatherV2")?.with("Taxis", DataType::I64).with("batch_dims", batch_dims)
        }
        "VarIsInitializedOp" | "IsVariableInitialized" | "DisableCopyOnRead" => {
            controls.push(editor.anchor(id, inputs.remove(0), handle.ty));
            if op == "DisableCopyOnRead" {
                Node::new("", "NoOp", [])
            } else {
                Node::constant("", Tensor::scalar(true))
            }
        }
        _ => return Ok(false),
    };
    editor.replace(id, Node { inputs, controls, ..node });
    Ok(true)
}
