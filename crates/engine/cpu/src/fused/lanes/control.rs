//! A loop's body for a vector of trips. Branches and inner loops become masks: each lane does what
//! its own trip would, and a lane that is masked off neither reads memory nor fails.

use anabranch_ir::{self as ir, Case, Inst, Op, Program, Region, Type, While};
use anabranch_simd::{Builder, Condition, Ty, Value, Variable};
use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::uniform::{Sources, uniform_indices};
use super::{ABANDON, OPERANDS, ROUNDS, STOP, give_up_if};
use crate::form::MAX_IN_REGISTERS;
use crate::fused::conversion::{self, lane_type, stored_type};
use crate::fused::elementwise;

/// A tiny tensor's elements, each with one lane for each trip.
pub type Elements<'b> = Vec<Value<'b>>;

/// What a loop counts as in estimates, as a multiple of its body.
const TYPICAL_TRIPS: usize = 32;
/// Cheaper code runs even if no lane wants it, since a test would cost more.
const WORTH_SKIPPING: usize = 30;
/// The most elements in a tensor of a trip that has loops of its own, and so outweighs loading it.
const MAX_IN_LANES: usize = 64;

pub struct Trips<'a, 'b> {
    pub b: &'b Builder,
    pub program: &'a Program,
    pub row_len: &'a dyn Fn(ir::Value) -> Option<usize>,
    pub inputs: Vec<ir::Value>,
    carries: usize,
    /// The most elements that a tensor may have.
    largest: usize,
    /// The values that the body defines, and those that it uses.
    inner: FxHashSet<ir::Value>,
    used: FxHashSet<ir::Value>,
    values: FxHashMap<ir::Value, Elements<'b>>,
    /// For integers that rise by one from lane to lane, the first lane's.
    pub consecutive: FxHashMap<ir::Value, Value<'b>>,
    /// The same for int64s that do so unless they wrap around an end of a vector.
    pub mostly_consecutive: FxHashMap<ir::Value, Value<'b>>,
    /// The indices that are the same in all lanes, and the number for each that the body computes.
    pub sources: Sources,
    pub uniforms: FxHashMap<ir::Value, Value<'b>>,
    rounds_left: Variable<'b>,
    has_looped: bool,
    /// Whether a trip can fail after it has entered a loop.
    pub may_fail_late: bool,
    /// The first instruction that could not be written.
    pub refused: Option<String>,
}

fn word(b: &Builder, number: usize) -> Value<'_> {
    b.param(0).element(number as i64, 8).load_one(Ty::Index)
}

/// The value or address of a carry or an input, and its number of rows.
pub fn operand(b: &Builder, number: usize) -> (Value<'_>, Value<'_>) {
    (word(b, OPERANDS + 2 * number), word(b, OPERANDS + 2 * number + 1))
}

/// Roughly the cycles that an instruction takes on one register of lanes, without its regions.
pub fn own_cost(program: &Program, inst: &Inst) -> usize {
    let Op::Prim(prim, _) = &inst.op else { return 0 };
    let count = inst.results.first().and_then(|&it| program.ty(it).element_count());
    elementwise::cost(prim) * count.map_or(1, |count| count.min(MAX_IN_LANES))
}

/// Roughly the cycles that a region takes on one register of lanes.
pub fn cost(program: &Program, region: &Region) -> usize {
    let of_inst = |inst: &Inst| {
        let inner = inst.op.regions().map(|it| cost(program, it)).fold(0, usize::saturating_add);
        match &inst.op {
            Op::Prim(..) => own_cost(program, inst),
            Op::While(_) => inner.max(1).saturating_mul(TYPICAL_TRIPS),
            _ => inner,
        }
    };
    region.insts.iter().map(of_inst).fold(0, usize::saturating_add).min(1 << 30)
}

impl<'a, 'b> Trips<'a, 'b> {
    pub fn new(
        b: &'b Builder,
        program: &'a Program,
        body: &Region,
        row_len: &'a dyn Fn(ir::Value) -> Option<usize>,
    ) -> Self {
        let regions = || body.walk().flat_map(|inst| inst.op.regions()).chain([body]);
        let params = regions().flat_map(|region| &region.params);
        let inner = body.walk().flat_map(|inst| &inst.results).chain(params).copied().collect();
        let results = regions().flat_map(|region| region.results.iter().copied());
        let used = body.walk().flat_map(|inst| inst.op.operands()).chain(results).collect();
        // Loading the words here keeps it out of every loop and branch.
        (0..OPERANDS).for_each(|number| _ = word(b, number));
        Self {
            b,
            program,
            row_len,
            inputs: vec![],
            carries: body.params.len(),
            largest: match body.walk().any(|inst| matches!(inst.op, Op::While(_))) {
                true => MAX_IN_LANES,
                false => MAX_IN_REGISTERS,
            },
            inner,
            used,
            values: FxHashMap::default(),
            consecutive: FxHashMap::default(),
            mostly_consecutive: FxHashMap::default(),
            sources: uniform_indices(program, body),
            uniforms: FxHashMap::default(),
            rounds_left: b.variable(b.index(0)),
            has_looped: false,
            may_fail_late: false,
            refused: None,
        }
    }

    /// The dtype and the number of elements of a value that lanes can hold.
    pub fn tiny(&self, value: ir::Value) -> Option<(DType, usize)> {
        let ty = self.program.ty(value);
        let dtype = ty.dtype().filter(|&dtype| lane_type(dtype).is_some())?;
        Some((dtype, ty.element_count().filter(|&count| count <= self.largest)?))
    }

    pub fn bind(&mut self, scalar: ir::Value, value: Value<'b>) {
        self.values.insert(scalar, vec![value]);
    }

    pub fn bind_counter(&mut self, counter: ir::Value, first: Value<'b>, step: i64) {
        let dtype = self.program.ty(counter).dtype().unwrap_or(DType::I64);
        let (ty, is_index) = (stored_type(dtype), matches!(dtype, DType::I32 | DType::I64));
        self.bind(counter, conversion::wrapped(first.splat(ty) + self.b.iota(ty) * step, dtype));
        self.consecutive.extend((step == 1 && is_index).then_some((counter, first)));
    }

    /// The address and the number of rows of a value from outside the loop.
    pub fn input(&mut self, value: ir::Value) -> Option<(Value<'b>, Value<'b>)> {
        (self.row_len)(value).filter(|_| !self.inner.contains(&value))?;
        if !self.inputs.contains(&value) {
            self.inputs.push(value);
        }
        Some(operand(self.b, self.carries + self.inputs.iter().position(|&it| it == value)?))
    }

    pub fn tensor(&mut self, value: ir::Value) -> Option<Elements<'b>> {
        if let Some(elements) = self.values.get(&value) {
            return Some(elements.clone());
        }
        let (b, (dtype, count)) = (self.b, self.tiny(value)?);
        if let Some(tensor) = self.program.constant(value) {
            let bits = tensor.bytes().ok()?.chunks(dtype.size()).map(anabranch_plan::element_bits);
            return Some(bits.map(|bits| conversion::constant(b, dtype, bits)).collect());
        }
        let data = self.input(value)?.0;
        Some(
            (0..count as i64)
                .map(|i| conversion::load_one(data.element(i, dtype.size()), dtype))
                .collect(),
        )
    }

    pub fn scalar(&mut self, value: ir::Value) -> Option<Value<'b>> {
        self.tensor(value).filter(|elements| elements.len() == 1)?.pop()
    }

    /// Gives up if a lane is in `failing`.
    pub fn fail_where(&mut self, failing: Value<'b>) {
        self.may_fail_late |= self.has_looped;
        give_up_if(self.b, Condition::any(failing));
    }

    /// Emits the body of the loop, apart from the instructions that give `skipped`.
    pub fn body(&mut self, body: &Region, skipped: &[ir::Value], active: Value<'b>) -> Option<()> {
        self.rounds_left.set(word(self.b, ROUNDS));
        self.poll();
        // Tiny values from outside are loaded once, outside every loop that uses them.
        for &capture in &body.captures {
            if let Some(elements) = self.tensor(capture) {
                self.values.insert(capture, elements);
            }
        }
        let wanted = |inst: &&Inst| !inst.results.iter().any(|result| skipped.contains(result));
        body.insts.iter().filter(wanted).try_for_each(|inst| self.inst(inst, active))
    }

    fn poll(&self) {
        let [stop, abandon] = [STOP, ABANDON].map(|it| word(self.b, it).element(0, 1).poll());
        give_up_if(self.b, Condition::differ(stop | abandon, self.b.index(0)));
    }

    /// The elements of each result. One that is never produced has none.
    fn region(&mut self, region: &Region, active: Value<'b>) -> Option<Vec<Elements<'b>>> {
        region.insts.iter().try_for_each(|inst| self.inst(inst, active))?;
        region.results.iter().map(|&result| self.tensor(result)).collect()
    }

    fn inst(&mut self, inst: &Inst, active: Value<'b>) -> Option<()> {
        let results = ir::deeper(|| match &inst.op {
            Op::Prim(prim, args) => Some(vec![self.prim(inst, prim, args, active)?]),
            Op::Case(case) => self.case(inst, case, active),
            Op::While(repeat) => self.repeat(inst, repeat, active),
            Op::Fused(region) => self.region(region, active),
            Op::Call(..) | Op::Derivative(_) | Op::CustomGradient(_) => None,
        });
        if results.is_none() && self.refused.is_none() {
            let values = Vec::from_iter(inst.results.iter().copied().chain(inst.op.operands()));
            let culprit = values.iter().find(|&&it| self.tiny(it).is_none()).or(values.first());
            let subject =
                culprit.map(|&it| format!(" of {}", self.program.ty(it))).unwrap_or_default();
            self.refused = Some(inst.op.name() + &subject);
        }
        self.values.extend(inst.results.iter().copied().zip(results?));
        Some(())
    }

    fn case(&mut self, inst: &Inst, case: &Case, active: Value<'b>) -> Option<Vec<Elements<'b>>> {
        let (b, selector) = (self.b, self.scalar(case.selector)?);
        let fits = |&it: &ir::Value| *self.program.ty(it) == Type::Never || self.tiny(it).is_some();
        inst.results.iter().all(fits).then_some(())?;
        let last = case.branches.len() as i64 - 1;
        let mut results: Vec<Elements> = vec![vec![]; inst.results.len()];
        for (number, branch) in (0..).zip(&case.branches) {
            let chosen = match selector.ty().is_mask() {
                true if number == 1 => selector,
                true => !selector,
                false if number < last => selector.eq(number),
                false => selector.lt(0) | selector.ge(last),
            };
            let values = if cost(self.program, branch) < WORTH_SKIPPING {
                self.region(branch, active & chosen)?
            } else {
                let zeros = |&result: &ir::Value| {
                    let (dtype, count) = self.tiny(result)?;
                    Some(vec![conversion::constant(b, dtype, 0); count])
                };
                let variables =
                    self.variables(&inst.results.iter().map(zeros).collect::<Option<Vec<_>>>()?);
                self.if_any(active & chosen, |this| {
                    set(&variables, &this.region(branch, active & chosen)?);
                    Some(())
                })?;
                get(&variables)
            };
            for (result, new) in results.iter_mut().zip(values) {
                if result.is_empty() {
                    *result = new;
                } else {
                    result
                        .iter_mut()
                        .zip(new)
                        .for_each(|(old, new)| *old = chosen.select(new, *old));
                }
            }
        }
        Some(results)
    }

    /// Goes round until the last lane is done. A lane that is done stays so, whatever its carries
    /// become, so only those that are used afterwards need to be held still.
    fn repeat(
        &mut self,
        inst: &Inst,
        repeat: &While,
        active: Value<'b>,
    ) -> Option<Vec<Elements<'b>>> {
        let While { inits, cond, body, .. } = repeat;
        let inits: Vec<_> = inits.iter().map(|&it| self.tensor(it)).collect::<Option<_>>()?;
        inst.results.iter().try_for_each(|&it| self.tiny(it).map(drop))?;
        let kept: Vec<_> = inst.results.iter().map(|it| self.used.contains(it)).collect();
        let first_kept = inits.iter().zip(&kept).find(|it| *it.1).and_then(|it| it.0.first());
        let (b, carries) = (self.b, self.variables(&inits));
        let running = b.variable(active.convert(first_kept.unwrap_or(&active).ty().mask()));
        let mut counters = vec![];
        for (carry, param) in body.params.iter().enumerate() {
            if self.sources.contains_key(param) {
                counters.push((carry, b.variable(self.uniform(repeat.inits[carry])?)));
            }
        }
        self.has_looped = true;
        let mut round = || {
            self.uniforms.extend(counters.iter().map(|it| (body.params[it.0], it.1.get())));
            let current = get(&carries);
            for region in [cond, body] {
                self.values.extend(region.params.iter().copied().zip(current.clone()));
            }
            let live = running.get();
            let live = live & *self.region(cond, live)?.first()?.first()?;
            let advance = |this: &mut Self| {
                let mut next = this.region(body, live)?;
                for ((next, current), _) in
                    next.iter_mut().zip(&current).zip(&kept).filter(|it| *it.1)
                {
                    next.iter_mut()
                        .zip(current)
                        .for_each(|(new, &old)| *new = live.select(*new, old));
                }
                set(&carries, &next);
                for &(carry, variable) in &counters {
                    variable.set(this.uniform(body.results[carry])?);
                }
                Some(())
            };
            match cost(self.program, body) < WORTH_SKIPPING {
                true => advance(self)?,
                false => self.if_any(live, advance)?,
            }
            running.set(live);
            self.poll();
            self.rounds_left.set(self.rounds_left.get() - 1);
            give_up_if(b, Condition::less(self.rounds_left.get(), b.index(0)));
            Some(live)
        };
        let mut outcome = None;
        b.repeat(|| {
            outcome = round();
            Condition::any(outcome.unwrap_or(active))
        });
        outcome.map(|_| get(&carries))
    }

    fn if_any(
        &mut self,
        mask: Value<'b>,
        body: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let mut outcome = Some(());
        self.b.when(Condition::any(mask), || outcome = body(self));
        outcome
    }

    fn variables(&self, initial: &[Elements<'b>]) -> Vec<Vec<Variable<'b>>> {
        initial.iter().map(|all| all.iter().map(|&it| self.b.variable(it)).collect()).collect()
    }
}

fn get<'b>(variables: &[Vec<Variable<'b>>]) -> Vec<Elements<'b>> {
    variables.iter().map(|all| all.iter().map(|it| it.get()).collect()).collect()
}

fn set<'b>(variables: &[Vec<Variable<'b>>], values: &[Elements<'b>]) {
    let pairs = variables.iter().zip(values).flat_map(|(all, values)| all.iter().zip(values));
    pairs.for_each(|(variable, &value)| variable.set(value));
}
