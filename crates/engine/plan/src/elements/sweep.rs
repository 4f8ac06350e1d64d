//! Recognises a loop in which each trip sets only its own element of each vector, and says what
//! each instruction would be on slices.

use anabranch_ir::{
    Case, Compare, Counted, Effects, Inst, Op, Prim, Program, Region, Type, Value, While,
};
use anabranch_tensor::DType;
use rustc_hash::FxHashMap;

use super::positions::{Position, Positions};

/// With fewer trips, the call of a kernel takes longer than the loop.
pub const MIN_TRIPS: i64 = 32;
/// All branches run for all trips, so a long chain of them is better left a loop.
const MAX_NESTING: usize = 4;

pub enum Step<'p> {
    Elementwise,
    /// Of a vector from outside the loop.
    Read(Value, Position),
    /// Of a carry, at positions that no earlier write may have reached.
    ReadAhead(Ahead),
    /// The result is this value, or the trip's own element if either is a version of a carry.
    Own(Value),
    /// Fails unless a position is below this size.
    Bound(Value, Position),
    /// Does nothing if the flag has this value.
    Check(Value, bool),
    Branch(&'p Case, Vec<Steps<'p>>),
}

pub type Steps<'p> = Vec<(&'p Inst, Step<'p>)>;

pub struct Ahead {
    pub carry: usize,
    pub at: Position,
    /// Whether the read may come after this trip's write.
    pub is_after: bool,
}

pub struct Sweep<'p> {
    pub counted: Counted,
    pub steps: Steps<'p>,
    /// Where each carry but the counter is written.
    pub written: Vec<(usize, Position)>,
}

impl<'p> Sweep<'p> {
    pub fn of(program: &'p Program, repeat: &'p While) -> Option<Self> {
        let (body, values) = (&repeat.body, &program.values);
        let counted = repeat.counted(values).filter(|it| it.counter.step == 1 && !it.inclusive)?;
        let is_long = repeat.constant_trips(values).is_none_or(|it| it >= MIN_TRIPS as u64);
        (is_long && repeat.inits.len() > 1 && repeat.cond.effects == Effects::NONE).then_some(())?;
        super::is_scalar_work(program, repeat).then_some(())?;
        let positions = Positions::new(program, repeat);
        positions.of(body.params[counted.counter.carry])?;
        let versions = super::versions(program, body);
        let carry_of =
            |version| body.params.iter().position(|it| versions.get(version) == Some(it));
        let mut written = FxHashMap::default();
        for inst in body.walk().filter(|it| matches!(it.op, Op::Prim(Prim::Scatter(..), _))) {
            let (args, at) = positions.access(inst).filter(|it| it.1.step == 1)?;
            (*written.entry(carry_of(&args[0])?).or_insert_with(|| at.clone()) == at)
                .then_some(())?;
        }
        (written.len() + 1 == repeat.inits.len()).then_some(())?;
        let prims = body.walk().filter(|it| matches!(it.op, Op::Prim(..)));
        let producers = prims.filter_map(|it| Some((*it.results.first()?, it))).collect();
        let reader = Reader { positions, versions: &versions, written: &written, producers };
        let steps = reader.steps(body, 0)?;
        let mut written = Vec::from_iter(written);
        written.sort_unstable_by_key(|it| it.0);
        Some(Self { counted, steps, written })
    }

    /// The steps of the body and of its branches.
    pub fn all_steps(&self) -> Vec<&Step<'p>> {
        let mut all = Vec::from_iter(self.steps.iter().map(|it| &it.1));
        let mut next = 0;
        while let Some(step) = all.get(next) {
            if let Step::Branch(_, branches) = step {
                all.extend(branches.iter().flatten().map(|it| &it.1));
            }
            next += 1;
        }
        all
    }
}

struct Reader<'a, 'p> {
    positions: Positions<'p>,
    versions: &'a FxHashMap<Value, Value>,
    written: &'a FxHashMap<usize, Position>,
    producers: FxHashMap<Value, &'p Inst>,
}

impl<'p> Reader<'_, 'p> {
    fn is_outer(&self, value: Value) -> bool {
        let Positions { program, repeat, .. } = self.positions;
        repeat.body.captures.binary_search(&value).is_ok() || program.constant(value).is_some()
    }

    fn is_scalar(&self, value: Value) -> bool {
        let ty = self.positions.program.ty(value);
        ty.rank() == Some(0) && ty.dtype() != Some(DType::String)
    }

    fn prim(&self, value: Value) -> Option<(&'p Prim, &'p [Value])> {
        let inst: &'p Inst = self.producers.get(&value)?;
        if let Op::Prim(prim, args) = &inst.op { Some((prim, args)) } else { None }
    }

    fn steps(&self, region: &'p Region, depth: usize) -> Option<Steps<'p>> {
        (depth <= MAX_NESTING).then_some(())?;
        region.insts.iter().map(|inst| Some((inst, self.step(inst, depth)?))).collect()
    }

    fn step(&self, inst: &'p Inst, depth: usize) -> Option<Step<'p>> {
        match (&inst.op, self.positions.access(inst)) {
            (_, Some((&[source, _], at))) => self.read(source, at),
            (_, Some((args, _))) => Some(Step::Own(args[2])),
            (Op::Prim(prim, args), _) if prim.is_elementwise() && inst.effects == Effects::NONE => {
                args.iter().all(|&it| self.is_scalar(it)).then_some(Step::Elementwise)
            }
            (Op::Case(case), _) if inst.effects.is_repeatable() => {
                let is_flag =
                    *self.positions.program.ty(case.selector) == Type::scalar(DType::Bool);
                is_flag.then_some(())?;
                if inst.results.is_empty() {
                    return self.check(case);
                }
                let merges = |it: &Value| self.is_scalar(*it) || self.versions.contains_key(it);
                inst.results.iter().all(merges).then_some(())?;
                let branches = case.branches.iter().map(|it| self.steps(it, depth + 1));
                Some(Step::Branch(case, branches.collect::<Option<_>>()?))
            }
            _ => None,
        }
    }

    fn read(&self, source: Value, at: Position) -> Option<Step<'p>> {
        matches!(at.step, 0 | 1).then_some(())?;
        if self.is_outer(source) {
            return Some(Step::Read(source, at));
        }
        let param = *self.versions.get(&source)?;
        let carry = self.positions.repeat.body.params.iter().position(|&it| it == param)?;
        match at.past(self.written.get(&carry)?) {
            Some(0) => Some(Step::Own(source)),
            Some(..0) => None,
            _ => Some(Step::ReadAhead(Ahead { carry, at, is_after: source != param })),
        }
    }

    fn check(&self, case: &Case) -> Option<Step<'p>> {
        let passes = case.branches.iter().position(|it| it.insts.is_empty())? == 1;
        if let Some((Prim::Compare(Compare::Lt), &[index, size])) = self.prim(case.selector)
            && let Some((Prim::Cast(DType::U64), &[index])) = self.prim(index)
            && let Some(at) = self.positions.of(index).filter(|it| matches!(it.step, 0 | 1))
            && passes
            && self.is_outer(size)
        {
            return Some(Step::Bound(size, at));
        }
        Some(Step::Check(case.selector, passes))
    }
}
