//! The graph node, or line of the user's source, that an instruction came from.

use std::sync::Arc;

use anabranch_tensor::Error;

#[derive(Clone, Debug, Default)]
pub struct Origin(Option<Arc<Node>>);

#[derive(Clone, Debug, Default)]
struct Node {
    name: String,
    device: String,
    parallel_iterations: Option<usize>,
    caller: Origin,
}

impl Origin {
    /// A node in the function that `caller` calls, or in the main graph if that is the default.
    /// With an empty `device` it runs where its caller does.
    pub fn new(name: impl Into<String>, device: impl Into<String>, caller: &Self) -> Self {
        let device = Some(device.into()).filter(|device| !device.is_empty());
        Self(Some(Arc::new(Node {
            name: name.into(),
            device: device.or_else(|| caller.device().map(String::from)).unwrap_or_default(),
            parallel_iterations: None,
            caller: caller.clone(),
        })))
    }

    /// The same node on another device.
    #[must_use]
    pub fn on(self, device: impl Into<String>) -> Self {
        let node = self.0.map(Arc::unwrap_or_clone).unwrap_or_default();
        Self(Some(Arc::new(Node { device: device.into(), ..node })))
    }

    /// The same loop, of which one device may be this many trips ahead of another.
    #[must_use]
    pub fn with_parallel_iterations(self, trips: usize) -> Self {
        let node = self.0.map(Arc::unwrap_or_clone).unwrap_or_default();
        Self(Some(Arc::new(Node { parallel_iterations: Some(trips), ..node })))
    }

    pub fn name(&self) -> Option<&str> {
        self.chain().next().map(|node| &*node.name)
    }

    /// The name of the node in the main graph that this is, or is inside.
    pub fn outermost(&self) -> Option<&str> {
        self.chain().last().map(|node| &*node.name)
    }

    pub fn device(&self) -> Option<&str> {
        self.0.as_ref().map(|node| &*node.device).filter(|device| !device.is_empty())
    }

    pub fn parallel_iterations(&self) -> Option<usize> {
        self.0.as_ref()?.parallel_iterations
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
        let nodes = std::iter::successors(self.0.as_deref(), |node| node.caller.0.as_deref());
        nodes.filter(|node| !node.name.is_empty())
    }
}
