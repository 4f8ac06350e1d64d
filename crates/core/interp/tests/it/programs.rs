use std::sync::atomic::AtomicBool;

use anabranch_interp::{builder, run};
use anabranch_ir::{Datum, Env, parse, rebuild};
use anabranch_tensor::{Code, Result, Tensor};
use anabranch_testing::{Options, check_pass, random_program};

fn run_text(text: &str, args: Vec<Datum>, env: &Env) -> Result<Vec<Datum>> {
    run(&parse(text).unwrap(), args, env)
}

#[test]
fn an_update_in_a_branch_in_a_loop_in_a_call_copies_nothing() {
    let text = "
        func fill(%x: int64[4]) {
          %n, %y = while(0, %x) |%i, %a| { %go = lt(%i, 4) yield %go } |%i, %a| {
            %late = gt(%i, 0)
            %b = case(%late) { yield %a } { %c = scatter<set, axis=0>(%a, %i, %i) yield %c }
            %j = add(%i, 1)
            yield %j, %b
          }
          yield %y
        }
        func main(%x: int64[4]) { %y = call fill(%x) yield %y }";
    let x = Tensor::vector(vec![9i64; 4]);
    let address = x.data::<i64>().unwrap().as_ptr();
    let results = run_text(text, vec![x.into()], &Env::default()).unwrap();
    let y = results[0].tensor().unwrap().data::<i64>().unwrap();
    assert_eq!((y, y.as_ptr()), (&[9, 1, 2, 3][..], address));
}

#[test]
fn an_error_names_its_node_and_its_trip() {
    let text = r#"func main() {
          %n = while(0) @"outer" |%i| { yield true } |%i| {
            %x = gather<axis=0>([1, 1], %i) @"pick"
            %j = add(%i, %x)
            yield %j
          }
        }"#;
    assert_eq!(
        run_text(text, vec![], &Env::default()).unwrap_err().to_string(),
        "node 'pick': index 2 is out of range for size 2\n  on trip 2 of loop 'outer'"
    );
}

#[test]
fn endless_loops_and_recursion_end() {
    let stopped = Env { stop: &AtomicBool::new(true), ..Env::default() };
    let error =
        run_text("func main() { while() { yield true } {} }", vec![], &stopped).unwrap_err();
    assert_eq!(error.code(), Code::Cancelled);
    let deep = Env { calls_left: 20_000, ..Env::default() };
    let error = run_text("func main() { call main() }", vec![], &deep).unwrap_err();
    assert_eq!(error.code(), Code::ResourceExhausted);
}

#[test]
fn folding_preserves_meaning() {
    let options = Options { folded: false, ..Options::default() };
    check_pass(150, options, &|program| rebuild(program, builder(), &mut ()));
}

#[test]
fn random_programs_fail_only_when_they_are_meant_to() {
    let fails = |seed: &u64, options: Options| {
        let sample = random_program(*seed, options);
        run(&sample.program, sample.args(), &Env::default()).is_err()
    };
    let safe = Options { failures: false, ..Options::default() };
    assert_eq!(anabranch_testing::seeds(60).find(|seed| fails(seed, safe)), None);
    assert!((0..200).any(|seed| fails(&seed, Options::default())));
}
