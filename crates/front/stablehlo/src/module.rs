//! A module as it is stored: functions of operations, with their attributes and types.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_library::float8::Float8;
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, bail, err};

/// A value's number, which is unique in its module.
pub type Id = usize;

#[derive(Default)]
pub struct Module {
    pub(crate) functions: BTreeMap<String, Block>,
}

/// The body of a function, or a region of an operation.
#[derive(Clone, Default)]
pub struct Block {
    pub params: Vec<(Id, Type)>,
    pub operations: Vec<Operation>,
    pub results: Vec<Id>,
}

#[derive(Clone, Default)]
pub struct Operation {
    /// StableHLO's own are without their dialect and version, as in `dot_general`.
    pub name: String,
    pub operands: Vec<Id>,
    pub results: Vec<(Id, Type)>,
    pub attrs: Vec<(String, Attr)>,
    pub regions: Vec<Block>,
}

#[derive(Clone)]
pub struct Type {
    pub element: Element,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Plain(DType),
    /// Held as float32, and rounded after each operation.
    Float8(Float8),
    /// Orders effects, which the IR keeps in order anyway.
    Token,
    /// A type of another dialect, which only passes through markers such as sharding constraints.
    Foreign,
    Unsupported(&'static str),
}

#[derive(Clone)]
pub enum Attr {
    /// Also a bool, or the number of an enum's case.
    Int(i64),
    Float(f64),
    Text(Arc<str>),
    Tensor(Tensor),
    /// A scalar that fills these dimensions.
    Splat(Tensor, Dims),
    List(Arc<[Attr]>),
    Dictionary(Arc<[(String, Attr)]>),
    /// One that no translation reads.
    Other,
}

impl Element {
    pub(crate) fn dtype(self) -> Result<DType> {
        match self {
            Self::Plain(dtype) => Ok(dtype),
            Self::Float8(_) => Ok(DType::F32),
            Self::Token | Self::Foreign | Self::Unsupported(_) => bail!("expected a tensor's type"),
        }
    }
}

impl Attr {
    pub fn ints(ints: impl IntoIterator<Item = i64>) -> Self {
        Self::Tensor(Tensor::vector(ints.into_iter().collect()))
    }

    /// An entry of a dictionary.
    pub(crate) fn entry(&self, key: &str) -> Option<&Self> {
        if let Self::Dictionary(entries) = self { named(entries, key) } else { None }
    }
}

fn named<'a>(entries: &'a [(String, Attr)], key: &str) -> Option<&'a Attr> {
    entries.iter().find(|(name, _)| name == key).map(|(_, attr)| attr)
}

/// No list of axes or sizes is longer.
const MAX_INTS: usize = 1024;

impl Operation {
    pub(crate) fn attr(&self, name: &str) -> Option<&Attr> {
        named(&self.attrs, name)
    }

    pub(crate) fn int(&self, name: &str) -> Result<i64> {
        match self.attr(name) {
            Some(&Attr::Int(n)) => Ok(n),
            _ => bail!("'{name}' must be an integer"),
        }
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name)? != 0)
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        match self.attr(name) {
            Some(Attr::Text(text)) => Ok(text),
            _ => bail!("'{name}' must be a string"),
        }
    }

    /// A list of integers or bools, which is empty if the attribute is absent.
    pub(crate) fn ints(&self, name: &str) -> Result<Vec<i64>> {
        let elements = |tensor: &Tensor| match tensor.data::<bool>() {
            Ok(flags) => Ok(flags.iter().map(|&flag| flag.into()).collect()),
            Err(_) => tensor.to_i64s(),
        };
        match self.attr(name) {
            None => Ok(vec![]),
            Some(Attr::Tensor(tensor)) => elements(tensor),
            Some(Attr::Splat(scalar, dims))
                if let Some(count @ ..=MAX_INTS) = Shape::fixed(dims).element_count() =>
            {
                Ok(elements(scalar)?.repeat(count))
            }
            _ => bail!("'{name}' must be a list of integers"),
        }
    }

    /// A list of integers that are each less than `limit`, and not negative.
    pub(crate) fn below(&self, name: &str, limit: usize) -> Result<Vec<usize>> {
        self.ints(name)?.into_iter().map(|n| checked(n, name, limit)).collect()
    }

    pub(crate) fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        checked(self.int(name)?, name, rank)
    }

    pub(crate) fn region(&self, index: usize) -> Result<&Block> {
        self.regions.get(index).ok_or_else(|| err!("region {index} is missing"))
    }

    /// The type of the first result.
    pub(crate) fn ty(&self) -> Result<&Type> {
        self.results.first().map(|(_, ty)| ty).ok_or_else(|| err!("the result is missing"))
    }

    /// Whether the two are known to be one function of their operands.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let same = |(name, attr): &(String, Attr)| match (attr, other.attr(name)) {
            (Attr::Int(a), Some(Attr::Int(b))) => a == b,
            (Attr::Text(a), Some(Attr::Text(b))) => a == b,
            (Attr::Tensor(a), Some(Attr::Tensor(b))) => a.is_identical(b),
            _ => false,
        };
        let outline = |op: &Self| match &*op.results {
            [(_, ty)] if op.regions.is_empty() => {
                Some((ty.element, op.operands.len(), op.attrs.len()))
            }
            _ => None,
        };
        self.name == other.name
            && outline(self).is_some_and(|ours| Some(ours) == outline(other))
            && self.attrs.iter().all(same)
    }
}

fn checked(n: i64, name: &str, limit: usize) -> Result<usize> {
    let within = usize::try_from(n).ok().filter(|&n| n < limit);
    within.ok_or_else(|| err!("{n} is out of range for '{name}'"))
}

impl Block {
    /// The operation of this block that gives `value`.
    pub(crate) fn definition(&self, value: Id) -> Option<&Operation> {
        self.operations.iter().find(|op| op.results.iter().any(|(id, _)| *id == value))
    }

    /// The position of `value` among the parameters.
    pub(crate) fn param(&self, value: Id) -> Option<usize> {
        self.params.iter().position(|(id, _)| *id == value)
    }

    /// Whether a parameter or a result of this block is of real numbers or bools.
    pub(crate) fn is_real(&self, value: Id) -> bool {
        let mut all = self.operations.iter().flat_map(|op| &op.results).chain(&self.params);
        all.any(|(id, ty)| *id == value && ty.element.dtype().is_ok_and(|it| !it.is_complex()))
    }
}
