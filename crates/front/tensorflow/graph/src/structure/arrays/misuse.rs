//! Proves that no element of an array is written twice, written after it was read, or read after it
//! was cleared. A list notices none of these, so an array without a proof is given `marks`.
//!
//! Each op's index is written as `base + stride * trip`, where the base is a sum of values that do
//! not change in the loop. So `read(0)` before a loop and `read(i)` for `i` from 1 never meet.

use std::collections::BTreeMap;

use super::Access;
use super::sites::ArraySite;
use crate::structure::program::{Item, Kind, Program, RegionId};
use crate::{NodeId, Port};

/// Every pair of ops is compared, so an array with more is checked as it runs.
const MAX_OPS: usize = 1024;
/// How many ops deep an index is followed.
const MAX_DEPTH: usize = 6;

/// An int32 as `constant + stride * trip` plus multiples of values.
#[derive(Clone, Default)]
struct Index {
    terms: BTreeMap<Port, i64>,
    constant: i64,
    stride: i64,
}

impl Index {
    fn plus(mut self, factor: i64, other: &Self) -> Option<Self> {
        let add = |sum: i64, n: i64| {
            sum.checked_add(n.checked_mul(factor)?).filter(|&sum| i32::try_from(sum).is_ok())
        };
        for (&port, &n) in &other.terms {
            let sum = self.terms.entry(port).or_default();
            *sum = add(*sum, n)?;
        }
        self.terms.retain(|_, n| *n != 0);
        let (constant, stride) =
            (add(self.constant, other.constant)?, add(self.stride, other.stride)?);
        Some(Self { constant, stride, ..self })
    }

    fn as_constant(&self) -> Option<i64> {
        (self.terms.is_empty() && self.stride == 0).then_some(self.constant)
    }
}

/// A read or a write.
struct Touch {
    op: NodeId,
    writes: bool,
    /// The outermost loop that repeats it on one array.
    looped: Option<NodeId>,
    /// `None` if it touches many elements, or one that is not understood.
    index: Option<Index>,
    /// Whether it is known not to come back to an element.
    is_distinct: bool,
}

/// Whether the graph shows that the array is used as TensorFlow demands. `order` has the place of
/// each step in a run.
pub(super) fn is_sound(program: &Program, site: &ArraySite, order: &[usize]) -> bool {
    let clears = site.clears;
    let touches: Vec<_> = site.ops.iter().filter_map(|&op| touch(program, site, op)).collect();
    let agree = |a: &Touch, b: &Touch| match (a.writes, b.writes) {
        (false, false) if !clears => true,
        (false, true) => !may_read_first(program, a, b, order),
        (true, false) => !may_read_first(program, b, a, order),
        _ => !may_meet(program, a, b),
    };
    touches.len() <= MAX_OPS
        && touches.iter().all(|touch| touch.is_distinct || !(touch.writes || clears))
        && touches.iter().enumerate().all(|(i, a)| touches[..i].iter().all(|b| agree(a, b)))
}

/// The place of each step in a run, in which a loop's test comes before its body.
pub(super) fn run_order(program: &Program) -> Vec<usize> {
    let steps = |region: &RegionId| program.regions[region.0].steps.iter().rev();
    let (mut order, mut place) = (vec![0; program.items.len()], 0);
    let mut pending: Vec<_> = steps(&RegionId::ROOT).collect();
    while let Some(&step) = pending.pop() {
        (order[step.index()], place) = (place, place + 1);
        pending.extend(program.parts(step).iter().rev().flat_map(steps));
    }
    order
}

fn touch(program: &Program, site: &ArraySite, op: NodeId) -> Option<Touch> {
    let node = &program[op].node;
    let access = Access::of(&node.op).filter(|access| access.touches_elements())?;
    let owners = program.owners(program[op].region, site.home);
    let loops: Vec<_> = owners.filter(|&id| matches!(program[id].kind, Kind::Loop(_))).collect();
    let (looped, given) = (loops.last().copied(), *node.inputs.get(1)?);
    let is_single = matches!(access, Access::Read | Access::Write) && loops.len() <= 1;
    let index = is_single.then(|| index(program, given, looped, MAX_DEPTH)).flatten();
    let is_distinct = match access {
        _ if looped.is_some() => index.as_ref().is_some_and(|index| index.stride != 0),
        Access::Gather | Access::Scatter => are_distinct(program, given),
        _ => true,
    };
    Some(Touch { op, writes: access.writes(), looped, index, is_distinct })
}

fn are_distinct(program: &Program, indices: Port) -> bool {
    let indices = program.source(indices);
    let Some(Ok(mut known)) = program.constant(indices).map(|known| known.to_i64s()) else {
        return program[indices.node].node.op == "Range";
    };
    known.sort_unstable();
    known.windows(2).all(|pair| pair[0] != pair[1])
}

/// The value of `port` on each trip of the loop `looped`.
fn index(program: &Program, port: Port, looped: Option<NodeId>, depth: usize) -> Option<Index> {
    let port = program.source(port);
    if let Some(constant) = program.integer(port) {
        return Some(Index { constant: constant.into(), ..Index::default() });
    }
    let item = &program[port.node];
    let operand = |port, looped| index(program, port, looped, depth.checked_sub(1)?);
    let followed = || match (&item.kind, &*item.node.op, &item.node.inputs[..]) {
        (&Kind::Param(carry), ..) if Some(program.step_of(carry)) == looped => {
            let [first, next] = program[carry].node.inputs[..] else { return None };
            let step = Index { stride: step(program, carry, next, depth)?, ..Index::default() };
            operand(first, None)?.plus(1, &step)
        }
        (_, "Add" | "AddV2", &[x, y]) => operand(x, looped)?.plus(1, &operand(y, looped)?),
        (_, "Sub", &[x, y]) => operand(x, looped)?.plus(-1, &operand(y, looped)?),
        (_, "Mul", &[x, y]) => {
            let (x, y) = (operand(x, looped)?, operand(y, looped)?);
            let scaled = |x: &Index, by: &Index| Index::default().plus(by.as_constant()?, x);
            scaled(&x, &y).or_else(|| scaled(&y, &x))
        }
        _ => None,
    };
    let whole = || Index { terms: [(port, 1)].into(), ..Index::default() };
    followed().or_else(|| is_invariant(program, port, looped, depth).then(whole))
}

/// Whether `port` is the same on each trip of `looped`.
fn is_invariant(program: &Program, port: Port, looped: Option<NodeId>, depth: usize) -> bool {
    let Item { node, kind, region, .. } = &program[port.node];
    let is_inside = program.owners(*region, RegionId::ROOT).any(|owner| Some(owner) == looped);
    let is_pure = || matches!(kind, Kind::Op) && !program.library.is_stateful(node);
    let holds_still = |&input: &Port| depth > 0 && is_invariant(program, input, looped, depth - 1);
    !program.is_ref(port) && (!is_inside || (is_pure() && node.inputs.iter().all(holds_still)))
}

/// The constant that each trip adds to `carry`, whose next value is `next`.
fn step(program: &Program, carry: NodeId, next: Port, depth: usize) -> Option<i64> {
    let next = index(program, next, None, depth.checked_sub(1)?)?;
    let is_carry = |port: &Port| matches!(program[port.node].kind, Kind::Param(of) if of == carry);
    let is_counter =
        next.terms.len() == 1 && next.terms.iter().all(|(x, &n)| is_carry(x) && n == 1);
    is_counter.then_some(next.constant)
}

/// Whether the ops are in different arms of one branch.
fn are_alternatives(program: &Program, a: &Touch, b: &Touch) -> bool {
    let common = program.common_region(program[a.op].region, program[b.op].region);
    let step = program.step_in(a.op, common);
    step == program.step_in(b.op, common) && matches!(program[step].kind, Kind::Branch(_))
}

/// By how much the first index of `a` is above that of `b`, and their strides.
fn offset(a: &Touch, b: &Touch) -> Option<(i64, [i64; 2])> {
    let (a, b) = (a.index.as_ref()?, b.index.as_ref()?);
    (a.terms == b.terms).then_some((a.constant - b.constant, [a.stride, b.stride]))
}

fn share_loop(a: &Touch, b: &Touch) -> bool {
    a.looped.is_some() && a.looped == b.looped
}

/// Whether two ops may touch one element.
fn may_meet(program: &Program, a: &Touch, b: &Touch) -> bool {
    let are_alternatives = are_alternatives(program, a, b);
    let reaches = |distance: i64, stride: i64| distance % stride == 0 && distance / stride >= 0;
    match offset(a, b) {
        _ if are_alternatives && !share_loop(a, b) => false,
        Some((offset, [0, 0])) => offset == 0,
        Some((offset, [0, stride])) => reaches(offset, stride),
        Some((offset, [stride, 0])) => reaches(-offset, stride),
        Some((offset, [stride, other])) if stride == other => {
            offset % stride == 0 && !(offset == 0 && are_alternatives)
        }
        _ => true,
    }
}

/// Whether `read` may touch an element before `write` does.
fn may_read_first(program: &Program, read: &Touch, write: &Touch, order: &[usize]) -> bool {
    let comes_first = order[read.op.index()] < order[write.op.index()];
    let may_be_first = match offset(read, write) {
        _ if !share_loop(read, write) => comes_first,
        Some((offset, [stride, other])) if stride == other && stride != 0 => {
            offset.signum() == stride.signum() || (offset == 0 && comes_first)
        }
        _ => true,
    };
    may_be_first && may_meet(program, read, write)
}
