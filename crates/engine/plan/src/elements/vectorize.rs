//! Does the work of a loop such as `y[i] += a * x[i + 1]` on slices, which then fuse into a kernel.
//!
//! The loop stays, after that code. It makes the trips if they are few, if one of them fails, or if
//! one reads what another has written.

use anabranch_ir::{
    Binary, Builder, Combine, Compare, Counted, Effects, Inst, LoopPart, Op, Pass, Prim, Producers,
    Program, Rebuilder, Reduction, Unary, Value, Values, While, rebuild,
};
use anabranch_tensor::{DType, Result, Tensor};

use super::positions::{Position, Positions};

/// With fewer trips, the call of a kernel takes longer than the loop.
const MIN_TRIPS: i64 = 32;

/// The rewritten program, if any loop has changed. It is left with dead code.
pub fn vectorize(program: &Program, builder: Builder) -> Result<Option<Program>> {
    let changes = |it: &Inst| matches!(&it.op, Op::While(it) if Sweep::of(program, it).is_some());
    program.walk().any(changes).then(|| rebuild(program, builder, &mut Vectorize)).transpose()
}

enum Step<'p> {
    Elementwise,
    Read(&'p [Value], Position),
    /// Of a carry, at positions that no earlier write may have reached.
    ReadAhead(Ahead),
    /// A read of what this trip has written.
    Forward(Value),
    /// Of the carry with this number.
    Write(usize, &'p [Value], Position),
    /// Fails unless a position is below this size.
    Bound(Value, Position),
    /// Does nothing if the flag has this value.
    Check(Value, bool),
}

struct Ahead {
    carry: usize,
    at: Position,
    /// Where the carry is written.
    written: Position,
    /// Whether the read comes after this trip's write.
    is_after: bool,
}

impl Ahead {
    /// Whether all `trips` read the elements that the carry had before the loop.
    fn is_clear(&self, r: &mut Rebuilder, b: &mut Builder, trips: Value) -> Result<Value> {
        let (read, written) = (self.at.first(r, b)?, self.written.first(r, b)?);
        let gap = b.sub(read, written)?;
        let (zero, minus_trips) = (b.int(0), b.unary(Unary::Neg, trips)?);
        let (is_above, is_below) = if self.at.step == 0 {
            (b.compare(Compare::Ge, gap, trips)?, b.compare(Compare::Lt, gap, zero)?)
        } else {
            let above = if self.is_after { Compare::Gt } else { Compare::Ge };
            (b.compare(above, gap, zero)?, b.compare(Compare::Le, gap, minus_trips)?)
        };
        b.prim(Prim::Binary(Binary::Or), &[is_above, is_below])
    }
}

struct Sweep<'p> {
    counted: Counted,
    steps: Vec<(&'p Inst, Step<'p>)>,
}

impl<'p> Sweep<'p> {
    fn of(program: &'p Program, repeat: &'p While) -> Option<Self> {
        let (body, values) = (&repeat.body, &program.values);
        let counted = repeat.counted(values).filter(|it| it.counter.step == 1 && !it.inclusive)?;
        let is_long = repeat.constant_trips(values).is_none_or(|it| it >= MIN_TRIPS as u64);
        (is_long && repeat.inits.len() > 1 && repeat.cond.effects == Effects::NONE).then_some(())?;
        let (positions, producers) = (Positions::new(program, repeat), Producers::new(body));
        positions.of(body.params[counted.counter.carry])?;
        let write = |carry| match &positions.writes(&producers, carry)?[..] {
            [(args, at)] if at.step == 1 => Some((carry, *args, at.clone())),
            _ => None,
        };
        let carries = (0..repeat.inits.len()).filter(|&it| it != counted.counter.carry);
        let writes: Vec<_> = carries.map(write).collect::<Option<_>>()?;
        let is_outer =
            |it| body.captures.binary_search(&it).is_ok() || program.constant(it).is_some();
        let is_scalar = |it: Value| {
            program.ty(it).rank() == Some(0) && program.ty(it).dtype() != Some(DType::String)
        };
        let step = |inst: &'p Inst| match (&inst.op, positions.access(inst)) {
            (_, Some((args @ [source, _], at))) => {
                matches!(at.step, 0 | 1).then_some(())?;
                if is_outer(*source) {
                    return Some(Step::Read(args, at));
                }
                let is_version = |carry| [body.params[carry], body.results[carry]].contains(source);
                let (carry, write, written) = writes.iter().find(|it| is_version(it.0))?;
                let is_after = *source != write[0];
                match at.past(written) {
                    Some(0) if is_after => Some(Step::Forward(write[2])),
                    Some(0) => Some(Step::Read(args, at)),
                    Some(..0) => None,
                    _ => {
                        let (carry, written) = (*carry, written.clone());
                        Some(Step::ReadAhead(Ahead { carry, at, written, is_after }))
                    }
                }
            }
            (_, Some((args, at))) => writes
                .iter()
                .find(|it| std::ptr::eq(it.1, args))
                .map(|it| Step::Write(it.0, args, at)),
            (Op::Prim(prim, args), _) if prim.is_elementwise() && inst.effects == Effects::NONE => {
                args.iter().copied().all(is_scalar).then_some(Step::Elementwise)
            }
            (Op::Case(case), _) if inst.results.is_empty() && inst.effects.is_repeatable() => {
                (program.ty(case.selector).dtype() == Some(DType::Bool)).then_some(())?;
                let passes = case.branches.iter().position(|it| it.insts.is_empty())? == 1;
                if let Some((Prim::Compare(Compare::Lt), &[index, size])) =
                    producers.prim(case.selector)
                    && let Some((Prim::Cast(DType::U64), &[index])) = producers.prim(index)
                    && let Some(at) = positions.of(index).filter(|it| it.step == 1)
                    && passes
                    && is_outer(size)
                {
                    return Some(Step::Bound(size, at));
                }
                Some(Step::Check(case.selector, passes))
            }
            _ => None,
        };
        let steps =
            body.insts.iter().map(|inst| Some((inst, step(inst)?))).collect::<Option<_>>()?;
        Some(Self { counted, steps })
    }

    /// The carries after all trips, or `inits` if the loop must make them.
    fn build(
        &self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        repeat: &'p While,
        inits: &[Value],
    ) -> Result<Values> {
        let counter = self.counted.counter.carry;
        let (limit, least) = (r.value(b, self.counted.limit)?, b.int(MIN_TRIPS));
        let trips = b.sub(limit, inits[counter])?;
        let (mut fits, mut starts) = (b.compare(Compare::Ge, trips, least)?, vec![]);
        r.bind(&repeat.body.params, inits);
        for (_, step) in &self.steps {
            let (size, at) = match step {
                Step::Read(args, at) | Step::Write(_, args, at) => {
                    (r.value(b, args[0]).and_then(|vector| b.dim(vector, 0))?, at)
                }
                Step::ReadAhead(ahead) => {
                    let is_clear = ahead.is_clear(r, b, trips)?;
                    fits = b.prim(Prim::Binary(Binary::And), &[fits, is_clear])?;
                    (b.dim(inits[ahead.carry], 0)?, &ahead.at)
                }
                Step::Bound(size, at) => (r.value(b, *size)?, at),
                _ => {
                    starts.push(trips);
                    continue;
                }
            };
            let (first, before) = (at.first(r, b)?, b.int(-1));
            let last = if at.step == 0 {
                first
            } else {
                b.add(first, trips).and_then(|it| b.add(it, before))?
            };
            for end in [first, last] {
                let (end, size) = (b.cast(end, DType::U64)?, b.cast(size, DType::U64)?);
                let is_inside = b.compare(Compare::Lt, end, size)?;
                fits = b.prim(Prim::Binary(Binary::And), &[fits, is_inside])?;
            }
            starts.push(first);
        }
        b.branch(fits, inits.len(), |b, fits| {
            if !fits {
                return Ok(inits.into());
            }
            let numbers = b.prim(Prim::Iota(DType::I64), &[trips])?;
            r.bind(&[repeat.body.params[counter]], &[b.add(numbers, inits[counter])?]);
            let passed = self.compute(r, b, inits, trips, &starts)?;
            b.branch(passed, inits.len(), |b, passed| {
                let mut next = Values::from_slice(inits);
                for ((_, step), &start) in self.steps.iter().zip(&starts).filter(|_| passed) {
                    let Step::Write(carry, args, _) = step else { continue };
                    let mut part = r.value(b, args[2])?;
                    if b.ty(part).rank() == Some(0) {
                        part = b.shape_from(&[trips]).and_then(|shape| b.broadcast(part, shape))?;
                    }
                    let set = Prim::UpdateSlice { axis: 0, stride: 1, combine: Combine::Set };
                    (next[*carry], next[counter]) =
                        (b.prim(set, &[inits[*carry], part, start])?, limit);
                }
                Ok(next)
            })
        })
    }

    /// Makes each value for all trips, and gives whether every check has passed.
    fn compute(
        &self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inits: &[Value],
        trips: Value,
        starts: &[Value],
    ) -> Result<Value> {
        let mut passed = b.constant(Tensor::scalar(true));
        for ((inst, step), &start) in self.steps.iter().zip(starts) {
            b.set_origin(inst.origin.clone());
            let read = |b: &mut Builder, vector, at: &Position| match at.step {
                0 => b.gather(vector, start, 0),
                _ => b.slice(vector, 0, start, trips),
            };
            match *step {
                Step::Elementwise => r.copy(&mut (), b, inst)?,
                Step::Read(args, ref at) => {
                    let part = r.value(b, args[0]).and_then(|vector| read(b, vector, at))?;
                    r.bind(&inst.results, &[part]);
                }
                Step::ReadAhead(Ahead { carry, ref at, .. }) => {
                    r.bind(&inst.results, &[read(b, inits[carry], at)?]);
                }
                Step::Forward(written) => {
                    let written = r.value(b, written)?;
                    r.bind(&inst.results, &[written]);
                }
                Step::Check(flag, passes) => {
                    let flag = r.value(b, flag)?;
                    let flag = if passes { flag } else { b.unary(Unary::Not, flag)? };
                    passed = b.prim(Prim::Binary(Binary::And), &[passed, flag])?;
                }
                Step::Write(..) | Step::Bound(..) => {}
            }
        }
        if b.ty(passed).rank() == Some(0) {
            Ok(passed)
        } else {
            b.reduce(Reduction::Min, passed, &[0])
        }
    }
}

struct Vectorize;

impl<'p> Pass<'p> for Vectorize {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let Op::While(repeat) = &inst.op else { return r.copy(self, b, inst) };
        let Some(sweep) = Sweep::of(r.old, repeat) else { return r.copy(self, b, inst) };
        let (inits, hint) = (r.values(b, &repeat.inits)?, r.old_types(&inst.results));
        let inits = sweep.build(r, b, repeat, &inits)?;
        b.set_origin(inst.origin.clone());
        let results = b.while_loop(&inits, Some(&hint), |b, part, carries| {
            let region = if part == LoopPart::Cond { &repeat.cond } else { &repeat.body };
            r.inline(&mut (), b, region, carries)
        })?;
        r.bind(&inst.results, &results);
        Ok(())
    }
}
