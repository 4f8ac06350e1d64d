//! A function with every attr filled in, whose body is a graph, and its way back to a definition.

use anabranch_tensor::Result;
use rustc_hash::FxHashSet;

use crate::Signature;
use crate::{ArgDef, ArgType, Attrs, DataType, FunctionDef, Graph, Library, Node, NodeId, Port};

/// An instance of a library function.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The name, and one argument of fixed type for each of `args` and `results`.
    pub signature: Signature,
    pub body: Graph,
    /// The body's `_Arg` nodes. Their attrs are `T` and the definition's attrs for that input.
    pub args: Vec<NodeId>,
    pub results: Vec<Port>,
    /// Nodes that a call must run, one for each of the signature's control outputs.
    pub control_results: Vec<NodeId>,
    /// The definition's own attrs, such as `_noinline`.
    pub attrs: Attrs,
    /// The encoded fields of the definition that are not modelled here.
    pub unknown: Vec<u8>,
}

impl Function {
    /// A function that takes and does nothing yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            signature: Signature { name: name.into(), ..Signature::default() },
            ..Self::default()
        }
    }

    /// The function's name.
    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// Adds an input. Its name becomes one that TensorFlow accepts, and gets a suffix if taken.
    pub fn add_arg(&mut self, name: &str, ty: DataType) -> Port {
        let id = self.body.add_unique(Node::new(arg_name(name), "_Arg", []).with("T", ty));
        self.signature.inputs.push(ArgDef::new(&self.body[id].name, ty));
        self.args.push(id);
        id.out(0)
    }

    /// Adds an output.
    pub fn add_result(&mut self, port: Port, ty: DataType) {
        self.signature.outputs.push(ArgDef::new(format!("result_{}", self.results.len()), ty));
        self.results.push(port);
    }

    /// Makes every call run this node.
    pub fn add_control_result(&mut self, id: NodeId) {
        self.signature.control_outputs.push(self.body[id].name.clone());
        self.control_results.push(id);
    }

    /// The type of each input.
    pub fn arg_types(&self) -> Vec<DataType> {
        fixed_types(&self.signature.inputs)
    }

    /// The type of each output.
    pub fn result_types(&self) -> Vec<DataType> {
        fixed_types(&self.signature.outputs)
    }

    /// The definition. `library` gives the names of the outputs of the functions that it calls.
    pub fn to_def(&self, library: &Library) -> Result<FunctionDef> {
        let mut def = FunctionDef {
            signature: self.signature.clone(),
            attrs: self.attrs.clone(),
            unknown: self.unknown.clone(),
            ..FunctionDef::default()
        };
        for (position, &arg) in self.args.iter().enumerate() {
            let mut attrs = self.body[arg].attrs.clone();
            attrs.remove("T");
            if !attrs.is_empty() {
                def.arg_attrs.insert(position as u32, attrs);
            }
        }
        let args: FxHashSet<_> = self.args.iter().copied().collect();
        let spell = |port: &Port| match args.contains(&port.node) {
            true => Ok(self.body[port.node].name.clone()),
            false => spell_output(&self.body[port.node], port.index, library),
        };
        for id in self.body.ids().filter(|id| !args.contains(id)) {
            let inputs = self.body[id].inputs.iter().map(spell).collect::<Result<_>>()?;
            def.nodes.push(self.body.def_with_inputs(id, inputs));
        }
        for (output, port) in self.signature.outputs.iter().zip(&self.results) {
            def.ret.insert(output.name.clone(), spell(port)?);
        }
        for (output, &id) in self.signature.control_outputs.iter().zip(&self.control_results) {
            def.control_ret.insert(output.clone(), self.body[id].name.clone());
        }
        Ok(def)
    }
}

fn fixed_types(args: &[ArgDef]) -> Vec<DataType> {
    let fixed = |arg: &ArgDef| if let ArgType::Fixed(ty) = arg.ty { Some(ty) } else { None };
    args.iter().filter_map(fixed).collect()
}

/// TensorFlow wants `[a-z][a-z0-9_]*`, and no input named as an output is.
fn arg_name(name: &str) -> String {
    let clean = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let name: String = name.chars().map(clean).collect();
    let is_fine = name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.starts_with("result");
    if is_fine { name } else { format!("arg_{name}") }
}

fn spell_output(node: &Node, port: usize, library: &Library) -> Result<String> {
    Ok(match (library.signature(&node.op), node.port_names.get(&port)) {
        (Some(signature), _) => {
            let (arg, index) =
                signature.locate_output(port, &node.attrs).map_err(|e| e.at(&node.name))?;
            format!("{}:{}:{index}", node.name, arg.name)
        }
        (None, Some(name)) => format!("{}:{name}", node.name),
        // Nothing says what the op calls its outputs, so this is the commonest name.
        (None, None) => format!("{}:output:{port}", node.name),
    })
}
