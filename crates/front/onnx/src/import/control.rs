//! `If` and `Loop`, and the frame that every loop is built in.

use anabranch_ir::{
    Builder, Combine, Compare, Indexing, LoopPart, Prim, Type, Value, Values, While,
};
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

/// The carries before a loop's own: the trip's number, and whether to go on.
const HIDDEN: usize = 2;

impl Frame<'_> {
    /// The last carries and then the lists.
    pub fn lists(
        &self,
        importer: &mut Importer,
        b: &mut Builder,
        carried: &[Value],
        trip: &mut Trip,
    ) -> Result<Values> {
        let (repeat, _) = self.with_lists(importer, b, carried, trip)?;
        Ok(b.emit_while(repeat)?[HIDDEN..].into())
    }

    /// The last carries, and then each list as one tensor.
    pub fn stacked(
        &self,
        importer: &mut Importer,
        b: &mut Builder,
        carried: &[Value],
        trip: &mut Trip,
    ) -> Result<Values> {
        let (mut repeat, limit) = self.with_lists(importer, b, carried, trip)?;
        let (first, zero) = (HIDDEN + carried.len(), b.int(0));
        let trips = limit.map(|limit| b.max(limit, zero)).transpose()?;
        // Only rows of a fixed shape make a flat list, so others go into a buffer if its length is known.
        let (mut inits, mut types) = (repeat.inits.clone(), b.types(&repeat.body.params));
        for (init, ty) in inits.iter_mut().zip(&mut types).skip(first) {
            if let (Some(trips), Some(Type::Tensor(dtype, row))) = (trips, ty.element().cloned())
                && let Some(dims) = row.dims().filter(|dims| dims.contains(&None))
            {
                let sizes = dims.iter().map(|dim| b.int(dim.unwrap_or(0) as i64));
                let sizes = Vec::from_iter([trips].into_iter().chain(sizes));
                let shape = b.shape_from(&sizes)?;
                *init = b.zeros(dtype, shape)?;
                *ty = Type::Tensor(
                    dtype,
                    b.known_dims(*init)?[..1].iter().chain(dims).copied().collect(),
                );
            }
        }
        if inits != repeat.inits {
            repeat = self.regions(importer, b, (&inits, Some(&types)), trip)?.0;
        }
        let mut results = b.emit_while(repeat)?;
        let trips = trips.unwrap_or(results[0]);
        for (list, row) in results[first..].iter_mut().zip(self.rows) {
            *list =
                build(b, &[*list, trips], |_, args| Ok(vec![stack(args[0], args[1], row)?]))?[0];
        }
        Ok(results[HIDDEN..].into())
    }

    fn with_lists(
        &self,
        importer: &mut Importer,
        b: &mut Builder,
        carried: &[Value],
        trip: &mut Trip,
    ) -> Result<(While, Option<Value>)> {
        let zero = b.int(0);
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
        let (repeat, limit) = self.regions(importer, b, (&inits, hint.as_deref()), trip)?;
        importer.settled.insert(key, b.types(&repeat.body.params));
        Ok((repeat, limit))
    }

    /// The loop, and its limit if nothing else can end it.
    fn regions(
        &self,
        importer: &mut Importer,
        b: &mut Builder,
        (inits, hint): (&[Value], Option<&[Type]>),
        trip: &mut Trip,
    ) -> Result<(While, Option<Value>)> {
        let (one, truth) = (b.int(1), b.constant(Tensor::scalar(true)));
        let (first_row, mut stops_early) = (inits.len() - self.rows.len(), self.starts != truth);
        let repeat = b.loop_regions(inits, hint, |b, part, carries| {
            if part == LoopPart::Cond {
                let below =
                    self.limit.map_or(Ok(truth), |it| b.compare(Compare::Lt, carries[0], it))?;
                let goes_on = if stops_early { b.and(below, carries[1])? } else { below };
                return Ok([goes_on].into_iter().collect());
            }
            let next = trip(importer, b, carries[0], &carries[HIDDEN..first_row]);
            let mut next = next.map_err(|error| b.run_time_error(error))?;
            stops_early |= next[0] != truth;
            next.insert(0, b.add(carries[0], one)?);
            for at in first_row..next.len() {
                next[at] = add_row(b, carries[at], carries[0], next[at])?;
            }
            Ok(next)
        })?;
        Ok((repeat, self.limit.filter(|_| !stops_early)))
    }
}

/// A buffer gets the sizes of its rows on the first trip.
fn add_row(b: &mut Builder, rows: Value, trip: Value, row: Value) -> Result<Value> {
    if b.ty(rows).element().is_some() {
        return b.prim(Prim::ListPush, &[rows, row]);
    }
    let zero = b.int(0);
    let is_first = b.compare(Compare::Eq, trip, zero)?;
    let sized = b.branch(is_first, 1, |b, is_first| {
        build(b, &[rows, row], |s, it| match is_first {
            true => Ok(vec![s.zeros(it[1].dtype(), &[vec![it[0].dim(0)], it[1].dims()?].concat())]),
            false => Ok(vec![it[0]]),
        })
    })?;
    b.prim(Prim::Scatter(Indexing::default(), Combine::Set), &[sized[0], trip, row])
}

/// After no trips, the sizes of a row that are not known are zero.
fn stack<'a>(list: Term<'a>, trips: Term<'a>, declared: &Declared) -> Result<Term<'a>> {
    if list.ty().element().is_none() {
        return Ok(list);
    }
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
