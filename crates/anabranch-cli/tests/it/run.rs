use anabranch::Tensor;
use anabranch::internal::files::npy;
use serde_json::json;

use crate::{COLLATZ, fails, json, launch, printed};

const GROWER: &str = "tests/fixtures/object_model";

#[test]
fn the_readme_example_prints_what_the_readme_says() {
    for engine in ["native", "interpreter"] {
        let output =
            printed(&["run", "examples/page_rank", "-i", "damping=0.85", "--engine", engine]);
        assert_eq!(output, "best: int32[3] = [13, 16, 47]\nsteps: int32[] = 38\n");
        assert!(include_str!("../../../../README.md").contains(&output));
    }
}

#[test]
fn a_signature_names_the_inputs_and_outputs() {
    let results = json(&["run", GROWER, "--input", "x=[1, 1]"]);
    assert_eq!(results["y"], json!({ "dtype": "float32", "shape": [2], "values": [32.0, 243.0] }));
    assert_eq!(results["trips"]["values"], 5);

    let lookup =
        ["run", "tests/fixtures/session_model", "-s", "lookup", "-i", r#"word=["branch"]"#];
    assert_eq!(printed(&lookup), "ids: int64[1] = [1]\n");
}

#[test]
fn arrays_are_read_from_files_and_saved_to_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let x = Tensor::vector(vec![1f64, 1.0]);
    std::fs::write(path("x.NPY"), npy::encode(&x).unwrap()).unwrap();
    npy::write_archive(path("all.npz").as_ref(), &[("x".into(), x)]).unwrap();
    for input in [format!("x={}", path("x.NPY")), path("all.npz")] {
        printed(&["run", GROWER, "--input", &input, "--fetch", "y", "--output", &path("out.npz")]);
        let saved = npy::read_archive(path("out.npz").as_ref()).unwrap();
        assert_eq!(saved, [("y".into(), Tensor::vector(vec![32f32, 243.0]))]);
    }
}

#[test]
fn an_init_node_runs_before_the_fetches() {
    let model = "tests/fixtures/checkpoint/model.ckpt.meta";
    let results = json(&["run", model, "--init", "bump", "--input", "row=0", "--fetch", "found"]);
    assert_eq!(results["found"]["values"], json!([1.5, 3.5, 5.5]));
}

#[test]
fn a_profile_goes_beside_the_results() {
    let output = launch(&["run", COLLATZ, "--input", "n=27", "--fetch", "peak", "--profile"]);
    assert_eq!(output.stdout, b"peak: int64[] = 9232\n");
    assert!(String::from_utf8(output.stderr).unwrap().contains("111"));
}

#[test]
fn an_explanation_goes_beside_the_results() {
    let run = ["run", COLLATZ, "--input", "n=27", "--fetch", "peak", "--explain"];
    assert_eq!(launch(&run).stderr, b"");
    let output = launch(&[&run[..], &["--engine", "interpreter"]].concat());
    assert_eq!(output.stdout, b"peak: int64[] = 9232\n");
    assert!(String::from_utf8(output.stderr).unwrap().contains("slow interpreter"));
}

#[test]
fn a_timeout_stops_an_endless_loop() {
    fails(&["run", COLLATZ, "--input", "n=0", "--timeout", "0.1"], &["DeadlineExceeded"]);
}

#[test]
fn a_mistake_is_named() {
    fails(&["run", "absent.pb"], &["NotFound", "absent.pb"]);
    fails(&["run", COLLATZ], &["InvalidArgument", "'n"]);
    fails(&["run", COLLATZ, "--input", "n=2.5"], &["'n'", "int64", "2.5"]);
    fails(&["run", COLLATZ, "--input", "n=absent.npy"], &["NotFound", "absent.npy"]);
    fails(&["run", COLLATZ, "--input", "27"], &["NAME=LITERAL"]);
    fails(&["run", COLLATZ, "--input", "n=1", "--fetch", "step"], &["'steps"]);
    fails(&["run", GROWER], &["'x'", "float32[2]"]);
    fails(&["run", GROWER, "--input", "z=1"], &["'z'", "\"x\""]);
    fails(&["run", GROWER, "--signature", "predict"], &["predict", "serving_default"]);
    assert_eq!(launch(&["run", COLLATZ, "--timeout", "soon"]).status.code(), Some(2));
}

#[test]
fn a_profile_shows_devices_and_a_missing_one_warns_or_fails() {
    let float = r#"attr { key: "T" value { type: DT_FLOAT } }"#;
    let graph = format!(
        r#"node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
           node {{ name: "sin" op: "Sin" input: "x" device: "/cpu:1" {float} }}
           node {{ name: "cos" op: "Cos" input: "sin" device: "/job:far" {float} }}"#
    );
    let file = tempfile::NamedTempFile::with_suffix(".pbtxt").unwrap();
    std::fs::write(&file, graph).unwrap();
    let run = ["run", file.path().to_str().unwrap(), "--input", "x=[0, 0]"];
    let stderr = |flag| String::from_utf8(launch(&[&run[..], &[flag]].concat()).stderr).unwrap();
    let report = stderr("--profile");
    assert_eq!(report.matches("warning: ").count(), 1, "{report}");
    assert!(report.contains("on /device:CPU:1:\n  sin\n"), "{report}");
    assert!(report.contains(" 8  cos: /device:CPU:1 -> /device:CPU:0"), "{report}");
    assert_eq!(stderr("--ignore-devices"), "");
    fails(&[&run[..], &["--strict"]].concat(), &["'cos'", "/job:far"]);
}
