//! Works out what is known of a stateless node's outputs, and makes it a constant if that is all.

use anabranch_tensor::{Bytes, Result, Shape, Tensor};

use super::Fact;
use super::simplify::Simplifier;
use crate::rewrite::region;
use crate::{DataType, Node, NodeId, TensorAttr};

fn bytes_of(tensor: &Tensor) -> usize {
    let text = tensor.data::<Bytes>().map_or(0, |strings| strings.iter().map(Vec::len).sum());
    tensor.len() * tensor.dtype().size().max(1) + text
}

/// The size of a tensor if its shape is known, and else zero.
fn bytes_for(shape: &Shape, ty: DataType) -> usize {
    let size = ty.dtype().map_or(1, |dtype| dtype.size().max(1));
    shape
        .to_fixed()
        .map_or(0, |dims| dims.iter().fold(size, |bytes, &dim| bytes.saturating_mul(dim)))
}

impl Simplifier<'_, '_> {
    pub fn fold(&mut self, id: NodeId) -> Result<()> {
        if self.editor[id].op == "Const" {
            self.constant(id);
            return Ok(());
        }
        let (node, inputs, options) =
            (self.editor[id].clone(), self.input_facts(id), self.optimizer.options);
        let Ok([input_types, types]) = region::types(&node, &self.optimizer.workshop.library)
        else {
            return Ok(());
        };
        let inferred =
            options.evaluator.infer(&node, &inputs).filter(|facts| facts.len() == types.len());
        let Some(facts) = inferred else { return Ok(()) };
        let Some(values) = ((options.may_fold)(&node) && node.gradient_override().is_none())
            .then(|| self.values(&node, &inputs, &facts, &types))
            .flatten()
        else {
            self.learn(id, facts.into_iter().map(|fact| Fact::of_shape(fact.shape)));
            return Ok(());
        };
        // The constant is live, and is ready, just when the node would have been.
        let mut controls = node.controls;
        for (input, ty) in node.inputs.into_iter().zip(input_types) {
            if self.editor[input.node].op == "Const" && !self.editor.notes(input.node).is_fed {
                controls.extend(&self.editor[input.node].controls);
            } else if self.editor.notes(input.node).taint.any() {
                controls.push(self.editor.anchor(id, input, ty));
            }
        }
        self.expand(id, |this| {
            if let [value] = &values[..] {
                this.editor.replace(id, Node { controls, ..Node::constant("", value.clone()) });
            } else {
                let constant = |value| this.editor.constant(id, "folded", value, controls.clone());
                let outputs: Vec<_> = values.into_iter().map(constant).collect();
                this.editor.replace_by_outputs(id, &outputs, &types, vec![]);
            }
            Ok(())
        })
    }

    fn constant(&mut self, id: NodeId) {
        self.bypass_controls(id);
        let node = &self.editor[id];
        let Ok(attr) = node.get::<&TensorAttr>("value") else { return };
        // A value given as one repeated element may stand for any number of them.
        let is_affordable = matches!(attr, TensorAttr::Dense(_))
            || bytes_for(&attr.shape(), attr.data_type())
                <= self.optimizer.options.max_constant_bytes;
        let is_well_typed = node.get("dtype") == Ok(attr.data_type());
        let value = (is_affordable && is_well_typed).then(|| attr.to_tensor().ok()).flatten();
        self.learn(id, [Fact { value, ..Fact::of_shape(attr.shape()) }]);
    }

    /// The node's outputs, if they can be had within the budget.
    fn values(
        &mut self,
        node: &Node,
        inputs: &[Fact],
        facts: &[Fact],
        types: &[DataType],
    ) -> Option<Vec<Tensor>> {
        let known = |facts: &[Fact]| {
            facts.iter().map(|fact| fact.value.clone()).collect::<Option<Vec<_>>>()
        };
        let given: usize = inputs.iter().filter_map(|fact| fact.value.as_ref()).map(bytes_of).sum();
        let options = self.optimizer.options;
        let limit = options.max_constant_bytes.max(given).min(self.optimizer.spare_bytes);
        let expected = facts.iter().zip(types).map(|(fact, &ty)| bytes_for(&fact.shape, ty));
        if expected.fold(0, usize::saturating_add) > limit
            || types.iter().any(|ty| ty.dtype().is_none())
        {
            return None;
        }
        let values = known(facts).or_else(|| options.evaluator.evaluate(node, &known(inputs)?))?;
        let bytes: usize = values.iter().map(bytes_of).sum();
        let is_well_typed =
            values.iter().map(|value| DataType::from(value.dtype())).eq(types.iter().copied());
        (bytes <= limit && is_well_typed).then(|| {
            self.optimizer.spare_bytes -= bytes;
            values
        })
    }
}
