//! How a run takes its arguments and gives its results.

use anabranch_ir::Datum;
use anabranch_tensor::Result;

use super::Machine;
use super::value::{Val, Vals};
use crate::device::{Array, DeviceArray};

impl Machine<'_> {
    pub(super) fn take_in(&mut self, args: &[Datum]) -> Result<Vals> {
        let lasting: Vec<_> = args.iter().filter_map(DeviceArray::of).collect();
        let mut arrays =
            if lasting.is_empty() { vec![] } else { self.stream.take_in(&lasting)? }.into_iter();
        let value = |arg: &Datum| {
            let taken = DeviceArray::of(arg).and_then(|_| arrays.next());
            taken.map_or_else(|| arg.clone().into(), Val::Array)
        };
        Ok(args.iter().map(value).collect())
    }

    /// The results, on the host.
    pub(super) fn fetch(&mut self, results: &[Val]) -> Result<Vec<Datum>> {
        let remote = results.iter().map(Val::remote_traffic);
        for (position, traffic) in remote.enumerate() {
            self.tally(self.executable.sites.of_result(position)).downloads += traffic;
        }
        let data = self.download(results)?;
        self.stream.settle()?;
        self.accounted = self.stream.counts;
        data.into_iter().map(Datum::detached).collect()
    }

    /// The results, of which those that the device can hold stay there.
    pub(super) fn give_out(&mut self, results: &[Val]) -> Result<Vec<Datum>> {
        let features = self.stream.gpu().features;
        let staying = Vec::from_iter(results.iter().map(|result| match result {
            Val::Array(array) if features.holds(array.dtype()) => Some(array),
            _ => None,
        }));
        let before = self.stream.counts.uploads;
        let arrays: Vec<&Array> = staying.iter().copied().flatten().collect();
        let mut lasting = self.stream.give_out(&arrays)?.into_iter();
        self.stream.wait()?;
        if let Some(first) = staying.iter().position(Option::is_some) {
            let uploads = self.stream.counts.uploads - before;
            self.tally(self.executable.sites.of_result(first)).uploads += uploads;
        }
        let give = |(result, stays): (&Val, Option<_>)| match stays.and_then(|_| lasting.next()) {
            Some(array) => Ok(array.into()),
            None => self.download(std::slice::from_ref(result))?.swap_remove(0).detached(),
        };
        results.iter().zip(staying).map(give).collect()
    }
}
