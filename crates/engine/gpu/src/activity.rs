//! Counts of what runs have done, for the placement report and for tests.

use anabranch_ir::Origin;
use anabranch_tensor::DType;

use crate::device::Traffic;

/// Totals over all the runs of an executable.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// Each instruction in program order, and then each result.
    pub sites: Vec<SiteActivity>,
    /// How often the host waited for the device.
    pub waits: u64,
    pub dispatches: u64,
}

#[derive(Clone, Debug, Default)]
pub struct SiteActivity {
    pub origin: Origin,
    /// The primitive, if it is one.
    pub op: String,
    /// That of its first result.
    pub dtype: Option<DType>,
    /// How often it was recorded for the device, which may have switched some of those off.
    pub on_gpu: u64,
    pub on_host: u64,
    pub uploads: Traffic,
    pub downloads: Traffic,
}

/// One run's share of a site's counts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub on_gpu: u64,
    pub on_host: u64,
    pub uploads: Traffic,
    pub downloads: Traffic,
}

impl SiteActivity {
    pub(crate) fn add(&mut self, tally: &Tally) {
        self.on_gpu += tally.on_gpu;
        self.on_host += tally.on_host;
        self.uploads += tally.uploads;
        self.downloads += tally.downloads;
    }
}
