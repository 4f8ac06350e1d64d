//! Flat lists, which are held as the tensor that stacking them gives, with room to grow.

use anabranch_ir::{Combine, Inst, Prim, Value};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;

use super::Codegen;
use super::dense::Dense;
use super::extent::{Extent, Extents};
use crate::runtime::rows::Update;

impl Codegen<'_, '_> {
    pub(super) fn list(&mut self, inst: &Inst, prim: &Prim, args: &[Value]) -> Option<()> {
        let result = inst.results[0];
        match prim {
            Prim::ListNew(_) => {
                let len = self.index(args[0])?;
                self.require_size(len);
                let row = self.layout(result).dims.into_iter().skip(1).flatten().map(Extent::from);
                self.define_zeros(result, [len].into_iter().chain(row).collect())
            }
            Prim::ListFromTensor | Prim::ListStack(_) => {
                let (from, to) = (self.layout(args[0]), self.layout(result));
                (from.dtype == to.dtype && from.dims.get(1..) == to.dims.get(1..)).then_some(())?;
                let view = self.dense(args[0]);
                self.define_view(result, args[0], view)
            }
            Prim::ListLen => {
                let len = self.dims(args[0])[0];
                self.define_sizes(result, &[len])
            }
            Prim::ListGet(_) => {
                let (index, len) = (
                    self.holds_rows_like(args[0], result).and_then(|()| self.index(args[1]))?,
                    self.dims(args[0])[0],
                );
                self.require_below(index, len);
                self.define_row(result, args[0], index)
            }
            Prim::ListPop(_) => {
                self.holds_rows_like(args[0], inst.results[1])?;
                let len = self.dims(args[0])[0];
                self.require_below(Extent::ZERO, len);
                let last = self.plus(len, Extent::Fixed(-1));
                // The list is still needed below, so the row must not take its reference.
                let dying = std::mem::take(&mut self.current.dying);
                self.define_row(inst.results[1], args[0], last);
                self.current.dying = dying;
                let mut rest = self.dense(args[0]);
                rest.dims[0] = last;
                self.define_view(result, args[0], rest)
            }
            Prim::ListSet => {
                let (index, len) = (
                    self.holds_rows_like(args[0], args[2]).and_then(|()| self.index(args[1]))?,
                    self.dims(args[0])[0],
                );
                self.require_below(index, len);
                let mut list = self.take_writable(args[0]);
                self.set_row(&mut list, index, args[2]);
                self.define_dense(result, list)
            }
            Prim::ListPush => {
                self.holds_rows_like(args[0], args[1])?;
                let len = self.dims(args[0])[0];
                self.require_room(args[0], len)?;
                let longer = self.plus(len, Extent::ONE);
                let mut list = self.take_with_len(args[0], longer);
                self.set_row(&mut list, len, args[1]);
                self.define_dense(result, list)
            }
            Prim::ListResize => {
                let (new, old) = (self.index(args[1])?, self.dims(args[0])[0]);
                self.require_size(new);
                let list = self.take_with_len(args[0], new);
                let (row, shrinks) =
                    (self.product(&list.dims[1..]), self.holds(new, super::extent::AT_MOST, old));
                let removed = self.times(old, Extent::Fixed(-1));
                let added = self.plus(new, removed);
                let added = self.choose(shrinks, Extent::ZERO, added);
                let (offset, count) = (self.times(old, row), self.times(added, row));
                self.zero(&list, offset, count);
                self.define_dense(result, list)
            }
            _ => None,
        }
    }

    /// `ListElementShape`, whose result is boxed, without boxing the whole list.
    pub(super) fn row_shape(&mut self, list: Value, result: Value) -> Option<()> {
        let crate::form::Form::Dense(layout) = self.unit.form(list) else { return None };
        let row: Vec<_> = layout.dims[1..].iter().flatten().map(|&dim| dim as i64).collect();
        let (datum, form) = (
            anabranch_ir::Datum::from(anabranch_tensor::Tensor::vector(row)),
            self.unit.form(result),
        );
        let encoded = form.clone();
        let words =
            self.call(&[], form.width(), move |cx, words| encoded.encode(cx, datum.clone(), words));
        let repr = self.received(&form, &mut words.into_iter());
        self.define(result, repr);
        Some(())
    }

    pub(super) fn accumulate_lists(&mut self, args: &[Value], result: Value) -> Option<()> {
        Update::of(self.layout(result).dtype, Combine::Add)?;
        let (dims, addend) = (self.dims(args[0]), self.dense(args[1]));
        self.require_equal(&dims, &addend.dims);
        let mut sum = self.take_writable(args[0]);
        self.update(&mut sum, (0, Extent::ZERO, 1), &addend, Combine::Add);
        self.define_dense(result, sum)
    }

    /// Fails if the list has a limit and is as long as that. A negative limit is none.
    fn require_room(&mut self, list: Value, len: Extent) -> Option<()> {
        let Some(limit) = self.unit.buffers.limit(list) else { return Some(()) };
        let limit = self.index(limit)?;
        let fits = self.holds(len, IntCC::UnsignedLessThan, limit);
        let (fits, len) = (self.word(fits), self.word(len));
        let (next, full) = (self.b.create_block(), self.cold_block());
        self.b.ins().brif(fits, next, &[], full, &[]);
        self.b.switch_to_block(full);
        self.fail_with(&[len], |_, words| Err(anabranch_interp::full_list(words.next())));
        self.b.switch_to_block(next);
        Some(())
    }

    fn holds_rows_like(&self, list: Value, element: Value) -> Option<()> {
        let (list, element) = (self.layout(list), self.layout(element));
        (list.dtype == element.dtype && !element.is_list && list.dims[1..] == element.dims[..])
            .then_some(())
    }

    fn define_row(&mut self, result: Value, list: Value, index: Extent) -> Option<()> {
        let mut dims = self.dims(list);
        let window = self.along(&dims, 0, index, 1);
        dims[0] = Extent::ONE;
        self.define_window(result, Extents::from_slice(&dims[1..]), list, &dims, &window)
    }

    fn set_row(&mut self, list: &mut Dense, index: Extent, element: Value) {
        let mut row = self.dense(element);
        row.dims.insert(0, Extent::ONE);
        self.update(list, (0, index, 1), &row, Combine::Set);
    }

    /// The list that the current instruction updates, writable and `len` long.
    fn take_with_len(&mut self, list: Value, len: Extent) -> Dense {
        let list = self.take_dense(list);
        let mut dims = list.dims.clone();
        dims[0] = len;
        Dense { dims: dims.clone(), ..self.writable(list, &dims) }
    }
}
