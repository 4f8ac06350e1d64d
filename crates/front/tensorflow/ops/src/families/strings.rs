//! Ops on strings as bytes: hashing, joining, splitting and changing case.

use std::hash::Hasher;

use anabranch_tensor::{Bytes, DType, Element, Result, Shape, Tensor, bail, ensure, err};
use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};

use crate::Kernel;
use crate::elements::{
    broadcast, dims_of, integers, size, sparse_layout, sparse_shapes, split_ranges,
};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("StringToHashBucketFast", |s| hash_bucket(s, super::farmhash::fingerprint)),
    single("StringToHashBucket", |s| hash_bucket(s, murmur_hash)),
    single("StringToHashBucketStrong", |s| {
        let &[k0, k1] = &s.attr::<Vec<i64>>("key")?[..] else {
            bail!("a hash key has two numbers")
        };
        hash_bucket(s, move |text| strong_hash([k0, k1], text))
    }),
    single("StringLength", |s| {
        let by_chars = counts_chars(s)?;
        Ok(each(s, move |text| {
            Ok(if by_chars { char_starts(text).count() } else { text.len() } as i32)
        }))
    }),
    single("StringLower", |s| recase(s, <[u8]>::to_ascii_lowercase, str::to_lowercase)),
    single("StringUpper", |s| recase(s, <[u8]>::to_ascii_uppercase, str::to_uppercase)),
    single("StringStrip", |s| Ok(each(s, |text| Ok(strip(text).to_vec())))),
    single("StringJoin", |s| {
        let separator = separator(s)?;
        Ok(s.all_inputs()
            .into_iter()
            .reduce(|all, next| all + separator + next)
            .unwrap_or(s.zero(DType::String)))
    }),
    single("ReduceJoin", reduce_join),
    single("UnsortedSegmentJoin", segment_join),
    single("Substr", substr),
    several("StringSplit", |s| {
        let skip_empty = s.attr::<bool>("skip_empty")?;
        split(s, move |text, delimiters| match delimiters {
            [] => text.chunks(1).collect(),
            _ if text.is_empty() => vec![],
            _ => text
                .split(|byte| delimiters.contains(byte))
                .filter(|part| !(skip_empty && part.is_empty()))
                .collect(),
        })
    }),
    several("StringSplitV2", |s| {
        let cuts = usize::try_from(s.attr::<i64>("maxsplit")?).ok();
        split(s, move |text, separator| {
            split_like_python(text, separator, cuts.unwrap_or(usize::MAX))
        })
    }),
    several("StringNGrams", ngrams),
    single("EncodeBase64", |s| {
        let engine = if s.attr("pad")? { URL_SAFE } else { URL_SAFE_NO_PAD };
        Ok(each(s, move |text| Ok(engine.encode(text).into_bytes())))
    }),
    single("DecodeBase64", |s| {
        Ok(each(s, |text| {
            let engine = if text.ends_with(b"=") { &URL_SAFE } else { &URL_SAFE_NO_PAD };
            engine.decode(text).map_err(|error| err!("not base64: {error}"))
        }))
    }),
];

/// Applies `f` to each string of the first input.
pub(super) fn each<'a, T: Element>(
    s: NodeSite<'a>,
    f: impl Fn(&[u8]) -> Result<T> + Send + Sync + 'static,
) -> Term<'a> {
    type Rule<T> = Box<dyn Fn(&[u8]) -> Result<T> + Send + Sync>;
    fn boxed<T: Element>(f: Rule<T>) -> Kernel {
        Kernel::pure(move |args| {
            let results = args[0].data::<Bytes>()?.iter().map(|text| f(text));
            Ok(vec![Tensor::new(args[0].dims(), results.collect::<Result<_>>()?)?])
        })
    }
    s.call(boxed(Box::new(f)).shapes([s.input(0).known_shape()]))
}

/// TensorFlow's plain hash of a string.
pub(super) fn murmur_hash(text: &[u8]) -> u64 {
    murmur2::murmur64a(text, 0xDE_CAFC_AFFE)
}

fn strong_hash(key: [i64; 2], text: &[u8]) -> u64 {
    let mut hasher = siphasher::sip::SipHasher24::new_with_keys(key[0] as u64, key[1] as u64);
    hasher.write(text);
    hasher.finish()
}

fn hash_bucket<'a>(
    s: NodeSite<'a>,
    hash: impl Fn(&[u8]) -> u64 + Send + Sync + 'static,
) -> Result<Term<'a>> {
    let buckets = s.attr::<usize>("num_buckets")? as u64;
    ensure!(buckets > 0, "num_buckets must be positive");
    Ok(each(s, move |text| Ok((hash(text) % buckets) as i64)))
}

fn counts_chars(s: NodeSite) -> Result<bool> {
    match s.attr("unit")? {
        "BYTE" => Ok(false),
        "UTF8_CHAR" => Ok(true),
        other => bail!("there is no unit '{other}'"),
    }
}

/// The position of each byte that does not continue a UTF-8 character.
fn char_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(|&at| text[at] & 0xC0 != 0x80)
}

fn recase<'a>(
    s: NodeSite<'a>,
    ascii: fn(&[u8]) -> Bytes,
    unicode: fn(&str) -> String,
) -> Result<Term<'a>> {
    match s.attr("encoding")? {
        "" => Ok(each(s, move |text| Ok(ascii(text)))),
        "utf-8" => {
            Ok(each(s, move |text| Ok(unicode(&String::from_utf8_lossy(text)).into_bytes())))
        }
        other => bail!("the encoding must be '' or 'utf-8', not '{other}'"),
    }
}

/// C's white space, which unlike Rust's includes the vertical tab.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

pub(super) fn strip(text: &[u8]) -> &[u8] {
    let text = skip_spaces(text);
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}

fn separator(s: NodeSite) -> Result<Term> {
    Ok(s.constant(Tensor::scalar(s.attr::<&[u8]>("separator")?.to_vec())))
}

/// The first of the axes changes fastest in the joined text.
fn reduce_join(s: NodeSite) -> Result<Term> {
    let [x, axes] = s.inputs();
    let (dims, sorted) = (x.dims()?, super::reduction::distinct_axes(x, axes)?);
    let joined = axes
        .known_ints()?
        .into_iter()
        .rev()
        .map(|axis| x.axis(axis))
        .collect::<Result<Vec<_>>>()?;
    let kept: Vec<_> = (0..dims.len()).filter(|axis| !joined.contains(axis)).collect();
    let [outer, inner] =
        [&kept, &joined].map(|axes| axes.iter().map(|&axis| dims[axis]).collect::<Vec<_>>());
    let (rows, width) = (s.product(&outer), s.product(&inner));
    let ids = s.iota(rows).expand(&[1]).broadcast(&[rows, width]);
    let parts = x.transpose(&[kept, joined].concat()).reshape(&[rows, width]);
    let gaps = separator(s)?.only_where(s.iota(width).gt(0));
    let joined = s.apply("UnsortedSegmentJoin", &[], &[gaps + parts, ids, rows]).reshape(&outer);
    Ok(if s.attr("keep_dims")? { joined.expand(&sorted) } else { joined })
}

/// No separator follows empty strings at the start of a segment.
fn segment_join(s: NodeSite) -> Result<Term> {
    let ([x, ids, count], separator) = (s.inputs(), s.attr::<&[u8]>("separator")?.to_vec());
    let leading = ids.rank()?;
    let rest = x
        .dims()?
        .get(leading..)
        .map(<[_]>::to_vec)
        .ok_or_else(|| err!("the segment ids have too many axes"))?;
    let kernel = Kernel::pure(move |args| {
        ensure!(
            args[0].dims().starts_with(args[1].dims()),
            "the segment ids do not fit the strings"
        );
        let dims = [&[size(&args[2], "num_segments")?], &args[0].dims()[leading..]].concat();
        let (mut joined, width) =
            (Tensor::zeros(DType::String, &dims)?, dims[1..].iter().product::<usize>());
        let all = joined.data_mut::<Bytes>()?;
        for (id, row) in
            args[1].to_i64s()?.into_iter().zip(args[0].data::<Bytes>()?.chunks(width.max(1)))
        {
            ensure!((0..dims[0] as i64).contains(&id), "segment id {id} is out of range");
            for (all, next) in all[id as usize * width..].iter_mut().zip(row) {
                all.extend(if all.is_empty() { &[][..] } else { &separator });
                all.extend(next);
            }
        }
        joined.count_text(joined.text_len(), 0);
        Ok(vec![joined])
    });
    Ok(s.call(kernel.shapes([s.shape_of_sizes(&[&[count.scalar_index()], &rest[..]].concat())])))
}

fn substr(s: NodeSite) -> Result<Term> {
    let [x, start, len] = s.inputs();
    let is_simple = start.is_scalar() && len.is_scalar();
    let by_chars = counts_chars(s)?;
    let shape = if is_simple { x.known_shape() } else { (x.eq(x) & start.eq(len)).known_shape() };
    let kernel = Kernel::pure(move |args| {
        let dims = anabranch_tensor::broadcast_dims(args[0].dims(), args[1].dims())?;
        let [texts, starts, lens] = [0, 1, 2].map(|input| broadcast(&args[input], &dims));
        let (texts, starts, lens) = (texts?, starts?.to_i64s()?, lens?.to_i64s()?);
        let cut = |(at, text): (usize, &Bytes)| {
            let bounds: Vec<_> =
                if by_chars { char_starts(text).chain([text.len()]).collect() } else { vec![] };
            let count = if by_chars { bounds.len() - 1 } else { text.len() } as i64;
            let start = if starts[at] < 0 { starts[at] + count } else { starts[at] };
            ensure!(
                (0..=count).contains(&start),
                "position {} is outside a string of {count}",
                starts[at]
            );
            let end = if lens[at] < 0 { count } else { start.saturating_add(lens[at]).min(count) };
            let byte = |unit: i64| if by_chars { bounds[unit as usize] } else { unit as usize };
            Ok(text[byte(start)..byte(end)].to_vec())
        };
        Ok(vec![Tensor::new(
            &dims,
            texts.data()?.iter().enumerate().map(cut).collect::<Result<_>>()?,
        )?])
    });
    Ok(s.call(kernel.shapes([shape])))
}

/// Without a separator, runs of white space separate, and the end of the text counts as a cut.
fn split_like_python<'t>(mut text: &'t [u8], separator: &[u8], cuts: usize) -> Vec<&'t [u8]> {
    if cuts == 0 {
        return vec![text];
    }
    let mut parts = vec![];
    loop {
        let found = if separator.is_empty() {
            text = skip_spaces(text);
            text.iter().position(is_space)
        } else {
            text.windows(separator.len()).position(|window| window == separator)
        };
        let Some(at) = found.filter(|_| parts.len() < cuts) else { break };
        parts.push(&text[..at]);
        text = &text[at + separator.len()..];
    }
    let was_last_cut = parts.len() + 1 == cuts && !text.is_empty();
    parts
        .extend((!separator.is_empty() || !text.is_empty() || parts.len() == cuts).then_some(text));
    parts.extend((separator.is_empty() && was_last_cut).then_some(&[][..]));
    parts
}

fn split<'a>(
    s: NodeSite<'a>,
    cut: impl for<'t> Fn(&'t [u8], &[u8]) -> Vec<&'t [u8]> + Send + Sync + 'static,
) -> Result<Vec<Term<'a>>> {
    let kernel = Kernel::pure(move |args| {
        let ([_], separator) =
            (dims_of(&args[0], "the strings to split")?, args[1].item::<Bytes>()?);
        let rows: Vec<_> =
            args[0].data::<Bytes>()?.iter().map(|text| cut(text, &separator)).collect();
        let [indices, shape] =
            sparse_layout(&[vec![rows.len()], rows.iter().map(Vec::len).collect()])?;
        Ok(vec![
            indices,
            Tensor::vector(rows.iter().flatten().map(|part| part.to_vec()).collect()),
            shape,
        ])
    });
    s.kernel(kernel.shapes(sparse_shapes(2)))
}

fn ngrams(s: NodeSite) -> Result<Vec<Term>> {
    let text = |name| s.attr::<&[u8]>(name).map(<[u8]>::to_vec);
    let (separator, left, right) = (text("separator")?, text("left_pad")?, text("right_pad")?);
    let (widths, keep_short) =
        (s.attr::<Vec<usize>>("ngram_widths")?, s.attr::<bool>("preserve_short_sequences")?);
    let pad_width = usize::try_from(s.attr::<i64>("pad_width")?).ok();
    ensure!(
        widths.iter().chain(&pad_width).all(|&n| n < 1 << 20) && !widths.contains(&0),
        "an n-gram's width is out of range"
    );
    let kernel = Kernel::pure(move |args| {
        let words = args[0].data::<Bytes>()?;
        let (mut grams, mut splits) = (Vec::<Bytes>::new(), vec![0]);
        for row in split_ranges(&args[1], words.len())? {
            let padded = |pad: usize| -> Vec<&[u8]> {
                let words = words[row.clone()].iter().map(Vec::as_slice);
                std::iter::repeat_n(&left[..], pad)
                    .chain(words)
                    .chain(std::iter::repeat_n(&right[..], pad))
                    .collect()
            };
            let before = grams.len();
            for &width in &widths {
                let words = padded(pad_width.unwrap_or(usize::MAX).min(width - 1));
                grams.extend(words.windows(width).map(|gram| gram.join(&separator[..])));
            }
            if keep_short && grams.len() == before && !row.is_empty() {
                grams.push(padded(pad_width.unwrap_or(0)).join(&separator[..]));
            }
            splits.push(grams.len());
        }
        splits.truncate(args[1].len());
        Ok(vec![Tensor::vector(grams), integers(args[1].dtype(), args[1].dims(), &splits)?])
    });
    s.kernel(kernel.shapes([Shape::of_rank(1), s.input(1).expect_rank(1).known_shape()]))
}
