//! Attr values, the sorted map that holds them, and typed access.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anabranch_tensor::{DType, Result, Shape, Tensor, bail, err};

use crate::{DataType, TensorAttr};

/// An `AttrValue`.
#[derive(Clone, Debug)]
pub enum Attr {
    /// No field of the message is set.
    Unset,
    String(Vec<u8>),
    Int(i64),
    Float(f32),
    Bool(bool),
    Type(DataType),
    Shape(Shape),
    Tensor(Arc<TensorAttr>),
    Func(FuncRef),
    /// In a function's body, the value of the function's attr of this name.
    Placeholder(String),
    List(Vec<Attr>),
}

/// A function's name, with values for its own attrs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FuncRef {
    pub name: String,
    pub attrs: Attrs,
}

impl FuncRef {
    /// A reference to a function that has no attrs.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), attrs: Attrs::default() }
    }
}

impl Attr {
    /// A list of these values.
    pub fn list<T: Into<Attr>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// A list's items, or else the value itself.
    pub fn items(&self) -> &[Attr] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Unset => "no value",
            Self::String(_) => "a string",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Bool(_) => "a boolean",
            Self::Type(_) => "a type",
            Self::Shape(_) => "a shape",
            Self::Tensor(_) => "a tensor",
            Self::Func(_) => "a function",
            Self::Placeholder(_) => "a placeholder",
            Self::List(_) => "a list",
        }
    }
}

/// Floats compare by their bits, so that attrs can be keys.
impl PartialEq for Attr {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unset, Self::Unset) => true,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Shape(a), Self::Shape(b)) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a == b,
            (Self::Func(a), Self::Func(b)) => a == b,
            (Self::Placeholder(a), Self::Placeholder(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Attr {}

impl Hash for Attr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Unset => {}
            Self::String(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Bool(value) => value.hash(state),
            Self::Type(value) => value.hash(state),
            Self::Shape(value) => value.hash(state),
            Self::Tensor(value) => match &**value {
                TensorAttr::Dense(given) | TensorAttr::Repeated { head: given, .. } => {
                    given.bytes().ok().hash(state);
                }
                TensorAttr::Opaque { encoded, .. } => encoded.hash(state),
            },
            Self::Func(value) => value.hash(state),
            Self::Placeholder(value) => value.hash(state),
            Self::List(value) => value.hash(state),
        }
    }
}

macro_rules! into_attr {
    ($($rust:ty => |$value:ident| $attr:expr;)*) => {
        $(impl From<$rust> for Attr {
            fn from($value: $rust) -> Self { $attr }
        })*
    };
}

into_attr! {
    &str => |text| Self::String(text.into());
    String => |text| Self::String(text.into());
    i64 => |value| Self::Int(value);
    i32 => |value| Self::Int(value.into());
    usize => |value| Self::Int(value as i64);
    f32 => |value| Self::Float(value);
    bool => |value| Self::Bool(value);
    DataType => |value| Self::Type(value);
    DType => |value| Self::Type(value.into());
    Shape => |value| Self::Shape(value);
    Tensor => |value| TensorAttr::Dense(value).into();
    TensorAttr => |value| Self::Tensor(Arc::new(value));
    FuncRef => |value| Self::Func(value);
}

/// A Rust type that an attr can be read as.
pub trait FromAttr<'a>: Sized {
    /// The value, or an error that says what the attr holds instead.
    fn from_attr(attr: &'a Attr) -> Result<Self>;
}

macro_rules! from_attr {
    ($($rust:ty, $wanted:literal, $pattern:pat => $value:expr;)*) => {
        $(impl<'a> FromAttr<'a> for $rust {
            fn from_attr(attr: &'a Attr) -> Result<Self> {
                match attr {
                    $pattern => $value,
                    _ => bail!("expected {}, got {}", $wanted, attr.kind()),
                }
            }
        })*
    };
}

from_attr! {
    &'a [u8], "a string", Attr::String(bytes) => Ok(bytes);
    &'a str, "a string", Attr::String(bytes) => str::from_utf8(bytes).map_err(|e| err!("{e}"));
    i64, "an integer", Attr::Int(n) => Ok(*n);
    usize, "an integer", Attr::Int(n) => (*n).try_into().map_err(|_| err!("{n} is negative"));
    f32, "a float", Attr::Float(value) => Ok(*value);
    bool, "a boolean", Attr::Bool(value) => Ok(*value);
    DataType, "a type", Attr::Type(value) => Ok(*value);
    DType, "a type", Attr::Type(value) => value.to_dtype();
    Shape, "a shape", Attr::Shape(value) => Ok(value.clone());
    &'a TensorAttr, "a tensor", Attr::Tensor(value) => Ok(value);
    Tensor, "a tensor", Attr::Tensor(value) => value.to_tensor();
    &'a FuncRef, "a function", Attr::Func(value) => Ok(value);
}

impl<'a> FromAttr<'a> for &'a [Attr] {
    fn from_attr(attr: &'a Attr) -> Result<Self> {
        match attr {
            Attr::List(items) => Ok(items),
            // Old writers left an empty list unset.
            Attr::Unset => Ok(&[]),
            _ => bail!("expected a list, got {}", attr.kind()),
        }
    }
}

impl<'a, T: FromAttr<'a>> FromAttr<'a> for Vec<T> {
    fn from_attr(attr: &'a Attr) -> Result<Self> {
        <&[Attr]>::from_attr(attr)?.iter().map(T::from_attr).collect()
    }
}

/// Attrs by name, in order of name. Clones share their storage until one is changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs(Arc<Vec<(String, Attr)>>);

impl Attrs {
    /// The value given under this name. [`Node::attr`](crate::Node::attr) also knows defaults.
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.position(name).ok().map(|index| &self.0[index].1)
    }

    /// Adds or replaces a value.
    pub fn set(&mut self, name: &str, value: impl Into<Attr>) {
        match self.position(name) {
            Ok(index) => Arc::make_mut(&mut self.0)[index].1 = value.into(),
            Err(index) => Arc::make_mut(&mut self.0).insert(index, (name.into(), value.into())),
        }
    }

    /// Takes a value out.
    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        self.position(name).ok().map(|index| Arc::make_mut(&mut self.0).remove(index).1)
    }

    /// The names and values, in order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Attr)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Whether there are no attrs.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every function that a value names directly, alone or in a list.
    pub fn functions(&self) -> impl Iterator<Item = &FuncRef> {
        let values = self.0.iter().flat_map(|(_, value)| value.items());
        values.filter_map(
            |value| if let Attr::Func(function) = value { Some(function) } else { None },
        )
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(key, _)| key.as_str().cmp(name))
    }
}

/// Of two values with one name the later stays, as in a protobuf map.
impl<S: Into<String>> FromIterator<(S, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (S, Attr)>>(pairs: I) -> Self {
        let mut pairs: Vec<(String, Attr)> =
            pairs.into_iter().map(|(k, v)| (k.into(), v)).collect();
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        Self(Arc::new(pairs))
    }
}
