//! Control flow: a whole program on actual arguments.

use std::cell::OnceCell;

use anabranch_ir::{Case, Datum, Env, FunctionId, Inst, Op, Program, Region, Type, While, deeper};
use anabranch_tensor::{Result, bail, ensure};
use smallvec::SmallVec;

use crate::eval;
use crate::schedule::{Block, Schedule, Slot, Source, Step};

/// The results of the program's entry.
pub fn run(program: &Program, args: Vec<Datum>, env: &Env) -> Result<Vec<Datum>> {
    let params = &program.main().body.params;
    ensure!(args.len() == params.len(), "expected {} arguments, got {}", params.len(), args.len());
    for (i, (arg, &param)) in args.iter().zip(params).enumerate() {
        ensure!(
            arg.fits(program.ty(param)),
            "argument {i} must be {}, not {}",
            program.ty(param),
            arg.ty()
        );
    }
    let schedules = program.functions().map(|_| OnceCell::new()).collect();
    Interpreter { program, schedules }.call(program.entry, args, *env)
}

struct Interpreter<'p> {
    program: &'p Program,
    schedules: Vec<OnceCell<Schedule>>,
}

impl Interpreter<'_> {
    fn call(&self, id: FunctionId, args: Vec<Datum>, env: Env) -> Result<Vec<Datum>> {
        let body = &self.program.function(id).body;
        let schedule = self.schedules[id.index()].get_or_init(|| Schedule::new(self.program, body));
        let mut frame = Frame { interpreter: self, slots: vec![None; schedule.slots.len()], env };
        frame.block(body, &schedule.body, args)
    }
}

/// One call of a function.
struct Frame<'a, 'p> {
    interpreter: &'a Interpreter<'p>,
    slots: Vec<Option<Datum>>,
    env: Env<'a>,
}

impl Frame<'_, '_> {
    fn block(&mut self, region: &Region, block: &Block, args: Vec<Datum>) -> Result<Vec<Datum>> {
        self.store(&block.params, args, &block.unused);
        deeper(|| {
            for (inst, step) in region.insts.iter().zip(&block.steps) {
                let results = self.step(inst, step).map_err(|error| inst.origin.blame(error))?;
                self.store(&step.results, results, &step.dead);
            }
            Ok(self.load(&block.results))
        })
    }

    fn step(&mut self, inst: &Inst, step: &Step) -> Result<Vec<Datum>> {
        let program = self.interpreter.program;
        let mut operands = self.load(&step.operands);
        match &inst.op {
            Op::Prim(prim, _) => {
                self.env.check_stop()?;
                let types: SmallVec<[Type; 1]> =
                    inst.results.iter().map(|&result| program.ty(result).clone()).collect();
                eval(prim, operands, &types, &self.env)
            }
            Op::Case(case) => {
                let taken = Case::taken(operands[0].tensor()?, step.blocks.len())?;
                self.block(&case.branches[taken], &step.blocks[taken], vec![])
            }
            Op::While(repeat) => self.repeat(inst, repeat, step, operands),
            Op::Call(id, _) => {
                self.interpreter.call(*id, operands, self.env.enter(&program.function(*id).name)?)
            }
            Op::Derivative(_) => bail!(Internal, "a derivative was not expanded before it ran"),
            Op::CustomGradient(custom) => {
                operands.truncate(custom.outputs.len());
                Ok(operands)
            }
            Op::Fused(region) => self.block(region, &step.blocks[0], vec![]),
        }
    }

    fn repeat(
        &mut self,
        inst: &Inst,
        repeat: &While,
        step: &Step,
        mut carries: Vec<Datum>,
    ) -> Result<Vec<Datum>> {
        let (cond, body) = (&step.blocks[0], &step.blocks[1]);
        let mut trip = 0;
        loop {
            let on_trip = |error| inst.origin.on_trip(error, trip);
            self.env.check_stop().map_err(on_trip)?;
            let goes_on = self.block(&repeat.cond, cond, carries.clone()).map_err(on_trip)?;
            if !goes_on[0].tensor()?.item::<bool>()? {
                return Ok(carries);
            }
            carries = self.block(&repeat.body, body, carries).map_err(on_trip)?;
            trip += 1;
        }
    }

    fn load(&mut self, sources: &[Source]) -> Vec<Datum> {
        let program = self.interpreter.program;
        let load = |source: &Source| match *source {
            Source::Constant(value) => program.constant(value).cloned().map(Datum::from),
            Source::Copy(slot) => self.slots[slot].clone(),
            Source::Move(slot) => self.slots[slot].take(),
        };
        sources
            .iter()
            .map(load)
            .map(|datum| datum.expect("a value is defined before it is used"))
            .collect()
    }

    fn store(&mut self, slots: &[Slot], data: Vec<Datum>, dead: &[Slot]) {
        slots.iter().zip(data).for_each(|(&slot, datum)| self.slots[slot] = Some(datum));
        dead.iter().for_each(|&slot| self.slots[slot] = None);
    }
}
