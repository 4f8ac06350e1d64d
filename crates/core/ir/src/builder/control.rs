//! Building the instructions that hold regions.

use anabranch_tensor::{DType, Result, ensure};

use crate::{
    Builder, Case, CustomGradient, Derivative, Effects, Mode, Op, Prim, Region, Type, Value,
    Values, While, deeper,
};

/// The region of a loop that a callback is asked to build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopPart {
    Cond,
    Body,
}

/// Widening ends by itself unless lists nest without bound.
const MAX_WIDENINGS: usize = 10_000;

impl Builder {
    /// Builds a region with `count` results. If `build` meets an error that counts only when it is
    /// reached, the region ends there by failing, and its results have the type `Never`.
    pub fn region(
        &mut self,
        params: &[Type],
        count: usize,
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Values>,
    ) -> Result<Region> {
        let params = self.open(params)?;
        self.fill(&params, count, build)
    }

    pub(super) fn fill(
        &mut self,
        params: &[Value],
        count: usize,
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Values>,
    ) -> Result<Region> {
        let origin = self.origin.clone();
        let results = match deeper(|| build(self, params)) {
            Err(error) if error.is_only_if_reached() && !self.strict => self
                .prim(Prim::Fail { error, shown: 0 }, &[])
                .map(|never| Values::from_elem(never, count)),
            other => other,
        };
        self.origin = origin;
        let escaped = results.iter().flatten().find(|&&result| !self.in_scope(result)).copied();
        let region = self.close(results.as_deref().unwrap_or_default());
        let given = results?.len();
        ensure!(escaped.is_none(), Internal, "{escaped:?} is used outside its region");
        ensure!(given == count, Internal, "a region gives {given} results instead of {count}");
        Ok(region)
    }

    /// A choice among `branches` regions of `count` results each. With a constant selector, only
    /// the branch that it picks is built, in the current region.
    pub fn case(
        &mut self,
        selector: Value,
        branches: usize,
        count: usize,
        mut build: impl FnMut(&mut Self, usize) -> Result<Values>,
    ) -> Result<Values> {
        self.check_selector(selector, branches)?;
        if let Some(known) = self.as_constant(selector).filter(|_| self.folder.is_some()) {
            let taken = Case::taken(known, branches)?;
            return deeper(|| build(self, taken));
        }
        let regions = (0..branches).map(|branch| self.region(&[], count, |b, _| build(b, branch)));
        let regions = regions.collect::<Result<_>>()?;
        self.emit_case(selector, regions)
    }

    /// [`case`](Self::case) on a bool.
    pub fn branch(
        &mut self,
        condition: Value,
        count: usize,
        mut build: impl FnMut(&mut Self, bool) -> Result<Values>,
    ) -> Result<Values> {
        self.case(condition, 2, count, |b, branch| build(b, branch == 1))
    }

    pub fn emit_case(&mut self, selector: Value, branches: Vec<Region>) -> Result<Values> {
        self.check_selector(selector, branches.len())?;
        let count = branches[0].results.len();
        let alike = branches.iter().all(|b| b.params.is_empty() && b.results.len() == count);
        ensure!(alike, Internal, "branches differ in their number of results");
        let joined =
            |i: usize| branches.iter().fold(Type::Never, |ty, b| ty.join(self.ty(b.results[i])));
        let types: Vec<_> = (0..count).map(joined).collect();
        let effects = branches.iter().fold(Effects::NONE, |all, branch| all | branch.effects);
        Ok(self.push(Op::Case(Case { selector, branches }), types, effects))
    }

    fn check_selector(&self, selector: Value, branches: usize) -> Result<()> {
        self.check_operands(&[selector])?;
        let ty = self.ty(selector);
        ensure!(
            Case::can_choose(ty, branches),
            Internal,
            "{ty} cannot choose among {branches} branches"
        );
        Ok(())
    }

    /// A loop whose carries start as `inits`. The body is built again, with wider types, until the
    /// types that it gives are within those that it takes. A `hint` that already has the final
    /// types saves that, which would otherwise take time exponential in the depth of nesting.
    pub fn while_loop(
        &mut self,
        inits: &[Value],
        hint: Option<&[Type]>,
        build: impl FnMut(&mut Self, LoopPart, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let repeat = self.loop_regions(inits, hint, build)?;
        self.emit_while(repeat)
    }

    /// The loop that [`while_loop`](Self::while_loop) would add.
    pub fn loop_regions(
        &mut self,
        inits: &[Value],
        hint: Option<&[Type]>,
        mut build: impl FnMut(&mut Self, LoopPart, &[Value]) -> Result<Values>,
    ) -> Result<While> {
        self.check_operands(inits)?;
        let widen = |b: &Self, types: &[Type], values: &[Value]| -> Vec<Type> {
            types.iter().zip(values).map(|(ty, &value)| ty.join(b.ty(value))).collect()
        };
        let mut types = hint.map_or_else(|| self.types(inits), |hint| widen(self, hint, inits));
        for _ in 0..MAX_WIDENINGS {
            let body =
                self.region(&types, types.len(), |b, carries| build(b, LoopPart::Body, carries))?;
            let wider = widen(self, &types, &body.results);
            if wider == types {
                let cond =
                    self.region(&types, 1, |b, carries| build(b, LoopPart::Cond, carries))?;
                return Ok(While { inits: inits.into(), cond, body, checkpoints: None });
            }
            types = wider;
        }
        Err(self.origin.blame(anabranch_tensor::err!("the types of a loop's values never settle")))
    }

    pub fn emit_while(&mut self, repeat: While) -> Result<Values> {
        let While { inits, cond, body, .. } = &repeat;
        self.check_operands(inits)?;
        let types = self.types(&body.params);
        let fits = [inits, &body.results].into_iter().all(|values| self.all_within(values, &types));
        ensure!(
            fits && self.types(&cond.params) == types,
            Internal,
            "a loop's values do not fit its carries"
        );
        let decides = self.all_within(&cond.results, &[Type::scalar(DType::Bool)]);
        ensure!(decides, Internal, "a loop's condition must give one bool");
        let effects = cond.effects | body.effects | Effects::MAY_FAIL;
        Ok(self.push(Op::While(Box::new(repeat)), types, effects))
    }

    /// A loop of `trips` trips, whose body takes the trip's number, as int64, and the carries.
    pub fn counted_loop(
        &mut self,
        trips: Value,
        inits: &[Value],
        hint: Option<&[Type]>,
        mut body: impl FnMut(&mut Self, Value, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let (trips, zero, one) = (self.cast(trips, DType::I64)?, self.int(0), self.int(1));
        let inits = [&[zero], inits].concat();
        let hint = hint.map(|hint| [&[Type::scalar(DType::I64)], hint].concat());
        let results = self.while_loop(&inits, hint.as_deref(), |b, part, carries| match part {
            LoopPart::Cond => b.emit(Prim::Compare(crate::Compare::Lt), &[carries[0], trips]),
            LoopPart::Body => {
                let mut next = body(b, carries[0], &carries[1..])?;
                next.insert(0, b.add(carries[0], one)?);
                Ok(next)
            }
        })?;
        Ok(results[1..].into())
    }

    pub fn derivative(&mut self, derivative: Derivative) -> Result<Values> {
        let Derivative { mode, of, wrt, seeds, .. } = &derivative;
        [of, wrt, seeds].into_iter().try_for_each(|values| self.check_operands(values))?;
        let (seeded, derived) = if *mode == Mode::Reverse { (of, wrt) } else { (wrt, of) };
        ensure!(
            seeded.len() == seeds.len(),
            "{} seeds are needed, not {}",
            seeded.len(),
            seeds.len()
        );
        let types: Vec<_> = derived.iter().map(|&value| self.ty(value).tangent()).collect();
        Ok(self.push(Op::Derivative(Box::new(derivative)), types, Effects::MAY_FAIL))
    }

    pub fn custom_gradient(&mut self, custom: CustomGradient) -> Result<Values> {
        let CustomGradient { outputs, inputs, backward, .. } = &custom;
        [outputs, inputs].into_iter().try_for_each(|values| self.check_operands(values))?;
        let fits = backward.params.len() == outputs.len() && backward.results.len() == inputs.len();
        ensure!(
            fits,
            "a custom gradient must take one value for each output and give one for each input"
        );
        let types = self.types(outputs);
        Ok(self.push(Op::CustomGradient(Box::new(custom)), types, Effects::NONE))
    }

    pub fn fused(&mut self, region: Region) -> Values {
        let (types, effects) = (self.types(&region.results), region.effects);
        self.push(Op::Fused(Box::new(region)), types, effects)
    }

    pub(super) fn all_within(&self, values: &[Value], types: &[Type]) -> bool {
        values.len() == types.len()
            && values.iter().zip(types).all(|(&v, ty)| self.ty(v).is_within(ty))
    }
}
