//! Saving and restoring tensors, in both of TensorFlow's checkpoint formats.

use std::path::PathBuf;

use anabranch_formats::checkpoint::single_file::{self, Part};
use anabranch_formats::checkpoint::{self, Draft, Reader};
use anabranch_graph::DataType;
use anabranch_ir::{Effects, Value, Values};
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, ensure, err};

use crate::registry::{Op, multi, op};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    multi("SaveV2", save),
    multi("RestoreV2", restore),
    multi("Save", save_in_one_file),
    multi("SaveSlices", save_in_one_file),
    op("Restore", restore_from_one_file),
    op("RestoreSlice", restore_from_one_file),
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

fn save_in_one_file(cx: &mut Context) -> Result<Values> {
    let (types, files) = (cx.attr::<Vec<DataType>>("T")?, cx.files());
    let kernel = Kernel::pure(move |args| {
        let (path, (given, tensors)) = (prefix(&args[0])?, args.split_at(args.len() - types.len()));
        files.check_write(&path)?;
        let whole = Tensor::zeros(DType::String, &[types.len()])?;
        let given = [given, &[whole]].concat();
        let parts = entries(&given, types.len())?.zip(tensors).zip(&types);
        let parts = parts.map(|(((name, slice), tensor), &ty)| Part { name, slice, tensor, ty });
        single_file::write(&path, &Vec::from_iter(parts)).map(|()| vec![])
    });
    kernel.effects(Effects::WRITES).emit(cx)
}

fn restore_from_one_file(cx: &mut Context) -> Result<Value> {
    let (ty, files) = (cx.attr::<DataType>("dt")?, cx.files());
    let kernel = Kernel::pure(move |args| {
        let given = [args, &[Tensor::scalar(Bytes::new())]].concat();
        let (file, mut wanted) = (prefix(&args[0])?, entries(&given, 1)?);
        let (name, slice) = wanted.next().unwrap_or_default();
        let whole = single_file::read(&files.read(&file)?, name, ty);
        Ok(vec![checkpoint::slice_of(&whole.map_err(|it| it.about(file.display()))?, slice)?])
    });
    kernel.effects(Effects::READS).single(cx)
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
