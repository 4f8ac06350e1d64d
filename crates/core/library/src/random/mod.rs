//! Counter-based random generators, whose output is a pure function of a key and a position.

pub mod philox;

use anabranch_ir::Binary;
use anabranch_tensor::{DType, Result, Tensor, ensure};
use philox::{Distribution, Philox};
use smallvec::smallvec;

use crate::bits::rotate_left;
use crate::formula::Term;
use crate::kernel::{Call, Cotangents, Example, Family};
use crate::spelling::spelled;

/// Threefry-2x32, which is JAX's default: two words of key and two of counter to two of output.
/// All are uint32, and broadcast.
pub fn threefry(words: [Term; 4]) -> [Term; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let site = words[0].site;
    let [k0, k1, x, y] = words;
    let parity = site.number(DType::U32, f64::from(0x1bd1_1bda));
    let keys = [k0, k1, k0.binary(Binary::Xor, k1).binary(Binary::Xor, parity)];
    let (mut x, mut y) = (x + k0, y + k1);
    for block in 1..=5 {
        for count in ROTATIONS[(block - 1) % 2] {
            x = x + y;
            y = rotate_left(y, count).binary(Binary::Xor, x);
        }
        (x, y) = (x + keys[block % 3], y + (keys[(block + 1) % 3] + block as i64));
    }
    [x, y]
}

/// Takes a seed of two int64s, and gives a vector of floats from Philox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Draw {
    Uniform { dtype: DType, count: usize },
    Normal { dtype: DType, count: usize },
}

spelled!(Draw {
    Uniform = "uniform" { dtype, count },
    Normal = "normal" { dtype, count },
});

impl Draw {
    pub fn parts(self) -> (Distribution, DType, usize) {
        match self {
            Self::Uniform { dtype, count } => (Distribution::Uniform, dtype, count),
            Self::Normal { dtype, count } => (Distribution::Normal, dtype, count),
        }
    }
}

impl Family for Draw {
    fn own_rank(&self, _: usize) -> usize {
        1
    }

    fn results(&self, args: &[Example]) -> Result<Vec<Example>> {
        let (_, dtype, count) = self.parts();
        ensure!(*args == [(DType::I64, smallvec![Some(2)])], "a seed is two int64s");
        ensure!(dtype.is_float(), "this distribution has no {dtype} values");
        Ok(vec![(dtype, smallvec![Some(count)])])
    }

    fn run(&self, Call { args, results, .. }: Call) -> Result<Vec<Tensor>> {
        let ((distribution, dtype, count), mut bytes) = (self.parts(), vec![]);
        for seed in args[0].data::<i64>()?.as_chunks::<2>().0 {
            let generator = Philox::scrambled(seed.map(|word| word as u64));
            bytes.extend_from_slice(distribution.draw(generator, dtype, &[count])?.bytes()?);
        }
        Ok(vec![Tensor::from_bytes(dtype, &results[0].1, &bytes)?])
    }

    fn pullback<'a>(
        &self,
        _: &[Term<'a>],
        _: &[Term<'a>],
        _: &[Option<Term<'a>>],
    ) -> Result<Cotangents<'a>> {
        Ok(vec![])
    }
}
