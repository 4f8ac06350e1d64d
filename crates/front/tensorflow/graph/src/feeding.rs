//! Names that a rewrite leaves fetchable but not feedable, because what read the tensor now gets
//! its value some other way. They carry a mark, which is saved with the graph, so that a feed is
//! refused instead of ignored.

use anabranch_tensor::{Result, ensure};

use crate::prune::reachable;
use crate::{Graph, Node, NodeId, Port};

const MARK: &str = "_fetch_only";

impl Node {
    pub(crate) fn mark_fetch_only(&mut self) {
        self.attrs.set(MARK, true);
    }
}

pub(crate) fn check_feedable(graph: &Graph, port: Port) -> Result<()> {
    ensure!(
        graph[port.node].attrs.get(MARK).is_none(),
        "cannot feed '{}': the model was rewritten, and the value would not reach what used it; \
         feed the original model, or keep a name that is outside control flow",
        graph.port_name(port)
    );
    Ok(())
}

/// Marks each node of `after` on which a node that changed may have relied. Nothing relies on the
/// nodes that `may_be_fed`, nor on what lies behind them.
pub(crate) fn mark_relied_on(
    before: &Graph,
    after: &mut Graph,
    may_be_fed: &dyn Fn(&Node) -> bool,
) {
    let reads_the_same = |old: &Node, new: &Node| {
        let same = |(a, b): (&Port, &Port)| {
            a.index == b.index && before[a.node].name == after[b.node].name
        };
        old.op == new.op
            && old.inputs.len() == new.inputs.len()
            && old.inputs.iter().zip(&new.inputs).all(same)
    };
    let mut roots = vec![];
    for old in before.nodes() {
        let new = after.find(&old.name).map(|id| &after[id]);
        if !new.is_some_and(|new| reads_the_same(old, new)) {
            roots.extend(sources(old));
            // A node that is merged with another gains that one's users.
            let gained = new.into_iter().flat_map(sources);
            roots.extend(gained.filter_map(|id| before.find(&after[id].name)));
        }
    }
    let relied_on = reachable(before, roots, |node| {
        (!may_be_fed(node)).then(|| sources(node)).into_iter().flatten()
    });
    for (old, _) in before.nodes().iter().zip(relied_on).filter(|(old, is)| *is && !may_be_fed(old))
    {
        after.find(&old.name).into_iter().for_each(|id| after[id].mark_fetch_only());
    }
}

fn sources(node: &Node) -> impl Iterator<Item = NodeId> {
    node.inputs.iter().map(|port| port.node)
}
