//! Variables, whose contents stay on the device for as long as nothing else changes them.
//!
//! What a run writes reaches the variable itself when the run ends, or before a host op that could
//! see it.

use std::sync::{Arc, Weak};

use anabranch_ir::{Datum, Inst, Variable};
use anabranch_tensor::{Result, Tensor};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::value::{Val, Vals};
use super::{Attempt, Machine};
use crate::device::Array;

/// By the address of the variable.
#[derive(Default)]
pub struct Variables(FxHashMap<usize, Mirror>);

struct Mirror {
    variable: Weak<Variable>,
    array: Array,
    /// The variable's content that `array` equals, unless `array` is newer. Holding it keeps anyone
    /// from changing it in place.
    content: Option<Tensor>,
}

fn key(variable: &Arc<Variable>) -> usize {
    Arc::as_ptr(variable).addr()
}

fn is_same_memory(a: &Tensor, b: &Tensor) -> bool {
    a.dims() == b.dims() && a.bytes().is_ok_and(|a| b.bytes().is_ok_and(|b| std::ptr::eq(a, b)))
}

impl Machine<'_> {
    pub(super) fn read_variable(&mut self, inst: &Inst, args: Vals) -> Attempt {
        let Val::Handle(Datum::Variable(variable)) = &args[0] else { return Err(args) };
        let mirrors = &mut self.resident.variables.0;
        let mirror = mirrors.get(&key(variable));
        let array = match (mirror, variable.snapshot().0) {
            (Some(Mirror { array, content: None, .. }), _) => array.clone(),
            (Some(Mirror { array, content: Some(old), .. }), Some(Datum::Tensor(new)))
                if is_same_memory(old, &new) && old.dtype() == new.dtype() =>
            {
                array.clone()
            }
            (_, Some(Datum::Tensor(new))) => {
                let (array, weak) = (Array::from(new.clone()), Arc::downgrade(variable));
                let mirror = Mirror { variable: weak, array: array.clone(), content: Some(new) };
                mirrors.insert(key(variable), mirror);
                array
            }
            _ => return Err(args),
        };
        let content = Val::Array(array);
        let fits = content.fits(self.executable.program.ty(inst.results[0]));
        if fits { Ok(smallvec![content]) } else { Err(args) }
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
        let newer: Vec<_> = mirrors.values_mut().filter(|it| it.content.is_none()).collect();
        let tensors = self.stream.read_all(&Vec::from_iter(newer.iter().map(|it| &it.array)))?;
        for (mirror, tensor) in newer.into_iter().zip(tensors) {
            mirror.variable.upgrade().map(|it| it.write(tensor.clone().into())).transpose()?;
            mirror.content = Some(tensor);
        }
        Ok(())
    }
}
