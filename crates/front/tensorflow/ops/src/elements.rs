//! Access to the elements of tensors of strings, and of ragged and sparse ones.

pub(crate) use anabranch_library::elements::*;
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, ensure, memory};

/// The bytes of each element.
pub(crate) fn cells(tensor: &Tensor) -> Result<Vec<&[u8]>> {
    Ok(match tensor.dtype() {
        DType::String => tensor.data::<Bytes>()?.iter().map(Vec::as_slice).collect(),
        dtype => tensor.bytes()?.chunks(dtype.size()).collect(),
    })
}

/// The inverse of [`cells`].
pub(crate) fn from_cells(dtype: DType, dims: &[usize], cells: &[&[u8]]) -> Result<Tensor> {
    memory::ensure_room(cells.iter().map(|cell| cell.len()).sum())?;
    match dtype {
        DType::String => Tensor::new(dims, cells.iter().map(|cell| cell.to_vec()).collect()),
        _ => Tensor::from_bytes(dtype, dims, &cells.concat()),
    }
}

/// A tensor of the elements at these row-major positions.
pub(crate) fn picked(tensor: &Tensor, dims: &[usize], positions: &[usize]) -> Result<Tensor> {
    if let Ok(strings) = tensor.data::<Bytes>() {
        memory::ensure_room(positions.iter().map(|&at| strings[at].len()).sum())?;
        return Tensor::new(dims, positions.iter().map(|&at| strings[at].clone()).collect());
    }
    let (bytes, size) = (tensor.bytes()?, tensor.dtype().size());
    let mut chosen = memory::with_capacity(positions.len() * size)?;
    positions.iter().for_each(|&at| chosen.extend_from_slice(&bytes[at * size..][..size]));
    Tensor::from_bytes(tensor.dtype(), dims, &chosen)
}

/// The ranges that `splits` cuts `len` elements into.
pub(crate) fn split_ranges(splits: &Tensor, len: usize) -> Result<Vec<std::ops::Range<usize>>> {
    let splits = splits.to_i64s()?;
    let spans = splits.first().is_none_or(|&first| first == 0)
        && splits.last().unwrap_or(&0) == &(len as i64);
    ensure!(spans && splits.is_sorted(), "row splits must rise from 0 to {len}");
    Ok(splits.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect())
}

/// The row splits of rows of these lengths.
pub(crate) fn row_splits(dtype: DType, lengths: &[usize]) -> Result<Tensor> {
    let mut splits = vec![0];
    lengths.iter().for_each(|len| splits.push(splits[splits.len() - 1] + len));
    integers(dtype, &[splits.len()], &splits)
}

/// The indices and dense shape of a sparse tensor. Each level gives, for every entry of the level
/// before, how many entries it holds; the first level has one number, for the whole.
pub(crate) fn sparse_layout(levels: &[Vec<usize>]) -> Result<[Tensor; 2]> {
    let (mut indices, mut count) = (Vec::<usize>::new(), 1);
    for (depth, lengths) in levels.iter().enumerate() {
        let mut deeper = vec![];
        for (parent, &len) in lengths.iter().enumerate() {
            (0..len).for_each(|at| {
                deeper.extend(indices[parent * depth..][..depth].iter().chain([&at]))
            });
        }
        (indices, count) = (deeper, lengths.iter().sum());
    }
    let dims: Vec<_> =
        levels.iter().map(|lengths| lengths.iter().copied().max().unwrap_or(0)).collect();
    Ok([
        integers(DType::I64, &[count, dims.len()], &indices)?,
        integers(DType::I64, &[dims.len()], &dims)?,
    ])
}

/// What is known of the three outputs that make a sparse tensor.
pub(crate) fn sparse_shapes(rank: usize) -> [Shape; 3] {
    [Shape::from_iter([None, Some(rank)]), Shape::of_rank(1), Shape::fixed(&[rank])]
}
