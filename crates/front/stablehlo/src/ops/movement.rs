//! Operations that only move elements about. A dynamic one takes as an operand what its static
//! twin has in an attribute or in its type.

use anabranch_library::blocks;
use anabranch_library::formula::Term;
use anabranch_library::indexing::{Margins, pad, placed};
use anabranch_tensor::{DType, Result, ensure, err};

use super::Rule::Single;
use super::{Call, Rules};

pub(super) const RULES: Rules = &[
    ("reshape", Single(|c| Ok(c.args::<1>()?[0].reshape(&c.dims()?)))),
    ("dynamic_reshape", Single(|c| c.args().and_then(|[x, to]| Ok(x.reshape(&sizes(c, to)?))))),
    ("broadcast", Single(|c| Ok(c.args::<1>()?[0].broadcast(&c.dims()?)))),
    ("broadcast_in_dim", Single(|c| broadcast(c, &c.dims()?))),
    ("dynamic_broadcast_in_dim", Single(|c| broadcast(c, &sizes(c, c.args::<2>()?[1])?))),
    ("iota", Single(|c| iota(c, &c.dims()?))),
    ("dynamic_iota", Single(|c| iota(c, &sizes(c, c.args::<1>()?[0])?))),
    ("get_dimension_size", Single(dimension_size)),
    ("transpose", Single(transpose)),
    ("reverse", Single(reverse)),
    ("concatenate", Single(concatenate)),
    ("slice", Single(slice)),
    ("real_dynamic_slice", Single(real_dynamic_slice)),
    ("dynamic_slice", Single(dynamic_slice)),
    ("dynamic_update_slice", Single(dynamic_update_slice)),
    ("pad", Single(static_pad)),
    ("dynamic_pad", Single(dynamic_pad)),
];

/// The dimensions of the result, as an operand gives them.
fn sizes<'a>(c: Call<'a, '_>, shape: Term<'a>) -> Result<Vec<Term<'a>>> {
    let declared = c.op.ty()?.shape.dims().unwrap_or_default();
    let size =
        |(axis, given)| declared.get(axis).copied().flatten().map_or(given, |n| c.site.size(n));
    Ok(shape.entries()?.into_iter().enumerate().map(size).collect())
}

fn broadcast<'a>(c: Call<'a, '_>, dims: &[Term<'a>]) -> Result<Term<'a>> {
    let ([x], places) = (c.args()?, c.op.below("broadcast_dimensions", dims.len())?);
    let added = Vec::from_iter((0..dims.len()).filter(|axis| !places.contains(axis)));
    let spaced = if places.is_empty() { x } else { placed(x, &places).expand(&added) };
    Ok(spaced.broadcast(dims))
}

fn iota<'a>(c: Call<'a, '_>, dims: &[Term<'a>]) -> Result<Term<'a>> {
    let (axis, dtype) = (c.op.axis("iota_dimension", dims.len())?, c.dtype()?);
    let counter = if dtype == DType::I32 { dtype } else { DType::I64 };
    Ok(c.site.iota_of(counter, dims[axis]).cast(dtype).expand_to(dims.len() - axis).broadcast(dims))
}

fn dimension_size<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [x] = c.args()?;
    Ok(x.dim(c.op.axis("dimension", x.rank()?)?).cast(DType::I32))
}

fn transpose<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [x] = c.args()?;
    Ok(x.transpose(&c.op.below("permutation", x.rank()?)?))
}

fn reverse<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [x] = c.args()?;
    Ok(c.op.below("dimensions", x.rank()?)?.into_iter().fold(x, Term::reverse))
}

fn concatenate<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [first] = c.args()?;
    Ok(c.site.concat(c.args, c.op.axis("dimension", first.rank()?)?))
}

fn slice<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let bounds = [c.sizes("start_indices")?, c.sizes("limit_indices")?];
    sliced(c.args::<1>()?[0], bounds, &c.op.ints("strides")?)
}

fn real_dynamic_slice<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [x, starts, limits, strides] = c.args()?;
    let (starts, strides) = (starts.entries()?, strides.known_ints()?);
    if strides.iter().any(|&stride| stride != 1) {
        return sliced(x, [starts, limits.entries()?], &strides);
    }
    // JAX writes a dynamic_slice of symbolic size this way, and XLA clamps it like one.
    let declared = c.op.ty()?.shape.dims().unwrap_or_default();
    let size = |(axis, (&start, limit)): (usize, (&Term<'a>, Term<'a>))| {
        declared.get(axis).copied().flatten().map_or_else(|| span(start, limit), |n| c.site.size(n))
    };
    let sizes = Vec::from_iter(starts.iter().zip(limits.entries()?).enumerate().map(size));
    blocks::read(x, &starts, &sizes)
}

/// `limit - start`. Where the limit was made by adding a size to the start, it is that size, which
/// may be known although neither of the two is.
fn span<'a>(start: Term<'a>, limit: Term<'a>) -> Term<'a> {
    use anabranch_ir::{Binary, Prim};
    fn summands(x: Term, steps: usize) -> Option<[Term; 2]> {
        match x.producer().filter(|_| steps > 0)? {
            (Prim::Binary(Binary::Add), args) if x.is_scalar() => Some([args[0], args[1]]),
            (Prim::Cast(_), args) => summands(args[0], steps - 1),
            (Prim::Gather(_), args) => {
                let (Prim::Binary(Binary::Add), parts) = args[0].producer()? else { return None };
                let at = usize::try_from(args[1].as_int()?).ok()?;
                let is_whole = parts.iter().all(|part| part.ty() == args[0].ty());
                is_whole.then(|| [parts[0].element(at), parts[1].element(at)])
            }
            _ => None,
        }
    }
    match summands(limit, 2).map(|parts| parts.map(Term::index)) {
        Some([first, size]) if first.is(start) => size,
        _ => limit - start,
    }
}

fn sliced<'a>(x: Term<'a>, bounds: [Vec<Term<'a>>; 2], strides: &[i64]) -> Result<Term<'a>> {
    let ([starts, limits], rank) = (bounds, x.rank()?);
    let fits = [starts.len(), limits.len(), strides.len()] == [rank; 3];
    ensure!(fits && strides.iter().all(|&it| it > 0), "the bounds do not fit {}", x.ty());
    Ok((0..rank).fold(x, |x, axis| {
        let len = (limits[axis] - starts[axis] + (strides[axis] - 1)) / strides[axis];
        x.strided(axis, starts[axis], len, strides[axis] as isize)
    }))
}

fn dynamic_slice<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    blocks::read(c.args::<1>()?[0], &c.args[1..], &c.sizes("slice_sizes")?)
}

fn dynamic_update_slice<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [x, block] = c.args()?;
    blocks::write(x, &c.args[2..], block)
}

fn static_pad<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let edges = [c.sizes("edge_padding_low")?, c.sizes("edge_padding_high")?];
    padded(c.args()?, edges, &c.op.ints("interior_padding")?)
}

fn dynamic_pad<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [x, fill, low, high, between] = c.args()?;
    padded([x, fill], [low.entries()?, high.entries()?], &between.known_ints()?)
}

/// No stride, dilation or gap between elements is as long, so their products cannot overflow.
pub(super) const MAX_STEP: usize = 1 << 31;

fn padded<'a>(
    [x, fill]: [Term<'a>; 2],
    [low, high]: [Vec<Term<'a>>; 2],
    between: &[i64],
) -> Result<Term<'a>> {
    let rank = x.rank()?;
    ensure!(
        [low.len(), high.len(), between.len()] == [rank; 3],
        "the paddings do not fit {}",
        x.ty()
    );
    let gaps = between.iter().map(|&gap| {
        let between = usize::try_from(gap).ok().filter(|&gap| gap < MAX_STEP);
        Ok(Margins {
            edges: [0; 2],
            between: between.ok_or_else(|| err!("a gap cannot be {gap}"))?,
        })
    });
    let spread = pad(x, fill, &gaps.collect::<Result<Vec<_>>>()?)?;
    let widths = Vec::from_iter((0..rank).map(|axis| [low[axis].max(0), high[axis].max(0)]));
    Ok((0..rank).fold(spread.pad(&widths, fill)?, |x, axis| {
        let [before, after] = [low[axis], high[axis]].map(|edge| -edge.min(0));
        x.slice(axis, before, x.dim(axis) - (before + after))
    }))
}
