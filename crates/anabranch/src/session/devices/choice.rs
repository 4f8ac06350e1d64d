//! The device of each instruction of one program.

use anabranch_ir::{FunctionId, Inst, Op, Origin, Prim, Program, Reason};
use anabranch_tensor::{DeviceName, Result, bail, ensure, err};
use anabranch_transform::partition::{DeviceId, Placer};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Place;
use crate::session::{Device, Engine, SessionOptions};

/// Each device takes a thread, and a pass over the whole program.
const MAX_DEVICES: usize = 1024;

pub(crate) struct Choice<'a> {
    program: &'a Program,
    options: &'a SessionOptions,
    /// The devices that have work, by their ids. There is at least one.
    pub places: Vec<Place>,
    by_name: FxHashMap<&'a str, DeviceId>,
    /// Where each function runs if its call names no device.
    usual: FxHashMap<FunctionId, DeviceId>,
    holders: Vec<Option<DeviceId>>,
    /// The nodes whose device is not there, and why.
    pub missing: Vec<(Origin, String)>,
}

impl<'a> Choice<'a> {
    /// `variables` has the node that declares each of the program's last arguments, if that is
    /// a variable. This warns of whatever cannot be honoured, or refuses it.
    pub fn of(
        program: &'a Program,
        variables: &'a [Option<Origin>],
        options: &'a SessionOptions,
    ) -> Result<Self> {
        let (places, by_name, usual, holders, missing) = Default::default();
        let mut choice = Self { program, options, places, by_name, usual, holders, missing };
        let mut calls = vec![];
        for inst in program.main().body.walk() {
            match &inst.op {
                Op::Call(callee, _) => calls.push((*callee, choice.of_call(inst, *callee)?)),
                _ => _ = choice.resolve(&inst.origin)?,
            }
        }
        choice.holders = vec![None; program.main().body.params.len() - variables.len()];
        for variable in variables {
            // Within one process, a variable that names no device is wherever it is used.
            let held =
                variable.as_ref().filter(|it| it.device().is_some() || options.task.is_some());
            let holder = held.map(|origin| choice.resolve(origin)).transpose()?;
            choice.holders.push(holder);
        }
        if choice.places.is_empty() {
            choice.places.push(choice.default().host());
        }
        let strays = choice.strays(calls)?;
        options.notices.tell(&choice.missing, "the CPU")?;
        options.notices.tell(&strays, "their caller's device")?;
        if options.task.is_some() {
            refuse_fallbacks(program)?;
        }
        Ok(choice)
    }

    fn default(&self) -> Place {
        Place { task: self.options.task.map(|_| 0), kind: self.options.device, index: 0 }
    }

    fn name_of<'o>(&self, origin: &'o Origin) -> &'o str {
        origin.device().filter(|_| !self.options.ignore_devices).unwrap_or_default()
    }

    fn resolve(&mut self, origin: &'a Origin) -> Result<DeviceId> {
        let text = self.name_of(origin);
        if let Some(&known) = self.by_name.get(text) {
            return Ok(known);
        }
        let mut name: DeviceName = text.parse().map_err(|e| origin.blame(e))?;
        if self.options.engine == Engine::Interpreter {
            (name.kind, name.index) = (None, None);
        }
        let default = self.default();
        let place = Place::find(name, default, self.options.task).unwrap_or_else(|why| {
            let is_default = text.is_empty() && default.kind == Device::Gpu;
            let wanted = if is_default { &default.to_string() } else { text };
            self.missing.push((origin.clone(), format!("there is no device '{wanted}', as {why}")));
            default.host()
        });
        let known = self.places.iter().position(|&other| other == place);
        let id = known.unwrap_or(self.places.len());
        ensure!(id < MAX_DEVICES, ResourceExhausted, "a run names over {MAX_DEVICES} devices");
        self.places.extend(known.is_none().then_some(place));
        self.by_name.insert(text, id);
        Ok(id)
    }

    /// A call that names no device goes to the one that most of its function asks for.
    fn of_call(&mut self, call: &'a Inst, callee: FunctionId) -> Result<DeviceId> {
        if !self.name_of(&call.origin).is_empty() {
            return self.resolve(&call.origin);
        }
        if !self.usual.contains_key(&callee) {
            let mut votes = vec![];
            for inst in self.program.function(callee).body.walk() {
                let id = self.resolve(&inst.origin)?;
                votes.resize(votes.len().max(id + 1), 0usize);
                votes[id] += 1;
            }
            let most = (0..votes.len()).max_by_key(|&id| votes[id]);
            let id = most.map_or_else(|| self.resolve(&call.origin), Ok)?;
            self.usual.insert(callee, id);
        }
        Ok(self.usual[&callee])
    }

    /// A function that is still a call runs whole on one device. Gives its nodes that ask for
    /// another, and refuses those that would then meet the wrong task's state.
    fn strays(&mut self, mut calls: Vec<(FunctionId, DeviceId)>) -> Result<Vec<(Origin, String)>> {
        let (mut seen, mut strays, program) = (FxHashSet::default(), vec![], self.program);
        while let Some((id, device)) = calls.pop() {
            let function = program.function(id);
            let is_new = seen.insert((id, device));
            for inst in function.body.walk().take_while(|_| is_new) {
                if let Op::Call(callee, _) = inst.op {
                    calls.push((callee, device));
                }
                if self.name_of(&inst.origin).is_empty() {
                    continue;
                }
                let wanted = self.resolve(&inst.origin)?;
                if wanted == device {
                    continue;
                }
                let cause = format!(
                    "function '{}' is recursive or called in many places, so cannot span devices",
                    function.name
                );
                let is_remote = self.places[wanted].task != self.places[device].task;
                if is_remote && matches!(inst.op, Op::Prim(Prim::Host(_), _)) {
                    return Err(inst.origin.blame(err!(Unimplemented, "{cause}")));
                }
                strays.push((inst.origin.clone(), cause));
            }
        }
        Ok(strays)
    }
}

/// The dataflow executor finds its variables as it runs, and would take its own task's copies.
fn refuse_fallbacks(program: &Program) -> Result<()> {
    for inst in program.walk() {
        if let Op::Prim(Prim::Host(host), _) = &inst.op
            && let Some(Reason::DataflowExecutor { why }) = host.miss()
        {
            bail!(Unimplemented, "a cluster cannot run a part with no structured form: {why}");
        }
    }
    Ok(())
}

impl Placer for Choice<'_> {
    fn device(&mut self, inst: &Inst) -> DeviceId {
        match (&inst.op, self.name_of(&inst.origin)) {
            (Op::Call(callee, _), "") => self.usual[callee],
            (_, name) => self.by_name[name],
        }
    }

    fn holder(&mut self, argument: usize) -> Option<DeviceId> {
        self.holders[argument]
    }
}
