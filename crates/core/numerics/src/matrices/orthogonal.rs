//! Factorisations by orthogonal transformations: QR, eigenvalues and singular values.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{Mat, MatRef, Par};

use super::elimination::determinant;
use super::field::{Field, Matrix, nan, store};

/// A matrix divided by a power of two that brings its greatest element near 1, so that no square
/// overflows or vanishes.
struct Balanced<T> {
    matrix: Mat<T>,
    scale: f64,
}

impl<T: Field> Balanced<T> {
    /// `None` unless every element is finite.
    fn new(mut matrix: Mat<T>) -> Option<Self> {
        let sizes = matrix.col_iter().flat_map(|column| column.iter().map(|it| it.size()));
        let greatest = sizes.map(f64::to_bits).max().map_or(0.0, f64::from_bits);
        if !greatest.is_finite() {
            return None;
        }
        let scale = greatest.clamp(T::TINY, 1.0 / T::TINY).log2().floor().exp2();
        let factor = T::real(1.0 / scale);
        matrix.col_iter_mut().flat_map(|it| it.iter_mut()).for_each(|it| *it *= factor);
        Some(Self { matrix, scale })
    }

    /// Writes values that were found for the balanced matrix as those of the original.
    fn restore(&self, values: &Diag<T>, out: &mut [T]) {
        let values = values.column_vector().iter();
        out.iter_mut().zip(values).for_each(|(to, &it)| *to = it * T::real(self.scale));
    }
}

pub fn qr<T: Field>(a: Matrix<T>, full: bool, q_out: &mut [T], r_out: &mut [T]) {
    let least = a.rows.min(a.columns);
    if least == 0 {
        return q_out.iter_mut().step_by(a.rows + 1).for_each(|it| *it = T::real(1.0));
    }
    let Some(Balanced { matrix, scale }) = Balanced::new(a.by_columns()) else {
        q_out.fill(nan());
        let rows = r_out.chunks_exact_mut(a.columns).take(least).enumerate();
        return rows.for_each(|(k, row)| row[k..].fill(nan()));
    };
    let factors = matrix.qr();
    let mut q = if full { factors.compute_Q() } else { factors.compute_thin_Q() };
    store(factors.thin_R(), &mut r_out[..least * a.columns]);
    for (k, row) in r_out.chunks_exact_mut(a.columns).take(least).enumerate() {
        // faer's reflections leave a complex diagonal.
        let head = row[k].widened();
        let size = head.norm().copysign(head.re);
        let phase = if head.im == 0.0 { T::real(1.0) } else { T::narrowed(head / size) };
        q.col_mut(k).iter_mut().for_each(|it| *it *= phase);
        row[k] = T::real(size * scale);
        row[k + 1..].iter_mut().for_each(|it| *it = *it * phase.conjugate() * T::real(scale));
    }
    for k in if T::IS_REAL { vec![] } else { opposite_to_lapack(q.as_ref(), least) } {
        q.col_mut(k)
            .iter_mut()
            .chain(&mut r_out[k * a.columns..][k..a.columns])
            .for_each(|it| *it = -*it);
    }
    store(q.as_ref(), q_out);
}

/// Those of the first `count` columns of `q` to which LAPACK's reflections give the other sign.
/// Eliminating `q` less the signs finds those reflections again, as LAPACK's `zunhr_col` does.
fn opposite_to_lapack<T: Field>(q: MatRef<T>, count: usize) -> Vec<usize> {
    let mut rest = q.submatrix(0, 0, count, count).to_owned();
    let is_opposite = |&k: &usize| {
        let head = rest[(k, k)].widened();
        // A column that needs no reflection gets none.
        if head.im == 0.0 && head.re.abs() > 1.0 - 1e-12 {
            return head.re < 0.0;
        }
        let pivot = T::narrowed(head + head.re.signum());
        for column in k + 1..count {
            let factor = rest[(k, column)] / pivot;
            (k + 1..count).for_each(|row| {
                rest[(row, column)] = rest[(row, column)] - factor * rest[(row, k)]
            });
        }
        head.re > 0.0
    };
    (0..count).filter(is_opposite).collect()
}

pub fn eigen<T: Field>(a: Matrix<T>, values_out: &mut [T], vectors_out: Option<&mut [T]>) {
    let (size, mut lower) = (a.rows, a.by_columns());
    if size == 0 {
        return;
    }
    for k in 0..size {
        lower.col_mut(k).subrows_mut(0, k).fill(T::real(0.0));
        lower[(k, k)] = T::real(lower[(k, k)].widened().re);
    }
    let mut values = Diag::zeros(size);
    let mut vectors = vectors_out.is_some().then(|| Mat::zeros(size, size));
    let wanted = if vectors.is_some() { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let scratch = evd::self_adjoint_evd_scratch::<T>(size, wanted, Par::Seq, Default::default());
    let solved = Balanced::new(lower).filter(|balanced| {
        evd::self_adjoint_evd(
            balanced.matrix.as_ref(),
            values.as_mut(),
            vectors.as_mut().map(Mat::as_mut),
            Par::Seq,
            MemStack::new(&mut MemBuffer::new(scratch)),
            Default::default(),
        )
        .is_ok()
    });
    let Some(balanced) = solved else {
        values_out.fill(nan());
        return vectors_out.into_iter().for_each(|out| out.fill(nan()));
    };
    balanced.restore(&values, values_out);
    vectors.iter().zip(vectors_out).for_each(|(vectors, out)| store(vectors.as_ref(), out));
}

/// Writes the singular values, and gives `u` and `v` with the columns that are `wanted`.
fn singular<T: Field>(
    a: Matrix<T>,
    wanted: ComputeSvdVectors,
    out: &mut [T],
) -> Option<[Mat<T>; 2]> {
    out.fill(nan());
    let (balanced, mut values) = (Balanced::new(a.by_columns())?, Diag::zeros(out.len()));
    let mut vectors = [a.rows, a.columns].map(|rows| match wanted {
        ComputeSvdVectors::No => Mat::new(),
        ComputeSvdVectors::Thin => Mat::zeros(rows, out.len()),
        ComputeSvdVectors::Full => Mat::identity(rows, rows),
    });
    if !out.is_empty() {
        let [u, v] =
            vectors.each_mut().map(|it| (wanted != ComputeSvdVectors::No).then(|| it.as_mut()));
        let scratch =
            svd::svd_scratch::<T>(a.rows, a.columns, wanted, wanted, Par::Seq, Default::default());
        let (matrix, mut scratch) = (balanced.matrix.as_ref(), MemBuffer::new(scratch));
        let stack = MemStack::new(&mut scratch);
        svd::svd(matrix, values.as_mut(), u, v, Par::Seq, stack, Default::default()).ok()?;
    }
    balanced.restore(&values, out);
    Some(vectors)
}

pub fn svd<T: Field>(a: Matrix<T>, full: bool, values: &mut [T], vectors: &mut [&mut [T]]) {
    let wanted = match (vectors.is_empty(), full) {
        (true, _) => ComputeSvdVectors::No,
        (false, false) => ComputeSvdVectors::Thin,
        (false, true) => ComputeSvdVectors::Full,
    };
    match (singular(a, wanted, values), vectors) {
        (Some([u, v]), [u_out, v_out]) => {
            store(u.as_ref(), u_out);
            store(v.transpose(), v_out);
            v_out.iter_mut().for_each(|it| *it = it.conjugate());
        }
        (_, vectors) => vectors.iter_mut().for_each(|out| out.fill(nan())),
    }
}

/// `left`, times the diagonal matrix of `weights`, times the adjoint of `right`.
fn recomposed<T: Field>(mut left: Mat<T>, weights: &[T], right: MatRef<T>) -> Mat<T> {
    for (column, &weight) in left.col_iter_mut().zip(weights) {
        column.iter_mut().for_each(|it| *it *= weight);
    }
    left * right.adjoint()
}

pub fn pseudo_inverse<T: Field>(a: Matrix<T>, cutoff: f64, out: &mut [T], values: &mut [T]) {
    let Some([u, v]) = singular(a, ComputeSvdVectors::Thin, values) else { return out.fill(nan()) };
    let floor = values.first().map_or(0.0, |greatest| cutoff * greatest.size());
    let inverse = |value: &T| T::real(if value.size() > floor { 1.0 / value.size() } else { 0.0 });
    store(recomposed(v, &Vec::from_iter(values.iter().map(inverse)), u.as_ref()).as_ref(), out);
}

/// The cofactors of a singular matrix: each singular value gives way to the product of the others.
pub fn cofactors<T: Field>(a: Matrix<T>, out: &mut [T]) {
    let mut values = vec![T::real(0.0); a.rows];
    let Some([u, v]) = singular(a, ComputeSvdVectors::Thin, &mut values) else {
        return out.fill(nan());
    };
    let [of_u, of_v] = [&u, &v].map(|vectors| {
        store(vectors.as_ref(), out);
        determinant(Matrix { elements: out, ..a })
    });
    let others = |skipped: usize| {
        let others = values.iter().enumerate().filter(|&(at, _)| at != skipped);
        others.fold(of_u * of_v.conjugate(), |product, (_, &value)| product * value)
    };
    store(recomposed(v, &Vec::from_iter((0..a.rows).map(others)), u.as_ref()).transpose(), out);
}
