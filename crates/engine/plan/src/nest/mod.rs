//! A fused region as one loop nest, which a back end can compile without knowing the primitives
//! that move data: slices, pads, transposes and broadcasts have become the offsets of loads.
//!
//! The nest computes what the region does whenever its guards hold. If one does not, a dimension
//! broadcasts at run time or an instruction is about to fail, and the region runs as it is written.

mod shapes;
mod size;
mod trace;

use anabranch_ir::{Prim, Program, Reduction, Region, Value};
use anabranch_tensor::DType;
use smallvec::SmallVec;

pub(crate) use shapes::reshape_groups;
pub use size::{Affine, Size};
pub use trace::element_bits;
pub(crate) use trace::filtered_rows;

/// Unknowns and the extents of loops are less than this, so formulas on them do not overflow.
pub const MAX_EXTENT: i64 = 1 << 31;

#[derive(Debug)]
pub struct Nest {
    /// The captures and constants that are loaded.
    pub inputs: Vec<Value>,
    /// Each must be from zero to below [`MAX_EXTENT`], which is an implicit guard.
    pub unknowns: Vec<Unknown>,
    pub guards: Vec<Guard>,
    /// The dimensions that the loops cover together.
    pub domain: Vec<Size>,
    /// The dimensions of each of the region's results. A filtered one has room for every element.
    pub results: Vec<Vec<Size>>,
    pub loops: Loops,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// A dimension of a tensor.
    Dim(Value, usize),
    /// An element of an integer scalar or vector.
    Element(Value, usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    Zero(Size),
    NotNegative(Size),
}

/// The part of a nest that names no value, so that equal kernels can share their code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loops {
    /// At least one, in row-major order.
    pub axes: Vec<Axis>,
    /// Each refers only to earlier ones.
    pub terms: Vec<(Term, DType)>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: Size,
    pub reduced: bool,
}

/// A position in [`Loops::terms`].
pub type TermId = usize;

/// One element of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// The bits of a number, or 0 or 1 for a bool.
    Constant(i64),
    /// An element of an input. Where `guard` is false, it is zero and the offset is out of range.
    Load {
        input: usize,
        offset: Affine,
        guard: Option<TermId>,
    },
    Position(Affine),
    /// Whether a position is from zero to below a size.
    Inside(Affine, Size),
    /// An elementwise primitive.
    Apply(Prim, SmallVec<[TermId; 3]>),
    /// The reduction of a term over the reduced axes.
    Reduced(Reduction, TermId),
    /// The position at which that maximum or minimum is first reached.
    Winner(Reduction, TermId, Affine),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub result: usize,
    pub offset: Affine,
    pub term: TermId,
    /// Whether this happens once for all positions along the reduced axes, after them.
    pub after_reduction: bool,
    /// If set, only the steps at which this term is true write, and each to the next element from
    /// the offset's start. A nest has at most one such term, and then one axis.
    pub filter: Option<TermId>,
}

impl Nest {
    /// The nest of a region that [`fuse`](crate::fuse) has made, unless its guards cannot hold.
    pub fn of(program: &Program, region: &Region) -> Option<Self> {
        let mut nest = trace::trace(program, region)?;
        nest.loops.coalesce();
        Some(nest)
    }
}

impl Term {
    pub fn operands(&self) -> &[TermId] {
        match self {
            Self::Constant(_) | Self::Position(_) | Self::Inside(..) => &[],
            Self::Load { guard, .. } => guard.as_slice(),
            Self::Apply(_, operands) => operands,
            Self::Reduced(_, of) | Self::Winner(_, of, _) => std::slice::from_ref(of),
        }
    }
}

impl Loops {
    /// The term that filters stores, if any does.
    pub fn filter(&self) -> Option<TermId> {
        self.stores.iter().find_map(|store| store.filter)
    }

    /// Whether `result` can be written over `input`, if they have the same type: each element is
    /// then read only by the step that overwrites it.
    pub fn can_overwrite(&self, input: usize, result: usize) -> bool {
        let mut stores = self.stores.iter().filter(|store| store.result == result);
        let (Some(store), None) = (stores.next(), stores.next()) else { return false };
        // A guarded load may be of something smaller than the result.
        let in_step = |(term, _): &(Term, DType)| match term {
            Term::Load { input: loaded, offset, guard } if *loaded == input => {
                *offset == store.offset && guard.is_none()
            }
            _ => true,
        };
        !store.after_reduction && store.filter.is_none() && self.terms.iter().all(in_step)
    }

    fn affines(&mut self) -> impl Iterator<Item = &mut Affine> {
        let of_terms = self.terms.iter_mut().filter_map(|(term, _)| match term {
            Term::Load { offset: at, .. }
            | Term::Position(at)
            | Term::Inside(at, _)
            | Term::Winner(_, _, at) => Some(at),
            Term::Constant(_) | Term::Apply(..) | Term::Reduced(..) => None,
        });
        of_terms.chain(self.stores.iter_mut().map(|store| &mut store.offset))
    }

    fn remove_axis(&mut self, axis: usize) -> Axis {
        self.affines().for_each(|affine| drop(affine.steps.remove(axis)));
        self.axes.remove(axis)
    }

    /// Drops axes of one step, and joins neighbours that every offset walks as one.
    fn coalesce(&mut self) {
        for axis in (0..self.axes.len()).rev() {
            if self.axes.len() > 1 && self.axes[axis].extent.fixed() == Some(1) {
                self.remove_axis(axis);
            }
        }
        for inner in (1..self.axes.len()).rev() {
            let Axis { extent, reduced } = self.axes[inner].clone();
            if self.axes[inner - 1].reduced == reduced
                && self.affines().all(|it| it.steps[inner - 1] == &it.steps[inner] * &extent)
            {
                let outer = self.remove_axis(inner - 1);
                self.axes[inner - 1].extent = &outer.extent * &extent;
            }
        }
    }
}
