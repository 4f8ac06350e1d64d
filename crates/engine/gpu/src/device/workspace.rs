//! The memory and pipelines that one run at a time uses.

use std::any::{Any, TypeId};
use std::sync::Arc;

use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

use super::buffers::{ARGUMENTS, Buffers};
use super::heap::Heap;
use super::shader::{self, Operand};
use super::{Gpu, Shader};

pub struct Workspace {
    pub(super) gpu: Arc<Gpu>,
    pub(super) heap: Heap,
    pub(super) buffers: Buffers,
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

    pub(super) fn pipeline<S: Shader>(
        &mut self,
        shader: &S,
        on: &[Operand],
    ) -> Result<wgpu::ComputePipeline> {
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
