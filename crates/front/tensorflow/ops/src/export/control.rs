//! Branches, loops and calls, each with the library functions that it names.

use anabranch_graph::{Attr, DataType, FuncRef, Function, NodeId};
use anabranch_ir::{Case, CustomGradient, FunctionId, Region, Type, Value, While, deeper};
use anabranch_tensor::{DType, Result, Shape};

use super::body::{Body, Edge, data_type};

impl<'a> Body<'_, 'a> {
    fn settled(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.shared.lists.settled(value)).collect()
    }

    fn all_passed(&mut self, values: &[Value], types: &[Type]) -> Result<Vec<Edge>> {
        values.iter().zip(types).map(|(&value, ty)| self.passed(value, ty)).collect()
    }

    /// What `regions` capture. A new list is made where it is used, from its operands.
    fn captures(&self, regions: impl IntoIterator<Item = &'a Region>) -> Vec<Value> {
        let captures = regions.into_iter().flat_map(|region| &region.captures);
        let sources =
            captures.flat_map(|x| self.shared.lists.fresh(*x).unwrap_or(std::slice::from_ref(x)));
        let mut all: Vec<_> =
            sources.copied().filter(|&x| self.shared.program.constant(x).is_none()).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// A function of `params`, which have these types, whose results `build` gives.
    fn function(
        &mut self,
        name: &str,
        (params, types): (&[Value], &[Type]),
        build: impl FnOnce(&mut Body<'_, 'a>, &[Edge]) -> Result<Vec<Edge>>,
    ) -> Result<Function> {
        let mut body = Body::new(self.shared, Function::new(name), String::new());
        let slot = |ty: &Type| Edge::slot(body.function.add_arg("x", data_type(ty)), ty);
        let args: Vec<_> = types.iter().map(slot).collect();
        params.iter().zip(&args).for_each(|(&param, &arg)| body.bind(param, arg));
        for result in deeper(|| build(&mut body, &args))? {
            body.function.add_result(result.port, result.ty);
        }
        let Body { mut function, effects, .. } = body;
        function.signature.is_stateful = !effects.is_empty();
        for (node, ..) in effects.into_iter().filter(|(_, effects, _)| !effects.is_removable()) {
            function.add_control_result(node);
        }
        Ok(function)
    }

    /// The function that runs `region` and gives `results`, as `types`.
    fn region(
        &mut self,
        name: &str,
        region: &'a Region,
        captures: &[Value],
        results: (&[Value], &[Type]),
    ) -> Result<FuncRef> {
        let params = [&region.params, captures].concat();
        let function = self.function(name, (&params, &self.settled(&params)), |body, _| {
            body.insts(region)?;
            body.all_passed(results.0, results.1)
        })?;
        Ok(self.shared.library.add_unique(function))
    }

    pub fn case(&mut self, case: &'a Case, results: &[Value]) -> Result<Vec<Edge>> {
        let (captures, types) = (self.captures(&case.branches), self.settled(results));
        let branch = |branch: &'a Region| {
            self.region("branch", branch, &captures, (&branch.results, &types))
        };
        let branches = case.branches.iter().map(branch).collect::<Result<Vec<_>>>()?;
        let mut inputs = self.all_passed(&captures, &self.settled(&captures))?;
        inputs.insert(0, self.edge(case.selector)?);
        let mut attrs =
            vec![("Tout", Attr::list(types.iter().map(data_type))), output_shapes(&types)];
        let is_if = self.ty(case.selector).dtype() == Some(DType::Bool);
        if is_if {
            attrs.extend(
                ["else_branch", "then_branch"]
                    .into_iter()
                    .zip(branches.into_iter().map(Attr::Func)),
            );
        } else {
            attrs.push(("branches", Attr::list(branches)));
        }
        Ok(slots(self.node(if is_if { "If" } else { "Case" }, &inputs, &attrs)?, &types))
    }

    /// What the loop captures is carried too, unchanged.
    pub fn repeat(&mut self, repeat: &'a While) -> Result<Vec<Edge>> {
        let While { inits, cond, body, .. } = repeat;
        let captures = self.captures([cond, body]);
        let with_captures = |values: &[Value]| [values, &captures].concat();
        let types = self.settled(&with_captures(&body.params));
        let cond =
            self.region("cond", cond, &captures, (&cond.results, &[Type::scalar(DType::Bool)]))?;
        let body = self.region("body", body, &captures, (&with_captures(&body.results), &types))?;
        let inputs = self.all_passed(&with_captures(inits), &types)?;
        let attrs = [("cond", cond.into()), ("body", body.into()), output_shapes(&types)];
        Ok(slots(self.node("While", &inputs, &attrs)?, &types))
    }

    pub fn call(&mut self, id: FunctionId, args: &[Value]) -> Result<Vec<Edge>> {
        let callee = self.shared.program.function(id);
        let (params, results) = (self.settled(&callee.body.params), self.shared.lists.returned(id));
        if !self.shared.functions.contains_key(&id) {
            // The signature comes first, for the calls that the function makes to itself.
            let mut declared = Function::new("function");
            params.iter().for_each(|ty| _ = declared.add_arg("x", data_type(ty)));
            results.iter().for_each(|ty| declared.add_result(NodeId(0).out(0), data_type(ty)));
            let reference = self.shared.library.add_unique(declared);
            self.shared.functions.insert(id, reference.clone());
            let mut function =
                self.function(&reference.name, (&callee.body.params, &params), |body, _| {
                    body.insts(&callee.body)?;
                    body.all_passed(&callee.body.results, &results)
                })?;
            function.attrs.set("_noinline", true);
            self.shared.library.add(function);
        }
        let (name, inputs) =
            (self.shared.functions[&id].name.clone(), self.all_passed(args, &params)?);
        Ok(slots(self.node(&name, &inputs, &[])?, &results))
    }

    /// A call that passes the outputs on, to a function whose gradient the library names.
    pub fn custom_gradient(
        &mut self,
        custom: &'a CustomGradient,
        results: &[Value],
    ) -> Result<Vec<Edge>> {
        let CustomGradient { outputs, inputs, backward, .. } = custom;
        let (captures, types) = (self.captures([backward]), self.settled(results));
        let others = [&captures, &inputs[..]].concat();
        let arg_types = [self.settled(&others), types.clone()].concat();
        let mut forward =
            self.function("custom", (&[], &arg_types), |_, args| Ok(args[others.len()..].into()))?;
        forward.attrs.set("_noinline", true);
        let gradient_types = [&arg_types[..], &self.settled(&backward.params)].concat();
        let gradient =
            self.function("custom_gradient", (&captures, &gradient_types), |body, args| {
                let (args, cotangents) = args.split_at(arg_types.len());
                backward
                    .params
                    .iter()
                    .zip(cotangents)
                    .for_each(|(&param, &edge)| body.bind(param, edge));
                body.insts(backward)?;
                let mut all = vec![];
                for (i, (&arg, ty)) in args.iter().zip(&arg_types).enumerate() {
                    all.push(
                        match i.checked_sub(captures.len()).and_then(|i| backward.results.get(i)) {
                            Some(&result) => body.passed(result, &ty.tangent())?,
                            None => body.zeros_like(arg, ty)?,
                        },
                    );
                }
                Ok(all)
            })?;
        let library = &mut *self.shared.library;
        let (forward, gradient) =
            (library.add_unique(forward).name, library.add_unique(gradient).name);
        library.gradients.insert(forward.clone(), gradient);
        let inputs = self.all_passed(&[&others, &outputs[..]].concat(), &arg_types)?;
        Ok(slots(self.node(&forward, &inputs, &[])?, &types))
    }

    /// A variable stands for its content.
    pub fn zeros_like(&mut self, mut x: Edge, ty: &Type) -> Result<Edge> {
        if x.ty == DataType::RESOURCE {
            x = self.op("ReadVariableOp", &[x], &[("dtype", data_type(&ty.tangent()).into())])?;
        }
        Ok(Edge { boxed: x.boxed, ..self.op("ZerosLike", &[x], &[])? })
    }
}

fn slots(node: NodeId, types: &[Type]) -> Vec<Edge> {
    types.iter().enumerate().map(|(index, ty)| Edge::slot(node.out(index), ty)).collect()
}

/// Without these, TensorFlow takes a loop's values to keep the shapes that they start with.
fn output_shapes(types: &[Type]) -> (&'static str, Attr) {
    (
        "output_shapes",
        Attr::list(types.iter().map(|ty| ty.shape().cloned().unwrap_or(Shape::UNKNOWN))),
    )
}
