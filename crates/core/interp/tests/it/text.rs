//! The text form and the verifier, which are tested here because that takes running programs.

use anabranch_interp::run;
use anabranch_ir::{Env, parse};
use anabranch_testing::{Failures, Options, check_back_end};

#[test]
fn random_programs_round_trip() {
    check_back_end(60, Options::default(), Failures::Same, &|program, args| {
        let text = program.to_string();
        let parsed = parse(&text).unwrap_or_else(|error| panic!("{program:#}\n{error}"));
        assert_eq!(parsed.to_string(), text);
        run(&parsed, args, &Env::default())
    });
}

#[test]
fn derivatives_and_odd_constants_round_trip() {
    let text = r#"func "a b"(%0: float32[*], %1: variable<list<any;2>>) -> (float32[*], string[], complex64[]) {
  %2: float32[*] = watch(%0) @"x\n\"y\""
  %3: float32[*] = custom_gradient(%2)(%2) |%4: float32[*]| {
    yield float32[3](NaN, -inf, -0.0)
  }
  %5: float32[*] = reverse<checkpoints=3>(%3)(%2)(1e-30)
  yield %5, string("\x00"), complex64(1-2.5i)
}
"#;
    assert_eq!(parse(text).unwrap().to_string(), text);
}

#[test]
fn bad_text_is_refused_with_its_cause() {
    let deep = format!("func f() {{ {} }}", "case(true) {".repeat(100_000));
    let deep_type = format!("func f(%x: {}", "list<".repeat(100_000));
    for (text, cause) in [
        ("", "there is no function"),
        ("func f() {\n %x = frobnicate() }", "line 2: 'frobnicate' is not an instruction"),
        ("func f() { %x = add(1, 1.0) }", "differ in dtype"),
        ("func f() { case(true) { %x = neg(1) } {} yield %x }", "%x is not defined here"),
        ("func f() { %x: int32[] = neg(1) }", "neg gives int64[], not int32[]"),
        ("func f() -> (bool[]) { yield 1 }", "is passed as bool[]"),
        ("func f(%x: float32[]) { %g = reverse(%x)(%x)(1.0) }", "not watched"),
        (&deep, "nest over 256 deep"),
        (&deep_type, "nest over 32 deep"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
