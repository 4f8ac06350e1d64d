//! Each op's translation, as a formula of the op library.
//!
//! A formula may ask for a rank, an axis or a size that is not known yet. Its node is then translated
//! at run time, and the entry's `gives` says meanwhile what types come out.

mod attention;
mod contrib;
mod convolution;
mod elementwise;
mod indexing;
mod learned;
mod losses;
mod normalization;
mod pooling;
mod products;
mod quantized;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod routine;
mod sampling;
mod selection;
pub mod sequences;
mod shapes;
mod signal;
mod site;
mod slicing;
mod text;
mod trees;
mod window;

use std::sync::LazyLock;

use anabranch_ir::Type;
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, Shape};
use rustc_hash::FxHashMap;

use crate::graph::Node;

pub use site::NodeSite;

const FAMILIES: &[&[Op]] = &[
    attention::OPS,
    contrib::OPS,
    convolution::OPS,
    elementwise::OPS,
    indexing::OPS,
    learned::OPS,
    losses::OPS,
    normalization::OPS,
    pooling::OPS,
    products::OPS,
    quantized::OPS,
    random::OPS,
    recurrent::OPS,
    reduction::OPS,
    resize::OPS,
    sampling::OPS,
    selection::OPS,
    sequences::OPS,
    shapes::OPS,
    signal::OPS,
    slicing::OPS,
    text::OPS,
    trees::OPS,
];

pub struct Op {
    /// After its domain, unless that is the default one.
    name: &'static str,
    formula: Formula,
    /// The type of an output, without its shape. By default it is that of the first input.
    pub gives: Gives,
    /// Whether it treats each element alike, so that it may work under a transpose.
    pub is_pointwise: bool,
    /// Whether float16 operands may be widened, and the result rounded.
    pub is_arithmetic: bool,
}

type Single = fn(NodeSite) -> Result<Term>;
type Several = fn(NodeSite) -> Result<Vec<Term>>;
type Gives = fn(NodeSite, usize) -> Result<Type>;

enum Formula {
    Single(Single),
    /// It may give more outputs than the node has.
    Several(Several),
}

pub fn find(node: &Node) -> Option<&'static Op> {
    static OPS: LazyLock<FxHashMap<&str, &Op>> =
        LazyLock::new(|| FAMILIES.iter().copied().flatten().map(|op| (op.name, op)).collect());
    OPS.get(node.full_op().as_str()).copied()
}

impl Op {
    const fn new(name: &'static str, formula: Formula) -> Self {
        Self {
            name,
            formula,
            gives: |s, _| tensor_of(s.input(0).dtype()),
            is_pointwise: false,
            is_arithmetic: false,
        }
    }

    const fn giving(self, gives: Gives) -> Self {
        Self { gives, ..self }
    }

    pub fn translate<'a>(&self, s: NodeSite<'a>) -> Result<Vec<Term<'a>>> {
        match self.formula {
            Formula::Single(formula) => Ok(vec![formula(s)?]),
            Formula::Several(formula) => formula(s),
        }
    }
}

const fn single(name: &'static str, formula: Single) -> Op {
    Op::new(name, Formula::Single(formula))
}

const fn several(name: &'static str, formula: Several) -> Op {
    Op::new(name, Formula::Several(formula))
}

const fn arithmetic(name: &'static str, formula: Single) -> Op {
    Op { is_arithmetic: true, ..single(name, formula) }
}

const fn pointwise(name: &'static str, formula: Single) -> Op {
    Op { is_pointwise: true, ..arithmetic(name, formula) }
}

fn tensor_of(dtype: DType) -> Result<Type> {
    Ok(Type::Tensor(dtype, Shape::UNKNOWN))
}

const POSITIONS: Gives = |_, _| tensor_of(DType::I64);
const FLOATS: Gives = |_, _| tensor_of(DType::F32);
const VALUES_THEN_POSITIONS: Gives =
    |s, output| tensor_of(if output == 0 { s.input(0).dtype() } else { DType::I64 });
