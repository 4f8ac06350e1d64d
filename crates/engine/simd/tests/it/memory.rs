//! Tails stay inside their operands, which here end where a forbidden page starts.

use anabranch_simd::{Builder, Level, Ty};
use memmap2::MmapMut;

use crate::{call, each_vector};

/// A multiple of every page size.
const PAGE: usize = 1 << 16;

fn guarded() -> MmapMut {
    let mut map = MmapMut::map_anon(2 * PAGE).unwrap();
    // SAFETY: the second page belongs to the mapping, and the tests never read it themselves.
    let status = unsafe { libc::mprotect(map[PAGE..].as_mut_ptr().cast(), PAGE, libc::PROT_NONE) };
    assert_eq!(status, 0);
    map[..PAGE].iter_mut().enumerate().for_each(|(at, byte)| *byte = (at % 251) as u8);
    map
}

#[test]
fn copies_of_every_length_end_at_the_last_element() {
    let (input, mut output) = (guarded(), guarded());
    for level in Level::available() {
        for (ty, size) in [(Ty::I32, 1), (Ty::I32, 2), (Ty::F32, 4), (Ty::I64, 8)] {
            let b = Builder::new(level, 32);
            each_vector(&b, b.param(2), |at, mask| {
                let loaded = b.param(0).element(at, size).load(ty, mask);
                b.param(1).element(at, size).store(loaded, mask);
            });
            let kernel = b.finish();
            for length in 0..70 {
                let start = PAGE - length * size;
                output[..PAGE].fill(255);
                call(&kernel, &input[start..PAGE], &mut output[start..PAGE], length, 0);
                assert_eq!(output[start..PAGE], input[start..PAGE], "{level:?} {ty:?}");
                assert_eq!(output[start - 1], 255);
            }
        }
    }
}

#[test]
fn exact_compression_writes_only_what_it_keeps() {
    let (input, mut output) = (guarded(), guarded());
    for level in Level::available() {
        for ty in [Ty::I32, Ty::I64] {
            let (b, size) = (Builder::new(level, 32), ty.size());
            let count = b.variable(b.index(0));
            each_vector(&b, b.param(2), |at, mask| {
                let loaded = b.param(0).element(at, size).gather(ty, b.iota(Ty::I32), mask);
                let odd = (loaded & 1).ne(0);
                b.param(1).element(count.get(), size).store_compressed(loaded, odd, true);
                count.set(count.get() + odd.count());
            });
            let kernel = b.finish();
            for length in 0..140 {
                let input = &input[PAGE - length * size..PAGE];
                let odd = input.chunks(size).filter(|it| it[0] % 2 == 1);
                let expected = odd.collect::<Vec<_>>().concat();
                let output = &mut output[PAGE - expected.len()..PAGE];
                call(&kernel, input, output, length, 0);
                assert_eq!(*output, *expected, "{level:?} {ty:?}");
            }
        }
    }
}
