//! WAV files of 16-bit samples, in the plain form that TensorFlow reads and writes.

use anabranch_tensor::{Bytes, Result, Shape, Tensor, bail, ensure, err, memory};

use crate::Kernel;
use crate::elements::{dims_of, size};
use crate::formula::{NodeSite, Term};

const FULL_SCALE: f32 = 32768.0;
const HEADER_BYTES: usize = 44;

/// The body of the format chunk.
fn format(channels: u16, rate: u32) -> Bytes {
    let (plain_pcm, frame, bits) = (1u16, channels.wrapping_mul(2), 16u16);
    let per_second = rate.wrapping_mul(frame.into());
    let [kind, channels, frame, bits] = [plain_pcm, channels, frame, bits].map(u16::to_le_bytes);
    [&kind[..], &channels, &rate.to_le_bytes(), &per_second.to_le_bytes(), &frame, &bits].concat()
}

/// Takes the name and the body of a chunk off the front. Only samples must be there in full.
fn chunk<'f>(rest: &mut &'f [u8]) -> Result<(&'f [u8], &'f [u8])> {
    let cut = || err!("the WAV file is cut short");
    let name = rest.split_off(..4).ok_or_else(cut)?;
    let (len, after) = rest.split_first_chunk().ok_or_else(cut)?;
    let len = u32::from_le_bytes(*len) as usize;
    ensure!(len <= after.len() || name != b"data", "the WAV file ends before its samples do");
    let (body, after) = after.split_at(len.min(after.len()));
    *rest = after;
    Ok((name, body))
}

/// The number of channels, the sample rate, and the samples.
fn parse(file: &[u8]) -> Result<(usize, u32, &[[u8; 2]])> {
    ensure!(file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WAVE"), "not a WAV file");
    let (mut rest, mut layout, mut samples) = (&file[12..], None, None);
    while !rest.is_empty() {
        match chunk(&mut rest)? {
            (b"fmt ", body @ &[_, _, c0, c1, r0, r1, r2, r3, ..]) if layout.is_none() => {
                let (channels, rate) =
                    (u16::from_le_bytes([c0, c1]), u32::from_le_bytes([r0, r1, r2, r3]));
                let is_plain = body.starts_with(&format(channels, rate)) && channels > 0;
                ensure!(is_plain, "only WAV files of plain 16-bit samples can be decoded");
                layout = Some((usize::from(channels), rate));
            }
            (b"data", body) => ensure!(samples.replace(body).is_none(), "two chunks hold samples"),
            _ => {}
        }
    }
    let (Some((channels, rate)), Some(samples)) = (layout, samples) else {
        bail!("the WAV file lacks its format or its samples")
    };
    Ok((channels, rate, samples.as_chunks().0))
}

/// Missing samples are zeros, and missing channels repeat the last.
pub(super) fn decode(s: NodeSite) -> Result<Vec<Term>> {
    let desired = |name| s.attr::<i64>(name).map(|n| usize::try_from(n).ok());
    let (samples, channels) = (desired("desired_samples")?, desired("desired_channels")?);
    let kernel = Kernel::pure(move |args| {
        let file: Bytes = args[0].item()?;
        let (stored, rate, given) = parse(&file)?;
        let dims = [samples.unwrap_or(given.len() / stored), channels.unwrap_or(stored)];
        let mut audio = memory::filled(0f32, dims[0].saturating_mul(dims[1]))?;
        for (frame, given) in audio.chunks_mut(dims[1].max(1)).zip(given.chunks_exact(stored)) {
            for (channel, sample) in frame.iter_mut().enumerate() {
                *sample =
                    f32::from(i16::from_le_bytes(given[channel.min(stored - 1)])) / FULL_SCALE;
            }
        }
        Ok(vec![Tensor::new(&dims, audio)?, Tensor::scalar(rate as i32)])
    });
    s.kernel(kernel.shapes([Shape::from_iter([samples, channels]), Shape::scalar()]))
}

pub(super) fn encode(args: &[Tensor]) -> Result<Vec<Tensor>> {
    let ([_, channels], rate) = (dims_of(&args[0], "audio")?, size(&args[1], "sample_rate")?);
    let valid = (1..1 << 16).contains(&channels) && rate > 0;
    ensure!(valid, "a WAV file cannot have {channels} channels at {rate} Hz");
    let (samples, len) = (args[0].data::<f32>()?, HEADER_BYTES + 2 * args[0].len());
    ensure!(u32::try_from(len).is_ok(), "a WAV file cannot hold {} samples", samples.len());
    let count = |bytes: usize| (bytes as u32).to_le_bytes();
    let (format, mut file) = (format(channels as u16, rate as u32), memory::with_capacity(len)?);
    file.extend(
        [b"RIFF", &count(len - 8), b"WAVE", b"fmt ", &count(format.len())].map(|it| *it).concat(),
    );
    file.extend([&format[..], b"data", &count(len - HEADER_BYTES)].concat());
    file.extend(samples.iter().flat_map(|x| ((x * FULL_SCALE).round() as i16).to_le_bytes()));
    Ok(vec![Tensor::scalar::<Bytes>(file)])
}
