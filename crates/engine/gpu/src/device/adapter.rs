//! Finds the machine's GPUs, and compiles pipelines for one.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use anabranch_tensor::{DType, Error, Result, ensure, err};
use rustc_hash::FxHashMap;
use wgpu::DeviceType;

use super::shader::IMMEDIATE_WORDS;

/// How many pipelines are kept for programs that are yet to be compiled.
const CACHED_PIPELINES: usize = 4096;
/// Word addresses, and sums of two, fit 32 bits.
const MAX_SEGMENT_BYTES: u64 = 1 << 31;
const MAX_SEGMENTS: u32 = 64;

/// What an adapter can do beyond the least that wgpu promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features {
    pub int64: bool,
    pub float64: bool,
    /// Whether the processor plays the part of the GPU, as with lavapipe.
    pub software: bool,
}

impl Features {
    /// Whether arrays of this dtype can be on the device.
    pub fn holds(self, dtype: DType) -> bool {
        match dtype {
            DType::Bool | DType::I32 | DType::U32 | DType::F32 => true,
            DType::I64 | DType::U64 => self.int64,
            DType::F64 => self.float64,
            _ => false,
        }
    }
}

/// An open adapter, shared by the whole process.
pub struct Gpu {
    pub index: usize,
    pub features: Features,
    pub limits: wgpu::Limits,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    name: String,
    /// For one buffer, two, and so on.
    layouts: Vec<OnceLock<Layout>>,
    pipelines: Mutex<FxHashMap<String, wgpu::ComputePipeline>>,
    /// What went wrong outside any call of ours. Nothing can be trusted afterwards.
    fault: Arc<OnceLock<String>>,
}

pub(super) struct Layout {
    pub group: wgpu::BindGroupLayout,
    pipeline: wgpu::PipelineLayout,
}

type Slot = (wgpu::Adapter, OnceLock<Result<Arc<Gpu>>>);

/// The process that has loaded the drivers.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// Best first. A card is listed under one API only, and software only where there is no card.
static ADAPTERS: LazyLock<Vec<Slot>> = LazyLock::new(|| {
    let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
    // Checking each indirect dispatch would take a dispatch of its own.
    options.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(options.with_env());
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    adapters.retain(|adapter| adapter.features().contains(wgpu::Features::IMMEDIATES));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    let kind = |adapter: &wgpu::Adapter| {
        let info = adapter.get_info();
        (info.backend, info.device_type == DeviceType::Cpu)
    };
    let best = adapters.first().map(kind);
    adapters.retain(|adapter| Some(kind(adapter)) == best);
    adapters.into_iter().map(|adapter| (adapter, OnceLock::new())).collect()
});

impl Gpu {
    /// The GPU with this number. The first call loads the drivers.
    pub fn open(index: usize) -> Result<Arc<Self>> {
        PROCESS.get_or_init(std::process::id);
        Self::check_process()?;
        let (adapter, gpu) = ADAPTERS.get(index).ok_or_else(|| match ADAPTERS.len() {
            0 => err!(NotFound, "no GPU with a Vulkan, Metal or DirectX 12 driver was found"),
            count => err!(NotFound, "there is no GPU {index}: this machine has {count}"),
        })?;
        gpu.get_or_init(|| Self::new(index, adapter).map(Arc::new)).clone()
    }

    /// A forked child lacks the drivers' threads, so it would wait for them for ever.
    pub(crate) fn check_process() -> Result<()> {
        ensure!(
            PROCESS.get().is_none_or(|&it| it == std::process::id()),
            FailedPrecondition,
            "a process that was forked from one that uses a GPU cannot use it; spawn the process instead"
        );
        Ok(())
    }

    fn new(index: usize, adapter: &wgpu::Adapter) -> Result<Self> {
        use wgpu::Features as Has;
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let has = adapter.features() & (Has::IMMEDIATES | Has::SHADER_INT64 | Has::SHADER_F64);
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: has,
            required_limits: limits.clone(),
            ..Default::default()
        });
        let (device, queue) = pollster::block_on(request)
            .map_err(|cause| err!(Unavailable, "cannot open the GPU '{}': {cause}", info.name))?;
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
        device.set_device_lost_callback(move |_, why| drop(on_loss.set(why)));
        let buffers = limits.max_storage_buffers_per_shader_stage.min(MAX_SEGMENTS);
        Ok(Self {
            index,
            features: Features {
                int64: has.contains(Has::SHADER_INT64),
                // A float64 is loaded as an integer.
                float64: has.contains(Has::SHADER_INT64 | Has::SHADER_F64),
                software: info.device_type == DeviceType::Cpu,
            },
            limits,
            device,
            queue,
            name: info.name,
            layouts: (0..buffers).map(|_| OnceLock::new()).collect(),
            pipelines: Mutex::default(),
            fault,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many buffers a shader can see, and the most words in each.
    pub(super) fn segments(&self) -> (usize, usize) {
        let bytes = self.limits.max_storage_buffer_binding_size.min(self.limits.max_buffer_size);
        (self.layouts.len(), (bytes.min(MAX_SEGMENT_BYTES) / 256 * 64) as usize)
    }

    /// Fails unless a tensor of this many words fits in one buffer.
    pub(super) fn check_size(&self, words: usize) -> Result<()> {
        let (most, name) = (self.segments().1, &self.name);
        ensure!(
            words <= most,
            ResourceExhausted,
            "a tensor of {} bytes is over the limit of {} on the GPU '{name}'",
            words.saturating_mul(4),
            4 * most
        );
        Ok(())
    }

    pub(super) fn layout(&self, buffers: usize) -> &Layout {
        self.layouts[buffers - 1].get_or_init(|| {
            let entry = |binding| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: wgpu::BufferBindingType::Storage { read_only: false },
                    has_dynamic_offset: false,
                    min_binding_size: wgpu::BufferSize::new(16),
                },
                count: None,
            };
            let entries: Vec<_> = (0..buffers as u32).map(entry).collect();
            let group = self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
            let pipeline = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &[Some(&group)],
                immediate_size: 4 * IMMEDIATE_WORDS as u32,
            });
            Layout { group, pipeline }
        })
    }

    /// The pipeline of a whole WGSL module that binds this many buffers.
    pub(super) fn pipeline(&self, source: String, buffers: usize) -> Result<wgpu::ComputePipeline> {
        if let Some(pipeline) = lock(&self.pipelines).get(&source) {
            return Ok(pipeline.clone());
        }
        if std::env::var("ANABRANCH_DUMP").is_ok_and(|it| it.split(',').any(|it| it == "shaders")) {
            eprintln!("// ---- shader\n{source}");
        }
        let mut complaints = vec![];
        let pipeline = self.checked(|| {
            let text = wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Wgsl(source.as_str().into()),
            };
            let checks = wgpu::ShaderRuntimeChecks {
                int_div_checks: true,
                ..wgpu::ShaderRuntimeChecks::unchecked()
            };
            #[allow(unsafe_code)]
            // SAFETY: every shader is generated here. It indexes by shapes that the host has
            // checked, checks the indices that are data, and bounds its own loops.
            let module = unsafe { self.device.create_shader_module_trusted(text, checks) };
            complaints = pollster::block_on(module.get_compilation_info()).messages;
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.layout(buffers).pipeline),
                module: &module,
                entry_point: Some("main"),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        });
        let explain = |error| complaints.iter().fold(error, |e: Error, it| e.note(&it.message));
        let pipeline = pipeline.map_err(explain)?;
        let mut pipelines = lock(&self.pipelines);
        if pipelines.len() >= CACHED_PIPELINES {
            pipelines.clear();
        }
        pipelines.insert(source, pipeline.clone());
        Ok(pipeline)
    }

    /// Calls wgpu, and gives the error that it would otherwise report on the side.
    pub(super) fn checked<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Internal, Validation, OutOfMemory].map(|it| self.device.push_error_scope(it));
        let result = calls();
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match (errors.first(), self.fault.get()) {
            (Some(wgpu::Error::OutOfMemory { .. }), _) => Err(self.exhausted()),
            (_, Some(fault)) => Err(self.failed(fault)),
            (Some(error), None) => Err(err!(Internal, "the GPU '{}' refused: {error}", self.name)),
            (None, None) => Ok(result),
        }
    }

    pub(super) fn exhausted(&self) -> Error {
        err!(ResourceExhausted, "the GPU '{}' is out of memory", self.name)
    }

    pub(super) fn failed(&self, cause: impl std::fmt::Display) -> Error {
        err!(Unavailable, "the GPU '{}' failed: {cause}", self.name)
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
