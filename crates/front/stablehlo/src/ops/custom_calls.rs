//! The calls by name that JAX's exports rely on, for what StableHLO has no operation.

use anabranch_ir::Unary;
use anabranch_library::formula::Term;
use anabranch_library::sorting::{take, top};
use anabranch_tensor::{DType, Result, bail, ensure, err};

use super::Rule::{self, Elementwise, Several, Single};
use super::control::unchanged;
use super::elementwise::{comparison, total_order};
use super::{Call, Terms, lapack, windows};
use crate::{Attr, Operation};

pub(super) fn find(target: &str) -> Option<Rule> {
    Some(match target {
        "Sharding" | "annotate_device_placement" | "LayoutConstraint" => Several(unchanged),
        "xla.sdy.FuncResultSharding" => Several(unchanged),
        "AllocateBuffer" => Single(|c| Ok(c.site.zeros(c.dtype()?, &c.dims()?))),
        "shape_assertion" => Several(shape_assertion),
        "mhlo.topk" | "stablehlo.dynamic_top_k" => Several(top_k),
        "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => Several(approximate_top_k),
        "stablehlo.dynamic_reduce_window" => Several(dynamic_reduce_window),
        _ if function(target).is_some() => Elementwise(|c| {
            let function = function(c.op.text("call_target_name")?);
            Ok(c.args::<1>()?[0].unary(function.ok_or_else(|| err!(Internal, "no function"))?))
        }),
        _ => return lapack::find(target),
    })
}

/// The primitive that a function of the dialects MHLO or CHLO is.
pub(super) fn function(name: &str) -> Option<Unary> {
    use Unary::*;
    let name = name.strip_prefix("mhlo.").or(name.strip_prefix("chlo."))?;
    [Erf, Erfc, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh]
        .into_iter()
        .find(|function| function.name() == name)
}

impl Operation {
    /// An integer among the options of a custom call or a composite.
    pub(super) fn option(&self, name: &str) -> Result<i64> {
        let homes =
            ["mhlo.backend_config", "backend_config", "mhlo.attributes", "composite_attributes"];
        match homes.into_iter().find_map(|home| self.attr(home)?.entry(name)) {
            Some(&Attr::Int(value)) => Ok(value),
            _ => bail!("the option '{name}' is missing"),
        }
    }

    /// The region that a custom call names in place of having it.
    fn called(&self) -> Result<&str> {
        match self.attr("called_computations") {
            Some(Attr::List(names)) if let [Attr::Text(name)] = &**names => Ok(name),
            _ => bail!("one computation must be named"),
        }
    }
}

/// Checks the arguments' sizes against the symbolic shapes. `{0}` in the message is the next operand.
fn shape_assertion<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let ([holds], mut message) = (c.args()?, c.op.text("error_message")?.to_owned());
    for (position, size) in c.args[1..].iter().enumerate() {
        if let Some(size) = size.as_int() {
            message = message.replace(&format!("{{{position}}}"), &size.to_string());
        }
    }
    holds.require(&message, &c.args[1..]).map(|()| vec![])
}

pub(super) fn top_k<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let [x] = c.args()?;
    let count =
        c.args.get(1).map_or_else(|| c.op.option("k").map(|k| c.site.int(k)), |k| Ok(k.index()));
    let [_, positions] = top(total_order(x), count?)?;
    Ok(vec![take(x, positions), positions.cast(DType::I32)])
}

/// On a CPU it is exact. The operands are the keys, their positions, the first value of each, and
/// then the count if that is symbolic.
fn approximate_top_k<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let [keys, labels, _, _] = c.args()?;
    let (axis, last) = (keys.axis(c.op.option("reduction_dim")?)?, keys.axis(-1)?);
    let declared = c.op.ty()?.shape.dims().and_then(|dims| *dims.get(axis)?);
    let count = declared.map(|count| c.site.size(count)).or(c.args.get(4).map(|k| k.index()));
    let comparator = c.scope.function(c.op.called()?)?;
    let test = comparator.results.first().and_then(|&result| comparator.definition(result));
    let (Some(test), Some(count)) = (test, count) else {
        bail!("the order or the count is missing")
    };
    let order = total_order(keys.move_axis(axis, last));
    let order = if comparison(test)?.0 == anabranch_ir::Compare::Gt { order } else { !order };
    let [_, positions] = top(order, count)?;
    let pick = |x: Term<'a>| take(x.move_axis(axis, last), positions).move_axis(last, axis);
    Ok(vec![pick(keys), pick(labels)])
}

/// The last five operands are `reduce_window`'s attributes.
fn dynamic_reduce_window<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    const NAMES: [&str; 5] =
        ["window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"];
    ensure!(c.args.len() > NAMES.len(), "the window's sizes are missing");
    let (args, given) = c.args.split_at(c.args.len() - NAMES.len());
    let attrs =
        NAMES.iter().zip(given).map(|(&name, it)| Ok((name.into(), Attr::ints(it.known_ints()?))));
    let op = &Operation {
        attrs: attrs.collect::<Result<_>>()?,
        results: c.op.results.clone(),
        regions: vec![c.scope.function(c.op.called()?)?.clone()],
        ..Operation::default()
    };
    windows::reduce_window(Call { op, args, ..c })
}
