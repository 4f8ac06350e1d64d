//! `anabranch draw`: a model as nested boxes, in DOT or as one HTML page.

mod dot;
mod html;
mod picture;
mod scopes;
mod shapes;

use std::path::PathBuf;

use anabranch::Result;
use anabranch::internal::ModelInternals;
use anabranch_formats::files::{has_extension, write_atomically};
use anabranch_tensor::ensure;

use crate::Source;
use picture::Picture;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// An .html page that works offline, or a .dot file for Graphviz
    out: PathBuf,
    /// Draws Switch and Merge nodes as they are, not as the branches and loops that they make
    #[arg(long)]
    raw: bool,
}

pub fn draw(options: &Options) -> Result<String> {
    let (out, shown) = (&options.out, options.out.display());
    let is_dot = has_extension(out, "dot") || has_extension(out, "gv");
    ensure!(
        is_dot || has_extension(out, "html") || has_extension(out, "htm"),
        "{shown}: the name must end in .html or .dot"
    );
    let model = options.source.load()?;
    crate::protect_inputs(out, &model, [])?;
    crate::progress::begin(format!("Drawing {shown}"));
    let original = &model.stored().module;
    let (functional, remark) =
        match (!options.raw).then(|| anabranch_graph::functionalize(original, None)) {
            Some(Err(error)) => {
                (None, format!("Switch and Merge nodes are drawn as they are: {error}\n"))
            }
            functional => (functional.transpose()?, String::new()),
        };
    let picture = Picture::new(functional.as_ref().unwrap_or(original));
    let path = &options.source.model;
    let title = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
    let text = if is_dot { dot::write(&picture, &title) } else { html::write(&picture, &title) };
    write_atomically(out, text.as_bytes())?;
    Ok(format!("{remark}wrote {shown}\n"))
}
