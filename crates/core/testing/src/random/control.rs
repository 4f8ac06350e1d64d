//! Rules for branches, loops, calls, lists and effects.

use anabranch_ir::{Binary, Builder, Compare, LoopPart, Prim, Type, Unary, Value, Values};
use anabranch_tensor::{DType, Result, Shape, Tensor, err};

use super::arithmetic::averaged;
use super::movement::greatest;
use super::{Generator, Rule, Scope, Want};

pub const RULES: &[Rule] =
    &[case, case, guarded, repeat, repeat, repeat, grow, map, stack, recurrent, call, effect];

type Made = Result<Option<Value>>;

impl Generator {
    /// Builds a region's content, whose values are out of scope afterwards.
    fn inside<R>(&mut self, params: &[(Want, Value)], build: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.scope.clone();
        self.scope.depth += 1;
        // Twice, so that they are used more than what lies further out.
        self.scope.values.extend(params.iter().chain(params).cloned());
        let built = build(self);
        self.scope = outer;
        built
    }

    /// `want` and up to two others.
    fn several(&mut self, want: &Want) -> Vec<Want> {
        let others = (0..self.rng.usize(..3))
            .map(|_| if self.rng.bool() { want.clone() } else { self.any_want() });
        [want.clone()].into_iter().chain(others).collect()
    }

    fn values(&mut self, b: &mut Builder, wants: &[Want], fuel: u32) -> Result<Values> {
        wants.iter().map(|want| self.value(b, want, fuel)).collect()
    }

    /// Puts results in scope, and gives the first.
    fn first(&mut self, wants: &[Want], results: &[Value]) -> Made {
        self.scope.values.extend(paired(wants, results));
        Ok(Some(results[0]))
    }

    fn flag(&mut self, b: &mut Builder, fuel: u32) -> Result<Value> {
        self.value(b, &Want::exact(DType::Bool, &[]), fuel.min(2))
    }

    /// A loop whose body takes the counter, an int32, and carries of these `types`. The counter
    /// goes through `0..trips`, up or down.
    fn counted(
        &mut self,
        b: &mut Builder,
        trips: Value,
        (inits, types): (&[Value], &[Type]),
        mut body: impl FnMut(&mut Self, &mut Builder, Value, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let [zero, one] = [0, 1].map(|n| b.constant(Tensor::scalar(n)));
        let down = self.one_in(4);
        let inits = [&[if down { b.sub(trips, one)? } else { zero }], inits].concat();
        let hint = [&[Type::scalar(DType::I32)], types].concat();
        let results = b.while_loop(&inits, Some(&hint), |b, part, carries| {
            let i = carries[0];
            if part == LoopPart::Cond {
                let (op, limit) = if down { (Compare::Ge, zero) } else { (Compare::Lt, trips) };
                return b.emit(Prim::Compare(op), &[i, limit]);
            }
            let next = self
                .inside(&[(Want::exact(DType::I32, &[]), i)], |g| body(g, b, i, &carries[1..]))?;
            let step = b.binary(if down { Binary::Sub } else { Binary::Add }, i, one)?;
            let refined = next.iter().zip(types).map(|(&value, ty)| b.refine(value, ty));
            [Ok(step)].into_iter().chain(refined).collect()
        })?;
        Ok(results[1..].into())
    }

    /// A number of trips, which may be 0.
    fn trips(&mut self, b: &mut Builder, fuel: u32) -> Result<Value> {
        if self.rng.bool() {
            return Ok(b.constant(Tensor::scalar(self.rng.i32(0..5))));
        }
        let trips = self.indices(b, &[], 4, fuel)?;
        b.cast(trips, DType::I32)
    }

    /// The next value of a carry, which does not grow from trip to trip.
    fn next(&mut self, b: &mut Builder, want: &Want, carry: Value, fuel: u32) -> Result<Value> {
        let change = match self.rng.u8(..8) {
            0 => return Ok(carry),
            1 if want.exact => return self.value(b, want, fuel),
            _ => self.value(b, want, fuel)?,
        };
        let next = b.prim(
            Prim::Binary(if want.dtype == DType::Bool { Binary::Xor } else { Binary::Add }),
            &[carry, change],
        )?;
        if want.exact { Ok(next) } else { b.unary(Unary::Tanh, next) }
    }
}

fn paired(wants: &[Want], values: &[Value]) -> Vec<(Want, Value)> {
    wants.iter().cloned().zip(values.iter().copied()).collect()
}

fn case(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let (selector, branches) = match g.rng.usize(1..8) {
        branches @ ..4 => (g.value(b, &Want::exact(DType::I32, &[]), 1)?, branches),
        _ => (g.flag(b, fuel)?, 2),
    };
    let wants = g.several(want);
    let results = b.case(selector, branches, wants.len(), |b, _| {
        g.inside(&[], |g| g.values(b, &wants, fuel))
    })?;
    g.first(&wants, &results)
}

/// A read that would fail if it were moved out of the branch or the loop that guards it.
fn guarded(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let (rows, otherwise) = (g.value(b, &want.with_axis(0, 2), fuel - 1)?, g.value(b, want, 0)?);
    let index = g.indices(b, &[], 4, fuel)?;
    let (index, size) = (b.cast(index, DType::I32)?, b.constant(Tensor::scalar(2)));
    let read = |b: &mut Builder| b.emit(Prim::Gather(Default::default()), &[rows, index]);
    let results = if g.rng.bool() {
        let inside = b.compare(Compare::Lt, index, size)?;
        b.branch(
            inside,
            1,
            |b, holds| if holds { read(b) } else { Ok(Values::from_elem(otherwise, 1)) },
        )?
    } else {
        let (trips, ty) = (b.sub(size, index)?, g.static_type(want).join(b.ty(otherwise)));
        g.counted(b, trips, (&[otherwise], &[ty]), |_, b, _, _| read(b))?
    };
    Ok(Some(results[0]))
}

/// A loop that may also stop on a condition of its carries.
fn repeat(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let wants = g.several(want);
    let (inits, trips) = (g.values(b, &wants, fuel / 2)?, g.trips(b, fuel)?);
    let types = b.types(&inits);
    let body = |g: &mut Generator, b: &mut Builder, carries: &[Value]| -> Result<Values> {
        g.scope.values.extend(paired(&wants, carries));
        let mut next: Values = wants
            .iter()
            .zip(carries)
            .map(|(want, &carry)| g.next(b, want, carry, fuel))
            .collect::<Result<_>>()?;
        if wants.last() == wants.first() && g.one_in(4) {
            next.swap(0, wants.len() - 1);
        }
        next.iter().zip(&types).map(|(&value, ty)| b.refine(value, ty)).collect()
    };
    if !g.one_in(3) {
        let results =
            g.counted(b, trips, (&inits, &types), |g, b, _, carries| body(g, b, carries))?;
        return g.first(&wants, &results);
    }
    let results = b.while_loop(&[&inits[..], &[trips]].concat(), None, |b, part, all| {
        let (carries, left) = (&all[..wants.len()], all[wants.len()]);
        g.inside(&[(Want::exact(DType::I32, &[]), left)], |g| {
            let one = b.constant(Tensor::scalar(1));
            if part == LoopPart::Body {
                return body(g, b, carries)?
                    .into_iter()
                    .map(Ok)
                    .chain([b.sub(left, one)])
                    .collect();
            }
            g.scope.values.extend(paired(&wants, carries));
            let (more, wanted) = (b.compare(Compare::Ge, left, one)?, g.flag(b, fuel)?);
            b.emit(Prim::Binary(Binary::And), &[more, wanted])
        })
    })?;
    g.first(&wants, &results)
}

/// A carry that gains a row on each trip.
fn grow(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if !g.options.dynamic_shapes {
        return Ok(None);
    }
    let (row, trips) = (want.with_axis(0, 1), g.trips(b, fuel)?);
    let (init, ty) =
        (g.value(b, &row, 0)?, Type::Tensor(want.dtype, Shape::of_rank(row.dims.len())));
    let rows = g.counted(b, trips, (&[init], &[ty]), |g, b, _, rows| {
        let new = g.value(b, &row, fuel)?;
        b.emit(Prim::Concat { axis: 0 }, &[rows[0], new])
    })?;
    greatest(g, b, rows[0], want).map(Some)
}

/// The rows of the result are computed one a trip, from the rows of another tensor.
fn map(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    let [rows, ref dims @ ..] = want.dims[..] else { return Ok(None) };
    if !g.options.lists || (rows > 4 && (g.scope.depth > 0 || rows > 33)) {
        return Ok(None);
    }
    let (row, source, len) = (want.sized(dims), g.value(b, want, fuel / 2)?, g.count(b, rows));
    let (ty, unknown, shape) = (g.static_type(&row), b.int(-1), b.dims(dims));
    let inputs = b.prim(Prim::ListFromTensor, &[source, unknown])?;
    let outputs = b.prim(Prim::ListNew(Type::Never), &[len, shape, unknown])?;
    let skips = g.one_in(4);
    let filled =
        g.counted(b, len, (&[outputs], &[Type::list(ty.clone(), None)]), |g, b, i, outputs| {
            let input = b.prim(Prim::ListGet(ty.clone()), &[inputs, i, unknown])?;
            g.scope.values.push((row.clone(), input));
            let output = g.next(b, &row, input, fuel)?;
            let (output, writes) = (b.refine(output, &ty)?, g.flag(b, 1)?);
            let set = |b: &mut Builder| b.emit(Prim::ListSet, &[outputs[0], i, output]);
            if skips {
                b.branch(writes, 1, |b, holds| if holds { set(b) } else { Ok(outputs.into()) })
            } else {
                set(b)
            }
        })?;
    b.prim(Prim::ListStack(want.dtype), &[filled[0], unknown]).map(Some)
}

/// One loop pushes values and another pops them, as a gradient's does.
fn stack(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if !g.options.lists {
        return Ok(None);
    }
    let (init, trips, zero, unknown) =
        (g.value(b, want, 0)?, g.trips(b, fuel)?, b.int(0), b.int(-1));
    let (empty, ty) = (b.list_new(Type::Never, zero)?, b.ty(init).clone());
    let types = [ty.clone(), Type::list(ty.clone(), None)];
    let pushed = g.counted(b, trips, (&[init, empty], &types), |g, b, _, carries| {
        g.scope.values.push((want.clone(), carries[0]));
        Ok([g.next(b, want, carries[0], fuel)?, b.prim(Prim::ListPush, &[carries[1], carries[0]])?]
            [..]
            .into())
    })?;
    if g.options.dynamic_shapes && g.one_in(3) {
        let shape = b.dims(&want.dims);
        let rows = b.prim(Prim::ListStack(want.dtype), &[pushed[1], shape])?;
        return greatest(g, b, rows, want).map(Some);
    }
    let len = b.prim(Prim::ListLen, &[pushed[1]])?;
    let len = b.cast(len, DType::I32)?;
    let popped = g.counted(b, len, (&pushed, &types), |g, b, _, carries| {
        let popped = b.emit(Prim::ListPop(ty.clone()), &[carries[1], unknown])?;
        g.scope.values.push((want.clone(), carries[0]));
        Ok([g.next(b, want, popped[1], 1)?, popped[0]][..].into())
    })?;
    Ok(Some(popped[0]))
}

/// A recurrent cell, in the ways that exports write one.
fn recurrent(g: &mut Generator, b: &mut Builder, want: &Want, _: u32) -> Made {
    let [batch, hidden] = want.dims[..] else { return Ok(None) };
    if want.exact {
        return Ok(None);
    }
    let (steps, width, joined) = (g.rng.usize(..9), g.size_beside(batch.max(hidden)), g.rng.bool());
    let mut operand = |dims: &[usize]| g.value(b, &want.sized(dims), 0);
    let (xs, init, bias) =
        (operand(&[steps + 1, batch, width])?, operand(&want.dims)?, operand(&[hidden])?);
    let mut weights = vec![];
    for _ in 0..2 {
        let sizes: &[usize] = if joined { &[width + hidden] } else { &[width, hidden] };
        weights
            .push(sizes.iter().map(|&rows| operand(&[rows, hidden])).collect::<Result<Values>>()?);
    }
    let (trips, ty, backwards) = (g.count(b, steps), b.ty(init).clone(), g.one_in(3));
    let last = g.counted(b, trips, (&[init], &[ty]), |_, b, t, h| {
        let t = if backwards { b.sub(trips, t)? } else { t };
        let x = b.gather(xs, t, 0)?;
        let inputs = if joined { vec![b.concat(&[x, h[0]], 1)?] } else { vec![x, h[0]] };
        let mut gates = Values::new();
        for weights in &weights {
            let mut sum = bias;
            for (&input, &weight) in inputs.iter().zip(weights) {
                let product = b.matmul(input, weight, false, false)?;
                sum = b.add(product, sum)?;
            }
            let sum = averaged(b, sum, (width + hidden).isqrt())?;
            gates.push(b.unary(Unary::Tanh, sum)?);
        }
        b.emit(Prim::Binary(Binary::Mul), &gates)
    })?;
    Ok(Some(last[0]))
}

/// A function that may call itself, and is called once or twice.
fn call(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if !g.options.calls {
        return Ok(None);
    }
    let wants = g.several(want);
    let types: Vec<_> = wants.iter().map(|want| g.static_type(want)).collect();
    let function = b.declare("f", &[&types[..], &[Type::scalar(DType::I32)]].concat(), &types);
    let depth = g.scope.depth + 1;
    let outer = (
        std::mem::replace(&mut g.scope, Scope { depth, ..Scope::default() }),
        std::mem::take(&mut g.in_main),
    );
    b.define(function, |b, params| {
        g.scope.values = paired(&wants, params);
        let results: Values = wants
            .iter()
            .zip(params)
            .map(|(want, &param)| g.next(b, want, param, fuel))
            .collect::<Result<_>>()?;
        if !g.one_in(3) {
            return Ok(results);
        }
        let (left, one) = (params[wants.len()], b.constant(Tensor::scalar(1)));
        let (again, left) = (b.compare(Compare::Ge, left, one)?, b.sub(left, one)?);
        b.branch(again, wants.len(), |b, holds| {
            if holds {
                b.call(function, &[&results[..], &[left]].concat())
            } else {
                Ok(results.clone())
            }
        })
    })?;
    (g.scope, g.in_main) = outer;
    let mut values = g.values(b, &wants, fuel / 2)?;
    for _ in 0..g.rng.usize(1..=2) {
        values.push(g.trips(b, fuel)?);
        values = b.call(function, &values)?;
    }
    g.first(&wants, &values)
}

/// An assertion, or a read or a write of a variable, before the value.
fn effect(g: &mut Generator, b: &mut Builder, want: &Want, fuel: u32) -> Made {
    if let Some((content, variable)) = g.scope.variables.first().cloned() {
        let read = b.prim(Prim::Read, &[variable])?;
        g.scope.values.push((content.clone(), read));
        if g.rng.bool() {
            let next = g.next(b, &content, read, fuel - 1)?;
            b.emit(Prim::Write, &[variable, next])?;
        }
    } else if g.options.failures {
        let (holds, shown) = (g.flag(b, fuel)?, g.value(b, &Want::exact(DType::I32, &[2]), 0)?);
        b.require(holds, err!(Aborted, "assertion {} failed", g.nodes), &[shown])?;
    } else {
        let kept = g.value(b, want, 1)?;
        b.emit(Prim::Keep, &[kept])?;
    }
    g.value(b, want, fuel).map(Some)
}
