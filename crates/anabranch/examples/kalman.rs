//! Learns a sensor's noise by Newton's method on a Kalman filter's likelihood.

use anabranch::trace::{Array, grad, jit, scan, value_and_grad};
use anabranch::{DType, Result};

/// The negative log likelihood of readings of something at a steady speed, up to a constant.
fn surprise(log_variance: Array, readings: &Array) -> Result<Array> {
    let motion = Array::new(&[2, 2], vec![1.0, 1.0, 0.0, 1.0])?;
    let step = |(mean, cov): (Array, Array), reading: Array| {
        let (mean, cov) = (motion.matmul(&mean), motion.matmul(&cov).matmul(&motion.t()));
        let (miss, spread) = (reading - mean.get(0), cov.get(0).get(0) + log_variance.exp());
        let gain = cov.get(0) / &spread;
        let state = (mean + &gain * &miss, &cov - gain.expand_dims(1) * cov.get(0));
        Ok((state, (spread.ln() + &miss * &miss / spread) / 2.0))
    };
    let start = (Array::zeros(DType::F64, &[2]), Array::eye(DType::F64, 2));
    Ok(scan(step, start, readings.clone())?.1.sum())
}

fn main() -> Result<()> {
    // A fast sine stands in for noise. Its variance is half the square of its amplitude.
    let time = Array::arange(DType::F64, 2000);
    let readings = 0.5 * &time + 8f64.sqrt() * (time * 2.4).sin();
    let slope_and_curvature = jit(value_and_grad(grad(|x| surprise(x, &readings))));
    let mut log_variance = Array::from(0.0);
    for _ in 0..8 {
        let (slope, curvature) = slope_and_curvature.call(log_variance.clone())?;
        log_variance = log_variance - slope / curvature;
    }
    let noise = (log_variance / 2.0).exp().item::<f64>()?;
    println!("noise: learnt {noise:.3}, true 2");
    assert!((noise - 2.0).abs() < 0.05);
    Ok(())
}

#[test]
fn finds_the_noise() -> Result<()> {
    main()
}
