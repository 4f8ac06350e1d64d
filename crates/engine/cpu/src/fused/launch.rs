//! Running a nest's kernel, on several threads if it is long enough.
//!
//! How the work is cut depends only on its size and the size of the team, so a sum is taken in the
//! same order on every run.

use anabranch_interp::scalar::{binary_f32, binary_f64};
use anabranch_ir::Binary;
use anabranch_plan::{Loops, Term};
use anabranch_simd::{Kernel, Level, MAX_LANES};
use anabranch_team::Team;
use anabranch_tensor::DType;
use smallvec::SmallVec;

use super::Design;

pub struct NestKernel {
    kernel: Kernel,
    split: Option<Split>,
}

struct Split {
    axis: usize,
    /// Parts start at multiples of this.
    unit: usize,
    /// For one register of positions: of everything, and of the arithmetic alone.
    cost: [usize; 2],
    /// Read or written at each position.
    bytes: usize,
    /// If the axis is reduced, each result's word and how the parts' values combine into it.
    partials: Vec<(usize, DType, Binary)>,
}

impl Split {
    fn of(design: &Design) -> Option<Self> {
        let Loops { axes, terms, stores } = &design.loops;
        design.loops.filter().is_none().then_some(())?;
        let axis = axes.iter().position(|axis| !axis.reduced).unwrap_or(0);
        let partial = |store: &anabranch_plan::Store| match terms[store.term] {
            (Term::Reduced(op, _), dtype) if dtype.is_float() => {
                Some((design.inputs + store.result, dtype, op.binary(dtype)))
            }
            _ => None,
        };
        let combined = stores.iter().filter(|store| store.after_reduction && axes[axis].reduced);
        Some(Self {
            axis,
            unit: if axis + 1 == axes.len() { MAX_LANES } else { 1 },
            cost: [design.cost(), design.arithmetic_cost()],
            bytes: design.bytes_moved(),
            partials: combined.map(partial).collect::<Option<_>>()?,
        })
    }

    fn tasks(&self, team: &Team, elements: usize) -> usize {
        // What fits in one core's cache takes longer to reach another core than to use here, unless
        // there is much arithmetic. Cores that share no cache lose threefold (a solver on 96 x 96).
        const CACHED_BYTES: usize = 384 << 10;
        let [whole, arithmetic] = self.cost;
        let is_cached = elements.saturating_mul(self.bytes) < CACHED_BYTES;
        let cost = if is_cached { arithmetic / 6 } else { whole };
        team.tasks_for((elements / Level::current().lanes()).saturating_mul(cost))
    }
}

impl NestKernel {
    pub fn new(design: &Design, team: &Team) -> Self {
        let times = |all: usize, extent: i64| all.saturating_mul(extent as usize);
        let mut extents = design.loops.axes.iter().map(|axis| axis.extent.fixed());
        let elements = extents.try_fold(1, |all, extent| Some(times(all, extent?)));
        let split =
            Split::of(design).filter(|it| it.tasks(team, elements.unwrap_or(usize::MAX)) > 1);
        Self { kernel: design.compile(Level::current(), split.as_ref().map(|it| it.axis)), split }
    }

    /// The axis whose extent [`run`](Self::run) needs, if it needs any.
    pub fn split_axis(&self) -> Option<usize> {
        self.split.as_ref().map(|split| split.axis)
    }

    /// The kernel's machine code, if it can be called, and up to how many elements it is one task.
    pub fn direct_entry(&self, team: &Team) -> (Option<*const u8>, usize) {
        let is_whole =
            |elements: &usize| self.split.as_ref().is_none_or(|it| it.tasks(team, *elements) == 1);
        let most = (0..31).map(|power| 1 << power).take_while(is_whole).last();
        (self.kernel.entry().filter(|_| cfg!(unix)), most.unwrap_or(0))
    }

    /// # Safety
    /// The nest's guards hold for the unknowns among `words`, and its pointers are to tensors of the
    /// nest's dimensions. Each result is unshared, and overlaps at most its donor.
    pub unsafe fn run(&self, team: &Team, words: &[usize], extent: usize, elements: usize) {
        // SAFETY: the caller's promise, and parts write disjoint elements.
        let part = |words: &[usize], start, end, number| unsafe {
            self.kernel.call([words.as_ptr() as usize, start, end, number]);
        };
        let tasks = |split: &Split| split.tasks(team, elements).min(extent / split.unit);
        let Some((split, tasks @ 2..)) = self.split.as_ref().map(|it| (it, tasks(it))) else {
            return part(words, 0, extent, 0);
        };
        let mut partials = SmallVec::<[u64; 64]>::from_elem(0, tasks * split.partials.len());
        let mut redirected = SmallVec::<[usize; 32]>::from_slice(words);
        for (&(word, ..), row) in split.partials.iter().zip(partials.chunks_mut(tasks)) {
            redirected[word] = row.as_mut_ptr() as usize;
        }
        let units = extent.div_ceil(split.unit);
        let cut = |task: usize| (units * task / tasks * split.unit).min(extent);
        team.run(tasks, |task| part(&redirected, cut(task), cut(task + 1), task));
        for (&(word, dtype, op), row) in split.partials.iter().zip(partials.chunks(tasks)) {
            // SAFETY: the word is the address of a result with one element of this dtype.
            unsafe {
                match dtype {
                    DType::F32 => *(words[word] as *mut f32) = combine(row, tasks, binary_f32(op)),
                    _ => *(words[word] as *mut f64) = combine(row, tasks, binary_f64(op)),
                }
            }
        }
    }
}

fn combine<T: bytemuck::Pod>(row: &[u64], len: usize, op: fn(T, T) -> T) -> T {
    let row: &[T] = &bytemuck::cast_slice(row)[..len];
    row[1..].iter().copied().fold(row[0], op)
}
