//! `tf.data` pipelines over tensors in memory. A dataset is a recipe, and each pass over it is a
//! cursor. Elements are made one at a time, in order, by the thread that asks for them.

mod buffers;
mod functions;
mod iterators;
mod sources;

use std::sync::Arc;

use anabranch_ir::{Datum, Effects, Env, Value, deeper};
use anabranch_tensor::{Result, Shape, Tensor, ensure};

pub(crate) use functions::{function_attr, translate};

use crate::import::callees::Structure;
use crate::registry::{Op, multi, op, structural};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    op("RangeDataset", |cx| make(cx, sources::range)),
    op("TensorDataset", |cx| make(cx, sources::single)),
    op("TensorSliceDataset", |cx| make(cx, sources::slices)),
    op("TakeDataset", |cx| make(cx, sources::take)),
    op("SkipDataset", |cx| make(cx, sources::skip)),
    op("RepeatDataset", |cx| make(cx, sources::repeat)),
    op("BatchDataset", |cx| make(cx, sources::batch)),
    op("BatchDatasetV2", |cx| make(cx, sources::batch)),
    op("ParallelBatchDataset", |cx| make(cx, sources::batch)),
    op("PaddedBatchDataset", |cx| make(cx, buffers::padded_batch)),
    op("PaddedBatchDatasetV2", |cx| make(cx, buffers::padded_batch)),
    op("WindowDataset", |cx| make(cx, buffers::window)),
    op("ShardDataset", |cx| make(cx, sources::shard)),
    op("UniqueDataset", |cx| make(cx, sources::unique)),
    op("AssertCardinalityDataset", |cx| make(cx, sources::assert_size)),
    op("ShuffleDataset", shuffle),
    op("ShuffleDatasetV3", shuffle),
    op("ShuffleAndRepeatDataset", shuffle),
    op("ShuffleAndRepeatDatasetV2", shuffle),
    op("CacheDataset", |cx| maker(buffers::cache).effects(Effects::WRITES).single(cx)),
    op("CacheDatasetV2", |cx| maker(buffers::cache).effects(Effects::WRITES).single(cx)),
    // Each shuffle or cache has its own state, so these stand for nothing.
    op("DummySeedGenerator", |cx| Kernel::handle(Arc::new(())).single(cx)),
    op("DummyMemoryCache", |cx| Kernel::handle(Arc::new(())).single(cx)),
    op("UnbatchDataset", |cx| make(cx, sources::unbatch)),
    op("ZipDataset", |cx| make(cx, sources::zip)),
    op("ConcatenateDataset", |cx| make(cx, sources::concatenate)),
    // These change how elements are made, but not which.
    op("PrefetchDataset", |cx| cx.input(0)),
    op("OptionsDataset", |cx| cx.input(0)),
    op("RewriteDataset", |cx| cx.input(0)),
    op("PrivateThreadPoolDataset", |cx| cx.input(0)),
    op("MaxIntraOpParallelismDataset", |cx| cx.input(0)),
    op("ModelDataset", |cx| cx.input(0)),
    op("OptimizeDataset", |cx| cx.input(0)),
    op("OptimizeDatasetV2", |cx| cx.input(0)),
    op("FinalizeDataset", |cx| cx.input(0)),
    structural("MapDataset", Structure::Dataset),
    structural("ParallelMapDataset", Structure::Dataset),
    structural("ParallelMapDatasetV2", Structure::Dataset),
    structural("FlatMapDataset", Structure::Dataset),
    structural("InterleaveDataset", Structure::Dataset),
    structural("ParallelInterleaveDatasetV4", Structure::Dataset),
    structural("ParallelFilterDataset", Structure::Dataset),
    structural("FilterDataset", Structure::Dataset),
    structural("TakeWhileDataset", Structure::Dataset),
    structural("ScanDataset", Structure::Dataset),
    structural("ReduceDataset", Structure::Dataset),
    structural("OneShotIterator", Structure::Dataset),
    op("DatasetCardinality", cardinality),
    multi("DatasetToSingleElement", single_element),
    op("Iterator", iterators::shared),
    op("IteratorV2", iterators::shared),
    op("AnonymousIteratorV3", iterators::anonymous),
    multi("MakeIterator", iterators::start),
    multi("IteratorGetNext", iterators::next),
    multi("IteratorGetNextSync", iterators::next),
    op("IteratorGetNextAsOptional", iterators::next_optional),
    op("IteratorToStringHandle", iterators::to_name),
    op("IteratorFromStringHandle", iterators::from_name),
    op("IteratorFromStringHandleV2", iterators::from_name),
];

/// How many datasets may be built on one another.
const MAX_STAGES: usize = 1000;

type Element = Vec<Datum>;
type Next = dyn FnMut(&Env) -> Result<Option<Element>> + Send;

/// One pass over a dataset.
struct Cursor(Option<Box<Next>>);

impl Cursor {
    fn new(next: impl FnMut(&Env) -> Result<Option<Element>> + Send + 'static) -> Self {
        Self(Some(Box::new(next)))
    }

    /// The next element. Once there has been none, there never is again.
    fn next(&mut self, env: &Env) -> Result<Option<Element>> {
        env.check_stop()?;
        let Some(next) = &mut self.0 else { return Ok(None) };
        let element = deeper(|| next(env))?;
        self.0.take_if(|_| element.is_none());
        Ok(element)
    }
}

/// The number of elements, as far as it is known without making them.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Exactly(u64),
    Endless,
    Unknown,
}

#[derive(Clone)]
struct Dataset {
    open: Arc<dyn Fn() -> Cursor + Send + Sync>,
    size: Size,
    stages: usize,
}

impl Dataset {
    fn new(size: Size, open: impl Fn() -> Cursor + Send + Sync + 'static) -> Self {
        Self { open: Arc::new(open), size, stages: 1 }
    }

    fn of(datum: &Datum) -> Result<Self> {
        Kernel::open(datum, "a dataset").cloned()
    }

    fn cursor(&self) -> Cursor {
        deeper(|| (self.open)())
    }

    /// A dataset whose elements `next` makes from a cursor over this one. Each pass has a clone of it.
    fn stage(
        self,
        size: Size,
        next: impl FnMut(&mut Cursor, &Env) -> Result<Option<Element>> + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::new(size, move || {
            let (mut input, mut next) = (self.cursor(), next.clone());
            Cursor::new(move |env| next(&mut input, env))
        })
    }

    /// The elements of the datasets that `expand` makes of this one's.
    fn flat_map(
        self,
        expand: impl Fn(Element, &Env) -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        let expand = Arc::new(expand);
        Self::new(Size::Unknown, move || {
            let (mut outer, mut inner, expand) = (self.cursor(), Cursor(None), expand.clone());
            Cursor::new(move |env| {
                loop {
                    if let Some(element) = inner.next(env)? {
                        return Ok(Some(element));
                    }
                    let Some(element) = outer.next(env)? else { return Ok(None) };
                    inner = expand(element, env)?.cursor();
                }
            })
        })
    }
}

fn detached(args: &[Datum]) -> Result<Element> {
    args.iter().cloned().map(Datum::detached).collect()
}

/// Adds an op that gives the dataset that `build` makes of its operands.
fn make(
    cx: &mut Context,
    build: impl Fn(&[Datum]) -> Result<Dataset> + Send + Sync + 'static,
) -> Result<Value> {
    maker(build).single(cx)
}

fn maker(build: impl Fn(&[Datum]) -> Result<Dataset> + Send + Sync + 'static) -> Kernel {
    Kernel::general(Effects::MAY_FAIL, move |args, _| {
        let below = args.iter().filter_map(|arg| Dataset::of(arg).ok()).map(|input| input.stages);
        let stages = below.max().unwrap_or(0) + 1;
        ensure!(stages <= MAX_STAGES, ResourceExhausted, "a pipeline has over {MAX_STAGES} stages");
        Ok(vec![Datum::Opaque(Arc::new(Dataset { stages, ..build(&detached(args)?)? }))])
    })
}

/// It has an effect, since each run of the node starts the passes' seeds anew.
fn shuffle(cx: &mut Context) -> Result<Value> {
    let (varies, repeats) = (cx.attr("reshuffle_each_iteration")?, cx.node().op.contains("Repeat"));
    let making = maker(move |args| {
        let shuffled = buffers::shuffle(args, varies)?;
        if repeats { sources::repeated(shuffled, &args[4]) } else { Ok(shuffled) }
    });
    making.effects(Effects::WRITES).single(cx)
}

/// Adds an op that runs a pipeline, whose functions may have any effect, and gives an element.
fn consume(
    cx: &mut Context,
    run: impl Fn(&[Datum], &Env) -> Result<Element> + Send + Sync + 'static,
) -> Result<anabranch_ir::Values> {
    Kernel::general(Effects::ALL, run).shapes(cx.attr::<Vec<Shape>>("output_shapes")?).emit(cx)
}

fn cardinality(cx: &mut Context) -> Result<Value> {
    let kernel = Kernel::general(Effects::MAY_FAIL, |args, _| {
        let count = match Dataset::of(&args[0])?.size {
            Size::Exactly(count) => count as i64,
            Size::Endless => -1,
            Size::Unknown => -2,
        };
        Ok(vec![Tensor::scalar(count).into()])
    });
    kernel.shapes([Shape::scalar()]).single(cx)
}

fn single_element(cx: &mut Context) -> Result<anabranch_ir::Values> {
    consume(cx, |args, env| {
        let mut cursor = Dataset::of(&args[0])?.cursor();
        match (cursor.next(env)?, cursor.next(env)?) {
            (Some(element), None) => Ok(element),
            _ => anabranch_tensor::bail!("the dataset does not have exactly one element"),
        }
    })
}
