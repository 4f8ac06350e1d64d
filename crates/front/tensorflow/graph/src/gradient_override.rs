//! What a node says of its own gradient, when that is not its op's.

use anabranch_tensor::{Result, ensure};

use crate::{Attr, DataType, FuncRef, Graph, Node, Port};

const NAME: &str = "_gradient_op_type";
const FUNCTION: &str = "_gradient_function";
const CAPTURES: &str = "_gradient_captures";
const TARGETS: &str = "_gradient_targets";

/// The gradient of an IdentityN whose inputs are an op's outputs, then that op's inputs, and then
/// the tensors that the gradient function captures.
pub struct BoundGradient {
    /// Takes a cotangent for each of the op's outputs, and then the captures.
    pub function: FuncRef,
    /// How many outputs the op has, which is also how many inputs.
    pub arity: usize,
    /// For each result of the function, the op's input whose cotangent it is.
    pub targets: Vec<usize>,
}

impl BoundGradient {
    /// Splits something that has an entry for each input of the IdentityN into the op's outputs,
    /// the op's inputs and the captures.
    pub fn split<'a, T>(&self, entries: &'a [T]) -> [&'a [T]; 3] {
        [&entries[..self.arity], &entries[self.arity..2 * self.arity], &entries[2 * self.arity..]]
    }
}

impl Graph {
    /// Whether `node` is the custom gradient of TensorFlow's own `silu`, or of its `tanh` on
    /// float64. Both are the true derivative, so a graph file need not hold them.
    pub fn is_stock_custom_gradient(&self, node: &Node) -> bool {
        let inputs_of = |port: &Port, op: &str| {
            Some(&self[port.node]).filter(|node| node.op == op).map_or(&[][..], |it| &it.inputs)
        };
        let is_silu = |y, x, is_scaled: &dyn Fn(&Port) -> bool| {
            matches!(inputs_of(y, "Mul"), [factor, gate] if factor == x
                && matches!(inputs_of(gate, "Sigmoid"), [scaled] if is_scaled(scaled)))
        };
        node.op == "IdentityN"
            && node.gradient_override().is_some_and(|name| name.starts_with("CustomGradient-"))
            && match &node.inputs[..] {
                [y, x] if inputs_of(y, "Tanh") == [*x] => {
                    self[y.node].get("T") == Ok(DataType::F64)
                }
                [y, x] => is_silu(y, x, &|scaled| scaled == x),
                [y, x, beta] => is_silu(y, x, &|scaled| inputs_of(scaled, "Mul") == [*beta, *x]),
                _ => false,
            }
    }
}

impl Node {
    /// The name under which a program registered this node's gradient, as `tf.custom_gradient` and
    /// `gradient_override_map` do. TensorFlow also names the ordinary gradient of each call.
    pub fn gradient_override(&self) -> Option<&str> {
        let Attr::String(name) = self.attrs.get(NAME)? else { return None };
        let name = str::from_utf8(name).unwrap_or("?");
        (!name.is_empty() && name != self.op && !name.starts_with("PartitionedCall"))
            .then_some(name)
    }

    /// The function that [`bind_gradients`](crate::bind_gradients) found for the override.
    pub fn bound_gradient(&self) -> Result<Option<BoundGradient>> {
        let Some(function) = self.get_opt::<&FuncRef>(FUNCTION)? else { return Ok(None) };
        let (captures, targets): (usize, Vec<usize>) = (self.get(CAPTURES)?, self.get(TARGETS)?);
        let arity = self.inputs.len().saturating_sub(captures) / 2;
        let fits = self.op == "IdentityN"
            && 2 * arity + captures == self.inputs.len()
            && targets.iter().all(|&target| target < arity);
        ensure!(fits, "its inputs do not fit its gradient function '{}'", function.name);
        Ok(Some(BoundGradient { function: function.clone(), arity, targets }))
    }

    /// Records a gradient. The node must have all its inputs.
    pub(crate) fn set_bound_gradient(&mut self, gradient: BoundGradient) {
        self.attrs.set(FUNCTION, gradient.function);
        self.attrs.set(CAPTURES, self.inputs.len() - 2 * gradient.arity);
        self.attrs.set(TARGETS, Attr::list(gradient.targets));
    }

    /// Moves the override of `other` to this node.
    pub(crate) fn take_gradient_override(&mut self, other: &mut Self) {
        other.attrs.remove(NAME).into_iter().for_each(|name| self.attrs.set(NAME, name));
    }
}
