//! Calls by a SavedModel's keys instead of tensor names.

use std::collections::BTreeMap;

use anabranch_tensor::{DType, Error, Result, Tensor, ensure, err};

use crate::{Call, Placement, RunOptions, Session};

/// A compiled signature, from [`Session::signature`].
#[derive(Clone, Debug)]
pub struct Signature {
    name: String,
    def: anabranch_front::Signature,
    call: Call,
}

impl Session {
    /// Compiles the model's signature of this name, such as `serving_default`.
    pub fn signature(&self, name: &str) -> Result<Signature> {
        let signatures = self.model().front().signatures();
        let missing =
            || err!(NotFound, "no signature '{name}'; the model has {:?}", signatures.keys());
        let def = signatures.get(name).ok_or_else(missing)?;
        let feeds: Vec<_> = def.inputs.values().map(|info| info.name.as_str()).collect();
        let fetches: Vec<_> = def.outputs.values().map(|info| info.name.as_str()).collect();
        Ok(Signature {
            name: name.into(),
            def: def.clone(),
            call: self.compile(&fetches, &feeds, &[])?,
        })
    }
}

impl Signature {
    /// The dtype that the input with this key takes.
    pub fn input_dtype(&self, key: &str) -> Result<DType> {
        let position = self.def.inputs.keys().position(|it| it == key);
        Ok(self.call.input_dtypes()[position.ok_or_else(|| self.mistake("has no", key))?])
    }

    /// Computes the outputs, by key, from the inputs. Those that have a default may be left out.
    pub fn run(&self, inputs: &[(&str, Tensor)]) -> Result<BTreeMap<String, Tensor>> {
        self.run_with(inputs, &RunOptions::default())
    }

    /// Like [`run`](Self::run), with a timeout or an interrupt.
    pub fn run_with(
        &self,
        inputs: &[(&str, Tensor)],
        options: &RunOptions,
    ) -> Result<BTreeMap<String, Tensor>> {
        let mut given = BTreeMap::new();
        for (key, value) in inputs {
            if !self.def.inputs.contains_key(*key) {
                return Err(self.mistake("has no", key));
            }
            ensure!(given.insert(*key, value).is_none(), "input '{key}' is given twice");
        }
        let values = self.def.inputs.keys().map(|key| {
            let value = given.get(key.as_str()).copied().or(self.def.defaults.get(key));
            value.cloned().ok_or_else(|| self.mistake("needs a value for", key))
        });
        let outputs = self.call.run_with(&values.collect::<Result<Vec<_>>>()?, options)?;
        Ok(self.def.outputs.keys().cloned().zip(outputs).collect())
    }

    /// Each node's device, and every transfer, in the runs so far.
    pub fn placement(&self) -> Placement {
        self.call.placement()
    }

    /// What is off the fast path, as [`Call::explain`] says.
    pub fn explain(&self) -> Vec<String> {
        self.call.explain()
    }

    fn mistake(&self, what: &str, key: &str) -> Error {
        err!(
            "signature '{}' {what} input '{key}'; it takes {:?}",
            self.name,
            self.def.inputs.keys()
        )
    }
}
