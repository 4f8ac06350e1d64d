//! The second derivative of a loop whose number of trips depends on its argument.

use anabranch::Result;
use anabranch::trace::{Array, grad, jit, while_loop};

/// Newton's method for the square root of `x`, until it has converged.
fn root(x: Array) -> Result<Array> {
    let is_rough = |y: &Array| Ok((y * y - &x).abs().gt(1e-12));
    while_loop(is_rough, |y| Ok((&x / &y + y) / 2.0), x.clone())
}

fn main() -> Result<()> {
    let curvature: f64 = jit(grad(grad(root))).call(Array::from(4.0))?.item()?;
    println!("{curvature}");
    assert!((curvature + 1.0 / 32.0).abs() < 1e-9);
    Ok(())
}

#[test]
fn is_that_of_the_square_root() -> Result<()> {
    main()
}
