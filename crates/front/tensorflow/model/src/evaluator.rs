//! Tells graph rewrites what ops compute, by translating one node at a time for the interpreter.

use anabranch_graph::{Evaluator, Fact, Node, op_signature};
use anabranch_ir::{Builder, Datum, Effects, Env, Type, Value, Values};
use anabranch_tensor::Tensor;

/// Shapes, axes and paddings are shorter than this. Inference does not look into longer tensors.
const MAX_INSPECTED_ELEMENTS: usize = 256;

/// The evaluator that gives each op the meaning it has in a session.
pub struct OpEvaluator;

fn translate(builder: &mut Builder, node: &Node, inputs: &[Value]) -> Option<Values> {
    let attrs = node.attrs.iter().map(|(name, value)| (name, value.clone()));
    anabranch_ops::apply(builder, &node.op, attrs, inputs).ok()
}

impl Evaluator for OpEvaluator {
    fn infer(&self, node: &Node, inputs: &[Fact]) -> Option<Vec<Fact>> {
        let types = op_signature(&node.op)?.input_types(&node.attrs).ok()?;
        let mut builder = anabranch_interp::builder();
        builder.begin_function(&[]);
        let input = |(fact, ty): (&Fact, anabranch_graph::DataType)| match &fact.value {
            Some(value) if value.len() <= MAX_INSPECTED_ELEMENTS => {
                Some(builder.constant(value.clone()))
            }
            _ => Some(builder.add_param(Type::Tensor(ty.dtype()?, fact.shape.clone()))),
        };
        let inputs: Vec<_> = inputs.iter().zip(types).map(input).collect::<Option<_>>()?;
        let outputs = translate(&mut builder, node, &inputs)?;
        // A node that may yet fail has to run, even if its result is known.
        let is_settled = builder.close(&outputs).effects == Effects::NONE;
        let fact = |&output: &Value| Fact {
            shape: builder.ty(output).shape().cloned().unwrap_or_default(),
            value: builder.as_constant(output).filter(|_| is_settled).cloned(),
            ..Fact::default()
        };
        Some(outputs.iter().map(fact).collect())
    }

    fn evaluate(&self, node: &Node, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
        let mut builder = anabranch_interp::builder();
        builder.begin_function(&[]);
        let inputs: Vec<_> = inputs.iter().map(|input| builder.constant(input.clone())).collect();
        let outputs = translate(&mut builder, node, &inputs)?;
        let entry = builder.end_function("fold", &outputs);
        let program = anabranch_transform::expand_derivatives(&builder.finish(entry).ok()?).ok()?;
        let run = || anabranch_interp::run(&program, vec![], &Env::default());
        let outputs = anabranch_ops::SUBNORMALS.during(run).ok()?;
        outputs.into_iter().map(|output| Datum::into_tensor(output).ok()).collect()
    }
}
