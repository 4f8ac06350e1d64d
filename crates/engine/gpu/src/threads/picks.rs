//! Slices, gathers, their updates, and the elements of lists, in one thread.
//!
//! A computed index loads from memory, and chooses among registers. A row too long for registers
//! stays where it is, so that it can be indexed in turn.

use anabranch_ir::Value;

use super::writer::{Elements, Held, MAX_ELEMENTS, Writer};
use crate::kernels::{Picking, around};
use crate::wgsl::{self, Name};

/// A position along an axis. One that a lenient index puts out of range is `u32::MAX`.
#[derive(Clone)]
enum Pick {
    Fixed(usize),
    Computed(Name),
}

impl Pick {
    fn text(&self) -> String {
        match self {
            Self::Fixed(at) => format!("{at}u"),
            Self::Computed(name) => name.clone(),
        }
    }
}

impl Writer<'_> {
    /// The list is given to the shader as its stacked elements.
    pub fn list_get(&mut self, args: &[Value], result: Value) -> Option<Held> {
        (self.program.ty(args[0]).element()? == self.program.ty(result)).then_some(())?;
        let (memory, len) = (self.memory(args[0])?, self.rows(args[0]));
        let row = self.picks(args[1], None, &len, false)?.pop()?;
        self.row(memory, &row, result)
    }

    /// A whole row of what is in memory.
    fn row(&mut self, (operand, offset): (usize, Name), row: &Pick, result: Value) -> Option<Held> {
        let len = u32::try_from(self.program.ty(result).element_count()?).ok()?;
        let start = self.code.bind(format!("{offset} + {} * {len}u", row.text()));
        let Some((_, count)) = self.small(result) else {
            return Some(Held::Memory(operand, start));
        };
        self.spend(count)?;
        let load = |i| self.code.bind(format!("load{operand}({start} + {i}u)"));
        Some(Held::Registers((0..count).map(load).collect()))
    }

    /// The positions that indices name, or that follow from the start, length and stride of a slice.
    fn picks(
        &mut self,
        indices: Value,
        slice: Option<(usize, isize)>,
        size: &str,
        lenient: bool,
    ) -> Option<Vec<Pick>> {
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
            let fixed =
                all.map(|at| usize::try_from(at).ok().filter(|&at| at < size).map(Pick::Fixed));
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
                    self.fail_if(&format!("!{inside} | ({last} >= {size})"));
                }
            }
            for &step in &steps {
                let at = format!("{first} + {}u", step as u32);
                // A thread that has failed reads the first row, of which there is always one.
                let is_safe = is_inside || lenient;
                let at = if is_safe { at } else { format!("select({at}, 0u, failed)") };
                picks.push(Pick::Computed(self.code.bind(at)));
            }
        }
        (picks.len() == len * self.program.ty(indices).element_count()?).then_some(picks)
    }

    pub fn picked(&mut self, picking: Picking, args: &[Value], result: Value) -> Option<Held> {
        let Picking { indexing, stride, update } = picking;
        let (x, dtype, program) = (args[0], self.dtype(args[0])?, self.program);
        let (indices, part) = match (update, stride) {
            (None, _) => (args[1], result),
            (Some(_), Some(_)) => (args[2], args[1]),
            (Some(_), None) => (args[1], args[2]),
        };
        // Only the first dimension may be unknown, and only if it is the one picked from.
        let mut dims = program.ty(x).shape()?.dims()?.to_vec();
        let size = dims[indexing.axis].replace(1).map(|size| format!("{size}u"));
        let [rows, _, inner] =
            around(&dims.into_iter().collect::<Option<Vec<_>>>()?, indexing.axis);
        let size = size.or_else(|| (indexing.axis == 0).then(|| self.rows(x)))?;
        let part_dims = self.dims(part)?;
        if update.is_none() && stride.is_some() {
            program.constant(args[2])?;
        }
        let len = stride.map(|stride| (part_dims[indexing.axis], stride));
        len.is_none_or(|it| it.0 <= MAX_ELEMENTS).then_some(())?;
        let picks = self.picks(indices, len, &size, indexing.lenient)?;

        let is_computed = picks.iter().any(|pick| matches!(pick, Pick::Computed(_)));
        let from_memory = update.is_none() && (is_computed || self.small(x).is_none());
        let memory = from_memory.then(|| self.memory(x)).flatten();
        if let (Some(memory), 1, [pick], false) = (&memory, rows, &picks[..], indexing.lenient) {
            return self.row(memory.clone(), pick, result);
        }
        self.small(result)?;
        let count = self.small(part)?.1;
        let per_row = count.checked_div(rows * inner).unwrap_or(0);
        // The row, the position and the column in `x` of each element of the part.
        let places = (0..count).map(|at| {
            let row = at / (per_row * inner);
            let batch = row / (rows / (picks.len() / per_row));
            (row, &picks[batch * per_row + at / inner % per_row], at % inner)
        });
        if let Some((operand, offset)) = memory {
            self.spend(count)?;
            let load = |(row, pick, column): (usize, &Pick, usize)| {
                let at = pick.text();
                let load = format!(
                    "load{operand}({offset} + ({row}u * {size} + {at}) * {inner}u + {column}u)"
                );
                self.code.guarded(dtype, &format!("{at} < {size}"), &load)
            };
            return Some(Held::Registers(places.map(load).collect()));
        }

        let (mut elements, size) = (self.tensor(x)?, self.dims(x)?[indexing.axis]);
        let position = |row: usize, at: usize, column: usize| (row * size + at) * inner + column;
        let Some(combine) = update else {
            let read = |(row, pick, column): (usize, &Pick, usize)| match pick {
                Pick::Fixed(at) => Some(elements[position(row, *at, column)].clone()),
                Pick::Computed(pick) => (0..size)
                    .try_fold(self.code.constant(dtype, 0), |other, at| {
                        self.choose(pick, at, &elements[position(row, at, column)], &other)
                    }),
            };
            return places.map(read).collect::<Option<Elements>>().map(Held::Registers);
        };
        for ((row, pick, column), new) in places.zip(self.tensor(part)?) {
            for at in if let Pick::Fixed(at) = *pick { at..at + 1 } else { 0..size } {
                let old = &mut elements[position(row, at, column)];
                let next = combine
                    .binary()
                    .map_or(Some(new.clone()), |op| self.combine(op, dtype, old, &new))?;
                *old = if let Pick::Computed(pick) = pick {
                    self.choose(pick, at, &next, old)?
                } else {
                    next
                };
            }
        }
        Some(Held::Registers(elements))
    }

    fn choose(&mut self, pick: &str, at: usize, chosen: &str, other: &str) -> Option<Name> {
        self.spend(1)?;
        Some(self.code.bind(format!("select({other}, {chosen}, {pick} == {at}u)")))
    }
}
