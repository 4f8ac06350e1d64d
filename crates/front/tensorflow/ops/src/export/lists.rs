//! Lists. A TensorList has one element dtype from its start, so each list's element type is first
//! *settled*, as the widest that it or any list made from it has.

use anabranch_graph::Attr;
use anabranch_ir::{FunctionId, Op, Prim, Program, Type, Value};
use anabranch_tensor::{DType, Result, Shape, Tensor, bail, ensure, err};
use rustc_hash::FxHashMap;

use super::body::{Body, Edge, data_type};

pub struct Lists<'a> {
    program: &'a Program,
    /// The operands of each `ListNew`, whose result is made anew for each of its uses.
    fresh: FxHashMap<Value, &'a [Value]>,
    /// A forest of the lists that must agree, with the element type at each root.
    parents: Vec<usize>,
    elements: Vec<Type>,
    /// The first of the entries for each function's results, which come after those of values.
    returned: Vec<usize>,
}

impl<'a> Lists<'a> {
    pub fn settle(program: &'a Program) -> Self {
        let mut lists = Self {
            program,
            fresh: FxHashMap::default(),
            parents: (0..program.values.len()).collect(),
            elements: vec![Type::Never; program.values.len()],
            returned: vec![],
        };
        for inst in program.walk() {
            if let Op::Prim(Prim::ListNew(_), args) = &inst.op {
                lists.fresh.insert(inst.results[0], args);
            }
            let params = inst.op.regions().flat_map(|region| &region.params);
            inst.results.iter().chain(params).for_each(|&x| lists.widen(x, program.ty(x)));
        }
        for (_, function) in program.functions() {
            function.body.params.iter().for_each(|&x| lists.widen(x, program.ty(x)));
            lists.returned.push(lists.parents.len());
            for (&result, ty) in function.body.results.iter().zip(&function.result_types) {
                let entry = lists.parents.len();
                lists.parents.push(entry);
                lists.elements.push(ty.element().cloned().unwrap_or(Type::Never));
                lists.unite(result, entry, ty);
            }
        }
        let mut items = vec![];
        for inst in program.walk() {
            match &inst.op {
                Op::Prim(
                    prim @ (Prim::ListGet(_) | Prim::ListStack(_) | Prim::ListPop(_)),
                    args,
                ) => {
                    let read = program.ty(inst.results[inst.results.len() - 1]);
                    let read = read
                        .dtype()
                        .map_or(read.clone(), |dtype| Type::Tensor(dtype, Shape::UNKNOWN));
                    lists.widen(args[0], &Type::list(read, None));
                    if let Prim::ListPop(_) = prim {
                        lists.unite_all(&args[..1], &inst.results);
                    }
                }
                Op::Prim(Prim::ListSet | Prim::ListPush, args) => {
                    lists.unite_all(&args[..1], &inst.results);
                    items.push((inst.results[0], args[args.len() - 1]));
                }
                Op::Prim(Prim::Accumulate, args) => lists.unite_all(args, &[inst.results[0]; 2]),
                Op::Prim(Prim::Host(_), _) | Op::Derivative(_) | Op::Fused(_) => {}
                Op::Prim(_, args) => lists.unite_all(args, &inst.results),
                Op::Case(case) => {
                    case.branches.iter().for_each(|b| lists.unite_all(&b.results, &inst.results))
                }
                Op::While(repeat) => {
                    for values in repeat.carries() {
                        lists.unite_all(values, &inst.results);
                    }
                }
                Op::Call(id, args) => {
                    lists.unite_all(args, &program.function(*id).body.params);
                    for (i, &result) in inst.results.iter().enumerate() {
                        lists.unite(result, lists.returned[id.index()] + i, program.ty(result));
                    }
                }
                Op::CustomGradient(custom) => lists.unite_all(&custom.outputs, &inst.results),
            }
        }
        // A list inside another takes the type of the other's elements. Outer lists are filled last.
        for (list, item) in items.into_iter().rev() {
            lists.widen(item, &lists.elements[lists.root(list.index())].clone());
        }
        lists
    }

    fn root(&self, mut entry: usize) -> usize {
        while self.parents[entry] != entry {
            entry = self.parents[entry];
        }
        entry
    }

    fn widen(&mut self, list: Value, ty: &Type) {
        if let Some(element) = ty.element() {
            let root = self.root(list.index());
            self.elements[root] = self.elements[root].join(element);
        }
    }

    /// Joins `list` with the entry that it flows to, which has the type `ty`.
    fn unite(&mut self, list: Value, entry: usize, ty: &Type) {
        if self.program.ty(list).element().is_none()
            || ty.element().is_none()
            || self.fresh.contains_key(&list)
        {
            return;
        }
        let (ours, theirs) = (self.root(list.index()), self.root(entry));
        let root = ours.min(theirs);
        self.elements[root] = self.elements[ours].join(&self.elements[theirs]);
        [ours, theirs, list.index(), entry]
            .into_iter()
            .for_each(|entry| self.parents[entry] = root);
    }

    fn unite_all(&mut self, from: &[Value], to: &[Value]) {
        for (&from, &to) in from.iter().zip(to) {
            self.unite(from, to.index(), self.program.ty(to));
        }
    }

    fn settled_at(&self, entry: usize, ty: &Type) -> Type {
        ty.element()
            .map_or(ty.clone(), |_| Type::list(self.elements[self.root(entry)].clone(), None))
    }

    pub fn settled(&self, value: Value) -> Type {
        self.settled_at(value.index(), self.program.ty(value))
    }

    pub fn returned(&self, id: FunctionId) -> Vec<Type> {
        let types = self.program.function(id).result_types.iter().enumerate();
        types.map(|(i, ty)| self.settled_at(self.returned[id.index()] + i, ty)).collect()
    }

    pub fn fresh(&self, value: Value) -> Option<&'a [Value]> {
        self.fresh.get(&value).copied()
    }
}

fn element_dtype(list: &Type) -> (&'static str, Attr) {
    ("element_dtype", data_type(list.element().unwrap_or(&Type::Never)).into())
}

impl Body<'_, '_> {
    fn int32(&mut self, value: Value) -> Result<Edge> {
        let edge = self.edge(value)?;
        self.cast(edge, DType::I32)
    }

    /// The result of a `ListNew`, as a list of the settled type `ty`.
    pub fn new_list(&mut self, list: Value, ty: &Type) -> Result<Edge> {
        let missing = || err!(Internal, "{list:?} has not been exported");
        let args = self.shared.lists.fresh(list).ok_or_else(missing)?;
        let (op, size) = match self.shared.program.values.constant_int(args[0]) {
            Some(0) => ("EmptyTensorList", args[2]),
            _ => ("TensorListReserve", args[0]),
        };
        let inputs = [self.int32(args[1])?, self.int32(size)?];
        self.op(op, &inputs, &[element_dtype(ty)])
    }

    /// The partial shape `given`, unless the type of what is read says everything.
    fn element_shape(&mut self, given: Value, known: Option<&[usize]>) -> Result<Edge> {
        match known {
            Some(dims) => {
                Ok(self.constant(Tensor::vector(dims.iter().map(|&dim| dim as i32).collect())))
            }
            None => self.int32(given),
        }
    }

    pub fn list_prim(
        &mut self,
        prim: &Prim,
        args: &[Value],
        results: &[Value],
    ) -> Result<Vec<Edge>> {
        let gives_list = prim.info().in_place || *prim == Prim::ListFromTensor;
        let ty = self.shared.lists.settled(if gives_list { results[0] } else { args[0] });
        let (element, attrs) = (ty.element().unwrap_or(&Type::Never), [element_dtype(&ty)]);
        if let Prim::ListFromTensor | Prim::ListStack(_) = prim {
            ensure!(
                element.dtype().is_some(),
                Unimplemented,
                "cannot export a list of mixed dtypes"
            );
        }
        let list = if *prim == Prim::ListFromTensor {
            self.edge(args[0])
        } else {
            self.passed(args[0], &ty)
        }?;
        let read = self.ty(results[results.len() - 1]);
        let known = read.fixed_dims().filter(|_| *element != Type::Any);
        let item = |body: &mut Self, edge: Edge| match Edge::slot(edge.port, element) {
            item if *read == Type::Any => Ok(item),
            item => body.opened(item, data_type(read)),
        };
        let no_hint = |body: &mut Self| body.constant(Tensor::scalar(-1i32));
        let hint = |body: &mut Self| match element {
            Type::Tensor(..) => body.element_shape(args[args.len() - 1], known.as_deref()),
            _ => Ok(no_hint(body)),
        };
        let (op, inputs) = match prim {
            Prim::ListFromTensor => ("TensorListFromTensor", vec![list, self.int32(args[1])?]),
            Prim::ListStack(_) => {
                let rows = read.shape().and_then(Shape::dims).and_then(|dims| dims.get(1..));
                let row: Option<Vec<_>> = rows.and_then(|dims| dims.iter().copied().collect());
                ("TensorListStack", vec![list, self.element_shape(args[1], row.as_deref())?])
            }
            Prim::ListSet => (
                "TensorListSetItem",
                vec![list, self.int32(args[1])?, self.passed(args[2], element)?],
            ),
            Prim::ListPush => ("TensorListPushBack", vec![list, self.passed(args[1], element)?]),
            Prim::ListResize => {
                let len = self.int32(args[1])?;
                return Ok(vec![self.op("TensorListResize", &[list, len], &[])?]);
            }
            Prim::ListLen => {
                let len = self.op("TensorListLength", &[list], &[])?;
                return Ok(vec![self.cast(len, DType::I64)?]);
            }
            Prim::ListElementShape => {
                return Ok(vec![self.op(
                    "TensorListElementShape",
                    &[list],
                    &[("shape_type", DType::I64.into())],
                )?]);
            }
            Prim::ListGet(_) => {
                let inputs = [list, self.int32(args[1])?, hint(self)?];
                let edge = self.op("TensorListGetItem", &inputs, &attrs)?;
                return Ok(vec![item(self, edge)?]);
            }
            Prim::ListPop(_) => {
                let inputs = [list, hint(self)?];
                let node = self.node("TensorListPopBack", &inputs, &attrs)?;
                let edges = self.outputs(node)?;
                return Ok(vec![edges[0], item(self, edges[1])?]);
            }
            _ => bail!(Internal, "{prim} is not about lists"),
        };
        Ok(vec![self.op(op, &inputs, &attrs)?])
    }
}
