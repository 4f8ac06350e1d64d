//! Rewrites primitives until each is one that `nodes` has an op for, in a dtype that ONNX Runtime has
//! a kernel for. A rule may use any primitive, since the pass is repeated.

use std::collections::BTreeMap;

use anabranch_ir::{
    Binary, Builder, Combine, Compare, Datum, Env, Host, HostOp, Inst, Op, Pass, Prim, Program,
    Reason, Rebuilder, Reduction, Type, Unary, rebuild,
};
use anabranch_library::formula::{Term, build};
use anabranch_tensor::{DType, Relevance, Result, Shape, bail};
use anabranch_transform::without_derivatives;

use super::{arithmetic, inexpressible, movement};
use crate::graph::Attr;

/// The longest chain of rules is well under this.
const MAX_ROUNDS: usize = 16;

pub fn lower(mut program: Program) -> Result<Program> {
    for _ in 0..MAX_ROUNDS {
        let mut pass = Lower { has_changed: false };
        program = without_derivatives(rebuild(&program, anabranch_interp::builder(), &mut pass)?)?;
        if !pass.has_changed {
            return Ok(program);
        }
    }
    bail!(Internal, "the rewrites for ONNX do not end")
}

struct Lower {
    has_changed: bool,
}

impl<'p> Pass<'p> for Lower {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let (Op::Prim(prim, args), name) = (&inst.op, || inst.op.name()) else {
            return r.copy(self, b, inst);
        };
        let (args, types) = (r.values(b, args)?, r.old_types(&inst.results));
        let refuse = |what: String| Err(inst.origin.blame(inexpressible(what)));
        let mut dtypes =
            b.types(&args).into_iter().chain(types.clone()).filter_map(|ty| ty.dtype());
        if dtypes.any(DType::is_complex) {
            return refuse(format!("{} of complex numbers", name()));
        }
        let rewritten = build(b, &args, |_, args| match (&types[..], args) {
            ([Type::Tensor(dtype, shape)], [_, ..]) => {
                let result = rewrite(prim, args, *dtype, shape)?;
                Ok(Vec::from_iter(result.map(|it| it.expect(shape.clone()))))
            }
            _ => Ok(vec![]),
        });
        match (rewritten, prim) {
            (Ok(results), _) if !results.is_empty() => {
                r.bind(&inst.results, &results);
                self.has_changed = true;
                Ok(())
            }
            (Ok(_), Prim::Host(host)) if host.downcast::<Written>().is_none() => {
                match host.miss() {
                    Some(Reason::TranslatedAtRunTime { op }) => refuse(format!(
                        "{op}, for which a rank, an axis or a size is unknown until run time,"
                    )),
                    _ => refuse(name()),
                }
            }
            (Ok(_), _) => r.copy(self, b, inst),
            (Err(error), _) if matches!(error.relevance(), Relevance::Premature { .. }) => {
                refuse(format!("{}, for which a rank or a size is unknown until run time,", name()))
            }
            (Err(error), _) => Err(inst.origin.blame(error)),
        }
    }
}

/// The result, of this dtype and shape, by other primitives, unless `prim` can stay as it is.
fn rewrite<'a>(
    prim: &Prim,
    args: &[Term<'a>],
    dtype: DType,
    shape: &Shape,
) -> Result<Option<Term<'a>>> {
    let (s, own) = (args[0].site, if *prim == Prim::Select { dtype } else { args[0].dtype() });
    if let Some(wide) = wider(prim, own) {
        let is_data = |at: usize| match prim {
            Prim::Select => at > 0,
            Prim::Scatter(..) => at != 1,
            Prim::Broadcast | Prim::SumTo => at == 0,
            Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_) => at < 2,
            _ => true,
        };
        let args = args
            .iter()
            .enumerate()
            .map(|(at, &arg)| if is_data(at) { arg.cast(wide) } else { arg });
        return Ok(Some(s.prim(prim.clone(), &Vec::from_iter(args)).cast(dtype)));
    }
    match arithmetic::rewrite(prim, args, shape)? {
        Some(result) => Ok(Some(result)),
        None => movement::rewrite(prim, args, shape),
    }
}

/// The dtype in which to do `prim` on `dtype`, if not in its own.
fn wider(prim: &Prim, dtype: DType) -> Option<DType> {
    // Whether it gives the same bits on signed integers as on unsigned ones.
    let is_modular = match prim {
        Prim::Binary(Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr)
        | Prim::Unary(Unary::Not)
        | Prim::Scatter(_, Combine::Set) => return None,
        Prim::Compare(Compare::Eq | Compare::Ne) if dtype == DType::Bool => return None,
        Prim::Broadcast => return (dtype == DType::BF16).then_some(DType::F32),
        Prim::Select
        | Prim::Pad { .. }
        | Prim::SumTo
        | Prim::Unary(Unary::Neg)
        | Prim::Reduce { op: Reduction::Sum | Reduction::Prod, .. }
        | Prim::Cumulative { op: Reduction::Sum, .. } => true,
        Prim::Unary(_) | Prim::Binary(_) | Prim::Compare(_) | Prim::Scatter(..) => false,
        Prim::Reduce { .. }
        | Prim::ArgReduce { .. }
        | Prim::Cumulative { .. }
        | Prim::Softmax { .. } => false,
        Prim::MatMul { .. } | Prim::Conv(_) | Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_) => {
            false
        }
        _ => return None,
    };
    match dtype {
        DType::F16 | DType::BF16 => Some(DType::F32),
        DType::Bool | DType::I8 | DType::I16 | DType::U8 | DType::U16 => Some(DType::I32),
        DType::U32 => Some(DType::I64),
        DType::U64 if is_modular => Some(DType::I64),
        _ => None,
    }
}

/// A node to write. It never runs here.
pub struct Written {
    pub op: &'static str,
    pub attrs: BTreeMap<String, Attr>,
    types: Vec<Type>,
}

impl HostOp for Written {
    fn name(&self) -> &str {
        self.op
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.types.clone())
    }

    fn run(&self, _: &[Datum], _: &Env) -> Result<Vec<Datum>> {
        bail!(Internal, "{} is only for writing", self.op)
    }

    fn folds(&self) -> bool {
        false
    }
}

/// The last output of a node whose outputs have these types.
pub fn node<'a>(
    op: &'static str,
    attrs: &[(&str, Attr)],
    args: &[Term<'a>],
    types: &[Type],
) -> Term<'a> {
    let attrs = attrs.iter().map(|(name, attr)| (name.to_string(), attr.clone())).collect();
    let written = Prim::Host(Host::new(Written { op, attrs, types: types.into() }));
    let values = anabranch_library::formula::values(args);
    args[0].site.build(|b| Ok(b.emit(written, &values?)?[types.len() - 1]))
}
