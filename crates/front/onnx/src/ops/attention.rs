//! Attention, its linear kind, and rotary embeddings. Each works with the heads along axis 1.

use anabranch_ir::Reduction;
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, ensure};

use super::recurrent::sweep;
use super::{NodeSite, Op, several, single};

pub const OPS: &[Op] = &[
    several("Attention", attention),
    several("LinearAttention", linear),
    single("RotaryEmbedding", rotary),
];

/// `[batch, steps, heads * size]` as `[batch, heads, steps, size]`, unless it is that already.
fn by_heads<'a>(s: NodeSite<'a>, x: Term<'a>, attr: &str) -> Result<Term<'a>> {
    if x.rank()? == 4 {
        return Ok(x);
    }
    let ([batch, steps, width], heads) = (x.dims_of_rank()?, s.size(s.attr(attr)?));
    Ok(x.reshape(&[batch, steps, heads, width / heads]).transpose(&[0, 2, 1, 3]))
}

/// Undoes [`by_heads`] for the result of an op on `input`.
fn like<'a>(y: Term<'a>, input: Term<'a>) -> Result<Term<'a>> {
    let ([batch, heads, steps, size], y) = (y.dims_of_rank()?, y.cast(input.dtype()));
    let joined = || y.transpose(&[0, 2, 1, 3]).reshape(&[batch, steps, heads * size]);
    Ok(if input.rank()? == 4 { y } else { joined() })
}

/// `a · b`, where each head of `b` serves a group of those of `a`.
fn grouped<'a>(a: Term<'a>, b: Term<'a>, transposes: bool) -> Result<Term<'a>> {
    let [batch, heads, rows, size] = a.dims_of_rank()?;
    let stacked = a.reshape(&[batch, b.dim(1), heads / b.dim(1) * rows, size]);
    let product = stacked.matmul_transposed(false, b, transposes);
    Ok(product.reshape(&[batch, heads, rows, product.dim(3)]))
}

fn attention(s: NodeSite) -> Result<Vec<Term>> {
    let query = by_heads(s, s.input(0), "q_num_heads")?.widened();
    let present = |position| {
        let new = by_heads(s, s.input(position), "kv_num_heads")?;
        Ok::<_, anabranch_tensor::Error>(
            s.optional(position + 3).map_or(new, |it| s.concat(&[it, new], 2)),
        )
    };
    let (key, value, dtype) = (present(1)?, present(2)?, query.dtype());
    let scale =
        s.attr_opt("scale")?.map_or(query.dim(3).cast(dtype).rsqrt(), |it| s.number(dtype, it));
    let raw = grouped(query * scale, key.widened(), true)?;
    let cap = s.attr_or("softcap", 0.0)?;
    let capped = if cap > 0.0 { (raw / cap).tanh() * cap } else { raw };
    let bias = bias(s, raw)?;
    let biased = bias.map_or(capped, |bias| capped + bias);
    // A row that may see no key gets no weights.
    let sees =
        bias.map(|bias| bias.ne(f64::NEG_INFINITY).reduce(Reduction::Max, &[3]).expand(&[3]));
    let guarded = |x| sees.map_or(x, |sees| Term::only_where(x, sees));
    let precise =
        if s.attr_opt("softmax_precision")? == Some(DType::F64) { DType::F64 } else { dtype };
    let weights = guarded(guarded(biased).cast(precise).softmax(false).cast(dtype));
    let y = like(grouped(weights, value.cast(dtype), false)?, s.input(0))?;
    let mode: usize = s.attr_or("qk_matmul_output_mode", 0)?;
    ensure!(mode < 4, "qk_matmul_output_mode must be from 0 to 3");
    Ok(vec![y, key, value, [raw, capped, biased, weights][mode].cast(y.dtype())])
}

/// What is added to `scores`, with four axes: minus infinity where a key is hidden.
fn bias<'a>(s: NodeSite<'a>, scores: Term<'a>) -> Result<Option<Term<'a>>> {
    let (queries, keys, dtype) = (scores.dim(2), scores.dim(3), scores.dtype());
    let (zero, hidden) = (s.zero(dtype), s.number(dtype, f64::NEG_INFINITY));
    let valid = s.optional(6).map(|lengths| lengths.expand_to(4));
    let offset = s.optional(4).map(|past| past.dim(2)).or(valid.map(|it| it - queries));
    let ahead = s.iota(keys) - (s.iota(queries).expand(&[1]) + offset.unwrap_or(s.int(0)));
    let (left, right) = (s.attr_or("left_window_size", -1)?, s.attr_or("right_window_size", -1)?);
    let conditions = [
        s.attr_or("is_causal", false)?.then(|| ahead.le(0)),
        (left >= 0).then(|| ahead.ge(-left)),
        (right >= 0).then(|| ahead.le(right)),
        valid.map(|valid| s.iota(keys).lt(valid)),
    ];
    let mut bias =
        conditions.into_iter().flatten().reduce(|a, b| a & b).map(|it| it.select(zero, hidden));
    if let Some(mask) = s.optional(3) {
        let mask =
            if mask.dtype() == DType::Bool { mask.select(zero, hidden) } else { mask.cast(dtype) };
        let (last, mut widths) = (mask.axis(-1)?, vec![[s.int(0); 2]; mask.rank()?]);
        widths[last][1] = (keys - mask.dim(last)).max(0);
        let mask = mask.pad(&widths, hidden)?;
        bias = Some(bias.map_or(mask, |bias| bias + mask));
    }
    bias.map(|it| Ok(it.expand(&Vec::from_iter(0..4usize.saturating_sub(it.rank()?))))).transpose()
}

fn linear(s: NodeSite) -> Result<Vec<Term>> {
    ensure!(s.attr_or("v_num_heads", 0i64)? == 0, Unimplemented, "v_num_heads is not supported");
    let heads = |position, attr| by_heads(s, s.input(position).widened(), attr);
    let (query, key, value) =
        (heads(0, "q_num_heads")?, heads(1, "kv_num_heads")?, heads(2, "kv_num_heads")?);
    let rule = s.word("update_rule", &["gated_delta", "gated", "delta", "linear"])?;
    let decay = rule.contains("gated").then(|| heads(4, "kv_num_heads")).transpose()?;
    let rate =
        rule.contains("delta").then(|| s.input(5).widened().transpose(&[0, 2, 1]).expand(&[3]));
    let ([batch, count, steps, size], dtype) = (query.dims_of_rank()?, query.dtype());
    let scale = Some(s.attr_or("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let scale = scale.map_or(size.cast(dtype).rsqrt(), |scale| s.number(dtype, scale));
    let dims = [batch, key.dim(1), size, value.dim(3)];
    let first = s.optional(3).map_or(s.zeros(dtype, &dims), |past| past.cast(dtype));
    let results = sweep(*s, steps, false, &[first], &[batch, count, dims[3]], &|time, states| {
        let (row, column) =
            (|x| Term::at(x, 2, time).expand(&[2]), |x| Term::at(x, 2, time).expand(&[3]));
        let state = decay.map_or(states[0], |decay| states[0] * column(decay).exp());
        let change =
            rate.map_or(row(value), |rate| row(rate) * (row(value) - row(key).matmul(state)));
        let state = state + column(key) * change;
        Ok((grouped(row(query), state, false)?.squeeze(&[2]) * scale, vec![state]))
    })?;
    let state = results[1].cast(s.optional(3).unwrap_or(s.input(0)).dtype());
    Ok(vec![like(results[0].move_axis(0, 2), s.input(0))?, state])
}

fn rotary(s: NodeSite) -> Result<Term> {
    let x = by_heads(s, s.input(0), "num_heads")?.widened();
    let turned = Some(s.attr_or("rotary_embedding_dim", 0)?).filter(|&size| size > 0);
    let turned = turned.map_or(x.dim(3), |size| s.size(size));
    let [cos, sin] = [1, 2].map(|position| {
        let cache = s.input(position).widened();
        s.optional(3).map_or(cache, |places| cache.gather(0, places)).expect_rank(3).expand(&[1])
    });
    let (half, is_interleaved) = (turned / 2, s.attr_or("interleaved", false)?);
    let (second, stride) = if is_interleaved { (s.int(1), 2) } else { (half, 1) };
    let [a, b] = [s.int(0), second].map(|start| x.strided(3, start, half, stride));
    let pairs = s.stack(&[cos * a - sin * b, sin * a + cos * b], 3 + usize::from(is_interleaved));
    let y = pairs.reshape(&[x.dim(0), x.dim(1), x.dim(2), turned]);
    let rest = (!turned.is(x.dim(3))).then(|| x.slice(3, turned, x.dim(3) - turned));
    like(rest.map_or(y, |rest| s.concat(&[y, rest], 3)), s.input(0))
}
