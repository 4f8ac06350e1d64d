//! Variables, whose contents stay on the device for as long as nothing else changes them.
//!
//! What a run writes reaches the variable itself when the run ends, or before a host op that could
//! see it. A large content is given as an array of the card's, which the host fetches when it reads it.

use std::any::Any;
use std::sync::{Arc, Weak};

use anabranch_ir::{Datum, Inst, Remote, Variable};
use anabranch_tensor::{Result, Tensor};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::value::{Val, Vals};
use super::{Attempt, Machine};
use crate::device::{Array, DeviceArray};
use crate::sites::BOOKKEEPING;

/// By the address of the variable.
#[derive(Default)]
pub struct Variables(FxHashMap<usize, Mirror>);

struct Mirror {
    variable: Weak<Variable>,
    array: Array,
    /// The variable's content that `array` equals, unless `array` is newer.
    content: Option<Content>,
}

enum Content {
    /// Holding it keeps anyone from changing it in place.
    Host(Tensor),
    Card(Weak<dyn Remote>),
}

fn key(variable: &Arc<Variable>) -> usize {
    Arc::as_ptr(variable).addr()
}

fn is_same_memory(a: &Tensor, b: &Tensor) -> bool {
    a.dims() == b.dims() && a.bytes().is_ok_and(|a| b.bytes().is_ok_and(|b| std::ptr::eq(a, b)))
}

impl Machine<'_> {
    pub(super) fn read_variable(&mut self, inst: &Inst, args: Vals) -> Result<Attempt> {
        let Val::Handle(Datum::Variable(variable)) = &args[0] else { return Ok(Err(args)) };
        let content = self.content(variable)?.map(Val::Array);
        let fits = |it: &Val| it.fits(self.executable.program.ty(inst.results[0]));
        Ok(content.filter(fits).map(|content| smallvec![content]).ok_or(args))
    }

    /// The variable's content, if that is a tensor.
    fn content(&mut self, variable: &Arc<Variable>) -> Result<Option<Array>> {
        let mirror = self.resident.variables.0.get(&key(variable));
        let (remote, gpu) = (variable.remote(), self.stream.gpu().index);
        let here = remote.as_ref().and_then(|it| {
            let array: &DeviceArray = (&**it as &dyn Any).downcast_ref()?;
            (array.gpu() == gpu).then_some((array, Arc::downgrade(it)))
        });
        let (array, content) = match (mirror, here) {
            (Some(Mirror { array, content: None, .. }), _) => return Ok(Some(array.clone())),
            (Some(Mirror { array, content: Some(Content::Card(old)), .. }), Some((_, new)))
                if old.ptr_eq(&new) =>
            {
                return Ok(Some(array.clone()));
            }
            (_, Some((array, new))) => {
                (self.stream.take_in(&[array])?.remove(0), Content::Card(new))
            }
            (_, None) => match (mirror, variable.snapshot().0) {
                (
                    Some(Mirror { array, content: Some(Content::Host(old)), .. }),
                    Some(Datum::Tensor(new)),
                ) if is_same_memory(old, &new) && old.dtype() == new.dtype() => {
                    return Ok(Some(array.clone()));
                }
                (_, Some(Datum::Tensor(new))) => (Array::from(new.clone()), Content::Host(new)),
                _ => return Ok(None),
            },
        };
        let weak = Arc::downgrade(variable);
        let mirror = Mirror { variable: weak, array: array.clone(), content: Some(content) };
        self.resident.variables.0.insert(key(variable), mirror);
        Ok(Some(array))
    }

    pub(super) fn write_variable(&mut self, args: Vals) -> Result<Attempt> {
        let [Val::Handle(Datum::Variable(variable)), content] = &args[..] else {
            return Ok(Err(args));
        };
        self.stream.settle()?;
        let mirrors = &mut self.resident.variables.0;
        match content {
            Val::Array(array) if !array.is_known() => {
                let (weak, array) = (Arc::downgrade(variable), array.clone());
                mirrors.insert(key(variable), Mirror { variable: weak, array, content: None });
            }
            _ => {
                mirrors.remove(&key(variable));
                variable.write(self.download(&args[1..])?.swap_remove(0))?;
            }
        }
        Ok(Ok(smallvec![]))
    }

    /// Ends a run. One that failed or was stopped keeps all that it wrote until then, and not only
    /// the values that the host happened to have.
    pub(super) fn finish_variables(&mut self) -> Result<()> {
        // The dispatches that compute the values may never have run.
        if self.stream.is_broken {
            return Ok(());
        }
        self.stream.ignore_stop();
        let has_written = self.resident.variables.0.values().any(|it| it.content.is_none());
        if self.stream.is_interrupted && has_written {
            // The gates and checks that are left all came after the last write.
            self.stream
                .settle()
                .or_else(|it| if self.stream.is_broken { Err(it) } else { Ok(()) })?;
        }
        self.store_variables()
    }

    /// Gives each variable what has been written to it.
    pub(super) fn store_variables(&mut self) -> Result<()> {
        let mirrors = &mut self.resident.variables.0;
        mirrors.retain(|_, mirror| mirror.variable.strong_count() > 0);
        let newer = mirrors.values_mut().filter(|it| it.content.is_none());
        let (large, small): (Vec<_>, Vec<_>) = newer.partition(|it| it.array.len() > BOOKKEEPING);
        if !large.is_empty() {
            let copies = self.stream.give_out(&Vec::from_iter(large.iter().map(|it| &it.array)))?;
            self.stream.wait()?;
            for (mirror, copy) in large.into_iter().zip(copies) {
                let copy: Arc<dyn Remote> = Arc::new(copy);
                mirror.content = Some(Content::Card(Arc::downgrade(&copy)));
                mirror.variable.upgrade().into_iter().for_each(|it| it.write_remote(copy.clone()));
            }
        }
        let tensors = self.stream.read_all(&Vec::from_iter(small.iter().map(|it| &it.array)))?;
        for (mirror, tensor) in small.into_iter().zip(tensors) {
            mirror.variable.upgrade().map(|it| it.write(tensor.clone().into())).transpose()?;
            mirror.content = Some(Content::Host(tensor));
        }
        Ok(())
    }
}
