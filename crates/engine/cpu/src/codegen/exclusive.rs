//! Buffers that a loop has to itself. It makes each writable once, and carries nothing for it.
//!
//! Inside the loop every version of such a buffer has the pinned block, so no count is touched.

use anabranch_ir::{Value, While};
use anabranch_plan::exclusive_carry;

use super::Codegen;
use super::dense::{Dense, Repr, Storage};
use crate::form::Form;

impl Codegen<'_, '_> {
    /// Takes the owned `inits` of a loop, and gives the buffers that it will have to itself.
    pub(super) fn claim(&mut self, repeat: &While, inits: &[Repr]) -> Vec<(usize, Dense)> {
        let mut claimed = vec![];
        for (position, init) in inits.iter().enumerate() {
            let Repr::Dense(dense @ Dense { storage: Storage::Memory { .. }, .. }) = init else {
                continue;
            };
            let is_claimed = self.unit.exclusive.contains_key(&repeat.body.params[position]);
            let is_copied = |value| self.in_registers(value);
            if !is_claimed
                && let Some(buffer) =
                    exclusive_carry(self.unit.program, repeat, position, &is_copied)
            {
                let owned = self.writable(dense.clone(), &dense.dims);
                self.note_exclusive(buffer.joins, &owned);
                claimed.push((position, owned));
            }
        }
        claimed
    }

    /// From here on, `joins` stand for this buffer, which may be written.
    pub(super) fn note_exclusive(&mut self, joins: Vec<Value>, buffer: &Dense) {
        let data = self.memory(buffer).1;
        let inside =
            Dense { storage: Storage::Memory { block: self.context, data }, ..buffer.clone() };
        self.unit.exclusive.extend(joins.into_iter().map(|it| (it, inside.clone())));
        self.exclusive_data.insert(data);
    }

    pub(super) fn is_exclusive(&self, dense: &Dense) -> bool {
        matches!(dense.storage, Storage::Memory { block, data }
            if block == self.context && self.exclusive_data.contains(&data))
    }

    /// The forms in which `values` pass from one block to another.
    pub(super) fn passed_forms(&self, values: &[Value]) -> Vec<Form> {
        let is_passed = |value| !self.unit.exclusive.contains_key(value);
        values
            .iter()
            .map(|it| if is_passed(it) { self.unit.form(*it) } else { Form::Never })
            .collect()
    }

    /// What has passed for `values`, with the buffers that had no need to.
    pub(super) fn with_exclusive(&self, values: &[Value], passed: Vec<Repr>) -> Vec<Repr> {
        let own = |value| self.unit.exclusive.get(value).cloned().map(Repr::Dense);
        values.iter().zip(passed).map(|(value, passed)| own(value).unwrap_or(passed)).collect()
    }
}
