//! Says what a file really is, when it is not the kind of file that was asked for.

use anabranch_files::wire;
use anabranch_tensor::{Error, err};

use crate::text;

/// Where a signature lies, the signature, and what it means.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the real file"),
    (0, b"\x89HDF\r\n", "an HDF5 file; load it in Keras and export a SavedModel"),
    (0, b"PK\x03\x04", "a zip archive; unpack it, or if it is a .keras file, export a SavedModel"),
    (0, b"\x1f\x8b\x08", "compressed with gzip; unpack it first"),
    (257, b"ustar\0", "a tar archive; unpack it first"),
    (257, b"ustar  \0", "a tar archive; unpack it first"),
    (4, b"TFL3", "a TensorFlow Lite model; use the model that it was converted from"),
    (0, b"\x93NUMPY", "a NumPy array, not a model"),
    (0, b"\xff\xfe", "UTF-16 text; save it as UTF-8"),
    (0, b"\xfe\xff", "UTF-16 text; save it as UTF-8"),
    (0, b"model_checkpoint_path", "a list of checkpoints; give the .meta file beside it"),
];

/// The error for a file whose first or last bytes show that it is not a TensorFlow graph.
pub fn by_signature(bytes: &[u8]) -> Option<Error> {
    let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let signed = SIGNATURES.iter().find(|(offset, signature, _)| {
        bytes.get(*offset..).is_some_and(|rest| rest.starts_with(signature))
    });
    let what = match (signed, text::is_text(bytes)) {
        _ if start.is_empty() => "empty",
        (Some((.., what)), _) => what,
        (None, true) if start.starts_with(b"<") => "an HTML page; the download probably failed",
        (None, true) if start.starts_with(b"{") => "JSON, not a TensorFlow graph",
        _ if crate::checkpoint::is_table(bytes) => {
            "a checkpoint, which holds no graph; give the .meta file or the SavedModel's folder"
        }
        _ => return None,
    };
    Some(err!("the file is {what}"))
}

/// The error for another kind of protocol buffer. Unlike a graph, both kinds here begin with an
/// integer in field 1.
pub fn by_fields(bytes: &[u8]) -> Option<Error> {
    const SAVED_MODEL: &str = "the file is part of a SavedModel, not a GraphDef; \
        give the SavedModel's folder, in which it must be named saved_model.pb or saved_model.pbtxt";
    if text::is_text(bytes) {
        let is_saved_model =
            ["saved_model_schema_version", "meta_graphs"].contains(&text::first_field(bytes));
        return is_saved_model.then(|| err!("{SAVED_MODEL}"));
    }
    wire::fields(bytes).next()?.ok().filter(|field| field.number == 1)?.int().ok()?;
    let has = |number| wire::fields(bytes).flatten().any(|field| field.number == number);
    if has(7) || has(8) {
        return Some(err!("the file is an ONNX model, not a TensorFlow graph; name it .onnx"));
    }
    has(2).then(|| err!("{SAVED_MODEL}"))
}
