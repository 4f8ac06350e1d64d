//! Checks a graph's edges. Unknown ops and missing attrs pass: they matter only if a run needs them.

use anabranch_tensor::{Result, bail, ensure};

use crate::{Graph, Library, NodeId};

impl Graph {
    /// Checks every node's inputs, and that each cycle is a loop.
    pub fn validate(&self, library: &Library) -> Result<()> {
        self.ids().try_for_each(|id| self.validate_node(id, library))?;
        self.topological_order().map(drop)
    }

    /// Checks that a node's inputs exist, and are as many and of the types that its op takes.
    pub fn validate_node(&self, id: NodeId, library: &Library) -> Result<()> {
        self.check_inputs(id, library).map_err(|error| error.at(&self[id].name))
    }

    fn check_inputs(&self, id: NodeId, library: &Library) -> Result<()> {
        let node = &self[id];
        let wanted = library.signature(&node.op).and_then(|op| op.input_types(&node.attrs).ok());
        if let Some(wanted) = &wanted {
            let (wanted, given) = (wanted.len(), node.inputs.len());
            ensure!(wanted == given, "{} takes {wanted} inputs, but is given {given}", node.op);
        }
        for (position, &port) in node.inputs.iter().enumerate() {
            let source = &self[port.node];
            let Some(signature) = library.signature(&source.op) else { continue };
            match (signature.output_type(port.index, &source.attrs), &wanted) {
                (Ok(given), Some(wanted)) => ensure!(
                    given.base() == wanted[position].base(),
                    "input {position} must be {}, but '{}' is {given}",
                    wanted[position],
                    self.port_name(port)
                ),
                (Ok(_), None) => {}
                (Err(_), _) => match signature.output_count(&source.attrs) {
                    Ok(count) if port.index >= count => bail!(
                        "its input '{}' does not exist: '{}' has {count} output(s)",
                        self.port_name(port),
                        source.name
                    ),
                    _ => {}
                },
            }
        }
        Ok(())
    }
}
