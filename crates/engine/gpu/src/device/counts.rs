//! What a stream has done, in numbers.

use std::ops::{AddAssign, Sub};

/// Copies in one direction between the host and the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, bytes: self.bytes + other.bytes };
    }
}

impl Sub for Traffic {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub dispatches: u64,
    pub workgroups: u64,
    pub waits: u64,
    pub uploads: Traffic,
    pub downloads: Traffic,
}
