//! Gets operands to the device, and results and the state of gates and checks back from it.

use anabranch_tensor::{Code, Error, Result, Tensor, bail};
use smallvec::SmallVec;

use super::Stream;
use crate::device::array::{decode, encode, width};
use crate::device::buffers::{Direction, FAILURE, OPEN_GATES, STATUS_WORDS};
use crate::device::heap::Address;
use crate::device::submission::Submission;
use crate::device::{Array, DeviceArray, Traffic, Workspace};

/// A host array of at most this many words travels with each dispatch that uses it.
const INLINE_WORDS: usize = 64;
const STATUS: Address = Address { segment: 0, word: 0 };

impl Stream<'_> {
    /// Where the next dispatch finds these arrays. It may add `spare` words of arguments.
    pub(super) fn locate(
        &mut self,
        arrays: &[&Array],
        spare: usize,
    ) -> Result<SmallVec<[Address; 8]>> {
        self.copy_deferred(|target| arrays.iter().any(|it| it.overlaps(target)))?;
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
            self.hand_over()?;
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
        let (Workspace { gpu, buffers, .. }, words) = (&*self.space, encode(tensor)?);
        gpu.checked(|| buffers.write(gpu, block.address, &words))?;
        self.counts.uploads += Traffic { count: 1, bytes: tensor.bytes()?.len() as u64 };
        array.data.block.get_or_init(|| block);
        Ok(())
    }

    /// Copies of these arrays in the heap, where the run may write over them.
    pub fn take_in(&mut self, lasting: &[&DeviceArray]) -> Result<Vec<Array>> {
        let room = |it: &&DeviceArray| match it.dims().contains(&0) {
            true => Tensor::zeros(it.dtype(), it.dims()).map(Array::from),
            false => self.allocate(it.dtype(), it.dims()),
        };
        let arrays: Vec<_> = lasting.iter().map(room).collect::<Result<_>>()?;
        self.exchange(Direction::In, arrays.iter().zip(lasting.iter().copied()))?;
        Ok(arrays)
    }

    /// Copies of these arrays that outlast the run. They can be trusted after the next wait.
    pub fn give_out(&mut self, arrays: &[&Array]) -> Result<Vec<DeviceArray>> {
        self.copy_deferred(|target| arrays.iter().any(|it| it.overlaps(target)))?;
        let room = |array: &&Array| match array.known().filter(|_| array.address().is_none()) {
            Some(tensor) => {
                self.counts.uploads += Traffic { count: 1, bytes: tensor.bytes()?.len() as u64 };
                DeviceArray::upload(&self.space.gpu, &tensor)
            }
            None => DeviceArray::allocate(&self.space.gpu, array.dtype(), array.dims()),
        };
        let lasting: Vec<_> = arrays.iter().map(room).collect::<Result<_>>()?;
        self.exchange(Direction::Out, arrays.iter().copied().zip(&lasting))?;
        Ok(lasting)
    }

    fn exchange<'p>(
        &mut self,
        direction: Direction,
        pairs: impl Iterator<Item = (&'p Array, &'p DeviceArray)>,
    ) -> Result<()> {
        self.flush()?;
        let pairs = pairs.filter(|pair| !pair.0.is_empty());
        let copies = pairs.filter_map(|(array, lasting)| Some((array.address()?, &lasting.buffer)));
        self.space.buffers.exchange(&self.space.gpu, direction, copies)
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

    pub(super) fn download(&mut self, arrays: &[&Array]) -> Result<Vec<Tensor>> {
        self.copy_deferred(|target| arrays.iter().any(|it| it.overlaps(target)))?;
        let spans = arrays.iter().filter_map(|array| Some((array.address()?, array.words())));
        let spans: Vec<_> = [(STATUS, STATUS_WORDS)].into_iter().chain(spans).collect();
        let (submission, gates) = (self.take()?, self.gates.len());
        let (mut status, mut tensors) = (None::<[usize; 2]>, vec![]);
        let Workspace { gpu, buffers, .. } = &mut *self.space;
        let read = buffers.read(gpu, submission, &spans, &self.env, |words| {
            match status {
                None => status = Some([FAILURE, OPEN_GATES].map(|at| words[at] as usize)),
                Some([0, open]) if open >= gates => {
                    let array = arrays[tensors.len()];
                    tensors.push(decode(array.dtype(), array.dims(), words)?);
                }
                Some(_) => {}
            }
            Ok(())
        });
        match read.as_ref().map_err(Error::code) {
            Err(Code::Cancelled) => self.is_interrupted = true,
            other => self.is_broken |= other.is_err(),
        }
        read?;
        self.counts.waits += 1;
        self.submission.start_small();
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
}
