//! `anabranch run`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anabranch::internal::ModelInternals;
use anabranch::internal::files::npy;
use anabranch::internal::front::{Endpoint, Signature};
use anabranch::internal::tensor::{bail, ensure, err};
use anabranch::{
    DType, Device, Engine, GradientOptions, Model, Result, RunOptions, Session, SessionOptions,
    Tensor,
};

use crate::inputs::Input;
use crate::{Source, progress, protect_inputs, show, strs};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// The signature whose keys name the inputs and outputs [default: serving_default, or the only one]
    #[arg(long, short, value_name = "NAME")]
    signature: Option<String>,
    /// A value to feed: NAME=FILE.npy, NAME=LITERAL such as x=[[1,2]], or FILE.npz for all its arrays
    #[arg(long, short, value_name = "NAME=VALUE")]
    input: Vec<String>,
    /// A tensor to compute [default: the signature's outputs, or the tensors that nothing uses]
    #[arg(long, short, value_name = "NAME")]
    fetch: Vec<String>,
    /// Also gives, as grad/NAME, the gradient of the sum of the float results by this input, tensor or variable
    #[arg(long, value_name = "NAME")]
    grad_wrt: Vec<String>,
    /// The most states of a loop that a gradient may hold [default: all that it needs]
    #[arg(long, value_name = "N", requires = "grad_wrt")]
    checkpoints: Option<std::num::NonZeroUsize>,
    /// A node to run for its effect, such as an initializer, before the fetches are computed
    #[arg(long, value_name = "NODE")]
    init: Vec<String>,
    /// Saves the results as a NumPy archive
    #[arg(long, short, value_name = "FILE.npz")]
    output: Option<PathBuf>,
    /// Prints the results whole, as JSON
    #[arg(long)]
    json: bool,
    /// Stops the run after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Prints time by loop and node, trip counts, devices, transfers and fallbacks to standard error
    #[arg(long)]
    profile: bool,
    /// Prints to standard error what is off the fast path, where and why
    #[arg(long)]
    explain: bool,
    /// What runs the model: compiled code, or the slow interpreter that defines its meaning
    #[arg(long, value_parser = ["native", "interpreter"], default_value = "native")]
    engine: String,
    /// Where the nodes that name no device run
    #[arg(long, value_parser = ["cpu", "gpu"], default_value = "cpu")]
    device: String,
    /// Fails if a device is missing or has no kernel for a node, instead of using the CPU
    #[arg(long)]
    strict: bool,
    /// Runs every node on --device, whatever the node names
    #[arg(long)]
    ignore_devices: bool,
    /// The most threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<std::num::NonZeroUsize>,
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(options: &Options) -> Result<String> {
    let model = options.source.load()?;
    let inputs = Input::read_all(&options.input)?;
    options.output.iter().try_for_each(|out| protect_inputs(out, &model, &inputs))?;
    let signatures = model.front().signatures();
    let signature = choose_signature(&signatures, options)?;
    let mut fetches = fetches(&model, signature, options)?;

    // A name is the signature's key if there is such a key, and otherwise a tensor's.
    let tensor = |keys: Option<&BTreeMap<String, Endpoint>>, name: &String| {
        keys.and_then(|keys| keys.get(name)).map_or(name, |info| &info.name).clone()
    };
    let (input_keys, output_keys) = signature.map(|it| (&it.inputs, &it.outputs)).unzip();
    let mut feeds: Vec<_> = inputs.iter().map(|input| tensor(input_keys, &input.name)).collect();
    let defaults =
        signature.map_or(Ok(vec![]), |it| add_defaults(&model, it, &mut feeds, options))?;
    let mut wanted: Vec<_> = fetches.iter().map(|name| tensor(output_keys, name)).collect();

    let mut model = model.clone();
    if !options.grad_wrt.is_empty() {
        let xs: Vec<_> = options.grad_wrt.iter().map(|name| tensor(input_keys, name)).collect();
        wanted.extend(add_gradients(&mut model, &wanted, &xs, options)?);
        fetches.extend(options.grad_wrt.iter().map(|name| format!("grad/{name}")));
    }

    progress::begin("Initialising");
    let limits = options.timeout.into_iter().fold(RunOptions::default(), RunOptions::timeout);
    let session = Session::with_options(&model, session_options(options).opening(limits.clone()))?;
    for target in &options.init {
        session.compile(&[], &[], &[target])?.run_with(&[], &limits)?;
    }
    progress::begin("Compiling and running");
    let call = session.compile(&strs(&wanted), &strs(&feeds), &[])?;
    let values =
        inputs.iter().zip(call.input_dtypes()).map(|(input, &dtype)| input.to_tensor(dtype));
    let values: Vec<_> = values.chain(defaults.into_iter().map(Ok)).collect::<Result<_>>()?;
    let results: Vec<_> = fetches.into_iter().zip(call.run_with(&values, &limits)?).collect();
    if options.profile {
        progress::remark(call.profile().trim_end());
    }
    if options.explain {
        call.explain().iter().for_each(|miss| progress::remark(miss));
    }
    report(&results, options)
}

/// Results that cannot have a gradient are left out of the sum, unless there are no others.
fn add_gradients(
    model: &mut Model,
    results: &[String],
    xs: &[String],
    options: &Options,
) -> Result<Vec<String>> {
    let dtype = |name| model.front().tensor(name)?.dtype;
    let mut ys = strs(results);
    ys.retain(|name| dtype(name).is_none_or(DType::is_inexact));
    let limit = options.checkpoints.map(usize::from);
    let settings = limit.into_iter().fold(GradientOptions::default(), GradientOptions::checkpoints);
    model.add_gradients_with(&if ys.is_empty() { strs(results) } else { ys }, &strs(xs), &settings)
}

fn session_options(options: &Options) -> SessionOptions {
    let engine = if options.engine == "native" { Engine::Native } else { Engine::Interpreter };
    let threads = options.threads.map(usize::from);
    let session = options
        .source
        .session_options()
        .engine(engine)
        .device(if options.device == "gpu" { Device::Gpu } else { Device::Cpu })
        .strict(options.strict)
        .ignore_devices(options.ignore_devices)
        .on_warning(|warning| progress::remark(&format!("warning: {warning}")))
        .profile(options.profile);
    threads.into_iter().fold(session, SessionOptions::threads)
}

fn choose_signature<'a>(
    signatures: &'a BTreeMap<String, Signature>,
    options: &Options,
) -> Result<Option<&'a Signature>> {
    let (names, file) = (signatures.keys(), options.source.model.display());
    if let Some(name) = &options.signature {
        let missing = || err!(NotFound, "{file} has no signature '{name}'; it has {names:?}");
        return signatures.get(name).map(Some).ok_or_else(missing);
    }
    let only = signatures.values().next().filter(|_| signatures.len() == 1);
    let chosen = signatures.get("serving_default").or(only);
    let is_clear = chosen.is_some() || signatures.is_empty() || !options.fetch.is_empty();
    ensure!(is_clear, "{file} has several signatures; choose one of {names:?} with --signature");
    Ok(chosen)
}

/// The names of the results, each once.
fn fetches(model: &Model, signature: Option<&Signature>, options: &Options) -> Result<Vec<String>> {
    let mut names: Vec<_> = match (&options.fetch[..], signature) {
        ([], Some(signature)) => signature.outputs.keys().cloned().collect(),
        ([], None) => model.front().outputs().into_iter().map(|output| output.name).collect(),
        (names, _) => names.into(),
    };
    ensure!(!names.is_empty(), "nothing in the graph looks like a result; name one with --fetch");
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

/// Appends to `feeds` the signature's inputs that are left to their defaults, and gives those. Its
/// other inputs are all required, unless the user chooses the fetches.
fn add_defaults(
    model: &Model,
    signature: &Signature,
    feeds: &mut Vec<String>,
    options: &Options,
) -> Result<Vec<Tensor>> {
    let keys = signature.inputs.keys();
    let spelling = |name: &str| model.front().tensor(name).map(|tensor| tensor.name);
    if let Some(unknown) = feeds.iter().find(|name| spelling(name).is_none()) {
        bail!(
            NotFound,
            "'{unknown}' is neither a tensor nor one of the signature's inputs {keys:?}"
        );
    }
    let mut defaults = vec![];
    for (key, info) in &signature.inputs {
        match signature.defaults.get(key) {
            _ if feeds.iter().any(|name| spelling(name) == spelling(&info.name)) => {}
            Some(default) => {
                feeds.push(info.name.clone());
                defaults.push(default.clone());
            }
            None => ensure!(
                info.is_optional || !options.fetch.is_empty(),
                "the signature needs '{key}' ({}{}); give it with --input {key}=...",
                info.type_name.as_deref().unwrap_or("?"),
                info.shape
            ),
        }
    }
    Ok(defaults)
}

fn report(results: &[(String, Tensor)], options: &Options) -> Result<String> {
    progress::begin("Writing the results");
    if let Some(path) = &options.output {
        npy::write_archive(path, results)?;
    }
    if options.json {
        let members = results.iter().map(|(name, tensor)| Ok((name.clone(), show::json(tensor)?)));
        return Ok(format!("{}\n", members.collect::<Result<serde_json::Value>>()?));
    }
    let describe = |(name, tensor): &(String, Tensor)| {
        let heading = format!("{name}: {}{}", tensor.dtype(), tensor.shape());
        Ok(match (&options.output, tensor.rank()) {
            (Some(path), _) => format!("{heading} saved in {}\n", path.display()),
            (None, ..=1) => format!("{heading} = {}\n", show::text(tensor)?),
            (None, _) => format!("{heading} =\n{}\n", show::text(tensor)?),
        })
    };
    results.iter().map(describe).collect()
}
