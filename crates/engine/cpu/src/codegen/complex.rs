//! Taking complex numbers apart and joining them, outside fused kernels. Both are strided copies.

use anabranch_ir::{Prim, Unary, Value};

use super::Codegen;
use super::dense::Dense;
use super::movement::Window;

impl Codegen<'_, '_> {
    /// A complex value as real numbers, and where its real or imaginary parts are among those.
    fn as_parts(&mut self, whole: &Dense, part: usize) -> (Dense, Window) {
        let dims = whole.dims.iter().copied().chain([2usize.into()]).collect();
        let parts = Dense { dtype: whole.dtype.real(), dims, storage: whole.storage.clone() };
        let mut window = self.along(&parts.dims, whole.dims.len(), part.into(), 1);
        window.strides.pop();
        (parts, window)
    }

    pub(super) fn part(&mut self, op: Unary, x: Value, result: Value) -> Option<()> {
        let whole = self.dense(x);
        let (parts, source) = self.as_parts(&whole, usize::from(op == Unary::Imag));
        let (mut to, target) = (self.blank(result, whole.dims.clone()), self.whole(&whole.dims));
        self.copy(&whole.dims, (&parts, &source), (&mut to, &target));
        self.define_dense(result, to)
    }

    pub(super) fn join_parts(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        let dims = self.result_dims(prim, args, result);
        let whole = self.blank(result, dims.clone());
        for (part, &arg) in args.iter().enumerate() {
            let (from, (mut parts, target)) = (self.dense(arg), self.as_parts(&whole, part));
            let source = self.stretched(&from.dims, dims.len());
            self.copy(&dims, (&from, &source), (&mut parts, &target));
        }
        self.define_dense(result, whole)
    }
}
