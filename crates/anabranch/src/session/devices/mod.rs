//! From the devices that a program's nodes ask for to those that the session has.

mod choice;
mod notices;

use std::fmt;

pub(super) use choice::Choice;
pub(super) use notices::Notices;

use anabranch_tensor::DeviceName;

use super::{Device, gpu};

/// The one job that a cluster has.
const JOB: &str = "worker";

/// Which of a cluster's processes a session is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Task {
    pub index: usize,
    pub count: usize,
}

/// A device that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    /// `None` without a cluster.
    pub task: Option<usize>,
    pub kind: Device,
    pub index: usize,
}

impl Place {
    /// The first processor of the same process.
    pub fn host(self) -> Self {
        Self { kind: Device::Cpu, index: 0, ..self }
    }

    /// The device that `name` means in a session with this default, or why there is none. Whether
    /// a task has a GPU is for that task to find out, since all must make the same partition.
    fn find(name: DeviceName, default: Self, cluster: Option<Task>) -> Result<Self, String> {
        let task = name.task.unwrap_or(0);
        let exists = match (name.job.as_deref(), cluster) {
            _ if name.replica.is_some_and(|replica| replica > 0) => false,
            (Some("localhost"), _) | (None, None) => task == 0,
            (Some(JOB) | None, Some(cluster)) => task < cluster.count,
            (Some(_), _) => false,
        };
        match cluster {
            _ if exists => {}
            Some(Task { count, .. }) => {
                return Err(format!("the cluster has only the job '{JOB}', of {count} task(s)"));
            }
            None => return Err("the session has no cluster".into()),
        }
        let kind = match name.kind.as_deref() {
            None => default.kind,
            Some("CPU") => Device::Cpu,
            Some("GPU") => Device::Gpu,
            Some(_) => return Err("only CPUs and GPUs are supported".into()),
        };
        let index = name.index.unwrap_or(0);
        if kind == Device::Gpu && cluster.is_none() {
            gpu::open(index).map_err(|error| error.message().to_owned())?;
        }
        Ok(Self { task: cluster.map(|_| task), kind, index })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind == Device::Gpu { "GPU" } else { "CPU" };
        let (job, kind) = (self.task.map(|_| JOB.into()), Some(kind.into()));
        DeviceName { job, replica: None, task: self.task, kind, index: Some(self.index) }.fmt(f)
    }
}
