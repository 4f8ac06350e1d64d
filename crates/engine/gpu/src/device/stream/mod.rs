//! Records the dispatches of one run, which the device executes in order, and waits for it.
//!
//! A *gate* lets the host go on without knowing a predicate. The dispatches behind it are indirect,
//! and the device switches them off if the predicate is false. Every wait finds out: either all the
//! gates were open, and are gone, or it fails and [`Stream::closed`] tells which was not.

mod rows;
mod transfer;

use std::ops::RangeInclusive;

use anabranch_ir::Env;
use anabranch_tensor::{DType, Result, element_count};
use smallvec::SmallVec;

use super::array::width;
use super::courier::Courier;
use super::heap::Block;
use super::shader::{self, Operand};
use super::submission::{Submission, Test};
use super::{Array, Counts, Gpu, Shader, Workspace};
use rows::{CopyRows, Deferred};

/// Later gates are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gate(u64);

/// Holds if a bool or int32 scalar, read as unsigned, is in a range.
pub type Condition<'a> = (&'a Array, RangeInclusive<u32>);

pub struct Stream<'a> {
    space: &'a mut Workspace,
    env: Env<'a>,
    submission: Submission,
    courier: Option<Courier>,
    /// Outermost first, each with its switch in this submission, if it has one yet.
    gates: Vec<(Gate, Option<usize>)>,
    deferred: Vec<Deferred>,
    gates_made: u64,
    codes_made: u32,
    /// The failure codes up to this one are known not to have been raised.
    pub codes_cleared: u32,
    /// The gate that the last wait found closed. It and all that came after are gone.
    pub closed: Option<Gate>,
    /// The failure code that the last wait found raised.
    pub failed: Option<u32>,
    /// Whether a wait failed, or recorded work was lost. No array can be trusted afterwards.
    pub is_broken: bool,
    /// Whether a wait was given up because the run was told to stop. The device is still at work.
    pub is_interrupted: bool,
    pub counts: Counts,
}

impl<'a> Stream<'a> {
    pub fn new(space: &'a mut Workspace, env: Env<'a>) -> Self {
        Self {
            space,
            env,
            submission: Submission::default(),
            courier: None,
            gates: vec![],
            deferred: vec![],
            gates_made: 0,
            codes_made: 0,
            codes_cleared: 0,
            closed: None,
            failed: None,
            is_broken: false,
            is_interrupted: false,
            counts: Counts::default(),
        }
    }

    pub fn gpu(&self) -> &Gpu {
        &self.space.gpu
    }

    pub fn bytes_in_use(&self) -> usize {
        self.space.heap.bytes_in_use()
    }

    /// An array whose elements are undefined.
    pub fn allocate(&mut self, dtype: DType, dims: &[usize]) -> Result<Array> {
        let block = self.block(element_count(dims)?.saturating_mul(width(dtype)))?;
        Ok(Array::new(dtype, dims, block))
    }

    fn block(&self, words: usize) -> Result<Block> {
        self.gpu().check_size(words)?;
        self.space.heap.allocate(words).ok_or_else(|| self.gpu().exhausted())
    }

    /// Records one dispatch. An empty grid does nothing.
    pub fn launch<S: Shader>(
        &mut self,
        shader: &S,
        operands: &[&Array],
        params: &[u32],
        grid: [u32; 3],
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let addresses = self.locate(operands, params.len())?;
        let kinds = operands.iter().zip(&addresses).map(|(it, at)| (it.dtype(), at.segment as u8));
        let arguments = addresses.iter().map(|at| at.word as u32).chain(params.iter().copied());
        let arguments: SmallVec<[_; 32]> = arguments.collect();
        self.dispatch(shader, &kinds.collect::<SmallVec<[_; 8]>>(), &arguments, grid)
    }

    fn dispatch<S: Shader>(
        &mut self,
        shader: &S,
        operands: &[Operand],
        arguments: &[u32],
        grid: [u32; 3],
    ) -> Result<()> {
        let pipeline = self.space.pipeline(shader, operands)?;
        let depth = self.gates.len().saturating_sub(1);
        let switch = (self.gates.last_mut())
            .map(|(_, switch)| *switch.get_or_insert_with(|| self.submission.switch(depth, None)));
        self.submission.dispatch(pipeline, shader::segments(operands), arguments, grid, switch);
        self.counts.dispatches += 1;
        self.counts.workgroups += grid.iter().map(|&it| u64::from(it)).product::<u64>();
        Ok(())
    }

    /// A number for the next dispatch to call `fail` with. The wait after that then fails.
    pub fn failure_code(&mut self) -> u32 {
        self.codes_made += 1;
        self.codes_made
    }

    pub fn last_failure_code(&self) -> u32 {
        self.codes_made
    }

    /// Puts what follows behind one more gate, which is open if `condition` holds.
    pub fn gate(&mut self, (selector, range): Condition) -> Result<Gate> {
        self.copy_deferred(|_| true)?;
        let mut at = self.locate(&[selector], 0)?[0];
        if at.segment != 0 {
            // A switch sees only the first segment.
            let (from, to) = ((DType::U32, at.segment as u8), self.submission.stage([0]));
            let table = self.submission.stage([at.word as u32, 0]).word as u32;
            let operands = [(DType::U32, 0), from, (DType::U32, 0)];
            self.dispatch(&CopyRows, &operands, &[table, 0, to.word as u32, 1], [1; 3])?;
            at = to;
        }
        let test = Test { at: at.word, low: *range.start(), high: *range.end() };
        let (gate, switch) =
            (Gate(self.gates_made), self.submission.switch(self.gates.len(), Some(test)));
        self.gates.push((gate, Some(switch)));
        self.gates_made += 1;
        Ok(gate)
    }

    /// Ends the reach of the innermost gate. Gives false if a wait has already found it open.
    pub fn leave(&mut self, gate: Gate) -> bool {
        self.gates.pop_if(|innermost| innermost.0 == gate).is_some()
    }

    pub fn is_gated(&self) -> bool {
        !self.gates.is_empty()
    }

    /// Waits if that is needed to know that what has been recorded does run, and does not fail.
    pub fn settle(&mut self) -> Result<()> {
        if self.is_gated() || self.codes_cleared < self.codes_made { self.wait() } else { Ok(()) }
    }

    /// From here on, waits run to their end even if the run has been told to stop.
    pub fn ignore_stop(&mut self) {
        self.env.stop = Env::default().stop;
    }

    /// Whether another run can use the workspace.
    pub fn is_clean(&self) -> bool {
        !self.is_broken && !self.is_interrupted
    }

    pub fn wait(&mut self) -> Result<()> {
        self.download(&[]).map(drop)
    }

    /// Hands what has been recorded to the device, without waiting for that.
    pub fn flush(&mut self) -> Result<()> {
        let (submission, Workspace { gpu, buffers, .. }) = (self.take()?, &*self.space);
        let submitted =
            if submission.is_empty() { Ok(()) } else { submission.submit(gpu, buffers) };
        self.is_broken |= submitted.is_err();
        submitted
    }

    /// Like [`flush`](Self::flush), but on another thread, since more is to be recorded.
    fn hand_over(&mut self) -> Result<()> {
        let Workspace { gpu, buffers, heap, .. } = &*self.space;
        if self.courier.is_none() {
            self.courier = Courier::start(gpu.clone());
        }
        let Some(courier) = self.courier.as_mut().filter(|_| buffers.covers(&heap.extents()))
        else {
            return self.flush();
        };
        self.gates.iter_mut().for_each(|gate| gate.1 = None);
        courier.send(self.submission.take(), buffers.clone());
        Ok(())
    }

    /// What has been recorded, once all before it has been submitted and its memory is there.
    fn take(&mut self) -> Result<Submission> {
        self.gates.iter_mut().for_each(|gate| gate.1 = None);
        let Workspace { gpu, buffers, heap, .. } = &mut *self.space;
        let ready = (self.courier.as_mut().map_or(Ok(()), Courier::drain))
            .and_then(|()| buffers.cover(gpu, &heap.extents()));
        self.is_broken |= ready.is_err();
        ready.map(|()| self.submission.take())
    }
}
