use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anabranch_ir::{Datum, Env, Inst, Program, parse, verify};
use anabranch_tensor::{Result, Tensor};
use anabranch_testing::{Failures, Options, check_back_end};
use anabranch_transform::partition::{
    DeviceId, Link, Partitioned, Placer, Queues, Transport, partition,
};

/// Places each instruction by the name of its node, and keeps every argument on device 0.
struct ByName(fn(&str) -> DeviceId);

impl Placer for ByName {
    fn device(&mut self, inst: &Inst) -> DeviceId {
        self.0(inst.origin.name().unwrap_or_default())
    }

    fn holder(&mut self, _: usize) -> Option<DeviceId> {
        Some(0)
    }
}

/// Counts the messages on each channel.
struct Counting(Queues, Vec<AtomicU64>);

impl Transport for Counting {
    fn send(&self, channel: usize, datum: Datum, env: &Env) -> Result<()> {
        self.1[channel].fetch_add(1, Relaxed);
        self.0.send(channel, datum, env)
    }

    fn receive(&self, channel: usize, env: &Env) -> Result<Datum> {
        self.0.receive(channel, env)
    }
}

/// The results of running each part on a thread, with room for one message on each channel, and
/// the messages that each carried.
fn run(split: &Partitioned, args: &[Datum]) -> (Result<Vec<Datum>>, Vec<u64>) {
    let mut channels = split.channels.clone();
    channels.iter_mut().for_each(|channel| channel.capacity = 1);
    let counts = channels.iter().map(|_| AtomicU64::new(0)).collect();
    let (queues, failure) = (Arc::new(Counting(Queues::new(&channels), counts)), OnceLock::new());
    let results = std::thread::scope(|scope| {
        let threads = Vec::from_iter(split.parts.iter().map(|part| {
            verify(&part.program).unwrap();
            let own = part.arguments.iter().map(|&i| args[i].clone());
            let own = [Link(queues.clone()).into_datum()].into_iter().chain(own).collect();
            scope.spawn(|| {
                let results = anabranch_interp::run(&part.program, own, &Env::default())
                    .map_err(|error| failure.get_or_init(|| error).clone());
                queues.0.close(part.device);
                results
            })
        }));
        let mut results = vec![];
        for (part, thread) in split.parts.iter().zip(threads) {
            results.extend(part.results.iter().zip(thread.join().unwrap()?));
        }
        results.sort_by_key(|(position, _)| **position);
        Ok(results.into_iter().map(|(_, datum)| datum).collect())
    });
    (results, queues.1.iter().map(|count| count.load(Relaxed)).collect())
}

#[test]
fn random_programs_spread_over_three_devices_keep_their_meaning() {
    let scattered = |name: &str| {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        hasher.finish() as usize % 3
    };
    check_back_end(150, Options::default(), Failures::MayBePruned, &|program: &Program, args| {
        run(&partition(program, &mut ByName(scattered))?, &args).0
    });
}

#[test]
fn a_loop_sends_invariants_once_and_an_untaken_branch_nothing() {
    let text = r#"func main(%w: float32[50], %big: float32[60]) -> (float32[50]) {
      %n: int64[], %y: float32[50] = while(0, %w) |%j: int64[], %unused: float32[50]| {
        %go: bool[] = lt(%j, 7)
        yield %go
      } |%i: int64[], %x: float32[50]| {
        %next: float32[50] = mul(%x, %w) @"far"
        %never: bool[] = lt(%i, 0)
        case(%never) { yield } {
          %shown: float32[60] = neg(%big) @"far"
          keep(%shown)
          yield
        }
        %following: int64[] = add(%i, 1)
        yield %following, %next
      }
      yield %y
    }"#;
    let split =
        partition(&parse(text).unwrap(), &mut ByName(|name| usize::from(name == "far"))).unwrap();
    let args = [Tensor::vector(vec![2f32; 50]).into(), Tensor::vector(vec![0f32; 60]).into()];
    let (results, sent) = run(&split, &args);
    assert_eq!(results.unwrap()[0].tensor().unwrap(), &Tensor::vector(vec![256f32; 50]));
    let mut traffic: Vec<_> =
        split.channels.iter().map(|channel| channel.ty.to_string()).zip(sent).collect();
    traffic.sort();
    let expected = [("bool[]", 7), ("bool[]", 8), ("float32[50]", 1), ("float32[60]", 0)];
    assert_eq!(traffic, expected.map(|(ty, count)| (ty.to_owned(), count)));
}
