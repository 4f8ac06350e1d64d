//! Tests that are one file each:
//!
//! ```text
//! // passes: simplify prune
//! func main(...) { ... }
//! // ---- expected
//! ...
//! ```
//!
//! With `ANABRANCH_BLESS=1`, the expected part is rewritten instead of compared.

use std::fs;
use std::path::Path;

use anabranch_ir::{Program, parse, verify};
use anabranch_tensor::{Result, err};

const DIVIDER: &str = "// ---- expected\n";

/// Applies the pass of this name.
type Apply<'a> = &'a dyn Fn(&str, &Program) -> Result<Program>;

/// Checks every `.ir` file in `folder`.
pub fn check_files(folder: impl AsRef<Path>, apply: Apply) {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "ir"));
    paths.sort();
    assert!(!paths.is_empty(), "there are no test files");
    paths.retain(|path| {
        let text = fs::read_to_string(path).unwrap().replace("\r\n", "\n");
        let (input, expected) = text.split_once(DIVIDER).unwrap_or((&text, ""));
        let actual =
            output(input, apply).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        if std::env::var_os("ANABRANCH_BLESS").is_some() {
            fs::write(path, [input, DIVIDER, &actual].concat()).unwrap();
            return false;
        }
        if actual != expected {
            eprintln!("{} gives:\n{actual}", path.display());
        }
        actual != expected
    });
    assert!(paths.is_empty(), "{paths:?} differ; if that is right, run with ANABRANCH_BLESS=1");
}

fn output(input: &str, apply: Apply) -> Result<String> {
    let passes = input.lines().find_map(|line| line.strip_prefix("// passes:"));
    let mut program = parse(input)?;
    for pass in passes.ok_or_else(|| err!("no line starts with '// passes:'"))?.split_whitespace() {
        program = apply(pass, &program)
            .and_then(|new| verify(&new).map(|()| new))
            .map_err(|error| error.about(pass))?;
    }
    Ok(program.to_string())
}
