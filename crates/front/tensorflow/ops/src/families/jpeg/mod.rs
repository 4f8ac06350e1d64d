//! A JPEG decoder whose samples are TensorFlow's, bit for bit.
//!
//! The standard leaves rounding, upsampling and damaged files to the decoder. TensorFlow's choices
//! are libjpeg-turbo's, with its fast transform by default; other decoders are a few levels off.

mod entropy;
mod pixels;
mod transform;

use anabranch_tensor::{Error, Result, bail, ensure, err, memory};

use self::entropy::{Code, Member, Scan};

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub as_grey: bool,
    pub accurate: bool,
    /// Whether colours that are stored at a lower resolution are interpolated.
    pub smooth: bool,
    /// Whether what is missing from the end of a file is left grey, instead of being an error.
    pub recover: bool,
}

/// The coefficients of 8 by 8 samples, in row-major order.
type Block = [i16; 64];

/// Where in a block each coefficient of a file goes: up and down the antidiagonals in turn.
const ZIGZAG: [usize; 64] = {
    let (mut order, mut next, mut step) = ([0; 64], 0, 0);
    while next < 64 {
        let (diagonal, along) = (step / 8, step % 8);
        if along <= diagonal && diagonal - along < 8 {
            let other = diagonal - along;
            order[next] = if diagonal % 2 == 1 { 8 * along + other } else { 8 * other + along };
            next += 1;
        }
        step += 1;
    }
    order
};

/// One colour. Pairs are the height and then the width.
struct Component {
    id: u8,
    /// Its blocks in each unit that is coded together.
    sampling: [usize; 2],
    size: [usize; 2],
    table: usize,
    /// That table as it was at the first scan.
    steps: Option<Block>,
    blocks: Vec<Block>,
    blocks_per_row: usize,
    /// A bit for each coefficient, in the file's order, of which a scan has begun the last bit.
    finished: u64,
}

#[derive(Default)]
struct Frame {
    size: [usize; 2],
    /// The greatest sampling of any component.
    sampling: [usize; 2],
    is_progressive: bool,
    components: Vec<Component>,
    is_jfif: bool,
    adobe_transform: Option<u8>,
}

/// What a scan uses, and any segment may change.
#[derive(Default)]
struct Tables {
    steps: [Option<Block>; 4],
    /// For the first coefficient of a block, and for the others.
    codes: [[Option<Code>; 4]; 2],
    restart_interval: usize,
}

fn cut_short() -> Error {
    err!("it is cut short")
}

fn take<'f>(rest: &mut &'f [u8], len: usize) -> Result<&'f [u8]> {
    rest.split_off(..len).ok_or_else(cut_short)
}

fn take_u16(rest: &mut &[u8]) -> Result<usize> {
    take(rest, 2).map(|bytes| usize::from(bytes[0]) << 8 | usize::from(bytes[1]))
}

fn nibbles(byte: u8) -> [usize; 2] {
    [byte >> 4, byte & 15].map(usize::from)
}

/// Skips any stray bytes up to the next marker, which it gives but does not take.
fn seek_marker(rest: &mut &[u8]) -> Option<u8> {
    let found = rest.windows(2).position(|pair| pair[0] == 0xff && !matches!(pair[1], 0 | 0xff));
    *rest = &rest[found.unwrap_or(rest.len())..];
    rest.get(1).copied()
}

/// The height, width and channels, and the samples.
pub(super) fn decode(file: &[u8], options: Options) -> Result<([usize; 3], Vec<u8>)> {
    let decode = || pixels::render(&read(file, options.recover)?, options);
    decode().map_err(|error| error.about("the JPEG file cannot be decoded"))
}

fn read(mut rest: &[u8], recover: bool) -> Result<Frame> {
    let (mut frame, mut tables) = (Frame::default(), Tables::default());
    loop {
        let marker = match seek_marker(&mut rest) {
            None if !recover => return Err(cut_short()),
            None | Some(0xd9) => break,
            Some(marker) => marker,
        };
        rest = &rest[2..];
        if matches!(marker, 0x01 | 0xd0..=0xd8) {
            continue;
        }
        let len = take_u16(&mut rest)?;
        let mut body = take(&mut rest, len.saturating_sub(2))?;
        match marker {
            0xc0..=0xc2 => frame.lay_out(body, marker == 0xc2)?,
            0xc4 => tables.read_codes(body)?,
            0xc3..=0xcf => bail!(Unimplemented, "it is lossless, or has arithmetic coding"),
            0xda => frame.scan(body, &tables, &mut rest)?,
            0xdb => tables.read_steps(body)?,
            0xdd => tables.restart_interval = take_u16(&mut body)?,
            0xe0 => frame.is_jfif |= body.starts_with(b"JFIF\0"),
            0xee if body.starts_with(b"Adobe") => frame.adobe_transform = body.get(11).copied(),
            0xdc | 0xe1..=0xef | 0xfe => {}
            _ => bail!("it has the unknown marker {marker:#x}"),
        }
    }
    ensure!(frame.components.iter().any(|it| it.steps.is_some()), "it holds no picture");
    // TensorFlow would guess the first nine of these from the blocks around.
    let is_rough = |it: &Component| !it.finished & 0x3fe != 0;
    let is_rough = frame.is_progressive && frame.components.iter().any(is_rough);
    ensure!(!is_rough, Unimplemented, "it is progressive, and lacks some of its scans");
    Ok(frame)
}

impl Tables {
    fn read_steps(&mut self, mut body: &[u8]) -> Result<()> {
        while let Some(&head) = body.split_off_first() {
            let ([is_wide, slot], mut steps) = (nibbles(head), [0; 64]);
            for at in ZIGZAG {
                steps[at] = match is_wide {
                    0 => take(&mut body, 1)?[0].into(),
                    _ => take_u16(&mut body)? as i16,
                };
            }
            *self.steps.get_mut(slot).ok_or_else(|| err!("there is no table {slot}"))? =
                Some(steps);
        }
        Ok(())
    }

    fn read_codes(&mut self, mut body: &[u8]) -> Result<()> {
        while let Some(&head) = body.split_off_first() {
            let ([kind, slot], counts) = (nibbles(head), take(&mut body, 16)?);
            ensure!(kind < 2 && slot < 4, "there is no code {head:#x}");
            let symbols = take(&mut body, counts.iter().map(|&count| usize::from(count)).sum())?;
            self.codes[kind][slot] = Some(Code::new(counts, symbols)?);
        }
        Ok(())
    }
}

impl Frame {
    /// How many units of all components the picture has along each axis.
    fn units(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(8 * self.sampling[axis]))
    }

    fn lay_out(&mut self, mut body: &[u8], is_progressive: bool) -> Result<()> {
        /// TensorFlow's bound.
        const MAX_SAMPLES: usize = 1 << 29;
        ensure!(self.components.is_empty(), "it has two frames");
        ensure!(take(&mut body, 1)? == [8], "its samples do not have 8 bits");
        self.is_progressive = is_progressive;
        self.size = [take_u16(&mut body)?, take_u16(&mut body)?];
        let count = usize::from(take(&mut body, 1)?[0]);
        let samples = self.size[0] * self.size[1] * count;
        let fits = matches!(count, 1 | 3 | 4) && (1..MAX_SAMPLES).contains(&samples);
        ensure!(fits, "a picture cannot have {:?} pixels of {count} colours", self.size);
        let described = take(&mut body, 3 * count)?.as_chunks::<3>().0;
        let sampling = |it: &[u8; 3]| [1, 0].map(|nibble| nibbles(it[1])[nibble]);
        for factors in described.iter().map(sampling) {
            ensure!(factors.iter().all(|n| (1..=4).contains(n)), "{factors:?} is no sampling");
            self.sampling = [0, 1].map(|axis| self.sampling[axis].max(factors[axis]));
        }
        for it in described {
            let sampling = sampling(it);
            let [rows, blocks_per_row] = [0, 1].map(|axis| self.units()[axis] * sampling[axis]);
            self.components.push(Component {
                id: it[0],
                sampling,
                size: [0, 1].map(|i| (self.size[i] * sampling[i]).div_ceil(self.sampling[i])),
                table: it[2].into(),
                steps: None,
                blocks: memory::filled([0; 64], rows * blocks_per_row)?,
                blocks_per_row,
                finished: 0,
            });
        }
        Ok(())
    }

    /// Reads the scan that `header` describes from the front of `rest`.
    fn scan(&mut self, mut header: &[u8], tables: &Tables, rest: &mut &[u8]) -> Result<()> {
        let count = usize::from(take(&mut header, 1)?[0]);
        let described = take(&mut header, 2 * count)?.as_chunks::<2>().0;
        let (&[first, last, bits], 1..=4) = (header, count) else { bail!("a scan is malformed") };
        let (band, [known_bits, shift]) = match self.is_progressive {
            true => (first.into()..=last.into(), nibbles(bits)),
            false => (0..=63, [0, 0]),
        };
        let (first, last): (usize, usize) = band.clone().into_inner();
        ensure!(first <= last && last < 64 && shift < 14, "a scan's coefficients are out of range");
        let mut members: Vec<Member> = vec![];
        for &[id, codes] in described {
            let is_free = |at: &usize| members.iter().all(|member| member.component != *at);
            let found =
                (0..self.components.len()).filter(is_free).find(|&at| self.components[at].id == id);
            let at = found.ok_or_else(|| err!("there is no component {id}"))?;
            let component = &mut self.components[at];
            component.steps = component.steps.or_else(|| *tables.steps.get(component.table)?);
            ensure!(component.steps.is_some(), "table {} is missing", component.table);
            band.clone().for_each(|k| component.finished |= u64::from(shift == 0) << k);
            let codes = [0, 1].map(|kind| tables.codes[kind].get(nibbles(codes)[kind])?.as_ref());
            members.push(Member { component: at, codes, previous: 0 });
        }
        let (is_refinement, interval) = (known_bits > 0, tables.restart_interval);
        Scan::new(rest, band, shift, is_refinement, self.is_progressive)
            .read(self, &mut members, interval)
            .map(|after| *rest = after)
    }
}
