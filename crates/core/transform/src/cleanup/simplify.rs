//! Simplifies control flow, and applies the identities to each primitive.
//!
//! A carry or a case result that equals another value is replaced by it. A branch knows its own
//! condition. A constant trip count gives the last value of each counter and the length of each
//! list that grows once a trip. What this leaves unused is for `prune`.

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Case, Effects, Inst, Op, Pass, Prim, Producers, Program, Rebuilder, Region, Type,
    Value, While, rebuild,
};
use anabranch_tensor::{DType, Result, Tensor};

use super::aliases::Aliases;
use super::identities;
use crate::regions::{inline_for, loop_for, nests_deeper_than, pick, positions};

/// Finding a loop's types afresh takes time exponential in the depth of the loops inside it.
const RETYPED_LEVELS: usize = 2;

pub fn simplify(program: &Program) -> Result<Program> {
    rebuild(program, builder(), &mut Simplify { aliases: Aliases::new(program) })
}

struct Simplify {
    aliases: Aliases,
}

impl<'p> Pass<'p> for Simplify {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        match &inst.op {
            Op::Prim(prim, args) => {
                let args = r.values(b, args)?;
                let Some(result) = identities::apply(b, prim, &args)? else {
                    return r.copy(self, b, inst);
                };
                r.bind(&inst.results, &[b.refine(result, r.old.ty(inst.results[0]))?]);
                Ok(())
            }
            Op::Case(case) => self.case(r, b, inst, case),
            Op::While(repeat) => self.repeat(r, b, inst, repeat),
            _ => r.copy(self, b, inst),
        }
    }

    fn insts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, region: &'p Region) -> Result<()> {
        self.bind_aliases(r, b, &region.params)?;
        region.insts.iter().try_for_each(|inst| r.inst(self, b, inst))
    }
}

impl Simplify {
    fn distinct(&self, values: &[Value]) -> Vec<usize> {
        positions(values, |value| self.aliases.of(value).is_none())
    }

    fn bind_aliases(&self, r: &mut Rebuilder, b: &mut Builder, values: &[Value]) -> Result<()> {
        for &value in values {
            if let Some(equal) = self.aliases.of(value) {
                let new = r.value(b, equal)?;
                r.bind(&[value], &[new]);
            }
        }
        Ok(())
    }

    fn case<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        case: &'p Case,
    ) -> Result<()> {
        let (selector, kept) = (r.value(b, case.selector)?, self.distinct(&inst.results));
        let on_bool = b.dtype(selector)? == DType::Bool;
        let is_scalar = |&i: &usize| r.old.ty(inst.results[i]).rank() == Some(0);
        let results = match &case.branches[..] {
            [only] => inline_for(self, r, b, only, &kept)?,
            [no, yes]
                if on_bool
                    && no.insts.is_empty()
                    && yes.insts.is_empty()
                    && kept.iter().all(is_scalar) =>
            {
                let (no, yes) =
                    (inline_for(self, r, b, no, &kept)?, inline_for(self, r, b, yes, &kept)?);
                no.iter()
                    .zip(yes)
                    .map(|(&no, yes)| b.select(selector, yes, no))
                    .collect::<Result<_>>()?
            }
            branches => {
                let results = b.case(selector, branches.len(), kept.len(), |b, i| {
                    if on_bool {
                        r.bind(&[case.selector], &[b.constant(Tensor::scalar(i == 1))]);
                    }
                    inline_for(self, r, b, &branches[i], &kept)
                });
                r.bind(&[case.selector], &[selector]);
                results?
            }
        };
        r.bind(&pick(&inst.results, &kept), &results);
        self.bind_aliases(r, b, &inst.results)
    }

    fn repeat<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        repeat: &'p While,
    ) -> Result<()> {
        let (inits, trips) = (r.values(b, &repeat.inits)?, repeat.constant_trips(&r.old.values));
        if matches!(trips, Some(0 | 1)) && repeat.cond.effects == Effects::NONE {
            let results =
                if trips == Some(0) { inits } else { r.inline(self, b, &repeat.body, &inits)? };
            r.bind(&inst.results, &results);
            return Ok(());
        }
        let (kept, retype) =
            (self.distinct(&inst.results), !nests_deeper_than(inst, RETYPED_LEVELS));
        let start = |&i: &usize| match r.old.ty(inst.results[i]) {
            Type::Tensor(..) if retype => b.ty(inits[i]).clone(),
            old => old.clone(),
        };
        let hint: Vec<_> = kept.iter().map(start).collect();
        loop_for(self, r, b, (inst, repeat), &kept, &hint)?;
        self.bind_aliases(r, b, &inst.results)?;
        trips.map_or(Ok(()), |trips| settle_counts(r, b, inst, repeat, trips))
    }
}

/// Rebinds the results of a loop that its number of trips says more about.
fn settle_counts(
    r: &mut Rebuilder,
    b: &mut Builder,
    inst: &Inst,
    repeat: &While,
    trips: u64,
) -> Result<()> {
    for counter in repeat.inductions(&r.old.values) {
        let (init, distance) =
            (r.value(b, counter.init)?, b.int(counter.step.wrapping_mul(trips as i64)));
        let distance = b.cast(distance, b.dtype(init)?)?;
        r.bind(&[inst.results[counter.carry]], &[b.add(init, distance)?]);
    }
    let producers = Producers::new(&repeat.body);
    for (i, &result) in inst.results.iter().enumerate() {
        let (init, list) = (r.value(b, repeat.inits[i])?, r.value(b, result)?);
        if let Type::List { len: Some(before), .. } = *b.ty(init)
            && let Some((Prim::ListPush, &[pushed_to, _])) = producers.prim(repeat.body.results[i])
            && pushed_to == repeat.body.params[i]
            && let Some(element) = b.ty(list).element()
        {
            let ty = Type::list(element.clone(), before.checked_add(trips as usize));
            r.bind(&[result], &[b.refine(list, &ty)?]);
        }
    }
    Ok(())
}
