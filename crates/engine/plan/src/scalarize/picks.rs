//! Slices, gathers and their updates on a small tensor. A computed index chooses among elements.

use anabranch_ir::{Binary, Combine, Compare, Indexing, Prim};
use anabranch_tensor::DType;

use super::{Scalars, Small};

/// What the four primitives that pick positions along one axis have in common.
#[derive(Clone, Copy)]
pub struct Picking {
    pub indexing: Indexing,
    /// A slice's.
    pub stride: Option<isize>,
    pub update: Option<Combine>,
}

/// The values that an index can have, each with the bool that says so unless it is certain.
type Options<E> = Vec<(usize, Option<E>)>;

impl Picking {
    pub fn of(prim: &Prim) -> Option<Self> {
        let along = |axis| Indexing { axis, ..Indexing::default() };
        let (indexing, stride, update) = match *prim {
            Prim::Slice { axis, stride } => (along(axis), Some(stride), None),
            Prim::UpdateSlice { axis, stride, combine } => {
                (along(axis), Some(stride), Some(combine))
            }
            Prim::Gather(indexing) => (indexing, None, None),
            Prim::Scatter(indexing, combine) => (indexing, None, Some(combine)),
            _ => return None,
        };
        Some(Self { indexing, stride, update })
    }

    /// For each of the `count` elements that `picks` positions pick: its row, the number of its
    /// position, and its column. The tensor has `rows` before the axis and `columns` after it.
    pub fn places(
        [rows, columns]: [usize; 2],
        picks: usize,
        count: usize,
    ) -> impl Iterator<Item = [usize; 3]> {
        (0..count).map(move |at| {
            let per_row = count / (rows * columns);
            let row = at / (per_row * columns);
            let batch = row / (rows / (picks / per_row));
            [row, batch * per_row + at / columns % per_row, at % columns]
        })
    }

    pub(super) fn unroll<S: Scalars>(
        self,
        s: &mut S,
        args: Vec<Small<S::Element>>,
        dims: &[usize],
    ) -> Option<Vec<S::Element>> {
        let Self { indexing: Indexing { axis, lenient, .. }, stride, update } = self;
        let (x, indices, part) = match (update, stride) {
            (None, _) => (&args[0], &args[1], None),
            (Some(_), Some(_)) => (&args[0], &args[2], Some(&args[1])),
            (Some(_), None) => (&args[0], &args[1], Some(&args[2])),
        };
        let part_dims = part.map_or(dims, |part| &part.dims);
        let (size, count) = (x.dims[axis], part_dims.iter().product());
        (count > 0 && !x.elements.is_empty()).then_some(())?;
        let (len, stride) = stride.map_or((1, 0), |stride| (part_dims[axis], stride));
        let span = (len as isize - 1).checked_mul(stride).filter(|it| it.unsigned_abs() < size)?;
        let valid = [(-span).max(0), size as isize - 1 - span.max(0)].map(|end| end as i64);
        let options = options(s, indices, valid, lenient)?;

        let around = [&x.dims[..axis], &x.dims[axis + 1..]].map(|dims| dims.iter().product());
        // For each element of the part, where in `x` it may be.
        let places = Self::places(around, options.len() * len, count).map(|[row, pick, column]| {
            options[pick / len].iter().map(move |(start, condition)| {
                let at = start.wrapping_add_signed((pick % len) as isize * stride);
                ((row * size + at) * around[1] + column, condition.clone())
            })
        });
        let mut elements = x.elements.clone();
        let (Some(combine), Some(part)) = (update, part) else {
            let mut result = vec![];
            for places in places {
                let mut chosen = if lenient { Some(s.constant(x.dtype, 0)?) } else { None };
                for (at, condition) in places {
                    chosen = Some(match condition.zip(chosen) {
                        Some((it, other)) => {
                            s.choose(x.dtype, [it, elements[at].clone(), other])?
                        }
                        None => elements[at].clone(),
                    });
                }
                result.push(chosen?);
            }
            return Some(result);
        };
        for (places, new) in places.zip(&part.elements) {
            for (at, condition) in places {
                let old = elements[at].clone();
                let next = match combine.binary() {
                    Some(op) => s.apply(&Prim::Binary(op), x.dtype, &[old.clone(), new.clone()])?,
                    None => new.clone(),
                };
                elements[at] = match condition {
                    Some(condition) => s.choose(x.dtype, [condition, next, old])?,
                    None => next,
                };
            }
        }
        Some(elements)
    }
}

/// The options for each index. One that is not from `least` to `most` fails, unless it is lenient.
fn options<S: Scalars>(
    s: &mut S,
    indices: &Small<S::Element>,
    [least, most]: [i64; 2],
    lenient: bool,
) -> Option<Vec<Options<S::Element>>> {
    if let Some(constant) = &indices.constant {
        let known = |index: i64| {
            let is_valid = (least..=most).contains(&index);
            if !is_valid && !lenient {
                let always = s.constant(DType::Bool, 1)?;
                s.fail_if(&always);
            }
            let only = (index.clamp(least, most) as usize, None);
            Some(Vec::from_iter((is_valid || !lenient).then_some(only)))
        };
        return constant.to_i64s().ok()?.into_iter().map(known).collect();
    }
    let is_valid = indices.bounds.is_some_and(|[low, high]| least <= low && high <= most);
    let computed = |index: &S::Element| {
        let test = |s: &mut S, op: Compare, n: i64| {
            let operands = [index.clone(), s.constant(indices.dtype, n)?];
            s.apply(&Prim::Compare(op), indices.dtype, &operands)
        };
        if !is_valid && !lenient {
            let sides = [test(s, Compare::Lt, least)?, test(s, Compare::Gt, most)?];
            let outside = s.apply(&Prim::Binary(Binary::Or), DType::Bool, &sides)?;
            s.fail_if(&outside);
        }
        (least..=most).map(|n| Some((n as usize, Some(test(s, Compare::Eq, n)?)))).collect()
    };
    indices.elements.iter().map(computed).collect()
}
