//! The dimensions of every value in a fused region, and the guards under which they are right.

use std::ops::Range;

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
        let (mut dims, one) = (self.dims(args[0])?, Size::from(1i64));
        match prim {
            _ if prim.is_elementwise() => {
                dims = vec![one.clone(); typed.len()];
                for &arg in args {
                    for (dim, own) in dims.iter_mut().rev().zip(self.dims(arg)?.into_iter().rev()) {
                        if *dim == one {
                            *dim = own;
                        } else if own != one {
                            self.equal(dim, &own)?;
                        }
                    }
                }
            }
            Prim::Broadcast => {
                let entry = |(axis, dim): (usize, &Dim)| {
                    dim.map(Size::from).or_else(|| self.element(args[1], axis))
                };
                let wanted: Vec<_> = typed.iter().enumerate().map(entry).collect::<Option<_>>()?;
                let pairs = wanted.iter().rev().zip(dims.iter().rev());
                pairs.filter(|(_, own)| **own != one).try_for_each(|(a, b)| self.equal(a, b))?;
                dims = wanted;
            }
            Prim::Reshape => {
                let groups = reshape_groups(self.program.ty(args[0]).shape()?.dims()?, typed)?;
                let mut new: Vec<_> = typed.iter().map(|dim| dim.unwrap_or(0).into()).collect();
                if let Some(axis) = typed.iter().position(Option::is_none) {
                    let own = &dims[groups.iter().position(|group| group.contains(&axis))?];
                    let asked = self.element(args[1], axis)?;
                    if asked.fixed() != Some(-1) {
                        self.equal(own, &asked)?;
                    }
                    new[axis] = own.clone();
                }
                dims = new;
            }
            Prim::Iota(_) => dims = vec![self.element(args[0], 0)?],
            Prim::Transpose(order) => dims = order.iter().map(|&axis| dims[axis].clone()).collect(),
            Prim::Pad { low, high } => {
                for (dim, (&low, &high)) in dims.iter_mut().zip(low.iter().zip(high)) {
                    (low.max(high) < MAX_EXTENT as usize).then_some(())?;
                    *dim = &*dim + &(low + high).into();
                }
            }
            Prim::Slice { axis, stride } => {
                let (start, len) = (self.element(args[1], 0)?, self.element(args[2], 0)?);
                let moderate = |n: i64| n.unsigned_abs() < MAX_EXTENT as u64;
                (moderate(*stride as i64) && start.fixed().is_none_or(moderate)).then_some(())?;
                let last = &start + &(&(&len - &one) * &(*stride as i64).into());
                let (least, greatest) = if *stride > 0 { (start, last) } else { (last, start) };
                self.at_most(&Size::default(), &least)?;
                self.at_most(&(&greatest + &one), &dims[*axis])?;
                dims[*axis] = len;
            }
            Prim::Gather(indexing) if typed.len() + 1 == dims.len() => {
                let index = self.element(args[1], 0)?;
                self.at_most(&Size::default(), &index)?;
                self.at_most(&(&index + &one), &dims.remove(indexing.axis))?;
            }
            Prim::Concat { axis } => {
                for &arg in &args[1..] {
                    dims.iter().zip(self.dims(arg)?).try_for_each(|(a, b)| self.equal(a, &b))?;
                }
                dims[*axis] = &dims[*axis] * &args.len().into();
            }
            Prim::Reduce { axes, .. } => axes.iter().rev().for_each(|&it| drop(dims.remove(it))),
            Prim::ArgReduce { axis, .. } => self.at_most(&one, &dims.remove(*axis))?,
            _ => return None,
        }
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
