use anabranch_ir::{Op, Program};
use anabranch_plan::{Nest, Target, fuse};
use anabranch_tensor::Result;
use anabranch_testing::{Options, check_files, check_pass};

fn fused(program: &Program, small: usize) -> Result<Program> {
    fuse(program, anabranch_interp::builder(), Target { small, supports: |_, _| true })
}

#[test]
fn files() {
    check_files(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fusion"), &|_, program| {
        let program = fused(program, 16)?;
        for inst in program.walk() {
            let Op::Fused(region) = &inst.op else { continue };
            assert!(Nest::of(&program, region).is_some(), "no nest in {program}");
        }
        Ok(program)
    });
}

#[test]
fn random_programs_keep_their_meaning() {
    check_pass(150, Options::default(), &|program| fused(program, 1));
}
