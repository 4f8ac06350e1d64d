//! Run by `scripts/test-tensorflow-crate`.
#![cfg(test)]

use tensorflow::train::{GradientDescentOptimizer, MinimizeOptions, Optimizer};
use tensorflow::*;

type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn fetch(
    session: &Session,
    x: &Operation,
    value: &Tensor<f32>,
    y: &Operation,
) -> Outcome<Vec<f32>> {
    let mut args = SessionRunArgs::new();
    args.add_feed(x, 0, value);
    let token = args.request_fetch(y, 0);
    session.run(&mut args)?;
    Ok(args.fetch::<f32>(token)?.to_vec())
}

fn weights(scope: &mut Scope, name: &str, dims: &[u64]) -> Outcome<Variable> {
    let values: Vec<_> = (0..dims.iter().product()).map(|i: u64| (i as f32 * 2.3).sin()).collect();
    let initial = Tensor::new(dims).with_values(&values)?;
    Ok(Variable::builder().const_initial_tensor(&initial).build(&mut scope.with_op_name(name))?)
}

#[test]
fn the_library_is_anabranch() -> Outcome {
    assert!(version()?.contains("anabranch"));
    Ok(())
}

#[test]
fn a_network_learns_xor_and_is_saved_and_reloaded() -> Outcome {
    let scope = &mut Scope::new_root_scope();
    let x = ops::Placeholder::new().dtype(DataType::Float).build(&mut scope.with_op_name("x"))?;
    let variables = [
        weights(scope, "w1", &[2, 8])?,
        weights(scope, "b1", &[8])?,
        weights(scope, "w2", &[8, 1])?,
    ];
    let [w1, b1, w2] = variables.each_ref().map(|variable| variable.output().clone());
    let hidden = ops::tanh(ops::add(ops::mat_mul(x.clone(), w1, scope)?, b1, scope)?, scope)?;
    let y = ops::mat_mul(hidden, w2, &mut scope.with_op_name("y"))?;
    let labels = Tensor::new(&[4, 1]).with_values(&[0f32, 1.0, 1.0, 0.0])?;
    let loss =
        ops::square(ops::sub(y.clone(), ops::constant(labels.clone(), scope)?, scope)?, scope)?;
    let optimizer = GradientDescentOptimizer::new(ops::constant(0.02f32, scope)?);
    let options = MinimizeOptions::default().with_variables(&variables);
    let (_, step) = optimizer.minimize(scope, loss.into(), options)?;
    let mut builder = SavedModelBuilder::new();
    builder.add_collection("train", &variables).add_tag("serve");
    let saver = builder.inject(scope)?;

    let session = Session::new(&SessionOptions::new(), &scope.graph())?;
    let mut args = SessionRunArgs::new();
    variables.iter().for_each(|variable| args.add_target(variable.initializer()));
    session.run(&mut args)?;
    let inputs = Tensor::new(&[4, 2]).with_values(&[0f32, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0])?;
    for _ in 0..2000 {
        let mut args = SessionRunArgs::new();
        args.add_feed(&x, 0, &inputs);
        args.add_target(&step);
        session.run(&mut args)?;
    }
    let learnt = fetch(&session, &x, &inputs, &y)?;
    assert!(learnt.iter().zip(labels.iter()).all(|(a, b)| (a - b).abs() < 0.05), "{learnt:?}");

    let (folder, mut graph) = (tempfile::tempdir()?, Graph::new());
    saver.save(&session, &scope.graph(), folder.path().join("model"))?;
    let bundle = SavedModelBundle::load(
        &SessionOptions::new(),
        ["serve"],
        &mut graph,
        folder.path().join("model"),
    )?;
    let (x, y) = (graph.operation_by_name_required("x")?, graph.operation_by_name_required("y")?);
    for (reloaded, learnt) in fetch(&bundle.session, &x, &inputs, &y)?.into_iter().zip(learnt) {
        assert!((reloaded - learnt).abs() < 1e-5);
    }
    Ok(())
}

#[test]
fn a_while_loop_runs() -> Outcome {
    fn binary(graph: &mut Graph, op: &str, inputs: [&Output; 2]) -> Result<Output> {
        let mut description = graph.new_operation(op, op)?;
        inputs.into_iter().for_each(|input| description.add_input(input.clone()));
        Ok(description.finish()?.into())
    }
    let mut scope = Scope::new_root_scope();
    let x = ops::Placeholder::new().dtype(DataType::Float).build(&mut scope)?;
    let inputs = [x.clone().into(), ops::constant(100f32, &mut scope)?.into()];
    let outputs = WhileBuilder::new(
        &mut scope.graph_mut(),
        |graph, v| binary(graph, "Less", [&v[0], &v[1]]),
        |graph, v| Ok(vec![binary(graph, "Mul", [&v[0], &v[0]])?, v[1].clone()]),
        &inputs,
    )?
    .finish()?;
    let session = Session::new(&SessionOptions::new(), &scope.graph())?;
    assert_eq!(fetch(&session, &x, &2f32.into(), &outputs[0].operation)?, [256.0]);
    Ok(())
}

#[test]
fn a_saved_model_runs_by_its_signature() -> Outcome {
    let mut graph = Graph::new();
    let bundle = SavedModelBundle::load(
        &SessionOptions::new(),
        ["serve"],
        &mut graph,
        "../fixtures/object_model",
    )?;
    let signature = bundle.meta_graph_def().get_signature("serving_default")?;
    let (x, y) = (signature.get_input("x")?.name(), signature.get_output("y")?.name());
    let value = Tensor::from(&[1f32, 1.0][..]);
    let mut args = SessionRunArgs::new();
    args.add_feed(&graph.operation_by_name_required(&x.name)?, x.index, &value);
    let token = args.request_fetch(&graph.operation_by_name_required(&y.name)?, y.index);
    bundle.session.run(&mut args)?;
    assert_eq!(args.fetch::<f32>(token)?[..], [32.0, 243.0]);
    Ok(())
}
