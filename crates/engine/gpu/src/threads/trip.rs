//! What one trip of a loop does: the part that each carry plays in it, and the maps inside it whose
//! trips can have threads of their own.

use anabranch_ir::{Effects, Op, Prim, Producers, Program, Type, Value, While};
use anabranch_plan::{Carry, Rows};

/// An inner map with more trips than this fills a GPU by itself.
const MAX_FAN_OUT: usize = 1 << 18;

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
    /// The role of each carry. A loop that is not counted has only state.
    pub fn of(program: &Program, repeat: &While) -> Vec<Self> {
        let (body, producers) = (&repeat.body, Producers::new(&repeat.body));
        if repeat.counted(&program.values).is_none() || repeat.cond.effects != Effects::NONE {
            return vec![Self::State; body.params.len()];
        }
        let uses =
            || body.insts.iter().flat_map(|it| it.op.uses()).chain(body.results.iter().copied());
        let is_used_once = |value| uses().filter(|&used| used == value).count() == 1;
        let pushed = |before: Value, after: Value| match producers.prim(after)? {
            (Prim::ListPush, &[list, row]) if list == before => {
                (is_used_once(before) && is_used_once(after)).then_some(Self::Pushed(row))
            }
            _ => None,
        };
        let role = |(carry, kind)| match kind {
            Some(Carry::Induction(step)) => Self::Counter(step),
            Some(Carry::Sum) => Self::Sum,
            Some(Carry::Rows(rows)) => Self::Rows(rows),
            None => pushed(body.params[carry], body.results[carry]).unwrap_or(Self::State),
        };
        let roles: Vec<_> = Carry::of(program, repeat).enumerate().map(role).collect();
        let in_order = roles.contains(&Self::State);
        roles
            .into_iter()
            .map(|it| if in_order && it == Self::Sum { Self::State } else { it })
            .collect()
    }

    /// The row that a trip gives.
    pub fn row(self) -> Option<Value> {
        match self {
            Self::Rows(Rows { row, .. }) | Self::Pushed(row) => Some(row),
            Self::State | Self::Counter(_) | Self::Sum => None,
        }
    }
}

/// What a thread runs for one trip.
pub struct Trip<'p> {
    /// For each carry, its next value or its row. With inner maps, it is an element of that row.
    pub outputs: Vec<Value>,
    /// The results of the instructions that only put the outputs together.
    pub deferred: Vec<Value>,
    /// Maps, each inside the one before, and their trips. A thread runs one trip of each.
    pub maps: Vec<(&'p While, usize)>,
}

impl<'p> Trip<'p> {
    pub fn of(program: &Program, repeat: &'p While, roles: &[Role]) -> Self {
        let results = || roles.iter().zip(repeat.body.results.iter().copied());
        let mut trip = Self {
            outputs: results().map(|(role, result)| role.row().unwrap_or(result)).collect(),
            deferred: results().filter_map(|(role, result)| role.row().and(Some(result))).collect(),
            maps: vec![],
        };
        if roles.iter().all(|role| !matches!(role, Role::State | Role::Sum)) {
            let rows: Vec<_> = (0..roles.len()).filter(|&it| roles[it].row().is_some()).collect();
            while trip.enter_map(program, repeat, &rows).is_some() {}
        }
        trip
    }

    /// The threads for each trip of the loop.
    pub fn fan_out(&self) -> usize {
        self.maps.iter().map(|map| map.1).product()
    }

    /// If the outputs for the carries `rows` are stacked by one map, goes on to its elements.
    fn enter_map(&mut self, program: &Program, outermost: &'p While, rows: &[usize]) -> Option<()> {
        let outer = self.maps.last().map_or(outermost, |map| map.0);
        let (producers, integer) =
            (Producers::new(&outer.body), |it| program.values.constant_int(it));
        let (mut deferred, mut lists) = (vec![], vec![]);
        for &carry in rows {
            let (Prim::ListStack(_), &[mut list, _]) = producers.prim(self.outputs[carry])? else {
                return None;
            };
            deferred.extend([self.outputs[carry], list]);
            while let Some((Prim::Refine(_), &[wider])) = producers.prim(list) {
                list = wider;
                deferred.push(list);
            }
            lists.push(list);
        }
        let inst = producers.inst(*lists.first()?)?;
        let Op::While(map) = &inst.op else { return None };
        let (roles, trips) =
            (Role::of(program, map), map.constant_trips(&program.values)? as usize);
        let is_map = |(role, &init): (&Role, &Value)| match role {
            Role::Counter(_) => integer(init).is_some(),
            _ => role.row().is_some(),
        };
        let fits = (1..=MAX_FAN_OUT / self.fan_out()).contains(&trips);
        (fits && roles.iter().zip(&map.inits).all(is_map)).then_some(())?;

        let mut outputs = self.outputs.clone();
        for (&carry, list) in rows.iter().zip(lists) {
            let own = inst.results.iter().position(|&it| it == list)?;
            let (Prim::ListNew(_), &[len, promised, max_len]) = producers.prim(map.inits[own])?
            else {
                return None;
            };
            let fills = match roles[own] {
                Role::Rows(Rows { induction, offset, .. }) => {
                    (integer(induction.init), induction.step, integer(len))
                        == (Some(-offset), 1, Some(trips as i64))
                }
                _ => integer(len) == Some(0),
            };
            let row = roles[own].row()?;
            let (dtype, dims) = program.ty(row).dtype().zip(program.ty(row).fixed_dims())?;
            let promised =
                anabranch_interp::partial_shape(&program.constant(promised)?.clone().into());
            let stacked = Type::fixed(dtype, &[&[trips], &dims[..]].concat());
            (fills
                && integer(max_len) == Some(-1)
                && promised.ok()?.admits(&dims)
                && *program.ty(outputs[carry]) == stacked)
                .then_some(())?;
            deferred.extend([map.inits[own], map.body.results[own]]);
            outputs[carry] = row;
        }
        self.outputs = outputs;
        self.deferred.extend(deferred);
        self.maps.push((map, trips));
        Some(())
    }
}
