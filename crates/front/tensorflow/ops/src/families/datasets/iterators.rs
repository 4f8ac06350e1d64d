//! Iterators: a cursor that the session keeps from run to run.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anabranch_ir::{Datum, Effects, Env, List, Type, Value, Values};
use anabranch_tensor::{Bytes, Result, Shape, Tensor, bail, err};

use super::functions::{Function, given_dataset};
use super::{Cursor, Dataset, Element, consume};
use crate::{Context, Kernel};

#[derive(Default)]
struct Iterator {
    /// Its name among the session's resources, unless it is anonymous.
    name: OnceLock<String>,
    cursor: Mutex<Option<Cursor>>,
}

impl Iterator {
    fn of(handle: &Datum) -> Result<&Self> {
        Kernel::open(handle, "an iterator")
    }

    fn of_node(cx: &Context) -> Result<Arc<Self>> {
        let (iterator, name) = (cx.shared(Self::default)?, cx.shared_name()?);
        iterator.name.get_or_init(|| name);
        Ok(iterator)
    }

    fn cursor(&self) -> MutexGuard<'_, Option<Cursor>> {
        self.cursor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next(&self, env: &Env) -> Result<Option<Element>> {
        match &mut *self.cursor() {
            Some(cursor) => cursor.next(env),
            None => bail!(FailedPrecondition, "the iterator's initializer has not run"),
        }
    }
}

pub(super) fn shared(cx: &mut Context) -> Result<Value> {
    Kernel::handle(Iterator::of_node(cx)?).single(cx)
}

pub(super) fn anonymous(cx: &mut Context) -> Result<Value> {
    let make = |_: &[Datum], _: &Env| Ok(vec![Datum::Opaque(Arc::<Iterator>::default())]);
    Kernel::general(Effects::WRITES, make).single(cx)
}

/// An iterator that starts on the dataset that `factory` gives, when it is first used.
pub(super) fn one_shot(cx: &mut Context, factory: Function) -> Result<Value> {
    let iterator = Iterator::of_node(cx)?;
    let kernel = Kernel::general(Effects::ALL, move |_, env| {
        let mut cursor = iterator.cursor();
        if cursor.is_none() {
            *cursor = Some(given_dataset(&factory(vec![], env)?)?.cursor());
        }
        Ok(vec![Datum::Opaque(iterator.clone())])
    });
    kernel.single(cx)
}

pub(super) fn start(cx: &mut Context) -> Result<Values> {
    let kernel = Kernel::general(Effects::ALL, |args, _| {
        *Iterator::of(&args[1])?.cursor() = Some(Dataset::of(&args[0])?.cursor());
        Ok(vec![])
    });
    kernel.emit(cx)
}

pub(super) fn next(cx: &mut Context) -> Result<Values> {
    consume(cx, |args, env| {
        Iterator::of(&args[0])?.next(env)?.ok_or_else(|| err!(OutOfRange, "end of sequence"))
    })
}

pub(super) fn next_optional(cx: &mut Context) -> Result<Value> {
    let kernel = Kernel::general(Effects::ALL, |args, env| {
        let components = Iterator::of(&args[0])?.next(env)?.unwrap_or_default();
        Ok(vec![
            List { items: components.into_iter().map(Some).collect(), ..List::default() }.into(),
        ])
    });
    kernel.types([Type::list(Type::Any, None)]).single(cx)
}

pub(super) fn to_name(cx: &mut Context) -> Result<Value> {
    let kernel = Kernel::general(Effects::MAY_FAIL, |args, _| {
        let Some(name) = Iterator::of(&args[0])?.name.get() else {
            bail!(Unimplemented, "an anonymous iterator has no string handle")
        };
        Ok(vec![Tensor::scalar(name.clone().into_bytes()).into()])
    });
    kernel.shapes([Shape::scalar()]).single(cx)
}

pub(super) fn from_name(cx: &mut Context) -> Result<Value> {
    let resources = cx.resources().clone();
    let kernel = Kernel::general(Effects::READS | Effects::MAY_FAIL, move |args, _| {
        let name = args[0].tensor()?.item::<Bytes>()?;
        let name = String::from_utf8_lossy(&name);
        let found = resources.get::<Iterator>(&name);
        Ok(vec![Datum::Opaque(found.ok_or_else(|| err!("'{name}' is not an iterator's handle"))?)])
    });
    kernel.single(cx)
}
