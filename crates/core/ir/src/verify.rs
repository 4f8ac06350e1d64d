//! Checks that a program is well formed:
//!
//! - each value is defined once, and used only after that, in its own region or one inside it;
//! - a region's captures and effects are those of its instructions, and regions nest within limits;
//! - a primitive's typing rule accepts its operands and does not contradict its results' types,
//!   which may be narrower, since the builder also knows parts of shape vectors;
//! - whatever passes into a parameter or out as a result is within the type that receives it;
//! - a derivative is taken by the results of `watch`.

use anabranch_tensor::{DType, Result, ensure, err};
use rustc_hash::FxHashSet;

use crate::{
    Effects, Inst, MAX_NESTING, Op, Operand, Prim, Program, Region, Type, Value, deeper, infer,
};

/// Fails with `Internal` at the first broken rule.
pub fn verify(program: &Program) -> Result<()> {
    let mut verifier = Verifier {
        program,
        states: vec![State::Undefined; program.values.len()],
        watched: FxHashSet::default(),
    };
    for (_, function) in program.functions() {
        let checked = verifier
            .region(&function.body, 0)
            .and_then(|()| verifier.passes(&function.body.results, &function.result_types));
        checked.map_err(|error| {
            err!(Internal, "function '{}' is ill-formed: {error}", function.name)
        })?;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    /// In scope, and defined by the region at this depth.
    Visible(usize),
    Gone,
}

struct Verifier<'p> {
    program: &'p Program,
    states: Vec<State>,
    watched: FxHashSet<Value>,
}

impl Verifier<'_> {
    fn region(&mut self, region: &Region, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_NESTING, "regions nest over {MAX_NESTING} deep");
        let (mut captures, mut effects) = (vec![], Effects::NONE);
        self.define(&region.params, depth)?;
        for inst in &region.insts {
            deeper(|| inst.op.regions().try_for_each(|inner| self.region(inner, depth + 1)))?;
            inst.op.uses().try_for_each(|value| self.used(value, depth, &mut captures))?;
            self.inst(inst).map_err(|error| inst.origin.blame(error))?;
            self.define(&inst.results, depth)?;
            effects |= inst.effects;
        }
        region.results.iter().try_for_each(|&value| self.used(value, depth, &mut captures))?;
        captures.sort_unstable();
        captures.dedup();
        ensure!(
            captures == region.captures,
            "a region captures {captures:?}, not {:?}",
            region.captures
        );
        ensure!(effects == region.effects, "a region's effects are not those of its instructions");
        let defined =
            region.params.iter().chain(region.insts.iter().flat_map(|inst| &inst.results));
        defined.for_each(|value| self.states[value.index()] = State::Gone);
        Ok(())
    }

    fn define(&mut self, values: &[Value], depth: usize) -> Result<()> {
        for &value in values {
            let state = std::mem::replace(&mut self.states[value.index()], State::Visible(depth));
            ensure!(
                state == State::Undefined && self.program.constant(value).is_none(),
                "{value:?} is defined twice"
            );
        }
        Ok(())
    }

    fn used(&self, value: Value, depth: usize, captures: &mut Vec<Value>) -> Result<()> {
        match self.states[value.index()] {
            State::Visible(home) => captures.extend((home < depth).then_some(value)),
            _ => ensure!(self.program.constant(value).is_some(), "{value:?} is used out of scope"),
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Result<()> {
        let types = self.types(&inst.results);
        match &inst.op {
            Op::Prim(prim, args) => self.prim(inst, prim, args)?,
            Op::Case(case) => {
                let (selector, count) = (self.program.ty(case.selector), case.branches.len());
                ensure!(
                    crate::Case::can_choose(selector, count),
                    "{selector} cannot choose among {count} branches"
                );
                case.branches.iter().try_for_each(|branch| self.signature(branch, &[], &types))?;
            }
            Op::While(repeat) => {
                self.passes(&repeat.inits, &types)?;
                self.signature(&repeat.cond, &types, &[Type::scalar(DType::Bool)])?;
                self.signature(&repeat.body, &types, &types)?;
            }
            Op::Call(id, args) => {
                let callee = self.program.function(*id);
                self.passes(args, &self.types(&callee.body.params))?;
                ensure!(
                    callee.result_types == types,
                    "a call's results are not those of '{}'",
                    callee.name
                );
            }
            Op::Derivative(derivative) => {
                let watched = derivative.wrt.iter().all(|value| self.watched.contains(value));
                ensure!(watched, "a derivative is taken by a value that is not watched");
            }
            Op::CustomGradient(custom) => self.passes(&custom.outputs, &types)?,
            Op::Fused(region) => self.signature(region, &[], &types)?,
        }
        Ok(())
    }

    fn prim(&mut self, inst: &Inst, prim: &Prim, args: &[Value]) -> Result<()> {
        let operands: Vec<_> = args
            .iter()
            .map(|&arg| Operand::new(self.program.ty(arg), self.program.constant(arg)))
            .collect();
        let (inferred, _) = infer(prim, &operands).map_err(|error| error.about(prim))?;
        ensure!(inferred.len() == inst.results.len(), "{prim} has {} results", inferred.len());
        for (inferred, &result) in inferred.iter().zip(&inst.results) {
            let ty = self.program.ty(result);
            ensure!(ty.is_within(inferred), "{prim} gives {inferred}, not {ty}");
        }
        if *prim == Prim::Watch {
            self.watched.extend(&inst.results);
        }
        Ok(())
    }

    fn signature(&self, region: &Region, params: &[Type], results: &[Type]) -> Result<()> {
        ensure!(
            self.types(&region.params) == params,
            "a region's parameters are not what it is given"
        );
        self.passes(&region.results, results)
    }

    fn passes(&self, values: &[Value], types: &[Type]) -> Result<()> {
        ensure!(
            values.len() == types.len(),
            "{} values are passed for {}",
            values.len(),
            types.len()
        );
        for (&value, ty) in values.iter().zip(types) {
            ensure!(
                self.program.ty(value).is_within(ty),
                "a {} is passed as {ty}",
                self.program.ty(value)
            );
        }
        Ok(())
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.program.ty(value).clone()).collect()
    }
}
