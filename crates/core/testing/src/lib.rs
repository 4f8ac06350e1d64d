//! What the tests of passes and back ends share: random programs to check against the
//! interpreter, and tests that are one text file each.

mod compare;
mod files;
mod maps;
mod random;

pub use compare::{Failures, check_back_end, check_pass, compare_outcomes, seeds};
pub use files::check_files;
pub use maps::{small_map_arguments, small_maps};
pub use random::{Options, Sample, random_program};
