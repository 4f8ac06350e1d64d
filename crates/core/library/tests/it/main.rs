//! A kernel is a value: it prints, parses, merges with its equals, batches and unrolls.

use anabranch_ir::{Op, Prim, Program};
use anabranch_library::parse;
use anabranch_transform::{batch, optimize};

fn kernels(program: &Program) -> Vec<String> {
    let kernels = program.walk().filter_map(|inst| match &inst.op {
        Op::Prim(prim @ Prim::Host(_), args) => Some(format!("{prim} of {}", program.ty(args[0]))),
        _ => None,
    });
    kernels.collect()
}

fn solving(size: usize) -> Program {
    let text = format!(
        "func main(%b: float32[{size},1], %a: float32[{size},{size}]) {{
           %x, %singular = kernel<solve, adjoint=true>(%a, %b)
           %y, %again = kernel<solve, adjoint=true>(%a, %b)
           yield %x, %y
         }}"
    );
    parse(&text).unwrap()
}

#[test]
fn kernels_print_as_they_parse() {
    let text = "func main(%a: float64[9,9], %seed: int64[2]) {
      %s, %u, %v = kernel<svd, vectors=true, full=false, damped=true>(%a)
      %z = kernel<real_fft>(%u)
      %top = kernel<greatest, count=2>(%v)
      %log = kernel<log_gamma>(%s)
      %draws = kernel<normal, dtype=float32, count=4>(%seed)
      yield %z, %top, %log, %draws
    }";
    let printed = parse(text).unwrap().to_string();
    assert!(printed.contains("kernel<svd, vectors=true, full=false, damped=true>"), "{printed}");
    assert_eq!(parse(&printed).unwrap().to_string(), printed);
    let mistake = parse(&text.replace("count=2", "count=many")).unwrap_err();
    assert!(mistake.message().starts_with("line 4: the attr 'count'"), "{mistake}");
}

#[test]
fn equal_kernels_merge_and_tiny_ones_unroll() {
    let large = optimize(&solving(9)).unwrap();
    assert_eq!(kernels(&large), ["kernel<solve, adjoint=true> of float32[9,9]"]);
    assert_eq!(kernels(&optimize(&solving(3)).unwrap()), [""; 0]);
}

#[test]
fn a_batch_is_one_call_and_a_shared_matrix_is_not_repeated() {
    let batched = |count| kernels(&batch(&solving(9), count, Some(5)).unwrap().unwrap());
    assert_eq!(batched(1), ["kernel<solve, adjoint=true> of float32[9,9]"]);
    assert_eq!(batched(2), ["kernel<solve, adjoint=true> of float32[5,9,9]"]);
}
