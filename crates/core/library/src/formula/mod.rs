//! Composite ops written as ordinary expressions: `dy * (1 - y * y)`.
//!
//! A [`Term`] is a value together with the [`Site`] at which it is being built, and each operation
//! on it adds instructions at once. The first error stays with the site and empties every later
//! term, so only questions, such as a rank, need a `?`. One that cannot be answered until run time
//! gives a premature error.

mod arithmetic;
mod layout;
mod regions;
mod shapes;

use std::cell::{OnceCell, RefCell};

use anabranch_ir::{Builder, Prim, Type, Value, Values};
use anabranch_tensor::{DType, Error, Result, Tensor, err};

pub use arithmetic::Operand;

/// A builder that is lent to terms, and the first error that they met.
pub struct Formula<'a> {
    builder: RefCell<&'a mut Builder>,
    error: OnceCell<Error>,
}

impl<'a> Formula<'a> {
    pub fn new(builder: &'a mut Builder) -> Self {
        Self { builder: RefCell::new(builder), error: OnceCell::new() }
    }

    pub fn site(&'a self) -> Site<'a> {
        Site(self)
    }
}

/// The values of the terms that `f` makes of `args`.
pub fn build(
    builder: &mut Builder,
    args: &[Value],
    f: impl for<'a> FnOnce(Site<'a>, &[Term<'a>]) -> Result<Vec<Term<'a>>>,
) -> Result<Values> {
    let formula = Formula::new(builder);
    let site = formula.site();
    values(&site.settle(f(site, &site.terms(args)))?)
}

/// Where terms are being built.
#[derive(Clone, Copy)]
pub struct Site<'a>(&'a Formula<'a>);

#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub site: Site<'a>,
    /// `None` once the site has failed.
    value: Option<Value>,
}

pub fn values(terms: &[Term]) -> Result<Values> {
    terms.iter().map(|term| term.value()).collect()
}

impl<'a> Site<'a> {
    /// Runs `f` on the builder, unless the site has failed. `f` must not use terms.
    pub fn with<T>(self, f: impl FnOnce(&mut Builder) -> Result<T>) -> Result<T> {
        self.settle(Ok(()))?;
        f(&mut self.0.builder.borrow_mut())
    }

    /// The site's first error, if it has one, and otherwise `result`.
    pub fn settle<T>(self, result: Result<T>) -> Result<T> {
        self.0.error.get().map_or(result, |error| Err(error.clone()))
    }

    /// The term that `f` makes, or an empty one if it fails.
    pub fn attempt(self, f: impl FnOnce() -> Result<Term<'a>>) -> Term<'a> {
        f().unwrap_or_else(|error| self.fail(error))
    }

    fn fail(self, error: Error) -> Term<'a> {
        self.0.error.get_or_init(|| error);
        Term { site: self, value: None }
    }

    pub fn build(self, f: impl FnOnce(&mut Builder) -> Result<Value>) -> Term<'a> {
        self.with(f).map_or_else(|error| self.fail(error), |value| self.term(value))
    }

    pub fn term(self, value: Value) -> Term<'a> {
        Term { site: self, value: Some(value) }
    }

    pub fn terms(self, values: &[Value]) -> Vec<Term<'a>> {
        values.iter().map(|&value| self.term(value)).collect()
    }

    pub fn prim(self, prim: Prim, args: &[Term<'a>]) -> Term<'a> {
        let args = values(args);
        self.build(|b| b.prim(prim, &args?))
    }

    pub fn constant(self, tensor: Tensor) -> Term<'a> {
        self.build(|b| Ok(b.constant(tensor)))
    }

    /// An int64 scalar.
    pub fn int(self, n: i64) -> Term<'a> {
        self.constant(Tensor::scalar(n))
    }

    /// An int64 scalar.
    pub fn size(self, n: usize) -> Term<'a> {
        self.int(n as i64)
    }

    pub fn flag(self, flag: bool) -> Term<'a> {
        self.constant(Tensor::scalar(flag))
    }

    pub fn number(self, dtype: DType, n: f64) -> Term<'a> {
        self.build(|b| b.number(dtype, n))
    }

    /// The scalar zero, `false` or empty string.
    pub fn zero(self, dtype: DType) -> Term<'a> {
        self.attempt(|| Ok(self.constant(Tensor::zeros(dtype, &[])?)))
    }
}

impl<'a> Term<'a> {
    pub fn value(self) -> Result<Value> {
        self.site.settle(self.value.ok_or_else(|| err!(Internal, "a term is empty")))
    }

    fn ask<T>(self, question: impl FnOnce(&mut Builder, Value) -> Result<T>) -> Result<T> {
        let value = self.value()?;
        self.site.with(|b| question(b, value))
    }

    pub fn ty(self) -> Type {
        self.value.map_or(Type::Never, |value| self.site.0.builder.borrow().ty(value).clone())
    }

    /// The dtype. If this is no tensor the site fails, and the answer means nothing.
    pub fn dtype(self) -> DType {
        self.ask(|b, x| b.dtype(x)).unwrap_or_else(|error| {
            self.site.fail(error);
            DType::F32
        })
    }

    pub fn as_constant(self) -> Option<Tensor> {
        self.site.0.builder.borrow().as_constant(self.value?).cloned()
    }

    /// The only element of an integer constant.
    pub fn as_int(self) -> Option<i64> {
        self.site.0.builder.borrow().values().constant_int(self.value?)
    }

    /// The value of a constant bool scalar.
    pub fn as_flag(self) -> Option<bool> {
        self.as_constant().filter(|tensor| tensor.rank() == 0)?.item().ok()
    }

    pub fn known_tensor(self) -> Result<Tensor> {
        self.ask(|b, x| b.known_tensor(x))
    }

    pub fn known_int(self) -> Result<i64> {
        self.ask(|b, x| b.known_int(x))
    }

    pub fn known_ints(self) -> Result<Vec<i64>> {
        self.ask(|b, x| b.known_ints(x))
    }

    /// Whether the two are one value.
    pub fn is(self, other: Self) -> bool {
        self.value == other.value
    }

    /// The primitive that computes this, and its operands.
    pub fn producer(self) -> Option<(Prim, Vec<Self>)> {
        let b = self.site.0.builder.borrow();
        b.producer(self.value?).map(|(prim, args)| (prim.clone(), self.site.terms(args)))
    }

    /// Fails with `message`, followed by `data`, unless every element of this is true.
    pub fn require(self, message: &str, data: &[Self]) -> Result<()> {
        let holds = self.all();
        let (known, condition, data) = (holds.as_flag(), holds.value()?, values(data)?);
        match known {
            Some(true) => Ok(()),
            Some(false) => Err(err!("{message}")),
            None => self.site.with(|b| b.require(condition, err!("{message}"), &data)),
        }
    }

    pub fn stop_gradient(self) -> Self {
        self.site.prim(Prim::StopGradient, &[self])
    }
}
