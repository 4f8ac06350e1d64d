//! Groups the values that may live in one buffer, and decides how each group is stored.
//!
//! A value shares a group with whatever it becomes without being copied: a carry, a branch's
//! result, a function's parameter, a reshaped or updated version of itself.

use anabranch_ir::{Op, Prim, Program, Region, Type, Value, deeper};
use anabranch_tensor::{DType, Shape};

pub struct Buffers {
    /// The representative of each value's group.
    group: Vec<u32>,
    facts: Vec<Facts>,
}

#[derive(Clone)]
struct Facts {
    updated: bool,
    meets_loop: bool,
    /// The join of the element types of the group's lists.
    element: Type,
    /// What the group's lists are known to promise of their elements, unless they disagree.
    promised: Option<Shape>,
}

/// What is known, while compiling, of the partial shape `shape`.
fn promise(program: &Program, shape: Value) -> Shape {
    let entries = program
        .constant(shape)
        .filter(|shape| shape.rank() == 1)
        .and_then(|shape| shape.to_i64s().ok());
    entries.map_or(Shape::UNKNOWN, |entries| entries.iter().map(|&n| n.try_into().ok()).collect())
}

impl Buffers {
    pub fn of(program: &Program) -> Self {
        let count = program.values.len();
        let facts = Facts {
            updated: false,
            meets_loop: false,
            element: Type::Never,
            promised: Some(Shape::UNKNOWN),
        };
        let mut buffers = Self { group: (0..count as u32).collect(), facts: vec![facts; count] };
        for (id, function) in program.functions() {
            buffers.visit(program, &function.body, id != program.entry);
        }
        for value in 0..count {
            let group = buffers.find(value);
            buffers.group[value] = group as u32;
            let Facts { updated, meets_loop, element, promised } = buffers.facts[value].clone();
            let all = &mut buffers.facts[group];
            all.updated |= updated;
            all.meets_loop |= meets_loop;
            all.element = all.element.join(&element);
            all.promised = all.promised.as_ref().zip(promised).and_then(|(a, b)| a.meet(&b));
        }
        buffers
    }

    /// Whether the buffer of `value` may be updated in place. A part of such a buffer is copied out
    /// rather than viewed: a view would force the next update to copy the whole.
    pub fn is_updated(&self, value: Value) -> bool {
        self.facts(value).updated
    }

    /// The type of each row, if the list `value` is stored as one flat buffer. Such a list forgets
    /// which elements are unwritten and how long it may grow, so only lists that meet a loop are flat.
    pub fn row_type(&self, value: Value) -> Option<&Type> {
        let Facts { meets_loop, element, promised, .. } = self.facts(value);
        // Only a boxed list reports an element that breaks the promise.
        let kept = promised.as_ref()?.admits(&element.fixed_dims()?);
        let plain = kept && element.dtype() != Some(DType::String);
        (*meets_loop && plain).then_some(element)
    }

    fn facts(&self, value: Value) -> &Facts {
        &self.facts[self.group[value.index()] as usize]
    }

    fn visit(&mut self, program: &Program, region: &Region, repeated: bool) {
        self.note(program, &region.params, repeated);
        for inst in &region.insts {
            let repeated = repeated || matches!(inst.op, Op::While(_));
            self.note(program, &inst.results, repeated);
            for operand in inst.op.operands() {
                self.facts[operand.index()].meets_loop |= repeated;
            }
            match &inst.op {
                Op::Prim(prim, args) => {
                    let lists = args.first().is_some_and(|&x| program.ty(x).element().is_some());
                    let updates = prim.updates_in_place() || (lists && *prim == Prim::Accumulate);
                    let forwards = matches!(
                        prim,
                        Prim::Reshape | Prim::Refine(_) | Prim::StopGradient | Prim::Watch
                    );
                    if let Prim::ListNew(_) = prim {
                        self.facts[inst.results[0].index()].promised =
                            Some(promise(program, args[1]));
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
                deeper(|| self.visit(program, inner, repeated));
            }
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
