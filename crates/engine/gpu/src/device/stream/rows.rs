//! Copies of many rows in one dispatch.

use std::collections::BTreeMap;

use anabranch_tensor::{DType, Result};

use super::Stream;
use crate::device::{Array, Ghost, Shader, flat_grid};

const ROWS_AT_ONCE: usize = 256;
/// Every dispatch looks through the deferred copies.
const MAX_TARGETS: usize = 16;

/// Rows of one size that are yet to be copied to their positions in `target`.
pub(super) struct Deferred {
    target: Ghost,
    rows: BTreeMap<usize, Array>,
}

impl Stream<'_> {
    /// Copies each of `rows`, which have one size, to its position in `target`.
    pub fn copy_rows(&mut self, target: &Array, rows: &[(usize, &Array)]) -> Result<()> {
        let words = rows.first().map_or(0, |(_, row)| row.words());
        for rows in rows.chunks(ROWS_AT_ONCE).filter(|_| words > 0) {
            let arrays: Vec<_> = rows.iter().map(|row| row.1).chain([target]).collect();
            let addresses = self.locate(&arrays, 64 * rows.len())?;
            let mut moves: Vec<_> =
                addresses.iter().zip(rows).map(|(at, row)| (*at, row.0)).collect();
            moves.sort_unstable();
            let to = addresses[rows.len()];
            for moves in moves.chunk_by(|a, b| a.0.segment == b.0.segment) {
                let table = moves.iter().flat_map(|&(at, row)| [at.word as u32, row as u32]);
                let table = self.submission.stage(table);
                let operands = [0, moves[0].0.segment, to.segment].map(|it| (DType::U32, it as u8));
                let arguments = [table.word, 0, to.word, words].map(|it| it as u32);
                let [x, y, _] = flat_grid(words.div_ceil(256));
                self.dispatch(&CopyRows, &operands, &arguments, [x, y, moves.len() as u32])?;
            }
        }
        Ok(())
    }

    /// Copies one row into `target`, which is unshared, by the time that anything looks at it. A loop
    /// that fills a tensor row by row then takes no dispatches for that.
    pub fn set_row(&mut self, target: &Array, position: usize, row: Array) -> Result<()> {
        if self.is_gated() {
            return self.copy_rows(target, &[(position, &row)]);
        }
        let has_room = |it: &Deferred| {
            let alike = it.rows.values().next().is_some_and(|old| old.len() == row.len());
            alike && it.target.array().is_same(target) && it.rows.len() < ROWS_AT_ONCE
        };
        if let Some(deferred) = self.deferred.iter_mut().find(|it| has_room(it)) {
            deferred.rows.insert(position, row);
            return Ok(());
        }
        let is_crowded = self.deferred.len() >= MAX_TARGETS;
        self.copy_deferred(|other| is_crowded || other.overlaps(target))?;
        self.deferred.push(Deferred { target: target.ghost(), rows: [(position, row)].into() });
        Ok(())
    }

    pub(super) fn copy_deferred(&mut self, is_needed: impl Fn(&Array) -> bool) -> Result<()> {
        while let Some(i) = self.deferred.iter().position(|it| is_needed(it.target.array())) {
            let Deferred { target, rows } = self.deferred.swap_remove(i);
            let rows: Vec<_> = rows.iter().map(|(&position, row)| (position, row)).collect();
            // A variable may hold the target, and must not be stored without its rows.
            self.copy_rows(target.array(), &rows).inspect_err(|_| self.is_broken = true)?;
        }
        Ok(())
    }
}

/// Takes a table of source addresses and target rows, the sources' segment, and the target.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CopyRows;

impl Shader for CopyRows {
    fn source(&self) -> String {
        "@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let i = flat_group(group) * 256u + lane;
    if i < param(0u) {
        store2(load0(2u * group.z + 1u) * param(0u) + i, load1(load0(2u * group.z) + i));
    }
}
"
        .into()
    }
}
