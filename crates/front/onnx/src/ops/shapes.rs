//! Ops that make a tensor of a shape, ask for a shape, or change one.

use anabranch_library::formula::Term;
use anabranch_library::matrices::{heights, size};
use anabranch_tensor::{DType, Result, Tensor, ensure, normalize_axis};

use super::{NodeSite, Op, POSITIONS, single, tensor_of};

pub const OPS: &[Op] = &[
    single("Shape", shape).giving(POSITIONS),
    single("Size", |s| Ok(s.input(0).element_count())),
    single("Reshape", reshape),
    single("Flatten", |s| {
        s.promise_rank(2);
        let (x, axis) = (s.input(0), s.attr_or("axis", 1)?);
        matrix(x, if axis == x.rank()? as i64 { x.rank()? } else { x.axis(axis)? })
    }),
    single("Squeeze", squeeze),
    single("Unsqueeze", |s| {
        let x = s.input(0);
        let rank = x.rank()? + s.required(1, "axes")?.flatten().known_dim(0)?;
        s.promise_rank(rank);
        let mut axes = s.axes(1, rank)?.unwrap_or_default();
        axes.sort_unstable();
        Ok(x.expand(&axes))
    }),
    single("Transpose", |s| {
        let x = s.input(0);
        let order = s.attr_opt::<Vec<usize>>("perm")?;
        let x = order.as_ref().map_or(x, |order| x.expect_rank(order.len()));
        Ok(x.transpose(&order.unwrap_or((0..x.rank()?).rev().collect())))
    }),
    single("Expand", expand),
    single("Tile", tile),
    single("ConstantOfShape", |s| {
        let value = s.attr_or("value", Tensor::scalar(0f32))?;
        Ok(s.constant(value).reshape(&[]).broadcast_as(s.input(0)))
    }),
    single("Range", range),
    single("EyeLike", |s| {
        let ones = heights(size(s.input(0).expect_rank(2))?).eq(s.attr_or("k", 0)?);
        Ok(ones.cast(s.attr_or("dtype", s.input(0).dtype())?))
    }),
    single("Trilu", |s| {
        let (x, k) = (s.input(0), s.optional(1).map_or(s.int(0), Term::scalar_index));
        let heights = heights(size(x)?);
        Ok(x.only_where(if s.attr_or("upper", true)? { heights.ge(k) } else { heights.le(k) }))
    }),
    single("OneHot", one_hot).giving(|s, _| tensor_of(s.input(2).dtype())),
    single("DepthToSpace", |s| {
        let ([n, c, h, w], block, is_depth_first) = blocks(s)?;
        let (x, depth) = (s.input(0), c / (block * block));
        let moved = match is_depth_first {
            true => x.reshape(&[n, block, block, depth, h, w]).transpose(&[0, 3, 4, 1, 5, 2]),
            false => x.reshape(&[n, depth, block, block, h, w]).transpose(&[0, 1, 4, 2, 5, 3]),
        };
        Ok(moved.reshape(&[n, depth, h * block, w * block]))
    }),
    single("SpaceToDepth", |s| {
        let ([n, c, h, w], block, is_depth_first) = blocks(s)?;
        let order = if is_depth_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        let moved =
            s.input(0).reshape(&[n, c, h / block, block, w / block, block]).transpose(&order);
        Ok(moved.reshape(&[n, c * block * block, h / block, w / block]))
    }),
];

fn shape(s: NodeSite) -> Result<Term> {
    let x = s.input(0);
    if !s.has("start") && !s.has("end") {
        return Ok(x.shape());
    }
    s.promise_rank(1);
    let (dims, rank) = (x.dims()?, x.rank()? as i64);
    let place = |at: i64| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize;
    let (start, end) = (place(s.attr_or("start", 0)?), place(s.attr_or("end", rank)?));
    Ok(s.vector(&dims[start..end.max(start)]))
}

fn reshape(s: NodeSite) -> Result<Term> {
    let (x, shape) = (s.input(0), s.required(1, "shape")?);
    let has_no_zero = shape.known_ints().is_ok_and(|sizes| !sizes.contains(&0));
    if has_no_zero || s.attr_or("allowzero", false)? {
        return Ok(x.reshape_as(shape));
    }
    let mut sizes = shape.entries()?;
    s.promise_rank(sizes.len());
    for (size, old) in sizes.iter_mut().zip(x.dims()?) {
        *size = size.eq(0).select(old, *size);
    }
    Ok(x.reshape(&sizes))
}

/// The axes before `axis` as rows, and the others as columns.
pub fn matrix(x: Term, axis: usize) -> Result<Term> {
    let dims = x.dims()?;
    Ok(x.reshape(&[x.site.product(&dims[..axis]), x.site.product(&dims[axis..])]))
}

fn squeeze(s: NodeSite) -> Result<Term> {
    let (x, rank) = (s.input(0), s.input(0).rank()?);
    let count = s.optional(1).and_then(|axes| axes.ty().element_count());
    count.and_then(|count| rank.checked_sub(count)).inspect(|&rank| s.promise_rank(rank));
    if let Some(axes) = s.axes(1, rank)?.filter(|axes| !axes.is_empty()) {
        return Ok(x.squeeze(&axes));
    }
    let dims = (0..rank).map(|axis| x.known_dim(axis)).collect::<Result<Vec<_>>>()?;
    Ok(x.squeeze(&Vec::from_iter((0..rank).filter(|&axis| dims[axis] == 1))))
}

/// Either side's 1 gives way to the other.
fn expand(s: NodeSite) -> Result<Term> {
    let (x, asked) = (s.input(0), s.input(1).entries()?);
    let mut dims = x.dims()?;
    dims.splice(..0, vec![s.int(1); asked.len().saturating_sub(dims.len())]);
    for (dim, &size) in dims.iter_mut().rev().zip(asked.iter().rev()) {
        *dim = match dim.as_int() {
            Some(1) => size,
            Some(_) => {
                (size.eq(1) | size.eq(*dim)).require("the shapes do not broadcast", &[size])?;
                *dim
            }
            None => size.eq(1).select(*dim, size),
        };
    }
    Ok(x.broadcast(&dims))
}

fn tile(s: NodeSite) -> Result<Term> {
    ensure!(s.node.opset >= 6, Unimplemented, "Tile needs opset 6 or later");
    let (x, dims) = (s.input(0), s.input(0).dims()?);
    let pairs = Vec::from_iter(s.input(1).entries_of_len(dims.len())?.into_iter().zip(dims));
    let spaced = x.expand(&Vec::from_iter((0..pairs.len()).map(|axis| 2 * axis)));
    let copies = spaced.broadcast(&Vec::from_iter(pairs.iter().flat_map(|&(n, dim)| [n, dim])));
    Ok(copies.reshape(&Vec::from_iter(pairs.iter().map(|&(n, dim)| n * dim))))
}

fn range(s: NodeSite) -> Result<Term> {
    let [start, limit, step] = s.inputs().map(|it| it.reshape(&[]).widened());
    step.ne(0).require("the step of a range must not be zero", &[])?;
    let count = if start.dtype().is_float() {
        ((limit - start).cast(DType::F64) / step.cast(DType::F64)).ceil().index()
    } else {
        let (span, step) = (limit.index() - start.index(), step.index());
        (span + (step - step.sign())) / step
    };
    Ok((start + s.iota_of(start.dtype(), count.max(0)) * step).cast(s.input(0).dtype()))
}

fn one_hot(s: NodeSite) -> Result<Term> {
    let (depth, values, rank) = (s.input(1).scalar_index(), s.input(2), s.input(0).rank()?);
    let axis = normalize_axis(s.attr_or("axis", -1)?, rank + 1)?;
    let indices =
        if s.node.opset < 11 { s.input(0).index() } else { s.positions(0, depth).index() };
    let is_hit = indices.expand(&[axis]).eq(s.iota(depth).expand_to(rank + 1 - axis));
    Ok(is_hit.select(values.element(1), values.element(0)))
}

/// The input's sizes, the side of a block, and whether a block's position counts before the channel.
fn blocks(s: NodeSite<'_>) -> Result<([Term<'_>; 4], Term<'_>, bool)> {
    s.promise_rank(4);
    let is_depth_first = s.word("mode", &["DCR", "CRD"])? == "DCR";
    Ok((s.input(0).dims_of_rank()?, s.size(s.attr("blocksize")?), is_depth_first))
}
