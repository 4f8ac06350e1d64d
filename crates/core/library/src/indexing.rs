//! Reading and writing windows at computed places, and padding between elements, as XLA defines
//! them. Each becomes a primitive along one axis, with transposes around it.

use std::ops::Range;

use anabranch_ir::{Combine, Indexing};
use anabranch_tensor::{DType, Result, ensure};

use crate::formula::Term;

/// How the axes of an operand, its indices and the windows correspond. The last axis of the indices
/// holds the coordinates of a window's start, and their others are the batch.
pub struct Layout {
    /// The axes of the result, or of the updates, that run through a window.
    pub window_axes: Vec<usize>,
    /// The operand's axes along which a window has one element and no axis.
    pub collapsed: Vec<usize>,
    /// The operand's axis for each coordinate.
    pub indexed: Vec<usize>,
    /// Axes of the operand and of the indices that go along together.
    pub batching: Vec<[usize; 2]>,
}

impl Layout {
    fn has_window_axis(&self, axis: usize) -> bool {
        !self.collapsed.contains(&axis) && self.batching.iter().all(|&[own, _]| own != axis)
    }

    /// The size of the windows of `updates` along each of an operand's `rank` axes.
    pub fn window_sizes<'a>(&self, rank: usize, updates: Term<'a>) -> Vec<Term<'a>> {
        let mut spans = self.window_axes.iter().map(|&axis| updates.dim(axis));
        let size = |axis| self.has_window_axis(axis).then(|| spans.next()).flatten();
        (0..rank).map(size).map(|size| size.unwrap_or(updates.site.int(1))).collect()
    }
}

/// The axes that a window does not span whole are picked. Brought together and merged, they are
/// indexed by `positions`, whose axes are those of the batch and then the picked ones of a window.
/// The axes that the operand and the indices share come first in both.
struct Windows<'a> {
    /// The operand's axes as they are merged, and where among them the picked ones are.
    order: Vec<usize>,
    picked: Range<usize>,
    shared: usize,
    positions: Term<'a>,
    /// Whether a window lies within the operand without being moved. It has the axes of `positions`.
    inside: Term<'a>,
    /// For each axis of what `positions` pick, its place in the result or the updates.
    places: Vec<usize>,
}

/// Integers as a dtype that primitives index by. A uint64 past the greatest int64 stays great.
fn as_index(x: Term) -> Term {
    match x.dtype() {
        DType::I32 => x,
        DType::U64 => x.cast(DType::I64).lt(0).select(i64::MAX, x.cast(DType::I64)),
        _ => x.cast(DType::I64),
    }
}

/// `start`, moved as little as lets a window of `size` fit in `len`.
pub fn clamped<'a>(start: Term<'a>, size: Term<'a>, len: Term<'a>) -> Term<'a> {
    let start = as_index(start);
    start.max(0).min((len - size).cast(start.dtype()))
}

impl<'a> Windows<'a> {
    fn new(x: Term<'a>, indices: Term<'a>, sizes: &[Term<'a>], layout: &Layout) -> Result<Self> {
        let (site, dims, last) = (x.site, x.dims()?, indices.axis(-1)?);
        let kept = Vec::from_iter((0..dims.len()).filter(|&axis| layout.has_window_axis(axis)));
        let fits = sizes.len() == dims.len() && kept.len() == layout.window_axes.len();
        ensure!(fits, "the windows do not fit the axes of {}", x.ty());
        let [shared, leading] =
            [0, 1].map(|i| Vec::from_iter(layout.batching.iter().map(|it| it[i])));
        let (whole, picked): (Vec<_>, Vec<_>) = (0..dims.len())
            .filter(|axis| !shared.contains(axis))
            .partition(|axis| kept.contains(axis) && sizes[*axis].is(dims[*axis]));
        let others = (0..=last).filter(|axis| !leading.contains(axis));
        let index_order = Vec::from_iter(leading.iter().copied().chain(others));
        let indices = indices.transpose(&index_order);
        let partial = Vec::from_iter(picked.iter().copied().filter(|axis| kept.contains(axis)));
        let mut shape = indices.dims()?[..last].to_vec();
        shape.extend(partial.iter().map(|&axis| sizes[axis]));

        let rows = site.product(&Vec::from_iter(picked.iter().map(|&axis| dims[axis])));
        let is_short = rows.as_int().is_some_and(|rows| rows <= i32::MAX.into());
        let indices = if is_short { as_index(indices) } else { as_index(indices).cast(DType::I64) };
        let (dtype, rank) = (indices.dtype(), shape.len());
        let counting = |axis: usize| site.iota_of(dtype, shape[axis]).expand_to(rank - axis);
        let (mut starts, mut inside) = (vec![None; dims.len()], site.flag(true));
        for (coordinate, &axis) in layout.indexed.iter().enumerate() {
            let start = indices.slice(last, coordinate as i64, site.int(1)).squeeze(&[last]);
            let start = start.expand_to(rank);
            let moved = clamped(start, sizes[axis], dims[axis]);
            (starts[axis], inside) = (Some(moved), inside & moved.eq(start));
        }
        let mut positions = None;
        for &axis in &picked {
            let offset = partial.iter().position(|&it| it == axis).map(|at| counting(last + at));
            let outer = positions.map(|outer| outer * dims[axis].cast(dtype));
            positions = [outer, starts[axis], offset].into_iter().flatten().reduce(|a, b| a + b);
        }
        let positions = positions.unwrap_or(site.zero(dtype)).broadcast(&shape);

        let place = |axis: &usize| layout.window_axes[kept.partition_point(|it| it < axis)];
        let batch = (0..last + kept.len()).filter(|axis| !layout.window_axes.contains(axis));
        let batch = Vec::from_iter(batch);
        let batch = index_order[..last].iter().map(|&axis| batch[axis]);
        let mut places = Vec::from_iter(batch.chain(partial.iter().chain(&whole).map(place)));
        // Neighbours are merged where they are, which spares transposing the whole operand.
        let are_neighbours = picked.windows(2).all(|pair| pair[1] == pair[0] + 1);
        let first = picked.first().filter(|_| are_neighbours);
        let first = first.map_or(0, |first| whole.partition_point(|axis| axis < first));
        places[shared.len()..first + rank].rotate_right(first);
        let order = [&shared, &whole[..first], &picked, &whole[first..]].concat();
        let (shared, start) = (shared.len(), shared.len() + first);
        let inside = inside.expand_to(rank);
        Ok(Self { order, picked: start..start + picked.len(), shared, positions, inside, places })
    }

    fn indexing(&self, lenient: bool) -> Indexing {
        Indexing { axis: self.picked.start, batch_dims: self.shared, lenient }
    }

    fn merged(&self, x: Term<'a>) -> Result<Term<'a>> {
        let (moved, Range { start, end }) = (x.transpose(&self.order), self.picked.clone());
        let dims = moved.dims()?;
        Ok(moved.reshape(
            &[&dims[..start], &[x.site.product(&dims[start..end])], &dims[end..]].concat(),
        ))
    }
}

/// `x` with axis `i` moved to `places[i]`.
pub fn placed<'a>(x: Term<'a>, places: &[usize]) -> Term<'a> {
    let mut order = Vec::from_iter(0..places.len());
    order.sort_by_key(|&axis| places[axis]);
    x.transpose(&order)
}

/// The windows of these `sizes`, each moved to fit if need be, and where none was.
pub fn gather<'a>(
    x: Term<'a>,
    indices: Term<'a>,
    sizes: &[Term<'a>],
    layout: &Layout,
) -> Result<[Term<'a>; 2]> {
    let windows = Windows::new(x, indices, sizes, layout)?;
    let Windows { picked: Range { start, .. }, shared, positions, inside, ref places, .. } =
        windows;
    let inside = inside.expand(&Vec::from_iter(shared..start)).expand_to(places.len());
    // No position is out of range, and only a lenient gather with a batch can become selects.
    let picked = windows.merged(x)?.gather_by(windows.indexing(shared > 0), positions);
    Ok([picked, inside].map(|it| placed(it, places)))
}

/// Combines `updates` into their windows. One that does not fit is moved if `clips`, else dropped.
pub fn scatter<'a>(
    [x, indices, updates]: [Term<'a>; 3],
    layout: &Layout,
    combine: Combine,
    clips: bool,
) -> Result<Term<'a>> {
    let sizes = layout.window_sizes(x.rank()?, updates);
    let windows = Windows::new(x, indices, &sizes, layout)?;
    let positions =
        if clips { windows.positions } else { (!windows.inside).select(-1, windows.positions) };
    let (updates, order) = (updates.transpose(&windows.places), &windows.order);
    let merged = windows.merged(x)?.scatter_by(windows.indexing(true), positions, updates, combine);
    Ok(placed(merged.reshape(&Vec::from_iter(order.iter().map(|&axis| x.dim(axis)))), order))
}

/// How much to put around and between the elements along an axis. A negative edge cuts.
#[derive(Clone, Copy)]
pub struct Margins {
    pub edges: [i64; 2],
    pub between: usize,
}

pub fn pad<'a>(mut x: Term<'a>, fill: Term<'a>, margins: &[Margins]) -> Result<Term<'a>> {
    let site = x.site;
    for (axis, &Margins { between, .. }) in margins.iter().enumerate().filter(|it| it.1.between > 0)
    {
        let mut dims = x.dims()?;
        dims[axis] = (dims[axis] * site.size(between + 1) - site.size(between)).max(0);
        x = fill.broadcast(&dims).update_slice(
            axis,
            site.int(0),
            between as isize + 1,
            x,
            Combine::Set,
        );
    }
    let widths = margins.iter().map(|it| it.edges.map(|edge| site.int(edge.max(0))));
    let padded = x.pad(&Vec::from_iter(widths), fill)?;
    Ok(margins.iter().enumerate().fold(padded, |x, (axis, Margins { edges, .. })| {
        let [before, after] = edges.map(|edge| -edge.min(0));
        x.slice(axis, before, x.dim(axis) - (before + after))
    }))
}
