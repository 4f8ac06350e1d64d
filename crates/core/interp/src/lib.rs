//! The plain interpreter. It defines what a program means, folds the builder's constants, and
//! evaluates for native code whatever that does not compile.
//!
//! It shares no arithmetic with the back ends, which are tested against it.

mod cast;
mod complex;
mod elementwise;
mod eval;
mod lists;
mod movement;
mod products;
mod reductions;
mod run;
pub mod scalar;
pub mod schedule;
mod strided;

use anabranch_ir::{Builder, Datum, Env, Prim, Type};
use anabranch_tensor::{Complex32, Complex64, Element, Result, Tensor, bf16, ensure};

pub use eval::{eval, summarize, update};
pub use lists::{full_list, partial_shape, unwritten_dims};
pub use run::run;

/// A builder that folds constants.
pub fn builder() -> Builder {
    Builder::new(Some(fold))
}

fn fold(prim: &Prim, args: &[Tensor], result_types: &[Type]) -> Result<Vec<Tensor>> {
    let data = args.iter().cloned().map(Datum::from).collect();
    let results = eval(prim, data, result_types, &Env::default())?;
    let results = results.into_iter().map(Datum::into_tensor).collect::<Result<Vec<_>>>()?;
    let depends_on_mode =
        prim.info().reads_numbers && args.iter().chain(&results).any(has_subnormal);
    args.iter().for_each(Tensor::page_out);
    ensure!(!depends_on_mode, "only the run knows whether subnormals are flushed");
    // Weights that are converted or rearranged are usually packed next, and never read again.
    let are_weights = args.iter().any(Tensor::is_mapped);
    Ok(if are_weights { results.into_iter().map(Tensor::mapped).collect() } else { results })
}

fn has_subnormal(x: &Tensor) -> bool {
    fn any<T: Element>(x: &Tensor, test: impl Fn(&T) -> bool) -> bool {
        x.dtype() == T::DTYPE && x.data::<T>().is_ok_and(|all| all.iter().any(test))
    }
    // Float16's own are normal in float32, which is what its arithmetic is done in.
    any::<f32>(x, |it| it.is_subnormal())
        || any::<f64>(x, |it| it.is_subnormal())
        || any::<bf16>(x, |it| it.to_f32().is_subnormal())
        || any::<Complex32>(x, |it| it.re.is_subnormal() || it.im.is_subnormal())
        || any::<Complex64>(x, |it| it.re.is_subnormal() || it.im.is_subnormal())
}
