//! The text form, which docs/ir.md describes.
//!
//! Parsing what was printed gives a program that prints the same and computes the same. Host ops
//! print their name and cannot be parsed, and an origin keeps only its node's name.

mod cursor;
mod parse;
mod prims;
mod print;

pub use parse::{parse, parse_with};
