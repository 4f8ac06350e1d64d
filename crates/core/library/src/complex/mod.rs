//! Holds a complex tensor as two real ones, through arithmetic, loops and branches.
//!
//! Each old value is still bound to a complex one, which joins the parts. Only what has no formula
//! uses that, such as a Fourier transform or a result, and the others are dropped as dead code.

mod functions;
mod primitives;

use crate::formula::build;
use anabranch_ir::{Binary, Builder, Case, Class, Inst, LoopPart, Op, Pass, Prim, Program};
use anabranch_ir::{Rebuilder, Region, Type, Unary, Value, Values, While, rebuild};
use anabranch_tensor::{DType, Result};
use rustc_hash::FxHashMap;

use self::primitives::{formula, has_formula};

/// The new program, unless there is nothing to rewrite. It has dead code.
pub fn split(program: &Program) -> Result<Option<Program>> {
    let mut pass = Planar::default();
    has_work(program).then(|| rebuild(program, anabranch_interp::builder(), &mut pass)).transpose()
}

#[derive(Default)]
struct Planar {
    /// By old value.
    parts: FxHashMap<Value, [Value; 2]>,
}

fn is_complex(ty: &Type) -> bool {
    ty.dtype().is_some_and(DType::is_complex) && ty.rank().is_some()
}

fn is_rewritten(program: &Program, inst: &Inst) -> bool {
    let Op::Prim(prim, args) = &inst.op else { return false };
    let types = || args.iter().chain(&inst.results).map(|&value| program.ty(value));
    has_formula(prim)
        && types().any(is_complex)
        && types().all(|ty| ty.dtype().and(ty.rank()).is_some())
}

fn has_work(program: &Program) -> bool {
    let only_moves = |inst: &Inst| match &inst.op {
        Op::Prim(Prim::Unary(Unary::Real | Unary::Imag) | Prim::Shape, _) => true,
        Op::Prim(prim, _) => prim.info().class == Class::Movement,
        _ => false,
    };
    program.walk().any(|inst| is_rewritten(program, inst) && !only_moves(inst))
}

impl<'p> Pass<'p> for Planar {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        // A loop's body may be built more than once.
        inst.results.iter().for_each(|result| _ = self.parts.remove(result));
        match &inst.op {
            Op::Prim(Prim::Binary(Binary::Complex), args) => {
                let parts = r.values(b, args)?;
                let is_known = parts.iter().all(|&part| b.ty(part).fixed_dims().is_some());
                if let Some(dims) = r.old.ty(inst.results[0]).fixed_dims().filter(|_| is_known) {
                    let shape = b.dims(&dims);
                    let parts = [b.broadcast(parts[0], shape)?, b.broadcast(parts[1], shape)?];
                    self.parts.insert(inst.results[0], parts);
                }
                r.copy(self, b, inst)
            }
            Op::Prim(prim, args) if is_rewritten(r.old, inst) => self.prim(r, b, inst, prim, args),
            Op::Case(case) => self.case(r, b, inst, case),
            Op::While(repeat) => self.repeat(r, b, inst, repeat),
            _ => r.copy(self, b, inst),
        }
    }
}

impl<'p> Planar {
    fn known(&self, b: &Builder, old: Value) -> Option<[Value; 2]> {
        self.parts.get(&old).copied().filter(|parts| parts.iter().all(|&part| b.in_scope(part)))
    }

    /// Anything that is not complex comes twice.
    fn parts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, old: Value) -> Result<[Value; 2]> {
        let whole = r.value(b, old)?;
        if !b.ty(whole).dtype().is_some_and(DType::is_complex) {
            return Ok([whole; 2]);
        }
        match self.known(b, old) {
            Some(parts) => Ok(parts),
            None => Ok([b.unary(Unary::Real, whole)?, b.unary(Unary::Imag, whole)?]),
        }
    }

    /// The counterparts of `old`, with two for each that is `split`.
    fn spread(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        old: &[Value],
        split: &[bool],
    ) -> Result<Values> {
        let mut new = Values::new();
        for (&old, &is_split) in old.iter().zip(split) {
            match is_split {
                true => new.extend(self.parts(r, b, old)?),
                false => new.push(r.value(b, old)?),
            }
        }
        Ok(new)
    }

    /// Binds `old` to values that are laid out as [`spread`](Self::spread) gives them.
    fn gather(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        (old, split): (&[Value], &[bool]),
        mut new: &[Value],
    ) -> Result<()> {
        for (&old, &is_split) in old.iter().zip(split) {
            let own = new.split_off(..1 + usize::from(is_split)).expect("there are enough values");
            let mut whole = own[0];
            if let &[real, imaginary] = own {
                self.parts.insert(old, [real, imaginary]);
                whole = b.binary(Binary::Complex, real, imaginary)?;
            }
            r.bind(&[old], &[whole]);
        }
        Ok(())
    }

    fn prim(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        prim: &Prim,
        args: &[Value],
    ) -> Result<()> {
        // Moving whole numbers is quicker than taking them apart first.
        let moves = prim.info().class == Class::Movement || *prim == Prim::Shape;
        let fails = r.values(b, args)?.iter().any(|&arg| b.ty(arg).rank().is_none());
        if fails || moves && args.iter().all(|&arg| self.known(b, arg).is_none()) {
            return r.copy(self, b, inst);
        }
        let parts = self.spread(r, b, args, &vec![true; args.len()])?;
        let first = r.value(b, args[0])?;
        let from = b.dtype(first)?;
        let results = build(b, &parts, |_, parts| Ok(formula(prim, from, parts.as_chunks().0)))?;
        self.gather(r, b, (&inst.results, &[results.len() == 2]), &results)
    }

    fn case(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        case: &'p Case,
    ) -> Result<()> {
        let split = Vec::from_iter(inst.results.iter().map(|&it| is_complex(r.old.ty(it))));
        let (selector, count) =
            (r.value(b, case.selector)?, split.iter().filter(|&&it| it).count());
        let results = b.case(selector, case.branches.len(), split.len() + count, |b, branch| {
            self.insts(r, b, &case.branches[branch])?;
            self.spread(r, b, &case.branches[branch].results, &split)
        })?;
        self.gather(r, b, (&inst.results, &split), &results)
    }

    fn repeat(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        repeat: &'p While,
    ) -> Result<()> {
        let (old, While { inits, cond, body, checkpoints }) = (r.old, repeat);
        // A kernel takes whole numbers, so its loop would join and split them on every trip.
        let is_kernel = |inst: &Inst| {
            matches!(inst.op, Op::Prim(Prim::Host(_), _))
                && inst.results.iter().any(|&result| is_complex(old.ty(result)))
        };
        let may_split = !body.walk().any(is_kernel);
        let split =
            Vec::from_iter(inst.results.iter().map(|&it| may_split && is_complex(old.ty(it))));
        for &capture in body.captures.iter().filter(|&&it| may_split && is_complex(old.ty(it))) {
            let parts = self.parts(r, b, capture)?;
            self.parts.insert(capture, parts);
        }
        let types = |(&result, &is_split): (&Value, &bool)| match old.ty(result) {
            Type::Tensor(dtype, shape) if is_split => {
                vec![Type::Tensor(dtype.real(), shape.clone()); 2]
            }
            ty => vec![ty.clone()],
        };
        let hint = Vec::from_iter(inst.results.iter().zip(&split).flat_map(types));
        let inits = self.spread(r, b, inits, &split)?;
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            let (region, results): (&Region, &[bool]) =
                if part == LoopPart::Cond { (cond, &[false]) } else { (body, &split) };
            self.gather(r, b, (&region.params, &split), carries)?;
            self.insts(r, b, region)?;
            self.spread(r, b, &region.results, results)
        })?;
        let results = b.emit_while(While { checkpoints: *checkpoints, ..new })?;
        self.gather(r, b, (&inst.results, &split), &results)
    }
}
