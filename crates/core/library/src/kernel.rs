//! Kernels as values: a name and plain attrs, such as `kernel<solve, adjoint=false>`.
//!
//! Every kernel works on the last axes of its operands. The axes before those are a batch, which is
//! the same for all operands and results, so one rule batches them all.

use std::str::FromStr;

use anabranch_ir::{Builder, Datum, Env, Host, HostOp, Prim, Program, Type, Value, Values};
use anabranch_team::Team;
use anabranch_tensor::{DType, Dim, Dims, Error, Result, Shape, Tensor, bail, ensure, err};
use smallvec::SmallVec;

use crate::formula::{Term, build, values};
use crate::fourier::Transform;
use crate::matrices::Factoring;
use crate::random::Draw;
use crate::sorting::Ordering;
use crate::special::Function;
use crate::spelling::{Attrs, Spelled};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Matrices(Factoring),
    Fourier(Transform),
    Sorting(Ordering),
    Special(Function),
    Random(Draw),
}

/// The dtype and dimensions of an operand or a result, without the batch.
pub(crate) type Example = (DType, SmallVec<[Dim; 2]>);

/// One cotangent for each operand or result, with `None` for zero.
pub(crate) type Cotangents<'a> = Vec<Option<Term<'a>>>;

/// What a kernel is run with. The shapes have been checked.
pub(crate) struct Call<'a> {
    pub args: &'a [&'a Tensor],
    /// The size of the batch.
    pub count: usize,
    pub results: &'a [(DType, Dims)],
    pub team: &'a Team,
}

/// Related kernels.
pub(crate) trait Family: Spelled {
    /// How many of this operand's axes are not the batch's.
    fn own_rank(&self, operand: usize) -> usize;

    fn results(&self, args: &[Example]) -> Result<Vec<Example>>;

    fn run(&self, call: Call) -> Result<Vec<Tensor>>;

    /// It must be linear in `cotangents`, of which at least one is given.
    fn pullback<'a>(
        &self,
        args: &[Term<'a>],
        results: &[Term<'a>],
        cotangents: &[Option<Term<'a>>],
    ) -> Result<Cotangents<'a>>;

    /// The results for operands whose batches differ, where there is a better way than to repeat
    /// each until they are the same.
    fn shared<'a>(&self, _args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        Ok(None)
    }

    /// See [`HostOp::unroll`].
    fn unroll<'a>(&self, _args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        Ok(None)
    }

    /// See [`Kernel::in_primitives`]. The batch is one axis, and all sizes are known and not zero.
    fn in_primitives<'a>(&self, _args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        Ok(None)
    }
}

impl FromStr for Kernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, attrs) = text.split_once(',').unwrap_or((text, ""));
        let (name, attrs) = (name.trim(), &Attrs(attrs));
        let kernel = (Factoring::read(name, attrs)?.map(Self::Matrices))
            .or(Transform::read(name, attrs)?.map(Self::Fourier))
            .or(Ordering::read(name, attrs)?.map(Self::Sorting))
            .or(Function::read(name, attrs)?.map(Self::Special))
            .or(Draw::read(name, attrs)?.map(Self::Random));
        kernel.ok_or_else(|| err!("there is no kernel '{name}'"))
    }
}

/// Reads a program's text form, kernels included.
pub fn parse(text: &str) -> Result<Program> {
    anabranch_ir::parse_with(text, |spelling| spelling.parse::<Kernel>().map(Host::new))
}

impl Kernel {
    fn family(&self) -> &dyn Family {
        match self {
            Self::Matrices(family) => family,
            Self::Fourier(family) => family,
            Self::Sorting(family) => family,
            Self::Special(family) => family,
            Self::Random(family) => family,
        }
    }

    /// The results on `args`, whose batches broadcast.
    pub fn apply<'a>(self, args: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        let (site, family) = (args[0].site, self.family());
        if let Some(results) = family.shared(args)? {
            return Ok(results);
        }
        let (mut batch, mut own) = (Vec::<Term>::new(), vec![]);
        for (operand, arg) in args.iter().enumerate() {
            let mut dims = arg.dims()?;
            own.push(dims.split_off(self.outer_rank(operand, &arg.ty())?));
            batch = broadcast_sizes(&batch, &dims);
        }
        let spread = args.iter().zip(own).map(|(arg, own)| {
            let dims = [&batch[..], &own].concat();
            let fits = |old: Vec<Term<'a>>| old.iter().zip(&dims).all(|(old, new)| old.is(*new));
            let is_whole = arg.ty().rank() == Some(dims.len()) && arg.dims().is_ok_and(fits);
            if is_whole { *arg } else { arg.broadcast(&dims) }
        });
        let args = values(&Vec::from_iter(spread))?;
        Ok(site.terms(&site.with(|b| b.emit(Prim::Host(Host::new(self)), &args))?))
    }

    /// The first result.
    pub fn single<'a>(self, args: &[Term<'a>]) -> Term<'a> {
        args[0].site.attempt(|| Ok(self.apply(args)?[0]))
    }

    /// The results by way of primitives, for a back end that lacks the kernel, if there is a way.
    pub fn in_primitives(self, builder: &mut Builder, args: &[Value]) -> Result<Option<Values>> {
        if !args.iter().all(|&arg| builder.ty(arg).element_count() > Some(0)) {
            return Ok(None);
        }
        let outer = self.outer_rank(0, builder.ty(args[0]))?;
        let results = build(builder, args, |s, args| {
            let batch = &args[0].dims()?[..outer];
            let mut stacks = vec![];
            for arg in args {
                stacks.push(arg.reshape(&[&[s.product(batch)], &arg.dims()?[outer..]].concat()));
            }
            let results = self.family().in_primitives(&stacks)?.unwrap_or_default();
            results.iter().map(|it| Ok(it.reshape(&[batch, &it.dims()?[1..]].concat()))).collect()
        })?;
        Ok((!results.is_empty()).then_some(results))
    }

    fn outer_rank(&self, operand: usize, ty: &Type) -> Result<usize> {
        let (rank, own) =
            (ty.rank().ok_or(Error::premature(None))?, self.family().own_rank(operand));
        rank.checked_sub(own).ok_or_else(|| err!("{} needs {own} axes, but got {ty}", self.name()))
    }

    /// The batch, and what each example of it gives.
    fn signature(&self, args: &[&Type]) -> Result<(Shape, Vec<Example>)> {
        let (mut batch, mut examples) = (Shape::UNKNOWN, SmallVec::<[Example; 4]>::new());
        for (operand, ty) in args.iter().enumerate() {
            let Type::Tensor(dtype, shape) = ty else { bail!("expected a tensor, got {ty}") };
            let split = self.outer_rank(operand, ty)?;
            let (outer, own) = shape.dims().unwrap_or_default().split_at(split);
            let both = batch.meet(&outer.iter().copied().collect());
            batch = both.ok_or_else(|| err!("the batches of {} and {ty} differ", args[0]))?;
            examples.push((*dtype, own.into()));
        }
        ensure!(!examples.is_empty(), "{} needs an operand", self.name());
        Ok((batch, self.family().results(&examples)?))
    }
}

/// The sizes that these broadcast to. That they do is left for `Broadcast` to check.
fn broadcast_sizes<'a>(first: &[Term<'a>], second: &[Term<'a>]) -> Vec<Term<'a>> {
    let (long, short) = if first.len() < second.len() { (second, first) } else { (first, second) };
    let mut sizes = long.to_vec();
    for (size, &other) in sizes.iter_mut().rev().zip(short.iter().rev()) {
        *size = if other.as_int() == Some(1) { *size } else { size.eq(1).select(other, *size) };
    }
    sizes
}

impl HostOp for Kernel {
    fn name(&self) -> &str {
        self.family().name()
    }

    fn attrs(&self) -> Option<String> {
        let mut text = String::new();
        self.family().write_attrs(&mut text);
        Some(text)
    }

    fn result_types(&self, args: &[&Type]) -> Result<Vec<Type>> {
        let (batch, results) = self.signature(args)?;
        let batch = batch.dims().unwrap_or_default();
        let whole =
            |(dtype, own): Example| Type::Tensor(dtype, batch.iter().copied().chain(own).collect());
        Ok(results.into_iter().map(whole).collect())
    }

    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        let args = args.iter().map(Datum::tensor).collect::<Result<SmallVec<[_; 4]>>>()?;
        let types: SmallVec<[_; 4]> = args.iter().map(|arg| Type::of(arg)).collect();
        let (batch, results) = self.signature(&types.iter().collect::<SmallVec<[_; 4]>>())?;
        let batch = batch.to_fixed().unwrap_or_default();
        let whole = |(dtype, own): Example| {
            (dtype, batch.iter().copied().chain(own.into_iter().flatten()).collect())
        };
        let results: SmallVec<[_; 3]> = results.into_iter().map(whole).collect();
        let call =
            Call { args: &args, count: batch.iter().product(), results: &results, team: env.team };
        Ok(self.family().run(call)?.into_iter().map(Datum::Tensor).collect())
    }

    fn pullback(
        &self,
        builder: &mut Builder,
        args: &[Value],
        results: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        if cotangents.iter().all(Option::is_none) {
            return Ok(vec![]);
        }
        let formula = crate::formula::Formula::new(builder);
        let site = formula.site();
        let cotangents = Vec::from_iter(cotangents.iter().map(|it| it.map(|it| site.term(it))));
        let given = self.family().pullback(&site.terms(args), &site.terms(results), &cotangents);
        site.settle(given)?.into_iter().map(|term| term.map(Term::value).transpose()).collect()
    }

    fn batch(
        &self,
        builder: &mut Builder,
        args: &[Value],
        batched: &[bool],
    ) -> Result<Option<Values>> {
        let results = build(builder, args, |_, args| {
            let lifted =
                (0..args.len()).map(|i| if batched[i] { args[i] } else { args[i].expand(&[0]) });
            self.apply(&Vec::from_iter(lifted))
        });
        results.map(Some)
    }

    fn batch_rank(&self, first: &Type) -> usize {
        self.outer_rank(0, first).unwrap_or(0)
    }

    fn unroll(&self, builder: &mut Builder, args: &[Value]) -> Result<Option<Values>> {
        let dims = builder.ty(args[0]).fixed_dims().unwrap_or_default();
        let batch = &dims[..self.batch_rank(builder.ty(args[0])).min(dims.len())];
        // A batch of one example is as good as none.
        let ones = Vec::from_iter((0..batch.len()).filter(|_| batch.iter().all(|&n| n == 1)));
        let results = build(builder, args, |_, args| {
            let args = Vec::from_iter(args.iter().map(|arg| arg.squeeze(&ones)));
            let results = self.family().unroll(&args)?.unwrap_or_default();
            Ok(results.iter().map(|result| result.expand(&ones)).collect())
        })?;
        Ok((!results.is_empty()).then_some(results))
    }
}

/// The size that two axes must both have.
pub(crate) fn agreed(first: Dim, second: Dim, mistake: &str) -> Result<Dim> {
    match (first, second) {
        (Some(first), Some(second)) if first != second => bail!("{mistake}: {first} and {second}"),
        _ => Ok(first.or(second)),
    }
}
