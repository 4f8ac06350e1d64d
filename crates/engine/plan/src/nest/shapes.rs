//! The dimensions of every value in a fused region, and the guards under which they are right.

use std::ops::Range;

use anabranch_ir::shape_rules::{Operands, Sizes, Sizing, result_dims};
use anabranch_ir::{Prim, Program, Value};
use anabranch_tensor::Dim;
use rustc_hash::FxHashMap;

use super::{Guard, MAX_EXTENT, Size, Unknown};

pub(super) struct Shapes<'p> {
    program: &'p Program,
    dims: FxHashMap<Value, Vec<Size>>,
    pub unknowns: Vec<Unknown>,
    pub guards: Vec<Guard>,
}

impl<'p> Shapes<'p> {
    pub fn new(program: &'p Program) -> Self {
        Self { program, dims: FxHashMap::default(), unknowns: vec![], guards: vec![] }
    }

    pub fn dims(&mut self, value: Value) -> Option<Vec<Size>> {
        if let Some(dims) = self.dims.get(&value) {
            return Some(dims.clone());
        }
        let typed = self.program.ty(value).shape()?.dims()?.iter().enumerate();
        let size = |(axis, dim): (usize, &Dim)| {
            dim.map_or_else(|| self.unknown(Unknown::Dim(value, axis)), Size::from)
        };
        Some(typed.map(size).collect())
    }

    /// An element of an index or a shape.
    pub fn element(&mut self, value: Value, position: usize) -> Option<Size> {
        match self.program.constant(value) {
            Some(tensor) => Some((*tensor.to_i64s().ok()?.get(position)?).into()),
            None if self.dims.contains_key(&value) => None,
            None => Some(self.unknown(Unknown::Element(value, position))),
        }
    }

    fn unknown(&mut self, unknown: Unknown) -> Size {
        Size::unknown(position_or_push(&mut self.unknowns, unknown))
    }

    pub fn equal(&mut self, a: &Size, b: &Size) -> Option<()> {
        let difference = a - b;
        match difference.fixed() {
            Some(known) => (known == 0).then_some(()),
            None => self.guard(Guard::Zero(difference)),
        }
    }

    fn at_most(&mut self, a: &Size, b: &Size) -> Option<()> {
        let difference = b - a;
        match difference.fixed() {
            Some(known) => (known >= 0).then_some(()),
            None => self.guard(Guard::NotNegative(difference)),
        }
    }

    fn guard(&mut self, guard: Guard) -> Option<()> {
        position_or_push(&mut self.guards, guard);
        Some(())
    }

    /// Works out the dimensions of `result`. Gives `None` for what no nest can do.
    pub fn define(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        let typed = self.program.ty(result).shape()?.dims()?;
        self.admit(prim, args, typed)?;
        let mut dims = result_dims(self, prim, args, typed)?.into_vec();
        for (dim, typed) in dims.iter_mut().zip(typed) {
            if let Some(typed) = *typed {
                (typed < MAX_EXTENT as usize).then_some(())?;
                self.equal(dim, &typed.into())?;
                *dim = typed.into();
            }
        }
        self.dims.insert(result, dims);
        Some(())
    }

    /// Whether offsets can express `prim`, with the guards that they need beyond its shape rule's.
    fn admit(&mut self, prim: &Prim, args: &[Value], typed: &[Dim]) -> Option<()> {
        let from = self.program.ty(args[0]).shape()?.dims()?;
        match prim {
            _ if prim.is_elementwise() => Some(()),
            Prim::Broadcast | Prim::Iota(_) | Prim::Transpose(_) | Prim::Slice { .. } => Some(()),
            Prim::Reduce { .. } | Prim::ArgReduce { .. } => Some(()),
            Prim::Reshape => reshape_groups(from, typed).map(drop),
            Prim::Pad { low, high } => {
                low.iter().chain(high).all(|&it| it < MAX_EXTENT as usize).then_some(())
            }
            Prim::Gather(indexing) if typed.len() + 1 == from.len() => {
                let (dims, index) = (self.dims(args[0])?, self.element(args[1], 0)?);
                self.spans(&dims[indexing.axis], [&index, &1i64.into()], 1)
            }
            Prim::Concat { axis } => args[1..].iter().try_for_each(|&arg| {
                let (first, other) = (self.dims(args[0])?, self.dims(arg)?);
                self.equal(&first[*axis], &other[*axis])
            }),
            _ => None,
        }
    }
}

/// An unknown dimension is taken not to be 1, so it is guarded to equal those that it meets.
impl Sizing for Shapes<'_> {
    type Size = Size;

    fn fixed(&mut self, size: usize) -> Size {
        size.into()
    }

    fn sum(&mut self, a: &Size, b: &Size) -> Size {
        a + b
    }

    fn multiple(&mut self, a: &Size, b: &Size) -> Size {
        a * b
    }

    fn quotient(&mut self, a: &Size, b: &Size) -> Option<Size> {
        a.divided(b.fixed()?)
    }

    fn equate(&mut self, a: &Size, b: &Size) -> Option<Size> {
        self.equal(a, b).map(|()| a.clone())
    }

    fn unify(&mut self, a: &Size, b: &Size) -> Option<Size> {
        match (a.fixed(), b.fixed()) {
            (Some(1), _) => Some(b.clone()),
            (_, Some(1)) => Some(a.clone()),
            _ => self.equate(a, b),
        }
    }

    fn stretch(&mut self, from: &Size, to: &Size) -> Option<()> {
        if from.fixed() == Some(1) { Some(()) } else { self.equal(to, from) }
    }
}

impl Operands for Shapes<'_> {
    fn dims_of(&mut self, value: Value) -> Option<Sizes<Self>> {
        self.dims(value).map(Into::into)
    }

    fn entry(&mut self, value: Value, position: usize) -> Option<Size> {
        self.element(value, position)
    }

    fn at_least(&mut self, size: &Size, least: usize) -> Option<()> {
        // No unknown is negative.
        let is_certain = least == 0 && size.products().all(|(_, factor)| factor >= 0);
        if is_certain { Some(()) } else { self.at_most(&least.into(), size) }
    }

    fn names(&mut self, entry: &Size, size: &Size) -> Option<()> {
        if entry.fixed() == Some(-1) { Some(()) } else { self.equal(size, entry) }
    }

    fn spans(&mut self, dim: &Size, [start, len]: [&Size; 2], stride: isize) -> Option<()> {
        let (moderate, one) = (|n: i64| n.unsigned_abs() < MAX_EXTENT as u64, Size::from(1i64));
        (moderate(stride as i64) && start.fixed().is_none_or(moderate)).then_some(())?;
        let last = start + &(&(len - &one) * &(stride as i64).into());
        let (least, greatest) = if stride > 0 { (start, &last) } else { (&last, start) };
        self.at_most(&Size::default(), least)?;
        self.at_most(&(greatest + &one), dim)
    }
}

pub(super) fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|it| *it == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// For each axis before a reshape, the axes that it becomes. Gives `None` if axes are merged, which
/// would take a division to undo, or if that cannot be told. One dimension may be unknown.
pub(crate) fn reshape_groups(from: &[Dim], to: &[Dim]) -> Option<Vec<Range<usize>>> {
    let unknowns = |dims: &[Dim]| dims.iter().filter(|dim| dim.is_none()).count();
    (unknowns(from) <= 1 && !from.contains(&Some(0))).then_some(())?;
    let mut next = 0;
    let mut group = |dim: &Dim| {
        let (first, mut product) = (next, Some(1usize));
        while product != *dim {
            product = match (product?, *to.get(next)?) {
                (1, None) => None,
                (product, factor) => Some(product.checked_mul(factor?)?),
            };
            next += 1;
        }
        Some(first..next)
    };
    let groups = from.iter().map(&mut group).collect::<Option<_>>()?;
    to[next..].iter().all(|dim| *dim == Some(1)).then_some(groups)
}
