//! What an instruction may do besides computing its results, which limits how it may move.

use std::ops::{BitOr, BitOrAssign};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects(u8);

impl Effects {
    /// Free to merge, drop, repeat and speculate.
    pub const NONE: Self = Self(0);
    /// May fail or never end, so it is not moved past a guard. If its results are unused it is
    /// dropped, as TensorFlow prunes it.
    pub const MAY_FAIL: Self = Self(1);
    /// Runs even if its results are unused.
    pub const KEPT: Self = Self(2);
    /// Observes state, so it does not move past a write.
    pub const READS: Self = Self(4);
    /// Changes state or draws random numbers, so it runs exactly once each time it is reached.
    pub const WRITES: Self = Self(8);
    /// All of the above.
    pub const ALL: Self = Self(15);
    /// May wait for another run, so its own run must not make that one wait.
    pub const WAITS: Self = Self(16);

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether the same operands always give the same outcome.
    pub fn is_repeatable(self) -> bool {
        !self.intersects(Self::READS | Self::WRITES)
    }

    /// Whether the instruction can be dropped when nothing uses its results.
    pub fn is_removable(self) -> bool {
        !self.intersects(Self::KEPT | Self::WRITES)
    }
}

impl BitOr for Effects {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Effects {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
