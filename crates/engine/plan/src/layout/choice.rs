//! Chooses the tensors to hold in another order. There are two reasons.
//!
//! Vectors run along the last axis, so a batch of tiny tensors, or of points in space, leaves most
//! lanes empty. Such tensors that meet form a group, which has its short axes moved to the front if
//! that saves more than transposing at the group's edges costs.
//!
//! And a loop's buffer of which each trip updates a part and transposes the whole, as a decoder does
//! with its cache, is carried transposed.

use anabranch_ir::{
    Class, Indexing, Inst, Op, Prim, Producers, Program, Region, Role, Type, Value, While, deeper,
};
use anabranch_tensor::{DType, Dims};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Way;

/// Axis `i` of a value as it is held is axis `order[i]` of the value.
pub type Orders = FxHashMap<Value, Dims>;

/// An axis of this size fills vectors.
const LONG: usize = 16;
/// The most elements that may follow the last long axis.
const MAX_SHORT: usize = 144;
/// Selects touch all of a tensor where a pick touches a part.
const MAX_SELECTED: usize = 32;
const TYPICAL_TRIPS: f64 = 16.0;

/// The axis after the last long one, if those from there on are worth moving.
fn split(dims: &[usize]) -> Option<usize> {
    let split = dims.iter().rposition(|&size| size >= LONG)? + 1;
    ((2..=MAX_SHORT).contains(&count(&dims[split..])) && !dims.contains(&0)).then_some(split)
}

fn count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &size| count.saturating_mul(size))
}

fn is_ragged(ty: &Type) -> bool {
    ty.dtype() != Some(DType::String) && ty.fixed_dims().is_some_and(|it| split(&it).is_some())
}

/// How `prim` can work in another order, if it can.
pub(super) fn way(
    program: &Program,
    prim: &Prim,
    args: &[Value],
    results: &[Value],
) -> Option<Way> {
    let (&[result], dims) = (results, |value: Value| program.ty(value).fixed_dims()) else {
        return None;
    };
    args.iter().try_for_each(|&arg| dims(arg).map(drop))?;
    let (from, to) = (dims(*args.first()?)?, dims(result)?);
    Some(match *prim {
        _ if prim.is_elementwise() => Way::Broadcasting,
        Prim::Broadcast => Way::Broadcasting,
        // A few whole rows are best read as rows.
        Prim::Slice { axis, .. } | Prim::Gather(Indexing { axis, .. })
            if split(&from) > Some(axis) && split(&to).is_none() =>
        {
            return None;
        }
        Prim::Concat { .. } | Prim::Pad { .. } | Prim::Cumulative { .. } => Way::Alike,
        Prim::Slice { .. } | Prim::UpdateSlice { .. } => Way::Alike,
        Prim::Reduce { .. } | Prim::ArgReduce { .. } => Way::Reducing,
        Prim::Transpose(_) => Way::Transposing,
        Prim::Reshape if count(&from[split(&from)?..]) == count(&to[split(&to)?..]) => {
            Way::Reshaping
        }
        Prim::Gather(indexing) | Prim::Scatter(indexing, _) => match indexing.batch_dims {
            0 => Way::Picking,
            batch => {
                let most = if matches!(prim, Prim::Gather(_)) { MAX_SELECTED } else { 1 };
                let has_few_picks = count(&dims(args[1])?[batch..]) * from[indexing.axis]
                    <= most.max(from[indexing.axis]);
                let is_few = split(&from) == Some(batch) && count(&from[batch..]) <= MAX_SELECTED;
                (indexing.lenient && has_few_picks && is_few).then_some(Way::Selecting)?
            }
        },
        Prim::MatMul { .. } if to.len() == 2 => Way::Either,
        Prim::MatMul { .. } => {
            let is_tiny = |dims: &[usize]| dims[dims.len() - 2..].iter().all(|&size| size < LONG);
            let is_whole = matches!(program.ty(result).dtype()?, DType::F32 | DType::F64);
            let has_lanes = to[to.len() - 3] >= LONG;
            (is_tiny(&from) && is_tiny(&to) && is_whole && has_lanes).then_some(Way::Multiplying)?
        }
        _ => return None,
    })
}

pub fn choose(program: &Program) -> Orders {
    let mut survey = Survey::empty(program);
    for (_, function) in program.functions() {
        survey.region(&function.body, 1.0);
        survey.edges.extend(function.body.params.iter().chain(&function.body.results));
    }
    let mut orders = survey.settle();
    for inst in program.walk() {
        if let Op::While(repeat) = &inst.op {
            carry_transposed(program, inst, repeat, &mut orders);
        }
    }
    orders
}

/// Gains and costs count elements that are moved one by one.
struct Survey<'p> {
    program: &'p Program,
    /// Each ragged value, and how often it is computed.
    weights: FxHashMap<Value, f64>,
    /// Towards the one value that stands for each group.
    leaders: FxHashMap<Value, Value>,
    /// What is saved on work that has short rows, and on arithmetic that may be fused with such.
    gains: Vec<(Value, [f64; 2])>,
    /// The values that are made or needed in their own order.
    edges: FxHashSet<Value>,
}

impl<'p> Survey<'p> {
    fn empty(program: &'p Program) -> Self {
        let (weights, leaders, gains, edges) = Default::default();
        Self { program, weights, leaders, gains, edges }
    }

    fn leader(&mut self, value: Value) -> Value {
        let chain = std::iter::successors(Some(value), |it| self.leaders.get(it).copied());
        let mut chain = Vec::from_iter(chain);
        let leader = chain.pop().unwrap_or(value);
        self.leaders.extend(chain.into_iter().map(|value| (value, leader)));
        leader
    }

    /// Gives one of them, if any is ragged.
    fn unite(&mut self, values: impl Iterator<Item = Value>) -> Option<Value> {
        let members = Vec::from_iter(values.filter(|value| self.weights.contains_key(value)));
        let first = self.leader(*members.first()?);
        for member in members {
            let leader = self.leader(member);
            self.leaders.extend((leader != first).then_some((leader, first)));
        }
        Some(first)
    }

    fn define(&mut self, values: &[Value], weight: f64) {
        let ragged = values.iter().filter(|&&value| is_ragged(self.program.ty(value)));
        self.weights.extend(ragged.map(|&value| (value, weight)));
    }

    fn region(&mut self, region: &Region, weight: f64) {
        self.define(&region.params, weight);
        for inst in &region.insts {
            self.define(&inst.results, weight);
            let inner = weight * if matches!(inst.op, Op::While(_)) { TYPICAL_TRIPS } else { 1.0 };
            inst.op.regions().for_each(|region| deeper(|| self.region(region, inner)));
            let passed: Vec<&[Value]> = match &inst.op {
                Op::Prim(prim, args) => {
                    self.prim(prim, args, &inst.results, weight);
                    continue;
                }
                Op::While(repeat) => repeat.carries().map(|it| &it[..]).into(),
                Op::Case(case) => case.branches.iter().map(|it| &it.results[..]).collect(),
                _ => {
                    self.edges.extend(inst.op.uses().chain(inst.results.iter().copied()));
                    continue;
                }
            };
            for (i, &result) in inst.results.iter().enumerate() {
                let alike = passed.iter().map(|values| values[i]).chain([result]);
                match self.weights.contains_key(&result) {
                    true => _ = self.unite(alike),
                    false => self.edges.extend(alike),
                }
            }
        }
    }

    fn prim(&mut self, prim: &Prim, args: &[Value], results: &[Value], weight: f64) {
        let all = || args.iter().chain(results).copied();
        if !all().any(|value| self.weights.contains_key(&value)) {
            return;
        }
        let way = way(self.program, prim, args, results);
        if way == Some(Way::Either) {
            return;
        }
        let Some(gain) = way.and_then(|way| self.gain(way, prim, args, results[0])) else {
            return self.edges.extend(all());
        };
        let info = prim.info();
        let is_data = |&(i, _): &(usize, Value)| i >= args.len() || info.role(i) == Role::Data;
        self.edges.extend(all().enumerate().filter(|it| !is_data(it)).map(|it| it.1));
        let member = self.unite(all().enumerate().filter(is_data).map(|it| it.1));
        self.gains.extend(member.map(|member| (member, gain.map(|it| it * weight))));
    }

    /// `None` if the instruction is better off in the order that it has.
    fn gain(&self, way: Way, prim: &Prim, args: &[Value], result: Value) -> Option<[f64; 2]> {
        let dims = |value: Value| self.program.ty(value).fixed_dims().unwrap_or_default();
        let size = |value: Value| count(&dims(value)) as f64;
        let (from, to) = (dims(args[0]), dims(result));
        let (axis, part, is_strided) = match *prim {
            Prim::Slice { axis, stride } => (axis, result, stride != 1),
            Prim::UpdateSlice { axis, stride, .. } => (axis, args[1], stride != 1),
            Prim::Gather(indexing) => (indexing.axis, result, false),
            Prim::Scatter(indexing, _) => (indexing.axis, args[2], false),
            Prim::Concat { axis } | Prim::Cumulative { axis, .. } => {
                return Some([if axis >= split(&to)? { size(result) } else { 0.0 }, 0.0]);
            }
            _ if way == Way::Broadcasting => {
                split(&to)?;
                let data = prim.info().split(args).0;
                let stretches = data.iter().any(|&arg| ![1.0, size(result)].contains(&size(arg)));
                let is_copy = prim.info().class == Class::Movement;
                let fused = if is_copy { 0.0 } else { 0.15 * size(result) };
                return Some([if stretches { size(result) } else { 0.0 }, fused]);
            }
            // Reducing everything is as quick in any order.
            _ if way == Way::Reshaping || count(&to) == 1 => return Some([0.0; 2]),
            Prim::Transpose(_) if split(&to).is_none() || split(&from).is_none() => {
                let is_moved = |dims: &[usize]| dims.last().is_some_and(|&size| size >= LONG);
                return (is_moved(&to) || is_moved(&from)).then_some([size(result), 0.0]);
            }
            _ => return Some([size(args[0]).max(size(result)), 0.0]),
        };
        let saved = match axis >= split(&from)? {
            true => 1.0,
            // A few whole rows are best written as rows.
            false if !is_ragged(self.program.ty(part)) => return None,
            false if way == Way::Picking => -0.5,
            false => f64::from(u8::from(is_strided)),
        };
        Some([saved * size(part), 0.0])
    }

    fn settle(mut self) -> Orders {
        let (program, mut totals) = (self.program, FxHashMap::<Value, [f64; 3]>::default());
        for (member, [direct, fused]) in std::mem::take(&mut self.gains) {
            let total = totals.entry(self.leader(member)).or_default();
            (total[0], total[1]) = (total[0] + direct, total[1] + fused);
        }
        for edge in std::mem::take(&mut self.edges) {
            let Some(&weight) = self.weights.get(&edge) else { continue };
            let size = program.ty(edge).element_count().unwrap_or(0) as f64;
            totals.entry(self.leader(edge)).or_default()[2] += weight * size;
        }
        let members = Vec::from_iter(self.weights.keys().copied());
        let order = |member: Value| {
            let [direct, fused, cost] = *totals.get(&self.leader(member))?;
            let dims = program
                .ty(member)
                .fixed_dims()
                .filter(|_| direct > 0.0 && direct + fused > cost)?;
            let split = split(&dims)?;
            Some((member, (split..dims.len()).chain(0..split).collect()))
        };
        members.into_iter().filter_map(order).collect()
    }
}

/// Adds the carries that only updates change and only transposes in one order read.
fn carry_transposed(program: &Program, inst: &Inst, repeat: &While, orders: &mut Orders) {
    let body = &repeat.body;
    let is_transpose = |inst: &Inst| matches!(inst.op, Op::Prim(Prim::Transpose(_), _));
    if !body.insts.iter().any(is_transpose) {
        return;
    }
    let (producers, mut users) = (Producers::new(body), FxHashMap::<_, Vec<&Inst>>::default());
    for inst in &body.insts {
        inst.op.uses().for_each(|used| users.entry(used).or_default().push(inst));
    }
    for (i, &carry) in body.params.iter().enumerate() {
        let updated = |&value: &Value| match producers.prim(value)? {
            (prim @ (Prim::UpdateSlice { .. } | Prim::Scatter(..)), args) => {
                way(program, prim, args, &[value])
                    .filter(|&it| it != Way::Selecting)
                    .map(|_| args[0])
            }
            _ => None,
        };
        let chain = Vec::from_iter(std::iter::successors(Some(body.results[i]), updated));
        let is_update = |user: &Inst| user.results.first().is_some_and(|it| chain.contains(it));
        let readers = chain.iter().flat_map(|value| users.get(value)).flatten();
        let mut wanted = readers.filter(|user| !is_update(user)).map(|user| match &user.op {
            Op::Prim(Prim::Transpose(order), _) => Some(order),
            _ => None,
        });
        if let Some(Some(order)) = wanted.next()
            && wanted.all(|other| other == Some(order))
            && chain.len() > 1
            && chain.last() == Some(&carry)
            && !orders.contains_key(&carry)
            && program.ty(carry).fixed_dims().is_some()
        {
            let all = chain.iter().copied().chain([inst.results[i]]);
            orders.extend(all.map(|value| (value, order.clone())));
        }
    }
}
