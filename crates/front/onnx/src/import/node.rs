//! Translates one ordinary node: now if enough is known of its operands, and otherwise at run time.

use std::cell::RefCell;

use anabranch_front::Resources;
use anabranch_front::deferred::{Attempt, Deferred, Recipe};
use anabranch_ir::{Builder, Effects, Host, Prim, Type, Value};
use anabranch_library::formula::{Formula, values};
use anabranch_tensor::{DType, Relevance, Result, Shape, err};

use super::{Slot, layout};
use crate::elements::Narrow;
use crate::graph::{Attr, Node};
use crate::ops::{self, NodeSite, Op};

pub fn translate(
    b: &mut Builder,
    node: &Node,
    inputs: &[Option<Slot>],
    resources: &Resources,
) -> Result<Vec<Slot>> {
    let op =
        ops::find(node).ok_or_else(|| err!(NotFound, "{} is not supported", node.full_op()))?;
    let data = inputs.get(usize::from(node.op == "Where")).copied().flatten();
    if op.is_arithmetic && data.is_some_and(|slot| b.ty(slot.value).dtype() == Some(DType::F16)) {
        return in_float32(b, node, inputs, resources);
    }
    let promised = RefCell::new(Shape::UNKNOWN);
    let results = match (Application { op, node, inputs, resources }).attempt(b, &promised)? {
        Attempt::Done(results) => results,
        Attempt::Waiting { .. } => {
            let types = Application { op, node, inputs, resources }.types(b, promised.take())?;
            let (node, resources) = (node.clone(), resources.clone());
            let recipe = Later { op, node, inputs: inputs.into(), resources };
            let args = Vec::from_iter(inputs.iter().flatten().map(|slot| slot.value));
            b.emit(Prim::Host(Host::new(Deferred::new(recipe, types, Effects::MAY_FAIL))), &args)?
        }
    };
    let (narrow, first) = (narrow_result(node, inputs), inputs.first().copied().flatten());
    let keeps_sign = matches!(&*node.op, "Identity" | "Cast" | "Reshape" | "Squeeze" | "Unsqueeze");
    let slot = |value| {
        let is_wide = matches!(b.ty(value).dtype(), Some(DType::I32 | DType::I64));
        let is_counter = keeps_sign && is_wide && first.is_some_and(|it| it.is_counter);
        let narrow =
            narrow.filter(|it| b.ty(value).dtype().is_none_or(|dtype| dtype == it.holder()));
        let unrounded = first.filter(|it| it.value == value).and_then(|it| it.unrounded);
        Slot { value, narrow, is_counter, unrounded }
    };
    Ok(results.into_iter().map(slot).collect())
}

/// A chain of arithmetic on float16 is done in float32 and rounded once, as ONNX Runtime does it.
/// Exporters spell softmax and the norms out in steps that lose every digit otherwise.
fn in_float32(
    b: &mut Builder,
    node: &Node,
    inputs: &[Option<Slot>],
    resources: &Resources,
) -> Result<Vec<Slot>> {
    let mut wide = inputs.to_vec();
    for slot in wide.iter_mut().flatten() {
        if b.ty(slot.value).dtype() == Some(DType::F16) {
            *slot = slot.unrounded.map_or_else(|| b.cast(slot.value, DType::F32), Ok)?.into();
        }
    }
    let results = translate(b, node, &wide, resources)?;
    let rounded = |slot: Slot| match b.ty(slot.value).dtype() {
        Some(DType::F32) => {
            Ok(Slot { unrounded: Some(slot.value), ..b.cast(slot.value, DType::F16)?.into() })
        }
        _ => Ok(slot),
    };
    results.into_iter().map(rounded).collect()
}

/// Few ops make or take numbers in a narrow format. The others can only move them.
fn narrow_result(node: &Node, inputs: &[Option<Slot>]) -> Option<Narrow> {
    let of_input = |position: usize| inputs.get(position)?.as_ref()?.narrow;
    let of_attr = |name| match node.attrs.get(name)? {
        Attr::Int(code) => Narrow::of(*code),
        Attr::Tensor(stored) => stored.narrow.as_ref().map(|(format, _)| *format),
        _ => None,
    };
    match &*node.op {
        "Cast" => of_attr("to"),
        "CastLike" => of_input(1),
        "Constant" | "ConstantOfShape" => of_attr("value"),
        "QuantizeLinear" => of_input(2).or(of_attr("output_dtype")),
        "DequantizeLinear" => None,
        _ => of_input(0),
    }
}

#[derive(Clone, Copy)]
struct Application<'a> {
    op: &'static Op,
    node: &'a Node,
    inputs: &'a [Option<Slot>],
    resources: &'a Resources,
}

impl Application<'_> {
    fn at<T>(
        self,
        b: &mut Builder,
        promised: &RefCell<Shape>,
        f: impl FnOnce(NodeSite) -> Result<T>,
    ) -> Result<T> {
        let (formula, Self { node, inputs, resources, .. }) = (Formula::new(b), self);
        let site = formula.site();
        site.settle(f(NodeSite { site, node, slots: inputs, resources, promised }))
    }

    fn attempt(self, b: &mut Builder, promised: &RefCell<Shape>) -> Result<Attempt> {
        let results = self.at(b, promised, |s| match self.op.is_pointwise {
            true => values(&[layout::pointwise(s, &|s| self.op.translate(s)?[0].value())?]),
            false => values(&self.op.translate(s)?),
        });
        results.map(Attempt::Done).or_else(|error| {
            let Relevance::Premature { value } = error.relevance() else { return Err(error) };
            let mut given = self.inputs.iter().flatten();
            Ok(Attempt::Waiting { input: given.position(|it| Some(it.value.index()) == value) })
        })
    }

    fn types(self, b: &mut Builder, first_shape: Shape) -> Result<Vec<Type>> {
        let mut types = self.at(b, &RefCell::default(), |s| {
            let count = self.node.output_count();
            (0..count).map(|position| (self.op.gives)(s, position)).collect::<Result<Vec<_>>>()
        })?;
        if let Some(Type::Tensor(_, shape)) = types.first_mut() {
            *shape = first_shape;
        }
        Ok(types)
    }
}

struct Later {
    op: &'static Op,
    node: Node,
    /// Their values mean nothing any more.
    inputs: Vec<Option<Slot>>,
    resources: Resources,
}

impl Recipe for Later {
    fn op(&self) -> &str {
        &self.node.op
    }

    fn build(&self, b: &mut Builder, args: &[Value]) -> Result<Attempt> {
        let mut inputs = self.inputs.clone();
        inputs.iter_mut().flatten().zip(args).for_each(|(slot, &arg)| slot.value = arg);
        let Self { op, node, resources, .. } = self;
        let mut attempt =
            Application { op, node, inputs: &inputs, resources }.attempt(b, &RefCell::default())?;
        if let Attempt::Done(results) = &mut attempt {
            results.truncate(node.output_count());
        }
        Ok(attempt)
    }
}
