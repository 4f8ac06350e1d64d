//! Adding gradients to a model.

use anabranch_tensor::{Result, ensure};

use crate::Model;

/// The settings of [`Model::add_gradients_with`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct GradientOptions {
    seeds: Vec<String>,
    checkpoints: Option<usize>,
}

impl GradientOptions {
    /// Names a tensor for each of `ys`, which weights its elements in the sum. The default is ones.
    pub fn seeds(self, seeds: &[&str]) -> Self {
        Self { seeds: seeds.iter().map(|&name| name.into()).collect(), ..self }
    }

    /// Reverses each loop while holding at most this many of its states, by running trips again.
    /// The default saves what each trip needs.
    pub fn checkpoints(self, states: usize) -> Self {
        Self { checkpoints: Some(states), ..self }
    }
}

impl Model {
    /// Adds the gradient of the sum of `ys` by each of `xs`, and gives the names to fetch.
    ///
    /// Each of `xs` is a placeholder, a variable or any other tensor outside a loop. One that `ys`
    /// do not depend on gets zeros. A gradient can be among the `ys` of a later call. Sessions that
    /// are already open do not see the change.
    pub fn add_gradients(&mut self, ys: &[&str], xs: &[&str]) -> Result<Vec<String>> {
        self.add_gradients_with(ys, xs, &GradientOptions::default())
    }

    /// Like [`add_gradients`](Self::add_gradients), with seeds or a bound on memory.
    pub fn add_gradients_with(
        &mut self,
        ys: &[&str],
        xs: &[&str],
        options: &GradientOptions,
    ) -> Result<Vec<String>> {
        let seeds: Vec<_> = options.seeds.iter().map(String::as_str).collect();
        ensure!(
            !ys.is_empty() && !xs.is_empty(),
            "a gradient needs at least one of ys and one of xs"
        );
        let (wanted, given) = (ys.len(), seeds.len());
        ensure!(
            given == 0 || given == wanted,
            "{wanted} seeds are needed, one for each y, not {given}"
        );
        ensure!(options.checkpoints != Some(0), "checkpoints must be at least 1");
        let names = [ys, xs, &seeds];
        let Some(mut onnx) = self.onnx().cloned() else {
            return self
                .tensorflow_mut("add gradients to")?
                .add_gradients(names, options.checkpoints);
        };
        onnx.add_gradients(names, options.checkpoints).inspect(|_| *self = Self::of(onnx))
    }
}
