//! The `anabranch` command, as a library so that the Python package can offer it too. Each
//! subcommand returns the text that it prints.

mod convert;
mod draw;
mod inputs;
mod inspect;
mod literal;
mod progress;
mod run;
mod show;
mod verify;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anabranch::internal::ModelInternals;
use anabranch::internal::files::{io_error, resolve};
use anabranch::internal::tensor::ensure;
use anabranch::{LoadOptions, Model, Result, SessionOptions};
use clap::Parser;

use crate::inputs::Input;

/// Runs and converts TensorFlow models with branches and loops, without TensorFlow.
#[derive(Parser)]
#[command(name = "anabranch", version)]
enum Command {
    /// Lists a model's inputs, outputs, signatures, control flow and unsupported ops
    Inspect(inspect::Options),
    /// Runs a model, and prints or saves its results
    Run(run::Options),
    /// Rewrites a model's control flow, freezes it or optimises it
    Convert(convert::Options),
    /// Draws a model, with its loops, branches and calls as nested boxes
    Draw(draw::Options),
}

/// The arguments that name a model.
#[derive(clap::Args)]
struct Source {
    /// A .pb, .pbtxt, .meta or .onnx file, or a SavedModel's folder
    model: PathBuf,
    /// The tags of the SavedModel's graph to use [default: the only graph, or else serve]
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    tags: Vec<String>,
    /// A folder that the model may read and write; / allows all [default: it reads its own files and writes none]
    #[arg(long, value_name = "FOLDER")]
    allow_files: Vec<PathBuf>,
}

impl Source {
    fn load(&self) -> Result<Model> {
        progress::begin(format!("Loading {}", self.model.display()));
        let options = LoadOptions::default().allow_files(&self.allow_files);
        match &self.tags[..] {
            [] => Model::load_with(&self.model, &options),
            tags => Model::load_with(&self.model, &options.tags(&strs(tags))),
        }
    }

    fn session_options(&self) -> SessionOptions {
        SessionOptions::default().allow_files(&self.allow_files)
    }
}

/// Fails if writing the file or folder `out` could destroy something that the command reads.
fn protect_inputs<'a>(
    out: &Path,
    model: &Model,
    inputs: impl IntoIterator<Item = &'a Input>,
) -> Result<()> {
    let real_out = resolve(out).map_err(|error| io_error(out, error))?;
    let given = inputs.into_iter().flat_map(|input| input.file.clone());
    for input in model.front().files().into_iter().chain(given) {
        let overlaps = |real: PathBuf| real.starts_with(&real_out) || real_out.starts_with(&real);
        ensure!(
            !(out.exists() && resolve(&input).is_ok_and(overlaps)),
            "{}: writing this would replace {}, which the command reads; choose another path",
            out.display(),
            input.display()
        );
    }
    Ok(())
}

fn strs(strings: &[String]) -> Vec<&str> {
    strings.iter().map(String::as_str).collect()
}

/// Runs the command whose name and arguments these are, and gives its exit status: 1 for a failure,
/// and 2 for a wrong use.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let output = match Command::try_parse_from(arguments) {
        Ok(command) => progress::during(|| match &command {
            Command::Inspect(options) => inspect::inspect(options),
            Command::Run(options) => run::run(options),
            Command::Convert(options) => convert::convert(options),
            Command::Draw(options) => draw::draw(options),
        }),
        Err(usage) => {
            _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let Err(error) = output.and_then(|text| print(&text)) else { return 0 };
    eprintln!("error: {}: {}", error.code(), show::printable(&error.to_string()));
    1
}

fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(show::printable(text).as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(io_error("stdout".as_ref(), error))
        }
        _ => Ok(()),
    }
}
