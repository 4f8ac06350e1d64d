//! Replaces each kernel that is quicker as primitives, such as solving three equations, by those.
//! They then stay in registers, fuse, and run in lanes or on a GPU like any others.

use anabranch_interp::builder;
use anabranch_ir::{Builder, Inst, Op, Pass, Prim, Program, Rebuilder, rebuild};
use anabranch_tensor::Result;

pub fn unroll_kernels(program: &Program) -> Result<Program> {
    rebuild(program, builder(), &mut Unroll)
}

struct Unroll;

impl<'p> Pass<'p> for Unroll {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if let Op::Prim(Prim::Host(host), args) = &inst.op {
            let args = r.values(b, args)?;
            if let Some(results) = host.unroll(b, &args)? {
                r.bind(&inst.results, &results);
                return Ok(());
            }
        }
        r.copy(self, b, inst)
    }
}
