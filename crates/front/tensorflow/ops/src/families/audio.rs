//! WAV files, spectrograms and mel-frequency cepstral coefficients.

use std::f64::consts::PI;

use anabranch_library::fourier::Precision;
use anabranch_team::Team;
use anabranch_tensor::{Complex64, Result, Shape, Tensor, ensure, memory};

use super::wav;
use crate::Kernel;
use crate::elements::{dims_of, size};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("DecodeWav", wav::decode),
    single("EncodeWav", |s| Ok(s.call(Kernel::pure(wav::encode).shapes([Shape::scalar()])))),
    single("AudioSpectrogram", spectrogram),
    single("Mfcc", mfcc),
];

/// Each frame has a Hann window, and is padded to a power of two.
fn spectrogram(s: NodeSite) -> Result<Term> {
    let (window, stride) = (s.attr::<usize>("window_size")?, s.attr::<usize>("stride")?);
    ensure!(
        (2..1 << 30).contains(&window) && stride > 0,
        "window_size must be at least 2, and stride at least 1"
    );
    let (squared, len) = (s.attr::<bool>("magnitude_squared")?, window.next_power_of_two());
    let mut hann = memory::with_capacity(window)?;
    hann.extend((0..window).map(|i| 0.5 - 0.5 * (2.0 * PI * i as f64 / window as f64).cos()));
    let frames =
        move |samples: usize| samples.checked_sub(window).map_or(0, |room| room / stride + 1);
    let kernel = Kernel::pure(move |args| {
        let ([samples, channels], audio) = (dims_of(&args[0], "audio")?, args[0].data::<f32>()?);
        let dims = [channels, frames(samples), len / 2 + 1];
        let mut rows = memory::filled(Complex64::ZERO, (channels * dims[1]).saturating_mul(len))?;
        for (index, row) in rows.chunks_mut(len).enumerate() {
            let samples = audio[index % dims[1] * stride * channels + index / dims[1]..]
                .iter()
                .step_by(channels);
            for ((z, &sample), weight) in row.iter_mut().zip(samples).zip(&hann) {
                z.re = f64::from(sample) * weight;
            }
        }
        f64::transform(Team::serial(), &mut rows, len, false);
        let mut powers = Vec::with_capacity(dims.iter().product());
        rows.chunks(len)
            .for_each(|row| powers.extend(row[..dims[2]].iter().map(|z| z.norm_sqr() as f32)));
        if !squared {
            powers.iter_mut().for_each(|power| *power = power.sqrt());
        }
        Ok(vec![Tensor::new(&dims, powers)?])
    });
    let audio = s.input(0).known_shape();
    Ok(s.call(kernel.shapes([Shape::from_iter([
        audio.dim(1),
        audio.dim(0).map(frames),
        Some(len / 2 + 1),
    ])])))
}

/// Triangular filters, evenly spaced in mels, over the frequencies from `low` to `high`.
#[derive(Clone, Copy)]
struct MelBank {
    low: f64,
    high: f64,
    channels: usize,
}

impl MelBank {
    /// For each bin that counts: its position, the channel that rises there (counting from 0, while
    /// the one before it falls), and the falling one's weight.
    fn weights(&self, bins: usize, rate: f64) -> Result<Vec<(usize, usize, f64)>> {
        let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
        let step = 0.5 * rate / (bins.max(2) - 1) as f64;
        let (first, last) = ((1.5 + self.low / step) as usize, (self.high / step) as usize);
        ensure!(bins >= 2 && last < bins, "{bins} bins at {rate} Hz do not reach {} Hz", self.high);
        let (start, spacing) =
            (mel(self.low), (mel(self.high) - mel(self.low)) / (self.channels + 1) as f64);
        let weight = |bin: usize| {
            let place = (mel(bin as f64 * step) - start) / spacing;
            let channel = (place.ceil() as usize).saturating_sub(1).min(self.channels);
            (bin, channel, (channel + 1) as f64 - place)
        };
        Ok((first..=last).map(weight).collect())
    }
}

fn mfcc(s: NodeSite) -> Result<Term> {
    const LOG_FLOOR: f64 = 1e-12;
    let (channels, count) =
        (s.attr::<usize>("filterbank_channel_count")?, s.attr::<usize>("dct_coefficient_count")?);
    let bank = MelBank {
        low: s.float("lower_frequency_limit")?,
        high: s.float("upper_frequency_limit")?,
        channels,
    };
    ensure!(0.0 <= bank.low && bank.low < bank.high, "the frequency limits are not in order");
    ensure!(
        (1..=channels).contains(&count),
        "{count} coefficients cannot come from {channels} channels"
    );
    let mut cosines = memory::with_capacity(count.saturating_mul(channels))?;
    let cosine = |at: usize| {
        (PI / channels as f64 * (at / channels) as f64 * ((at % channels) as f64 + 0.5)).cos()
    };
    cosines.extend((0..count * channels).map(|at| (2.0 / channels as f64).sqrt() * cosine(at)));
    let kernel = Kernel::pure(move |args| {
        let [batch, frames, bins] = dims_of(&args[0], "a spectrogram")?;
        let weights = bank.weights(bins, size(&args[1], "sample_rate")? as f64)?;
        let (mut coefficients, mut energies) = (vec![], vec![0.0; channels + 2]);
        for powers in args[0].data::<f32>()?.chunks(bins) {
            energies.fill(0.0);
            for &(bin, channel, weight) in &weights {
                let magnitude = f64::from(powers[bin]).sqrt();
                energies[channel] += magnitude * weight;
                energies[channel + 1] += magnitude - magnitude * weight;
            }
            let logs = &mut energies[1..=channels];
            logs.iter_mut()
                .for_each(|energy| *energy = energy.clamp(LOG_FLOOR, f64::INFINITY).ln());
            let project =
                |basis: &[f64]| basis.iter().zip(&*logs).map(|(a, b)| a * b).sum::<f64>() as f32;
            coefficients.extend(cosines.chunks(channels).map(project));
        }
        Ok(vec![Tensor::new(&[batch, frames, count], coefficients)?])
    });
    let given = s.input(0).known_shape();
    Ok(s.call(kernel.shapes([Shape::from_iter([given.dim(0), given.dim(1), Some(count)])])))
}
