//! Translates a message between the text and binary forms of protocol buffers, so that the rest of
//! the crate sees only binary. The schema is compiled on first use, which binary files never pay for.

use std::sync::LazyLock;

use anabranch_tensor::{Result, ensure, err};
use miette::Diagnostic;
use prost::Message;
use prost_reflect::text_format::FormatOptions;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, Value};

/// Protocol buffers' own limit. The parser recurses, so it is checked first.
const MAX_DEPTH: usize = 100;

fn descriptor(name: &str) -> MessageDescriptor {
    static SCHEMA: LazyLock<DescriptorPool> = LazyLock::new(|| {
        let file = protox_parse::parse("tensorflow.proto", include_str!("tensorflow.proto"));
        let mut pool = DescriptorPool::global();
        pool.add_file_descriptor_proto(file.expect("the schema parses")).expect("and is valid");
        pool
    });
    SCHEMA.get_message_by_name(&format!("tensorflow.{name}")).expect("a message of the schema")
}

/// Whether a file is text. Every binary graph has control characters among its first bytes.
pub fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().take(4096).all(|byte| matches!(byte, b'\t'..=b'\r' | b' '..))
}

/// The name of a text message's first field.
pub fn first_field(text: &[u8]) -> &str {
    let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_start);
    let line = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or("");
    line.split(|c: char| c != '_' && !c.is_alphanumeric()).next().unwrap_or("")
}

/// The binary form of a message named `name`.
pub fn to_binary(name: &str, text: &[u8]) -> Result<Vec<u8>> {
    let text = str::from_utf8(text).map_err(|error| err!("the text is not UTF-8: {error}"))?;
    let (text, open_brackets) = prepare(text.trim_start_matches('\u{feff}'))?;
    let message = DynamicMessage::parse_text_format(descriptor(name), &text).map_err(|error| {
        let label = error.labels().and_then(Iterator::last);
        let offset = label.map_or(text.len(), |label| label.offset());
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let hint = if open_brackets > 0 { " (the file may be truncated)" } else { "" };
        err!("line {line} is not a {name} in text format: {error}{hint}")
    })?;
    Ok(message.encode_to_vec())
}

/// The text form of a message named `name`.
pub fn from_binary(name: &str, binary: &[u8]) -> Result<String> {
    let message = DynamicMessage::decode(descriptor(name), binary)
        .map_err(|error| err!(DataLoss, "the graph has no text form: {error}"))?;
    ensure!(
        !has_unknown_fields(&message),
        Unimplemented,
        "the graph holds fields from a newer TensorFlow, which text would lose; save it as .pb"
    );
    Ok(message.to_text_format_with_options(&FormatOptions::new().pretty(true)) + "\n")
}

fn has_unknown_fields(message: &DynamicMessage) -> bool {
    fn within(value: &Value) -> bool {
        match value {
            Value::Message(message) => has_unknown_fields(message),
            Value::List(values) => values.iter().any(within),
            _ => false,
        }
    }
    message.unknown_fields().next().is_some() || message.fields().any(|(_, value)| within(value))
}

/// The text as the parser wants it, with the optional colon of `attr [{...}]` put in, and the number
/// of brackets left open. Nesting past the limit is refused.
fn prepare(text: &str) -> Result<(String, usize)> {
    let (mut bytes, mut depth, mut follows_word) = (text.bytes().enumerate(), 0usize, false);
    let (mut prepared, mut copied) = (String::with_capacity(text.len()), 0);
    while let Some((position, byte)) = bytes.next() {
        match byte {
            b'{' | b'<' => depth += 1,
            b'}' | b'>' => depth = depth.saturating_sub(1),
            b'[' if follows_word => {
                prepared.extend([&text[copied..position], ":"]);
                copied = position;
            }
            b'#' => _ = bytes.find(|&(_, byte)| byte == b'\n'),
            b'"' | b'\'' => {
                while let Some((_, inner)) = bytes.next().filter(|&(_, inner)| inner != byte) {
                    if inner == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
        ensure!(depth <= MAX_DEPTH, "messages are nested more than {MAX_DEPTH} deep");
        if !byte.is_ascii_whitespace() && byte != b'#' {
            follows_word = byte.is_ascii_alphanumeric();
        }
    }
    Ok((prepared + &text[copied..], depth))
}
