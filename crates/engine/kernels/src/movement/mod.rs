//! Moves data without looking at it, so one kernel serves every type of the same size.

mod indexed;
mod mask;
mod strided;
mod transpose;

pub use indexed::{BadIndex, Indices, gather};
pub use mask::{compress, count_nonzero, nonzero};
pub use strided::StridedCopy;
pub(crate) use transpose::transpose;

/// Evaluates `$work` with `$size` as a constant if it is a common element size, so that copying an
/// element there is one load and one store.
macro_rules! with_constant_size {
    ($size:ident => $work:expr) => {
        with_constant_size!($size => $work; 1 2 4 8 16)
    };
    ($size:ident => $work:expr; $($common:literal)*) => {
        match $size {
            $($common => {
                let $size: usize = $common;
                $work
            })*
            _ => $work,
        }
    };
}
use with_constant_size;
