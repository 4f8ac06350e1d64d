//! Follows handles from the nodes that make arrays and stacks to the ops that use them, and decides
//! which can become lists.

use anabranch_tensor::{Error, Result, Shape, err};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Access, bound, misuse};
use crate::structure::program::{Kind, Program, RegionId};
use crate::structure::{Client, Request};
use crate::{DataType, NodeId, Port};

/// The arrays or stacks that one node makes, or their gradients from one source.
pub(super) struct ArraySite {
    /// The first of `ops`.
    pub creator: NodeId,
    pub ops: Vec<NodeId>,
    /// The site that this is the gradient of.
    pub parent: Option<usize>,
    /// The pops that give the parent's handle, when a loop made one array for each trip.
    pub pops: Vec<NodeId>,
    /// Whether a pop gives one of this site's arrays, so that they must all be kept.
    pub has_history: bool,
    pub dtype: DataType,
    pub element_shape: Shape,
    /// The size of an array that cannot grow.
    pub size: Option<Port>,
    /// Whether one op fills the array, and all others read single elements.
    pub is_input: bool,
    /// The region in which one array lives.
    pub home: RegionId,
    /// For a stack, a bound that TensorFlow should be told.
    pub most_pushes: Option<i32>,
    /// Whether each element can be read only once.
    pub clears: bool,
    /// Whether the array's ops must check, as they run, that no element is used twice.
    pub has_marks: bool,
    /// For a stack of handles, their site.
    pub holds: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Handle {
    pub site: usize,
    /// The pop that gave it, if only its value tells which of the site's arrays it is.
    pub pop: Option<NodeId>,
}

#[derive(Default)]
pub(super) struct Sites {
    pub sites: Vec<ArraySite>,
    pub handles: FxHashMap<Port, Handle>,
    /// The site of each op that is to be converted.
    pub of_op: FxHashMap<NodeId, usize>,
    gradients: FxHashMap<(usize, Vec<u8>), usize>,
    /// Pairs of sites that are converted together or not at all.
    links: Vec<(usize, usize)>,
    refusals: Vec<(usize, Error)>,
}

impl Sites {
    pub fn find(program: &Program, request: &Request) -> Result<Self> {
        let mut sites = Self::default();
        let ids: Vec<_> =
            program.ids().filter(|&id| !matches!(program[id].kind, Kind::Discarded)).collect();
        ids.iter().try_for_each(|&id| sites.follow(program, id))?;
        ids.iter().for_each(|&id| sites.check_uses(program, id));
        for port in program.results.iter().filter(|port| sites.handles.contains_key(port)) {
            let why = err!("its handle is a result").at(&program[port.node].node.name);
            sites.refusals.push((sites.handles[port].site, why));
        }
        let order = misuse::run_order(program);
        for site in 0..sites.sites.len() {
            sites.settle(program, site, request.client);
            sites.decide_marks(program, site, &order);
        }
        if let (Client::TensorFlow, Some((site, why))) = (request.client, sites.refusals.first()) {
            let creator = &program[sites.sites[*site].creator].node.name;
            return Err(why.clone().about(format_args!("'{creator}' cannot become a list")));
        }
        let refused = sites.linked(sites.refusals.iter().map(|refusal| refusal.0).collect());
        let wanted = sites.linked(sites.worth_converting(program, request));
        let is_converted = |site: usize| wanted[site] && !refused[site];
        sites.handles.retain(|_, handle| is_converted(handle.site));
        sites.of_op.retain(|_, site| is_converted(*site));
        Ok(sites)
    }

    /// Arrays that no branch, loop or derivative can touch keep their own ops, and so their errors.
    fn worth_converting(&self, program: &Program, request: &Request) -> Vec<usize> {
        let all = !is_undifferentiated_run(program, request);
        let is_nested =
            |site: &ArraySite| site.ops.iter().any(|&op| program[op].region != RegionId::ROOT);
        (0..self.sites.len()).filter(|&site| all || is_nested(&self.sites[site])).collect()
    }

    /// Marks these sites and all that are linked to them.
    fn linked(&self, mut pending: Vec<usize>) -> Vec<bool> {
        let mut neighbours = vec![vec![]; self.sites.len()];
        for &(a, b) in &self.links {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        let mut marked = vec![false; self.sites.len()];
        while let Some(site) = pending.pop() {
            marked[site] = true;
            pending.append(&mut neighbours[site]);
        }
        marked
    }

    fn follow(&mut self, program: &Program, id: NodeId) -> Result<()> {
        let node = &program[id].node;
        let handle = node.inputs.first().and_then(|port| self.handles.get(port)).copied();
        match (Access::of(&node.op), handle) {
            (Some(Access::NewArray), _) => {
                self.add(id, node.get("dtype")?, node.get("element_shape")?, None)
            }
            (Some(Access::NewStack), _) => {
                self.add(id, node.get("elem_type")?, Shape::UNKNOWN, None)
            }
            (Some(Access::Grad), Some(handle)) => self.gradient(program, id, handle)?,
            (Some(access), Some(Handle { site, pop: None })) => {
                self.access(program, id, access, site)
            }
            (None, Some(handle)) if self.relays(program, id, handle) => {
                self.handles.insert(id.out(0), handle);
            }
            _ => {}
        }
        Ok(())
    }

    fn relays(&self, program: &Program, id: NodeId, handle: Handle) -> bool {
        let node = &program[id].node;
        (matches!(&*node.op, "Identity" | "RefIdentity")
            || matches!(program[id].kind, Kind::Phi(_)))
            && node.inputs.iter().all(|port| self.handles.get(port) == Some(&handle))
    }

    fn add(
        &mut self,
        creator: NodeId,
        dtype: DataType,
        element_shape: Shape,
        parent: Option<usize>,
    ) {
        let (site, home) = (self.sites.len(), RegionId::ROOT);
        let (ops, pops) = (vec![], vec![]);
        self.sites.push(ArraySite {
            creator,
            ops,
            parent,
            pops,
            has_history: false,
            dtype,
            element_shape,
            size: None,
            is_input: false,
            home,
            most_pushes: None,
            clears: false,
            has_marks: false,
            holds: None,
        });
        self.links.extend(parent.map(|parent| (site, parent)));
        self.record(creator, site);
        self.handles.insert(creator.out(0), Handle { site, pop: None });
    }

    fn record(&mut self, op: NodeId, site: usize) {
        self.sites[site].ops.push(op);
        self.of_op.insert(op, site);
    }

    fn gradient(&mut self, program: &Program, id: NodeId, of: Handle) -> Result<()> {
        let key = (of.site, program[id].node.get::<&[u8]>("source")?.to_vec());
        let site = *self.gradients.entry(key).or_insert(self.sites.len());
        if site == self.sites.len() {
            self.add(id, self.sites[of.site].dtype, Shape::UNKNOWN, Some(of.site));
        } else {
            self.record(id, site);
            self.handles.insert(id.out(0), Handle { site, pop: None });
            if self.sites[site].pops.is_empty() != of.pop.is_none() {
                self.refuse(
                    program,
                    site,
                    id,
                    "its gradient is used both in its loop and after it",
                );
            }
        }
        self.sites[site].pops.extend(of.pop);
        self.sites[of.site].has_history |= of.pop.is_some();
        Ok(())
    }

    fn access(&mut self, program: &Program, id: NodeId, access: Access, site: usize) {
        self.record(id, site);
        let node = &program[id].node;
        let is_stack =
            Access::of(&program[self.sites[site].creator].node.op) == Some(Access::NewStack);
        let dtype =
            ["T", "dtype", "elem_type"].iter().find_map(|attr| node.get::<DataType>(attr).ok());
        let arity = program.library.signature(&node.op).map(|op| op.inputs.len());
        if (access != Access::Close && is_stack != matches!(access, Access::Push | Access::Pop))
            || dtype.is_some_and(|dtype| dtype != self.sites[site].dtype)
            || arity != Some(node.inputs.len())
        {
            return self.refuse(program, site, id, "the op does not fit its type");
        }
        match (access, self.sites[site].holds) {
            (Access::Push, held) => match self.handles.get(&node.inputs[1]).copied() {
                Some(handle @ Handle { pop: None, .. })
                    if held.is_none_or(|held| held == handle.site) =>
                {
                    self.sites[site].holds = Some(handle.site);
                    self.links.push((site, handle.site));
                    self.handles.insert(id.out(0), handle);
                }
                None if held.is_none() && self.sites[site].dtype != DataType::RESOURCE => {}
                _ => self.refuse(program, site, id, "it holds handles that a list cannot"),
            },
            (Access::Pop, Some(held)) => {
                let frame = program.scopes.frame(program[self.sites[held].creator].scope);
                let is_same_trip =
                    program.scopes.ancestors(program[id].scope).any(|scope| scope == frame);
                self.handles
                    .insert(id.out(0), Handle { site: held, pop: (!is_same_trip).then_some(id) });
            }
            _ => {}
        }
    }

    /// Refuses the sites whose handles this node uses in a way that was not followed.
    fn check_uses(&mut self, program: &Program, id: NodeId) {
        let node = &program[id].node;
        for (position, port) in node.inputs.iter().enumerate() {
            let Some(&handle) = self.handles.get(port) else { continue };
            let is_relayed = self.handles.get(&id.out(0)) == Some(&handle);
            let is_accessed = position == 0 && self.of_op.contains_key(&id);
            if !is_relayed && !is_accessed {
                self.refuse(
                    program,
                    handle.site,
                    id,
                    "its handle goes where it cannot be followed",
                );
            }
        }
    }

    /// Finds a site's home and element shape, once its parent's are known.
    fn settle(&mut self, program: &Program, index: usize, client: Client) {
        let site = &self.sites[index];
        let regions = site.ops.iter().chain(&site.pops).map(|&op| program[op].region);
        let mut home = regions.reduce(|a, b| program.common_region(a, b)).unwrap_or(RegionId::ROOT);
        let mut shape = site
            .parent
            .map_or(&site.element_shape, |parent| &self.sites[parent].element_shape)
            .clone();
        if let Some(parent) = site.parent.filter(|_| site.pops.is_empty()) {
            let loops = program.owners(home, program.common_region(home, self.sites[parent].home));
            let outermost = loops.filter(|&id| matches!(program[id].kind, Kind::Loop(_))).last();
            home = outermost.map_or(home, |id| program[id].region);
        }
        let is_uniform =
            program[site.creator].node.get("identical_element_shapes").unwrap_or(false);
        let (mut flows, mut refusal) = (FxHashSet::default(), None);
        for (&op, node) in site.ops.iter().map(|op| (op, &program[*op].node)) {
            if let (true, Ok(other)) = (is_uniform, node.get::<Shape>("element_shape")) {
                shape = shape.meet(&other).unwrap_or(shape);
            }
            if !Access::of(&node.op).is_some_and(|access| access.writes() || access == Access::Grad)
            {
                continue;
            }
            if is_in_test(program, op, home) {
                refusal = Some((op, "it changes in a loop's test"));
            }
            // Each run might want only one of the two, and a list would have them both.
            let is_array_write = site.parent.is_none() && node.op.starts_with("TensorArray");
            if client == Client::TensorFlow
                && is_array_write
                && program[op].region == RegionId::ROOT
                && node.controls.is_empty()
                && !flows.insert(node.inputs.last())
            {
                refusal = Some((op, "two of its writes are in no order"));
            }
        }
        let creator = &program[site.creator].node;
        let size =
            creator.inputs.first().copied().filter(|_| creator.get("dynamic_size") == Ok(false));
        let others =
            site.ops.iter().filter(|&&op| Access::of(&program[op].node.op) != Some(Access::Read));
        let is_input = site.parent.is_none() && others.count() == 2;
        if let Some((op, why)) = refusal {
            self.refuse(program, index, op, why);
        }
        let site = &mut self.sites[index];
        (site.home, site.element_shape, site.size, site.is_input) = (home, shape, size, is_input);
        site.most_pushes =
            bound::most_pushes(program, site).filter(|_| client == Client::TensorFlow);
    }

    fn decide_marks(&mut self, program: &Program, index: usize, order: &[usize]) {
        let site = &mut self.sites[index];
        let creator = &program[site.creator].node;
        site.clears = creator.get("clear_after_read") == Ok(true);
        site.has_marks = Access::of(&creator.op) == Some(Access::NewArray)
            && !misuse::is_sound(program, site, order);
        let clears_in_test = |&op: &NodeId| {
            Access::of(&program[op].node.op).is_some_and(Access::touches_elements)
                && is_in_test(program, op, site.home)
        };
        if site.has_marks
            && site.clears
            && let Some(op) = site.ops.iter().copied().find(clears_in_test)
        {
            self.refuse(
                program,
                index,
                op,
                "a loop's test may clear an element that is read again",
            );
        }
    }

    fn refuse(&mut self, program: &Program, site: usize, at: NodeId, why: &str) {
        self.refusals.push((site, err!("{why}").at(&program[at].node.name)));
    }
}

/// Whether `op` is in the test of a loop inside `home`, from which no list can be passed on.
pub(super) fn is_in_test(program: &Program, op: NodeId, home: RegionId) -> bool {
    let owners = || program.owners(program[op].region, home);
    std::iter::once(op).chain(owners()).zip(owners()).any(|(inner, owner)| {
        matches!(&program[owner].kind, Kind::Loop(it) if it.regions[0] == program[inner].region)
    })
}

/// Whether arrays may keep their own ops, which have no derivative and cannot enter a saved While.
fn is_undifferentiated_run(program: &Program, request: &Request) -> bool {
    request.client == Client::Importer
        && request.is_main
        && !program.items.iter().any(|item| item.node.op == "_AnabranchGradient")
}
