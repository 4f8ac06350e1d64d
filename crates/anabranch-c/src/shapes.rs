//! What is known of each tensor before the graph runs. A node's shapes come from importing that node
//! alone, so they follow the same rules as its compiled code.

use std::ffi::{c_int, c_uchar};

use anabranch::internal::ModelInternals;
use anabranch::internal::tensorflow::TensorFlow;
use anabranch::{Engine, Model, Session, SessionOptions};
use anabranch_formats::variable_name;
use anabranch_front::Resources;
use anabranch_graph::{DataType, Function, Module, Node, NodeId, Port};
use anabranch_ir::{Op, Prim, Type};
use anabranch_ops::Source;
use anabranch_tensor::{Code, Result, Shape, Tensor, ensure, err};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{TF_Graph, TF_Output, ancestors};
use crate::pointers::{dims_of, fill, new, rank_of, shape};
use crate::status::{TF_Status, guard};
use crate::tensor::TF_Tensor;

/// Integer constants up to this size are followed, since they may be shapes or axes.
const MAX_CONSTANT_LEN: usize = 64;

#[derive(Clone, Default)]
struct Known {
    /// For a variable's handle, the variable's shape.
    shape: Shape,
    value: Option<Tensor>,
}

impl From<Shape> for Known {
    fn from(shape: Shape) -> Self {
        Self { shape, value: None }
    }
}

#[derive(Default)]
pub struct Shapes {
    inferred: FxHashMap<NodeId, Vec<Known>>,
    /// What the caller has said.
    stated: FxHashMap<Port, Shape>,
}

impl Shapes {
    pub fn forget_inferred(&mut self) {
        self.inferred.clear();
    }

    pub fn of(&mut self, module: &Module, port: Port) -> Shape {
        if module.graph.port_type(port, &module.library) == Some(DataType::RESOURCE) {
            return Shape::scalar();
        }
        self.infer(module, port.node);
        self.known(port).shape
    }

    /// Adds to what is known of a tensor's shape.
    pub fn state(&mut self, module: &Module, port: Port, shape: &Shape) -> Result<()> {
        let (known, name) = (self.of(module, port), module.graph.port_name(port));
        let both =
            known.meet(shape).ok_or_else(|| err!("'{name}' has shape {known}, not {shape}"))?;
        self.stated.insert(port, both);
        Ok(())
    }

    /// Refuses a node, not yet in the graph, that cannot take the shapes of its inputs.
    pub fn check(&mut self, module: &Module, node: &Node) -> Result<()> {
        node.inputs.iter().for_each(|port| self.infer(module, port.node));
        self.outputs(module, node).map(drop)
    }

    fn known(&self, port: Port) -> Known {
        let inferred = self.inferred.get(&port.node).and_then(|outputs| outputs.get(port.index));
        let mut known = inferred.cloned().unwrap_or_default();
        if let Some(both) = self.stated.get(&port).and_then(|stated| stated.meet(&known.shape)) {
            known.shape = both;
        }
        known
    }

    /// Infers a node after all its inputs. Around a cycle, one of them stays unknown.
    fn infer(&mut self, module: &Module, root: NodeId) {
        let (mut pending, mut opened) = (vec![root], FxHashSet::default());
        while let Some(&id) = pending.last() {
            let node = &module.graph[id];
            if self.inferred.contains_key(&id) {
                pending.pop();
            } else if opened.insert(id) {
                pending.extend(
                    node.inputs.iter().map(|port| port.node).filter(|it| !opened.contains(it)),
                );
            } else {
                let mut outputs = self.outputs(module, node).unwrap_or_default();
                let recorded = node.get::<Vec<Shape>>("_output_shapes").unwrap_or_default();
                outputs.resize(outputs.len().max(recorded.len()), Known::default());
                for (output, recorded) in outputs.iter_mut().zip(recorded) {
                    output.shape = output.shape.meet(&recorded).unwrap_or(output.shape.clone());
                }
                self.inferred.insert(id, outputs);
            }
        }
    }

    fn outputs(&self, module: &Module, node: &Node) -> Result<Vec<Known>> {
        let inputs: Vec<_> = node.inputs.iter().map(|&port| self.known(port)).collect();
        let first = || inputs.first().map(|input| input.shape.clone()).unwrap_or_default();
        let shapes = match &*node.op {
            "Const" => {
                let value = node.get::<&anabranch_graph::TensorAttr>("value")?;
                let (shape, dtype) = (value.shape(), value.data_type());
                let stated = node.get::<DataType>("dtype").unwrap_or(dtype);
                ensure!(stated == dtype, "attr 'dtype' is {stated}, but the value is {dtype}");
                let is_small = shape.element_count().is_some_and(|len| len <= MAX_CONSTANT_LEN);
                let value = is_small.then(|| value.to_tensor().ok()).flatten();
                return Ok(vec![Known {
                    shape,
                    value: value.filter(|it| it.dtype().is_integer()),
                }]);
            }
            op if op.starts_with("Placeholder") || variable_name(node).is_some() => {
                vec![node.get("shape").unwrap_or_default()]
            }
            _ if node.is_merge() => {
                vec![
                    inputs.iter().fold(first(), |shape, input| shape.join(&input.shape)),
                    Shape::scalar(),
                ]
            }
            "Identity" => return Ok(inputs),
            "ReadVariableOp" | "AssignAdd" | "AssignSub" => vec![first()],
            "Assign" => inputs.into_iter().skip(1).map(|input| input.shape).collect(),
            anabranch_ops::GRADIENT_OP => {
                let ys = node.get::<Vec<DataType>>("Tys")?.len();
                inputs.into_iter().skip(ys).map(|x| x.shape).collect()
            }
            _ if node.is_dataflow() => vec![first(); 2],
            _ => return import_alone(module, node, &inputs).unwrap_or(Ok(vec![])),
        };
        Ok(shapes.into_iter().map(Known::from).collect())
    }
}

/// The outputs of a node with these inputs, or why it is sure to fail; `None` if neither is known.
fn import_alone(module: &Module, node: &Node, inputs: &[Known]) -> Option<Result<Vec<Known>>> {
    let signature = module.library.signature(&node.op)?;
    let (mut function, mut types) = (Function::new("shapes"), vec![]);
    let mut copy = Node { inputs: vec![], controls: vec![], ..node.clone() };
    for (input, &port) in inputs.iter().zip(&node.inputs) {
        let dtype = module.graph.port_type(port, &module.library)?.dtype()?;
        copy.inputs.push(match &input.value {
            Some(value) => function.body.add_unique(Node::constant("known", value.clone())).out(0),
            None => {
                types.push(Type::Tensor(dtype, input.shape.clone()));
                function.add_arg("input", dtype.into())
            }
        });
    }
    let wanted = signature.input_types(&node.attrs).ok()?;
    let id = function.body.add_unique(copy);
    let is_plain = wanted.iter().all(|ty| !ty.is_ref())
        && function.body.validate_node(id, &module.library).is_ok();
    for (index, dtype) in
        signature.output_types(&node.attrs).ok().filter(|_| is_plain)?.into_iter().enumerate()
    {
        function.add_result(id.out(index), dtype);
    }
    let source = Source::new(function.into(), module.library.clone().into()).ok()?;
    let program = source.import(&types, &Resources::default()).ok()?.program;
    let main = program.main();
    for inst in &main.body.insts {
        if let Op::Prim(Prim::Fail { error, .. }, _) = &inst.op {
            // What goes wrong in a call or an Assert is no mistake unless it runs.
            let is_call =
                node.attrs.functions().next().is_some() || module.library.contains(&node.op);
            return (error.code() == Code::InvalidArgument && !is_call && !signature.is_stateful)
                .then(|| Err(error.clone()));
        }
    }
    let known = |&result| {
        let is_small = |it: &&Tensor| it.dtype().is_integer() && it.len() <= MAX_CONSTANT_LEN;
        let value = program.constant(result).filter(is_small).cloned();
        Known { shape: program.ty(result).shape().cloned().unwrap_or_default(), value }
    };
    Some(Ok(main.body.results.iter().map(known).collect()))
}

unsafe fn shape_of(graph: &TF_Graph, output: TF_Output) -> Result<Shape> {
    let mut state = graph.lock();
    let port = state.port(output)?;
    let (module, shapes) = state.with_shapes();
    Ok(shapes.of(module, port))
}

/// Adds to what is known of a tensor's shape. -1 stands for an unknown rank or dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphSetTensorShape(
    graph: &TF_Graph,
    output: TF_Output,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let mut state = graph.lock();
        let port = state.port(output)?;
        let (module, shapes) = state.with_shapes();
        shapes.state(module, port, &shape(dims, num_dims)?)
    })
}

/// The rank of a tensor, or -1 if it is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorNumDims(
    graph: &TF_Graph,
    output: TF_Output,
    status: Option<&mut TF_Status>,
) -> c_int {
    guard(status, || shape_of(graph, output).map(|shape| Some(rank_of(&shape)))).unwrap_or(-1)
}

/// Writes a tensor's dimensions, with -1 for those that are unknown. `num_dims` must be its rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorShape(
    graph: &TF_Graph,
    output: TF_Output,
    dims: *mut i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let shape = shape_of(graph, output)?;
        ensure!(rank_of(&shape) == num_dims, "the rank is {}, not {num_dims}", rank_of(&shape));
        Ok(fill(dims, num_dims, dims_of(&shape)))
    });
}

/// Whether a tensor depends on no input, state or control flow. If so, `*result` is its value, which
/// the caller deletes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TryEvaluateConstant(
    graph: &TF_Graph,
    output: TF_Output,
    result: &mut *mut TF_Tensor,
    status: Option<&mut TF_Status>,
) -> c_uchar {
    *result = guard(status, || {
        let mut state = graph.lock();
        let port = state.port(output)?;
        let (module, shapes) = state.with_shapes();
        shapes.infer(module, port.node);
        let ty = module.graph.port_type(port, &module.library);
        if let Some(value) = shapes.known(port).value {
            return TF_Tensor::from_tensor(value, ty).map(new);
        }
        let is_fixed = |node: &Node| {
            let is_pure = anabranch_graph::op_signature(&node.op).is_some_and(|it| !it.is_stateful);
            is_pure
                && !node.op.starts_with("Placeholder")
                && !node.is_dataflow()
                && node.attrs.functions().next().is_none()
        };
        let is_needed = ancestors(module, [port.node].into_iter(), |_| false);
        if !module
            .graph
            .nodes()
            .iter()
            .zip(is_needed)
            .all(|(node, is_needed)| !is_needed || is_fixed(node))
        {
            return Ok(std::ptr::null_mut());
        }
        let model = Model::of(TensorFlow(module.clone().into()));
        let session =
            Session::with_options(&model, SessionOptions::default().engine(Engine::Interpreter))?;
        let value = session.run(&[&module.graph.port_name(port)], &[], &[])?.remove(0);
        TF_Tensor::from_tensor(value, ty).map(new)
    });
    (!result.is_null()).into()
}
