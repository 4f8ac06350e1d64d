//! Drawing on pictures, and writing them as PNG and JPEG files. A file's bytes are not
//! TensorFlow's, and a JPEG file's coefficient that lies on a tie may round the other way.

use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, bail, ensure, err};
use jpeg_encoder::{
    ChromaSubsamplingMethod, ColorType, Encoder, PixelDensity, PixelDensityUnit, SamplingFactor,
};

use crate::Kernel;
use crate::elements::{cast, dims_of, integer};
use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("DrawBoundingBoxes", draw_boxes),
    single("DrawBoundingBoxesV2", draw_boxes),
    single("EncodePng", encode_png),
    single("EncodeJpeg", encode_jpeg),
    single("EncodeJpegVariableQuality", encode_jpeg),
];

/// Red, green and blue of the colours that boxes take in turn if none are given.
const PALETTE: [[f32; 3]; 10] = [
    [1.0, 1.0, 0.0],
    [0.0, 0.0, 1.0],
    [1.0, 0.0, 0.0],
    [0.0, 1.0, 0.0],
    [0.5, 0.0, 0.5],
    [0.5, 0.5, 0.0],
    [0.5, 0.0, 0.0],
    [0.0, 0.0, 0.5],
    [0.0, 1.0, 1.0],
    [1.0, 0.0, 1.0],
];

fn colours(given: Option<&Tensor>, depth: usize) -> Result<Vec<Vec<f32>>> {
    if let Some(given) = given {
        let [count, channels] = dims_of(given, "the colours")?;
        ensure!(channels >= depth, "the colours have fewer channels than the pictures");
        if count > 0 {
            return Ok(given
                .data::<f32>()?
                .chunks(channels)
                .map(|it| it[..depth].into())
                .collect());
        }
    }
    let own =
        |[r, g, b]: [f32; 3]| if depth == 1 { vec![1.0] } else { [r, g, b, 1.0][..depth].into() };
    Ok(PALETTE.map(own).into())
}

/// As in TensorFlow on x86, a place that no integer holds is far before the picture.
fn pixel_at(share: f32, len: i64) -> i64 {
    let place = share * (len - 1) as f32;
    if place < i64::MAX as f32 { place as i64 } else { i64::MIN }
}

/// A side of a box that lies outside the picture is left out.
fn draw_boxes(s: NodeSite) -> Result<Term> {
    let kernel = Kernel::pure(|args| {
        let [batch, height, width, depth] = dims_of(&args[0], "the pictures")?;
        let [examples, count, corners] = dims_of(&args[1], "the boxes")?;
        ensure!(examples == batch && corners == 4, "each picture needs boxes of 4 coordinates");
        ensure!(matches!(depth, 1 | 3 | 4), "a picture cannot have {depth} channels");
        let (colours, mut canvas) = (colours(args.get(2), depth)?, cast(&args[0], DType::F32)?);
        let (samples, sizes) = (canvas.data_mut::<f32>()?, [height, width].map(|it| it as i64));
        for (number, corners) in args[1].data::<f32>()?.as_chunks::<4>().0.iter().enumerate() {
            let [top, left, bottom, right] =
                [0, 1, 2, 3].map(|at| pixel_at(corners[at], sizes[at % 2]));
            let (rows, columns) =
                (top.max(0)..=bottom.min(sizes[0] - 1), left.max(0)..=right.min(sizes[1] - 1));
            let across = columns.clone().flat_map(|column| [(top, column), (bottom, column)]);
            let outline = across.chain(rows.clone().flat_map(|row| [(row, left), (row, right)]));
            for (row, column) in
                outline.filter(|(row, column)| rows.contains(row) && columns.contains(column))
            {
                let pixel = (number / count * height + row as usize) * width + column as usize;
                samples[pixel * depth..][..depth]
                    .copy_from_slice(&colours[number % count % colours.len()]);
            }
        }
        Ok(vec![cast(&canvas, args[0].dtype())?])
    });
    Ok(s.call(kernel.shapes([s.input(0).known_shape()])))
}

fn png_file(
    samples: &[u8],
    [height, width, channels]: [usize; 3],
    is_wide: bool,
    effort: i64,
) -> Result<Bytes> {
    use png::ColorType::*;
    let side = |len: usize| u32::try_from(len).map_err(|_| err!("the picture is too large"));
    let mut file = Bytes::new();
    let mut encoder = png::Encoder::new(&mut file, side(width)?, side(height)?);
    encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][channels - 1]);
    encoder.set_depth(if is_wide { png::BitDepth::Sixteen } else { png::BitDepth::Eight });
    encoder.set_compression(match effort {
        0 => png::Compression::NoCompression,
        1..=3 => png::Compression::Fast,
        7.. => png::Compression::High,
        _ => png::Compression::Balanced,
    });
    let written = encoder
        .write_header()
        .and_then(|mut it| it.write_image_data(samples).and_then(|()| it.finish()));
    written.map_err(|cause| err!("the picture cannot be encoded: {cause}"))?;
    Ok(file)
}

/// The axes before the last three are a batch.
fn encode_png(s: NodeSite) -> Result<Term> {
    let (effort, shape) = (s.attr::<i64>("compression")?, s.input(0).known_shape());
    ensure!((-1..=9).contains(&effort), "the compression must be from -1 to 9, not {effort}");
    let kernel = Kernel::pure(move |args| {
        let Some((batch, &dims @ [(1..), (1..), 1..=4])) = args[0].dims().split_last_chunk() else {
            bail!(
                "a picture needs rows, columns and 1 to 4 channels, not shape {}",
                args[0].shape()
            )
        };
        let wide = args[0]
            .data::<u16>()
            .map(|it| Bytes::from_iter(it.iter().flat_map(|it| it.to_be_bytes())));
        let len = dims.iter().product::<usize>() * args[0].dtype().size();
        let pictures = wide.as_deref().unwrap_or(args[0].bytes()?).chunks(len);
        let files = pictures.map(|samples| png_file(samples, dims, wide.is_ok(), effort));
        Ok(vec![Tensor::new(batch, files.collect::<Result<_>>()?)?])
    });
    let batch = shape
        .dims()
        .and_then(|dims| Some(dims.split_last_chunk::<3>()?.0.iter().copied().collect()));
    Ok(s.call(kernel.shapes(batch)))
}

fn encode_jpeg(s: NodeSite) -> Result<Term> {
    let (quality, format): (i64, String) =
        (s.attr_or("quality", 95)?, s.attr_or("format", "")?.into());
    let (is_progressive, is_tuned) =
        (s.attr_or("progressive", false)?, s.attr_or("optimize_size", false)?);
    let halves_colour = s.attr_or("chroma_downsampling", true)?;
    let metadata: Bytes = s.attr_or::<&[u8]>("xmp_metadata", b"")?.into();
    let density = match s.node().op.as_str() {
        "EncodeJpeg" => PixelDensity {
            density: (s.attr::<i64>("x_density")? as u16, s.attr::<i64>("y_density")? as u16),
            unit: match s.attr("density_unit")? {
                "cm" => PixelDensityUnit::Centimeters,
                _ => PixelDensityUnit::Inches,
            },
        },
        _ => PixelDensity::default(),
    };
    let kernel = Kernel::pure(move |args| {
        let quality = args.get(1).map_or(Ok(quality), integer)?;
        ensure!((0..=100).contains(&quality), "the quality must be from 0 to 100, not {quality}");
        let [height, width, channels] = dims_of(&args[0], "the picture")?;
        let colours = match (channels, &*format) {
            (1, "" | "grayscale") => ColorType::Luma,
            (3, "" | "rgb") => ColorType::Rgb,
            _ => bail!("a JPEG file of this format cannot have {channels} channels"),
        };
        let side = |len: usize| u16::try_from(len).map_err(|_| err!("the picture is too large"));
        let failed = |cause| err!("the picture cannot be encoded: {cause}");
        let mut file = Bytes::new();
        let mut encoder = Encoder::new(&mut file, quality as u8);
        encoder.set_density(density);
        encoder.set_progressive(is_progressive);
        encoder.set_optimized_huffman_tables(is_tuned);
        encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
        encoder.set_sampling_factor(if halves_colour {
            SamplingFactor::F_2_2
        } else {
            SamplingFactor::F_1_1
        });
        if !metadata.is_empty() {
            let segment = [b"http://ns.adobe.com/xap/1.0/\0", &metadata[..]].concat();
            encoder.add_app_segment(1, segment).map_err(failed)?;
        }
        encoder.encode(args[0].data()?, side(width)?, side(height)?, colours).map_err(failed)?;
        Ok(vec![Tensor::scalar(file)])
    });
    Ok(s.call(kernel.shapes([Shape::scalar()])))
}
