//! Special functions.

use anabranch_ir::{Combine, Unary};
use anabranch_library::special::Function;
use anabranch_tensor::Result;

use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

macro_rules! functions {
    ($($Function:ident = $op:literal,)*) => {
        pub(super) const OPS: &[Op] = &[
            $(single($op, |s| Ok(Function::$Function.of(&s.all_inputs()))),)*
            single("CumulativeLogsumexp", running_log_sum),
        ];

        pub(crate) fn op_of(function: Function) -> &'static str {
            match function { $(Function::$Function => $op,)* }
        }
    };
}

functions! {
    LogGamma = "Lgamma",
    Digamma = "Digamma",
    Polygamma = "Polygamma",
    Zeta = "Zeta",
    InverseErf = "Erfinv",
    InverseNormal = "Ndtri",
    LowerGamma = "Igamma",
    UpperGamma = "Igammac",
    IncompleteBeta = "Betainc",
    LowerGammaSlope = "IgammaGradA",
    BesselI0 = "BesselI0",
    BesselI0e = "BesselI0e",
    BesselI1 = "BesselI1",
    BesselI1e = "BesselI1e",
    BesselK0 = "BesselK0",
    BesselK0e = "BesselK0e",
    BesselK1 = "BesselK1",
    BesselK1e = "BesselK1e",
    BesselJ0 = "BesselJ0",
    BesselJ1 = "BesselJ1",
    BesselY0 = "BesselY0",
    BesselY1 = "BesselY1",
    Dawson = "Dawsn",
    Spence = "Spence",
    FresnelSin = "FresnelSin",
    FresnelCos = "FresnelCos",
}

fn running_log_sum(s: NodeSite) -> Result<Term> {
    let (x, exclusive, reverse) =
        (s.input(0), s.attr::<bool>("exclusive")?, s.attr::<bool>("reverse")?);
    s.promise(x.known_shape());
    let axis = x.axis(s.input(1).known_int()?)?;
    let (len, mut dims) = (x.dim(axis), x.dims()?);
    dims[axis] = s.int(1);
    let nothing = s.number(x.dtype(), f64::NEG_INFINITY).broadcast(&dims);
    let results = s.repeat(len, &[x, nothing], &|trip, carries| {
        let at = if reverse { len - 1 - trip } else { trip };
        let (before, next) = (carries[1], x.slice(axis, at, s.int(1)));
        let high = before.max(next);
        let gap =
            (before.ge(next).select(next, before) - high).only_where(high.abs().lt(f64::INFINITY));
        let total = high + gap.unary(Unary::Softplus);
        vec![
            carries[0].update_slice(
                axis,
                at,
                1,
                if exclusive { before } else { total },
                Combine::Set,
            ),
            total,
        ]
    })?;
    Ok(results[0])
}
