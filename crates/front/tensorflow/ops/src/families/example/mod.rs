//! Parsing serialised `Example` and `SequenceExample` records.

mod features;

use anabranch_files::wire;
use anabranch_tensor::{Bytes, DType, Dim, Result, Shape, Tensor, ensure, err};
use rustc_hash::FxHashMap;

use features::{Column, feature_map};

use crate::Kernel;
use crate::elements::{cells, from_cells, integers, row_splits, sparse_layout, sparse_shapes};
use crate::formula::{NodeSite, Term, several};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("ParseExample", |s| {
        let (sparse, dense) = (s.attr::<usize>("Nsparse")?, s.attr::<usize>("Ndense")?);
        let keys = [input_keys(s, 2, sparse)?, input_keys(s, 2 + sparse, dense)?, vec![]];
        Parser::examples(s, keys, 2 + sparse + dense)?.emit(s)
    }),
    several("ParseExampleV2", |s| Parser::examples(s, key_vectors(s, 2)?, 5)?.emit(s)),
    several("ParseSingleExample", |s| Parser::examples(s, attr_keys(s, "")?, 1)?.emit(s)),
    several("ParseSingleSequenceExample", |s| {
        let mut next = 2;
        let mut keys = |attr| {
            let count = s.attr::<usize>(attr)?;
            next += count;
            input_keys(s, next - count, count)
        };
        let context = [keys("Ncontext_sparse")?, keys("Ncontext_dense")?, vec![]];
        let lists = [keys("Nfeature_list_sparse")?, keys("Nfeature_list_dense")?, vec![]];
        let optional = s.input(1).known_tensor()?.data()?.to_vec();
        Parser::sequences(s, context, next, lists, optional, false)?.emit(s)
    }),
    several("ParseSequenceExample", |s| {
        let optional = attr_list(s, "feature_list_dense_missing_assumed_empty")?;
        Parser::sequences(
            s,
            attr_keys(s, "context_")?,
            2,
            attr_keys(s, "feature_list_")?,
            optional,
            true,
        )?
        .emit(s)
    }),
    several("ParseSequenceExampleV2", |s| {
        let (lists, flags) = (key_vectors(s, 5)?, s.input(8).known_tensor()?);
        let optional = lists[1].iter().zip(flags.data::<bool>()?).filter(|(_, flag)| **flag);
        let optional = optional.map(|(key, _)| key.clone()).collect();
        Parser::sequences(s, key_vectors(s, 2)?, 9, lists, optional, true)?.emit(s)
    }),
];

/// The names of the sparse, dense and ragged features.
type Keys = [Vec<Bytes>; 3];

fn input_keys(s: NodeSite, first: usize, count: usize) -> Result<Vec<Bytes>> {
    (first..first + count).map(|input| s.input(input).known_tensor()?.item()).collect()
}

fn key_vectors(s: NodeSite, first: usize) -> Result<Keys> {
    let keys = |input| s.input(input).known_tensor()?.data().map(<[_]>::to_vec);
    Ok([keys(first)?, keys(first + 1)?, keys(first + 2)?])
}

fn attr_list(s: NodeSite, name: &str) -> Result<Vec<Bytes>> {
    Ok(s.attr::<Vec<&[u8]>>(name)?.into_iter().map(<[u8]>::to_vec).collect())
}

fn attr_keys(s: NodeSite, prefix: &str) -> Result<Keys> {
    Ok([
        attr_list(s, &format!("{prefix}sparse_keys"))?,
        attr_list(s, &format!("{prefix}dense_keys"))?,
        vec![],
    ])
}

struct Wanted {
    key: Bytes,
    dtype: DType,
}

impl Wanted {
    fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| err!("feature '{}': {}", self.key.escape_ascii(), error.message()))
    }
}

/// The features to take from one of a record's maps.
#[derive(Default)]
struct Request {
    sparse: Vec<Wanted>,
    dense: Vec<(Wanted, Shape)>,
    /// With the dtype of their row splits.
    ragged: Vec<(Wanted, DType)>,
}

impl Request {
    fn new(
        s: NodeSite,
        [sparse, dense, ragged]: Keys,
        prefix: &str,
        dense_types: &str,
    ) -> Result<Self> {
        let types = |name: &str| s.attr_or::<Vec<DType>>(name, vec![]);
        let wanted = |keys: Vec<Bytes>, types: Vec<DType>| {
            ensure!(
                keys.len() == types.len(),
                "{} keys do not fit {} types",
                keys.len(),
                types.len()
            );
            Ok(keys.into_iter().zip(types).map(|(key, dtype)| Wanted { key, dtype }))
        };
        Ok(Self {
            sparse: wanted(sparse, types(&format!("{prefix}sparse_types"))?)?.collect(),
            dense: wanted(dense, types(dense_types)?)?
                .zip(s.attr::<Vec<Shape>>(&format!("{prefix}dense_shapes"))?)
                .collect(),
            ragged: wanted(ragged, types(&format!("{prefix}ragged_value_types"))?)?
                .zip(types(&format!("{prefix}ragged_split_types"))?)
                .collect(),
        })
    }

    /// The shapes of the sparse and dense outputs, where `outer` comes before a feature's own axes.
    fn shapes(&self, outer: &[Dim]) -> Vec<Shape> {
        let sparse = sparse_shapes(outer.len() + 1)
            .into_iter()
            .flat_map(|shape| vec![shape; self.sparse.len()]);
        let dense =
            |shape: &Shape| outer.iter().chain(shape.dims().unwrap_or_default()).copied().collect();
        sparse.chain(self.dense.iter().map(|(_, shape)| dense(shape))).collect()
    }
}

/// Reorders the `N` outputs of each feature so that like outputs are together.
fn by_kind<const N: usize>(features: Vec<[Tensor; N]>) -> Vec<Tensor> {
    (0..N).flat_map(|kind| features.iter().map(move |outputs| outputs[kind].clone())).collect()
}

/// One map from each record of a batch, or from a lone record.
struct Records<'r> {
    maps: Vec<FxHashMap<&'r [u8], &'r [u8]>>,
    batch: &'r [usize],
}

impl<'r> Records<'r> {
    fn new(serialized: &'r Tensor, field: u64) -> Result<Self> {
        let maps = serialized.data::<Bytes>()?.iter().map(|record| feature_map(record, field));
        let maps = maps
            .collect::<Result<_>>()
            .map_err(|error| err!("not an Example: {}", error.message()))?;
        Ok(Self { maps, batch: serialized.dims() })
    }

    fn column(&self, wanted: &Wanted) -> Result<Column> {
        let mut column = Column::new(wanted.dtype);
        wanted.blame(
            self.maps.iter().try_for_each(|map| column.push(map.get(&wanted.key[..]).copied())),
        )?;
        Ok(column)
    }

    /// A column with an entry for each step of each record's list, and the number of steps in each.
    fn steps(&self, wanted: &Wanted) -> Result<(Column, Vec<usize>)> {
        let (mut column, mut lengths) = (Column::new(wanted.dtype), vec![]);
        for map in &self.maps {
            let steps = wanted
                .blame(wire::all_at(map.get(&wanted.key[..]).copied().unwrap_or_default(), 1))?;
            wanted.blame(steps.iter().try_for_each(|&step| column.push(Some(step))))?;
            lengths.push(steps.len());
        }
        Ok((column, lengths))
    }

    /// `outer` gives the lengths of the levels between the batch and the values.
    fn sparse(&self, outer: Option<Vec<usize>>, column: Column) -> Result<[Tensor; 3]> {
        let batch = self.batch.iter().map(|&len| vec![len]);
        let [indices, shape] =
            sparse_layout(&batch.chain(outer).chain([column.lengths()]).collect::<Vec<_>>())?;
        Ok([indices, column.into_values()?, shape])
    }
}

struct Parser {
    context: Request,
    /// The input that is the first dense feature's default.
    first_default: usize,
    lists: Request,
    /// The dense feature lists that a record may lack.
    optional: Vec<Bytes>,
    /// Whether the number of steps in each dense feature list is an output.
    gives_lengths: bool,
}

impl Parser {
    fn examples(s: NodeSite, keys: Keys, first_default: usize) -> Result<Self> {
        let context = Request::new(s, keys, "", "Tdense")?;
        Ok(Self {
            context,
            first_default,
            lists: Request::default(),
            optional: vec![],
            gives_lengths: false,
        })
    }

    fn sequences(
        s: NodeSite,
        context: Keys,
        first_default: usize,
        lists: Keys,
        optional: Vec<Bytes>,
        gives_lengths: bool,
    ) -> Result<Self> {
        let context = Request::new(s, context, "context_", "Tcontext_dense")?;
        let lists = Request::new(s, lists, "feature_list_", "feature_list_dense_types")?;
        Ok(Self { context, first_default, lists, optional, gives_lengths })
    }

    fn emit(self, s: NodeSite) -> Result<Vec<Term>> {
        let batch = s.input(0).known_dims()?;
        ensure!(batch.len() <= 1, "serialized records must be a scalar or a vector");
        ensure!(
            self.first_default + self.context.dense.len() <= s.all_inputs().len(),
            "a default is missing"
        );
        let lengths = if self.gives_lengths { self.lists.dense.len() } else { 0 };
        let shapes = [
            self.context.shapes(&batch),
            vec![Shape::of_rank(1); 2 * self.context.ragged.len()],
            self.lists.shapes(&[&batch[..], &[None]].concat()),
            vec![batch.iter().copied().collect(); lengths],
            vec![Shape::of_rank(1); 3 * self.lists.ragged.len()],
        ];
        let kernel = Kernel::pure(move |args| {
            Ok([self.parse_context(args)?, self.parse_lists(&args[0])?].concat())
        });
        s.kernel(kernel.shapes(shapes.concat()).pullback(|_, _| Ok(vec![])))
    }

    fn parse_context(&self, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let (records, Request { sparse, dense, ragged }) =
            (Records::new(&args[0], 1)?, &self.context);
        let sparse = sparse.iter().map(|wanted| records.sparse(None, records.column(wanted)?));
        let mut outputs = by_kind(sparse.collect::<Result<_>>()?);
        for ((wanted, shape), default) in dense.iter().zip(&args[self.first_default..]) {
            outputs.push(wanted.blame(records.column(wanted)?.dense(
                records.batch,
                shape,
                default,
            ))?);
        }
        let ragged = ragged.iter().map(|(wanted, dtype)| {
            let column = records.column(wanted)?;
            let splits = row_splits(*dtype, &column.lengths())?;
            Ok([column.into_values()?, splits])
        });
        Ok([outputs, by_kind(ragged.collect::<Result<_>>()?)].concat())
    }

    fn parse_lists(&self, serialized: &Tensor) -> Result<Vec<Tensor>> {
        let Request { sparse, dense, ragged } = &self.lists;
        if sparse.len() + dense.len() + ragged.len() == 0 {
            return Ok(vec![]);
        }
        let records = Records::new(serialized, 2)?;
        let sparse = sparse.iter().map(|wanted| {
            records.steps(wanted).and_then(|(column, steps)| records.sparse(Some(steps), column))
        });
        let dense = dense.iter().map(|(wanted, shape)| self.dense_list(&records, wanted, shape));
        let mut dense = by_kind(dense.collect::<Result<_>>()?);
        dense.truncate(self.lists.dense.len() * if self.gives_lengths { 2 } else { 1 });
        let ragged = ragged.iter().map(|(wanted, dtype)| {
            let (column, steps) = records.steps(wanted)?;
            let inner = row_splits(*dtype, &column.lengths())?;
            Ok([column.into_values()?, row_splits(*dtype, &steps)?, inner])
        });
        Ok([
            by_kind(sparse.collect::<Result<_>>()?),
            dense,
            by_kind(ragged.collect::<Result<_>>()?),
        ]
        .concat())
    }

    /// The steps of each record, padded with zeros to the longest, and their numbers.
    fn dense_list(&self, records: &Records, wanted: &Wanted, shape: &Shape) -> Result<[Tensor; 2]> {
        let present = records.maps.iter().all(|map| map.contains_key(&wanted.key[..]));
        if !present && !self.optional.contains(&wanted.key) {
            return wanted.blame(Err(err!("the list is required, but missing")));
        }
        let ((column, lengths), none) =
            (records.steps(wanted)?, Tensor::zeros(wanted.dtype, &[0])?);
        let steps = wanted.blame(column.dense(&[lengths.iter().sum()], shape, &none))?;
        let (longest, width) = (
            lengths.iter().copied().max().unwrap_or(0),
            steps.dims()[1..].iter().product::<usize>(),
        );
        let dims = [records.batch, &[longest], &steps.dims()[1..]].concat();
        let zeros = Tensor::zeros(wanted.dtype, &dims)?;
        let (given, mut padded) = (cells(&steps)?, cells(&zeros)?);
        let mut given = &given[..];
        for (record, len) in lengths.iter().enumerate() {
            padded[record * longest * width..][..len * width]
                .copy_from_slice(given.split_off(..len * width).unwrap_or_default());
        }
        Ok([
            from_cells(wanted.dtype, &dims, &padded)?,
            integers(DType::I64, records.batch, &lengths)?,
        ])
    }
}
