//! Any bytes as a checkpoint's index, beside the shards of a fixture, give tensors or an error.
#![no_main]

use std::path::Path;

use anabranch_files::Access;
use anabranch_formats::checkpoint::Reader;

const PREFIX: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/checkpoint/model.ckpt");

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    let access = Access::default().reading(&[Path::new(PREFIX).with_file_name("")]).unwrap();
    let reader = Reader::from_index(Path::new(PREFIX), index, &access);
    let _ = reader.and_then(|reader| reader.read_all());
});
