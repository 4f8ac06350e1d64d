//! Declaring, defining and calling functions, and finishing the program.

use anabranch_tensor::{Result, ensure, err};

use super::Place;
use crate::{Builder, Effects, Function, FunctionId, Op, Program, Region, Type, Value, Values};

pub(super) struct Slot {
    name: String,
    params: Vec<Type>,
    results: Vec<Type>,
    body: Option<Region>,
    called_before_defined: bool,
}

impl Builder {
    /// Reserves a function, so that it can be called from its own body. Unless that happens,
    /// `results` are only upper bounds, which [`define`](Self::define) narrows.
    pub fn declare(&mut self, name: &str, params: &[Type], results: &[Type]) -> FunctionId {
        let (name, params, results) = (name.into(), params.into(), results.into());
        self.functions.push(Slot {
            name,
            params,
            results,
            body: None,
            called_before_defined: false,
        });
        FunctionId(self.functions.len() as u32 - 1)
    }

    /// Builds the body of a declared function. Another function may be open meanwhile.
    pub fn define(
        &mut self,
        id: FunctionId,
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Values>,
    ) -> Result<()> {
        let Slot { params, results, .. } = &self.functions[id.index()];
        let (params, declared) = (params.clone(), results.clone());
        let outer_computed = std::mem::take(&mut self.computed);
        let params = self.open_at(self.open.len(), &params);
        let body = self.fill(&params, declared.len(), |b, params| {
            let results = build(b, params)?;
            ensure!(
                results.len() == declared.len(),
                Internal,
                "a function gives the wrong number of results"
            );
            results.iter().zip(&declared).map(|(&result, ty)| b.refine(result, ty)).collect()
        });
        self.computed = outer_computed;
        let body = body?;
        let actual = self.types(&body.results);
        let slot = &mut self.functions[id.index()];
        if !slot.called_before_defined {
            slot.results = actual;
        }
        slot.body = Some(body);
        Ok(())
    }

    /// Calls a function, checking at run time the arguments that are not known to fit it.
    pub fn call(&mut self, id: FunctionId, args: &[Value]) -> Result<Values> {
        self.check_operands(args)?;
        let slot = &mut self.functions[id.index()];
        ensure!(
            args.len() == slot.params.len(),
            Internal,
            "'{}' takes {} arguments",
            slot.name,
            slot.params.len()
        );
        slot.called_before_defined |= slot.body.is_none();
        let effects =
            slot.body.as_ref().map_or(Effects::ALL, |body| body.effects | Effects::MAY_FAIL);
        let (params, results) = (slot.params.clone(), slot.results.clone());
        let args = args
            .iter()
            .zip(&params)
            .map(|(&arg, ty)| self.refine(arg, ty))
            .collect::<Result<_>>()?;
        Ok(self.push(Op::Call(id, args), results, effects))
    }

    /// Opens the body of a function whose results are not yet known, for callers that cannot
    /// build it inside a closure. [`end_function`](Self::end_function) closes it.
    pub fn begin_function(&mut self, params: &[Type]) -> Values {
        assert!(self.open.is_empty(), "another function is open");
        self.open_at(0, params)
    }

    /// Gives the function that [`begin_function`](Self::begin_function) opened one more parameter.
    pub fn add_param(&mut self, ty: Type) -> Value {
        let param = self.values.push(ty, None);
        self.places.push(Place { depth: 0, region: self.open[0].id, inst: None });
        self.open[0].params.push(param);
        param
    }

    pub fn end_function(&mut self, name: &str, results: &[Value]) -> FunctionId {
        let body = self.close(results);
        let id = self.declare(name, &self.types(&body.params), &self.types(results));
        self.functions[id.index()].body = Some(body);
        id
    }

    /// Completes a declared function. Without `results`, its types are those that `body` gives.
    pub(crate) fn set_body(
        &mut self,
        id: FunctionId,
        body: Region,
        results: Option<Vec<Type>>,
    ) -> Result<()> {
        let results = results.unwrap_or_else(|| self.types(&body.results));
        let slot = &mut self.functions[id.index()];
        slot.results = results;
        ensure!(slot.body.replace(body).is_none(), "'{}' is defined twice", slot.name);
        Ok(())
    }

    /// The program that starts at `entry`.
    pub fn finish(self, entry: FunctionId) -> Result<Program> {
        let functions = self.functions.into_iter().map(|Slot { name, results, body, .. }| {
            let body = body.ok_or_else(|| err!(Internal, "'{name}' has no body"))?;
            Ok(Function { name, body, result_types: results })
        });
        Ok(Program { functions: functions.collect::<Result<_>>()?, values: self.values, entry })
    }

    /// The program whose entry takes `params` and gives the `count` results of `build`.
    pub fn program(
        mut self,
        params: &[Type],
        count: usize,
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Values>,
    ) -> Result<Program> {
        let main = self.declare("main", params, &vec![Type::Any; count]);
        self.define(main, build)?;
        self.finish(main)
    }
}
