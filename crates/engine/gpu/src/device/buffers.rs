//! The buffers behind a heap, and the copies between them and the host.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anabranch_ir::Env;
use anabranch_tensor::Result;
use wgpu::BufferUsages as Usage;

use super::Gpu;
use super::heap::Address;
use super::submission::Submission;

// The first words of the first segment are not the heap's.
/// The code of the first check that failed, or zero.
pub(super) const FAILURE: usize = 0;
/// How many of the gates are open, from the outermost on.
pub(super) const OPEN_GATES: usize = 1;
pub(super) const STATUS_WORDS: usize = 4;
/// Room for the small operands and the long parameter lists of one submission.
pub(super) const ARGUMENTS: std::ops::Range<usize> = 32..1 << 16;
/// Room for the grids of one submission's indirect dispatches.
pub(super) const GRID_WORDS: usize = 1 << 12;

/// How often a wait looks at whether the run should stop.
const POLL: Duration = Duration::from_millis(20);
/// How long a wait for a card spins first. Waking from sleep takes longer than most waits.
const SPIN: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(super) struct Buffers {
    segments: Vec<wgpu::Buffer>,
    /// For the first segment, the first two, and so on.
    pub groups: Vec<wgpu::BindGroup>,
    pub grids: wgpu::Buffer,
    /// The first segment and the grids.
    pub switch_group: Option<wgpu::BindGroup>,
    /// A read takes it, and gives it back unless it breaks off while the buffer is being mapped.
    readback: Option<wgpu::Buffer>,
}

/// Into the heap, or out of it.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    In,
    Out,
}

fn create(gpu: &Gpu, words: usize, usage: Usage) -> Result<wgpu::Buffer> {
    let size = 4 * words as u64;
    let buffer = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
    gpu.checked(|| gpu.device.create_buffer(&buffer))
}

fn bind(gpu: &Gpu, buffers: &[wgpu::Buffer]) -> wgpu::BindGroup {
    let entries: Vec<_> = (buffers.iter().zip(0..))
        .map(|(it, binding)| wgpu::BindGroupEntry { binding, resource: it.as_entire_binding() })
        .collect();
    let layout = &gpu.layout(buffers.len()).group;
    gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout,
        entries: &entries,
    })
}

fn bytes(words: usize) -> u64 {
    4 * words as u64
}

impl Buffers {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            segments: vec![],
            groups: vec![],
            grids: create(gpu, GRID_WORDS, Usage::STORAGE | Usage::INDIRECT)?,
            switch_group: None,
            readback: None,
        })
    }

    /// A buffer that no shader sees.
    pub fn for_copies(gpu: &Gpu, words: usize) -> Result<wgpu::Buffer> {
        create(gpu, words, Usage::COPY_SRC | Usage::COPY_DST)
    }

    /// For reading `buffer`, which is then the first segment.
    pub fn over(gpu: &Gpu, buffer: &wgpu::Buffer) -> Result<Self> {
        Ok(Self { segments: vec![buffer.clone()], ..Self::new(gpu)? })
    }

    /// Copies the whole of each buffer to or from its address, after all that has been submitted.
    pub fn exchange<'b>(
        &self,
        gpu: &Gpu,
        direction: Direction,
        copies: impl Iterator<Item = (Address, &'b wgpu::Buffer)>,
    ) -> Result<()> {
        gpu.checked(|| {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            for (at, other) in copies {
                let (own, at, size) = (&self.segments[at.segment], bytes(at.word), other.size());
                match direction {
                    Direction::In => encoder.copy_buffer_to_buffer(other, 0, own, at, size),
                    Direction::Out => encoder.copy_buffer_to_buffer(own, at, other, 0, size),
                }
            }
            gpu.queue.submit([encoder.finish()]);
        })
    }

    pub fn covers(&self, extents: &[usize]) -> bool {
        let mut segments = self.segments.iter();
        extents.iter().all(|&extent| segments.next().is_some_and(|it| it.size() >= bytes(extent)))
    }

    /// Grows each segment to at least its extent, keeping what it holds.
    pub fn cover(&mut self, gpu: &Gpu, extents: &[usize]) -> Result<()> {
        for (i, &extent) in extents.iter().enumerate() {
            let old = self.segments.get(i);
            if old.is_some_and(|old| old.size() >= bytes(extent)) {
                continue;
            }
            let words = (extent + extent / 2).next_multiple_of(1 << 18).min(gpu.segments().1);
            let new = create(gpu, words, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)?;
            if let Some(old) = old {
                let mut encoder = gpu.device.create_command_encoder(&Default::default());
                encoder.copy_buffer_to_buffer(old, 0, &new, 0, old.size());
                gpu.checked(|| gpu.queue.submit([encoder.finish()]))?;
            }
            self.segments.splice(i..self.segments.len().min(i + 1), [new]);
            let count = self.segments.len();
            self.groups = (1..=count).map(|n| bind(gpu, &self.segments[..n])).collect();
            self.switch_group = Some(bind(gpu, &[self.segments[0].clone(), self.grids.clone()]));
        }
        Ok(())
    }

    /// Takes effect after all that has been submitted, and before anything else.
    pub fn write(&self, gpu: &Gpu, at: Address, data: &[u8]) {
        gpu.queue.write_buffer(&self.segments[at.segment], bytes(at.word), data);
    }

    /// Submits `submission`, waits for it, and calls `take` with the words of each span in turn.
    pub fn read(
        &mut self,
        gpu: &Gpu,
        submission: Submission,
        spans: &[(Address, usize)],
        env: &Env,
        mut take: impl FnMut(&[u32]) -> Result<()>,
    ) -> Result<()> {
        let total: usize = spans.iter().map(|span| span.1).sum();
        let readback = match self.readback.take().filter(|it| it.size() >= bytes(total)) {
            Some(readback) => readback,
            None => create(gpu, total.max(1 << 10), Usage::MAP_READ | Usage::COPY_DST)?,
        };
        let (mut encoder, mut next) = (gpu.checked(|| submission.encode(gpu, self))??, 0);
        for &(at, words) in spans {
            let (from, to) = (&self.segments[at.segment], &readback);
            encoder.copy_buffer_to_buffer(from, bytes(at.word), to, bytes(next), bytes(words));
            next += words;
        }
        let (mapped, is_mapped) = channel();
        let submitted = gpu.checked(|| {
            let submitted = gpu.queue.submit([encoder.finish()]);
            let done = move |outcome| drop(mapped.send(outcome));
            readback.map_async(wgpu::MapMode::Read, ..bytes(total), done);
            submitted
        })?;
        let start = Instant::now();
        loop {
            let spins = !gpu.features.software && start.elapsed() < SPIN;
            let timeout = Some(if spins { Duration::ZERO } else { POLL });
            let wait = wgpu::PollType::Wait { submission_index: submitted.clone(), timeout };
            match gpu.checked(|| gpu.device.poll(wait))? {
                Ok(_) => break,
                Err(wgpu::PollError::Timeout) => env.check_stop()?,
                Err(cause) => return Err(gpu.failed(cause)),
            }
        }
        // Another thread's poll may be the one that calls back.
        is_mapped.recv().map_err(|it| gpu.failed(it))?.map_err(|it| gpu.failed(it))?;
        let view = readback.get_mapped_range(..bytes(total)).map_err(|it| gpu.failed(it))?;
        let mut rest: &[u32] = bytemuck::cast_slice(&view);
        let taken = spans.iter().try_for_each(|&(_, words)| {
            let span;
            (span, rest) = rest.split_at(words);
            take(span)
        });
        drop(view);
        readback.unmap();
        self.readback = Some(readback);
        taken
    }
}
