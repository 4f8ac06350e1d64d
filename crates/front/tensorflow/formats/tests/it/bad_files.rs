use std::fs;

use anabranch_files::Access;
use anabranch_files::wire::Writer;
use anabranch_formats::StoredModel;
use anabranch_formats::checkpoint::Reader;
use anabranch_tensor::Code;

use crate::{fixture, load, reloaded};

#[test]
fn the_message_says_what_a_wrong_file_is() {
    let read = |name| fs::read(fixture(name)).unwrap();
    let cases: [(&[u8], &str); 12] = [
        (b"", "empty"),
        (b"# only a comment\n", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!doctype html>", "HTML"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\x08\x09\x12\x01a\x3a\x00", "ONNX"),
        (b"\x1c\0\0\0TFL3", "Lite"),
        (b"node {\n  name: 'a'\n  opp: 'NoOp' }", "line 3"),
        (b"node {\n  name: 'a'", "truncated"),
        (&read("dtypes.pb")[..1005], "truncated"),
        (&read("object_model/saved_model.pb"), "SavedModel"),
        (&read("checkpoint/model.ckpt.index"), "checkpoint"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wrong.pb");
    for (bytes, cause) in cases {
        fs::write(&path, bytes).unwrap();
        let message = StoredModel::load(&path, None).unwrap_err().to_string();
        assert!(message.contains("wrong.pb") && message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn a_damaged_shard_is_named() {
    const SHARD: &str = "variables.data-00000-of-00001";
    let folder = tempfile::tempdir().unwrap();
    reloaded(&load("session_model"), folder.path(), "model");
    let shard = folder.path().join("model/variables").join(SHARD);
    let failure = |code, cause| {
        let error = StoredModel::load(&folder.path().join("model"), None).unwrap_err();
        assert!(error.message().contains(SHARD) && error.message().contains(cause), "{error}");
        assert_eq!(error.code(), code);
    };
    let mut bytes = fs::read(&shard).unwrap();
    bytes[100] ^= 1;
    fs::write(&shard, &bytes).unwrap();
    failure(Code::DataLoss, "checksum");
    fs::write(&shard, &bytes[..50]).unwrap();
    failure(Code::DataLoss, "truncated");
    fs::remove_file(&shard).unwrap();
    failure(Code::NotFound, "");
}

#[test]
fn limits_are_refusals() {
    let text = format!("node {{ {}", "attr { value { func { ".repeat(100_000));
    assert!(StoredModel::decode(text.as_bytes()).unwrap_err().message().contains("nested"));

    let nest = |inner: Vec<u8>, _| {
        Writer::build(|w| w.message(10, |w| w.entry(2, "f", |w| w.raw(&inner))))
    };
    let attr = (0..3000).fold(vec![], nest);
    let binary = Writer::build(|w| w.message(1, |node| node.entry(5, "f", |w| w.raw(&attr))));
    assert!(StoredModel::decode(&binary).unwrap_err().message().contains("nested"));

    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(2 << 30).unwrap();
    assert!(StoredModel::load(sparse.path(), None).unwrap_err().message().contains("2 GiB"));
}

#[test]
fn random_damage_is_an_error_or_harmless() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut damage = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        for _ in 0..random.usize(1..4) {
            let position = random.usize(..bytes.len());
            bytes[position] = random.u8(..);
        }
        bytes
    };
    for name in ["dtypes.pb", "checkpoint/model.ckpt.meta", "../../examples/collatz.pbtxt"] {
        let bytes = fs::read(fixture(name)).unwrap();
        let refused = (0..150).filter(|_| StoredModel::decode(&damage(&bytes)).is_err()).count();
        assert!(refused > 30, "{name}: {refused}");
    }
    let prefix = fixture("checkpoint/model.ckpt");
    let index = fs::read(fixture("checkpoint/model.ckpt.index")).unwrap();
    let access = Access::default().reading(&[fixture("checkpoint")]).unwrap();
    let read = |index: &[u8]| Reader::from_index(&prefix, index, &access)?.read_all();
    let right = read(&index).unwrap();
    for _ in 0..1000 {
        assert!(read(&damage(&index)).ok().is_none_or(|tensors| tensors == right));
    }
}
