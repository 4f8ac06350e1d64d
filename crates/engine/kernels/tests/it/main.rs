//! Every kernel against plain loops, on seeded shapes.

mod allocation;
mod conv;
mod matmul;
mod movement;
mod reduce;
mod softmax;

use anabranch_kernels::Float;
use anabranch_simd::Level;
use fastrand::Rng;

/// Small whole numbers, whose sums are exact in any order, so results can be compared for equality.
fn whole_numbers<T: Float>(rng: &mut Rng, len: usize) -> Vec<T> {
    (0..len).map(|_| T::from(rng.i8(-4..=4)).unwrap()).collect()
}

/// Of 8, 16 or 32 bits, often the extreme ones.
fn integers(rng: &mut Rng, len: usize) -> Vec<i32> {
    let unused = rng.choice([24, 16, 0]).unwrap();
    let mut next = || [rng.i32(..), i32::MIN, i32::MAX][rng.usize(..6).saturating_sub(3)] >> unused;
    (0..len).map(|_| next()).collect()
}

/// The level is fixed for a process, so the lower ones are tested in children.
#[test]
fn lower_levels_pass_too() {
    if std::env::var_os("ANABRANCH_SIMD").is_some() {
        return;
    }
    for (level, name) in [(Level::Portable, "portable"), (Level::Avx2, "avx2")] {
        if level < Level::current() {
            let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
            let output = tests.env("ANABRANCH_SIMD", name).output().unwrap();
            assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stdout));
        }
    }
}
