//! The GPU back end as a session uses it, and its absence from a build without the `gpu` feature.

pub(super) use absent::{Code, open};

mod absent {
    use anabranch_ir::{Datum, Env, Origin, Program};
    use anabranch_tensor::{Result, bail};

    use crate::session::devices::Place;
    use crate::session::placement::Survey;

    pub fn open(_: usize) -> Result<Code> {
        bail!(NotFound, "this build lacks the `gpu` feature")
    }

    pub enum Code {}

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
