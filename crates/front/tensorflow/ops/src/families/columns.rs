//! Feature columns: reading them from CSV records, and crossing them.

use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, bail, ensure, err, memory};
use siphasher::sip::SipHasher24;

use crate::Kernel;
use crate::elements::{dims_of, row_splits, sparse_layout, sparse_shapes, split_ranges};
use crate::formula::{NodeSite, Term, several};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("DecodeCSV", super::csv::decode),
    several("SparseCross", |s| sparse_cross(s, Crossing::from_attrs(s)?)),
    several("SparseCrossV2", |s| {
        let separator = s.all_inputs().pop().ok_or_else(|| err!("the separator is missing"))?;
        sparse_cross(s, Crossing::Joined(separator.known_tensor()?.item()?))
    }),
    several("SparseCrossHashed", |s| {
        let [.., buckets, strong, salt] = s.all_inputs()[..] else { bail!("an input is missing") };
        let [first, second] = salt.known_ints()?[..] else { bail!("the salt must be two numbers") };
        let salt = strong.known_tensor()?.item::<bool>()?.then_some([first as u64, second as u64]);
        sparse_cross(s, Crossing::Hashed { key: None, salt, buckets: buckets.known_int()? })
    }),
    several("RaggedCross", ragged_cross),
];

/// A feature's values, and the positions of those of each row.
struct Column<'t> {
    values: &'t Tensor,
    rows: Vec<Vec<usize>>,
}

impl<'t> Column<'t> {
    fn dense(values: &'t Tensor) -> Result<Self> {
        let [rows, width] = dims_of(values, "a dense column")?;
        Ok(Self {
            values,
            rows: (0..rows).map(|row| (row * width..(row + 1) * width).collect()).collect(),
        })
    }

    fn sparse(indices: &Tensor, values: &'t Tensor, shape: &Tensor) -> Result<Self> {
        let &[count @ (0..), _] = &shape.to_i64s()?[..] else {
            bail!("a sparse column must be a matrix")
        };
        ensure!(
            indices.dims() == [values.len(), 2],
            "the indices of a sparse column do not fit its values"
        );
        let mut rows = memory::filled(vec![], count as usize)?;
        for (at, &[row, _]) in indices.to_i64s()?.as_chunks().0.iter().enumerate() {
            rows.get_mut(row as usize)
                .ok_or_else(|| err!("a sparse column has no row {row}"))?
                .push(at);
        }
        Ok(Self { values, rows })
    }

    fn ragged(values: &'t Tensor, splits: &Tensor) -> Result<Self> {
        Ok(Self {
            values,
            rows: split_ranges(splits, values.len())?.into_iter().map(Vec::from_iter).collect(),
        })
    }

    fn texts(&self) -> Result<Vec<Bytes>> {
        match self.values.data() {
            Ok(texts) => Ok(texts.to_vec()),
            Err(_) => Ok(self.values.to_i64s()?.iter().map(|n| n.to_string().into()).collect()),
        }
    }

    fn fingerprints(&self, salt: Option<[u64; 2]>) -> Result<Vec<u64>> {
        let hash = |text: &Bytes| match salt {
            Some([first, second]) => SipHasher24::new_with_keys(first, second).hash(text),
            None => super::farmhash::fingerprint(text),
        };
        match self.values.data::<Bytes>() {
            Ok(texts) => Ok(texts.iter().map(hash).collect()),
            Err(_) => Ok(self.values.to_i64s()?.into_iter().map(|n| n as u64).collect()),
        }
    }
}

/// TensorFlow's way to make one fingerprint of two.
fn combine_fingerprints(a: u64, b: u64) -> u64 {
    const FACTOR: u64 = 0xc6a4_a793_5bd1_e995;
    let (mix, scale) = (|x: u64| x ^ (x >> 47), |x: u64| x.wrapping_mul(FACTOR));
    mix(scale(mix(scale(a ^ FACTOR ^ scale(mix(scale(b)))))))
}

/// How one value of each column make a value of the cross.
enum Crossing {
    Joined(Bytes),
    /// Without a key to start from, the columns must be strings.
    Hashed {
        key: Option<u64>,
        salt: Option<[u64; 2]>,
        buckets: i64,
    },
}

impl Crossing {
    fn from_attrs(s: NodeSite) -> Result<Self> {
        let (key, buckets) = (s.attr::<i64>("hash_key")? as u64, s.attr::<i64>("num_buckets")?);
        Ok(if s.attr("hashed_output")? {
            Self::Hashed { key: Some(key), salt: None, buckets }
        } else {
            Self::Joined(b"_X_".into())
        })
    }

    /// Every combination in each row, the last column changing fastest, and their number in each.
    fn cross(&self, columns: &[Column]) -> Result<(Tensor, Vec<usize>)> {
        let rows = columns.first().map_or(0, |column| column.rows.len());
        ensure!(
            columns.iter().all(|column| column.rows.len() == rows),
            "the columns differ in their number of rows"
        );
        let count = |row: usize| {
            columns
                .iter()
                .fold(1usize, |count, column| count.saturating_mul(column.rows[row].len()))
        };
        let counts: Vec<_> = (0..rows).map(count).collect();
        let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
        let mut picks = memory::with_capacity(total.saturating_mul(columns.len()))?;
        for (row, &count) in counts.iter().enumerate() {
            for combination in 0..count {
                let mut period = count;
                picks.extend(columns.iter().map(|column| {
                    period /= column.rows[row].len();
                    column.rows[row][combination / period % column.rows[row].len()]
                }));
            }
        }
        let combinations = picks.chunks(columns.len().max(1));
        let values = match self {
            Self::Joined(separator) => {
                let texts = columns.iter().map(Column::texts).collect::<Result<Vec<_>>>()?;
                let join = |picks: &[usize]| {
                    texts
                        .iter()
                        .zip(picks)
                        .map(|(all, &at)| &all[at][..])
                        .collect::<Vec<_>>()
                        .join(&separator[..])
                };
                Tensor::vector(combinations.map(join).collect())
            }
            &Self::Hashed { key, salt, buckets } => {
                let are_texts = columns.iter().all(|column| column.values.dtype() == DType::String);
                ensure!(are_texts || key.is_some(), Unimplemented, "only strings can be crossed");
                let prints = columns.iter().map(|column| column.fingerprints(salt));
                let prints = prints.collect::<Result<Vec<_>>>()?;
                let buckets = if buckets > 0 { buckets } else { i64::MAX } as u64;
                let bucket = |picks: &[usize]| {
                    let own = prints.iter().zip(picks).map(|(all, &at)| all[at]);
                    let hash = key.into_iter().chain(own).reduce(combine_fingerprints);
                    (hash.unwrap_or_default() % buckets) as i64
                };
                Tensor::vector(combinations.map(bucket).collect())
            }
        };
        Ok((values, counts))
    }
}

/// The columns that `count` indices, then as many values and as many shapes, make.
fn sparse_columns(args: &[Tensor], count: usize) -> impl Iterator<Item = Result<Column<'_>>> {
    (0..count).map(move |i| Column::sparse(&args[i], &args[count + i], &args[2 * count + i]))
}

fn sparse_cross(s: NodeSite, crossing: Crossing) -> Result<Vec<Term>> {
    let (sparse, dense) = (s.attr::<usize>("N")?, s.attr::<Vec<DType>>("dense_types")?.len());
    ensure!(3 * sparse + dense <= s.all_inputs().len(), "a sparse column is incomplete");
    let kernel = Kernel::pure(move |args| {
        let columns = sparse_columns(args, sparse)
            .chain(args[3 * sparse..][..dense].iter().map(Column::dense));
        let (values, counts) = crossing.cross(&columns.collect::<Result<Vec<_>>>()?)?;
        let [indices, shape] = sparse_layout(&[vec![counts.len()], counts])?;
        Ok(vec![indices, values, shape])
    });
    s.kernel(kernel.shapes(sparse_shapes(2)))
}

fn ragged_cross(s: NodeSite) -> Result<Vec<Term>> {
    let (crossing, dtype) = (Crossing::from_attrs(s)?, s.attr("out_row_splits_type")?);
    let order = s.attr::<&str>("input_order")?.to_owned();
    let (ragged, sparse) = (order.matches('R').count(), order.matches('S').count());
    ensure!(
        order.len() + ragged + 2 * sparse == s.all_inputs().len(),
        "input_order does not fit the inputs"
    );
    let kernel = Kernel::pure(move |args| {
        let mut ragged_columns = (0..ragged).map(|i| Column::ragged(&args[i], &args[ragged + i]));
        let mut sparse_columns = sparse_columns(&args[2 * ragged..], sparse);
        let mut dense_columns = args[2 * ragged + 3 * sparse..].iter().map(Column::dense);
        let columns = order.bytes().filter_map(|kind| match kind {
            b'R' => ragged_columns.next(),
            b'S' => sparse_columns.next(),
            _ => dense_columns.next(),
        });
        let (values, counts) = crossing.cross(&columns.collect::<Result<Vec<_>>>()?)?;
        Ok(vec![values, row_splits(dtype, &counts)?])
    });
    s.kernel(kernel.shapes([Shape::of_rank(1), Shape::of_rank(1)]))
}
