//! Seeing through tensors that are taken apart and stacked again.
//!
//! A decoder's cache often holds keys and values in one tensor. Each step unstacks it, appends a
//! position to both, stacks them, and cuts that position off again to write it in its place:
//!
//! ```text
//! grown = stack(concat(cache[0], key), concat(cache[1], value))
//! update_slice(grown[..., :len, :], grown[..., len:, :], position)
//! ```
//!
//! Slicing before stacking leaves `update_slice(cache, stack(key, value), position)`, which is done
//! in place.

use anabranch_ir::{Builder, Indexing, Prim, Value, Values};
use anabranch_tensor::Result;

use super::identities::{part_of_concat, source};

/// Stacks of more parts are left alone, since each is searched for every slice.
const MAX_PARTS: usize = 64;

/// The tensor to which `part` only adds `axis`, with size 1.
fn unexpanded(b: &Builder, part: Value, axis: usize) -> Option<Value> {
    let (Prim::Reshape, &[inner, _]) = source(b, part)? else { return None };
    let mut dims = b.ty(part).fixed_dims()?;
    (dims.remove(axis) == 1 && b.ty(inner).fixed_dims()? == dims).then_some(inner)
}

/// The tensor whose rows along `axis` these parts of a concatenation are, in order.
pub(super) fn restacked(b: &Builder, parts: &[Value], axis: usize) -> Option<Value> {
    let whole_of = |(row, &part): (i64, &Value)| {
        let (prim, &[whole, index]) = source(b, unexpanded(b, part, axis)?)? else { return None };
        let is_row = matches!(*prim, Prim::Gather(Indexing { axis: own, batch_dims: 0, .. }) if own == axis)
            && b.ty(index).rank() == Some(0)
            && b.values().constant_int(index) == Some(row);
        is_row.then_some(whole)
    };
    let mut wholes = (0..).zip(parts).map(whole_of);
    let whole = wholes.next()??;
    let has_all = b.ty(whole).shape()?.dim(axis) == Some(parts.len());
    (has_all && wholes.all(|other| other == Some(whole))).then_some(whole)
}

/// `len` positions from `start` along `axis` of a stack, if in each of its layers they are one
/// whole part of a concatenation.
pub(super) fn sliced(
    b: &mut Builder,
    x: Value,
    axis: usize,
    [start, len]: [usize; 2],
) -> Result<Option<Value>> {
    let Some((&Prim::Concat { axis: stacked }, layers)) = source(b, x) else { return Ok(None) };
    if stacked == axis || layers.len() > MAX_PARTS {
        return Ok(None);
    }
    let inner_axis = axis - usize::from(axis > stacked);
    let part_of = |&layer: &Value| {
        let (part, _) = part_of_concat(b, unexpanded(b, layer, stacked)?, inner_axis, start, len)?;
        (b.ty(part).shape()?.dim(inner_axis) == Some(len)).then_some(part)
    };
    let Some(parts) = layers.iter().map(part_of).collect::<Option<Values>>() else {
        return Ok(None);
    };
    let layers = parts.into_iter().map(|part| b.expand_dims(part, &[stacked]));
    let layers = layers.collect::<Result<Values>>()?;
    restacked(b, &layers, stacked).map_or_else(|| b.concat(&layers, stacked), Ok).map(Some)
}
