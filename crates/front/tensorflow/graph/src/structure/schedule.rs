//! Gives every node a region and a place in it. The nodes under one predicate may need several
//! branches: a gradient's come after nodes that use the forward branch's results.

use rustc_hash::{FxHashMap, FxHashSet};

use super::descend;
use super::program::{Kind, Program, RegionId};
use super::scopes::{ScopeId, Selector};
use crate::{Node, NodeId, order};

pub(super) fn schedule(program: &mut Program) {
    let mut frames: FxHashMap<ScopeId, Vec<NodeId>> = FxHashMap::default();
    for id in program.ids() {
        if matches!(program[id].kind, Kind::Op | Kind::Choice(_) | Kind::Loop(_)) {
            frames.entry(program.scopes.frame(program[id].scope)).or_default().push(id);
        }
    }
    Scheduler { program, frames }.frame(ScopeId::ROOT, RegionId::ROOT);
}

struct Scheduler<'p, 'l> {
    program: &'p mut Program<'l>,
    frames: FxHashMap<ScopeId, Vec<NodeId>>,
}

impl Scheduler<'_, '_> {
    fn frame(&mut self, scope: ScopeId, region: RegionId) {
        let members = self.frames.remove(&scope).unwrap_or_default();
        self.region(scope, region, &members);
    }

    /// Places `members`, which are sorted and all in or under `scope`.
    fn region(&mut self, scope: ScopeId, region: RegionId, members: &[NodeId]) {
        let program = &*self.program;
        let selector = |&id: &NodeId| match (
            program.scopes.step_toward(scope, program[id].scope),
            &program[id].kind,
        ) {
            (Some((_, (selector, _))), _) | (None, &Kind::Choice(selector)) => Some(selector),
            (None, _) => None,
        };
        let selectors: Vec<_> = members.iter().map(selector).collect();
        let steps =
            runs(&selectors).unwrap_or_else(|| Level::new(program, members, &selectors).steps());
        for step in steps {
            let nodes: Vec<_> = step.iter().map(|&index| members[index]).collect();
            let id = descend(|| match selectors[step[0]] {
                Some(selector) => self.branch(scope, region, selector, &nodes),
                None => self.single(region, nodes[0]),
            });
            self.program.regions[region.0].steps.push(id);
        }
    }

    fn single(&mut self, region: RegionId, id: NodeId) -> NodeId {
        self.program[id].region = region;
        if !matches!(self.program[id].kind, Kind::Loop(_)) {
            return id;
        }
        let regions = [self.program.add_region(id), self.program.add_region(id)];
        let Kind::Loop(looped) = &mut self.program[id].kind else { return id };
        looped.regions = regions;
        let scopes = looped.scopes;
        for carry in looped.carries.clone() {
            self.program[carry.node].region = region;
            self.program[carry.params[0]].region = regions[0];
            self.program[carry.params[1]].region = regions[1];
        }
        self.frame(scopes[0], regions[0]);
        self.frame(scopes[1], regions[1]);
        id
    }

    fn branch(
        &mut self,
        scope: ScopeId,
        region: RegionId,
        selector: Selector,
        nodes: &[NodeId],
    ) -> NodeId {
        let program = &mut *self.program;
        let merge = nodes.iter().map(|&id| &program[id]).find(|item| item.scope == scope);
        let (name, device) = match merge {
            Some(item) => (item.node.name.clone(), item.node.device.clone()),
            None => program.switches.get(&selector).cloned().unwrap_or_default(),
        };
        let op = if selector.is_index { "Case" } else { "If" };
        let name = format!("{}/{op}", name.rsplit_once('/').map_or(&*name, |parts| parts.0));
        let branch =
            program.add_branch(Node { device, ..Node::new(name, op, []) }, selector, region);
        let mut arms = vec![(scope, vec![]); selector.arms];
        for &id in nodes {
            match program.scopes.step_toward(scope, program[id].scope) {
                Some((inner, (_, arm))) => {
                    arms[arm].0 = inner;
                    arms[arm].1.push(id);
                }
                None => program.adopt_phi(branch, id),
            }
        }
        for (arm, (inner, members)) in arms.into_iter().enumerate() {
            self.region(inner, self.program.parts(branch)[arm], &members);
        }
        branch
    }
}

/// The steps, if each predicate's members already come in one run.
fn runs(selectors: &[Option<Selector>]) -> Option<Vec<Vec<usize>>> {
    let (mut seen, mut start) = (FxHashSet::default(), 0);
    let step = |run: &[Option<Selector>]| {
        start += run.len();
        (run[0].is_none() || seen.insert(run[0])).then(|| (start - run.len()..start).collect())
    };
    selectors.chunk_by(|a, b| a.is_some() && a == b).map(step).collect()
}

/// The members of one region, by position, with the edges between them.
struct Level<'a> {
    selectors: &'a [Option<Selector>],
    sources: Vec<Vec<usize>>,
    users: Vec<Vec<usize>>,
}

impl<'a> Level<'a> {
    fn new(program: &Program, members: &[NodeId], selectors: &'a [Option<Selector>]) -> Self {
        let mut users = vec![vec![]; members.len()];
        let mut sources = users.clone();
        for (index, item) in members.iter().map(|&id| &program[id]).enumerate() {
            for source in item.node.predecessors().chain(item.after.iter().copied()) {
                let source =
                    if let Kind::Carry(owner) = program[source].kind { owner } else { source };
                if let Ok(source) = members[..index].binary_search(&source) {
                    sources[index].push(source);
                    users[source].push(index);
                }
            }
        }
        Self { selectors, sources, users }
    }

    /// Whether something outside the member's branch uses it.
    fn is_exit(&self, index: usize) -> bool {
        self.users[index].iter().any(|&user| self.selectors[user] != self.selectors[index])
    }

    /// The members of each step, with the steps as near to the members' order as they can be.
    fn steps(&self) -> Vec<Vec<usize>> {
        let len = self.selectors.len();
        let is_anchor = |&index: &usize| self.selectors[index].is_none() || self.is_exit(index);
        let anchors: Vec<_> = (0..len).filter(is_anchor).collect();
        let mut step_of = self.earliest_steps(&anchors);
        // A value that only a later branch uses is computed there, and need not be passed to it.
        for index in (0..len).rev().filter(|index| !is_anchor(index)) {
            step_of[index] =
                self.users[index].iter().map(|&user| step_of[user]).min().unwrap_or(step_of[index]);
        }
        let mut steps = vec![vec![]; len];
        (0..len).for_each(|index| steps[step_of[index]].push(index));
        let sources = |step: usize| {
            let sources = steps[step].iter().flat_map(|&index| &self.sources[index]);
            sources.map(|&source| step_of[source]).filter(move |&other| other != step)
        };
        let roots = anchors.iter().copied().chain(0..len).map(|index| step_of[index]);
        let order =
            order::sort(len, roots, sources).expect("steps are numbered in an order that works");
        order.into_iter().map(|step| std::mem::take(&mut steps[step])).collect()
    }

    /// Runs whatever is ready outside branches. When nothing is, the branch of the first exit
    /// that is left takes all that is ready under its predicate.
    fn earliest_steps(&self, anchors: &[usize]) -> Vec<usize> {
        const WAITING: usize = usize::MAX;
        let len = self.selectors.len();
        let mut step_of = vec![WAITING; len];
        let mut missing: Vec<_> = self.sources.iter().map(Vec::len).collect();
        let mut ready: FxHashMap<Option<Selector>, Vec<usize>> = FxHashMap::default();
        for index in (0..len).filter(|&index| missing[index] == 0) {
            ready.entry(self.selectors[index]).or_default().push(index);
        }
        let mut count = 0;
        let mut drain = |selector: Option<Selector>, step_of: &mut [usize]| {
            while let Some(index) = ready.get_mut(&selector).and_then(Vec::pop) {
                step_of[index] = count;
                count += usize::from(selector.is_none());
                for &user in &self.users[index] {
                    missing[user] -= 1;
                    if missing[user] == 0 {
                        ready.entry(self.selectors[user]).or_default().push(user);
                    }
                }
            }
            count += usize::from(selector.is_some());
        };
        for index in anchors.iter().copied().chain(0..len) {
            drain(None, &mut step_of);
            if step_of[index] == WAITING {
                drain(self.selectors[index], &mut step_of);
            }
        }
        step_of
    }
}
