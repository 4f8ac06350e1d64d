use anabranch_ir::Env;
use anabranch_testing::{Failures, Options, check_back_end};

#[test]
fn random_programs_give_the_interpreters_results_and_errors() {
    check_back_end(300, Options::default(), Failures::Same, &|program, args| {
        let executable =
            crate::compile(program).unwrap_or_else(|error| panic!("{program:#}\n{error}"));
        executable.run(&args, &Env::default())
    });
}

#[test]
fn random_programs_on_tensors_large_enough_to_fuse() {
    use anabranch_tensor::DType::*;
    let (dtypes, sizes) = (&[F32, F32, F32, F64, I32, I64, Bool], Some(&[1, 2, 7, 18, 33, 70][..]));
    let options = Options { dtypes, sizes, lists: false, calls: false, ..Options::default() };
    check_back_end(100, options, Failures::Same, &|program, args| {
        crate::compile(program).unwrap().run(&args, &Env::default())
    });
}
