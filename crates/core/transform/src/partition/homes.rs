//! Gives each instruction a device and each value a home.
//!
//! An instruction runs where the [`Placer`] says, unless that would move something large for
//! nothing. What takes a variable or a handle, or only looks at a value's shape, runs where that
//! is. A list stays where its first element is computed, since a loop that sent it on each trip
//! would take quadratic time. A carry or a branch's result lives where it is computed.

use anabranch_ir::{Inst, Op, Prim, Program, Region, Type, Value, deeper};
use rustc_hash::FxHashMap;

use super::{DeviceId, Placer};
use crate::regions::InstId;

/// A round takes the homes of carries and lists from the one before. Any outcome is correct, and
/// this many settle a list of carries and what is read from it.
const ROUNDS: usize = 3;

pub struct Homes {
    /// Constants and most arguments are everywhere, and have none.
    homes: Vec<Option<DeviceId>>,
    /// The number of regions around each value's definition.
    depths: Vec<usize>,
    devices: FxHashMap<InstId, DeviceId>,
}

impl Homes {
    pub fn of(program: &Program, placer: &mut dyn Placer) -> Self {
        let (body, count) = (&program.main().body, program.values.len());
        let (devices, depths) = (FxHashMap::default(), vec![0; count]);
        let mut found = Self { homes: vec![None; count], depths, devices };
        for (i, param) in body.params.iter().enumerate() {
            found.homes[param.index()] = placer.holder(i);
        }
        let mut search = Search { program, placer, found, lists: Lists::of(program) };
        for _ in 0..ROUNDS {
            search.region(body, 0);
            search.lists.settle(&search.found);
        }
        search.found
    }

    pub fn home(&self, value: Value) -> Option<DeviceId> {
        self.homes[value.index()]
    }

    pub fn depth(&self, value: Value) -> usize {
        self.depths[value.index()]
    }

    pub fn device(&self, inst: &Inst) -> DeviceId {
        self.devices[&InstId::of(inst)]
    }

    fn settle(&mut self, value: Value, device: DeviceId, depth: usize) {
        (self.homes[value.index()], self.depths[value.index()]) = (Some(device), depth);
    }
}

struct Search<'p, 'a> {
    program: &'p Program,
    placer: &'a mut dyn Placer,
    found: Homes,
    lists: Lists<'p>,
}

impl Search<'_, '_> {
    fn region(&mut self, region: &Region, depth: usize) {
        for inst in &region.insts {
            let device = self.bound_to(inst).unwrap_or_else(|| self.placer.device(inst));
            self.found.devices.insert(InstId::of(inst), device);
            let settle_carry = |found: &mut Homes, i: usize, home| {
                inst.op.regions().for_each(|inner| found.settle(inner.params[i], home, depth + 1));
            };
            if let Op::While(repeat) = &inst.op {
                for (i, (&init, &last)) in repeat.inits.iter().zip(&inst.results).enumerate() {
                    let guess = self.found.home(last).or(self.found.home(init));
                    settle_carry(&mut self.found, i, guess.unwrap_or(device));
                }
            }
            inst.op.regions().for_each(|inner| deeper(|| self.region(inner, depth + 1)));
            for (i, &result) in inst.results.iter().enumerate() {
                let home = match &inst.op {
                    Op::While(repeat) => self.found.home(repeat.body.results[i]),
                    op => op.regions().find_map(|inner| self.found.home(inner.results[i])),
                };
                if matches!(inst.op, Op::While(_)) {
                    settle_carry(&mut self.found, i, home.unwrap_or(device));
                }
                self.found.settle(result, home.unwrap_or(device), depth);
            }
        }
    }

    /// The device that the operands of `inst` tie it to.
    fn bound_to(&mut self, inst: &Inst) -> Option<DeviceId> {
        let (program, found) = (self.program, &self.found);
        let (Op::Prim(_, args) | Op::Call(_, args)) = &inst.op else { return None };
        let variables = args.iter().filter(|&&arg| matches!(program.ty(arg), Type::Variable(_)));
        if let Some(holder) = variables.into_iter().find_map(|&variable| found.home(variable)) {
            return Some(holder);
        }
        let (Op::Prim(prim, _), &first) = (&inst.op, args.first()?) else { return None };
        match (prim, program.ty(first)) {
            (Prim::Host(_), Type::Any) => found.home(first),
            (Prim::Host(_) | Prim::Fail { .. }, _) => None,
            (Prim::ListNew(_) | Prim::ListFromTensor, _) => self.lists.home(inst.results[0]),
            (_, Type::List { .. }) => self.lists.home(first).or(found.home(first)),
            (Prim::Shape | Prim::Refine(_) | Prim::Keep | Prim::ZerosLike, _) => found.home(first),
            _ => None,
        }
    }
}

/// Groups each list with what it becomes: a changed copy, a carry or a branch's result.
struct Lists<'p> {
    parents: Vec<usize>,
    /// What puts an element into a list, and that element.
    writers: Vec<(&'p Inst, Value)>,
    /// By the root of each group.
    homes: FxHashMap<usize, DeviceId>,
}

impl<'p> Lists<'p> {
    fn of(program: &'p Program) -> Self {
        let parents = (0..program.values.len()).collect();
        let mut lists = Self { parents, writers: vec![], homes: FxHashMap::default() };
        for inst in program.main().body.walk() {
            let is_list = |value: Value| program.ty(value).element().is_some();
            for (i, &result) in inst.results.iter().enumerate().filter(|(_, it)| is_list(**it)) {
                let sources = match &inst.op {
                    Op::While(it) => {
                        vec![it.inits[i], it.cond.params[i], it.body.params[i], it.body.results[i]]
                    }
                    Op::Prim(Prim::Host(_) | Prim::ListGet(_), _) => vec![],
                    Op::Prim(Prim::Accumulate, args) => args.to_vec(),
                    Op::Prim(_, args) => {
                        args.first().filter(|_| i == 0).into_iter().copied().collect()
                    }
                    op => op.regions().map(|branch| branch.results[i]).collect(),
                };
                for source in sources.into_iter().filter(|&source| is_list(source)) {
                    let (from, to) = (lists.root(source), lists.root(result));
                    lists.parents[to] = from;
                }
            }
            if let Op::Prim(Prim::ListPush | Prim::ListSet, args) = &inst.op {
                lists.writers.push((inst, args[args.len() - 1]));
            }
        }
        lists
    }

    fn root(&mut self, value: Value) -> usize {
        let mut at = value.index();
        while self.parents[at] != at {
            self.parents[at] = self.parents[self.parents[at]];
            at = self.parents[at];
        }
        at
    }

    fn home(&mut self, list: Value) -> Option<DeviceId> {
        let root = self.root(list);
        self.homes.get(&root).copied()
    }

    fn settle(&mut self, found: &Homes) {
        self.homes.clear();
        for i in 0..self.writers.len() {
            let (writer, element) = self.writers[i];
            let home = self.home(element).or(found.home(element)).unwrap_or(found.device(writer));
            let root = self.root(writer.results[0]);
            self.homes.entry(root).or_insert(home);
        }
    }
}
