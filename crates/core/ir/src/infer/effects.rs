//! What a primitive does besides giving its results: above all, whether it can still fail.

use anabranch_tensor::Shape;
use smallvec::SmallVec;

use super::Operand;
use crate::{Binary, Effects, Prim, Type};

/// The operands have passed the typing rule of `prim`.
pub fn effects(prim: &Prim, args: &[Operand]) -> Effects {
    let all_fixed = |ty: &Type| ty.shape().is_some_and(|shape| shape.element_count().is_some());
    let fixed_operands = args.iter().all(|arg| all_fixed(arg.ty));
    let known = |from: usize| {
        let complete = |arg: &Operand| arg.elements.as_ref().is_some_and(|e| !e.contains(&None));
        args.iter().skip(from).all(complete)
    };
    let unless = |safe: bool| if safe { Effects::NONE } else { Effects::MAY_FAIL };
    match prim {
        Prim::Unary(_) | Prim::Cast(_) | Prim::Bitcast(_) | Prim::Shape | Prim::Transpose(_) => {
            Effects::NONE
        }
        Prim::Pad { .. } | Prim::NonZero | Prim::Reduce { .. } | Prim::Cumulative { .. } => {
            Effects::NONE
        }
        Prim::Softmax { .. } | Prim::ListLen | Prim::ListElementShape | Prim::ZerosLike => {
            Effects::NONE
        }
        Prim::StopGradient | Prim::Watch => Effects::NONE,
        Prim::Binary(op) if may_trap(*op, args) => Effects::MAY_FAIL,
        Prim::Binary(_) | Prim::Compare(_) | Prim::Select => unless(always_broadcast(args)),
        Prim::MatMul { transpose_a, transpose_b }
            if always_multiply(args, [!*transpose_a, *transpose_b]) =>
        {
            Effects::NONE
        }
        Prim::Concat { .. } | Prim::ArgReduce { .. } | Prim::MatMul { .. } | Prim::Conv(_) => {
            unless(fixed_operands)
        }
        Prim::Accumulate => unless(fixed_operands),
        Prim::Iota(_) => unless(known(0)),
        Prim::Reshape if always_divides(&args[0], &args[1]) => Effects::NONE,
        Prim::Reshape | Prim::Broadcast | Prim::SumTo | Prim::Slice { .. } => {
            unless(fixed_operands && known(1))
        }
        Prim::UpdateSlice { .. } | Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_) => {
            unless(fixed_operands && known(2))
        }
        Prim::Gather(indexing) | Prim::Scatter(indexing, _) => {
            let size = args[0].ty.shape().and_then(|shape| shape.dim(indexing.axis)).unwrap_or(0);
            let within = |index: &Option<i64>| index.is_some_and(|i| (0..size as i64).contains(&i));
            let in_range = args[1].elements.as_ref().is_some_and(|all| all.iter().all(within));
            let plain_gather = matches!(prim, Prim::Gather(_)) && indexing.batch_dims == 0;
            unless((fixed_operands || plain_gather) && (indexing.lenient || in_range))
        }
        Prim::ListNew(_) | Prim::ListFromTensor | Prim::ListStack(_) | Prim::ListGet(_) => {
            Effects::MAY_FAIL
        }
        Prim::ListSet | Prim::ListPush | Prim::ListPop(_) | Prim::ListResize | Prim::Refine(_) => {
            Effects::MAY_FAIL
        }
        Prim::Read => Effects::READS | Effects::MAY_FAIL,
        Prim::Write => Effects::WRITES,
        Prim::Keep => Effects::KEPT,
        Prim::Fail { .. } => Effects::KEPT | Effects::MAY_FAIL,
        Prim::Host(host) => host.effects(),
    }
}

/// Whether `shape` has a -1 that comes out whole, whatever the unknown dimensions of `x` are.
fn always_divides(x: &Operand, shape: &Operand) -> bool {
    let Some(entries) = shape.elements.as_ref().filter(|all| all.contains(&Some(-1))) else {
        return false;
    };
    let dims = x.ty.shape().and_then(Shape::dims).unwrap_or_default();
    let have = dims.iter().flatten().try_fold(1u64, |n, &dim| n.checked_mul(dim as u64));
    let want = entries.iter().try_fold(1u64, |n, &entry| n.checked_mul(entry?.unsigned_abs()));
    have.zip(want).is_some_and(|(have, want)| have.checked_rem(want) == Some(0))
}

/// Whether the operands broadcast whatever their unknown dimensions are.
fn always_broadcast(args: &[Operand]) -> bool {
    let shapes =
        || args.iter().filter_map(|arg| arg.ty.shape()).filter(|shape| shape.rank() != Some(0));
    let Some(ranked) = shapes().map(Shape::dims).collect::<Option<SmallVec<[_; 3]>>>() else {
        return shapes().count() == 1;
    };
    let rank = ranked.iter().map(|dims| dims.len()).max().unwrap_or(0);
    (0..rank).all(|back| {
        let sizes = || {
            ranked
                .iter()
                .filter_map(|dims| dims.iter().nth_back(back))
                .filter(|&&dim| dim != Some(1))
        };
        sizes().count() <= 1 || sizes().all(Option::is_some)
    })
}

/// Whether two matrices have known inner dimensions, given for each whether that is its last.
fn always_multiply(args: &[Operand], inner_is_last: [bool; 2]) -> bool {
    args.iter().zip(inner_is_last).all(|(arg, last)| {
        arg.ty.rank() == Some(2)
            && arg.ty.shape().and_then(|shape| shape.dim(last.into())).is_some()
    })
}

/// Whether an integer op can meet a second operand that it is not defined for.
fn may_trap(op: Binary, args: &[Operand]) -> bool {
    let positive = args[1].elements.as_ref().is_some_and(|all| all.iter().all(|n| *n > Some(0)));
    args[0].ty.dtype().is_some_and(|dtype| op.fails_if(dtype).is_some()) && !positive
}
