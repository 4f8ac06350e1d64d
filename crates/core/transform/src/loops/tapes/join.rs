//! Joins a loop's many tapes of tiny tensors into one tape of rows.
//!
//! Each tape costs a trip three carried words, a check for room and a stream of memory of its own.
//! With dozens of scalars that is several times the arithmetic.

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Inst, LoopPart, Op, Pass, Prim, Program, Rebuilder, Region, Type, Value, Values,
    While, rebuild,
};
use anabranch_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Lists, Tape, operand};
use crate::regions::InstId;

/// Building and copying a row costs about as much as this many pushes.
const MIN_TAPES: usize = 6;
/// A tape of larger elements spends its time on them.
const MAX_ELEMENTS: usize = 4;

/// The old tapes are left unread, for `prune` to remove.
pub fn join_tapes(program: &Program) -> Result<Program> {
    let (reads, unsliced) = Default::default();
    rebuild(program, builder(), &mut Join { lists: Lists::of(program), reads, unsliced })
}

struct Join<'p> {
    lists: Lists<'p>,
    /// For each read of an old tape, the joined one and where in a row the element starts.
    reads: FxHashMap<InstId, (Value, usize)>,
    /// The row and the start of each element that has been read but not yet used. Loading all of a
    /// row at once would only spill it.
    unsliced: FxHashMap<Value, (Value, usize)>,
}

impl<'p> Pass<'p> for Join<'p> {
    fn insts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, region: &'p Region) -> Result<()> {
        self.run(r, b, &region.insts, &region.results).map(drop)
    }

    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if let Some(&(tape, start)) = self.reads.get(&InstId::of(inst)) {
            let (index, no_hint) = (r.value(b, operand(inst, 1))?, b.int(-1));
            let row = b.ty(tape).element().cloned().unwrap_or(Type::Any);
            let row = b.prim(Prim::ListGet(row), &[tape, index, no_hint])?;
            self.unsliced.insert(inst.results[0], (row, start));
            return Ok(());
        }
        match &inst.op {
            Op::While(repeat) if let groups @ [_, ..] = &self.groups(inst, repeat)[..] => {
                self.repeat(r, b, (inst, repeat), groups)
            }
            _ => r.copy(self, b, inst),
        }
    }
}

impl<'p> Join<'p> {
    /// The tapes that are worth joining, by dtype and device.
    fn groups(&self, inst: &'p Inst, repeat: &'p While) -> Vec<Vec<Tape<'p>>> {
        let (mut groups, device) = (Vec::<Vec<Tape>>::new(), devices(inst, repeat));
        for tape in self.lists.tapes(inst, repeat) {
            let is_tiny = tape.element.element_count().is_some_and(|n| n <= MAX_ELEMENTS);
            if !is_tiny || !tape.users.iter().all(|user| self.lists.is_read(user, tape.element)) {
                continue;
            }
            let kind = |tape: &Tape| (tape.element.dtype(), device(tape));
            match groups.iter_mut().find(|all| kind(&all[0]) == kind(&tape)) {
                Some(group) => group.push(tape),
                None => groups.push(vec![tape]),
            }
        }
        groups.retain(|group| group.len() >= MIN_TAPES);
        groups
    }

    fn repeat(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        (inst, repeat): (&'p Inst, &'p While),
        groups: &[Vec<Tape<'p>>],
    ) -> Result<()> {
        let (body, width) = (&repeat.body, repeat.inits.len());
        let (mut inits, mut hint) = (r.values(b, &repeat.inits)?, r.old_types(&inst.results));
        for group in groups {
            let dtype = group[0].element.dtype().expect("a tiny element is a tensor");
            let (row, empty) = (Type::fixed(dtype, &[group.iter().map(size).sum()]), b.int(0));
            inits.push(b.list_new(row.clone(), empty)?);
            hint.push(Type::list(row, None));
        }
        // The rows are pushed as early as can be, so that a carry need not outlive its successor.
        let items: Vec<_> = groups.iter().flatten().map(|tape| tape.item).collect();
        let wanted: FxHashSet<_> = items.iter().collect();
        let last = body.insts.iter().rposition(|it| it.results.iter().any(|x| wanted.contains(x)));
        let (before, after) = body.insts.split_at(last.map_or(0, |position| position + 1));
        let device = devices(inst, repeat);
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            if part == LoopPart::Cond {
                return r.inline(self, b, &repeat.cond, carries);
            }
            r.bind(&body.params, carries);
            let (mut items, mut tapes) = (self.run(r, b, before, &items)?.into_iter(), vec![]);
            for (group, &joined) in groups.iter().zip(&carries[width..]) {
                b.set_origin(inst.origin.clone().on(device(&group[0]).unwrap_or_default()));
                let parts =
                    group.iter().zip(&mut items).map(|(tape, x)| b.reshape_to(x, &[size(tape)]));
                let parts: Values = parts.collect::<Result<_>>()?;
                let row = b.concat(&parts, 0)?;
                tapes.push(b.prim(Prim::ListPush, &[joined, row])?);
            }
            Ok(self.run(r, b, after, &body.results)?.into_iter().chain(tapes).collect())
        })?;
        b.set_origin(inst.origin.clone());
        let finals = b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?;
        r.bind(&inst.results, &finals);
        for (group, &joined) in groups.iter().zip(&finals[width..]) {
            let mut start = 0;
            for tape in group {
                self.reads
                    .extend(tape.users.iter().map(|read| (InstId::of(read), (joined, start))));
                start += size(tape);
            }
        }
        Ok(())
    }

    /// Rebuilds `insts`, and gives the counterparts of `wanted`.
    fn run(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        insts: &'p [Inst],
        wanted: &[Value],
    ) -> Result<Values> {
        for inst in insts {
            inst.op.uses().try_for_each(|x| self.slice(r, b, x))?;
            r.inst(self, b, inst)?;
        }
        wanted.iter().try_for_each(|&x| self.slice(r, b, x))?;
        r.values(b, wanted)
    }

    fn slice(&mut self, r: &mut Rebuilder, b: &mut Builder, x: Value) -> Result<()> {
        let Some((row, start)) = self.unsliced.remove(&x) else { return Ok(()) };
        let dims = r.old.ty(x).fixed_dims().expect("a tiny element has fixed sizes");
        let (start, len) = (b.int(start as i64), b.int(dims.iter().product::<usize>() as i64));
        let part = b.slice(row, 0, start, len)?;
        r.bind(&[x], &[b.reshape_to(part, &dims)?]);
        Ok(())
    }
}

/// Gives the device that computes the elements of a tape of the loop `inst`.
fn devices<'p>(inst: &'p Inst, repeat: &'p While) -> impl Fn(&Tape) -> Option<&'p str> {
    let placed = repeat.body.insts.iter().filter(|it| it.origin.device() != inst.origin.device());
    let makers: FxHashMap<_, _> =
        placed.flat_map(|it| it.results.iter().map(move |&result| (result, it))).collect();
    move |tape| makers.get(&tape.item).unwrap_or(&inst).origin.device()
}

fn size(tape: &Tape) -> usize {
    tape.element.element_count().expect("a tiny element has fixed sizes")
}
