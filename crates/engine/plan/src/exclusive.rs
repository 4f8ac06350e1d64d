//! Finds the carries that a loop only reads parts of and updates, one version after another.
//!
//! ```text
//! b = while(a) |x| {
//!     e = gather(x, i)          no version is used once the next exists, and none is shared
//!     y = scatter(x, j, e)      or leaves except as the carry. So x, y and b can all be one
//!     yield y                   buffer, which is made writable once, before the loop
//! }
//! ```

use anabranch_ir::{Combine, Inst, Op, Prim, Program, Region, Value, While, deeper};
use anabranch_tensor::DType;

/// Each carry is traced through the whole body, so wider loops are left alone.
const MAX_CARRIES: usize = 64;

pub struct Exclusive {
    pub versions: Vec<Value>,
    /// The parameters and the results that stand for the buffer, in the branches and loops inside too.
    pub joins: Vec<Value>,
}

/// The carry at `position`, if it is such a buffer. A value that `is_copied` is never a view of another.
pub fn exclusive_carry(
    program: &Program,
    repeat: &While,
    position: usize,
    is_copied: &dyn Fn(Value) -> bool,
) -> Option<Exclusive> {
    let first = repeat.body.params[position];
    let is_plain =
        |it: DType| it.is_integer() || matches!(it, DType::Bool | DType::F32 | DType::F64);
    (repeat.inits.len() <= MAX_CARRIES && is_plain(program.ty(first).dtype()?)).then_some(())?;
    let mut chain = Chain { program, is_copied, versions: vec![], joins: vec![], updates: 0 };
    chain.repeat(repeat, position)?;
    let is_alike = |&it: &Value| program.ty(it) == program.ty(first);
    let Chain { versions, joins, updates, .. } = chain;
    (updates > 0 && versions.iter().all(is_alike)).then_some(Exclusive { versions, joins })
}

struct Chain<'a> {
    program: &'a Program,
    is_copied: &'a dyn Fn(Value) -> bool,
    versions: Vec<Value>,
    joins: Vec<Value>,
    updates: usize,
}

/// Where a region yields the buffer, if it does, and whether it has updated it.
type Outcome = (Option<usize>, bool);

impl Chain<'_> {
    fn repeat(&mut self, repeat: &While, position: usize) -> Option<()> {
        let [tested, carried] = [&repeat.cond, &repeat.body].map(|it| it.params[position]);
        self.versions.extend([tested, carried]);
        self.joins.extend([tested, carried]);
        (self.region(&repeat.cond, tested, false)? == (None, false)).then_some(())?;
        (self.region(&repeat.body, carried, false)?.0 == Some(position)).then_some(())
    }

    /// `is_invariant` inside a loop that only reads the buffer, where a large part would be viewed.
    fn region(&mut self, region: &Region, first: Value, is_invariant: bool) -> Option<Outcome> {
        let mut current = first;
        for inst in &region.insts {
            let used = Vec::from_iter(inst.op.uses().filter(|it| self.versions.contains(it)));
            if !used.is_empty() {
                used.iter().all(|&it| it == current).then_some(())?;
                current = deeper(|| self.inst(inst, current, is_invariant))?;
            }
        }
        let mut yielded =
            region.results.iter().enumerate().filter(|it| self.versions.contains(it.1));
        match (yielded.next(), yielded.next()) {
            (None, _) if current == first => Some((None, false)),
            (Some((at, &last)), None) if last == current => Some((Some(at), current != first)),
            _ => None,
        }
    }

    /// The version after an instruction that uses `current`.
    fn inst(&mut self, inst: &Inst, current: Value, is_invariant: bool) -> Option<Value> {
        let mut operands = inst.op.operands().enumerate().filter(|it| it.1 == current);
        let (position, again) = (operands.next().map(|it| it.0), operands.next());
        again.is_none().then_some(())?;
        let is_read = |prim: &Prim| matches!(prim, Prim::Gather(_) | Prim::Slice { .. });
        let next = match (&inst.op, position) {
            (Op::Prim(Prim::Shape, _), _) => return Some(current),
            (Op::Prim(prim, _), Some(0)) if is_read(prim) => {
                return (!is_invariant || (self.is_copied)(inst.results[0])).then_some(current);
            }
            (
                Op::Prim(Prim::Scatter(_, combine) | Prim::UpdateSlice { combine, .. }, args),
                Some(0),
            ) => {
                let is_ranked = args.iter().all(|&it| self.program.ty(it).rank().is_some());
                let adds =
                    *combine == Combine::Add && self.program.ty(current).dtype()? != DType::Bool;
                (is_ranked && (*combine == Combine::Set || adds)).then_some(())?;
                self.updates += 1;
                inst.results[0]
            }
            (Op::Fused(region), _) => {
                let reads = |it: &Inst| matches!(&it.op, Op::Prim(prim, _) if is_read(prim));
                let mut users =
                    region.insts.iter().filter(|it| it.op.uses().any(|it| it == current));
                return (users.all(reads) && !region.results.contains(&current)).then_some(current);
            }
            (Op::Case(case), None) => {
                let ends = case.branches.iter().map(|it| self.region(it, current, is_invariant));
                let ends = ends.collect::<Option<Vec<_>>>()?;
                ends.iter().all(|it| it.0 == ends[0].0).then_some(())?;
                let Some(position) = ends[0].0 else { return Some(current) };
                self.joins.push(inst.results[position]);
                inst.results[position]
            }
            (Op::While(repeat), None) => {
                let mut ends = [&repeat.cond, &repeat.body].into_iter();
                return ends
                    .all(|it| self.region(it, current, true) == Some((None, false)))
                    .then_some(current);
            }
            (Op::While(repeat), Some(position)) => {
                self.repeat(repeat, position)?;
                self.joins.push(inst.results[position]);
                inst.results[position]
            }
            _ => return None,
        };
        self.versions.push(next);
        Some(next)
    }
}
