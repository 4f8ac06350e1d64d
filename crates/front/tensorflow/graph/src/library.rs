//! The functions that a graph may call, and their instances.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anabranch_tensor::{Result, err};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::instantiate::instantiate;
use crate::{Attrs, FuncRef, Function, FunctionDef, Node, Signature, op_signature};

/// A `FunctionDefLibrary`. Clones share the functions and their instances.
#[derive(Clone, Debug, Default)]
pub struct Library {
    functions: IndexMap<String, Entry, FxBuildHasher>,
    /// Ops that the file declares and TensorFlow lacks.
    custom_ops: FxHashMap<String, Arc<Signature>>,
    /// The name of each function's gradient function, if it has one.
    pub gradients: BTreeMap<String, String>,
    /// The encoded fields that are not modelled here.
    pub unknown: Vec<u8>,
}

#[derive(Clone, Debug)]
enum Entry {
    Defined(Arc<Template>),
    Built(Arc<Function>),
}

#[derive(Debug)]
struct Template {
    def: Arc<FunctionDef>,
    instances: Mutex<FxHashMap<Attrs, Arc<Function>>>,
}

impl Library {
    /// Adds a definition, replacing any function of its name. Its body is checked when it is used.
    pub fn add_def(&mut self, def: FunctionDef) {
        let name = def.signature.name.clone();
        let template = Template { def: Arc::new(def), instances: Mutex::default() };
        self.functions.insert(name, Entry::Defined(Arc::new(template)));
    }

    /// Adds a function, replacing any of its name.
    pub fn add(&mut self, function: Function) {
        self.functions.insert(function.name().into(), Entry::Built(Arc::new(function)));
    }

    /// Adds a function, with a suffix on its name if that is taken.
    pub fn add_unique(&mut self, mut function: Function) -> FuncRef {
        function.signature.name = self.unused_name(function.name());
        let reference = FuncRef::new(function.name());
        self.add(function);
        reference
    }

    /// A name like `wish` that no op or function has.
    pub fn unused_name(&self, wish: &str) -> String {
        let suffixed = (self.len()..).map(|suffix| format!("{wish}_{suffix}"));
        let mut names = std::iter::once(wish.to_owned()).chain(suffixed);
        names.find(|name| self.signature(name).is_none()).unwrap_or_default()
    }

    /// Records the signature that a file gives for an op, unless it is one of TensorFlow's.
    pub fn declare_op(&mut self, signature: Signature) {
        if op_signature(&signature.name).is_none() {
            self.custom_ops.insert(signature.name.clone(), Arc::new(signature));
        }
    }

    /// Keeps only the functions whose names pass, and their entries in the gradient table.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.functions.retain(|name, _| keep(name));
        self.gradients.retain(|name, _| keep(name));
    }

    /// The number of functions.
    pub fn len(&self) -> usize {
        self.functions.len()
    }

    /// Whether there are no functions.
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// The functions' names, in the order that they were added.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.keys().map(String::as_str)
    }

    /// Whether there is a function of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    /// The signature of the function, or else the op, of this name.
    pub fn signature(&self, name: &str) -> Option<&Signature> {
        match self.functions.get(name) {
            Some(Entry::Defined(template)) => Some(&template.def.signature),
            Some(Entry::Built(function)) => Some(&function.signature),
            None => op_signature(name).or_else(|| self.custom_ops.get(name).map(|op| &**op)),
        }
    }

    /// Whether a node may read or change state, as one of an unknown op may.
    pub fn is_stateful(&self, node: &Node) -> bool {
        let takes_ref = |op: &Signature| op.inputs.iter().any(|arg| arg.is_ref);
        self.signature(&node.op).is_none_or(|op| op.is_stateful || takes_ref(op))
    }

    /// The op and attrs of each node of a function, without instantiating it.
    pub fn ops_of(&self, name: &str) -> Vec<(&str, &Attrs)> {
        match self.functions.get(name) {
            Some(Entry::Defined(template)) => {
                template.def.nodes.iter().map(|n| (&*n.op, &n.attrs)).collect()
            }
            Some(Entry::Built(function)) => {
                function.body.nodes().iter().map(|n| (&*n.op, &n.attrs)).collect()
            }
            None => vec![],
        }
    }

    /// A function's definition, as it was added or as it is to be written.
    pub fn def(&self, name: &str) -> Result<Arc<FunctionDef>> {
        match self.entry(name)? {
            Entry::Defined(template) => Ok(template.def.clone()),
            Entry::Built(function) => function.to_def(self).map(Arc::new),
        }
    }

    /// The function that a node calls by having its name for an op.
    pub fn callee(&self, node: &Node) -> Option<FuncRef> {
        let call = || self.canonical(&FuncRef { name: node.op.clone(), attrs: node.attrs.clone() });
        self.contains(&node.op).then(call)
    }

    /// The key of an instance: only the attrs that the function declares, with their defaults.
    pub fn canonical(&self, function: &FuncRef) -> FuncRef {
        let Some(signature) = self.signature(&function.name) else { return function.clone() };
        let attrs = signature.attrs.iter().filter_map(|declared| {
            Some((&declared.name, signature.attr(&function.attrs, &declared.name)?.clone()))
        });
        FuncRef { name: function.name.clone(), attrs: attrs.collect() }
    }

    /// The function's body for these attrs. Equal [keys](Self::canonical) give the same `Arc`.
    pub fn instantiate(&self, function: &FuncRef) -> Result<Arc<Function>> {
        let template = match self.entry(&function.name)? {
            Entry::Built(function) => return Ok(function.clone()),
            Entry::Defined(template) => template,
        };
        let FuncRef { name, attrs } = self.canonical(function);
        let mut instances = template.instances.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(instance) = instances.get(&attrs) {
            return Ok(instance.clone());
        }
        let instance = instantiate(&template.def, &attrs, self)
            .map_err(|error| error.about(format_args!("in function '{name}'")))?;
        Ok(instances.entry(attrs).or_insert(Arc::new(instance)).clone())
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        self.functions.get(name).ok_or_else(|| err!("function '{name}' is not in the library"))
    }
}
