//! The Huffman-coded coefficients of one scan.

use std::ops::RangeInclusive;

use anabranch_tensor::{Result, ensure, err};

use super::{Block, Frame, ZIGZAG, nibbles, seek_marker};

/// Words of up to this many bits are found by one look-up.
const SHORT: u32 = 9;

/// A canonical Huffman code.
pub(super) struct Code {
    /// The length and the symbol of the short word that these bits start with, or else zeros.
    short: [[u8; 2]; 1 << SHORT],
    /// The other words in order: where each one's range of 16 bits ends, its length and its symbol.
    long: Vec<(u32, [u8; 2])>,
}

impl Code {
    /// `counts` has the number of words of each length from 1 on.
    pub fn new(counts: &[u8], symbols: &[u8]) -> Result<Self> {
        let lengths =
            counts.iter().zip(1..).flat_map(|(&n, len)| std::iter::repeat_n(len, n.into()));
        let (mut code, mut start) = (Self { short: [[0; 2]; _], long: vec![] }, 0usize);
        for (len, &symbol) in lengths.zip(symbols) {
            let end = start + (1 << (16 - len));
            ensure!(end <= 1 << 16, "a Huffman code has too many words");
            match u32::from(len) <= SHORT {
                true => code.short[start >> (16 - SHORT)..end >> (16 - SHORT)].fill([len, symbol]),
                false => code.long.push((end as u32, [len, symbol])),
            }
            start = end;
        }
        Ok(code)
    }
}

/// The bits up to the next marker, and then zeros.
#[derive(Default)]
struct Bits<'f> {
    rest: &'f [u8],
    /// From the top down.
    buffer: u64,
    /// Negative once one of those zeros has been taken.
    len: i32,
}

impl Bits<'_> {
    fn peek(&mut self) -> u32 {
        if self.len < 17 {
            self.refill();
        }
        (self.buffer >> 48) as u32
    }

    fn refill(&mut self) {
        while (0..=56).contains(&self.len) {
            let (byte, rest) = match self.rest {
                [0xff, 0xff, ..] => {
                    self.rest = &self.rest[1..];
                    continue;
                }
                [0xff, 0, rest @ ..] => (0xff, rest),
                [] | [0xff, ..] => break,
                [byte, rest @ ..] => (*byte, rest),
            };
            self.buffer |= u64::from(byte) << (56 - self.len);
            (self.rest, self.len) = (rest, self.len + 8);
        }
    }

    fn skip(&mut self, count: usize) {
        self.buffer <<= count;
        self.len -= count as i32;
    }

    fn take(&mut self, count: usize) -> i32 {
        let bits = self.peek() >> (16 - count);
        self.skip(count);
        bits as i32
    }

    /// A number of exactly this many bits, which are inverted if it is negative.
    fn signed(&mut self, count: usize) -> i32 {
        let bits = self.take(count);
        if 2 * bits < 1 << count { bits + 1 - (1 << count) } else { bits }
    }

    /// What is no word of the code counts as the symbol zero.
    fn symbol(&mut self, code: &Code) -> u8 {
        let bits = self.peek();
        let [len, symbol] = match code.short[(bits >> (16 - SHORT)) as usize] {
            [0, _] => {
                let found = code.long.get(code.long.partition_point(|word| word.0 <= bits));
                found.map_or([17, 0], |word| word.1)
            }
            short => short,
        };
        self.skip(len.into());
        symbol
    }

    /// Moves on to restart marker `number`. A marker that should come soon after it, or that is no
    /// restart, is not passed: what lay before it is taken to be lost.
    fn restart(&mut self, number: usize) {
        (self.buffer, self.len) = (0, self.len.min(0));
        while let Some(marker) = seek_marker(&mut self.rest) {
            let ahead = usize::from(marker).wrapping_sub(number) % 8;
            match (marker, ahead) {
                (..0xc0, _) | (0xd0..=0xd7, 6 | 7) => self.rest = &self.rest[2..],
                (0xd0..=0xd7, 0 | 3..=5) => return (self.rest, self.len) = (&self.rest[2..], 0),
                _ => return,
            }
        }
    }
}

/// A component's part in a scan.
pub(super) struct Member<'t> {
    pub component: usize,
    pub codes: [Option<&'t Code>; 2],
    /// The first coefficient of its last block, to which that of the next is added.
    pub previous: i32,
}

pub(super) struct Scan<'f> {
    bits: Bits<'f>,
    band: RangeInclusive<usize>,
    /// The lowest bit of the coefficients that this gives.
    shift: usize,
    /// Whether an earlier scan has given the bits above that one.
    is_refinement: bool,
    is_progressive: bool,
    /// How many blocks to come have no new coefficients.
    empty_blocks: i32,
}

impl<'f> Scan<'f> {
    pub fn new(
        rest: &'f [u8],
        band: RangeInclusive<usize>,
        shift: usize,
        is_refinement: bool,
        is_progressive: bool,
    ) -> Self {
        let bits = Bits { rest, ..Bits::default() };
        Self { bits, band, shift, is_refinement, is_progressive, empty_blocks: 0 }
    }

    /// Fills in the blocks, and gives the rest of the file. Once the bits have run out, blocks stay
    /// as they are until the next restart.
    pub fn read(
        mut self,
        frame: &mut Frame,
        members: &mut [Member],
        interval: usize,
    ) -> Result<&'f [u8]> {
        let is_alone = members.len() == 1;
        let own = frame.components[members[0].component].size.map(|size| size.div_ceil(8));
        let [rows, columns] = if is_alone { own } else { frame.units() };
        for unit in 0..rows * columns {
            if interval > 0 && unit > 0 && unit % interval == 0 {
                self.bits.restart(unit / interval - 1);
                self.empty_blocks = 0;
                members.iter_mut().for_each(|member| member.previous = 0);
            }
            if self.bits.len < 0 {
                continue;
            }
            for member in members.iter_mut() {
                let component = &mut frame.components[member.component];
                let [height, width] = if is_alone { [1, 1] } else { component.sampling };
                for row in unit / columns * height..(unit / columns + 1) * height {
                    let start = row * component.blocks_per_row + unit % columns * width;
                    for block in &mut component.blocks[start..start + width] {
                        self.block(block, member)?;
                    }
                }
            }
        }
        Ok(self.bits.rest)
    }

    fn block(&mut self, block: &mut Block, member: &mut Member) -> Result<()> {
        let codes = member.codes;
        let code = |kind: usize| codes[kind].ok_or_else(|| err!("a Huffman code is missing"));
        let (first, last) = self.band.clone().into_inner();
        if first == 0 && self.is_refinement {
            block[0] |= (self.bits.take(1) << self.shift) as i16;
        } else if first == 0 {
            let size = self.bits.symbol(code(0)?);
            ensure!(size < 16, "a difference cannot have {size} bits");
            member.previous = member.previous.wrapping_add(self.bits.signed(size.into()));
            block[0] = (member.previous << self.shift) as i16;
        }
        match last {
            0 => {}
            _ if self.is_refinement => self.refine(block, code(1)?, first.max(1), last),
            _ => self.begin(block, code(1)?, first.max(1), last),
        }
        Ok(())
    }

    /// The length of a run of empty blocks, the present one included.
    fn empty_run(&mut self, size: usize) -> i32 {
        if self.is_progressive { (1 << size) + self.bits.take(size) } else { 1 }
    }

    /// Each symbol is a run of zeros, and the size of the coefficient that follows it.
    fn begin(&mut self, block: &mut Block, code: &Code, mut at: usize, last: usize) {
        while self.empty_blocks == 0 && at <= last {
            match nibbles(self.bits.symbol(code)) {
                [15, 0] => at += 16,
                [size, 0] => self.empty_blocks = self.empty_run(size),
                [zeros, size] => {
                    block[ZIGZAG[(at + zeros).min(63)]] =
                        (self.bits.signed(size) << self.shift) as i16;
                    at += zeros + 1;
                }
            }
        }
        self.empty_blocks = (self.empty_blocks - 1).max(0);
    }

    /// The same for coefficients of one bit. The runs count only those that are still zero.
    fn refine(&mut self, block: &mut Block, code: &Code, mut at: usize, last: usize) {
        while self.empty_blocks == 0 && at <= last {
            match nibbles(self.bits.symbol(code)) {
                [15, 0] => at = self.pass(block, at, last, 15) + 1,
                [size, 0] => self.empty_blocks = self.empty_run(size),
                [zeros, _] => {
                    let sign = self.bits.signed(1);
                    at = self.pass(block, at, last, zeros) + 1;
                    block[ZIGZAG[(at - 1).min(63)]] = (sign << self.shift) as i16;
                }
            }
        }
        self.pass(block, at, last, usize::MAX);
        self.empty_blocks = (self.empty_blocks - 1).max(0);
    }

    /// Gives the position of the zero after so many others. Each coefficient on the way that is
    /// not zero gets one more bit.
    fn pass(&mut self, block: &mut Block, first: usize, last: usize, mut zeros: usize) -> usize {
        let bit = 1 << self.shift;
        for at in first..=last {
            let value = &mut block[ZIGZAG[at]];
            match (*value, zeros) {
                (0, 0) => return at,
                (0, _) => zeros -= 1,
                _ if self.bits.take(1) == 1 && *value & bit == 0 => {
                    *value = value.wrapping_add(bit * value.signum());
                }
                _ => {}
            }
        }
        last + 1
    }
}
