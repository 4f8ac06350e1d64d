//! Walks the regions in order with the current list of each site. A branch that changes a list
//! gets a result for it, and a loop a variable.
//!
//! A gradient starts as zeros like its array. When a loop makes an array on each trip and a later
//! loop pops their handles, a handle is an index into the site's history: a list of its lists.

use std::collections::BTreeSet;

use anabranch_tensor::{Result, Shape, Tensor, err};
use rustc_hash::FxHashMap;

use super::Access;
use super::lists::Writer;
use super::sites::{Sites, is_in_test};
use crate::structure::program::{Kind, Program, RegionId};
use crate::structure::scopes::Selector;
use crate::structure::{Client, descend};
use crate::{DataType, Node, NodeId, Port};

/// Something that holds a list.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Slot {
    List(usize),
    Marks(usize),
    History(usize),
}

impl Slot {
    fn site(self) -> usize {
        let (Self::List(site) | Self::Marks(site) | Self::History(site)) = self;
        site
    }
}

struct Threader<'p, 'l> {
    program: &'p mut Program<'l>,
    sites: &'p Sites,
    client: Client,
    lists: FxHashMap<Slot, Port>,
    /// What each branch and loop changes.
    changes: FxHashMap<NodeId, BTreeSet<Slot>>,
    /// The TensorArrayGrad ops in each step of a gradient's home.
    gradients: FxHashMap<NodeId, Vec<NodeId>>,
    /// The sites with a history whose home each region is.
    histories: FxHashMap<RegionId, Vec<usize>>,
    /// Gradients that start empty, since the size of their array is not known where they must start.
    is_lazy: Vec<bool>,
}

pub(super) fn thread(program: &mut Program, sites: &Sites, client: Client) -> Result<()> {
    let mut threader = Threader {
        program,
        sites,
        client,
        lists: FxHashMap::default(),
        changes: FxHashMap::default(),
        gradients: FxHashMap::default(),
        histories: FxHashMap::default(),
        is_lazy: vec![false; sites.sites.len()],
    };
    let steps = std::mem::take(&mut threader.program.regions[RegionId::ROOT.0].steps);
    threader.plan();
    threader.steps(RegionId::ROOT, steps)?;
    for port in sites.handles.keys().filter(|port| !sites.of_op.contains_key(&port.node)) {
        let node = &mut program[port.node].node;
        node.attrs.set("T", DataType::I32);
        node.attrs.remove("_output_shapes");
        node.op = node.op.replace("Ref", "");
    }
    Ok(())
}

impl<'l> Threader<'_, 'l> {
    fn plan(&mut self) {
        let sites = self.sites;
        for (index, site) in sites
            .sites
            .iter()
            .enumerate()
            .filter(|(_, site)| sites.of_op.contains_key(&site.creator))
        {
            for &op in &site.ops {
                if self.changes_marks(index, op) {
                    self.note_change(Slot::Marks(index), self.program[op].region, site.home);
                }
                match Access::of(&self.program[op].node.op) {
                    Some(Access::Grad) => self
                        .gradients
                        .entry(self.program.step_in(op, site.home))
                        .or_default()
                        .push(op),
                    Some(access) if access.writes() || access.creates() => {
                        self.note_change(Slot::List(index), self.program[op].region, site.home);
                    }
                    _ => {}
                }
            }
            if site.has_history {
                self.note_change(Slot::History(index), site.home, RegionId::ROOT);
                self.histories.entry(site.home).or_default().push(index);
                let history = self.writer(site.creator, RegionId::ROOT).empty(
                    DataType::VARIANT,
                    &Shape::scalar(),
                    None,
                );
                self.lists.insert(Slot::History(index), history);
            }
        }
    }

    fn changes_marks(&self, site: usize, op: NodeId) -> bool {
        let (site, access) = (&self.sites.sites[site], Access::of(&self.program[op].node.op));
        site.has_marks
            && access.is_some_and(|access| access.creates() || access.touches_elements())
            && !is_in_test(self.program, op, site.home)
    }

    fn note_change(&mut self, slot: Slot, region: RegionId, home: RegionId) {
        for owner in self.program.owners(region, home) {
            self.changes.entry(owner).or_default().insert(slot);
        }
    }

    fn writer(&mut self, like: NodeId, region: RegionId) -> Writer<'_, 'l> {
        Writer::new(self.program, like, region)
    }

    fn list(&self, slot: Slot) -> Result<Port> {
        let site = slot.site();
        let name = &self.program[self.sites.sites[site].creator].node.name;
        self.lists
            .get(&slot)
            .copied()
            .ok_or_else(|| err!(Internal, "it is used before it is made").at(name))
    }

    fn region(&mut self, region: RegionId) -> Result<()> {
        let steps = std::mem::take(&mut self.program.regions[region.0].steps);
        descend(|| self.steps(region, steps))
    }

    fn steps(&mut self, region: RegionId, steps: Vec<NodeId>) -> Result<()> {
        for step in steps {
            for op in self.gradients.remove(&step).unwrap_or_default() {
                self.start_gradient(op, step)?;
            }
            let changed = Vec::from_iter(self.changes.get(&step).into_iter().flatten().copied());
            match (&self.program[step].kind, self.sites.of_op.get(&step)) {
                (Kind::Branch(_), _) => self.branch(step, &changed)?,
                (Kind::Loop(_), _) => self.looped(step, &changed)?,
                (_, Some(&site)) => {
                    self.op(step, site).map_err(|error| error.at(&self.program[step].node.name))?
                }
                _ => {}
            }
            self.program.regions[region.0].steps.push(step);
        }
        for site in self.histories.remove(&region).unwrap_or_default() {
            let (history, list) = (self.list(Slot::History(site))?, self.list(Slot::List(site))?);
            let history = self.writer(self.sites.sites[site].creator, region).push(
                history,
                list,
                DataType::VARIANT,
            );
            self.lists.insert(Slot::History(site), history);
        }
        Ok(())
    }

    fn branch(&mut self, id: NodeId, changed: &[Slot]) -> Result<()> {
        let before: Vec<_> = changed.iter().map(|slot| self.lists.get(slot).copied()).collect();
        let mut results = vec![vec![]; changed.len()];
        for arm in self.program.parts(id).to_vec() {
            self.region(arm)?;
            for ((&slot, list), results) in changed.iter().zip(&before).zip(&mut results) {
                results.push(match list {
                    Some(list) => self.lists.insert(slot, *list),
                    None => self.lists.remove(&slot),
                });
            }
        }
        for (&slot, results) in changed.iter().zip(&results) {
            self.lists.insert(slot, self.program.add_phi(id, results, DataType::VARIANT));
        }
        Ok(())
    }

    fn looped(&mut self, id: NodeId, changed: &[Slot]) -> Result<()> {
        let mut carries = vec![];
        for &slot in changed {
            let (first, site) = (self.list(slot)?, slot.site());
            let name = self.program[self.sites.sites[site].creator].node.name.clone();
            carries.push((slot, self.program.add_carry(id, &name, first, DataType::VARIANT)));
        }
        for (part, region) in self.program.parts(id).to_vec().into_iter().enumerate() {
            self.lists
                .extend(carries.iter().map(|(slot, carry)| (*slot, carry.params[part].out(0))));
            self.region(region)?;
        }
        for (slot, carry) in carries {
            let next = self.lists.insert(slot, carry.node.out(0));
            self.program[carry.node].node.inputs.extend(next);
        }
        Ok(())
    }

    /// Makes the gradient that `op` asks for, before the `step` of its home that holds `op`.
    fn start_gradient(&mut self, op: NodeId, step: NodeId) -> Result<()> {
        let sites = self.sites;
        let index = sites.of_op[&op];
        let (site, handle) = (&sites.sites[index], sites.handles[&self.program[op].node.inputs[0]]);
        if self.lists.contains_key(&Slot::List(index)) {
            return Ok(());
        }
        let parent = Slot::List(handle.site);
        let is_known = match handle.pop {
            Some(pop) => self.program[pop].region == site.home,
            None => {
                self.lists.contains_key(&parent)
                    && !self.changes.get(&step).is_some_and(|slots| slots.contains(&parent))
            }
        };
        let list = if is_known {
            self.zeros(op, site.home)?
        } else {
            self.is_lazy[index] = true;
            site.ops.iter().for_each(|&op| {
                self.note_change(Slot::List(index), self.program[op].region, site.home)
            });
            self.writer(op, site.home).empty(site.dtype, &site.element_shape, None)
        };
        self.lists.insert(Slot::List(index), list);
        Ok(())
    }

    /// Zeros like the array that a TensorArrayGrad is given.
    fn zeros(&mut self, op: NodeId, region: RegionId) -> Result<Port> {
        let handle = self.sites.handles[&self.program[op].node.inputs[0]];
        let array = match handle.pop {
            None => self.list(Slot::List(handle.site))?,
            Some(pop) => {
                let history = self.list(Slot::History(handle.site))?;
                let mut writer = self.writer(op, region);
                let scalar = writer.shape(&Shape::scalar());
                writer.get(history, pop.out(0), scalar, DataType::VARIANT)
            }
        };
        Ok(self.writer(op, region).zeros_like(array))
    }

    /// The lazy gradient `list` if it has been started, and else zeros.
    fn started(&mut self, op: NodeId, list: Port) -> Result<Port> {
        let region = self.program[op].region;
        let mut writer = self.writer(op, region);
        let (length, zero) = (writer.length(list), writer.constant(Tensor::scalar(0)));
        let is_empty = writer.typed("Equal", &[length, zero], DataType::I32);
        let node = Node::new(format!("{}/If", self.program[op].node.name), "If", []);
        let branch = self.program.add_branch(node, Selector::boolean(is_empty), region);
        let zeros = self.zeros(op, self.program.parts(branch)[1])?;
        self.program.regions[region.0].steps.push(branch);
        Ok(self.program.add_phi(branch, &[Some(list), Some(zeros)], DataType::VARIANT))
    }

    fn op(&mut self, id: NodeId, index: usize) -> Result<()> {
        let (sites, client, slot) = (self.sites, self.client, Slot::List(index));
        let (site, region) = (&sites.sites[index], self.program[id].region);
        let Some(access) = Access::of(&self.program[id].node.op) else { return Ok(()) };
        let (changes_marks, inputs) =
            (self.changes_marks(index, id), self.program[id].node.inputs.clone());
        let list = if access.creates() {
            let history = site.has_history.then(|| self.list(Slot::History(index))).transpose()?;
            self.writer(id, region).create(access, site, history)?
        } else {
            let mut list = self.list(slot)?;
            if access == Access::Grad && self.is_lazy[index] {
                list = self.started(id, list)?;
            }
            self.writer(id, region).access(access, sites, index, list, client)?
        };
        self.lists.insert(slot, list);
        if changes_marks {
            let marks = if access.creates() {
                self.writer(id, region).new_marks(list)
            } else {
                let lists = [list, self.list(Slot::Marks(index))?];
                self.writer(id, region).mark(access, &inputs, site, lists)
            };
            self.lists.insert(Slot::Marks(index), marks);
        }
        Ok(())
    }
}
