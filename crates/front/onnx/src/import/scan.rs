//! `Scan` and `SequenceMap`: loops over the rows of tensors, and over the elements of sequences.

use anabranch_ir::{Builder, Prim, Type, Value, Values};
use anabranch_library::formula::{Term, build};
use anabranch_tensor::{Result, Tensor, ensure, err};

use super::control::Frame;
use super::counters::is_counter;
use super::{Holder, Importer, Slot};
use crate::graph::Graph;

pub fn scan(importer: &mut Importer, b: &mut Builder, holder: Holder) -> Result<Values> {
    if holder.node.opset >= 9 {
        return scan_one(importer, b, holder, &holder.inputs_from(0)?, "scan_input_directions");
    }
    // Until opset 9 every input and output began with a batch axis.
    ensure!(holder.optional(0).is_none(), Unimplemented, "Scan's sequence_lens is not supported");
    let (body, inputs): (&Graph, _) = (holder.node.attr("body")?, holder.inputs_from(1)?);
    let limit = b.dim(*inputs.first().ok_or_else(|| err!("Scan needs an input"))?, 0)?;
    let truth = b.constant(Tensor::scalar(true));
    let frame = Frame { holder, body, limit: Some(limit), starts: truth, rows: &body.outputs };
    frame.stacked(importer, b, &[], &mut |importer, b, trip, _| {
        let rows = inputs.iter().map(|&x| b.gather(x, trip, 0)).collect::<Result<Values>>()?;
        Ok([truth].into_iter().chain(scan_one(importer, b, holder, &rows, "directions")?).collect())
    })
}

fn scan_one(
    importer: &mut Importer,
    b: &mut Builder,
    holder: Holder,
    inputs: &[Value],
    directions: &str,
) -> Result<Values> {
    let node = holder.node;
    let (body, scanned): (&Graph, usize) = (node.attr("body")?, node.attr("num_scan_inputs")?);
    let fits = (1..=inputs.len()).contains(&scanned) && body.inputs.len() >= inputs.len();
    ensure!(fits, "num_scan_inputs, the inputs and those of the body do not agree");
    let (states, sequences) = inputs.split_at(inputs.len() - scanned);
    let rows = body.outputs.get(states.len()..);
    let rows = rows.ok_or_else(|| err!("the body gives too few outputs"))?;
    let setting = |name: &str, at: usize| -> Result<i64> {
        Ok(node.attr_or::<&[i64]>(name, &[])?.get(at).copied().unwrap_or(0))
    };
    let sequences = build(b, sequences, |_, sequences| {
        let mut ordered: Vec<Term> = vec![];
        for (at, (&x, row)) in sequences.iter().zip(&body.inputs[states.len()..]).enumerate() {
            let rank = x.ty().rank().or(row.ty.shape().rank().map(|rank| rank + 1));
            let rank = rank.ok_or_else(|| err!(Unimplemented, "'{}' needs a rank", row.name))?;
            let x = x.expect_rank(rank);
            let x = x.move_axis(x.axis(setting("scan_input_axes", at)?)?, 0);
            let len = ordered.first().unwrap_or(&x).dim(0);
            x.dim(0).eq(len).require("the scanned inputs differ in length", &[x.shape(), len])?;
            ordered.push(if setting(directions, at)? == 0 { x } else { x.reverse(0) });
        }
        Ok(ordered)
    })?;
    let counts = |(at, &init)| is_counter(b, holder.scope, body, init, [at, at]);
    let counters = Vec::from_iter(states.iter().enumerate().map(counts));
    let (limit, truth) = (b.dim(sequences[0], 0)?, b.constant(Tensor::scalar(true)));
    let frame = Frame { holder, body, limit: Some(limit), starts: truth, rows };
    let results = frame.stacked(importer, b, states, &mut |importer, b, trip, carries| {
        let slot = |(&value, &is_counter): (&Value, _)| Slot { is_counter, ..value.into() };
        let mut args = Vec::from_iter(carries.iter().zip(&counters).map(slot));
        for &sequence in &sequences {
            args.push(b.gather(sequence, trip, 0)?.into());
        }
        let mut results = importer.subgraph(b, holder, body, &args, body.outputs.len())?;
        // Unlike a loop's carries, a scan's states keep their shapes.
        for (next, &old) in results.iter_mut().zip(carries) {
            *next = b.refine(*next, &b.ty(old).clone())?;
        }
        results.insert(0, truth);
        Ok(results)
    })?;
    build(b, &results, |_, results| {
        let mut results = results.to_vec();
        for (at, y) in results[states.len()..].iter_mut().enumerate() {
            let (direction, axis) =
                (setting("scan_output_directions", at)?, setting("scan_output_axes", at)?);
            *y = if direction == 0 { *y } else { y.reverse(0) };
            *y = if axis == 0 { *y } else { y.move_axis(0, y.axis(axis)?) };
        }
        Ok(results)
    })
}

pub fn sequence_map(importer: &mut Importer, b: &mut Builder, holder: Holder) -> Result<Values> {
    let (body, inputs): (&Graph, _) = (holder.node.attr("body")?, holder.inputs_from(0)?);
    let first = *inputs.first().ok_or_else(|| err!("SequenceMap needs an input"))?;
    let (limit, truth) = (b.prim(Prim::ListLen, &[first])?, b.constant(Tensor::scalar(true)));
    let frame = Frame { holder, body, limit: Some(limit), starts: truth, rows: &body.outputs };
    frame.lists(importer, b, &[], &mut |importer, b, trip, _| {
        let no_hint = b.int(-1);
        let item = |&x: &Value| match b.ty(x) {
            Type::List { element, .. } => {
                b.prim(Prim::ListGet(Type::clone(element)), &[x, trip, no_hint]).map(Slot::from)
            }
            _ => Ok(x.into()),
        };
        let args = inputs.iter().map(item).collect::<Result<Vec<_>>>()?;
        let results = importer.subgraph(b, holder, body, &args, body.outputs.len())?;
        Ok([truth].into_iter().chain(results).collect())
    })
}
