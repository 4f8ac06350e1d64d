//! SentencePiece's ops, which take a handle to a model.

mod model;
mod normalizer;
mod segment;

use std::sync::Arc;

use anabranch_ir::{Datum, Effects, Value, Values};
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, ensure};
use model::Model;

use super::{Tokens, vectors};
use crate::elements::split_ranges;
use crate::kernel::tensors;
use crate::{Context, Kernel};

pub(super) fn handle(cx: &mut Context) -> Result<Value> {
    let model = Model::read(cx.attr("model")?).map_err(|it| it.about("the SentencePiece model"))?;
    Kernel::handle(Arc::new(model)).single(cx)
}

/// A function of the model and of the inputs after its handle.
fn kernel(
    run: impl Fn(&Model, &[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Kernel {
    Kernel::general(Effects::MAY_FAIL, move |args, _| {
        let results = run(Kernel::open(&args[0], "a SentencePiece model")?, &tensors(&args[1..])?)?;
        Ok(results.into_iter().map(Datum::from).collect())
    })
}

pub(super) fn tokenize(cx: &mut Context) -> Result<Values> {
    let (dtype, split_dtype, count) =
        (cx.attr("out_type")?, cx.attr("Tsplits")?, cx.output_types()?.len());
    let gives_several: bool = cx.attr("return_nbest")?;
    let tokenizing = kernel(move |model, args| {
        let is_best = !gives_several && args[1].to_i64s()?.iter().all(|n| (0..=1).contains(n));
        ensure!(is_best, Unimplemented, "only the best tokenization is supported, not a sample");
        let [starts, ends, reverses] = [3, 4, 5].map(|at| args[at].item::<bool>());
        let (starts, ends, reverses) = (starts?, ends?, reverses?);
        let tokens = Tokens::of(&args[0], |text| {
            let first = starts.then(|| model.marker(0, 0)).transpose()?;
            let last = ends.then(|| model.marker(1, text.len())).transpose()?;
            let tokens = first.into_iter().chain(model.encode(text)).chain(last);
            Ok(if reverses { tokens.rev().collect() } else { tokens.collect() })
        })?;
        let values = if dtype == DType::String { tokens.texts() } else { tokens.ids(dtype)? };
        Ok([[values, tokens.splits(split_dtype)?], tokens.spans(DType::I64)?].concat()[..count]
            .into())
    });
    tokenizing.shapes(vectors()).emit(cx)
}

pub(super) fn detokenize(cx: &mut Context) -> Result<Values> {
    let detokenizing = kernel(|model, args| {
        let pieces: Vec<_> = match args[0].data::<Bytes>() {
            Ok(pieces) => pieces.iter().map(|piece| &piece[..]).collect(),
            Err(_) => args[0].data()?.iter().map(|&id| model.piece(id)).collect::<Result<_>>()?,
        };
        let (reverses, mut texts) = (args[4].item::<bool>()?, vec![]);
        for row in split_ranges(&args[1], pieces.len())? {
            let row = pieces[row].iter().copied();
            texts.push(model.decode(&if reverses {
                Vec::from_iter(row.rev())
            } else {
                row.collect()
            })?);
        }
        Ok(vec![Tensor::vector(texts)])
    });
    detokenizing.shapes(vectors()).emit(cx)
}

pub(super) fn vocabulary_size(cx: &mut Context) -> Result<Values> {
    let counting = kernel(|model, _| Ok(vec![Tensor::scalar(model.pieces.len() as i32)]));
    counting.shapes([Shape::scalar()]).emit(cx)
}

pub(super) fn to_pieces(cx: &mut Context) -> Result<Values> {
    let naming = kernel(|model, args| {
        let pieces = args[0].data()?.iter().map(|&id| model.piece(id).map(Bytes::from));
        Ok(vec![Tensor::new(args[0].dims(), pieces.collect::<Result<_>>()?)?])
    });
    naming.shapes([cx.shape(cx.input(1)?)]).emit(cx)
}

pub(super) fn to_ids(cx: &mut Context) -> Result<Values> {
    let numbering = kernel(|model, args| {
        let ids = args[0].data::<Bytes>()?.iter().map(|piece| model.id(piece) as i32);
        Ok(vec![Tensor::new(args[0].dims(), ids.collect())?])
    });
    numbering.shapes([cx.shape(cx.input(1)?)]).emit(cx)
}
