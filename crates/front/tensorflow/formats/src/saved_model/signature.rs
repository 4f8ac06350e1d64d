//! `SignatureDef`: the names under which a SavedModel offers its inputs and outputs.

use std::collections::BTreeMap;

use anabranch_files::wire::{self, Writer};
use anabranch_graph::DataType;
use anabranch_tensor::{Result, Shape, Tensor, ensure};

use crate::proto::{decode_shape, decode_tensor, encode_shape};

/// A tensor of the main graph.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    pub name: String,
    pub dtype: DataType,
    pub shape: Shape,
}

/// Inputs and outputs by key. A sparse tensor `x` appears as `x.indices`, `x.values` and
/// `x.dense_shape`, and any other composite one as `x.0`, `x.1` and so on.
#[derive(Clone, Debug, PartialEq)]
pub struct SignatureDef {
    inputs: BTreeMap<String, TensorInfo>,
    outputs: BTreeMap<String, TensorInfo>,
    defaults: BTreeMap<String, Tensor>,
    pub(super) encoded: Vec<u8>,
}

impl SignatureDef {
    pub fn new(
        inputs: BTreeMap<String, TensorInfo>,
        outputs: BTreeMap<String, TensorInfo>,
    ) -> Self {
        let encoded = Writer::build(|w| {
            for (number, tensors) in [(1, &inputs), (2, &outputs)] {
                tensors.iter().for_each(|(key, info)| w.entry(number, key, |w| info.encode(w)));
            }
            w.bytes(3, "tensorflow/serving/predict");
        });
        Self { inputs, outputs, defaults: BTreeMap::new(), encoded }
    }

    pub fn inputs(&self) -> &BTreeMap<String, TensorInfo> {
        &self.inputs
    }

    pub fn outputs(&self) -> &BTreeMap<String, TensorInfo> {
        &self.outputs
    }

    /// The values of inputs that a caller may leave out.
    pub fn defaults(&self) -> &BTreeMap<String, Tensor> {
        &self.defaults
    }

    /// The name of every input and output in the graph.
    pub fn tensors(&self) -> impl Iterator<Item = &str> {
        self.inputs.values().chain(self.outputs.values()).map(|info| info.name.as_str())
    }

    pub(super) fn decode(message: &[u8]) -> Result<Self> {
        let [mut inputs, mut outputs] = <[BTreeMap<_, _>; 2]>::default();
        for (number, tensors) in [(1, &mut inputs), (2, &mut outputs)] {
            for entry in wire::all_at(message, number)? {
                let (key, info) = wire::entry(entry)?;
                flatten(key.into(), info, 0, tensors)?;
            }
        }
        let mut defaults = BTreeMap::new();
        for entry in wire::all_at(message, 4)? {
            let (key, tensor) = wire::entry(entry)?;
            defaults.insert(key.into(), decode_tensor(tensor)?.to_tensor()?);
        }
        Ok(Self { inputs, outputs, defaults, encoded: message.into() })
    }
}

impl TensorInfo {
    fn encode(&self, w: &mut Writer) {
        w.bytes(1, &self.name);
        w.int_unless_zero(2, self.dtype.0.into());
        w.message(3, |w| encode_shape(&self.shape, w));
    }
}

fn flatten(
    key: String,
    info: &[u8],
    depth: usize,
    into: &mut BTreeMap<String, TensorInfo>,
) -> Result<()> {
    ensure!(depth < 32, "a signature's tensors are nested more than 32 deep");
    let dtype = DataType(wire::int_at(info, 2)? as i32);
    if let Some(sparse) = wire::find(info, 4)? {
        let parts = [
            (1, "values", dtype, 1),
            (2, "indices", DataType::I64, 2),
            (3, "dense_shape", DataType::I64, 1),
        ];
        for (number, part, dtype, rank) in parts {
            let name = wire::str_at(sparse.bytes()?, number)?.into();
            into.insert(
                format!("{key}.{part}"),
                TensorInfo { name, dtype, shape: Shape::of_rank(rank) },
            );
        }
    } else if let Some(composite) = wire::find(info, 5)? {
        for (index, component) in wire::all_at(composite.bytes()?, 2)?.into_iter().enumerate() {
            flatten(format!("{key}.{index}"), component, depth + 1, into)?;
        }
    } else {
        let shape = wire::find(info, 3)?.map(|shape| decode_shape(shape.bytes()?)).transpose()?;
        let name = wire::str_at(info, 1)?.into();
        into.insert(key, TensorInfo { name, dtype, shape: shape.unwrap_or_default() });
    }
    Ok(())
}
