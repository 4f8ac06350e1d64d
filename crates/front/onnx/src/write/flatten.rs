//! Rebuilds a program as one function of tensors. Calls are inlined, a variable is the value that it
//! has now, a list is several tensors, and a choice among many branches is a tree of choices of two.

use anabranch_front::Binding;
use anabranch_ir::{
    Builder, Compare, FunctionId, Inst, LoopPart, Op, Prim, Producers, Program, Region, Type,
    Value, Values, While, deeper,
};
use anabranch_library::formula::build;
use anabranch_tensor::{Bytes, DType, Result, ensure, err};
use rustc_hash::{FxHashMap, FxHashSet};

use super::inexpressible;
use super::lists::List;
use super::mixed::{Kinds, is_mixed};

/// Inlining can make a program exponentially longer.
const MAX_VALUES: usize = 1 << 22;

pub fn flatten(old: &Program, bindings: &[Binding]) -> Result<Program> {
    let main = &old.main().body;
    let (feeds, bound) = main.params.split_at(main.params.len() - bindings.len());
    let mut flattener = Flattener {
        old,
        kinds: Kinds::of(old)?,
        parts: FxHashMap::default(),
        tight: FxHashSet::default(),
        calls: vec![],
    };
    let types = Vec::from_iter(feeds.iter().map(|&feed| old.ty(feed).clone()));
    if let Some(ty) =
        old.main().result_types.iter().find(|ty| !matches!(ty, Type::Tensor(..) | Type::Never))
    {
        return Err(inexpressible(format_args!("an output that is a {ty}")));
    }
    anabranch_interp::builder().program(&types, main.results.len(), |b, params| {
        flattener.bind(feeds, params)?;
        for (Binding { datum, .. }, &param) in bindings.iter().zip(bound) {
            let content = datum.variable().map_or(Ok(datum.clone()), |variable| variable.read())?;
            let content = b.constant(
                content.into_tensor().map_err(|_| inexpressible("state that is not a tensor"))?,
            );
            flattener.parts.insert(param, Values::from_slice(&[content]));
        }
        flattener.region(b, main, &old.main().result_types)
    })
}

struct Flattener<'p> {
    old: &'p Program,
    kinds: Kinds,
    /// The tensors that stand for each value.
    parts: FxHashMap<Value, Values>,
    /// The lists whose tensors have no rows past the list's end.
    tight: FxHashSet<Value>,
    /// The functions that are being inlined.
    calls: Vec<FunctionId>,
}

impl<'p> Flattener<'p> {
    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.old.ty(value).clone()).collect()
    }

    fn bind(&mut self, old: &[Value], mut new: &[Value]) -> Result<()> {
        for &value in old {
            let own;
            (own, new) = new.split_at(self.kinds.part_types(self.old.ty(value))?.len());
            self.parts.insert(value, own.into());
        }
        Ok(())
    }

    /// The tensors that stand for `value` as one of the type `ty`.
    fn value(&self, b: &mut Builder, value: Value, ty: &Type) -> Result<Values> {
        let parts = match self.old.constant(value) {
            Some(tensor) => Values::from_slice(&[b.constant(tensor.clone())]),
            None => self
                .parts
                .get(&value)
                .ok_or_else(|| err!(Internal, "{value:?} has no parts"))?
                .clone(),
        };
        match self.old.ty(value) {
            Type::Never => Err(err!(Internal, "unreachable code ran").only_if_reached()),
            Type::Variable(_) if is_mixed(ty) => {
                Err(inexpressible("a variable among other values"))
            }
            Type::Variable(_) => Ok(parts),
            own => build(b, &parts, |s, parts| self.kinds.convert(s, parts, [own, ty])),
        }
    }

    fn values(&self, b: &mut Builder, values: &[Value], types: &[Type]) -> Result<Values> {
        let each = values.iter().zip(types).map(|(&value, ty)| self.value(b, value, ty));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Builds `region`, whose parameters are bound, and gives its results as these types.
    fn region(&mut self, b: &mut Builder, region: &'p Region, types: &[Type]) -> Result<Values> {
        for inst in &region.insts {
            b.set_origin(inst.origin.clone());
            let results = self.inst(b, inst).map_err(|error| inst.origin.blame(error))?;
            self.bind(&inst.results, &results)?;
        }
        self.values(b, &region.results, types)
    }

    fn inst(&mut self, b: &mut Builder, inst: &'p Inst) -> Result<Values> {
        let types = self.types(&inst.results);
        if let Op::Prim(Prim::Host(host), args) = &inst.op
            && !types.iter().chain(&self.types(args)).all(|ty| ty.dtype().is_some())
        {
            return Err(inexpressible(host.name()));
        }
        let parts = types.iter().map(|ty| self.kinds.part_types(ty));
        let parts = parts.collect::<Result<Vec<_>>>()?.concat();
        match &inst.op {
            Op::Prim(prim, args) => self.prim(b, prim, args, inst),
            Op::Case(case) => {
                let selector = self.value(b, case.selector, self.old.ty(case.selector))?[0];
                self.choose(b, selector, (0, &case.branches), &types, parts.len())
            }
            Op::While(repeat) => self.repeat(b, repeat, &parts),
            Op::Call(id, args) => {
                let callee = self.old.function(*id);
                if self.calls.contains(id) {
                    return Err(inexpressible(format_args!(
                        "the recursive call of '{}'",
                        callee.name
                    )));
                }
                ensure!(
                    b.values().len() < MAX_VALUES,
                    ResourceExhausted,
                    "the model is too large to inline"
                );
                let args = self.values(b, args, &self.types(&callee.body.params))?;
                self.bind(&callee.body.params, &args)?;
                self.calls.push(*id);
                let results = deeper(|| self.region(b, &callee.body, &types));
                self.calls.pop();
                results
            }
            Op::Derivative(_) | Op::CustomGradient(_) | Op::Fused(_) => {
                Err(inexpressible(inst.op.name()))
            }
        }
    }

    /// The choice among `branches`, whose numbers start at `first`.
    fn choose(
        &mut self,
        b: &mut Builder,
        selector: Value,
        (first, branches): (usize, &'p [Region]),
        types: &[Type],
        count: usize,
    ) -> Result<Values> {
        if let [only] = branches {
            return self.region(b, only, types);
        }
        let (low, high) = branches.split_at(branches.len() / 2);
        let mut is_high = selector;
        if b.dtype(selector)? != DType::Bool {
            let (zero, middle) = (
                b.number_like(selector, 0.0)?,
                b.number_like(selector, (first + low.len()) as f64)?,
            );
            let sides = [
                b.compare(Compare::Lt, selector, zero)?,
                b.compare(Compare::Ge, selector, middle)?,
            ];
            is_high = b.or(sides[0], sides[1])?;
        }
        b.branch(is_high, count, |b, is_high| {
            let half = if is_high { (first + low.len(), high) } else { (first, low) };
            self.choose(b, selector, half, types, count)
        })
    }

    fn repeat(&mut self, b: &mut Builder, repeat: &'p While, parts: &[Type]) -> Result<Values> {
        let While { inits, cond, body, .. } = repeat;
        let (types, producers, mut firsts) =
            (self.types(&body.params), Producers::new(body), Values::new());
        for (at, ty) in types.iter().enumerate() {
            let mut first = self.value(b, inits[at], ty)?;
            // A list that only grows stays tight, and so can become a scan output.
            let is_pushed = match producers.prim(body.results[at]) {
                Some((Prim::ListPush, args)) => args[0] == body.params[at],
                _ => false,
            };
            if is_pushed && !is_mixed(ty) {
                first = build(b, &first, |_, it| List::of(it, ty)?.tightened().into_parts())?;
                self.tight.insert(body.params[at]);
            }
            firsts.extend(first);
        }
        b.while_loop(&firsts, Some(parts), |b, part, carries| {
            let (region, types) = match part {
                LoopPart::Cond => (cond, &[Type::scalar(DType::Bool)][..]),
                LoopPart::Body => (body, &types[..]),
            };
            self.bind(&region.params, carries)?;
            self.region(b, region, types)
        })
    }

    fn prim(
        &mut self,
        b: &mut Builder,
        prim: &Prim,
        args: &[Value],
        inst: &Inst,
    ) -> Result<Values> {
        let (types, results) = (self.types(args), self.types(&inst.results));

        match prim {
            Prim::Fail { error, .. } => {
                // An assertion's own words are among its operands.
                let texts =
                    args.iter().filter_map(|&arg| self.old.constant(arg)?.item::<Bytes>().ok());
                let error = texts
                    .rev()
                    .fold(error.clone(), |error, it| error.about(String::from_utf8_lossy(&it)));
                Err(inst.origin.blame(error).only_if_reached())
            }
            Prim::Keep => Ok(Values::new()),
            Prim::Write => Err(inexpressible("a write to a variable")),
            Prim::Read | Prim::Refine(_)
                if results[0].dtype().is_none() || types[0].dtype().is_none() =>
            {
                let content = self.value(b, args[0], &results[0])?;
                match results[0].dtype() {
                    Some(_) => b.emit(Prim::Refine(results[0].clone()), &content),
                    None => Ok(content),
                }
            }
            _ if types.iter().chain(&results).any(|ty| ty.element().is_some() || is_mixed(ty)) => {
                let [takes, gives] = Kinds::plan(prim, &types, &results);
                let operands = self.values(b, args, &takes)?;
                let is_tight = args.first().is_some_and(|list| self.tight.contains(list));
                if matches!(prim, Prim::ListPush | Prim::ListNew(_)) {
                    self.tight.insert(inst.results[0]);
                }
                build(b, &operands, |s, parts| {
                    let given = self.kinds.apply(prim, parts, [&takes, &gives], is_tight)?;
                    let each = (0..given.len())
                        .map(|at| self.kinds.convert(s, &given[at], [&gives[at], &results[at]]));
                    Ok(each.collect::<Result<Vec<_>>>()?.concat())
                })
            }
            _ => {
                let operands = self.values(b, args, &types)?;
                let new = b.emit(prim.clone(), &operands)?;
                new.iter().zip(&results).map(|(&value, ty)| b.refine(value, ty)).collect()
            }
        }
    }
}
