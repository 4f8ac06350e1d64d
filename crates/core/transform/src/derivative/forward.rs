//! Forward mode: each value on the path is computed together with its tangent, so nothing is saved.
//!
//! Elementwise and linear primitives have rules here. Any other derivative is the transpose of its
//! reverse rule, written as two reverse derivatives for later rounds to expand.

use anabranch_ir::{
    Builder, CustomGradient, Derivative, FunctionId, Inst, LoopPart, Mode, Op, Prim, Rebuilder,
    Region, Tangent, Type, Value, Values, While,
};
use anabranch_tensor::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;
use super::expr::Hole;
use super::partials::partial;
use super::path::Path;
use super::zeros::{fit_seed, is_differentiable, row_shape, sum, zeros_like};
use crate::regions::pick;

pub fn expand<'p>(r: &mut Rebuilder<'p>, b: &mut Builder, span: &Span<'p>) -> Result<Values> {
    let Derivative { of, wrt, seeds, checkpoints, .. } = span.derivative;
    let path = &Path::find(r.old, span);
    let computes =
        |inst: &Inst| path.has_inst(inst) && !matches!(inst.op, Op::Prim(Prim::Watch, _));
    let start = span.insts.iter().position(computes).unwrap_or(span.insts.len());
    let (before, rest) = span.insts.split_at(start);
    let late: FxHashSet<_> = rest.iter().flat_map(|inst| &inst.results).collect();
    if seeds.iter().any(|seed| late.contains(seed)) {
        span.insts.iter().try_for_each(|inst| r.inst(&mut (), b, inst))?;
        b.set_origin(span.inst.origin.clone());
        let (of, wrt, seeds) = (r.values(b, of)?, r.values(b, wrt)?, r.values(b, seeds)?);
        let seeds = seeds.iter().zip(&wrt).map(|(&seed, &x)| fit_seed(b, seed, x));
        let seeds = seeds.collect::<Result<_>>()?;
        return by_transposition(b, of, wrt, seeds, *checkpoints);
    }
    before.iter().try_for_each(|inst| r.inst(&mut (), b, inst))?;
    let mut forward = Forward {
        r,
        path,
        seeds: FxHashMap::default(),
        tangents: FxHashMap::default(),
        functions: FxHashMap::default(),
    };
    wrt.iter().zip(seeds).for_each(|(&x, &seed)| forward.seeds.entry(x).or_default().push(seed));
    for watch in before.iter().filter(|inst| path.has_inst(inst)) {
        forward.watch(b, watch)?;
    }
    rest.iter().try_for_each(|inst| forward.inst(b, inst))?;
    b.set_origin(span.inst.origin.clone());
    forward.tangents(b, of)
}

/// The cotangents of `wrt` are linear in those of `of`, and the transpose of that map is the tangent.
fn by_transposition(
    b: &mut Builder,
    of: Values,
    wrt: Values,
    seeds: Values,
    checkpoints: Option<usize>,
) -> Result<Values> {
    let mut cotangents = Values::new();
    for &y in &of {
        let zeros = zeros_like(b, y)?;
        cotangents.push(b.prim(Prim::Watch, &[zeros])?);
    }
    let mode = Mode::Reverse;
    let of = b.derivative(Derivative { mode, of, wrt, seeds: cotangents.clone(), checkpoints })?;
    b.derivative(Derivative { mode, of, wrt: cotangents, seeds, checkpoints })
}

struct Forward<'a, 'p> {
    r: &'a mut Rebuilder<'p>,
    path: &'a Path,
    /// The seeds of each of `wrt`, in the old program.
    seeds: FxHashMap<Value, Values>,
    tangents: FxHashMap<Value, Value>,
    functions: FxHashMap<FunctionId, FunctionId>,
}

impl<'p> Forward<'_, 'p> {
    fn tangent(&mut self, b: &mut Builder, x: Value) -> Result<Value> {
        if let Some(&tangent) = self.tangents.get(&x) {
            return Ok(tangent);
        }
        let x = self.r.value(b, x)?;
        if *b.ty(x) == Type::Never { Ok(x) } else { zeros_like(b, x) }
    }

    fn tangents(&mut self, b: &mut Builder, xs: &[Value]) -> Result<Values> {
        xs.iter().map(|&x| self.tangent(b, x)).collect()
    }

    /// The counterparts of `xs`, then the tangents of those at `positions`.
    fn paired(&mut self, b: &mut Builder, xs: &[Value], positions: &[usize]) -> Result<Values> {
        let mut paired = self.r.values(b, xs)?;
        paired.extend(self.tangents(b, &pick(xs, positions))?);
        Ok(paired)
    }

    fn paired_types(&self, mut types: Vec<Type>, positions: &[usize]) -> Vec<Type> {
        positions.iter().for_each(|&i| types.push(types[i].tangent()));
        types
    }

    /// The inverse of [`paired`](Self::paired).
    fn bind(
        &mut self,
        b: &mut Builder,
        xs: &[Value],
        positions: &[usize],
        paired: &[Value],
    ) -> Result<()> {
        self.r.bind(xs, paired);
        let tangents = positions.iter().zip(&paired[xs.len()..]);
        tangents.into_iter().try_for_each(|(&i, &tangent)| self.set(b, xs[i], tangent))
    }

    fn set(&mut self, b: &mut Builder, x: Value, tangent: Value) -> Result<()> {
        if self.path.has(x) {
            self.tangents.insert(x, b.refine(tangent, &self.r.old.ty(x).tangent())?);
        }
        Ok(())
    }

    fn region(
        &mut self,
        b: &mut Builder,
        region: &'p Region,
        returned: &[usize],
    ) -> Result<Values> {
        region.insts.iter().try_for_each(|inst| self.inst(b, inst))?;
        self.paired(b, &region.results, returned)
    }

    fn inst(&mut self, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if !self.path.has_inst(inst) {
            return self.r.inst(&mut (), b, inst);
        }
        b.set_origin(inst.origin.clone());
        let mut positions = self.path.positions(&inst.results);
        let paired = match &inst.op {
            Op::Prim(prim, args) => return self.prim(b, inst, prim, args),
            Op::Case(case) => {
                let selector = self.r.value(b, case.selector)?;
                let count = inst.results.len() + positions.len();
                b.case(selector, case.branches.len(), count, |b, i| {
                    self.region(b, &case.branches[i], &positions)
                })?
            }
            Op::While(repeat) => {
                positions = self.path.positions(&repeat.body.params);
                self.repeat(b, repeat, &positions)?
            }
            Op::Call(id, args) => {
                let body = &self.r.old.function(*id).body;
                positions = self.path.returned(*id, body);
                let args = self.paired(b, args, &self.path.positions(&body.params))?;
                let function = self.function(b, *id)?;
                b.call(function, &args)?
            }
            Op::CustomGradient(custom) => {
                self.transposed(b, inst, &custom.inputs, |r, b, inputs| {
                    let outputs = r.values(b, &custom.outputs)?;
                    let backward = r.region(&mut (), b, &custom.backward)?;
                    b.custom_gradient(CustomGradient { outputs, inputs, backward, once: false })
                })?;
                if custom.once {
                    let outputs = self.r.values(b, &custom.outputs)?;
                    self.r.bind(&inst.results, &outputs);
                }
                return Ok(());
            }
            Op::Derivative(_) | Op::Fused(_) => bail!(Internal, "cannot differentiate this region"),
        };
        self.bind(b, &inst.results, &positions, &paired)
    }

    fn repeat(
        &mut self,
        b: &mut Builder,
        repeat: &'p While,
        positions: &[usize],
    ) -> Result<Values> {
        let While { inits, cond, body, checkpoints } = repeat;
        let inits = self.paired(b, inits, positions)?;
        let hint = self.paired_types(self.r.old_types(&body.params), positions);
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| match part {
            LoopPart::Cond => self.r.inline(&mut (), b, cond, carries),
            LoopPart::Body => {
                self.bind(b, &body.params, positions, carries)?;
                self.region(b, body, positions)
            }
        })?;
        b.emit_while(While { checkpoints: *checkpoints, ..new })
    }

    fn function(&mut self, b: &mut Builder, id: FunctionId) -> Result<FunctionId> {
        if let Some(&new) = self.functions.get(&id) {
            return Ok(new);
        }
        // Copying it halfway through what follows would rebind its values.
        self.r.function(&mut (), b, id)?;
        let old = self.r.old.function(id);
        let (body, taken) = (&old.body, self.path.positions(&old.body.params));
        let returned = self.path.returned(id, body);
        let params = self.paired_types(self.r.old_types(&body.params), &taken);
        let results = self.paired_types(old.result_types.clone(), &returned);
        let new = b.declare(&format!("{}_tangent", old.name), &params, &results);
        self.functions.insert(id, new);
        b.define(new, |b, params| {
            self.bind(b, &body.params, &taken, params)?;
            self.region(b, body, &returned)
        })?;
        Ok(new)
    }

    fn watch(&mut self, b: &mut Builder, inst: &Inst) -> Result<()> {
        let watched = inst.results[0];
        let mut total = inst.op.operands().find_map(|x| self.tangents.get(&x).copied());
        for seed in self.seeds.get(&watched).cloned().unwrap_or_default() {
            let (seed, x) = (self.r.value(b, seed)?, self.r.value(b, watched)?);
            let seed = fit_seed(b, seed, x)?;
            total = Some(total.map_or(Ok(seed), |total| sum(b, total, seed))?);
        }
        total.map_or(Ok(()), |total| self.set(b, watched, total))
    }

    fn prim(&mut self, b: &mut Builder, inst: &'p Inst, prim: &Prim, args: &[Value]) -> Result<()> {
        let dtype = |x: Value| self.r.old.ty(x).dtype();
        let rule = match prim {
            Prim::Watch => return self.r.copy(&mut (), b, inst).and_then(|()| self.watch(b, inst)),
            Prim::Unary(_) | Prim::Binary(_) if dtype(args[0]) == dtype(inst.results[0]) => {
                Self::scaled
            }
            Prim::Select => Self::scaled,
            _ if prim.info().tangent == Tangent::Linear => Self::linear,
            _ => return self.transposed(b, inst, args, |_, b, args| b.emit(prim.clone(), &args)),
        };
        self.r.copy(&mut (), b, inst)?;
        let tangents = rule(self, b, prim, args, &inst.results)?;
        inst.results.iter().zip(tangents).try_for_each(|(&x, tangent)| self.set(b, x, tangent))
    }

    fn scaled(
        &mut self,
        b: &mut Builder,
        prim: &Prim,
        args: &[Value],
        results: &[Value],
    ) -> Result<Values> {
        let (new, result) = (self.r.values(b, args)?, self.r.value(b, results[0])?);
        let mut total = None;
        for (i, x) in args.iter().enumerate() {
            let formula = partial(self.r.old, prim, args, i);
            let (Some(&tangent), Some(formula)) = (self.tangents.get(x), formula) else { continue };
            let term = formula.build_with(b, &mut |_, hole| {
                Ok(match hole {
                    Hole::Operand(i) => new[i],
                    Hole::Result => result,
                    Hole::Seed => tangent,
                })
            })?;
            total = Some(total.map_or(Ok(term), |total| b.add(total, term))?);
        }
        let shape = b.shape_of(result)?;
        total.into_iter().map(|total| b.broadcast(total, shape)).collect()
    }

    fn linear(
        &mut self,
        b: &mut Builder,
        prim: &Prim,
        args: &[Value],
        results: &[Value],
    ) -> Result<Values> {
        let mut operands = self.r.values(b, args)?;
        for (i, &x) in args.iter().enumerate() {
            let is_item = i + 1 == args.len() && matches!(prim, Prim::ListSet | Prim::ListPush);
            if i == 0 || is_item || is_differentiable(self.r.old.ty(x)) {
                operands[i] = self.tangent(b, x)?;
            }
        }
        // An unwritten tangent takes its shape from the element that was read.
        let (read, last) = (self.r.value(b, results[results.len() - 1])?, operands.len() - 1);
        let prim = match prim {
            Prim::Read | Prim::Refine(_) => return Ok(operands),
            Prim::ListGet(ty) => &Prim::ListGet(ty.tangent()),
            Prim::ListPop(ty) => &Prim::ListPop(ty.tangent()),
            other => other,
        };
        let reads = matches!(prim, Prim::ListGet(_) | Prim::ListPop(_) | Prim::ListStack(_));
        if reads && b.ty(read).dtype().is_some() {
            operands[last] = b.shape_of(read)?;
            if let Prim::ListStack(_) = prim {
                operands[last] = row_shape(b, operands[last])?;
            }
        }
        b.emit(prim.clone(), &operands)
    }

    /// Builds `inst` by `build`, on watched copies of those of `args` that have tangents.
    fn transposed(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        args: &[Value],
        build: impl FnOnce(&mut Rebuilder<'p>, &mut Builder, Values) -> Result<Values>,
    ) -> Result<()> {
        let (mut new, varied) = (self.r.values(b, args)?, self.path.positions(args));
        let seeds = self.tangents(b, &pick(args, &varied))?;
        for &i in &varied {
            new[i] = b.prim(Prim::Watch, &[new[i]])?;
        }
        let (wrt, wanted) = (pick(&new, &varied), self.path.positions(&inst.results));
        let mut results = build(self.r, b, new)?;
        results.extend(by_transposition(b, pick(&results, &wanted), wrt, seeds, None)?);
        self.bind(b, &inst.results, &wanted, &results)
    }
}
