//! Loads and stores.
//!
//! Loads are merged and moved out of loops like arithmetic. A program must therefore not load what
//! it has stored, though it may store over what it has finished loading.

use crate::program::{Binary, Lanes, Op, Place, Statement, Ty};
use crate::{Builder, Operand, Value};

/// An element in memory, and the start of a vector of elements.
#[derive(Clone, Copy)]
pub struct Address<'b> {
    builder: &'b Builder,
    place: Place,
}

impl<'b> Value<'b> {
    /// Element `index` from this pointer, where elements have `size` bytes: 1, 2, 4 or 8.
    ///
    /// Those of 1 or 2 bytes load into `I32` lanes or an index as unsigned, and store from them wrapped.
    pub fn element(self, index: impl Operand<'b>, size: usize) -> Address<'b> {
        assert!(self.ty == Ty::Index && matches!(size, 1 | 2 | 4 | 8));
        let index = index.like(self);
        let small = |it: Value<'_>| it.constant().filter(|n| n.unsigned_abs() < 1 << 27);
        let (index, offset) = match (index.op(), small(index)) {
            (_, Some(offset)) => (None, offset),
            (Op::Binary(Binary::Add, a, b), _) => match small(self.builder.value(b)) {
                Some(offset) => (Some(a), offset),
                None => (Some(index.id), 0),
            },
            _ => (Some(index.id), 0),
        };
        let place = Place { base: self.id, index, offset: offset as i32, size: size as u8 };
        Address { builder: self.builder, place }
    }
}

impl<'b> Address<'b> {
    fn check(self, ty: Ty) {
        let size = usize::from(self.place.size);
        let fits = size == ty.size() || ty == Ty::Index || (size < 4 && ty == Ty::I32);
        assert!(fits && !ty.is_mask(), "{ty:?} in {size} bytes");
    }

    /// Consecutive elements. Lanes outside `mask` are zero, and their memory need not exist.
    pub fn load(self, ty: Ty, mask: Value<'b>) -> Value<'b> {
        self.check(ty);
        match mask.constant() {
            Some(0) => self.builder.bits(ty, 0),
            Some(_) => self.builder.pure(Op::Load(self.place, None), ty),
            None => self.builder.pure(Op::Load(self.place, Some(mask.fit(ty.mask()).id)), ty),
        }
    }

    /// The element that is `count` further on.
    pub fn after(self, count: usize) -> Self {
        Self { place: Place { offset: self.place.offset + count as i32, ..self.place }, ..self }
    }

    /// The first and the second elements of consecutive pairs.
    pub fn load_pairs(self, ty: Ty, mask: Value<'b>) -> [Value<'b>; 2] {
        let [low, high] = self.doubled(mask, ty);
        self.load(ty, low).unzip(self.after(self.builder.lanes()).load(ty, high))
    }

    /// The inverse of [`load_pairs`](Self::load_pairs).
    pub fn store_pairs(self, [first, second]: [Value<'b>; 2], mask: Value<'b>) {
        let (values, masks) = (first.zip(second), self.doubled(mask, first.ty));
        self.store(values[0], masks[0]);
        self.after(self.builder.lanes()).store(values[1], masks[1]);
    }

    /// Each lane of a mask twice.
    fn doubled(self, mask: Value<'b>, ty: Ty) -> [Value<'b>; 2] {
        if mask.constant().is_some() {
            return [mask; 2];
        }
        let flags = mask.select(self.builder.integer(ty.integer(), 1), 0);
        flags.zip(flags).map(|flags| flags.ne(0))
    }

    /// This one element, in every lane or as an index.
    pub fn load_one(self, ty: Ty) -> Value<'b> {
        self.check(ty);
        if self.place.size < 4 && ty == Ty::I32 {
            return self.load_one(Ty::Index).splat(ty);
        }
        self.builder.pure(Op::LoadOne(self.place), ty)
    }

    /// This element as an index, read afresh each time because another thread may change it.
    pub fn poll(self) -> Value<'b> {
        self.builder.pinned(Op::LoadOne(self.place), Ty::Index)
    }

    /// The elements that `I32` lanes count from here. Lanes outside `mask` are zero.
    pub fn gather(self, ty: Ty, offsets: Value<'b>, mask: Value<'b>) -> Value<'b> {
        self.check(ty);
        assert_eq!(offsets.ty, Ty::I32);
        self.builder.pure(Op::Gather(self.place, offsets.id, mask.fit(ty.mask()).id), ty)
    }

    /// Writes the lanes inside `mask` to consecutive elements, and touches no others.
    pub fn store(self, value: Value<'b>, mask: Value<'b>) {
        match mask.constant() {
            Some(0) => {}
            Some(_) => self.write(value, Lanes::All),
            None => self.write(value, Lanes::Masked(mask.fit(value.ty.mask()).id)),
        }
    }

    /// Writes the lanes inside `mask` to the elements that `I32` lanes count from here.
    pub fn scatter(self, value: Value<'b>, offsets: Value<'b>, mask: Value<'b>) {
        let (offsets, mask) = (offsets.fit(Ty::I32).id, mask.fit(Ty::Mask32).id);
        self.write(value, Lanes::Scattered { offsets, mask });
    }

    /// Writes lane 0, or an index, to this one element.
    pub fn store_one(self, value: Value<'b>) {
        self.write(value, Lanes::First);
    }

    /// Writes the lanes inside `mask` with no gaps between them. Unless `exact`, the rest of a whole
    /// vector of elements must exist and may be overwritten.
    pub fn store_compressed(self, value: Value<'b>, mask: Value<'b>, exact: bool) {
        assert_eq!(usize::from(self.place.size), value.ty.size());
        self.write(value, Lanes::Compressed { mask: mask.fit(value.ty.mask()).id, exact });
    }

    fn write(self, value: Value<'b>, lanes: Lanes) {
        self.check(value.ty);
        self.builder.push(Statement::Store(self.place, value.id, lanes));
    }
}
