//! Half floats as float32, and reductions and products of other integers as int32 or int64.

use anabranch_ir::{
    Binary, Builder, Class, Compare, ConvSpec, Inst, Op, Pass, Prim, Program, Rebuilder,
};
use anabranch_ir::{Reduction, Role, Value};
use anabranch_library::formula::{Term, build};
use anabranch_tensor::{DType, Result, Tensor, err};

use super::convolution::{by_limbs, is_stencil, stencil};

pub(super) struct Widen {
    pub small: usize,
}

enum Rewrite {
    ThroughFloat32,
    ThroughInt32,
    AsSigned,
    CheckedDivision,
    Stencil(ConvSpec),
    ByLimbs,
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn reduction_of(prim: &Prim) -> Option<Reduction> {
    match *prim {
        Prim::Reduce { op, .. } | Prim::ArgReduce { op, .. } | Prim::Cumulative { op, .. } => {
            Some(op)
        }
        Prim::SumTo | Prim::MatMul { .. } => Some(Reduction::Sum),
        _ => None,
    }
}

impl Widen {
    pub fn has_work(&self, program: &Program, inst: &Inst) -> bool {
        self.rewrite(program, inst).is_some()
    }

    fn rewrite(&self, program: &Program, inst: &Inst) -> Option<Rewrite> {
        let (Op::Prim(prim, args), &[result]) = (&inst.op, &inst.results[..]) else { return None };
        let (from, to) = (program.ty(*args.first()?).dtype()?, program.ty(result).dtype()?);
        let is_large =
            |&value: &Value| program.ty(value).element_count().is_none_or(|n| n > self.small);
        let computes = match prim {
            Prim::Unary(_) | Prim::Binary(_) | Prim::Compare(_) | Prim::Accumulate => true,
            Prim::Cast(_) => from != DType::F32 && to != DType::F32,
            _ => {
                matches!(prim.info().class, Class::Tensor | Class::Rowwise) && !prim.info().in_place
            }
        };
        if let Prim::Conv(spec) = *prim
            && is_stencil(program.ty(args[0]), program.ty(args[1]))
        {
            return Some(Rewrite::Stencil(spec));
        } else if matches!(prim, Prim::Conv(_)) && from.is_integer() && from.size() <= 4 {
            return (from != DType::I32).then_some(Rewrite::ThroughInt32);
        } else if matches!(prim, Prim::Conv(_) | Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_))
            && from.is_integer()
        {
            return Some(Rewrite::ByLimbs);
        } else if is_half(from) || is_half(to) {
            return computes.then_some(Rewrite::ThroughFloat32);
        }
        (args.iter().any(is_large) || is_large(&result)).then_some(())?;
        if let Prim::Binary(op) = prim {
            let is_known = program.constant(args[1]).is_some_and(is_nowhere_zero);
            return (op.fails_if(from) == Some(Compare::Eq) && !is_known)
                .then_some(Rewrite::CheckedDivision);
        }
        reduction_of(prim)?;
        match from {
            DType::I8 | DType::U8 | DType::I16 | DType::U16 => Some(Rewrite::ThroughInt32),
            DType::Bool if matches!(prim, Prim::Cumulative { .. }) => Some(Rewrite::ThroughInt32),
            DType::U32 | DType::U64 => Some(Rewrite::AsSigned),
            _ => None,
        }
    }
}

impl<'p> Pass<'p> for Widen {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let (Op::Prim(prim, args), Some(rewrite)) = (&inst.op, self.rewrite(r.old, inst)) else {
            return r.copy(self, b, inst);
        };
        let (args, to) = (r.values(b, args)?, r.old.ty(inst.results[0]).dtype());
        // An operand that has turned out to fail has no dtype.
        let Some(to) = to.filter(|_| args.iter().all(|&arg| b.ty(arg).dtype().is_some())) else {
            return r.copy(self, b, inst);
        };
        let results = build(b, &args, |_, args| {
            Ok(vec![match rewrite {
                Rewrite::ThroughFloat32 => through_float32(prim, args).cast(to),
                Rewrite::ThroughInt32 => through_int32(prim, args).cast(to),
                Rewrite::AsSigned => as_signed(prim, args),
                Rewrite::Stencil(spec) => stencil(spec, args[0], args[1])?,
                Rewrite::ByLimbs => by_limbs(prim, args),
                Rewrite::CheckedDivision => checked_division(prim, args)?,
            }])
        })?;
        r.bind(&inst.results, &results);
        Ok(())
    }
}

/// `prim` on `args`, of which those that are data have been converted.
fn on_data<'a>(prim: &Prim, args: &[Term<'a>], convert: impl Fn(Term<'a>) -> Term<'a>) -> Term<'a> {
    let info = prim.info();
    let operand = |i: usize| if info.role(i) == Role::Data { convert(args[i]) } else { args[i] };
    args[0].site.prim(prim.clone(), &Vec::from_iter((0..args.len()).map(operand)))
}

fn through_float32<'a>(prim: &Prim, args: &[Term<'a>]) -> Term<'a> {
    match prim {
        // Even a subnormal that is flushed is true.
        Prim::Cast(DType::Bool) => {
            let bits = args[0].site.prim(Prim::Bitcast(DType::U16), args);
            bits.binary(Binary::And, bits.site.number(DType::U16, f64::from(i16::MAX)))
        }
        Prim::Cast(_) => args[0].cast(DType::F32),
        Prim::Iota(_) => args[0].site.iota_of(DType::F32, args[0]),
        _ => on_data(prim, args, Term::widened),
    }
}

fn through_int32<'a>(prim: &Prim, args: &[Term<'a>]) -> Term<'a> {
    let (wide, dtype) = (on_data(prim, args, |x| x.cast(DType::I32)), args[0].dtype());
    let bound = |x: f64| wide.site.number(DType::F32, x).cast(dtype).cast(DType::I32);
    // The extreme of no elements is the narrow dtype's own.
    match reduction_of(prim).filter(|_| !matches!(prim, Prim::ArgReduce { .. })) {
        Some(Reduction::Max) if dtype == DType::Bool => wide.max(0),
        Some(Reduction::Max) => wide.max(bound(f64::NEG_INFINITY)),
        Some(Reduction::Min) => wide.min(bound(f64::INFINITY)),
        _ => wide,
    }
}

/// Sums and products have the same bits, and flipping the highest keeps the order.
fn as_signed<'a>(prim: &Prim, args: &[Term<'a>]) -> Term<'a> {
    let (site, dtype) = (args[0].site, args[0].dtype());
    let signed = if dtype == DType::U32 { DType::I32 } else { DType::I64 };
    let orders = matches!(reduction_of(prim), Some(Reduction::Max | Reduction::Min));
    let highest = site.number(DType::F32, f64::NEG_INFINITY).cast(signed);
    let flipped = |x: Term<'a>| if orders { x.binary(Binary::Xor, highest) } else { x };
    let result = on_data(prim, args, |x| flipped(site.prim(Prim::Bitcast(signed), &[x])));
    match prim {
        Prim::ArgReduce { .. } => result,
        _ => site.prim(Prim::Bitcast(dtype), &[flipped(result)]),
    }
}

fn is_nowhere_zero(tensor: &Tensor) -> bool {
    tensor.to_i64s().is_ok_and(|all| !all.contains(&0))
}

/// Whether `y` is `where(z == 0, constant, z)`, by which a front gives division by zero a result.
fn avoids_zero(y: Term) -> Option<bool> {
    let (Prim::Select, choice) = y.producer()? else { return None };
    let (Prim::Compare(Compare::Eq), test) = choice[0].producer()? else { return None };
    let is_zero = test[1].as_constant()?.to_i64s().ok()?.iter().all(|&n| n == 0);
    Some(is_zero && test[0].is(choice[2]) && is_nowhere_zero(&choice[1].as_constant()?))
}

fn checked_division<'a>(prim: &Prim, args: &[Term<'a>]) -> Result<Term<'a>> {
    if avoids_zero(args[1]) != Some(true) && args.iter().all(|arg| arg.ty().rank().is_some()) {
        let is_valid = args[1].ne(0).all() | args[0].element_count().eq(0);
        let (site, is_valid) = (is_valid.site, is_valid.value()?);
        site.with(|b| b.require(is_valid, err!("integer division by zero"), &[]))?;
    }
    Ok(args[0].site.prim(prim.clone(), args))
}
