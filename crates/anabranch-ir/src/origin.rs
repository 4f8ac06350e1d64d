//! The graph node, or line of the user's source, that an instruction came from.

use std::sync::Arc;

use anabranch_tensor::Error;

#[derive(Clone, Debug, Default)]
pub struct Origin(Option<Arc<Node>>);

#[derive(Debug)]
struct Node {
    name: String,
    device: String,
    caller: Origin,
}

impl Origin {
    /// A node in the function that `caller` calls, or in the main graph if that is the default.
    /// With an empty `device` it runs where its caller does.
    pub fn new(name: impl Into<String>, device: impl Into<String>, caller: &Self) -> Self {
        Self(Some(Arc::new(Node {
            name: name.into(),
            device: device.into(),
            caller: caller.clone(),
        })))
    }

    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|node| &*node.name)
    }

    /// The name of the node in the main graph that this is, or is inside.
    pub fn outermost(&self) -> Option<&str> {
        self.chain().last().map(|node| &*node.name)
    }

    pub fn device(&self) -> Option<&str> {
        self.chain().map(|node| &*node.device).find(|device| !device.is_empty())
    }

    /// Names this node in `error`, with the chain of calls that led to it.
    pub fn blame(&self, error: Error) -> Error {
        let Some(name) = self.name().filter(|_| error.node().is_none()) else { return error };
        let callers = self.chain().skip(1);
        callers
            .fold(error.at(name), |error, caller| error.note(format!("inside '{}'", caller.name)))
    }

    /// Notes in `error` that this loop failed on a trip, counted from 0.
    pub fn on_trip(&self, error: Error, trip: u64) -> Error {
        error.note(match self.name() {
            Some(name) => format!("on trip {trip} of loop '{name}'"),
            None => format!("on trip {trip} of a loop"),
        })
    }

    fn chain(&self) -> impl Iterator<Item = &Node> {
        std::iter::successors(self.0.as_deref(), |node| node.caller.0.as_deref())
    }
}
