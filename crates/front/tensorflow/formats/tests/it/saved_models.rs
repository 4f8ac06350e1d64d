use std::fs;

use anabranch_files::Access;
use anabranch_formats::checkpoint::{self, Reader};
use anabranch_formats::{StoredModel, variable_name};
use anabranch_graph::{Graph, Module, Node};
use anabranch_tensor::{Bytes, Code, Tensor};

use crate::{fixture, load, reloaded};

fn rows(range: std::ops::Range<u16>) -> Tensor {
    Tensor::new(&[range.len(), 3], (3 * range.start..3 * range.end).map(f32::from).collect())
        .unwrap()
}

#[test]
fn sharded_and_partitioned_variables_get_their_values() {
    for name in ["session_model", "session_model/saved_model.pb", "checkpoint/model.ckpt.meta"] {
        let variables = load(name).variables;
        assert_eq!(variables["table/part_0"], rows(0..100));
        assert_eq!(variables["table/part_1"], rows(100..200));
        assert_eq!(variables["bias"], Tensor::vector(vec![0.5f32, 1.5, 2.5]));
        assert_eq!(variables["labels"], Tensor::vector(vec![Bytes::from("left"), vec![]]));
    }
}

#[test]
fn restoring_is_followed_into_a_function() {
    let model = load("object_model");
    assert_eq!(model.variables["rate"], Tensor::vector(vec![2f32, 3.0]));
    assert_eq!(model.variables["limit"], Tensor::scalar(100f32));
    assert!(model.signatures.keys().eq(["serving_default"]));
    assert!(model.signatures["serving_default"].outputs().keys().eq(["trips", "y"]));
}

#[test]
fn tags_choose_a_graph() {
    let with_tags = |tags: &[&str]| StoredModel::load(&fixture("session_model"), Some(tags));
    assert_eq!(load("session_model").signatures.len(), 2);
    assert_eq!(with_tags(&["cpu", "train"]).unwrap().signatures.len(), 0);
    let error = with_tags(&["train"]).unwrap_err();
    assert_eq!(error.code(), Code::NotFound);
    assert!(error.message().contains(r#"{"cpu", "train"}"#), "{error}");
}

#[test]
fn a_copy_has_the_variables_signatures_and_assets_and_always_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let model = load("session_model");
    let copy = reloaded(&model, folder.path(), "a");
    assert_eq!((&copy.variables, &copy.signatures), (&model.variables, &model.signatures));
    assert_eq!(copy.initializers()[0].target, model.initializers()[0].target);
    assert_eq!(fs::read(&copy.assets[0].path).unwrap(), b"river\nbranch\n");

    copy.save(&folder.path().join("b")).unwrap();
    for file in
        ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
    {
        let [a, b] = ["a", "b"].map(|name| fs::read(folder.path().join(name).join(file)).unwrap());
        assert!(a == b, "{file}");
    }
}

#[test]
fn a_pruned_model_gets_a_new_saver() {
    let model = load("session_model");
    let mut graph = Graph::default();
    let is_kept = |node: &&Node| matches!(variable_name(node), Some("bias" | "table/part_1"));
    for node in model.module.graph.nodes().iter().filter(is_kept) {
        graph.add_unique(node.clone());
    }
    let pruned = model.with_module(Module { graph, ..Module::default() });
    assert!(pruned.signatures.is_empty() && pruned.initializers().is_empty());
    let copy = reloaded(&pruned, tempfile::tempdir().unwrap().path(), "copy");
    assert!(copy.variables.keys().eq(["bias", "table/part_1"]));
    assert_eq!(copy.variables["table/part_1"], rows(100..200));
}

#[test]
fn saving_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (model, notes) = (load("session_model"), folder.path().join("model/notes.txt"));
    let refusal = model.save(&folder.path().join("graph.pb")).unwrap_err();
    assert!(refusal.message().contains("freeze"), "{refusal}");

    // Saving a model over itself keeps its assets, and what else is in the folder.
    let copy = reloaded(&model, folder.path(), "model");
    fs::write(&notes, "mine").unwrap();
    assert!(reloaded(&copy, folder.path(), "model").assets[0].path.exists());
    assert_eq!(fs::read(&notes).unwrap(), b"mine");

    assert_eq!(model.save(folder.path()).unwrap_err().code(), Code::AlreadyExists);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_checkpoint_of_many_blocks_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut tensors: checkpoint::Tensors =
        (0..1000).map(|n| (format!("v{n}"), Tensor::scalar(n))).collect();
    tensors.insert("empty".into(), Tensor::vector(Vec::<f32>::new()));
    checkpoint::write(&folder.path().join("c"), &tensors, &[].into()).unwrap();
    let access = Access::default().reading(&[folder.path().into()]).unwrap();
    assert_eq!(
        Reader::open(&folder.path().join("c"), &access).unwrap().read_all().unwrap(),
        tensors
    );
}

#[test]
fn a_slice_takes_part_of_each_axis() {
    let corner = Tensor::new(&[2, 2], vec![4f32, 5.0, 7.0, 8.0]).unwrap();
    assert_eq!(checkpoint::slice_of(&rows(0..3), "3 3 1,2:1,2"), Ok(corner));
    assert!(checkpoint::slice_of(&rows(0..3), "3 3 2,2:-").is_err());
}
