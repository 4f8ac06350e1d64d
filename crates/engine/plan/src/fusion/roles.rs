//! Decides, for each instruction of a region, how it takes part in fusion.

use anabranch_ir::{
    self as ir, Binary, Cost, Effects, Inst, Op, Prim, Producers, Program, Region, Value,
};
use anabranch_tensor::{DType, Dim};
use rustc_hash::FxHashMap;

use super::{Target, reduced_axes};
use crate::nest::reshape_groups;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Stays as it is.
    Plain,
    /// Belongs to one kernel, whose loops run over its [`domain`].
    Member,
    /// Is never stored: each kernel that uses it works out just the elements that it needs.
    Inlined,
    /// A gather of the positions at which a mask is true, which need never be listed.
    Filter,
}

/// The longest chain of inlined instructions, which bounds how much is copied into each kernel.
const MAX_INLINED_DEPTH: usize = 10;
/// The most operands of a concatenation that a kernel writes side by side.
const MAX_PIECES: usize = 8;
/// Outside kernels, a transcendental function is a library call for each element. A kernel is
/// quicker from this many, and from twice as many it pays to take the arithmetic around it along.
const MIN_TRANSCENDENTAL: usize = 4;
/// Outside kernels, choosing between floats is a branch for each element. A kernel is quicker from
/// this many.
const MIN_CHOICES: usize = 8;
/// What an unknown dimension counts as in estimates of work.
const TYPICAL_DIM: usize = 64;

/// What the instructions after a value's definition want of it.
#[derive(Clone, Copy, Default)]
struct Demand {
    /// Something needs it in memory.
    stored: bool,
    /// The elements that members evaluate, and those that inlined instructions do.
    by_members: f64,
    by_inlined: f64,
    depth: usize,
    /// Filters use it as their positions.
    by_filters: bool,
}

pub(super) fn roles(program: &Program, region: &Region, target: &Target) -> Vec<Role> {
    let mut demands: FxHashMap<Value, Demand> = FxHashMap::default();
    region.results.iter().for_each(|&result| demands.entry(result).or_default().stored = true);
    let mut roles = vec![Role::Plain; region.insts.len()];
    let costly = region.insts.iter().filter_map(|inst| transcendental_count(program, inst));
    let small = costly.filter(|&count| count >= 2 * MIN_TRANSCENDENTAL).min();
    let small =
        if mostly_chooses(program, region, target.small) { Some(MIN_CHOICES) } else { small };
    let target =
        Target { small: small.map_or(target.small, |n| target.small.min(n - 1)), ..*target };
    let producers = Producers::new(region);
    for (inst, role) in region.insts.iter().zip(&mut roles).rev() {
        let demand = inst.results.first().and_then(|it| demands.get(it)).copied();
        *role = demand.and_then(|it| role_of(program, inst, it, &target)).unwrap_or(Role::Plain);
        let (demand, data) = (demand.unwrap_or_default(), data_operands(inst));
        // The operand through which positions reach a filter.
        let mut positions = None;
        if is_filter(program, inst, &producers) {
            (*role, positions) = (Role::Filter, Some(1));
        } else if demand.by_filters {
            let private = !demand.stored && demand.by_members + demand.by_inlined == 0.0;
            *role = if private { Role::Inlined } else { Role::Plain };
            positions = matches!(inst.op, Op::Prim(Prim::Reshape, _) if private).then_some(0);
        }
        for (position, used) in inst.op.uses().enumerate() {
            let wanted = demands.entry(used).or_default();
            match role {
                _ if positions == Some(position) => wanted.by_filters = true,
                _ if demand.by_filters => wanted.stored = true,
                Role::Member if position < data.len() => {
                    wanted.by_members = wanted.by_members.max(elements(domain(program, inst)));
                }
                Role::Inlined if position < data.len() => {
                    if !data[..position].contains(&used) {
                        wanted.by_inlined += demand.by_members + demand.by_inlined;
                    }
                    wanted.depth = wanted.depth.max(demand.depth + 1);
                }
                _ => wanted.stored = true,
            }
        }
    }
    roles
}

/// Whether an eighth or more of the work on the larger of the `small` tensors is choosing floats.
fn mostly_chooses(program: &Program, region: &Region, small: usize) -> bool {
    let (mut choices, mut all) = (0, 0);
    for inst in &region.insts {
        let (Op::Prim(prim, _), &[result]) = (&inst.op, &inst.results[..]) else { continue };
        let ty = program.ty(result);
        if ty.element_count().is_some_and(|count| (MIN_CHOICES..=small).contains(&count)) {
            let chooses = matches!(prim, Prim::Select | Prim::Binary(Binary::Max | Binary::Min));
            choices += usize::from(chooses && ty.dtype().is_some_and(DType::is_float));
            all += 1;
        }
    }
    choices > 1 && 8 * choices >= all
}

/// On how many elements an instruction evaluates a transcendental function, if it does.
fn transcendental_count(program: &Program, inst: &Inst) -> Option<usize> {
    let Op::Prim(prim, _) = &inst.op else { return None };
    match prim.info().cost {
        Cost::Exponential | Cost::Series => program.ty(inst.results[0]).element_count(),
        // Kernels gain little on these.
        Cost::Simple | Cost::Quotient | Cost::Remainder | Cost::Root => None,
        Cost::Power | Cost::Combining | Cost::Heavy => None,
    }
}

fn is_filter(program: &Program, inst: &Inst, producers: &Producers) -> bool {
    let Op::Prim(Prim::Gather(indexing), args) = &inst.op else { return false };
    let mut positions = producers.inst(args[1]);
    while let Some(Inst { op: Op::Prim(Prim::Reshape, args), effects: Effects::NONE, .. }) =
        positions
    {
        positions = producers.inst(args[0]);
    }
    matches!(positions, Some(Inst { op: Op::Prim(Prim::NonZero, _), .. }))
        && indexing.batch_dims == 0
        && program.ty(args[1]).rank() == Some(1)
        && args[0] != args[1]
}

fn role_of(program: &Program, inst: &Inst, demand: Demand, target: &Target) -> Option<Role> {
    let (Op::Prim(prim, args), &[result]) = (&inst.op, &inst.results[..]) else { return None };
    let dims_of = |value: Value| program.ty(value).shape()?.dims();
    let (to, data) = (dims_of(result)?, data_operands(inst));
    data.iter().try_for_each(|&arg| dims_of(arg).map(drop))?;
    let large = |dims: &[Dim]| {
        dims.contains(&None) || (elements(dims) > target.small as f64 && !dims.contains(&Some(0)))
    };
    (target.supports)(program, inst).then_some(())?;
    let from = dims_of(*args.first()?)?;
    let inlinable = !demand.stored && demand.depth < MAX_INLINED_DEPTH && large(to);
    let inlined = |possible: bool| (possible && inlinable).then_some(Role::Inlined);
    match prim {
        // Arithmetic is inlined only where no element would be computed twice.
        _ if prim.is_elementwise() => {
            inlined(demand.by_members == 0.0 && demand.by_inlined <= elements(to))
                .or((large(to) || transcendental_count(program, inst) >= Some(MIN_TRANSCENDENTAL))
                    .then_some(Role::Member))
        }
        Prim::Reduce { .. } | Prim::ArgReduce { .. } => large(from).then_some(Role::Member),
        Prim::Concat { axis } => {
            let alike = args.iter().all(|&arg| dims_of(arg) == Some(from)) && from[*axis].is_some();
            // Pieces of one element would be scattered, not stored.
            let contiguous = from[*axis..].iter().any(|dim| *dim != Some(1));
            (alike && contiguous && args.len() <= MAX_PIECES && large(from)).then_some(Role::Member)
        }
        Prim::Broadcast | Prim::Iota(_) | Prim::Pad { .. } => inlined(true),
        Prim::Reshape => inlined(reshape_groups(from, to).is_some()),
        // Gathering a column at a time is slower than transposing in tiles beforehand.
        Prim::Transpose(order) => inlined(order.last().is_none_or(|&it| it + 1 == order.len())),
        // Leading rows are a view that costs nothing, and needs no guard.
        Prim::Slice { axis, .. } => inlined(*axis > 0 || program.constant(args[1]).is_some()),
        Prim::Gather(indexing) => {
            let single = dims_of(args[1])?.is_empty() && !indexing.lenient;
            inlined(single && (indexing.axis > 0 || program.constant(args[1]).is_some()))
        }
        _ => None,
    }
}

/// The operands whose elements a fusible instruction reads, as opposed to its sizes and positions.
pub(super) fn data_operands(inst: &Inst) -> &[Value] {
    let Op::Prim(prim, args) = &inst.op else { return &[] };
    let info = prim.info();
    &args[..(0..args.len()).take_while(|&it| info.role(it) == ir::Role::Data).count()]
}

/// The dimensions that a member's loops run over.
pub(super) fn domain<'p>(program: &'p Program, inst: &Inst) -> &'p [Dim] {
    let model = match &inst.op {
        Op::Prim(prim, args) if reduced_axes(prim).is_some() => args[0],
        Op::Prim(Prim::Concat { .. }, args) => args[0],
        _ => inst.results[0],
    };
    program.ty(model).shape().and_then(|shape| shape.dims()).unwrap_or_default()
}

fn elements(dims: &[Dim]) -> f64 {
    dims.iter().map(|dim| dim.unwrap_or(TYPICAL_DIM) as f64).product()
}
