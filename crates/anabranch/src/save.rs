//! Writing a model, in its own format or in another.

use std::path::Path;

use anabranch_front::{Endpoint, Feed, Request, Signature, Whole};
use anabranch_ir::Type;
use anabranch_onnx::Onnx;
use anabranch_tensor::{Result, Shape, ensure, err};
use anabranch_tensorflow::TensorFlow;

use crate::model::is_onnx;
use crate::session::guarded;
use crate::{Model, Session};

/// The part of a model that [`Model::save_with`] writes to an ONNX file.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct SaveOptions {
    inputs: Option<Vec<String>>,
    outputs: Option<Vec<String>>,
    signature: Option<String>,
    shapes: Vec<(String, Shape)>,
}

impl SaveOptions {
    /// Names the tensors that the file takes. The default is the signature's, or the model's own.
    pub fn inputs(self, names: &[&str]) -> Self {
        Self { inputs: Some(names.iter().map(|&name| name.into()).collect()), ..self }
    }

    /// Names the tensors that the file gives. The default is the signature's, or the model's own.
    pub fn outputs(self, names: &[&str]) -> Self {
        Self { outputs: Some(names.iter().map(|&name| name.into()).collect()), ..self }
    }

    /// Takes this signature instead of `serving_default`, or the only one.
    pub fn signature(self, name: &str) -> Self {
        Self { signature: Some(name.into()), ..self }
    }

    /// Narrows the shape of an input.
    pub fn input_shape(mut self, name: &str, shape: Shape) -> Self {
        self.shapes.push((name.into(), shape));
        self
    }
}

impl Model {
    /// Writes ONNX if `path` ends in `.onnx`, a binary GraphDef if in `.pb`, a text one if in
    /// `.pbtxt`, and otherwise a SavedModel folder. The same model always gives the same bytes, and
    /// a failure leaves what was at `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, &SaveOptions::default())
    }

    /// Like [`save`](Self::save), with the inputs and outputs of an ONNX file.
    pub fn save_with(&self, path: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
        let path = path.as_ref();
        if is_onnx(path) {
            return Interface::of(self, options)?.to_onnx(self)?.save(path);
        }
        let is_whole = *options == SaveOptions::default();
        ensure!(is_whole, "{}: only an .onnx file takes inputs and outputs", path.display());
        match self.tensorflow("save") {
            Ok(model) => model.save(path),
            Err(_) => TensorFlow::write(&Whole::of(self.front())?)?.save(path),
        }
    }
}

/// A tensor of a model, with the name that it gets in a file.
#[derive(Clone)]
pub struct Named {
    /// In the file.
    pub name: String,
    /// In the model.
    pub tensor: Endpoint,
}

/// What a file takes and gives. A signature's tensors go by their keys.
pub struct Interface {
    /// In order.
    pub inputs: Vec<Named>,
    /// In order.
    pub outputs: Vec<Named>,
    /// Whether the user left all choices to the model.
    is_whole: bool,
}

impl Interface {
    /// What `options` choose of `model`.
    pub fn of(model: &Model, options: &SaveOptions) -> Result<Self> {
        let (front, signature) = (model.front(), signature(model, options)?);
        let (input_keys, output_keys) = signature.map(|it| (it.inputs, it.outputs)).unzip();
        let sides = [
            (&options.inputs, input_keys, front.inputs()),
            (&options.outputs, output_keys, front.outputs()),
        ];
        let [mut inputs, outputs] = sides.map(|(given, keys, own)| {
            let named = |name: &String| {
                let keyed = keys.as_ref().and_then(|keys| keys.get(name).cloned());
                let tensor = keyed.or_else(|| front.tensor(name));
                let tensor =
                    tensor.unwrap_or(Endpoint { name: name.clone(), ..Endpoint::default() });
                Named { name: name.clone(), tensor }
            };
            let mut all: Vec<_> = match (given, &keys) {
                (Some(names), _) => return names.iter().map(named).collect(),
                (None, Some(keys)) => keys.keys().map(named).collect(),
                (None, None) => own
                    .iter()
                    .map(|it| Named { name: it.name.clone(), tensor: it.clone() })
                    .collect(),
            };
            all.sort_by_key(|it| own.iter().position(|own| own.name == it.tensor.name));
            all
        });
        if options.inputs.is_none() && front.signatures().is_empty() {
            inputs.retain(|input| !input.tensor.is_optional);
        }
        for (name, wanted) in &options.shapes {
            let input = inputs.iter_mut().find(|input| input.name == *name);
            let shape = &mut input
                .ok_or_else(|| err!(NotFound, "there is no input '{name}'"))?
                .tensor
                .shape;
            let misfit = || err!("input '{name}' has shape {shape}, which {wanted} does not fit");
            *shape = shape.meet(wanted).ok_or_else(misfit)?;
        }
        ensure!(!outputs.is_empty(), "nothing in the model looks like a result; name the outputs");
        Ok(Self { inputs, outputs, is_whole: *options == SaveOptions::default() })
    }

    /// The model between these tensors, on the state that a new session has.
    pub(crate) fn whole(&self, model: &Model, types: impl Iterator<Item = Type>) -> Result<Whole> {
        let [feeds, fetches] =
            [&self.inputs, &self.outputs].map(|all| all.iter().map(|it| it.tensor.name.clone()));
        let session = Session::new(model)?;
        Whole::between(
            model.front(),
            feeds.zip(types).collect(),
            fetches.collect(),
            session.resources(),
        )
    }

    /// An ONNX model keeps its own nodes unless gradients are among them.
    pub fn to_onnx(&self, model: &Model) -> Result<Onnx> {
        let [feeds, fetches] = [&self.inputs, &self.outputs]
            .map(|all| Vec::from_iter(all.iter().map(|it| it.tensor.name.as_str())));
        if let Some(onnx) = model.onnx() {
            let shapes = Vec::from_iter(self.inputs.iter().map(|it| it.tensor.shape.clone()));
            let part =
                if self.is_whole { onnx.clone() } else { onnx.part(&feeds, &shapes, &fetches)? };
            if !part.has_gradients() {
                return Ok(part);
            }
        }
        guarded(|| {
            let request = Request { feeds: &feeds, fetches: &fetches, ..Request::default() };
            let source = model.front().prepare(&request)?;
            let typed = |(feed, input): (&Feed, &Named)| {
                let shape = input.tensor.shape.meet(&feed.shape).unwrap_or(feed.shape.clone());
                Type::Tensor(feed.dtype, shape)
            };
            let mut whole =
                self.whole(model, source.feeds().iter().zip(&self.inputs).map(typed))?;
            whole
                .inputs
                .iter_mut()
                .zip(&self.inputs)
                .for_each(|(it, named)| it.0 = named.name.clone());
            whole.outputs = self.outputs.iter().map(|it| it.name.clone()).collect();
            let stated = Vec::from_iter(self.outputs.iter().map(|it| it.tensor.shape.clone()));
            Onnx::write(&whole, &stated)
        })
    }
}

fn signature(model: &Model, options: &SaveOptions) -> Result<Option<Signature>> {
    let mut all = model.front().signatures();
    let (names, name) = (Vec::from_iter(all.keys().cloned()), options.signature.as_deref());
    let only = names.first().filter(|_| names.len() == 1).map(String::as_str);
    let chosen = all.remove(name.or(only).unwrap_or("serving_default"));
    let is_needless = name.is_none() && (names.is_empty() || options.outputs.is_some());
    ensure!(
        chosen.is_some() || is_needless,
        NotFound,
        "choose one of the signatures {names:?}, or name the outputs"
    );
    Ok(chosen)
}
