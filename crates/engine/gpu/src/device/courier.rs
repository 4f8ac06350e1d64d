//! A thread that encodes and submits, while the run's own thread records what comes next.
//!
//! The two take about as long, and a loop of small kernels is bound by their sum.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};

use anabranch_tensor::{Result, err};

use super::Gpu;
use super::buffers::Buffers;
use super::submission::Submission;

/// The recording thread waits once this many submissions have not been started on.
const BACKLOG: usize = 4;

pub(super) struct Courier {
    parcels: Option<SyncSender<(Submission, Buffers)>>,
    receipts: Receiver<Result<()>>,
    outstanding: usize,
    thread: Option<JoinHandle<()>>,
}

impl Courier {
    pub fn start(gpu: Arc<Gpu>) -> Option<Self> {
        let (parcels, arrivals) = sync_channel::<(Submission, Buffers)>(BACKLOG);
        let (sign, receipts) = channel();
        let work = move || {
            for (submission, buffers) in arrivals {
                let _ = sign.send(submission.submit(&gpu, &buffers));
            }
        };
        let thread = thread::Builder::new().name("anabranch-gpu".into()).spawn(work).ok()?;
        Some(Self { parcels: Some(parcels), receipts, outstanding: 0, thread: Some(thread) })
    }

    /// Whatever goes wrong shows in [`drain`](Self::drain).
    pub fn send(&mut self, submission: Submission, buffers: Buffers) {
        self.outstanding += 1;
        if let Some(parcels) = &self.parcels {
            let _ = parcels.send((submission, buffers));
        }
    }

    /// Returns once all that was sent has been submitted.
    pub fn drain(&mut self) -> Result<()> {
        let lost = |_| Err(err!(Internal, "the thread that submits to the GPU has ended"));
        let receipts = (0..std::mem::take(&mut self.outstanding))
            .map(|_| self.receipts.recv().unwrap_or_else(lost));
        receipts.collect::<Vec<_>>().into_iter().collect()
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.parcels = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
