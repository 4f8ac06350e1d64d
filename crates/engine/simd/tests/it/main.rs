//! Kernels of every available level, against plain Rust and against the evaluator.
#![allow(unsafe_code)]

mod halves;
mod math;
#[cfg(unix)]
mod memory;
mod random;

use anabranch_simd::{Builder, Condition, Kernel, Value};

/// Runs `body` on each vector of `0..length`, with the mask of its lanes that are in range.
fn each_vector<'b>(b: &'b Builder, length: Value<'b>, body: impl Fn(Value<'b>, Value<'b>)) {
    let whole = length & -(b.lanes() as i64);
    b.for_each(b.index(0), whole, b.lanes(), |at| body(at, b.truth(true)));
    b.when(Condition::less(whole, length), || body(whole, b.lanes_below(length - whole)));
}

/// Calls a kernel that reads only `input`, writes only `output`, and takes a length and a word.
fn call<T, U>(kernel: &Kernel, input: &[T], output: &mut [U], length: usize, word: usize) -> i32 {
    // SAFETY: each test's program stays inside the slices that it passes.
    unsafe { kernel.call([input.as_ptr() as usize, output.as_mut_ptr() as usize, length, word]) }
}
