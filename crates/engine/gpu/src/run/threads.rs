//! Loops that run as one shader: what it takes, and what its rows make of lists and tensors.

use std::rc::Rc;

use anabranch_ir::{Combine, Prim, Value};
use anabranch_tensor::{Result, Tensor};

use super::Machine;
use super::frame::Frame;
use super::value::{List, Val, Vals};
use crate::device::Array;
use crate::kernels;
use crate::threads::{Carried, Loop, Role};

/// The host runs fewer trips than this on integers that it has in less time than a wait takes.
const MIN_HOST_TRIPS: u64 = 100;
/// Stacking a list pays if trips may read one in so many of its elements.
const ELEMENTS_PER_TRIP: u64 = 64;

/// The rows of a list or tensor that trips set.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    step: isize,
}

impl<'a> Machine<'a> {
    /// Gives the last carries, having emptied `carries`. Gives `None` if the loop is to run trip by
    /// trip, as it must to fail.
    pub(super) fn in_threads(
        &mut self,
        frame: &Frame,
        shader: &Loop,
        carries: &mut Vals,
    ) -> Result<Option<Vals>> {
        let mut trips = None;
        if let Some(counted) = shader.counted {
            for (carried, carry) in shader.carries.iter().zip(carries.iter_mut()) {
                if matches!(carried.role, Role::Counter(_)) {
                    self.learn(std::slice::from_mut(carry))?;
                }
            }
            let limit = self.value(frame, counted.limit);
            let first = self.integer(&carries[counted.counter.carry])?;
            trips = counted.trips_between(first, self.integer(&limit)?).filter(|&it| it > 0);
            if trips.is_none() {
                return Ok(None);
            }
        }
        let (mut starts, mut spans, mut inputs) = (vec![], vec![], vec![]);
        for (carried, carry) in shader.carries.iter().zip(carries.iter()) {
            let span = match (carried.role, carry) {
                (Role::Rows(rows), _) => {
                    let first = self.integer(&carries[rows.induction.carry])?;
                    span(
                        carry,
                        carried,
                        i128::from(first) + i128::from(rows.offset),
                        rows.induction.step,
                        trips,
                    )
                }
                (Role::Pushed(_), Val::List(list)) => {
                    span(carry, carried, list.len as i128, 1, trips)
                }
                _ => {
                    starts.push(Some(carry.array()?.clone()));
                    continue;
                }
            };
            let Some(span) = span else { return Ok(None) };
            spans.push(span);
            starts.push(None);
        }
        for &input in &shader.inputs {
            let Some(input) = self.input(frame, input, trips)? else { return Ok(None) };
            inputs.push(input);
        }
        let host_has_all = starts.iter().flatten().chain(&inputs).all(Array::is_known);
        if shader.is_integral && host_has_all && trips.is_some_and(|it| it < MIN_HOST_TRIPS) {
            return Ok(None);
        }

        let Some(ends) = shader.run(&mut self.stream, &frame.env, trips, &starts, &inputs)? else {
            return Ok(None);
        };
        let mut spans = spans.into_iter();
        let finish = |((carry, start), end): ((Val, Option<Array>), Array)| match start {
            None if let Some(span) = spans.next() => self.set_rows(carry, span, end),
            _ => Ok(Val::Array(end)),
        };
        carries.drain(..).zip(starts).zip(ends).map(finish).collect::<Result<_>>().map(Some)
    }

    fn integer(&mut self, scalar: &Val) -> Result<i64> {
        Ok(self.stream.read(scalar.array()?)?.to_i64s()?[0])
    }

    /// A tensor from outside the loop, or a list's stacked elements.
    fn input(&mut self, frame: &Frame, value: Value, trips: Option<u64>) -> Result<Option<Array>> {
        let element = self.executable.program.ty(value).element();
        match (self.value(frame, value), element.and_then(|it| it.dtype().zip(it.fixed_dims()))) {
            (Val::List(list), Some((dtype, row))) => {
                // An enclosing loop would stack the list again on each of its trips.
                let most = ELEMENTS_PER_TRIP.saturating_mul(trips.unwrap_or(1));
                if !self.trips.is_empty() && list.as_rows().is_none() && list.len as u64 > most {
                    return Ok(None);
                }
                if let Some(rows) = self.rows(&list, dtype, &row)? {
                    return Ok(Some(rows));
                }
                let dims = Tensor::vector(row.iter().map(|&dim| dim as i64).collect());
                let args = [self.download(&[Val::List(list)])?, vec![dims.into()]].concat();
                let stacked =
                    anabranch_interp::eval(&Prim::ListStack(dtype), args, &[], &frame.env);
                Ok(stacked.and_then(|mut it| it.remove(0).into_tensor()).ok().map(Array::from))
            }
            (other, _) => Ok(other.array().ok().cloned()),
        }
    }

    fn set_rows(&mut self, target: Val, Span { first, step }: Span, rows: Array) -> Result<Val> {
        let (count, integer) = (rows.dims()[0], |n: usize| Array::from(Tensor::scalar(n as i64)));
        if step == -1 && !rows.is_empty() {
            let (flip, dims) = (Prim::Slice { axis: 0, stride: -1 }, rows.dims().to_vec());
            let rows =
                kernels::run(&mut self.stream, &flip, vec![rows, integer(count - 1)], &dims)?;
            return self.set_rows(target, Span { first: first + 1 - count, step: 1 }, rows);
        }
        let is_leading = (first, step) == (0, 1);
        match target {
            Val::Array(x) if x.is_empty() => Ok(Val::Array(x)),
            Val::Array(x) if is_leading && x.dims()[0] == count => {
                Ok(Val::Array(rows.reshaped(x.dims())))
            }
            Val::Array(x) => {
                let (dims, set) = (
                    x.dims().to_vec(),
                    Prim::UpdateSlice { axis: 0, stride: step, combine: Combine::Set },
                );
                let args = vec![x, rows.reshaped(&[&[count], &dims[1..]].concat()), integer(first)];
                kernels::run(&mut self.stream, &set, args, &dims).map(Val::Array)
            }
            Val::List(mut shared) => {
                let list = Rc::make_mut(&mut shared);
                let new = List { len: count, rows: Some(rows), ..List::default() };
                if is_leading && list.positions().all(|it| it < count) {
                    (list.rows, list.written) = (new.rows, new.written);
                } else {
                    let positions =
                        (0..count).map(|i| first.wrapping_add_signed(i as isize * step));
                    let items = positions.zip((0..count).filter_map(|i| new.get(i)));
                    items.for_each(|(at, item)| list.written.insert_mut(at, item));
                }
                list.len = list.len.max(first + if step == 1 { count } else { 0 });
                Ok(Val::List(shared))
            }
            Val::Handle(_) => Ok(target),
        }
    }
}

/// The rows from `first` on that so many trips set, if `target` takes every one of them.
fn span(
    target: &Val,
    carried: &Carried,
    first: i128,
    step: i64,
    trips: Option<u64>,
) -> Option<Span> {
    let row = &carried.dims[..];
    let room = match (target, carried.role) {
        (Val::List(list), _) if !list.element_shape.admits(row) => return None,
        (Val::List(list), Role::Pushed(_)) => list.max_len.unwrap_or(usize::MAX),
        (Val::List(list), _) => list.len,
        (Val::Array(x), _) => {
            let (&rows, own) = x.dims().split_first()?;
            row.strip_suffix(own).filter(|rest| rest.iter().all(|&dim| dim == 1)).and(Some(rows))?
        }
        (Val::Handle(_), _) => return None,
    };
    let last = first.checked_add(i128::from(trips? - 1).checked_mul(step.into())?)?;
    let is_inside = [first, last].iter().all(|row| (0..room as i128).contains(row));
    is_inside.then_some(Span { first: first as usize, step: step as isize })
}
