//! Every elementwise primitive on every dtype, against the interpreter, over the whole range.

use anabranch_ir::{Binary, Compare, Prim, Unary};
use anabranch_tensor::{DType, Tensor};
use fastrand::Rng;

use crate::device::Stream;
use crate::device::tests::with_stream;
use crate::kernels::tests::{cast, dtypes, interpret, on_device};

/// How far from the interpreter's result a function may be, in units of the last place.
fn tolerance(prim: &Prim) -> u64 {
    use Unary::*;
    match prim {
        Prim::Unary(Exp | Log | Sqrt | Log2 | Cbrt) => 1,
        Prim::Unary(Rsqrt | Expm1 | Log1p | Erf | Cosh | Log10)
        | Prim::Binary(Binary::Div | Binary::Pow) => 2,
        Prim::Unary(Sin | Cos | Sinh | Tanh | Asinh | Acosh | Atanh | Sigmoid | Softplus) => 3,
        Prim::Unary(Asin | Acos | Atan) | Prim::Binary(Binary::Atan2) => 4,
        Prim::Unary(Tan | Erfc) => 5,
        _ => 0,
    }
}

const EDGES: [f64; 20] = [
    0.0,
    0.25,
    0.5,
    1.0,
    1.5,
    2.0,
    2.5,
    3.0,
    6.0,
    10.0,
    31.0,
    64.0,
    88.7,
    709.7,
    2147483648.0,
    4294967296.0,
    9223372036854775808.0,
    3e38,
    f64::INFINITY,
    f64::NAN,
];

/// Both operands: every pair of edge cases, and then numbers of all sizes. None is subnormal.
fn operands(dtype: DType) -> [Tensor; 2] {
    let (edges, mut rng) = ([EDGES, EDGES.map(|it| -it)].concat(), Rng::with_seed(1));
    let range = if dtype == DType::F64 { 1022.0 } else { 126.0 };
    [1, edges.len()].map(|period| {
        let mut all =
            Vec::from_iter((0..edges.len().pow(2)).map(|i| edges[i / period % edges.len()]));
        all.extend((0..30_000).map(|_| {
            let (kind, unit) = (rng.u8(..8), 2.0 * rng.f64() - 1.0);
            let magnitude = match kind {
                0 => (unit * range).exp2(),
                1 => (unit * 30.0).exp2(),
                2 => 1.0 + unit * (-20.0 * rng.f64()).exp2(),
                3 => unit * range,
                4 => (unit * 40.0).round(),
                5 => (unit * 9000.0).round() * std::f64::consts::FRAC_PI_2,
                6 => unit * 6.0,
                _ => unit,
            };
            if rng.bool() { magnitude } else { -magnitude }
        }));
        cast(Tensor::vector(all), dtype)
    })
}

/// The floats from one number to the other. Those that are subnormal count as zero.
fn distance(a: f64, b: f64, dtype: DType) -> u64 {
    let (least, bits): (f64, fn(f64) -> u64) = match dtype {
        DType::F32 => (f32::MIN_POSITIVE.into(), |it| (it as f32).to_bits().into()),
        _ => (f64::MIN_POSITIVE, f64::to_bits),
    };
    match (a.is_nan(), b.is_nan()) {
        (true, true) => 0,
        (false, false)
            if a.is_sign_negative() == b.is_sign_negative() && a.is_finite() == b.is_finite() =>
        {
            bits(a.abs().max(least)).abs_diff(bits(b.abs().max(least)))
        }
        _ => u64::MAX,
    }
}

/// Describes the differences that are too great, if there are any.
fn check(stream: &mut Stream, prim: Prim, args: &[Tensor]) -> Option<String> {
    let expected = interpret(&prim, args).unwrap();
    let actual = on_device(stream, &prim, args, expected.dims()).unwrap();
    let numbers = |x: &Tensor| cast(x.clone(), DType::F64).data::<f64>().unwrap().to_vec();
    let (a, b, dtype) = (numbers(&expected), numbers(&actual), expected.dtype());
    let elements = [&expected, &actual].map(|it| it.bytes().unwrap());
    let differs = |i: usize| match dtype.is_float() {
        true => distance(a[i], b[i], dtype),
        false => {
            let [a, b] = elements.map(|all| &all[i * dtype.size()..][..dtype.size()]);
            (a != b).into()
        }
    };
    // What these round may have been flushed to zero.
    let flushed = match prim {
        Prim::Binary(Binary::FloorDiv | Binary::FloorMod) => Some(Binary::Rem),
        _ => None,
    };
    let flushed = flushed.map(|op| numbers(&interpret(&Prim::Binary(op), args).unwrap()));
    let is_exempt = |i: usize| {
        flushed.as_ref().is_some_and(|it| it[i] != 0.0 && distance(it[i].abs(), 0.0, dtype) == 0)
    };
    let mut wrong = (0..a.len()).filter(|&i| differs(i) > tolerance(&prim) && !is_exempt(i));
    let describe = |i: usize| {
        let at = Vec::from_iter(args.iter().map(|arg| numbers(arg)[i]));
        format!("{prim:?} of {} {at:?} is {:e}, not {:e}", args[0].dtype(), b[i], a[i])
    };
    let first = Vec::from_iter(wrong.by_ref().take(8).map(describe));
    (!first.is_empty()).then(|| format!("{}\nand {} more", first.join("\n"), wrong.count()))
}

fn check_all(test: impl Fn(&mut Stream, DType, [Tensor; 2]) -> Vec<String>) {
    with_stream(|stream| {
        let all = dtypes(stream).into_iter().flat_map(|it| test(stream, it, operands(it)));
        let differences = Vec::from_iter(all);
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    });
}

#[test]
fn unary_functions() {
    check_all(|stream, dtype, [x, _]| {
        let defined = Unary::ALL.iter().filter(|op| op.result(dtype).is_some());
        defined.filter_map(|&op| check(stream, Prim::Unary(op), std::slice::from_ref(&x))).collect()
    });
}

#[test]
fn binary_functions() {
    check_all(|stream, dtype, [x, y]| {
        let test = |&op: &Binary| {
            let (prim, mut y) = (Prim::Binary(op), y.clone());
            if super::domain_error(&prim, dtype, "").is_some() {
                let is_valid = |it: i64| if op == Binary::Pow { it >= 0 } else { it != 0 };
                let valid =
                    y.to_i64s().unwrap().into_iter().map(|it| if is_valid(it) { it } else { 7 });
                y = cast(Tensor::vector(valid.collect()), dtype);
            }
            check(stream, prim, &[x.clone(), y])
        };
        Binary::ALL.iter().filter(|op| op.result(dtype) == Some(dtype)).filter_map(test).collect()
    });
}

#[test]
fn comparisons_casts_and_selects() {
    check_all(|stream, dtype, pair| {
        let mask = cast(pair[1].clone(), DType::Bool);
        let mut all = vec![check(stream, Prim::Select, &[&[mask], &pair[..]].concat())];
        for &op in Compare::ALL {
            if dtype != DType::Bool || matches!(op, Compare::Eq | Compare::Ne) {
                all.push(check(stream, Prim::Compare(op), &pair));
            }
        }
        for to in dtypes(stream) {
            all.push(check(stream, Prim::Cast(to), &pair[..1]));
            if to.size() == dtype.size() && to.is_integer() {
                all.push(check(stream, Prim::Bitcast(to), &pair[..1]));
            }
        }
        all.into_iter().flatten().collect()
    });
}

#[test]
fn whole_results_are_exact() {
    let pairs = || (1..200).flat_map(|a| (1..200).map(move |b| (f64::from(a), f64::from(b))));
    let powers = pairs().filter(|(a, b)| a.powf(*b) < 1e6).map(|(a, b)| [a, b, a.powf(b)]);
    let cases = [
        (Binary::Div, Vec::from_iter(pairs().map(|(a, b)| [a * b, b, a]))),
        (Binary::FloorDiv, Vec::from_iter(pairs().map(|(a, b)| [a * b, b, a]))),
        (Binary::Pow, Vec::from_iter(powers)),
    ];
    with_stream(|stream| {
        for dtype in dtypes(stream).into_iter().filter(|it| it.is_float()) {
            for (op, rows) in &cases {
                let [x, y, expected] = [0, 1, 2]
                    .map(|i| cast(Tensor::vector(rows.iter().map(|row| row[i]).collect()), dtype));
                let actual = on_device(stream, &Prim::Binary(*op), &[x, y], expected.dims());
                assert!(actual.unwrap() == expected, "{op:?} of {dtype}");
            }
        }
    });
}

#[test]
fn a_shader_holds_only_the_functions_that_it_uses() {
    let mut code = super::Code::default();
    code.apply(&Prim::Unary(Unary::Sigmoid), DType::F32, &["x".into()]);
    let source = code.finish();
    assert!(source.contains("fn exp_f32(") && !source.contains("log_") && !source.contains("f64"));
}
