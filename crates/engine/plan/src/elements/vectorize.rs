//! Does the work of a loop such as `y[i] += a * x[i + 1]` on slices, which then fuse into a kernel.
//!
//! The loop stays, after that code. It makes the trips if they are few, if one of them fails, or if
//! one reads what another has written.

use anabranch_ir::{
    Binary, Builder, Combine, Compare, Inst, LoopPart, Op, Pass, Prim, Program, Rebuilder,
    Reduction, Unary, Value, Values, While, rebuild,
};
use anabranch_tensor::{DType, Result, Tensor};

use super::positions::Position;
use super::sweep::{Ahead, MIN_TRIPS, Step, Steps, Sweep};

/// The rewritten program, if any loop has changed. It is left with dead code.
pub fn vectorize(program: &Program, builder: Builder) -> Result<Option<Program>> {
    let changes = |it: &Inst| matches!(&it.op, Op::While(it) if Sweep::of(program, it).is_some());
    program.walk().any(changes).then(|| rebuild(program, builder, &mut Vectorize)).transpose()
}

struct Vectorize;

impl<'p> Pass<'p> for Vectorize {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let Op::While(repeat) = &inst.op else { return r.copy(self, b, inst) };
        let Some(sweep) = Sweep::of(r.old, repeat) else { return r.copy(self, b, inst) };
        let (inits, hint) = (r.values(b, &repeat.inits)?, r.old_types(&inst.results));
        let inits = on_slices(r, b, &sweep, repeat, &inits)?;
        b.set_origin(inst.origin.clone());
        let results = b.while_loop(&inits, Some(&hint), |b, part, carries| {
            let region = if part == LoopPart::Cond { &repeat.cond } else { &repeat.body };
            r.inline(&mut (), b, region, carries)
        })?;
        r.bind(&inst.results, &results);
        Ok(())
    }
}

fn both(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    b.prim(Prim::Binary(Binary::And), &[x, y])
}

fn either(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    b.prim(Prim::Binary(Binary::Or), &[x, y])
}

/// The carries after all trips, or `inits` if the loop must make them.
fn on_slices<'p>(
    r: &mut Rebuilder<'p>,
    b: &mut Builder,
    sweep: &Sweep<'p>,
    repeat: &'p While,
    inits: &[Value],
) -> Result<Values> {
    let (body, counter) = (&repeat.body, sweep.counted.counter.carry);
    let limit = r.value(b, sweep.counted.limit)?;
    let count = b.sub(limit, inits[counter])?;
    let trips = Trips { inits, counter: (body.params[counter], inits[counter]), count };
    let (runs, fit) = (b.compare(Compare::Lt, inits[counter], limit)?, trips.fit(r, b, sweep)?);
    let fit = both(b, runs, fit)?;
    b.branch(fit, inits.len(), |b, fit| {
        if !fit {
            return Ok(inits.into());
        }
        // From here on, a version of a carry stands for the elements that the trips own.
        for (carry, at) in &sweep.written {
            let part = trips.read(r, b, inits[*carry], at)?;
            r.bind(&[body.params[*carry]], &[part]);
        }
        let numbers = b.prim(Prim::Iota(DType::I64), &[count])?;
        r.bind(&[body.params[counter]], &[b.add(numbers, inits[counter])?]);
        let mut passed = trips.compute(r, b, &sweep.steps)?;
        if b.ty(passed).rank() != Some(0) {
            passed = b.reduce(Reduction::Min, passed, &[0])?;
        }
        b.branch(passed, inits.len(), |b, passed| {
            let mut next = Values::from_slice(inits);
            for (carry, at) in sweep.written.iter().filter(|_| passed) {
                let (mut part, start) = (r.value(b, body.results[*carry])?, trips.first(r, b, at)?);
                if b.ty(part).rank() == Some(0) {
                    part = b.shape_from(&[count]).and_then(|shape| b.broadcast(part, shape))?;
                }
                let set = Prim::UpdateSlice { axis: 0, stride: 1, combine: Combine::Set };
                (next[*carry], next[counter]) =
                    (b.prim(set, &[inits[*carry], part, start])?, limit);
            }
            Ok(next)
        })
    })
}

/// All the trips of one run of a loop.
struct Trips<'a> {
    inits: &'a [Value],
    /// The counter's parameter, and its first value.
    counter: (Value, Value),
    count: Value,
}

impl Trips<'_> {
    fn first(&self, r: &mut Rebuilder, b: &mut Builder, at: &Position) -> Result<Value> {
        let (param, init) = self.counter;
        at.sum(b, |b, term| if term == param { Ok(init) } else { r.value(b, term) })
    }

    /// Whether they are many, stay inside their vectors, and read nothing that another writes.
    fn fit(&self, r: &mut Rebuilder, b: &mut Builder, sweep: &Sweep) -> Result<Value> {
        let (least, mut limits) = (b.int(MIN_TRIPS), vec![]);
        let mut fit = b.compare(Compare::Ge, self.count, least)?;
        for (carry, at) in &sweep.written {
            limits.push((b.dim(self.inits[*carry], 0)?, at));
        }
        for step in sweep.all_steps() {
            limits.push(match step {
                Step::Read(vector, at) => (r.value(b, *vector).and_then(|it| b.dim(it, 0))?, at),
                Step::ReadAhead(ahead) => {
                    for (_, written) in sweep.written.iter().filter(|it| it.0 == ahead.carry) {
                        let is_clear = self.is_clear(r, b, ahead, written)?;
                        fit = both(b, fit, is_clear)?;
                    }
                    (b.dim(self.inits[ahead.carry], 0)?, &ahead.at)
                }
                Step::Bound(size, at) => (r.value(b, *size)?, at),
                _ => continue,
            });
        }
        for (size, at) in limits {
            let (first, before) = (self.first(r, b, at)?, b.int(-1));
            let last = match at.step {
                0 => first,
                _ => b.add(first, self.count).and_then(|it| b.add(it, before))?,
            };
            for end in [first, last] {
                let (end, size) = (b.cast(end, DType::U64)?, b.cast(size, DType::U64)?);
                let is_inside = b.compare(Compare::Lt, end, size)?;
                fit = both(b, fit, is_inside)?;
            }
        }
        Ok(fit)
    }

    /// Whether they all read elements that the carry had before the loop.
    fn is_clear(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        ahead: &Ahead,
        written: &Position,
    ) -> Result<Value> {
        let (read, written) = (self.first(r, b, &ahead.at)?, self.first(r, b, written)?);
        let (gap, zero) = (b.sub(read, written)?, b.int(0));
        let (is_above, is_below) = if ahead.at.step == 0 {
            (b.compare(Compare::Ge, gap, self.count)?, b.compare(Compare::Lt, gap, zero)?)
        } else {
            let above = if ahead.is_after { Compare::Gt } else { Compare::Ge };
            let end = b.add(gap, self.count)?;
            (b.compare(above, gap, zero)?, b.compare(Compare::Le, end, zero)?)
        };
        either(b, is_above, is_below)
    }

    fn read(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        from: Value,
        at: &Position,
    ) -> Result<Value> {
        let start = self.first(r, b, at)?;
        if at.step == 0 { b.gather(from, start, 0) } else { b.slice(from, 0, start, self.count) }
    }

    /// Makes each value for all trips, and gives whether each has passed its checks.
    fn compute<'p>(
        &self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        steps: &Steps<'p>,
    ) -> Result<Value> {
        let mut passed = b.constant(Tensor::scalar(true));
        for (inst, step) in steps {
            b.set_origin(inst.origin.clone());
            let result = match step {
                Step::Elementwise => {
                    r.copy(&mut (), b, inst)?;
                    continue;
                }
                Step::Read(vector, at) => {
                    let vector = r.value(b, *vector)?;
                    self.read(r, b, vector, at)?
                }
                Step::ReadAhead(ahead) => self.read(r, b, self.inits[ahead.carry], &ahead.at)?,
                Step::Own(value) => r.value(b, *value)?,
                Step::Bound(..) => continue,
                Step::Check(flag, passes) => {
                    let flag = r.value(b, *flag)?;
                    let flag = if *passes { flag } else { b.unary(Unary::Not, flag)? };
                    passed = both(b, passed, flag)?;
                    continue;
                }
                Step::Branch(case, branches) => {
                    let [no, yes] = [0, 1].map(|side| self.compute(r, b, &branches[side]));
                    let (flag, no, yes) = (r.value(b, case.selector)?, no?, yes?);
                    let taken = if no == yes { no } else { b.select(flag, yes, no)? };
                    passed = both(b, passed, taken)?;
                    for (position, &result) in inst.results.iter().enumerate() {
                        let [no, yes] =
                            [0, 1].map(|it| r.value(b, case.branches[it].results[position]));
                        r.bind(&[result], &[b.select(flag, yes?, no?)?]);
                    }
                    continue;
                }
            };
            r.bind(&inst.results, &[result]);
        }
        Ok(passed)
    }
}
