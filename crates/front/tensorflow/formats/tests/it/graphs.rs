use anabranch_files::wire::Writer;
use anabranch_formats::StoredModel;
use anabranch_tensor::{Bytes, Code, Complex32, DType, Tensor, bf16, f16};

use crate::{binary, load, reloaded};

fn constant(model: &StoredModel, name: &str) -> anabranch_tensor::Result<Tensor> {
    let graph = &model.module.graph;
    graph[graph.find(name).unwrap()].get("value")
}

fn text_constant(tensor: &str) -> anabranch_tensor::Result<Tensor> {
    let text = format!(
        "node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}"
    );
    constant(&StoredModel::decode(text.as_bytes()).unwrap(), "c")
}

#[test]
fn constants_of_every_dtype_have_their_values() {
    let model = load("dtypes.pb");
    let hundreds = [
        Tensor::scalar(true),
        Tensor::scalar(100i8),
        Tensor::scalar(100i16),
        Tensor::scalar(100i32),
        Tensor::scalar(100i64),
        Tensor::scalar(100u8),
        Tensor::scalar(100u16),
        Tensor::scalar(100u32),
        Tensor::scalar(100u64),
        Tensor::scalar(f16::from(100u8)),
        Tensor::scalar(bf16::from(100u8)),
        Tensor::scalar(100f32),
        Tensor::scalar(100f64),
        Tensor::scalar(Complex32::from(100.0)),
        Tensor::scalar(anabranch_tensor::Complex64::from(100.0)),
        Tensor::scalar(Bytes::from("100")),
    ];
    assert_eq!(hundreds.len(), DType::ALL.len());
    for hundred in hundreds {
        let get = |form| constant(&model, &format!("{}/{form}", hundred.dtype())).unwrap();
        assert_eq!(get("scalar"), hundred);
        anabranch_tensor::dispatch!(hundred.dtype(), T => {
            let hundred = hundred.item::<T>().unwrap();
            assert_eq!(get("dense").data::<T>().unwrap()[2], hundred);
            assert_eq!(get("repeated"), Tensor::vector(vec![hundred; 3]));
        });
    }
}

#[test]
fn both_forms_hold_the_same_graph() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["dtypes.pb", "../../examples/collatz.pbtxt", "object_model"] {
        let model = StoredModel::from(load(name).module);
        for copy in ["copy.pb", "copy.PBTXT"] {
            assert!(binary(&reloaded(&model, folder.path(), copy)) == binary(&model), "{name}");
        }
    }
}

#[test]
fn text_is_read_as_people_type_it() {
    let plain =
        "node { name: \"a\" op: \"Odd\" attr { key: \"k\" value { list { i: 1 i: 16 } } } }";
    let typed = "\u{feff}\r\n# {{ it's a comment\r\nnode: < name: 'a'; op: \"O\" \"dd\",\r\n\
                 \tattr [{ value { list { i: [1, 0x10] } } key: '\\153' }] >";
    let decode = |text: &str| binary(&StoredModel::decode(text.as_bytes()).unwrap());
    assert_eq!(decode(typed), decode(plain));
}

#[test]
fn special_floats_survive_text() {
    let tensor =
        "dtype: 1 tensor_shape { dim { size: 5 } } float_val: [-inf, nan, -0.0, 1e-45, 1.5f]";
    let expected = Tensor::vector(vec![f32::NEG_INFINITY, f32::NAN, -0.0, 1e-45, 1.5]);
    assert!(text_constant(tensor).unwrap().is_identical(&expected));

    let folder = tempfile::tempdir().unwrap();
    for &value in expected.data::<f32>().unwrap().iter().chain(&[f32::MAX, 0.1]) {
        let mut model = StoredModel::default();
        model.module.graph.add_unique(anabranch_graph::Node::constant("c", Tensor::scalar(value)));
        let copy = constant(&reloaded(&model, folder.path(), "c.pbtxt"), "c").unwrap();
        assert!(copy.is_identical(&Tensor::scalar(value)), "{value}");
    }
}

#[test]
fn a_malformed_constant_fails_only_when_it_is_used() {
    let short =
        text_constant("dtype: DT_FLOAT tensor_shape { dim { size: 9 } } tensor_content: 'abcd'");
    assert_eq!(short.unwrap_err().code(), Code::InvalidArgument);
    let huge = text_constant("dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000000 } }");
    assert_eq!(huge.unwrap_err().code(), Code::ResourceExhausted);
}

#[test]
fn unknown_fields_pass_through_binary_and_are_not_lost_in_text() {
    let bytes = Writer::build(|w| {
        w.message(1, |node| {
            node.bytes(1, "a");
            node.bytes(2, "NoOp");
            node.bytes(99, "from the future");
        });
        w.message(4, |versions| versions.int(1, 9000));
        w.int(98, 7);
    });
    let model = StoredModel::decode(&bytes).unwrap();
    assert_eq!(binary(&model), bytes);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.pbtxt");
    std::fs::write(&path, "before").unwrap();
    assert_eq!(model.save(&path).unwrap_err().code(), Code::Unimplemented);
    assert_eq!(std::fs::read(&path).unwrap(), b"before");
}
