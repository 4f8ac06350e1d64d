//! Elimination on tiny real matrices, as arithmetic on their elements. It makes the same choices of
//! pivot as the kernels. For a batch, each element is a vector across it.

use anabranch_tensor::DType;

use super::Routine;
use crate::formula::Term;

/// Past this many rows, a call of the kernel costs less than compiling the arithmetic saves.
const MAX_ROWS: usize = 6;
const MAX_ROWS_IN_BATCH: usize = 4;
/// A shorter batch would not fill vectors.
const MIN_BATCH: usize = 16;

type Rows<'a> = Vec<Vec<Term<'a>>>;

pub fn unroll<'a>(routine: Routine, args: &[Term<'a>]) -> Option<Vec<Term<'a>>> {
    let (site, dims) = (args[0].site, args[0].ty().fixed_dims()?);
    let (batch, &[size @ 1..=MAX_ROWS, columns]) = dims.split_last_chunk()? else { return None };
    let is_small = |arg: &Term| arg.ty().fixed_dims().is_some_and(|dims| !dims.contains(&0));
    let is_real = matches!(args[0].dtype(), DType::F32 | DType::F64);
    (size == columns && is_real && args.iter().all(is_small)).then_some(())?;
    if batch.is_empty() {
        return on_elements(routine, args, size, &[]);
    }
    let has_lanes = size <= MAX_ROWS_IN_BATCH && batch[batch.len() - 1] >= MIN_BATCH;
    (has_lanes && routine != Routine::Tridiagonal).then_some(())?;
    let rotated = |x: &Term<'a>, first: usize| {
        x.transpose(&Vec::from_iter((first..x.ty().rank().unwrap_or(0)).chain(0..first)))
    };
    let args = Vec::from_iter(args.iter().map(|arg| rotated(arg, batch.len())));
    let sizes = Vec::from_iter(batch.iter().map(|&size| site.size(size)));
    let results = on_elements(routine, &args, size, &sizes)?;
    results.iter().map(|it| Some(rotated(it, it.ty().rank()?.checked_sub(batch.len())?))).collect()
}

/// The axes of the `batch` come last in the operands and the results.
fn on_elements<'a>(
    routine: Routine,
    args: &[Term<'a>],
    size: usize,
    batch: &[Term<'a>],
) -> Option<Vec<Term<'a>>> {
    let (site, dtype) = (args[0].site, args[0].dtype());
    let element = |i: usize, j: usize| match batch {
        [] => args[0].element(i * size + j),
        _ => args[0].gather(0, site.size(i)).gather(0, site.size(j)),
    };
    let elements = |transposed: bool| -> Rows<'a> {
        let at = |i, j| if transposed { element(j, i) } else { element(i, j) };
        (0..size).map(|i| (0..size).map(|j| at(i, j)).collect()).collect()
    };
    let right_sides = || Vec::from_iter((0..size).map(|row| args[1].gather(0, site.size(row))));
    let vector =
        |all: &[Term<'a>]| site.stack(&Vec::from_iter(all.iter().map(|it| it.broadcast(batch))), 0);
    let matrix =
        |rows: &Rows<'a>| vector(&rows.concat()).reshape(&[&[site.size(size); 2], batch].concat());
    Some(match routine {
        Routine::Lu => {
            let order = (0..size).map(|row| site.size(row).cast(DType::I32)).collect();
            let lu = Lu::new(elements(false), order);
            vec![matrix(&lu.factors), vector(&lu.exchanges), vector(&lu.carried)]
        }
        Routine::Solve { adjoint } => {
            let lu = Lu::new(elements(adjoint), right_sides());
            let is_singular = lu.pivots().map(|pivot| pivot.eq(0)).reduce(|a, b| a | b)?;
            let half = substitute(&lu.factors, true, true, lu.carried);
            vec![site.stack(&substitute(&lu.factors, false, false, half), 0), is_singular]
        }
        Routine::Substitute { lower, adjoint, unit } => {
            vec![
                site.stack(
                    &substitute(&elements(adjoint), lower != adjoint, unit, right_sides()),
                    0,
                ),
            ]
        }
        Routine::Cholesky => vec![matrix(&cholesky(elements(false)))],
        Routine::Determinant => {
            let lu = Lu::new(elements(false), vec![]);
            vec![lu.pivots().fold(lu.sign, |product, pivot| product * pivot)]
        }
        Routine::LogDeterminant => {
            let lu = Lu::new(elements(false), vec![]);
            let sign = lu.pivots().fold(lu.sign, |sign, pivot| sign * pivot.sign());
            vec![sign + 0.0, lu.pivots().map(|pivot| pivot.abs().log()).reduce(|a, b| a + b)?]
        }
        Routine::Cofactors => {
            let (all, signs) = (elements(false), [1.0, -1.0]);
            let cofactor = |i: usize, j: usize| {
                let mut minor = all.clone();
                minor.remove(i);
                minor.iter_mut().for_each(|row| _ = row.remove(j));
                site.number(dtype, signs[(i + j) % 2]) * expansion(&minor)
            };
            // The expansion grows with the factorial.
            (2..=4).contains(&size).then_some(())?;
            vec![matrix(&(0..size).map(|i| (0..size).map(|j| cofactor(i, j)).collect()).collect())]
        }
        _ => return None,
    })
}

/// The determinant, along the first row.
fn expansion<'a>(a: &Rows<'a>) -> Term<'a> {
    let term = |j: usize| {
        let without = |row: &Vec<Term<'a>>| [&row[..j], &row[j + 1..]].concat();
        if a.len() == 1 {
            a[0][0]
        } else {
            a[0][j] * expansion(&a[1..].iter().map(without).collect())
        }
    };
    (1..a.len()).fold(term(0), |sum, j| if j % 2 == 0 { sum + term(j) } else { sum - term(j) })
}

struct Lu<'a> {
    factors: Rows<'a>,
    exchanges: Vec<Term<'a>>,
    sign: Term<'a>,
    /// Something for each row, or nothing, exchanged along with the rows.
    carried: Vec<Term<'a>>,
}

impl<'a> Lu<'a> {
    fn new(mut a: Rows<'a>, carried: Vec<Term<'a>>) -> Self {
        let (site, size) = (a[0][0].site, a.len());
        let position = |row: usize| site.size(row).cast(DType::I32);
        let (mut exchanges, mut sign) = (vec![], site.number(a[0][0].dtype(), 1.0));
        a.iter_mut().zip(carried).for_each(|(row, carried)| row.push(carried));
        for k in 0..size {
            let (mut best, mut greatest) = (position(k), a[k][k].abs());
            for (row, own) in a.iter().enumerate().skip(k + 1) {
                let is_greater = own[k].abs().gt(greatest);
                best = is_greater.select(position(row), best);
                greatest = is_greater.select(own[k].abs(), greatest);
            }
            let displaced = a[k].clone();
            for row in k + 1..size {
                let is_best = best.eq(position(row));
                for (column, &displaced) in displaced.iter().enumerate() {
                    a[k][column] = is_best.select(a[row][column], a[k][column]);
                    a[row][column] = is_best.select(displaced, a[row][column]);
                }
            }
            sign = best.eq(position(k)).select(sign, -sign);
            exchanges.push(best);
            let own = a[k].clone();
            let pivot = own[k].eq(0).select(1, own[k]);
            for row in &mut a[k + 1..] {
                row[k] = row[k] / pivot;
                (k + 1..size).for_each(|column| row[column] = row[column] - row[k] * own[column]);
            }
        }
        let carried = a.iter_mut().flat_map(|row| row.split_off(size)).collect();
        Self { factors: a, exchanges, sign, carried }
    }

    fn pivots(&self) -> impl Iterator<Item = Term<'a>> {
        self.factors.iter().enumerate().map(|(k, row)| row[k])
    }
}

/// Takes and gives the rows of a matrix.
fn substitute<'a>(a: &Rows<'a>, lower: bool, unit: bool, mut x: Vec<Term<'a>>) -> Vec<Term<'a>> {
    for step in 0..x.len() {
        let k = if lower { step } else { x.len() - 1 - step };
        let known = if lower { 0..k } else { k + 1..x.len() };
        let rest = known.fold(x[k], |rest, column| rest - a[k][column] * x[column]);
        x[k] = if unit { rest } else { rest / a[k][k] };
    }
    x
}

fn cholesky(mut a: Rows) -> Rows {
    let (site, dtype, size) = (a[0][0].site, a[0][0].dtype(), a.len());
    for k in 0..size {
        for row in k..size {
            let rest = (0..k).fold(a[row][k], |rest, column| rest - a[row][column] * a[k][column]);
            a[row][k] = if row == k { rest.sqrt() } else { rest / a[k][k] };
        }
    }
    // An earlier pivot that is not positive has spoilt the last.
    let (is_positive, nan) = (a[size - 1][size - 1].gt(0), site.number(dtype, f64::NAN));
    for (k, row) in a.iter_mut().enumerate() {
        row[..=k].iter_mut().for_each(|it| *it = is_positive.select(*it, nan));
        row[k + 1..].fill(site.zero(dtype));
    }
    a
}
