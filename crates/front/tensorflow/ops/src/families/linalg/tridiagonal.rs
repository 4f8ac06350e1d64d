//! Matrices given as three diagonals, from the upper to the lower. Each is as long as the main one:
//! the last entry of the upper and the first of the lower mean nothing.

use anabranch_tensor::{Complex64, Result, Tensor, bail, ensure};

use super::dense::Scalar;
use crate::Kernel;
use crate::elements::cast;
use crate::formula::{Site, Term};

/// `x` with the entries along `axis` taken from `step` (1 or -1) further on, and zero at the edge.
fn shifted(x: Term, axis: usize, step: i64) -> Result<Term> {
    let s = x.site;
    let mut widths = vec![[s.int(0); 2]; x.rank()?];
    widths[axis] = [s.int(1); 2];
    Ok(x.pad(&widths, s.zero(x.dtype()))?.slice(axis, 1 + step, x.dim(axis)))
}

pub(super) fn multiply(s: Site) -> Result<Term> {
    let (x, rows) = (s.input(3), s.input(3).axis(-2)?);
    let mut dims = x.known_dims()?;
    (dims[rows], dims[rows + 1]) = (Some(1), dims[rows]);
    let [upper, main, lower] = s
        .inputs()
        .map(|diagonal| diagonal.expect(dims.iter().copied().collect()).move_axis(rows, rows + 1));
    Ok(upper * shifted(x, rows, 1)? + main * x + lower * shifted(x, rows, -1)?)
}

pub(super) fn solve(s: Site) -> Result<Term> {
    ensure!(
        !s.attr::<bool>("perturb_singular")?,
        Unimplemented,
        "perturb_singular is not supported"
    );
    let kernel = Kernel::pure(|args| {
        let run =
            if args[0].dtype().is_complex() { solve_all::<Complex64> } else { solve_all::<f64> };
        Ok(vec![cast(&run(&args[0], &args[1])?, args[1].dtype())?])
    });
    Ok(s.call(kernel.shapes([s.input(1).known_shape()]).pullback(|b, call| {
        call.by(b, |s, x, dx| {
            let (x, rows) = (x[0].conj(), x[0].axis(-2)?);
            let [upper, main, lower] = s.input(0).conj().parts(rows);
            let adjoint = [shifted(lower, rows + 1, 1)?, main, shifted(upper, rows + 1, -1)?];
            let db = s.apply_sibling("TridiagonalSolve", &[s.concat(&adjoint, rows), dx[0]]);
            let neighbours = [shifted(x, rows, 1)?, x, shifted(x, rows, -1)?];
            let diagonals = neighbours.map(|x| -(db * x).sum(&[rows + 1]));
            Ok(vec![Some(s.stack(&diagonals, rows)), Some(db)])
        })
    })))
}

fn solve_all<T: Scalar>(diagonals: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    let Some((batch, &[len, width])) = rhs.dims().split_last_chunk() else {
        bail!("the right-hand side must be a matrix")
    };
    let fits = diagonals.dims() == [batch, &[3, len]].concat();
    ensure!(fits, "diagonals of shape {} do not fit shape {}", diagonals.shape(), rhs.shape());
    let (diagonals, mut x) = (cast(diagonals, T::DTYPE)?, cast(rhs, T::DTYPE)?);
    if !x.is_empty() {
        let systems =
            diagonals.data::<T>()?.chunks(3 * len).zip(x.data_mut()?.chunks_mut(len * width));
        systems.for_each(|(diagonals, x)| eliminate(diagonals, x, width));
    }
    Ok(x)
}

/// Gaussian elimination with partial pivoting. A singular system gives NaN, as in TensorFlow.
fn eliminate<T: Scalar>(diagonals: &[T], x: &mut [T], width: usize) {
    let (len, zero) = (diagonals.len() / 3, T::real(0.0));
    let upper = |row: usize| if row + 1 < len { diagonals[row] } else { zero };
    // Each row of the triangular factor, from its diagonal on.
    let mut rows = vec![[diagonals[len], upper(0), zero]];
    for i in 1..len {
        let mut next = [diagonals[2 * len + i], diagonals[len + i], upper(i)];
        let (above, below) = x[(i - 1) * width..][..2 * width].split_at_mut(width);
        if next[0].abs() > rows[i - 1][0].abs() {
            std::mem::swap(&mut next, &mut rows[i - 1]);
            above.swap_with_slice(below);
        }
        let (pivot, factor) = (rows[i - 1], next[0] / rows[i - 1][0]);
        rows.push([next[1] - factor * pivot[1], next[2] - factor * pivot[2], zero]);
        below.iter_mut().zip(above).for_each(|(below, above)| *below = *below - factor * *above);
    }
    if rows.iter().any(|row| row[0].is_zero()) {
        return x.fill(T::real(f64::NAN));
    }
    for at in (0..x.len()).rev() {
        let (row, later) =
            (rows[at / width], |n: usize| x.get(at + n * width).copied().unwrap_or(zero));
        x[at] = (x[at] - row[1] * later(1) - row[2] * later(2)) / row[0];
    }
}
