//! Transposes a matrix in blocks, so that both sides use whole cache lines.

use std::ops::Range;

use super::with_constant_size;

/// The start of a matrix and the distance between its rows, in elements.
type Source = (*const u8, isize);
type Destination = (*mut u8, isize);

/// Copies element `[row][column]` of `from` to `[column][row]` of `to`; an element is `size` bytes.
///
/// # Safety
/// Both matrices are valid for that shape, and do not overlap.
pub(crate) unsafe fn transpose(
    size: usize,
    from: Source,
    to: Destination,
    rows: usize,
    columns: usize,
) {
    // Rows that lie a power of two apart compete for the same few places in the cache.
    let collide = [from.1, to.1].iter().any(|&stride| (stride * size as isize) % 2048 == 0);
    let block = if size >= 16 && collide { 8 } else { 32 };
    for row in (0..rows).step_by(block) {
        for column in (0..columns).step_by(block) {
            let (rows, columns) = (row..rows.min(row + block), column..columns.min(column + block));
            // SAFETY: the block lies in the matrices.
            unsafe {
                let (row_end, column_end) =
                    in_registers(size, from, to, rows.clone(), columns.clone());
                one_by_one(size, from, to, rows.start..row_end, column_end..columns.end);
                one_by_one(size, from, to, row_end..rows.end, columns);
            }
        }
    }
}

#[inline(always)]
fn offset(size: usize, stride: isize, row: usize, column: usize) -> isize {
    (row as isize * stride + column as isize) * size as isize
}

unsafe fn one_by_one(
    size: usize,
    from: Source,
    to: Destination,
    rows: Range<usize>,
    columns: Range<usize>,
) {
    with_constant_size!(size => for row in rows {
        for column in columns.clone() {
            // SAFETY: the element lies in the caller's block.
            unsafe {
                let element = from.0.offset(offset(size, from.1, row, column));
                element.copy_to_nonoverlapping(to.0.offset(offset(size, to.1, column, row)), size);
            }
        }
    });
}

/// Transposes the whole squares that vector shuffles can, and returns where they end.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
unsafe fn in_registers(
    size: usize,
    from: Source,
    to: Destination,
    rows: Range<usize>,
    columns: Range<usize>,
) -> (usize, usize) {
    #[cfg(target_arch = "x86_64")]
    if anabranch_simd::Level::current() >= anabranch_simd::Level::Avx2 {
        // SAFETY: the processor has AVX2, and the caller vouches for the block.
        unsafe {
            match size {
                1 => return avx2::narrow_squares::<16>(from, to, rows, columns),
                2 => return avx2::narrow_squares::<8>(from, to, rows, columns),
                4 => return avx2::squares::<4>(from, to, rows, columns),
                8 => return avx2::squares::<8>(from, to, rows, columns),
                _ => {}
            }
        }
    }
    (rows.start, columns.start)
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::ops::Range;

    use super::{Destination, Source, offset};

    /// Works on strips of 16 bytes by one vector's worth of rows. Loading two rows into the halves
    /// of each vector leaves only shuffles within halves.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn squares<const SIZE: usize>(
        from: Source,
        to: Destination,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> (usize, usize) {
        let half = 16 / SIZE;
        let (row_end, column_end) =
            (rows.end - rows.len() % (2 * half), columns.end - columns.len() % half);
        for row in (rows.start..row_end).step_by(2 * half) {
            for column in (columns.start..column_end).step_by(half) {
                // SAFETY: the strip lies in the caller's block.
                unsafe {
                    let source = |i| from.0.offset(offset(SIZE, from.1, row + i, column)).cast();
                    let load = |i| _mm256_loadu2_m128i(source(i + half), source(i));
                    let store = |i, vector| {
                        _mm256_storeu_si256(
                            to.0.offset(offset(SIZE, to.1, column + i, row)).cast(),
                            vector,
                        );
                    };
                    let store_pair = |i, a, b| {
                        store(i, _mm256_unpacklo_epi64(a, b));
                        store(i + 1, _mm256_unpackhi_epi64(a, b));
                    };
                    let (a, b) = (load(0), load(1));
                    if SIZE == 8 {
                        store_pair(0, a, b);
                    } else {
                        let (c, d) = (load(2), load(3));
                        store_pair(0, _mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
                        store_pair(2, _mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
                    }
                }
            }
        }
        (row_end, column_end)
    }

    /// The same for elements of which `N` fill 16 bytes. Interleaving the first half of the rows with
    /// the second, once for each bit of a row's number, exchanges rows and columns.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn narrow_squares<const N: usize>(
        from: Source,
        to: Destination,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> (usize, usize) {
        let size = 16 / N;
        let (row_end, column_end) =
            (rows.end - rows.len() % (2 * N), columns.end - columns.len() % N);
        for row in (rows.start..row_end).step_by(2 * N) {
            for column in (columns.start..column_end).step_by(N) {
                // SAFETY: the strip lies in the caller's block.
                unsafe {
                    let source = |i| from.0.offset(offset(size, from.1, row + i, column)).cast();
                    let mut vectors = [_mm256_setzero_si256(); N];
                    for (i, vector) in vectors.iter_mut().enumerate() {
                        *vector = _mm256_loadu2_m128i(source(i + N), source(i));
                    }
                    for _ in 0..N.ilog2() {
                        let old = vectors;
                        for i in 0..N / 2 {
                            let (a, b) = (old[i], old[i + N / 2]);
                            (vectors[2 * i], vectors[2 * i + 1]) = match size {
                                1 => (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)),
                                _ => (_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)),
                            };
                        }
                    }
                    for (i, vector) in vectors.into_iter().enumerate() {
                        _mm256_storeu_si256(
                            to.0.offset(offset(size, to.1, column + i, row)).cast(),
                            vector,
                        );
                    }
                }
            }
        }
        (row_end, column_end)
    }
}
