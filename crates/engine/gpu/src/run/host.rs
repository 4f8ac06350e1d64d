//! Primitives that the interpreter runs, on operands that are brought back from the device.

use anabranch_ir::{Datum, Effects, Env, Inst, Prim, Type};
use anabranch_tensor::{Result, Tensor, memory};
use smallvec::SmallVec;

use super::Machine;
use super::value::{Val, Vals};
use crate::device::Array;
use crate::sites::is_transfer;

impl Machine<'_> {
    pub(super) fn on_host(
        &mut self,
        inst: &Inst,
        prim: &Prim,
        args: Vals,
        env: &Env,
    ) -> Result<Vals> {
        let data = self.download(&args)?;
        drop(args);
        if inst.effects.intersects(Effects::READS | Effects::WRITES | Effects::KEPT) {
            self.stream.settle()?;
        }
        let is_stateful = |host| !is_transfer(host) && !inst.effects.is_repeatable();
        if matches!(prim, Prim::Host(host) if is_stateful(host))
            || data.iter().any(|datum| matches!(datum, Datum::Variable(_) | Datum::List(_)))
        {
            self.store_variables()?;
        }
        if matches!(prim, Prim::Host(_)) {
            // The device works meanwhile.
            self.stream.flush()?;
        }
        let program = &self.executable.program;
        let types: SmallVec<[Type; 1]> =
            inst.results.iter().map(|&result| program.ty(result).clone()).collect();
        let results = anabranch_interp::eval(prim, data, &types, env)?;
        self.tally(self.executable.sites.number(inst)).on_host += 1;
        Ok(results.into_iter().map(Val::from).collect())
    }

    /// These values on the host, after at most one wait.
    pub(super) fn download(&mut self, values: &[Val]) -> Result<Vec<Datum>> {
        let mut arrays = vec![];
        values.iter().for_each(|value| collect(value, &mut arrays));
        let mut tensors = self.stream.read_all(&Vec::from_iter(&arrays))?.into_iter();
        values.iter().map(|value| assemble(value, &mut tensors)).collect()
    }
}

fn collect(value: &Val, arrays: &mut Vec<Array>) {
    match value {
        Val::Array(array) => arrays.push(array.clone()),
        Val::List(list) => {
            list.positions().filter_map(|i| list.get(i)).for_each(|item| collect(&item, arrays));
        }
        Val::Handle(_) => {}
    }
}

/// `value`, with the next of `tensors` for each array that [`collect`] finds.
fn assemble(value: &Val, tensors: &mut std::vec::IntoIter<Tensor>) -> Result<Datum> {
    Ok(match value {
        Val::Array(_) => tensors.next().expect("one for each array").into(),
        Val::List(list) => {
            let mut items = memory::filled(None, list.len)?;
            for i in list.positions() {
                items[i] = list.get(i).map(|item| assemble(&item, tensors)).transpose()?;
            }
            let (element_shape, max_len) = (list.element_shape.clone(), list.max_len);
            anabranch_ir::List { items, element_shape, max_len }.into()
        }
        Val::Handle(handle) => handle.clone(),
    })
}
