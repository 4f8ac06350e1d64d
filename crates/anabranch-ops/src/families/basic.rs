//! Constants, identities and checks.

use anabranch_graph::TensorAttr;
use anabranch_ir::Value;
use anabranch_tensor::Result;

use crate::Context;
use crate::registry::{Op, multi, op};

pub(super) const OPS: &[Op] = &[
    op("Const", constant),
    op("Identity", |cx| cx.input(0)),
    multi("IdentityN", |cx| Ok(cx.all_inputs().into())),
];

fn constant(cx: &mut Context) -> Result<Value> {
    let value: &TensorAttr = cx.attr("value")?;
    if let (Some(element), Some(dims)) = (value.splat(), value.shape().to_fixed()) {
        let (element, shape) = (cx.constant(element), cx.dims(&dims));
        return cx.broadcast(element, shape);
    }
    Ok(cx.constant(value.to_tensor()?))
}
