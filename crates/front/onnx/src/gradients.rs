//! Adding gradients to a model. One node stands for the request, and a session differentiates it
//! once it knows the shapes of its feeds.

use std::sync::Arc;

use anabranch_ir::{Builder, Derivative, Mode, Value, Values};
use anabranch_tensor::{DType, Result, ensure, err};

use crate::Onnx;
use crate::graph::{Attr, Declared, Node};
use crate::plan::check_defined;

const DOMAIN: &str = "ai.anabranch";

impl Onnx {
    /// Adds the gradient of the sum of `ys`, weighted by `seeds` if there are any, by each of `xs`.
    /// Gives the names to fetch, which are also new outputs.
    pub fn add_gradients(
        &mut self,
        [ys, xs, seeds]: [&[&str]; 3],
        checkpoints: Option<usize>,
    ) -> Result<Vec<String>> {
        let mut types = vec![];
        for (names, role) in [(xs, "differentiate by"), (ys, "differentiate"), (seeds, "seed with")]
        {
            for name in names {
                check_defined(&self.model.graph, name, role)?;
                let ty = self.value_type(name)?;
                let word = ty.name().unwrap_or("not a tensor".into());
                let is_float = ty.dtype().is_some_and(DType::is_inexact);
                ensure!(is_float, "cannot {role} '{name}': it is {word}, not a float type");
                types.push(ty);
            }
        }
        let model = Arc::make_mut(&mut self.model);
        let mut names: Vec<String> = vec![];
        for (x, ty) in xs.iter().zip(types) {
            let is_used =
                |name: &String| model.graph.walk().any(|(_, it)| it.outputs.contains(name));
            let is_free =
                |it: &String| !model.graph.defines(it) && !names.contains(it) && !is_used(it);
            let numbered = (1..).map(|number| format!("grad_{number}/{x}"));
            let name = [format!("grad/{x}")].into_iter().chain(numbered).find(is_free);
            names.extend(name.clone());
            model.graph.outputs.extend(name.map(|name| Declared { name, ty }));
        }
        let counts = [("ys", ys.len()), ("checkpoints", checkpoints.unwrap_or(0))];
        let attr = |(name, count): (&str, usize)| {
            (name.into(), Attr::Int(count.try_into().unwrap_or(i64::MAX)))
        };
        model.opsets.insert(DOMAIN.into(), 1);
        model.graph.nodes.push(Node {
            domain: DOMAIN.into(),
            op: "Gradient".into(),
            opset: 1,
            inputs: [xs, ys, seeds].concat().into_iter().map(String::from).collect(),
            outputs: names.clone(),
            attrs: counts.map(attr).into(),
            ..Node::default()
        });
        Ok(names)
    }

    pub fn has_gradients(&self) -> bool {
        self.model.graph.nodes.iter().any(is_request)
    }
}

pub fn is_request(node: &Node) -> bool {
    node.domain == DOMAIN && node.op == "Gradient"
}

/// The names by which `node` differentiates.
pub fn sources(node: &Node) -> impl Iterator<Item = &str> {
    let count = if is_request(node) { node.outputs.len() } else { 0 };
    node.inputs.iter().take(count).map(String::as_str)
}

/// The results of a request, whose sources are already watched.
pub fn derive(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
    let missing = || err!("some inputs are missing");
    let (xs, rest) = inputs.split_at_checked(node.outputs.len()).ok_or_else(missing)?;
    let (ys, given) = rest.split_at_checked(node.attr("ys")?).ok_or_else(missing)?;
    let mut seeds = Values::new();
    for (i, &y) in ys.iter().enumerate() {
        let seed = given.get(i).map_or_else(|| b.number_like(y, 1.0), |&seed| Ok(seed))?;
        let (ours, theirs) = (b.dtype(y)?, b.dtype(seed)?);
        ensure!(ours == theirs, "a seed of {theirs} cannot weight a tensor of {ours}");
        let shape = b.shape_of(y)?;
        seeds.push(b.broadcast(seed, shape)?);
    }
    let checkpoints = Some(node.attr("checkpoints")?).filter(|&limit| limit > 0);
    let (of, wrt) = (ys.into(), xs.into());
    b.derivative(Derivative { mode: Mode::Reverse, of, wrt, seeds, checkpoints })
}
