//! Lists, which are the host's business but for their elements. What is out of the ordinary, and
//! every failure, is left to the interpreter.

use std::rc::Rc;

use anabranch_interp::{partial_shape, unwritten_dims};
use anabranch_ir::{Datum, Inst, Prim, Type};
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, memory};
use smallvec::smallvec;

use super::tensors::check;
use super::value::{List, Val, Vals};
use super::{Attempt, Machine};
use crate::device::Array;

fn known(value: &Val) -> Option<Tensor> {
    value.array().ok()?.known()
}

fn index(value: &Val) -> Option<usize> {
    usize::try_from(value.array().ok()?.integer()?).ok()
}

/// A length for which the interpreter, too, would find the memory.
fn length(value: &Val) -> Option<usize> {
    index(value).filter(|len| memory::ensure_slots::<Option<Datum>>(*len).is_ok())
}

fn shape(value: &Val) -> Option<Shape> {
    partial_shape(&known(value)?.into()).ok()
}

impl List {
    fn admits(&self, item: &Val) -> bool {
        !matches!(item, Val::Array(array) if !self.element_shape.admits(array.dims()))
    }

    fn unwritten_dims(&self, hint: &Val, typed: &Shape) -> Option<Dims> {
        let rows = self.rows.iter().filter_map(|_| self.get(0));
        let items = rows.chain(self.written.values().cloned());
        let mut written = items.map(|item| Ok(Shape::fixed(item.array()?.dims())));
        unwritten_dims(&self.element_shape, &shape(hint)?, typed, &mut written).ok()
    }

    /// Its first rows, if they are all that it has.
    pub(super) fn as_rows(&self) -> Option<&Array> {
        self.rows.as_ref().filter(|rows| rows.dims()[0] == self.len && self.written.is_empty())
    }
}

/// Changes the list that is the first operand.
fn edit(mut args: Vals, change: impl FnOnce(&mut List, Vals)) -> Vals {
    let mut list = args.remove(0);
    if let Val::List(list) = &mut list {
        change(Rc::make_mut(list), args);
    }
    smallvec![list]
}

impl<'a> Machine<'a> {
    pub(super) fn list(&mut self, inst: &Inst, prim: &Prim, mut args: Vals) -> Result<Attempt> {
        let numbers = match prim {
            Prim::ListNew(_) => 0..args.len(),
            Prim::ListSet => 1..2,
            Prim::ListPush => 0..0,
            _ => 1..args.len(),
        };
        self.learn(&mut args[numbers])?;
        // What a loop does on every trip is checked below, more quickly.
        if !matches!(prim, Prim::ListGet(_) | Prim::ListPop(_) | Prim::ListSet | Prim::ListPush) {
            check(prim, &args)?;
        }
        let ty = self.executable.program.ty(inst.results[inst.results.len() - 1]);
        let result = match (prim, &args[..]) {
            (Prim::ListNew(_), [len, promised, max_len]) => {
                let new = |(len, element_shape)| {
                    List { len, element_shape, max_len: index(max_len), ..List::default() }.into()
                };
                length(len).zip(shape(promised)).map(new)
            }
            (Prim::ListFromTensor, [Val::Array(x), promised])
                if self.stream.gpu().features.holds(x.dtype()) =>
            {
                let (len, rows) = (x.dims()[0], Some(x.clone()));
                let new =
                    |element_shape| List { len, rows, element_shape, ..List::default() }.into();
                shape(promised).map(new)
            }
            (Prim::ListStack(dtype), [Val::List(list), hint]) => {
                self.stack(list, *dtype, hint, ty)?.map(Val::Array).filter(|it| it.fits(ty))
            }
            (Prim::ListLen, [Val::List(list)]) => {
                Some(Val::Array(Tensor::scalar(list.len as i64).into()))
            }
            (Prim::ListElementShape, [Val::List(list)]) => {
                let element_shape = list.element_shape.clone();
                return Ok(Err(smallvec![List { element_shape, ..List::default() }.into()]));
            }
            (Prim::ListGet(_), [Val::List(list), at, hint])
                if let Some(at) = index(at).filter(|&at| at < list.len) =>
            {
                self.element(list, at, hint, ty)?
            }
            (Prim::ListPop(_), [Val::List(list), hint]) if list.len > 0 => {
                let last = list.len - 1;
                let Some(item) = self.element(list, last, hint, ty)? else {
                    return Ok(Err(args));
                };
                let mut results = edit(args, |list, _| list.resize(last));
                results.push(item);
                return Ok(Ok(results));
            }
            (Prim::ListSet, [Val::List(list), at, item])
                if let Some(at) = index(at).filter(|&at| at < list.len && list.admits(item)) =>
            {
                let set =
                    |list: &mut List, mut rest: Vals| list.written.insert_mut(at, rest.remove(1));
                return Ok(Ok(edit(args, set)));
            }
            (Prim::ListPush, [Val::List(list), item])
                if list.admits(item) && list.max_len.is_none_or(|most| list.len < most) =>
            {
                memory::ensure_slots::<(usize, Val)>(list.written.size() + 1)?;
                return Ok(Ok(edit(args, |list, mut rest| {
                    list.written.insert_mut(list.len, rest.remove(0));
                    list.len += 1;
                })));
            }
            (Prim::ListResize, [Val::List(_), len]) if let Some(len) = length(len) => {
                return Ok(Ok(edit(args, |list, _| list.resize(len))));
            }
            _ => None,
        };
        match result {
            Some(result) => Ok(Ok(smallvec![result])),
            None => check(prim, &args).map(|_| Err(args)),
        }
    }

    fn element(&mut self, list: &List, at: usize, hint: &Val, ty: &Type) -> Result<Option<Val>> {
        let item = match (list.get(at), ty) {
            (None, Type::Tensor(dtype, typed))
                if let Some(dims) = list.unwritten_dims(hint, typed) =>
            {
                Some(Val::Array(self.zeros(*dtype, &dims)?))
            }
            (None, Type::List { len, .. }) => {
                Some(List { len: len.unwrap_or(0), ..List::default() }.into())
            }
            (item, _) => item,
        };
        Ok(item.filter(|item| item.fits(ty)))
    }

    fn stack(&mut self, list: &List, dtype: DType, hint: &Val, ty: &Type) -> Result<Option<Array>> {
        let typed = ty.shape().and_then(Shape::dims).and_then(|dims| dims.get(1..));
        let typed = typed.map_or(Shape::UNKNOWN, |dims| dims.iter().copied().collect());
        list.unwritten_dims(hint, &typed).map_or(Ok(None), |row| self.rows(list, dtype, &row))
    }

    /// The elements of a list as one array, if they all have this dtype and these dimensions and
    /// the host does not have them anyway.
    pub(super) fn rows(
        &mut self,
        list: &List,
        dtype: DType,
        row: &[usize],
    ) -> Result<Option<Array>> {
        let first = list.rows.as_ref().filter(|rows| rows.dims()[0] > 0);
        let is_row = |array: &&Array| array.dtype() == dtype && array.dims() == row;
        let written =
            list.written.iter().map(|(&i, it)| Some((i, it.array().ok().filter(is_row)?)));
        let Some(written) = written.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let dims = [&[list.len], row].concat();
        if first.is_some_and(|rows| rows.dtype() != dtype || rows.dims()[1..] != *row) {
            return Ok(None);
        } else if let Some(rows) = first.and(list.as_rows()) {
            return Ok(Some(rows.clone()));
        } else if first.into_iter().chain(written.iter().map(|it| it.1)).all(Array::is_known) {
            return Ok(None);
        }
        let stacked = match list.positions().count() == list.len {
            true => self.stream.allocate(dtype, &dims)?,
            false => {
                let zeros = self.zeros(dtype, &dims)?;
                crate::kernels::writable(&mut self.stream, zeros)?
            }
        };
        self.stream.copy_rows(&stacked, &Vec::from_iter(first.map(|rows| (0, rows))))?;
        self.stream.copy_rows(&stacked, &written)?;
        Ok(Some(stacked))
    }

    /// `ZerosLike` and `Accumulate`, on tensors and lists alike.
    pub(super) fn tangent(&mut self, prim: &Prim, mut args: Vals) -> Result<Attempt> {
        if !self.is_ordinary(&args[0], args.get(1)) {
            return Ok(Err(args));
        }
        let x = args.remove(0);
        let result = match prim {
            Prim::ZerosLike => self.zeros_like(&x)?,
            _ => self.accumulate(x, args.remove(0))?,
        };
        Ok(Ok(smallvec![result]))
    }

    /// Whether `x` holds only numbers that the device can add, and `y` has the same form.
    fn is_ordinary(&self, x: &Val, y: Option<&Val>) -> bool {
        match (x, y) {
            (Val::Array(x), _) => {
                let holds = x.dtype() != DType::Bool && self.stream.gpu().features.holds(x.dtype());
                holds && y.is_none_or(|y| y.fits(&x.ty()))
            }
            (Val::List(x), None) => x.written.values().all(|item| self.is_ordinary(item, None)),
            (Val::List(x), Some(Val::List(y))) => {
                let pairs = |i| x.get(i).is_none_or(|it| self.is_ordinary(&it, y.get(i).as_ref()));
                x.len == y.len
                    && x.element_shape.meet(&y.element_shape).is_some()
                    && y.positions().all(pairs)
            }
            _ => false,
        }
    }

    fn zeros_like(&mut self, x: &Val) -> Result<Val> {
        let Val::List(list) = x else {
            return self.zeros(x.array()?.dtype(), x.array()?.dims()).map(Val::Array);
        };
        let mut zeros = List::clone(list);
        zeros.rows = list.rows.as_ref().map(|it| self.zeros(it.dtype(), it.dims())).transpose()?;
        let mut previous: Option<Val> = None;
        for (&i, item) in &list.written {
            let same = previous.filter(|it| it.array().is_ok_and(|it| item.fits(&it.ty())));
            let item = same.map_or_else(|| self.zeros_like(item), Ok)?;
            zeros.written.insert_mut(i, item.clone());
            previous = Some(item);
        }
        Ok(zeros.into())
    }

    fn accumulate(&mut self, x: Val, y: Val) -> Result<Val> {
        let (mut x, y) = match (x, y) {
            (Val::List(x), Val::List(y)) => (x, y),
            (Val::Array(x), y) => return self.add(x, y.array()?.clone()).map(Val::Array),
            (x, _) => return Ok(x),
        };
        let sum = Rc::make_mut(&mut x);
        sum.element_shape = sum.element_shape.meet(&y.element_shape).unwrap_or_default();
        if let (Some(a), Some(b)) = (sum.as_rows(), y.as_rows()) {
            sum.rows = Some(self.add(a.clone(), b.clone())?);
            return Ok(Val::List(x));
        }
        for (i, item) in y.positions().filter_map(|i| Some((i, y.get(i)?))) {
            let item = match sum.get(i) {
                Some(old) => self.accumulate(old, item)?,
                None => item,
            };
            sum.written.insert_mut(i, item);
        }
        Ok(Val::List(x))
    }
}
