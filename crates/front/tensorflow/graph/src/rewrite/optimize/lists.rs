//! Has list ops state the full shape of their elements, without which TFLite cannot lay a list
//! out. Keras leaves the batch unknown there, even when the input's shape is fixed.

use anabranch_tensor::{Result, Shape, Tensor};

use super::Fact;
use super::simplify::Simplifier;
use crate::rewrite::editor::Editor;
use crate::{Function, Node, NodeId, Port};

/// Whether `port` is used once in all of `function`, as an input or as a result.
fn is_used_once(function: &Function, port: Port) -> bool {
    let inputs = function.body.nodes().iter().flat_map(|node| &node.inputs);
    inputs.chain(&function.results).filter(|&&used| used == port).count() == 1
}

/// What `body` writes into the list that is its variable `index`, if it does nothing else with it.
fn written(body: &Function, index: usize) -> Option<Port> {
    let mut list = body.results[index];
    while is_used_once(body, list) {
        match (&*body.body[list.node].op, &*body.body[list.node].inputs) {
            ("Identity", &[same]) => list = same,
            ("TensorListSetItem", &[old, _, item]) if old == body.args[index].out(0) => {
                return is_used_once(body, old).then_some(item);
            }
            _ => break,
        }
    }
    None
}

/// Which input of a list op is the shape of the elements.
fn shape_input(op: &str) -> Option<usize> {
    match op {
        "TensorListReserve" => Some(0),
        "TensorListFromTensor" | "TensorListStack" => Some(1),
        "TensorListGetItem" | "TensorListGather" => Some(2),
        _ => None,
    }
}

impl Simplifier<'_, '_> {
    /// Passes on what is known of a list's elements, at a node that makes a list or reads one.
    pub fn follow_list(&mut self, id: NodeId) {
        let first = self.editor[id].inputs.first().map(|&port| self.fact(port)).unwrap_or_default();
        match (&*self.editor[id].op, first.shape.dims()) {
            ("TensorListFromTensor", Some([_, row @ ..])) => {
                let element = Shape::from_iter(row.iter().copied());
                self.state(id, &element);
                self.learn(id, [Fact { element, ..Fact::default() }]);
            }
            ("TensorListGetItem", _) if first.element.rank().is_some() => {
                self.state(id, &first.element);
                self.learn(id, [Fact::of_shape(first.element)]);
            }
            ("TensorListStack" | "TensorListGather", _) => {
                self.state(id, &first.element);
            }
            _ => {}
        }
    }

    /// `body` is the simplified body of loop `id`, and `variables` what holds of its arguments.
    pub fn size_lists(
        &mut self,
        id: NodeId,
        body: &Function,
        variables: &mut [Fact],
    ) -> Result<()> {
        let (mut probe, mut lists) = (body.clone(), vec![]);
        for (index, list) in self.editor[id].inputs.iter().enumerate() {
            let node = &self.editor[list.node];
            if node.op == "TensorListReserve"
                && !self.editor.notes(list.node).is_pinned
                && self.stated(list.node).is_some_and(|(_, shape)| shape.to_fixed().is_none())
                && let (Some(item), Ok(ty)) = (written(body, index), node.get("element_dtype"))
                && self.is_only_stacked(id, index)
            {
                probe.add_result(item, ty);
                lists.push((index, list.node));
            }
        }
        if lists.is_empty() || !self.optimizer.workshop.afford(body.body.len()) {
            return Ok(());
        }
        let probe = Editor::of_function(probe, &mut self.optimizer.workshop);
        let (_, facts) = self.optimizer.simplify(probe, variables)?;
        for ((index, list), Fact { shape, .. }) in
            lists.into_iter().zip(&facts[body.results.len()..])
        {
            if self.state(list, shape).is_some() {
                variables[index].element = shape.clone();
            }
        }
        Ok(())
    }

    /// Which input of a list op is the shape of its elements, and that shape, if it is a constant.
    fn stated(&self, id: NodeId) -> Option<(usize, Shape)> {
        let at = shape_input(&self.editor[id].op)?;
        let port = *self.editor[id].inputs.get(at)?;
        let given = self.fact(port).value.filter(|_| self.editor[port.node].op == "Const")?;
        let dims = given.data::<i32>().ok()?.iter().map(|&dim| usize::try_from(dim).ok());
        Some((at, if given.rank() == 0 { Shape::UNKNOWN } else { dims.collect() }))
    }

    /// Has a list op state a shape that is fixed, in place of a vaguer one.
    fn state(&mut self, id: NodeId, shape: &Shape) -> Option<()> {
        let ((at, old), dims) = (self.stated(id)?, shape.to_fixed()?);
        (old != *shape && old.admits(&dims)).then_some(())?;
        let dims = dims.iter().map(|&dim| i32::try_from(dim).ok()).collect::<Option<_>>()?;
        let (value, controls) =
            (Tensor::vector::<i32>(dims), &self.editor[self.editor[id].inputs[at].node].controls);
        let constant = self.editor.constant(id, "element_shape", value.clone(), controls.clone());
        self.learn(constant.node, [Fact::of_value(value)]);
        self.editor[id].inputs[at] = constant;
        Some(())
    }

    /// Whether only loop `id` takes the list that starts its variable `index`, and what the loop makes
    /// of it is only read. Then all of its elements come from that loop.
    fn is_only_stacked(&self, id: NodeId, index: usize) -> bool {
        let (editor, mut lists) = (&self.editor, vec![id.out(index)]);
        let users = |port: Port| {
            let takes = move |node: &Node| {
                node.inputs.iter().filter(|&&it| editor.resolve(it) == port).count()
            };
            editor
                .graph()
                .iter()
                .flat_map(move |(user, node)| std::iter::repeat_n(user, takes(node)))
        };
        let escapes =
            |port: Port| editor.function.results.iter().any(|&it| editor.resolve(it) == port);
        // An Identity that was bypassed still lies about, with no user.
        let is_live = |&user: &NodeId| editor.resolve(user.out(0)) == user.out(0) || user == id;
        let start = editor[id].inputs[index];
        if escapes(start) || !users(start).filter(is_live).eq([id]) {
            return false;
        }
        while let Some(list) = lists.pop() {
            for user in users(list) {
                match &*editor[user].op {
                    "Identity" => lists.push(user.out(0)),
                    "TensorListStack" | "TensorListGather" | "TensorListGetItem"
                    | "TensorListLength" => {}
                    _ => return false,
                }
            }
            if escapes(list) {
                return false;
            }
        }
        true
    }
}
