//! Reading and updating the rows of a dense tensor that indices pick.

use std::iter::repeat_n;
use std::ops::Range;

use anabranch_ir::{Combine, Indexing};
use anabranch_kernels::{Axes, Indices};
use anabranch_tensor::{DType, bf16, f16};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

const SHORT_ROW: usize = 4;

/// The rows that a gather reads or a scatter writes.
#[derive(Clone, Copy)]
pub struct Picks<'a> {
    pub dims: &'a [usize],
    pub indices: Indices<'a>,
    pub indexing: Indexing,
}

/// Code for the elements of one dtype, given as bytes.
#[derive(Clone, Copy)]
pub struct Update {
    /// Combines one run into another.
    pub run: fn(to: &mut [u8], from: &[u8]),
    /// Combines rows into those that are picked, where they exist.
    pub scatter: fn(to: &mut [u8], from: &[u8], Picks),
}

macro_rules! update {
    ($T:ty, $op:expr) => {
        Update {
            run: |to, from| combine::<$T>(cast_slice_mut(to), cast_slice(from), $op),
            scatter: |to, from, picks| {
                picks.scatter::<$T>(cast_slice_mut(to), cast_slice(from), $op)
            },
        }
    };
}

/// Evaluates `$work` with `$T` as plain bytes of the size of a dtype.
macro_rules! by_size {
    ($dtype:expr, $T:ident => $work:expr) => {
        by_size!($dtype, $T => $work; 1 2 4 8)
    };
    ($dtype:expr, $T:ident => $work:expr; $($size:literal)*) => {
        match $dtype.size() {
            $($size => { type $T = [u8; $size]; $work })*
            _ => { type $T = [u8; 16]; $work }
        }
    };
}

/// Evaluates `$work` with `$slice` as the indices, in their own type.
macro_rules! by_index {
    ($indices:expr, $slice:ident => $work:expr) => {
        match $indices {
            Indices::I32($slice) => $work,
            Indices::I64($slice) => $work,
        }
    };
}

impl Update {
    /// How to combine elements of `dtype`, if native code knows.
    pub fn of(dtype: DType, combine: Combine) -> Option<Self> {
        macro_rules! numbers {
            ($T:ty, $add:expr, $mul:expr) => {
                match combine {
                    Combine::Add => update!($T, $add),
                    Combine::Mul => update!($T, $mul),
                    Combine::Max => update!($T, |x, y| if y > x || is_nan(y) { y } else { x }),
                    _ => update!($T, |x, y| if y < x || is_nan(y) { y } else { x }),
                }
            };
            ($T:ty) => {
                numbers!($T, <$T>::wrapping_add, <$T>::wrapping_mul)
            };
        }
        Some(match dtype {
            _ if combine == Combine::Set => by_size!(dtype, T => update!(T, |_, new| new)),
            DType::F32 => numbers!(f32, |x, y| x + y, |x, y| x * y),
            DType::F64 => numbers!(f64, |x, y| x + y, |x, y| x * y),
            DType::F16 => numbers!(f16, |x, y| x + y, |x, y| x * y),
            DType::BF16 => numbers!(bf16, |x, y| x + y, |x, y| x * y),
            DType::I8 => numbers!(i8),
            DType::U8 => numbers!(u8),
            DType::I16 => numbers!(i16),
            DType::U16 => numbers!(u16),
            DType::I32 => numbers!(i32),
            DType::U32 => numbers!(u32),
            DType::I64 => numbers!(i64),
            DType::U64 => numbers!(u64),
            _ => return None,
        })
    }
}

fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

#[inline(always)]
fn combine<T: Pod>(to: &mut [T], from: &[T], op: impl Fn(T, T) -> T) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = op(*to, from));
}

/// `dims` as what comes before `axis`, the axis, and what comes after.
#[inline]
pub fn around(dims: &[usize], axis: usize) -> Axes {
    Axes::new(dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product())
}

pub fn all_below(indices: Indices, len: usize) -> bool {
    fn all<I: Copy + Into<i64>>(indices: &[I], len: usize) -> bool {
        indices.iter().fold(true, |all, &index| all & ((index.into() as u64) < len as u64))
    }
    match indices {
        Indices::I32(indices) => all(indices, len),
        Indices::I64(indices) => all(indices, len),
    }
}

impl Picks<'_> {
    /// A row that does not exist is zeros.
    pub fn gather(self, dtype: DType, from: &[u8], to: &mut [u8]) {
        by_size!(dtype, T => self.gather_rows::<T>(cast_slice(from), cast_slice_mut(to)));
    }

    fn gather_rows<T: Pod>(self, from: &[T], to: &mut [T]) {
        match around(self.dims, self.indexing.axis).inner {
            1 => {
                by_index!(self.indices, indices => for (slab, picked, indices) in self.slabs(indices) {
                    let from = &from[slab];
                    for (to, &index) in to[picked].iter_mut().zip(indices) {
                        *to = from.get(index as usize).copied().unwrap_or(T::zeroed());
                    }
                })
            }
            row => self.each(|picked, source| match source {
                Some(at) => to[picked * row..][..row].copy_from_slice(&from[at * row..][..row]),
                None => to[picked * row..][..row].fill(T::zeroed()),
            }),
        }
    }

    fn scatter<T: Pod>(self, to: &mut [T], from: &[T], op: impl Fn(T, T) -> T) {
        match around(self.dims, self.indexing.axis).inner {
            1 => {
                by_index!(self.indices, indices => for (slab, picked, indices) in self.slabs(indices) {
                    let to = &mut to[slab];
                    for (&from, &index) in from[picked].iter().zip(indices) {
                        if let Some(to) = to.get_mut(index as usize) {
                            *to = op(*to, from);
                        }
                    }
                })
            }
            // So short a row is done before a vector loop would have started.
            row @ 2..=SHORT_ROW => self.each(|picked, target| {
                let Some(at) = target else { return };
                let (to, from) = (&mut to[at * row..][..row], &from[picked * row..][..row]);
                for k in 0..SHORT_ROW {
                    if k < row {
                        to[k] = op(to[k], from[k]);
                    }
                }
            }),
            row => self.each(|picked, target| {
                let rows =
                    target.map(|at| (&mut to[at * row..][..row], &from[picked * row..][..row]));
                rows.into_iter().for_each(|(to, from)| combine(to, from, &op));
            }),
        }
    }

    /// Calls `visit` with each row of the gathered tensor, in order, and the row of the source that
    /// it stands for, if that exists.
    #[inline(always)]
    fn each(self, mut visit: impl FnMut(usize, Option<usize>)) {
        by_index!(self.indices, indices => for (slab, picked, indices) in self.slabs(indices) {
            for (picked, &index) in picked.zip(indices) {
                let position = Some(index as usize).filter(|&position| position < slab.len());
                visit(picked, position.map(|position| slab.start + position));
            }
        });
    }

    /// For each position before the axis: its rows in the source, those in the gathered tensor, and
    /// the indices that pick them.
    #[inline(always)]
    fn slabs<I>(self, indices: &[I]) -> impl Iterator<Item = (Range<usize>, Range<usize>, &[I])> {
        let Axes { outer, len, .. } = around(self.dims, self.indexing.axis);
        let batches = self.dims[..self.indexing.batch_dims].iter().product::<usize>().max(1);
        let (picks, repeats) = (indices.len() / batches, outer / batches);
        let lists = indices.chunks_exact(picks.max(1)).flat_map(move |it| repeat_n(it, repeats));
        (0..outer).zip(lists).map(move |(slab, list)| {
            (slab * len..(slab + 1) * len, slab * picks..(slab + 1) * picks, list)
        })
    }
}
