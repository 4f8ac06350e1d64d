//! Spells old ops as TensorFlow now does, since tools such as TFLite know only the new spelling.

use anabranch_tensor::Result;

use super::simplify::Simplifier;
use crate::{DataType, Node, NodeId};

impl Simplifier<'_, '_> {
    /// Makes a ClipByValue with scalar bounds a Minimum and a Maximum.
    pub fn clip_by_value(&mut self, id: NodeId) -> Result<()> {
        let node = self.editor[id].clone();
        let is_scalar = |port| self.fact(port).shape.rank() == Some(0);
        match (&node.inputs[..], node.get::<DataType>("T")) {
            (
                &[value, low, high],
                Ok(ty @ (DataType::F32 | DataType::F64 | DataType::I32 | DataType::I64)),
            ) if is_scalar(low) && is_scalar(high) => self.expand(id, |this| {
                let capped =
                    this.editor.part_of(id, "Minimum", "Minimum", [value, high]).with("T", ty);
                let capped = this.editor.add(Node { controls: node.controls.clone(), ..capped });
                this.editor
                    .replace(id, Node::new("", "Maximum", [capped.out(0), low]).with("T", ty));
                Ok(())
            }),
            _ => Ok(()),
        }
    }
}
