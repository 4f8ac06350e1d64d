//! Tests of the graph and its rewrites.

mod evaluate;
mod loading;
mod random;
mod rewrite;
mod structure;
mod text;
