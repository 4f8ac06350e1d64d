//! Replaces calls by the bodies of functions that are small or called once, so that the other
//! passes see through them. Recursion is left alone, and the program grows by a bounded amount.

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, FunctionId, Inst, MAX_NESTING, Op, Pass, Program, Rebuilder, deeper, rebuild,
};
use anabranch_tensor::Result;

use crate::regions::height;

/// A function of up to this many instructions costs about as much to call as to repeat.
const SMALL: usize = 16;
/// How many instructions the copies of larger functions may add in all.
const BUDGET: usize = 1500;

pub fn inline(program: &Program) -> Result<Program> {
    let count = program.functions().len();
    let mut pass = Inline { calls: vec![0; count], verdicts: vec![None; count], budget: BUDGET };
    for inst in program.walk() {
        if let Op::Call(id, _) = inst.op {
            pass.calls[id.index()] += 1;
        }
    }
    pass.judge(program, program.entry);
    rebuild(program, builder(), &mut pass)
}

struct Inline {
    calls: Vec<usize>,
    verdicts: Vec<Option<Verdict>>,
    budget: usize,
}

#[derive(Clone, Copy)]
enum Verdict {
    Inline {
        size: usize,
        height: usize,
    },
    Call,
    /// It is part of a recursion, or leads to one.
    Recursive,
}

impl Inline {
    /// Callees are judged first, so that a size counts what is inlined into the function.
    fn judge(&mut self, program: &Program, id: FunctionId) -> Verdict {
        if let Some(verdict) = self.verdicts[id.index()] {
            return verdict;
        }
        self.verdicts[id.index()] = Some(Verdict::Recursive);
        let (body, mut size, mut recursive) = (&program.function(id).body, 0, false);
        for inst in body.walk() {
            let callee = if let Op::Call(callee, _) = inst.op {
                deeper(|| self.judge(program, callee))
            } else {
                Verdict::Call
            };
            recursive |= matches!(callee, Verdict::Recursive);
            size += if let Verdict::Inline { size, .. } = callee { size } else { 1 };
        }
        let growth =
            if size <= SMALL { 0 } else { size * self.calls[id.index()].saturating_sub(1) };
        let verdict = match self.budget.checked_sub(growth) {
            _ if recursive => Verdict::Recursive,
            Some(left) => {
                self.budget = left;
                Verdict::Inline { size, height: height(body) }
            }
            None => Verdict::Call,
        };
        *self.verdicts[id.index()].insert(verdict)
    }
}

impl<'p> Pass<'p> for Inline {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if let Op::Call(id, args) = &inst.op
            && let Some(Verdict::Inline { height, .. }) = self.verdicts[id.index()]
            && b.depth() + height <= MAX_NESTING / 2
        {
            let args = r.values(b, args)?;
            let results = deeper(|| r.inline(self, b, &r.old.function(*id).body, &args))?;
            r.bind(&inst.results, &results);
            return Ok(());
        }
        r.copy(self, b, inst)
    }
}
