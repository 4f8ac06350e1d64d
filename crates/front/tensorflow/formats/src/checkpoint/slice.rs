//! Rectangular parts of a tensor, in which a checkpoint stores a partitioned variable.

use std::ops::Range;

use anabranch_files::wire::{self, Writer};
use anabranch_tensor::{Dims, Result, Tensor, dispatch, ensure, err, strides};

/// A start and a length for each axis, or `None` for all of it.
pub struct Slice(Vec<Option<(usize, usize)>>);

impl Slice {
    /// Reads a `TensorSliceProto`.
    pub fn decode(message: &[u8]) -> Result<Self> {
        let extent = |extent| {
            let (start, length) = (wire::int_at(extent, 1)?, wire::find(extent, 2)?);
            length.map(|length| Ok((start as usize, length.int()? as usize))).transpose()
        };
        wire::all_at(message, 1)?.into_iter().map(extent).collect::<Result<_>>().map(Self)
    }

    pub fn encode(&self, w: &mut Writer) {
        for extent in &self.0 {
            w.message(1, |w| {
                if let Some((start, length)) = *extent {
                    w.int_unless_zero(1, start as i64);
                    w.int(2, length as i64);
                }
            });
        }
    }

    /// Reads the slice from a spec such as `10 4 0,5:-`, which begins with the whole shape.
    pub fn parse(spec: &str) -> Result<Self> {
        let extent = |extent: &str| match extent.split_once(',') {
            Some((start, length)) => Some(Some((start.parse().ok()?, length.parse().ok()?))),
            None => (extent == "-").then_some(None),
        };
        let extents = spec.rsplit(' ').next().unwrap_or(spec).split(':').map(extent);
        extents.collect::<Option<_>>().map(Self).ok_or_else(|| err!("'{spec}' is not a slice"))
    }

    /// The shape that such a spec begins with.
    pub fn whole_dims(spec: &str) -> Result<Dims> {
        let dims = spec.rsplit_once(' ').map_or("", |(dims, _)| dims).split_whitespace();
        let dims = dims.map(|dim| dim.parse().ok()).collect::<Option<_>>();
        dims.ok_or_else(|| err!("'{spec}' does not start with a shape"))
    }

    pub fn whole(rank: usize) -> Self {
        Self(vec![None; rank])
    }

    /// The index key of this part of tensor `name`, in TensorFlow's order-preserving code.
    pub fn key(&self, name: &str) -> Vec<u8> {
        let mut key = vec![0];
        for byte in name.bytes() {
            key.push(byte);
            key.extend((byte == 0).then_some(0xff));
        }
        key.extend([0, 1]);
        key.extend(if self.0.is_empty() { vec![0] } else { vec![1, self.0.len() as u8] });
        for extent in &self.0 {
            match *extent {
                Some((start, length)) => key.extend([start, length].into_iter().flat_map(ordered)),
                None => key.extend([0x80, 0x7f]), // Start 0, length -1.
            }
        }
        key
    }

    /// The start and the length of this part of a tensor along each axis.
    fn extents(&self, whole: &[usize]) -> Result<Vec<(usize, usize)>> {
        let extents: Vec<_> =
            self.0.iter().zip(whole).map(|(extent, &dim)| extent.unwrap_or((0, dim))).collect();
        let inside = (extents.iter().zip(whole))
            .all(|(&(start, length), &dim)| start <= dim && length <= dim - start);
        ensure!(inside && self.0.len() == whole.len(), "a slice lies outside shape {whole:?}");
        Ok(extents)
    }

    /// The dimensions of this part of a tensor.
    pub fn dims(&self, whole: &[usize]) -> Result<Dims> {
        Ok(self.extents(whole)?.iter().map(|extent| extent.1).collect())
    }

    /// The dimensions of this part of a tensor, and where each of its rows lies in the whole.
    fn rows(&self, whole: &[usize]) -> Result<(Dims, Vec<Range<usize>>)> {
        let (extents, dims) = (self.extents(whole)?, self.dims(whole)?);
        if dims.contains(&0) {
            return Ok((dims, vec![]));
        }
        let (&(first, width), outer) = extents.split_last().unwrap_or((&(0, 1), &[]));
        let mut starts = vec![first];
        for (&(start, length), stride) in outer.iter().zip(strides(whole)) {
            let step = |base: usize| (start..start + length).map(move |i| base + i * stride);
            starts = starts.into_iter().flat_map(step).collect();
        }
        Ok((dims, starts.into_iter().map(|start| start..start + width).collect()))
    }

    /// This part of `whole`.
    pub fn cut(&self, whole: &Tensor) -> Result<Tensor> {
        let (dims, rows) = self.rows(whole.dims())?;
        dispatch!(whole.dtype(), T => {
            let whole = whole.data::<T>()?;
            Tensor::new(&dims, rows.into_iter().map(|row| &whole[row]).collect::<Vec<_>>().concat())
        })
    }

    /// Overwrites this part of `whole`.
    pub fn paste(&self, part: &Tensor, whole: &mut Tensor) -> Result<()> {
        let (dims, rows) = self.rows(whole.dims())?;
        ensure!(part.dims() == &dims[..], DataLoss, "a slice does not have its stated shape");
        dispatch!(whole.dtype(), T => {
            let (part, whole) = (part.data::<T>()?, whole.data_mut::<T>()?);
            for (i, row) in rows.into_iter().enumerate() {
                whole[row.clone()].clone_from_slice(&part[i * row.len()..][..row.len()]);
            }
        });
        Ok(())
    }
}

/// A number in `n` bytes: `n` one bits, a zero bit, and then the number in big-endian order.
fn ordered(number: usize) -> Vec<u8> {
    let bytes = (usize::BITS - number.leading_zeros()) as usize / 7 + 1;
    let header = ((1u128 << bytes) - 1) << (7 * bytes);
    (header | number as u128).to_be_bytes()[16 - bytes..].to_vec()
}
