//! RE2's syntax, rewritten in that of the `regex` crate.
//!
//! The two look alike, but disagree on braces, escapes, classes and what counts as a letter. So a
//! pattern is parsed in full, and each atom is written in a form that has one meaning:
//! `(?i){\d` becomes `(?i:\x{7b})(?i:[[:digit:]])`.

use anabranch_tensor::{Result, bail, ensure, err};

/// The most copies that repetitions, one inside another, may ask for.
const MAX_REPEAT: u32 = 1000;
const NOTHING: &str = r"[^\x00-\x{10ffff}]";
const POSIX_CLASSES: &str =
    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
const CATEGORIES: &str = "Any Cc Cf Co L Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po \
                          Ps S Sc Sk Sm So Z Zl Zp Zs";

#[derive(Clone, Copy, Default)]
struct Flags {
    fold_case: bool,
    multiline: bool,
    dot_matches_newline: bool,
    ungreedy: bool,
}

/// Something that can be repeated.
#[derive(Clone, Copy)]
struct Atom {
    /// Where it starts in the output.
    start: usize,
    /// How many copies of its most repeated part it stands for.
    copies: u32,
}

/// A group that is still open.
struct Group {
    atom: Atom,
    outer_flags: Flags,
}

#[derive(Default)]
struct Parser<'p> {
    rest: &'p str,
    out: String,
    flags: Flags,
    groups: Vec<Group>,
    last: Option<Atom>,
}

pub(super) fn translate(pattern: &str) -> Result<String> {
    let (mut parser, mut was_repeat) = (Parser { rest: pattern, ..Parser::default() }, false);
    while !parser.rest.is_empty() {
        let bounds = parser.bounds();
        match bounds {
            Some(_) if was_repeat => bail!("a repetition is repeated"),
            Some((min, max)) => parser.repeat(min, max)?,
            None => parser.item()?,
        }
        was_repeat = bounds.is_some();
    }
    ensure!(parser.groups.is_empty(), "a ) is missing");
    Ok(parser.out)
}

fn escaped(code: u32) -> String {
    char::from_u32(code).map_or(NOTHING.into(), |_| format!(r"\x{{{code:x}}}"))
}

fn class(members: &str, negated: bool) -> String {
    format!("[{}{members}]", if negated { "^" } else { "" })
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

impl<'p> Parser<'p> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self) -> Result<char> {
        let mut chars = self.rest.chars();
        let first = chars.next().ok_or_else(|| err!("it ends too soon"))?;
        self.rest = chars.as_str();
        Ok(first)
    }

    fn until(&mut self, end: char) -> Result<&'p str> {
        let (inside, rest) = self.rest.split_once(end).ok_or_else(|| err!("a {end} is missing"))?;
        self.rest = rest;
        Ok(inside)
    }

    /// Reads a repetition, if one is next. A brace that starts none stands for itself.
    fn bounds(&mut self) -> Option<(u32, Option<u32>)> {
        let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        if let Some((_, bounds)) = signs.into_iter().find(|(sign, _)| self.eat(sign)) {
            return Some(bounds);
        }
        let number = |text: &str| {
            let is_plain = text == "0" || text.starts_with(|c| matches!(c, '1'..='9'));
            text.parse().ok().filter(|_| is_plain && text.len() < 10)
        };
        let (inside, rest) = self.rest.strip_prefix('{')?.split_once('}')?;
        let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
        let bounds = (number(min)?, if max.is_empty() { None } else { Some(number(max)?) });
        self.rest = rest;
        Some(bounds)
    }

    fn repeat(&mut self, min: u32, max: Option<u32>) -> Result<()> {
        let Some(Atom { start, copies }) = self.last else { bail!("there is nothing to repeat") };
        let copies = copies.saturating_mul(max.unwrap_or(min).max(1));
        ensure!(max.is_none_or(|max| min <= max), "a repetition's bounds are not in order");
        ensure!(copies <= MAX_REPEAT, "something is repeated over {MAX_REPEAT} times");
        let lazy = if self.eat("?") == self.flags.ungreedy { "" } else { "?" };
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        self.out.insert_str(start, "(?:");
        self.out += &format!("{{{min},{max}}}{lazy})");
        self.finish(Atom { start, copies });
        Ok(())
    }

    fn finish(&mut self, atom: Atom) {
        if let Some(group) = self.groups.last_mut() {
            group.atom.copies = group.atom.copies.max(atom.copies);
        }
        self.last = Some(atom);
    }

    fn atom(&mut self, text: &str) {
        self.finish(Atom { start: self.out.len(), copies: 1 });
        self.out += text;
    }

    /// An atom that ignores case if the flags say so.
    fn letters(&mut self, text: &str) {
        if self.flags.fold_case { self.atom(&format!("(?i:{text})")) } else { self.atom(text) }
    }

    fn item(&mut self) -> Result<()> {
        if let Some(class) = self.named_class()? {
            self.letters(&class);
            return Ok(());
        }
        match self.take()? {
            '(' => self.open()?,
            ')' => {
                let group = self.groups.pop().ok_or_else(|| err!("a ) closes nothing"))?;
                self.out.push(')');
                self.flags = group.outer_flags;
                self.finish(group.atom);
            }
            '|' => {
                self.out.push('|');
                self.last = None;
            }
            '^' => self.atom(if self.flags.multiline { "(?m:^)" } else { r"\A" }),
            '$' => self.atom(if self.flags.multiline { "(?m:$)" } else { r"\z" }),
            '.' => self.atom(if self.flags.dot_matches_newline { "(?s:.)" } else { "." }),
            '[' => self.bracketed().map(|class| self.letters(&class))?,
            '\\' if self.eat("A") => self.atom(r"\A"),
            '\\' if self.eat("z") => self.atom(r"\z"),
            '\\' if self.eat("b") => self.atom(r"(?-u:\b)"),
            '\\' if self.eat("B") => self.atom(r"(?-u:\B)"),
            '\\' if self.eat("C") => self.atom("(?s-u:.)"),
            '\\' if self.eat("Q") => {
                let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                quoted.chars().for_each(|c| self.letters(&escaped(c.into())));
                self.rest = rest;
            }
            '\\' => self.escape().map(|code| self.letters(&escaped(code)))?,
            other => self.letters(&escaped(other.into())),
        }
        Ok(())
    }

    /// What follows a `(`: a group, or flags for the rest of the one around it.
    fn open(&mut self) -> Result<()> {
        let outer_flags = self.flags;
        let opening = if self.eat("?P<") || self.eat("?<") {
            let name = self.until('>')?;
            let is_name = !name.is_empty() && name.chars().all(|c| c == '_' || c.is_alphanumeric());
            ensure!(is_name, "'{name}' is not a name for a group");
            "("
        } else if !self.eat("?") {
            "("
        } else if self.set_flags()? == ':' {
            "(?:"
        } else {
            return Ok(());
        };
        self.groups.push(Group { atom: Atom { start: self.out.len(), copies: 1 }, outer_flags });
        self.out += opening;
        self.last = None;
        Ok(())
    }

    /// Gives the `:` or `)` that ends the flags.
    fn set_flags(&mut self) -> Result<char> {
        let mut on = true;
        loop {
            match self.take()? {
                'i' => self.flags.fold_case = on,
                'm' => self.flags.multiline = on,
                's' => self.flags.dot_matches_newline = on,
                'U' => self.flags.ungreedy = on,
                '-' if on && !self.rest.starts_with([':', ')']) => on = false,
                end @ (':' | ')') => return Ok(end),
                other => bail!("'{other}' is not a flag"),
            }
        }
    }

    /// The code point that follows a backslash.
    fn escape(&mut self) -> Result<u32> {
        let is_octal = |c| matches!(c, '0'..='7');
        let (digits, first) = (self.rest, self.take()?);
        Ok(match first {
            // One other digit alone would be a back-reference.
            '0'..='7' if first == '0' || self.rest.starts_with(is_octal) => {
                let len = digits.chars().take(3).take_while(|&c| is_octal(c)).count();
                self.rest = &digits[len..];
                digits[..len].bytes().fold(0, |code, digit| 8 * code + u32::from(digit - b'0'))
            }
            'x' => {
                let digits = match self.eat("{") {
                    true => self.until('}')?.to_owned(),
                    false => String::from_iter([self.take()?, self.take()?]),
                };
                let code = u32::from_str_radix(&digits, 16).ok();
                code.filter(|&code| code <= char::MAX.into() && !digits.starts_with('+'))
                    .ok_or_else(|| err!("'{digits}' is not a code point"))?
            }
            'a' => 7,
            't' => 9,
            'n' => 10,
            'v' => 11,
            'f' => 12,
            'r' => 13,
            _ if first.is_ascii() && !first.is_ascii_alphanumeric() => first.into(),
            _ => bail!(r"\{first} is not an escape"),
        })
    }

    /// Reads `\d`, `\p{Greek}` or the like, if one is next.
    fn named_class(&mut self) -> Result<Option<String>> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Ok(None) };
        let members = match letter.to_ascii_lowercase() {
            b'd' => Some("[:digit:]"),
            b's' => Some(r"\t\n\f\r "),
            b'w' => Some("[:word:]"),
            b'p' => None,
            _ => return Ok(None),
        };
        self.rest = &self.rest[2..];
        if let Some(members) = members {
            return Ok(Some(class(members, letter.is_ascii_uppercase())));
        }
        let name = if self.eat("{") { self.until('}')?.to_owned() } else { self.take()?.into() };
        let members = match name.strip_prefix('^').unwrap_or(&name) {
            "C" => r"\p{Cc}\p{Cf}\p{Co}".into(),
            "Cs" => NOTHING.into(),
            name if is_among(name, CATEGORIES) => format!(r"\p{{{name}}}"),
            name if name.starts_with(char::is_uppercase) => format!(r"\p{{sc={name}}}"),
            name => bail!("there is no class '{name}'"),
        };
        Ok(Some(class(&members, letter.is_ascii_uppercase() != name.starts_with('^'))))
    }

    fn posix_class(&mut self) -> Result<Option<String>> {
        let found = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]"));
        let Some((name, rest)) = found else { return Ok(None) };
        let plain = name.strip_prefix('^').unwrap_or(name);
        ensure!(is_among(plain, POSIX_CLASSES), "there is no class '{name}'");
        self.rest = rest;
        Ok(Some(class(&format!("[:{plain}:]"), plain != name)))
    }

    /// What follows a `[`.
    fn bracketed(&mut self) -> Result<String> {
        let (negated, mut members) = (self.eat("^"), String::new());
        while members.is_empty() || !self.eat("]") {
            members += &match self.posix_class()? {
                Some(class) => class,
                None => self.named_class()?.map_or_else(|| self.range(), Ok)?,
            };
        }
        Ok(class(&members, negated))
    }

    fn range(&mut self) -> Result<String> {
        let low = self.member()?;
        let high = if !self.rest.starts_with("-]") && self.eat("-") { self.member()? } else { low };
        ensure!(low <= high, "a range is not in order");
        // The surrogates are no characters.
        let [low, high] = [(low, 0xe000), (high, 0xd7ff)]
            .map(|(code, nearest)| char::from_u32(code).map_or(nearest, u32::from));
        Ok(if low <= high { format!("{}-{}", escaped(low), escaped(high)) } else { NOTHING.into() })
    }

    fn member(&mut self) -> Result<u32> {
        if self.eat(r"\") { self.escape() } else { self.take().map(u32::from) }
    }
}
