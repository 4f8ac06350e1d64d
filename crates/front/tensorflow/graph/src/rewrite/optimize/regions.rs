//! The forward pass at a call, If, Case or While: it is replaced by the code that will run, or its
//! functions are simplified with what is known of its operands.

use anabranch_tensor::{Result, Shape};

use super::Fact;
use super::dead::taken_branch;
use super::simplify::Simplifier;
use crate::rewrite::deeper;
use crate::rewrite::editor::Editor;
use crate::rewrite::inline::call_stays_whole;
use crate::rewrite::purity::Purity;
use crate::rewrite::region::{self, Callee};
use crate::{Attr, DataType, Function, NodeId};

/// How often a loop's shapes are widened dimension by dimension before they are given up.
const MAX_WIDENINGS: usize = 2;

impl Simplifier<'_, '_> {
    pub fn region(&mut self, id: NodeId, functions: &[Callee]) -> Result<()> {
        let (node, inputs) = (&self.editor[id], self.input_facts(id));
        if let ([condition, body], true) = (functions, region::is_while(node)) {
            return self.repetition(id, condition, body, inputs);
        }
        let taken = if region::is_branching(node) {
            let is_plain = |value: &&anabranch_tensor::Tensor| {
                !region::is_if(node) || DataType::from(value.dtype()) == DataType::BOOL
            };
            inputs[0]
                .value
                .as_ref()
                .filter(is_plain)
                .and_then(|value| taken_branch(value, functions.len()))
        } else {
            (!call_stays_whole(node)).then_some(0)
        };
        match taken.map(|taken| &functions[taken]) {
            Some(callee) if self.optimizer.workshop.may_copy(callee) => {
                self.expand(id, |this| this.editor.inline(id, callee, &mut this.optimizer.workshop))
            }
            _ if region::is_branching(node) => self.branches(id, functions, &inputs[1..]),
            _ => Ok(()),
        }
    }

    /// A simplified copy of a function, and what is known of its results.
    fn specialize(
        &mut self,
        callee: &Callee,
        args: &[Fact],
    ) -> Result<Option<(Function, Vec<Fact>)>> {
        if !self.optimizer.workshop.may_copy(callee) {
            return Ok(None);
        }
        let editor = Editor::of_function((*callee.function).clone(), &mut self.optimizer.workshop);
        deeper(|| self.optimizer.simplify(editor, args)).map(Some)
    }

    /// Gives node `id` new functions, and records what is now known of its outputs.
    fn install(&mut self, id: NodeId, functions: Vec<Function>, outputs: Vec<Fact>) {
        let references =
            functions.into_iter().map(|function| self.optimizer.workshop.publish(function));
        region::set_functions(&mut self.editor[id], references.collect());
        let declared = self.editor[id].get::<Vec<Shape>>("output_shapes").unwrap_or_default();
        let refined = outputs.iter().enumerate().map(|(index, fact)| {
            let declared = declared.get(index).cloned().unwrap_or_default();
            fact.shape.meet(&declared).unwrap_or(declared)
        });
        let refined: Vec<_> = refined.collect();
        if refined.iter().any(|shape| shape.rank().is_some()) {
            self.editor[id].attrs.set("output_shapes", Attr::list(refined));
        }
        self.learn(id, outputs);
    }

    fn branches(&mut self, id: NodeId, branches: &[Callee], operands: &[Fact]) -> Result<()> {
        let (mut functions, mut outputs) = (vec![], None::<Vec<Fact>>);
        for branch in branches {
            let Some((function, results)) = self.specialize(branch, operands)? else {
                return Ok(());
            };
            functions.push(function);
            outputs = Some(match outputs {
                Some(others) => others.iter().zip(&results).map(|(a, b)| a.join(b)).collect(),
                None => results,
            });
        }
        self.install(id, functions, outputs.unwrap_or_default());
        Ok(())
    }

    fn repetition(
        &mut self,
        id: NodeId,
        condition: &Callee,
        body: &Callee,
        initial: Vec<Fact>,
    ) -> Result<()> {
        let is_invariant = region::invariants(&body.function);
        if self.never_runs(condition, &initial)? {
            return self.expand(id, |this| this.skip_loop(id, &body.function.result_types()));
        }
        let carried = |(fact, &is_invariant): (Fact, &bool)| {
            if is_invariant { fact } else { Fact::of_shape(fact.shape) }
        };
        let mut variables: Vec<_> = initial.into_iter().zip(&is_invariant).map(carried).collect();
        for attempt in 0.. {
            let Some((new_body, results)) = self.specialize(body, &variables)? else {
                return Ok(());
            };
            let mut is_stable = true;
            for i in (0..variables.len()).filter(|&i| !is_invariant[i]) {
                let shape = variables[i].shape.join(&results[i].shape);
                is_stable &= shape == variables[i].shape;
                variables[i].shape = shape;
            }
            if is_stable {
                let Some((new_condition, _)) = self.specialize(condition, &variables)? else {
                    return Ok(());
                };
                self.size_lists(id, &new_body, &mut variables)?;
                self.install(id, vec![new_condition, new_body], variables);
                break;
            }
            for i in (0..variables.len()).filter(|&i| attempt >= MAX_WIDENINGS && !is_invariant[i])
            {
                variables[i] = Fact::default();
            }
        }
        if !self.editor.notes(id).taint.any() {
            for i in (0..is_invariant.len()).filter(|&i| is_invariant[i]) {
                self.editor.forward(id.out(i), self.editor[id].inputs[i]);
            }
        }
        Ok(())
    }

    fn never_runs(&mut self, condition: &Callee, initial: &[Fact]) -> Result<bool> {
        let workshop = &mut self.optimizer.workshop;
        let is_simple = workshop.purities.of_function(&condition.function, &workshop.library)
            == Purity::Pure
            && !condition.function.body.nodes().iter().any(region::is_region);
        if !is_simple {
            return Ok(false);
        }
        let value =
            self.specialize(condition, initial)?.and_then(|(_, mut results)| results.pop()?.value);
        Ok(value.is_some_and(|value| value.rank() == 0 && value.item::<bool>() == Ok(false)))
    }

    fn skip_loop(&mut self, id: NodeId, types: &[DataType]) -> Result<()> {
        let gate = self.editor.entry_gate(id, &self.optimizer.workshop)?;
        let inputs = self.editor[id].inputs.clone();
        let outputs: Vec<_> = inputs
            .iter()
            .zip(types)
            .map(|(&input, &ty)| self.editor.identity(id, "result", input, ty, gate))
            .collect();
        self.editor.replace_by_outputs(id, &outputs, types, Vec::from_iter(gate));
        Ok(())
    }
}
