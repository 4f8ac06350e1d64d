//! The checkpoint between two stages of compilation.

use std::sync::LazyLock;

use anabranch_tensor::Result;

use crate::{Program, verify};

static DUMP: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("ANABRANCH_DUMP").ok());

/// Call this with what the stage called `name` made. A debug build verifies it, and it goes to
/// standard error if `ANABRANCH_DUMP` is `1` or lists the name.
pub fn stage(name: &str, program: &Program) -> Result<()> {
    if DUMP
        .as_ref()
        .is_some_and(|names| names.split(',').any(|wanted| wanted == "1" || wanted == name))
    {
        eprintln!("// ---- {name}\n{program:#}");
    }
    if cfg!(debug_assertions) {
        verify(program).map_err(|error| error.about(format_args!("after {name}")))?;
    }
    Ok(())
}
