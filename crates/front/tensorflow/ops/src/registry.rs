//! The table of supported ops: one entry, and one translation, for each.

use std::sync::LazyLock;

use anabranch_ir::{Value, Values};
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

use crate::Context;
use crate::families::FAMILIES;
use crate::formula::Formula;
use crate::import::callees::Structure;

pub(crate) struct Op {
    pub(crate) name: &'static str,
    pub(crate) translation: Translation,
}

#[derive(Clone, Copy)]
pub(crate) enum Translation {
    Single(fn(&mut Context) -> Result<Value>),
    Multiple(fn(&mut Context) -> Result<Values>),
    Formula(Formula),
    /// Needs more than the node and its operands, so the importer handles it.
    Structural(Structure),
}

/// An op with one output.
pub(crate) const fn op(name: &'static str, translate: fn(&mut Context) -> Result<Value>) -> Op {
    Op { name, translation: Translation::Single(translate) }
}

/// An op with no output, or several.
pub(crate) const fn multi(name: &'static str, translate: fn(&mut Context) -> Result<Values>) -> Op {
    Op { name, translation: Translation::Multiple(translate) }
}

pub(crate) const fn formula(name: &'static str, formula: Formula) -> Op {
    Op { name, translation: Translation::Formula(formula) }
}

pub(crate) const fn structural(name: &'static str, structure: Structure) -> Op {
    Op { name, translation: Translation::Structural(structure) }
}

static INDEX: LazyLock<FxHashMap<&str, &Op>> =
    LazyLock::new(|| FAMILIES.iter().flat_map(|(_, ops)| *ops).map(|op| (op.name, op)).collect());

pub(crate) fn find(name: &str) -> Option<&'static Op> {
    INDEX.get(name).copied()
}

/// Whether the op of this name can run.
pub fn is_supported(name: &str) -> bool {
    INDEX.contains_key(name)
}

/// The family and name of every op that can run.
pub fn supported_ops() -> impl Iterator<Item = (&'static str, &'static str)> {
    FAMILIES.iter().flat_map(|(family, ops)| ops.iter().map(|op| (*family, op.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_op_has_one_entry() {
        let mut seen = std::collections::BTreeSet::new();
        let twice: Vec<_> = supported_ops().filter(|(_, name)| !seen.insert(*name)).collect();
        assert_eq!(twice, []);
    }

    /// Rewrites the table if `ANABRANCH_BLESS` is set.
    #[test]
    fn the_manual_lists_every_op() {
        const HEAD: &str = "| Family | Ops |\n|---|---|\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../../docs/ops.md");
        let page = std::fs::read_to_string(path).unwrap().replace('\r', "");
        let row = |(family, ops): &(&str, &[Op])| {
            let mut names: Vec<_> = ops.iter().map(|op| op.name).collect();
            names.sort();
            format!("| {family} | `{}` |\n", names.join("` `"))
        };
        let rows: String = FAMILIES.iter().map(row).collect();
        let current = [page.split(HEAD).next().unwrap(), HEAD, &rows].concat();
        if std::env::var_os("ANABRANCH_BLESS").is_some() {
            std::fs::write(path, current).unwrap();
        } else {
            assert!(page == current, "docs/ops.md is stale: run this with ANABRANCH_BLESS=1");
        }
    }
}
