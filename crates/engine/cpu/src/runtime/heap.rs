//! A thread's pool of reference-counted blocks.
//!
//! A released block goes on top of the free list of its size, so a loop soon stops allocating and
//! keeps reusing memory that is still in cache. The pool owns every block, so a run that fails
//! needs no clean-up code: [`Heap::reset`] takes them all back.

use std::alloc::Layout;
use std::cell::Cell;

use anabranch_ir::Datum;
use anabranch_tensor::{DType, Result, Tensor, element_count, memory};

/// Compiled code reads and writes the first three fields directly.
#[repr(C)]
pub struct Block {
    pub refs: usize,
    pub start: *mut u8,
    /// The end of the memory that may be written; null if there is none.
    pub end: *mut u8,
    next_free: *mut Block,
    /// The size is `1 << class`. Class 0 has no memory of its own, and holds a datum instead.
    class: usize,
    allocation: Option<Allocation>,
    held: Option<Datum>,
}

/// Memory from the system, which is given back when this is dropped.
pub struct Allocation(*mut u8, Layout);

// SAFETY: it only frees the memory, which any thread may do.
unsafe impl Send for Allocation {}
// SAFETY: it has no methods.
unsafe impl Sync for Allocation {}

const ALIGNMENT: usize = 64;
/// Up to this size, copying a result is quicker than replacing its block.
const COPIED_BYTES: usize = 16 << 10;
const LARGE_BYTES: usize = 1 << 20;
/// A pool that has grown past this gives its memory back when a call ends.
const RETAINED_BYTES: usize = 512 << 20;

impl Block {
    /// A block that is never written and never released.
    pub fn pinned() -> Self {
        let null = std::ptr::null_mut();
        Self {
            refs: usize::MAX / 2,
            start: null,
            end: null,
            next_free: null.cast(),
            class: 0,
            allocation: None,
            held: None,
        }
    }

    pub fn datum(&self) -> &Datum {
        self.held.as_ref().expect("a boxed value's block holds it")
    }

    /// The tensor held here, if it is exactly the `len` elements at `data`.
    pub fn whole_tensor(&self, data: *const u8, dtype: DType, len: usize) -> Option<&Tensor> {
        let Some(Datum::Tensor(tensor)) = &self.held else { return None };
        let same =
            tensor.dtype() == dtype && tensor.len() == len && tensor.bytes().ok()?.as_ptr() == data;
        same.then_some(tensor)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `Heap::grow` allocated it with this layout.
        unsafe { std::alloc::dealloc(self.0, self.1) }
    }
}

pub struct Heap {
    free: [*mut Block; usize::BITS as usize],
    /// Each came from `Box::into_raw`, and lives until the heap shrinks.
    blocks: Vec<*mut Block>,
    bytes: usize,
    /// The size of the largest block so far.
    largest: usize,
    /// How many blocks have handed their memory over, and not been given new memory yet.
    emptied: usize,
}

thread_local! {
    static IDLE: Cell<Option<Box<Heap>>> = const { Cell::new(None) };
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

/// How many blocks this thread has had to ask the system for.
pub fn blocks_allocated() -> usize {
    ALLOCATED.get()
}

impl Heap {
    /// Lends this thread's pool, or a new one if a call is already using it.
    pub fn with<R>(f: impl FnOnce(&mut Self) -> R) -> R {
        let empty = || {
            Box::new(Self {
                free: [std::ptr::null_mut(); _],
                blocks: vec![],
                bytes: 0,
                largest: 0,
                emptied: 0,
            })
        };
        let mut heap = IDLE.try_with(Cell::take).ok().flatten().unwrap_or_else(empty);
        let result = f(&mut heap);
        if heap.bytes <= RETAINED_BYTES {
            let _ = IDLE.try_with(|idle| idle.set(Some(heap)));
        }
        result
    }

    /// A block of at least `bytes`, with one reference.
    #[inline]
    pub fn allocate(&mut self, bytes: usize) -> Result<*mut Block> {
        match bytes.max(ALIGNMENT).checked_next_power_of_two() {
            Some(size) => {
                self.take(size.trailing_zeros() as usize).ok_or_else(|| memory::exhausted(bytes))
            }
            None => Err(memory::exhausted(bytes)),
        }
    }

    /// A block for a tensor, and its bytes, which are valid until it is released.
    pub fn allocate_tensor<'a>(
        &mut self,
        dtype: DType,
        dims: &[usize],
    ) -> Result<(*mut Block, &'a mut [u8])> {
        let bytes = element_count(dims)?.saturating_mul(dtype.size());
        let block = self.allocate(bytes)?;
        // SAFETY: the block is new and has that many bytes.
        Ok((block, unsafe { std::slice::from_raw_parts_mut((*block).start, bytes) }))
    }

    /// A block that keeps `datum` alive, with one reference.
    pub fn hold(&mut self, datum: Datum) -> *mut Block {
        let block = self.take(0).expect("class 0 needs no memory");
        // SAFETY: the block is live, and nothing else refers to it.
        unsafe { (*block).held = Some(datum) };
        block
    }

    /// # Safety
    /// The caller owns a reference to `block`, which is of this heap or pinned.
    #[inline]
    pub unsafe fn release(&mut self, block: *mut Block) {
        // SAFETY: the caller's promise.
        let released = unsafe { &mut *block };
        released.refs -= 1;
        if released.refs == 0 {
            released.next_free = std::mem::replace(&mut self.free[released.class], block);
            if released.class == 0 {
                released.held = None;
            }
        }
    }

    /// Gives up the memory of a block, if that spares copying the `bytes` in it that are a result.
    /// The block then has none, and is still to be released.
    ///
    /// # Safety
    /// The caller owns a reference to `block`, which is of this heap or pinned.
    pub unsafe fn hand_over(&mut self, block: *mut Block, bytes: usize) -> Option<Allocation> {
        // SAFETY: the caller's promise.
        let block = unsafe { &mut *block };
        let size = block.end as usize - block.start as usize;
        (block.refs == 1 && bytes > COPIED_BYTES && 2 * bytes > size).then_some(())?;
        let allocation = block.allocation.take()?;
        (block.class, block.start, block.end) = (0, std::ptr::null_mut(), std::ptr::null_mut());
        (self.bytes, self.emptied) = (self.bytes - size, self.emptied + 1);
        Some(allocation)
    }

    /// Whether every block has been released.
    pub fn is_idle(&self) -> bool {
        // SAFETY: the invariant on `blocks`.
        self.blocks.iter().all(|&block| unsafe { (*block).refs == 0 })
    }

    /// Takes back every block, after a run that stopped half-way.
    pub fn reset(&mut self) {
        for index in 0..self.blocks.len() {
            let block = self.blocks[index];
            // SAFETY: the invariant on `blocks`; the code that held the references has ended.
            unsafe {
                if (*block).refs > 0 {
                    (*block).refs = 1;
                    self.release(block);
                }
            }
        }
    }

    #[inline]
    fn take(&mut self, class: usize) -> Option<*mut Block> {
        let block = self.free[class];
        if block.is_null() {
            return self.grow(class);
        }
        // SAFETY: blocks on a free list are live and unused.
        unsafe {
            self.free[class] = (*block).next_free;
            (*block).refs = 1;
        }
        Some(block)
    }

    #[cold]
    fn grow(&mut self, class: usize) -> Option<*mut Block> {
        let mut block = Block::pinned();
        (block.refs, block.class) = (1, class);
        if class > 0 {
            let size = 1usize << class;
            // The first block of its size is the start of a larger job, which has little use for the old.
            let is_largest = size > self.largest;
            self.largest = self.largest.max(size);
            if is_largest && size >= LARGE_BYTES {
                self.shrink();
                anabranch_kernels::return_freed_pages();
            } else if self.bytes.saturating_add(size) > memory::room() {
                self.shrink();
            }
            (self.bytes.saturating_add(size) <= memory::room()).then_some(())?;
            // Large allocations all start at the same place in a page, where their cache lines
            // would compete for the same sets.
            let stagger = if size >= 4096 { ALLOCATED.get() * 5 % 64 * ALIGNMENT } else { 0 };
            let layout = Layout::from_size_align(size + stagger, ALIGNMENT).ok()?;
            // SAFETY: the layout is not empty.
            let memory = std::ptr::NonNull::new(unsafe { std::alloc::alloc(layout) })?.as_ptr();
            block.allocation = Some(Allocation(memory, layout));
            // A huge page is resident as a whole, and half of a block may never be used.
            if size >= 16 * LARGE_BYTES {
                anabranch_kernels::prefer_huge_pages(memory, size);
            }
            block.start = memory.wrapping_add(stagger);
            block.end = block.start.wrapping_add(size);
            self.bytes += size;
        }
        ALLOCATED.set(ALLOCATED.get() + 1);
        // One that has handed its memory over is filled again, so that the list does not grow.
        if let Some(&empty) = self.free.first().filter(|it| self.emptied > 0 && !it.is_null()) {
            self.emptied -= 1;
            // SAFETY: blocks on a free list are live and unused.
            self.free[0] = unsafe { std::mem::replace(&mut *empty, block) }.next_free;
            return Some(empty);
        }
        self.blocks.push(Box::into_raw(Box::new(block)));
        self.blocks.last().copied()
    }

    /// Gives the unused blocks back to the system.
    fn shrink(&mut self) {
        self.free.fill(std::ptr::null_mut());
        self.emptied = 0;
        self.blocks.retain(|&block| {
            // SAFETY: the invariant on `blocks`; an unused block was only on a free list.
            unsafe {
                let used = (*block).refs > 0;
                if !used {
                    let unused = Box::from_raw(block);
                    self.bytes -= unused.end as usize - unused.start as usize;
                }
                used
            }
        });
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.reset();
        self.shrink();
    }
}
