//! The translations, one family of ops a module.

mod activation;
mod arrays;
mod audio;
pub(crate) mod basic;
mod blocks;
mod buckets;
mod checkpoints;
mod color;
mod columns;
mod convolution;
mod csv;
mod ctc;
mod cudnn;
pub(crate) mod datasets;
mod diagonal;
mod drawing;
mod example;
mod farmhash;
mod fourier;
mod fused;
mod indexing;
mod joining;
mod jpeg;
mod linalg;
pub(crate) mod lists;
mod math;
mod matmul;
mod normalization;
mod optimizers;
mod pattern;
mod pictures;
mod png;
mod pooling;
mod quantization;
mod queues;
mod ragged;
mod random;
mod re2;
mod recurrent;
mod reduction;
mod resize;
mod segment;
mod sets;
mod shape;
mod slicing;
mod sorting;
mod sparse;
pub(crate) mod special;
mod strings;
mod suppression;
mod table;
mod text;
mod tokenizers;
mod unicode;
pub(crate) mod variables;
pub(crate) mod variants;
mod warp;
mod wav;
mod window;
pub(crate) mod xla;

use crate::registry::Op;

/// Each family's title in the manual, and its ops.
pub(crate) const FAMILIES: &[(&str, &[Op])] = &[
    ("Constants and checks", basic::OPS),
    ("Control flow and functions", crate::import::callees::OPS),
    ("Variables", variables::OPS),
    ("Lists and optionals", lists::OPS),
    ("Variants", variants::OPS),
    ("TensorArrays and stacks", arrays::OPS),
    ("Queues", queues::OPS),
    ("Datasets and iterators", datasets::OPS),
    ("Random numbers", random::OPS),
    ("Optimisers", optimizers::OPS),
    ("Checkpoints", checkpoints::OPS),
    ("cuDNN's recurrent layers", cudnn::OPS),
    ("XLA", xla::OPS),
    ("TensorFlow Text", tokenizers::OPS),
    ("Elementwise math", math::OPS),
    ("Reductions", reduction::OPS),
    ("Shapes", shape::OPS),
    ("Slices", slicing::OPS),
    ("Joining, splitting and padding", joining::OPS),
    ("Gather and scatter", indexing::OPS),
    ("Segments", segment::OPS),
    ("Matrix products", matmul::OPS),
    ("Activations and losses", activation::OPS),
    ("Diagonals", diagonal::OPS),
    ("Sorting and searching", sorting::OPS),
    ("Convolution", convolution::OPS),
    ("Pooling", pooling::OPS),
    ("Normalisation", normalization::OPS),
    ("Recurrent cells", recurrent::OPS),
    ("Fused ops", fused::OPS),
    ("Space, batch and depth", blocks::OPS),
    ("Sparse tensors", sparse::OPS),
    ("Ragged tensors", ragged::OPS),
    ("Sets", sets::OPS),
    ("Resizing and cropping", resize::OPS),
    ("Filtered and projective resampling", warp::OPS),
    ("Image files", pictures::OPS),
    ("Drawing and encoding pictures", drawing::OPS),
    ("Non-maximum suppression", suppression::OPS),
    ("Fourier transforms", fourier::OPS),
    ("Audio", audio::OPS),
    ("Strings", strings::OPS),
    ("Regular expressions", pattern::OPS),
    ("Printing and parsing", text::OPS),
    ("Examples", example::OPS),
    ("Lookup tables", table::OPS),
    ("Special functions", special::OPS),
    ("Linear algebra", linalg::OPS),
    ("Sequence labelling", ctc::OPS),
    ("Colour", color::OPS),
    ("Quantisation", quantization::OPS),
    ("Unicode", unicode::OPS),
    ("CSV and feature crosses", columns::OPS),
];
