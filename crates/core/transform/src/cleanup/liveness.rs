//! Which values and instructions a program's results and effects need.
//!
//! Need spreads backwards from those, each value being visited at most twice, so a carry that only
//! feeds itself is found dead however deep its loop lies.

use anabranch_ir::{Effects, FunctionId, Inst, Op, Prim, Program, Region, Value, deeper};
use rustc_hash::FxHashSet;

use crate::regions::InstId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// A `keep` wants any failure on the way to it, but nothing reads it.
    Failure,
    Content,
}

pub struct Liveness {
    needs: Vec<Need>,
    insts: FxHashSet<InstId>,
}

impl Liveness {
    pub fn new(program: &Program) -> Self {
        let len = program.values.len();
        let mut search = Search {
            program,
            found: Self { needs: vec![Need::Nothing; len], insts: FxHashSet::default() },
            sites: vec![],
            homes: vec![Home::Elsewhere; len],
            callers: vec![None; program.functions().len()],
            pending: vec![],
        };
        search.enter(program.entry);
        search.want(&program.main().body.params, Need::Content);
        search.want(&program.main().body.results, Need::Content);
        while let Some(work) = search.pending.pop() {
            match work {
                Work::Value(value, need) => search.value(value, need),
                Work::Nested(site) => search.site(site),
            }
        }
        search.found
    }

    pub fn need(&self, value: Value) -> Need {
        self.needs[value.index()]
    }

    pub fn runs(&self, inst: &Inst) -> bool {
        self.insts.contains(&InstId::of(inst))
    }
}

struct Search<'p> {
    program: &'p Program,
    found: Liveness,
    sites: Vec<Nested<'p>>,
    homes: Vec<Home>,
    /// The arguments of each call that runs, for the functions that have been entered.
    callers: Vec<Option<Vec<&'p [Value]>>>,
    pending: Vec<Work>,
}

#[derive(Clone, Copy)]
struct Nested<'p> {
    inst: &'p Inst,
    parent: Option<usize>,
}

/// What defines a value, and at which position. A loop's carry counts as its result.
#[derive(Clone, Copy)]
enum Home {
    Elsewhere,
    Nested(usize, usize),
    Function(FunctionId, usize),
}

enum Work {
    Value(Value, Need),
    Nested(usize),
}

impl<'p> Search<'p> {
    fn enter(&mut self, id: FunctionId) -> &mut Vec<&'p [Value]> {
        if self.callers[id.index()].is_none() {
            let body = &self.program.function(id).body;
            body.params
                .iter()
                .enumerate()
                .for_each(|(i, param)| self.homes[param.index()] = Home::Function(id, i));
            self.index(body, None);
        }
        self.callers[id.index()].get_or_insert_default()
    }

    /// Records where the values of `region` come from, and which instructions run regardless.
    fn index(&mut self, region: &'p Region, parent: Option<usize>) {
        for inst in &region.insts {
            let site = self.sites.len();
            self.sites.push(Nested { inst, parent });
            let carries = inst
                .op
                .regions()
                .filter(|_| matches!(inst.op, Op::While(_)))
                .map(|inner| &inner.params);
            for values in carries.chain([&inst.results]) {
                values
                    .iter()
                    .enumerate()
                    .for_each(|(i, value)| self.homes[value.index()] = Home::Nested(site, i));
            }
            match &inst.op {
                Op::Prim(Prim::Keep, args) => self.want(args, Need::Failure),
                Op::Prim(..) | Op::Call(..) if !inst.effects.is_removable() => {
                    self.pending.push(Work::Nested(site))
                }
                // A backward region runs only if a derivative reaches it.
                Op::CustomGradient(_) => {}
                op => op.regions().for_each(|inner| deeper(|| self.index(inner, Some(site)))),
            }
        }
    }

    fn want(&mut self, values: &[Value], need: Need) {
        self.pending.extend(values.iter().map(|&value| Work::Value(value, need)));
    }

    fn value(&mut self, value: Value, need: Need) {
        if self.found.need(value) >= need {
            return;
        }
        self.found.needs[value.index()] = need;
        let (site, i) = match self.homes[value.index()] {
            Home::Nested(site, i) => (site, i),
            Home::Function(id, i) => {
                let callers = self.callers[id.index()].iter().flatten();
                return self.pending.extend(callers.map(|args| Work::Value(args[i], need)));
            }
            Home::Elsewhere => return,
        };
        let inst = self.sites[site].inst;
        let may_fail = matches!(inst.op, Op::Prim(..) | Op::Call(..))
            && inst.effects.intersects(Effects::MAY_FAIL);
        if need == Need::Content || may_fail {
            self.pending.push(Work::Nested(site));
        }
        match &inst.op {
            Op::Case(_) | Op::Fused(_) => {
                inst.op.regions().for_each(|branch| self.want(&[branch.results[i]], need));
                self.pending.extend(inst.op.operands().map(|selector| Work::Value(selector, need)));
            }
            Op::While(repeat) => {
                let (cond, body) = (&repeat.cond, &repeat.body);
                self.want(
                    &[inst.results[i], repeat.inits[i], body.results[i], cond.results[0]],
                    need,
                );
            }
            Op::Call(id, _) => {
                self.enter(*id);
                self.want(&[self.program.function(*id).body.results[i]], need);
            }
            Op::Prim(..) | Op::Derivative(_) | Op::CustomGradient(_) if need == Need::Failure => {
                self.pending.extend(inst.op.operands().map(|operand| Work::Value(operand, need)));
            }
            Op::Prim(..) | Op::Derivative(_) | Op::CustomGradient(_) => {}
        }
    }

    fn site(&mut self, site: usize) {
        let Nested { inst, parent } = self.sites[site];
        if !self.found.insts.insert(InstId::of(inst)) {
            return;
        }
        self.pending.extend(parent.map(Work::Nested));
        match &inst.op {
            Op::While(repeat) => self.want(&repeat.cond.results, Need::Content),
            Op::Call(id, args) => {
                self.enter(*id).push(args);
                let params = &self.program.function(*id).body.params;
                self.pending.extend(
                    args.iter()
                        .zip(params)
                        .map(|(&arg, &param)| Work::Value(arg, self.found.need(param))),
                );
            }
            op => {
                self.pending
                    .extend(op.operands().map(|operand| Work::Value(operand, Need::Content)));
                if let Op::CustomGradient(custom) = op {
                    self.index(&custom.backward, Some(site));
                    self.want(&custom.backward.results, Need::Content);
                }
            }
        }
    }
}
