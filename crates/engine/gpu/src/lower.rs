//! Rewrites what shaders lack in what they have: the library's kernels as their formulas, and complex
//! numbers as pairs of real tensors.

use anabranch_ir::{Builder, Inst, Op, Pass, Prim, Program, Rebuilder, rebuild};
use anabranch_library::{Kernel, complex};
use anabranch_tensor::Result;
use anabranch_transform::optimize;

use crate::device::Features;

/// The new program, unless there is nothing to rewrite.
pub fn lower(program: &Program, features: Features) -> Result<Option<Program>> {
    let mut pass = Formulas { features };
    let has_work = program.walk().any(|inst| pass.kernel(program, inst).is_some());
    let spelled =
        has_work.then(|| rebuild(program, anabranch_interp::builder(), &mut pass)).transpose()?;
    let split = complex::split(spelled.as_ref().unwrap_or(program))?;
    split.or(spelled).map(|it| optimize(&it)).transpose()
}

struct Formulas {
    features: Features,
}

impl Formulas {
    fn kernel(&self, program: &Program, inst: &Inst) -> Option<Kernel> {
        let Op::Prim(Prim::Host(host), args) = &inst.op else { return None };
        let kernel = host.downcast().filter(|it| !matches!(it, Kernel::Sorting(_)))?;
        self.features.holds(program.ty(args[0]).dtype()?.real()).then_some(*kernel)
    }
}

impl<'p> Pass<'p> for Formulas {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if let Some(kernel) = self.kernel(r.old, inst) {
            let args = r.values(b, &Vec::from_iter(inst.op.operands()))?;
            if let Some(results) = kernel.in_primitives(b, &args)? {
                r.bind(&inst.results, &results);
                return Ok(());
            }
        }
        r.copy(self, b, inst)
    }
}
