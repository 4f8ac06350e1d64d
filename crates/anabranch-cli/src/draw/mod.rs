//! `anabranch draw`: a model as nested boxes, in DOT or as one HTML page.

mod dot;
mod html;
mod outline;

use std::path::PathBuf;

use anabranch::internal::ModelInternals;
use anabranch::internal::files::{has_extension, write_atomically};
use anabranch::internal::front::picture::Style;
use anabranch::internal::tensor::ensure;
use anabranch::{Result, Tensor};

use crate::Source;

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
    let mut picture = model.front().picture(&Style { is_raw: options.raw, show: constant })?;
    outline::fold(&mut picture);
    let remark = picture.remark.as_ref().map(|remark| format!("{remark}\n")).unwrap_or_default();
    let path = &options.source.model;
    let title = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
    let text = if is_dot { dot::write(&picture, &title) } else { html::write(&picture, &title) };
    write_atomically(out, text.as_bytes())?;
    Ok(format!("{remark}wrote {shown}\n"))
}

fn constant(value: &Tensor) -> Option<String> {
    crate::show::text(value).ok().filter(|text| text.len() <= 60).map(|text| text.replace('\n', ""))
}
