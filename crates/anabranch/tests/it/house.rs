//! Which crates may import which, and that the inner ones know no TensorFlow.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Whether the crate in the folder `from` may import the one in `to`. Folders are under `crates`.
fn may_import(from: &Path, to: &Path) -> bool {
    let same_front = || to.iter().take(2).eq(from.iter().take(2));
    match from.iter().next().and_then(|part| part.to_str()).unwrap() {
        "core" => to.starts_with("core"),
        "engine" => to.starts_with("core") || to.starts_with("engine"),
        // TensorFlow's XlaCallModule holds a StableHLO module.
        "front" if from.starts_with("front/tensorflow") && to == "front/stablehlo" => true,
        "front" => to.starts_with("core") || same_front(),
        "anabranch" => ["core", "engine", "front"].iter().any(|part| to.starts_with(part)),
        "anabranch-cli" => to == "anabranch",
        // A wheel carries the command.
        "anabranch-python" => to == "anabranch" || to == "anabranch-cli",
        // TensorFlow's C API edits TensorFlow's graphs.
        "anabranch-c" => {
            to == "anabranch" || to.starts_with("core") || to.starts_with("front/tensorflow")
        }
        other => panic!("the house has no place for {other}"),
    }
}

#[test]
fn each_crate_imports_only_what_its_place_allows() {
    let mut members = BTreeMap::new();
    for manifest in files_under(crates()).iter().filter(|path| path.ends_with("Cargo.toml")) {
        let text = fs::read_to_string(manifest).unwrap();
        let name = text.split('"').nth(1).unwrap().to_owned();
        let keys = text.lines().filter_map(|line| line.split([' ', '.']).next());
        let imports =
            Vec::from_iter(keys.filter(|it| it.starts_with("anabranch")).map(String::from));
        let folder = manifest.parent().unwrap().strip_prefix(crates()).unwrap();
        members.insert(name, (folder.to_owned(), imports));
    }
    assert!(members["anabranch-cpu"].1.contains(&"anabranch-ir".into()));
    for (name, (folder, imports)) in &members {
        for import in imports {
            assert!(may_import(folder, &members[import].0), "{name} may not import {import}");
        }
    }
}

#[test]
fn no_code_outside_the_fronts_tells_host_ops_apart_by_name() {
    let folders = ["core", "engine", "anabranch/src"].map(|part| files_under(&crates().join(part)));
    let is_source = |path: &&PathBuf| path.extension().is_some_and(|it| it == "rs");
    for path in folders.iter().flatten().filter(is_source) {
        let text = fs::read_to_string(path).unwrap();
        for test in ["host.name() ==", "host.name().starts_with", "match host.name()", "NodeDef"] {
            assert!(!text.contains(test), "{} has `{test}`", path.display());
        }
    }
}
