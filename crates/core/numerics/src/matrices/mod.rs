//! Dense linear algebra on stacks of row-major matrices.
//!
//! The arithmetic is faer's. This module adds what LAPACK does at the edges: a zero pivot, a matrix
//! that is not finite, one whose squares would overflow. Nothing fails; what has no answer is NaN.

mod elimination;
mod field;
mod orthogonal;
mod square_root;
mod tridiagonal;

use std::ops::Range;

use anabranch_team::{Subnormals, Team, part};
use smallvec::SmallVec;

pub use field::Field;
use field::Matrix;

/// What to do with each matrix. The comments list inputs, then outputs. A matrix is `m` by `n`, and
/// `k` is the lesser of the two. Outputs that are integers or flags come as numbers like the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// `a` to both triangles in one matrix, the `k` rows that were exchanged in turn, and the `m`
    /// rows of `a` in their new order.
    Lu,
    /// `a, b` to `x`, and whether a pivot was zero.
    Solve {
        adjoint: bool,
    },
    /// `a, b` to `x`. It reads one triangle of `a`, and if `unit` not its diagonal.
    Substitute {
        lower: bool,
        adjoint: bool,
        unit: bool,
    },
    /// `a`, of which it reads the lower triangle, to the lower factor.
    Cholesky,
    Determinant,
    /// `a` to its determinant's sign and the logarithm of its magnitude.
    LogDeterminant,
    /// `a` to the derivative of its determinant, also where that is zero.
    Cofactors,
    /// `a` to `q, r`. The diagonal of `r` is real.
    Qr {
        full: bool,
    },
    /// `a`, of which it reads the lower triangle, to its eigenvalues in increasing order and, if
    /// `vectors`, their vectors as columns.
    Eigen {
        vectors: bool,
    },
    /// `a` to its singular values in decreasing order and, if `vectors`, `u` and the adjoint of `v`.
    Svd {
        vectors: bool,
        full: bool,
    },
    /// `a`, and the ratio to the greatest singular value up to which one counts as zero, to the
    /// pseudo-inverse and the singular values.
    PseudoInverse,
    /// `a` to its principal square root.
    SquareRoot,
    /// The diagonals below, on and above the main one, all `m` long, and `b`, to `x`.
    Tridiagonal,
}

/// Matrices of one size, one after another. A vector is one row, and a scalar one element.
#[derive(Clone, Copy)]
pub struct Stack<'a, T> {
    pub size: [usize; 2],
    pub elements: &'a [T],
}

type Outputs<'a, T> = SmallVec<[&'a mut [T]; 3]>;

/// The outputs are zeros, and have room for `count` results.
fn run_stack<T: Field>(
    routine: Routine,
    team: &Team,
    count: usize,
    inputs: &[Stack<T>],
    outputs: &mut [&mut [T]],
) {
    let lens: SmallVec<[_; 3]> = outputs.iter().map(|all| all.len() / count.max(1)).collect();
    let [rows, columns] = inputs[inputs.len() - 1].size;
    let each = 100 + rows * columns * inputs[0].size[0].min(inputs[0].size[1]).max(8);
    let tasks = team.tasks_for(count.saturating_mul(each)).min(count);
    let shares = (0..tasks).map(|task| {
        let own = part(count, 1, tasks, task);
        let share = split_off(outputs, &lens, own.len());
        (own, share)
    });
    let run = |(own, mut outputs): (Range<usize>, Outputs<T>)| {
        for at in own {
            let nth = |stack| Matrix::nth(stack, at);
            let inputs: SmallVec<[_; 4]> = inputs.iter().map(nth).collect();
            run_one(routine, team, &inputs, &mut split_off(&mut outputs, &lens, 1));
        }
    };
    // faer scales norms into the subnormal range, and takes them for zeros if those are flushed.
    Subnormals::Kept.during(|| team.share_out(shares, run));
}

/// Takes the room for `count` results from the front of each output.
fn split_off<'a, T>(outputs: &mut [&'a mut [T]], lens: &[usize], count: usize) -> Outputs<'a, T> {
    let front = |(all, len): (&mut &'a mut [T], &usize)| all.split_off_mut(..len * count);
    outputs.iter_mut().zip(lens).filter_map(front).collect()
}

fn run_one<T: Field>(routine: Routine, team: &Team, inputs: &[Matrix<T>], out: &mut [&mut [T]]) {
    use elimination::Lu;
    let (a, last) = (inputs[0], inputs[inputs.len() - 1]);
    let [first, rest @ ..] = out else { return };
    match routine {
        Routine::Lu => {
            let lu = Lu::new(a, first);
            let positions = rest.iter_mut().flat_map(|it| it.iter_mut());
            positions.zip(lu.exchanges().iter().chain(&lu.order)).for_each(|(to, &row)| {
                *to = T::real(row as f64);
            });
        }
        Routine::Solve { adjoint } => {
            let is_singular = elimination::solve(team, a, adjoint, last, first);
            rest[0][0] = T::real(f64::from(u8::from(is_singular)));
        }
        Routine::Substitute { lower, adjoint, unit } => {
            first.copy_from_slice(last.elements);
            elimination::substitute(team, a, [lower, adjoint, unit], first);
        }
        Routine::Cholesky => elimination::cholesky(a, first),
        Routine::Determinant => first[0] = elimination::determinant(a),
        Routine::LogDeterminant => [first[0], rest[0][0]] = elimination::log_determinant(a),
        Routine::Cofactors => {
            if !elimination::cofactors(team, a, first) {
                orthogonal::cofactors(a, first);
            }
        }
        Routine::Qr { full } => orthogonal::qr(a, full, first, rest[0]),
        Routine::Eigen { .. } => orthogonal::eigen(a, first, rest.first_mut().map(|it| &mut **it)),
        Routine::Svd { full, .. } => orthogonal::svd(a, full, first, rest),
        Routine::PseudoInverse => {
            orthogonal::pseudo_inverse(a, last.elements[0].size(), first, rest[0]);
        }
        Routine::SquareRoot => square_root::square_root(a, first),
        Routine::Tridiagonal => {
            tridiagonal::solve([0, 1, 2].map(|i| inputs[i].elements), last, first)
        }
    }
}
