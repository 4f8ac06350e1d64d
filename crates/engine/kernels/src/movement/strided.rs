//! The one copy behind transpose, slice, broadcast, reverse, concat and pad.

use anabranch_team::{Team, part};
use smallvec::SmallVec;

use super::{transpose, with_constant_size};
use crate::sharing::copy_cost;
use crate::simd::vectorized;

/// One loop of a copy. Strides are in elements.
#[derive(Clone, Copy, Debug)]
struct Axis {
    len: usize,
    from: isize,
    to: isize,
}

/// A copy between two strided views of the same shape, planned once and run any number of times.
/// Planning allocates nothing up to rank 6.
#[derive(Clone, Debug)]
pub struct StridedCopy {
    size: usize,
    /// The loops around the inner plane, outermost first.
    outer: SmallVec<[Axis; 6]>,
    rows: Axis,
    columns: Axis,
    /// The lowest and highest offsets touched in the source, then in the destination.
    /// `None` if there are no elements.
    reach: Option<[[i128; 2]; 2]>,
}

impl StridedCopy {
    /// Plans a copy of elements of `size` bytes. Strides are in elements, and may be negative; a
    /// source stride of zero broadcasts. No two positions may share a destination.
    pub fn new(size: usize, shape: &[usize], from_strides: &[isize], to_strides: &[isize]) -> Self {
        assert!(shape.len() == from_strides.len() && shape.len() == to_strides.len());
        let mut axes: SmallVec<[Axis; 6]> = (0..shape.len())
            .map(|i| Axis { len: shape[i], from: from_strides[i], to: to_strides[i] })
            .filter(|axis| axis.len != 1)
            .collect();
        let reach =
            (!shape.contains(&0)).then(|| [reach(&axes, |a| a.from), reach(&axes, |a| a.to)]);
        axes.sort_unstable_by_key(|axis| std::cmp::Reverse(axis.to.unsigned_abs()));
        axes.dedup_by(|inner, outer| {
            let whole = |stride: isize| stride.checked_mul(inner.len as isize);
            let merges = whole(inner.from) == Some(outer.from) && whole(inner.to) == Some(outer.to);
            if merges {
                *outer = Axis { len: outer.len.saturating_mul(inner.len), ..*inner };
            }
            merges
        });
        let unit = Axis { len: 1, from: 1, to: 1 };
        let columns = axes.pop().unwrap_or(unit);
        // A transposing copy pairs the axis that is contiguous in the source with the innermost.
        let contiguous =
            axes.iter().position(|axis| axis.from == 1 && columns.from.unsigned_abs() > 1);
        let rows = contiguous.map(|at| axes.remove(at)).or_else(|| axes.pop()).unwrap_or(unit);
        Self { size, outer: axes, rows, columns, reach }
    }

    /// Copies. Each offset says, in elements, where position zero of the view is in its slice.
    pub fn run(&self, from: &[u8], from_offset: usize, to: &mut [u8], to_offset: usize) {
        let Some([from_reach, to_reach]) = self.reach else { return };
        let fits = |[lowest, highest]: [i128; 2], offset: usize, bytes: usize| {
            let end = highest.saturating_add(offset as i128 + 1).saturating_mul(self.size as i128);
            lowest + offset as i128 >= 0 && end <= bytes as i128
        };
        assert!(fits(from_reach, from_offset, from.len()), "a copy reads outside its source");
        assert!(fits(to_reach, to_offset, to.len()), "a copy writes outside its destination");
        // SAFETY: every offset was just shown to lie in its slice.
        unsafe {
            let from = from.as_ptr().add(from_offset * self.size);
            self.run_unchecked(Team::serial(), from, to.as_mut_ptr().add(to_offset * self.size));
        }
    }

    /// Copies between the views whose position zero is at each pointer.
    ///
    /// # Safety
    /// Every element of both views is valid, and the views do not overlap.
    pub unsafe fn run_unchecked(&self, team: &Team, from: *const u8, to: *mut u8) {
        let Some(_) = self.reach else { return };
        let plane = self.size * self.rows.len * self.columns.len;
        let bytes = self.outer.iter().fold(plane, |bytes, axis| bytes * axis.len);
        let first = *self.outer.first().unwrap_or(&self.rows);
        let tasks = team.tasks_for(copy_cost(bytes)).min(first.len);
        if tasks == 1 {
            // SAFETY: as the caller promises.
            return unsafe { self.nest(&self.outer, from, to) };
        }
        let (from, to) = (from.expose_provenance(), to.expose_provenance());
        team.run(tasks, |task| {
            let (own, mut copy) = (part(first.len, 1, tasks, task), self.clone());
            copy.outer.first_mut().unwrap_or(&mut copy.rows).len = own.len();
            let start = |address: usize, stride: isize| {
                let skipped = (own.start * self.size) as isize * stride;
                std::ptr::with_exposed_provenance_mut(address.wrapping_add_signed(skipped))
            };
            // SAFETY: these are parts of the caller's views, and no two have a destination in common.
            unsafe { copy.nest(&copy.outer, start(from, first.from), start(to, first.to)) };
        });
    }

    unsafe fn nest(&self, axes: &[Axis], from: *const u8, to: *mut u8) {
        // SAFETY: each step stays within the views.
        unsafe {
            let Some((axis, inner)) = axes.split_first() else { return self.plane(from, to) };
            for (from, to) in axis.walk(self.size, from, to) {
                self.nest(inner, from, to);
            }
        }
    }

    unsafe fn plane(&self, from: *const u8, to: *mut u8) {
        let Self { size, rows, columns, .. } = *self;
        let starts = rows.walk(size, from, to);
        // SAFETY: each arm visits just the elements of the plane.
        unsafe {
            match (columns.from, columns.to) {
                (1, 1) => {
                    let bytes = columns.len * size;
                    with_constant_size!(bytes => for (from, to) in starts {
                        from.copy_to_nonoverlapping(to, bytes);
                    });
                }
                (0, 1) => vectorized(
                    #[inline(always)]
                    || {
                        with_constant_size!(size => for (from, to) in starts {
                            fill(std::slice::from_raw_parts(from, size), to, columns.len);
                        })
                    },
                ),
                // With the step in sight, the compiler makes vector loops of these.
                (-1, 1) => vectorized(
                    #[inline(always)]
                    || Axis { from: -1, to: 1, ..columns }.copy_each(size, starts),
                ),
                (2, 1) if rows.from != 1 => {
                    Axis { from: 2, to: 1, ..columns }.copy_each(size, starts)
                }
                (_, 1) if rows.from == 1 && rows.len >= 4 && columns.len >= 4 => {
                    transpose(size, (from, columns.from), (to, rows.to), columns.len, rows.len);
                }
                _ => columns.copy_each(size, starts),
            }
        }
    }
}

impl Axis {
    /// # Safety
    /// From each pair of `starts`, every element along this axis is valid.
    #[inline(always)]
    unsafe fn copy_each(self, size: usize, starts: impl Iterator<Item = (*const u8, *mut u8)>) {
        with_constant_size!(size => for (from, to) in starts {
            for (from, to) in self.walk(size, from, to) {
                // SAFETY: as the caller promises.
                unsafe { from.copy_to_nonoverlapping(to, size) };
            }
        });
    }

    #[inline(always)]
    fn walk(
        self,
        size: usize,
        from: *const u8,
        to: *mut u8,
    ) -> impl Iterator<Item = (*const u8, *mut u8)> {
        let size = size as isize;
        (0..self.len as isize).map(move |i| {
            (from.wrapping_offset(i * self.from * size), to.wrapping_offset(i * self.to * size))
        })
    }
}

fn reach(axes: &[Axis], stride: impl Fn(&Axis) -> isize) -> [i128; 2] {
    axes.iter().fold([0, 0], |[lowest, highest], axis| {
        let last = (axis.len as i128 - 1) * stride(axis) as i128;
        [lowest.saturating_add(last.min(0)), highest.saturating_add(last.max(0))]
    })
}

/// # Safety
/// `to` is valid for `count` copies of `element`, and does not overlap it.
#[inline(always)]
unsafe fn fill(element: &[u8], to: *mut u8, count: usize) {
    let size = element.len();
    // A local copy tells the compiler that the stores cannot change the element.
    let mut local = [0; 16];
    let element = match local.get_mut(..size) {
        Some(local) => {
            local.copy_from_slice(element);
            local
        }
        None => element,
    };
    if count * size >= 1024 && element.iter().all(|&byte| byte == element[0]) {
        // SAFETY: as the caller promises.
        return unsafe { to.write_bytes(element[0], count * size) };
    }
    for i in 0..count {
        // SAFETY: as the caller promises.
        unsafe { element.as_ptr().copy_to_nonoverlapping(to.add(i * size), size) };
    }
}
