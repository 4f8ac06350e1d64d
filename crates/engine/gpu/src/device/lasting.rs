//! Arrays that stay on a GPU between runs.
//!
//! Each has a buffer of its own, which any program can use and which is freed with it. A run copies
//! it to and from its heap, within the card.

use std::sync::Arc;

use anabranch_ir::{Datum, Env, Remote, Type};
use anabranch_tensor::{DType, Dims, Result, Tensor, element_count, ensure};

use super::Gpu;
use super::array::{decode, encode, width};
use super::buffers::Buffers;
use super::heap::Address;
use super::submission::Submission;

const START: Address = Address { segment: 0, word: 0 };

pub struct DeviceArray {
    gpu: Arc<Gpu>,
    dtype: DType,
    dims: Dims,
    pub(super) buffer: wgpu::Buffer,
}

impl DeviceArray {
    /// One whose elements are undefined.
    pub(super) fn allocate(gpu: &Arc<Gpu>, dtype: DType, dims: &[usize]) -> Result<Self> {
        Gpu::check_process()?;
        ensure!(gpu.features.holds(dtype), Unimplemented, "the GPU has no {dtype}");
        let words = element_count(dims)?.saturating_mul(width(dtype));
        gpu.check_size(words)?;
        let buffer = Buffers::for_copies(gpu, words)?;
        Ok(Self { gpu: gpu.clone(), dtype, dims: dims.into(), buffer })
    }

    pub fn upload(gpu: &Arc<Gpu>, tensor: &Tensor) -> Result<Self> {
        let array = Self::allocate(gpu, tensor.dtype(), tensor.dims())?;
        let words = encode(tensor)?;
        // The wait frees the driver's copy, of which there would otherwise be one for each upload.
        let waited = gpu.checked(|| {
            gpu.queue.write_buffer(&array.buffer, 0, &words);
            gpu.queue.submit([]);
            gpu.device.poll(wgpu::PollType::wait_indefinitely())
        });
        waited?.map_err(|cause| gpu.failed(cause))?;
        Ok(array)
    }

    pub fn download(&self) -> Result<Tensor> {
        Gpu::check_process()?;
        let (mut tensor, spans) = (None, [(START, self.buffer.size() as usize / 4)]);
        if spans[0].1 > 0 {
            let mut buffers = Buffers::over(&self.gpu, &self.buffer)?;
            buffers.read(&self.gpu, Submission::default(), &spans, &Env::default(), |words| {
                decode(self.dtype, &self.dims, words).map(|it| tensor = Some(it))
            })?;
        }
        tensor.map_or_else(|| Tensor::zeros(self.dtype, &self.dims), Ok)
    }

    /// The array that `datum` is, if it is one.
    pub fn of(datum: &Datum) -> Option<&Self> {
        if let Datum::Opaque(value) = datum { value.downcast_ref() } else { None }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of the GPU that has it.
    pub fn gpu(&self) -> usize {
        self.gpu.index
    }
}

impl Remote for DeviceArray {
    fn ty(&self) -> Type {
        Type::fixed(self.dtype, &self.dims)
    }

    fn fetch(&self) -> Result<Tensor> {
        self.download()
    }
}

impl std::fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on GPU {}", self.ty(), self.gpu())
    }
}

impl From<DeviceArray> for Datum {
    fn from(array: DeviceArray) -> Self {
        Self::Opaque(Arc::new(array))
    }
}

impl Drop for DeviceArray {
    fn drop(&mut self) {
        // A forked child shares the driver's handles, and would free its parent's memory.
        if Gpu::check_process().is_err() {
            std::mem::forget(self.buffer.clone());
        }
    }
}
