//! Reading and updating the rows of a dense tensor that indices pick.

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
            1 => self.each(|picked, source| to[picked] = source.map_or(T::zeroed(), |at| from[at])),
            row => self.each(|picked, source| match source {
                Some(at) => to[picked * row..][..row].copy_from_slice(&from[at * row..][..row]),
                None => to[picked * row..][..row].fill(T::zeroed()),
            }),
        }
    }

    fn scatter<T: Pod>(self, to: &mut [T], from: &[T], op: impl Fn(T, T) -> T) {
        match around(self.dims, self.indexing.axis).inner {
            1 => self.each(|picked, target| {
                target.into_iter().for_each(|at| to[at] = op(to[at], from[picked]))
            }),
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
    fn each(self, visit: impl FnMut(usize, Option<usize>)) {
        match self.indices {
            Indices::I32(indices) => self.each_of(indices, visit),
            Indices::I64(indices) => self.each_of(indices, visit),
        }
    }

    #[inline(always)]
    fn each_of<I: Copy + Into<i64>>(
        self,
        indices: &[I],
        mut visit: impl FnMut(usize, Option<usize>),
    ) {
        let Axes { outer, len, .. } = around(self.dims, self.indexing.axis);
        let batches: usize = self.dims[..self.indexing.batch_dims].iter().product();
        for slab in 0..outer {
            let picks = indices.len() / batches;
            for (i, &index) in
                indices[slab / (outer / batches) * picks..][..picks].iter().enumerate()
            {
                let position = Some(index.into() as usize).filter(|&position| position < len);
                visit(slab * picks + i, position.map(|position| slab * len + position));
            }
        }
    }
}
