//! One request of a session: the graph, cut at its feeds and ready to be imported.

use anabranch_front::{Feed, Imported, Request, Resources, Source, Variables};
use anabranch_graph::{Module, Port};
use anabranch_ir::{Miss, Type};
use anabranch_tensor::{Result, err};

use crate::names;

pub struct Run {
    feeds: Vec<Feed>,
    graph: anabranch_ops::Source,
}

impl Run {
    pub fn new(module: &Module, request: &Request) -> Result<Self> {
        let ports = |names: &[&str], role| -> Result<Vec<Port>> {
            names.iter().map(|name| names::tensor(module, name, role)).collect()
        };
        let (fed, fetched) = (ports(request.feeds, "feed")?, ports(request.fetches, "fetch")?);
        let targets = request.targets.iter().map(|name| names::node(&module.graph, name));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        let prepared = anabranch_graph::prepare(module, &fed, &fetched, &targets)?;
        let mut feeds = vec![];
        for ((ty, name), port) in prepared.main.arg_types().into_iter().zip(request.feeds).zip(fed)
        {
            feeds.push(Feed {
                node: module.graph[port.node].name.clone(),
                dtype: ty
                    .dtype()
                    .ok_or_else(|| err!("cannot feed '{name}', whose type is {ty}"))?,
                shape: module.feed_shape(port.node),
            });
        }
        let graph = anabranch_ops::Source::new(prepared.main.into(), prepared.library.into())?;
        if request.uses_devices {
            graph.check_devices()?;
        }
        Ok(Self { feeds, graph: graph.spread(request.is_spread) })
    }
}

impl Source for Run {
    fn feeds(&self) -> &[Feed] {
        &self.feeds
    }

    fn import(
        &self,
        args: &[Type],
        resources: &Resources,
        variables: Variables,
    ) -> Result<Imported> {
        match variables {
            Variables::Parameters => self.graph.import(args, resources),
            Variables::Foldable => self.graph.specialize(args, resources),
        }
    }

    fn fallbacks(&self) -> Vec<Miss> {
        self.graph.fallbacks()
    }
}
