//! Translations written as ordinary expressions: `binary("TanhGrad", |y, dy| dy * (1 - y * y))`.
//!
//! A [`Term`] is a value together with the [`Site`] at which it is being built, and each operation
//! on it adds instructions at once. The first error stays with the site and empties every later
//! term, so only questions, such as a rank, need a `?`. A question that cannot be answered yet
//! defers the node, as it does on a [`Context`].

mod arithmetic;
mod layout;
mod regions;
mod shapes;

use std::cell::{OnceCell, RefCell};

use anabranch_graph::{Attr, FromAttr, Node};
use anabranch_ir::{Builder, Prim, Type, Value, Values};
use anabranch_tensor::{DType, Error, Result, Shape, Tensor, err};

pub(crate) use arithmetic::Operand;

use crate::registry::{Op, formula};
use crate::{Context, Kernel, Pullback, Resources, apply};

#[derive(Clone, Copy)]
pub(crate) enum Formula {
    Unary(for<'a> fn(Term<'a>) -> Term<'a>),
    Binary(for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>),
    Single(for<'a> fn(Site<'a>) -> Result<Term<'a>>),
    Several(for<'a> fn(Site<'a>) -> Result<Vec<Term<'a>>>),
}

/// An op of one input and one output, without attrs.
pub(crate) const fn unary(name: &'static str, f: for<'a> fn(Term<'a>) -> Term<'a>) -> Op {
    formula(name, Formula::Unary(f))
}

/// An op of two inputs and one output, without attrs.
pub(crate) const fn binary(
    name: &'static str,
    f: for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>,
) -> Op {
    formula(name, Formula::Binary(f))
}

/// An op with one output.
pub(crate) const fn single(name: &'static str, f: for<'a> fn(Site<'a>) -> Result<Term<'a>>) -> Op {
    formula(name, Formula::Single(f))
}

/// An op with any number of outputs.
pub(crate) const fn several(
    name: &'static str,
    f: for<'a> fn(Site<'a>) -> Result<Vec<Term<'a>>>,
) -> Op {
    formula(name, Formula::Several(f))
}

impl Formula {
    pub(crate) fn translate(self, cx: &mut Context) -> Result<Values> {
        let state = State { cx: RefCell::new(cx.reborrow()), error: OnceCell::new() };
        let site = Site(&state);
        let terms = match self {
            Self::Unary(f) => Ok(vec![f(site.input(0))]),
            Self::Binary(f) => Ok(vec![f(site.input(0), site.input(1))]),
            Self::Single(f) => f(site).map(|term| vec![term]),
            Self::Several(f) => f(site),
        };
        let outputs = site.settle(terms).and_then(|terms| values(&terms));
        let (wanted, promised) = (state.cx.borrow().wanted, state.cx.borrow().promised.clone());
        (cx.wanted, cx.promised) = (wanted, promised);
        outputs
    }
}

/// A kernel's derivative as a formula. The site's inputs are the kernel's; the slices are its
/// outputs and their cotangents, with zeros for those not given.
pub(crate) type Rule =
    for<'a> fn(Site<'a>, &[Term<'a>], &[Term<'a>]) -> Result<Vec<Option<Term<'a>>>>;

impl Pullback<'_> {
    pub(crate) fn by(self, builder: &mut Builder, rule: Rule) -> Result<Vec<Option<Value>>> {
        let resources = Resources::default();
        let cx = Context::new(builder, self.node, self.inputs, &resources, "");
        let state = State { cx: RefCell::new(cx), error: OnceCell::new() };
        let site = Site(&state);
        let outputs = site.terms(self.outputs);
        let given = |(dy, y): (&Option<Value>, &Value)| {
            dy.map_or_else(|| site.term(*y).zeros_like(), |dy| site.term(dy))
        };
        let cotangents: Vec<_> = self.cotangents.iter().zip(self.outputs).map(given).collect();
        let terms = site.settle(rule(site, &outputs, &cotangents))?;
        terms.into_iter().map(|term| term.map(Term::value).transpose()).collect()
    }
}

struct State<'a> {
    cx: RefCell<Context<'a>>,
    error: OnceCell<Error>,
}

/// The node being translated.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a>(&'a State<'a>);

#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    pub(crate) site: Site<'a>,
    /// `None` once the site has failed.
    value: Option<Value>,
}

fn values(terms: &[Term]) -> Result<Values> {
    terms.iter().map(|term| term.value()).collect()
}

impl<'a> Site<'a> {
    /// Runs `f` on the context, unless the site has failed. `f` must not use terms.
    pub(crate) fn with<T>(self, f: impl FnOnce(&mut Context<'a>) -> Result<T>) -> Result<T> {
        self.settle(Ok(()))?;
        f(&mut self.0.cx.borrow_mut())
    }

    /// The site's first error, if it has one, and otherwise `result`.
    fn settle<T>(self, result: Result<T>) -> Result<T> {
        self.0.error.get().map_or(result, |error| Err(error.clone()))
    }

    /// The term that `f` makes, or an empty one if it fails.
    pub(crate) fn attempt(self, f: impl FnOnce() -> Result<Term<'a>>) -> Term<'a> {
        f().unwrap_or_else(|error| self.fail(error))
    }

    fn fail(self, error: Error) -> Term<'a> {
        self.0.error.get_or_init(|| error);
        Term { site: self, value: None }
    }

    fn build(self, f: impl FnOnce(&mut Context<'a>) -> Result<Value>) -> Term<'a> {
        self.with(f).map_or_else(|error| self.fail(error), |value| self.term(value))
    }

    pub(crate) fn term(self, value: Value) -> Term<'a> {
        Term { site: self, value: Some(value) }
    }

    pub(crate) fn terms(self, values: &[Value]) -> Vec<Term<'a>> {
        values.iter().map(|&value| self.term(value)).collect()
    }

    pub(crate) fn node(self) -> &'a Node {
        self.0.cx.borrow().node()
    }

    pub(crate) fn attr<T: FromAttr<'a>>(self, name: &str) -> Result<T> {
        self.node().get(name)
    }

    /// An attr that only some versions of the op have.
    pub(crate) fn attr_or<T: FromAttr<'a>>(self, name: &str, absent: T) -> Result<T> {
        Ok(self.node().get_opt(name)?.unwrap_or(absent))
    }

    /// A float attr, widened.
    pub(crate) fn float(self, name: &str) -> Result<f64> {
        self.attr::<f32>(name).map(f64::from)
    }

    pub(crate) fn input(self, index: usize) -> Term<'a> {
        self.build(|cx| cx.input(index))
    }

    /// The first `N` inputs.
    pub(crate) fn inputs<const N: usize>(self) -> [Term<'a>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    pub(crate) fn all_inputs(self) -> Vec<Term<'a>> {
        self.terms(self.0.cx.borrow().all_inputs())
    }

    /// See [`Context::promise`].
    pub(crate) fn promise(self, shape: Shape) {
        self.0.cx.borrow_mut().promise([shape]);
    }

    pub(crate) fn prim(self, prim: Prim, args: &[Term<'a>]) -> Term<'a> {
        let args = values(args);
        self.build(|cx| cx.prim(prim, &args?))
    }

    pub(crate) fn constant(self, tensor: Tensor) -> Term<'a> {
        self.build(|cx| Ok(cx.constant(tensor)))
    }

    /// An int64 scalar.
    pub(crate) fn int(self, n: i64) -> Term<'a> {
        self.constant(Tensor::scalar(n))
    }

    /// An int64 scalar.
    pub(crate) fn size(self, n: usize) -> Term<'a> {
        self.int(n as i64)
    }

    pub(crate) fn flag(self, flag: bool) -> Term<'a> {
        self.constant(Tensor::scalar(flag))
    }

    pub(crate) fn number(self, dtype: DType, n: f64) -> Term<'a> {
        self.build(|cx| cx.number(dtype, n))
    }

    /// The scalar zero, `false` or empty string.
    pub(crate) fn zero(self, dtype: DType) -> Term<'a> {
        self.attempt(|| Ok(self.constant(Tensor::zeros(dtype, &[])?)))
    }

    /// The outputs of `kernel` on the node's inputs.
    pub(crate) fn kernel(self, kernel: Kernel) -> Result<Vec<Term<'a>>> {
        Ok(self.terms(&self.with(|cx| kernel.emit(cx))?))
    }

    /// [`kernel`](Self::kernel), for an op with one output.
    pub(crate) fn call(self, kernel: Kernel) -> Term<'a> {
        self.build(|cx| kernel.single(cx))
    }

    /// The outputs of another op.
    pub(crate) fn apply_all(
        self,
        op: &str,
        attrs: &[(&str, Attr)],
        args: &[Term<'a>],
    ) -> Result<Vec<Term<'a>>> {
        args.iter().try_for_each(|arg| arg.rank().map(drop))?;
        let args = values(args)?;
        Ok(self.terms(&self.with(|cx| apply(cx, op, attrs.iter().cloned(), &args))?))
    }

    /// The first output of another op.
    pub(crate) fn apply(self, op: &str, attrs: &[(&str, Attr)], args: &[Term<'a>]) -> Term<'a> {
        self.attempt(|| Ok(self.apply_all(op, attrs, args)?[0]))
    }

    /// The first output of a related op that takes this node's attrs.
    pub(crate) fn apply_sibling(self, op: &str, args: &[Term<'a>]) -> Term<'a> {
        let signature = anabranch_graph::op_signature(op);
        let attrs = self.node().attrs.iter().map(|(name, value)| (name, value.clone()));
        let declared = |(name, _): &(&str, Attr)| {
            signature.is_some_and(|signature| signature.attrs.iter().any(|attr| attr.name == *name))
        };
        self.apply(op, &attrs.filter(declared).collect::<Vec<_>>(), args)
    }
}

impl<'a> Term<'a> {
    pub(crate) fn value(self) -> Result<Value> {
        self.site.settle(self.value.ok_or_else(|| err!(Internal, "a term is empty")))
    }

    fn ask<T>(self, question: impl FnOnce(&mut Context<'a>, Value) -> Result<T>) -> Result<T> {
        let value = self.value()?;
        self.site.with(|cx| question(cx, value))
    }

    pub(crate) fn ty(self) -> Type {
        self.value.map_or(Type::Never, |value| self.site.0.cx.borrow().ty(value).clone())
    }

    /// The dtype. If this is no tensor the site fails, and the answer means nothing.
    pub(crate) fn dtype(self) -> DType {
        self.ask(|cx, x| cx.dtype(x)).unwrap_or_else(|error| {
            self.site.fail(error);
            DType::F32
        })
    }

    pub(crate) fn as_constant(self) -> Option<Tensor> {
        self.site.0.cx.borrow().as_constant(self.value?).cloned()
    }

    /// The only element of an integer constant.
    pub(crate) fn as_int(self) -> Option<i64> {
        self.site.0.cx.borrow().values().constant_int(self.value?)
    }

    /// The value of a constant bool scalar.
    pub(crate) fn as_flag(self) -> Option<bool> {
        self.as_constant().filter(|tensor| tensor.rank() == 0)?.item().ok()
    }

    pub(crate) fn known_tensor(self) -> Result<Tensor> {
        self.ask(Context::known_tensor)
    }

    pub(crate) fn known_int(self) -> Result<i64> {
        self.ask(Context::known_int)
    }

    pub(crate) fn known_ints(self) -> Result<Vec<i64>> {
        self.ask(Context::known_ints)
    }

    /// Whether the two are one value.
    pub(crate) fn is(self, other: Self) -> bool {
        self.value == other.value
    }

    /// The primitive that computes this, and its operands.
    pub(crate) fn producer(self) -> Option<(Prim, Vec<Self>)> {
        let cx = self.site.0.cx.borrow();
        cx.producer(self.value?).map(|(prim, args)| (prim.clone(), self.site.terms(args)))
    }

    /// Fails with `message`, followed by `data`, unless every element of this is true.
    pub(crate) fn require(self, message: &str, data: &[Self]) -> Result<()> {
        let holds = self.all();
        let (known, condition, data) = (holds.as_flag(), holds.value()?, values(data)?);
        match known {
            Some(true) => Ok(()),
            Some(false) => Err(err!("{message}")),
            None => self.site.with(|cx| cx.require(condition, err!("{message}"), &data)),
        }
    }

    pub(crate) fn stop_gradient(self) -> Self {
        self.site.prim(Prim::StopGradient, &[self])
    }
}
