//! One device's share of a schedule, as a program.

use anabranch_ir::{
    Builder, Host, Inst, LoopPart, Op, Prim, Program, Rebuilder, Type, Value, Values,
};
use anabranch_tensor::{DType, Result, Tensor};
use rustc_hash::FxHashSet;

use super::schedule::{Schedule, Step};
use super::{DeviceId, Part, Receiving, Sending};

struct Projection<'p, 'a> {
    schedule: &'a Schedule<'p>,
    device: DeviceId,
    r: Rebuilder<'p>,
    link: Value,
    /// Values that were received again in an open region, with what they were outside it.
    shadowed: Vec<(Value, Value)>,
}

pub fn part<'p>(program: &'p Program, schedule: &Schedule<'p>, device: DeviceId) -> Result<Part> {
    let body = &program.main().body;
    let is_here = |&i: &usize| schedule.home(body.results[i]).unwrap_or(0) == device;
    let results: Vec<_> = (0..body.results.len()).filter(is_here).collect();
    let held = |&i: &usize| schedule.home(body.params[i]).is_none_or(|home| home == device);
    let mut used: FxHashSet<_> = results.iter().map(|&i| body.results[i]).collect();
    collect_uses(schedule, &schedule.steps, device, &mut used);
    let arguments: Vec<_> =
        (0..body.params.len()).filter(held).filter(|&i| used.contains(&body.params[i])).collect();
    let params: Vec<_> = arguments.iter().map(|&i| body.params[i]).collect();
    let r = Rebuilder::new(program);
    let types = [vec![Type::Any], r.old_types(&params)].concat();
    let program = anabranch_interp::builder().program(&types, results.len(), |b, args| {
        let mut projection = Projection { schedule, device, r, link: args[0], shadowed: vec![] };
        projection.r.bind(&params, &args[1..]);
        projection.send_early(b, &params)?;
        projection.steps(b, &schedule.steps)?;
        results.iter().map(|&i| projection.r.value(b, body.results[i])).collect()
    })?;
    Ok(Part { device, program, arguments, results })
}

/// Adds the values that `device` may use in `steps`.
fn collect_uses(
    schedule: &Schedule,
    steps: &[Step],
    device: DeviceId,
    used: &mut FxHashSet<Value>,
) {
    for step in steps {
        match step {
            Step::Run(inst, at) if *at == device => used.extend(inst.op.uses()),
            Step::Transfer { channel, value } if schedule.channels[*channel].from == device => {
                used.extend(*value)
            }
            Step::Control { inst, devices, regions } if devices.contains(&device) => {
                used.extend(
                    inst.op
                        .operands()
                        .chain(inst.op.regions().flat_map(|region| region.results.iter().copied())),
                );
                regions.iter().for_each(|steps| {
                    anabranch_ir::deeper(|| collect_uses(schedule, steps, device, used))
                });
            }
            _ => {}
        }
    }
}

impl<'p> Projection<'p, '_> {
    fn steps(&mut self, b: &mut Builder, steps: &[Step<'p>]) -> Result<()> {
        for step in steps {
            match step {
                Step::Run(inst, device) if *device == self.device => {
                    self.r.inst(&mut (), b, inst)?;
                    // The builder knows less about a shape that was received than about one computed here.
                    for &old in &inst.results {
                        let new = self.r.value(b, old)?;
                        let new = if *self.r.old.ty(old) == Type::Never {
                            new
                        } else {
                            b.refine(new, self.r.old.ty(old))?
                        };
                        self.r.bind(&[old], &[new]);
                    }
                    self.send_early(b, &inst.results)?;
                }
                Step::Transfer { channel, value } => self.transfer(b, *channel, *value)?,
                Step::Control { inst, devices, regions } if devices.contains(&self.device) => {
                    self.control(b, inst, regions)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn region(&mut self, b: &mut Builder, steps: &[Step<'p>], results: &[Value]) -> Result<Values> {
        let outside = self.shadowed.len();
        let results = self.steps(b, steps).and_then(|()| self.r.values(b, results));
        self.shadowed.drain(outside..).rev().for_each(|(old, new)| self.r.bind(&[old], &[new]));
        results
    }

    /// Sends those of `values`, which have just been made here, that leave at once.
    fn send_early(&mut self, b: &mut Builder, values: &[Value]) -> Result<()> {
        let early = &self.schedule.early;
        for (&value, channels) in values.iter().filter_map(|value| early.get_key_value(value)) {
            channels.iter().try_for_each(|&channel| self.send(b, channel, Some(value)))?;
        }
        Ok(())
    }

    fn send(&mut self, b: &mut Builder, channel: usize, value: Option<Value>) -> Result<()> {
        b.set_origin(self.schedule.channels[channel].origin.clone());
        let sent = match value {
            Some(value) => self.r.value(b, value)?,
            None => b.constant(Tensor::zeros(DType::Bool, &[0])?),
        };
        b.emit(Prim::Host(Host::new(Sending { channel })), &[self.link, sent]).map(drop)
    }

    fn transfer(&mut self, b: &mut Builder, id: usize, value: Option<Value>) -> Result<()> {
        let channel = &self.schedule.channels[id];
        let early = value.and_then(|value| self.schedule.early.get(&value));
        if channel.from == self.device && !early.is_some_and(|early| early.contains(&id)) {
            self.send(b, id, value)?;
        } else if channel.to == self.device {
            b.set_origin(channel.origin.clone());
            let received = b.prim(
                Prim::Host(Host::new(Receiving { channel: id, ty: channel.ty.clone() })),
                &[self.link],
            )?;
            self.shadowed.extend(value.and_then(|old| Some((old, self.r.value(b, old).ok()?))));
            self.r.bind(value.as_slice(), &[received]);
        }
        Ok(())
    }

    fn control(
        &mut self,
        b: &mut Builder,
        inst: &'p Inst,
        regions: &[Vec<Step<'p>>],
    ) -> Result<()> {
        let kept: Vec<_> = (0..inst.results.len())
            .filter(|&i| self.schedule.home(inst.results[i]) == Some(self.device))
            .collect();
        let ours = |values: &[Value]| -> Values { kept.iter().map(|&i| values[i]).collect() };
        b.set_origin(inst.origin.clone());
        let results = match &inst.op {
            Op::While(repeat) => {
                let (inits, types) = (
                    self.r.values(b, &ours(&repeat.inits))?,
                    self.r.old_types(&ours(&inst.results)),
                );
                b.while_loop(&inits, Some(&types), |b, part, carries| {
                    let (region, steps) = if part == LoopPart::Cond {
                        (&repeat.cond, &regions[0])
                    } else {
                        (&repeat.body, &regions[1])
                    };
                    self.r.bind(&ours(&region.params), carries);
                    self.send_early(b, &ours(&region.params))?;
                    let results = if part == LoopPart::Cond {
                        region.results.clone()
                    } else {
                        ours(&region.results)
                    };
                    self.region(b, steps, &results)
                })?
            }
            Op::Case(case) => {
                let selector = self.r.value(b, case.selector)?;
                b.case(selector, regions.len(), kept.len(), |b, branch| {
                    self.region(b, &regions[branch], &ours(&case.branches[branch].results))
                })?
            }
            _ => unreachable!("only loops and branches are split"),
        };
        self.r.bind(&ours(&inst.results), &results);
        self.send_early(b, &ours(&inst.results))
    }
}
