//! Integer arithmetic on sizes and offsets, done while compiling wherever it can be.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder};
use smallvec::SmallVec;

use super::{Codegen, WORD};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Fixed(i64),
    Dynamic(clif::Value),
}

pub type Extents = SmallVec<[Extent; 4]>;

use Extent::{Dynamic, Fixed};

pub const AT_MOST: IntCC = IntCC::SignedLessThanOrEqual;

impl Extent {
    pub const ZERO: Self = Fixed(0);
    pub const ONE: Self = Fixed(1);

    pub fn fixed(self) -> Option<usize> {
        if let Fixed(n) = self { usize::try_from(n).ok() } else { None }
    }
}

impl From<usize> for Extent {
    fn from(n: usize) -> Self {
        Fixed(i64::try_from(n).unwrap_or(i64::MAX))
    }
}

pub fn all_fixed(extents: &[Extent]) -> Option<anabranch_tensor::Dims> {
    extents.iter().map(|extent| extent.fixed()).collect()
}

impl Codegen<'_, '_> {
    pub(super) fn word(&mut self, extent: Extent) -> clif::Value {
        match extent {
            Fixed(n) => self.b.ins().iconst(WORD, n),
            Dynamic(value) => value,
        }
    }

    pub(super) fn plus(&mut self, a: Extent, b: Extent) -> Extent {
        match (a, b) {
            (Fixed(a), Fixed(b)) => Fixed(a.saturating_add(b)),
            (Fixed(0), other) | (other, Fixed(0)) => other,
            (Fixed(n), Dynamic(x)) | (Dynamic(x), Fixed(n)) => {
                Dynamic(self.b.ins().iadd_imm_s(x, n))
            }
            (Dynamic(x), Dynamic(y)) => Dynamic(self.b.ins().iadd(x, y)),
        }
    }

    pub(super) fn times(&mut self, a: Extent, b: Extent) -> Extent {
        match (a, b) {
            (Fixed(a), Fixed(b)) => Fixed(a.saturating_mul(b)),
            (Fixed(0), _) | (_, Fixed(0)) => Fixed(0),
            (Fixed(1), other) | (other, Fixed(1)) => other,
            (Fixed(n), Dynamic(x)) | (Dynamic(x), Fixed(n)) => Dynamic(match n.count_ones() {
                1 => self.b.ins().ishl_imm_u(x, i64::from(n.trailing_zeros())),
                _ => self.b.ins().imul_imm_s(x, n),
            }),
            (Dynamic(x), Dynamic(y)) => Dynamic(self.b.ins().imul(x, y)),
        }
    }

    pub(super) fn product(&mut self, extents: &[Extent]) -> Extent {
        extents.iter().fold(Extent::ONE, |product, &extent| self.times(product, extent))
    }

    /// The row-major stride of each axis, in elements.
    pub(super) fn strides(&mut self, dims: &[Extent]) -> Extents {
        let mut strides = Extents::from_elem(Extent::ONE, dims.len());
        for axis in (1..dims.len()).rev() {
            strides[axis - 1] = self.times(strides[axis], dims[axis]);
        }
        strides
    }

    /// 1 if `a` and `b` are so related, else 0. A dynamic answer is a byte.
    pub(super) fn holds(&mut self, a: Extent, relation: IntCC, b: Extent) -> Extent {
        let known = match (a, b, relation) {
            (_, _, IntCC::Equal) if a == b => true,
            (Fixed(a), Fixed(b), IntCC::Equal) => a == b,
            (Fixed(a), Fixed(b), IntCC::UnsignedLessThan) => (a as u64) < b as u64,
            (Fixed(a), Fixed(b), IntCC::SignedLessThanOrEqual) => a <= b,
            _ => {
                let (a, b) = (self.word(a), self.word(b));
                return Dynamic(self.b.ins().icmp(relation, a, b));
            }
        };
        Fixed(known.into())
    }

    pub(super) fn equal(&mut self, a: Extent, b: Extent) -> Extent {
        self.holds(a, IntCC::Equal, b)
    }

    pub(super) fn either(&mut self, a: Extent, b: Extent) -> Extent {
        match (a, b) {
            (Fixed(0), other) | (other, Fixed(0)) => other,
            (Fixed(_), _) | (_, Fixed(_)) => Fixed(1),
            (Dynamic(x), Dynamic(y)) => Dynamic(self.b.ins().bor(x, y)),
        }
    }

    pub(super) fn choose(
        &mut self,
        condition: Extent,
        if_true: Extent,
        if_false: Extent,
    ) -> Extent {
        match condition {
            _ if if_true == if_false => if_true,
            Fixed(0) => if_false,
            Fixed(_) => if_true,
            Dynamic(condition) => {
                let (x, y) = (self.word(if_true), self.word(if_false));
                Dynamic(self.b.ins().select(condition, x, y))
            }
        }
    }
}
