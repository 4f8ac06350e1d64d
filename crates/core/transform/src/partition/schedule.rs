//! Lists in one order what every device computes and sends.

use std::collections::BTreeSet;

use anabranch_ir::{Effects, Inst, Op, Origin, Program, Region, Type, Value, deeper};
use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::homes::Homes;
use super::{Channel, DeviceId, Placer};

/// TensorFlow's default, for a loop that names none.
const PARALLEL_ITERATIONS: usize = 10;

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
    /// The channels on which a value leaves as soon as it is made, ahead of their steps. It is
    /// sure to be wanted, and its receiver need not wait for what the sender does meanwhile.
    pub early: FxHashMap<Value, Vec<usize>>,
    homes: Homes,
}

/// The effects that keep their order across devices.
fn is_ordered(inst: &Inst) -> bool {
    inst.effects.intersects(Effects::READS | Effects::WRITES | Effects::KEPT)
}

struct Scheduler<'p> {
    program: &'p Program,
    homes: Homes,
    open: Vec<Open<'p>>,
    channels: Vec<Channel>,
    early: FxHashMap<Value, Vec<usize>>,
}

#[derive(Default)]
struct Open<'p> {
    steps: Vec<Step<'p>>,
    devices: Devices,
    received: FxHashSet<(Value, DeviceId)>,
    is_loop: bool,
    /// That of the innermost loop around it.
    capacity: Option<usize>,
}

impl<'p> Schedule<'p> {
    pub fn of(program: &'p Program, placer: &mut dyn Placer) -> Self {
        let (body, homes) = (&program.main().body, Homes::of(program, placer));
        let (open, (channels, early)) = (vec![Open::default()], Default::default());
        let mut scheduler = Scheduler { program, homes, open, channels, early };
        scheduler.insts(body, None);
        let Scheduler { homes, mut open, channels, early, .. } = scheduler;
        let Open { steps, mut devices, .. } = open.pop().unwrap_or_default();
        devices.extend(body.results.iter().map(|&result| homes.home(result).unwrap_or(0)));
        if devices.is_empty() {
            devices.insert(0);
        }
        Self { steps, devices, channels, early, homes }
    }

    pub fn home(&self, value: Value) -> Option<DeviceId> {
        self.homes.home(value)
    }
}

impl<'p> Scheduler<'p> {
    fn home(&self, value: Value) -> Option<DeviceId> {
        self.homes.home(value)
    }

    /// The device that must have the turn when `inst`, which has ordered effects, begins and ends.
    fn turn_of(&self, inst: &Inst) -> DeviceId {
        let mut inst = inst;
        while let Some(inner) =
            inst.op.regions().flat_map(|region| &region.insts).find(|inner| is_ordered(inner))
        {
            inst = inner;
        }
        self.homes.device(inst)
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
                let device = self.homes.device(inst);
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
        let own = inst.origin.parallel_iterations().unwrap_or(PARALLEL_ITERATIONS).max(1);
        let (capacity, mut regions) =
            (if is_loop { Some(own) } else { self.innermost().capacity }, vec![]);
        // A loop's condition comes last, since it must reach every device that the body uses.
        for (i, region) in inst.op.regions().rev().enumerate() {
            self.open.push(Open { is_loop, capacity, ..Open::default() });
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
        while self.open[depth].is_loop && self.homes.depth(value) < depth {
            depth -= 1;
        }
        self.open[depth].received.insert((value, device));
        if self.homes.depth(value) == depth {
            self.early.entry(value).or_default().push(self.channels.len());
        }
        self.transfer(depth, (from, device), Some(value), origin);
    }

    fn pass_turn(&mut self, from: Option<DeviceId>, to: Option<DeviceId>, origin: &Origin) {
        if let Some(ends) = from.zip(to).filter(|(from, to)| from != to) {
            self.transfer(self.open.len() - 1, ends, None, origin);
        }
    }

    fn transfer(
        &mut self,
        depth: usize,
        (from, to): (DeviceId, DeviceId),
        value: Option<Value>,
        origin: &Origin,
    ) {
        let open = &mut self.open[depth];
        open.devices.extend([from, to]);
        open.steps.push(Step::Transfer { channel: self.channels.len(), value });
        let ty = value.map_or(Type::fixed(DType::Bool, &[0]), |it| self.program.ty(it).clone());
        let (capacity, is_in_loop) = (open.capacity.unwrap_or(1), open.capacity.is_some());
        self.channels.push(Channel { from, to, ty, capacity, is_in_loop, origin: origin.clone() });
    }

    fn innermost(&mut self) -> &mut Open<'p> {
        self.open.last_mut().expect("the program's body is open")
    }
}
