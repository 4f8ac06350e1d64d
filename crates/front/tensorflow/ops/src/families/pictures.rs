//! Reading PNG and JPEG files. As in TensorFlow, each op goes by the content, not by its own name.

use std::path::Path;

use anabranch_ir::{Effects, Value};
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, bail, ensure, err, memory};

use super::{jpeg, png};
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

/// A JPEG file's samples from 0 to 65535, in as many channels as are asked for.
fn widened(
    dims: [usize; 3],
    bytes: &[u8],
    channels: Option<usize>,
) -> Result<([usize; 3], Vec<u16>)> {
    let ([height, width, own], channels) = (dims, channels.unwrap_or(dims[2]));
    let mut samples = memory::with_capacity(height * width * channels)?;
    for pixel in bytes.chunks(own) {
        let sample = |at: usize| if at == 3 { u8::MAX } else { pixel[at.min(own - 1)] };
        samples.extend((0..channels).map(|at| u16::from(sample(at)) * 257));
    }
    Ok(([height, width, channels], samples))
}

fn decode(cx: &mut Context) -> Result<Value> {
    let node = cx.node();
    let is_animation = node.op == "DecodeGif";
    let channels: usize = node.get_opt("channels")?.unwrap_or(3);
    let dtype = node.get_opt("dtype")?.unwrap_or(DType::U8);
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "a picture cannot have {channels} channels");
    let whole = node.get_opt::<i64>("ratio")?.is_none_or(|ratio| ratio == 1);
    ensure!(whole, Unimplemented, "a JPEG file cannot be shrunk while it is decoded");
    let (frames, channels) = (is_animation.then_some(1), Some(channels).filter(|&n| n > 0));
    let options = jpeg::Options {
        as_grey: channels == Some(1),
        accurate: node.get_opt("dct_method")? == Some("INTEGER_ACCURATE"),
        smooth: node.get_opt("fancy_upscaling")?.unwrap_or(true),
        recover: node.get_opt("try_recover_truncated")?.unwrap_or(false),
    };
    let kernel = Kernel::pure(move |args| {
        let file = args[0].item::<Bytes>()?;
        let (dims, samples) = match file[..] {
            [0x89, b'P', b'N', b'G', ..] => png::decode(&file, channels)?,
            [0xff, 0xd8, 0xff, ..] => {
                let (dims, bytes) = jpeg::decode(&file, options)?;
                widened(dims, &bytes, channels)?
            }
            [b'G', b'I', b'F', ..] | [b'B', b'M', ..] | [b'R', b'I', b'F', b'F', ..] => {
                bail!(Unimplemented, "only PNG and JPEG files can be decoded")
            }
            _ => bail!("the data is not a PNG or JPEG file"),
        };
        let dims: Vec<_> = frames.into_iter().chain(dims).collect();
        Ok(vec![match dtype {
            DType::U8 => Tensor::new(&dims, samples.iter().map(|x| (x >> 8) as u8).collect())?,
            DType::F32 => Tensor::new(
                &dims,
                samples.iter().map(|&x| f32::from(x) * (1.0 / 65535.0)).collect(),
            )?,
            _ => Tensor::new(&dims, samples)?,
        }])
    });
    let dims = frames.map(Some).into_iter().chain([None, None, channels]);
    kernel.shapes([dims.collect()]).single(cx)
}
