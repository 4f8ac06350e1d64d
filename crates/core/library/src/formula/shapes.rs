//! Questions about a term's shape, and shape arithmetic on int64 scalars.

use anabranch_ir::{Indexing, Prim, Type};
use anabranch_tensor::{DType, Dim, Result, Shape, ensure, err, normalize_axis};

use super::{Site, Term, values};

impl<'a> Site<'a> {
    /// The int64 vector of these scalars.
    pub fn vector(self, entries: &[Term<'a>]) -> Term<'a> {
        let known: Option<Vec<i64>> = entries.iter().map(|entry| entry.as_int()).collect();
        let entries = values(entries);
        self.build(|b| match known {
            Some(known) => Ok(b.ints(&known)),
            None => b.shape_from(&entries?),
        })
    }

    pub fn product(self, sizes: &[Term<'a>]) -> Term<'a> {
        sizes.iter().copied().reduce(|a, b| a * b).unwrap_or_else(|| self.int(1))
    }

    /// The shape of a tensor whose dimensions are these scalars, as far as it is known.
    pub fn shape_of_sizes(self, sizes: &[Term<'a>]) -> Shape {
        sizes.iter().map(|size| usize::try_from(size.as_int()?).ok()).collect()
    }
}

impl<'a> Term<'a> {
    /// What is known of the shape, which may be nothing.
    pub fn known_shape(self) -> Shape {
        self.ty().shape().cloned().unwrap_or_default()
    }

    pub fn is_scalar(self) -> bool {
        self.ty().rank() == Some(0)
    }

    pub fn rank(self) -> Result<usize> {
        self.ask(|b, x| b.known_rank(x))
    }

    /// Resolves an axis that may count from the end.
    pub fn axis(self, axis: i64) -> Result<usize> {
        normalize_axis(axis, self.rank()?)
    }

    pub fn known_dims(self) -> Result<Vec<Dim>> {
        self.ask(|b, x| b.known_dims(x))
    }

    pub fn known_dim(self, axis: usize) -> Result<usize> {
        self.ask(|b, x| b.known_dim(x, axis))
    }

    /// The dimensions as an int64 vector.
    pub fn shape(self) -> Self {
        self.site.prim(Prim::Shape, &[self])
    }

    pub fn dim(self, axis: usize) -> Self {
        self.site.attempt(|| Ok(self.site.term(self.ask(|b, x| b.dim(x, axis))?)))
    }

    pub fn dims(self) -> Result<Vec<Self>> {
        Ok((0..self.rank()?).map(|axis| self.dim(axis)).collect())
    }

    /// The dimensions of a tensor that must have rank `N`.
    pub fn dims_of_rank<const N: usize>(self) -> Result<[Self; N]> {
        let wrong = |_| err!("expected a tensor of rank {N}, got {}", self.ty());
        self.dims()?.try_into().map_err(wrong)
    }

    pub fn element_count(self) -> Self {
        match self.ty().rank() {
            Some(_) => self.site.attempt(|| Ok(self.site.product(&self.dims()?))),
            None => self.shape().reduce(anabranch_ir::Reduction::Prod, &[0]),
        }
    }

    /// The same value, which fails unless it has this shape.
    pub fn expect(self, shape: Shape) -> Self {
        let ty = Type::Tensor(self.dtype(), shape);
        self.site.attempt(|| Ok(self.site.term(self.ask(|b, x| b.refine(x, &ty))?)))
    }

    pub fn expect_rank(self, rank: usize) -> Self {
        self.expect(Shape::of_rank(rank))
    }

    /// Fails unless the two have one shape.
    pub fn require_shape_of(self, other: Self) -> Result<()> {
        let (ours, theirs) = (self.known_shape(), other.known_shape());
        ensure!(ours.meet(&theirs).is_some(), "shapes {ours} and {theirs} must be the same");
        if self.is(other) || (ours.to_fixed().is_some() && ours == theirs) {
            return Ok(());
        }
        let pairs = self.dims()?.into_iter().zip(other.dims()?);
        let same = pairs.fold(self.site.flag(true), |same, (a, b)| same & a.eq(b));
        same.require("two shapes must be the same", &[self.shape(), other.shape()])
    }

    /// This integer tensor as int64, for use as sizes or indices.
    pub fn index(self) -> Self {
        let is_size = |term: Self| match term.producer() {
            Some((Prim::Gather(_), args)) => matches!(args[0].producer(), Some((Prim::Shape, _))),
            Some((prim, _)) => prim == Prim::Shape,
            None => false,
        };
        match self.producer() {
            Some((Prim::Cast(DType::I32), args)) if is_size(args[0]) => args[0],
            _ => self.cast(DType::I64),
        }
    }

    /// The only element of an integer tensor, as an int64 scalar.
    pub fn scalar_index(self) -> Self {
        self.reshape(&[]).index()
    }

    /// The elements of a short integer tensor, in row-major order, as int64 scalars.
    pub fn entries(self) -> Result<Vec<Self>> {
        let dims = (0..self.rank()?).map(|axis| self.known_dim(axis));
        let count = dims.product::<Result<usize>>()?;
        ensure!(count <= MAX_ENTRIES, "{} is too long for a shape", self.ty());
        Ok((0..count).map(|position| self.element(position).index()).collect())
    }

    /// The entries of a vector that must have `len` of them.
    pub fn entries_of_len(self, len: usize) -> Result<Vec<Self>> {
        self.expect(Shape::fixed(&[len])).entries()
    }

    /// One element by its row-major position. It looks through the instructions that put the tensor
    /// together, so that an index packed into a vector is a scalar again.
    pub fn element(self, position: usize) -> Self {
        /// Keeps a long chain of concatenations from taking quadratic time.
        const MAX_STEPS: usize = 8;
        self.element_within(position, MAX_STEPS)
    }

    fn element_within(self, position: usize, steps: usize) -> Self {
        let count = |term: &Self| term.ty().element_count();
        let source = self.producer().filter(|_| steps > 0 && Some(position) < count(&self));
        match source {
            Some((Prim::Reshape, args)) if count(&args[0]).is_some() => {
                return args[0].element_within(position, steps - 1);
            }
            Some((Prim::Cast(dtype), args)) => {
                return args[0].element_within(position, steps - 1).cast(dtype);
            }
            Some((Prim::Slice { axis: 0, stride: 1 }, args))
                if self.ty().rank() == Some(1)
                    && count(&args[0]).is_some()
                    && let Some(start) = args[1].as_int() =>
            {
                return args[0].element_within(start as usize + position, steps - 1);
            }
            Some((Prim::Concat { axis: 0 }, parts)) if parts.iter().all(|p| count(p).is_some()) => {
                let mut rest = position;
                for part in parts {
                    match rest.checked_sub(count(&part).unwrap_or(0)) {
                        Some(beyond) => rest = beyond,
                        None => return part.element_within(rest, steps - 1),
                    }
                }
            }
            _ if self.is_scalar() => return self,
            _ => {}
        }
        let args = [self.flatten(), self.site.size(position)];
        self.site.prim(Prim::Gather(Indexing::default()), &args)
    }

    /// A position along an axis of this `size`, where a negative one counts from the end.
    pub fn wrapped(self, size: Self) -> Self {
        if self.as_int() >= Some(0) { self } else { self.lt(0).select(self + size, self) }
    }
}

/// Twice the highest rank, as paddings need.
const MAX_ENTRIES: usize = 128;
