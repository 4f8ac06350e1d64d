//! A program that is ready for a GPU, and calls of it.

use std::sync::{Arc, Mutex, OnceLock};

use anabranch_interp::schedule::Schedule;
use anabranch_ir::{Datum, Env, FunctionId, Origin, Program, Type};
use anabranch_plan::fuse;
use anabranch_tensor::{Result, ensure};

use crate::activity::Activity;
use crate::device::{DeviceArray, Gpu, Stream, Workspace, lock};
use crate::kernels;
use crate::run::{Machine, Resident};
use crate::sites::Sites;

pub struct Executable {
    pub(crate) program: Program,
    pub(crate) sites: Sites,
    schedules: Vec<OnceLock<Schedule>>,
    gpu: Arc<Gpu>,
    /// One for each call that has run at the same time as another.
    idle: Mutex<Vec<(Workspace, Resident)>>,
    activity: Mutex<Activity>,
}

impl Executable {
    /// Takes a program whose derivatives have been expanded. Shaders are compiled when first reached.
    pub fn compile(program: &Program, gpu: Arc<Gpu>) -> Result<Self> {
        let lowered = crate::lower::lower(program, gpu.features)?;
        let program = lowered.as_ref().unwrap_or(program);
        let program = fuse(program, anabranch_interp::builder(), kernels::target(gpu.features))?;
        anabranch_ir::stage("fused", &program)?;
        let mut sites = Sites::of(&program, gpu.features);
        let activity = Activity { sites: std::mem::take(&mut sites.blanks), ..Activity::default() };
        Ok(Self {
            schedules: program.functions().map(|_| OnceLock::new()).collect(),
            program,
            sites,
            gpu,
            idle: Mutex::default(),
            activity: activity.into(),
        })
    }

    /// The instructions that have no kernel and so run on the CPU, each with the reason. Shapes,
    /// counters and the messages of errors do not count.
    pub fn on_host(&self) -> &[(Origin, String)] {
        &self.sites.on_host
    }

    pub fn activity(&self) -> Activity {
        lock(&self.activity).clone()
    }

    /// An argument may be a [`DeviceArray`] of this GPU. The results are then such arrays too.
    pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        let params = &self.program.main().body.params;
        ensure!(
            args.len() == params.len(),
            "expected {} arguments, got {}",
            params.len(),
            args.len()
        );
        for (i, (arg, ty)) in
            args.iter().zip(params.iter().map(|&it| self.program.ty(it))).enumerate()
        {
            let fits = DeviceArray::of(arg).map_or(arg.fits(ty), |array| {
                array.gpu() == self.gpu.index
                    && matches!(ty, Type::Tensor(dtype, shape) if *dtype == array.dtype() && shape.admits(array.dims()))
            });
            ensure!(fits, "argument {i} must be {ty}, not {}", arg.ty());
        }
        Gpu::check_process()?;
        let idle = lock(&self.idle).pop();
        let (mut workspace, mut resident) = match idle {
            Some(idle) => idle,
            None => (Workspace::new(self.gpu.clone())?, Resident::default()),
        };
        let mut machine = Machine::new(self, Stream::new(&mut workspace, *env), &mut resident);
        let results = machine.run(args, *env);
        let (counts, is_clean) = (machine.stream.counts, machine.stream.is_clean());
        let mut activity = lock(&self.activity);
        machine.tallies.iter().for_each(|(&site, tally)| activity.sites[site].add(tally));
        activity.waits += counts.waits;
        activity.dispatches += counts.dispatches;
        drop((activity, machine));
        lock(&self.idle).extend(is_clean.then_some((workspace, resident)));
        results
    }

    pub(crate) fn schedule(&self, id: FunctionId) -> &Schedule {
        let body = &self.program.function(id).body;
        self.schedules[id.index()].get_or_init(|| Schedule::new(&self.program, body))
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // A forked child shares the driver's handles, and would free its parent's memory.
        if Gpu::check_process().is_err() {
            std::mem::forget(std::mem::take(&mut self.idle));
        }
    }
}
