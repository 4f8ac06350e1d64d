//! If, Case, While and For.

use anabranch_graph::{DataType, Node};
use anabranch_ir::{Builder, Compare, LoopPart, Reduction, Region, Type, Value, Values};
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, err};

use super::callees::Structure;
use super::plan::{Step, is_from_dataflow, is_lowered};
use super::trace::Importer;
use crate::families::basic::scalar;

impl Importer<'_> {
    pub(super) fn choice(
        &mut self,
        b: &mut Builder,
        structure: Structure,
        node: &Node,
        step: &Step,
        inputs: &[Value],
    ) -> Result<Values> {
        let types = self.input_types(node)?;
        let (Some((&selector, args)), Some(&ty)) = (inputs.split_first(), types.first()) else {
            return Err(err!("the selector is missing"));
        };
        let selector = self.coerce(b, selector, ty)?;
        let selector = match structure {
            Structure::If => predicate(b, node, selector)?,
            _ => scalar(b, selector, "the branch index")?,
        };
        let (branches, count) =
            (step.callees.len(), self.source.plans[step.callees[0]].wanted.len());
        if b.as_constant(selector).is_some() {
            return b.case(selector, branches, count, |b, i| self.call(b, step.callees[i], args));
        }
        let region = |&plan| b.region(&[], count, |b, _| self.call(b, plan, args));
        let regions = step.callees.iter().map(region).collect::<Result<_>>()?;
        self.merge(b, selector, regions, count)
    }

    /// Adds the choice. A result that all branches take from outside, or leave undefined, is not
    /// one of the instruction's, so that constants and handles stay what they were.
    fn merge(
        &mut self,
        b: &mut Builder,
        selector: Value,
        mut regions: Vec<Region>,
        count: usize,
    ) -> Result<Values> {
        let (mut results, mut varying) = (Values::from_elem(self.undefined(b), count), vec![]);
        let mut kept = vec![Values::new(); regions.len()];
        for i in 0..count {
            let given: Values = regions.iter().map(|region| region.results[i]).collect();
            let is_real = |b: &Builder, v: Value| !self.is_undefined(v) && *b.ty(v) != Type::Never;
            let real: Values = given.iter().copied().filter(|&v| is_real(b, v)).collect();
            match real.first() {
                None if given.contains(&results[i]) => continue,
                Some(&only) if b.in_scope(only) && real.iter().all(|&v| v == only) => {
                    results[i] = only;
                    continue;
                }
                _ => varying.push(i),
            }
            let ty = real.iter().fold(Type::Never, |ty, &v| ty.join(b.ty(v)));
            for (kept, value) in kept.iter_mut().zip(given) {
                kept.push(if self.is_undefined(value) { filler(b, &ty)? } else { value });
            }
        }
        for (region, results) in regions.iter_mut().zip(kept) {
            let uses = region.insts.iter().flat_map(|inst| inst.op.uses()).chain(results.clone());
            region.captures =
                uses.filter(|&v| b.as_constant(v).is_none() && b.in_scope(v)).collect();
            region.captures.sort_unstable();
            region.captures.dedup();
            region.results = results;
        }
        for (i, value) in varying.into_iter().zip(b.emit_case(selector, regions)?) {
            results[i] = value;
        }
        Ok(results)
    }

    pub(super) fn while_loop(
        &mut self,
        b: &mut Builder,
        node: &Node,
        step: &Step,
        inputs: &[Value],
    ) -> Result<Values> {
        let (cond, body) = (step.callees[0], step.callees[1]);
        if let Ok(trips) = node.get("parallel_iterations") {
            b.set_origin(b.origin().clone().with_parallel_iterations(trips));
        }
        let forwards = &self.source.plans[body].forwards;
        let carried: Vec<_> =
            (0..inputs.len()).filter(|&i| forwards.get(i) != Some(&Some(i))).collect();
        let with = |carries: &[Value]| {
            let mut all = Values::from(inputs);
            carried.iter().zip(carries).for_each(|(&i, &carry)| all[i] = carry);
            all
        };
        let types: Vec<DataType> = node.get("T")?;
        let pick = |this: &mut Self, b: &mut Builder, all: &[Value]| -> Result<Values> {
            carried.iter().map(|&i| this.coerce(b, all[i], types[i])).collect()
        };
        let inits = pick(self, b, inputs)?;
        let results = self.settling_loop(b, &inits, |this, b, part, carries| match part {
            LoopPart::Cond => {
                let test = this.call(b, cond, &with(carries))?[0];
                Ok(Values::from_elem(predicate(b, node, test)?, 1))
            }
            LoopPart::Body => {
                let next = this.call(b, body, &with(carries))?;
                pick(this, b, &next)
            }
        })?;
        Ok(with(&results))
    }

    pub(super) fn for_loop(
        &mut self,
        b: &mut Builder,
        step: &Step,
        inputs: &[Value],
    ) -> Result<Values> {
        let [start, limit, delta, ref rest @ ..] = *inputs else {
            return Err(err!("the bounds are missing"));
        };
        let start = scalar(b, start, "the start")?;
        let (limit, delta) = (scalar(b, limit, "the limit")?, scalar(b, delta, "the step")?);
        let [start64, limit64, delta64] = [start, limit, delta].map(|n| b.cast(n, DType::I64));
        let (start64, limit64, delta64, zero) = (start64?, limit64?, delta64?, b.int(0));
        let direction = b.unary(anabranch_ir::Unary::Sign, delta64)?;
        let is_before = |b: &mut Builder, position: Value| {
            let left = b.sub(limit64, position)?;
            let left = b.mul(left, direction)?;
            b.compare(Compare::Gt, left, zero)
        };
        let (runs, empty) = (is_before(b, start64)?, b.compare(Compare::Eq, start64, limit64)?);
        let valid = b.or(runs, empty)?;
        let invalid = err!("the start, limit and step of the loop never meet:");
        b.require(valid, invalid, &[start, limit, delta])?;
        let inits = [&[start64], rest].concat();
        let results = self.settling_loop(b, &inits, |this, b, part, carries| match part {
            LoopPart::Cond => Ok(Values::from_elem(is_before(b, carries[0])?, 1)),
            LoopPart::Body => {
                let args = [&[b.cast(carries[0], DType::I32)?], &carries[1..]].concat();
                let mut next = this.call(b, step.callees[0], &args)?;
                next.insert(0, b.add(carries[0], delta64)?);
                Ok(next)
            }
        })?;
        Ok(results[1..].into())
    }

    /// A loop that starts from the types on which it last settled, which keeps the time for
    /// nested loops from growing exponentially with their depth.
    fn settling_loop(
        &mut self,
        b: &mut Builder,
        inits: &[Value],
        mut build: impl FnMut(&mut Self, &mut Builder, LoopPart, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let hint = self.hints.get(&self.scope).filter(|hint| hint.len() == inits.len()).cloned();
        let results =
            b.while_loop(inits, hint.as_deref(), |b, part, carries| build(self, b, part, carries))?;
        self.hints.insert(self.scope.clone(), b.types(&results));
        Ok(results)
    }
}

/// If and While take anything, unless they were or would become a Switch, which takes a scalar.
fn predicate(b: &mut Builder, node: &Node, x: Value) -> Result<Value> {
    let switches =
        is_from_dataflow(&node.attrs) || (is_lowered(node) && b.dtype(x)? == DType::Bool);
    if switches { scalar(b, x, "the predicate") } else { truth(b, x) }
}

/// TensorFlow's rule: a scalar is true unless it is zero or empty text, and any other tensor is
/// true unless it has no elements.
pub(crate) fn truth(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.dtype(x)?;
    let (shape, none) = (b.shape_of(x)?, b.int(0));
    let rank = b.dim(shape, 0)?;
    let is_scalar = b.compare(Compare::Eq, rank, none)?;
    let result = b.branch(is_scalar, 1, |b, is_scalar| {
        let (value, zero) = match is_scalar {
            true => (b.reshape_to(x, &[])?, b.constant(Tensor::zeros(dtype, &[])?)),
            false => (b.reduce(Reduction::Prod, shape, &[0])?, none),
        };
        let is_bool = b.dtype(value)? == DType::Bool;
        Ok(Values::from_elem(if is_bool { value } else { b.compare(Compare::Ne, value, zero)? }, 1))
    })?;
    Ok(result[0])
}

/// Some value of this type, as cheap as can be, for a result that nobody reads.
pub(crate) fn filler(b: &mut Builder, ty: &Type) -> Result<Value> {
    match ty {
        Type::Tensor(dtype, shape) => {
            let dims: Dims =
                shape.dims().unwrap_or_default().iter().map(|d| d.unwrap_or(0)).collect();
            Ok(b.constant(Tensor::zeros(*dtype, &dims)?))
        }
        Type::List { len, .. } => {
            let len = b.int(len.unwrap_or(0) as i64);
            b.list_new(Type::Never, len)
        }
        Type::Variable(content) => super::variables::stand_in(b, content),
        Type::Never | Type::Any => filler(b, &Type::Tensor(DType::Bool, Shape::scalar())),
    }
}
