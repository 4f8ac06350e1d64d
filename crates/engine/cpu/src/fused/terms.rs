//! One step of a loop nest: its terms and stores, for a vector of positions along the last axis.

use anabranch_ir::{Binary, Prim, Unary};
use anabranch_plan::{Affine, Size, Store, Term, TermId};
use anabranch_simd::{Address, Ty, Value};
use anabranch_tensor::DType;
use smallvec::{SmallVec, smallvec};

use super::conversion::{self, cast, from_stored, stored_type, to_stored};
use super::elementwise;
use super::nest::Emitter;

/// The counters of the loops that are open.
#[derive(Clone)]
pub struct Point<'b> {
    /// Each with its axis, outermost loop first.
    pub counters: Vec<(usize, Value<'b>)>,
    /// The lanes that are before the end of the last axis.
    pub mask: Value<'b>,
    /// Whether every lane is clear of the padding at the ends of the last axis.
    pub interior: bool,
}

pub struct Step<'a, 'b> {
    emitter: &'a Emitter<'a, 'b>,
    point: &'a Point<'b>,
    pub known: Vec<Option<Value<'b>>>,
    complex: Vec<Option<[Value<'b>; 2]>>,
}

/// Where the lanes of a load are, from its address.
enum Spread<'b> {
    One,
    Consecutive,
    At(Value<'b>),
}

/// Whether a position moves in single steps along the last axis, and along no other.
pub fn follows_last_axis(at: &Affine) -> bool {
    let mut steps = at.steps.iter().rev().map(Size::fixed);
    steps.next() == Some(Some(1)) && steps.all(|step| step == Some(0))
}

impl<'a, 'b> Step<'a, 'b> {
    pub fn new(emitter: &'a Emitter<'a, 'b>, point: &'a Point<'b>) -> Self {
        let count = emitter.loops.terms.len();
        Self { emitter, point, known: vec![None; count], complex: vec![None; count] }
    }

    pub fn term(&mut self, id: TermId) -> Value<'b> {
        if let Some(value) = self.known[id] {
            return value;
        }
        let (b, (term, dtype)) = (self.emitter.b, &self.emitter.loops.terms[id]);
        let value = match term {
            Term::Constant(bits) => conversion::constant(b, *dtype, *bits),
            Term::Load { input, offset, guard } => self.load(*input, offset, *guard, *dtype),
            Term::Position(at) if matches!(dtype, DType::I32 | DType::U32) => {
                self.position(at, Ty::I32)
            }
            Term::Position(at) => cast(self.position(at, Ty::I64), DType::I64, *dtype),
            Term::Inside(at, _) if self.point.interior && follows_last_axis(at) => b.truth(true),
            Term::Inside(at, size) => {
                let (at, size) = (self.position(at, Ty::I64), self.emitter.size(size));
                at.gt(-1) & at.lt(size.splat(Ty::I64))
            }
            Term::Apply(prim, operands) => self.apply(prim, operands),
            Term::Reduced(..) | Term::Winner(..) => unreachable!("reductions are supplied"),
        };
        *self.known[id].insert(value)
    }

    fn apply(&mut self, prim: &Prim, operands: &[TermId]) -> Value<'b> {
        if let Prim::Binary(sum @ (Binary::Add | Binary::Sub)) = *prim
            && self.emitter.design.contracts
        {
            for position in [0, 1] {
                if let Some(factors) = self.factors(operands[position]) {
                    let other = self.term(operands[1 - position]);
                    return elementwise::contract(sum, position, factors, other);
                }
            }
        }
        if let Prim::Unary(part @ (Unary::Real | Unary::Imag)) = *prim {
            return self.parts(operands[0])[usize::from(part == Unary::Imag)];
        }
        let args: SmallVec<[_; 3]> = operands.iter().map(|&it| self.term(it)).collect();
        elementwise::apply(prim, self.emitter.loops.terms[operands[operands.len() - 1]].1, &args)
    }

    /// The real and imaginary parts of a complex term.
    fn parts(&mut self, id: TermId) -> [Value<'b>; 2] {
        if let Some(parts) = self.complex[id] {
            return parts;
        }
        let (b, (term, dtype)) = (self.emitter.b, &self.emitter.loops.terms[id]);
        let ty = stored_type(dtype.real());
        let parts = match term {
            Term::Constant(bits) => [*bits, bits >> 32].map(|bits| b.bits(ty, bits)),
            Term::Load { input, offset, guard } => {
                match self.source(*input, offset, *guard, *dtype) {
                    (address, Spread::One, _) => {
                        [0, 1].map(|part| address.after(part).load_one(ty))
                    }
                    (address, Spread::Consecutive, mask) => address.load_pairs(ty, mask),
                    (address, Spread::At(offsets), mask) => {
                        [0, 1].map(|part| address.after(part).gather(ty, offsets * 2, mask))
                    }
                }
            }
            _ => [0, 1].map(|part| self.term(term.operands()[part])),
        };
        *self.complex[id].insert(parts)
    }

    /// The factors of a product of floats that has one use, so that nothing sees it rounded.
    pub fn factors(&mut self, id: TermId) -> Option<[Value<'b>; 2]> {
        let (Term::Apply(Prim::Binary(Binary::Mul), factors), dtype) =
            &self.emitter.loops.terms[id]
        else {
            return None;
        };
        (dtype.is_float() && self.emitter.uses[id] == 1)
            .then(|| [0, 1].map(|i| self.term(factors[i])))
    }

    /// The first lane's position, as a part that is fixed during the innermost loop and the rest.
    fn split(&self, at: &Affine) -> (Value<'b>, Value<'b>) {
        let (b, start) = (self.emitter.b, at.start.products().filter(|it| it.0.is_empty()));
        let constant: i64 = start.map(|it| it.1).sum();
        let (mut outer, mut inner) =
            (self.emitter.size(&(&at.start - &constant.into())), b.index(0));
        for &(axis, counter) in &self.point.counters {
            (outer, inner) = (outer + inner, counter * self.emitter.size(&at.steps[axis]));
        }
        (outer, inner + constant)
    }

    /// How far apart the lanes' positions are.
    fn lane_step(&self, at: &Affine) -> Value<'b> {
        self.emitter.size(&at.steps[at.steps.len() - 1])
    }

    pub fn position(&self, at: &Affine, ty: Ty) -> Value<'b> {
        let (outer, inner) = self.split(at);
        (outer + inner).splat(ty) + self.emitter.b.iota(ty) * self.lane_step(at).splat(ty)
    }

    /// That of a complex number is its real part's.
    fn address(&self, data: Value<'b>, offset: &Affine, dtype: DType) -> Address<'b> {
        let ((outer, inner), size) = (self.split(offset), dtype.real().size());
        (data + outer * dtype.size() as i64).element(inner * (dtype.size() / size) as i64, size)
    }

    /// Where a load reads, and which lanes do.
    fn source(
        &mut self,
        input: usize,
        at: &Affine,
        guard: Option<TermId>,
        dtype: DType,
    ) -> (Address<'b>, Spread<'b>, Value<'b>) {
        let (b, address) = (self.emitter.b, self.address(self.emitter.word(input), at, dtype));
        let (guard, step) =
            (guard.map_or(b.truth(true), |guard| self.term(guard)), self.lane_step(at));
        let spread = match (step.constant(), guard.constant()) {
            (Some(0), Some(-1)) => Spread::One,
            (Some(1), _) => Spread::Consecutive,
            _ => Spread::At(b.iota(Ty::I32) * step.splat(Ty::I32)),
        };
        (address, spread, guard & self.point.mask)
    }

    fn load(
        &mut self,
        input: usize,
        at: &Affine,
        guard: Option<TermId>,
        dtype: DType,
    ) -> Value<'b> {
        let ((address, spread, mask), ty) =
            (self.source(input, at, guard, dtype), stored_type(dtype));
        let loaded = match spread {
            Spread::One => address.load_one(ty),
            Spread::Consecutive => address.load(ty, mask),
            Spread::At(offsets) => address.gather(ty, offsets, mask),
        };
        from_stored(loaded, dtype)
    }

    /// A term as it is stored: one vector, or two if it is complex.
    fn stored(&mut self, id: TermId) -> SmallVec<[Value<'b>; 2]> {
        match self.emitter.loops.terms[id].1.is_complex() {
            true => self.parts(id).into(),
            false => smallvec![to_stored(self.term(id))],
        }
    }

    /// Writes a vector, or with `single` its first lane to the element that many further on.
    pub fn store(&mut self, store: &Store, single: Option<Value<'b>>) {
        let (emitter, terms) = (self.emitter, &self.emitter.loops.terms);
        let values = self.stored(store.term);
        // The result may be in the memory of an input, which other terms must see as it was.
        let donor = emitter.design.donors[store.result];
        for (id, (term, _)) in terms.iter().enumerate() {
            if matches!(term, Term::Load { input, .. } if Some(*input) == donor) {
                self.stored(id);
            }
        }
        let (data, dtype) =
            (emitter.word(emitter.design.inputs + store.result), terms[store.term].1);
        if let Some(filter) = store.filter {
            // A whole vector is safe to write unless the input ends within one.
            let (mask, exact) =
                (self.term(filter) & self.point.mask, self.point.mask.constant() != Some(-1));
            let row = data + emitter.size(&store.offset.start) * dtype.size() as i64;
            return row
                .element(emitter.kept.get(), dtype.size())
                .store_compressed(values[0], mask, exact);
        }
        let data = single.map_or(data, |further| data + further * dtype.size() as i64);
        let address = self.address(data, &store.offset, dtype);
        match values[..] {
            _ if single.is_some() => {
                values.iter().enumerate().for_each(|(part, &it)| address.after(part).store_one(it));
            }
            [real, imaginary] => address.store_pairs([real, imaginary], self.point.mask),
            _ => address.store(values[0], self.point.mask),
        }
    }
}
