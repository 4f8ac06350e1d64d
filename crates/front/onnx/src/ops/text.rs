//! Ops on strings and tokens.

use anabranch_ir::{Effects, Type};
use anabranch_library::elements::{cast, doubles};
use anabranch_library::formula::Term;
use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, ensure, err};
use rustc_hash::FxHashMap;

use super::{FLOATS, NodeSite, Op, single};

pub const OPS: &[Op] = &[
    single("StringConcat", |s| Ok(s.input(0) + s.input(1))),
    single("TfIdfVectorizer", count_grams).giving(FLOATS),
];

/// Bytes for each element, which are equal just if the elements are, or both are NaN.
fn keys(tensor: &Tensor) -> Result<Vec<Bytes>> {
    let canonical = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
    Ok(match tensor.dtype() {
        DType::String => tensor.data::<Bytes>()?.into(),
        dtype if dtype.is_float() => {
            doubles(tensor)?.into_iter().map(|x| canonical(x).to_le_bytes().into()).collect()
        }
        _ => cast(tensor, DType::I64)?
            .to_i64s()?
            .into_iter()
            .map(|n| n.to_le_bytes().into())
            .collect(),
    })
}

/// The last position of each element of `x` in `table`, or the table's length if it is not there.
pub fn look_up<'a>(s: NodeSite<'a>, x: Term<'a>, table: &Tensor) -> Result<Term<'a>> {
    let (ours, theirs, missing) = (x.dtype(), table.dtype(), table.len() as i64);
    let is_alike = ours.is_float() == theirs.is_float() && ours.is_integer() == theirs.is_integer();
    ensure!(is_alike, "cannot look {ours} up among keys of {theirs}");
    let positions: FxHashMap<_, _> = keys(table)?.into_iter().zip(0..).collect();
    s.routine(&[x], Type::Tensor(DType::I64, x.known_shape()), Effects::MAY_FAIL, move |args| {
        let found = keys(args[0])?.into_iter().map(|key| *positions.get(&key).unwrap_or(&missing));
        Tensor::new(args[0].dims(), found.collect())
    })
}

fn count_grams(s: NodeSite) -> Result<Term> {
    let pool =
        s.table(&["pool_int64s", "pool_strings"])?.ok_or_else(|| err!("the pool is missing"))?;
    let (starts, columns): (Vec<usize>, Vec<usize>) =
        (s.attr("ngram_counts")?, s.attr("ngram_indexes")?);
    let (shortest, longest): (usize, usize) =
        (s.attr("min_gram_length")?, s.attr("max_gram_length")?);
    let (skips, width) =
        (s.attr::<usize>("max_skip_count")?, columns.iter().max().map_or(0, |it| it + 1));
    let (tokens, mut grams) = (keys(&pool)?, vec![]);
    for (at, (&start, &end)) in
        starts.iter().zip(starts.iter().skip(1).chain([&pool.len()])).enumerate()
    {
        let part =
            tokens.get(start..end).ok_or_else(|| err!("ngram_counts does not fit the pool"))?;
        grams.extend(part.chunks_exact(at + 1).map(<[_]>::to_vec));
    }
    ensure!(grams.len() == columns.len(), "ngram_indexes needs an entry for each n-gram");
    let mut weights = anabranch_tensor::memory::filled(1f32, width)?;
    for (&column, &weight) in columns.iter().zip(s.attr_or::<&[f32]>("weights", &[])?) {
        weights[column] = weight;
    }
    let (columns, longest): (FxHashMap<_, _>, _) =
        (grams.into_iter().zip(columns).collect(), longest.min(starts.len()));
    let x = s.input(0);
    let (last, mut dims) = (x.axis(-1)?, x.known_dims()?);
    dims[last] = Some(width);
    let counts = s.routine(
        &[x],
        Type::Tensor(DType::F32, Shape::from_iter(dims)),
        Effects::MAY_FAIL,
        move |args| {
            let (tokens, len) = (keys(args[0])?, args[0].dims()[last]);
            let mut counts =
                Tensor::zeros(DType::F32, &[&args[0].dims()[..last], &[width]].concat())?;
            for (row, counts) in
                tokens.chunks(len.max(1)).zip(counts.data_mut::<f32>()?.chunks_mut(width.max(1)))
            {
                for size in shortest.max(1)..=longest {
                    for step in 1..=if size == 1 { 1 } else { (skips + 1).min(len) } {
                        for span in row.windows((size - 1) * step + 1) {
                            let gram = Vec::from_iter(span.iter().step_by(step).cloned());
                            columns
                                .get(&gram)
                                .into_iter()
                                .for_each(|&column| counts[column] += 1.0);
                        }
                    }
                }
            }
            Ok(counts)
        },
    )?;
    Ok(match s.word("mode", &["TF", "IDF", "TFIDF"])? {
        "TF" => counts,
        "IDF" => counts.min(1) * s.constant(Tensor::vector(weights)),
        _ => counts * s.constant(Tensor::vector(weights)),
    })
}
