//! The sections that operations refer to by index: strings, names, attributes and types.

use anabranch_tensor::{Result, ensure};

use super::reader::{Reader, damaged, entry};

/// The versions of the bytecode in which its layout changed.
pub(super) mod since {
    pub const DIALECT_VERSIONS: usize = 1;
    pub const NESTED_SECTIONS: usize = 2;
    pub const USE_ORDERS: usize = 3;
    pub const OPTIONAL_LOCATIONS: usize = 4;
    pub const PROPERTIES: usize = 5;
    pub const LATEST: usize = 6;
}

/// An attribute or a type, not yet decoded. One that is stored as text has no dialect.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub dialect: &'a str,
    pub content: Reader<'a>,
}

#[derive(Default)]
pub(super) struct Tables<'a> {
    pub version: usize,
    pub strings: Vec<&'a [u8]>,
    /// The dialect and the name of each kind of operation.
    pub names: Vec<[&'a str; 2]>,
    pub attrs: Vec<Encoded<'a>>,
    pub types: Vec<Encoded<'a>>,
    pub properties: Vec<Reader<'a>>,
    pub operations: Reader<'a>,
}

impl<'a> Tables<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self> {
        let mut file = Reader::new(file);
        let is_bytecode = file.take(4).is_ok_and(|magic| magic.rest() == b"ML\xefR");
        ensure!(is_bytecode, "the module is not a serialized StableHLO artifact");
        let version = file.number()?;
        let is_known = version <= since::LATEST;
        ensure!(is_known, Unimplemented, "version {version} of MLIR's bytecode is not supported");
        // The producer's name.
        while file.byte()? != 0 {}
        let mut sections = [Reader::default(); 9];
        while !file.rest().is_empty() {
            let (number, content) = file.section()?;
            *sections.get_mut(number).ok_or_else(|| damaged("a section is unknown"))? = content;
        }
        let [strings, dialects, encoded, sizes, operations, .., mut properties] = sections;
        let mut tables = Self { version, operations, ..Self::default() };
        tables.read_strings(strings)?;
        let dialects = tables.read_names(dialects)?;
        tables.read_encoded(&dialects, sizes, encoded)?;
        if !properties.rest().is_empty() {
            tables.properties = properties.list(Reader::blob)?;
        }
        Ok(tables)
    }

    /// The lengths come last to first, and count a closing zero.
    fn read_strings(&mut self, mut section: Reader<'a>) -> Result<()> {
        for len in section.list(Reader::number)?.into_iter().rev() {
            self.strings.push(&section.take(len)?.rest()[..len.saturating_sub(1)]);
        }
        Ok(())
    }

    fn name(&self, index: usize) -> Result<&'a str> {
        str::from_utf8(entry(&self.strings, index)?).map_err(|_| damaged("a name is not text"))
    }

    /// Gives the dialects.
    fn read_names(&mut self, mut section: Reader<'a>) -> Result<Vec<&'a str>> {
        let version = self.version;
        let flagged_since = |r: &mut Reader, first: usize| {
            if version < first { Ok((r.number()?, false)) } else { r.flagged() }
        };
        let dialects = section.list(|r| {
            let (name, has_version) = flagged_since(r, since::DIALECT_VERSIONS)?;
            has_version.then(|| r.section()).transpose()?;
            self.name(name)
        })?;
        if version >= since::OPTIONAL_LOCATIONS {
            section.number()?;
        }
        while !section.rest().is_empty() {
            let dialect = entry(&dialects, section.number()?)?;
            let names = section.list(|r| self.name(flagged_since(r, since::PROPERTIES)?.0))?;
            self.names.extend(names.into_iter().map(|name| [dialect, name]));
        }
        Ok(dialects)
    }

    fn read_encoded(
        &mut self,
        dialects: &[&'a str],
        mut sizes: Reader<'a>,
        mut contents: Reader<'a>,
    ) -> Result<()> {
        let (attr_count, _type_count) = (sizes.number()?, sizes.number()?);
        while !sizes.rest().is_empty() {
            let dialect = entry(dialects, sizes.number()?)?;
            for (len, is_binary) in sizes.list(Reader::flagged)? {
                let table =
                    if self.attrs.len() < attr_count { &mut self.attrs } else { &mut self.types };
                let dialect = if is_binary { dialect } else { "" };
                table.push(Encoded { dialect, content: contents.take(len)? });
            }
        }
        Ok(())
    }
}
