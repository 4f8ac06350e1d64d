use anabranch_ir::Env;
use anabranch_testing::{
    Failures, Options, check_back_end, compare_outcomes, random_program, seeds,
};

#[test]
fn random_programs_give_the_interpreters_results_and_errors() {
    use anabranch_tensor::DType::*;
    let options = Options { dtypes: &[F32, F32, F32, F64, I32, I64, Bool], ..Options::default() };
    check_back_end(300, options, Failures::Same, &|program, args| {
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

/// Lowering optimises, which drops unused values that fail. Every other failure stays the same.
#[test]
fn random_programs_on_dtypes_that_are_lowered() {
    use anabranch_tensor::DType::*;
    let dtypes = &[F32, F16, BF16, I8, U8, I16, U32, U64, I32, Bool];
    for sizes in [None, Some(&[1, 2, 7, 18, 33][..])] {
        let options = Options { dtypes, sizes, ..Options::default() };
        for seed in seeds(150) {
            let sample = random_program(seed, options);
            let program = &anabranch_transform::optimize(&sample.program).unwrap();
            let actual = crate::compile(program).unwrap().run(&sample.args(), &Env::default());
            let expected = anabranch_interp::run(program, sample.args(), &Env::default());
            if let Err(difference) = compare_outcomes(&expected, &actual, Failures::Same) {
                panic!("{program:#}\nANABRANCH_SEEDS={seed}: {difference}");
            }
        }
    }
}
