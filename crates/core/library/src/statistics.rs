//! Reductions that take more than one primitive.

use anabranch_tensor::DType;

use crate::formula::Term;

pub fn mean<'a>(x: Term<'a>, axes: &[usize]) -> Term<'a> {
    let count = x.site.product(&axes.iter().map(|&axis| x.dim(axis)).collect::<Vec<_>>());
    let (wide, count) = match x.dtype() {
        dtype if dtype.is_signed() => (x.cast(DType::I64), count.max(1)),
        dtype if dtype.is_unsigned() => (x.cast(DType::U64), count.max(1)),
        _ => (x.widened(), count),
    };
    (wide.sum(axes) / count.cast(wide.dtype())).cast(x.dtype())
}
