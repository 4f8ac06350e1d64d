//! Slices, gathers and the elements of lists that one thread loads from memory.
//!
//! A row too long for registers stays where it is, so that it can be indexed in turn.

use anabranch_ir::Value;
use anabranch_plan::Picking;

use super::writer::{Held, MAX_ELEMENTS, Writer};
use crate::kernels::around;
use crate::wgsl::{self, Name};

impl Writer<'_> {
    /// The list is given to the shader as its stacked elements.
    pub fn list_get(&mut self, args: &[Value], result: Value) -> Option<Held> {
        (self.program.ty(args[0]).element()? == self.program.ty(result)).then_some(())?;
        let (memory, len) = (self.memory(args[0])?, self.rows(args[0]));
        let row = self.picks(args[1], None, &len, false)?.pop()?;
        self.row(memory, &row, result)
    }

    /// A whole row of what is in memory.
    fn row(&mut self, (operand, offset): (usize, Name), row: &str, result: Value) -> Option<Held> {
        let len = u32::try_from(self.program.ty(result).element_count()?).ok()?;
        let start = self.code.bind(format!("{offset} + {row} * {len}u"));
        let Some((_, count)) = self.small(result) else {
            return Some(Held::Memory(operand, start));
        };
        self.spend(count)?;
        let load = |i| self.code.bind(format!("load{operand}({start} + {i}u)"));
        Some(Held::Registers((0..count).map(load).collect()))
    }

    /// The positions that indices name, or that follow from the start, length and stride of a slice.
    /// One that a lenient index puts out of range is `u32::MAX`.
    fn picks(
        &mut self,
        indices: Value,
        slice: Option<(usize, isize)>,
        size: &str,
        lenient: bool,
    ) -> Option<Vec<Name>> {
        let (len, stride) = slice.unwrap_or((1, 0));
        let steps = || {
            (0..len)
                .map(|i| (i as isize).checked_mul(stride).filter(|it| it.unsigned_abs() < 1 << 30))
        };
        let steps: Vec<_> = steps().collect::<Option<_>>()?;
        let fixed_size = size.trim_end_matches('u').parse::<usize>().ok();
        (fixed_size != Some(0)).then_some(())?;
        if let (Some(constant), Some(size)) = (self.program.constant(indices), fixed_size) {
            let all = constant.to_i64s().ok()?.into_iter();
            let all = all
                .flat_map(|first| steps.iter().map(move |&step| first.saturating_add(step as i64)));
            let fixed = all.map(|at| {
                usize::try_from(at).ok().filter(|&at| at < size).map(|at| format!("{at}u"))
            });
            if let Some(all) = fixed.collect() {
                return Some(all);
            }
        }
        let is_inside = self.range(indices).zip(fixed_size).is_some_and(|(ends, size)| {
            let mut reached =
                ends.iter().flat_map(|end| steps.iter().map(move |&step| end + step as i64));
            reached.all(|at| (0..size as i64).contains(&at))
        });
        let (dtype, mut picks) = (self.dtype(indices)?, vec![]);
        for index in self.tensor(indices).filter(|_| len > 0).into_iter().flatten() {
            let mut first = self.code.bind(format!("u32({index})"));
            if !is_inside {
                let inside = self.code.bind(wgsl::is_below(&index, dtype, size));
                if lenient {
                    first = self.code.bind(format!("select({}u, {first}, {inside})", u32::MAX));
                } else {
                    let last = format!("{first} + {}u", steps[len - 1] as u32);
                    self.give_up_if(&format!("!{inside} | ({last} >= {size})"));
                }
            }
            for &step in &steps {
                let at = format!("{first} + {}u", step as u32);
                // A thread that has failed reads the first row, of which there is always one.
                let is_safe = is_inside || lenient;
                let at = if is_safe { at } else { format!("select({at}, 0u, failed)") };
                picks.push(self.code.bind(at));
            }
        }
        (picks.len() == len * self.program.ty(indices).element_count()?).then_some(picks)
    }

    /// Whether loading is the only way to read the picks, or better than choosing among registers.
    pub fn picks_from_memory(&self, picking: Picking, args: &[Value]) -> bool {
        picking.update.is_none()
            && self.is_in_memory(args[0])
            && (self.program.constant(args[1]).is_none() || self.small(args[0]).is_none())
    }

    pub fn load_picks(&mut self, picking: Picking, args: &[Value], result: Value) -> Option<Held> {
        let Picking { indexing, stride, .. } = picking;
        let (x, dtype, program) = (args[0], self.dtype(args[0])?, self.program);
        // Only the first dimension may be unknown, and only if it is the one picked from.
        let mut dims = program.ty(x).shape()?.dims()?.to_vec();
        let size = dims[indexing.axis].replace(1).map(|size| format!("{size}u"));
        let [rows, _, inner] =
            around(&dims.into_iter().collect::<Option<Vec<_>>>()?, indexing.axis);
        let size = size.or_else(|| (indexing.axis == 0).then(|| self.rows(x)))?;
        let part_dims = self.dims(result)?;
        if stride.is_some() {
            program.constant(args[2])?;
        }
        let len = stride.map(|stride| (part_dims[indexing.axis], stride));
        len.is_none_or(|it| it.0 <= MAX_ELEMENTS).then_some(())?;
        let picks = self.picks(args[1], len, &size, indexing.lenient)?;

        let (operand, offset) = self.memory(x)?;
        if let (1, [pick], false) = (rows, &picks[..], indexing.lenient) {
            return self.row((operand, offset), pick, result);
        }
        let count = self.small(result)?.1;
        self.spend(count)?;
        let load = |[row, pick, column]: [usize; 3]| {
            let at = &picks[pick];
            let load = format!(
                "load{operand}({offset} + ({row}u * {size} + {at}) * {inner}u + {column}u)"
            );
            self.code.guarded(dtype, &format!("{at} < {size}"), &load)
        };
        Some(Held::Registers(
            Picking::places([rows, inner], picks.len(), count).map(load).collect(),
        ))
    }
}
