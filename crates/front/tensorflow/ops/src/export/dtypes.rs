//! The dtypes for which TensorFlow lacks an op, or a kernel on the CPU.

use anabranch_ir::{Binary, Combine, Compare, Prim, Unary};
use anabranch_tensor::{DType, Result, bail};

/// The dtype in which TensorFlow must compute `prim` on operands of `dtype`. Casting to it and back
/// is exact, since integers wrap.
pub fn computed_in(prim: &Prim, dtype: DType) -> Result<DType> {
    use DType::*;
    let is_unsigned = dtype.is_unsigned();
    let is_small = matches!(dtype, I8 | I16);
    Ok(match (prim, dtype) {
        (Prim::Unary(Unary::Neg) | Prim::Binary(Binary::Pow), _) if is_unsigned => I64,
        (Prim::MatMul { .. }, _) if is_unsigned || is_small => I64,
        (Prim::Binary(Binary::Rem), I8 | I16) => I32,
        (Prim::Binary(Binary::Rem), F16 | BF16) => F32,
        (Prim::Compare(Compare::Eq | Compare::Ne) | Prim::Scatter(_, Combine::Set), _) => dtype,
        (Prim::Compare(_) | Prim::Scatter(..), Bool) => I32,
        (Prim::Compare(_) | Prim::Scatter(..), String) => return lacking(prim, dtype),
        (Prim::Conv(_) | Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_), _)
            if !dtype.is_float() =>
        {
            return lacking(prim, dtype);
        }
        _ => dtype,
    })
}

fn lacking(prim: &Prim, dtype: DType) -> Result<DType> {
    bail!(Unimplemented, "cannot export {prim} on {dtype}: TensorFlow has no such op")
}
