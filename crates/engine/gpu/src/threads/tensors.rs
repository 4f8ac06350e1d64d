//! Primitives on small tensors, whose elements are each a name in the shader.

use anabranch_ir::{Cost, Prim, Value};
use anabranch_plan::{Picking, Scalars, scalarize};
use anabranch_tensor::DType;

use super::writer::{Elements, Held, Writer};
use crate::wgsl::{self, Name};

/// About the instructions that an elementwise primitive takes.
fn cost(prim: &Prim) -> usize {
    match prim.info().cost {
        Cost::Simple | Cost::Combining | Cost::Heavy => 1,
        Cost::Quotient | Cost::Root => 10,
        Cost::Remainder | Cost::Exponential => 40,
        Cost::Series | Cost::Power => 150,
    }
}

impl Scalars for Writer<'_> {
    type Element = Name;

    fn elements(&mut self, value: Value) -> Option<Elements> {
        self.tensor(value)
    }

    fn constant(&mut self, dtype: DType, bits: i64) -> Option<Name> {
        self.features.holds(dtype).then(|| self.code.constant(dtype, bits))
    }

    fn apply(&mut self, prim: &Prim, dtype: DType, operands: &[Name]) -> Option<Name> {
        self.spend(cost(prim)).filter(|()| wgsl::has_code(prim, dtype))?;
        self.library_rounds += wgsl::loop_rounds(prim, dtype);
        Some(self.code.apply(prim, dtype, operands))
    }

    fn fail_if(&mut self, condition: &Name) {
        self.give_up_if(condition);
    }

    fn bounds(&self, value: Value) -> Option<[i64; 2]> {
        self.range(value)
    }

    fn choose(&mut self, _: DType, [condition, chosen, other]: [Name; 3]) -> Option<Name> {
        self.spend(1)?;
        Some(self.code.bind(format!("select({other}, {chosen}, {condition})")))
    }
}

impl Writer<'_> {
    pub fn prim(&mut self, prim: &Prim, args: &[Value], result: Option<Value>) -> Option<()> {
        let held = match (prim, Picking::of(prim)) {
            (Prim::Keep, _) => return Some(()),
            (Prim::Fail { .. }, _) => {
                self.give_up_if("true");
                return Some(());
            }
            (Prim::ListGet(_), _) => self.list_get(args, result?)?,
            (_, Some(picking)) if self.picks_from_memory(picking, args) => {
                self.load_picks(picking, args, result?)?
            }
            _ => {
                let (program, _) = (self.program, self.small(result?)?);
                Held::Registers(scalarize(self, program, prim, args, result?)?)
            }
        };
        self.values.insert(result?, held);
        self.ranges.extend(result.zip(self.range_of(prim, args)));
        Some(())
    }
}
