//! Every primitive that computes, at every dtype, on edge values: in registers and in kernels.

use anabranch_interp::{builder, eval, run};
use anabranch_ir::{
    Binary, Combine, Compare, ConvSpec, Datum, Env, Indexing, Padding, Prim, Reduction, Type, Unary,
};
use anabranch_tensor::{Complex64, DType, Tensor};

const DTYPES: [DType; 15] = {
    use DType::*;
    [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, C64, C128]
};
const INTEGERS: [i64; 14] =
    [0, 1, -1, 2, 7, -7, 31, 127, -128, 40_000, 1 << 31, (1 << 32) - 1, i64::MAX, i64::MIN];
const FLOATS: [f64; 14] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.3,
    -2.5,
    7.0,
    200.5,
    70_000.0,
    3e9,
    1e19,
    1e-6,
    f64::INFINITY,
    f64::NAN,
];

fn cast(x: Tensor, dtype: DType) -> Tensor {
    eval(&Prim::Cast(dtype), vec![x.into()], &[], &Env::default())
        .unwrap()
        .remove(0)
        .into_tensor()
        .unwrap()
}

/// The edge values whose numbers `pick` gives for each position.
fn edges(dtype: DType, dims: &[usize], pick: impl Fn(usize) -> usize) -> Tensor {
    let picks = (0..dims.iter().product()).map(|at| pick(at) % 14);
    let wide = match dtype {
        _ if dtype.is_complex() => Tensor::new(
            dims,
            picks.map(|at| Complex64::new(FLOATS[at % 8], FLOATS[at / 2])).collect(),
        ),
        _ if dtype.is_float() => Tensor::new(dims, picks.map(|at| FLOATS[at]).collect()),
        _ => Tensor::new(dims, picks.map(|at| INTEGERS[at]).collect()),
    };
    cast(wide.unwrap(), dtype)
}

fn assert_alike(prim: &Prim, args: &[Tensor], expected: &Tensor, actual: &Tensor) {
    let dtype = expected.dtype();
    let what = format!("{prim} of {}", Type::of(&args[0]));
    if !dtype.is_inexact() {
        return assert!(
            expected == actual,
            "{what}: {:?} for {:?}",
            actual.to_i64s(),
            expected.to_i64s()
        );
    }
    let tolerance = match dtype.real() {
        // A large exponent magnifies the error of a complex logarithm.
        DType::F64 if dtype.is_complex() && *prim == Prim::Binary(Binary::Pow) => 1e-12,
        DType::F64 => 1e-14,
        DType::F32 => 2e-6,
        DType::F16 => 1e-3,
        _ => 8e-3,
    };
    let [expected, actual] = [expected, actual].map(|it| cast(it.clone(), DType::C128));
    for (at, (&a, &b)) in
        expected.data::<Complex64>().unwrap().iter().zip(actual.data().unwrap()).enumerate()
    {
        let b: Complex64 = b;
        let is_close = a.is_finite() && (a - b).norm() <= tolerance * a.norm();
        assert!(a == b || is_close || a.is_nan() && b.is_nan(), "{what} at {at}: {b} for {a}");
    }
}

/// Compares those of `prims` that take `args`, and gives those that were left to the interpreter.
fn check(prims: &[Prim], args: &[Tensor]) -> Vec<String> {
    let mut b = builder().strict();
    let params = b.begin_function(&Vec::from_iter(args.iter().map(Type::of)));
    let typed = |prim| Some((prim, b.prim(Prim::clone(prim), &params).ok()?));
    let (prims, results): (Vec<&Prim>, Vec<_>) = prims.iter().filter_map(typed).unzip();
    let entry = b.end_function("main", &results);
    let (program, data) =
        (b.finish(entry).unwrap(), Vec::from_iter(args.iter().cloned().map(Datum::from)));
    let executable = crate::compile(&program).unwrap();
    let actual = executable.run(&data, &Env::default()).unwrap();
    let expected = run(&program, data, &Env::default()).unwrap();
    for (prim, (expected, actual)) in prims.into_iter().zip(expected.iter().zip(&actual)) {
        assert_alike(prim, args, expected.tensor().unwrap(), actual.tensor().unwrap());
    }
    executable.misses().iter().map(|miss| miss.to_string()).collect()
}

fn assert_native(dtype: DType, misses: &[String]) {
    let is_known = |miss: &String| {
        let products = ["reduce", "cumulative", "scatter"];
        dtype.is_complex() && products.iter().any(|name| miss.starts_with(name))
    };
    assert!(misses.iter().all(is_known), "{dtype}: {misses:#?}");
}

#[test]
fn functions_and_casts() {
    let mut prims = Vec::from_iter(Unary::ALL.iter().copied().map(Prim::Unary));
    prims.extend(DTYPES.into_iter().flat_map(|to| [Prim::Cast(to), Prim::Bitcast(to)]));
    for dtype in DTYPES {
        for len in [3, 45] {
            assert_native(dtype, &check(&prims, &[edges(dtype, &[len], |at| at + 4)]));
        }
    }
}

#[test]
fn operators() {
    let is_partial = |op: &Binary| op.fails_if(DType::I32).is_some();
    let (partial, total): (Vec<_>, Vec<_>) = Binary::ALL.iter().copied().partition(is_partial);
    let mut prims = Vec::from_iter(total.into_iter().map(Prim::Binary));
    prims.extend(Compare::ALL.iter().copied().map(Prim::Compare));
    for (dtype, len) in DTYPES.into_iter().flat_map(|dtype| [(dtype, 3), (dtype, 14 * 14 + 1)]) {
        let [x, y] = [1, 14].map(|period| edges(dtype, &[len], |at| at / period + 5));
        assert_native(dtype, &check(&prims, &[x.clone(), y.clone()]));
        let divides = partial.iter().filter(|&&op| op != Binary::Pow || dtype.is_inexact());
        let is_zero =
            |at: usize| edges(dtype, &[], |_| at).bytes().unwrap().iter().all(|&it| it == 0);
        let divisors =
            edges(dtype, &[len], |at| if is_zero(at / 14 + 5) { 4 } else { at / 14 + 5 });
        let args = [x, if dtype.is_integer() { divisors } else { y }];
        assert_native(dtype, &check(&Vec::from_iter(divides.copied().map(Prim::Binary)), &args));
    }
}

#[test]
fn a_large_division_by_zero_fails() {
    let text = "func main(%x: uint16[40], %y: uint16[40]) { %q = div(%x, %y) @\"q\" \n yield %q }";
    let args = [0, 1].map(|_| Datum::from(edges(DType::U16, &[40], |at| at)));
    let error =
        crate::compile(&anabranch_ir::parse(text).unwrap()).unwrap().run(&args, &Env::default());
    let error = error.unwrap_err();
    assert!(error.message().starts_with("integer division by zero") && error.node() == Some("q"));
}

#[test]
fn reductions_products_and_scatters() {
    let mut prims = vec![];
    for (&op, axis) in Reduction::ALL.iter().flat_map(|op| [(op, 0), (op, 1)]) {
        prims.push(Prim::Reduce { op, axes: [axis][..].into() });
        prims.push(Prim::ArgReduce { op, axis, dtype: DType::I32 });
        prims.extend([false, true].map(|it| Prim::Cumulative {
            op,
            axis,
            exclusive: it,
            reverse: it,
        }));
    }
    let flags = [[false, false], [false, true], [true, false], [true, true]];
    let products =
        flags.map(|[transpose_a, transpose_b]| Prim::MatMul { transpose_a, transpose_b });
    let scatters =
        Vec::from_iter(Combine::ALL.iter().map(|&it| Prim::Scatter(Indexing::default(), it)));
    for dtype in DTYPES {
        // Floats stay whole and small, so that the order of a sum cannot matter.
        let pick =
            |at: usize| if dtype.is_inexact() { [2, 3, 0, 2, 2][at % 5] } else { at * at / 3 };
        let sample = |dims: &[usize]| match dtype.is_complex() {
            true => cast(edges(DType::F32, dims, pick), dtype),
            false => edges(dtype, dims, pick),
        };
        assert_native(dtype, &check(&prims, &[sample(&[9, 21])]));
        for dims in [&[11, 11][..], &[7, 3, 3], &[2, 5, 5]] {
            assert_native(dtype, &check(&products, &[sample(dims), sample(dims)]));
        }
        for channels in (1..3).filter(|_| dtype != DType::Bool) {
            let spec = ConvSpec { strides: [1, 2], dilations: [2, 1], padding: Padding::Same };
            let args = [sample(&[2, 7, 9, channels]), sample(&[3, 2, channels, channels])];
            assert_native(dtype, &check(&[Prim::Conv(spec)], &args));
        }
        let indices = Tensor::vector(Vec::from_iter((0..20).map(|at| at * at % 9)));
        assert_native(dtype, &check(&scatters, &[sample(&[9, 3]), indices, sample(&[20, 3])]));
    }
}

#[test]
fn complex_loops_and_branches_carry_parts() {
    let text = "func main(%c: complex128[S]) {
      %n, %z = while(0, %c) |%i, %a| { %go = lt(%i, 5) \n yield %go } |%i, %a| {
        %square = mul(%a, %a)
        %early = lt(%i, 3)
        %next = case(%early) { %far = div(%c, %square) \n yield %far } { %near = add(%square, %c) \n yield %near }
        %j = add(%i, 1)
        yield %j, %next
      }
      yield %z
    }";
    for dims in [&[][..], &[37]] {
        let program =
            anabranch_ir::parse(&text.replace('S', if dims.is_empty() { "" } else { "37" }))
                .unwrap();
        let (c, executable) =
            (edges(DType::C128, dims, |at| at % 2 + 4), crate::compile(&program).unwrap());
        let actual = executable.run(&[c.clone().into()], &Env::default());
        let expected = run(&program, vec![c.into()], &Env::default());
        anabranch_testing::compare_outcomes(&expected, &actual, anabranch_testing::Failures::Same)
            .unwrap();
        assert_eq!(executable.misses().len(), 0, "{:?}", executable.misses());
    }
}
