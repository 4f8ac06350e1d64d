//! A node's attributes as Rust values.

use anabranch_tensor::{DType, Result, Tensor, bail, err};

use crate::elements::holder_of;
use crate::graph::{Attr, Graph, Node, ValueType};

pub trait FromAttr<'a>: Sized {
    /// What is expected, for messages.
    const KIND: &'static str;

    fn from_attr(attr: &'a Attr) -> Option<Self>;
}

macro_rules! from_attr {
    ($($T:ty, $kind:literal, $pattern:pat => $value:expr;)*) => {$(
        impl<'a> FromAttr<'a> for $T {
            const KIND: &'static str = $kind;

            fn from_attr(attr: &'a Attr) -> Option<Self> {
                if let $pattern = attr { $value } else { None }
            }
        }
    )*};
}

/// Sizes in attrs are multiplied and added freely, which this keeps from overflowing.
fn size(int: &i64) -> Option<usize> {
    u32::try_from(*int).ok().map(|size| size as usize)
}

from_attr! {
    i64, "an integer", Attr::Int(it) => Some(*it);
    usize, "a size", Attr::Int(it) => size(it);
    bool, "0 or 1", Attr::Int(it) => Some(*it != 0);
    f64, "a float", Attr::Float(it) => Some((*it).into());
    DType, "a supported element type", Attr::Int(it) => holder_of(*it).ok();
    &'a str, "a string", Attr::Text(it) => str::from_utf8(it).ok();
    &'a [i64], "a list of integers", Attr::Ints(it) => Some(it);
    &'a [f32], "a list of floats", Attr::Floats(it) => Some(it);
    Vec<usize>, "a list of sizes", Attr::Ints(it) => it.iter().map(size).collect();
    Vec<&'a str>, "a list of strings", Attr::Texts(it) => it.iter().map(|it| str::from_utf8(it).ok()).collect();
    &'a Graph, "a graph", Attr::Graph(it) => Some(it);
    &'a ValueType, "a type", Attr::Type(it) => Some(it);
}

impl FromAttr<'_> for Tensor {
    const KIND: &'static str = "a tensor, a number or a list";

    fn from_attr(attr: &Attr) -> Option<Self> {
        Some(match attr {
            Attr::Int(int) => Self::scalar(*int),
            Attr::Float(float) => Self::scalar(*float),
            Attr::Text(text) => Self::scalar(text.clone()),
            Attr::Ints(ints) => Self::vector(ints.clone()),
            Attr::Floats(floats) => Self::vector(floats.clone()),
            Attr::Texts(texts) => Self::vector(texts.clone()),
            Attr::Tensor(stored) => stored.tensor.clone(),
            Attr::Graph(_) | Attr::Type(_) | Attr::Reference(_) => return None,
        })
    }
}

impl Node {
    pub fn has(&self, name: &str) -> bool {
        self.attrs.contains_key(name)
    }

    pub fn attr_opt<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let wrong = || err!("attribute '{name}' must be {}", T::KIND);
        self.attrs.get(name).map(|attr| T::from_attr(attr).ok_or_else(wrong)).transpose()
    }

    pub fn attr<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        self.attr_opt(name)?.ok_or_else(|| err!("{} needs the attribute '{name}'", self.op))
    }

    pub fn attr_or<'a, T: FromAttr<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        Ok(self.attr_opt(name)?.unwrap_or(default))
    }

    /// Which of these words an attribute is. The first is the default.
    pub fn word(&self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        let given = self.attr_or(name, words[0])?;
        match words.iter().find(|word| word.eq_ignore_ascii_case(given)) {
            Some(word) => Ok(word),
            None => bail!(Unimplemented, "{name} '{given}' is not supported; {words:?} are"),
        }
    }
}
