//! A kernel's name and attrs as text, and back.

use std::fmt::Write;

use anabranch_tensor::{DType, Result, err};

/// A name and attrs, both ways.
pub(crate) trait Spelled {
    fn name(&self) -> &'static str;

    fn write_attrs(&self, text: &mut String);

    fn read(name: &str, attrs: &Attrs) -> Result<Option<Self>>
    where
        Self: Sized;
}

/// Implements [`Spelled`] for an enum, given each variant's name and fields.
macro_rules! spelled {
    ($Enum:ty { $($Variant:ident = $name:literal $({ $($attr:ident),* })?,)* }) => {
        #[allow(unused_variables, clippy::ptr_arg)]
        impl $crate::spelling::Spelled for $Enum {
            fn name(&self) -> &'static str {
                match self { $(Self::$Variant { .. } => $name,)* }
            }

            fn write_attrs(&self, text: &mut String) {
                match self {$(
                    Self::$Variant $({ $($attr),* })? => {
                        $($($crate::spelling::write_attr(text, stringify!($attr), $attr);)*)?
                    }
                )*}
            }

            fn read(name: &str, attrs: &$crate::spelling::Attrs) -> Result<Option<Self>> {
                Ok(match name {
                    $($name => Some(Self::$Variant $({ $($attr: attrs.get(stringify!($attr))?),* })?),)*
                    _ => None,
                })
            }
        }
    };
}
pub(crate) use spelled;

pub(crate) fn write_attr(text: &mut String, name: &str, value: impl std::fmt::Display) {
    _ = write!(text, ", {name}={value}");
}

pub(crate) trait Attr: Sized {
    fn read(text: &str) -> Option<Self>;
}

impl Attr for bool {
    fn read(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Attr for usize {
    fn read(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Attr for DType {
    fn read(text: &str) -> Option<Self> {
        Self::from_name(text)
    }
}

pub(crate) struct Attrs<'a>(pub &'a str);

impl Attrs<'_> {
    pub fn find(&self, name: &str) -> Option<&str> {
        self.0.split(',').find_map(|attr| attr.trim().strip_prefix(name)?.strip_prefix('='))
    }

    pub fn get<T: Attr>(&self, name: &str) -> Result<T> {
        let value = self.find(name).and_then(T::read);
        value.ok_or_else(|| err!("the attr '{name}' is missing or malformed"))
    }
}
