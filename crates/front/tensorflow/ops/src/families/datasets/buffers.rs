//! The datasets that hold several elements at once: to shuffle, window, pad or remember them.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anabranch_ir::{Datum, Env, Prim};
use anabranch_library::random::philox::{Philox, Words};
use anabranch_tensor::{Bytes, Dims, Result, Tensor, ensure, err, memory};

use super::sources::{batches, flag, indexed, integer, positive};
use super::{Cursor, Dataset, Element, Size};
use crate::families::lists::stacked;
use crate::kernel::evaluate;

/// Reads on until `held` has `len` elements or there are no more.
fn fill(held: &mut VecDeque<Element>, len: u64, input: &mut Cursor, env: &Env) -> Result<()> {
    while (held.len() as u64) < len
        && let Some(element) = input.next(env)?
    {
        memory::ensure_slots::<Datum>((held.len() + 1) * (element.len() + 1))?;
        held.push_back(element);
    }
    Ok(())
}

fn seeded(seeds: [u64; 2]) -> Words {
    Philox { key: seeds[0], counter: u128::from(seeds[1]) << 64 }.words()
}

/// The order is TensorFlow's. If it `varies`, each pass draws its seeds from the given ones.
pub(super) fn shuffle(args: &[Datum], varies: bool) -> Result<Dataset> {
    const WHOLE: i64 = -2;
    let input = Dataset::of(&args[0])?;
    let len =
        if integer(&args[1])? == WHOLE { u64::MAX } else { positive(&args[1], "a buffer's size")? };
    let seeds = match [integer(&args[2])?, integer(&args[3])?] {
        [0, 0] => [0, 1].map(|salt| RandomState::new().hash_one(salt)),
        given => given.map(|seed| seed as u64),
    };
    let source = Mutex::new(seeded(seeds));
    Ok(Dataset::new(input.size, move || {
        let mut source = source.lock().unwrap_or_else(PoisonError::into_inner);
        let mut words = seeded(if varies { [(); 2].map(|()| source.u32().into()) } else { seeds });
        let (mut input, mut held) = (input.cursor(), VecDeque::new());
        Cursor::new(move |env| {
            fill(&mut held, len, &mut input, env)?;
            let chosen = (words.u32() as usize).checked_rem(held.len());
            Ok(chosen.and_then(|at| held.swap_remove_front(at)))
        })
    }))
}

/// After one whole pass, the others repeat it.
pub(super) fn cache(args: &[Datum]) -> Result<Dataset> {
    let in_memory = args[1].tensor()?.item::<Bytes>()?.is_empty();
    ensure!(in_memory, Unimplemented, "a dataset can be cached only in memory");
    let (input, whole) = (Dataset::of(&args[0])?, Arc::new(OnceLock::<Dataset>::new()));
    Ok(Dataset::new(input.size, move || {
        if let Some(whole) = whole.get() {
            return whole.cursor();
        }
        let (mut input, mut seen, whole) = (input.cursor(), VecDeque::new(), whole.clone());
        Cursor::new(move |env| {
            let count = seen.len();
            fill(&mut seen, count as u64 + 1, &mut input, env)?;
            let element = seen.get(count).cloned();
            if element.is_none() {
                let all = std::mem::take(&mut seen);
                whole.get_or_init(|| indexed(count as u64, move |at| all[at as usize].clone()));
            }
            Ok(element)
        })
    }))
}

/// Each element has a dataset for each component.
pub(super) fn window(args: &[Datum]) -> Result<Dataset> {
    let [len, shift, stride] = [1, 2, 3].map(|at| positive(&args[at], "a window's size or step"));
    let (shift, stride, drops) = (shift?, stride?, flag(&args[4])?);
    let (input, span) =
        (Dataset::of(&args[0])?, (len? - 1).saturating_mul(stride).saturating_add(1));
    let size = match input.size {
        Size::Exactly(all) if drops => Size::Exactly(all.saturating_sub(span - 1).div_ceil(shift)),
        Size::Exactly(all) => Size::Exactly(all.div_ceil(shift)),
        other => other,
    };
    let (mut held, mut passed) = (VecDeque::new(), 0);
    Ok(input.stage(size, move |input, env| {
        for _ in 0..std::mem::replace(&mut passed, shift) {
            if held.pop_front().is_none() && input.next(env)?.is_none() {
                break;
            }
        }
        fill(&mut held, span, input, env)?;
        let first: Option<&Element> = held.front().filter(|_| !drops || held.len() as u64 == span);
        let component = |at: usize| {
            let parts = Vec::from_iter(
                held.iter().step_by(stride as usize).filter_map(|it| it.get(at).cloned()),
            );
            Datum::Opaque(Arc::new(indexed(parts.len() as u64, move |i| {
                vec![parts[i as usize].clone()]
            })))
        };
        Ok(first.map(|first| (0..first.len()).map(component).collect()))
    }))
}

/// After the input and the batch's size come a shape and a filler for each component.
pub(super) fn padded_batch(args: &[Datum]) -> Result<Dataset> {
    let (count, given) = (args.len() / 2 - 1, crate::kernel::tensors(&args[2..])?);
    let drops = args.get(2 + 2 * count).map_or(Ok(false), flag)?;
    batches(args, drops, move |component, parts| {
        ensure!(component < count, "a component has no padded shape");
        let (parts, wanted) = (crate::kernel::tensors(&parts)?, given[component].to_i64s()?);
        let misfit =
            |part: &Tensor| err!(DataLoss, "shape {} cannot be padded to {wanted:?}", part.shape());
        if let Some(part) = parts.iter().find(|part| part.rank() != wanted.len()) {
            return Err(err!("{}", misfit(part).message()));
        }
        let longest = |axis: usize| parts.iter().map(|part| part.dims()[axis]).max().unwrap_or(0);
        let dims = Dims::from_iter(
            (0..wanted.len()).map(|axis| wanted[axis].try_into().unwrap_or_else(|_| longest(axis))),
        );
        let padded = |part: &Tensor| {
            let high: Option<Dims> =
                dims.iter().zip(part.dims()).map(|(all, own)| all.checked_sub(*own)).collect();
            let pad = Prim::Pad {
                low: Dims::from_elem(0, dims.len()),
                high: high.ok_or_else(|| misfit(part))?,
            };
            evaluate(&pad, &[part.clone(), given[count + component].clone()])
        };
        Ok(stacked(&parts.iter().map(padded).collect::<Result<Vec<_>>>()?)?.into())
    })
}
