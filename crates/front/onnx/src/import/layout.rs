//! ONNX puts channels first, and the IR's convolution puts them last.
//!
//! So a convolution is written between two transposes. The builder cancels those of neighbours, and
//! the ops that lie between convolutions work under the transpose, so that few are left.

use anabranch_ir::{Prim, Value};
use anabranch_library::formula::Term;
use anabranch_tensor::Result;

use super::Slot;
use crate::ops::NodeSite;

pub fn channels_last(x: Term) -> Term {
    x.site.attempt(|| Ok(x.move_axis(1, x.axis(-1)?)))
}

pub fn channels_first(x: Term) -> Term {
    x.site.attempt(|| Ok(x.move_axis(x.axis(-1)?, 1)))
}

/// Whether [`channels_last`] costs nothing.
pub fn is_stored_channels_last(x: Term) -> bool {
    let Some((Prim::Transpose(order), _)) = x.producer() else { return false };
    let last = order.len() - 1;
    last >= 2 && order.iter().copied().eq([0, last].into_iter().chain(1..last))
}

/// The result of an op that treats each element alike, and whose inputs broadcast.
pub fn pointwise<'a>(s: NodeSite<'a>, op: &dyn Fn(NodeSite) -> Result<Value>) -> Result<Term<'a>> {
    let terms = Vec::from_iter(s.slots.iter().flatten().map(|slot| s.term(slot.value)));
    let rank = terms.iter().find(|&&x| is_stored_channels_last(x)).and_then(|x| x.ty().rank());
    // Turning a vector or a constant is free too.
    let is_free = |&x: &Term| {
        let (ty, long) = (x.ty(), |dim: &&Option<usize>| **dim != Some(1));
        let is_vector =
            x.known_shape().dims().is_some_and(|it| it.iter().filter(long).count() <= 1);
        (ty.rank() == rank && is_stored_channels_last(x))
            || (ty.rank() <= rank && (is_vector || x.as_constant().is_some()))
    };
    let Some(rank) = rank.filter(|_| terms.iter().all(is_free) && !s.has("axis")) else {
        return Ok(s.term(op(s)?));
    };
    let turned = |slot: Slot| {
        let x = s.term(slot.value);
        let padded =
            || Ok::<_, anabranch_tensor::Error>(x.expand(&Vec::from_iter(0..rank - x.rank()?)));
        let value = if x.is_scalar() { x } else { channels_last(padded()?) }.value()?;
        Ok(Slot { value, ..slot })
    };
    let slots = s.slots.iter().map(|slot| slot.map(turned).transpose());
    let slots = slots.collect::<Result<Vec<_>>>()?;
    let (node, resources, promised) = (s.node, s.resources, s.promised);
    let result = s.with(|b| {
        let formula = anabranch_library::formula::Formula::new(b);
        let site = formula.site();
        site.settle(op(NodeSite { site, node, slots: &slots, resources, promised }))
    });
    Ok(channels_first(s.term(result?)))
}
