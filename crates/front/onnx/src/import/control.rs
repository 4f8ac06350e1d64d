//! `If` and `Loop`, and the frame that every loop is built in.

use anabranch_ir::{Builder, Compare, LoopPart, Prim, Type, Value, Values};
use anabranch_library::formula::{Term, build};
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, err};

use super::counters::is_counter;
use super::{Holder, Importer, Slot};
use crate::graph::{Declared, Graph};

pub fn branch(importer: &mut Importer, b: &mut Builder, holder: Holder) -> Result<Values> {
    let (node, count) = (holder.node, holder.node.outputs.len());
    let condition = holder.optional(0).ok_or_else(|| err!("the condition is missing"))?;
    let condition = scalar(b, condition, DType::Bool)?;
    let graphs: [&Graph; 2] = [node.attr("else_branch")?, node.attr("then_branch")?];
    b.branch(condition, count, |b, holds| {
        importer.subgraph(b, holder, graphs[usize::from(holds)], &[], count)
    })
}

/// The only element of `x`.
fn scalar(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let actual = b.dtype(x)?;
    ensure!(actual == dtype, "expected one {dtype}, got {}", b.ty(x));
    b.reshape_to(x, &[])
}

/// The body's condition counts even if the node is given none, as it does in ONNX Runtime.
pub fn repeat(importer: &mut Importer, b: &mut Builder, holder: Holder) -> Result<Values> {
    let (body, carried): (&Graph, _) = (holder.node.attr("body")?, holder.inputs_from(2)?);
    let limit = holder.optional(0).map(|it| scalar(b, it, DType::I64)).transpose()?;
    // This is how exporters say that there is none.
    let limit = limit.filter(|&limit| b.values().constant_int(limit) != Some(i64::MAX));
    let truth = b.constant(Tensor::scalar(true));
    let starts = holder.optional(1).map_or(Ok(truth), |it| scalar(b, it, DType::Bool))?;
    let rows = body.outputs.get(1 + carried.len()..);
    let rows = rows.ok_or_else(|| err!("the body gives too few outputs"))?;
    let counts = |(at, &init)| is_counter(b, holder.scope, body, init, [2 + at, 1 + at]);
    let counters = Vec::from_iter(carried.iter().enumerate().map(counts));
    let frame = Frame { holder, body, limit, starts, rows };
    frame.stacked(importer, b, &carried, &mut |importer, b, trip, carries| {
        // A trip runs only if the condition held.
        let mut args = vec![Slot { is_counter: true, ..trip.into() }, truth.into()];
        for (arg, declared) in args.iter_mut().zip(&body.inputs) {
            if declared.ty.shape().rank() == Some(1) {
                arg.value = b.reshape_to(arg.value, &[1])?;
            }
        }
        let slot = |(&value, &is_counter): (&Value, _)| Slot { is_counter, ..value.into() };
        args.extend(carries.iter().zip(&counters).map(slot));
        let mut results = importer.subgraph(b, holder, body, &args, body.outputs.len())?;
        results[0] = scalar(b, results[0], DType::Bool)?;
        Ok(results)
    })
}

/// Takes the trip's number and the carries. Gives whether to go on, the next carries, and a row for
/// each list.
pub type Trip<'t> = dyn FnMut(&mut Importer, &mut Builder, Value, &[Value]) -> Result<Values> + 't;

/// A loop of at most `limit` trips, each of which may end it, and adds a row to some lists.
pub struct Frame<'s> {
    pub holder: Holder<'s>,
    pub body: &'s Graph,
    pub limit: Option<Value>,
    /// Whether the first trip may run.
    pub starts: Value,
    pub rows: &'s [Declared],
}

impl Frame<'_> {
    /// The last carries and then the lists, and how many trips ran.
    pub fn lists(
        &self,
        importer: &mut Importer,
        b: &mut Builder,
        carried: &[Value],
        trip: &mut Trip,
    ) -> Result<(Values, Value)> {
        let (zero, one, truth) = (b.int(0), b.int(1), b.constant(Tensor::scalar(true)));
        let mut inits = Values::from_iter([zero, self.starts].into_iter().chain(carried.to_vec()));
        for _ in self.rows {
            inits.push(b.list_new(Type::Never, zero)?);
        }
        let captured = self.body.captures.iter().filter_map(|name| self.holder.scope.find(name));
        let seen = self.holder.inputs.iter().flatten().copied().chain(captured.map(|it| it.value));
        let key = (std::ptr::from_ref(self.body), b.types(&Vec::from_iter(seen)));
        // A function's attrs may change the types too.
        let is_alike =
            |types: &&Vec<_>| types.len() == inits.len() && self.holder.scope.attrs.is_empty();
        let hint = importer.settled.get(&key).filter(is_alike).cloned();
        let (first_list, mut stops_early) = (2 + carried.len(), self.starts != truth);
        let results = b.while_loop(&inits, hint.as_deref(), |b, part, carries| {
            if part == LoopPart::Cond {
                let below =
                    self.limit.map_or(Ok(truth), |it| b.compare(Compare::Lt, carries[0], it))?;
                let goes_on = if stops_early { b.and(below, carries[1])? } else { below };
                return Ok([goes_on].into_iter().collect());
            }
            let next = trip(importer, b, carries[0], &carries[2..first_list]);
            let mut next = next.map_err(|error| b.run_time_error(error))?;
            stops_early |= next[0] != truth;
            next.insert(0, b.add(carries[0], one)?);
            for at in first_list..next.len() {
                next[at] = b.prim(Prim::ListPush, &[carries[at], next[at]])?;
            }
            Ok(next)
        })?;
        importer.settled.insert(key, b.types(&results));
        let trips =
            self.limit.filter(|_| !stops_early).map_or(Ok(results[0]), |it| b.max(it, zero))?;
        Ok((results[2..].into(), trips))
    }

    /// The last carries, and then each list as one tensor.
    pub fn stacked(
        &self,
        importer: &mut Importer,
        b: &mut Builder,
        carried: &[Value],
        trip: &mut Trip,
    ) -> Result<Values> {
        let (mut results, trips) = self.lists(importer, b, carried, trip)?;
        for (list, row) in results[carried.len()..].iter_mut().zip(self.rows) {
            *list =
                build(b, &[*list, trips], |_, args| Ok(vec![stack(args[0], args[1], row)?]))?[0];
        }
        Ok(results)
    }
}

/// After no trips, the sizes of a row that are not known are zero.
fn stack<'a>(list: Term<'a>, trips: Term<'a>, declared: &Declared) -> Result<Term<'a>> {
    let (s, row) = (list.site, list.ty().element().cloned().unwrap_or(Type::Never));
    let dtype = row.dtype().or(declared.ty.dtype());
    let dtype = dtype.ok_or_else(|| err!("'{}' must be a tensor, not {row}", declared.name))?;
    let shape = row.shape().filter(|it| it.rank().is_some()).cloned();
    let Some(dims) = shape.unwrap_or(declared.ty.shape()).dims().map(Vec::from) else {
        return Ok(s.prim(Prim::ListStack(dtype), &[list, s.int(-1)]));
    };
    let open = trips.eq(0).select(0, s.int(-1));
    let hint = s.vector(&Vec::from_iter(dims.iter().map(|dim| dim.map_or(open, |it| s.size(it)))));
    let len = s.shape_of_sizes(&[trips]).dim(0);
    Ok(s.prim(Prim::ListStack(dtype), &[list, hint])
        .expect(Shape::from_iter([len].into_iter().chain(dims))))
}
