//! The signatures of TensorFlow's ops. `scripts/generate_op_signatures.py` writes the table and
//! describes its format; a line is parsed when its op is first asked for.

use std::sync::{LazyLock, OnceLock};

use anabranch_tensor::{Shape, Tensor};
use rustc_hash::FxHashMap;

use crate::{ArgDef, ArgType, Attr, AttrDef, DataType, FuncRef, Signature};

/// TensorFlow's ops, TensorFlow Text's, then our own:
/// - `_AnabranchGradient` is the gradient of the sum of `ys`, each weighted by its seed (if there
///   are seeds), by each of `xs`.
/// - `_Dataflow` calls `f`, whose body has no structured form for the given `reason`.
/// - `_DeadTensor` fails with `message`: a tensor was wanted from a branch that was not taken.
/// - `_Undefined` is what a branch gives for a result that is read only if another was taken.
const TABLES: [&str; 6] = [
    include_str!("op_signatures.txt"),
    include_str!("text_op_signatures.txt"),
    "_AnabranchGradient|ys:*Tys xs:*Txs seeds:*Tseeds|gradients:*Tout|\
     Tys:type* Txs:type* Tseeds:type*= Tout:type* checkpoints:int=0|",
    "_Dataflow|input:*Tin|output:*Tout|Tin:type* Tout:type* f:func reason:string|s",
    "_DeadTensor||output:T|T:type message:string|",
    "_Undefined||output:T|T:type|",
];

type Entry = (&'static str, OnceLock<Option<Box<Signature>>>);

static INDEX: LazyLock<FxHashMap<&'static str, Entry>> =
    LazyLock::new(|| lines().map(|(name, line)| (name, (line, OnceLock::new()))).collect());

fn lines() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLES.iter().flat_map(|table| table.lines()).filter_map(|line| line.split_once('|'))
}

/// The signature of the op of this name, if TensorFlow has one.
pub fn op_signature(op: &str) -> Option<&'static Signature> {
    let (line, parsed) = INDEX.get(op)?;
    parsed.get_or_init(|| parse(op, line).map(Box::new)).as_deref()
}

/// The name of every op that has a signature.
pub fn op_names() -> impl Iterator<Item = &'static str> {
    lines().map(|(name, _)| name)
}

fn parse(name: &str, line: &str) -> Option<Signature> {
    let mut fields = line.split('|').map(str::split_whitespace);
    Some(Signature {
        name: name.into(),
        inputs: fields.next()?.map(parse_arg).collect::<Option<_>>()?,
        outputs: fields.next()?.map(parse_arg).collect::<Option<_>>()?,
        attrs: fields.next()?.map(parse_attr).collect::<Option<_>>()?,
        is_stateful: fields.next()?.next().is_some(),
        ..Signature::default()
    })
}

fn parse_arg(text: &str) -> Option<ArgDef> {
    let (name, ty) = text.split_once(':')?;
    let (is_ref, ty) = (ty.starts_with('&'), ty.trim_start_matches('&'));
    let single = |ty: &str| match ty.parse() {
        Ok(number) => ArgType::Fixed(DataType(number)),
        Err(_) => ArgType::Attr(ty.into()),
    };
    let (ty, number_attr) = match ty.split_once('*') {
        Some(("", list)) => (ArgType::ListAttr(list.into()), None),
        Some((count, ty)) => (single(ty), Some(count.into())),
        None => (single(ty), None),
    };
    Some(ArgDef { name: name.into(), ty, number_attr, is_ref, unknown: vec![] })
}

fn parse_attr(text: &str) -> Option<AttrDef> {
    let (name, rest) = text.split_once(':')?;
    let (kind, default) = rest.split_once('=').map_or((rest, None), |(k, d)| (k, Some(d)));
    let (kind, minimum) = kind.split_once('>').map_or((kind, None), |(k, m)| (k, Some(m)));
    let (kind, allowed) = kind.split_once('~').unwrap_or((kind, ""));
    let item_kind = kind.strip_suffix('*');
    let default = match (default, item_kind) {
        (None, _) => None,
        (Some(text), None) => Some(parse_value(kind, text)?),
        (Some(text), Some(kind)) => {
            let items = text.split_terminator(',').map(|item| parse_value(kind, item));
            Some(Attr::List(items.collect::<Option<_>>()?))
        }
    };
    let allowed =
        allowed.split_terminator(',').map(|it| parse_value(item_kind.unwrap_or(kind), it));
    let (allowed, minimum) =
        (allowed.collect::<Option<_>>()?, minimum.map(str::parse).transpose().ok()?);
    let kind = item_kind.map_or(kind.into(), |kind| format!("list({kind})"));
    Some(AttrDef { name: name.into(), kind, default, allowed, minimum, unknown: vec![] })
}

fn parse_value(kind: &str, text: &str) -> Option<Attr> {
    Some(match (kind, text) {
        ("string", "%") => "".into(),
        ("string", _) => Attr::String(percent_encoding::percent_decode_str(text).collect()),
        ("int", _) => Attr::Int(text.parse().ok()?),
        ("float", _) => Attr::Float(text.parse().ok()?),
        ("bool", _) => Attr::Bool(text == "1"),
        ("type", _) => DataType(text.parse().ok()?).into(),
        ("shape", "?") => Shape::UNKNOWN.into(),
        ("shape", _) => {
            Attr::Shape(text[1..].split_terminator('x').map(|d| d.parse().ok()).collect())
        }
        ("func", _) => FuncRef::new(text).into(),
        // Only summary and test ops have tensors for defaults, and the table keeps just the type.
        ("tensor", _) => Tensor::zeros(DataType(text.parse().ok()?).dtype()?, &[]).ok()?.into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Attrs;

    #[test]
    fn every_line_parses() {
        let broken: Vec<_> = op_names().filter(|op| op_signature(op).is_none()).collect();
        assert_eq!(broken, [""; 0]);
    }

    #[test]
    fn defaults_and_types_follow_the_table() {
        let (conv, none) = (op_signature("Conv2D").unwrap(), Attrs::default());
        assert_eq!(conv.attr(&none, "data_format"), Some(&"NHWC".into()));
        assert_eq!(conv.attr(&none, "dilations"), Some(&Attr::list([1, 1, 1, 1])));
        let attrs = Attrs::from_iter([("T", DataType::F32.into()), ("N", 2.into())]);
        let merge = op_signature("RefMerge").unwrap();
        assert_eq!(merge.input_types(&attrs).unwrap(), [DataType::F32.to_ref(); 2]);
        assert_eq!(merge.output_type(1, &attrs).unwrap(), DataType::I32);
        assert!(merge.output_type(2, &attrs).is_err());
    }
}
