//! Saving and restoring tensors, in TensorFlow's second checkpoint format.

use std::path::PathBuf;

use anabranch_formats::checkpoint::{self, Draft, Reader};
use anabranch_graph::DataType;
use anabranch_ir::{Effects, Value, Values};
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, ensure, err};

use crate::registry::{Op, multi, op};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    multi("SaveV2", save),
    multi("RestoreV2", restore),
    multi("MergeV2Checkpoints", merge),
    op("ShardedFilename", sharded_filename),
];

fn texts(tensor: &Tensor) -> Result<Vec<&str>> {
    let text = |bytes| str::from_utf8(bytes).map_err(|cause| err!("a name is not text: {cause}"));
    tensor.data::<Bytes>()?.iter().map(|bytes| text(bytes)).collect()
}

fn prefix(tensor: &Tensor) -> Result<PathBuf> {
    ensure!(tensor.len() == 1, "expected one path, got {}", tensor.len());
    Ok(texts(tensor)?[0].into())
}

/// The name and the slice of each of `count` tensors.
fn entries(args: &[Tensor], count: usize) -> Result<impl Iterator<Item = (&str, &str)>> {
    let (names, slices) = (texts(&args[1])?, texts(&args[2])?);
    ensure!(
        names.len() == count && slices.len() == count,
        "each of {count} tensors needs a name and a slice"
    );
    Ok(names.into_iter().zip(slices))
}

fn save(cx: &mut Context) -> Result<Values> {
    let types: Vec<DataType> = cx.attr("dtypes")?;
    let files = cx.files();
    let kernel = Kernel::pure(move |args| {
        checkpoint::check_write(&prefix(&args[0])?, &files)?;
        let mut draft = Draft::default();
        for (((name, slice), tensor), &ty) in
            entries(args, types.len())?.zip(&args[3..]).zip(&types)
        {
            draft.add(name, slice, tensor, ty)?;
        }
        draft.write(&prefix(&args[0])?).map(|()| vec![])
    });
    kernel.effects(Effects::WRITES).emit(cx)
}

fn restore(cx: &mut Context) -> Result<Values> {
    let dtypes: Vec<DType> = cx.attr("dtypes")?;
    let files = cx.files();
    let kernel = Kernel::pure(move |args| {
        let reader = Reader::open(&prefix(&args[0])?, &files)?;
        let read = |((name, slice), &dtype): ((&str, &str), &DType)| {
            let tensor = checkpoint::slice_of(&reader.get(name)?, slice)?;
            ensure!(
                tensor.dtype() == dtype,
                "'{name}' was saved as {}, not {dtype}",
                tensor.dtype()
            );
            Ok(tensor)
        };
        entries(args, dtypes.len())?.zip(&dtypes).map(read).collect()
    });
    kernel.effects(Effects::READS).emit(cx)
}

fn merge(cx: &mut Context) -> Result<Values> {
    let (tidy, lenient): (bool, bool) =
        (cx.attr("delete_old_dirs")?, cx.attr("allow_missing_files")?);
    let files = cx.files();
    let kernel = Kernel::pure(move |args| {
        let (destination, mut draft, mut merged) = (prefix(&args[1])?, Draft::default(), vec![]);
        checkpoint::check_write(&destination, &files)?;
        for part in texts(&args[0])?.into_iter().map(PathBuf::from) {
            checkpoint::check_write(&part, &files)?;
            match Reader::open(&part, &files) {
                Err(_) if lenient => continue,
                reader => draft.merge(&reader?)?,
            }
            merged.push(part);
        }
        draft.write(&destination)?;
        for part in &merged {
            checkpoint::remove(part, &destination, tidy, &files);
        }
        Ok(vec![])
    });
    kernel.effects(Effects::WRITES).emit(cx)
}

fn sharded_filename(cx: &mut Context) -> Result<Value> {
    let kernel = Kernel::pure(|args| {
        let suffix = format!("-{:05}-of-{:05}", args[1].item::<i32>()?, args[2].item::<i32>()?);
        Ok(vec![Tensor::scalar([args[0].item::<Bytes>()?, suffix.into()].concat())])
    });
    kernel.shapes([Shape::scalar()]).single(cx)
}
