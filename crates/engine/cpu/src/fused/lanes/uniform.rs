//! Indices that are the same in all lanes, so that one load serves where a gather would.
//!
//! ```text
//! for each point:              in lanes
//!     for k in 0..n:           each lane that is still going has the same k
//!         d = point - all[k]
//! ```

use anabranch_ir::{self as ir, Binary, Compare, Inst, Op, Prim, Program, Region, Type};
use anabranch_simd::{Ty, Value};
use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::control::Trips;

/// What each integer that may be uniform follows from.
pub type Sources = FxHashMap<ir::Value, ir::Values>;

/// The uniform integers that the indices of `body` need. Those from outside it have no sources.
pub fn uniform_indices(program: &Program, body: &Region) -> Sources {
    let is_index =
        |it: &ir::Value| [DType::I32, DType::I64].map(Type::scalar).contains(program.ty(*it));
    let (mut sources, mut signs, mut indices) = (Sources::default(), Sources::default(), vec![]);
    let mut operands = body.captures.to_vec();
    for inst in body.walk() {
        operands.extend(inst.op.operands().filter(|&it| program.constant(it).is_some()));
        let (prim, args) = match &inst.op {
            Op::Prim(prim, args) => (prim, args),
            Op::While(repeat) => {
                operands.extend(
                    repeat.body.results.iter().filter(|&&it| program.constant(it).is_some()),
                );
                let ends = repeat.inits.iter().zip(&repeat.body.results);
                let ends = ends.map(|(&init, &next)| [init, next].into_iter().collect());
                sources.extend(repeat.body.params.iter().copied().zip(ends));
                continue;
            }
            _ => continue,
        };
        match prim {
            Prim::Gather(_) | Prim::Slice { .. } | Prim::ListGet(_) => indices.push(args[1]),
            Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max)
            | Prim::Cast(_) => _ = sources.insert(inst.results[0], args[..].into()),
            Prim::Compare(Compare::Lt) if program.values.constant_int(args[1]) == Some(0) => {
                signs.insert(inst.results[0], args[..1].into());
            }
            Prim::Select if let Some(signed) = signs.get(&args[0]) => {
                sources
                    .insert(inst.results[0], [signed[0], args[1], args[2]].into_iter().collect());
            }
            _ => {}
        }
    }
    sources.extend(operands.into_iter().map(|it| (it, ir::Values::new())));
    sources.retain(|value, _| is_index(value));

    // An index that varies may have a uniform term.
    let all_sources = sources.clone();
    let mut users = Sources::default();
    for (&value, from) in &sources {
        from.iter().for_each(|&it| users.entry(it).or_default().push(value));
    }
    let mut varying = Vec::from_iter(users.keys().copied().filter(|it| !sources.contains_key(it)));
    while let Some(value) = varying.pop() {
        sources.remove(&value);
        varying.extend(users.remove(&value).unwrap_or_default());
    }
    let mut needed = FxHashSet::default();
    while let Some(value) = indices.pop() {
        indices
            .extend(all_sources.get(&value).filter(|_| needed.insert(value)).into_iter().flatten());
    }
    sources.retain(|value, _| needed.contains(value));
    sources
}

/// -1 if `x` is negative, and otherwise 0.
fn sign_mask(x: Value<'_>) -> Value<'_> {
    x.min(0).max(-1)
}

fn as_int32(x: Value<'_>) -> Value<'_> {
    ((x + (1 << 31)) & i64::from(u32::MAX)) - (1 << 31)
}

/// `x` where `signed` is negative, and otherwise `y`.
fn by_sign<'b>(signed: Value<'b>, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    y ^ ((x ^ y) & sign_mask(signed))
}

impl<'b> Trips<'_, 'b> {
    /// The one number that all active lanes have for `value`, if that is known.
    pub fn uniform(&mut self, value: ir::Value) -> Option<Value<'b>> {
        if !self.sources.get(&value)?.is_empty() {
            return self.uniforms.get(&value).copied();
        } else if let Some(constant) = self.program.values.constant_int(value) {
            return Some(self.b.index(constant));
        }
        let size = self.program.ty(value).dtype()?.size();
        Some(self.input(value)?.0.element(0, size).load_one(Ty::Index))
    }

    pub fn compute_uniform(&mut self, inst: &Inst, prim: &Prim) -> Option<()> {
        let result = *inst.results.first()?;
        let sources = self.sources.get(&result)?.clone();
        let x = sources.iter().map(|&it| self.uniform(it)).collect::<Option<Vec<_>>>()?;
        let exact = match prim {
            Prim::Binary(Binary::Add) => x[0] + x[1],
            Prim::Binary(Binary::Sub) => x[0] - x[1],
            Prim::Binary(Binary::Mul) => x[0] * x[1],
            Prim::Binary(Binary::Min) => x[0].min(x[1]),
            Prim::Binary(Binary::Max) => x[0].max(x[1]),
            Prim::Select => by_sign(x[0], x[1], x[2]),
            _ => x[0],
        };
        let is_narrow = self.program.ty(result).dtype() == Some(DType::I32);
        self.uniforms.insert(result, if is_narrow { as_int32(exact) } else { exact });
        Some(())
    }

    /// The first lane's int64, if a uniform number is added to one that rises from lane to lane.
    pub fn shifted(&mut self, op: Binary, [x, y]: [ir::Value; 2]) -> Option<Value<'b>> {
        (self.program.ty(x).dtype() == Some(DType::I64)).then_some(())?;
        match (op, self.consecutive.get(&x).copied(), self.consecutive.get(&y).copied()) {
            (Binary::Add, Some(first), None) => Some(first + self.uniform(y)?),
            (Binary::Add, None, Some(first)) => Some(first + self.uniform(x)?),
            (Binary::Sub, Some(first), None) => Some(first - self.uniform(y)?),
            _ => None,
        }
    }

    /// The address of a row, and -1 if it is among the `len` at `data`, or else 0.
    /// A load cannot be masked, so a row that does not exist gets an address that does.
    pub fn uniform_row(
        &self,
        (data, len): (Value<'b>, Value<'b>),
        row: Value<'b>,
        bytes: i64,
    ) -> (Value<'b>, Value<'b>) {
        let exists = sign_mask((row - len) & (row ^ -1));
        (by_sign(exists, data + row * bytes, self.b.param(0)), exists)
    }
}
