//! Random programs, large enough to spill, give the same bits natively as in the evaluator.

use anabranch_simd::{Builder, Condition, Kernel, Level, Scalar, Ty, Value};
use fastrand::Rng;

use crate::call;

const NUMBERS: [Ty; 4] = [Ty::F32, Ty::F64, Ty::I32, Ty::I64];
/// Elements of each type in the input, which is laid out as `f64`, `i64`, then bytes.
const LENGTH: i64 = 256;
/// The bytes of output that each store has to itself.
const ROW: usize = 8 * 128;

struct Generator<'b> {
    b: &'b Builder,
    rng: Rng,
    values: Vec<Value<'b>>,
    rows: usize,
}

impl<'b> Generator<'b> {
    fn ty(&mut self) -> Ty {
        NUMBERS[self.rng.usize(..4)]
    }

    fn pick(&mut self, ty: Ty) -> Value<'b> {
        let fits = |it: &&Value<'_>| it.ty() == ty || (ty.is_mask() && it.ty().is_mask());
        let found: Vec<_> = self.values.iter().filter(fits).collect();
        *found[self.rng.usize(..found.len())]
    }

    fn position(&mut self) -> Value<'b> {
        (self.pick(Ty::Index) & 63) + self.rng.i64(0..60)
    }

    fn load(&mut self, ty: Ty) -> Value<'b> {
        let (at, mask, input) = (self.position(), self.pick(Ty::Mask32), self.b.param(0));
        let (from, start) = if ty.is_float() { (Ty::F64, 0) } else { (Ty::I64, 8 * LENGTH) };
        let (from, size) = if ty == Ty::I32 { (ty, 4) } else { (from, 8) };
        let address = (input + start).element(at, size);
        let narrow = (input + 16 * LENGTH).element(at, self.rng.usize(1..3));
        let loaded = match self.rng.u8(..7) {
            0 => address.load_one(from),
            1 => address.gather(from, self.pick(Ty::I32) & 63, mask),
            2 => narrow.load(Ty::I32, mask),
            3 => address.load(from, mask),
            4 => narrow.gather(Ty::I32, self.pick(Ty::I32) & 63, mask),
            5 => address.load_pairs(from, mask)[self.rng.usize(..2)],
            _ => address.load(from, self.b.truth(true)),
        };
        loaded.convert(ty)
    }

    fn number(&mut self) -> Value<'b> {
        let ty = self.ty();
        let [x, y, z] = [(); 3].map(|()| self.pick(ty));
        let shift = || y & (8 * ty.size() as i64 - 1);
        match (self.rng.u8(..20), ty.is_float()) {
            (0, _) => x + y,
            (1, _) => x - y,
            (2, _) => x * y,
            (3, _) => x.min(y),
            (4, _) => x.max(y),
            (5, _) => -x.abs(),
            (6, _) => self.pick(Ty::Mask32).select(x, y),
            (7, _) if self.rng.bool() => [x.zip(y), x.unzip(y)].concat()[self.rng.usize(..4)],
            (7, _) => x.swap(1 << self.rng.u32(..self.b.lanes().ilog2())),
            (8, _) => x * self.rng.i64(-2..12),
            (9 | 10, _) => self.load(ty),
            (11, _) => x.convert(self.ty()),
            (12, true) => x / y,
            (13, true) => x.abs().sqrt(),
            (14, true) => [x.floor(), x.ceil(), x.round()][self.rng.usize(..3)],
            (15, true) => x.mul_add(y, z),
            (16, true) => x.mul_sub(y, z),
            (17, true) => x.mul_sub_from(y, z),
            (18, true) => x.mul_add(0.25, y).mul_add(z, 3.0),
            (_, true) if self.rng.bool() => x.tanh(),
            (_, true) if ty.is_wide() => x.call(Scalar::Binary64(f64::hypot), y),
            (_, true) if self.rng.bool() => x.to_float16().from_float16(),
            (_, true) => x.call(Scalar::Unary32(f32::cbrt), x),
            (12, false) => x / (y | 2).max(-y).max(2),
            (13, false) => (x & y) ^ z.and_not(x),
            (14, false) => x << shift(),
            (15, false) => x >> shift(),
            (16, false) => x.shift_right_logical(shift()) | (z >> 3),
            (17, false) => self.pick(Ty::Index).splat(ty) + self.b.iota(ty),
            (_, false) => x.reduce(|a, b| a + b),
        }
    }

    fn mask(&mut self) -> Value<'b> {
        let ty = self.ty();
        let [x, y] = [(); 2].map(|()| self.pick(ty));
        let [p, q] = [(); 2].map(|()| self.pick(Ty::Mask32));
        let known = self.b.index(self.rng.i64(0..self.b.lanes() as i64));
        let below =
            self.b.lanes_below(if self.rng.bool() { known } else { self.pick(Ty::Index) & 63 });
        [x.eq(y), x.ne(y), x.lt(y), x.ge(y), p & q, p | q, p ^ q, !p, p.and_not(q), below]
            [self.rng.usize(..13).min(9)]
    }

    fn index(&mut self) -> Value<'b> {
        let [x, y] = [(); 2].map(|()| self.pick(Ty::Index));
        let size = 1 << self.rng.u8(..4);
        let loaded = (self.b.param(0) + 8 * LENGTH).element(x & 63, size).load_one(Ty::Index);
        let count = self.pick(Ty::Mask32).count();
        [x + y, x - y, x * y, x * 77, x.min(y), x.max(5), x ^ (1 << 40), x | y, count, loaded]
            [self.rng.usize(..10)]
    }

    fn store(&mut self, mut value: Value<'b>) {
        let (ty, mask) = (value.ty(), self.pick(Ty::Mask32));
        if ty.is_float() {
            value = (!value.is_nan()).select(value, 7.0);
        } else if ty.is_mask() {
            value = value.select(self.b.integer(Ty::I32, 1), 0);
        }
        let bytes = matches!(value.ty(), Ty::I32 | Ty::Index) && self.rng.u8(..3) == 0;
        let row = self.b.param(1) + (self.rows * ROW) as i64;
        let size = if bytes { self.rng.usize(1..3) } else { value.ty().size() };
        let address = row.element(self.pick(Ty::Index) & 63, size);
        self.rows += 1;
        match self.rng.u8(..6) {
            _ if ty == Ty::Index => address.store_one(value),
            0 => address.store_one(value),
            1 => address.store(value, mask),
            3 => address.scatter(value, self.pick(Ty::I32) & 63, mask),
            2 if !bytes => address.store_compressed(value, mask, true),
            _ => address.store(value, self.b.truth(true)),
        }
    }

    /// A loop or a branch that changes a few variables.
    fn control(&mut self, depth: usize) {
        let (b, outer) = (self.b, self.values.len());
        let types = [self.ty(), self.ty(), Ty::Index, Ty::Mask32];
        let variables = types.map(|ty| (b.variable(self.pick(ty)), ty));
        let (trips, mask) = (self.pick(Ty::Index) & 3, self.pick(Ty::Mask32));
        let is_loop = self.rng.bool();
        let mut body = |counter| {
            self.values.push(counter);
            self.values.extend(variables.map(|it| it.0.get()));
            self.block(depth + 1);
            variables.into_iter().for_each(|(variable, ty)| variable.set(self.pick(ty)));
        };
        match is_loop {
            true => b.for_each(b.index(0), trips, 1, body),
            false => b.when(Condition::any(mask), || body(trips)),
        }
        self.values.truncate(outer);
        self.values.extend(variables.map(|it| it.0.get()));
    }

    fn block(&mut self, depth: usize) {
        let start = self.values.len();
        for _ in 0..self.rng.usize(5..70 >> depth) {
            let value = match self.rng.u8(..24) {
                0 if depth < 3 => {
                    self.control(depth);
                    continue;
                }
                0..4 => self.index(),
                4..9 => self.mask(),
                _ => self.number(),
            };
            self.values.push(value);
        }
        for at in start..self.values.len() {
            self.store(self.values[at]);
        }
    }
}

fn run(level: Level, lanes: usize, seed: u64, finish: fn(Builder) -> Kernel) -> Vec<u8> {
    let b = Builder::new(level, lanes);
    let first = b.iota(Ty::I32) - 3;
    let mut values = vec![b.param(2), b.index(2), (first & 2).eq(0), b.truth(true)];
    values.extend(NUMBERS.map(|ty| first.convert(ty)));
    let mut generator = Generator { b: &b, rng: Rng::with_seed(seed), values, rows: 0 };
    generator.block(0);
    let Generator { mut rng, rows, .. } = generator;
    b.exit_if(Condition::differ(b.param(2), b.param(3)), 9);

    let float = |rng: &mut Rng| [rng.f64() * 9.0 - 4.0, 1e12, f64::NAN][rng.usize(..40) / 19];
    let mut input: Vec<_> = (0..LENGTH).map(|_| float(&mut rng).to_bits() as i64).collect();
    input.extend((0..2 * LENGTH).map(|_| rng.i64(..) >> rng.u8(..64)));
    let mut output = vec![0u8; rows * ROW];
    assert_eq!(call(&finish(b), &input, &mut output, 7, 8), 9);
    output
}

#[test]
fn machine_code_matches_the_evaluator() {
    let seeds = std::env::var("ANABRANCH_TEST_SEEDS").map_or(60, |it| it.parse().unwrap());
    for seed in 0..seeds {
        for level in Level::available() {
            let lanes = level.lanes() * [1, 1, 2, 4][seed as usize % 4];
            let expected = run(level, lanes, seed, Builder::finish_evaluated);
            let got = run(level, lanes, seed, |b| {
                Some(b.finish()).filter(|it| it.entry().is_some()).expect("it has machine code")
            });
            let wrong = got.chunks(ROW).zip(expected.chunks(ROW)).position(|(a, b)| a != b);
            assert_eq!(wrong, None, "the first wrong store of seed {seed} on {level:?}");
        }
    }
}
