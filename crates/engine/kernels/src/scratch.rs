//! Working memory aligned to cache lines, and a per-thread stock of it that outlives calls.

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

// SAFETY: a `Line` is 64 plain bytes with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// A buffer that only grows.
#[derive(Default)]
pub(crate) struct Buffer(Vec<Line>);

const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages where whole ones fit. Streaming through small ones waits for their translation.
pub fn prefer_huge_pages(memory: *mut u8, len: usize) {
    let skipped = memory.align_offset(HUGE_PAGE);
    let len = len.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no content, and is refused for memory that is not mapped.
        unsafe {
            libc::madvise(memory.wrapping_add(skipped).cast(), len, libc::MADV_HUGEPAGE)
        };
    }
}

/// Gives freed pages back to the system. glibc keeps those that lie between live allocations.
pub fn return_freed_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0)
    };
}

impl Buffer {
    /// Room for `len` elements, whose values are arbitrary.
    pub fn reserve<T: Pod>(&mut self, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(size_of::<Line>());
        if lines > self.0.len() {
            self.grow(lines);
        }
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }

    #[cold]
    fn grow(&mut self, lines: usize) {
        let bytes = lines * size_of::<Line>();
        self.0 = Vec::with_capacity(lines);
        prefer_huge_pages(self.0.as_mut_ptr().cast(), bytes);
        self.0.resize(lines, Line::zeroed());
    }

    pub fn as_ptr<T>(&self) -> *const T {
        self.0.as_ptr().cast()
    }
}

thread_local! {
    /// A stack, since a kernel that holds scratch may call another.
    static STOCK: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Lends `work` room for `len` elements, whose values are arbitrary.
pub(crate) fn with_scratch<T: Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    if len == 0 {
        return work(&mut []);
    }
    let mut buffer = STOCK.with_borrow_mut(Vec::pop).unwrap_or_default();
    let result = work(buffer.reserve(len));
    STOCK.with_borrow_mut(|stock| stock.push(buffer));
    result
}
