//! A whole loop as one shader, if what it computes fits a thread's registers.
//!
//! Independent trips get a thread each. Otherwise one thread runs them in order. The shader changes
//! none of its operands, so when a trip fails the loop can run again, trip by trip, to say why.

mod control;
mod picks;
mod ranges;
mod slices;
mod tensors;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use anabranch_ir::{Counted, Effects, Prim, Producers, Program, Value, While};
use anabranch_plan::{Carry, Rows};
use anabranch_tensor::{DType, Dims};

use crate::device::{Features, Shader};
use crate::wgsl::{self, emit};
use slices::Pace;
use writer::{Operand, Writer};

/// A longer loop is left alone before anything is spent on it.
const MAX_INSTRUCTIONS: usize = 4000;
/// One thread gets through about this much work in the time that an instruction's share of a
/// dispatch takes.
const DISPATCH_SHARE: usize = 250;

pub struct Loop {
    pub counted: Option<Counted>,
    pub carries: Vec<Carried>,
    /// The values from outside that the shader reads. It takes a list as its stacked elements.
    pub inputs: Vec<Value>,
    /// Whether it has no floats and no inner loops.
    pub is_integral: bool,
    source: Source,
    is_parallel: bool,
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Passes from each trip to the next.
    State,
    /// Changes by this step in a counted loop, so the host knows how it ends.
    Counter(i64),
    /// Trips only add to it.
    Sum,
    /// Each trip sets one row of it.
    Rows(Rows),
    /// Each trip pushes this value onto it.
    Pushed(Value),
}

impl Role {
    /// The row that a trip gives.
    fn row(self) -> Option<Value> {
        match self {
            Self::Rows(Rows { row, .. }) | Self::Pushed(row) => Some(row),
            Self::State | Self::Counter(_) | Self::Sum => None,
        }
    }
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
        let roles =
            counted.map_or(vec![Role::State; body.params.len()], |_| roles(program, repeat));
        let is_parallel = counted.is_some() && !roles.contains(&Role::State);

        let mut writer = Writer::new(program, features, [cond, body]);
        let carried = |(&role, &param): (&Role, &Value)| {
            let value = role.row().unwrap_or(param);
            Some(Carried { role, dtype: writer.small(value)?.0, dims: writer.dims(value)? })
        };
        let carries = roles.iter().zip(&body.params).map(carried).collect::<Option<_>>()?;
        let results = || roles.iter().zip(body.results.iter().copied());
        writer.deferred =
            results().filter_map(|(role, result)| role.row().and(Some(result))).collect();
        let outputs: Vec<_> =
            results().map(|(role, result)| role.row().unwrap_or(result)).collect();
        if !is_parallel || control::has_loops(body) {
            writer.prepare_to_resume();
        }
        match is_parallel {
            true => writer.one_trip(repeat, &roles, &outputs)?,
            false => writer.all_trips(repeat, &roles, &outputs)?,
        }

        (is_parallel || writer.cost <= DISPATCH_SHARE * instructions).then_some(())?;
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
            operands,
            pace,
        })
    }
}

/// The roles of a counted loop's carries.
fn roles(program: &Program, repeat: &While) -> Vec<Role> {
    let (body, producers) = (&repeat.body, Producers::new(&repeat.body));
    let uses = || body.insts.iter().flat_map(|it| it.op.uses()).chain(body.results.iter().copied());
    let is_used_once = |value| uses().filter(|&used| used == value).count() == 1;
    let role = |(carry, (&before, &after)): (Option<Carry>, (&Value, &Value))| match (
        carry,
        producers.prim(after),
    ) {
        (Some(Carry::Induction(step)), _) => Role::Counter(step),
        (Some(Carry::Sum), _) => Role::Sum,
        (Some(Carry::Rows(rows)), _) => Role::Rows(rows),
        (None, Some((Prim::ListPush, &[list, row])))
            if list == before && is_used_once(before) && is_used_once(after) =>
        {
            Role::Pushed(row)
        }
        (None, _) => Role::State,
    };
    let mut roles: Vec<_> =
        Carry::of(program, repeat).zip(body.params.iter().zip(&body.results)).map(role).collect();
    if roles.contains(&Role::State) {
        roles.iter_mut().filter(|role| **role == Role::Sum).for_each(|role| *role = Role::State);
    }
    roles
}

impl Writer<'_> {
    /// The body, for the trip that has the thread's number.
    fn one_trip(&mut self, repeat: &While, roles: &[Role], outputs: &[Value]) -> Option<()> {
        for (carry, (role, &param)) in roles.iter().zip(&repeat.body.params).enumerate() {
            let value = match *role {
                Role::Counter(step) => {
                    let (dtype, start) = (self.dtype(param)?, self.operand(Operand::Start(carry)));
                    let (trip, step) =
                        (wgsl::cast("thread", DType::U32, dtype), self.code.constant(dtype, step));
                    self.code.hoist(format!("load{start}(0u) + {trip} * {step}"))
                }
                Role::Sum => self.code.constant(self.dtype(param)?, 0),
                Role::State | Role::Rows(_) | Role::Pushed(_) => continue,
            };
            self.bind(&[param], &[vec![value]]);
        }
        self.bound_counters(repeat);
        self.region(&repeat.body, outputs, |this, values| {
            for carry in (0..roles.len()).filter(|&it| !matches!(roles[it], Role::Counter(_))) {
                this.give(carry, "thread", &values[carry]);
            }
        })
    }

    /// The whole loop.
    fn all_trips(&mut self, repeat: &While, roles: &[Role], outputs: &[Value]) -> Option<()> {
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
