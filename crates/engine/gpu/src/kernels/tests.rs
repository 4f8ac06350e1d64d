//! Kernels against the interpreter, on the sizes at which their threads are arranged differently.

use anabranch_ir::{Binary, Combine, Datum, Env, Host, Indexing, Op, Prim, Reduction, Type, parse};
use anabranch_library::Kernel;
use anabranch_library::sorting::Ordering;
use anabranch_tensor::{DType, Result, Tensor};
use anabranch_testing::{Failures, compare_outcomes};
use fastrand::Rng;

use super::Fused;
use crate::device::tests::with_stream;
use crate::device::{Array, Stream};

pub fn dtypes(stream: &Stream) -> Vec<DType> {
    DType::ALL.iter().copied().filter(|&it| stream.gpu().features.holds(it)).collect()
}

pub fn interpret(prim: &Prim, args: &[Tensor]) -> Result<Tensor> {
    let args = args.iter().cloned().map(Datum::from).collect();
    anabranch_interp::eval(prim, args, &[Type::Any], &Env::default())?.remove(0).into_tensor()
}

pub fn cast(x: Tensor, dtype: DType) -> Tensor {
    interpret(&Prim::Cast(dtype), &[x]).unwrap()
}

/// An array that only the device has, and that nothing else holds.
fn remote(stream: &mut Stream, tensor: &Tensor) -> Array {
    super::writable(stream, tensor.clone().into()).unwrap()
}

pub fn on_device(
    stream: &mut Stream,
    prim: &Prim,
    args: &[Tensor],
    dims: &[usize],
) -> Result<Tensor> {
    let args = args.iter().map(|arg| remote(stream, arg)).collect();
    let result = super::run(stream, prim, args, dims)?;
    stream.read(&result)
}

/// Small whole numbers, so that sums are exact in any order and maxima have ties.
fn numbers(dtype: DType, dims: &[usize]) -> Tensor {
    let mut rng = Rng::with_seed(dims.iter().sum::<usize>() as u64);
    let numbers = (0..dims.iter().product()).map(|_| rng.i32(-4..5)).collect();
    cast(Tensor::new::<i32>(dims, numbers).unwrap(), dtype)
}

fn indices(dims: &[usize], range: std::ops::Range<i32>) -> Tensor {
    let mut rng = Rng::with_seed(2);
    Tensor::new(dims, (0..dims.iter().product()).map(|_| rng.i32(range.clone())).collect()).unwrap()
}

fn shape(dims: &[usize]) -> Tensor {
    Tensor::vector(dims.iter().map(|&it| it as i32).collect())
}

/// Runs `test`, which calls its second argument on each case, and reports all that differ.
fn check_all(test: impl FnOnce(&mut Stream, &mut dyn FnMut(&mut Stream, Prim, &[Tensor]))) {
    let mut differences = vec![];
    with_stream(|stream| {
        test(stream, &mut |stream, prim, args| {
            let expected = interpret(&prim, args).unwrap();
            let actual = on_device(stream, &prim, args, expected.dims());
            let [expected, actual] = [Ok(expected), actual].map(|it| it.map(|it| vec![it.into()]));
            let difference = compare_outcomes(&expected, &actual, Failures::Same).err();
            differences.extend(
                difference.map(|how| format!("{prim:?} of {:?}: {how:.400}", args[0].dims())),
            );
        });
    });
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

const LINES: [[usize; 3]; 9] = [
    [1, 1, 1],
    [3, 5, 1],
    [1, 300, 7],
    [70, 3, 40],
    [5, 2000, 1],
    [2, 900, 33],
    [1, 70_000, 1],
    [1, 70_000, 3],
    [70_000, 2, 1],
];

#[test]
fn reductions_along_and_across_rows() {
    check_all(|stream, check| {
        for dims in LINES.into_iter().chain([[4, 0, 3]]) {
            for (op, dtype) in [
                (Reduction::Sum, DType::F32),
                (Reduction::Min, DType::I32),
                (Reduction::Max, DType::Bool),
            ] {
                check(stream, Prim::Reduce { op, axes: [1][..].into() }, &[numbers(dtype, &dims)]);
            }
            let (x, kept) = (numbers(DType::I32, &dims), shape(&[dims[1].max(1), 1]));
            if dims[1] > 0 {
                check(stream, Prim::SumTo, &[x, kept]);
                let search = Prim::ArgReduce { op: Reduction::Max, axis: 1, dtype: DType::I32 };
                check(stream, search.clone(), &[numbers(DType::F32, &dims)]);
                check(stream, search, &[indices(&dims, -100_000..0)]);
            }
        }
    });
}

#[test]
fn a_maximum_keeps_nan_and_its_position_skips_it() {
    let element =
        |i: usize| if i.is_multiple_of(53) || i < 40 { f32::NAN } else { (i % 29) as f32 };
    let x = [Tensor::new(&[40, 40], (0..1600).map(element).collect()).unwrap()];
    check_all(|stream, check| {
        for (op, axis) in [(Reduction::Max, 0), (Reduction::Min, 1)] {
            check(stream, Prim::Reduce { op, axes: [axis][..].into() }, &x);
            check(stream, Prim::ArgReduce { op, axis, dtype: DType::I32 }, &x);
        }
    });
}

#[test]
fn sizes_past_the_limits_of_loops_and_grids() {
    const LEN: usize = 65_536 * 256 + 300;
    with_stream(|stream| {
        let iota = super::run(stream, &Prim::Iota(DType::U32), vec![], &[LEN]).unwrap();
        let sum = Prim::Reduce { op: Reduction::Sum, axes: [0][..].into() };
        let sum = super::run(stream, &sum, vec![iota], &[]).unwrap();
        assert_eq!(stream.read(&sum).unwrap(), Tensor::scalar((LEN * (LEN - 1) / 2) as u32));
    });
}

#[test]
fn scans_softmax_and_positions() {
    check_all(|stream, check| {
        for (i, dims) in LINES.into_iter().enumerate() {
            let (x, exclusive, reverse) = ([numbers(DType::F32, &dims)], i % 2 == 0, i % 3 == 0);
            check(stream, Prim::Cumulative { op: Reduction::Sum, axis: 1, exclusive, reverse }, &x);
            check(stream, Prim::Softmax { log: exclusive }, &[numbers(DType::F32, &dims[..2])]);
            if stream.gpu().features.int64 {
                check(stream, Prim::NonZero, &[numbers(DType::Bool, &[dims[1] - 1])]);
            }
        }
    });
}

#[test]
fn movements() {
    check_all(|stream, check| {
        for dtype in dtypes(stream).into_iter().filter(|it| !it.is_integer()) {
            let (x, one) = (numbers(dtype, &[5, 37, 9]), numbers(dtype, &[]));
            check(stream, Prim::Transpose([2, 0, 1][..].into()), std::slice::from_ref(&x));
            check(stream, Prim::Broadcast, &[numbers(dtype, &[5, 1, 9]), shape(&[2, 5, 7, 9])]);
            let pad = Prim::Pad { low: [1, 0, 2][..].into(), high: [0, 3, 1][..].into() };
            check(stream, pad.clone(), &[x.clone(), one.clone()]);
            check(stream, pad, &[numbers(dtype, &[2, 0, 1]), one]);
            let parts = Vec::from_iter((0..15).map(|width| numbers(dtype, &[3, width, 2])));
            check(stream, Prim::Concat { axis: 1 }, &parts);
            for (start, stride) in [(3, 1), (36, -4), (0, 4)] {
                let [start, len] = [start, 10].map(Tensor::scalar::<i32>);
                check(stream, Prim::Slice { axis: 1, stride }, &[x.clone(), start.clone(), len]);
                let update = Prim::UpdateSlice { axis: 1, stride, combine: Combine::Set };
                check(stream, update, &[x.clone(), numbers(dtype, &[5, 10, 9]), start]);
            }
        }
    });
}

#[test]
fn gathers_and_scatters_with_duplicates() {
    check_all(|stream, check| {
        for (axis, batch_dims, picks, lenient) in [
            (0, 0, &[][..], false),
            (1, 0, &[3, 200], true),
            (1, 1, &[4, 300], false),
            (2, 1, &[4, 5], true),
        ] {
            let (x, indexing) =
                (numbers(DType::F32, &[4, 6, 5]), Indexing { axis, batch_dims, lenient });
            let args = [x, indices(picks, if lenient { -2..8 } else { 0..4 })];
            check(stream, Prim::Gather(indexing), &args);
            let updates =
                numbers(DType::F32, interpret(&Prim::Gather(indexing), &args).unwrap().dims());
            for combine in [Combine::Set, Combine::Add, Combine::Max] {
                check(
                    stream,
                    Prim::Scatter(indexing, combine),
                    &[&args[..], std::slice::from_ref(&updates)].concat(),
                );
            }
        }
    });
}

#[test]
fn an_update_in_place_costs_only_its_row() {
    with_stream(|stream| {
        let x = remote(stream, &numbers(DType::F32, &[5000, 100]));
        let args = vec![x, Tensor::scalar(7).into(), numbers(DType::F32, &[100]).into()];
        let (before, codes) = (stream.counts.workgroups, stream.last_failure_code());
        super::run(stream, &Prim::Scatter(Indexing::default(), Combine::Add), args, &[5000, 100])
            .unwrap();
        assert_eq!((stream.counts.workgroups - before, stream.last_failure_code()), (1, codes));
    });
}

#[test]
fn bad_indices_and_divisors_fail() {
    let (x, int) = (numbers(DType::I32, &[6]), Tensor::scalar::<i32>);
    let cases = [
        (Prim::Gather(Indexing::default()), vec![Tensor::vector(vec![0, 6])]),
        (Prim::Scatter(Indexing::default(), Combine::Set), vec![int(-1), int(0)]),
        (Prim::Slice { axis: 0, stride: 2 }, vec![int(4), int(2)]),
        (Prim::Slice { axis: 0, stride: -2 }, vec![int(1), int(2)]),
        (Prim::Binary(Binary::FloorMod), vec![int(0)]),
        (Prim::Binary(Binary::Pow), vec![int(-1)]),
    ];
    with_stream(|stream| {
        for (prim, rest) in cases {
            let dims = if matches!(prim, Prim::Gather(_) | Prim::Slice { .. }) { [2] } else { [6] };
            assert!(on_device(stream, &prim, &[vec![x.clone()], rest].concat(), &dims).is_err());
            assert_eq!(stream.failed.take(), Some(stream.last_failure_code()), "{prim:?}");
        }
    });
}

/// Runs a function that fuses into one region. Gives whether its guards held.
fn check_fused(stream: &mut Stream, text: &str, args: &[Tensor]) -> bool {
    let (program, target) = (parse(text).unwrap(), super::target(stream.gpu().features));
    let fused = anabranch_plan::fuse(&program, anabranch_interp::builder(), target).unwrap();
    let body = &fused.main().body;
    let [inst @ anabranch_ir::Inst { op: Op::Fused(region), .. }] = &body.insts[..] else {
        panic!("{fused}")
    };
    let kernel = Fused::of(&fused, region).unwrap();
    let input = |value: &anabranch_ir::Value| {
        let arg = body.params.iter().position(|it| it == value).map(|at| &args[at]);
        remote(stream, arg.or(fused.constant(*value)).unwrap())
    };
    let inputs = kernel.inputs().iter().map(input).collect();
    let Ok(results) = kernel.run(stream, inputs).unwrap() else { return false };
    let result = |value| {
        stream
            .read(&results[inst.results.iter().position(|it| it == value).unwrap()])
            .map(Datum::from)
    };
    let actual = body.results.iter().map(result).collect();
    let expected = anabranch_interp::run(
        &program,
        args.iter().cloned().map(Datum::from).collect(),
        &Env::default(),
    );
    compare_outcomes(&expected, &actual, Failures::Same)
        .unwrap_or_else(|how| panic!("{text}\n{how:.400}"));
    true
}

#[test]
fn fused_reductions_share_a_pass() {
    let template = "func main(%x: float32[?,?]) -> (float32[?,?], int32[?], float32[?]) {
      %y: float32[?,?] = mul(%x, %x)
      %max: float32[?] = reduce<max, axes=[A]>(%y)
      %first: int32[?] = arg_reduce<max, axis=A, int32>(%y)
      %sum: float32[?] = reduce<sum, axes=[A]>(%y)
      %both: float32[?] = sub(%sum, %max)
      yield %y, %first, %both
    }";
    with_stream(|stream| {
        for (axis, dims) in ["0", "1"]
            .into_iter()
            .flat_map(|it| [[1, 9], [50, 33], [3, 40_000], [40_000, 3]].map(|dims| (it, dims)))
        {
            assert!(check_fused(
                stream,
                &template.replace('A', axis),
                &[numbers(DType::F32, &dims)]
            ));
        }
    });
}

#[test]
fn fused_stencils_meet_their_padding_and_guards_their_shapes() {
    let text = "func main(%x: float32[?,30], %y: float32[?,30]) -> (float32[?,30]) {
      %padded: float32[?,34] = pad<low=[0, 2], high=[0, 2]>(%x, float32(3))
      %left: float32[?,30] = slice<axis=1>(%padded, 0, 30)
      %mirrored: float32[?,30] = slice<axis=1, stride=-1>(%padded, 33, 30)
      %difference: float32[?,30] = sub(%left, %mirrored)
      %product: float32[?,30] = mul(%difference, %y)
      yield %product
    }";
    with_stream(|stream| {
        let [x, row] = [50, 1].map(|rows| numbers(DType::F32, &[rows, 30]));
        assert!(check_fused(stream, text, &[x.clone(), x.clone()]));
        assert!(!check_fused(stream, text, &[x, row]));
    });
}

#[test]
fn the_drivers_compiler_keeps_nan_and_rounding() {
    let text = "func main(%x: float32[?], %y: float32[?]) -> (float32[?], bool[?], float32[?], float32[?], float32[?], bool[?]) {
      %sum: float32[?] = add(%x, %y)
      %lost: float32[?] = sub(%sum, %x)
      %nan: bool[?] = ne(%x, %x)
      %zero: float32[?] = mul(%x, float32(0))
      %less: bool[?] = lt(%y, %x)
      %least: float32[?] = select(%less, %y, %x)
      %same: float32[?] = sub(%x, %x)
      %more: bool[?] = gt(%y, %x)
      %not: bool[?] = not(%more)
      yield %lost, %nan, %zero, %least, %same, %not
    }";
    let x = Tensor::vector(vec![1e9, f32::NAN, f32::INFINITY, 2.0]);
    with_stream(|stream| assert!(check_fused(stream, text, &[x, Tensor::vector(vec![1f32; 4])])));
}

#[test]
fn sorts_and_searches_break_ties_as_the_library_does() {
    let prim = |ordering| Prim::Host(Host::new(Kernel::Sorting(ordering)));
    check_all(|stream, check| {
        for dims in [[1, 1], [5, 32], [3, 33], [2, 64], [7, 100], [1, 5000]] {
            let (first, second) = (numbers(DType::I32, &dims), indices(&dims, -9..9));
            check(stream, prim(Ordering::Ascending), &[first.clone(), cast(second, DType::F32)]);
            check(stream, prim(Ordering::Greatest { count: dims[1].div_ceil(3) }), &[first]);
        }
        let edges = [f32::NAN, 0.0, -0.0, -f32::NAN, f32::INFINITY, -1.5, f32::NEG_INFINITY, 2.0];
        let edges = Tensor::vector(edges.repeat(9));
        for dtype in dtypes(stream) {
            let x = cast(edges.clone(), dtype);
            check(stream, prim(Ordering::Ascending), std::slice::from_ref(&x));
            check(stream, prim(Ordering::Greatest { count: 40 }), std::slice::from_ref(&x));
            let sorted = cast(Tensor::vector(vec![0, 0, 1, 2, 2, 2, 7]), dtype);
            for inclusive in [false, true] {
                check(stream, prim(Ordering::Search { inclusive }), &[sorted.clone(), x.clone()]);
            }
        }
    });
}
