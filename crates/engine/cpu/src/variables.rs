//! Updates of a part of a variable, in place.
//!
//! A program reads the variable, scatters into what it read and writes that back. The variable still
//! holds the old content then, so the scatter would copy it all. This pass replaces the scatter and
//! the write by one host op that works under the variable's lock. Results and errors are preserved.

use std::borrow::Cow;

use anabranch_ir::{Builder, Datum, Effects, Env, Host, HostOp, Inst, Op, Origin, Pass, Prim};
use anabranch_ir::{Program, Rebuilder, Region, Type, Value, rebuild};
use anabranch_tensor::{Dims, Result, Tensor, bail};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn update_in_place(program: &Program) -> Result<Cow<'_, Program>> {
    let has = |test: fn(&Prim) -> bool| program.walk().filter_map(prim_of).any(|it| test(it.0));
    if !has(|prim| *prim == Prim::Write) || !has(changes_a_part) {
        return Ok(Cow::Borrowed(program));
    }
    rebuild(program, anabranch_interp::builder(), &mut InPlace).map(Cow::Owned)
}

fn prim_of(inst: &Inst) -> Option<(&Prim, &[Value])> {
    if let Op::Prim(prim, args) = &inst.op { Some((prim, args)) } else { None }
}

fn changes_a_part(prim: &Prim) -> bool {
    matches!(prim, Prim::Scatter(..) | Prim::UpdateSlice { .. })
}

/// A write that can be an [`Update`].
struct Found {
    update: Update,
    operands: Vec<Value>,
    origin: Origin,
    /// The values that only the write needed.
    replaced: [Value; 2],
}

/// The instructions of a region since the last that changed any state.
struct Stretch<'p> {
    definitions: FxHashMap<Value, &'p Inst>,
    /// The uses of each value in the whole region.
    uses: FxHashMap<Value, usize>,
}

impl<'p> Stretch<'p> {
    fn producer(&self, value: Value) -> Option<(&'p Prim, &'p [Value])> {
        prim_of(self.definitions.get(&value)?)
    }

    /// The operand and the shape of a reshape, or else the value itself.
    fn unreshaped(&self, value: Value) -> (Value, Option<Value>) {
        match self.producer(value) {
            Some((Prim::Reshape, &[x, shape])) => (x, Some(shape)),
            _ => (value, None),
        }
    }

    fn find(&self, variable: Value, content: Value) -> Option<Found> {
        let (changed, after) = self.unreshaped(content);
        let (prim, args) = self.producer(changed).filter(|it| changes_a_part(it.0))?;
        let (mut old, before) = self.unreshaped(args[0]);
        while let Some((Prim::Refine(_), &[x])) = self.producer(old) {
            old = x;
        }
        let is_current = self.producer(old) == Some((&Prim::Read, &[variable][..]));
        (is_current && self.uses[&content] == 1 && self.uses[&changed] == 1).then(|| Found {
            update: Update { prim: prim.clone(), reshapes: [before, after].map(|it| it.is_some()) },
            operands: [variable, args[1], args[2]].into_iter().chain(before).chain(after).collect(),
            origin: self.definitions[&changed].origin.clone(),
            replaced: [content, changed],
        })
    }
}

struct InPlace;

impl<'p> Pass<'p> for InPlace {
    fn insts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, region: &'p Region) -> Result<()> {
        let mut stretch = Stretch { definitions: FxHashMap::default(), uses: FxHashMap::default() };
        let used = region.insts.iter().flat_map(|inst| inst.op.uses());
        for value in used.chain(region.results.iter().copied()) {
            *stretch.uses.entry(value).or_default() += 1;
        }
        let mut found = vec![];
        for inst in &region.insts {
            found.push(match prim_of(inst) {
                Some((Prim::Write, &[variable, content])) => stretch.find(variable, content),
                _ => None,
            });
            stretch.definitions.extend(inst.results.first().map(|&result| (result, inst)));
            if inst.effects.intersects(Effects::WRITES) {
                stretch.definitions = FxHashMap::default();
            }
        }
        let replaced: FxHashSet<_> = found.iter().flatten().flat_map(|it| it.replaced).collect();
        for (inst, found) in region.insts.iter().zip(found) {
            if let Some(Found { update, operands, origin, .. }) = found {
                let operands = r.values(b, &operands)?;
                b.set_origin(origin);
                b.emit(Prim::Host(Host::new(update)), &operands)?;
            } else if !inst.results.iter().any(|result| replaced.contains(result)) {
                r.inst(self, b, inst)?;
            }
        }
        Ok(())
    }
}

/// Takes a variable, the other two operands of `prim`, and a shape for each of `reshapes`.
struct Update {
    prim: Prim,
    /// Whether the content is reshaped before `prim`, and after it.
    reshapes: [bool; 2],
}

impl Update {
    /// Leaves `content` as it was if it fails.
    fn apply(&self, content: &mut Tensor, args: &[Datum], env: &Env) -> Result<()> {
        let (mut shapes, mut dims) =
            (args[3..].iter(), [(); 3].map(|()| Dims::from(content.dims())));
        for (step, is_reshaped) in self.reshapes.into_iter().enumerate() {
            dims[step + 1] = dims[step].clone();
            if is_reshaped && let Some(shape) = shapes.next() {
                let args = vec![content.clone().into(), shape.clone()];
                let reshaped = anabranch_interp::eval(&Prim::Reshape, args, &[], env)?;
                dims[step + 1] = reshaped[0].tensor()?.dims().into();
            }
        }
        let [old, during, new] = dims;
        *content = content.clone().reshaped(&during)?;
        let outcome = anabranch_interp::update(&self.prim, content, [&args[1], &args[2]]);
        *content = content.clone().reshaped(if outcome.is_ok() { &new } else { &old })?;
        outcome
    }
}

impl HostOp for Update {
    fn name(&self) -> &str {
        "update_variable"
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![])
    }

    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        let variable = args[0].variable()?;
        variable.update(|content| match content {
            Some(Datum::Tensor(content)) => self.apply(content, args, env).map(|()| vec![]),
            _ => bail!(FailedPrecondition, "variable '{}' holds no tensor", variable.name()),
        })
    }

    fn effects(&self) -> Effects {
        Effects::ALL
    }
}
