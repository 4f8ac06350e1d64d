//! The reverse rules of lists. Each changes one element of the cotangent in place, and needs only
//! lengths and shapes of the forward computation.

use anabranch_ir::{Builder, Inst, Prim, Type, Value};
use anabranch_tensor::Result;

use super::Sweep;
use super::record::element_shape;
use crate::derivative::expr::of;
use crate::derivative::zeros::{is_flat_list, known_extent, row_shape, sum, zeros};

impl Sweep<'_, '_> {
    /// The partial shape with which to read the cotangent of `item`, which may be unwritten.
    fn hint(&mut self, b: &mut Builder, item: Value) -> Result<Value> {
        if self.old.ty(item).dtype().is_some() { self.extent(b, item) } else { Ok(b.int(-1)) }
    }

    pub(super) fn list_from_tensor(&mut self, b: &mut Builder, x: Value, t: Value) -> Result<()> {
        let shape = self.extent(b, x)?;
        let row = row_shape(b, shape)?;
        let term = b.prim(Prim::ListStack(self.dtype(x)), &[t, row])?;
        self.add(b, x, term)
    }

    pub(super) fn list_stack(&mut self, b: &mut Builder, list: Value, t: Value) -> Result<()> {
        let no_promise = b.int(-1);
        let term = b.prim(Prim::ListFromTensor, &[t, no_promise])?;
        self.add(b, list, term)
    }

    pub(super) fn list_get(
        &mut self,
        b: &mut Builder,
        list: Value,
        index: Value,
        t: Value,
    ) -> Result<()> {
        let (so_far, index) = (self.cotangent_or_zeros(b, list)?, self.value(b, index)?);
        let hint = element_shape(b, t)?;
        let item = b.prim(Prim::ListGet(b.ty(t).clone()), &[so_far, index, hint])?;
        let item = sum(b, item, t)?;
        let total = b.prim(Prim::ListSet, &[so_far, index, item])?;
        self.set(b, list, total)
    }

    pub(super) fn list_set(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        args: &[Value],
        t: Value,
    ) -> Result<()> {
        let (list, index, item) = (args[0], self.value(b, args[1])?, args[2]);
        self.add_with(b, item, |s, b| {
            let hint = s.hint(b, item)?;
            b.prim(Prim::ListGet(s.old.ty(item).tangent()), &[t, index, hint])
        })?;
        // The element that was there before may have had another shape.
        self.add_with(b, list, |s, b| {
            let zeros = match s.old.ty(list).element() {
                Some(Type::Any) | None => s.zeros(b, item)?,
                Some(element) => {
                    let extent =
                        known_extent(b, element).map_or_else(|| s.overwritten(b, inst), Ok)?;
                    zeros(b, element, extent)?
                }
            };
            b.prim(Prim::ListSet, &[t, index, zeros])
        })
    }

    pub(super) fn list_push(
        &mut self,
        b: &mut Builder,
        list: Value,
        item: Value,
        t: Value,
    ) -> Result<()> {
        if self.path.has(item) {
            let hint = self.hint(b, item)?;
            let popped = b.emit(Prim::ListPop(self.old.ty(item).tangent()), &[t, hint])?;
            return self.add_all(b, &[list, item], &popped);
        }
        let len = (of(b.prim(Prim::ListLen, &[t])?) - 1.0).build(b)?;
        self.add_with(b, list, |_, b| b.prim(Prim::ListResize, &[t, len]))
    }

    pub(super) fn list_pop(&mut self, b: &mut Builder, inst: &Inst, list: Value) -> Result<()> {
        let parts = self.cotangents_or_zeros(b, &inst.results)?;
        self.add_with(b, list, |_, b| b.prim(Prim::ListPush, &parts))
    }

    pub(super) fn list_resize(&mut self, b: &mut Builder, list: Value, t: Value) -> Result<()> {
        let mut len = self.extent(b, list)?;
        if !is_flat_list(self.old.ty(list)) {
            // Only a tensor may be left unwritten, so the dropped elements get explicit zeros.
            len = b.prim(Prim::ListLen, &[len])?;
            let so_far = self.cotangent_or_zeros(b, list)?;
            self.set(b, list, so_far)?;
        }
        self.add_with(b, list, |_, b| b.prim(Prim::ListResize, &[t, len]))
    }
}
