use std::sync::{Arc, Mutex};

use anabranch::trace::{Array, export, fori_loop, grad, jit, with_device};
use anabranch::{Code, Result, Session, SessionOptions, Tensor};

/// x^8, with the products on `device`.
fn power(device: &str, x: Array) -> Result<Array> {
    fori_loop(0, 3, |_, y: Array| Ok(with_device(device, || &y * &y) + 0.5 - 0.5), x)
}

#[test]
fn a_traced_loop_and_its_gradient_span_two_devices() -> Result<()> {
    let slope = jit(grad(|x| power("/cpu:1", x)));
    assert_eq!(slope.call(Array::from(2.0))?.item::<f64>()?, 1024.0);
    let placement = slope.placement();
    let products: Vec<_> = placement.nodes.iter().filter(|node| node.op == "mul").collect();
    assert!(!products.is_empty() && products.iter().all(|node| node.device == "/device:CPU:1"));
    assert!(placement.transfers.iter().any(|transfer| transfer.to == "/device:CPU:0"));
    Ok(())
}

#[test]
fn a_missing_device_warns_once_or_is_refused() -> Result<()> {
    let model = export(|x| power("/job:far/cpu:0", x), Array::from(2.0))?;
    let run =
        |session: &Session| session.run(&["output_0"], &[("input_0", Tensor::scalar(2.0))], &[]);
    let warnings = Arc::new(Mutex::new(vec![]));
    let heard = warnings.clone();
    let options =
        SessionOptions::default().on_warning(move |it| heard.lock().unwrap().push(it.to_owned()));
    let session = Session::with_options(&model, options.clone())?;
    assert_eq!([run(&session)?, run(&session)?].concat(), [256.0; 2].map(Tensor::scalar));
    assert_eq!(warnings.lock().unwrap().len(), 1);
    let refusal = run(&Session::with_options(&model, options.strict(true))?).unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    assert!(refusal.message().contains("/job:far"), "{refusal}");
    Ok(())
}
