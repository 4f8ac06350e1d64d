//! Runs the built command, from the repository's root.

mod convert;
mod inspect;
mod run;

use std::process::{Command, Output};

const COLLATZ: &str = "examples/collatz.pbtxt";

fn launch(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_anabranch"));
    command
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(arguments)
        .output()
        .unwrap()
}

/// What a successful command prints.
fn printed(arguments: &[&str]) -> String {
    let output = launch(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(arguments: &[&str]) -> serde_json::Value {
    serde_json::from_str(&printed(&[arguments, &["--json"]].concat())).unwrap()
}

/// Checks that a command fails with a message that has all these parts.
fn fails(arguments: &[&str], parts: &[&str]) {
    let output = launch(arguments);
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
