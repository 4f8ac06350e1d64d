//! Loops, branches, calls, and the markers that compute nothing.

use anabranch_ir::LoopPart;
use anabranch_library::formula::{Term, values};
use anabranch_tensor::{DType, Result, ensure};

use super::Rule::{Several, Single};
use super::{Call, Rules, Terms, custom_calls, token};

pub(super) const RULES: Rules = &[
    ("while", Several(repeat)),
    ("if", Several(|c| choose(c, (!c.args::<1>()?[0]).cast(DType::I32)))),
    ("case", Several(|c| choose(c, c.args::<1>()?[0]))),
    ("call", Several(|c| call(c, "callee"))),
    ("composite", Several(composite)),
    ("map", Several(|c| c.scope.lifted(c.op.region(0)?, c.args))),
    ("optimization_barrier", Several(unchanged)),
    ("sdy.sharding_constraint", Several(unchanged)),
    ("sdy.reshard", Several(unchanged)),
    ("builtin.unrealized_conversion_cast", Several(unchanged)),
    ("create_token", Single(|c| Ok(token(c.site)))),
    ("after_all", Single(|c| Ok(token(c.site)))),
    ("replica_id", Single(|c| Ok(c.site.zero(DType::U32)))),
    ("partition_id", Single(|c| Ok(c.site.zero(DType::U32)))),
];

pub(super) fn unchanged<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    Ok(c.args.into())
}

/// A carry keeps its shape, so the body is built once.
fn repeat<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let (cond, body, inits) = (c.op.region(0)?, c.op.region(1)?, values(c.args)?);
    ensure!(body.results.len() == inits.len(), "the body must give a value for each carry");
    let results = c.site.with(|b| {
        let types = b.types(&inits);
        b.while_loop(&inits, None, |b, part, carries| match part {
            LoopPart::Cond => c.scope.run(b, cond, carries),
            LoopPart::Body => {
                let next = c.scope.run(b, body, carries)?;
                next.iter().zip(&types).map(|(&next, ty)| b.refine(next, ty)).collect()
            }
        })
    });
    Ok(c.site.terms(&results?))
}

/// An index that is out of range takes the last branch.
fn choose<'a>(c: Call<'a, '_>, index: Term<'a>) -> Result<Terms<'a>> {
    let (branches, index) = (&c.op.regions, index.expect_rank(0).value()?);
    let results = c.site.with(|b| {
        b.case(index, branches.len(), c.op.results.len(), |b, at| {
            c.scope.run(b, &branches[at], &[])
        })
    });
    Ok(c.site.terms(&results?))
}

fn call<'a>(c: Call<'a, '_>, attr: &str) -> Result<Terms<'a>> {
    c.scope.terms(c.site, c.scope.function(c.op.text(attr)?)?, c.args)
}

/// A named operation that brings its own definition, for those who do not know it.
fn composite<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    match c.op.text("name")? {
        "chlo.top_k" if c.args.len() == 1 => custom_calls::top_k(c),
        name if let Some(function) = custom_calls::function(name)
            && let [x] = *c.args
            && x.dtype().is_float() =>
        {
            Ok(vec![x.unary(function)])
        }
        _ => call(c, "decomposition"),
    }
}
