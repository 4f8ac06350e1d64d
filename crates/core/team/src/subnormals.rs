//! Whether a thread's arithmetic keeps subnormal floats, which is a mode of the processor.

/// NumPy keeps them. TensorFlow and XLA flush them on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnormals {
    Kept,
    /// Operands and results that are subnormal count as zeros of the same sign.
    Flushed,
}

impl Subnormals {
    /// The mode of this thread.
    pub fn current() -> Self {
        if control::read() & control::FLUSH == 0 { Self::Kept } else { Self::Flushed }
    }

    /// Does `work` in this mode, and gives the thread its own back however that ends.
    pub fn during<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<control::Word>);
        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.into_iter().for_each(control::write);
            }
        }
        // The compiler knows nothing of the mode, so no arithmetic may be within its reach.
        #[inline(never)]
        fn apart<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        let _restore = Restore(self.set());
        apart(work)
    }

    /// Gives the previous settings, if they were others. Writing them costs more than reading.
    pub(crate) fn set(self) -> Option<control::Word> {
        let old = control::read();
        let new = if self == Self::Flushed { old | control::FLUSH } else { old & !control::FLUSH };
        (new != old).then(|| control::write(new)).map(|()| old)
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    /// "Flush to zero" and "denormals are zeros" in MXCSR.
    pub const FLUSH: Word = 1 << 15 | 1 << 6;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: this writes four bytes, to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: `word` was read from the register, and differs from that at most in `FLUSH`.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    /// "Flush to zero" in FPCR, which covers operands too.
    pub const FLUSH: Word = 1 << 24;

    pub fn read() -> Word {
        let word;
        // SAFETY: this only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: `word` was read from the register, and differs from that at most in `FLUSH`.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// TensorFlow flushes on no other processor.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u32;
    pub const FLUSH: Word = 0;

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
