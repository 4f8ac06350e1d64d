//! A program, from whichever front, as an ONNX model that ONNX Runtime runs.
//!
//! `flatten` leaves only tensors, branches on a bool, and loops. `lower` then rewrites primitives
//! until each has an op for its dtype, and `emit` writes those as nodes.

mod arithmetic;
mod bounds;
mod correlate;
mod emit;
mod flatten;
mod lists;
mod lower;
mod mixed;
mod movement;
mod nodes;

use std::borrow::Cow;

use anabranch_files::wire::Writer;
use anabranch_front::Whole;
use anabranch_ir::{Op, Prim, Program};
use anabranch_tensor::{Error, Result, Shape, ensure, err};
use anabranch_transform::{PASSES, without_derivatives};

use crate::Onnx;
use crate::graph::Model;

/// An opset with the version of the file format that came with it. The later one has `BitCast`.
const VERSIONS: [[i64; 2]; 2] = [[20, 9], [26, 13]];

impl Onnx {
    /// The model has the names of `whole`. `stated` is what else is known of its outputs' shapes.
    pub fn write(whole: &Whole, stated: &[Shape]) -> Result<Self> {
        ensure!(
            !whole.needs_initializers,
            Unimplemented,
            "a model that must run to set its state up cannot be written as ONNX"
        );
        let program = without_derivatives(whole.imported.program.clone())?;
        let program = run(&program, &["prune", "inline", "simplify", "unroll_kernels", "prune"])?;
        let program = match anabranch_library::complex::split(&program)? {
            Some(split) => run(&split, &["simplify", "prune"])?,
            None => program,
        };
        let program = correlate::correlate(&program)?;
        let program = flatten::flatten(&program, &whole.imported.bindings)?;
        let program = lower::lower(bounds::guard(&run(&program, &["simplify", "prune"])?)?)?;
        let program = run(&program, &["prune"])?;
        if let Some(Op::Prim(Prim::Fail { error, .. }, _)) =
            program.main().body.insts.last().map(|it| &it.op)
        {
            return Err(error.clone());
        }
        let graph = emit::graph(&program, whole, stated)?;
        let is_recent = graph.walk().any(|(_, node)| node.op == "BitCast");
        let [opset, ir_version] = VERSIONS[usize::from(is_recent)];
        let other_fields = Writer::build(|w| {
            w.bytes(2, "anabranch");
            w.bytes(3, env!("CARGO_PKG_VERSION"));
        });
        let opsets = [(String::new(), opset)].into();
        let model = Model { ir_version, opsets, graph, other_fields, ..Model::default() };
        // Reading it back checks it, and finds what its graphs capture.
        Self::from_bytes(&crate::file::encode(&model)?)
    }
}

fn run(program: &Program, passes: &[&str]) -> Result<Program> {
    let passes = passes.iter().flat_map(|name| PASSES.iter().find(|pass| pass.name == *name));
    let done = passes
        .into_iter()
        .try_fold(Cow::Borrowed(program), |old, pass| pass.run(&old).map(Cow::Owned));
    done.map(Cow::into_owned)
}

fn inexpressible(what: impl std::fmt::Display) -> Error {
    err!(Unimplemented, "{what} cannot be written as ONNX")
}
