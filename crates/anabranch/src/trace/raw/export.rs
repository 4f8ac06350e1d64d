//! A traced function as a model.

use anabranch_front::Whole;
use anabranch_ir::Type;
use anabranch_tensor::{Result, ensure};
use anabranch_tensorflow::TensorFlow;

use super::closure::Closure;
use super::front::imported;
use super::item::Items;
use super::stack::{Derivatives, Purpose, here, is_tracing};
use crate::Model;

/// A function that also gives the names of its results.
type Named<'a> = &'a mut dyn FnMut(Items) -> Result<(Items, Vec<String>)>;

/// The model has a node for each input and output under its name, and the signature
/// `serving_default`. Its variables start as the function's are now.
#[track_caller]
pub fn export(inputs: &[(String, Type)], f: Named) -> Result<Model> {
    ensure!(!is_tracing(), "a function cannot be exported from inside a traced one");
    // Custom derivatives are kept, since gradients may be added to the model.
    let purpose =
        Purpose { derivatives: Derivatives::OneMore, ..Purpose::staging("an exported function") };
    let (params, mut names): (Vec<_>, _) =
        (inputs.iter().map(|(_, ty)| ty.clone()).collect(), vec![]);
    let closure = Closure::trace(purpose, &params, &here(), &mut |args| {
        let results;
        (results, names) = f(args)?;
        Ok(results)
    })?;
    let (inputs, imported) = (inputs.to_vec(), imported(closure.program.clone(), &closure.data()?));
    let whole = Whole { inputs, outputs: names, imported, needs_initializers: false };
    TensorFlow::write(&whole).map(Model::of)
}
