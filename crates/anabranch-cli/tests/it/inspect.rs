use serde_json::json;

use crate::{COLLATZ, json, printed};

#[test]
fn a_dataflow_graph_shows_its_interface_and_nesting() {
    let report = json(&["inspect", COLLATZ]);
    let input = json!({ "name": "n:0", "dtype": "int64", "shape": [], "optional": false });
    assert_eq!(report["inputs"], json!([input]));
    let column = |list: &str, key: &str| -> serde_json::Value {
        report[list].as_array().unwrap().iter().map(|item| item[key].clone()).collect()
    };
    assert_eq!(column("outputs", "name"), json!(["steps:0", "peak:0"]));
    assert_eq!(column("control_flow", "kind"), json!(["while", "if"]));
    assert_eq!(column("control_flow", "depth"), json!([0, 1]));
    assert_eq!(report["unsupported_ops"], json!([]));
}

#[test]
fn a_saved_model_shows_its_signatures_and_variables() {
    let text = printed(&["inspect", "tests/fixtures/object_model"]);
    for line in [
        "Signature serving_default",
        "input  x = serving_default_x:0  float32[2]",
        "rate  float32[2]",
        "while while",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
}

#[test]
fn every_unsupported_op_is_listed_and_names_cannot_drive_the_terminal() {
    let graph = r#"
        node { name: "a\033[2J" op: "Invented" }
        node { name: "b" op: "f" }
        library {
          function { signature { name: "f" } node_def { name: "c" op: "Inner" } }
          function { signature { name: "unused" } node_def { name: "d" op: "Spare" } }
        }"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, graph).unwrap();
    let arguments = ["inspect", file.path().to_str().unwrap()];
    assert_eq!(
        json(&arguments)["unsupported_ops"],
        json!([
            { "op": "Inner", "count": 1, "example": "c in f", "needed": true },
            { "op": "Invented", "count": 1, "example": "a\u{1b}[2J", "needed": true },
            { "op": "Spare", "count": 1, "example": "d in unused", "needed": false },
        ])
    );
    assert!(!printed(&arguments).contains('\u{1b}'));
}
