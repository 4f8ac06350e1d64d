//! Along which axes a primitive treats each position apart from the others.

use anabranch_ir::{Class, Indexing, Prim, Program, Role, Value};
use anabranch_tensor::Dims;

use super::marks::Mark;

/// For each operand, the axis that goes along with `axis` of `result`, which is the last one. `None`
/// if a position along that depends on other positions.
pub fn sources(
    program: &Program,
    prim: &Prim,
    args: &[Value],
    result: Value,
    axis: usize,
) -> Option<Vec<Mark>> {
    let dims = |value: Value| -> Option<Dims> {
        let ty = program.ty(value);
        ty.element().unwrap_or(ty).fixed_dims()
    };
    let info = prim.info();
    let on_data = |axis: usize| {
        Some((0..args.len()).map(|i| (info.role(i) == Role::Data).then_some(axis)).collect())
    };
    match *prim {
        Prim::ListNew(_) => {
            return (program.values.constant_int(args[2]) == Some(-1)).then(|| vec![None; 3]);
        }
        Prim::ListSet | Prim::ListPush | Prim::Refine(_) => return on_data(axis),
        _ => {}
    }
    let to = dims(result)?;
    // The axis of an operand that broadcasts to the result.
    let aligned = |arg: Value| {
        let from = dims(arg)?;
        Some((axis + from.len()).checked_sub(to.len()).filter(|&own| from[own] == to[axis]))
    };
    match *prim {
        _ if prim.is_elementwise() => args.iter().map(|&arg| aligned(arg)).collect(),
        _ if info.class == Class::Identity => on_data(axis),
        Prim::ListGet(_) | Prim::ListPop(_) | Prim::Accumulate | Prim::ZerosLike => on_data(axis),
        Prim::ListStack(_) => on_data(axis.checked_sub(1)?),
        Prim::Iota(_) => Some(vec![None]),
        Prim::Broadcast => Some(vec![aligned(args[0])?, None]),
        Prim::SumTo => on_data(axis + dims(args[0])?.len() - to.len()),
        Prim::Reshape => {
            let (from, before) = (dims(args[0])?, |dims: &[usize]| dims.iter().product::<usize>());
            let is_same =
                |&own: &usize| from[own] == to[axis] && before(&from[..own]) == before(&to[..axis]);
            on_data((0..from.len()).find(is_same)?)
        }
        Prim::Transpose(ref order) => on_data(order[axis]),
        Prim::Pad { ref low, ref high } => {
            (low[axis] + high[axis] == 0).then(|| vec![Some(axis), None])
        }
        Prim::Concat { axis: own }
        | Prim::Slice { axis: own, .. }
        | Prim::UpdateSlice { axis: own, .. }
        | Prim::Cumulative { axis: own, .. } => on_data(axis).filter(|_| axis != own),
        Prim::Softmax { .. } => on_data(axis).filter(|_| axis + 1 < to.len()),
        Prim::Reduce { ref axes, .. } => on_data((0..).filter(|it| !axes.contains(it)).nth(axis)?),
        Prim::ArgReduce { axis: own, .. } => on_data(axis + usize::from(axis >= own)),
        Prim::Gather(Indexing { axis: own, batch_dims, .. }) => {
            let picks = dims(args[1])?.len() - batch_dims;
            Some(match axis {
                _ if axis < own => vec![Some(axis), (axis < batch_dims).then_some(axis)],
                _ if axis < own + picks => vec![None, Some(axis - own + batch_dims)],
                _ => vec![Some(axis + 1 - picks), None],
            })
        }
        Prim::Scatter(Indexing { axis: own, batch_dims, .. }, _) if axis != own => {
            let picks = dims(args[1])?.len() - batch_dims;
            let in_updates = if axis < own { axis } else { axis + picks - 1 };
            Some(vec![Some(axis), (axis < batch_dims).then_some(axis), Some(in_updates)])
        }
        Prim::MatMul { transpose_a, transpose_b } => {
            let side =
                |arg: Value, is_last: bool| Some(dims(arg)?.len() - 2 + usize::from(is_last));
            Some(match to.len() - axis {
                1 => vec![None, Some(side(args[1], !transpose_b)?)],
                2 => vec![Some(side(args[0], transpose_a)?), None],
                _ => vec![aligned(args[0])?, aligned(args[1])?],
            })
        }
        Prim::Conv(_) if axis == 0 => Some(vec![Some(0), None]),
        Prim::Host(ref host) if axis < host.batch_rank(program.ty(args[0])) => on_data(axis),
        _ => None,
    }
}
