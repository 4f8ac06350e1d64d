//! Keeps an index or a slice that is out of range an error.
//!
//! ONNX's `Gather` counts a negative index from the end and its `Slice` clamps, so either would give
//! a result where the program fails. Only an index that is too large stops a run there.

use anabranch_ir::{Builder, Effects, Indexing, Inst, Op, Pass, Prim, Program, Rebuilder, rebuild};
use anabranch_library::formula::{Term, build};
use anabranch_tensor::Result;

/// Out of range in any tensor, also with the offset of a batch added.
const FAR: i64 = 1 << 60;

pub fn guard(program: &Program) -> Result<Program> {
    rebuild(program, anabranch_interp::builder(), &mut Guard)
}

struct Guard;

impl<'p> Pass<'p> for Guard {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let (Op::Prim(prim, args), true) = (&inst.op, inst.effects.intersects(Effects::MAY_FAIL))
        else {
            return r.copy(self, b, inst);
        };
        let args = r.values(b, args)?;
        if args.iter().any(|&arg| b.ty(arg).rank().is_none()) {
            return r.copy(self, b, inst);
        }
        let results = build(b, &args, |s, args| {
            let Some((at, position)) = checked_position(prim, args) else { return Ok(vec![]) };
            let mut args = args.to_vec();
            args[at] = position;
            Ok(vec![s.prim(prim.clone(), &args)])
        })?;
        if results.is_empty() {
            return r.copy(self, b, inst);
        }
        r.bind(&inst.results, &results);
        Ok(())
    }
}

/// Which operand says where, and what to put in its place.
fn checked_position<'a>(prim: &Prim, args: &[Term<'a>]) -> Option<(usize, Term<'a>)> {
    let is_inside = |at: Term<'a>, axis: usize| at.ge(0) & at.lt(args[0].dim(axis));
    let start = |start: Term<'a>, len: Term<'a>, axis: usize, stride: isize| {
        let (start, len) = (start.index(), len.index());
        let ends = is_inside(start, axis) & is_inside(start + (len - 1) * stride as i64, axis);
        let is_bad = !(len.eq(0) | (len.gt(0) & ends));
        start + start.site.vector(&[start.site.int(0)]).gather(0, is_bad.index())
    };
    Some(match *prim {
        Prim::Gather(Indexing { axis, lenient: false, .. })
        | Prim::Scatter(Indexing { axis, lenient: false, .. }, _) => {
            let indices = args[1].index();
            (1, is_inside(indices, axis).select(indices, indices.site.int(FAR)))
        }
        Prim::Slice { axis, stride } => (1, start(args[1], args[2], axis, stride)),
        Prim::UpdateSlice { axis, stride, .. } => {
            (2, start(args[2], args[1].dim(axis), axis, stride))
        }
        _ => return None,
    })
}
