//! Floats of 16 bits convert as the `half` crate converts them.

use anabranch_simd::{Builder, Level, Ty, Value};
use anabranch_tensor::{bf16, f16};

use crate::{call, each_vector};

fn check(input: &[u32], f: for<'b> fn(Value<'b>) -> Value<'b>, exact: fn(u32) -> u32) {
    for level in Level::available() {
        let b = Builder::new(level, level.lanes());
        each_vector(&b, b.param(2), |at, mask| {
            let result = f(b.param(0).element(at, 4).load(Ty::I32, mask));
            b.param(1).element(at, 4).store(result, mask);
        });
        let mut output = vec![0u32; input.len()];
        call(&b.finish(), input, &mut output, input.len(), 0);
        for (&bits, got) in input.iter().zip(output) {
            assert_eq!(got, exact(bits), "{level:?} on {bits:x}");
        }
    }
}

#[test]
fn every_float16_widens() {
    let numbers = Vec::from_iter((0..1 << 16).filter(|&it| !f16::from_bits(it as u16).is_nan()));
    check(&numbers, |x| x.from_float16(), |it| f16::from_bits(it as u16).to_f32().to_bits());
    check(&[0x7C01, 0xFE00], |x| x.from_float16().is_nan().select(x, 0), |it| it);
}

#[test]
fn ties_and_their_neighbours_round_to_even() {
    let around = |high: u32| [0, 1, 0xFFF].map(|low| high << 12 | low);
    let all = (0..1 << 20).filter(|it| it & 0x1E0 == 0 || it & 0x1E0 == 0x1E0).flat_map(around);
    let mut all = Vec::from_iter(all.filter(|&it| !f32::from_bits(it).is_nan()));
    all.push(f32::NAN.to_bits());
    let float16 = |it| f16::from_f32(f32::from_bits(it)).to_bits().into();
    check(&all, |x| x.bitcast(Ty::F32).to_float16(), float16);
    let bfloat16 = |it| bf16::from_f32(f32::from_bits(it)).to_bits().into();
    check(&all, |x| x.bitcast(Ty::F32).to_bfloat16(), bfloat16);
}
