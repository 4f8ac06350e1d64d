//! A frame that is no loop becomes a function for the dataflow executor, and a call of it.

use anabranch_tensor::{Error, Result};
use rustc_hash::FxHashMap;

use super::{Image, Recovery};
use crate::frames::FrameId;
use crate::structure::dataflow_call;
use crate::structure::scopes::ScopeId;
use crate::{Function, Node, NodeId, Port};

impl Recovery<'_, '_> {
    pub(super) fn wrap_frame(
        &mut self,
        frame: FrameId,
        entered: &[(NodeId, Port)],
        scope: ScopeId,
        why: &Error,
    ) -> Result<()> {
        let mut function = Function::new(format!("{}_dataflow", self.frames.frames[frame.0].name));
        let (mut copies, mut pending) = (FxHashMap::default(), vec![frame]);
        while let Some(inner) = pending.pop() {
            let (frames, steps): (Vec<_>, Vec<_>) =
                self.steps[inner.0].iter().partition(|&&id| self.graph[id].is_enter());
            pending.extend(frames.into_iter().map(|&id| self.frames.of_outputs(id)));
            for &id in self.frames.frames[inner.0].enters.iter().chain(steps) {
                copies.insert(id, function.body.add_unique(self.graph[id].clone()));
            }
        }
        for (enter, _) in entered {
            let node = &mut function.body[copies[enter]];
            (node.inputs, node.controls) = (vec![], vec![]);
        }
        for id in function.body.ids() {
            function.body[id].inputs.iter_mut().for_each(|port| port.node = copies[&port.node]);
            function.body[id].controls.iter_mut().for_each(|control| *control = copies[control]);
        }
        for &(enter, port) in entered {
            let arg = function.add_arg(&self.graph[enter].name, self.program.type_of(port)?);
            function.body[copies[&enter]].inputs.push(arg);
        }
        let exits = self.frames.frames[frame.0].exits.clone();
        for exit in &exits {
            let ty = self.graph.port_type(exit.out(0), self.program.library);
            function.add_result(
                copies[exit].out(0),
                ty.map_or_else(|| self.graph[*exit].get("T"), Ok)?,
            );
        }
        let inputs: Vec<_> = entered.iter().map(|&(_, port)| port).collect();
        let call =
            dataflow_call(Node::new(&self.frames.frames[frame.0].name, "", inputs), &function, why);
        let call = self.add(call, scope).waits[0];
        self.program.unstructured.insert(call, function);
        for (index, exit) in exits.into_iter().enumerate() {
            self.images[exit.index()] = Some(Image::of(call.out(index), scope));
        }
        Ok(())
    }
}
