//! `anabranch convert --verify`: runs a model before and after conversion, on the same inputs.

use std::collections::BTreeMap;
use std::time::Duration;

use anabranch::internal::tensor::{bail, dispatch, element_count, ensure, err, memory};
use anabranch::internal::tensorflow::graph::{Node, Port};
use anabranch::internal::tensorflow::{TensorFlow, is_placeholder, stated_shape};
use anabranch::internal::{Interface, ModelInternals, Named};
use anabranch::{DType, Error, Model, Result, RunOptions, Session, SessionOptions, Shape, Tensor};

use crate::convert::find_input;
use crate::inputs::Input;
use crate::{literal, progress, strs};

/// A generated input may send a loop round for ever.
const PATIENCE: Duration = Duration::from_secs(30);

/// Says how far apart the results are. It is an error that they differ, or cannot be compared.
pub fn compare(
    before: &TensorFlow,
    after: &TensorFlow,
    kept: &[String],
    given: &[Input],
    settings: &SessionOptions,
) -> Result<String> {
    let mut feeds = given_feeds(before, given)?;
    let fetches = fetches(before, after, kept, &feeds);
    generate_feeds(before, &fetches, &mut feeds).map_err(nothing_compared)?;
    let run_side = |side: usize| {
        let model = Model::of([before, after][side].clone());
        // Conversion may have found an input to be needless.
        let kept = feeds.iter().filter(|(name, _)| model.front().tensor(name).is_some());
        let (names, values): (Vec<_>, Vec<_>) =
            kept.map(|(name, it)| (&**name, it.clone())).unzip();
        run(&model, &strs(&fetches), &names, &values, settings)
    };
    judge(&run_side, &fetches, [given.len(), feeds.len().saturating_sub(given.len())])
}

/// Like [`compare`], for a model and the file that has this `interface` to it.
pub fn compare_at(
    models: [&Model; 2],
    interface: &Interface,
    given: &[Input],
    settings: &SessionOptions,
) -> Result<String> {
    let is_for = |input: &Input, it: &Named| input.name == it.name || input.name == it.tensor.name;
    if let Some(stray) =
        given.iter().find(|input| !interface.inputs.iter().any(|it| is_for(input, it)))
    {
        bail!(NotFound, "there is no input '{}'", stray.name);
    }
    let (mut values, mut random) = (vec![], fastrand::Rng::with_seed(0));
    for (named, typed) in interface.inputs.iter().map(|it| (it, models[1].front().tensor(&it.name)))
    {
        let (dtype, shape) = typed
            .and_then(|it| Some((it.dtype?, it.shape)))
            .ok_or_else(|| err!("'{}' is not a tensor", named.name))?;
        values.push(match given.iter().find(|input| is_for(input, named)) {
            Some(input) => input.to_tensor(dtype)?,
            None => generate(dtype, &smallest(&shape), &mut random)?,
        });
    }
    let run_side = |side: usize| {
        let [feeds, fetches] = [&interface.inputs, &interface.outputs].map(|all| {
            Vec::from_iter(all.iter().map(|it| [&it.tensor.name, &it.name][side].as_str()))
        });
        run(models[side], &fetches, &feeds, &values, settings)
    };
    let fetches = Vec::from_iter(interface.outputs.iter().map(|it| it.name.clone()));
    judge(&run_side, &fetches, [given.len(), values.len().saturating_sub(given.len())])
}

/// `run_side` runs the original for 0, and the converted model for 1.
fn judge(
    run_side: &dyn Fn(usize) -> Result<Vec<Tensor>>,
    fetches: &[String],
    [given, generated]: [usize; 2],
) -> Result<String> {
    let run_before = || {
        ensure!(!fetches.is_empty(), "nothing in it looks like a result; name one with --keep");
        progress::begin("Verifying: running the original model");
        let expected = run_side(0)?;
        ensure!(
            expected.iter().any(is_informative),
            "every result is empty or NaN; give other values with --input"
        );
        Ok(expected)
    };
    let expected = run_before().map_err(nothing_compared)?;
    progress::begin("Verifying: running the converted model");
    let actual = run_side(1).map_err(|error| {
        error.note("verify: only the converted model fails, so nothing was written")
    })?;
    let gaps = |actual: &[Tensor]| {
        expected.iter().zip(actual).map(|(a, b)| gap(a, b)).collect::<Result<Vec<_>>>()
    };
    let differences: Vec<_> = gaps(&actual)?.into_iter().zip(fetches).collect();
    if let Some((gap, name)) = differences.iter().find(|(gap, _)| !gap.is_rounding) {
        if gaps(&run_side(0)?)?.iter().any(|gap| !gap.is_rounding) {
            return Err(nothing_compared(err!(
                FailedPrecondition,
                "the results differ from run to run"
            )));
        }
        bail!(
            Internal,
            "verify: '{name}' differs by {:e} after conversion, so nothing was written",
            gap.size
        );
    }
    let largest = differences
        .iter()
        .max_by(|a, b| a.0.size.total_cmp(&b.0.size))
        .filter(|(gap, _)| gap.size > 0.0);
    let largest =
        largest.map_or("0".into(), |(gap, name)| format!("{:.1e}, in '{name}'", gap.size));
    Ok(format!(
        "verify: the largest difference is {largest} ({} results; {given} given and {generated} generated inputs)",
        fetches.len()
    ))
}

fn nothing_compared(error: Error) -> Error {
    error.note("verify: the original model gave nothing to compare with, so nothing was written")
}

fn is_informative(result: &Tensor) -> bool {
    let is_all_nan = |x: Tensor| x.data::<f64>().is_ok_and(|x| x.iter().all(|x| x.is_nan()));
    let numbers = result.dtype().is_float().then(|| literal::convert(result.clone(), DType::F64));
    !result.is_empty() && !numbers.is_some_and(|numbers| numbers.is_ok_and(is_all_nan))
}

fn given_feeds(model: &TensorFlow, given: &[Input]) -> Result<BTreeMap<String, Tensor>> {
    let module = &model.0.module;
    let feed = |input: &Input| {
        let port = find_input(model, &input.name)?;
        let ty = module.graph.port_type(port, &module.library);
        let dtype =
            ty.ok_or_else(|| err!("the type of '{}' is not known", input.name))?.to_dtype()?;
        Ok((module.graph.port_name(port), input.to_tensor(dtype)?))
    };
    given.iter().map(feed).collect()
}

/// The kept tensors, or else the signatures' outputs, or else what looks like a result.
fn fetches(
    before: &TensorFlow,
    after: &TensorFlow,
    kept: &[String],
    feeds: &BTreeMap<String, Tensor>,
) -> Vec<String> {
    let (stored, module) = (&before.0, &before.0.module);
    let outputs = stored.signatures.values().flat_map(|signature| signature.outputs().values());
    let mut ports: Vec<Port> = match kept {
        [] if stored.signatures.is_empty() => module.default_outputs(),
        [] => outputs.filter_map(|info| module.graph.find_port(&info.name)).collect(),
        names => names.iter().filter_map(|name| module.graph.find_port(name)).collect(),
    };
    ports.sort_unstable();
    ports.dedup();
    ports.retain(|&port| {
        let node = &module.graph[port.node];
        let is_tensor =
            module.graph.port_type(port, &module.library).is_some_and(|ty| ty.dtype().is_some());
        let is_unknown = module.library.signature(&node.op).is_none();
        (is_tensor || is_unknown)
            && !is_placeholder(node)
            && after.0.module.graph.find(&node.name).is_some()
    });
    ports
        .into_iter()
        .map(|port| module.graph.port_name(port))
        .filter(|name| !feeds.contains_key(name))
        .collect()
}

/// Adds a value for each placeholder that the fetches need and that has none.
fn generate_feeds(
    model: &TensorFlow,
    fetches: &[String],
    feeds: &mut BTreeMap<String, Tensor>,
) -> Result<()> {
    let (module, graph) = (&model.0.module, &model.0.module.graph);
    let mut random = fastrand::Rng::with_seed(0);
    let mut seen = vec![false; graph.len()];
    let mut pending: Vec<_> = fetches.iter().filter_map(|name| graph.find_port(name)).collect();
    while let Some(port) = pending.pop() {
        let (node, name): (&Node, _) = (&graph[port.node], graph.port_name(port));
        if feeds.contains_key(&name) || std::mem::replace(&mut seen[port.node.index()], true) {
            continue;
        }
        pending.extend(node.inputs.iter().copied().chain(node.controls.iter().map(|id| id.out(0))));
        if is_placeholder(node) && node.inputs.is_empty() {
            let dims = smallest(&stated_shape(module, port));
            feeds.insert(name, generate(node.get("dtype")?, &dims, &mut random)?);
        }
    }
    Ok(())
}

/// Floats between -1 and 1. Other inputs are often counts, indices or flags, which one suits.
fn generate(dtype: DType, dims: &[usize], random: &mut fastrand::Rng) -> Result<Tensor> {
    if matches!(dtype, DType::String | DType::Bool) {
        return Tensor::zeros(dtype, dims);
    }
    let mut values = memory::filled(1.0f64, element_count(dims)?)?;
    if dtype.is_float() {
        values.fill_with(|| 2.0 * random.f64() - 1.0);
    }
    literal::convert(Tensor::new(dims, values)?, dtype)
}

fn smallest(shape: &Shape) -> Vec<usize> {
    shape.dims().unwrap_or(&[]).iter().map(|dim| dim.unwrap_or(1)).collect()
}

fn run(
    model: &Model,
    fetches: &[&str],
    feeds: &[&str],
    values: &[Tensor],
    settings: &SessionOptions,
) -> Result<Vec<Tensor>> {
    let limits = RunOptions::default().timeout(PATIENCE);
    let session = Session::with_options(model, settings.clone().opening(limits.clone()))?;
    session.compile(fetches, feeds, &[])?.run_with(values, &limits)
}

struct Gap {
    size: f64,
    /// Whether arithmetic done in another order can explain it.
    is_rounding: bool,
}

#[allow(clippy::useless_conversion, reason = "only one complex type has f64 parts")]
fn gap(expected: &Tensor, actual: &Tensor) -> Result<Gap> {
    let numbers = |tensor: &Tensor| -> Result<Vec<f64>> {
        dispatch!(tensor.dtype(), [complex], T => Ok(tensor.data::<T>()?.iter().flat_map(|z| [z.re, z.im]).map(f64::from).collect()),
            _ => Ok(literal::convert(tensor.clone(), DType::F64)?.data::<f64>()?.into()))
    };
    let dtype = expected.dtype();
    if expected.is_identical(actual) {
        return Ok(Gap { size: 0.0, is_rounding: true });
    } else if (dtype, expected.dims()) != (actual.dtype(), actual.dims())
        || !(dtype.is_float() || dtype.is_complex())
    {
        return Ok(Gap { size: f64::INFINITY, is_rounding: false });
    }
    let (expected, actual) = (numbers(expected)?, numbers(actual)?);
    let difference = |(&a, &b): (&f64, &f64)| match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        size if size.is_nan() => f64::INFINITY,
        size => size,
    };
    let size = expected.iter().zip(&actual).map(difference).fold(0.0, f64::max);
    let scale =
        expected.iter().filter(|x| x.is_finite()).fold(1.0, |scale: f64, x| scale.max(x.abs()));
    let tolerance = if dtype.size() == 2 { 3e-2 } else { 1e-4 };
    Ok(Gap { size, is_rounding: size <= tolerance * scale })
}
