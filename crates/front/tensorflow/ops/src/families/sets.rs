//! Sets along the last axis of dense and sparse tensors.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, bail, ensure, err, strides};

use crate::Kernel;
use crate::elements::{cast, dims_of, integers};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("DenseToDenseSetOperation", |s| operation(s, 1)),
    several("DenseToSparseSetOperation", |s| operation(s, 1)),
    several("SparseToSparseSetOperation", |s| operation(s, 3)),
    single("SetSize", size),
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Member {
    Number(i64),
    Text(Bytes),
}

fn members(values: &Tensor) -> Result<Vec<Member>> {
    match values.data::<Bytes>() {
        Ok(texts) => Ok(texts.iter().cloned().map(Member::Text).collect()),
        Err(_) => Ok(values.to_i64s()?.into_iter().map(Member::Number).collect()),
    }
}

fn tensor_of(members: Vec<Member>, dtype: DType) -> Result<Tensor> {
    let (mut numbers, mut texts) = (vec![], vec![]);
    for member in members {
        match member {
            Member::Number(number) => numbers.push(number),
            Member::Text(text) => texts.push(text),
        }
    }
    if dtype == DType::String {
        Ok(Tensor::vector(texts))
    } else {
        cast(&Tensor::vector(numbers), dtype)
    }
}

struct Sets {
    /// All axes but the last.
    dims: Vec<usize>,
    /// The sets that are not empty, by their coordinates.
    filled: BTreeMap<Vec<usize>, BTreeSet<Member>>,
}

impl Sets {
    /// From a dense tensor, or the three parts of a sparse one.
    fn new(parts: &[Tensor], validate: bool) -> Result<Self> {
        let sizes = |x: &Tensor| -> Result<Vec<usize>> {
            let size = |n: i64| n.try_into().map_err(|_| err!("an index or size is negative"));
            x.to_i64s()?.into_iter().map(size).collect()
        };
        let dims = if let [_, _, shape] = parts { sizes(shape)? } else { parts[0].dims().into() };
        let rank = dims.len();
        ensure!(rank >= 2, "a tensor of sets needs at least two axes, but has shape {dims:?}");
        let (values, indices): (_, Vec<usize>) = match parts {
            [indices, values, _] => {
                let fits = dims_of(indices, "the indices")? == [values.len(), rank];
                ensure!(fits, "the indices do not fit the values and the shape");
                (values, sizes(indices)?)
            }
            _ => {
                let steps = &strides(&dims);
                let coordinates =
                    |at| steps.iter().zip(&dims).map(move |(step, dim)| at / step % dim);
                (&parts[0], (0..parts[0].len()).flat_map(coordinates).collect())
            }
        };
        let in_order = indices.chunks(rank).is_sorted_by(|a, b| a < b);
        ensure!(in_order || !validate, "sparse indices are repeated or out of order");
        let mut filled = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, member) in indices.chunks(rank).zip(members(values)?) {
            let inside = index.iter().zip(&dims).all(|(at, dim)| at < dim);
            ensure!(inside, "index {index:?} is outside shape {dims:?}");
            filled.entry(index[..rank - 1].to_vec()).or_default().insert(member);
        }
        Ok(Self { dims: dims[..rank - 1].to_vec(), filled })
    }
}

/// The first operand is made of `first` inputs.
fn operation(s: NodeSite, first: usize) -> Result<Vec<Term>> {
    let (validate, dtype) = (s.attr("validate_indices")?, s.attr("T")?);
    let keeps: fn(bool, bool) -> bool = match &*s.attr::<&str>("set_operation")?.to_lowercase() {
        "a-b" => |a, b| a && !b,
        "b-a" => |a, b| b && !a,
        "intersection" => |a, b| a && b,
        "union" => |a, b| a || b,
        other => bail!("there is no set operation '{other}'"),
    };
    let kernel = Kernel::pure(move |args| {
        let (a, b) = (Sets::new(&args[..first], validate)?, Sets::new(&args[first..], validate)?);
        ensure!(a.dims == b.dims, "sets of shapes {:?} and {:?} do not pair up", a.dims, b.dims);
        let (mut indices, mut values, mut width, none) = (vec![], vec![], 0, BTreeSet::new());
        for place in a.filled.keys().chain(b.filled.keys()).collect::<BTreeSet<_>>() {
            let [a, b] = [&a, &b].map(|sets| sets.filled.get(place).unwrap_or(&none));
            let kept = a.union(b).filter(|member| keeps(a.contains(member), b.contains(member)));
            for (column, member) in kept.enumerate() {
                indices.extend(place.iter().copied().chain([column]));
                values.push(member.clone());
                width = width.max(column + 1);
            }
        }
        let dims = [&a.dims[..], &[width]].concat();
        Ok(vec![
            integers(DType::I64, &[values.len(), dims.len()], &indices)?,
            tensor_of(values, dtype)?,
            integers(DType::I64, &[dims.len()], &dims)?,
        ])
    });
    s.kernel(kernel.shapes([2, 1, 1].map(Shape::of_rank)))
}

fn size(s: NodeSite) -> Result<Term> {
    let validate = s.attr("validate_indices")?;
    Ok(s.call(Kernel::pure(move |args| {
        let sets = Sets::new(args, validate)?;
        let mut sizes = Tensor::zeros(DType::I32, &sets.dims)?;
        let (steps, elements) = (strides(&sets.dims), sizes.data_mut::<i32>()?);
        for (place, set) in &sets.filled {
            let position: usize = place.iter().zip(&steps).map(|(at, step)| at * step).sum();
            elements[position] = set.len() as i32;
        }
        Ok(vec![sizes])
    })))
}
