//! What is known of a value while the program is built. Where the answer comes only at run time,
//! the error is [premature](Error::premature), and a front may put the work off until then.

use anabranch_tensor::{Dim, Error, Result, Shape, Tensor, bail, normalize_axis};

use crate::{Builder, Value};

impl Builder {
    pub fn known_rank(&self, x: Value) -> Result<usize> {
        Ok(self.known_dims(x)?.len())
    }

    /// What is known of each dimension.
    pub fn known_dims(&self, x: Value) -> Result<Vec<Dim>> {
        self.dtype(x)?;
        self.ty(x).shape().and_then(Shape::dims).map(<[_]>::to_vec).ok_or_else(|| self.premature(x))
    }

    /// The size of one axis. Ask only where a size found at run time will not do.
    pub fn known_dim(&self, x: Value, axis: usize) -> Result<usize> {
        let dims = self.known_dims(x)?;
        dims[normalize_axis(axis as i64, dims.len())?].ok_or_else(|| self.premature(x))
    }

    pub fn known_tensor(&self, x: Value) -> Result<Tensor> {
        self.as_constant(x).cloned().ok_or_else(|| self.premature(x))
    }

    /// The elements of an integer tensor of any rank.
    pub fn known_ints(&self, x: Value) -> Result<Vec<i64>> {
        if self.ty(x).element_count() == Some(0) {
            return Ok(vec![]);
        }
        self.known_tensor(x)?.to_i64s()
    }

    /// The only element of an integer tensor.
    pub fn known_int(&self, x: Value) -> Result<i64> {
        match self.known_ints(x)?[..] {
            [n] => Ok(n),
            _ => bail!("expected one integer, got {}", self.ty(x)),
        }
    }

    fn premature(&self, x: Value) -> Error {
        self.origin.blame(Error::premature(Some(x.index())))
    }
}
