//! The dataset ops that run a function of the library. It is imported on its own and interpreted.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use anabranch_graph::DataType;
use anabranch_ir::{Datum, Env, Values};
use anabranch_tensor::{Result, bail, ensure, err};
use smallvec::smallvec;

use super::sources::{integer, positive};
use super::{Cursor, Dataset, Element, Size, consume, detached, iterators, make};
use crate::Context;

/// A function of an element, and of whatever else its op passes.
pub(super) type Function = Arc<dyn Fn(Element, &Env) -> Result<Element> + Send + Sync>;

/// The attr in which such an op names its function.
pub(crate) fn function_attr(op: &str) -> &'static str {
    match op {
        "FilterDataset" | "ParallelFilterDataset" | "TakeWhileDataset" => "predicate",
        "OneShotIterator" => "dataset_factory",
        _ => "f",
    }
}

/// The translation of a node whose function is `function`.
pub(crate) fn translate(cx: &mut Context, function: Function) -> Result<Values> {
    let count = |attr| Ok(cx.node().get_opt::<Vec<DataType>>(attr)?.map_or(0, |types| types.len()));
    let (states, captures): (Result<usize>, Result<usize>) = (count("Tstate"), count("Targuments"));
    let (states, captures) = (states?, captures?);
    let op = cx.node().op.as_str();
    if op == "OneShotIterator" {
        return Ok(smallvec![iterators::one_shot(cx, function)?]);
    }
    // The operands are a dataset, the first state, and what the function captures.
    let parts = move |args: &[Datum]| -> Result<(Dataset, Element, Function)> {
        let (function, captured) = (function.clone(), args[1 + states..][..captures].to_vec());
        let closure =
            move |args: Element, env: &Env| function([args, captured.clone()].concat(), env);
        Ok((Dataset::of(&args[0])?, args[1..][..states].to_vec(), Arc::new(closure)))
    };
    let stage = match op {
        "ReduceDataset" => {
            return consume(cx, move |args, env| {
                let (input, mut state, step) = parts(&detached(args)?)?;
                let mut cursor = input.cursor();
                while let Some(element) = cursor.next(env)? {
                    state = step([state, element].concat(), env)?;
                }
                Ok(state)
            });
        }
        "FlatMapDataset" => flat_map,
        "InterleaveDataset" | "ParallelInterleaveDatasetV4" => {
            let dataset = make(cx, move |args| {
                let (input, _, function) = parts(args)?;
                let (cycle, block) = (&args[1 + captures], &args[2 + captures]);
                let is_given = integer(cycle)? != -1;
                ensure!(
                    is_given,
                    Unimplemented,
                    "a cycle's length must be given, since the order depends on it"
                );
                let lens =
                    [positive(cycle, "a cycle's length")?, positive(block, "a block's length")?];
                Ok(interleave(input, function, lens))
            });
            return Ok(smallvec![dataset?]);
        }
        "FilterDataset" | "ParallelFilterDataset" => filter,
        "TakeWhileDataset" => take_while,
        "ScanDataset" => scan,
        _ => map,
    };
    let keeps_size = cx.node().get_opt("preserve_cardinality")? == Some(true);
    let dataset = make(cx, move |args| {
        let (input, state, function) = parts(args)?;
        let size = if keeps_size { input.size } else { Size::Unknown };
        Ok(Dataset { size, ..stage(input, state, function) })
    })?;
    Ok(smallvec![dataset])
}

fn map(input: Dataset, _: Element, function: Function) -> Dataset {
    input.stage(Size::Unknown, move |input, env| {
        input.next(env)?.map(|element| function(element, env)).transpose()
    })
}

/// The dataset that a function gave.
pub(super) fn given_dataset(results: &[Datum]) -> Result<Dataset> {
    Dataset::of(results.first().ok_or_else(|| err!("the function must give a dataset"))?)
}

fn flat_map(input: Dataset, _: Element, function: Function) -> Dataset {
    input.flat_map(move |element, env| given_dataset(&function(element, env)?))
}

/// Takes `block` elements in turn from each of `cycle` datasets. One that ends gives up its turn,
/// and the next takes its place.
fn interleave(input: Dataset, function: Function, [cycle, block]: [u64; 2]) -> Dataset {
    Dataset::new(Size::Unknown, move || {
        let (mut outer, function) = (input.cursor(), function.clone());
        let (mut open, mut turn, mut taken) = (BTreeMap::<u64, Cursor>::new(), 0, 0);
        Cursor::new(move |env| {
            loop {
                if let Entry::Vacant(place) = open.entry(turn) {
                    if let Some(element) = outer.next(env)? {
                        place.insert(given_dataset(&function(element, env)?)?.cursor());
                    } else {
                        let Some((&next, _)) = open.range(turn..).chain(&open).next() else {
                            return Ok(None);
                        };
                        turn = next;
                    }
                }
                let element = open.get_mut(&turn).map_or(Ok(None), |it| it.next(env))?;
                taken += 1;
                if element.is_none() {
                    open.remove(&turn);
                }
                if element.is_none() || taken == block {
                    (turn, taken) = ((turn + 1) % cycle, 0);
                }
                if element.is_some() {
                    return Ok(element);
                }
            }
        })
    })
}

fn holds(predicate: &Function, element: &Element, env: &Env) -> Result<bool> {
    match &predicate(element.clone(), env)?[..] {
        [answer] => answer.tensor()?.item(),
        _ => bail!("a predicate must give one bool"),
    }
}

fn filter(input: Dataset, _: Element, predicate: Function) -> Dataset {
    input.stage(Size::Unknown, move |input, env| {
        while let Some(element) = input.next(env)? {
            if holds(&predicate, &element, env)? {
                return Ok(Some(element));
            }
        }
        Ok(None)
    })
}

fn take_while(input: Dataset, _: Element, predicate: Function) -> Dataset {
    input.stage(Size::Unknown, move |input, env| match input.next(env)? {
        Some(element) if holds(&predicate, &element, env)? => Ok(Some(element)),
        _ => Ok(None),
    })
}

fn scan(input: Dataset, mut state: Element, step: Function) -> Dataset {
    input.stage(Size::Unknown, move |input, env| {
        let Some(element) = input.next(env)? else { return Ok(None) };
        let mut results = step([state.clone(), element].concat(), env)?;
        ensure!(results.len() >= state.len(), "the function must give the next state");
        let element = results.split_off(state.len());
        state = results;
        Ok(Some(element))
    })
}
