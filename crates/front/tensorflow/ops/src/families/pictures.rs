//! Reading PNG and JPEG files. As in TensorFlow, each op goes by the content, not by its own name.

use std::io::Cursor;
use std::path::Path;

use anabranch_ir::{Effects, Value};
use anabranch_tensor::{
    Bytes, DType, Result, Shape, Tensor, bail, element_count, ensure, err, memory,
};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::registry::{Op, op};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    op("ReadFile", read_file),
    op("DecodePng", decode),
    op("DecodeJpeg", decode),
    op("DecodeImage", decode),
    // Older graphs choose a decoder in branches, and so hold these too.
    op("DecodeBmp", decode),
    op("DecodeGif", decode),
];

fn read_file(cx: &mut Context) -> Result<Value> {
    let files = cx.files();
    let kernel = Kernel::pure(move |args| {
        let name = args[0].item::<Bytes>()?;
        let path = Path::new(str::from_utf8(&name).map_err(|_| err!("a path must be text"))?);
        Ok(vec![Tensor::scalar(files.read(path)?)])
    });
    kernel.effects(Effects::READS).shapes([Shape::scalar()]).single(cx)
}

/// Grey or RGB pixels, with alpha last if the number of channels is even.
struct Picture {
    /// Height, width and channels.
    dims: [usize; 3],
    /// From 0 to 65535, whatever the file's depth.
    samples: Vec<u16>,
}

impl Picture {
    fn of_bytes(dims: [usize; 3], bytes: &[u8]) -> Result<Self> {
        let mut samples = memory::with_capacity(bytes.len())?;
        samples.extend(bytes.iter().map(|&byte| u16::from(byte) * 257));
        Ok(Self { dims, samples })
    }

    fn with_channels(self, channels: usize) -> Result<Self> {
        let [height, width, own] = self.dims;
        let mut samples = memory::with_capacity(element_count(&[height, width, channels])?)?;
        for pixel in self.samples.chunks(own) {
            let alpha = if own % 2 == 0 { pixel[own - 1] } else { u16::MAX };
            match (pixel, channels) {
                ([red, green, blue, ..], 1 | 2) => {
                    let weighted = [(red, 9797), (green, 19234), (blue, 3737)];
                    let sum: u32 = weighted.iter().map(|&(&x, weight)| u32::from(x) * weight).sum();
                    samples.push((sum >> 15) as u16);
                }
                ([red, green, blue, ..], _) => samples.extend([red, green, blue]),
                (_, 1 | 2) => samples.push(pixel[0]),
                _ => samples.extend([pixel[0]; 3]),
            }
            samples.extend(channels.is_multiple_of(2).then_some(alpha));
        }
        Ok(Self { dims: [height, width, channels], samples })
    }
}

fn png(file: &[u8]) -> Result<Picture> {
    let invalid = |cause| err!("the PNG file is invalid: {cause}");
    let limits = png::Limits { bytes: memory::budget() };
    let mut decoder = png::Decoder::new_with_limits(Cursor::new(file), limits);
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(invalid)?;
    let mut bytes = memory::filled(0, reader.output_buffer_size().unwrap_or(usize::MAX))?;
    let frame = reader.next_frame(&mut bytes).map_err(invalid)?;
    let dims = [frame.height as usize, frame.width as usize, frame.color_type.samples()];
    let bytes = &bytes[..frame.buffer_size()];
    if frame.bit_depth != png::BitDepth::Sixteen {
        return Picture::of_bytes(dims, bytes);
    }
    Ok(Picture {
        dims,
        samples: bytes.as_chunks().0.iter().map(|&it| u16::from_be_bytes(it)).collect(),
    })
}

fn jpeg(file: &[u8], as_grey: bool) -> Result<Picture> {
    let invalid = |cause| err!("the JPEG file is invalid: {cause}");
    let any_size = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let options = any_size.set_strict_mode(true);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(invalid)?;
    let stored = decoder.input_colorspace();
    let is_grey =
        stored == Some(ColorSpace::Luma) || (as_grey && stored == Some(ColorSpace::YCbCr));
    let colors = if is_grey { ColorSpace::Luma } else { ColorSpace::RGB };
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(file), options.jpeg_set_out_colorspace(colors));
    decoder.decode_headers().map_err(invalid)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let dims = [height, width, colors.num_components()];
    let mut bytes = memory::filled(0, element_count(&dims)?)?;
    decoder.decode_into(&mut bytes).map_err(invalid)?;
    Picture::of_bytes(dims, &bytes)
}

fn decode(cx: &mut Context) -> Result<Value> {
    let node = cx.node();
    let is_animation = node.op == "DecodeGif";
    let channels: usize = node.get_opt("channels")?.unwrap_or(3);
    let dtype = node.get_opt("dtype")?.unwrap_or(DType::U8);
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "a picture cannot have {channels} channels");
    let whole = node.get_opt::<i64>("ratio")?.is_none_or(|ratio| ratio == 1);
    ensure!(whole, Unimplemented, "a JPEG file cannot be shrunk while it is decoded");
    let frames = is_animation.then_some(1);
    let kernel = Kernel::pure(move |args| {
        let file = args[0].item::<Bytes>()?;
        let picture = match file[..] {
            [0x89, b'P', b'N', b'G', ..] => png(&file)?,
            [0xff, 0xd8, 0xff, ..] => jpeg(&file, channels == 1)?,
            [b'G', b'I', b'F', ..] | [b'B', b'M', ..] | [b'R', b'I', b'F', b'F', ..] => {
                bail!(Unimplemented, "only PNG and JPEG files can be decoded")
            }
            _ => bail!("the data is not a PNG or JPEG file"),
        };
        let Picture { dims, samples } =
            if channels == 0 { picture } else { picture.with_channels(channels)? };
        let dims: Vec<_> = frames.into_iter().chain(dims).collect();
        Ok(vec![match dtype {
            DType::U8 => Tensor::new(&dims, samples.iter().map(|x| (x >> 8) as u8).collect())?,
            DType::F32 => {
                Tensor::new(&dims, samples.iter().map(|&x| f32::from(x) / 65535.0).collect())?
            }
            _ => Tensor::new(&dims, samples)?,
        }])
    });
    let dims = frames.map(Some).into_iter().chain([None, None, Some(channels).filter(|&n| n > 0)]);
    kernel.shapes([dims.collect()]).single(cx)
}
