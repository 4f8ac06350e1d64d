//! Programs as text. Values are numbered in order of appearance, so equal programs print alike.

use std::fmt::{self, Write};

use anabranch_tensor::{Bytes, DType, Tensor, dispatch};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{FunctionId, Inst, Mode, Op, Program, Region, Value, deeper};

/// A constant with more elements is written once, at the top.
const INLINE_ELEMENTS: usize = 8;

/// With `{:#}`, the elements of large constants are left out.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut order: Vec<_> = self.functions().map(|(id, _)| id).collect();
        order.sort_by_key(|&id| id == self.entry);
        let mut printer = Printer {
            program: self,
            function_names: function_names(self, &order),
            names: FxHashMap::default(),
            large: vec![],
            text: String::new(),
        };
        order.into_iter().try_for_each(|id| printer.function(id))?;
        for (i, tensor) in printer.large.iter().enumerate() {
            if f.alternate() {
                writeln!(f, "const %c{i} = {}{}(...)", tensor.dtype(), tensor.shape())?;
            } else {
                writeln!(f, "const %c{i} = {}", literal(tensor))?;
            }
        }
        f.write_str(&printer.text)
    }
}

fn function_names(program: &Program, order: &[FunctionId]) -> FxHashMap<FunctionId, String> {
    let mut taken = FxHashSet::default();
    let name = |(position, &id): (usize, &FunctionId)| {
        let mut name = program.function(id).name.clone();
        while !taken.insert(name.clone()) {
            name = format!("{name}.{position}");
        }
        let plain = !name.is_empty() && name.bytes().all(super::cursor::is_word_byte);
        (id, if plain { name } else { quoted(name) })
    };
    order.iter().enumerate().map(name).collect()
}

struct Printer<'p> {
    program: &'p Program,
    function_names: FxHashMap<FunctionId, String>,
    names: FxHashMap<Value, String>,
    large: Vec<&'p Tensor>,
    text: String,
}

impl<'p> Printer<'p> {
    fn function(&mut self, id: FunctionId) -> fmt::Result {
        let function = self.program.function(id);
        let (params, results) =
            (self.definitions(&function.body.params), joined(&function.result_types));
        write!(self.text, "func {}({params}) -> ({results})", self.function_names[&id])?;
        self.block(&function.body, 0)?;
        writeln!(self.text)
    }

    fn block(&mut self, region: &Region, indent: usize) -> fmt::Result {
        self.text += " {\n";
        deeper(|| region.insts.iter().try_for_each(|inst| self.inst(inst, indent + 2)))?;
        if !region.results.is_empty() {
            let results = self.operands(&region.results);
            writeln!(self.text, "{:indent$}  yield {results}", "")?;
        }
        write!(self.text, "{:indent$}}}", "")
    }

    fn inst(&mut self, inst: &Inst, indent: usize) -> fmt::Result {
        let results = self.definitions(&inst.results);
        let limit = |checkpoints: Option<usize>| {
            checkpoints.map(|n| format!("<checkpoints={n}>")).unwrap_or_default()
        };
        let (name, groups): (String, &[&[Value]]) = match &inst.op {
            Op::Prim(prim, args) => (prim.to_string(), &[args]),
            Op::Case(case) => ("case".into(), &[&[case.selector]]),
            Op::While(repeat) => (format!("while{}", limit(repeat.checkpoints)), &[&repeat.inits]),
            Op::Call(id, args) => (format!("call {}", self.function_names[id]), &[args]),
            Op::Derivative(d) => {
                let mode = if d.mode == Mode::Forward { "forward" } else { "reverse" };
                (format!("{mode}{}", limit(d.checkpoints)), &[&d.of, &d.wrt, &d.seeds])
            }
            Op::CustomGradient(custom) => {
                let name = if custom.once { "custom_gradient_once" } else { "custom_gradient" };
                (name.into(), &[&custom.outputs, &custom.inputs])
            }
            Op::Fused(_) => ("fused".into(), &[]),
        };
        write!(
            self.text,
            "{:indent$}{results}{}{name}",
            "",
            if results.is_empty() { "" } else { " = " }
        )?;
        for group in groups {
            let operands = self.operands(group);
            write!(self.text, "({operands})")?;
        }
        if let Some(name) = inst.origin.name() {
            write!(self.text, " @{}", quoted(name))?;
        }
        for region in inst.op.regions() {
            if !region.params.is_empty() {
                let params = self.definitions(&region.params);
                write!(self.text, " |{params}|")?;
            }
            self.block(region, indent)?;
        }
        writeln!(self.text)
    }

    fn definitions(&mut self, values: &[Value]) -> String {
        joined(values.iter().map(|&value| {
            let name = format!("%{}", self.names.len() - self.large.len());
            self.names.insert(value, name.clone());
            format!("{name}: {}", self.program.ty(value))
        }))
    }

    fn operands(&mut self, values: &[Value]) -> String {
        joined(values.iter().map(|value| {
            match (self.names.get(value), self.program.constant(*value)) {
                (Some(name), _) => name.clone(),
                (None, Some(tensor)) if tensor.len() <= INLINE_ELEMENTS => literal(tensor),
                (None, Some(tensor)) => {
                    let name = format!("%c{}", self.large.len());
                    self.large.push(tensor);
                    self.names.insert(*value, name.clone());
                    name
                }
                (None, None) => format!("%undefined{}", value.index()),
            }
        }))
    }
}

fn literal(tensor: &Tensor) -> String {
    let dtype = tensor.dtype();
    let elements = dispatch!(dtype, [half float], T => joined(tensor.data::<T>().into_iter().flatten().map(|x| format!("{x:?}"))),
        _ => dispatch!(dtype, [bool int complex], T => joined(tensor.data::<T>().into_iter().flatten()),
            _ => joined(tensor.data::<Bytes>().into_iter().flatten().map(quoted))));
    match (dtype, tensor.rank()) {
        (DType::Bool | DType::I64 | DType::F32, 0) => elements,
        (DType::I64, 1) => format!("[{elements}]"),
        (_, 0) => format!("{dtype}({elements})"),
        _ => format!("{dtype}{}({elements})", tensor.shape()),
    }
}

pub(super) fn quoted(text: impl AsRef<[u8]>) -> String {
    format!("\"{}\"", text.as_ref().escape_ascii())
}

pub(super) fn joined(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
