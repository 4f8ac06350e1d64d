//! Fits the damping of a Van der Pol oscillator, through a solver that chooses its own steps.

use anabranch::Result;
use anabranch::trace::{Array, cond, grad, jit, scan, while_loop};

const OBSERVATIONS: usize = 40;

#[derive(Clone)]
struct Solver {
    time_left: Array,
    step: Array,
    y: Array,
}
anabranch::tree!(Solver { time_left, step, y });

fn field(y: &Array, mu: &Array) -> Array {
    let (x, v) = (y.get(0), y.get(1));
    Array::stack(&[v.clone(), mu * (1.0 - &x * &x) * v - x])
}

/// Heun's method, with Euler's as its error estimate.
fn advance(y: Array, span: Array, mu: &Array) -> Result<Array> {
    let attempt = |Solver { time_left, step, y }| {
        let (h, first) = (step.minimum(&time_left), field(&y, mu));
        let second = field(&(&y + &h * &first), mu);
        let error = ((&h / 2.0 * (&second - &first)).abs().max() / 1e-4).stop_gradient();
        let accept = || Ok((&time_left - &h, &y + &h / 2.0 * (&first + &second)));
        let (time_left, y) = cond(&error.le(1.0), accept, || Ok((time_left.clone(), y.clone())))?;
        Ok(Solver { time_left, step: h * (0.9 / error.sqrt()).maximum(0.2).minimum(5.0), y })
    };
    let start = Solver { time_left: span.clone(), step: span, y };
    Ok(while_loop(|solver| Ok(solver.time_left.gt(0.0)), attempt, start)?.y)
}

fn positions(mu: Array) -> Result<Array> {
    let step = |y, span| advance(y, span, &mu).map(|y| (y.clone(), y.get(0)));
    Ok(scan(step, Array::from(vec![2.0, 0.0]), Array::from(vec![0.2; OBSERVATIONS]))?.1)
}

fn main() -> Result<()> {
    let curve = jit(positions);
    let observed = curve.call(Array::from(1.5))?;
    let slope = jit(grad(|mu| Ok((positions(mu)? - &observed).pow(2).sum() / OBSERVATIONS)));
    let mut mu = Array::from(0.5);
    for _ in 0..60 {
        mu = &mu - 0.3 * slope.call(mu.clone())?;
    }
    for (seen, fitted) in
        observed.to_vec::<f64>()?.into_iter().zip(curve.call(mu.clone())?.to_vec::<f64>()?)
    {
        let mut line = [' '; 61];
        line[(30.0 + 12.0 * fitted) as usize] = '|';
        line[(30.0 + 12.0 * seen) as usize] = 'o';
        println!("{}", String::from_iter(line));
    }
    println!("damping: fitted {:.3}, true 1.5", mu.item::<f64>()?);
    assert!((mu - 1.5).abs().item::<f64>()? < 0.01);
    Ok(())
}

#[test]
fn finds_the_damping() -> Result<()> {
    main()
}
