//! A model as part of a traced function.

use anabranch_front::Whole;
use anabranch_ir::Type;
use anabranch_tensor::{Result, ensure};

use super::closure::Closure;
use super::item::{Item, Items};
use super::stack::here;
use crate::save::Interface;
use crate::{Model, SaveOptions};

/// The outputs of the part of `model` that `part` chooses, with `args` for its inputs.
#[track_caller]
pub fn call_model(model: &Model, part: &SaveOptions, args: &[Item]) -> Result<Items> {
    let Interface { inputs, outputs, .. } = Interface::of(model, part)?;
    let names = Vec::from_iter(inputs.iter().map(|input| &input.name));
    ensure!(
        args.len() == inputs.len(),
        "the model takes {names:?}, but is given {} arguments",
        args.len()
    );
    for (input, arg) in inputs.iter().zip(args) {
        let (name, ty) = (&input.name, arg.ty());
        let wanted =
            Type::Tensor(input.tensor.dtype.unwrap_or(arg.dtype()?), input.tensor.shape.clone());
        ensure!(ty.meet(&wanted) != Type::Never, "input '{name}' must be {wanted}, not {ty}");
    }
    let typed =
        inputs.into_iter().zip(args).map(|(input, arg)| (input.tensor.name, arg.ty().clone()));
    let outputs = outputs.into_iter().map(|output| output.tensor.name).collect();
    let Whole { imported, .. } = Whole::between(model.front(), typed.collect(), outputs)?;
    let is_pure = imported.bindings.is_empty();
    ensure!(is_pure, Unimplemented, "a model that has state cannot be traced; freeze it first");
    Closure { program: imported.program, captures: Items::new(), depends_on_order: false }
        .call(&here(), args)
}
