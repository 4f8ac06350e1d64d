//! Turns a fused region into terms, by asking each result for one element and following that
//! element's position back through every instruction to the inputs.

use anabranch_ir::{Binary, Op, Prim, Program, Region, Value};
use anabranch_tensor::{DType, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::shapes::{Shapes, position_or_push, reshape_groups};
use super::{Affine, Axis, Loops, Nest, Size, Store, Term, TermId};

/// A position along one axis of a value. The size is the user's formula for that dimension, which
/// guards make equal to the value's own, and which lets offsets into different inputs be compared.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Coordinate {
    at: Affine,
    size: Size,
}

type Index = Vec<Coordinate>;

struct Tracer<'p> {
    program: &'p Program,
    shapes: Shapes<'p>,
    definitions: FxHashMap<Value, (&'p Prim, &'p [Value])>,
    /// The element of the domain that the loops are at, and that of a reduction's result.
    whole: Index,
    kept: Index,
    inputs: Vec<Value>,
    terms: Vec<(Term, DType)>,
    interned: FxHashMap<(Term, DType), TermId>,
    traced: FxHashMap<(Value, Index, Option<TermId>), TermId>,
}

pub(super) fn trace(program: &Program, region: &Region) -> Option<Nest> {
    let (mut shapes, mut definitions) = (Shapes::new(program), FxHashMap::default());
    let (mut reduction, mut late) = (None, FxHashSet::default());
    // The mask behind each list of positions, and what each filter takes from and by.
    let (mut masks, mut filters) = (FxHashMap::default(), FxHashMap::default());
    for inst in &region.insts {
        let (Op::Prim(prim, args), &[result]) = (&inst.op, &inst.results[..]) else { return None };
        let mask = |operand: usize| masks.get(args.get(operand)?).copied();
        if let Some(mask) = mask(0).or((*prim == Prim::NonZero).then_some(args[0])) {
            masks.insert(result, mask);
            continue;
        } else if let Some(mask) = mask(1) {
            filters.insert(result, (args[0], filtered_rows(program, prim, args[0])?, mask));
            continue;
        }
        shapes.define(prim, args, result)?;
        definitions.insert(result, (prim, &args[..]));
        let axes = crate::fusion::reduced_axes(prim);
        if let Some(axes) = axes {
            (reduction.get_or_insert((args[0], axes)).1 == axes).then_some(())?;
        }
        if axes.is_some() || args.iter().any(|arg| late.contains(arg)) {
            late.insert(result);
        }
    }
    // The values that a result is made of, and the axis along which they lie side by side.
    let pieces = |result: Value| match definitions.get(&result) {
        Some(&(&Prim::Concat { axis }, args)) => (args.to_vec(), Some(axis)),
        _ => (vec![filters.get(&result).map_or(result, |filter| filter.2)], None),
    };
    let outputs: Vec<_> = region.results.iter().map(|&result| pieces(result)).collect();
    let (model, reduced) = reduction.unwrap_or((outputs.first()?.0[0], &[]));
    let mut domain = shapes.dims(model)?;
    let rank = domain.len();
    domain.resize(rank.max(1), 1i64.into());

    let axis = |(axis, size): (usize, &Size)| Axis {
        extent: size.clone(),
        reduced: reduced.contains(&axis),
    };
    let axes: Vec<_> = domain.iter().enumerate().map(axis).collect();
    let coordinate = |axis: usize| {
        let mut at = Affine::zero(domain.len());
        at.steps[axis] = i64::from(domain[axis].fixed() != Some(1)).into();
        Coordinate { at, size: domain[axis].clone() }
    };
    let mut tracer = Tracer {
        program,
        shapes,
        definitions,
        whole: (0..rank).map(coordinate).collect(),
        kept: (0..rank).filter(|axis| !reduced.contains(axis)).map(coordinate).collect(),
        inputs: vec![],
        terms: vec![],
        interned: FxHashMap::default(),
        traced: FxHashMap::default(),
    };

    let (mut stores, mut results) = (vec![], vec![]);
    for (result, (pieces, joined)) in outputs.into_iter().enumerate() {
        if let Some(&(x, rows, mask)) = filters.get(&region.results[result]) {
            let filter = Some(tracer.root(mask, &tracer.whole.clone())?);
            let mut dims = tracer.shapes.dims(x)?;
            tracer.shapes.equal(&dims.pop()?, &domain[0])?;
            for row in 0..rows {
                let at = tracer.offset(&[]).shifted(&row.into());
                let leading =
                    dims.iter().map(|size| Coordinate { at: at.clone(), size: size.clone() });
                let index: Index = leading.chain(tracer.whole.clone()).collect();
                let (offset, term) = (tracer.offset(&index), tracer.element(x, index, None)?);
                stores.push(Store { result, offset, term, after_reduction: false, filter });
            }
            results.push([dims, domain.clone()].concat());
            continue;
        }
        let after_reduction = late.contains(&region.results[result]);
        let index = if after_reduction { tracer.kept.clone() } else { tracer.whole.clone() };
        let mut place = index.clone();
        if let Some(axis) = joined {
            place[axis].size = &index[axis].size * &pieces.len().into();
        }
        for piece in pieces {
            let term = tracer.root(piece, &index)?;
            let offset = tracer.offset(&place);
            stores.push(Store { result, offset, term, after_reduction, filter: None });
            if let Some(axis) = joined {
                place[axis].at = place[axis].at.clone().shifted(&index[axis].size);
            }
        }
        results.push(place.into_iter().map(|coordinate| coordinate.size).collect());
    }
    let Tracer { shapes: Shapes { unknowns, guards, .. }, inputs, terms, .. } = tracer;
    Some(Nest { inputs, unknowns, guards, domain, results, loops: Loops { axes, terms, stores } })
}

impl Tracer<'_> {
    /// An element of a value that must have just the dimensions of `index`.
    fn root(&mut self, value: Value, index: &Index) -> Option<TermId> {
        let dims = self.shapes.dims(value).filter(|dims| dims.len() == index.len())?;
        dims.iter().zip(index).try_for_each(|(dim, it)| self.shapes.equal(dim, &it.size))?;
        self.element(value, index.clone(), None)
    }

    /// The element of `value` at `index`, which is in range wherever `guard` holds.
    fn element(&mut self, value: Value, index: Index, guard: Option<TermId>) -> Option<TermId> {
        let key = (value, index, guard);
        if let Some(&term) = self.traced.get(&key) {
            return Some(term);
        }
        let dtype = self.program.ty(value).dtype()?;
        let term = match self.definitions.get(&value) {
            Some(&(prim, args)) => self.computed(prim, args, dtype, key.1.clone(), guard)?,
            None => self.loaded(value, dtype, &key.1, guard),
        };
        self.traced.insert(key, term);
        Some(term)
    }

    fn loaded(&mut self, value: Value, dtype: DType, at: &Index, guard: Option<TermId>) -> TermId {
        if let Some(bits) = self.program.constant(value).and_then(uniform_bits) {
            return self.intern(Term::Constant(bits), dtype);
        }
        let (input, offset) = (position_or_push(&mut self.inputs, value), self.offset(at));
        let guard = guard.filter(|_| self.program.ty(value).element_count() != Some(1));
        self.intern(Term::Load { input, offset, guard }, dtype)
    }

    fn computed(
        &mut self,
        prim: &Prim,
        args: &[Value],
        dtype: DType,
        mut index: Index,
        guard: Option<TermId>,
    ) -> Option<TermId> {
        let x = args[0];
        let term = match prim {
            Prim::Broadcast => return self.broadcast(x, &index, guard),
            Prim::Iota(_) => Term::Position(index.pop()?.at),
            Prim::Reshape => {
                let to: Vec<_> = index.iter().map(|it| Some(it.size.fixed()? as usize)).collect();
                let groups = reshape_groups(self.program.ty(x).shape()?.dims()?, &to)?;
                let merged = groups.into_iter().map(|group| Coordinate {
                    at: self.offset(&index[group.clone()]),
                    size: index[group].iter().fold(1i64.into(), |size, it| &size * &it.size),
                });
                return self.element(x, merged.collect(), guard);
            }
            Prim::Transpose(order) => {
                let source = |axis| Some(index[order.iter().position(|&it| it == axis)?].clone());
                return self.element(
                    x,
                    (0..index.len()).map(source).collect::<Option<_>>()?,
                    guard,
                );
            }
            Prim::Slice { axis, stride } => {
                let start = self.shapes.element(args[1], 0)?;
                let at = index[*axis].at.times(&(*stride as i64).into()).shifted(&start);
                index[*axis] = Coordinate { at, size: self.shapes.dims(x)?.swap_remove(*axis) };
                return self.element(x, index, guard);
            }
            Prim::Gather(indexing) => {
                let at = self.offset(&[]).shifted(&self.shapes.element(args[1], 0)?);
                let size = self.shapes.dims(x)?.swap_remove(indexing.axis);
                index.insert(indexing.axis, Coordinate { at, size });
                return self.element(x, index, guard);
            }
            Prim::Pad { low, high } => {
                let (dims, mut inside) = (self.shapes.dims(x)?, guard);
                for axis in (0..dims.len()).filter(|&axis| low[axis] + high[axis] > 0) {
                    let at = index[axis].at.clone().shifted(&(-(low[axis] as i64)).into());
                    inside = self.within(&at, &dims[axis], inside);
                    index[axis] = Coordinate { at, size: dims[axis].clone() };
                }
                let element = self.element(x, index, inside)?;
                let filler = self.element(args[1], vec![], None)?;
                let zeroed = self.terms[filler].0 == Term::Constant(0)
                    && matches!(self.terms[element].0, Term::Load { guard, .. } if guard == inside);
                match inside {
                    Some(inside) if !zeroed => {
                        Term::Apply(Prim::Select, smallvec![inside, element, filler])
                    }
                    _ => return Some(element),
                }
            }
            Prim::Reduce { op, .. } if index == self.kept => {
                Term::Reduced(*op, self.root(x, &self.whole.clone())?)
            }
            Prim::ArgReduce { op, axis, .. } if index == self.kept => {
                let of = self.root(x, &self.whole.clone())?;
                Term::Winner(*op, of, self.whole[*axis].at.clone())
            }
            _ if prim.is_elementwise() => {
                let operands = args.iter().map(|&arg| self.broadcast(arg, &index, guard));
                Term::Apply(prim.clone(), operands.collect::<Option<_>>()?)
            }
            _ => return None,
        };
        Some(self.intern(term, dtype))
    }

    /// The element of `value` that broadcasts to `index`.
    fn broadcast(&mut self, value: Value, index: &Index, guard: Option<TermId>) -> Option<TermId> {
        let dims = self.program.ty(value).shape()?.dims()?;
        let own = |(dim, coordinate): (&Option<usize>, &Coordinate)| match dim {
            Some(1) => Coordinate { at: self.offset(&[]), size: 1i64.into() },
            _ => coordinate.clone(),
        };
        let index = dims.iter().zip(&index[index.len() - dims.len()..]).map(own).collect();
        self.element(value, index, guard)
    }

    /// `guard`, narrowed to where a position is in range unless it always is.
    fn within(&mut self, at: &Affine, size: &Size, guard: Option<TermId>) -> Option<TermId> {
        let reach = |(step, axis): (&Size, &Coordinate)| step * &(&axis.size - &1i64.into());
        let forward = at.steps.iter().all(|step| step.fixed() >= Some(0));
        let last =
            at.steps.iter().zip(&self.whole).map(reach).fold(at.start.clone(), |a, b| &a + &b);
        if forward && at.start.fixed() >= Some(0) && (size - &last).fixed() > Some(0) {
            return guard;
        }
        let inside = self.intern(Term::Inside(at.clone(), size.clone()), DType::Bool);
        let both = |guard| Term::Apply(Prim::Binary(Binary::And), smallvec![guard, inside]);
        Some(guard.map_or(inside, |guard| self.intern(both(guard), DType::Bool)))
    }

    /// The row-major offset of an index.
    fn offset(&self, index: &[Coordinate]) -> Affine {
        let zero = Affine::zero(self.whole.len().max(1));
        index.iter().fold(zero, |offset, it| offset.times(&it.size).plus(&it.at))
    }

    fn intern(&mut self, term: Term, dtype: DType) -> TermId {
        *self.interned.entry((term, dtype)).or_insert_with_key(|key| {
            self.terms.push(key.clone());
            self.terms.len() - 1
        })
    }
}

/// The rows of `x`, if a nest can filter it by this gather: along the last axis of a vector or of a
/// few of them.
pub fn filtered_rows(program: &Program, gather: &Prim, x: Value) -> Option<usize> {
    const MAX_ROWS: usize = 8;
    let (Prim::Gather(indexing), ty) = (gather, program.ty(x)) else { return None };
    matches!(ty.dtype()?, DType::F32 | DType::F64 | DType::I32 | DType::I64).then_some(())?;
    match (indexing.axis, ty.shape()?.dims()?) {
        (0, [_]) => Some(1),
        (1, &[Some(rows @ 1..=MAX_ROWS), _]) => Some(rows),
        _ => None,
    }
}

/// The bits that every element of a tensor has, if they are all alike and fit.
fn uniform_bits(tensor: &Tensor) -> Option<i64> {
    let mut elements = tensor.bytes().ok()?.chunks(tensor.dtype().size());
    let first = elements.next().filter(|first| first.len() <= 8)?;
    elements.all(|element| element == first).then(|| element_bits(first))
}

/// An element of at most eight bytes, in the low bits of an integer.
pub fn element_bits(bytes: &[u8]) -> i64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | i64::from(byte))
}
