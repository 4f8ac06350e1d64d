//! Compiles a loop nest to a vector kernel whose lanes run along the last axis.
//!
//! The kernel's params are the address of its words (inputs, results, where to put the number of
//! elements that a filter keeps if there is one, then unknowns), the part of
//! the split axis to run, and the number of that part.

use anabranch_ir::Reduction;
use anabranch_plan::{Affine, Loops, Size, Term, TermId};
use anabranch_simd::{Builder, Kernel, Level, Ty, Value, Variable};
use anabranch_tensor::DType;

use super::conversion::{stored_type, to_stored, wrapped};
use super::elementwise;
use super::reduction::Accumulator;
use super::terms::{Point, Step, follows_last_axis};

/// Everything that decides a kernel's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Design {
    pub loops: Loops,
    pub inputs: usize,
    /// For each result, the input whose memory it may be in.
    pub donors: Vec<Option<usize>>,
    /// Whether a product and a sum may be rounded once.
    pub contracts: bool,
}

/// What one accumulator reduces, and the terms that it supplies.
#[derive(Clone, Copy)]
struct Reducer<'a> {
    op: Reduction,
    of: TermId,
    result: Option<TermId>,
    winner: Option<(TermId, &'a Affine)>,
}

impl Design {
    fn reducers(&self) -> Vec<Reducer<'_>> {
        let mut all: Vec<Reducer> = vec![];
        for (id, (term, _)) in self.loops.terms.iter().enumerate() {
            let (&Term::Reduced(op, of) | &Term::Winner(op, of, _)) = term else { continue };
            let mut new = Reducer { op, of, result: None, winner: None };
            match term {
                Term::Winner(_, _, at) => new.winner = Some((id, at)),
                _ => new.result = Some(id),
            }
            let complements = |it: &&mut Reducer| {
                (it.op, it.of) == (op, of) && (it.winner.is_none() || new.winner.is_none())
            };
            match all.iter_mut().find(complements) {
                Some(it) => {
                    (it.result, it.winner) = (it.result.or(new.result), it.winner.or(new.winner))
                }
                None => all.push(new),
            }
        }
        all
    }

    /// Roughly the cycles that one register of positions takes.
    pub fn cost(&self) -> usize {
        let of_term = |(term, dtype): &(Term, DType)| {
            let cost = match term {
                Term::Constant(_) | Term::Inside(..) => 0,
                Term::Apply(prim, _) => elementwise::cost(prim),
                _ => 2,
            };
            cost * dtype.size().div_ceil(4)
        };
        self.loops.terms.iter().map(of_term).sum::<usize>() + 2 * self.loops.stores.len()
    }

    /// The part of [`cost`](Self::cost) that is not moving data.
    pub fn arithmetic_cost(&self) -> usize {
        let of_term = |(term, dtype): &(Term, DType)| match term {
            Term::Apply(prim, _) => elementwise::cost(prim) * dtype.size().div_ceil(4),
            _ => 0,
        };
        self.loops.terms.iter().map(of_term).sum()
    }

    /// The bytes read and written for each position, apart from those that several share.
    pub fn bytes_moved(&self) -> usize {
        let Loops { terms, stores, .. } = &self.loops;
        let is_own = |at: &Affine| at.steps.iter().all(|step| step.fixed() != Some(0));
        let loaded =
            terms.iter().filter(|it| matches!(&it.0, Term::Load { offset, .. } if is_own(offset)));
        let stored = stores.iter().filter(|it| !it.after_reduction).map(|it| &terms[it.term]);
        loaded.chain(stored).map(|(_, dtype)| dtype.size()).sum()
    }

    /// Enough registers side by side to hide latency, but not so many that they spill or idle.
    fn lanes(&self, level: Level) -> usize {
        let (Loops { axes, terms, .. }, reducers) = (&self.loops, self.reducers());
        let width = |id: TermId| terms[id].1.size().div_ceil(4);
        let states = |it: &Reducer| width(it.of) * (1 + usize::from(it.winner.is_some()));
        let accumulators: usize = reducers.iter().map(states).sum();
        let inner = terms.iter().filter(|it| !matches!(it.0, Term::Winner(..) | Term::Constant(_)));
        let widest = inner.map(|it| it.1.real().size().div_ceil(4)).max().unwrap_or(1);
        let extent = axes[axes.len() - 1].extent.fixed().map(|extent| extent as usize);
        let registers = if self.loops.filter().is_some() {
            1
        } else if accumulators > 0 && self.cost() < 24 * widest && extent.is_some() {
            (level.registers() / 4 * widest / accumulators).clamp(1, 4)
        } else if self.cost() < 32 || level.registers() > 16 {
            2
        } else {
            1
        };
        let lanes = level.lanes() * (1 << usize::ilog2(registers)) / widest;
        lanes.min(extent.map_or(lanes, usize::next_power_of_two)).max(level.lanes())
    }

    /// The kernel. If an axis is `split`, it runs only the part of it that its params give.
    pub fn compile(&self, level: Level, split: Option<usize>) -> Kernel {
        let (b, loops) = (Builder::new(level, self.lanes(level)), &self.loops);
        let mut uses = vec![0; loops.terms.len()];
        let operands = loops.terms.iter().flat_map(|term| term.0.operands());
        operands.chain(loops.stores.iter().map(|it| &it.term)).for_each(|&id| uses[id] += 1);
        let emitter =
            Emitter { b: &b, design: self, loops, uses, split, kept: b.variable(b.index(0)) };
        // Loading the words here keeps it out of every loop and branch.
        (0..self.inputs + self.donors.len()).for_each(|number| _ = emitter.word(number));
        emitter.nest();
        if loops.filter().is_some() {
            emitter
                .word(self.inputs + self.donors.len())
                .element(0, 8)
                .store_one(emitter.kept.get());
        }
        b.finish()
    }
}

pub struct Emitter<'a, 'b> {
    pub b: &'b Builder,
    pub design: &'a Design,
    pub loops: &'a Loops,
    /// By term.
    pub uses: Vec<usize>,
    split: Option<usize>,
    /// How many elements have passed the filter so far.
    pub kept: Variable<'b>,
}

type Body<'a, 'b> = &'a dyn Fn(&Point<'b>);

/// The most terms that a lane adds to a sum of floats before it banks them.
const LONGEST_RUN: usize = 256;

/// Something to do after every so many steps along one axis, and at its end.
#[derive(Clone, Copy)]
struct Pause<'a> {
    axis: usize,
    steps: usize,
    action: &'a dyn Fn(),
}

impl<'b> Emitter<'_, 'b> {
    pub fn word(&self, number: usize) -> Value<'b> {
        self.b.param(0).element(number as i64, 8).load_one(Ty::Index)
    }

    pub fn size(&self, size: &Size) -> Value<'b> {
        let first = self.design.inputs
            + self.design.donors.len()
            + usize::from(self.loops.filter().is_some());
        let product = |(unknowns, constant): (&[usize], i64)| {
            unknowns.iter().fold(self.b.index(constant), |all, it| all * self.word(first + it))
        };
        size.products().map(product).fold(self.b.index(0), |sum, it| sum + it)
    }

    /// The kept axes go outside, so that each accumulator stays in registers until it is complete.
    fn nest(&self) {
        let (b, axes, reducers) = (self.b, &self.loops.axes, self.design.reducers());
        let (reduced, kept): (Vec<_>, Vec<_>) = (0..axes.len()).partition(|&it| axes[it].reduced);
        let across = axes[axes.len() - 1].reduced;
        let origin = Point { counters: vec![], mask: b.truth(true), interior: false };
        let banking = self.banking(&reduced, &reducers);
        self.over(&kept, &origin, None, &|point| {
            let accumulators: Vec<_> =
                reducers.iter().map(|it| self.accumulator(it, banking.is_some())).collect();
            let action = &|| accumulators.iter().for_each(Accumulator::bank);
            let pause = banking.map(|(axis, steps)| Pause { axis, steps, action });
            self.over(&reduced, point, pause, &|point| {
                let mut step = Step::new(self, point);
                let stores = self.loops.stores.iter().filter(|it| !it.after_reduction);
                stores.for_each(|store| step.store(store, None));
                if let Some(filter) = self.loops.filter() {
                    self.kept.set(self.kept.get() + (step.term(filter) & point.mask).count());
                }
                let mask = if across { point.mask } else { b.truth(true) };
                for (reducer, accumulator) in reducers.iter().zip(&accumulators) {
                    let sums = reducer.op == Reduction::Sum && mask.constant().is_some();
                    match sums.then(|| step.factors(reducer.of)).flatten() {
                        Some(factors) => accumulator.add_product(factors),
                        None => accumulator.add(to_stored(step.term(reducer.of)), mask, |ty| {
                            step.position(reducer.winner.expect("a position is tracked").1, ty)
                        }),
                    }
                }
            });

            let mut step = Step::new(self, point);
            for (reducer, accumulator) in reducers.iter().zip(&accumulators) {
                let dtype = |id: TermId| self.loops.terms[id].1;
                if let Some(id) = reducer.result {
                    let result = accumulator.result(across);
                    step.known[id] =
                        Some(if dtype(id) == DType::Bool { result.gt(0) } else { result });
                }
                if let Some((id, _)) = reducer.winner {
                    step.known[id] = Some(wrapped(
                        accumulator.winner(across).convert(stored_type(dtype(id))),
                        dtype(id),
                    ));
                }
            }
            // If a reduced axis is split, each part writes a result of its own.
            let partial = self.split.is_some_and(|axis| axes[axis].reduced);
            let single = across.then(|| if partial { b.param(3) } else { b.index(0) });
            let stores = self.loops.stores.iter().filter(|it| it.after_reduction);
            stores.for_each(|store| step.store(store, single));
        });
    }

    /// The axis along which sums are banked, and after how many steps, if they may be long.
    fn banking(&self, reduced: &[usize], reducers: &[Reducer]) -> Option<(usize, usize)> {
        let Loops { axes, terms, .. } = self.loops;
        reducers.iter().find(|it| it.op == Reduction::Sum && terms[it.of].1.is_float())?;
        let mut room = LONGEST_RUN;
        for &axis in reduced.iter().rev() {
            let step = if axis + 1 == axes.len() { self.b.lanes() } else { 1 };
            match axes[axis].extent.fixed().map(|extent| (extent as usize).div_ceil(step)) {
                Some(steps) if steps <= room => room /= steps.max(1),
                _ => return Some((axis, room)),
            }
        }
        None
    }

    fn accumulator(&self, reducer: &Reducer, is_long: bool) -> Accumulator<'b> {
        let ty = stored_type(self.loops.terms[reducer.of].1);
        let mut accumulator = Accumulator::new(self.b, reducer.op, ty);
        if reducer.result.is_some() {
            accumulator.track_result();
        }
        if is_long {
            accumulator.track_total();
        }
        if reducer.winner.is_some() {
            accumulator.track_position();
        }
        accumulator
    }

    /// Emits `body` inside loops over `axes`.
    fn over(&self, axes: &[usize], point: &Point<'b>, pause: Option<Pause>, body: Body<'_, 'b>) {
        let Some((&axis, inner)) = axes.split_first() else { return body(point) };
        let (b, extent) = (self.b, self.size(&self.loops.axes[axis].extent));
        let (start, end) = match self.split {
            Some(split) if split == axis => (b.param(1), b.param(2)),
            _ => (b.index(0), extent),
        };
        let enter = |counter, mask, interior| {
            let counters = point.counters.iter().copied().chain([(axis, counter)]).collect();
            self.over(inner, &Point { counters, mask, interior }, pause, body);
        };
        let sweep = |from, to: Value<'b>, step: usize, body: &dyn Fn(Value<'b>)| {
            let Some(Pause { steps, action, .. }) = pause.filter(|it| it.axis == axis) else {
                return b.for_each(from, to, step, body);
            };
            b.for_each(from, to, step * steps, |run| {
                b.for_each(run, to.min(run + (step * steps) as i64), step, body);
                action();
            });
        };
        if axis + 1 < self.loops.axes.len() {
            return sweep(start, end, 1, &|counter| enter(counter, point.mask, point.interior));
        }

        // Only the vectors at the two ends meet padding or the end of the axis, and need masks.
        let lanes = b.lanes() as i64;
        let (mut low, mut high, mut padded) = (b.index(0), end, false);
        for (term, _) in &self.loops.terms {
            if let Term::Inside(at, size) = term
                && follows_last_axis(at)
            {
                low = low.max((-self.size(&at.start) + (lanes - 1)) & -lanes);
                (high, padded) = (high.min(self.size(&(size - &at.start))), true);
            }
        }
        let edge = |from, to| {
            b.for_each(from, to, b.lanes(), |at| enter(at, b.lanes_below(end - at), false));
        };
        let first = if low.constant() == Some(0) { start } else { start.max(low).min(end) };
        let last = first + ((high - first).max(0) & -lanes);
        edge(start, first);
        sweep(first, last, b.lanes(), &|at| enter(at, b.truth(true), true));
        if padded || extent.constant().is_none_or(|extent| extent % lanes != 0) {
            edge(last, end);
            // Rows that are shorter than a vector have nothing but an edge.
            pause.filter(|it| it.axis == axis).into_iter().for_each(|it| (it.action)());
        }
    }
}
