//! Functions from functions: compiled, differentiated, mapped or exported. They compose freely.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use anabranch_ir::{Mode, Type};
use anabranch_tensor::{Result, bail};

use super::raw::{self, Compiled, Items, Pullback, Traced};
use super::tree::{Form, flatten, take};
use super::{Array, Tree};
use crate::session::{Report, lock};
use crate::{Model, Placement, RunOptions, SessionOptions};

/// How many combinations of dtypes and shapes a function stays compiled for.
const MAX_COMPILED: usize = 64;

/// A function that runs as native code. See [`jit`].
pub struct Jit<F, Y> {
    f: F,
    options: SessionOptions,
    compiled: Mutex<VecDeque<Arc<Specialized<Y>>>>,
}

struct Specialized<Y> {
    params: Vec<Type>,
    device: String,
    traced: Traced,
    /// Made by the first call from outside any trace.
    code: OnceLock<Compiled>,
    form: Form<Y>,
}

/// Compiles `f` when it is first called with each combination of dtypes and shapes, and inside
/// each [`with_device`](super::with_device).
///
/// What `f` reads from outside, other than a variable, is fixed then, for its derivatives too.
pub fn jit<X: Tree, Y: Tree, F: Fn(X) -> Result<Y>>(f: F) -> Jit<F, Y> {
    Jit { f, options: SessionOptions::default(), compiled: Mutex::default() }
}

impl<F, Y: Tree> Jit<F, Y> {
    /// The same function, compiled afresh as a session with these options would.
    #[must_use]
    pub fn with_options(self, options: SessionOptions) -> Self {
        Self { f: self.f, options, compiled: Mutex::default() }
    }

    /// Runs the function or, inside another that is being traced, becomes part of that one.
    #[track_caller]
    pub fn call<X: Tree>(&self, x: X) -> Result<Y>
    where
        F: Fn(X) -> Result<Y>,
    {
        self.call_with(x, &RunOptions::default())
    }

    /// Like [`call`](Self::call), with a timeout or an interrupt. Inside another function that is
    /// being traced, they do not apply.
    #[track_caller]
    pub fn call_with<X: Tree>(&self, x: X, limits: &RunOptions) -> Result<Y>
    where
        F: Fn(X) -> Result<Y>,
    {
        let args = flatten(&x)?;
        let params: Vec<_> = args.iter().map(|arg| arg.ty().clone()).collect();
        let device = raw::device();
        let fits = |known: &&Arc<Specialized<Y>>| known.params == params && known.device == device;
        let first = lock(&self.compiled).iter().find(fits).cloned();
        if let Some(first) = first.as_ref().filter(|_| !raw::is_tracing()) {
            return first.run(&args, &self.options, limits);
        }
        let mut form = Form::new();
        let mut body = |mut args: Items| form.flatten((self.f)(take(&x, &mut args)?)?);
        let traced = Traced::new(&args, &mut body)?;
        if let Some(first) = &first
            && first.traced.replaces(&traced, &mut body)?
        {
            return first.run(&args, &self.options, limits);
        }
        let new = Arc::new(Specialized { params, device, traced, code: OnceLock::new(), form });
        if first.is_none() && new.traced.is_lasting() {
            let mut all = lock(&self.compiled);
            all.truncate(MAX_COMPILED - 1);
            all.push_front(new.clone());
        }
        new.run(&args, &self.options, limits)
    }

    /// Each operation's device, and every transfer, in the calls so far.
    pub fn placement(&self) -> Placement {
        self.report(|report| report.placement())
    }

    /// What is off the fast path in the calls so far, as [`Call::explain`](crate::Call::explain) says.
    pub fn explain(&self) -> Vec<String> {
        self.report(|report| report.explain())
    }

    /// Where the calls so far spent their time, as [`Call::profile`](crate::Call::profile) says.
    pub fn profile(&self) -> String {
        self.report(|report| report.profile())
    }

    fn report<T>(&self, read: impl FnOnce(Report) -> T) -> T {
        read(Compiled::report(lock(&self.compiled).iter().filter_map(|known| known.code.get())))
    }
}

impl<Y: Tree> Specialized<Y> {
    #[track_caller]
    fn run(&self, args: &[raw::Item], options: &SessionOptions, limits: &RunOptions) -> Result<Y> {
        let mut results = if raw::is_tracing() {
            self.traced.call(args)?
        } else {
            self.code(options)?.call(args, limits)?
        };
        self.form.take(&mut results)
    }

    fn code(&self, options: &SessionOptions) -> Result<&Compiled> {
        if let Some(code) = self.code.get() {
            return Ok(code);
        }
        let code = Compiled::new(&self.traced, options.clone(), raw::Subnormals::Kept)?;
        Ok(self.code.get_or_init(|| code))
    }
}

impl<F, Y> fmt::Debug for Jit<F, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit").finish_non_exhaustive()
    }
}

/// The gradient of a function that gives a float scalar. Integers get zeros.
pub fn grad<X: Tree>(f: impl Fn(X) -> Result<Array>) -> impl Fn(X) -> Result<X> {
    let both = value_and_grad(f);
    move |x| Ok(both(x)?.1)
}

/// The value of `f` and its gradient, from one run.
pub fn value_and_grad<X: Tree>(f: impl Fn(X) -> Result<Array>) -> impl Fn(X) -> Result<(Array, X)> {
    move |x| {
        let mut results = raw::derive(Mode::Reverse, &flatten(&x)?, None, &mut |mut args| {
            Ok((flatten(&f(take(&x, &mut args)?)?)?, vec![]))
        })?;
        take(&(Array::from(0.0), x), &mut results)
    }
}

/// The result of `f` at `x`, and its derivative in the direction `tangent`.
#[track_caller]
pub fn jvp<X: Tree, Y: Tree>(f: impl Fn(X) -> Result<Y>, x: X, tangent: X) -> Result<(Y, Y)> {
    let mut form = Form::new();
    let mut results =
        raw::derive(Mode::Forward, &flatten(&x)?, Some(&flatten(&tangent)?), &mut |mut args| {
            Ok((form.flatten(f(take(&x, &mut args)?)?)?, vec![]))
        })?;
    Ok((form.take(&mut results)?, form.take(&mut results)?))
}

/// The result of `f` at `x`, and the map from a cotangent of that to one of `x`. Under [`jit`], in
/// the same branch or body, the map reverses that run of `f`. Elsewhere it computes `f` again,
/// without repeating its effects.
#[track_caller]
pub fn vjp<X: Tree, Y: Tree>(
    f: impl Fn(X) -> Result<Y>,
    x: X,
) -> Result<(Y, impl Fn(Y) -> Result<X>)> {
    let mut form = Form::new();
    let (mut results, pullback) =
        Pullback::new(&flatten(&x)?, &mut |mut args| form.flatten(f(take(&x, &mut args)?)?))?;
    Ok((form.take(&mut results)?, move |cotangent: Y| {
        take(&x, &mut pullback.call(&flatten(&cotangent)?)?)
    }))
}

/// The derivative of each element of the result by each of the argument, with the result's axes
/// first.
pub fn jacobian(f: impl Fn(Array) -> Result<Array>) -> impl Fn(Array) -> Result<Array> {
    move |x| {
        let (y, pullback) = vjp(&f, x.clone())?;
        if y.dtype()?.is_complex() && !x.dtype()?.is_complex() {
            bail!("a Jacobian by real numbers needs a real result; take its two parts separately");
        }
        let dims = |x: &Array| x.shape().map(|shape| shape.to_fixed());
        let (Some(outer), Some(inner)) = (dims(&y)?, dims(&x)?) else {
            bail!("a Jacobian needs sizes that do not depend on the data");
        };
        let signed =
            |parts: &[&[usize]]| Vec::from_iter(parts.concat().into_iter().map(|dim| dim as isize));
        let len = outer.iter().product();
        let basis = Array::eye(y.dtype()?, len).reshape(&signed(&[&[len], &outer]));
        Ok(vmap(pullback)(basis)?.reshape(&signed(&[&outer, &inner])))
    }
}

/// The second derivatives of a function that gives a float scalar.
pub fn hessian(f: impl Fn(Array) -> Result<Array>) -> impl Fn(Array) -> Result<Array> {
    jacobian(grad(f))
}

/// A function with a derivative of its own. `forward` gives the result and whatever `backward`
/// needs; `backward` takes that and the result's cotangent, and gives the argument's. It is an
/// error if the result depends on anything else that is being differentiated.
pub fn custom_vjp<X: Tree, Y: Tree, R>(
    forward: impl Fn(X) -> Result<(Y, R)>,
    backward: impl Fn(&R, Y) -> Result<X>,
) -> impl Fn(X) -> Result<Y> {
    move |x| {
        if raw::derivative_order() == 0 {
            return Ok(forward(x)?.0);
        }
        let inputs = raw::custom_inputs(&flatten(&x)?)?;
        let (y, saved) = forward(take(&x, &mut inputs.clone())?)?;
        let mut results = raw::custom_vjp(&flatten(&y)?, &inputs, false, &mut |mut cotangents| {
            flatten(&backward(&saved, take(&y, &mut cotangents)?)?)
        })?;
        take(&y, &mut results)
    }
}

/// `f` on each row of its argument. Each row takes only its own branches and its own number of
/// trips.
pub fn vmap<X: Tree, Y: Tree>(f: impl Fn(X) -> Result<Y>) -> impl Fn(X) -> Result<Y> {
    move |xs| {
        let mut form = Form::new();
        let mut results =
            raw::vmap(flatten(&xs)?, &mut |mut rows| form.flatten(f(take(&xs, &mut rows)?)?))?;
        form.take(&mut results)
    }
}

/// A model that computes `f` on arrays like `example`. Its inputs are named `input_0` and so on,
/// and its outputs `output_0` and so on.
#[track_caller]
pub fn export<X: Tree, Y: Tree>(f: impl Fn(X) -> Result<Y>, example: X) -> Result<Model> {
    let inputs = flatten(&example)?
        .into_iter()
        .enumerate()
        .map(|(i, x)| (format!("input_{i}"), x.ty().clone()));
    raw::export(&Vec::from_iter(inputs), &mut |mut args| {
        let results = flatten(&f(take(&example, &mut args)?)?)?;
        let names = (0..results.len()).map(|i| format!("output_{i}")).collect();
        Ok((results, names))
    })
}
