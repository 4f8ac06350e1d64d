//! Items whose elements are on a GPU. Only a [`Compiled`](super::Compiled) takes and gives them.

use anabranch_ir::Type;
use anabranch_tensor::{DeviceName, Result, ensure};

use super::item::Item;
use crate::session::gpu::{self, DeviceArray};

impl Item {
    /// The same elements on the device of this name, which is one of this process.
    pub fn put(&self, device: &str) -> Result<Self> {
        let name: DeviceName = device.parse()?;
        let (kind, index) = (name.kind.as_deref(), name.index.unwrap_or(0));
        ensure!(
            matches!(kind, Some("CPU" | "GPU")) && name.task.is_none_or(|task| task == 0),
            "an array can be put on a CPU or a GPU of this process, which '{device}' is not"
        );
        let wanted = (kind == Some("GPU")).then_some(index);
        if wanted == self.gpu() {
            return Ok(self.clone());
        }
        let tensor = match self.on_gpu() {
            Some(array) => array.download()?,
            None => self.untraced_tensor()?.clone(),
        };
        let Some(index) = wanted else { return Ok(tensor.into()) };
        Ok(Self::known(DeviceArray::upload(&gpu::open(index)?, &tensor)?.into(), &Type::Any))
    }

    /// The number of the GPU that has its elements, if one does.
    pub fn gpu(&self) -> Option<usize> {
        self.on_gpu().map(DeviceArray::gpu)
    }

    fn on_gpu(&self) -> Option<&DeviceArray> {
        DeviceArray::of(self.datum()?)
    }
}
