//! Matching and replacing by regular expressions.

use anabranch_tensor::{Bytes, Error, Result, err};
use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::re2;
use super::strings::each;
use crate::formula::{NodeSite, Term, single};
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
fn known_text(s: NodeSite, input: usize) -> Result<Bytes> {
    s.promise(s.input(0).known_shape());
    s.input(input).known_tensor()?.item()
}

/// What to put around a pattern that must match all of a string.
pub(super) const WHOLE: [&str; 2] = [r"\A(?:", r")\z"];

/// Compiles a pattern written for RE2, with `around` on either side.
pub(super) fn compile(pattern: &[u8], around: [&str; 2]) -> Result<Regex> {
    /// Enough for whatever fits in RE2's own budget.
    const MAX_BYTES: usize = 64 << 20;
    let text = str::from_utf8(pattern).map_err(|_| err!("a pattern must be UTF-8"))?;
    let invalid = |cause: Error| cause.about(format_args!("the pattern '{text}' is not valid"));
    let ours = around.join(&re2::translate(text).map_err(invalid)?);
    RegexBuilder::new(&ours).size_limit(MAX_BYTES).build().map_err(|error| {
        // The lines before the last show the rewritten pattern.
        invalid(err!("{}", error.to_string().lines().last().unwrap_or_default()))
    })
}

fn full_match<'a>(s: NodeSite<'a>, pattern: &[u8]) -> Result<Term<'a>> {
    let regex = compile(pattern, WHOLE)?;
    Ok(each(s, move |text| Ok(regex.is_match(text))))
}

/// Appends `rewrite`, in which a backslash and a digit stand for a group. Stops at any other
/// escape but that of a backslash, and then gives false.
fn expand(rewrite: &[u8], text: &[u8], groups: &CaptureLocations, out: &mut Bytes) -> bool {
    let mut bytes = rewrite.iter();
    while let Some(&byte) = bytes.next() {
        match (byte == b'\\').then(|| bytes.next()) {
            None | Some(Some(b'\\')) => out.push(byte),
            Some(Some(digit @ b'0'..=b'9')) => {
                let (start, end) = groups.get(usize::from(digit - b'0')).unwrap_or_default();
                out.extend(&text[start..end]);
            }
            Some(_) => return false,
        }
    }
    true
}

/// The length of the first character, or 1 if it is malformed.
fn first_char_len(text: &[u8]) -> usize {
    let start = text[..text.len().min(4)].utf8_chunks().next();
    start.and_then(|chunk| chunk.valid().chars().next()).map_or(1, char::len_utf8)
}

fn replace_first(regex: &Regex, rewrite: &[u8], text: &[u8]) -> Option<Bytes> {
    let mut groups = regex.capture_locations();
    let found = regex.captures_read(&mut groups, text)?;
    let mut out = text[..found.start()].to_vec();
    expand(rewrite, text, &groups, &mut out).then(|| [&out, &text[found.end()..]].concat())
}

/// An empty match right after another match is passed over, by a whole character.
fn replace_all(regex: &Regex, rewrite: &[u8], text: &[u8]) -> Bytes {
    let (mut groups, mut out) = (regex.capture_locations(), vec![]);
    let (mut from, mut last_end) = (0, None);
    let needs_groups = rewrite.contains(&b'\\');
    while from <= text.len() {
        let found = match needs_groups {
            true => regex.captures_read_at(&mut groups, text, from),
            false => regex.find_at(text, from),
        };
        let Some(found) = found else { break };
        if found.is_empty() && last_end == Some(found.start()) {
            from += first_char_len(&text[from..]);
            continue;
        }
        out.extend(&text[last_end.unwrap_or(0)..found.start()]);
        expand(rewrite, text, &groups, &mut out);
        (from, last_end) = (found.end(), Some(found.end()));
    }
    out.extend(&text[last_end.unwrap_or(0)..]);
    out
}

/// As in RE2, a rewrite that names a group that the pattern lacks changes nothing.
fn replace<'a>(s: NodeSite<'a>, pattern: &[u8], rewrite: Bytes) -> Result<Term<'a>> {
    let (regex, is_global) = (compile(pattern, ["", ""])?, s.attr::<bool>("replace_global")?);
    let (mut bytes, mut is_usable) = (rewrite.iter(), true);
    while bytes.any(|&byte| byte == b'\\') {
        let group = bytes.next().and_then(|&digit| char::from(digit).to_digit(10));
        is_usable &= group.is_none_or(|group| (group as usize) < regex.captures_len());
    }
    Ok(each(s, move |text| {
        Ok(match (is_usable, is_global) {
            (false, _) => text.into(),
            (_, true) => replace_all(&regex, &rewrite, text),
            (_, false) => replace_first(&regex, &rewrite, text).unwrap_or_else(|| text.into()),
        })
    }))
}
