//! Unicode's normal forms. Malformed bytes pass through.

use anabranch_tensor::{Bytes, Result, bail};
use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

use crate::families::strings::each;
use crate::formula::{NodeSite, Term};

fn normalized(s: NodeSite, form: fn(&str) -> String) -> Term {
    each(s, move |text| {
        let mut out = Bytes::new();
        for chunk in text.utf8_chunks() {
            out.extend(form(chunk.valid()).bytes().chain(chunk.invalid().iter().copied()));
        }
        Ok(out)
    })
}

pub(super) fn to_form(s: NodeSite) -> Result<Term> {
    let form: fn(&str) -> String = match &*s.attr::<&str>("normalization_form")?.to_uppercase() {
        "NFC" => |text| text.nfc().collect(),
        "NFD" => |text| text.nfd().collect(),
        "NFKC" => |text| text.nfkc().collect(),
        "NFKD" => |text| text.nfkd().collect(),
        other => bail!("there is no normal form '{other}'"),
    };
    Ok(normalized(s, form))
}

/// The form NFKC_Casefold.
pub(super) fn case_fold(s: NodeSite) -> Result<Term> {
    Ok(normalized(s, |text| {
        if text.is_ascii() {
            return text.to_ascii_lowercase();
        }
        let folded = |c: char| c.nfkd().default_case_fold().nfkd().default_case_fold();
        text.chars().flat_map(folded).filter(|&c| !is_ignorable(c)).nfc().collect()
    }))
}

/// Unicode's property Default_Ignorable_Code_Point.
fn is_ignorable(c: char) -> bool {
    matches!(c as u32,
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
        | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff
        | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}
