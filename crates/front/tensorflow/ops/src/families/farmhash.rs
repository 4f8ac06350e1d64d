//! FarmHash's 64-bit fingerprint. The `farmhash` crate is wrong on 128, 192, 256... bytes.

const K0: u64 = 0xc3a5_c85c_97cb_3127;
const K1: u64 = 0xb492_b66f_be98_f273;
const K2: u64 = 0x9ae1_6a3b_2f90_404f;

fn sum<const N: usize>(terms: [u64; N]) -> u64 {
    terms.into_iter().fold(0, u64::wrapping_add)
}

/// The little-endian number in `N` bytes.
fn word<const N: usize>(text: &[u8], at: usize) -> u64 {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&text[at..at + N]);
    u64::from_le_bytes(bytes)
}

fn stir(x: u64) -> u64 {
    x ^ (x >> 47)
}

fn pair(u: u64, v: u64, factor: u64) -> u64 {
    let first = stir((u ^ v).wrapping_mul(factor));
    stir((v ^ first).wrapping_mul(factor)).wrapping_mul(factor)
}

pub(super) fn fingerprint(text: &[u8]) -> u64 {
    let len = text.len();
    let factor = K2.wrapping_add(2 * len as u64);
    match len {
        0 => K2,
        1..=3 => {
            let [first, middle, last] = [0, len / 2, len - 1].map(|at| u64::from(text[at]));
            let (y, z) = (first + (middle << 8), len as u64 + (last << 2));
            stir(y.wrapping_mul(K2) ^ z.wrapping_mul(K0)).wrapping_mul(K2)
        }
        4..=7 => pair(len as u64 + (word::<4>(text, 0) << 3), word::<4>(text, len - 4), factor),
        8..=16 => {
            let (head, tail) = (word::<8>(text, 0).wrapping_add(K2), word::<8>(text, len - 8));
            let u = tail.rotate_right(37).wrapping_mul(factor).wrapping_add(head);
            pair(u, head.rotate_right(25).wrapping_add(tail).wrapping_mul(factor), factor)
        }
        17..=64 => medium(text, factor),
        _ => long(text),
    }
}

/// Sixteen bytes from each end, and then sixteen more if that has not covered all.
fn medium(text: &[u8], factor: u64) -> u64 {
    let (len, at) = (text.len(), |at| word::<8>(text, at));
    let round = |[a, b, c, d]: [u64; 4], offset: u64| {
        let y = sum([sum([a, b]).rotate_right(43), c.rotate_right(30), d]);
        (y, pair(y, sum([a, sum([b, offset]).rotate_right(18), c]), factor))
    };
    let scaled = |x: u64| x.wrapping_mul(factor);
    let head = at(0).wrapping_mul(if len <= 32 { K1 } else { K2 });
    let (y, z) = round([head, at(8), scaled(at(len - 8)), at(len - 16).wrapping_mul(K2)], K2);
    if len <= 32 {
        return z;
    }
    let [c, d] = [sum([y, at(len - 32)]), sum([z, at(len - 24)])].map(scaled);
    round([scaled(at(16)), at(24), c, d], head).1
}

/// Two words that 32 bytes make of two seeds.
fn absorb(block: &[u8], a: u64, b: u64) -> [u64; 2] {
    let [w, x, y, z] = [0, 8, 16, 24].map(|at| word::<8>(block, at));
    let (start, all) = (sum([a, w]), sum([a, w, x, y]));
    [sum([all, z]), sum([sum([b, start, z]).rotate_right(21), all.rotate_right(44), start])]
}

#[derive(Default)]
struct State {
    x: u64,
    y: u64,
    z: u64,
    v: [u64; 2],
    w: [u64; 2],
}

impl State {
    /// Takes in 64 bytes.
    fn round(self, block: &[u8], factor: u64, weight: u64) -> Self {
        let (Self { x, y, z, v, w }, at) = (self, |at| word::<8>(block, at));
        let turn = |x: u64, by| x.rotate_right(by).wrapping_mul(factor);
        let x = turn(sum([x, y, v[0], at(8)]), 37) ^ w[1].wrapping_mul(weight);
        let y = sum([turn(sum([y, v[1], at(48)]), 42), v[0].wrapping_mul(weight), at(40)]);
        let z = turn(sum([z, w[0]]), 33);
        let v = absorb(block, v[1].wrapping_mul(factor), sum([x, w[0]]));
        let w = absorb(&block[32..], sum([z, w[1]]), sum([y, at(16)]));
        Self { x: z, y, z: x, v, w }
    }
}

/// The last 64 bytes have a round of their own, which may overlap the one before.
fn long(text: &[u8]) -> u64 {
    const SEED: u64 = 81;
    let y = SEED.wrapping_mul(K1).wrapping_add(113);
    let z = stir(y.wrapping_mul(K2).wrapping_add(113)).wrapping_mul(K2);
    let x = SEED.wrapping_mul(K2).wrapping_add(word::<8>(text, 0));
    let (blocks, rest) = text[..text.len() - 1].as_chunks::<64>();
    let start = State { x, y, z, ..State::default() };
    let mut state = blocks.iter().fold(start, |state, block| state.round(block, K1, 1));
    let factor = K1 + ((state.z & 0xff) << 1);
    state.v[0] = sum([state.v[0], state.w[0], rest.len() as u64]);
    state.w[0] = sum([state.w[0], state.v[0], rest.len() as u64]);
    let State { x, y, z, v, w } = state.round(&text[text.len() - 64..], factor, 9);
    let low = sum([pair(v[0], w[0], factor), stir(y).wrapping_mul(K0), z]);
    pair(low, sum([pair(v[1], w[1], factor), x]), factor)
}
