//! Discrete Fourier transforms of the rows of a matrix. An inverse one divides by the length.

use std::sync::{Arc, Mutex, PoisonError};

use anabranch_team::Team;
use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

/// How many lengths of each kind of transform keep their twiddle factors.
const MAX_PLANS: usize = 16;

type Plans<K, P> = Mutex<Vec<(K, Arc<P>)>>;

/// Each takes one row or more. A real signal has `len` samples, and `len / 2 + 1` frequencies.
pub trait Precision: Sized {
    fn transform(team: &Team, rows: &mut [Complex<Self>], len: usize, inverse: bool);
    fn of_real(team: &Team, signals: &[Self], len: usize, spectra: &mut [Complex<Self>]);
    /// Ignores the imaginary parts that a real signal cannot have.
    fn to_real(team: &Team, spectra: &[Complex<Self>], len: usize, signals: &mut [Self]);
}

macro_rules! precisions {
    ($($T:ty)*) => {$(
        impl Precision for $T {
            #[inline(never)]
            fn transform(team: &Team, rows: &mut [Complex<Self>], len: usize, inverse: bool) {
                static PLANS: Plans<(usize, bool), dyn Fft<$T>> = Mutex::new(vec![]);
                let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
                let plan = plan(&PLANS, (len, inverse), || FftPlanner::new().plan_fft(len, direction));
                transform(team, &*plan, rows, inverse.then(|| 1.0 / len as $T));
            }

            #[inline(never)]
            fn of_real(team: &Team, signals: &[Self], len: usize, spectra: &mut [Complex<Self>]) {
                static PLANS: Plans<usize, dyn RealToComplex<$T>> = Mutex::new(vec![]);
                let plan = plan(&PLANS, len, || RealFftPlanner::new().plan_fft_forward(len));
                of_real(team, &*plan, signals, spectra);
            }

            #[inline(never)]
            fn to_real(team: &Team, spectra: &[Complex<Self>], len: usize, signals: &mut [Self]) {
                static PLANS: Plans<usize, dyn ComplexToReal<$T>> = Mutex::new(vec![]);
                let plan = plan(&PLANS, len, || RealFftPlanner::new().plan_fft_inverse(len));
                to_real(team, &*plan, spectra, signals, 1.0 / len as $T);
            }
        }
    )*};
}

precisions! { f32 f64 }

fn plan<K: PartialEq, P: ?Sized>(
    plans: &Plans<K, P>,
    key: K,
    make: impl FnOnce() -> Arc<P>,
) -> Arc<P> {
    let mut plans = plans.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, plan)) = plans.iter().find(|it| it.0 == key) {
        return plan.clone();
    }
    plans.truncate(MAX_PLANS - 1);
    plans.insert(0, (key, make()));
    plans[0].1.clone()
}

/// How many of `count` rows each task takes. Rows that one core has in its cache stay with it.
fn share(team: &Team, count: usize, len: usize) -> usize {
    count
        .div_ceil(team.tasks_for(count * len * (len.ilog2() as usize + 1) / 8).min(count).max(1))
        .max(1)
}

fn transform<T: FftNum>(team: &Team, plan: &dyn Fft<T>, rows: &mut [Complex<T>], scale: Option<T>) {
    let len = plan.len();
    team.share_out(rows.chunks_mut(share(team, rows.len() / len, len) * len), |rows| {
        plan.process(rows);
        if let Some(scale) = scale {
            rows.iter_mut().for_each(|z| *z = *z * scale);
        }
    });
}

fn of_real<T: FftNum>(
    team: &Team,
    plan: &dyn RealToComplex<T>,
    signals: &[T],
    out: &mut [Complex<T>],
) {
    let (len, bins) = (plan.len(), plan.complex_len());
    let rows = share(team, signals.len() / len, bins);
    team.share_out(
        signals.chunks(rows * len).zip(out.chunks_mut(rows * bins)),
        |(signals, out)| {
            let (mut row, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
            for (signal, out) in signals.chunks_exact(len).zip(out.chunks_exact_mut(bins)) {
                row.copy_from_slice(signal);
                plan.process_with_scratch(&mut row, out, &mut scratch)
                    .expect("the lengths are the plan's");
            }
        },
    );
}

fn to_real<T: FftNum>(
    team: &Team,
    plan: &dyn ComplexToReal<T>,
    spectra: &[Complex<T>],
    out: &mut [T],
    scale: T,
) {
    let (len, bins) = (plan.len(), plan.complex_len());
    let rows = share(team, out.len() / len, bins);
    team.share_out(
        spectra.chunks(rows * bins).zip(out.chunks_mut(rows * len)),
        |(spectra, out)| {
            let (mut row, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
            for (spectrum, out) in spectra.chunks_exact(bins).zip(out.chunks_exact_mut(len)) {
                row.iter_mut().zip(spectrum).for_each(|(to, &z)| *to = z * scale);
                row[0].im = T::zero();
                row[if len % 2 == 0 { bins - 1 } else { 0 }].im = T::zero();
                plan.process_with_scratch(&mut row, out, &mut scratch)
                    .expect("the lengths are the plan's");
            }
        },
    );
}
