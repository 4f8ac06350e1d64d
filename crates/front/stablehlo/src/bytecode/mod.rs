//! Reading a portable artifact: MLIR's bytecode, of any version, that holds VHLO operations.

mod attributes;
mod reader;
mod tables;

use std::sync::LazyLock;

use anabranch_ir::{MAX_NESTING, deeper};
use anabranch_tensor::{Result, ensure};
use attributes::Attributes;
use reader::{Reader, damaged, entry};
use rustc_hash::FxHashMap;
use tables::{Tables, since};

use crate::{Attr, Block, Id, Module, Operation, Type};

/// The file stores an operation's attributes without their names, in the order of those.
static PROPERTIES: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    include_str!("properties.txt").lines().filter_map(|line| line.split_once(' ')).collect()
});

/// The parts that an operation may have.
mod has {
    pub const ATTRS: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

impl Module {
    /// Reads a portable artifact.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let tables = &Tables::read(bytes)?;
        let attributes = Attributes { tables, decoded: FxHashMap::default() };
        let mut parser =
            Parser { tables, attributes, numbering: Numbering::default(), count: 0, depth: 0 };
        let top = parser.block(&mut { tables.operations })?;
        let bodies = top.operations.into_iter().flat_map(|module| module.regions);
        let mut module = Self::default();
        for mut function in bodies.flat_map(|body| body.operations).filter(|op| op.name == "func") {
            let body = function.regions.pop().unwrap_or_default();
            module.functions.insert(function.text("sym_name")?.into(), body);
        }
        Ok(module)
    }
}

/// The file numbers a region's values after all those of the regions around it, and starts again
/// in a region that uses none of those.
#[derive(Default)]
struct Numbering {
    ids: FxHashMap<usize, Id>,
    next: usize,
    end: usize,
}

struct Parser<'a> {
    tables: &'a Tables<'a>,
    attributes: Attributes<'a>,
    numbering: Numbering,
    count: Id,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn define(&mut self, ty: usize) -> Result<(Id, Type)> {
        self.count += 1;
        self.numbering.ids.insert(self.numbering.next, self.count);
        self.numbering.next = self.numbering.next.wrapping_add(1);
        Ok((self.count, self.tables.ty(ty)?))
    }

    fn region(&mut self, r: &mut Reader<'a>) -> Result<Block> {
        match r.number()? {
            0 => return Ok(Block::default()),
            blocks => ensure!(blocks == 1, Unimplemented, "a region has {blocks} blocks"),
        }
        ensure!(
            self.depth < MAX_NESTING,
            ResourceExhausted,
            "regions nest over {MAX_NESTING} deep"
        );
        let Numbering { next, end, .. } = self.numbering;
        (self.numbering.next, self.numbering.end) = (end, end.saturating_add(r.number()?));
        self.depth += 1;
        let block = deeper(|| self.block(r));
        self.depth -= 1;
        (self.numbering.next, self.numbering.end) = (next, end);
        block
    }

    fn block(&mut self, r: &mut Reader<'a>) -> Result<Block> {
        let ((len, has_params), version) = (r.flagged()?, self.tables.version);
        let mut block = Block::default();
        if has_params {
            block.params = r.list(|r| {
                let always = version < since::OPTIONAL_LOCATIONS;
                let (ty, has_location) = if always { (r.number()?, true) } else { r.flagged()? };
                has_location.then(|| r.number()).transpose()?;
                self.define(ty)
            })?;
            if version >= since::USE_ORDERS && r.byte()? != 0 {
                skip_use_orders(r, block.params.len())?;
            }
        }
        block.operations = (0..len).map(|_| self.operation(r)).collect::<Result<_>>()?;
        if let Some(last) = block.operations.pop_if(|last| last.name == "return") {
            block.results = last.operands;
        }
        Ok(block)
    }

    fn operation(&mut self, r: &mut Reader<'a>) -> Result<Operation> {
        let [dialect, versioned] = entry(&self.tables.names, r.number()?)?;
        let (parts, _location) = (r.byte()?, r.number()?);
        let name = match versioned.rsplit_once("_v") {
            Some((name, _)) if dialect == "vhlo" => name.into(),
            _ => format!("{dialect}.{versioned}"),
        };
        let mut op = Operation { name, ..Operation::default() };
        if parts & has::ATTRS != 0
            && let Attr::Dictionary(entries) = self.attributes.get(r.number()?)?
        {
            op.attrs = entries.to_vec();
        }
        if parts & has::PROPERTIES != 0 {
            let mut values = entry(&self.tables.properties, r.number()?)?;
            for name in PROPERTIES.get(versioned).unwrap_or(&"").split_whitespace() {
                op.attrs.push((name.into(), self.attributes.get(values.number()?)?));
            }
        }
        let mut numbers =
            |part| if parts & part != 0 { r.list(Reader::number) } else { Ok(vec![]) };
        let (types, operands) = (numbers(has::RESULTS)?, numbers(has::OPERANDS)?);
        numbers(has::SUCCESSORS)?;
        for number in operands {
            let id = self.numbering.ids.get(&number);
            op.operands.push(*id.ok_or_else(|| damaged("a value is used before it is made"))?);
        }
        op.results = types.into_iter().map(|ty| self.define(ty)).collect::<Result<_>>()?;
        if parts & has::USE_ORDERS != 0 {
            skip_use_orders(r, op.results.len())?;
        }
        if parts & has::REGIONS != 0 {
            op.regions = self.regions(r)?;
        }
        Ok(op)
    }

    fn regions(&mut self, r: &mut Reader<'a>) -> Result<Vec<Block>> {
        let (count, is_isolated) = r.flagged()?;
        let outer = is_isolated.then(|| std::mem::take(&mut self.numbering));
        let is_section = is_isolated && self.tables.version >= since::NESTED_SECTIONS;
        let r = if is_section { &mut r.section()?.1 } else { r };
        let regions = (0..count).map(|_| self.region(r)).collect();
        if let Some(outer) = outer {
            self.numbering = outer;
        }
        regions
    }
}

/// The order in which each of `values` values is used, which has no bearing on the meaning.
fn skip_use_orders(r: &mut Reader, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { r.number()? } else { 1 } {
        (values > 1).then(|| r.number()).transpose()?;
        (0..r.flagged()?.0).try_for_each(|_| r.number().map(drop))?;
    }
    Ok(())
}
