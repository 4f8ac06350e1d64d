//! Products as a decoder makes them.

use anabranch_cpu::{Executable, Settings};
use anabranch_ir::{Datum, Env, parse};
use anabranch_team::Team;
use anabranch_tensor::Tensor;

fn whole_numbers(dims: &[usize]) -> Datum {
    let elements = (0..dims.iter().product()).map(|it: usize| (it * 7 % 5) as f32 - 2.0);
    Tensor::new(dims, elements.collect()).unwrap().into()
}

/// What the kernels that ran were, after a check against the interpreter.
fn kernels(text: &str, args: &[Datum]) -> Vec<String> {
    let (program, env) = (parse(text).unwrap(), Env::default());
    let settings = Settings { profiled: true, ..Settings::default() };
    let executable = Executable::build(&program, Team::new(1).into(), settings).unwrap();
    let (ours, expected) =
        (executable.run(args, &env), anabranch_interp::run(&program, args.to_vec(), &env));
    for (ours, expected) in ours.unwrap().iter().zip(&expected.unwrap()) {
        assert_eq!(ours.tensor().unwrap(), expected.tensor().unwrap());
    }
    executable.timings().map(|it| it.kind).collect()
}

#[test]
fn attention_reads_its_cache_where_it_lies() {
    let text = "func main(%cache: float32[2,4,99,16], %q: float32[4,1,16], %new: float32[4,1,16]) {
      %keys = gather<axis=0>(%cache, 0)
      %values = gather<axis=0>(%cache, 1)
      %k = concat<axis=1>(%keys, %new)
      %v = concat<axis=1>(%values, %new)
      %scores = matmul_nt(%q, %k)
      %out = matmul(%scores, %v)
      yield %out
    }";
    let args = [&[2, 4, 99, 16][..], &[4, 1, 16], &[4, 1, 16]].map(whole_numbers);
    let kernels = kernels(text, &args);
    assert!(!kernels.iter().any(|it| it.contains("[4,100,16]")), "{kernels:?}");
}

#[test]
fn only_the_rows_that_are_used_are_multiplied() {
    let text = "func main(%states: float32[2,30,8], %w: float32[200,8]) {
      %scores = matmul_nt(%states, %w)
      %last = gather<axis=1>(%scores, 29)
      yield %last
    }";
    let kernels = kernels(text, &[&[2, 30, 8][..], &[200, 8]].map(whole_numbers));
    assert!(!kernels.iter().any(|it| it.contains("[2,30,200]")), "{kernels:?}");
}
