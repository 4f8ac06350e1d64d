//! Gives each value a home, and lists in one order what every device computes and sends.

use std::collections::BTreeSet;

use anabranch_ir::{Effects, Inst, Op, Origin, Program, Region, Type, Value, deeper};
use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Channel, DeviceId, Placer};

pub type Devices = BTreeSet<DeviceId>;

pub enum Step<'p> {
    Run(&'p Inst, DeviceId),
    /// Without a value, it hands over the turn to have effects.
    Transfer {
        channel: usize,
        value: Option<Value>,
    },
    /// A loop or branch, the devices that follow it, and the steps of each of its regions.
    Control {
        inst: &'p Inst,
        devices: Devices,
        regions: Vec<Vec<Step<'p>>>,
    },
}

pub struct Schedule<'p> {
    pub steps: Vec<Step<'p>>,
    pub devices: Devices,
    pub channels: Vec<Channel>,
    /// The device that has each value. Constants and most arguments are everywhere.
    homes: Vec<Option<DeviceId>>,
}

/// The effects that keep their order across devices.
fn is_ordered(inst: &Inst) -> bool {
    inst.effects.intersects(Effects::READS | Effects::WRITES | Effects::KEPT)
}

struct Scheduler<'p, 'a> {
    program: &'p Program,
    placer: &'a mut dyn Placer,
    homes: Vec<Option<DeviceId>>,
    placed: FxHashMap<*const Inst, DeviceId>,
    /// The number of regions around each value's definition.
    depths: Vec<usize>,
    open: Vec<Open<'p>>,
    channels: Vec<Channel>,
}

#[derive(Default)]
struct Open<'p> {
    steps: Vec<Step<'p>>,
    devices: Devices,
    received: FxHashSet<(Value, DeviceId)>,
    is_loop: bool,
}

impl<'p> Schedule<'p> {
    pub fn of(program: &'p Program, placer: &mut dyn Placer) -> Self {
        let (body, count) = (&program.main().body, program.values.len());
        let mut homes = vec![None; count];
        for (i, param) in body.params.iter().enumerate() {
            homes[param.index()] = placer.holder(i);
        }
        let (placed, open, channels) = Default::default();
        let mut scheduler =
            Scheduler { program, placer, homes, placed, depths: vec![0; count], open, channels };
        scheduler.place(body, 0);
        scheduler.open.push(Open::default());
        scheduler.insts(body, None);
        let Open { steps, mut devices, .. } = scheduler.open.pop().unwrap_or_default();
        devices
            .extend(body.results.iter().map(|result| scheduler.homes[result.index()].unwrap_or(0)));
        if devices.is_empty() {
            devices.insert(0);
        }
        Self { steps, devices, channels: scheduler.channels, homes: scheduler.homes }
    }

    pub fn home(&self, value: Value) -> Option<DeviceId> {
        self.homes[value.index()]
    }
}

impl<'p> Scheduler<'p, '_> {
    fn home(&self, value: Value) -> Option<DeviceId> {
        self.homes[value.index()]
    }

    fn settle(&mut self, value: Value, device: DeviceId, depth: usize) {
        (self.homes[value.index()], self.depths[value.index()]) = (Some(device), depth);
    }

    /// A carry or a branch's result lives where it is computed, so that only its uses elsewhere cross.
    fn place(&mut self, region: &'p Region, depth: usize) {
        for inst in &region.insts {
            let variable = inst
                .op
                .operands()
                .filter(|&v| matches!(self.program.ty(v), Type::Variable(_)))
                .find_map(|v| self.home(v));
            let device = variable
                .filter(|_| inst.op.regions().next().is_none())
                .unwrap_or_else(|| self.placer.device(inst));
            self.placed.insert(inst, device);
            if let Op::While(repeat) = &inst.op {
                for (i, &init) in repeat.inits.iter().enumerate() {
                    let home = self.home(init).unwrap_or(device);
                    inst.op
                        .regions()
                        .for_each(|inner| self.settle(inner.params[i], home, depth + 1));
                }
            }
            inst.op.regions().for_each(|inner| deeper(|| self.place(inner, depth + 1)));
            for (i, &result) in inst.results.iter().enumerate() {
                let home = match &inst.op {
                    Op::While(repeat) => {
                        let home = self.home(repeat.body.results[i]).unwrap_or(device);
                        inst.op
                            .regions()
                            .for_each(|inner| self.settle(inner.params[i], home, depth + 1));
                        home
                    }
                    _ => inst
                        .op
                        .regions()
                        .find_map(|inner| self.home(inner.results[i]))
                        .unwrap_or(device),
                };
                self.settle(result, home, depth);
            }
        }
    }

    /// The device that must have the turn when `inst`, which has ordered effects, begins and ends.
    fn turn_of(&self, inst: &Inst) -> DeviceId {
        let mut inst = inst;
        while let Some(inner) =
            inst.op.regions().flat_map(|region| &region.insts).find(|inner| is_ordered(inner))
        {
            inst = inner;
        }
        self.placed[&std::ptr::from_ref(inst)]
    }

    /// Schedules a region that begins and ends with `holder` having the turn.
    fn insts(&mut self, region: &'p Region, holder: Option<DeviceId>) {
        let mut turn = holder;
        for inst in &region.insts {
            let needed = is_ordered(inst).then(|| self.turn_of(inst));
            self.pass_turn(turn, needed, &inst.origin);
            turn = needed.or(turn);
            if matches!(inst.op, Op::While(_) | Op::Case(_)) {
                deeper(|| self.control(inst, needed));
            } else {
                let device = self.placed[&std::ptr::from_ref(inst)];
                inst.op.uses().for_each(|value| self.fetch(value, device, &inst.origin));
                let open = self.innermost();
                open.devices.insert(device);
                open.steps.push(Step::Run(inst, device));
            }
        }
        self.pass_turn(
            turn,
            holder,
            &region.insts.last().map(|inst| inst.origin.clone()).unwrap_or_default(),
        );
    }

    fn control(&mut self, inst: &'p Inst, holder: Option<DeviceId>) {
        let homes: Vec<_> =
            inst.results.iter().map(|&result| self.home(result).unwrap_or(0)).collect();
        let mut devices: Devices = homes.iter().copied().chain(holder).collect();
        let is_loop = matches!(inst.op, Op::While(_));
        let mut regions = vec![];
        // A loop's condition comes last, since it must reach every device that the body uses.
        for (i, region) in inst.op.regions().rev().enumerate() {
            self.open.push(Open { is_loop, ..Open::default() });
            self.insts(region, holder);
            if is_loop && i == 1 {
                devices.extend(self.innermost().devices.iter().copied());
                devices.extend(self.home(region.results[0]));
                devices
                    .iter()
                    .for_each(|&device| self.fetch(region.results[0], device, &inst.origin));
            } else {
                region
                    .results
                    .iter()
                    .zip(&homes)
                    .for_each(|(&result, &home)| self.fetch(result, home, &inst.origin));
            }
            let open = self.open.pop().unwrap_or_default();
            devices.extend(open.devices);
            regions.push(open.steps);
        }
        regions.reverse();
        match &inst.op {
            Op::While(repeat) => repeat
                .inits
                .iter()
                .zip(&homes)
                .for_each(|(&init, &home)| self.fetch(init, home, &inst.origin)),
            _ => inst.op.operands().for_each(|selector| {
                devices.iter().for_each(|&device| self.fetch(selector, device, &inst.origin))
            }),
        }
        let open = self.innermost();
        open.devices.extend(&devices);
        open.steps.push(Step::Control { inst, devices, regions });
    }

    /// Makes `value` available on `device`. It crosses before any loop in which it is invariant, but
    /// inside any branch, so that a branch which is not taken moves nothing.
    fn fetch(&mut self, value: Value, device: DeviceId, origin: &Origin) {
        let Some(from) = self.home(value).filter(|&home| home != device) else { return };
        if self.open.iter().any(|open| open.received.contains(&(value, device))) {
            return;
        }
        let mut depth = self.open.len() - 1;
        while self.open[depth].is_loop && self.depths[value.index()] < depth {
            depth -= 1;
        }
        self.open[depth].received.insert((value, device));
        let channel = Channel {
            from,
            to: device,
            ty: self.program.ty(value).clone(),
            origin: origin.clone(),
        };
        self.transfer(depth, channel, Some(value));
    }

    fn pass_turn(&mut self, from: Option<DeviceId>, to: Option<DeviceId>, origin: &Origin) {
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) {
            let channel =
                Channel { from, to, ty: Type::fixed(DType::Bool, &[0]), origin: origin.clone() };
            self.transfer(self.open.len() - 1, channel, None);
        }
    }

    fn transfer(&mut self, depth: usize, channel: Channel, value: Option<Value>) {
        self.open[depth].devices.extend([channel.from, channel.to]);
        self.open[depth].steps.push(Step::Transfer { channel: self.channels.len(), value });
        self.channels.push(channel);
    }

    fn innermost(&mut self) -> &mut Open<'p> {
        self.open.last_mut().expect("the program's body is open")
    }
}
