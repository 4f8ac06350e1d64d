//! A list does not notice an element that is written twice, or read after it was cleared. An array
//! whose ops show that this is about to happen keeps them, and so fails as it does in TensorFlow.

use rustc_hash::FxHashSet;

use super::Access;
use super::sites::Site;
use crate::structure::program::{Kind, Program};
use crate::{NodeId, Port};

/// Which element an op touches, as far as the graph shows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Index {
    Known(i32),
    Of(Port),
    Many,
}

/// An op that touches an element which it, or another like it, has used up.
pub(super) fn repeated_access(program: &Program, site: &Site) -> Option<NodeId> {
    let creator = &program[site.creator].node;
    (Access::of(&creator.op) == Some(Access::NewArray)).then_some(())?;
    let clears = creator.get("clear_after_read") == Ok(true);
    let (mut seen, mut reads) = (FxHashSet::default(), vec![]);
    for &op in &site.ops {
        let (node, region) = (&program[op].node, program[op].region);
        let Some(access) = Access::of(&node.op) else { continue };
        let index = match (access, node.inputs.get(1)) {
            (Access::Write | Access::Read, Some(&index)) => {
                program.integer(index).map_or(Index::Of(program.source(index)), Index::Known)
            }
            (Access::Gather | Access::Pack | Access::Concat, _) => Index::Many,
            _ => continue,
        };
        if !access.writes() && !clears {
            continue;
        }
        // Only what runs on every trip counts: a branch may well be taken just once.
        let on_each_trip = (program.owners(region, site.home).next())
            .is_some_and(|owner| matches!(program[owner].kind, Kind::Loop(_)));
        let is_invariant = match index {
            Index::Known(_) => true,
            Index::Of(port) => program[port.node].region != region,
            Index::Many => false,
        };
        if (on_each_trip && is_invariant) || !seen.insert((access.writes(), index, region)) {
            return Some(op);
        }
        reads.extend((!access.writes()).then_some((op, index)));
    }
    let is_whole =
        |&&(op, index): &&(NodeId, Index)| index == Index::Many && program[op].region == site.home;
    reads.iter().find(is_whole).filter(|_| reads.len() > 1).map(|read| read.0)
}
