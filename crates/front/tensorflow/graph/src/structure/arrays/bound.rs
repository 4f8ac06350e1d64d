//! How many elements a stack can come to hold, where constants prove it. XLA needs the number.

use super::Access;
use super::sites::ArraySite;
use crate::structure::program::{Kind, Program};
use crate::{NodeId, Port};

/// The most pushes that can reach one of a site's stacks.
pub(super) fn most_pushes(program: &Program, site: &ArraySite) -> Option<i32> {
    let mut pushes =
        site.ops.iter().filter(|&&op| Access::of(&program[op].node.op) == Some(Access::Push));
    pushes.try_fold(0i32, |total, &push| {
        let owners = program.owners(program[push].region, site.home);
        let mut loops = owners.filter(|&owner| matches!(program[owner].kind, Kind::Loop(_)));
        total.checked_add(
            loops.try_fold(1i32, |runs, owner| runs.checked_mul(most_trips(program, owner)?))?,
        )
    })
}

/// A bound from any `counter < limit` that the loop's test requires.
fn most_trips(program: &Program, owner: NodeId) -> Option<i32> {
    const MAX_TERMS: usize = 16;
    let mut terms = program[owner].node.inputs.clone();
    for _ in 0..MAX_TERMS {
        let node = &program[program.source(terms.pop()?).node].node;
        match (&*node.op, &node.inputs[..]) {
            ("LogicalAnd", both) => terms.extend(both),
            ("Less", &[counter, limit]) => {
                if let (Some(start), Some(limit)) =
                    (start_of_counter(program, owner, counter), program.integer(limit))
                {
                    return Some(limit.checked_sub(start)?.max(0));
                }
            }
            _ => {}
        }
    }
    None
}

/// The first value of a variable of this loop that each trip adds one to.
fn start_of_counter(program: &Program, owner: NodeId, counter: Port) -> Option<i32> {
    let carry_of = |port: Port| match program[program.source(port).node].kind {
        Kind::Param(carry) if program.step_of(carry) == owner => Some(carry),
        _ => None,
    };
    let carry = carry_of(counter)?;
    let [first, next] = program[carry].node.inputs[..] else { return None };
    let sum = &program[program.source(next).node].node;
    let ("Add" | "AddV2", &[value, step]) = (&*sum.op, &sum.inputs[..]) else { return None };
    program
        .integer(first)
        .filter(|_| carry_of(value) == Some(carry) && program.integer(step) == Some(1))
}
