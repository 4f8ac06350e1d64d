//! Records the dispatches of one run, which the device executes in order, and waits for it.
//!
//! A *gate* lets the host go on without knowing a predicate. The dispatches behind it are indirect,
//! and the device switches them off if the predicate is false. Every wait finds out: either all the
//! gates were open, and are gone, or it fails and [`Stream::closed`] tells which was not.

use std::any::{Any, TypeId};
use std::ops::{AddAssign, RangeInclusive, Sub};
use std::sync::Arc;

use anabranch_ir::Env;
use anabranch_tensor::{DType, Result, Tensor, bail, element_count, err};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::array::width;
use super::buffers::{ARGUMENTS, Buffers, FAILURE, OPEN_GATES, STATUS_WORDS};
use super::heap::{Address, Block, Heap};
use super::shader::{self, Operand};
use super::submission::{Submission, Test};
use super::{Array, Gpu, Shader, flat_grid};

/// A host array of at most this many words travels with each dispatch that uses it.
const INLINE_WORDS: usize = 64;
const STATUS: Address = Address { segment: 0, word: 0 };

/// The memory and pipelines that one run at a time uses.
pub struct Workspace {
    gpu: Arc<Gpu>,
    heap: Heap,
    buffers: Buffers,
    /// A `Pipelines<S>` for each type of shader.
    pipelines: FxHashMap<TypeId, Box<dyn Any + Send>>,
}

type Pipelines<S> = FxHashMap<S, Vec<(Vec<Operand>, wgpu::ComputePipeline)>>;

impl Workspace {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let (segments, words) = gpu.segments();
        let heap = Heap::new(segments, words, ARGUMENTS.end);
        Ok(Self { buffers: Buffers::new(&gpu)?, gpu, heap, pipelines: FxHashMap::default() })
    }

    fn pipeline<S: Shader>(&mut self, shader: &S, on: &[Operand]) -> Result<wgpu::ComputePipeline> {
        let all = self.pipelines.entry(TypeId::of::<S>());
        let all = all.or_insert_with(|| Box::new(Pipelines::<S>::default()));
        let all: &mut Pipelines<S> = all.downcast_mut().expect("filed under its type");
        if let Some((_, pipeline)) = all.get(shader).into_iter().flatten().find(|it| it.0 == on) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.gpu.pipeline(shader::module(shader, on), shader::segments(on))?;
        all.entry(shader.clone()).or_default().push((on.to_vec(), pipeline.clone()));
        Ok(pipeline)
    }
}

/// Copies in one direction between the host and the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, bytes: self.bytes + other.bytes };
    }
}

impl Sub for Traffic {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }
}

/// What a stream has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub dispatches: u64,
    pub workgroups: u64,
    pub waits: u64,
    pub uploads: Traffic,
    pub downloads: Traffic,
}

/// Later gates are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gate(u64);

/// Holds if a bool or int32 scalar, read as unsigned, is in a range.
pub type Condition<'a> = (&'a Array, RangeInclusive<u32>);

pub struct Stream<'a> {
    space: &'a mut Workspace,
    env: Env<'a>,
    submission: Submission,
    /// Outermost first, each with its switch in this submission, if it has one yet.
    gates: Vec<(Gate, Option<usize>)>,
    gates_made: u64,
    codes_made: u32,
    /// The failure codes up to this one are known not to have been raised.
    pub codes_cleared: u32,
    /// The gate that the last wait found closed. It and all that came after are gone.
    pub closed: Option<Gate>,
    /// The failure code that the last wait found raised.
    pub failed: Option<u32>,
    /// Whether a wait or a submission broke off, which leaves the workspace unusable.
    pub is_broken: bool,
    pub counts: Counts,
}

impl<'a> Stream<'a> {
    pub fn new(space: &'a mut Workspace, env: Env<'a>) -> Self {
        Self {
            space,
            env,
            submission: Submission::default(),
            gates: vec![],
            gates_made: 0,
            codes_made: 0,
            codes_cleared: 0,
            closed: None,
            failed: None,
            is_broken: false,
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
        let (gpu, most) = (self.gpu(), self.gpu().segments().1);
        self.space.heap.allocate(words).ok_or_else(|| match words > most {
            true => err!(
                ResourceExhausted,
                "a tensor of {} bytes is over the limit of {} on the GPU '{}'",
                words.saturating_mul(4),
                4 * most,
                gpu.name()
            ),
            false => gpu.exhausted(),
        })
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

    /// Where the next dispatch finds these arrays. It may add `spare` words of arguments.
    fn locate(&mut self, arrays: &[&Array], spare: usize) -> Result<SmallVec<[Address; 8]>> {
        let mut words = spare + arrays.len() + 8;
        for array in arrays.iter().filter(|array| array.address().is_none()) {
            let whole = array.data.host.get().map_or(0, |it| it.len() * width(it.dtype()));
            match whole <= INLINE_WORDS && words < Submission::ROOM / 2 {
                true => words += whole + 4,
                false => self.upload(array)?,
            }
        }
        if words > Submission::ROOM {
            bail!(ResourceExhausted, "a kernel has too many operands for the GPU");
        } else if !self.submission.has_room(words) {
            self.flush()?;
        }
        let stage = |array: &&Array| {
            array.address().unwrap_or_else(|| {
                let elements = array.known_bytes().unwrap_or_default();
                let word = |bytes: &[u8]| bytes.iter().rfold(0, |w, &b| w << 8 | u32::from(b));
                self.submission.stage(elements.chunks(array.dtype().size().min(4)).map(word))
            })
        };
        Ok(arrays.iter().map(stage).collect())
    }

    fn upload(&mut self, array: &Array) -> Result<()> {
        let Some(tensor) = array.data.host.get() else { return Ok(()) };
        let block = self.block(tensor.len() * width(tensor.dtype()))?;
        // What has been recorded may still use the block's memory.
        self.flush()?;
        let (Workspace { gpu, buffers, .. }, bytes) = (&*self.space, tensor.bytes()?);
        gpu.checked(|| match tensor.dtype() {
            DType::Bool => {
                let words: Vec<u32> = bytes.iter().map(|&it| it.into()).collect();
                buffers.write(gpu, block.address, bytemuck::cast_slice(&words));
            }
            _ => buffers.write(gpu, block.address, bytes),
        })?;
        self.counts.uploads += Traffic { count: 1, bytes: bytes.len() as u64 };
        array.data.block.get_or_init(|| block);
        Ok(())
    }

    /// Copies each of `rows`, which have one size, to its position in `target`.
    pub fn copy_rows(&mut self, target: &Array, rows: &[(usize, &Array)]) -> Result<()> {
        const ROWS_AT_ONCE: usize = 256;
        let words = rows.first().map_or(0, |(_, row)| row.words());
        for rows in rows.chunks(ROWS_AT_ONCE).filter(|_| words > 0) {
            let arrays: Vec<_> = rows.iter().map(|row| row.1).chain([target]).collect();
            let addresses = self.locate(&arrays, 64 * rows.len())?;
            let mut moves: Vec<_> =
                addresses.iter().zip(rows).map(|(at, row)| (*at, row.0)).collect();
            moves.sort_unstable();
            let to = addresses[rows.len()];
            for moves in moves.chunk_by(|a, b| a.0.segment == b.0.segment) {
                let table = moves.iter().flat_map(|&(at, row)| [at.word as u32, row as u32]);
                let table = self.submission.stage(table);
                let operands = [0, moves[0].0.segment, to.segment].map(|it| (DType::U32, it as u8));
                let arguments = [table.word, 0, to.word, words].map(|it| it as u32);
                let [x, y, _] = flat_grid(words.div_ceil(256));
                self.dispatch(&CopyRows, &operands, &arguments, [x, y, moves.len() as u32])?;
            }
        }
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

    pub fn wait(&mut self) -> Result<()> {
        self.download(&[]).map(drop)
    }

    pub fn read(&mut self, array: &Array) -> Result<Tensor> {
        Ok(self.read_all(&[array])?.swap_remove(0))
    }

    /// The elements of these arrays, with one wait if the host lacks any.
    pub fn read_all(&mut self, arrays: &[&Array]) -> Result<Vec<Tensor>> {
        let is_remote = |array: &&Array| !array.is_known() && !array.is_empty();
        let remote: Vec<_> = arrays.iter().copied().filter(is_remote).collect();
        let mut fetched =
            if remote.is_empty() { vec![] } else { self.download(&remote)? }.into_iter();
        let read =
            |array: &&Array| match if is_remote(array) { fetched.next() } else { array.known() } {
                Some(tensor) => Ok(tensor),
                None => Tensor::zeros(array.dtype(), array.dims()),
            };
        let tensors: Vec<_> = arrays.iter().map(read).collect::<Result<_>>()?;
        for (array, tensor) in arrays.iter().zip(&tensors) {
            // A large one stays free to be updated in place.
            if array.is_whole() && array.words() <= INLINE_WORDS {
                array.data.host.get_or_init(|| tensor.clone());
            }
        }
        Ok(tensors)
    }

    fn download(&mut self, arrays: &[&Array]) -> Result<Vec<Tensor>> {
        let spans = arrays.iter().filter_map(|array| Some((array.address()?, array.words())));
        let spans: Vec<_> = [(STATUS, STATUS_WORDS)].into_iter().chain(spans).collect();
        let (encoder, gates) = (self.encode()?, self.gates.len());
        let (mut status, mut tensors) = (None::<[usize; 2]>, vec![]);
        let Workspace { gpu, buffers, .. } = &mut *self.space;
        let read = buffers.read(gpu, encoder, &spans, &self.env, |words| {
            match status {
                None => status = Some([FAILURE, OPEN_GATES].map(|at| words[at] as usize)),
                Some([0, open]) if open >= gates => {
                    tensors.push(decode(arrays[tensors.len()], words)?)
                }
                Some(_) => {}
            }
            Ok(())
        });
        self.is_broken |= read.is_err();
        read?;
        self.counts.waits += 1;
        for tensor in &tensors {
            self.counts.downloads += Traffic { count: 1, bytes: tensor.bytes()?.len() as u64 };
        }
        let [failure, open] = status.unwrap_or_default();
        let closed = std::mem::take(&mut self.gates).get(open).map(|gate| gate.0);
        if failure != 0 {
            buffers.write(gpu, STATUS.plus(FAILURE), &[0; 4]);
            (self.failed, self.codes_cleared) = (Some(failure as u32), self.codes_made);
            bail!(Internal, "a check failed on the GPU");
        }
        self.codes_cleared = self.codes_made;
        if closed.is_some() {
            self.closed = closed;
            bail!(Internal, "the GPU did not go the way that was recorded");
        }
        Ok(tensors)
    }

    /// Hands what has been recorded to the device, without waiting.
    pub fn flush(&mut self) -> Result<()> {
        if self.submission.is_empty() {
            return self.space.buffers.cover(&self.space.gpu, &self.space.heap.extents());
        }
        let (encoder, gpu) = (self.encode()?, &self.space.gpu);
        let submitted = gpu.checked(|| drop(gpu.queue.submit([encoder.finish()])));
        self.is_broken |= submitted.is_err();
        submitted
    }

    fn encode(&mut self) -> Result<wgpu::CommandEncoder> {
        self.gates.iter_mut().for_each(|gate| gate.1 = None);
        let Workspace { gpu, buffers, heap, .. } = &mut *self.space;
        let encoder = (buffers.cover(gpu, &heap.extents()))
            .and_then(|()| gpu.checked(|| self.submission.encode(gpu, buffers))?);
        self.is_broken |= encoder.is_err();
        encoder
    }
}

fn decode(like: &Array, words: &[u32]) -> Result<Tensor> {
    match like.dtype() {
        DType::Bool => Tensor::new(like.dims(), words.iter().map(|&word| word != 0).collect()),
        dtype => Tensor::from_bytes(dtype, like.dims(), bytemuck::cast_slice(words)),
    }
}

/// Takes a table of source addresses and target rows, the sources' segment, and the target.
#[derive(Clone, PartialEq, Eq, Hash)]
struct CopyRows;

impl Shader for CopyRows {
    fn source(&self) -> String {
        "@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let i = flat_group(group) * 256u + lane;
    if i < param(0u) {
        store2(load0(2u * group.z + 1u) * param(0u) + i, load1(load0(2u * group.z) + i));
    }
}
"
        .into()
    }
}
