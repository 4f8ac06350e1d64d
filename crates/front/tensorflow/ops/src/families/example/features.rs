//! Reading `tf.train.Example` features, and laying them out as dense, sparse or ragged tensors.

use anabranch_files::wire;
use anabranch_tensor::{
    Bytes, DType, Dims, Result, Shape, Tensor, bail, element_count, ensure, memory,
};
use rustc_hash::FxHashMap;

use crate::elements::{cells, from_cells};

/// The entries of the map that is field 1 of each occurrence of field `number`. The last one wins.
pub fn feature_map(message: &[u8], number: u64) -> Result<FxHashMap<&[u8], &[u8]>> {
    let mut features = FxHashMap::default();
    for map in wire::all_at(message, number)? {
        for entry in wire::all_at(map, 1)? {
            features.insert(wire::bytes_at(entry, 1)?, wire::bytes_at(entry, 2)?);
        }
    }
    Ok(features)
}

/// The values of one feature from many records, one after another.
pub struct Column {
    dtype: DType,
    strings: Vec<Bytes>,
    floats: Vec<f32>,
    ints: Vec<i64>,
    /// How many values each record gave, or `None` if it lacks the feature.
    counts: Vec<Option<usize>>,
}

impl Column {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, strings: vec![], floats: vec![], ints: vec![], counts: vec![] }
    }

    fn len(&self) -> usize {
        self.strings.len() + self.floats.len() + self.ints.len()
    }

    /// Adds a record's `Feature` message. One that holds no list counts as absent.
    pub fn push(&mut self, feature: Option<&[u8]>) -> Result<()> {
        let (before, mut present) = (self.len(), false);
        for list in wire::fields(feature.unwrap_or_default()) {
            let list = list?;
            let Some(&dtype) =
                [DType::String, DType::F32, DType::I64].get((list.number as usize).wrapping_sub(1))
            else {
                continue;
            };
            ensure!(dtype == self.dtype, "expected {} values, got {dtype}", self.dtype);
            present = true;
            for field in wire::fields(list.bytes()?) {
                match (field?, dtype) {
                    (field, _) if field.number != 1 => {}
                    (field, DType::String) => self.strings.push(field.bytes()?.to_vec()),
                    (field, DType::F32) => {
                        self.floats.extend(field.fixed()?.iter().map(|&x| f32::from_le_bytes(x)))
                    }
                    (field, _) => field.append_ints(&mut self.ints)?,
                }
            }
        }
        self.counts.push(present.then(|| self.len() - before));
        Ok(())
    }

    pub fn lengths(&self) -> Vec<usize> {
        self.counts.iter().map(|count| count.unwrap_or(0)).collect()
    }

    pub fn into_values(self) -> Result<Tensor> {
        match self.dtype {
            DType::String => Ok(Tensor::vector(self.strings)),
            DType::F32 => Ok(Tensor::vector(self.floats)),
            DType::I64 => Ok(Tensor::vector(self.ints)),
            other => bail!("features cannot have the type {other}"),
        }
    }

    /// A tensor of `shape` for each record, after the dimensions `batch`. If the shape's first
    /// dimension is unknown, short records are padded with `default`; if not, it stands for a
    /// missing record.
    pub fn dense(self, batch: &[usize], shape: &Shape, default: &Tensor) -> Result<Tensor> {
        let (counts, values) = (self.counts.clone(), self.into_values()?);
        ensure!(default.dtype() == values.dtype(), "the default has the type {}", default.dtype());
        let (mut dims, varies) = fixed_part(shape)?;
        let width = element_count(&dims)?;
        if varies {
            ensure!(default.len() == 1, "the padding must be one element, not {}", default.len());
            let whole = counts.iter().flatten().all(|count| count.is_multiple_of(width));
            ensure!(whole, "the number of values is not a multiple of {width}");
            dims.insert(
                0,
                counts.iter().flatten().max().map_or(0, |longest| longest / width.max(1)),
            );
        }
        let (row, all_dims) = (element_count(&dims)?, [batch, &dims].concat());
        if counts.iter().all(|&count| count == Some(row)) {
            return values.reshaped(&all_dims);
        }
        let (given, filler) = (cells(&values)?, cells(default)?);
        let (mut given, mut all) = (&given[..], memory::with_capacity(element_count(&all_dims)?)?);
        for count in counts {
            let len = count.unwrap_or(0);
            ensure!(varies || count.is_none() || len == row, "expected {row} values, got {len}");
            ensure!(
                varies || count.is_some() || filler.len() == row,
                "it is required, but missing"
            );
            all.extend(given.split_off(..len).unwrap_or_default());
            all.extend(filler.iter().cycle().take(row - len));
        }
        from_cells(values.dtype(), &all_dims, &all)
    }
}

/// The dimensions of `shape` but for an unknown first one, and whether there is such a one.
fn fixed_part(shape: &Shape) -> Result<(Dims, bool)> {
    let varies = shape.dims().is_some_and(|dims| dims.first() == Some(&None));
    match shape.dims().and_then(|dims| dims[usize::from(varies)..].iter().copied().collect()) {
        Some(dims) => Ok((dims, varies)),
        None => bail!("only the first dimension of the shape {shape} may be unknown"),
    }
}
