//! The math library: WGSL written once for all types, of which a shader gets just what it names.

use std::sync::LazyLock;

use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{series, unsigned};
use crate::device::wgsl_type;

const INTEGERS: &str = include_str!("integers.wgsl");
const FLOATS: &str = concat!(
    include_str!("floats.wgsl"),
    include_str!("exponentials.wgsl"),
    include_str!("angles.wgsl")
);

/// The text of each declaration, by name.
static DECLARATIONS: LazyLock<FxHashMap<String, String>> = LazyLock::new(|| {
    use DType::{F32, F64, I32, I64, U32, U64};
    let integers = [I32, U32, I64, U64].map(|it| instantiate(INTEGERS, it)).concat();
    let floats = [F32, F64].map(|it| instantiate(FLOATS, it) + &series::functions(it)).concat();
    let mut declarations: Vec<(String, String)> = vec![];
    for line in
        [include_str!("constants.wgsl"), &integers, &floats].into_iter().flat_map(str::lines)
    {
        if let Some(("fn" | "const" | "var<private>", rest)) = line.split_once(' ') {
            declarations.extend(words(rest).next().map(|name| (name.into(), String::new())));
        }
        if let Some((_, text)) = declarations.last_mut().filter(|_| !line.starts_with("//")) {
            text.extend([line, "\n"]);
        }
    }
    declarations.into_iter().collect()
});

pub(super) fn declares(name: &str) -> bool {
    DECLARATIONS.contains_key(name)
}

fn is_separator(c: char) -> bool {
    !c.is_alphanumeric() && c != '_'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_separator)
}

/// Replaces `T` by a dtype's name and `U` by its unsigned counterpart's, alone or after a `_`.
fn instantiate(template: &str, dtype: DType) -> String {
    let pieces = template.split_inclusive(is_separator).flat_map(|piece| {
        let (word, separator) = piece.split_at(piece.trim_end_matches(is_separator).len());
        let (stem, last) = word.split_at(word.rfind('_').map_or(0, |at| at + 1));
        match last {
            "T" => [stem, wgsl_type(dtype), separator],
            "U" => [stem, wgsl_type(unsigned(dtype)), separator],
            _ => [stem, last, separator],
        }
    });
    pieces.collect()
}

/// `source`, followed by the declarations that it needs.
pub(super) fn link(mut source: String) -> String {
    let (mut linked, mut scanned) = (FxHashSet::default(), 0);
    while scanned < source.len() {
        let named = words(&source[scanned..]).filter_map(|word| DECLARATIONS.get_key_value(word));
        let new: String = named.filter(|it| linked.insert(it.0)).map(|it| it.1.as_str()).collect();
        scanned = source.len();
        source += &new;
    }
    source
}
