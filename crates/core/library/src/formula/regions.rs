//! Loops and derivatives within a formula.

use anabranch_ir::{CustomGradient, Derivative, Mode, Prim, Region, Type, While};
use anabranch_tensor::{DType, Result, ensure};

use super::{Site, Term, values};

impl<'a> Site<'a> {
    fn region(
        self,
        params: &[Type],
        body: &dyn Fn(&[Term<'a>]) -> Vec<Term<'a>>,
    ) -> Result<Region> {
        let params = self.with(|b| b.open(params))?;
        let results = values(&body(&self.terms(&params)));
        let region = self.0.builder.borrow_mut().close(results.as_deref().unwrap_or_default());
        self.settle(results.map(|_| region))
    }

    /// Runs `body` on each trip's number and the carries, which keep the types of `inits`.
    pub fn repeat(
        self,
        trips: Term<'a>,
        inits: &[Term<'a>],
        body: &dyn Fn(Term<'a>, &[Term<'a>]) -> Vec<Term<'a>>,
    ) -> Result<Vec<Term<'a>>> {
        let inits = [&[self.int(0)], inits].concat();
        let types: Vec<_> = inits.iter().map(|init| init.ty()).collect();
        let cond = self.region(&types, &|carries| vec![carries[0].lt(trips)])?;
        let body = self.region(&types, &|carries| {
            let next = [vec![carries[0] + 1], body(carries[0], &carries[1..])].concat();
            next.iter().zip(&inits).map(|(next, init)| next.expect(init.known_shape())).collect()
        })?;
        let repeat = While { inits: values(&inits)?, cond, body, checkpoints: None };
        Ok(self.terms(&self.with(|b| b.emit_while(repeat))?[1..]))
    }

    /// The cotangents of `inputs`, given the `seeds` of what `forward` makes of them. A gradient op
    /// that is written this way cannot disagree with its forward op.
    pub fn pull_back(
        self,
        inputs: &[Term<'a>],
        seeds: &[Term<'a>],
        forward: &dyn Fn(&[Term<'a>]) -> Result<Vec<Term<'a>>>,
    ) -> Result<Vec<Term<'a>>> {
        let watched: Vec<_> = inputs.iter().map(|&x| self.prim(Prim::Watch, &[x])).collect();
        let outputs = forward(&watched)?;
        let fitted = seeds.iter().zip(&outputs).map(|(seed, y)| seed.expect(y.known_shape()));
        let (of, wrt, seeds) =
            (values(&outputs)?, values(&watched)?, values(&fitted.collect::<Vec<_>>())?);
        let derivative = Derivative { mode: Mode::Reverse, of, wrt, seeds, checkpoints: None };
        Ok(self.terms(&self.with(|b| b.derivative(derivative))?))
    }
}

impl<'a> Term<'a> {
    /// [`Site::pull_back`], for one input and one output.
    pub fn pull_back(self, seed: Self, forward: &dyn Fn(Self) -> Result<Self>) -> Result<Self> {
        let dtype = self.dtype();
        if dtype.is_integer() {
            // Integers have no cotangents, so doubles stand in for those that they can hold.
            ensure!(dtype.size() < 8, Unimplemented, "this gradient does not take {dtype}");
            let wide = self.cast(DType::F64).pull_back(seed.cast(DType::F64), forward)?;
            return Ok(wide.cast(DType::I64).cast(dtype));
        }
        Ok(self.site.pull_back(&[self], &[seed], &|x| Ok(vec![forward(x[0])?]))?[0])
    }

    /// The same value, whose cotangent goes to `inputs` as `backward` says and nowhere else.
    pub fn with_gradient(self, inputs: &[Self], backward: impl Fn(Self) -> Vec<Self>) -> Self {
        let site = self.site;
        site.attempt(|| {
            let backward = site.region(&[self.ty()], &|dy| backward(dy[0]))?;
            let custom = CustomGradient {
                outputs: values(&[self])?,
                inputs: values(inputs)?,
                backward,
                once: false,
            };
            Ok(site.term(site.with(|b| b.custom_gradient(custom))?[0]))
        })
    }
}
