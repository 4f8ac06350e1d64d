//! The Philox 4x32-10 generator, and the distributions as TensorFlow draws them from it, so that
//! equal seeds give equal numbers.

use std::f64::consts::TAU;

use anabranch_tensor::{DType, Element, Result, Tensor, bail, bf16, element_count, f16, memory};

/// How many blocks TensorFlow sets aside for each output of an op.
pub const RESERVED: u128 = 256;

#[derive(Clone, Copy)]
pub struct Philox {
    pub key: u64,
    pub counter: u128,
}

impl Philox {
    /// The generator of a stateless op, whose seed is scrambled first.
    pub fn scrambled(seed: [u64; 2]) -> Self {
        let counter = u128::from(seed[1]) << 64 | u128::from(seed[0]);
        let [a, b, c, d] = Self { key: 0x0246_1e29_3ec8_f720, counter }.block();
        Self { key: join(a, b), counter: u128::from(join(c, d)) << 64 }
    }

    pub fn skipped(self, blocks: u128) -> Self {
        Self { counter: self.counter.wrapping_add(blocks), ..self }
    }

    fn block(self) -> [u32; 4] {
        let mut words = [0, 32, 64, 96].map(|shift| (self.counter >> shift) as u32);
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..10 {
            let low = u64::from(words[0]) * 0xd251_1f53;
            let high = u64::from(words[2]) * 0xcd9e_8d57;
            words = [
                (high >> 32) as u32 ^ words[1] ^ key[0],
                high as u32,
                (low >> 32) as u32 ^ words[3] ^ key[1],
                low as u32,
            ];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        words
    }

    pub fn words(self) -> Words {
        Words { next: self, block: [0; 4], used: 4 }
    }
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// The generator's output, one word at a time.
pub struct Words {
    next: Philox,
    block: [u32; 4],
    used: usize,
}

impl Words {
    pub fn u32(&mut self) -> u32 {
        if self.used == 4 {
            (self.block, self.used, self.next) = (self.next.block(), 0, self.next.skipped(1));
        }
        self.used += 1;
        self.block[self.used - 1]
    }

    pub fn u64(&mut self) -> u64 {
        join(self.u32(), self.u32())
    }

    /// Random bits as the fraction of a number in [1, 2), less one, so adding one back is exact.
    fn f32(&mut self) -> f32 {
        f32::from_bits(1f32.to_bits() | (self.u32() & 0x7f_ffff)) - 1.0
    }

    pub fn f64(&mut self) -> f64 {
        let (high, low) = (self.u32() & 0xf_ffff, self.u32());
        f64::from_bits(1f64.to_bits() | join(low, high)) - 1.0
    }

    /// Two normal numbers, by the Box-Muller transform.
    fn normals_f32(&mut self) -> [f64; 2] {
        let radius = (-2.0 * self.f32().max(1e-7).ln()).sqrt();
        let (sin, cos) = ((TAU * f64::from(self.f32())) as f32).sin_cos();
        [(sin * radius).into(), (cos * radius).into()]
    }

    pub fn normals_f64(&mut self) -> [f64; 2] {
        let radius = (-2.0 * self.f64().max(1e-7).ln()).sqrt();
        let (sin, cos) = (TAU * self.f64()).sin_cos();
        [sin * radius, cos * radius]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Uniform,
    Normal,
    /// Normal, drawn again until it is within two deviations.
    Truncated,
    /// Every integer of the dtype.
    Bits,
}

pub fn filled<T: Element>(dims: &[usize], next: impl FnMut() -> T) -> Result<Tensor> {
    let len = element_count(dims)?;
    let mut elements = memory::with_capacity(len)?;
    elements.extend(std::iter::repeat_with(next).take(len));
    Tensor::new(dims, elements)
}

/// A tensor of a float dtype, each element rounded from what `next` gives.
fn floats(dtype: DType, dims: &[usize], mut next: impl FnMut() -> f64) -> Result<Tensor> {
    match dtype {
        DType::F16 => filled(dims, || f16::from_f64(next())),
        DType::BF16 => filled(dims, || bf16::from_f64(next())),
        DType::F32 => filled(dims, || next() as f32),
        DType::F64 => filled(dims, next),
        _ => bail!("this distribution has no {dtype} values"),
    }
}

impl Distribution {
    pub fn draw(self, philox: Philox, dtype: DType, dims: &[usize]) -> Result<Tensor> {
        let mut words = philox.words();
        match (self, dtype) {
            (Self::Uniform, DType::F16) => {
                floats(dtype, dims, || f64::from(words.u32() & 0x3ff) / 1024.0)
            }
            (Self::Uniform, DType::BF16) => {
                floats(dtype, dims, || f64::from(words.u32() & 0x7f) / 128.0)
            }
            (Self::Uniform, DType::F32) => filled(dims, || words.f32()),
            (Self::Uniform, _) => floats(dtype, dims, || words.f64()),
            (Self::Normal, _) => normal(philox, dtype, dims, false),
            (Self::Truncated, _) => normal(philox, dtype, dims, true),
            (Self::Bits, DType::I32) => filled(dims, || words.u32() as i32),
            (Self::Bits, DType::U32) => filled(dims, || words.u32()),
            (Self::Bits, DType::I64) => filled(dims, || words.u64() as i64),
            (Self::Bits, DType::U64) => filled(dims, || words.u64()),
            (Self::Bits, _) => bail!("cannot draw random bits as {dtype}"),
        }
    }
}

/// Truncated numbers come in groups that each start at a place of their own in the stream.
fn normal(philox: Philox, dtype: DType, dims: &[usize], truncated: bool) -> Result<Tensor> {
    let (group, pair): (u128, fn(&mut Words) -> [f64; 2]) =
        if dtype == DType::F64 { (2, Words::normals_f64) } else { (4, Words::normals_f32) };
    let (mut words, mut spare, mut drawn) = (philox.words(), None, 0);
    floats(dtype, dims, || {
        if truncated && drawn % group == 0 {
            (words, spare) = (philox.skipped(drawn * RESERVED / 4).words(), None);
        }
        drawn += 1;
        loop {
            let next = spare.take().unwrap_or_else(|| {
                let [first, second] = pair(&mut words);
                spare = Some(second);
                first
            });
            if !truncated || next.abs() < 2.0 {
                return next;
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_gives_its_published_answers() {
        assert_eq!(
            Philox { key: 0, counter: 0 }.block(),
            [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]
        );
        let ones = Philox { key: u64::MAX, counter: u128::MAX };
        assert_eq!(ones.block(), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }
}
