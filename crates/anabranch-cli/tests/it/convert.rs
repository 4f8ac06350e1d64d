//! `anabranch convert` and `anabranch draw`.

use std::fs;

use crate::{COLLATZ, fails, json, printed};

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// A copy of the example with some text replaced.
    fn edited(&self, from: &str, to: &str) -> String {
        let text =
            fs::read_to_string(format!("{}/../../{COLLATZ}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(text.contains(from));
        fs::write(self.path("edited.pbtxt"), text.replace(from, to)).unwrap();
        self.path("edited.pbtxt")
    }

    fn converted(&self, model: &str, form: &str) -> (String, String) {
        let out = self.path(&format!("{form}.pbtxt"));
        printed(&["convert", model, &out, "--to", form]);
        let text = fs::read_to_string(&out).unwrap();
        (out, text)
    }
}

#[test]
fn both_forms_verify_and_run() {
    let (scratch, mut model) = (Scratch::new(), COLLATZ.to_owned());
    for (form, change) in
        [("functional", ""), ("dataflow", "1 LoopCond"), ("functional", "removed")]
    {
        let out = scratch.path(&format!("{form}.pb"));
        let report = printed(&[
            "convert",
            &model,
            &out,
            "--to",
            form,
            "--optimize",
            "--verify",
            "--input",
            "n=27",
        ]);
        assert!(
            report.contains("the largest difference is 0 (") && report.contains(change),
            "{report}"
        );
        assert_eq!(json(&["run", &out, "-i", "n=27", "-f", "steps"])["steps"]["values"], 111);
        model = out;
    }
}

#[test]
fn an_invented_op_in_a_branch_in_a_loop_converts_both_ways() {
    let scratch = Scratch::new();
    let source =
        scratch.edited(r#"op: "Mul""#, r#"op: "Frobnicate" attr { key: "zest" value { i: 7 } }"#);
    let (lowered, _) = scratch.converted(&source, "dataflow");
    let (functional, text) = scratch.converted(&lowered, "functional");
    assert!(
        text.contains("Frobnicate") && text.contains("zest") && !text.contains(r#"op: "Switch""#)
    );
    let (_, text) = scratch.converted(&functional, "dataflow");
    assert!(text.contains("Frobnicate") && text.contains("zest") && !text.contains("Stateless"));
    let verified = ["convert", &source, &scratch.path("out.pb"), "--optimize", "--verify"];
    fails(&verified, &["nothing to compare", "Frobnicate"]);
}

#[test]
fn freezing_makes_a_saved_model_fit_in_a_graph_file() {
    let scratch = Scratch::new();
    let (model, out) = ("tests/fixtures/object_model", scratch.path("frozen.pb"));
    fails(&["convert", model, &out], &["freeze the model first"]);
    let written = ["convert", "tests/fixtures/session_model", &out, "--freeze"];
    fails(&written, &["variable 'bias' is not frozen, because of 'bump'"]);
    printed(&["convert", model, &out, "--freeze"]);
    let first = fs::read(&out).unwrap();
    printed(&["convert", model, &out, "--freeze"]);
    assert_eq!(fs::read(&out).unwrap(), first);
}

#[test]
fn an_input_can_become_a_constant() {
    let scratch = Scratch::new();
    let out = scratch.path("one.pb");
    let report =
        printed(&["convert", COLLATZ, &out, "--constant", "n=6", "--optimize", "--keep", "steps"]);
    assert!(report.contains("input 'n': now a constant"), "{report}");
    assert_eq!(json(&["run", &out, "-f", "steps"])["steps"]["values"], 8);
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let scratch = Scratch::new();
    let out = scratch.path("out.pb");
    fails(&["convert", COLLATZ, &out, "--optimize", "--keep", "stpes"], &["NotFound", "'stpes'"]);
    fails(&["convert", COLLATZ, &out, "--input-shape", "m=1"], &["no tensor 'm'", "'n'"]);
    fails(&["convert", COLLATZ, &out, "--signature", "predict"], &["no signature 'predict'"]);
    fails(&["draw", COLLATZ, &scratch.path("out.png")], &[".html or .dot"]);
    assert_eq!(fs::read_dir(&scratch.0).unwrap().count(), 0);
}

#[test]
fn drawings_nest_and_keep_names_as_text() {
    let scratch = Scratch::new();
    let model = scratch.edited(r#"name: "peak""#, r#"name: "</script><b>\"""#);
    let [dot, html] = ["out.DOT", "out.html"].map(|name| {
        printed(&["draw", &model, &scratch.path(name)]);
        fs::read_to_string(scratch.path(name)).unwrap()
    });
    assert!(dot.contains(r#"\n</script><b>\"","#), "{dot}");
    // The loop with its test and body, and the branch with its two sides.
    assert_eq!(dot.matches("subgraph cluster").count(), 6);
    assert!(html.contains(r#"\u003c/script>\u003cb>\""#) && !html.contains("<b>"));
}
