//! Holds some tensors with their axes in another order, in which the work on them is quicker.
//!
//! ```text
//! %v: [256,2] = mul(%y, %dt: [256,1])      %v: [2,256] = mul(%y: [2,256], %dt: [1,256])
//! %n: [256] = reduce<sum, [1]>(%v)         %n: [256] = reduce<sum, [0]>(%v)
//! ```
//!
//! Each instruction on such a tensor transposes its operands, works in that order, and transposes
//! its result back. The builder cancels the transposes that meet, so only those at the edges stay.
//! The new program has dead code, so it is to be optimised again.

mod choice;
mod stacks;

use anabranch_ir::{
    Builder, Indexing, Inst, LoopPart, Op, Pass, Prim, Program, Rebuilder, Role, Value, Values,
    While, rebuild,
};
use anabranch_tensor::{Dims, Result, err};

use choice::Orders;

/// The new program, unless every tensor is best left as it is.
pub fn lay_out(program: &Program) -> Result<Option<Program>> {
    let orders = choice::choose(program);
    let has_work = !orders.is_empty();
    has_work
        .then(|| rebuild(program, anabranch_interp::builder(), &mut Arrange { orders }))
        .transpose()
}

struct Arrange {
    orders: Orders,
}

/// How an instruction can work in another order.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// Its operands broadcast to its result.
    Broadcasting,
    /// Its operands and its result have one rank.
    Alike,
    Reducing,
    Picking,
    /// Each example of a batch picks from a few elements, which selects can do.
    Selecting,
    Reshaping,
    Transposing,
    /// A stack of tiny products is elementwise work.
    Multiplying,
    /// A product of two matrices takes and gives each either way round.
    Either,
}

fn dims(b: &Builder, x: Value) -> Result<Dims> {
    b.ty(x).fixed_dims().ok_or_else(|| err!(Internal, "only a fixed shape is laid out"))
}

/// `x` with its axes in `order`, after it has been given as many by broadcasting's rule.
fn stored(b: &mut Builder, x: Value, order: &[usize]) -> Result<Value> {
    let from = dims(b, x)?;
    if from.is_empty() {
        return Ok(x);
    }
    let own = |axis: &usize| (axis + from.len()).checked_sub(order.len());
    let moved = b.transpose(x, &Dims::from_iter(order.iter().filter_map(own)))?;
    b.reshape_to(moved, &Dims::from_iter(order.iter().map(|it| own(it).map_or(1, |at| from[at]))))
}

/// The inverse of [`stored`].
fn restored(b: &mut Builder, x: Value, order: &[usize]) -> Result<Value> {
    let mut inverse = Dims::from_iter(0..order.len());
    inverse.sort_by_key(|&place| order[place]);
    b.transpose(x, &inverse)
}

fn place(order: &[usize], axis: usize) -> usize {
    order.iter().take_while(|&&it| it != axis).count()
}

fn permuted(values: &[usize], order: &[usize]) -> Dims {
    order.iter().map(|&axis| values[axis]).collect()
}

impl<'p> Pass<'p> for Arrange {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let results = match &inst.op {
            Op::Prim(prim, args) => match self.prim(r, b, prim, args, &inst.results)? {
                Some(result) => Values::from_elem(result, 1),
                None => return r.copy(self, b, inst),
            },
            Op::Case(case) if self.has_any(&inst.results) => {
                let selector = r.value(b, case.selector)?;
                let results =
                    b.case(selector, case.branches.len(), inst.results.len(), |b, i| {
                        let given = r.inline(self, b, &case.branches[i], &[])?;
                        self.each(b, stored, &given, &inst.results)
                    })?;
                self.each(b, restored, &results, &inst.results)?
            }
            Op::While(repeat) if self.has_any(&inst.results) => self.repeat(r, b, inst, repeat)?,
            _ => return r.copy(self, b, inst),
        };
        r.bind(&inst.results, &results);
        Ok(())
    }
}

impl Arrange {
    fn has_any(&self, values: &[Value]) -> bool {
        values.iter().any(|value| self.orders.contains_key(value))
    }

    /// Converts those of `new` whose `models` have an order.
    fn each(
        &self,
        b: &mut Builder,
        convert: fn(&mut Builder, Value, &[usize]) -> Result<Value>,
        new: &[Value],
        models: &[Value],
    ) -> Result<Values> {
        let each = |(&new, model): (&Value, &Value)| match self.orders.get(model) {
            Some(order) if b.ty(new).rank().is_some() => convert(b, new, order),
            _ => Ok(new),
        };
        new.iter().zip(models).map(each).collect()
    }

    fn repeat<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        repeat: &'p While,
    ) -> Result<Values> {
        let (models, inits) = (&inst.results, r.values(b, &repeat.inits)?);
        let (inits, mut hint) = (self.each(b, stored, &inits, models)?, r.old_types(models));
        for i in (0..hint.len()).filter(|&i| self.orders.contains_key(&models[i])) {
            hint[i] = b.ty(inits[i]).clone();
        }
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            let carries = self.each(b, restored, carries, models)?;
            if part == LoopPart::Cond {
                return r.inline(self, b, &repeat.cond, &carries);
            }
            let next = r.inline(self, b, &repeat.body, &carries)?;
            self.each(b, stored, &next, models)
        })?;
        let results = b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?;
        self.each(b, restored, &results, models)
    }

    /// The result, unless the instruction is to stay as it is.
    fn prim(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        prim: &Prim,
        old: &[Value],
        results: &[Value],
    ) -> Result<Option<Value>> {
        let (program, info) = (r.old, prim.info());
        let way = (self.has_any(old) || self.has_any(results))
            .then(|| choice::way(program, prim, old, results));
        let Some(way) = way.flatten() else { return Ok(None) };
        let (mut args, to) =
            (r.values(b, old)?, program.ty(results[0]).fixed_dims().unwrap_or_default());
        let [of_first, of_result] = [old[0], results[0]].map(|it| self.orders.get(&it));
        let (mut prim, data) =
            (prim.clone(), (0..old.len()).filter(|&i| info.role(i) == Role::Data));
        let order = match (way, of_first, of_result) {
            (Way::Broadcasting, _, Some(order))
            | (Way::Alike, _, Some(order))
            | (Way::Alike, Some(order), _) => {
                for i in data {
                    args[i] = stored(b, args[i], order)?;
                }
                match &mut prim {
                    Prim::Broadcast => args[1] = b.dims(&permuted(&to, order)),
                    Prim::Pad { low, high } => {
                        (*low, *high) = (permuted(low, order), permuted(high, order))
                    }
                    Prim::Concat { axis }
                    | Prim::Slice { axis, .. }
                    | Prim::UpdateSlice { axis, .. }
                    | Prim::Cumulative { axis, .. } => *axis = place(order, *axis),
                    _ => {}
                }
                order.clone()
            }
            (Way::Reducing, Some(order), _) => {
                let gone = Dims::from_slice(crate::fusion::reduced_axes(&prim).unwrap_or_default());
                args[0] = stored(b, args[0], order)?;
                match &mut prim {
                    Prim::ArgReduce { axis, .. } => *axis = place(order, *axis),
                    Prim::Reduce { axes, .. } => {
                        *axes = (0..order.len()).filter(|&at| gone.contains(&order[at])).collect();
                    }
                    _ => {}
                }
                order.iter().copied().filter(|axis| !gone.contains(axis)).collect()
            }
            (Way::Picking, Some(order), _) => {
                let (Prim::Gather(Indexing { axis, .. }) | Prim::Scatter(Indexing { axis, .. }, _)) =
                    &mut prim
                else {
                    return Ok(None);
                };
                let picks = dims(b, args[1])?.len();
                let in_part = |&own: &usize| match own.cmp(axis) {
                    std::cmp::Ordering::Less => own..own + 1,
                    std::cmp::Ordering::Equal => own..own + picks,
                    std::cmp::Ordering::Greater => own + picks - 1..own + picks,
                };
                let of_part = Dims::from_iter(order.iter().flat_map(in_part));
                (args[0], *axis) = (stored(b, args[0], order)?, place(order, *axis));
                match args.get_mut(2) {
                    Some(updates) => {
                        *updates = stored(b, *updates, &of_part)?;
                        order.clone()
                    }
                    None => of_part,
                }
            }
            (Way::Reshaping, Some(from), Some(order)) => {
                (args[0], args[1]) = (stored(b, args[0], from)?, b.dims(&permuted(&to, order)));
                order.clone()
            }
            (Way::Either, _, Some(order)) => {
                let Prim::MatMul { transpose_a, transpose_b } = prim else { return Ok(None) };
                prim = Prim::MatMul { transpose_a: !transpose_b, transpose_b: !transpose_a };
                args.reverse();
                order.clone()
            }
            (Way::Selecting, Some(_), _) => return stacks::select(b, &prim, &args, &to).map(Some),
            (Way::Multiplying, ..) => return stacks::multiply(b, &prim, &args, to.len()).map(Some),
            _ => return Ok(None),
        };
        let result = b.prim(prim, &args)?;
        restored(b, result, &order).map(Some)
    }
}
