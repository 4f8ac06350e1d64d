//! Reading and updating the rows of a dense tensor that indices pick.

use anabranch_ir::{Combine, Indexing};
use anabranch_kernels::{Axes, Indices};
use anabranch_tensor::DType;

/// Combines the bytes of one row into another.
pub type RowUpdate = fn(to: &mut [u8], from: &[u8]);

/// How to combine rows of `dtype`, if native code knows.
pub fn row_update(dtype: DType, combine: Combine) -> Option<RowUpdate> {
    fn add<T: bytemuck::Pod>(to: &mut [u8], from: &[u8], plus: impl Fn(T, T) -> T) {
        let pairs = bytemuck::cast_slice_mut(to).iter_mut().zip(bytemuck::cast_slice(from));
        pairs.for_each(|(to, &from)| *to = plus(*to, from));
    }
    Some(match (combine, dtype) {
        (Combine::Set, _) => |to, from| to.copy_from_slice(from),
        (Combine::Add, DType::F32) => |to, from| add(to, from, |x: f32, y| x + y),
        (Combine::Add, DType::F64) => |to, from| add(to, from, |x: f64, y| x + y),
        (Combine::Add, DType::I32) => |to, from| add(to, from, i32::wrapping_add),
        (Combine::Add, DType::I64) => |to, from| add(to, from, i64::wrapping_add),
        _ => return None,
    })
}

/// `dims` as what comes before `axis`, the axis, and what comes after.
#[inline]
pub fn around(dims: &[usize], axis: usize) -> Axes {
    Axes::new(dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product())
}

/// Calls `visit` with each row of the gathered tensor, in order, and the row of the source that it
/// stands for, if that exists. Gives false at the first index that is an error.
pub fn for_each_pick(
    dims: &[usize],
    indices: Indices,
    indexing: Indexing,
    mut visit: impl FnMut(usize, Option<usize>),
) -> bool {
    let Axes { outer, len, .. } = around(dims, indexing.axis);
    let batches: usize = dims[..indexing.batch_dims].iter().product();
    let (count, index): (usize, &dyn Fn(usize) -> i64) = match indices {
        Indices::I32(all) => (all.len(), &|i| all[i].into()),
        Indices::I64(all) => (all.len(), &|i| all[i]),
    };
    let position = |i: usize| usize::try_from(index(i)).ok().filter(|&position| position < len);
    if !indexing.lenient && !(0..count).all(|i| position(i).is_some()) {
        return false;
    }
    for slab in 0..outer {
        let picks = count / batches;
        let first = slab / (outer / batches) * picks;
        (0..picks)
            .for_each(|i| visit(slab * picks + i, position(first + i).map(|p| slab * len + p)));
    }
    true
}
