//! Selection by a mask of bytes, in which anything but zero is true.

use super::with_constant_size;
use crate::Axes;
use crate::simd::vectorized;

pub fn count_nonzero(mask: &[u8]) -> usize {
    vectorized(
        #[inline(always)]
        || {
            let (blocks, rest) = mask.as_chunks::<128>();
            let count =
                |bytes: &[u8]| bytes.iter().map(|&byte| u8::from(byte != 0)).sum::<u8>() as usize;
            blocks.iter().map(|block| count(block)).sum::<usize>() + count(rest)
        },
    )
}

/// Writes the positions of the true elements and returns their number. `out` has room for them,
/// and the rest of it may be overwritten.
pub fn nonzero(mask: &[u8], out: &mut [i64]) -> usize {
    const BLOCK: usize = 256;
    let mut positions: [i64; BLOCK] = std::array::from_fn(|i| i as i64);
    let mut count = 0;
    for mask in mask.chunks(BLOCK) {
        let from = bytemuck::cast_slice(&positions[..mask.len()]);
        count += compress_row(8, from, mask, bytemuck::cast_slice_mut(&mut out[count..]));
        positions.iter_mut().for_each(|position| *position += BLOCK as i64);
    }
    count
}

/// Keeps `from[:, i, :]` where `mask[i]` is true, densely, and returns how many `i` that is.
/// `from` has the shape `axes` and elements of `size` bytes. `out` has room for the result, and the
/// rest of it may be overwritten.
pub fn compress(size: usize, axes: Axes, from: &[u8], mask: &[u8], out: &mut [u8]) -> usize {
    assert_eq!((from.len(), mask.len()), (axes.elements() * size, axes.len));
    if from.is_empty() {
        return count_nonzero(mask);
    }
    let (row, mut count) = (axes.inner * size, 0);
    for (outer, from) in from.chunks_exact(axes.len * row).enumerate() {
        count = compress_row(row, from, mask, &mut out[outer * count * row..]);
    }
    count
}

fn compress_row(size: usize, from: &[u8], mask: &[u8], out: &mut [u8]) -> usize {
    let (read, mut count) = in_registers(size, from, mask, out);
    with_constant_size!(size => {
        for (element, &keep) in from[read * size..].chunks_exact(size).zip(&mask[read..]) {
            // Writing a small element either way avoids a branch that cannot be predicted.
            if (size <= 16 && (count + 1) * size <= out.len()) || keep != 0 {
                out[count * size..][..size].copy_from_slice(element);
            }
            count += usize::from(keep != 0);
        }
    });
    count
}

/// Compresses whole vectors while there is room, and returns the elements read and written.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn in_registers(size: usize, from: &[u8], mask: &[u8], out: &mut [u8]) -> (usize, usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the level was detected on this processor.
    unsafe {
        match (anabranch_simd::Level::current(), size) {
            (anabranch_simd::Level::Avx512, 4) => return x86::avx512::<4, 16>(from, mask, out),
            (anabranch_simd::Level::Avx512, 8) => return x86::avx512::<8, 8>(from, mask, out),
            (anabranch_simd::Level::Avx2, 4) => return x86::avx2::<4, 8>(from, mask, out),
            (anabranch_simd::Level::Avx2, 8) => return x86::avx2::<8, 4>(from, mask, out),
            _ => {}
        }
    }
    (0, 0)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// For each mask of eight lanes, the lanes that it keeps, first.
    static KEPT: [[u8; 8]; 256] = {
        let mut table = [[0; 8]; 256];
        let mut at = 0;
        while at < 256 * 8 {
            let (mask, lane) = (at / 8, at % 8);
            if mask >> lane & 1 == 1 {
                table[mask][(mask & ((1 << lane) - 1)).count_ones() as usize] = lane as u8;
            }
            at += 1;
        }
        table
    };

    /// Passes each vector with its mask bits through `squeeze`, which moves kept lanes to the front.
    #[inline(always)]
    fn by_vector<V, const SIZE: usize, const LANES: usize>(
        from: &[u8],
        mask: &[u8],
        out: &mut [u8],
        squeeze: impl Fn(V, __m128i) -> (V, u32),
    ) -> (usize, usize) {
        let (mut read, mut written) = (0, 0);
        for (vector, mask) in from.chunks_exact(size_of::<V>()).zip(mask.as_chunks::<LANES>().0) {
            let Some(room) = out.get_mut(written * SIZE..written * SIZE + size_of::<V>()) else {
                break;
            };
            let mut bytes = [0u8; 16];
            bytes[..LANES].copy_from_slice(mask);
            // SAFETY: `vector` and `room` are as long as a `V`, which is plain bytes.
            unsafe {
                let (kept, count) =
                    squeeze(vector.as_ptr().cast::<V>().read_unaligned(), bytemuck::cast(bytes));
                room.as_mut_ptr().cast::<V>().write_unaligned(kept);
                (read, written) = (read + LANES, written + count as usize);
            }
        }
        (read, written)
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vl,popcnt")]
    pub(super) fn avx512<const SIZE: usize, const LANES: usize>(
        from: &[u8],
        mask: &[u8],
        out: &mut [u8],
    ) -> (usize, usize) {
        by_vector::<__m512i, SIZE, LANES>(from, mask, out, |vector, mask| {
            let bits = _mm_test_epi8_mask(mask, mask);
            // Merging into the input avoids a false dependency that the zeroing form has on Zen.
            let kept = match SIZE {
                4 => _mm512_mask_compress_epi32(vector, bits, vector),
                _ => _mm512_mask_compress_epi64(vector, bits as u8, vector),
            };
            (kept, bits.count_ones())
        })
    }

    #[target_feature(enable = "avx2,popcnt")]
    pub(super) fn avx2<const SIZE: usize, const LANES: usize>(
        from: &[u8],
        mask: &[u8],
        out: &mut [u8],
    ) -> (usize, usize) {
        by_vector::<__m256i, SIZE, LANES>(from, mask, out, |vector, mask| {
            // An element of eight bytes is two lanes with the same mask.
            let mask = if SIZE == 4 { mask } else { _mm_unpacklo_epi8(mask, mask) };
            let bits = !_mm_movemask_epi8(_mm_cmpeq_epi8(mask, _mm_setzero_si128())) as u8;
            let lanes = _mm_cvtsi64_si128(i64::from_le_bytes(KEPT[usize::from(bits)]));
            let kept = _mm256_permutevar8x32_epi32(vector, _mm256_cvtepu8_epi32(lanes));
            (kept, bits.count_ones() / (SIZE as u32 / 4))
        })
    }
}
