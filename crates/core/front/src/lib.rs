//! What a session and the command need of a model, whatever its format.
//!
//! A [`Frontend`] is a model. Asked for some feeds and fetches it gives a [`Source`], and that gives
//! a program for each combination of the feeds' types. Everything after that is the same for all.

pub mod deferred;
mod interface;
pub mod picture;
mod resources;
mod source;
pub mod summary;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;

use anabranch_files::Access;
use anabranch_ir::Type;
pub use anabranch_team::Subnormals;
use anabranch_tensor::{Result, Tensor, err};

pub use interface::{Endpoint, Signature};
use picture::{Picture, Style};
pub use resources::Resources;
pub use source::{Binding, Feed, Guard, Imported, Request, Source, Variables};
use summary::Summary;

/// A model in some format. It never changes, and any number of sessions share it.
pub trait Frontend: Any + Debug + Send + Sync {
    /// What it is, for messages: "a TensorFlow model".
    fn kind(&self) -> &'static str;

    /// How its reference treats subnormal floats.
    fn subnormals(&self) -> Subnormals;

    /// The tensors that are meant to be fed.
    fn inputs(&self) -> Vec<Endpoint>;

    /// The tensors that are computed when the user names none.
    fn outputs(&self) -> Vec<Endpoint>;

    /// The tensor that goes by `name`, under the one spelling that stands for it.
    fn tensor(&self, name: &str) -> Option<Endpoint> {
        self.inputs().into_iter().chain(self.outputs()).find(|tensor| tensor.name == name)
    }

    /// The named sets of inputs and outputs.
    fn signatures(&self) -> BTreeMap<String, Signature> {
        BTreeMap::new()
    }

    /// The files and folders that it was read from, which no command may write over.
    fn files(&self) -> Vec<PathBuf> {
        vec![]
    }

    /// The files that its ops may touch before a session grants any.
    fn access(&self) -> Access {
        Access::default()
    }

    /// Gives a new session its state, and says what it must then run, in order.
    fn initialize(&self, _resources: &Resources) -> Result<Vec<Initializer>> {
        Ok(vec![])
    }

    /// Resolves the names of a run, and refuses what could not run whatever is fed.
    fn prepare(&self, request: &Request) -> Result<Box<dyn Source>>;

    /// What `anabranch inspect` says besides the interface. By default it is read off the IR.
    fn summary(&self) -> Result<Summary> {
        Ok(Summary::of(&Whole::of(self)?))
    }

    /// What `anabranch draw` shows. By default it is the IR.
    fn picture(&self, style: &Style) -> Result<Picture> {
        Ok(Picture::of(&Whole::of(self)?, style))
    }
}

/// A run that a new session makes before any other.
#[derive(Clone, Debug)]
pub struct Initializer {
    pub target: String,
    pub feeds: Vec<(String, Tensor)>,
}

/// A model as one program from its inputs to its outputs, on the state that it starts with. This is
/// what a writer of another format takes.
pub struct Whole {
    pub inputs: Vec<(String, Type)>,
    pub outputs: Vec<String>,
    pub imported: Imported,
    /// Whether that state is complete only after some runs, which the program does not hold.
    pub needs_initializers: bool,
}

impl Whole {
    pub fn of(front: &(impl Frontend + ?Sized)) -> Result<Self> {
        let typed = |Endpoint { name, dtype, shape, .. }| match dtype {
            Some(dtype) => Ok((name, Type::Tensor(dtype, shape))),
            None => Err(err!(Unimplemented, "the input '{name}' is not a tensor")),
        };
        let required = front.inputs().into_iter().filter(|input| !input.is_optional);
        let inputs: Vec<_> = required.map(typed).collect::<Result<_>>()?;
        let outputs: Vec<_> = front.outputs().into_iter().map(|output| output.name).collect();
        let resources = Resources::new(front.access());
        let needs_initializers = !front.initialize(&resources)?.is_empty();
        Ok(Self { needs_initializers, ..Self::between(front, inputs, outputs, &resources)? })
    }

    /// The part of a model that takes these tensors, of these types, and gives those, on a state
    /// that is ready.
    pub fn between(
        front: &(impl Frontend + ?Sized),
        inputs: Vec<(String, Type)>,
        outputs: Vec<String>,
        resources: &Resources,
    ) -> Result<Self> {
        let (feeds, types): (Vec<_>, Vec<_>) =
            inputs.iter().map(|(name, ty)| (name.as_str(), ty.clone())).unzip();
        let fetches: Vec<_> = outputs.iter().map(String::as_str).collect();
        let request = Request { feeds: &feeds, fetches: &fetches, ..Request::default() };
        let imported = front.prepare(&request)?.import(&types, resources, Variables::Parameters)?;
        Ok(Self { inputs, outputs, imported, needs_initializers: false })
    }
}
