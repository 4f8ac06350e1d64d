//! Matching and replacing by regular expressions.

use anabranch_tensor::{Bytes, Result, err};
use regex::bytes::{Captures, Regex};

use super::strings::each;
use crate::formula::{Site, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("StaticRegexFullMatch", |s| full_match(s, s.attr("pattern")?)),
    single("RegexFullMatch", |s| full_match(s, &known_text(s, 1)?)),
    single("StaticRegexReplace", |s| {
        replace(s, s.attr("pattern")?, s.attr::<&[u8]>("rewrite")?.into())
    }),
    single("RegexReplace", |s| replace(s, &known_text(s, 1)?, known_text(s, 2)?)),
];

/// An input that is one string, and that shapes the kernel.
fn known_text(s: Site, input: usize) -> Result<Bytes> {
    s.promise(s.input(0).known_shape());
    s.input(input).known_tensor()?.item()
}

/// Compiles a pattern written for RE2, where `\d`, `\s`, `\w` and `\b` know only ASCII, and where
/// `[`, `&` and `~` mean themselves inside a class.
fn compile(pattern: &[u8]) -> Result<Regex> {
    let text = str::from_utf8(pattern).map_err(|_| err!("a pattern must be UTF-8"))?;
    let (mut ours, mut class_start, mut rest) = (String::new(), None, text);
    while let Some(c) = rest.chars().next() {
        let mut token = &rest[..c.len_utf8()];
        if c == '\\' {
            token = &rest[..1 + rest[1..].chars().next().map_or(0, char::len_utf8)];
        } else if class_start.is_some()
            && rest.starts_with("[:")
            && let Some(end) = rest.find(":]")
        {
            token = &rest[..end + 2];
        }
        rest = &rest[token.len()..];
        match (token, class_start) {
            (r"\d", _) => ours += "[0-9]",
            (r"\D", _) => ours += "[^0-9]",
            (r"\s", _) => ours += r"[\t\n\f\r ]",
            (r"\S", _) => ours += r"[^\t\n\f\r ]",
            (r"\w", _) => ours += "[0-9A-Za-z_]",
            (r"\W", _) => ours += "[^0-9A-Za-z_]",
            (r"\b" | r"\B", None) => ours += &format!("(?-u:{token})"),
            (r"\<" | r"\>", _) => ours += &token[1..],
            ("[" | "&" | "~", Some(_)) => ours += &format!(r"\{token}"),
            ("[", None) => {
                class_start = Some(ours.len());
                ours += token;
            }
            ("]", Some(start)) if !matches!(&ours[start..], "[" | "[^") => {
                class_start = None;
                ours += token;
            }
            _ => ours += token,
        }
    }
    Regex::new(&ours).map_err(|error| err!("the pattern '{text}' is not valid: {error}"))
}

fn full_match<'a>(s: Site<'a>, pattern: &[u8]) -> Result<Term<'a>> {
    let regex = compile(&[br"\A(?:", pattern, br")\z"].concat())?;
    Ok(each(s, move |text| Ok(regex.is_match(text))))
}

/// In `rewrite`, a backslash and a digit stand for a group.
fn replace<'a>(s: Site<'a>, pattern: &[u8], rewrite: Bytes) -> Result<Term<'a>> {
    let (regex, limit) = (compile(pattern)?, usize::from(!s.attr::<bool>("replace_global")?));
    let expand = move |groups: &Captures| {
        let (mut expanded, mut bytes) = (Bytes::new(), rewrite.iter().copied());
        while let Some(byte) = bytes.next() {
            match (byte == b'\\').then(|| bytes.next()).flatten() {
                Some(digit @ b'0'..=b'9') => expanded.extend(
                    groups.get(usize::from(digit - b'0')).map_or(&[][..], |group| group.as_bytes()),
                ),
                escaped => expanded.push(escaped.unwrap_or(byte)),
            }
        }
        expanded
    };
    Ok(each(s, move |text| Ok(regex.replacen(text, limit, &expand).into_owned())))
}
