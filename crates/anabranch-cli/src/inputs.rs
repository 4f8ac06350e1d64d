//! The values that `--input` arguments give.

use std::path::{Path, PathBuf};

use anabranch::internal::files::{has_extension, npy};
use anabranch::internal::tensor::{bail, ensure};
use anabranch::{DType, Result, Tensor};

use crate::literal;

/// A named value, whose dtype the model has yet to decide.
pub struct Input {
    pub name: String,
    /// Where it was read from.
    pub file: Option<PathBuf>,
    value: Value,
}

enum Value {
    Array(Tensor),
    Literal(String),
}

impl Input {
    /// Reads arguments of the forms `NAME=FILE.npy`, `NAME=LITERAL` and `FILE.npz`.
    pub fn read_all(arguments: &[String]) -> Result<Vec<Self>> {
        let mut inputs = vec![];
        for argument in arguments {
            let is_archive = has_extension(Path::new(argument), "npz");
            match argument.split_once('=').filter(|_| !(is_archive && Path::new(argument).exists()))
            {
                Some((name, value)) => inputs.push(Self::read(name, value)?),
                None if is_archive => {
                    let arrays = npy::read_archive(argument.as_ref())?.into_iter();
                    inputs.extend(arrays.map(|(name, array)| Self {
                        name,
                        file: Some(argument.into()),
                        value: Value::Array(array),
                    }));
                }
                None => bail!("--input {argument}: write NAME=FILE.npy, NAME=LITERAL or FILE.npz"),
            }
        }
        Ok(inputs)
    }

    fn read(name: &str, value: &str) -> Result<Self> {
        let path = Path::new(value);
        let value = if has_extension(path, "npy") {
            Value::Array(npy::read(path)?)
        } else if has_extension(path, "npz") {
            let mut arrays = npy::read_archive(path)?;
            let names: Vec<_> = arrays.iter().map(|array| &array.0).collect();
            let position = names.iter().position(|it| *it == name);
            ensure!(
                position.is_some() || names.len() == 1,
                "{value} has no '{name}', but {names:?}"
            );
            Value::Array(arrays.swap_remove(position.unwrap_or(0)).1)
        } else {
            Value::Literal(value.into())
        };
        let file = matches!(value, Value::Array(_)).then(|| path.into());
        Ok(Self { name: name.into(), file, value })
    }

    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        let tensor = match &self.value {
            Value::Array(array) => literal::convert(array.clone(), dtype),
            Value::Literal(text) => literal::parse(text, dtype),
        };
        tensor.map_err(|error| error.about(format_args!("input '{}'", self.name)))
    }
}
