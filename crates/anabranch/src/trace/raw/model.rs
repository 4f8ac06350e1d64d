//! A model as part of a traced function.

use anabranch_front::Imported;
use anabranch_ir::{Op, Prim, Type};
use anabranch_tensor::{Result, ensure};

use super::closure::Closure;
use super::item::{Item, Items, types};
use super::stack::here;
use crate::save::Interface;
use crate::{Model, SaveOptions};

/// The outputs of the part of `model` that `part` chooses, with `args` for its inputs.
#[track_caller]
pub fn call_model(model: &Model, part: &SaveOptions, args: &[Item]) -> Result<Items> {
    let interface = Interface::of(model, part)?;
    let inputs = &interface.inputs;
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
    let Imported { program, bindings, .. } =
        interface.whole(model, types(args).into_iter())?.imported;
    let writes = program.walk().any(|inst| matches!(inst.op, Op::Prim(Prim::Write, _)));
    ensure!(!writes, Unimplemented, "a model that writes to its variables cannot be traced");
    let bound = bindings.into_iter().zip(&program.main().body.params[args.len()..]);
    let captures =
        bound.map(|(binding, &param)| Item::known(binding.datum, program.ty(param))).collect();
    Closure { program, captures, depends_on_order: false }.call(&here(), args)
}
