//! Branches, loops and checks, with JAX's names and order of arguments.
//!
//! Under [`jit`](super::jit) each function given here is traced, possibly more than once, instead of
//! being run. It may use any value from outside, but its own leave it only by being returned.

use anabranch_tensor::Result;

use super::array::index;
use super::raw::{self, Scan};
use super::tree::{Form, flatten, take};
use super::{Array, Operand, Tree};

/// The result of `if_true` or of `if_false`, as a bool scalar decides. The other does nothing.
#[track_caller]
pub fn cond<T: Tree>(
    condition: &Array,
    if_true: impl Fn() -> Result<T>,
    if_false: impl Fn() -> Result<T>,
) -> Result<T> {
    switch(condition, &[&if_false, &if_true])
}

/// The result of the branch at `index`, which is clamped to those that exist.
#[track_caller]
pub fn switch<T: Tree>(index: &Array, branches: &[&dyn Fn() -> Result<T>]) -> Result<T> {
    let mut form = Form::new();
    let mut results =
        raw::switch(index.leaf()?, branches.len(), &mut |i| form.flatten(branches[i]()?), &mut Ok)?;
    form.take(&mut results)
}

/// Applies `body` to the state for as long as `cond` holds of it. Sizes in the state may change
/// from trip to trip; dtypes and ranks may not.
#[track_caller]
pub fn while_loop<T: Tree>(
    cond: impl Fn(&T) -> Result<Array>,
    body: impl Fn(T) -> Result<T>,
    init: T,
) -> Result<T> {
    repeat(&cond, &body, &init, None)
}

/// A [`while_loop`] whose gradient holds at most `checkpoints` states, and recomputes the rest.
#[track_caller]
pub fn while_loop_checkpointed<T: Tree>(
    cond: impl Fn(&T) -> Result<Array>,
    body: impl Fn(T) -> Result<T>,
    init: T,
    checkpoints: usize,
) -> Result<T> {
    repeat(&cond, &body, &init, Some(checkpoints))
}

#[track_caller]
fn repeat<T: Tree>(
    cond: &dyn Fn(&T) -> Result<Array>,
    body: &dyn Fn(T) -> Result<T>,
    init: &T,
    checkpoints: Option<usize>,
) -> Result<T> {
    let mut results = raw::while_loop(
        &mut |mut state| flatten(&cond(&take(init, &mut state)?)?),
        &mut |mut state| flatten(&body(take(init, &mut state)?)?),
        flatten(init)?,
        checkpoints,
    )?;
    take(init, &mut results)
}

/// Applies `body` to each number from `lower` up to `upper`, and to the state.
#[track_caller]
pub fn fori_loop<T: Tree>(
    lower: impl Operand,
    upper: impl Operand,
    body: impl Fn(Array, T) -> Result<T>,
    init: T,
) -> Result<T> {
    let upper = index(upper);
    let start = (lower.beside(&upper), init);
    Ok(while_loop(|(i, _)| Ok(i.lt(&upper)), |(i, state)| Ok((&i + 1, body(i, state)?)), start)?.1)
}

/// Applies `f` to the state and to each row of `xs`. Gives the last state, and the other results
/// of `f` as rows.
#[track_caller]
pub fn scan<C: Tree, X: Tree, Y: Tree>(
    f: impl Fn(C, X) -> Result<(C, Y)>,
    init: C,
    xs: X,
) -> Result<(C, Y)> {
    let (mut form, rows) =
        (Form::new(), Scan { inits: flatten(&init)?, xs: flatten(&xs)?, ..Scan::default() });
    let mut results = raw::scan(rows, &mut |mut args| {
        form.flatten(f(take(&init, &mut args)?, take(&xs, &mut args)?)?)
    })?;
    form.take(&mut results)
}

/// Applies `f` to each row of `xs`, and gives the results as rows.
#[track_caller]
pub fn map<X: Tree, Y: Tree>(f: impl Fn(X) -> Result<Y>, xs: X) -> Result<Y> {
    Ok(scan(|(), x| Ok(((), f(x)?)), (), xs)?.1)
}

/// Fails with `message` unless every element of `condition` is true. Only then is `data` computed,
/// to be shown after the message.
#[track_caller]
pub fn check<T: Tree>(condition: &Array, message: &str, data: impl Fn() -> T) -> Result<()> {
    raw::check(condition.leaf()?, message, &mut || flatten(&data()))
}

/// Places the operations of `f`, and the variables that it makes, on a device such as `/cpu:1` or
/// `/gpu:0`. What the name leaves open comes from the enclosing call of this function.
pub fn with_device<T>(name: &str, f: impl FnOnce() -> T) -> T {
    /// Restores the outer device however `f` ends.
    struct Outer(String);
    impl Drop for Outer {
        fn drop(&mut self) {
            raw::set_device(std::mem::take(&mut self.0));
        }
    }
    let _outer = Outer(raw::enter_device(name));
    f()
}
