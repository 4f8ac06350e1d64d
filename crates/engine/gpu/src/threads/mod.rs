//! A whole loop as one shader, if what it computes fits a thread's registers.
//!
//! Independent trips get a thread each. Otherwise one thread runs them in order. The shader changes
//! none of its operands, so when a trip fails the loop can run again, trip by trip, to say why.

mod control;
mod loads;
mod ranges;
mod slices;
mod tensors;
#[cfg(test)]
mod tests;
mod trip;
mod writer;

use std::sync::Arc;

use anabranch_ir::{Counted, Effects, Induction, Program, Value, While};
use anabranch_tensor::{DType, Dims};

use crate::device::{Features, Shader};
use crate::wgsl::{self, emit};
use slices::Pace;
pub use trip::Role;
use trip::Trip;
use writer::{Operand, Writer};

/// A longer loop is left alone before anything is spent on it.
const MAX_INSTRUCTIONS: usize = 4000;
/// One thread gets through about this much work in the time that an instruction's share of a
/// dispatch takes.
const DISPATCH_SHARE: usize = 600;
/// A driver's time to compile grows with the square of the words that a thread keeps from trip to
/// trip, and of its operands. A map may have more, since it has more to lose.
const MAX_WIDTH: usize = 160;
const MAX_PARALLEL_WIDTH: usize = 512;

pub struct Loop {
    pub counted: Option<Counted>,
    pub carries: Vec<Carried>,
    /// The values from outside that the shader reads. It takes a list as its stacked elements.
    pub inputs: Vec<Value>,
    /// Whether it has no floats and no inner loops.
    pub is_integral: bool,
    source: Source,
    is_parallel: bool,
    /// The threads for each trip that runs in parallel.
    fan_out: usize,
    operands: Vec<Operand>,
    /// The positions in `inputs` of those whose first dimension is a param.
    measured: Vec<usize>,
    pace: Pace,
}

/// A carry, with the type of its value or, if trips give it rows, of one row.
pub struct Carried {
    pub role: Role,
    pub dtype: DType,
    pub dims: Dims,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Source(Arc<str>);

impl Shader for Source {
    fn source(&self) -> String {
        self.0.to_string()
    }
}

impl Loop {
    pub fn of(features: Features, program: &Program, repeat: &While) -> Option<Self> {
        let While { cond, body, .. } = repeat;
        let instructions = cond.walk().chain(body.walk()).take(MAX_INSTRUCTIONS).count();
        (instructions < MAX_INSTRUCTIONS && (cond.effects | body.effects).is_repeatable())
            .then_some(())?;
        let counted = repeat.counted(&program.values).filter(|_| cond.effects == Effects::NONE);
        let roles = Role::of(program, repeat);
        let is_parallel = counted.is_some() && !roles.contains(&Role::State);

        let (mut writer, trip) =
            (Writer::new(program, features, [cond, body]), Trip::of(program, repeat, &roles));
        let carried = |(&role, &param): (&Role, &Value)| {
            let value = role.row().unwrap_or(param);
            Some(Carried { role, dtype: writer.dtype(value)?, dims: writer.dims(value)? })
        };
        let carries = roles.iter().zip(&body.params).map(carried).collect::<Option<_>>()?;
        writer.deferred.clone_from(&trip.deferred);
        match is_parallel {
            true => writer.one_trip(repeat, &roles, &trip)?,
            false => writer.all_trips(repeat, &roles, &trip.outputs)?,
        }

        (is_parallel || writer.cost <= DISPATCH_SHARE * instructions).then_some(())?;
        let most = if is_parallel { MAX_PARALLEL_WIDTH } else { MAX_WIDTH };
        (writer.state_words.max(writer.operands.len()) <= most).then_some(())?;
        writer.report();
        let pace = Pace::of(&writer, features, is_parallel)?;
        let is_float = |&value: &Value| program.ty(value).dtype().is_some_and(DType::is_float);
        let is_integral =
            !body.walk().flat_map(|it| &it.results).any(is_float) && !control::has_loops(body);
        let Writer { code, operands, inputs, measured, .. } = writer;
        let measured = measured.iter().map(|value| inputs.iter().position(|it| it == value));
        Some(Self {
            measured: measured.collect::<Option<_>>()?,
            source: Source(code.finish().into()),
            counted,
            carries,
            inputs,
            is_integral,
            is_parallel,
            fan_out: trip.fan_out(),
            operands,
            pace,
        })
    }
}

impl Writer<'_> {
    /// The body and those of its inner maps, for the trips that the thread's number stands for.
    fn one_trip(&mut self, repeat: &While, roles: &[Role], trip: &Trip) -> Option<()> {
        let (mut body, mut threads) = (repeat.body.clone(), trip.fan_out());
        for (carry, (role, &param)) in roles.iter().zip(&repeat.body.params).enumerate() {
            if let Role::Counter(step) = *role {
                let first = format!("load{}(0u)", self.operand(Operand::Start(carry)));
                self.bind_counter(param, &first, step, &format!("thread / {threads}u"))?;
            } else if *role == Role::Sum {
                let zero = self.code.constant(self.dtype(param)?, 0);
                self.bind(&[param], &[vec![zero]]);
            }
        }
        self.bound_counters(repeat);
        for &(map, trips) in &trip.maps {
            threads /= trips;
            for Induction { carry, init, step } in map.inductions(&self.program.values) {
                let (first, number) =
                    (self.scalar(init)?, format!("thread / {threads}u % {trips}u"));
                self.bind_counter(map.body.params[carry], &first, step, &number)?;
            }
            self.bound_counters(map);
            body.insts.extend_from_slice(&map.body.insts);
        }
        body.insts.retain(|inst| !self.is_deferred(inst));
        if control::has_loops(&body) {
            self.prepare_to_resume();
        }
        self.region(&body, &trip.outputs, |this, values| {
            for carry in (0..roles.len()).filter(|&it| !matches!(roles[it], Role::Counter(_))) {
                this.give(carry, "thread", &values[carry]);
            }
        })
    }

    fn bind_counter(&mut self, counter: Value, first: &str, step: i64, trip: &str) -> Option<()> {
        let dtype = self.dtype(counter)?;
        let (trip, step) = (wgsl::cast(trip, DType::U32, dtype), self.code.constant(dtype, step));
        let value = self.code.hoist(format!("{first} + {trip} * {step}"));
        self.bind(&[counter], &[vec![value]]);
        Some(())
    }

    /// The whole loop.
    fn all_trips(&mut self, repeat: &While, roles: &[Role], outputs: &[Value]) -> Option<()> {
        self.prepare_to_resume();
        let mut carries = vec![vec![]; roles.len()];
        for carry in (0..roles.len()).filter(|&it| roles[it].row().is_none()) {
            carries[carry] = self.variables_for(repeat.body.params[carry])?;
            let start = self.operand(Operand::Start(carry));
            for (i, variable) in carries[carry].iter().enumerate() {
                emit!(self.code, "if resume == 0u {{ {variable} = load{start}({i}u); }}");
            }
        }
        let trip = self.variable(DType::U32);
        self.trip = Some(trip.clone());
        self.repeat(repeat, &carries, outputs, |this, values| {
            for carry in (0..roles.len()).filter(|&it| roles[it].row().is_some()) {
                this.give(carry, &trip, &values[carry]);
            }
            this.assign(&carries, &values);
            emit!(this.code, "{trip} += 1u;");
        })?;
        // What a thread that has stopped writes here, it will write again.
        for carry in (0..roles.len()).filter(|&it| roles[it] == Role::State) {
            self.give(carry, "0u", &carries[carry]);
        }
        Some(())
    }
}
