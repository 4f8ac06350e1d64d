//! Turns code on one example into code on a batch of them, which lies along a new first axis.
//!
//! Control flow that depends on the example has no rule here. The caller loops over the examples
//! instead, so that each takes only its own path. A loop that all examples leave together stays
//! one loop. Here `x` differs between 32 examples, and `w` and `n` do not:
//!
//! ```text
//! before                             after
//! while i < n, from i = 0, h = h0    while i < n, from i = 0, h = broadcast(h0, [32, 1, 64])
//!     p: [1,64] = matmul(h, w)           p: [32,1,64] = one product of all 32 rows by w
//!     h = add(p, x)                      h = add(p, x)
//!     i = add(i, 1)                      i = add(i, 1)
//! ```
//!
//! `h0` is shared, but a first round over the body finds that the next `h` is not, and a second that
//! then `p` is not either. The counter stays a scalar, and so does the condition.

mod prims;

use std::cell::Cell;

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Effects, Inst, LoopPart, Op, Pass, Prim, Program, Rebuilder, Region, Type, Value,
    Values, While, deeper,
};
use anabranch_tensor::{Dim, Error, Result, err};
use rustc_hash::FxHashSet;

use crate::loops::UNROLLED_WEIGHTS;

/// The program for batches of `size` in place of the first `count` parameters, and of all the
/// results, or `None` if a loop over the examples is needed or is faster. Its derivatives have been
/// expanded.
pub fn batch(program: &Program, count: usize, size: Dim) -> Result<Option<Program>> {
    let (main, mut r, mut b) = (&program.main().body, Rebuilder::new(program), builder());
    let mut batched = main.params[..count].iter().copied().collect();
    spread(main, &mut batched);
    // Effects happen once for each example, and so not at all in an empty batch.
    if main.effects.intersects(Effects::WRITES)
        || (size < Some(1) && main.effects.intersects(Effects::KEPT))
        || !loops_gain(program, &batched)
    {
        return Ok(None);
    }
    let mut types = r.old_types(&main.params);
    types[..count].iter_mut().for_each(|ty| *ty = batch_of(ty, size));
    let params = b.begin_function(&types);
    let mut batch =
        Batch { size: b.dim(params[0], 0)?, known_size: size, batched, stuck: Cell::new(false) };
    let results = r
        .inline(&mut batch, &mut b, main, &params)
        .and_then(|_| batch.all_whole(&mut r, &mut b, &main.results));
    if batch.stuck.get() || main.results.iter().any(|&x| program.ty(x).rank().is_none()) {
        return Ok(None);
    }
    let entry = b.end_function("main", &results?);
    b.finish(entry).map(Some)
}

/// Adds the values of `region` that differ between examples. A loop takes at most one more round
/// than it has carries.
fn spread(region: &Region, batched: &mut FxHashSet<Value>) {
    let pass = |from: &[Value], to: &[Value], batched: &mut FxHashSet<Value>| {
        let pairs = from.iter().zip(to);
        pairs.filter(|(from, to)| batched.contains(from) && batched.insert(**to)).count()
    };
    for inst in &region.insts {
        match &inst.op {
            Op::While(repeat) => {
                let carries = &repeat.body.params;
                pass(&repeat.inits, carries, batched);
                deeper(|| spread(&repeat.body, batched));
                while pass(&repeat.body.results, carries, batched) > 0 {
                    deeper(|| spread(&repeat.body, batched));
                }
                pass(carries, &repeat.cond.params, batched);
                pass(carries, &inst.results, batched);
                deeper(|| spread(&repeat.cond, batched));
            }
            Op::Case(case) => {
                for branch in &case.branches {
                    deeper(|| spread(branch, batched));
                    pass(&branch.results, &inst.results, batched);
                }
            }
            op if op.uses().any(|x| batched.contains(&x)) => batched.extend(&inst.results),
            _ => {}
        }
    }
}

/// A loop gains from batching if its examples share weights. One that has only small state does
/// better with an example in each SIMD lane.
fn loops_gain(program: &Program, batched: &FxHashSet<Value>) -> bool {
    let is_weight = |x: &Value| {
        !batched.contains(x) && program.ty(*x).element_count().is_some_and(|n| n > UNROLLED_WEIGHTS)
    };
    let shares_weights = |inst: &Inst| {
        matches!(&inst.op, Op::Prim(Prim::MatMul { .. } | Prim::Conv(_), args)
            if batched.contains(&inst.results[0]) && args.iter().any(is_weight))
    };
    let is_batched_loop = |inst: &&Inst| {
        matches!(inst.op, Op::While(_)) && inst.results.iter().any(|x| batched.contains(x))
    };
    let mut loops = program.walk().filter(is_batched_loop).peekable();
    loops.peek().is_none()
        || loops.any(|inst| inst.op.regions().flat_map(Region::walk).any(shares_weights))
}

fn batch_of(ty: &Type, size: Dim) -> Type {
    match ty {
        Type::Tensor(dtype, shape) if let Some(dims) = shape.dims() => {
            Type::Tensor(*dtype, [size].iter().chain(dims).copied().collect())
        }
        Type::List { element, len } => Type::list(batch_of(element, size), *len),
        other => other.clone(),
    }
}

struct Batch {
    size: Value,
    known_size: Dim,
    /// The old values whose counterparts have the batch's axis.
    batched: FxHashSet<Value>,
    /// Whether rebuilding was given up for want of a rule.
    stuck: Cell<bool>,
}

impl<'p> Pass<'p> for Batch {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if !inst.op.uses().any(|x| self.batched.contains(&x)) {
            return r.copy(&mut (), b, inst);
        }
        let results = match (&inst.op, &inst.results[..]) {
            (Op::Prim(Prim::Host(host), args), _) => {
                let batched: Vec<_> = args.iter().map(|arg| self.batched.contains(arg)).collect();
                let args = r.values(b, args)?;
                host.batch(b, &args, &batched)?.ok_or_else(|| self.give_up())?
            }
            (Op::Prim(prim, args), &[result]) => {
                let new = self.prim(r, b, prim, args, result)?;
                Values::from_elem(new.ok_or_else(|| self.give_up())?, 1)
            }
            (Op::Case(case), results) if !self.batched.contains(&case.selector) => {
                let selector = r.value(b, case.selector)?;
                b.case(selector, case.branches.len(), results.len(), |b, i| {
                    self.insts(r, b, &case.branches[i])?;
                    self.fitted(r, b, &case.branches[i].results, results)
                })?
            }
            (Op::While(repeat), results) if !self.batched.contains(&repeat.cond.results[0]) => {
                let inits = self.fitted(r, b, &repeat.inits, results)?;
                let ty = |x: &Value| match r.old.ty(*x) {
                    ty if self.batched.contains(x) => self.ty(ty),
                    ty => ty.clone(),
                };
                let hint: Vec<_> = results.iter().map(ty).collect();
                let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
                    if part == LoopPart::Cond {
                        return r.inline(self, b, &repeat.cond, carries);
                    }
                    r.inline(self, b, &repeat.body, carries)?;
                    self.fitted(r, b, &repeat.body.results, results)
                })?;
                b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?
            }
            _ => return Err(self.give_up()),
        };
        r.bind(&inst.results, &results);
        Ok(())
    }
}

impl Batch {
    fn give_up(&self) -> Error {
        self.stuck.set(true);
        err!(Internal, "there is no batching rule")
    }

    fn ty(&self, ty: &Type) -> Type {
        batch_of(ty, self.known_size)
    }

    /// The counterpart of `old` with the batch's axis, repeated along it if need be.
    fn whole(&self, r: &mut Rebuilder, b: &mut Builder, old: Value) -> Result<Value> {
        let new = r.value(b, old)?;
        if self.batched.contains(&old) {
            return Ok(new);
        }
        if let Some((Prim::ListNew(element), args)) = b.producer(new)
            && b.values().constant_int(args[2]) == Some(-1)
        {
            return b.list_new(self.ty(element), args[0]);
        }
        b.ty(new).rank().ok_or_else(|| self.give_up())?;
        let dims = [&[self.size], &b.all_dims(new)?[..]].concat();
        let shape = b.shape_from(&dims)?;
        b.broadcast(new, shape)
    }

    fn all_whole(&self, r: &mut Rebuilder, b: &mut Builder, old: &[Value]) -> Result<Values> {
        old.iter().map(|&old| self.whole(r, b, old)).collect()
    }

    /// The counterparts of `old`, with the batch's axis wherever those of `targets` have it.
    fn fitted(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        old: &[Value],
        targets: &[Value],
    ) -> Result<Values> {
        let fit = |(&old, target)| {
            if self.batched.contains(target) { self.whole(r, b, old) } else { r.value(b, old) }
        };
        old.iter().zip(targets).map(fit).collect()
    }
}
