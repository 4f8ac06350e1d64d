//! The datasets that run no function, each made from its op's operands.

use anabranch_ir::{Datum, Env};
use anabranch_tensor::{Result, Tensor, bail, ensure, memory};

use super::{Cursor, Dataset, Element, Size};
use crate::elements::cells;
use crate::families::variants::{from_rows, rows_of};

pub(super) fn integer(operand: &Datum) -> Result<i64> {
    operand.tensor()?.item()
}

pub(super) fn flag(operand: &Datum) -> Result<bool> {
    operand.tensor()?.item()
}

pub(super) fn positive(operand: &Datum, what: &str) -> Result<u64> {
    let Some(n @ 1..) = count(operand)? else { bail!("{what} must be positive") };
    Ok(n)
}

/// A count, or `None` for a negative one, which means all.
fn count(operand: &Datum) -> Result<Option<u64>> {
    Ok(integer(operand)?.try_into().ok())
}

/// The dataset whose element `i` is `nth(i)`.
pub(super) fn indexed(len: u64, nth: impl Fn(u64) -> Element + Send + Sync + 'static) -> Dataset {
    let nth = std::sync::Arc::new(nth);
    Dataset::new(Size::Exactly(len), move || {
        let (mut positions, nth) = (0..len, nth.clone());
        Cursor::new(move |_| Ok(positions.next().map(&*nth)))
    })
}

pub(super) fn range(args: &[Datum]) -> Result<Dataset> {
    let (start, stop, step) = (integer(&args[0])?, integer(&args[1])?, integer(&args[2])?);
    ensure!(step != 0, "a range's step must not be zero");
    let span = if (start < stop) == (step > 0) { stop.abs_diff(start) } else { 0 };
    Ok(indexed(span.div_ceil(step.unsigned_abs()), move |i| {
        vec![Tensor::scalar(start.wrapping_add(step.wrapping_mul(i as i64))).into()]
    }))
}

pub(super) fn single(args: &[Datum]) -> Result<Dataset> {
    let element = args.to_vec();
    Ok(indexed(1, move |_| element.clone()))
}

pub(super) fn slices(args: &[Datum]) -> Result<Dataset> {
    let columns: Vec<_> = args.iter().map(rows_of).collect::<Result<_>>()?;
    let len = columns.first().map_or(0, Vec::len);
    ensure!(columns.iter().all(|rows| rows.len() == len), "the components differ in length");
    Ok(indexed(len as u64, move |i| columns.iter().map(|rows| rows[i as usize].clone()).collect()))
}

pub(super) fn take(args: &[Datum]) -> Result<Dataset> {
    let input = Dataset::of(&args[0])?;
    let Some(mut left) = count(&args[1])? else { return Ok(input) };
    let size = match input.size {
        Size::Exactly(len) => Size::Exactly(len.min(left)),
        Size::Endless => Size::Exactly(left),
        Size::Unknown => Size::Unknown,
    };
    Ok(input.stage(size, move |input, env| {
        let Some(fewer) = left.checked_sub(1) else { return Ok(None) };
        left = fewer;
        input.next(env)
    }))
}

pub(super) fn skip(args: &[Datum]) -> Result<Dataset> {
    let input = Dataset::of(&args[0])?;
    let Some(mut left) = count(&args[1])? else { return Ok(indexed(0, |_| vec![])) };
    let size = match input.size {
        Size::Exactly(len) => Size::Exactly(len.saturating_sub(left)),
        other => other,
    };
    Ok(input.stage(size, move |input, env| {
        while left > 0 && input.next(env)?.is_some() {
            left -= 1;
        }
        input.next(env)
    }))
}

pub(super) fn repeat(args: &[Datum]) -> Result<Dataset> {
    repeated(Dataset::of(&args[0])?, &args[1])
}

pub(super) fn repeated(input: Dataset, passes: &Datum) -> Result<Dataset> {
    let passes = count(passes)?;
    let size = match (input.size, passes) {
        (Size::Exactly(0), _) | (_, Some(0)) => Size::Exactly(0),
        (Size::Exactly(len), Some(passes)) => Size::Exactly(len.saturating_mul(passes)),
        (_, None) => Size::Endless,
        (other, Some(_)) => other,
    };
    Ok(Dataset::new(size, move || {
        let (input, mut cursor, mut done) = (input.clone(), Cursor(None), 0);
        Cursor::new(move |env| {
            let mut element = cursor.next(env)?;
            // An endless repetition ends at a pass that has no element.
            let mut is_fresh = false;
            while element.is_none() && passes.map_or(!is_fresh, |passes| done < passes) {
                (cursor, done, is_fresh) = (input.cursor(), done + 1, true);
                element = cursor.next(env)?;
            }
            Ok(element)
        })
    }))
}

pub(super) fn batch(args: &[Datum]) -> Result<Dataset> {
    batches(args, args[2..].last().map_or(Ok(false), flag)?, |_, parts| from_rows(&parts))
}

/// The batches of the first operand, of the size that the second gives. `join` makes each
/// component, given its number.
pub(super) fn batches(
    args: &[Datum],
    drops: bool,
    join: impl Fn(usize, Vec<Datum>) -> Result<Datum> + Clone + Send + Sync + 'static,
) -> Result<Dataset> {
    let (input, len) = (Dataset::of(&args[0])?, positive(&args[1], "a batch's size")?);
    let size = match input.size {
        Size::Exactly(all) => Size::Exactly(if drops { all / len } else { all.div_ceil(len) }),
        other => other,
    };
    Ok(input.stage(size, move |input, env| {
        let mut elements = vec![];
        while (elements.len() as u64) < len
            && let Some(element) = input.next(env)?
        {
            memory::ensure_slots::<Datum>((elements.len() + 1) * (element.len() + 1))?;
            elements.push(element);
        }
        if elements.is_empty() || (drops && (elements.len() as u64) < len) {
            return Ok(None);
        }
        let width = elements[0].len();
        ensure!(elements.iter().all(|it| it.len() == width), "the elements differ in structure");
        let column = |at: usize| join(at, elements.iter().map(|it| it[at].clone()).collect());
        (0..width).map(column).collect::<Result<_>>().map(Some)
    }))
}

pub(super) fn shard(args: &[Datum]) -> Result<Dataset> {
    let (input, shards) = (Dataset::of(&args[0])?, positive(&args[1], "the number of shards")?);
    let Some(mut skipped) = count(&args[2])?.filter(|&index| index < shards) else {
        bail!("there is no such shard among {shards}")
    };
    let size = match input.size {
        Size::Exactly(len) => Size::Exactly(len.saturating_sub(skipped).div_ceil(shards)),
        other => other,
    };
    Ok(input.stage(size, move |input, env| {
        for _ in 0..std::mem::replace(&mut skipped, shards - 1) {
            let Some(_) = input.next(env)? else { break };
        }
        input.next(env)
    }))
}

pub(super) fn unique(args: &[Datum]) -> Result<Dataset> {
    let mut seen = rustc_hash::FxHashSet::default();
    Ok(Dataset::of(&args[0])?.stage(Size::Unknown, move |input, env| {
        while let Some(element) = input.next(env)? {
            let [only] = &element[..] else { bail!("the elements must have one component") };
            memory::ensure_slots::<Datum>(seen.len() + 1)?;
            if seen.insert(Vec::from_iter(cells(only.tensor()?)?.into_iter().map(Vec::from))) {
                return Ok(Some(element));
            }
        }
        Ok(None)
    }))
}

pub(super) fn assert_size(args: &[Datum]) -> Result<Dataset> {
    let (expected, mut seen) = (count(&args[1])?, 0);
    let size = expected.map_or(Size::Endless, Size::Exactly);
    Ok(Dataset::of(&args[0])?.stage(size, move |input, env| {
        let element = input.next(env)?;
        seen += u64::from(element.is_some());
        let holds = match element {
            Some(_) => expected.is_none_or(|len| seen <= len),
            None => expected == Some(seen),
        };
        ensure!(holds, FailedPrecondition, "the dataset does not have the asserted size");
        Ok(element)
    }))
}

pub(super) fn unbatch(args: &[Datum]) -> Result<Dataset> {
    Ok(Dataset::of(&args[0])?.flat_map(|element, _| slices(&element)))
}

pub(super) fn zip(args: &[Datum]) -> Result<Dataset> {
    ensure!(!args.is_empty(), "there is nothing to zip");
    let inputs: Vec<_> = args.iter().map(Dataset::of).collect::<Result<_>>()?;
    let size = inputs.iter().fold(Size::Endless, |size, input| match (size, input.size) {
        (Size::Exactly(a), Size::Exactly(b)) => Size::Exactly(a.min(b)),
        (Size::Endless, other) | (other, Size::Endless) => other,
        _ => Size::Unknown,
    });
    Ok(Dataset::new(size, move || {
        let mut cursors: Vec<_> = inputs.iter().map(Dataset::cursor).collect();
        Cursor::new(move |env: &Env| {
            let parts = cursors.iter_mut().map(|cursor| cursor.next(env));
            Ok(parts.collect::<Result<Option<Vec<_>>>>()?.map(|parts| parts.concat()))
        })
    }))
}

pub(super) fn concatenate(args: &[Datum]) -> Result<Dataset> {
    let (first, second) = (Dataset::of(&args[0])?, Dataset::of(&args[1])?);
    let size = match (first.size, second.size) {
        (Size::Exactly(a), Size::Exactly(b)) => Size::Exactly(a.saturating_add(b)),
        (Size::Endless, _) | (_, Size::Endless) => Size::Endless,
        _ => Size::Unknown,
    };
    Ok(Dataset::new(size, move || {
        let (mut first, mut second) = (first.cursor(), second.cursor());
        Cursor::new(move |env| first.next(env)?.map_or_else(|| second.next(env), |it| Ok(Some(it))))
    }))
}
