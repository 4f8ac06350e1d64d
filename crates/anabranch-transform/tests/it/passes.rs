use anabranch_testing::{Options, check_files, check_pass};
use anabranch_transform::{PASSES, run_passes};

#[test]
fn files() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes");
    check_files(folder, &|name, program| run_passes(program, name));
}

#[test]
fn each_pass_preserves_the_meaning_of_random_programs() {
    let pipeline = |program: &_| {
        // Running them in a row meets each with both fresh and already optimised input.
        PASSES
            .iter()
            .rev()
            .try_fold(Clone::clone(program), |program, (name, _)| run_passes(&program, name))
    };
    check_pass(100, Options::default(), &pipeline);
    for (_, pass) in PASSES {
        check_pass(25, Options::default(), pass);
    }
}
