//! Computes a recurrent loop's input projections for all trips at once.
//!
//! A value that depends only on the counter and on what the loop does not change is known for
//! every trip beforehand. If a product uses one, it is *lifted*: built before the loop with the
//! trips as a first axis, so that many thin products become one wide one, whose rows the loop reads.
//! In `concat(x, h) · W`, the share of `x` is lifted and that of `h` stays.
//!
//! Nothing lifted can fail. Each index is still checked on its own trip.

use anabranch_interp::builder;
use anabranch_ir::{
    Binary, Builder, Counted, Effects, Indexing, Inst, Op, Pass, Prim, Producers, Program,
    Rebuilder, Region, Value, Values, While, rebuild,
};
use anabranch_tensor::{DType, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{MIN_TRIPS, Product};
use crate::regions::{InstId, comes_from_outside};

/// A product of more rows than this is efficient as it is.
const MAX_ROWS: usize = 16;
/// The most elements of a lifted value whose size is known.
const MAX_ELEMENTS: usize = 1 << 25;
/// Otherwise, how many times wider than its input a lifted product may be.
const MAX_WIDENING: usize = 32;

pub fn project(program: &Program) -> Result<Program> {
    rebuild(program, builder(), &mut Project::default())
}

#[derive(Default)]
struct Project {
    replacements: FxHashMap<InstId, Replacement>,
}

/// What an instruction of the old loop becomes.
#[derive(Clone)]
enum Replacement {
    /// A gather, after a check that its indices are among `positions`.
    Checked { positions: Value },
    /// A row of `lifted`, plus the product of the old parts in `rest`, joined, by a new matrix.
    Row { lifted: Value, trip: Trip, rest: Option<(Values, Value)> },
}

/// How to tell the trip from the old loop's counter.
#[derive(Clone, Copy)]
struct Trip {
    counter: Value,
    init: Value,
    upwards: bool,
}

impl<'p> Pass<'p> for Project {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if let Op::While(repeat) = &inst.op
            && let Some(plan) = Plan::new(r.old, repeat)
        {
            self.replacements.extend(plan.lift(r, b)?);
            b.set_origin(inst.origin.clone());
        }
        match (self.replacements.get(&InstId::of(inst)).cloned(), &inst.op) {
            (Some(Replacement::Checked { positions }), Op::Prim(_, args)) => {
                let indices = r.value(b, args[1])?;
                let check = b.gather(positions, indices, 0)?;
                b.emit(Prim::Keep, &[check])?;
                r.copy(self, b, inst)
            }
            (Some(Replacement::Row { lifted, trip, rest }), _) => {
                let (counter, init) = (r.value(b, trip.counter)?, r.value(b, trip.init)?);
                let trip = if trip.upwards { b.sub(counter, init)? } else { b.sub(init, counter)? };
                let mut result = b.gather(lifted, trip, 0)?;
                if let Some((parts, matrix)) = rest {
                    let parts = r.values(b, &parts)?;
                    let left = b.concat(&parts, 1)?;
                    let product = b.matmul(left, matrix, false, false)?;
                    result = b.prim(Prim::Accumulate, &[product, result])?;
                }
                r.bind(&inst.results, &[b.refine(result, r.old.ty(inst.results[0]))?]);
                Ok(())
            }
            _ => r.copy(self, b, inst),
        }
    }
}

struct Plan<'p> {
    program: &'p Program,
    body: &'p Region,
    producers: Producers<'p>,
    counted: Counted,
    counter: Value,
    trips: Option<usize>,
    /// The values that are known for every trip beforehand.
    foreseen: FxHashSet<Value>,
    /// The products to lift, in whole or in part.
    products: FxHashMap<InstId, Product<'p>>,
    /// The foreseen values that those need.
    needed: FxHashSet<Value>,
}

impl<'p> Plan<'p> {
    fn new(program: &'p Program, repeat: &'p While) -> Option<Self> {
        let counted = repeat
            .counted(&program.values)
            .filter(|counted| counted.counter.step.unsigned_abs() == 1)?;
        let trips = repeat.constant_trips(&program.values);
        let (body, counter) = (&repeat.body, repeat.body.params[counted.counter.carry]);
        trips.is_none_or(|trips| (MIN_TRIPS..MAX_ELEMENTS as u64).contains(&trips)).then_some(())?;
        let mut plan = Self {
            program,
            body,
            producers: Producers::new(body),
            counted,
            counter,
            trips: trips.map(|trips| trips as usize),
            foreseen: FxHashSet::from_iter([counter]),
            products: FxHashMap::default(),
            needed: FxHashSet::default(),
        };
        body.insts.iter().for_each(|inst| plan.consider(inst));
        for inst in body.insts.iter().rev() {
            let operands = match plan.products.get(&InstId::of(inst)) {
                Some(product) => plan.parts(product),
                None if plan.is_needed(inst) => inst.op.operands().collect(),
                None => continue,
            };
            plan.needed.extend(operands.into_iter().filter(|value| plan.foreseen.contains(value)));
        }
        // Without a bound on the trips, what is lifted could outgrow everything that the loop holds.
        let bounded = trips.is_some()
            || body.insts.iter().any(|inst| plan.is_needed(inst) && plan.sweep(inst).is_some());
        (bounded && !plan.products.is_empty()).then_some(plan)
    }

    fn consider(&mut self, inst: &'p Inst) {
        let (Op::Prim(prim, args), &[result]) = (&inst.op, &inst.results[..]) else { return };
        let ty = self.program.ty(result);
        let (foreseen, outside) = (
            |v: &Value| self.foreseen.contains(v),
            |v: &Value| comes_from_outside(self.program, self.body, *v),
        );
        let size = ty.element_count().zip(self.trips).map(|(len, trips)| len.saturating_mul(trips));
        if ty.rank().is_none() || size > Some(MAX_ELEMENTS) {
            return;
        }
        let safe = inst.effects == Effects::NONE;
        let whole = match prim {
            Prim::Gather(Indexing { batch_dims: 0, .. }) => outside(&args[0]) && foreseen(&args[1]),
            Prim::Reshape => safe && foreseen(&args[0]) && ty.fixed_dims().is_some(),
            Prim::MatMul { .. } => {
                let Some(product) = Product::of(self.program, self.body, inst) else { return };
                let parts = self.parts(&product);
                let lifted: usize = parts
                    .iter()
                    .filter(|part| foreseen(part))
                    .filter_map(|&part| self.width(part))
                    .sum();
                let thin =
                    ty.shape().and_then(|shape| shape.dim(0)).is_none_or(|rows| rows <= MAX_ROWS);
                if lifted == 0
                    || !thin
                    || (size.is_none() && product.columns > MAX_WIDENING * lifted)
                {
                    return;
                }
                let whole = parts.iter().all(foreseen);
                self.products.insert(InstId::of(inst), product);
                whole
            }
            _ => {
                prim.is_elementwise()
                    && safe
                    && args.iter().any(foreseen)
                    && args.iter().all(|arg| foreseen(arg) || outside(arg))
            }
        };
        if whole {
            self.foreseen.insert(result);
        }
    }

    fn is_needed(&self, inst: &Inst) -> bool {
        inst.results.first().is_some_and(|result| self.needed.contains(result))
    }

    /// The matrices that lie side by side in the left operand.
    fn parts(&self, product: &Product) -> Values {
        match self.producers.prim(product.left) {
            Some((Prim::Concat { axis: 1 }, parts)) if self.can_separate(product.left, parts) => {
                parts.into()
            }
            _ => Values::from_elem(product.left, 1),
        }
    }

    /// Lifted parts are joined outside the loop, so their heights must not be able to differ.
    fn can_separate(&self, joined: Value, parts: &[Value]) -> bool {
        let safe = self.producers.inst(joined).is_some_and(|inst| inst.effects == Effects::NONE);
        safe || parts.iter().filter(|part| self.foreseen.contains(part)).count() == 1
    }

    fn width(&self, matrix: Value) -> Option<usize> {
        self.program.ty(matrix).shape()?.dim(1)
    }

    /// The tensor and the axis along which `inst` reads a new position on each trip, or fails.
    fn sweep(&self, inst: &Inst) -> Option<(Value, usize)> {
        let Op::Prim(Prim::Gather(Indexing { axis, lenient: false, .. }), args) = &inst.op else {
            return None;
        };
        self.offset_counter(args[1]).then_some((args[0], *axis))
    }

    fn offset_counter(&self, mut index: Value) -> bool {
        while index != self.counter {
            index = match self.producers.prim(index) {
                Some((Prim::Binary(Binary::Add | Binary::Sub), &[x, y] | &[y, x]))
                    if comes_from_outside(self.program, self.body, y) =>
                {
                    x
                }
                Some((Prim::Cast(DType::I64), &[x]))
                    if self.program.ty(x).dtype() == Some(DType::I32) =>
                {
                    x
                }
                _ => return false,
            };
        }
        true
    }

    /// Builds the lifted values, and says what becomes of the instructions in the loop.
    fn lift(&self, r: &mut Rebuilder, b: &mut Builder) -> Result<Vec<(InstId, Replacement)>> {
        let mut lifted = FxHashMap::from_iter([(self.counter, self.all_counters(r, b)?)]);
        let mut replacements = vec![];
        for inst in &self.body.insts {
            let (id, Op::Prim(prim, args)) = (InstId::of(inst), &inst.op) else { continue };
            b.set_origin(inst.origin.clone());
            let all = if let Some(product) = self.products.get(&id) {
                let (all, rest) = self.lift_product(r, b, product, &lifted)?;
                let Counted { counter, .. } = self.counted;
                let trip =
                    Trip { counter: self.counter, init: counter.init, upwards: counter.step > 0 };
                replacements.push((id, Replacement::Row { lifted: all, trip, rest }));
                all
            } else if self.is_needed(inst) {
                if let Prim::Gather(Indexing { axis, lenient: false, .. }) = *prim {
                    let x = r.value(b, args[0])?;
                    replacements
                        .extend(check(b, x, axis, lifted[&args[1]])?.map(|check| (id, check)));
                }
                lift_prim(r, b, inst, prim, args, &lifted)?
            } else {
                continue;
            };
            lifted.insert(inst.results[0], all);
        }
        Ok(replacements)
    }

    /// The counter on each trip that can be completed.
    fn all_counters(&self, r: &mut Rebuilder, b: &mut Builder) -> Result<Value> {
        let (init, limit) =
            (r.value(b, self.counted.counter.init)?, r.value(b, self.counted.limit)?);
        let mut trips = self.counted.trips(b, init, limit)?;
        for (x, axis) in self
            .body
            .insts
            .iter()
            .filter(|inst| self.trips.is_none() && self.is_needed(inst))
            .filter_map(|inst| self.sweep(inst))
        {
            let x = r.value(b, x)?;
            let size = b.dim(x, axis)?;
            trips = b.min(trips, size)?;
        }
        let steps = b.prim(Prim::Iota(b.dtype(init)?), &[trips])?;
        if self.counted.counter.step > 0 { b.add(init, steps) } else { b.sub(init, steps) }
    }

    /// The product for all trips, and the parts that stay in the loop with their matrix.
    fn lift_product(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        product: &Product,
        lifted: &FxHashMap<Value, Value>,
    ) -> Result<(Value, Option<(Values, Value)>)> {
        let (matrix, mut start) = (product.matrix(r, b)?, 0);
        let (mut inputs, mut input_rows, mut others, mut other_rows) =
            (vec![], vec![], Values::new(), vec![]);
        for part in self.parts(product) {
            let width = self.width(part).unwrap_or_default();
            let (first, len) = (b.int(start as i64), b.int(width as i64));
            let rows = b.slice(matrix, 0, first, len)?;
            if self.foreseen.contains(&part) {
                inputs.push(lifted[&part]);
                input_rows.push(rows);
            } else {
                others.push(part);
                other_rows.push(rows);
            }
            start += width;
        }
        let (inputs, input_rows) = (b.concat(&inputs, 2)?, b.concat(&input_rows, 0)?);
        let (dims, columns) = (b.all_dims(inputs)?, b.int(product.columns as i64));
        let height = b.mul(dims[0], dims[1])?;
        let (flat, shape) =
            (b.shape_from(&[height, dims[2]])?, b.shape_from(&[dims[0], dims[1], columns])?);
        let inputs = b.reshape(inputs, flat)?;
        let all = b.matmul(inputs, input_rows, false, false)?;
        let rest = if others.is_empty() { None } else { Some((others, b.concat(&other_rows, 0)?)) };
        Ok((b.reshape(all, shape)?, rest))
    }
}

/// The check that a gather along `axis` of `x` still needs, given its indices on all trips.
fn check(b: &mut Builder, x: Value, axis: usize, indices: Value) -> Result<Option<Replacement>> {
    let size = b.dim(x, axis)?;
    let known = b
        .values()
        .constant_int(size)
        .zip(b.as_constant(indices).and_then(|all| all.to_i64s().ok()));
    if known.is_some_and(|(size, all)| all.iter().all(|index| (0..size).contains(index))) {
        return Ok(None);
    }
    Ok(Some(Replacement::Checked { positions: b.prim(Prim::Iota(DType::I32), &[size])? }))
}

/// The result of a gather, a reshape or an elementwise op on all trips.
fn lift_prim(
    r: &mut Rebuilder,
    b: &mut Builder,
    inst: &Inst,
    prim: &Prim,
    args: &[Value],
    lifted: &FxHashMap<Value, Value>,
) -> Result<Value> {
    let ty = r.old.ty(inst.results[0]);
    let rank = ty.rank().unwrap_or_default();
    match *prim {
        Prim::Gather(indexing) => {
            let x = r.value(b, args[0])?;
            let all = b.prim(
                Prim::Gather(Indexing { lenient: true, ..indexing }),
                &[x, lifted[&args[1]]],
            )?;
            let others = (0..=rank).filter(|&axis| axis != indexing.axis);
            b.transpose(all, &Vec::from_iter([indexing.axis].into_iter().chain(others)))
        }
        Prim::Reshape => {
            let mut dims = vec![b.dim(lifted[&args[0]], 0)?];
            dims.extend(ty.fixed_dims().unwrap_or_default().iter().map(|&dim| b.int(dim as i64)));
            let shape = b.shape_from(&dims)?;
            b.reshape(lifted[&args[0]], shape)
        }
        _ => {
            let operand = |&arg: &Value| match lifted.get(&arg) {
                Some(&all) => b.expand_dims(
                    all,
                    &Vec::from_iter(1..=rank - r.old.ty(arg).rank().unwrap_or_default()),
                ),
                None => r.value(b, arg),
            };
            let args: Values = args.iter().map(operand).collect::<Result<_>>()?;
            b.prim(prim.clone(), &args)
        }
    }
}
