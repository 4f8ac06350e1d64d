//! What may be fused, and a fused region's run: its guards, its results' memory and its nest.

use std::sync::Arc;

use anabranch_ir::{Inst, Op, Program, Region, Value};
use anabranch_plan::{Guard, Loops, MAX_EXTENT, Nest, Size, Target, Unknown};
use anabranch_tensor::{DType, Dims, Result};

use super::nest::{Launch, reductions};
use super::{all_are, unsupported};
use crate::device::{Array, Features, Stream};
use crate::wgsl;

/// Integers and bools in tensors this small are mostly shapes and counters, which the host keeps.
const BOOKKEEPING: usize = 16;

/// Every dispatch is dear, so even scalars are fused.
pub fn target(features: Features) -> Target {
    let supports = match (features.int64, features.float64) {
        (true, true) => is_fusible::<true, true>,
        (true, false) => is_fusible::<true, false>,
        (false, _) => is_fusible::<false, false>,
    };
    Target { small: 0, supports }
}

fn is_fusible<const INT64: bool, const FLOAT64: bool>(program: &Program, inst: &Inst) -> bool {
    let Op::Prim(prim, args) = &inst.op else { return false };
    let Some((&last, dtype)) = args.last().and_then(|it| Some((it, program.ty(*it).dtype()?)))
    else {
        return false;
    };
    let is_data = |&value: &Value| {
        let ty = program.ty(value);
        ty.dtype().is_some_and(DType::is_float)
            || ty.element_count().is_none_or(|it| it > BOOKKEEPING)
    };
    let is_safe = || program.constant(last).is_some_and(|it| all_are(it, |it| it != 0));
    let features = Features { int64: INT64, float64: FLOAT64, software: false };
    unsupported(features, program, inst).is_none()
        && args.iter().chain(&inst.results).any(is_data)
        && wgsl::loop_rounds(prim, dtype) == 0
        && (wgsl::domain_error(prim, dtype, "").is_none() || is_safe())
}

pub struct Fused {
    /// What the nest loads, and then what only its sizes depend on.
    inputs: Vec<Value>,
    loaded: usize,
    unknowns: Vec<Unknown>,
    guards: Vec<Guard>,
    results: Vec<(DType, Vec<Size>)>,
    /// For each result, the inputs that it can be written over.
    donors: Vec<Vec<usize>>,
    loops: Arc<Loops>,
}

impl Fused {
    /// `None` for a region that must run as it is written, such as a filter.
    pub fn of(program: &Program, region: &Region) -> Option<Self> {
        let Nest { mut inputs, unknowns, guards, results, loops, .. } = Nest::of(program, region)?;
        loops.filter().is_none().then_some(())?;
        let (loaded, in_step) = (inputs.len(), reductions(&loops).next().is_none());
        let donors =
            |result| (0..loaded).filter(|&it| in_step && loops.can_overwrite(it, result)).collect();
        let donors = (0..results.len()).map(donors).collect();
        for &(Unknown::Dim(value, _) | Unknown::Element(value, _)) in &unknowns {
            if !inputs.contains(&value) {
                inputs.push(value);
            }
        }
        let typed = |(&value, dims)| Some((program.ty(value).dtype()?, dims));
        let results = region.results.iter().zip(results).map(typed).collect::<Option<_>>()?;
        Some(Self { inputs, loaded, unknowns, guards, results, donors, loops: loops.into() })
    }

    /// The captures and constants that [`run`](Self::run) takes.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// Gives the results. If a guard fails, or needs a number that the host lacks, it gives the
    /// inputs back instead.
    pub fn run(
        &self,
        stream: &mut Stream,
        inputs: Vec<Array>,
    ) -> Result<Result<Vec<Array>, Vec<Array>>> {
        let Some(Sizes { unknowns, extents, results: shapes }) = self.sizes(&inputs) else {
            return Ok(Err(inputs));
        };
        let mut results = vec![];
        for (((dtype, _), dims), donors) in self.results.iter().zip(&shapes).zip(&self.donors) {
            // Once taken, a donor is shared.
            let suits =
                |it: &&Array| it.dtype() == *dtype && it.dims() == &dims[..] && it.is_unshared();
            let donor = donors.iter().map(|&input| &inputs[input]).find(suits);
            results.push(donor.cloned().map_or_else(|| stream.allocate(*dtype, dims), Ok)?);
        }
        let launch = Launch {
            loops: self.loops.clone(),
            operands: inputs[..self.loaded].iter().chain(&results).collect(),
            inputs: self.loaded,
            unknowns: &unknowns,
            extents: &extents,
            failure_code: 0,
        };
        launch.run(stream)?;
        Ok(Ok(results))
    }

    fn sizes(&self, inputs: &[Array]) -> Option<Sizes> {
        let moderate = |size: i128| (0..MAX_EXTENT.into()).contains(&size).then_some(size as usize);
        let input = |value| inputs.get(self.inputs.iter().position(|&it| it == value)?);
        let unknown = |unknown: &Unknown| match *unknown {
            Unknown::Dim(value, axis) => moderate(*input(value)?.dims().get(axis)? as i128),
            Unknown::Element(value, at) => {
                moderate((*input(value)?.known()?.to_i64s().ok()?.get(at)?).into())
            }
        };
        let unknowns: Dims = self.unknowns.iter().map(unknown).collect::<Option<_>>()?;
        let evaluate = |size: &Size| {
            size.products().try_fold(0i128, |sum, (factors, constant)| {
                let mut factors = factors.iter().map(|&it| unknowns[it] as i128);
                sum.checked_add(factors.try_fold(constant.into(), i128::checked_mul)?)
            })
        };
        let holds = |guard: &Guard| match guard {
            Guard::Zero(size) => evaluate(size) == Some(0),
            Guard::NotNegative(size) => evaluate(size) >= Some(0),
        };
        self.guards.iter().all(holds).then_some(())?;
        let dim = |size| moderate(evaluate(size)?);
        let extents: Dims =
            self.loops.axes.iter().map(|it| dim(&it.extent)).collect::<Option<_>>()?;
        extents
            .iter()
            .try_fold(1, |steps, &extent| moderate(steps as i128 * extent.max(1) as i128))?;
        let results = self.results.iter().map(|(_, dims)| dims.iter().map(dim).collect());
        Some(Sizes { results: results.collect::<Option<_>>()?, unknowns, extents })
    }
}

/// What a nest's formulas come to in one run.
struct Sizes {
    unknowns: Dims,
    extents: Dims,
    results: Vec<Dims>,
}
