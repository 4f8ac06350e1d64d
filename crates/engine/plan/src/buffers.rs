//! Groups the values that may live in one buffer, and decides how each group is stored.
//!
//! A value shares a group with whatever it becomes without being copied: a carry, a branch's
//! result, a function's parameter, a reshaped or updated version of itself.
//!
//! ```text
//! a = list_new(n)                        the groups, and what follows for them
//! c, z = while(a, x) |b, y| {
//!     row = gather(y, i)                 a, b, b2, c: lists of float32[100] that meet a loop,
//!     y2 = scatter(y, j, row)                so one flat buffer, and list_set is a store
//!     b2 = list_set(b, i, row)           x, y, y2, z: updated, so row is copied out. A view
//!     yield b2, y2                           of y would make each scatter copy all of it
//! }                                      row: a group of its own
//! ```
//!
//! The program is not changed: back ends ask these questions as they compile it.

use std::ops::Range;

use anabranch_ir::{Class, Effects, Op, Prim, Program, Region, Type, Value, deeper};
use anabranch_tensor::{DType, Shape};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Buffers {
    /// The representative of each value's group.
    group: Vec<u32>,
    facts: Vec<Facts>,
}

/// What the makers of a group's lists say of their greatest length.
#[derive(Clone, Copy, PartialEq)]
enum Limit {
    Unsaid,
    Unlimited,
    Of(Value),
    /// Only each list knows its own.
    Mixed,
}

impl Limit {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unsaid, limit) | (limit, Self::Unsaid) => limit,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

/// What can be settled only once the groups are known. Positions count instructions as visited.
#[derive(Default)]
struct Pending {
    position: usize,
    pushes: Vec<(Value, usize)>,
    /// Where each limit is in scope.
    scopes: FxHashMap<Value, Vec<Range<usize>>>,
    /// The lists that come out of other lists or of host ops, with whatever limit they had.
    retrieved: Vec<Value>,
    /// The list whose element shape each value is.
    element_shapes: FxHashMap<Value, Value>,
    /// Each list with the one whose promise it was given.
    heirs: Vec<(Value, Value)>,
    contents: Vec<Value>,
    updates_variables: bool,
}

#[derive(Clone)]
struct Facts {
    updated: bool,
    meets_loop: bool,
    /// The join of the element types of the group's lists.
    element: Type,
    /// What the group's lists are known to promise of their elements, unless they disagree or a
    /// promise is made only at run time.
    promised: Option<Shape>,
    limit: Limit,
    /// Whether a push could not tell what its list's limit is.
    hides_limit: bool,
}

/// What the partial shape `shape` says, if that is known while compiling.
fn promise(program: &Program, shape: Value) -> Option<Shape> {
    if program.ty(shape).rank() == Some(0) {
        return Some(Shape::UNKNOWN);
    }
    Some(program.constant(shape)?.to_i64s().ok()?.iter().map(|&n| n.try_into().ok()).collect())
}

impl Buffers {
    pub fn of(program: &Program) -> Self {
        let count = program.values.len();
        let facts = Facts {
            updated: false,
            meets_loop: false,
            element: Type::Never,
            promised: Some(Shape::UNKNOWN),
            limit: Limit::Unsaid,
            hides_limit: false,
        };
        let mut buffers = Self { group: (0..count as u32).collect(), facts: vec![facts; count] };
        let mut pending = Pending::default();
        for (id, function) in program.functions() {
            buffers.visit(program, &function.body, id != program.entry, &mut pending);
        }
        for content in pending.contents.iter().filter(|_| pending.updates_variables) {
            buffers.facts[content.index()].updated = true;
        }
        for value in 0..count {
            let group = buffers.find(value);
            buffers.group[value] = group as u32;
            let Facts { updated, meets_loop, element, promised, limit, .. } =
                buffers.facts[value].clone();
            let all = &mut buffers.facts[group];
            all.updated |= updated;
            all.meets_loop |= meets_loop;
            all.element = all.element.join(&element);
            all.promised = all.promised.as_ref().zip(promised).and_then(|(a, b)| a.meet(&b));
            all.limit = all.limit.and(limit);
        }
        buffers.settle_heirs(&pending.heirs);
        buffers.settle_retrieved(&pending);
        for (list, position) in pending.pushes {
            let facts = &mut buffers.facts[buffers.group[list.index()] as usize];
            facts.hides_limit |= match facts.limit {
                Limit::Of(limit) if program.constant(limit).is_none() => {
                    !pending.scopes[&limit].iter().any(|scope| scope.contains(&position))
                }
                limit => limit == Limit::Mixed,
            };
        }
        buffers
    }

    /// A promise that is copied from another list is known to hold if that one's does, of elements
    /// of the same shape. Each round but the last gives up on at least one more group.
    fn settle_heirs(&mut self, heirs: &[(Value, Value)]) {
        let is_broken = |this: &Self, &(heir, source): &(Value, Value)| {
            let (heir, source) = (this.facts(heir), this.facts(source));
            let holds = heir.element.fixed_dims().is_some_and(|dims| {
                source.promised.as_ref().is_some_and(|promised| promised.admits(&dims))
                    && source.element.fixed_dims() == Some(dims)
            });
            heir.promised.is_some() && !holds
        };
        while let Some(&(heir, _)) = heirs.iter().find(|pair| is_broken(self, pair)) {
            self.facts[self.group[heir.index()] as usize].promised = None;
        }
    }

    /// If a list is pushed after it was stored and retrieved, any limit must travel with its list.
    fn settle_retrieved(&mut self, pending: &Pending) {
        let group = |list: &Value| self.group[list.index()] as usize;
        let pushed: FxHashSet<_> = pending.pushes.iter().map(|(list, _)| group(list)).collect();
        let mut hidden: Vec<_> = pending.retrieved.iter().map(group).collect();
        hidden.retain(|group| pushed.contains(group));
        let is_limited = |&group: &usize| matches!(self.facts[group].limit, Limit::Of(_));
        let limited: Vec<_> = (0..self.facts.len()).filter(is_limited).collect();
        if !hidden.is_empty() && !limited.is_empty() {
            hidden.extend(limited.into_iter().map(|list| self.group[list] as usize));
            hidden.into_iter().for_each(|group| self.facts[group].hides_limit = true);
        }
    }

    /// Notes that the elements of `list` must have the partial shape `shape`.
    fn expect(&mut self, program: &Program, list: Value, shape: Value, pending: &mut Pending) {
        let promised = &mut self.facts[list.index()].promised;
        match pending.element_shapes.get(&shape) {
            Some(&source) => pending.heirs.push((list, source)),
            None => {
                *promised =
                    promised.take().zip(promise(program, shape)).and_then(|(a, b)| a.meet(&b))
            }
        }
    }

    /// Whether the buffer of `value` may be updated in place. A part of such a buffer is viewed only
    /// [briefly](crate::brief_views).
    pub fn is_updated(&self, value: Value) -> bool {
        self.facts(value).updated
    }

    /// The type of each row, if the list `value` is stored as one flat buffer. Such a list forgets
    /// which elements are unwritten, so only lists that meet a loop are flat.
    pub fn row_type(&self, value: Value) -> Option<&Type> {
        let Facts { meets_loop, element, promised, hides_limit, .. } = self.facts(value);
        // Only a boxed list reports an element that breaks the promise.
        let kept = promised.as_ref()?.admits(&element.fixed_dims()?);
        let plain = kept && element.dtype() != Some(DType::String);
        (*meets_loop && plain && !hides_limit).then_some(element)
    }

    /// The greatest length of a flat list, if it has one. It is in scope at every push.
    pub fn limit(&self, list: Value) -> Option<Value> {
        if let Limit::Of(limit) = self.facts(list).limit { Some(limit) } else { None }
    }

    fn facts(&self, value: Value) -> &Facts {
        &self.facts[self.group[value.index()] as usize]
    }

    fn visit(&mut self, program: &Program, region: &Region, repeated: bool, pending: &mut Pending) {
        self.note(program, &region.params, repeated);
        let mut limits = vec![];
        for inst in &region.insts {
            pending.position += 1;
            let repeated = repeated || matches!(inst.op, Op::While(_));
            self.note(program, &inst.results, repeated);
            for operand in inst.op.operands() {
                self.facts[operand.index()].meets_loop |= repeated;
            }
            match &inst.op {
                Op::Prim(prim, args) => {
                    let lists = args.first().is_some_and(|&x| program.ty(x).element().is_some());
                    let updates = prim.info().in_place || (lists && *prim == Prim::Accumulate);
                    let forwards = prim.info().class == Class::Identity || *prim == Prim::Reshape;
                    let is_variable = |&arg: &Value| matches!(program.ty(arg), Type::Variable(_));
                    match prim {
                        Prim::ListNew(_) => {
                            self.expect(program, inst.results[0], args[1], pending);
                            let facts = &mut self.facts[inst.results[0].index()];
                            facts.limit = match program.values.constant_int(args[2]) {
                                Some(..0) => Limit::Unlimited,
                                _ => Limit::Of(args[2]),
                            };
                            limits.push((args[2], pending.position));
                        }
                        Prim::ListFromTensor => {
                            self.expect(program, inst.results[0], args[1], pending);
                            self.facts[inst.results[0].index()].limit = Limit::Unlimited
                        }
                        Prim::ListStack(_) => self.expect(program, args[0], args[1], pending),
                        Prim::ListElementShape => {
                            pending.element_shapes.insert(inst.results[0], args[0]);
                        }
                        Prim::Cast(_) | Prim::Refine(_) => {
                            let list = pending.element_shapes.get(&args[0]).copied();
                            pending.element_shapes.extend(list.map(|list| (inst.results[0], list)));
                        }
                        Prim::ListPush => pending.pushes.push((args[0], pending.position)),
                        Prim::Read => pending.contents.push(inst.results[0]),
                        Prim::Host(_) if inst.effects.intersects(Effects::WRITES) => {
                            pending.updates_variables |= args.iter().any(is_variable)
                        }
                        _ => {}
                    }
                    match prim {
                        Prim::ListGet(_) | Prim::ListPop(_) => {
                            pending.retrieved.extend(inst.results.last())
                        }
                        Prim::Host(_) | Prim::Read => pending.retrieved.extend(&inst.results),
                        _ => {}
                    }
                    if updates {
                        self.facts[args[0].index()].updated = true;
                    }
                    if updates || forwards || (lists && *prim == Prim::ZerosLike) {
                        self.unite(program, &args[..1], &inst.results);
                    }
                    if lists && *prim == Prim::Accumulate {
                        self.unite(program, &args[1..], &inst.results);
                    }
                }
                Op::While(repeat) => {
                    for values in repeat.carries() {
                        self.unite(program, values, &inst.results);
                    }
                }
                Op::Call(id, args) => {
                    let body = &program.function(*id).body;
                    self.unite(program, args, &body.params);
                    self.unite(program, &body.results, &inst.results);
                }
                Op::Case(_) | Op::Fused(_) => {
                    inst.op
                        .regions()
                        .for_each(|inner| self.unite(program, &inner.results, &inst.results));
                }
                Op::Derivative(_) | Op::CustomGradient(_) => {}
            }
            for inner in inst.op.regions() {
                deeper(|| self.visit(program, inner, repeated, pending));
            }
        }
        for (limit, start) in limits {
            pending.scopes.entry(limit).or_default().push(start..pending.position + 1);
        }
    }

    fn note(&mut self, program: &Program, values: &[Value], repeated: bool) {
        for &value in values {
            let facts = &mut self.facts[value.index()];
            facts.meets_loop |= repeated;
            facts.element = match program.ty(value) {
                Type::List { element, .. } => (**element).clone(),
                Type::Never => Type::Never,
                _ => Type::Any,
            };
        }
    }

    fn unite(&mut self, program: &Program, from: &[Value], to: &[Value]) {
        for (&a, &b) in from.iter().zip(to) {
            // Unrelated code shares constants and the results of failures.
            if program.constant(a).is_none() && *program.ty(a) != Type::Never {
                let (a, b) = (self.find(a.index()), self.find(b.index()));
                self.group[a.max(b)] = a.min(b) as u32;
            }
        }
    }

    fn find(&mut self, mut value: usize) -> usize {
        while self.group[value] as usize != value {
            self.group[value] = self.group[self.group[value] as usize];
            value = self.group[value] as usize;
        }
        value
    }
}
