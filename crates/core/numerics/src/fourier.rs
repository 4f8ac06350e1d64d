//! Discrete Fourier transforms of the rows of a matrix.

use std::sync::{Arc, Mutex, PoisonError};

use anabranch_team::Team;
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

/// How many lengths keep their twiddle factors.
const MAX_PLANS: usize = 16;

type Plans<T> = Mutex<Vec<Arc<dyn Fft<T>>>>;

pub trait Precision: Sized {
    /// Transforms each run of `len` numbers. The inverse divides by `len`.
    fn transform(team: &Team, rows: &mut [Complex<Self>], len: usize, inverse: bool);
}

macro_rules! precisions {
    ($($T:ty)*) => {$(
        impl Precision for $T {
            #[inline(never)]
            fn transform(team: &Team, rows: &mut [Complex<Self>], len: usize, inverse: bool) {
                static PLANS: Plans<$T> = Mutex::new(vec![]);
                if !rows.is_empty() {
                    run(team, &*plan(&PLANS, len, inverse), rows, inverse.then(|| 1.0 / len as $T));
                }
            }
        }
    )*};
}

precisions! { f32 f64 }

fn plan<T: FftNum>(plans: &Plans<T>, len: usize, inverse: bool) -> Arc<dyn Fft<T>> {
    let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
    let mut plans = plans.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(plan) = plans.iter().find(|it| (it.len(), it.fft_direction()) == (len, direction)) {
        return plan.clone();
    }
    plans.truncate(MAX_PLANS - 1);
    plans.insert(0, FftPlanner::new().plan_fft(len, direction));
    plans[0].clone()
}

fn run<T: FftNum>(team: &Team, plan: &dyn Fft<T>, rows: &mut [Complex<T>], scale: Option<T>) {
    let (len, count) = (plan.len(), rows.len() / plan.len());
    let tasks = team.tasks_for(rows.len() * (len.ilog2() as usize + 1) / 2).min(count);
    team.share_out(rows.chunks_mut(count.div_ceil(tasks) * len), |rows| {
        plan.process(rows);
        if let Some(scale) = scale {
            rows.iter_mut().for_each(|z| *z = *z * scale);
        }
    });
}
