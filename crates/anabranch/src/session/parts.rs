//! A program that spans devices, and a run of it: each part on a thread, until all end or one fails.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::thread;

use anabranch_ir::{Datum, Env, Type, stage};
use anabranch_tensor::{Bytes, Result, ensure, err};
use anabranch_transform::partition::{Channel, DeviceId, Link, Partitioned, Queues, Transport};

use super::cluster::{Peers, Remote};
use super::devices::Place;
use super::engine::{Backend, Unit};
use super::options::POLL;
use super::placement::Survey;
use super::{Device, guarded};

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

pub(crate) struct Split {
    parts: Vec<Part>,
    wiring: Arc<Wiring>,
    /// The same on two tasks only if they made the same parts.
    pub fingerprint: u64,
}

struct Part {
    device: DeviceId,
    unit: Unit,
    arguments: Vec<usize>,
    results: Vec<usize>,
}

struct Wiring {
    places: Vec<Place>,
    channels: Vec<Channel>,
    /// The messages and the bytes that each channel has carried in all runs.
    traffic: Vec<[AtomicU64; 2]>,
}

impl Wiring {
    fn ends(&self, channel: &Channel) -> (Place, Place) {
        (self.places[channel.from], self.places[channel.to])
    }
}

impl Split {
    pub fn compile(backend: &Backend, split: Partitioned, places: Vec<Place>) -> Result<Self> {
        let Partitioned { parts, channels } = split;
        let traffic = channels.iter().map(|_| Default::default()).collect();
        let (wiring, mut hasher) = (Wiring { places, channels, traffic }, DefaultHasher::new());
        for channel in &wiring.channels {
            let (from, to) = wiring.ends(channel);
            if from.task != to.task && matches!(channel.ty, Type::Variable(_)) {
                let refusal = err!(Unimplemented, "a variable cannot leave {from} for {to}");
                return Err(channel.origin.blame(refusal));
            }
            (channel.from, channel.to, &channel.ty, channel.capacity).hash(&mut hasher);
        }
        let mut compiled = vec![];
        for part in parts {
            stage("partitioned", &part.program)?;
            let (device, place) = (part.device, wiring.places[part.device]);
            if place.task.is_some() {
                let text = format!("{place} {:#}", part.program);
                (text, &part.arguments, &part.results).hash(&mut hasher);
            }
            let unit = backend.unit(part.program, place)?;
            compiled.push(Part { device, unit, arguments: part.arguments, results: part.results });
        }
        Ok(Self { parts: compiled, wiring: wiring.into(), fingerprint: hasher.finish() })
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.parts.iter().map(|part| &part.unit)
    }

    /// A GPU's part sends and receives on its host, and counts its own copies from there.
    pub fn survey(&self, survey: &mut Survey) {
        let host = |place: Place| if place.kind == Device::Gpu { place.host() } else { place };
        for (channel, [count, bytes]) in self.wiring.channels.iter().zip(&self.wiring.traffic) {
            let (from, to) = self.wiring.ends(channel);
            let ends = (host(from), host(to));
            survey.transfer(&channel.origin, ends, count.load(Relaxed), bytes.load(Relaxed));
        }
    }

    /// Runs the parts of this process, and gives the results that they compute.
    pub fn run(
        &self,
        args: &[Datum],
        env: &Env,
        peers: Option<Arc<dyn Peers>>,
    ) -> Result<Vec<Option<Datum>>> {
        let is_alone = self.units().all(|unit| unit.place.task.is_none());
        ensure!(is_alone || peers.is_some(), FailedPrecondition, "a task cannot run by itself");
        let Wiring { channels, .. } = &*self.wiring;
        let remote = peers.map(|peers| Remote::new(peers, channels.len()));
        let queues = Queues::new(channels);
        let router = Arc::new(Router { wiring: self.wiring.clone(), queues, remote });
        let ours: Vec<_> = self.parts.iter().filter(|part| part.unit.is_here()).collect();
        let outcomes = match ours[..] {
            [only] => vec![only.run(args, env, &router)?],
            _ => run_together(&ours, args, env, &router)?,
        };
        let mut results = vec![None; self.parts.iter().map(|part| part.results.len()).sum()];
        for (part, data) in ours.iter().zip(outcomes) {
            part.results.iter().zip(data).for_each(|(&i, datum)| results[i] = Some(datum));
        }
        Ok(results)
    }
}

impl Part {
    fn run(&self, args: &[Datum], env: &Env, router: &Arc<Router>) -> Result<Vec<Datum>> {
        let own = self.arguments.iter().map(|&i| args[i].clone());
        let own: Vec<_> = [Link(router.clone()).into_datum()].into_iter().chain(own).collect();
        guarded(|| self.unit.run(&own, env))
    }
}

/// The parts stop on a flag of their own, since a failure must not set the caller's, which other
/// runs may share. This thread only passes the caller's on.
fn run_together(
    parts: &[&Part],
    args: &[Datum],
    env: &Env,
    router: &Arc<Router>,
) -> Result<Vec<Vec<Datum>>> {
    let (stop, failure) = (AtomicBool::new(false), OnceLock::new());
    let (inner, mut outcomes) = (Env { stop: &stop, ..*env }, vec![vec![]; parts.len()]);
    let end = |part: &Part, outcome: Result<Vec<Datum>>| {
        let results = outcome.unwrap_or_else(|error| {
            failure.get_or_init(|| error);
            stop.store(true, Relaxed);
            vec![]
        });
        router.queues.close(part.device);
        results
    };
    thread::scope(|scope| {
        let (report, reports) = channel();
        for (i, &part) in parts.iter().enumerate() {
            let report = report.clone();
            let work = move || _ = report.send((i, end(part, part.run(args, &inner, router))));
            let thread = thread::Builder::new().stack_size(STACK_BYTES);
            if let Err(cause) = thread.spawn_scoped(scope, work) {
                let place = part.unit.place;
                end(part, Err(err!(ResourceExhausted, "cannot start {place}: {cause}")));
            }
        }
        drop(report);
        loop {
            match reports.recv_timeout(POLL) {
                Ok((i, results)) => outcomes[i] = results,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            stop.fetch_or(env.stop.load(Relaxed), Relaxed);
        }
    });
    failure.into_inner().map_or(Ok(outcomes), Err)
}

/// Counts the messages of one run, and takes each to another thread or another task.
struct Router {
    wiring: Arc<Wiring>,
    queues: Queues,
    remote: Option<Remote>,
}

impl Router {
    /// The way between tasks and the tasks at each end, if the channel leaves this process.
    fn between_tasks(&self, channel: &Channel) -> Option<(&Remote, usize, usize)> {
        let (from, to) = self.wiring.ends(channel);
        Some((self.remote.as_ref()?, from.task?, to.task?)).filter(|(_, from, to)| from != to)
    }
}

impl Transport for Router {
    fn send(&self, id: usize, datum: Datum, env: &Env) -> Result<()> {
        let (channel, [count, bytes]) = (&self.wiring.channels[id], &self.wiring.traffic[id]);
        count.fetch_add(1, Relaxed);
        bytes.fetch_add(size(&datum) as u64, Relaxed);
        match self.between_tasks(channel) {
            Some((remote, _, to)) => remote.send(to, id, channel.capacity, &datum, env),
            None => self.queues.send(id, datum, env),
        }
    }

    fn receive(&self, id: usize, env: &Env) -> Result<Datum> {
        let channel = &self.wiring.channels[id];
        match self.between_tasks(channel) {
            Some((remote, from, _)) => remote.receive(from, id, channel, env),
            None => self.queues.receive(id, env),
        }
    }
}

/// The bytes of a value's elements.
fn size(datum: &Datum) -> usize {
    match datum {
        Datum::Tensor(tensor) => tensor.bytes().map_or_else(
            |_| tensor.data::<Bytes>().into_iter().flatten().map(Vec::len).sum(),
            <[u8]>::len,
        ),
        Datum::List(list) => list.items.iter().flatten().map(size).sum(),
        Datum::Variable(_) | Datum::Opaque(_) => 0,
    }
}
