use anabranch_ir::{Op, parse};
use anabranch_testing::{Options, check_files, check_pass};
use anabranch_transform::{PASSES, optimize};

#[test]
fn files() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes");
    check_files(folder, &|name, program| {
        PASSES.iter().find(|pass| pass.name == name).expect("a pass's name").run(program)
    });
}

#[test]
fn each_pass_preserves_the_meaning_of_random_programs() {
    let pipeline = |program: &_| {
        // Running them in a row meets each with both fresh and already optimised input.
        PASSES.iter().rev().try_fold(Clone::clone(program), |program, pass| pass.run(&program))
    };
    check_pass(100, Options::default(), &pipeline);
    for pass in PASSES {
        check_pass(25, Options::default(), &|program| pass.run(program));
    }
}

#[test]
fn a_nest_200_deep_loses_its_dead_and_its_unchanging_carries() {
    const DEPTH: usize = 200;
    let open = "%x, %same, %dead = while(%x, %same, %dead) |%x, %same, %dead| {
            %go = lt(%x, %same)
            yield %go
        } |%x, %same, %dead| {\n";
    let text = format!(
        "func main(%x: float32[], %same: float32[], %dead: float32[]) {{ {} {} {} yield %x }}",
        open.repeat(DEPTH),
        "%x = exp(%x) %dead = add(%dead, %x)",
        "yield %x, %same, %dead }\n".repeat(DEPTH),
    );
    let program = optimize(&parse(&text).unwrap()).unwrap();
    let loops = program.walk().filter(|inst| matches!(inst.op, Op::While(_)));
    assert_eq!(Vec::from_iter(loops.map(|inst| inst.results.len())), [1; DEPTH]);
}

#[test]
fn a_tree_of_calls_is_not_inlined_exponentially() {
    let level = |n: usize| {
        let callee = format!("call f{}", n - 1);
        format!("func f{n}(%x: float32[]) {{ %y = {callee}(%x) %z = {callee}(%y) yield %z }}\n")
    };
    let text = String::from("func f0(%x: float32[]) { %y = sin(%x) yield %y }\n");
    let program = parse(&(text + &String::from_iter((1..40).map(level)))).unwrap();
    assert!(optimize(&program).unwrap().walk().count() < 2500);
}
