//! The messages between the tasks of a cluster, as bytes for someone else to carry.
//!
//! Every task opens the same model and is given every call. Each makes the same partition and runs
//! its own parts. A run starts with an [`Agenda`] from task 0, by which the others check that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anabranch_files::wire::{self, Writer};
use anabranch_ir::{Datum, Env, List};
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, bail, ensure, err};
use anabranch_transform::partition::Channel;

/// How one task reaches the others during one run. Several threads may use it at once.
pub trait Peers: Send + Sync {
    /// Starts a message on its way. Those on one channel arrive in order.
    fn send(&self, task: usize, channel: usize, message: &[u8]) -> Result<()>;

    /// The next message on a channel, if one comes in time.
    fn receive(&self, channel: usize, patience: Duration) -> Result<Option<Vec<u8>>>;
}

fn wait(peers: &dyn Peers, channel: usize, env: &Env) -> Result<Vec<u8>> {
    const PATIENCE: Duration = Duration::from_millis(50);
    loop {
        env.check_stop()?;
        if let Some(message) = peers.receive(channel, PATIENCE)? {
            return Ok(message);
        }
    }
}

/// The shapes of feed that a run's program is for, and its fingerprint. It goes on channel 0.
pub(super) struct Agenda {
    pub shapes: Vec<Shape>,
    pub fingerprint: u64,
}

impl Agenda {
    pub fn announce(&self, peers: &dyn Peers, tasks: usize) -> Result<()> {
        let message = Writer::build(|w| {
            self.shapes.iter().for_each(|shape| w.message(1, |w| encode_shape(shape, w)));
            w.int(2, self.fingerprint as i64);
        });
        (1..tasks).try_for_each(|task| peers.send(task, 0, &message))
    }

    pub fn receive(peers: &dyn Peers, env: &Env) -> Result<Self> {
        let message = wait(peers, 0, env)?;
        let shapes = wire::all_at(&message, 1)?.into_iter().map(decode_shape);
        let fingerprint = wire::int_at(&message, 2)? as u64;
        Ok(Self { shapes: shapes.collect::<Result<_>>()?, fingerprint })
    }
}

/// A partition's channels between tasks. Channel `i` sends its values on `2i + 1`, and gets a
/// receipt on `2i + 2` each time that half its capacity has been read.
pub(super) struct Remote {
    peers: Arc<dyn Peers>,
    /// For each channel, the values sent or read here that no receipt covers yet.
    open: Vec<AtomicUsize>,
}

impl Remote {
    pub fn new(peers: Arc<dyn Peers>, channels: usize) -> Self {
        Self { peers, open: (0..channels).map(|_| AtomicUsize::new(0)).collect() }
    }

    pub fn send(
        &self,
        to: usize,
        id: usize,
        capacity: usize,
        datum: &Datum,
        env: &Env,
    ) -> Result<()> {
        if self.open[id].fetch_add(1, Relaxed) == capacity {
            wait(&*self.peers, 2 * id + 2, env)?;
            self.open[id].fetch_sub(capacity.div_ceil(2), Relaxed);
        }
        let mut message = Writer::default();
        encode(datum, &mut message)?;
        self.peers.send(to, 2 * id + 1, &message.0)
    }

    pub fn receive(&self, from: usize, id: usize, channel: &Channel, env: &Env) -> Result<Datum> {
        let datum = decode(&wait(&*self.peers, 2 * id + 1, env)?)?;
        // Native code trusts the type.
        ensure!(datum.fits(&channel.ty), Internal, "expected {}, got {}", channel.ty, datum.ty());
        let is_due = self.open[id].fetch_add(1, Relaxed) + 1 == channel.capacity.div_ceil(2);
        if is_due && channel.is_in_loop {
            self.open[id].store(0, Relaxed);
            self.peers.send(from, 2 * id + 2, &[])?;
        }
        Ok(datum)
    }
}

/// A tensor is field 1. A list has its items as field 2, empty if unwritten, and its promises.
fn encode(datum: &Datum, w: &mut Writer) -> Result<()> {
    match datum {
        Datum::Tensor(tensor) => w.message(1, |w| encode_tensor(tensor, w)),
        Datum::List(list) => {
            for item in &list.items {
                let mut inner = Writer::default();
                item.iter().try_for_each(|item| encode(item, &mut inner))?;
                w.bytes(2, inner.0);
            }
            w.message(3, |w| encode_shape(&list.element_shape, w));
            w.int(4, list.max_len.map_or(-1, |len| len as i64));
        }
        Datum::Variable(_) | Datum::Opaque(_) => {
            bail!(Unimplemented, "only tensors and lists can go from one task to another")
        }
    }
    Ok(())
}

fn decode(message: &[u8]) -> Result<Datum> {
    if let Some(tensor) = wire::find(message, 1)? {
        return Ok(decode_tensor(tensor.bytes()?)?.into());
    }
    let item = |item: &[u8]| (!item.is_empty()).then(|| decode(item)).transpose();
    Ok(Datum::from(List {
        items: wire::all_at(message, 2)?.into_iter().map(item).collect::<Result<_>>()?,
        element_shape: decode_shape(wire::bytes_at(message, 3)?)?,
        max_len: wire::int_at(message, 4)?.try_into().ok(),
    }))
}

/// Its dtype's name, its shape, and its elements: all in one field, or each string in its own.
fn encode_tensor(tensor: &Tensor, w: &mut Writer) {
    w.bytes(1, tensor.dtype().name());
    w.message(2, |w| encode_shape(&tensor.shape(), w));
    match tensor.bytes() {
        Ok(elements) => w.bytes(3, elements),
        Err(_) => tensor.data::<Bytes>().into_iter().flatten().for_each(|it| w.bytes(3, it)),
    }
}

fn decode_tensor(message: &[u8]) -> Result<Tensor> {
    let dtype = DType::from_name(wire::str_at(message, 1)?);
    let dims = decode_shape(wire::bytes_at(message, 2)?)?.to_fixed();
    match dtype.zip(dims).ok_or_else(|| err!(DataLoss, "a task sent a tensor with no type"))? {
        (DType::String, dims) => {
            Tensor::new(&dims, wire::all_at(message, 3)?.into_iter().map(Bytes::from).collect())
        }
        (dtype, dims) => Tensor::from_bytes(dtype, &dims, wire::bytes_at(message, 3)?),
    }
}

/// Whether the rank is known, and then each size, or -1.
fn encode_shape(shape: &Shape, w: &mut Writer) {
    w.int(1, shape.rank().is_some().into());
    shape.dims().into_iter().flatten().for_each(|dim| w.int(2, dim.map_or(-1, |it| it as i64)));
}

fn decode_shape(message: &[u8]) -> Result<Shape> {
    if wire::int_at(message, 1)? == 0 {
        return Ok(Shape::UNKNOWN);
    }
    wire::fields(message).skip(1).map(|size| Ok(usize::try_from(size?.int()?).ok())).collect()
}
