//! Finds where a derivative would silently lack a term, so that a tracer can refuse it.
//!
//! No derivative passes through a variable, or into a custom gradient other than by its inputs.
//! TensorFlow's graphs rely on that. In a program written directly it is a mistake.

use anabranch_ir::{CustomGradient, Inst, Op, Prim, Program, Region, Value, deeper};
use anabranch_tensor::{Error, Result, err};
use rustc_hash::{FxHashMap, FxHashSet};

use super::zeros::is_differentiable;

/// Fails if the first `of` results of `program` depend on its first `wrt` parameters in a way that
/// their derivative would miss. Each input of a custom gradient is a constant or a `Watch` of its own.
pub fn check_derivative(program: &Program, wrt: usize, of: usize) -> Result<()> {
    let can_lose =
        |inst: &Inst| matches!(inst.op, Op::CustomGradient(_) | Op::Prim(Prim::Write, _));
    if !program.walk().any(can_lose) {
        return Ok(());
    }
    let main = &program.main().body;
    let mut flow = Flow {
        program,
        params: main.params.iter().copied().collect(),
        producers: FxHashMap::default(),
        varied: FxHashMap::default(),
        stored: FxHashMap::default(),
        changes: 0,
    };
    main.params[..wrt].iter().for_each(|&x| flow.mark(x, Some(Varied::Fully)));
    flow.region(main);
    match flow.worst(main.results[..of].iter().copied()) {
        Some(Varied::Losing(inst)) => Err(inst.origin.blame(explain(inst))),
        _ => Ok(()),
    }
}

fn explain(inst: &Inst) -> Error {
    match inst.op {
        Op::CustomGradient(_) => err!(
            "a function with a custom derivative uses a differentiated value that is not among its \
             arguments; pass it as one, or apply stop_gradient to it"
        ),
        _ => err!(
            "a differentiated value is assigned to a variable and read back, and no derivative \
             passes through a variable; use the value itself, or apply stop_gradient to it"
        ),
    }
}

#[derive(Clone, Copy)]
enum Varied<'p> {
    Fully,
    /// Some of the dependence is lost at this instruction.
    Losing(&'p Inst),
}

struct Flow<'p> {
    program: &'p Program,
    params: FxHashSet<Value>,
    producers: FxHashMap<Value, &'p Inst>,
    varied: FxHashMap<Value, Varied<'p>>,
    /// The first write of a varied value to each variable. `None` is one that a branch or a loop
    /// has passed on, and so may be any.
    stored: FxHashMap<Option<Value>, &'p Inst>,
    /// Each value changes at most twice, which bounds the rounds over a loop.
    changes: usize,
}

impl<'p> Flow<'p> {
    fn worst(&self, xs: impl Iterator<Item = Value>) -> Option<Varied<'p>> {
        let all = xs.filter_map(|x| self.varied.get(&x).copied());
        all.min_by_key(|how| matches!(how, Varied::Fully))
    }

    fn mark(&mut self, x: Value, how: Option<Varied<'p>>) {
        if let (None, Some(how)) | (Some(Varied::Fully), Some(how @ Varied::Losing(_))) =
            (self.varied.get(&x), how)
            && is_differentiable(self.program.ty(x))
        {
            self.varied.insert(x, how);
            self.changes += 1;
        }
    }

    fn pass(&mut self, from: &[Value], to: &[Value]) {
        for (from, &to) in from.iter().zip(to) {
            self.mark(to, self.varied.get(from).copied());
        }
    }

    fn region(&mut self, region: &'p Region) {
        deeper(|| region.insts.iter().for_each(|inst| self.inst(inst)));
    }

    fn inst(&mut self, inst: &'p Inst) {
        self.producers.extend(inst.results.iter().map(|&x| (x, inst)));
        let variable = |x: Value| self.params.contains(&x).then_some(x);
        let how = match &inst.op {
            Op::Prim(Prim::StopGradient | Prim::ZerosLike, _) => None,
            Op::Prim(Prim::Write, args) => {
                if self.varied.contains_key(&args[1])
                    && !self.stored.contains_key(&variable(args[0]))
                {
                    self.stored.insert(variable(args[0]), inst);
                    self.changes += 1;
                }
                None
            }
            Op::Prim(Prim::Read, args) => {
                let write = match variable(args[0]) {
                    None => self.stored.values().next(),
                    known => self.stored.get(&known).or(self.stored.get(&None)),
                };
                write.copied().map(Varied::Losing)
            }
            Op::Case(case) => {
                for branch in &case.branches {
                    self.region(branch);
                    self.pass(&branch.results, &inst.results);
                }
                None
            }
            Op::While(repeat) => {
                let (mut seen, carries) = (None, &repeat.body.params);
                self.pass(&repeat.inits, carries);
                while seen.replace(self.changes) != Some(self.changes) {
                    self.pass(carries, &repeat.cond.params);
                    self.region(&repeat.cond);
                    self.region(&repeat.body);
                    self.pass(&repeat.body.results, carries);
                }
                self.pass(carries, &inst.results);
                None
            }
            Op::CustomGradient(custom) if self.bypasses_inputs(custom) => {
                Some(Varied::Losing(inst))
            }
            Op::CustomGradient(custom) => self.worst(custom.inputs.iter().copied()),
            op => self.worst(op.uses()),
        };
        inst.results.iter().for_each(|&x| self.mark(x, how));
    }

    /// Whether the outputs come from a varied value that is older than the inputs.
    fn bypasses_inputs(&self, custom: &CustomGradient) -> bool {
        let first = custom.inputs.iter().filter(|&&x| self.program.constant(x).is_none()).min();
        let mut seen: FxHashSet<_> = custom.inputs.iter().copied().collect();
        let mut pending = custom.outputs.to_vec();
        while let Some(x) = pending.pop() {
            if self.varied.contains_key(&x) && seen.insert(x) {
                match self.producers.get(&x).filter(|_| first.is_some_and(|&first| x > first)) {
                    Some(inst) => pending.extend(inst.op.uses()),
                    None => return true,
                }
            }
        }
        false
    }
}
