//! The preprocessors and linear models of the domain `ai.onnx.ml`, which scikit-learn's exporter writes.

use std::f64::consts::SQRT_2;

use anabranch_ir::Reduction;
use anabranch_library::formula::Term;
use anabranch_library::special::Function;
use anabranch_tensor::{DType, Result, Tensor, bail, ensure, err};

use super::reduction::position;
use super::text::look_up;
use super::{FLOATS, NodeSite, Op, several, single};

pub const OPS: &[Op] = &[
    single("ai.onnx.ml.ArrayFeatureExtractor", |s| {
        let x = if s.input(0).rank()? == 1 { s.input(0).expand(&[0]) } else { s.input(0) };
        Ok(x.gather(x.axis(-1)?, s.input(1).flatten()))
    }),
    single("ai.onnx.ml.Binarizer", |s| {
        let x = s.input(0);
        Ok(x.cast(DType::F64).gt(s.attr_or("threshold", 0.0)?).cast(x.dtype()))
    }),
    single("ai.onnx.ml.Scaler", |s| {
        let x =
            if s.input(0).dtype() == DType::F64 { s.input(0) } else { s.input(0).cast(DType::F32) };
        let [offset, scale] =
            [table(s, &["offset"])?, table(s, &["scale"])?].map(|it| it.cast(x.dtype()));
        Ok(((x - offset) * scale).cast(DType::F32))
    }),
    single("ai.onnx.ml.Imputer", |s| {
        let x = s.input(0);
        let is_missing = match x.dtype().is_float() {
            true if s.attr_or("replaced_value_float", 0f64)?.is_nan() => x.ne(x),
            true => x.eq(s.attr_or("replaced_value_float", 0.0)?),
            false => x.eq(s.attr_or("replaced_value_int64", 0)?),
        };
        let values = table(s, &["imputed_value_floats", "imputed_value_int64s"])?;
        Ok(is_missing.select(values.cast(x.dtype()), x))
    }),
    single("ai.onnx.ml.Normalizer", |s| {
        let (x, last) = (s.input(0).cast(DType::F32), [s.input(0).axis(-1)?]);
        let norm = match s.word("norm", &["MAX", "L1", "L2"])? {
            "MAX" => x.reduce(Reduction::Max, &last),
            "L1" => x.abs().sum(&last),
            _ => (x * x).sum(&last).sqrt(),
        };
        Ok(x / norm.eq(0).select(1, norm).expand(&last))
    })
    .giving(FLOATS),
    single("ai.onnx.ml.OneHotEncoder", |s| {
        let known = table(s, &["cats_int64s", "cats_strings"])?;
        let x = if known.dtype() == DType::String { s.input(0) } else { s.input(0).index() };
        let found = look_up(s, x, &known.known_tensor()?)?;
        if !s.attr_or("zeros", true)? {
            found.lt(known.dim(0)).require("a category is unknown", &[x])?;
        }
        Ok(found.expand(&[x.rank()?]).eq(s.iota(known.dim(0))).cast(DType::F32))
    })
    .giving(FLOATS),
    single("ai.onnx.ml.LabelEncoder", |s| {
        let keys = table(s, &["keys_tensor", "keys_int64s", "keys_floats", "keys_strings"])?;
        mapped(
            s,
            keys,
            table(s, &["values_tensor", "values_int64s", "values_floats", "values_strings"])?,
        )
    }),
    single("ai.onnx.ml.CategoryMapper", |s| {
        let (numbers, names) = (table(s, &["cats_int64s"])?, table(s, &["cats_strings"])?);
        let is_named = s.input(0).dtype() == DType::String;
        if is_named { mapped(s, names, numbers) } else { mapped(s, numbers, names) }
    }),
    single("ai.onnx.ml.LinearRegressor", |s| {
        let scores = linear(s, s.size(s.attr_or("targets", 1)?))?;
        transformed(scores, s.word("post_transform", TRANSFORMS)?)
    })
    .giving(FLOATS),
    several("ai.onnx.ml.LinearClassifier", |s| {
        let labels = table(s, &["classlabels_ints", "classlabels_strings"])?;
        let scores = linear(s, table(s, &["intercepts"])?.dim(0))?;
        let is_binary = scores.known_dim(1)? == 1 && labels.known_dim(0)? == 2;
        let transform = s.word("post_transform", TRANSFORMS)?;
        ensure!(
            !is_binary || transform == "NONE",
            Unimplemented,
            "one score for two classes cannot be transformed"
        );
        let chosen = if is_binary {
            scores.flatten().gt(0).index()
        } else {
            position(scores, Reduction::Max, 1)
        };
        let scores = if is_binary { s.concat(&[1 - scores, scores], 1) } else { scores };
        Ok(vec![labels.gather(0, chosen), transformed(scores, transform)?])
    }),
];

/// In the order of their codes.
pub const TRANSFORMS: &[&str] = &["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

pub fn transformed<'a>(scores: Term<'a>, transform: &str) -> Result<Term<'a>> {
    Ok(match transform {
        "NONE" => scores,
        "SOFTMAX" => scores.softmax(false),
        "LOGISTIC" => scores.sigmoid(),
        "SOFTMAX_ZERO" => scores.abs().le(1e-7).select(f64::NEG_INFINITY, scores).softmax(false),
        "PROBIT" => SQRT_2 * Function::InverseErf.of(&[2 * scores - 1]),
        _ => bail!(Unimplemented, "the transform {transform} is not supported"),
    })
}

/// The first of these attrs that the node has.
pub fn table<'a>(s: NodeSite<'a>, names: &[&str]) -> Result<Term<'a>> {
    let missing = || err!("{} needs the attribute '{}'", s.node.op, names.join("' or '"));
    Ok(s.constant(s.table(names)?.ok_or_else(missing)?))
}

/// The input as a row of features for each example.
pub fn examples(s: NodeSite) -> Term {
    let x = s.input(0);
    if x.ty().rank() == Some(1) { x.expand(&[0]) } else { x.expect_rank(2) }
}

fn linear<'a>(s: NodeSite<'a>, count: Term<'a>) -> Result<Term<'a>> {
    let weights = table(s, &["coefficients"])?.reshape(&[count, s.int(-1)]);
    let scores = examples(s).cast(DType::F32).matmul_transposed(false, weights, true);
    Ok(s.table(&["intercepts"])?.map_or(scores, |intercepts| scores + s.constant(intercepts)))
}

fn mapped<'a>(s: NodeSite<'a>, keys: Term<'a>, values: Term<'a>) -> Result<Term<'a>> {
    keys.require_shape_of(values)?;
    let (name, default) = match values.dtype() {
        DType::String => ("default_string", Tensor::scalar(b"_Unused".to_vec())),
        dtype if dtype.is_float() => ("default_float", Tensor::scalar(-0f32)),
        _ => ("default_int64", Tensor::scalar(-1i64)),
    };
    let default = s.constant(s.table(&["default_tensor", name])?.unwrap_or(default));
    let all = s.concat(&[values, default.flatten().cast(values.dtype())], 0);
    let found = look_up(s, s.input(0), &keys.known_tensor()?)?;
    Ok(all.gather(0, found.flatten()).reshape_as(found.shape()))
}
