//! Narrows the types of what one branch saved for a later branch on the same selector.
//!
//! TensorFlow's gradient of a `Case` passes values from the forward branch to the backward one in
//! lists of one element, which the branches share whatever they put in. So their types are joins,
//! often without a rank. But inside backward branch `i`, they hold what forward branch `i` gave.

use anabranch_ir::{
    Builder, Inst, Op, Pass, Prim, Program, Rebuilder, Type, Value, deeper, rebuild,
};
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

pub fn correlate(program: &Program) -> Result<Program> {
    let makers = program
        .walk()
        .flat_map(|inst| inst.results.iter().enumerate().map(move |(at, &it)| (it, (inst, at))));
    let mut pass = Correlate { program, makers: makers.collect(), taken: vec![] };
    rebuild(program, anabranch_interp::builder(), &mut pass)
}

struct Correlate<'p> {
    program: &'p Program,
    /// The instruction that gives each value, and as which result.
    makers: FxHashMap<Value, (&'p Inst, usize)>,
    /// For each branch around this place: the selector, how many it chooses among, and its choice.
    taken: Vec<(Value, usize, usize)>,
}

impl Correlate<'_> {
    /// The earliest value that `value` is known to be here.
    fn source(&self, value: Value) -> Value {
        let earlier = self.makers.get(&value).and_then(|&(inst, at)| match &inst.op {
            Op::Case(case) => {
                let (selector, count) = (self.source(case.selector), case.branches.len());
                let (.., branch) =
                    self.taken.iter().find(|it| (it.0, it.1) == (selector, count))?;
                Some(case.branches[*branch].results[at])
            }
            Op::Prim(Prim::Refine(_), args) => Some(args[0]),
            Op::Prim(Prim::ListGet(_), args) => {
                let list = self.source(args[0]);
                let is_single = matches!(self.program.ty(list), Type::List { len: Some(1), .. });
                match &self.makers.get(&list).filter(|_| is_single)?.0.op {
                    Op::Prim(Prim::ListSet | Prim::ListPush, args) => args.last().copied(),
                    _ => None,
                }
            }
            _ => None,
        });
        earlier.map_or(value, |earlier| deeper(|| self.source(earlier)))
    }
}

impl<'p> Pass<'p> for Correlate<'p> {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        match &inst.op {
            Op::Case(case) => {
                let (selector, count) = (r.value(b, case.selector)?, case.branches.len());
                let results = b.case(selector, count, inst.results.len(), |b, branch| {
                    self.taken.push((self.source(case.selector), count, branch));
                    let results = r.inline(self, b, &case.branches[branch], &[]);
                    self.taken.pop();
                    results
                })?;
                r.bind(&inst.results, &results);
            }
            Op::Prim(Prim::ListGet(_), _) => {
                r.copy(self, b, inst)?;
                let item = r.value(b, inst.results[0])?;
                let item = b.refine(item, self.program.ty(self.source(inst.results[0])))?;
                r.bind(&inst.results, &[item]);
            }
            // What is known here does not hold in every call of a function.
            Op::Call(..) => {
                let taken = std::mem::take(&mut self.taken);
                let copied = r.copy(self, b, inst);
                self.taken = taken;
                copied?;
            }
            _ => r.copy(self, b, inst)?,
        }
        Ok(())
    }
}
