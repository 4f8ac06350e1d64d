//! Rewrites the control flow of every function that a graph reaches. A function without attrs is
//! replaced under its name. One with attrs gets a copy for each set of values, and its callers follow.

use anabranch_tensor::{Result, ensure};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::structure::{self, Client, Request};
use crate::{Attr, Attrs, FuncRef, Function, Graph, Library};

/// A function that passes itself ever longer attrs would have no end of instances.
const MAX_INSTANCES: usize = 100_000;

type Names = IndexSet<String, FxBuildHasher>;

/// What to do to each function.
pub(crate) struct Pass<'a> {
    /// Whether a function that has this op must change.
    pub concerns: fn(&str) -> bool,
    /// Leave a function that cannot be instantiated, instead of failing.
    pub skips_broken: bool,
    pub rewrite: &'a mut dyn FnMut(Function, &mut Library) -> Result<Function>,
}

pub(crate) struct Callees<'a> {
    source: Library,
    library: &'a mut Library,
    pass: Pass<'a>,
    /// The functions that must change.
    stale: FxHashSet<String>,
    instances: FxHashMap<FuncRef, String>,
    pending: Vec<(FuncRef, String)>,
}

impl<'a> Callees<'a> {
    /// Puts the functions that `graph` reaches, and those named in `more`, into functional form.
    pub fn rewrite(
        graph: &mut Graph,
        library: &'a mut Library,
        client: Client,
        more: Vec<String>,
    ) -> Result<()> {
        let rewrite = &mut |function: Function, library: &mut Library| match structure::is_needed(
            &function.body,
        ) {
            true => structure::structure(&function, library, &Request::new(client)),
            false => Ok(function),
        };
        // The importer reports a broken function, if a run gets as far as calling it.
        let skips_broken = client == Client::Importer;
        Callees::apply(
            graph,
            library,
            Pass { concerns: structure::is_rewritten, skips_broken, rewrite },
            more,
        )
    }

    /// Applies `pass` to the functions that `graph` reaches, and those named in `more`.
    pub fn apply(
        graph: &mut Graph,
        library: &'a mut Library,
        pass: Pass<'a>,
        more: Vec<String>,
    ) -> Result<()> {
        let reached = reached_functions(graph, library, more);
        let stale = stale_functions(&reached, library, pass.concerns);
        if stale.is_empty() {
            return Ok(());
        }
        let is_plain = |name: &&String| stale.contains(*name) && !has_attrs(library, name);
        let pending = reached
            .iter()
            .filter(is_plain)
            .map(|name| (FuncRef::new(name), name.clone()))
            .collect();
        let (source, instances) = (library.clone(), FxHashMap::default());
        let mut callees = Self { source, library, pass, stale, instances, pending };
        callees.redirect_calls(graph)?;
        while let Some((function, name)) = callees.pending.pop() {
            callees.rewrite_one(&function, name)?;
        }
        Ok(())
    }

    fn rewrite_one(&mut self, reference: &FuncRef, name: String) -> Result<()> {
        let mut function = match self.source.instantiate(reference) {
            Ok(function) => function.pruned(&self.source),
            Err(_) if self.pass.skips_broken => return Ok(()),
            Err(error) => return Err(error),
        };
        function.signature.name = name;
        self.redirect_calls(&mut function.body)?;
        let function = (self.pass.rewrite)(function, self.library)
            .map_err(|error| error.note(format!("in function '{}'", reference.name)))?;
        self.library.add(function);
        Ok(())
    }

    fn redirect_calls(&mut self, graph: &mut Graph) -> Result<()> {
        for id in graph.ids() {
            let node = &mut graph[id];
            if let Some(callee) = self.source.callee(node)
                && let Some(instance) = self.instance(&callee)?
            {
                node.op = instance;
                callee.attrs.iter().for_each(|(name, _)| drop(node.attrs.remove(name)));
            }
            if node.attrs.functions().next().is_some() {
                let redirected =
                    node.attrs.iter().map(|(name, attr)| Ok((name, self.redirect(attr)?)));
                node.attrs = redirected.collect::<Result<Attrs>>()?;
            }
        }
        Ok(())
    }

    fn redirect(&mut self, attr: &Attr) -> Result<Attr> {
        Ok(match attr {
            Attr::Func(function) => {
                self.instance(function)?.map_or(function.clone(), FuncRef::new).into()
            }
            Attr::List(items) => {
                Attr::List(items.iter().map(|item| self.redirect(item)).collect::<Result<_>>()?)
            }
            other => other.clone(),
        })
    }

    /// The name of the rewritten copy for these attrs, if the function needs one.
    fn instance(&mut self, function: &FuncRef) -> Result<Option<String>> {
        let is_copied =
            self.stale.contains(&function.name) && has_attrs(&self.source, &function.name);
        is_copied.then(|| self.copy(function)).transpose()
    }

    fn copy(&mut self, function: &FuncRef) -> Result<String> {
        let key = self.source.canonical(function);
        if let Some(name) = self.instances.get(&key) {
            return Ok(name.clone());
        }
        ensure!(
            self.instances.len() < MAX_INSTANCES,
            ResourceExhausted,
            "function '{}' has over {MAX_INSTANCES} instances",
            key.name
        );
        // The plain instance holds the name, and gives callers a signature, until it is rewritten.
        let name = self.library.add_unique(Function::clone(&*self.source.instantiate(&key)?)).name;
        self.instances.insert(key.clone(), name.clone());
        if let Some(gradient) = self.source.gradients.get(&key.name).cloned() {
            let gradient = match has_attrs(&self.source, &gradient) {
                true => self.copy(&FuncRef { name: gradient, attrs: key.attrs.clone() })?,
                false => gradient,
            };
            self.library.gradients.insert(name.clone(), gradient);
        }
        self.pending.push((key, name.clone()));
        Ok(name)
    }
}

fn has_attrs(library: &Library, name: &str) -> bool {
    library.contains(name) && library.signature(name).is_some_and(|op| !op.attrs.is_empty())
}

/// The names of the functions that a graph and `more` call or mention, however indirectly.
pub(crate) fn reached_functions(graph: &Graph, library: &Library, more: Vec<String>) -> Names {
    let mut reached = Names::from_iter(more);
    let nodes = graph.nodes().iter().map(|node| (&*node.op, &node.attrs));
    reached.extend(mentions(nodes, library));
    let mut next = 0;
    while let Some(name) = reached.get_index(next) {
        let mentioned = mentioned_by(name, library);
        reached.extend(mentioned);
        next += 1;
    }
    reached
}

fn mentioned_by(name: &str, library: &Library) -> Vec<String> {
    let mut names = mentions(library.ops_of(name).into_iter(), library);
    names.extend(library.gradients.get(name).cloned());
    names
}

pub(crate) fn mentions<'a>(
    nodes: impl Iterator<Item = (&'a str, &'a Attrs)>,
    library: &Library,
) -> Vec<String> {
    let mut pending: Vec<_> = nodes.collect();
    let mut names = vec![];
    while let Some((name, attrs)) = pending.pop() {
        names.extend(library.contains(name).then(|| name.to_owned()));
        pending.extend(attrs.functions().map(|function| (&*function.name, &function.attrs)));
    }
    names
}

/// The functions that a pass concerns, and the callers of those that will change their names.
fn stale_functions(
    reached: &Names,
    library: &Library,
    concerns: fn(&str) -> bool,
) -> FxHashSet<String> {
    let is_concerned = |name: &&String| library.ops_of(name).iter().any(|(op, _)| concerns(op));
    let mut pending: Vec<&String> = reached.iter().filter(is_concerned).collect();
    let mut callers: FxHashMap<String, Vec<&String>> = FxHashMap::default();
    if pending.iter().any(|name| has_attrs(library, name)) {
        for caller in reached {
            for callee in mentioned_by(caller, library) {
                callers.entry(callee).or_default().push(caller);
            }
        }
    }
    let mut stale = FxHashSet::default();
    while let Some(name) = pending.pop() {
        if stale.insert(name.clone()) && has_attrs(library, name) {
            pending.extend(callers.get(name).into_iter().flatten());
        }
    }
    stale
}
