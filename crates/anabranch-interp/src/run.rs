//! Control flow: a whole program on actual arguments.

use std::cell::OnceCell;

use anabranch_ir::{Case, Datum, Env, FunctionId, Op, Program, Type, deeper};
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
    schedules: Vec<OnceCell<Schedule<'p>>>,
}

impl Interpreter<'_> {
    fn call(&self, id: FunctionId, args: Vec<Datum>, env: Env) -> Result<Vec<Datum>> {
        let schedule = self.schedules[id.index()]
            .get_or_init(|| Schedule::new(self.program, &self.program.function(id).body));
        Frame { interpreter: self, slots: vec![None; schedule.slots], env }
            .block(&schedule.body, args)
    }
}

/// One call of a function.
struct Frame<'a, 'p> {
    interpreter: &'a Interpreter<'p>,
    slots: Vec<Option<Datum>>,
    env: Env<'a>,
}

impl Frame<'_, '_> {
    fn block(&mut self, block: &Block, args: Vec<Datum>) -> Result<Vec<Datum>> {
        self.store(&block.params, args, &block.unused);
        deeper(|| {
            for step in &block.steps {
                let results = self.step(step).map_err(|error| step.inst.origin.blame(error))?;
                self.store(&step.results, results, &step.dead);
            }
            Ok(self.load(&block.results))
        })
    }

    fn step(&mut self, step: &Step) -> Result<Vec<Datum>> {
        let program = self.interpreter.program;
        let mut operands = self.load(&step.operands);
        match &step.inst.op {
            Op::Prim(prim, _) => {
                let types: SmallVec<[Type; 1]> =
                    step.inst.results.iter().map(|&result| program.ty(result).clone()).collect();
                eval(prim, operands, &types, &self.env)
            }
            Op::Case(_) => self.block(
                &step.blocks[Case::taken(operands[0].tensor()?, step.blocks.len())?],
                vec![],
            ),
            Op::While(_) => self.repeat(step, operands),
            Op::Call(id, _) => {
                self.interpreter.call(*id, operands, self.env.enter(&program.function(*id).name)?)
            }
            Op::Derivative(_) => bail!(Internal, "a derivative was not expanded before it ran"),
            Op::CustomGradient(custom) => {
                operands.truncate(custom.outputs.len());
                Ok(operands)
            }
            Op::Fused(_) => self.block(&step.blocks[0], vec![]),
        }
    }

    fn repeat(&mut self, step: &Step, mut carries: Vec<Datum>) -> Result<Vec<Datum>> {
        let (cond, body) = (&step.blocks[0], &step.blocks[1]);
        let mut trip = 0;
        loop {
            let on_trip = |error| step.inst.origin.on_trip(error, trip);
            self.env.check_stop().map_err(on_trip)?;
            if !self.block(cond, carries.clone()).map_err(on_trip)?[0].tensor()?.item::<bool>()? {
                return Ok(carries);
            }
            carries = self.block(body, carries).map_err(on_trip)?;
            trip += 1;
        }
    }

    fn load(&mut self, sources: &[Source]) -> Vec<Datum> {
        let load = |source: &Source| match *source {
            Source::Constant(ref datum) => Some(datum.clone()),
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
