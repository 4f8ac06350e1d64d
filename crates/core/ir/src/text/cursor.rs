//! Reading the small parts of the text form: words, strings, lists, types and constants.

use std::str::FromStr;

use anabranch_tensor::{Bytes, DType, Dim, Error, Result, Shape, Tensor, dispatch, ensure, err};

use crate::Type;

/// How deep list and variable types may nest.
const MAX_TYPE_DEPTH: usize = 32;

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte)
}

/// The text that has not been read. Every method skips the space and comments before its part.
pub(super) struct Cursor<'a> {
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn sees(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').unwrap_or_default().1.trim_start();
        }
        self.rest.starts_with(symbol)
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let seen = self.sees(symbol);
        if seen {
            self.rest = &self.rest[symbol.len()..];
        }
        seen
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let found: String =
            self.rest.lines().next().unwrap_or("the end").chars().take(20).collect();
        err!("expected {what}, found '{found}'")
    }

    pub fn word(&mut self) -> Result<&'a str> {
        self.sees("");
        let (word, rest) =
            self.rest.split_at(self.rest.bytes().take_while(|&byte| is_word_byte(byte)).count());
        self.rest = rest;
        if word.is_empty() { Err(self.expected("a word")) } else { Ok(word) }
    }

    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        let word = self.word()?;
        word.parse().map_err(|_| err!("'{word}' is not a valid number here"))
    }

    pub fn bytes(&mut self) -> Result<Bytes> {
        self.expect("\"")?;
        let (mut bytes, mut rest) = (vec![], self.rest.as_bytes());
        loop {
            let (byte, len) = match rest {
                [b'"', after @ ..] => {
                    self.rest = &self.rest[self.rest.len() - after.len()..];
                    return Ok(bytes);
                }
                [b'\\', b'x', high, low, ..] => {
                    let code = str::from_utf8(&[*high, *low])
                        .ok()
                        .and_then(|hex| u8::from_str_radix(hex, 16).ok());
                    (code.ok_or_else(|| err!("a string has a bad escape"))?, 4)
                }
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte, ..] => (*byte, 2),
                [] | [b'\n', ..] => return Err(err!("a string does not end on its line")),
                [byte, ..] => (*byte, 1),
            };
            bytes.push(byte);
            rest = &rest[len..];
        }
    }

    /// A word, or any text in quotes.
    pub fn name(&mut self) -> Result<String> {
        if self.sees("\"") {
            Ok(String::from_utf8_lossy(&self.bytes()?).into())
        } else {
            Ok(self.word()?.into())
        }
    }

    /// Whether an item follows in a list that `close` ends. Takes the comma before it, or `close`.
    pub fn more(&mut self, close: &str, first: bool) -> Result<bool> {
        if self.eat(close) {
            return Ok(false);
        }
        if !first {
            self.expect(",")?;
        }
        Ok(true)
    }

    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = vec![];
        while self.more(close, items.is_empty())? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn dtype(&mut self) -> Result<DType> {
        dtype(self.word()?)
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.nested_type(0)
    }

    fn nested_type(&mut self, depth: usize) -> Result<Type> {
        ensure!(depth < MAX_TYPE_DEPTH, "types nest over {MAX_TYPE_DEPTH} deep");
        Ok(match self.word()? {
            "never" => Type::Never,
            "any" => Type::Any,
            kind @ ("list" | "variable") => {
                self.expect("<")?;
                let inner = self.nested_type(depth + 1)?;
                let len = if kind == "list" && self.eat(";") {
                    Some(self.number::<u32>()? as usize)
                } else {
                    None
                };
                self.expect(">")?;
                if kind == "list" { Type::list(inner, len) } else { Type::Variable(inner.into()) }
            }
            name if self.eat("[*]") => Type::Tensor(dtype(name)?, Shape::UNKNOWN),
            name => {
                Type::Tensor(dtype(name)?, self.list(["[", "]"], Self::dim)?.into_iter().collect())
            }
        })
    }

    fn dim(&mut self) -> Result<Dim> {
        if self.eat("?") { Ok(None) } else { self.number().map(Some) }
    }

    pub fn tensor(&mut self) -> Result<Tensor> {
        if self.sees("[") {
            return Ok(Tensor::vector(self.list(["[", "]"], Self::number::<i64>)?));
        }
        let word = self.word()?;
        let Some(dtype) = DType::from_name(word) else {
            let scalar = (word.parse::<i64>().map(Tensor::scalar).ok())
                .or_else(|| word.parse::<bool>().map(Tensor::scalar).ok())
                .or_else(|| word.parse::<f32>().map(Tensor::scalar).ok());
            return scalar.ok_or_else(|| err!("'{word}' is not a constant"));
        };
        let dims = if self.sees("[") { self.list(["[", "]"], Self::number)? } else { vec![] };
        if dtype == DType::String {
            return Tensor::new(&dims, self.list(["(", ")"], Self::bytes)?);
        }
        let words = self.list(["(", ")"], Self::word)?;
        dispatch!(dtype, [bool int half float complex], T => {
            let mut elements = vec![T::default(); words.len()];
            for (element, word) in elements.iter_mut().zip(words) {
                *element = word.parse().map_err(|_| err!("'{word}' is not a {dtype}"))?;
            }
            Tensor::new(&dims, elements)
        }, _ => unreachable!("strings are read above"))
    }
}

fn dtype(name: &str) -> Result<DType> {
    DType::from_name(name).ok_or_else(|| err!("'{name}' is not a dtype"))
}
