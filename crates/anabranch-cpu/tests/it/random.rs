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
