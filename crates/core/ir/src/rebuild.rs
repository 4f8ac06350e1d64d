//! The frame of every pass: reading one program while building another.

use anabranch_tensor::{Dims, Result, Shape, err};
use smallvec::smallvec;

use crate::{
    Builder, CustomGradient, Derivative, FunctionId, Inst, LoopPart, Op, Prim, Program, Region,
    Type, Value, Values, While,
};

/// What a pass does differently from copying.
pub trait Pass<'p>: Sized {
    /// Builds the counterpart of `inst` and binds its results.
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        r.copy(self, b, inst)
    }

    /// Builds the counterparts of the instructions of `region`, whose parameters are bound.
    fn insts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, region: &'p Region) -> Result<()> {
        region.insts.iter().try_for_each(|inst| r.inst(self, b, inst))
    }
}

/// The pass that only copies, which folds, deduplicates and drops unreachable functions.
impl Pass<'_> for () {}

/// Runs `pass` over the functions that the entry of `old` reaches.
pub fn rebuild<'p>(old: &'p Program, mut b: Builder, pass: &mut impl Pass<'p>) -> Result<Program> {
    let entry = Rebuilder::new(old).function(pass, &mut b, old.entry)?;
    b.finish(entry)
}

/// Maps the values and functions of an old program to those of a new one. A region may be rebuilt
/// more than once: the latest binding of a value is the one that counts.
pub struct Rebuilder<'p> {
    pub old: &'p Program,
    values: Vec<Option<Value>>,
    functions: Vec<Option<FunctionId>>,
}

impl<'p> Rebuilder<'p> {
    pub fn new(old: &'p Program) -> Self {
        Self {
            old,
            values: vec![None; old.values.len()],
            functions: vec![None; old.functions().len()],
        }
    }

    pub fn bind(&mut self, old: &[Value], new: &[Value]) {
        for (old, &new) in old.iter().zip(new) {
            self.values[old.index()] = Some(new);
        }
    }

    /// The counterpart of `old`.
    pub fn value(&mut self, b: &mut Builder, old: Value) -> Result<Value> {
        let slot = &mut self.values[old.index()];
        if slot.is_none() {
            *slot = self.old.constant(old).map(|tensor| b.constant(tensor.clone()));
        }
        slot.ok_or_else(|| err!(Internal, "{old:?} has not been rebuilt"))
    }

    pub fn values(&mut self, b: &mut Builder, old: &[Value]) -> Result<Values> {
        old.iter().map(|&old| self.value(b, old)).collect()
    }

    /// The types that these values have in the old program.
    pub fn old_types(&self, old: &[Value]) -> Vec<Type> {
        old.iter().map(|&old| self.old.ty(old).clone()).collect()
    }

    /// Hands `inst` to the pass, under its own origin.
    pub fn inst(
        &mut self,
        pass: &mut impl Pass<'p>,
        b: &mut Builder,
        inst: &'p Inst,
    ) -> Result<()> {
        b.set_origin(inst.origin.clone());
        pass.inst(self, b, inst)
    }

    /// Rebuilds `region` into the current one, with `args` for its parameters.
    pub fn inline(
        &mut self,
        pass: &mut impl Pass<'p>,
        b: &mut Builder,
        region: &'p Region,
        args: &[Value],
    ) -> Result<Values> {
        self.bind(&region.params, args);
        pass.insts(self, b, region)?;
        self.values(b, &region.results)
    }

    /// The counterpart of a function, which is built when it is first asked for.
    pub fn function(
        &mut self,
        pass: &mut impl Pass<'p>,
        b: &mut Builder,
        id: FunctionId,
    ) -> Result<FunctionId> {
        if let Some(new) = self.functions[id.index()] {
            return Ok(new);
        }
        let old = self.old.function(id);
        let new = b.declare(&old.name, &self.old_types(&old.body.params), &old.result_types);
        self.functions[id.index()] = Some(new);
        b.define(new, |b, params| self.inline(pass, b, &old.body, params))?;
        Ok(new)
    }

    /// Adds the same instruction on the new operands, with its regions rebuilt by `pass`.
    pub fn copy(
        &mut self,
        pass: &mut impl Pass<'p>,
        b: &mut Builder,
        inst: &'p Inst,
    ) -> Result<()> {
        let count = inst.results.len();
        let results = match &inst.op {
            Op::Prim(prim, args) => {
                let args = self.values(b, args)?;
                self.prim(b, prim, args, &inst.results)?
            }
            Op::Case(case) => {
                let selector = self.value(b, case.selector)?;
                b.case(selector, case.branches.len(), count, |b, i| {
                    self.inline(pass, b, &case.branches[i], &[])
                })?
            }
            Op::While(repeat) => {
                let (inits, hint) = (self.values(b, &repeat.inits)?, self.old_types(&inst.results));
                let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
                    let region = if part == LoopPart::Cond { &repeat.cond } else { &repeat.body };
                    self.inline(pass, b, region, carries)
                })?;
                b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?
            }
            Op::Call(id, args) => {
                let (args, id) = (self.values(b, args)?, self.function(pass, b, *id)?);
                b.call(id, &args)?
            }
            Op::Derivative(old) => {
                let (of, wrt, seeds) = (
                    self.values(b, &old.of)?,
                    self.values(b, &old.wrt)?,
                    self.values(b, &old.seeds)?,
                );
                b.derivative(Derivative { of, wrt, seeds, ..**old })?
            }
            Op::CustomGradient(old) => {
                let (outputs, inputs) =
                    (self.values(b, &old.outputs)?, self.values(b, &old.inputs)?);
                let backward = self.region(pass, b, &old.backward)?;
                b.custom_gradient(CustomGradient { outputs, inputs, backward, once: old.once })?
            }
            Op::Fused(region) => {
                let region = self.region(pass, b, region)?;
                b.fused(region)
            }
        };
        self.bind(&inst.results, &results);
        Ok(())
    }

    /// A list that is no longer written, because a branch or a loop has folded away, has lost its
    /// element type. Whatever reads it is told the type that it used to give.
    fn prim(
        &self,
        b: &mut Builder,
        prim: &Prim,
        mut args: Values,
        old: &[Value],
    ) -> Result<Values> {
        let unwritten =
            args.first().is_some_and(|&list| b.ty(list).element() == Some(&Type::Never));
        let Some(ty) = old.last().filter(|_| unwritten).map(|&result| self.old.ty(result)) else {
            return b.emit(prim.clone(), &args);
        };
        match prim {
            Prim::ListGet(_) => b.emit(Prim::ListGet(ty.clone()), &args),
            Prim::ListPop(_) => b.emit(Prim::ListPop(ty.clone()), &args),
            Prim::ListStack(_) => {
                let rows = ty.shape().and_then(Shape::dims).and_then(|dims| dims.get(1..));
                if let Some(row) =
                    rows.and_then(|dims| dims.iter().copied().collect::<Option<Dims>>())
                {
                    args[1] = b.dims(&row);
                }
                let stacked = b.prim(prim.clone(), &args)?;
                Ok(smallvec![b.refine(stacked, ty)?])
            }
            _ => b.emit(prim.clone(), &args),
        }
    }

    /// Rebuilds `region` as a region with the same parameter types.
    pub fn region(
        &mut self,
        pass: &mut impl Pass<'p>,
        b: &mut Builder,
        region: &'p Region,
    ) -> Result<Region> {
        let params = self.old_types(&region.params);
        b.region(&params, region.results.len(), |b, args| self.inline(pass, b, region, args))
    }
}
