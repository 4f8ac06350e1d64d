//! PNG files, with the conversions between channels that TensorFlow asks of libpng.

use std::io::Cursor;

use anabranch_tensor::{Result, element_count, ensure, err, memory};
use png::{BitDepth, ColorType, Decoder, Info, Limits, Transformations};

/// The height, width and channels, and samples from 0 to 65535, whatever the file's depth.
/// With no `channels`, transparency makes a channel only in a picture with a palette.
pub(super) fn decode(file: &[u8], channels: Option<usize>) -> Result<([usize; 3], Vec<u16>)> {
    let invalid = |cause| err!("the PNG file is invalid: {cause}");
    let mut decoder =
        Decoder::new_with_limits(Cursor::new(file), Limits { bytes: memory::budget() });
    decoder.set_transformations(Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(invalid)?;
    let mut bytes = memory::filled(0, reader.output_buffer_size().unwrap_or(usize::MAX))?;
    let frame = reader.next_frame(&mut bytes).map_err(invalid)?;
    let (info, own) = (reader.info(), frame.color_type.samples());
    let has_palette = info.color_type == ColorType::Indexed;
    let channels = channels.unwrap_or(if has_palette { own } else { info.color_type.samples() });
    let width = if frame.bit_depth == BitDepth::Sixteen { 2 } else { 1 };
    let grey = if own >= 3 && channels < 3 { Some(Grey::new(info)?) } else { None };
    // TensorFlow takes this from the depth before it is widened to a byte.
    let opaque = match info.bit_depth {
        BitDepth::Sixteen => u16::MAX,
        depth => ((1 << depth as u8) - 1) * 257,
    };
    let dims = [frame.height as usize, frame.width as usize, channels];
    let mut samples = memory::with_capacity(element_count(&dims)?)?;
    for pixel in bytes[..frame.buffer_size()].chunks(own * width) {
        let sample =
            |at: usize| u16::from_be_bytes([pixel[at * width], pixel[(at + 1) * width - 1]]);
        let rgb = [0, 1, 2].map(|at| sample(if own >= 3 { at } else { 0 }));
        match &grey {
            Some(grey) => samples.push(grey.of(rgb)),
            None => samples.extend(&rgb[..if channels >= 3 { 3 } else { 1 }]),
        }
        if channels.is_multiple_of(2) {
            samples.push(if own.is_multiple_of(2) { sample(own - 1) } else { opaque });
        }
    }
    Ok((dims, samples))
}

/// How colours are weighed into grey, each with its own rounding.
enum Grey {
    Bytes,
    Words,
    /// By way of linear light, with the tables there and back.
    Gamma(Box<[[u8; 256]; 2]>),
}

impl Grey {
    fn new(info: &Info) -> Result<Self> {
        let gamma = info.gamma().map(|gamma| f64::from(gamma.into_scaled()) / 1e5);
        let gamma = gamma.filter(|&gamma| gamma > 0.0 && !(0.95..=1.05).contains(&gamma));
        let is_wide = info.bit_depth == BitDepth::Sixteen;
        let Some(gamma) = gamma else { return Ok(if is_wide { Self::Words } else { Self::Bytes }) };
        ensure!(!is_wide, Unimplemented, "a 16-bit PNG file with a gamma cannot be turned to grey");
        let table = |power: f64| {
            std::array::from_fn(|level| (255.0 * (level as f64 / 255.0).powf(power)).round() as u8)
        };
        Ok(Self::Gamma([table(1.0 / gamma), table(gamma)].into()))
    }

    fn of(&self, rgb: [u16; 3]) -> u16 {
        const HALF: u32 = 1 << 14;
        let weighed = |[r, g, b]: [u32; 3], bias| (9797 * r + 19234 * g + 3737 * b + bias) >> 15;
        let bytes = rgb.map(|sample| sample >> 8);
        match self {
            _ if rgb == [rgb[0]; 3] => rgb[0],
            Self::Bytes => weighed(bytes.map(u32::from), 0) as u16 * 257,
            Self::Words => weighed(rgb.map(u32::from), HALF) as u16,
            Self::Gamma(tables) => {
                let linear = weighed(bytes.map(|byte| tables[0][usize::from(byte)].into()), HALF);
                u16::from(tables[1][linear as usize]) * 257
            }
        }
    }
}
