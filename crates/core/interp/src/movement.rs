//! Primitives that move elements. Shapes have been checked; indices that are data have not.

use anabranch_ir::{Binary, Combine, Indexing};
use anabranch_tensor::{DType, Result, Tensor, ensure, memory};

use crate::cast::cast;
use crate::strided::{Run, View, around, combine, combine_runs};

/// A copy of the block of `x` that `view` picks.
pub fn extract(x: &Tensor, view: &View, dims: &[usize]) -> Result<Tensor> {
    let mut result = Tensor::zeros(x.dtype(), dims)?;
    combine((&mut result, &View::dense(dims)), (x, view), dims, None)?;
    Ok(result)
}

/// Combines all of `part` into the block of `x` that `view` picks.
pub fn insert(x: &mut Tensor, view: &View, part: &Tensor, op: Option<Binary>) -> Result<()> {
    combine((x, view), (part, &View::dense(part.dims())), part.dims(), op)
}

pub fn broadcast(x: Tensor, dims: &[usize]) -> Result<Tensor> {
    if x.dims() == dims {
        return Ok(x);
    }
    extract(&x, &View::broadcast(x.dims(), dims.len()), dims)
}

pub fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    let steps = View::dense(x.dims()).steps;
    let view = View { offset: 0, steps: permutation.iter().map(|&axis| steps[axis]).collect() };
    extract(x, &view, &Vec::from_iter(permutation.iter().map(|&axis| x.dims()[axis])))
}

pub fn iota(dtype: DType, len: usize) -> Result<Tensor> {
    let mut numbers = memory::with_capacity(len)?;
    numbers.extend(0..len as i64);
    cast(Tensor::vector(numbers), dtype)
}

pub fn concat(parts: &[Tensor], axis: usize, dims: &[usize]) -> Result<Tensor> {
    let mut result = Tensor::zeros(parts[0].dtype(), dims)?;
    let mut view = View::dense(dims);
    for part in parts {
        insert(&mut result, &view, part, None)?;
        view = view.sliced(axis, part.dims()[axis] as isize, 1);
    }
    Ok(result)
}

pub fn pad(x: &Tensor, value: Tensor, low: &[usize], dims: &[usize]) -> Result<Tensor> {
    let mut result = broadcast(value, dims)?;
    let shift = |view: View, axis: usize| view.sliced(axis, low[axis] as isize, 1);
    insert(&mut result, &(0..dims.len()).fold(View::dense(dims), shift), x, None)?;
    Ok(result)
}

pub fn gather(x: &Tensor, indices: &Tensor, indexing: &Indexing, dims: &[usize]) -> Result<Tensor> {
    let picks = Picks::new(x.dims(), indices, indexing)?;
    let mut result = Tensor::zeros(x.dtype(), dims)?;
    let swapped = |run: Run| Run { starts: [run.starts[1], run.starts[0]], ..run };
    combine_runs(&mut result, x, None, &|visit| picks.each_run(&mut |run| visit(swapped(run))))?;
    Ok(result)
}

pub fn scatter(
    x: &mut Tensor,
    indices: &Tensor,
    updates: &Tensor,
    indexing: &Indexing,
    combine: Combine,
) -> Result<()> {
    let picks = Picks::new(x.dims(), indices, indexing)?;
    combine_runs(x, updates, combine.binary(), &|visit| picks.each_run(visit))
}

/// The parts of a tensor that a gather reads and a scatter writes.
struct Picks {
    indices: Vec<i64>,
    batches: usize,
    around: [usize; 3],
}

impl Picks {
    fn new(dims: &[usize], indices: &Tensor, indexing: &Indexing) -> Result<Self> {
        let (indices, size) = (indices.to_i64s()?, dims[indexing.axis]);
        for &index in indices.iter().filter(|_| !indexing.lenient) {
            ensure!(
                (0..size as i64).contains(&index),
                "index {index} is out of range for size {size}"
            );
        }
        let batches = dims[..indexing.batch_dims].iter().product();
        Ok(Self { indices, batches, around: around(dims, indexing.axis) })
    }

    /// Pairs positions in the tensor with positions in what is gathered.
    fn each_run(&self, visit: &mut dyn FnMut(Run)) {
        let [outer, size, len] = self.around;
        if outer == 0 || len == 0 || self.indices.is_empty() {
            return;
        }
        let per_batch = self.indices.len() / self.batches;
        for row in 0..outer {
            let batch = row / (outer / self.batches);
            for (i, &index) in self.indices[batch * per_batch..][..per_batch].iter().enumerate() {
                if (0..size as i64).contains(&index) {
                    let starts = [row * size + index as usize, row * per_batch + i];
                    visit(Run {
                        starts: starts.map(|start| (start * len) as isize),
                        steps: [1, 1],
                        len,
                    });
                }
            }
        }
    }
}

pub fn non_zero(mask: &Tensor) -> Result<Tensor> {
    let positions = (0i64..).zip(mask.data::<bool>()?).filter(|(_, set)| **set);
    Ok(Tensor::vector(positions.map(|(position, _)| position).collect()))
}
