//! Queues. An op that has to wait does so until another thread helps it or the run is stopped.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anabranch_ir::{Datum, Effects, Env, Prim, Value, Values};
use anabranch_tensor::memory::Charge;
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, bail, ensure, err};

use super::lists::{rows, stacked};
use super::random::Stream;
use crate::kernel::{evaluate, tensors};
use crate::registry::{Op, multi, op};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    op("FIFOQueue", create),
    op("FIFOQueueV2", create),
    op("PaddingFIFOQueue", create),
    op("PaddingFIFOQueueV2", create),
    op("PriorityQueue", create),
    op("PriorityQueueV2", create),
    op("RandomShuffleQueue", create),
    op("RandomShuffleQueueV2", create),
    multi("QueueEnqueue", enqueue),
    multi("QueueEnqueueV2", enqueue),
    multi("QueueEnqueueMany", enqueue_many),
    multi("QueueEnqueueManyV2", enqueue_many),
    multi("QueueDequeue", dequeue),
    multi("QueueDequeueV2", dequeue),
    multi("QueueDequeueMany", |cx| dequeue_many(cx, false)),
    multi("QueueDequeueManyV2", |cx| dequeue_many(cx, false)),
    multi("QueueDequeueUpTo", |cx| dequeue_many(cx, true)),
    multi("QueueDequeueUpToV2", |cx| dequeue_many(cx, true)),
    multi("QueueSize", size),
    multi("QueueSizeV2", size),
    multi("QueueIsClosed", is_closed),
    multi("QueueIsClosedV2", is_closed),
    multi("QueueClose", close),
    multi("QueueCloseV2", close),
];

/// How often a waiting op looks at whether the run has been stopped.
const POLL: Duration = Duration::from_millis(10);

enum Order {
    Arrival,
    /// By the first component, an int64, lowest first.
    Priority,
    /// At random, while more than this many are left or the queue is closed.
    Shuffled(Arc<Stream>, usize),
}

struct Queue {
    dtypes: Vec<DType>,
    /// One for each component, or none.
    shapes: Vec<Shape>,
    capacity: usize,
    order: Order,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    items: VecDeque<Vec<Tensor>>,
    /// For the places of the items. Their tensors are counted anyway, but may all be the same one.
    places: Charge,
    closed: bool,
    /// Whether enqueues that were waiting when it closed must give up.
    cancelled: bool,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn place_bytes(&self) -> usize {
        size_of::<Vec<Tensor>>() + self.dtypes.len() * size_of::<Tensor>()
    }

    fn wait(&self, env: &Env, until: impl Fn(&State) -> bool) -> Result<MutexGuard<'_, State>> {
        let mut state = self.lock();
        while !until(&state) {
            env.check_stop()?;
            state =
                self.changed.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        self.changed.notify_all();
        Ok(state)
    }

    fn push(&self, items: Vec<Vec<Tensor>>, env: &Env) -> Result<()> {
        ensure!(!self.lock().closed, Cancelled, "the queue is closed");
        for item in items {
            let dtypes: Vec<_> = item.iter().map(Tensor::dtype).collect();
            ensure!(dtypes == self.dtypes, "the queue holds {:?}, not {dtypes:?}", self.dtypes);
            for (component, shape) in item.iter().zip(&self.shapes) {
                ensure!(
                    shape.admits(component.dims()),
                    "the queue holds shape {shape}, not {}",
                    component.shape()
                );
            }
            let item: Vec<_> = item.into_iter().map(Tensor::detached).collect::<Result<_>>()?;
            let mut state =
                self.wait(env, |state| state.cancelled || state.items.len() < self.capacity)?;
            ensure!(!state.cancelled, Cancelled, "the queue is closed");
            let priority = |item: &[Tensor]| item[0].item::<i64>().ok();
            let position = match self.order {
                Order::Priority => {
                    state.items.partition_point(|other| priority(other) <= priority(&item))
                }
                _ => state.items.len(),
            };
            Charge::lasting(self.place_bytes())?;
            state.places = Charge::new((state.items.len() + 1) * self.place_bytes());
            state.items.insert(position, item);
        }
        Ok(())
    }

    /// Takes `count` items. If the queue closes first it gives what there was when `fewer` allows,
    /// and otherwise puts that back.
    fn pop(&self, count: usize, fewer: bool, env: &Env) -> Result<Vec<Vec<Tensor>>> {
        let reserve = if let Order::Shuffled(_, reserve) = self.order { reserve } else { 0 };
        let mut taken = vec![];
        let failure = loop {
            if taken.len() == count {
                return Ok(taken);
            }
            match self.wait(env, |state| state.closed || state.items.len() > reserve) {
                Err(stopped) => break stopped,
                Ok(state) if state.items.is_empty() && fewer && !taken.is_empty() => {
                    return Ok(taken);
                }
                Ok(state) if state.items.is_empty() => {
                    break err!(
                        OutOfRange,
                        "the queue is closed and has {} of the {count} items asked for",
                        taken.len()
                    );
                }
                Ok(mut state) => {
                    let position = if let Order::Shuffled(stream, _) = &self.order {
                        stream.below(state.items.len())
                    } else {
                        0
                    };
                    taken.extend(state.items.swap_remove_front(position));
                    state.places = Charge::new(state.items.len() * self.place_bytes());
                }
            }
        };
        let mut state = self.lock();
        taken.into_iter().rev().for_each(|item| state.items.push_front(item));
        Err(failure)
    }

    /// One component of several items as a batch, padded with zeros to the largest.
    fn batch(&self, items: &[Vec<Tensor>], component: usize) -> Result<Tensor> {
        let Some(declared) = self.shapes.get(component).and_then(Shape::dims) else {
            bail!("a queue needs the shapes of its components to give a batch")
        };
        let largest = |axis: usize| items.iter().map(|item| item[component].dims()[axis]).max();
        let dims: Dims = declared
            .iter()
            .enumerate()
            .map(|(axis, dim)| dim.or(largest(axis)).unwrap_or(0))
            .collect();
        if items.is_empty() {
            return Tensor::zeros(self.dtypes[component], &[&[0], &dims[..]].concat());
        }
        let pad = |item: &Vec<Tensor>| {
            let x = &item[component];
            let high = dims.iter().zip(x.dims()).map(|(full, dim)| full - dim).collect();
            let pad = Prim::Pad { low: Dims::from_elem(0, dims.len()), high };
            evaluate(&pad, &[x.clone(), Tensor::zeros(x.dtype(), &[])?])
        };
        stacked(&items.iter().map(pad).collect::<Result<Vec<_>>>()?)
    }
}

fn create(cx: &mut Context) -> Result<Value> {
    let (mut dtypes, mut shapes): (Vec<DType>, Vec<Shape>) =
        (cx.attr("component_types")?, cx.attr("shapes")?);
    let order = match &cx.node().op {
        op if op.starts_with("Random") => {
            Order::Shuffled(Stream::of(cx)?, cx.attr("min_after_dequeue")?)
        }
        op if op.starts_with("Priority") => {
            dtypes.insert(0, DType::I64);
            shapes.splice(..0, (!shapes.is_empty()).then(Shape::scalar));
            Order::Priority
        }
        _ => Order::Arrival,
    };
    ensure!(
        shapes.is_empty() || shapes.len() == dtypes.len(),
        "each component needs a shape, or none does"
    );
    let capacity = cx.attr::<i64>("capacity")?.try_into().unwrap_or(usize::MAX);
    let (state, changed) = Default::default();
    Kernel::handle(cx.shared(|| Queue { dtypes, shapes, capacity, order, state, changed })?)
        .single(cx)
}

/// A kernel that works on the queue that is its first operand, and is given the others. Even one
/// that only looks may be how a loop waits.
fn on_queue(
    work: impl Fn(&Queue, Vec<Tensor>, &Env) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Kernel {
    Kernel::general(Effects::ALL | Effects::WAITS, move |args, env| {
        let results = work(Kernel::open(&args[0], "a queue")?, tensors(&args[1..])?, env)?;
        Ok(results.into_iter().map(Datum::Tensor).collect())
    })
}

/// The shapes that the queue declares, if the node that makes it is in sight.
fn declared(cx: &Context) -> Result<Vec<Shape>> {
    let maker = Kernel::maker(cx, cx.input(0)?).filter(|node| !node.op.starts_with("Priority"));
    Ok(maker.map(|node| node.get_opt("shapes")).transpose()?.flatten().unwrap_or_default())
}

fn enqueue(cx: &mut Context) -> Result<Values> {
    on_queue(|queue, item, env| queue.push(vec![item], env).map(|()| vec![])).emit(cx)
}

fn enqueue_many(cx: &mut Context) -> Result<Values> {
    let kernel = on_queue(|queue, batches, env| {
        let columns: Vec<_> = batches.iter().map(rows).collect::<Result<_>>()?;
        let count = columns.first().map_or(0, Vec::len);
        ensure!(
            columns.iter().all(|column| column.len() == count),
            "the components differ in their number of rows"
        );
        let item = |row: usize| columns.iter().map(|column| column[row].clone()).collect();
        queue.push((0..count).map(item).collect(), env).map(|()| vec![])
    });
    kernel.emit(cx)
}

fn dequeue(cx: &mut Context) -> Result<Values> {
    on_queue(|queue, _, env| Ok(queue.pop(1, false, env)?.concat())).shapes(declared(cx)?).emit(cx)
}

fn dequeue_many(cx: &mut Context, fewer: bool) -> Result<Values> {
    let kernel = on_queue(move |queue, args, env| {
        let count = args[0]
            .item::<i32>()?
            .try_into()
            .map_err(|_| err!("the number of items is negative"))?;
        ensure!(
            !queue.shapes.is_empty(),
            "a queue needs the shapes of its components to give a batch"
        );
        let items = queue.pop(count, fewer, env)?;
        (0..queue.dtypes.len()).map(|component| queue.batch(&items, component)).collect()
    });
    kernel.shapes(declared(cx)?.iter().map(super::lists::batched)).emit(cx)
}

fn size(cx: &mut Context) -> Result<Values> {
    let kernel = on_queue(|queue, _, _| Ok(vec![Tensor::scalar(queue.lock().items.len() as i32)]));
    kernel.shapes([Shape::scalar()]).emit(cx)
}

fn is_closed(cx: &mut Context) -> Result<Values> {
    on_queue(|queue, _, _| Ok(vec![Tensor::scalar(queue.lock().closed)]))
        .shapes([Shape::scalar()])
        .emit(cx)
}

fn close(cx: &mut Context) -> Result<Values> {
    let cancel: bool = cx.attr("cancel_pending_enqueues")?;
    let kernel = on_queue(move |queue, _, env| {
        let mut state = queue.wait(env, |_| true)?;
        (state.closed, state.cancelled) = (true, state.cancelled || cancel);
        Ok(vec![])
    });
    kernel.emit(cx)
}
