//! Turns a function's definition and values for its attrs into a graph: placeholders are filled
//! in, list arguments are spread out, and names become ports.

use std::ops::Range;

use anabranch_tensor::{Result, bail, ensure, err};
use rustc_hash::FxHashMap;

use crate::{ArgDef, ArgType, Attr, Attrs, DataType, FuncRef, Function, FunctionDef};
use crate::{Graph, Library, Node, NodeId, Port};

pub(crate) fn instantiate(def: &FunctionDef, attrs: &Attrs, library: &Library) -> Result<Function> {
    let mut function = Function {
        attrs: def.attrs.clone(),
        unknown: def.unknown.clone(),
        ..Function::new(&def.signature.name)
    };
    function.signature.is_stateful = def.signature.is_stateful;
    function.signature.unknown = def.signature.unknown.clone();
    let mut scope =
        Scope { library, args: FxHashMap::default(), unknown_ports: FxHashMap::default() };
    for (position, arg) in def.signature.inputs.iter().enumerate() {
        let first = function.args.len();
        for (input, ty) in spread(def, arg, attrs)? {
            let attrs = def.arg_attrs.get(&(position as u32)).cloned().unwrap_or_default();
            let node = Node { attrs, ..Node::new(&input.name, "_Arg", []) }.with("T", ty);
            function.args.push(function.body.add(node)?);
            function.signature.inputs.push(input);
        }
        scope.args.insert(&arg.name, first..function.args.len());
    }
    let body = &mut function.body;
    let mut edges = Vec::with_capacity(def.nodes.len());
    for (mut node, inputs) in def.nodes.iter().map(|node| node.clone().into_parts()) {
        node.attrs = substitute(&node.attrs, attrs).map_err(|error| error.at(&node.name))?;
        edges.push((body.add(node)?, inputs));
    }
    for (id, inputs) in edges {
        for input in inputs {
            if let Some(name) = input.strip_prefix('^') {
                let control = body.find_input(id, name)?;
                body[id].controls.push(control);
            } else {
                let ports =
                    scope.resolve(body, &input).map_err(|error| error.at(&body[id].name))?;
                body[id].inputs.extend(ports);
            }
        }
    }
    for arg in &def.signature.outputs {
        let name =
            def.ret.get(&arg.name).ok_or_else(|| err!("output '{}' has no value", arg.name))?;
        let (ports, outputs) = (scope.resolve(body, name)?, spread(def, arg, attrs)?);
        ensure!(ports.len() == outputs.len(), "'{name}' does not fit output '{}'", arg.name);
        for (port, (output, wanted)) in ports.into_iter().zip(outputs) {
            let given = body.port_type(port, library).unwrap_or(wanted);
            ensure!(
                given.base() == wanted.base(),
                "output '{}' must be {wanted}, but '{name}' is {given}",
                arg.name
            );
            function.results.push(port);
            function.signature.outputs.push(output);
        }
    }
    for (output, name) in &def.control_ret {
        let id =
            body.find(name).ok_or_else(|| err!("control output '{name}' is not in the body"))?;
        function.signature.control_outputs.push(output.clone());
        function.control_results.push(id);
    }
    body.validate(library)?;
    body.settle_colocations();
    Ok(function)
}

/// One argument of fixed type for each tensor that `arg` stands for.
fn spread(def: &FunctionDef, arg: &ArgDef, attrs: &Attrs) -> Result<Vec<(ArgDef, DataType)>> {
    let single = |index| {
        let ty = def.signature.arg_type(arg, index, attrs)?;
        let name = if arg.is_list() { format!("{}_{index}", arg.name) } else { arg.name.clone() };
        let single = ArgDef {
            name,
            ty: ArgType::Fixed(ty),
            number_attr: None,
            is_ref: false,
            unknown: arg.unknown.clone(),
        };
        Ok((single, ty))
    };
    (0..def.signature.arg_len(arg, attrs)?).map(single).collect()
}

fn substitute(attrs: &Attrs, values: &Attrs) -> Result<Attrs> {
    fn is_open(attr: &Attr) -> bool {
        attr.items().iter().any(|item| match item {
            Attr::Placeholder(_) => true,
            Attr::Func(function) => function.attrs.iter().any(|(_, attr)| is_open(attr)),
            _ => false,
        })
    }
    fn fill(attr: &Attr, values: &Attrs) -> Result<Attr> {
        Ok(match attr {
            Attr::Placeholder(name) => {
                values.get(name).ok_or_else(|| err!("the function has no attr '{name}'"))?.clone()
            }
            Attr::Func(FuncRef { name, attrs }) => {
                FuncRef { name: name.clone(), attrs: substitute(attrs, values)? }.into()
            }
            Attr::List(items) => {
                Attr::List(items.iter().map(|item| fill(item, values)).collect::<Result<_>>()?)
            }
            other => other.clone(),
        })
    }
    if !attrs.iter().any(|(_, attr)| is_open(attr)) {
        return Ok(attrs.clone());
    }
    attrs.iter().map(|(name, attr)| Ok((name, fill(attr, values)?))).collect()
}

/// What the names in a body mean.
struct Scope<'a> {
    library: &'a Library,
    /// The ids of each input's `_Arg` nodes, which come first in the body.
    args: FxHashMap<&'a str, Range<usize>>,
    unknown_ports: FxHashMap<String, usize>,
}

impl Scope<'_> {
    /// The tensors called `arg`, `arg:1`, `node:output` or `node:output:1`.
    fn resolve(&mut self, body: &mut Graph, name: &str) -> Result<Vec<Port>> {
        let missing = || err!("its input '{name}' is not in the function");
        let (head, index) = match name.rsplit_once(':').map(|(head, n)| (head, n.parse::<usize>()))
        {
            Some((head, Ok(index))) => (head, Some(index)),
            _ => (name, None),
        };
        let pick = |mut all: Range<usize>| match index {
            Some(index) => all.nth(index).map(|one| one..one + 1).ok_or_else(missing),
            None => Ok(all),
        };
        if let Some(args) = self.args.get(head) {
            return Ok(pick(args.clone())?.map(|id| NodeId(id as u32).out(0)).collect());
        }
        let (node, output) = head.rsplit_once(':').ok_or_else(missing)?;
        let id = body.find(node).ok_or_else(missing)?;
        let Some(signature) = self.library.signature(&body[id].op) else {
            return Ok(vec![id.out(self.unknown_port(&mut body[id], output, index.unwrap_or(0)))]);
        };
        let mut start = 0;
        for arg in &signature.outputs {
            let len = signature.arg_len(arg, &body[id].attrs).map_err(|error| error.at(node))?;
            if arg.name == output {
                return Ok(pick(start..start + len)?.map(|port| id.out(port)).collect());
            }
            start += len;
        }
        bail!("its input '{name}' does not exist: {} has no output '{output}'", signature.name)
    }

    /// Without a signature, an output's number is its index if that is free, or else the next one.
    fn unknown_port(&mut self, node: &mut Node, output: &str, index: usize) -> usize {
        let spelling = format!("{output}:{index}");
        *self.unknown_ports.entry(format!("{}:{spelling}", node.name)).or_insert_with(|| {
            let port = (index..).find(|port| !node.port_names.contains_key(port)).unwrap_or(index);
            node.port_names.insert(port, spelling);
            port
        })
    }
}
