//! Branches. One whose selector is on the device is followed without a wait wherever that pays.

use std::fmt::Write;
use std::ops::RangeInclusive;

use anabranch_interp::schedule::Step;
use anabranch_ir::{Case, Inst};
use anabranch_tensor::Result;
use smallvec::smallvec;

use super::Machine;
use super::checks::Evidence;
use super::frame::Frame;
use super::value::{Haunt, Val, Vals};
use crate::device::{Array, Shader, flat_grid};
use crate::sites::Method;

/// The selectors, read as unsigned, that pick a branch.
fn selectors(branch: usize, branches: usize) -> RangeInclusive<u32> {
    branch as u32..=if branch + 1 == branches { u32::MAX } else { branch as u32 }
}

impl<'a> Machine<'a> {
    pub(super) fn case(
        &mut self,
        frame: &mut Frame<'a>,
        inst: &'a Inst,
        case: &'a Case,
        step: &'a Step,
        selector: &Array,
    ) -> Result<Vals> {
        let site = self.executable.sites.number(inst);
        let taken = match *self.executable.sites.method(site) {
            Method::Assertion(failing) if !selector.is_known() => {
                let (schedule, region) = (frame.schedule, &case.branches[failing]);
                let slots = region.captures.iter().filter_map(|it| schedule.slots.get(it));
                let captures =
                    slots.filter_map(|&it| Some((it, frame.slots[it].clone()?))).collect();
                let params = [failing as u32, self.stream.failure_code()];
                self.stream.launch(&Assert, &[selector], &params, [1; 3])?;
                let block = &step.blocks[failing];
                self.expect(inst, Evidence::Branch { schedule, region, block, captures });
                1 - failing
            }
            // Outside a loop, one wait costs less than compiling the branches that are not taken.
            Method::Gated if !selector.is_known() && !self.trips.is_empty() => {
                return self.every_branch(frame, case, step, selector);
            }
            _ => Case::taken(&self.stream.read(selector)?, case.branches.len())?,
        };
        self.account(site);
        self.block(frame, &case.branches[taken], &step.blocks[taken], smallvec![])
    }

    /// Records each branch behind a gate. All may update the same memory, since only one runs.
    fn every_branch(
        &mut self,
        frame: &mut Frame<'a>,
        case: &'a Case,
        step: &'a Step,
        selector: &Array,
    ) -> Result<Vals> {
        let (given, count) = (frame.haunt(&step.given), case.branches.len());
        let mut outcomes: Vec<Option<Vec<Haunt>>> = vec![];
        for (i, (region, block)) in case.branches.iter().zip(&step.blocks).enumerate() {
            let gate = self.stream.gate((selector, selectors(i, count)))?;
            frame.restore(&step.given, &given);
            match self.block(frame, region, block, smallvec![]) {
                Ok(results) if !self.stream.leave(gate) => return Ok(results),
                Ok(results) => outcomes.push(Some(results.iter().map(Val::haunt).collect())),
                Err(error) => {
                    frame.clear(&step.given);
                    let error = self.verify(error);
                    self.stream.closed.take_if(|closed| *closed == gate).ok_or(error)?;
                    outcomes.push(None);
                }
            }
        }
        let revive = |haunts: &Vec<Haunt>| haunts.iter().map(Haunt::revive).collect::<Vals>();
        let all: Option<Vec<_>> = outcomes.iter().map(|it| it.as_ref().map(revive)).collect();
        if let Some(all) = all.filter(|all| self.can_merge(all)) {
            return (0..all[0].len()).map(|i| self.merge(selector, &all, i)).collect();
        }
        let taken = Case::taken(&self.stream.read(selector)?, count)?;
        Ok(revive(outcomes[taken].as_ref().expect("the branch that is taken has an open gate")))
    }

    fn can_merge(&self, outcomes: &[Vals]) -> bool {
        let alike = |(a, b): (&Val, &Val)| match (a, b) {
            (Val::Array(a), Val::Array(b)) if self.stream.gpu().features.holds(a.dtype()) => {
                (a.dtype(), a.dims()) == (b.dtype(), b.dims())
            }
            _ => a.is_same(b),
        };
        outcomes[1..].iter().all(|outcome| outcome.iter().zip(&outcomes[0]).all(alike))
    }

    fn merge(&mut self, selector: &Array, outcomes: &[Vals], position: usize) -> Result<Val> {
        let first = &outcomes[0][position];
        if outcomes[1..].iter().all(|outcome| outcome[position].is_same(first)) {
            return Ok(first.clone());
        }
        let merged = self.stream.allocate(first.array()?.dtype(), first.array()?.dims())?;
        let choices = outcomes.iter().map(|outcome| outcome[position].array());
        let operands = [Ok(selector), Ok(&merged)].into_iter().chain(choices);
        let (pick, len) = (Pick(outcomes.len()), merged.len());
        let grid = flat_grid(len.div_ceil(256));
        self.stream.launch(&pick, &operands.collect::<Result<Vec<_>>>()?, &[len as u32], grid)?;
        Ok(Val::Array(merged))
    }
}

/// Fails with the second parameter if a selector picks the first, of two branches.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Assert;

impl Shader for Assert {
    fn source(&self) -> String {
        "@compute @workgroup_size(1)
fn main() { if min(u32(load0(0u)), 1u) == param(0u) { fail(param(1u)); } }
"
        .into()
    }
}

/// Takes a selector, the result, and this many choices.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pick(usize);

impl Shader for Pick {
    fn source(&self) -> String {
        let mut arms = String::new();
        for choice in 0..self.0 {
            let label =
                if choice + 1 == self.0 { "default".into() } else { format!("case {choice}u") };
            let _ = writeln!(arms, "        {label}: {{ store1(i, load{}(i)); }}", 2 + choice);
        }
        format!(
            "@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {{
    let i = flat_group(group) * 256u + lane;
    if i >= param(0u) {{ return; }}
    switch u32(load0(0u)) {{
{arms}    }}
}}
"
        )
    }
}
