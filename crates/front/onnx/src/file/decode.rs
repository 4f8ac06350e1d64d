//! From the bytes of a `ModelProto` to a [`Model`].

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_files::wire::{self, all_at, bytes_at, int_at, str_at};
use anabranch_ir::deeper;
use anabranch_tensor::{Result, bail, ensure};

use super::order::{self, MAX_DEPTH};
use super::tensors::{self, ints_at};
use super::{External, NEWEST_OPSETS};
use crate::graph::{Attr, Declared, Function, Graph, Model, Node, Size, ValueType, qualified};

type Opsets = BTreeMap<String, i64>;

pub fn decode(bytes: &[u8], external: &mut External) -> Result<Model> {
    let Some(graph) = wire::find(bytes, 7)? else {
        bail!(DataLoss, "the file has no graph: it is truncated, or not an ONNX model")
    };
    let mut model = Model { ir_version: int_at(bytes, 1)?, ..Model::default() };
    model.opsets = opsets(bytes, 8)?;
    ensure!(!model.opsets.is_empty(), DataLoss, "the file names no opset: it may be truncated");
    model.graph = Decoder { external, opsets: &model.opsets }.graph(graph.bytes()?, 0)?;
    for message in all_at(bytes, 25)? {
        let name = qualified(domain(message, 10)?, str_at(message, 1)?, str_at(message, 13)?);
        let mut own = model.opsets.clone();
        own.extend(opsets(message, 9)?);
        let function = Decoder { external, opsets: &own }.function(message);
        let function = function.map_err(|error| error.about(format!("function '{name}'")))?;
        model.functions.insert(name, function);
    }
    for field in wire::fields(bytes).flatten().filter(|it| matches!(it.number, 2..=6 | 14)) {
        model.other_fields.extend(field.raw);
    }
    order::check_closed(&model.graph)?;
    order::check_calls(&model)?;
    Ok(model)
}

fn domain(message: &[u8], number: u64) -> Result<&str> {
    str_at(message, number).map(|domain| if domain == "ai.onnx" { "" } else { domain })
}

fn opsets(message: &[u8], number: u64) -> Result<Opsets> {
    let entry = |entry| Ok((domain(entry, 1)?.to_owned(), int_at(entry, 2)?));
    let opsets: Opsets = all_at(message, number)?.into_iter().map(entry).collect::<Result<_>>()?;
    for (domain, newest) in NEWEST_OPSETS {
        let version = opsets.get(domain).copied().unwrap_or(newest);
        let domain = if domain.is_empty() { "ai.onnx" } else { domain };
        ensure!(
            (1..=newest).contains(&version),
            Unimplemented,
            "opset {version} of {domain} is not supported; those from 1 to {newest} are"
        );
    }
    Ok(opsets)
}

fn strings(message: &[u8], number: u64) -> Result<Vec<String>> {
    let fields =
        wire::fields(message).filter(|it| !it.as_ref().is_ok_and(|it| it.number != number));
    fields.map(|field| field?.string()).collect()
}

fn declarations(message: &[u8], number: u64) -> Result<Vec<Declared>> {
    let declared =
        |it| Ok(Declared { name: str_at(it, 1)?.into(), ty: value_type(bytes_at(it, 2)?, 0)? });
    all_at(message, number)?.into_iter().map(declared).collect()
}

fn value_type(message: &[u8], depth: usize) -> Result<ValueType> {
    ensure!(depth <= MAX_DEPTH, ResourceExhausted, "a type nests over {MAX_DEPTH} deep");
    let mut kinds = wire::fields(message).filter(|it| !it.as_ref().is_ok_and(|it| it.number == 6));
    let Some(kind) = kinds.next().transpose()? else { return Ok(ValueType::Unknown) };
    let content = kind.bytes()?;
    let inner = || value_type(bytes_at(content, 1)?, depth + 1).map(Box::new);
    Ok(match kind.number {
        1 => {
            let shape = wire::find(content, 2)?.map(|shape| sizes(shape.bytes()?));
            ValueType::Tensor(int_at(content, 1)?, shape.transpose()?)
        }
        4 => ValueType::Sequence(inner()?),
        9 => ValueType::Optional(inner()?),
        _ => ValueType::Other(message.into()),
    })
}

fn sizes(shape: &[u8]) -> Result<Vec<Size>> {
    let size = |dim| {
        // Some exporters write -1 for a size that is open.
        let fixed = wire::find(dim, 1)?.map(wire::Field::int).transpose()?;
        let fixed = fixed.and_then(|size| usize::try_from(size).ok());
        Ok(fixed.map_or(Size::Symbol(str_at(dim, 2)?.into()), Size::Fixed))
    };
    all_at(shape, 1)?.into_iter().map(size).collect()
}

struct Decoder<'a> {
    external: &'a mut External,
    opsets: &'a Opsets,
}

impl Decoder<'_> {
    fn graph(&mut self, message: &[u8], depth: usize) -> Result<Graph> {
        ensure!(depth <= MAX_DEPTH, ResourceExhausted, "graphs nest over {MAX_DEPTH} deep");
        let mut graph = Graph {
            name: str_at(message, 2)?.into(),
            nodes: self.nodes(message, 1, depth)?,
            inputs: declarations(message, 11)?,
            outputs: declarations(message, 12)?,
            inner: declarations(message, 13)?,
            ..Graph::default()
        };
        for (number, is_sparse) in [(5, false), (15, true)] {
            let read = if is_sparse { tensors::decode_sparse } else { tensors::decode };
            for tensor in all_at(message, number)? {
                graph.initializers.extend([read(tensor, self.external)?]);
            }
        }
        order::sorted(graph)
    }

    fn function(&mut self, message: &[u8]) -> Result<Function> {
        let untyped = |name| Declared { name, ty: ValueType::Unknown };
        let body = order::sorted(Graph {
            nodes: self.nodes(message, 7, 0)?,
            inputs: strings(message, 4)?.into_iter().map(untyped).collect(),
            outputs: strings(message, 5)?.into_iter().map(untyped).collect(),
            ..Graph::default()
        })?;
        order::check_closed(&body)?;
        let defaults = self.attrs(message, 11, 0)?;
        Ok(Function { body: Arc::new(body), defaults, encoded: message.into() })
    }

    fn nodes(&mut self, message: &[u8], number: u64, depth: usize) -> Result<Vec<Node>> {
        all_at(message, number)?.into_iter().map(|node| self.node(node, depth)).collect()
    }

    fn node(&mut self, message: &[u8], depth: usize) -> Result<Node> {
        let domain = domain(message, 7)?;
        let node = Node {
            name: str_at(message, 3)?.into(),
            domain: domain.into(),
            op: str_at(message, 4)?.into(),
            overload: str_at(message, 8)?.into(),
            opset: self.opsets.get(domain).copied().unwrap_or(0),
            inputs: strings(message, 1)?,
            outputs: strings(message, 2)?,
            attrs: BTreeMap::new(),
        };
        let attrs = self.attrs(message, 5, depth).map_err(|error| error.at(node.label()))?;
        Ok(Node { attrs, ..node })
    }

    fn attrs(
        &mut self,
        message: &[u8],
        number: u64,
        depth: usize,
    ) -> Result<BTreeMap<String, Attr>> {
        let named = |attr| Ok((str_at(attr, 1)?.to_owned(), self.attr(attr, depth)?));
        all_at(message, number)?.into_iter().map(named).collect()
    }

    fn attr(&mut self, message: &[u8], depth: usize) -> Result<Attr> {
        if let reference @ [_, ..] = bytes_at(message, 21)? {
            return Ok(Attr::Reference(String::from_utf8_lossy(reference).into()));
        }
        let floats = |number| {
            let mut floats = vec![];
            for field in wire::fields(message).flatten().filter(|it| it.number == number) {
                floats.extend(field.fixed()?.iter().map(|&bytes| f32::from_le_bytes(bytes)));
            }
            Ok::<_, anabranch_tensor::Error>(floats)
        };
        Ok(match int_at(message, 20)? {
            1 => Attr::Float(floats(2)?.pop().unwrap_or(0.0)),
            2 => Attr::Int(int_at(message, 3)?),
            3 => Attr::Text(bytes_at(message, 4)?.into()),
            4 => Attr::Tensor(tensors::decode(bytes_at(message, 5)?, self.external)?.1),
            5 => Attr::Graph(deeper(|| self.graph(bytes_at(message, 6)?, depth + 1))?.into()),
            6 => Attr::Floats(floats(7)?),
            7 => Attr::Ints(ints_at(message, 8)?),
            8 => Attr::Texts(all_at(message, 9)?.into_iter().map(Vec::from).collect()),
            11 => Attr::Tensor(tensors::decode_sparse(bytes_at(message, 22)?, self.external)?.1),
            13 => Attr::Type(value_type(bytes_at(message, 14)?, 0)?),
            kind => {
                let name = str_at(message, 1)?;
                bail!(Unimplemented, "attribute '{name}' is of kind {kind}, which is not supported")
            }
        })
    }
}
