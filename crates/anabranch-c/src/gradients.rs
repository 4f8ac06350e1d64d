//! Gradients, through any branch, loop or call, and of other gradients.

use std::ffi::{c_char, c_int};

use anabranch::internal::ModelInternals;
use anabranch::internal::tensorflow::TensorFlow;
use anabranch::{GradientOptions, Model};
use anabranch_graph::{DataType, Module, Node, Port};
use anabranch_tensor::{Result, ensure};

use crate::graph::{TF_Graph, TF_Output, ancestors};
use crate::import::{is_in_use, unused};
use crate::pointers::{fill, items, text};
use crate::status::{TF_Status, guard};

/// Adds the gradient of `ys` by each of `xs`, under `scope`.
fn add(
    module: &mut Module,
    scope: &str,
    ys: &[Port],
    xs: &[Port],
    seeds: &[Port],
) -> Result<Vec<Port>> {
    let names = [ys, xs, seeds]
        .map(|it| it.iter().map(|&port| module.graph.port_name(port)).collect::<Vec<_>>());
    let [ys, xs, seeds] =
        names.each_ref().map(|it| it.iter().map(String::as_str).collect::<Vec<_>>());
    let mut model = Model::of(TensorFlow(module.clone().into()));
    model.add_gradients_with(&ys, &xs, &GradientOptions::default().seeds(&seeds))?;
    let request = model.tensorflow("read")?.0.module.graph.nodes()[module.graph.len()].clone();
    let dtypes: Vec<DataType> = request.get("Tout")?;
    let request = module.graph.add_unique(Node { name: format!("{scope}/all"), ..request });
    // Clients expect each gradient to be the first output of an operation.
    let each = |(index, dtype)| {
        Node::new(format!("{scope}/gradient"), "Identity", [request.out(index)]).with("T", dtype)
    };
    Ok(dtypes.into_iter().enumerate().map(|it| module.graph.add_unique(each(it)).out(0)).collect())
}

/// TF_AddGradientsWithPrefix with a null prefix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradients(
    graph: &TF_Graph,
    y: *const TF_Output,
    ny: c_int,
    x: *const TF_Output,
    nx: c_int,
    dx: *const TF_Output,
    status: Option<&mut TF_Status>,
    dy: *mut TF_Output,
) {
    TF_AddGradientsWithPrefix(graph, std::ptr::null(), y, ny, x, nx, dx, status, dy);
}

/// Adds the gradient of the sum of all `y` by each `x`, and writes those `nx` outputs to `dy`. `dx` is
/// null, or weights the elements of each `y`. An `x` that `y` depends on only through StopGradient gets
/// a null operation; one that it does not depend on at all is an error. The new operations are under
/// `prefix`, which must be unused, or under a fresh "gradients" if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradientsWithPrefix(
    graph: &TF_Graph,
    prefix: *const c_char,
    y: *const TF_Output,
    ny: c_int,
    x: *const TF_Output,
    nx: c_int,
    dx: *const TF_Output,
    status: Option<&mut TF_Status>,
    dy: *mut TF_Output,
) {
    guard(status, || {
        let mut state = graph.lock();
        let (ys, xs) = (state.ports(items(y, ny))?, state.ports(items(x, nx))?);
        let (seeds, module) = (state.ports(items(dx, ny))?, state.module());
        let scope = match prefix.is_null() {
            true => unused("gradients", |name| is_in_use(&module.graph, name)),
            false => text(prefix).into(),
        };
        ensure!(!is_in_use(&module.graph, &scope), "the prefix '{scope}' is in use");

        let roots = || ys.iter().map(|y| y.node);
        let is_reached = ancestors(module, roots(), |_| false);
        for &x in &xs {
            ensure!(is_reached[x.node.index()], "no y depends on '{}'", module.graph.port_name(x));
        }
        let is_live = ancestors(module, roots(), |node| node.op == "StopGradient");
        let live: Vec<_> = xs.iter().copied().filter(|x| is_live[x.node.index()]).collect();
        let added = if live.is_empty() {
            vec![]
        } else {
            state.extend(|module| add(module, &scope, &ys, &live, &seeds))?
        };
        let mut added = added.into_iter().map(|port| state.output(port));
        let stopped = TF_Output { index: -1, ..TF_Output::default() };
        let gradients = xs
            .iter()
            .map(|x| is_live[x.node.index()].then(|| added.next()).flatten().unwrap_or(stopped));
        Ok(fill(dy, nx, gradients))
    });
}
