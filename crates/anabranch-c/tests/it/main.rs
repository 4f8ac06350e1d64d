//! The header is generated from the source. `tests/test_c_api.py`, at the root, runs C clients.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let (path, mut header) = (root.join("include/tensorflow/c/c_api.h"), vec![]);
    builder.generate().unwrap().write(&mut header);
    if std::env::var_os("ANABRANCH_BLESS").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == header, "run this test with ANABRANCH_BLESS=1");
}
