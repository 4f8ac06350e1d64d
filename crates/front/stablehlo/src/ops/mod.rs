//! The rule for each operation, one family a module.

mod control;
mod custom_calls;
mod elementwise;
mod indexing;
mod lapack;
mod movement;
mod products;
mod reductions;
mod sorting;
mod windows;

use std::sync::LazyLock;

use anabranch_library::formula::{Site, Term};
use anabranch_tensor::{DType, Result, Tensor, err};
use rustc_hash::FxHashMap;

use crate::translate::Scope;
use crate::{Operation, Type};

type Terms<'a> = Vec<Term<'a>>;

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    Unary(for<'a> fn(Term<'a>) -> Term<'a>),
    Binary(for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>),
    /// Like those two, it gives the same whether it is applied to tensors or to their elements.
    Elementwise(for<'a> fn(Call<'a, '_>) -> Result<Term<'a>>),
    Single(for<'a> fn(Call<'a, '_>) -> Result<Term<'a>>),
    Several(for<'a> fn(Call<'a, '_>) -> Result<Terms<'a>>),
}

type Rules = &'static [(&'static str, Rule)];

static RULES: LazyLock<FxHashMap<&str, Rule>> = LazyLock::new(|| {
    let families = [
        control::RULES,
        elementwise::RULES,
        indexing::RULES,
        movement::RULES,
        products::RULES,
        reductions::RULES,
        sorting::RULES,
        windows::RULES,
    ];
    families.concat().into_iter().collect()
});

fn target(op: &Operation) -> Option<&str> {
    op.text("call_target_name").ok().filter(|_| op.name == "custom_call")
}

pub(crate) fn find(op: &Operation) -> Option<Rule> {
    target(op).map_or_else(|| RULES.get(&*op.name).copied(), custom_calls::find)
}

/// What messages call the operation.
pub(crate) fn title(op: &Operation) -> String {
    target(op).map_or_else(|| op.name.clone(), |target| format!("custom_call @{target}"))
}

/// What a rule is given.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a, 'c> {
    pub site: Site<'a>,
    pub op: &'c Operation,
    pub args: &'c [Term<'a>],
    pub scope: &'c Scope<'c>,
}

impl<'a> Call<'a, '_> {
    /// The first `N` operands.
    pub fn args<const N: usize>(self) -> Result<[Term<'a>; N]> {
        self.args.first_chunk().copied().ok_or_else(|| err!("{N} operands are needed"))
    }

    /// The dtype of the first result.
    fn dtype(self) -> Result<DType> {
        self.op.ty()?.element.dtype()
    }

    /// The dimensions of the first result, which must be fixed.
    fn dims(self) -> Result<Terms<'a>> {
        let dims = self.op.ty()?.shape.to_fixed();
        let dims = dims.ok_or_else(|| err!("the result's shape must be fixed"))?;
        Ok(dims.iter().map(|&dim| self.site.size(dim)).collect())
    }

    /// A list of integers as int64 scalars.
    fn sizes(self, name: &str) -> Result<Terms<'a>> {
        Ok(self.op.ints(name)?.into_iter().map(|n| self.site.int(n)).collect())
    }
}

pub(crate) fn token(site: Site) -> Term {
    site.flag(true)
}

/// The only tensor of a type that has no elements.
pub(crate) fn empty<'a>(site: Site<'a>, ty: &Type) -> Option<Term<'a>> {
    let dims = ty.shape.to_fixed().filter(|dims| dims.contains(&0))?;
    Some(site.constant(Tensor::zeros(ty.element.dtype().ok()?, &dims).ok()?))
}

/// `x`, which is a scalar or has these dimensions already, with these dimensions.
pub(crate) fn filling<'a>(x: Term<'a>, dims: &[Term<'a>]) -> Term<'a> {
    if x.is_scalar() { x.broadcast(dims) } else { x }
}
