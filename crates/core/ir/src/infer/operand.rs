//! What a typing rule knows of an operand, and reading it as a tensor, a list, an index or a shape.

use anabranch_tensor::{DType, Dim, Error, Result, Shape, Tensor, bail, ensure, err};
use smallvec::{SmallVec, smallvec};

use crate::Type;

/// What is known of an operand.
#[derive(Clone, Debug)]
pub struct Operand<'a> {
    pub ty: &'a Type,
    /// Those elements of a short integer scalar or vector that are known.
    pub elements: Option<Elements>,
}

pub(crate) type Elements = SmallVec<[Option<i64>; 4]>;

/// Shapes and lists of axes are no longer than this.
pub(crate) const MAX_TRACKED: usize = 64;

impl<'a> Operand<'a> {
    /// An operand of type `ty`, which may be a known `tensor`.
    pub fn new(ty: &'a Type, tensor: Option<&Tensor>) -> Self {
        let short = |t: &&Tensor| t.dtype().is_integer() && t.rank() <= 1 && t.len() <= MAX_TRACKED;
        let elements = tensor.filter(short).and_then(|tensor| tensor.to_i64s().ok());
        Self { ty, elements: elements.map(|elements| elements.into_iter().map(Some).collect()) }
    }

    pub(super) fn tensor(&self) -> Result<(DType, &'a Shape)> {
        let Type::Tensor(dtype, shape) = self.ty else {
            bail!("expected a tensor, got {}", self.ty)
        };
        Ok((*dtype, shape))
    }

    pub(super) fn ranked(&self) -> Result<(DType, &'a [Dim])> {
        let (dtype, shape) = self.tensor()?;
        Ok((dtype, shape.dims().ok_or_else(|| Error::premature(None))?))
    }

    pub(super) fn list(&self) -> Result<(&'a Type, Dim)> {
        let Type::List { element, len } = self.ty else {
            bail!("expected a list, got {}", self.ty)
        };
        Ok((element, *len))
    }

    pub(super) fn integers(&self, what: &str, rank: Option<usize>) -> Result<&'a Shape> {
        let (dtype, shape) = self.tensor()?;
        ensure!(matches!(dtype, DType::I32 | DType::I64), "{what} must be integers, not {dtype}");
        let kind = if rank == Some(0) { "a scalar" } else { "a vector" };
        let agrees = rank.zip(shape.rank()).is_none_or(|(a, b)| a == b);
        ensure!(agrees, "{what} must be {kind}, but has shape {shape}");
        Ok(shape)
    }

    pub(super) fn index(&self) -> Result<Option<i64>> {
        self.integers("an index", Some(0))?;
        Ok(self.elements.as_ref().and_then(|elements| elements[0]))
    }

    pub(super) fn size(&self) -> Result<Dim> {
        self.index()?.map(dimension).transpose()
    }

    /// The entries of a shape operand, if their number is known.
    pub(super) fn entries(&self) -> Result<Option<Elements>> {
        let len = self.integers("a shape", Some(1))?.dim(0);
        ensure!(len.is_none_or(|len| len <= MAX_TRACKED), "a shape has over {MAX_TRACKED} axes");
        Ok(len.map(|len| self.elements.clone().unwrap_or_else(|| smallvec![None; len])))
    }

    pub(super) fn shape(&self) -> Result<Shape> {
        let Some(entries) = self.entries()? else { return Ok(Shape::UNKNOWN) };
        entries.iter().map(|entry| entry.map(dimension).transpose()).collect()
    }

    pub(super) fn partial_shape(&self) -> Result<Shape> {
        if self.integers("an element shape", None)?.rank().is_none_or(|rank| rank == 0) {
            return Ok(Shape::UNKNOWN);
        }
        let Some(entries) = self.entries()? else { return Ok(Shape::UNKNOWN) };
        entries.iter().map(|entry| entry.filter(|&n| n != -1).map(dimension).transpose()).collect()
    }
}

pub(super) fn dimension(size: i64) -> Result<usize> {
    usize::try_from(size).map_err(|_| err!("a size must not be negative, but is {size}"))
}
