//! The ranges of counters and of what follows from them, so that indices need no checks. A loop that
//! cannot fail need not be waited for.

use anabranch_ir::{Binary, Prim, Value, While};
use anabranch_tensor::DType;

use super::writer::Writer;

/// The least and the greatest value of an integer scalar. Both fit int32, so no cast changes them.
pub type Range = [i64; 2];

fn fitting(range: Range) -> Option<Range> {
    range.iter().all(|&end| i32::try_from(end).is_ok()).then_some(range)
}

impl Writer<'_> {
    /// Notes what a loop's counters are in its body, if its trips are a constant.
    pub fn bound_counters(&mut self, repeat: &While) {
        let values = &self.program.values;
        let Some(trips) = repeat.constant_trips(values).and_then(|it| i64::try_from(it).ok())
        else {
            return;
        };
        for counter in repeat.inductions(values) {
            let range = values.constant_int(counter.init).and_then(|first| {
                let last = first.checked_add((trips - 1).checked_mul(counter.step)?)?;
                fitting([first.min(last), first.max(last)])
            });
            self.ranges.extend(range.map(|range| (repeat.body.params[counter.carry], range)));
        }
    }

    pub fn range(&self, value: Value) -> Option<Range> {
        let constant = || fitting([self.program.values.constant_int(value)?; 2]);
        self.ranges.get(&value).copied().or_else(constant)
    }

    pub fn range_of(&self, prim: &Prim, args: &[Value]) -> Option<Range> {
        let [low, high] = self.range(*args.first()?)?;
        self.dtype(args[0]).filter(|it| it.is_signed())?;
        fitting(match (prim, args.get(1).and_then(|&it| self.range(it))) {
            (Prim::Cast(DType::I32 | DType::I64) | Prim::Reshape, _) => [low, high],
            (Prim::Binary(Binary::Add), Some([least, most])) => [low + least, high + most],
            (Prim::Binary(Binary::Sub), Some([least, most])) => [low - most, high - least],
            _ => return None,
        })
    }
}
