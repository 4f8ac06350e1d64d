//! The table that [`Call::profile`](super::Call::profile) gives.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use anabranch_cpu::Timing;
use rustc_hash::FxHashSet;

use super::{Placement, Transfer};

/// Lines that took less than this share of the whole are summed into one.
const SMALLEST_SHARE: f64 = 0.005;

/// Loops and kernels in program order, indented by the loops around them, then the devices and the
/// fallbacks.
pub(super) fn report(timings: &[Timing], fallbacks: &[String], placement: &Placement) -> String {
    let total: Duration = timings.iter().filter(|t| t.depth == 0).map(|t| t.time).sum();
    let share = |time: Duration| time.div_duration_f64(total.max(Duration::from_nanos(1)));
    let mut text = format!("{:>10} {:>6} {:>9} {:>10}  node\n", "ms", "share", "runs", "trips");
    let mut line = |time: Duration, runs: u64, trips: Option<u64>, what: String| {
        let (ms, percent) = (time.as_secs_f64() * 1e3, share(time) * 100.0);
        let trips = trips.map(|trips| trips.to_string()).unwrap_or_default();
        let _ = writeln!(text, "{ms:>10.3} {percent:>5.1}% {runs:>9} {trips:>10}  {what}");
    };
    let ran = timings.iter().filter(|timing| timing.runs > 0);
    let (shown, small): (Vec<_>, Vec<_>) =
        ran.partition(|t| t.trips.is_some() || share(t.time) >= SMALLEST_SHARE);
    for Timing { origin, kind, depth, runs, trips, time } in shown {
        let name = origin.name().unwrap_or("?");
        line(*time, *runs, *trips, format!("{}{name} ({kind})", "  ".repeat(*depth)));
    }
    if !small.is_empty() {
        let (time, runs) = (small.iter().map(|t| t.time).sum(), small.iter().map(|t| t.runs).sum());
        line(time, runs, None, format!("{} smaller kernels", small.len()));
    }
    text += &devices(placement);
    if fallbacks.is_empty() {
        text.push_str("no fallbacks\n");
    }
    fallbacks.iter().fold(text, |text, fallback| text + "fallback: " + fallback + "\n")
}

/// The nodes of each device, and the transfers. Where all is on the first CPU, one line says so.
fn devices(Placement { nodes, transfers, gpu_waits, .. }: &Placement) -> String {
    let (mut by_device, mut seen) = (BTreeMap::<_, Vec<_>>::new(), FxHashSet::default());
    for entry in nodes.iter().filter(|entry| seen.insert((&entry.device, &entry.node))) {
        by_device.entry(&*entry.device).or_default().push(&*entry.node);
    }
    if transfers.is_empty() && by_device.keys().all(|&device| device == "/device:CPU:0") {
        return "all nodes on /device:CPU:0\n".into();
    }
    let mut text = String::new();
    for (device, names) in by_device {
        let _ = writeln!(text, "on {device}:\n  {}", names.join("\n  "));
    }
    let _ = writeln!(text, "{:>10} {:>12}  for node", "transfers", "bytes");
    for Transfer { node, from, to, count, bytes } in transfers {
        let _ = writeln!(text, "{count:>10} {bytes:>12}  {node}: {from} -> {to}");
    }
    if *gpu_waits > 0 {
        let _ = writeln!(text, "waits for the GPU: {gpu_waits}");
    }
    text
}
