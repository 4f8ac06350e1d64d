//! Finds the carries of a loop that only count upwards. Indexing by one needs no test for a
//! negative index, so the optimiser sees a loop over rows.

use anabranch_ir::{Builder, Value};
use anabranch_tensor::Tensor;

use super::Scope;
use crate::graph::{Attr, Graph, Node};

/// Whether the carry that starts as `init`, and that `body` takes as `input` and gives as `output`,
/// is an integer that starts at zero or more, and grows by a constant.
pub(super) fn is_counter(
    b: &Builder,
    scope: &Scope,
    body: &Graph,
    init: Value,
    [input, output]: [usize; 2],
) -> bool {
    let is_natural = |tensor: &Tensor| {
        tensor.len() == 1 && tensor.to_i64s().is_ok_and(|all| (0..1 << 20).contains(&all[0]))
    };
    let is_step = |name: &str| {
        let (name, maker) = source(body, name);
        let tensor = match maker {
            Some(node) if node.full_op() == "Constant" => match node.attrs.get("value") {
                Some(Attr::Tensor(stored)) => Some(&stored.tensor),
                _ => None,
            },
            _ if body.defines(name) => body.initializers.get(name).map(|it| &it.tensor),
            _ => scope.find(name).and_then(|slot| b.as_constant(slot.value)),
        };
        tensor.is_some_and(is_natural)
    };
    let ends = body.inputs.get(input).zip(body.outputs.get(output));
    let Some((input, output)) = ends.filter(|_| b.as_constant(init).is_some_and(is_natural)) else {
        return false;
    };
    let sum = source(body, &output.name).1.filter(|node| node.full_op() == "Add");
    let Some([x, y]) = sum.map(|node| &node.inputs[..]) else { return false };
    [[x, y], [y, x]].iter().any(|[old, step]| source(body, old).0 == input.name && is_step(step))
}

/// The name that `name` is a copy of, and the node of `graph` that gives that.
fn source<'g>(graph: &'g Graph, mut name: &'g str) -> (&'g str, Option<&'g Node>) {
    loop {
        match graph.producer(name) {
            Some(node) if node.full_op() == "Identity" && node.inputs.len() == 1 => {
                name = &node.inputs[0];
            }
            maker => return (name, maker),
        }
    }
}
