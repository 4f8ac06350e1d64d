//! From a frame's coefficients to grey or RGB pixels.

use anabranch_tensor::{Result, ensure, memory};

use super::transform::Transform;
use super::{Component, Frame, Options};

/// The samples of one component.
struct Plane {
    samples: Vec<u8>,
    stride: usize,
    size: [usize; 2],
    /// How many pixels a sample covers along each axis.
    cover: [usize; 2],
}

impl Plane {
    fn new(component: &Component, frame: &Frame, is_accurate: bool) -> Result<Self> {
        let cover = [0, 1].map(|axis| frame.sampling[axis] / component.sampling[axis]);
        let is_whole = (0..2).all(|i| cover[i] * component.sampling[i] == frame.sampling[i]);
        ensure!(is_whole, "a sample covers a fraction of a pixel");
        let transform = Transform::new(component.steps.unwrap_or([0; 64]), is_accurate);
        let across = component.blocks_per_row;
        let mut rows = memory::filled([0; 8], 8 * component.blocks.len())?;
        for (band, blocks) in rows.chunks_mut(8 * across).zip(component.blocks.chunks(across)) {
            for (x, block) in blocks.iter().enumerate() {
                for (y, row) in transform.samples(block).into_iter().enumerate() {
                    band[y * across + x] = row;
                }
            }
        }
        Ok(Self { samples: rows.into_flattened(), stride: 8 * across, size: component.size, cover })
    }

    /// Fills `out` with a sample for each pixel of row `y`. To smooth is to take three parts of the
    /// nearest sample and one of the next, with a bias that alternates.
    fn row(&self, y: usize, smooth: bool, out: &mut [u8]) {
        let [height, width] = self.size;
        let row = |y: usize| &self.samples[y * self.stride..][..width];
        let next = |at: usize, len: usize| match at % 2 {
            0 => (at / 2).saturating_sub(1),
            _ => (at / 2 + 1).min(len - 1),
        };
        let blend = |near: u16, far: u16| 3 * near + far;
        let near = row(y / self.cover[0]);
        let far = if self.cover[0] == 2 { row(next(y, height)) } else { near };
        let down = |x: usize| blend(near[x].into(), far[x].into());
        let both = |x: usize| blend(down(x / 2), down(next(x, width)));
        let pixels = out.iter_mut().enumerate();
        match (self.cover, smooth) {
            ([1, 1], _) => out.copy_from_slice(near),
            ([2, 1], true) => {
                pixels.for_each(|(x, to)| *to = ((down(x) + 1 + y as u16 % 2) >> 2) as u8)
            }
            ([1, 2], true) if width > 2 => {
                pixels.for_each(|(x, to)| *to = ((both(x) + 4 + 4 * (x as u16 % 2)) >> 4) as u8);
            }
            ([2, 2], true) if width > 2 => {
                pixels.for_each(|(x, to)| *to = ((both(x) + 8 - x as u16 % 2) >> 4) as u8);
            }
            ([_, cover], _) => out.chunks_mut(cover).zip(near).for_each(|(to, &it)| to.fill(it)),
        }
    }
}

/// Whether the first three components are luma and chroma.
fn has_luma(frame: &Frame) -> bool {
    let ids: Vec<_> = frame.components.iter().map(|component| component.id).collect();
    match (ids.len(), frame.adobe_transform) {
        (3, _) if frame.is_jfif => true,
        (1, _) | (4, None) => false,
        (_, Some(transform)) => transform != 0,
        (_, None) => ids != b"RGB",
    }
}

fn rgb([luma, blue, red]: [u8; 3]) -> [u8; 3] {
    let [blue, red] = [blue, red].map(|chroma| i32::from(chroma) - 128);
    [91881 * red, -22554 * blue - 46802 * red, 116130 * blue]
        .map(|offset| (i32::from(luma) + ((offset + 32768) >> 16)).clamp(0, 255) as u8)
}

fn grey(rgb: [u8; 3]) -> u8 {
    let [red, green, blue] = rgb.map(u32::from);
    ((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16) as u8
}

pub(super) fn render(frame: &Frame, options: Options) -> Result<([usize; 3], Vec<u8>)> {
    let (stored, has_luma, [height, width]) = (frame.components.len(), has_luma(frame), frame.size);
    ensure!(!(options.as_grey && stored == 4), "inks cannot be turned to grey");
    let channels = if options.as_grey || stored == 1 { 1 } else { 3 };
    let needed = &frame.components[..if has_luma && channels == 1 { 1 } else { stored }];
    let planes = needed.iter().map(|component| Plane::new(component, frame, options.accurate));
    let planes = planes.collect::<Result<Vec<_>>>()?;
    let mut pixels = memory::filled(0, height * width * channels)?;
    let mut rows: [_; 4] = std::array::from_fn(|_| vec![0; width]);
    for (y, out) in pixels.chunks_mut(width * channels).enumerate() {
        planes.iter().zip(&mut rows).for_each(|(plane, row)| plane.row(y, options.smooth, row));
        let triple = |x: usize| [rows[0][x], rows[1][x], rows[2][x]];
        // Adobe's files say how much light each ink leaves, and others how much it takes.
        let light = |ink: u8| u16::from(if frame.adobe_transform.is_some() { ink } else { !ink });
        let colour = |x: usize| match (stored, has_luma) {
            (3, true) => rgb(triple(x)),
            (3, false) => triple(x),
            _ => {
                let inks = if has_luma { rgb(triple(x)).map(|it| !it) } else { triple(x) };
                inks.map(|ink| (light(ink) * light(rows[3][x]) / 255) as u8)
            }
        };
        match (planes.len(), channels) {
            (1, _) => out.copy_from_slice(&rows[0]),
            (_, 1) => out.iter_mut().enumerate().for_each(|(x, to)| *to = grey(triple(x))),
            _ => out.as_chunks_mut().0.iter_mut().enumerate().for_each(|(x, to)| *to = colour(x)),
        }
    }
    Ok(([height, width, channels], pixels))
}
