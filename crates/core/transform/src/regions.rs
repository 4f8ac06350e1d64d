//! What several passes ask of regions, and rebuilding a case or a loop with only some of its values.

use anabranch_ir::{
    Builder, Inst, LoopPart, Pass, Program, Rebuilder, Region, Type, Value, Values, While, deeper,
};
use anabranch_tensor::Result;

/// Tells instructions apart by address, since some have no result to know them by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct InstId(*const Inst);

impl InstId {
    pub fn of(inst: &Inst) -> Self {
        Self(inst)
    }
}

/// Whether regions nest more than `levels` deep inside `inst`.
pub fn nests_deeper_than(inst: &Inst, levels: usize) -> bool {
    inst.op.regions().any(|region| {
        levels == 0 || region.insts.iter().any(|inner| nests_deeper_than(inner, levels - 1))
    })
}

/// How deep regions nest inside `region`.
pub fn height(region: &Region) -> usize {
    let inner = region.insts.iter().flat_map(|inst| inst.op.regions());
    inner.map(|inner| 1 + deeper(|| height(inner))).max().unwrap_or(0)
}

/// Whether `value`, which `region` can see, is the same each time the region runs in a loop.
pub fn comes_from_outside(program: &Program, region: &Region, value: Value) -> bool {
    program.constant(value).is_some() || region.captures.binary_search(&value).is_ok()
}

/// The positions of the values that `wanted` accepts.
pub fn positions(values: &[Value], wanted: impl Fn(Value) -> bool) -> Vec<usize> {
    (0..values.len()).filter(|&i| wanted(values[i])).collect()
}

pub fn pick(values: &[Value], positions: &[usize]) -> Values {
    positions.iter().map(|&i| values[i]).collect()
}

/// Rebuilds `region`, whose parameters are bound, for its results at `kept`.
pub fn inline_for<'p>(
    pass: &mut impl Pass<'p>,
    r: &mut Rebuilder<'p>,
    b: &mut Builder,
    region: &'p Region,
    kept: &[usize],
) -> Result<Values> {
    pass.insts(r, b, region)?;
    r.values(b, &pick(&region.results, kept))
}

/// Rebuilds the loop `inst` with its carries at `kept`, whose types start from `hint`, and binds
/// those results.
pub fn loop_for<'p>(
    pass: &mut impl Pass<'p>,
    r: &mut Rebuilder<'p>,
    b: &mut Builder,
    (inst, repeat): (&'p Inst, &'p While),
    kept: &[usize],
    hint: &[Type],
) -> Result<()> {
    let inits = r.values(b, &pick(&repeat.inits, kept))?;
    let new = b.loop_regions(&inits, Some(hint), |b, part, carries| {
        let (region, results) =
            if part == LoopPart::Cond { (&repeat.cond, &[0][..]) } else { (&repeat.body, kept) };
        r.bind(&pick(&region.params, kept), carries);
        inline_for(pass, r, b, region, results)
    })?;
    let results = b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?;
    r.bind(&pick(&inst.results, kept), &results);
    Ok(())
}
