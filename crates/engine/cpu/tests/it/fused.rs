//! Fused kernels on the sizes at which their loops change: tails, edges, and several threads.

use anabranch_ir::{Datum, Env, Type, parse};
use anabranch_tensor::{DType, Tensor};
use anabranch_testing::{Failures, compare_outcomes};

/// Whole numbers, so that sums are exact in any order and maxima have ties.
fn filled(ty: &Type, dims: &[usize], rng: &mut fastrand::Rng) -> Datum {
    let numbers = (0..dims.iter().product()).map(|_| rng.i32(-4..5)).collect();
    let cast = anabranch_ir::Prim::Cast(ty.dtype().unwrap());
    let args = vec![Tensor::new::<i32>(dims, numbers).unwrap().into()];
    anabranch_interp::eval(&cast, args, &[], &Env::default()).unwrap().remove(0)
}

fn check_on(text: &str, args: impl FnOnce(&[&Type]) -> Vec<Datum>) {
    let program = parse(text).unwrap_or_else(|error| panic!("{text}\n{error}"));
    let args = args(&Vec::from_iter(program.main().body.params.iter().map(|&it| program.ty(it))));
    let actual = crate::compile(&program).unwrap().run(&args, &Env::default());
    let expected = anabranch_interp::run(&program, args, &Env::default());
    if let Err(difference) = compare_outcomes(&expected, &actual, Failures::Same) {
        panic!("{text}\n{difference:.600}");
    }
}

fn check(text: &str, dims: &[&[usize]]) {
    let mut rng = fastrand::Rng::with_seed(3);
    check_on(text, |types| {
        types.iter().zip(dims).map(|(ty, dims)| filled(ty, dims, &mut rng)).collect()
    });
}

/// Checks a program on `%x: T[R,C]` with fixed dimensions and with unknown ones. `P` and
/// `Q` are those dimensions once padded.
fn check_matrices(template: &str, dtypes: &[DType]) {
    let sizes = [(1, 17), (19, 1), (3, 16), (5, 33), (7, 64), (2, 130), (150, 171)];
    for (dtype, (rows, columns)) in dtypes.iter().flat_map(|it| sizes.map(|size| (it, size))) {
        for fixed in [true, false] {
            let dims = [('R', rows), ('C', columns), ('P', rows + 2), ('Q', columns + 21)];
            let text =
                dims.iter().fold(template.replace('T', dtype.name()), |text, (name, dim)| {
                    text.replace(*name, &if fixed { dim.to_string() } else { "?".into() })
                });
            let text = text.replace("$rows", &rows.to_string());
            check(&text.replace("$columns", &columns.to_string()), &[&[rows, columns]]);
        }
    }
}

#[test]
fn stencils_meet_their_padding() {
    let template = "func main(%x: T[R,C]) -> (T[$rows,$columns], T[]) {
      %padded: T[P,Q] = pad<low=[1, 2], high=[1, 19]>(%x, T(3))
      %above: T[$rows,Q] = slice<axis=0>(%padded, 0, $rows)
      %below: T[$rows,Q] = slice<axis=0>(%padded, 2, $rows)
      %left: T[$rows,$columns] = slice<axis=1>(%above, 0, $columns)
      %right: T[$rows,$columns] = slice<axis=1>(%below, 21, $columns)
      %difference: T[$rows,$columns] = sub(%left, %right)
      %product: T[$rows,$columns] = mul(%difference, %x)
      %sum: T[] = reduce<sum, axes=[0, 1]>(%product)
      yield %difference, %sum
    }";
    check_matrices(template, &[DType::F32, DType::I64]);
}

#[test]
fn reductions_along_either_axis() {
    for (axis, kept) in [("0", "C"), ("1", "R")] {
        let template = "func main(%x: T[R,C]) -> (T[K], int64[K], int32[K], T[K], bool[K]) {
          %y: T[R,C] = mul(%x, %x)
          %max: T[K] = reduce<max, axes=[A]>(%y)
          %first: int64[K] = arg_reduce<max, axis=A, int64>(%y)
          %least: int32[K] = arg_reduce<min, axis=A, int32>(%x)
          %sum: T[K] = reduce<sum, axes=[A]>(%y)
          %both: T[K] = sub(%sum, %max)
          %small: bool[R,C] = lt(%y, T(16))
          %all: bool[K] = reduce<min, axes=[A]>(%small)
          yield %max, %first, %least, %both, %all
        }";
        check_matrices(&template.replace('A', axis).replace('K', kept), &[DType::F64, DType::I32]);
    }
}

#[test]
fn a_maximum_keeps_nan_and_its_position_skips_it() {
    for axis in [0, 1] {
        let text = format!(
            "func main(%x: float32[40,40]) -> (float32[40], int32[40]) {{
              %max: float32[40] = reduce<max, axes=[{axis}]>(%x)
              %at: int32[40] = arg_reduce<max, axis={axis}, int32>(%x)
              yield %max, %at
            }}"
        );
        let element =
            |i: usize| if i.is_multiple_of(53) || i < 40 { f32::NAN } else { (i % 29) as f32 };
        let x = Tensor::new(&[40, 40], (0..1600).map(element).collect()).unwrap();
        check_on(&text, |_| vec![x.into()]);
    }
}

#[test]
fn dimensions_that_broadcast_or_disagree_only_at_run_time() {
    let text = "func main(%x: float32[?,?], %y: float32[?,?]) -> (float32[?,?]) {
      %sum: float32[?,?] = add(%x, %y) @\"sum\"
      %square: float32[?,?] = mul(%sum, %sum)
      yield %square
    }";
    for other in [[5, 30], [1, 30], [5, 1], [4, 30], [0, 30]] {
        check(text, &[&[5, 30], &other]);
    }
}

#[test]
fn a_result_overwrites_an_input_only_after_every_read_of_it() {
    let text = "func main(%x: int32[9,50]) -> (int32[9,50], int32[9,50], int32[50,50]) {
      %a: int32[9,50] = matmul(int32[9,9](1), %x)
      %b: int32[9,50] = add(%a, int32(1))
      %c: int32[9,50] = mul(%a, %x)
      %square: int32[50,50] = matmul_tn(%x, %x)
      %reversed: int32[50,50] = slice<axis=1, stride=-1>(%square, 49, 50)
      %folded: int32[50,50] = sub(%square, %reversed)
      yield %b, %c, %folded
    }";
    let ones = format!("int32[9,9]({})", ["1"; 81].join(", "));
    check(&text.replace("int32[9,9](1)", &ones), &[&[9, 50]]);
}

#[test]
fn filters_share_a_pass_with_their_mask() {
    let text = "func main(%x: float32[N], %y: int64[3,N], %z: bool[N]) -> (float32[?], int64[3,?], bool[?], float32[]) {
      %twice: float32[N] = add(%x, %x)
      %mask: bool[N] = gt(%twice, -3.0)
      %at: int64[?] = non_zero(%mask)
      %a: float32[?] = gather<axis=0>(%twice, %at)
      %b: int64[3,?] = gather<axis=1>(%y, %at)
      %sum: float32[] = reduce<sum, axes=[0]>(%twice)
      %c: bool[?] = gather<axis=0>(%z, %at)
      yield %a, %b, %c, %sum
    }";
    for len in [0, 1, 7, 16, 17, 64, 203] {
        check(&text.replace('N', &len.to_string()), &[&[len], &[3, len], &[len]]);
        check(&text.replace('N', "?"), &[&[len], &[3, len], &[len]]);
    }
    check(&text.replace('N', "?"), &[&[40], &[3, 50], &[60]]);
    check(&text.replace('N', "?"), &[&[40], &[3, 20], &[40]]);
}

#[test]
fn a_padded_result_does_not_reuse_its_smaller_input() {
    let text = "func main(%x: float32[?]) -> (float32[?], float32[?]) {
      %small: float32[?] = concat<axis=0>(%x, %x)
      %neighbour: float32[?] = concat<axis=0>(%x, %small)
      %padded: float32[?] = pad<low=[0], high=[100000]>(%small, 1.0)
      %large: float32[?] = neg(%padded)
      yield %large, %neighbour
    }";
    check(text, &[&[8]]);
}
