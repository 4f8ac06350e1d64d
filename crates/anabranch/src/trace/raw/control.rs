//! Branches, loops and checks. Outside a staging trace they are ordinary control flow.

use anabranch_ir::{
    Builder, Case, Compare, LoopPart, Op, Origin, Prim, Type, Value, Values, While,
};
use anabranch_tensor::{DType, Result, Tensor, ensure, err};
use anabranch_transform::{batch, expand_derivatives, expand_keeping_markers};

use super::closure::Closure;
use super::item::{Item, Items, types};
use super::stack::{Purpose, apply_at, derivative_order, here, is_staging};

/// A function of the user's.
pub type Body<'a> = &'a mut dyn FnMut(Items) -> Result<Items>;

/// Runs one of `count` branches: the one at `selector`, a bool or an integer that is clamped.
/// Where an earlier branch gives other dtypes than the last, `convert` may mend its results.
#[track_caller]
pub fn switch(
    selector: &Item,
    count: usize,
    branch: &mut dyn FnMut(usize) -> Result<Items>,
    convert: &mut dyn FnMut(Items) -> Result<Items>,
) -> Result<Items> {
    let (origin, dtype) = (here(), selector.dtype()?);
    let valid =
        selector.ty.rank() == Some(0) && (dtype.is_integer() || dtype == DType::Bool && count == 2);
    ensure!(
        valid && count > 0,
        "a {} cannot choose among {count} branches; a scalar is needed",
        selector.ty
    );
    let selector = apply_at(&origin, std::slice::from_ref(selector), &|b, args| {
        if dtype == DType::Bool {
            return Ok(args.into());
        }
        let wide = if dtype.is_unsigned() { DType::U64 } else { DType::I64 };
        let index = b.cast(args[0], wide)?;
        let (first, last) = (b.number(wide, 0.0)?, b.number(wide, (count - 1) as f64)?);
        let index = b.max(index, first)?;
        let index = b.min(index, last)?;
        b.emit(Prim::Cast(DType::I32), &[index])
    })?;
    if let Some(known) = selector[0].datum() {
        return branch(Case::taken(known.tensor()?, count)?);
    }
    let traced = (0..count)
        .map(|i| Closure::trace(Purpose::staging("a branch"), &[], &origin, &mut |_| branch(i)));
    let mut branches: Vec<_> = traced.collect::<Result<_>>()?;
    let dtypes = |branch: &Closure| Vec::from_iter(branch.result_types().iter().map(Type::dtype));
    let last = dtypes(&branches[count - 1]);
    for branch in branches.iter_mut().filter(|branch| dtypes(branch) != last) {
        *branch = Closure::trace(Purpose::staging("a branch"), &[], &origin, &mut |_| {
            convert(Closure::apply(&[branch], &origin, &[], &|b, _, it| it[0].inline(b, &[]))?)
        })?;
    }
    let first = branches[0].result_types();
    for (i, other) in branches.iter().enumerate() {
        joined(first, other.result_types(), "branch 0 gives", &format!("branch {i} gives"))
            .map_err(|error| origin.blame(error))?;
    }
    Closure::apply(&Vec::from_iter(&branches), &origin, &selector, &|b, args, branches| {
        b.case(args[0], count, first.len(), |b, i| branches[i].inline(b, &[]))
    })
}

/// Types that hold both lists of values, which may differ in their sizes only.
fn joined(a: &[Type], b: &[Type], of_a: &str, of_b: &str) -> Result<Vec<Type>> {
    fn alike(a: &Type, b: &Type) -> bool {
        match (a.element(), b.element()) {
            (Some(a), Some(b)) => alike(a, b),
            _ => *a == Type::Never || *b == Type::Never || a == b || a.join(b).rank().is_some(),
        }
    }
    ensure!(a.len() == b.len(), "{of_a} {} values but {of_b} {}", a.len(), b.len());
    let join = |(i, (a, b)): (usize, (&Type, &Type))| {
        let advice = if a.dtype() == b.dtype() {
            "reshape or broadcast one of them"
        } else {
            "convert one of them to the other's dtype"
        };
        ensure!(alike(a, b), "for value {i}, {of_a} {a} but {of_b} {b}; {advice}");
        Ok(a.join(b))
    };
    a.iter().zip(b).enumerate().map(join).collect()
}

/// Traces a loop's body, with wider types for its carries until it gives what it takes. It takes
/// the carries and then values of the types `rest`, and may give more than the carries.
fn settle(
    inits: &[Item],
    rest: &[Type],
    origin: &Origin,
    body: Body,
) -> Result<(Closure, Vec<Type>)> {
    let any_length = |item: &Item| {
        item.ty.element().map_or(item.ty.clone(), |element| Type::list(element.clone(), None))
    };
    let mut carries: Vec<_> = inits.iter().map(any_length).collect();
    loop {
        let closure = Closure::trace(
            Purpose::staging("a loop's body"),
            &[&carries, rest].concat(),
            origin,
            body,
        )?;
        let given = closure.result_types();
        let given = given.get(..carries.len()).unwrap_or(given);
        let wider = joined(&carries, given, "the loop's body takes", "it gives")
            .map_err(|error| origin.blame(error))?;
        if wider == carries {
            return Ok((closure, carries));
        }
        carries = wider;
    }
}

fn check_checkpoints(checkpoints: Option<usize>) -> Result<()> {
    ensure!(checkpoints != Some(0), "checkpoints must be at least 1");
    Ok(())
}

fn one_bool(given: &[Type]) -> Result<()> {
    let given = given.first().unwrap_or(&Type::Never);
    ensure!(
        *given == Type::scalar(DType::Bool),
        "a condition must be a bool scalar, not {given}; reduce it with any or all"
    );
    Ok(())
}

#[track_caller]
pub fn while_loop(
    cond: Body,
    body: Body,
    mut carries: Items,
    checkpoints: Option<usize>,
) -> Result<Items> {
    let origin = here();
    check_checkpoints(checkpoints)?;
    if !is_staging() {
        loop {
            let holds = cond(carries.clone())?;
            one_bool(&types(&holds))?;
            if !holds[0].tensor()?.item::<bool>()? {
                return Ok(carries);
            }
            carries = body(carries)?;
        }
    }
    let (body, hint) = settle(&carries, &[], &origin, body)?;
    let cond = Closure::trace(Purpose::staging("a loop's condition"), &hint, &origin, cond)?;
    one_bool(cond.result_types()).map_err(|error| origin.blame(error))?;
    Closure::apply(&[&cond, &body], &origin, &carries, &|b, inits, parts| {
        let repeat = b.loop_regions(inits, Some(&hint), |b, part, carries| {
            parts[usize::from(part == LoopPart::Body)].inline(b, carries)
        })?;
        b.emit_while(While { checkpoints, ..repeat })
    })
}

/// A loop over the rows of `xs`.
#[derive(Default)]
pub struct Scan {
    pub inits: Items,
    pub xs: Items,
    /// Needed if there are no `xs`.
    pub length: Option<usize>,
    pub reverse: bool,
    pub checkpoints: Option<usize>,
}

/// `body` takes the carries and a row of each of `xs`, and gives the carries and a row of each
/// output. This gives the last carries and the outputs.
#[track_caller]
pub fn scan(scan: Scan, body: Body) -> Result<Items> {
    let origin = here();
    check_checkpoints(scan.checkpoints)?;
    let trips = scan.trips(&origin)?;
    match trips.tensor().and_then(Tensor::item::<i64>) {
        Ok(trips @ 1..) if !is_staging() => scan.run(trips, &origin, body),
        _ => {
            let (body, carries) = settle(&scan.inits, &scan.row_types(), &origin, body)?;
            scan.stage(trips, &origin, &body, &carries)
        }
    }
}

/// `body` on each row of `xs`. Code in which all rows take the same path becomes code on whole
/// batches. Anything else becomes a loop with independent trips, so that each takes only its own.
#[track_caller]
pub fn vmap(xs: Items, body: Body) -> Result<Items> {
    let rows = Scan { xs, ..Scan::default() };
    if !is_staging() {
        return scan(rows, body);
    }
    let origin = here();
    let trips = rows.trips(&origin)?;
    let mut closure =
        Closure::trace(Purpose::staging("a mapped function"), &rows.row_types(), &origin, body)?;
    let size = trips.tensor().and_then(Tensor::item::<i64>).ok().map(|size| size as usize);
    let steers_derivatives = closure
        .program
        .walk()
        .any(|inst| matches!(inst.op, Op::CustomGradient(_) | Op::Prim(Prim::StopGradient, _)));
    let keeps_markers = steers_derivatives && derivative_order() > 0;
    let expand = if keeps_markers { expand_keeping_markers } else { expand_derivatives };
    match batch(&expand(&closure.program)?, rows.xs.len(), size)? {
        Some(batched) => {
            closure.program = batched;
            closure.call(&origin, &rows.xs)
        }
        None => rows.stage(trips, &origin, &closure, &[]),
    }
}

impl Scan {
    /// The length that all of `xs` share.
    fn trips(&self, origin: &Origin) -> Result<Item> {
        let mut known = self.length;
        for x in &self.xs {
            ensure!(x.ty.rank() > Some(0), "cannot loop over the rows of a {}", x.ty);
            if let Some(len) = x.ty.shape().and_then(|shape| shape.dim(0)) {
                let other = *known.get_or_insert(len);
                ensure!(len == other, "cannot loop over {other} rows and {len} rows together");
            }
        }
        ensure!(known.is_some() || !self.xs.is_empty(), "a loop over no arrays needs a length");
        let trips = apply_at(origin, &self.xs, &|b, xs| {
            let trips = if let Some(len) = known { b.int(len as i64) } else { b.dim(xs[0], 0)? };
            for &x in xs {
                let len = b.dim(x, 0)?;
                let same = b.compare(Compare::Eq, len, trips)?;
                b.require(same, err!("the arrays to loop over differ in length:"), &[trips, len])?;
            }
            Ok(Values::from_elem(trips, 1))
        });
        Ok(trips?.remove(0))
    }

    fn row_types(&self) -> Vec<Type> {
        let row = |x: &Item| {
            Some(Type::Tensor(x.ty.dtype()?, x.ty.shape()?.dims()?[1..].iter().copied().collect()))
        };
        self.xs.iter().filter_map(row).collect()
    }

    fn run(self, trips: i64, origin: &Origin, body: Body) -> Result<Items> {
        let (mut carries, mut outputs) = (self.inits, Vec::<Items>::new());
        for trip in 0..trips {
            let rows = apply_at(origin, &self.xs, &|b, xs| {
                let index = b.int(if self.reverse { trips - 1 - trip } else { trip });
                xs.iter().map(|&x| b.gather(x, index, 0)).collect()
            })?;
            let count = carries.len();
            carries.extend(rows);
            carries = body(carries)?;
            let rows = carries.split_off(count.min(carries.len()));
            outputs.resize(rows.len(), vec![]);
            outputs.iter_mut().zip(rows).for_each(|(output, row)| output.push(row));
        }
        for mut rows in outputs {
            // Python promotes each row by those before it, so the last has the dtype of them all.
            let dtype = rows[rows.len() - 1].dtype()?;
            for row in &rows {
                let own = row.dtype()?;
                let holds = own == dtype
                    || own.is_integer() && dtype != DType::Bool
                    || own == DType::Bool
                    || own.is_inexact() && dtype.is_complex()
                    || own.is_float() && dtype.is_float();
                ensure!(holds, "one row of an output is {own} but another is {dtype}");
            }
            if self.reverse {
                rows.reverse();
            }
            carries.extend(apply_at(origin, &rows, &|b, rows| {
                let rows: Values = rows
                    .iter()
                    .map(|&row| b.cast(row, dtype).and_then(|row| b.expand_dims(row, &[0])))
                    .collect::<Result<_>>()?;
                b.emit(Prim::Concat { axis: 0 }, &rows)
            })?);
        }
        Ok(carries)
    }

    fn stage(
        &self,
        trips: Item,
        origin: &Origin,
        body: &Closure,
        carries: &[Type],
    ) -> Result<Items> {
        let (count, rows) = (carries.len(), &body.result_types()[carries.len()..]);
        let lists = rows.iter().map(|row| Type::list(row.clone(), None));
        let hint: Vec<_> = [Type::scalar(DType::I64)]
            .into_iter()
            .chain(carries.iter().cloned())
            .chain(lists)
            .collect();
        Closure::apply(
            &[body],
            origin,
            &[&[trips], &self.inits[..], &self.xs].concat(),
            &|b, args, body| {
                let (trips, xs, one) = (args[0], &args[1 + count..], b.int(1));
                let mut inits = [&[b.int(0)], &args[1..=count]].concat();
                for row in rows {
                    inits.push(b.list_new(row.clone(), trips)?);
                }
                let last = b.sub(trips, one)?;
                let repeat = b.loop_regions(&inits, Some(&hint), |b, part, state| {
                    if part == LoopPart::Cond {
                        return b.emit(Prim::Compare(Compare::Lt), &[state[0], trips]);
                    }
                    let index = if self.reverse { b.sub(last, state[0])? } else { state[0] };
                    let rows = xs.iter().map(|&x| b.gather(x, index, 0));
                    let args: Values = state[1..=count]
                        .iter()
                        .copied()
                        .map(Ok)
                        .chain(rows)
                        .collect::<Result<_>>()?;
                    let mut next = body[0].inline(b, &args)?;
                    for (row, &list) in next[count..].iter_mut().zip(&state[1 + count..]) {
                        *row = b.prim(Prim::ListSet, &[list, index, *row])?;
                    }
                    next.insert(0, b.add(state[0], one)?);
                    Ok(next)
                })?;
                let mut results =
                    b.emit_while(While { checkpoints: self.checkpoints, ..repeat })?;
                for (list, row) in results[1 + count..].iter_mut().zip(rows) {
                    *list = stacked(b, *list, row, trips)?;
                }
                Ok(results[1..].into())
            },
        )
    }
}

fn stacked(b: &mut Builder, list: Value, row: &Type, trips: Value) -> Result<Value> {
    let dtype = row.dtype().ok_or_else(|| err!("a loop can stack only arrays, not a {row}"))?;
    let len = b.values().constant_int(trips).map(|len| len as usize);
    let (list, unknown) = (b.refine(list, &Type::list(row.clone(), len))?, b.int(-1));
    b.prim(Prim::ListStack(dtype), &[list, unknown])
}

/// Fails with `message` and `data` unless all of `holds` is true. `data` is called only to fail.
#[track_caller]
pub fn check(holds: &Item, message: &str, data: &mut dyn FnMut() -> Result<Items>) -> Result<()> {
    const SHOWN_ELEMENTS: usize = 16;
    let origin = here();
    ensure!(holds.dtype()? == DType::Bool, "a check needs bools, not {}", holds.ty);
    let all = apply_at(&origin, std::slice::from_ref(holds), &|b, args| {
        let axes = (0..b.known_dims(args[0])?.len()).collect();
        b.emit(Prim::Reduce { op: anabranch_ir::Reduction::Min, axes }, args)
    })?;
    let fail = Prim::Fail { error: err!("{message}"), shown: SHOWN_ELEMENTS };
    let mut branch = |holds: usize| match holds {
        0 => apply_at(&origin, &data()?, &|b, data| {
            b.emit(fail.clone(), data).map(|_| Values::new())
        }),
        _ => Ok(vec![]),
    };
    switch(&all[0], 2, &mut branch, &mut Ok).map(drop)
}
