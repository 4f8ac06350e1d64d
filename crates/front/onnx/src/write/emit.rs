//! Writes a lowered program as a graph: a branch as `If`, a loop as `Loop`, and each constant as an
//! initializer of the outermost graph.

use anabranch_front::Whole;
use anabranch_ir::{Inst, Op, Prim, Producers, Program, Region, Value, While, deeper};
use anabranch_tensor::{DType, Error, Result, Shape, Tensor, ensure, err};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lower::Written;
use crate::graph::{Attr, Declared, Graph, Node, Stored, ValueType};

pub fn graph(program: &Program, whole: &Whole, stated: &[Shape]) -> Result<Graph> {
    let main = &program.main().body;
    let mut emitter = Emitter {
        program,
        bound: FxHashMap::default(),
        reserved: whole
            .inputs
            .iter()
            .map(|(name, _)| name)
            .chain(&whole.outputs)
            .cloned()
            .collect(),
        initializers: IndexMap::new(),
        vectors: FxHashMap::default(),
        nodes: vec![],
        origin: String::new(),
        count: 0,
    };
    let mut graph = Graph { name: "main".into(), ..Graph::default() };
    let declare = |name: &String, value: Value, stated: &Shape| {
        let (ty, dtype) = (program.ty(value), dtype_of(program, value));
        let shape = ty.shape().and_then(|shape| shape.meet(stated)).unwrap_or_default();
        ensure!(
            shape.rank().is_some(),
            Unimplemented,
            "ONNX needs the rank of '{name}', which is unknown until run time; \
             convert's --input-shape may settle it"
        );
        Ok(Declared { name: name.clone(), ty: ValueType::of(dtype, &shape) })
    };
    for ((name, _), &param) in whole.inputs.iter().zip(&main.params) {
        graph.inputs.push(declare(name, param, &Shape::UNKNOWN)?);
        emitter.bound.insert(param, name.clone());
    }
    emitter.insts(main.insts.iter())?;
    let mut given = FxHashSet::default();
    for ((name, &result), stated) in whole.outputs.iter().zip(&main.results).zip(stated) {
        if given.insert(name) {
            let inputs = emitter.names(&[result]);
            graph.outputs.push(declare(name, result, stated)?);
            if inputs[0] != *name {
                let is_free = whole.inputs.iter().all(|(input, _)| input != name);
                ensure!(is_free, "an input and an output are both named '{name}'");
                emitter.nodes.push(Node {
                    op: "Identity".into(),
                    inputs,
                    outputs: vec![name.clone()],
                    ..Node::default()
                });
            }
        }
    }
    Ok(Graph { nodes: emitter.nodes, initializers: emitter.initializers, ..graph })
}

/// What a failure stands for has none, and gets any.
fn dtype_of(program: &Program, value: Value) -> DType {
    program.ty(value).dtype().unwrap_or(DType::F32)
}

type Attrs<'a> = Vec<(&'a str, Attr)>;

pub struct Emitter<'p> {
    pub program: &'p Program,
    /// The latest name of each value. A loop's condition is written twice.
    bound: FxHashMap<Value, String>,
    reserved: FxHashSet<String>,
    initializers: IndexMap<String, Stored>,
    vectors: FxHashMap<Vec<i64>, String>,
    /// Those of the graph that is being written.
    nodes: Vec<Node>,
    /// Where the instruction that is being written came from.
    origin: String,
    count: usize,
}

impl<'p> Emitter<'p> {
    pub fn dtype(&self, value: Value) -> DType {
        dtype_of(self.program, value)
    }

    fn fresh(&mut self) -> String {
        loop {
            self.count += 1;
            let name = format!("v{}", self.count);
            if !self.reserved.contains(&name) {
                return name;
            }
        }
    }

    pub fn constant(&mut self, tensor: Tensor) -> String {
        let name = self.fresh();
        self.initializers.insert(name.clone(), tensor.into());
        name
    }

    pub fn ints(&mut self, ints: &[i64]) -> String {
        if !self.vectors.contains_key(ints) {
            let name = self.constant(Tensor::vector(ints.to_vec()));
            self.vectors.insert(ints.into(), name);
        }
        self.vectors[ints].clone()
    }

    pub fn names(&mut self, values: &[Value]) -> Vec<String> {
        let name = |value: &Value| {
            if let Some(tensor) =
                self.program.constant(*value).filter(|_| !self.bound.contains_key(value))
            {
                let name = self.constant(tensor.clone());
                self.bound.insert(*value, name);
            }
            self.bound.get(value).cloned().unwrap_or_default()
        };
        values.iter().map(name).collect()
    }

    fn bind(&mut self, values: &[Value], names: &[String]) {
        self.bound.extend(values.iter().copied().zip(names.iter().cloned()));
    }

    fn several(
        &mut self,
        op: &str,
        inputs: Vec<String>,
        attrs: Attrs,
        count: usize,
    ) -> Vec<String> {
        let outputs = Vec::from_iter((0..count).map(|_| self.fresh()));
        let name = format!("{}{op}_{}", self.origin, self.count);
        let attrs = attrs.into_iter().map(|(name, attr)| (name.into(), attr)).collect();
        self.nodes.push(Node {
            name,
            op: op.into(),
            inputs,
            outputs: outputs.clone(),
            attrs,
            ..Node::default()
        });
        outputs
    }

    pub fn node(&mut self, op: &str, inputs: Vec<String>, attrs: Attrs) -> String {
        self.several(op, inputs, attrs, 1).remove(0)
    }

    fn insts(&mut self, insts: impl Iterator<Item = &'p Inst>) -> Result<()> {
        for inst in insts {
            self.origin = inst.origin.name().map_or(String::new(), |name| format!("{name}/"));
            let results = deeper(|| self.inst(inst)).map_err(|error| inst.origin.blame(error))?;
            self.bind(&inst.results, &results);
        }
        Ok(())
    }

    fn inst(&mut self, inst: &'p Inst) -> Result<Vec<String>> {
        match &inst.op {
            Op::Prim(Prim::Host(host), args) if let Some(written) = host.downcast::<Written>() => {
                let attrs = written.attrs.iter().map(|(name, attr)| (name.as_str(), attr.clone()));
                let inputs = self.names(args);
                Ok(self.several(written.op, inputs, attrs.collect(), inst.results.len()))
            }
            Op::Prim(Prim::Fail { error, .. }, _) => Ok(vec![self.failure(error)]),
            Op::Prim(prim, args) => Ok(vec![self.prim(prim, args)?]),
            Op::Case(case) => {
                // A node needs an output.
                let mut dtypes = Vec::from_iter(inst.results.iter().map(|&it| self.dtype(it)));
                dtypes.resize(dtypes.len().max(1), DType::Bool);
                let mut attrs = vec![];
                for (name, branch) in ["else_branch", "then_branch"].into_iter().zip(&case.branches)
                {
                    let graph = self.subgraph(vec![], &dtypes, |it| {
                        it.insts(branch.insts.iter())?;
                        it.results(branch, &branch.results, &dtypes)
                    });
                    attrs.push((name, graph?));
                }
                let selector = self.names(&[case.selector]);
                Ok(self.several("If", selector, attrs, dtypes.len()))
            }
            Op::While(repeat) => self.repeat(repeat),
            other => Err(err!(Internal, "{} was not lowered", other.name())),
        }
    }

    /// ONNX has no assertion, but an index out of range stops a run. The node's name says why.
    fn failure(&mut self, error: &Error) -> String {
        self.origin = format!("{}: ", error.message());
        let inputs = vec![self.ints(&[0]), self.constant(Tensor::scalar(1i64))];
        self.node("Gather", inputs, vec![])
    }

    /// The names of `values` at the end of `region`, and of stand-ins for what it does not give.
    fn results(
        &mut self,
        region: &Region,
        values: &[Value],
        dtypes: &[DType],
    ) -> Result<Vec<String>> {
        let mut names = self.names(values);
        names.truncate(if region.always_fails() { 0 } else { names.len() });
        for &dtype in &dtypes[names.len()..] {
            let failure = self.nodes.last().filter(|_| region.always_fails() && names.is_empty());
            names.push(match failure.map(|node| node.outputs.clone()) {
                Some(failure) => self.node(
                    "Cast",
                    failure,
                    vec![("to", Attr::Int(crate::elements::code_of(dtype)))],
                ),
                None => self.constant(Tensor::zeros(dtype, &[])?),
            });
        }
        Ok(names)
    }

    /// The graph of the nodes that `build` adds, whose outputs have these dtypes.
    fn subgraph(
        &mut self,
        inputs: Vec<Declared>,
        dtypes: &[DType],
        build: impl FnOnce(&mut Self) -> Result<Vec<String>>,
    ) -> Result<Attr> {
        let (outer, origin) = (std::mem::take(&mut self.nodes), self.origin.clone());
        let results = build(self)?;
        // Each output must be a node's, and no two the same.
        let output = |(result, &dtype): (String, &DType)| Declared {
            name: self.node("Identity", vec![result], vec![]),
            ty: ValueType::of(dtype, &Shape::UNKNOWN),
        };
        let outputs = results.into_iter().zip(dtypes).map(output).collect();
        self.origin = origin;
        let (name, nodes) = (self.fresh(), std::mem::replace(&mut self.nodes, outer));
        Ok(Attr::Graph(Graph { name, nodes, inputs, outputs, ..Graph::default() }.into()))
    }

    /// Whether a trip follows one that leaves these carries.
    fn condition(&mut self, cond: &'p Region, carries: &[String]) -> Result<String> {
        self.bind(&cond.params, carries);
        self.insts(cond.insts.iter())?;
        Ok(self.results(cond, &cond.results, &[DType::Bool])?.remove(0))
    }

    fn repeat(&mut self, repeat: &'p While) -> Result<Vec<String>> {
        let While { inits, cond, body, .. } = repeat;
        let (mut results, rows, origin) =
            (self.names(inits), appended(self.program, repeat), self.origin.clone());
        let (carried, scanned): (Vec<_>, Vec<_>) =
            (0..inits.len()).partition(|&at| rows[at].is_none());
        let mut inputs = vec![String::new(), self.condition(cond, &results)?];
        inputs.extend(carried.iter().map(|&at| results[at].clone()));
        // A node needs an output.
        inputs.extend(inits.is_empty().then(|| inputs[1].clone()));
        let mut dtypes = vec![DType::Bool];
        dtypes.extend(carried.iter().chain(&scanned).map(|&at| self.dtype(body.params[at])));
        dtypes.resize(dtypes.len().max(2), DType::Bool);
        let mut params = vec![];
        for (at, &dtype) in [DType::I64].iter().chain(&dtypes).take(inputs.len()).enumerate() {
            let shape = if at < 2 { Shape::scalar() } else { Shape::UNKNOWN };
            params.push(Declared { name: self.fresh(), ty: ValueType::of(dtype, &shape) });
        }
        let own = Vec::from_iter(carried.iter().map(|&at| body.params[at]));
        self.bind(&own, &Vec::from_iter(params[2..].iter().map(|it| it.name.clone())));
        let graph = self.subgraph(params, &dtypes, |it| {
            let joins: FxHashSet<_> = scanned.iter().map(|&at| body.results[at]).collect();
            it.insts(
                body.insts.iter().filter(|inst| !inst.results.iter().any(|it| joins.contains(it))),
            )?;
            let given =
                carried.iter().chain(&scanned).map(|&at| rows[at].unwrap_or(body.results[at]));
            let (mut next, mut outputs) =
                (results.clone(), it.results(body, &Vec::from_iter(given), &dtypes[1..])?);
            carried.iter().zip(&outputs).for_each(|(&at, name)| next[at].clone_from(name));
            let goes_on = match body.always_fails() {
                true => it.constant(Tensor::scalar(false)),
                false => it.condition(cond, &next)?,
            };
            outputs.insert(0, goes_on);
            Ok(outputs)
        })?;
        self.origin = origin;
        let outputs = self.several("Loop", inputs, vec![("body", graph)], dtypes.len() - 1);
        for (&at, output) in carried.iter().chain(&scanned).zip(outputs) {
            results[at] = match rows[at].and_then(|row| self.program.ty(row).fixed_dims()) {
                Some(dims) => {
                    let shape = Vec::from_iter(
                        [-1].into_iter().chain(dims[1..].iter().map(|&it| it as i64)),
                    );
                    let inputs = vec![output, self.ints(&shape)];
                    let inputs = vec![results[at].clone(), self.node("Reshape", inputs, vec![])];
                    self.node("Concat", inputs, vec![("axis", Attr::Int(0))])
                }
                None => output,
            };
        }
        Ok(results)
    }
}

/// For each carry, the rows that a trip appends to it, if nothing else in the loop looks at it.
/// Those become scan outputs, which are not copied on each trip.
fn appended(program: &Program, While { cond, body, .. }: &While) -> Vec<Option<Value>> {
    let (producers, mut uses) = (Producers::new(body), FxHashMap::<Value, usize>::default());
    for region in [cond, body] {
        let used = region
            .insts
            .iter()
            .flat_map(|inst| inst.op.uses())
            .chain(region.results.iter().copied());
        used.for_each(|value| *uses.entry(value).or_default() += 1);
    }
    let rows = |at: usize| {
        let (Prim::Concat { axis: 0 }, &[old, new]) = producers.prim(body.results[at])? else {
            return None;
        };
        let is_alone = old == body.params[at] && uses[&old] == 1 && uses[&body.results[at]] == 1;
        let is_sized = program.ty(new).element_count().is_some_and(|count| count > 0);
        (is_alone && is_sized && !uses.contains_key(&cond.params[at])).then_some(new)
    };
    (0..body.params.len()).map(rows).collect()
}
