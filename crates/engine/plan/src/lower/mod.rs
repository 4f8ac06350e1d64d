//! Rewrites a program in the few dtypes that kernels compute in.
//!
//! ```text
//! %y: float16[n] = exp(%x)        %y = cast<float16>(exp(cast<float32>(%x)))
//! %w: complex64[n] = mul(%z, %z)  %w = complex(sub(mul(%a, %a), mul(%b, %b)), ...)
//!                                      with %a = real(%z) and %b = imag(%z)
//! ```
//!
//! Every result is still rounded to its own dtype. Fusion then keeps the conversions in registers.
//! The new program has dead code and invariants in its loops, so it is to be optimised again.

mod convolution;
mod widen;

use anabranch_ir::{Program, rebuild};
use anabranch_library::complex;
use anabranch_tensor::Result;

/// The new program, unless there is nothing to rewrite. A back end's scalar code takes any integer
/// dtype, and tensors of at most `small` elements. In the result no larger integer division can
/// fail, since a check comes before each.
pub fn lower(program: &Program, small: usize) -> Result<Option<Program>> {
    let split = complex::split(program)?;
    let (program, mut widen) = (split.as_ref().unwrap_or(program), widen::Widen { small });
    if program.walk().any(|inst| widen.has_work(program, inst)) {
        return rebuild(program, anabranch_interp::builder(), &mut widen).map(Some);
    }
    Ok(split)
}
