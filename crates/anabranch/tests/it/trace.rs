use std::cell::RefCell;

use anabranch::trace::*;
use anabranch::{DType, Result, Session, Tensor};

fn power(x: Array) -> Result<Array> {
    while_loop(|y| Ok(y.lt(100.0)), |y| Ok(y * &x), x.clone())
}

/// The elements of `f(x)`, which must be the same compiled or not.
fn both_ways(f: impl Fn(Array) -> Result<Array>, x: impl Into<Array> + Clone) -> Vec<f64> {
    let eager = f(x.clone().into()).and_then(|y| y.to_vec()).unwrap();
    assert_eq!(jit(f).call(x.into()).and_then(|y| y.to_vec()), Ok(eager.clone()));
    eager
}

#[test]
fn transformations_compose() {
    assert_eq!(both_ways(grad(grad(power)), 5.0), [30.0]);
    assert_eq!(both_ways(vmap(grad(power)), vec![5.0, 11.0]), [75.0, 22.0]);
    assert_eq!(both_ways(hessian(|x| Ok(x.product())), vec![2.0, 3.0]), [0.0, 1.0, 1.0, 0.0]);
    assert_eq!(both_ways(|x| Ok(jvp(power, x, Array::from(2.0))?.1), 5.0), [150.0]);
    let doubled = custom_vjp(|x: Array| Ok((x, ())), |(), cotangent| Ok(cotangent * 2.0));
    assert_eq!(both_ways(grad(doubled), 1.0), [2.0]);
}

#[test]
fn lists_grow_and_have_derivatives() {
    let powers = |x: Array| {
        let step = |_, (y, all): (Array, List)| Ok((&y * &x, all.push(&y)));
        let (rest, last) = fori_loop(0, 4, step, (x.clone(), List::new(DType::F64, &[])))?.1.pop();
        Ok(rest.stack().sum() - last)
    };
    assert_eq!(both_ways(grad(powers), 2.0), [1.0 + 4.0 + 12.0 - 32.0]);
}

#[test]
fn small_systems_are_solved_and_differentiated() {
    let total = |scale: Array| {
        let matrix = Array::new(&[2, 2], vec![4.0, 2.0, 2.0, 2.0])? * scale;
        Ok(matrix.cholesky().solve(&vec![2.0, 3.0].into()).mean())
    };
    assert_eq!(both_ways(total, 1.0), [1.5]);
    assert!((both_ways(grad(total), 1.0)[0] + 0.75).abs() < 1e-12);
}

#[test]
fn random_numbers_depend_only_on_their_seed_and_stream() {
    let draw = |stream: Array| Array::random_normal(DType::F64, &[500], 7, stream);
    let tails = both_ways(
        |streams| map(|i| Ok(draw(i).gt(1.0).cast(DType::F64).mean()), streams),
        vec![0, 1, 0],
    );
    assert!(tails[0] == tails[2] && tails[0] != tails[1], "{tails:?}");
    assert!(tails.iter().all(|share| (share - 0.16).abs() < 0.05), "{tails:?}");
    let uniform = both_ways(|seed| Ok(Array::random_uniform(DType::F64, &[99], seed, 0)), 7);
    assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)));
}

#[test]
fn effects_before_a_failed_check_stay() -> Result<()> {
    let total = Variable::new("total", &Array::from(0.0))?;
    let add = jit(|x: Array| {
        total.set(&(total.get() + &x))?;
        check(&total.get().lt(5.0), "too much:", || total.get())
    });
    add.call(Array::from(3.0))?;
    assert_eq!(add.call(Array::from(3.0)).unwrap_err().message(), "too much: [6]");
    assert_eq!(total.get().item::<f64>()?, 6.0);
    Ok(())
}

#[test]
fn errors_name_lines_of_the_source() {
    let line = line!();
    let leaks = |x: Array| {
        let leaked = RefCell::new(x.clone());
        cond(&x.gt(0.0), || Ok(leaked.replace(x.sin())), || Ok(x.clone()))?;
        Ok(leaked.into_inner() + 1.0)
    };
    let error = jit(leaks).call(Array::from(1.0)).unwrap_err().to_string();
    assert!([3, 4].iter().all(|n| error.contains(&format!("trace.rs:{}", line + n))), "{error}");
    let mismatch = (Array::from(1.0) + Array::from(1)).exp().sum();
    assert!(mismatch.item::<f64>().unwrap_err().message().contains("differ in dtype"));
}

#[test]
fn an_exported_function_runs_in_a_session() -> Result<()> {
    let session = Session::new(&export(grad(power), Array::from(0.0))?)?;
    let outputs = session.run(&["output_0"], &[("input_0", Tensor::scalar(5.0))], &[])?;
    assert_eq!(outputs, [Tensor::scalar(75.0)]);
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarrays_convert_in_any_layout() {
    let matrix = ndarray::arr2(&[[1, 2], [3, 4]]);
    let back = ndarray::Array2::try_from(&Array::from(matrix.clone().reversed_axes()).t());
    assert_eq!(back, Ok(matrix));
}

#[test]
fn threads_lose_no_update_to_a_variable() -> Result<()> {
    let total = Variable::new("total", &Array::from(0.0))?;
    let step = jit(|x: Array| {
        total.set(&(fori_loop(0, 2000, |_, y: Array| Ok(y.maximum(&x)), total.get())? + 1.0))
    });
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200).for_each(|_| step.call(Array::from(0.0)).unwrap()));
        }
    });
    assert_eq!(total.get().item::<f64>()?, 800.0);
    Ok(())
}

#[test]
fn a_derivative_is_not_lost_by_reading_or_on_another_thread() {
    let read = |x: Array| Ok(&x * x.item::<f64>()?);
    let sent = |x: Array| Ok(std::thread::scope(|it| it.spawn(|| &x * 2.0).join().unwrap()) * &x);
    for lossy in [grad(read)(Array::from(3.0)), grad(sent)(Array::from(3.0))] {
        assert!(lossy.unwrap_err().message().contains("lose its derivative"));
    }
}

#[test]
fn a_function_and_its_gradient_agree_on_what_it_read_from_outside() -> Result<()> {
    let scale = RefCell::new(3.0);
    let f = jit(|x: Array| Ok(x * *scale.borrow()));
    f.call(Array::from(1.0))?;
    scale.replace(5.0);
    assert_eq!(both_ways(grad(|x: Array| f.call(x)), 1.0), [3.0]);
    Ok(())
}

#[test]
fn numbers_do_not_wrap_and_nan_is_not_passed_over() {
    let bytes = Array::from(vec![100, 120]).cast(DType::I8);
    assert!(bytes.lt(128).tensor().unwrap_err().message().contains("cannot hold 128"));
    assert_eq!(bytes.gt(-128).to_vec(), Ok(vec![true, true]));
    assert_eq!(bytes.mean().item(), Ok(110.0));
    let position = |x: Array| Ok(x.argmax(0).cast(DType::F64));
    assert_eq!(both_ways(position, vec![f64::INFINITY, f64::NAN, f64::NAN]), [1.0]);
}
