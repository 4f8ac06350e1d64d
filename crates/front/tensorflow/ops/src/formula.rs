//! Translations written as ordinary expressions: `binary("TanhGrad", |y, dy| dy * (1 - y * y))`.
//!
//! The terms are the op library's. Here they meet a node: its inputs, its attrs and its state.

use std::cell::RefCell;
use std::ops::Deref;

use anabranch_front::Resources;
use anabranch_graph::{Attr, FromAttr, Node};
use anabranch_ir::{Builder, Value, Values};
pub(crate) use anabranch_library::formula::Term;
use anabranch_library::formula::{self as library, values};
use anabranch_tensor::{Result, Shape};

use crate::registry::{Op, formula};
use crate::{Context, Kernel, Pullback};

#[derive(Clone, Copy)]
pub(crate) enum Formula {
    Unary(for<'a> fn(Term<'a>) -> Term<'a>),
    Binary(for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>),
    Single(for<'a> fn(NodeSite<'a>) -> Result<Term<'a>>),
    Several(for<'a> fn(NodeSite<'a>) -> Result<Vec<Term<'a>>>),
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
pub(crate) const fn single(
    name: &'static str,
    f: for<'a> fn(NodeSite<'a>) -> Result<Term<'a>>,
) -> Op {
    formula(name, Formula::Single(f))
}

/// An op with any number of outputs.
pub(crate) const fn several(
    name: &'static str,
    f: for<'a> fn(NodeSite<'a>) -> Result<Vec<Term<'a>>>,
) -> Op {
    formula(name, Formula::Several(f))
}

impl Formula {
    pub(crate) fn translate(self, cx: &mut Context) -> Result<Values> {
        build(cx, |site| match self {
            Self::Unary(f) => Ok(vec![f(site.input(0))]),
            Self::Binary(f) => Ok(vec![f(site.input(0), site.input(1))]),
            Self::Single(f) => f(site).map(|term| vec![term]),
            Self::Several(f) => f(site),
        })
    }
}

/// The values of the terms that `f` makes of the node.
pub(crate) fn build(
    cx: &mut Context,
    f: impl for<'a> FnOnce(NodeSite<'a>) -> Result<Vec<Term<'a>>>,
) -> Result<Values> {
    let (node, inputs, resources, scope) = (cx.node(), cx.all_inputs(), cx.resources(), cx.scope());
    let promised = &RefCell::default();
    let outputs = {
        let formula = library::Formula::new(cx);
        let site = NodeSite { terms: formula.site(), node, inputs, resources, scope, promised };
        site.settle(f(site)).and_then(|terms| values(&terms))
    };
    cx.promise(promised.take());
    outputs
}

/// A kernel's derivative as a formula. The site's inputs are the kernel's; the slices are its
/// outputs and their cotangents, with zeros for those not given.
pub(crate) type Rule =
    for<'a> fn(NodeSite<'a>, &[Term<'a>], &[Term<'a>]) -> Result<Vec<Option<Term<'a>>>>;

impl Pullback<'_> {
    pub(crate) fn by(self, builder: &mut Builder, rule: Rule) -> Result<Vec<Option<Value>>> {
        let (resources, promised) = (&Resources::default(), &RefCell::default());
        let Self { node, inputs, .. } = self;
        let formula = library::Formula::new(builder);
        let site = NodeSite { terms: formula.site(), node, inputs, resources, scope: "", promised };
        let outputs = site.terms(self.outputs);
        let given = |(dy, y): (&Option<Value>, &Value)| {
            dy.map_or_else(|| site.term(*y).zeros_like(), |dy| site.term(dy))
        };
        let cotangents: Vec<_> = self.cotangents.iter().zip(self.outputs).map(given).collect();
        let terms = site.settle(rule(site, &outputs, &cotangents))?;
        terms.into_iter().map(|term| term.map(Term::value).transpose()).collect()
    }
}

/// The node being translated. Dereferences to the site of its terms.
#[derive(Clone, Copy)]
pub(crate) struct NodeSite<'a> {
    terms: library::Site<'a>,
    node: &'a Node,
    inputs: &'a [Value],
    resources: &'a Resources,
    scope: &'a str,
    promised: &'a Promise,
}

/// See [`Context::promise`].
type Promise = RefCell<Option<Shape>>;

impl<'a> Deref for NodeSite<'a> {
    type Target = library::Site<'a>;

    fn deref(&self) -> &Self::Target {
        &self.terms
    }
}

impl<'a> NodeSite<'a> {
    /// Runs `f` on the context, unless the site has failed. `f` must not use terms.
    pub(crate) fn with<T>(self, f: impl FnOnce(&mut Context) -> Result<T>) -> Result<T> {
        self.terms.with(|builder| {
            f(&mut Context::new(builder, self.node, self.inputs, self.resources, self.scope))
        })
    }

    pub(crate) fn node(self) -> &'a Node {
        self.node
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
        self.attempt(|| Ok(self.term(self.with(|cx| cx.input(index))?)))
    }

    /// The first `N` inputs.
    pub(crate) fn inputs<const N: usize>(self) -> [Term<'a>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    pub(crate) fn all_inputs(self) -> Vec<Term<'a>> {
        self.terms(self.inputs)
    }

    /// See [`Context::promise`].
    pub(crate) fn promise(self, shape: Shape) {
        self.promised.replace(Some(shape));
    }

    /// The outputs of `kernel` on the node's inputs.
    pub(crate) fn kernel(self, kernel: Kernel) -> Result<Vec<Term<'a>>> {
        Ok(self.terms(&self.with(|cx| kernel.emit(cx))?))
    }

    /// [`kernel`](Self::kernel), for an op with one output.
    pub(crate) fn call(self, kernel: Kernel) -> Term<'a> {
        self.attempt(|| Ok(self.term(self.with(|cx| kernel.single(cx))?)))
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
        Ok(self.terms(&self.with(|cx| crate::apply(cx, op, attrs.iter().cloned(), &args))?))
    }

    /// The first output of another op.
    pub(crate) fn apply(self, op: &str, attrs: &[(&str, Attr)], args: &[Term<'a>]) -> Term<'a> {
        self.attempt(|| Ok(self.apply_all(op, attrs, args)?[0]))
    }
}
