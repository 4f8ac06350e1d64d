//! Bytes that live in a file, and so take memory only while they are read.
//!
//! The file is a nameless copy in the temporary folder. A mapping of a model's own files would change,
//! or end the process, when someone copied a newer model over them.
#![allow(unsafe_code)]

use std::io::Write;

use memmap2::{Mmap, UncheckedAdvice};

/// Less is not worth a file.
const LEAST_BYTES: usize = 64 << 10;

pub(crate) struct Mapped(Mmap);

impl Mapped {
    pub fn copy_of(bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= LEAST_BYTES && may_write(bytes.len())).then_some(())?;
        let mut file = tempfile::tempfile().ok()?;
        file.write_all(bytes).ok()?;
        // SAFETY: the file has no name and its only descriptor is closed here, so it cannot change.
        unsafe { Mmap::map(&file) }.ok().map(Self)
    }

    pub fn start(&self) -> *const u8 {
        self.0.as_ptr()
    }

    pub fn page_out(&self) {
        // SAFETY: the pages are a file's and unchanged, so the next read brings the same bytes back.
        // If the advice is refused, they merely stay.
        unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
    }
}

/// Writing past the process's limit on a file's size would end it with a signal.
fn may_write(len: usize) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    libc::rlim_t::try_from(len).is_ok_and(|len| len <= limit.rlim_cur)
}
