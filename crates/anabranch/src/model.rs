//! A model as a value: read from files, described, and written back.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_files::{has_extension, read_message};
use anabranch_front::{Endpoint, Frontend};
use anabranch_onnx::Onnx;
use anabranch_tensor::{DType, Error, Result, Shape, ensure, err};
use anabranch_tensorflow::TensorFlow;
use anabranch_tensorflow::formats::{StoredModel, sniff};

/// A graph with its functions, signatures, assets and the values that its variables start with.
///
/// Cloning is cheap. A session keeps the model as it was when the session was opened.
#[derive(Clone)]
pub struct Model(Arc<dyn Frontend>);

/// The inputs and outputs that a SavedModel offers under one name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SignatureInfo {
    /// The inputs by key.
    pub inputs: BTreeMap<String, TensorInfo>,
    /// The outputs by key.
    pub outputs: BTreeMap<String, TensorInfo>,
}

/// What a model says about one of its tensors.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name by which it is fed or fetched, such as `x:0`.
    pub name: String,
    /// The type of its elements, unless it is one that no [`Tensor`](crate::Tensor) can hold.
    pub dtype: Option<DType>,
    /// What is known of its shape.
    pub shape: Shape,
}

/// The settings of [`Model::load_with`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct LoadOptions {
    tags: Option<Vec<String>>,
    allowed_files: Vec<PathBuf>,
}

impl LoadOptions {
    /// Takes the SavedModel's graph that has exactly these tags.
    pub fn tags(self, tags: &[&str]) -> Self {
        Self { tags: Some(tags.iter().map(|&tag| tag.into()).collect()), ..self }
    }

    /// Lets the model read in these folders too, now and when it is run or saved. A folder of links,
    /// as in the Hugging Face cache, needs the folder that they lead to.
    pub fn allow_files(mut self, folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.allowed_files.extend(folders.into_iter().map(Into::into));
        self
    }
}

impl Model {
    /// Reads a GraphDef (binary or text, whatever its extension), a `.meta` file with the checkpoint
    /// beside it, a SavedModel, or an `.onnx` file. Of a SavedModel's several graphs, this takes
    /// the one tagged `serve`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// Like [`load`](Self::load), taking the SavedModel's graph that has exactly these tags.
    pub fn load_with_tags(path: impl AsRef<Path>, tags: &[&str]) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default().tags(tags))
    }

    /// Like [`load`](Self::load), with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        if is_onnx(path.as_ref()) {
            let has_tags = options.tags.as_ref().is_some_and(|tags| !tags.is_empty());
            ensure!(!has_tags, "{}: an ONNX model has no tags", path.as_ref().display());
            let loaded = Onnx::load(path.as_ref(), &options.allowed_files);
            return loaded
                .map(Self::of)
                .map_err(|error| other_kind(path.as_ref()).unwrap_or(error));
        }
        let tags: Option<Vec<_>> =
            options.tags.as_ref().map(|it| it.iter().map(|tag| &**tag).collect());
        StoredModel::load_allowing(path.as_ref(), tags.as_deref(), &options.allowed_files)
            .map(TensorFlow)
            .map(Self::of)
    }

    /// Reads the contents of a GraphDef file, binary or text.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        StoredModel::decode(bytes).map(TensorFlow).map(Self::of)
    }

    /// The tags of the SavedModel's graph that this is.
    pub fn tags(&self) -> &[String] {
        self.tensorflow("tag").map_or(&[], |model| &model.0.tags)
    }

    /// The signatures by name.
    pub fn signatures(&self) -> BTreeMap<String, SignatureInfo> {
        let describe = |tensors: BTreeMap<String, Endpoint>| {
            let describe = |Endpoint { name, dtype, shape, .. }| TensorInfo { name, dtype, shape };
            tensors.into_iter().map(|(key, tensor)| (key, describe(tensor))).collect()
        };
        let signatures = self.0.signatures().into_iter().map(|(name, it)| {
            (name, SignatureInfo { inputs: describe(it.inputs), outputs: describe(it.outputs) })
        });
        signatures.collect()
    }

    pub(crate) fn of(front: impl Frontend) -> Self {
        Self(Arc::new(front))
    }

    pub(crate) fn front(&self) -> &dyn Frontend {
        &*self.0
    }

    pub(crate) fn onnx(&self) -> Option<&Onnx> {
        (self.front() as &dyn Any).downcast_ref()
    }

    /// The model as TensorFlow's, for what only that can do. `verb` names that: "lower".
    pub(crate) fn tensorflow(&self, verb: &str) -> Result<&TensorFlow> {
        (self.front() as &dyn Any).downcast_ref().ok_or_else(|| {
            let kind = self.0.kind();
            err!(
                Unimplemented,
                "cannot {verb} {kind}; save it as a TensorFlow model, and load that"
            )
        })
    }

    /// The same for editing. It is copied first if a clone or a session shares it.
    pub(crate) fn tensorflow_mut(&mut self, verb: &str) -> Result<&mut TensorFlow> {
        self.tensorflow(verb)?;
        if Arc::get_mut(&mut self.0).is_none() {
            *self = Self::of(self.tensorflow(verb)?.clone());
        }
        let own = Arc::get_mut(&mut self.0).and_then(|it| (it as &mut dyn Any).downcast_mut());
        Ok(own.expect("it is TensorFlow's, and not shared"))
    }
}

/// The error for a file that is something else, such as a Git LFS pointer.
fn other_kind(path: &Path) -> Option<Error> {
    let bytes = path.is_file().then(|| read_message(path).ok())??;
    sniff::by_signature(&bytes).map(|error| error.about(path.display()))
}

/// Whether a path names an ONNX file, to read or to write.
pub fn is_onnx(path: &Path) -> bool {
    has_extension(path, "onnx") && !path.is_dir()
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
