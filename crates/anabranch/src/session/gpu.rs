//! The GPU back end as a session uses it, and its absence from a build without the `gpu` feature.

#[cfg(feature = "gpu")]
pub(crate) use present::{Code, DeviceArray, open};

#[cfg(not(feature = "gpu"))]
pub(crate) use absent::{Code, DeviceArray, open};

#[cfg(feature = "gpu")]
mod present {
    use std::sync::Arc;

    pub use anabranch_gpu::DeviceArray;
    use anabranch_gpu::{Executable, Gpu};
    use anabranch_ir::{Datum, Env, Origin, Program};
    use anabranch_tensor::Result;

    use crate::session::devices::Place;
    use crate::session::placement::Survey;

    pub fn open(index: usize) -> Result<Arc<Gpu>> {
        Gpu::open(index)
    }

    pub struct Code(Box<Executable>);

    impl Code {
        pub fn compile(program: &Program, gpu: Arc<Gpu>) -> Result<Self> {
            Executable::compile(program, gpu).map(|executable| Self(executable.into()))
        }

        /// The nodes that have no GPU kernel, and why.
        pub fn on_host(&self) -> &[(Origin, String)] {
            self.0.on_host()
        }

        pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
            self.0.run(args, env)
        }

        pub fn survey(&self, gpu: Place, survey: &mut Survey) {
            let (activity, host) = (self.0.activity(), gpu.host());
            survey.gpu_waits += activity.waits;
            for site in &activity.sites {
                for (runs, place) in [(site.on_gpu, gpu), (site.on_host, host)] {
                    if runs > 0 && !site.op.is_empty() {
                        survey.operation(&site.origin, &site.op, site.dtype, place);
                    }
                }
                for (moved, ends) in [(&site.uploads, (host, gpu)), (&site.downloads, (gpu, host))]
                {
                    survey.transfer(&site.origin, ends, moved.count, moved.bytes);
                }
            }
        }
    }
}

#[cfg(not(feature = "gpu"))]
mod absent {
    use anabranch_ir::{Datum, Env, Origin, Program};
    use anabranch_tensor::{DType, Result, Tensor, bail};

    use crate::session::devices::Place;
    use crate::session::placement::Survey;

    pub fn open(_: usize) -> Result<Code> {
        bail!(NotFound, "this build lacks the `gpu` feature")
    }

    pub(crate) enum DeviceArray {}

    impl DeviceArray {
        pub fn upload(gpu: &Code, _: &Tensor) -> Result<Self> {
            match *gpu {}
        }

        pub fn of(_: &Datum) -> Option<&Self> {
            None
        }

        pub fn download(&self) -> Result<Tensor> {
            match *self {}
        }

        pub fn dtype(&self) -> DType {
            match *self {}
        }

        pub fn dims(&self) -> &[usize] {
            match *self {}
        }

        pub fn gpu(&self) -> usize {
            match *self {}
        }
    }

    impl From<DeviceArray> for Datum {
        fn from(array: DeviceArray) -> Self {
            match array {}
        }
    }

    pub(crate) enum Code {}

    impl Code {
        pub fn compile(_: &Program, gpu: Self) -> Result<Self> {
            match gpu {}
        }

        pub fn on_host(&self) -> &[(Origin, String)] {
            match *self {}
        }

        pub fn run(&self, _: &[Datum], _: &Env) -> Result<Vec<Datum>> {
            match *self {}
        }

        pub fn survey(&self, _: Place, _: &mut Survey) {
            match *self {}
        }
    }
}
