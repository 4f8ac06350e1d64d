//! The TensorFlow op for each primitive, once [`lower`](super::lower) has run.

use anabranch_graph::{Attr, DataType, Node};
use anabranch_ir::{
    Binary, Combine, Compare, ConvSpec, Host, Padding, Prim, Reduction, Type, Unary, Value,
};
use anabranch_tensor::{DType, Result, Tensor, bail, ensure, err};

use super::body::{Body, Edge, data_type};
use super::dtypes::computed_in;
use super::kernels::Written;
use crate::{Deferred, KernelOp};

impl Body<'_, '_> {
    pub fn prim(&mut self, prim: &Prim, args: &[Value], results: &[Value]) -> Result<Vec<Edge>> {
        use Prim::*;
        let (op, attrs, inputs) = match prim {
            ListNew(_) | ListFromTensor | ListStack(_) | ListLen | ListElementShape
            | ListGet(_) | ListSet | ListPush | ListPop(_) | ListResize => {
                return self.list_prim(prim, args, results);
            }
            Host(host) => return self.host(host, args),
            Refine(_) | Watch | StopGradient | ZerosLike | Accumulate | Read => {
                return Ok(vec![self.on_any(prim, args, results[0])?]);
            }
            Write => {
                let content = self.edge(args[1])?;
                ("AssignVariableOp", vec![], vec![self.edge(args[0])?, content])
            }
            Keep => ("IdentityN", vec![], self.edges(args)?),
            Fail { error, shown } => {
                let mut inputs = vec![self.constant(Tensor::scalar(false))];
                inputs.push(self.constant(Tensor::scalar(error.message().as_bytes().to_vec())));
                inputs.extend(self.edges(args)?);
                ("Assert", vec![("summarize", (*shown).min(i32::MAX as usize).into())], inputs)
            }
            _ => return Ok(vec![self.on_tensors(prim, args, results[0])?]),
        };
        self.node(op, &inputs, &attrs).map(|_| vec![])
    }

    fn on_any(&mut self, prim: &Prim, args: &[Value], result: Value) -> Result<Edge> {
        let ty = self.shared.lists.settled(result);
        if *prim == Prim::Read {
            let handle = self.edge(args[0])?;
            return self.op("ReadVariableOp", &[handle], &[("dtype", data_type(&ty).into())]);
        }
        let x = self.passed(args[0], &ty)?;
        let edge = match (prim, &ty) {
            (Prim::Refine(_), Type::Tensor(_, shape)) if shape.rank().is_some() => {
                self.op("EnsureShape", &[x], &[("shape", shape.clone().into())])?
            }
            (Prim::StopGradient, _) => self.op("StopGradient", &[x], &[])?,
            (Prim::ZerosLike, _) => self.zeros_like(x, &ty)?,
            (Prim::Accumulate, _) => {
                let y = self.passed(args[1], &ty)?;
                self.op("AddN", &[x, y], &[])?
            }
            _ => x,
        };
        Ok(Edge { boxed: x.boxed, ..edge })
    }

    fn on_tensors(&mut self, prim: &Prim, args: &[Value], result: Value) -> Result<Edge> {
        let mut inputs = self.edges(args)?;
        let given = inputs[0].ty;
        let wider = computed_in(prim, given.to_dtype()?)?;
        for input in inputs.iter_mut().filter(|input| input.ty == given) {
            *input = self.cast(*input, wider)?;
        }
        let edge = self.on_edges(prim, args, inputs, result)?;
        self.ty(result).dtype().map_or(Ok(edge), |dtype| self.cast(edge, dtype))
    }

    fn on_edges(
        &mut self,
        prim: &Prim,
        args: &[Value],
        mut inputs: Vec<Edge>,
        result: Value,
    ) -> Result<Edge> {
        let (x, dtype) = (inputs[0], inputs[0].ty.to_dtype()?);
        let mut attrs: Vec<(&str, Attr)> = vec![];
        let missing = || err!(Unimplemented, "TensorFlow has no op for {prim} on {dtype}");
        let op = match prim {
            Prim::Unary(op) => {
                if dtype.is_complex() && matches!(op, Unary::Abs | Unary::Real | Unary::Imag) {
                    attrs.push(("Tout", dtype.real().into()));
                }
                unary(*op, dtype).ok_or_else(missing)?
            }
            Prim::Binary(op) => {
                attrs.extend(
                    (*op == Binary::Complex).then(|| ("Tout", data_type(self.ty(result)).into())),
                );
                binary(*op, dtype).ok_or_else(missing)?
            }
            Prim::Compare(op) => compare(*op),
            Prim::Select => "SelectV2",
            Prim::Cast(to) => return self.cast(x, *to),
            Prim::Bitcast(to) => return self.op("Bitcast", &inputs, &[("type", (*to).into())]),
            Prim::Shape => return self.shape(x),
            Prim::Reshape => "Reshape",
            Prim::Broadcast => "BroadcastTo",
            Prim::SumTo => {
                let shapes = [self.cast(inputs[1], DType::I64)?, self.shape(x)?];
                let axes = self.op("BroadcastGradientArgs", &shapes, &[])?;
                inputs[0] = self.op("Sum", &[x, axes], &[])?;
                "Reshape"
            }
            Prim::Iota(to) => {
                let (zero, one) =
                    (self.constant(Tensor::scalar(0i64)), self.constant(Tensor::scalar(1i64)));
                let len = self.cast(x, DType::I64)?;
                let range = self.op("Range", &[zero, len, one], &[])?;
                return self.cast(range, *to);
            }
            Prim::Transpose(permutation) => {
                inputs.push(self.ints(permutation));
                "Transpose"
            }
            Prim::Concat { axis } => {
                inputs.push(self.axis(*axis));
                "ConcatV2"
            }
            Prim::Pad { low, high } => {
                let pairs =
                    low.iter().zip(high).flat_map(|(&low, &high)| [low as i64, high as i64]);
                inputs.insert(1, self.constant(Tensor::new(&[low.len(), 2], pairs.collect())?));
                "PadV2"
            }
            Prim::Slice { axis, .. } => {
                let rank = self.ty(result).rank().unwrap_or_default();
                for (input, others) in inputs[1..].iter_mut().zip([0i64, -1]) {
                    let mut entries = vec![self.constant(Tensor::scalar(others)); rank];
                    entries[*axis] = self.cast(*input, DType::I64)?;
                    *input = self.op("Pack", &entries, &[])?;
                }
                "Slice"
            }
            Prim::Gather(indexing) => {
                inputs.push(self.axis(indexing.axis));
                attrs.push(("batch_dims", indexing.batch_dims.into()));
                "GatherV2"
            }
            Prim::Scatter(_, combine) => return self.scatter(*combine, [x, inputs[1], inputs[2]]),
            Prim::NonZero => {
                inputs = vec![
                    self.op("Where", &inputs, &[])?,
                    self.constant(Tensor::vector(vec![-1i64])),
                ];
                "Reshape"
            }
            Prim::Reduce { op, axes } => {
                inputs.push(self.ints(axes));
                reduction(*op, dtype)
            }
            Prim::ArgReduce { op, axis, dtype } => {
                inputs.push(self.axis(*axis));
                let position =
                    self.op(if *op == Reduction::Max { "ArgMax" } else { "ArgMin" }, &inputs, &[])?;
                return self.cast(position, *dtype);
            }
            Prim::Cumulative { op, axis, exclusive, reverse } => {
                inputs.push(self.axis(*axis));
                attrs = vec![("exclusive", (*exclusive).into()), ("reverse", (*reverse).into())];
                if *op == Reduction::Sum { "Cumsum" } else { "Cumprod" }
            }
            Prim::Softmax { log: false } => "Softmax",
            Prim::Softmax { log: true } => "LogSoftmax",
            Prim::MatMul { transpose_a, transpose_b } => {
                let (op, names) = match self.ty(result).rank() {
                    Some(2) => ("MatMul", ["transpose_a", "transpose_b"]),
                    _ => ("BatchMatMulV2", ["adj_x", "adj_y"]),
                };
                attrs.extend(names.into_iter().zip([*transpose_a, *transpose_b].map(Attr::Bool)));
                op
            }
            Prim::Conv(spec) => return self.conv(spec, "", [args[0], args[1]], inputs),
            Prim::ConvImageGrad(spec) => {
                let inputs = vec![self.cast(inputs[2], DType::I32)?, inputs[1], x];
                return self.conv(spec, "BackpropInput", [result, args[1]], inputs);
            }
            Prim::ConvFilterGrad(spec) => {
                let inputs = vec![x, self.cast(inputs[2], DType::I32)?, inputs[1]];
                return self.conv(spec, "BackpropFilter", [args[0], result], inputs);
            }
            _ => bail!(Internal, "{prim} cannot be exported as it is"),
        };
        self.op(op, &inputs, &attrs)
    }

    fn axis(&mut self, axis: usize) -> Edge {
        self.constant(Tensor::scalar(axis as i32))
    }

    fn shape(&mut self, x: Edge) -> Result<Edge> {
        self.op("Shape", &[x], &[("out_type", DType::I64.into())])
    }

    fn scatter(&mut self, combine: Combine, [x, indices, updates]: [Edge; 3]) -> Result<Edge> {
        let op = match combine {
            Combine::Set => "TensorScatterUpdate",
            Combine::Add => "TensorScatterAdd",
            Combine::Max => "TensorScatterMax",
            Combine::Min => "TensorScatterMin",
            Combine::Mul => {
                let (shape, first) = (self.shape(x)?, self.axis(0));
                let rows = self.op("GatherV2", &[shape, first, first], &[])?;
                let factors = self.op("UnsortedSegmentProd", &[updates, indices, rows], &[])?;
                return self.op("Mul", &[x, factors], &[]);
            }
        };
        let last = self.constant(Tensor::scalar(-1i32));
        let indices = self.op("ExpandDims", &[indices, last], &[])?;
        // TensorFlow refuses a scalar update.
        let first = self.axis(0);
        let indices = self.op("ExpandDims", &[indices, first], &[])?;
        let updates = self.op("ExpandDims", &[updates, first], &[])?;
        self.op(op, &[x, indices, updates], &[])
    }

    /// `inputs[1]` is the filter, or its shape in `BackpropFilter`. A filter that takes one channel
    /// at a time makes a depthwise convolution, since Conv2D's gradients have no groups on a CPU.
    fn conv(
        &mut self,
        spec: &ConvSpec,
        part: &str,
        [image, filter]: [Value; 2],
        mut inputs: Vec<Edge>,
    ) -> Result<Edge> {
        let four = |[height, width]: [usize; 2]| Attr::list([1, height, width, 1]);
        let mut attrs = vec![("strides", four(spec.strides)), ("dilations", four(spec.dilations))];
        match spec.padding {
            Padding::Same => attrs.push(("padding", "SAME".into())),
            Padding::Explicit([[0, 0], [0, 0]]) => attrs.push(("padding", "VALID".into())),
            Padding::Explicit([[top, bottom], [left, right]]) => {
                attrs.push(("padding", "EXPLICIT".into()));
                attrs.push((
                    "explicit_paddings",
                    Attr::list([0, 0, top, bottom, left, right, 0, 0]),
                ));
            }
        }
        let (channels, dims) =
            (self.ty(image).shape().and_then(|shape| shape.dim(3)), self.ty(filter).fixed_dims());
        let is_square = spec.dilations == [1, 1] && spec.strides[0] == spec.strides[1];
        let (Some(channels @ 2..), Some(&[height, width, 1, outputs]), true) =
            (channels, dims.as_deref(), is_square)
        else {
            return self.op(&format!("Conv2D{part}"), &inputs, &attrs);
        };
        let (op, shape) = (
            format!("DepthwiseConv2dNative{part}"),
            self.ints(&[height, width, channels, outputs / channels]),
        );
        if part != "BackpropFilter" {
            inputs[1] = self.op("Reshape", &[inputs[1], shape], &[])?;
            return self.op(&op, &inputs, &attrs);
        }
        let wanted = std::mem::replace(&mut inputs[1], self.cast(shape, DType::I32)?);
        let gradient = self.op(&op, &inputs, &attrs)?;
        self.op("Reshape", &[gradient, wanted], &[])
    }

    /// The node that a host op came from.
    fn host(&mut self, host: &Host, args: &[Value]) -> Result<Vec<Edge>> {
        if let Some(Written { op, attrs, .. }) = host.downcast() {
            let inputs = self.edges(args)?;
            return self.node(op, &inputs, attrs).and_then(|id| self.outputs(id));
        }
        let deferred = host.downcast().and_then(Deferred::recipe::<crate::deferred::Recipe>);
        let Some(old) =
            host.downcast::<KernelOp>().map(KernelOp::node).or(deferred.map(|it| &it.node))
        else {
            let advice = if deferred.is_some() {
                ": its derivative needs the ranks of its inputs"
            } else {
                ""
            };
            bail!(Unimplemented, "cannot export {}{advice}", host.name())
        };
        let mut node = Node { attrs: old.attrs.clone(), ..Node::new("", &old.op, []) };
        node.attrs.remove("_class");
        let signature = self.shared.library.signature(&node.op);
        let signature =
            signature.ok_or_else(|| err!(Unimplemented, "cannot export {}", node.op))?;
        let types: Vec<DataType> = signature.input_types(&node.attrs)?;
        ensure!(
            !types.iter().any(|ty| ty.is_ref()),
            Unimplemented,
            "cannot export {} on a reference",
            node.op
        );
        // A resource without a shared name goes by its node's name, which is about to change.
        if old.get::<&[u8]>("shared_name") == Ok(b"") && node.op == "VarHandleOp" {
            node.attrs.set("shared_name", &*old.name);
        }
        for (&arg, ty) in args.iter().zip(types) {
            node.inputs.push(self.unboxed(arg, ty)?.port);
        }
        let id = self.add(node);
        self.outputs(id)
    }
}

/// Whether an elementwise primitive on this dtype has to be decomposed.
pub fn lacks_op(prim: &Prim, dtype: Option<DType>) -> bool {
    match (prim, dtype) {
        (Prim::Unary(op), Some(dtype)) => unary(*op, dtype).is_none(),
        (Prim::Binary(op), Some(dtype)) => binary(*op, dtype).is_none(),
        _ => false,
    }
}

fn unary(op: Unary, dtype: DType) -> Option<&'static str> {
    Some(match op {
        Unary::Log2 | Unary::Log10 | Unary::Cbrt => return None,
        Unary::Abs if dtype.is_complex() => "ComplexAbs",
        Unary::Not if dtype == DType::Bool => "LogicalNot",
        Unary::Not => "Invert",
        Unary::Neg => "Neg",
        Unary::Abs => "Abs",
        Unary::Sign => "Sign",
        Unary::Relu => "Relu",
        Unary::Floor => "Floor",
        Unary::Ceil => "Ceil",
        Unary::Round => "Round",
        Unary::Sqrt => "Sqrt",
        Unary::Rsqrt => "Rsqrt",
        Unary::Exp => "Exp",
        Unary::Expm1 => "Expm1",
        Unary::Log => "Log",
        Unary::Log1p => "Log1p",
        Unary::Sin => "Sin",
        Unary::Cos => "Cos",
        Unary::Tan => "Tan",
        Unary::Asin => "Asin",
        Unary::Acos => "Acos",
        Unary::Atan => "Atan",
        Unary::Sinh => "Sinh",
        Unary::Cosh => "Cosh",
        Unary::Tanh => "Tanh",
        Unary::Asinh => "Asinh",
        Unary::Acosh => "Acosh",
        Unary::Atanh => "Atanh",
        Unary::Sigmoid => "Sigmoid",
        Unary::Softplus => "Softplus",
        Unary::Erf => "Erf",
        Unary::Erfc => "Erfc",
        Unary::Conj => "Conj",
        Unary::Real => "Real",
        Unary::Imag => "Imag",
    })
}

fn binary(op: Binary, dtype: DType) -> Option<&'static str> {
    Some(match (op, dtype) {
        // TensorFlow's is the floor of the rounded quotient.
        (Binary::FloorDiv, _) if dtype.is_float() => return None,
        (Binary::Add, DType::String) => "Add",
        (Binary::Add, _) => "AddV2",
        (Binary::Sub, _) => "Sub",
        (Binary::Mul, _) => "Mul",
        (Binary::Div, _) if dtype.is_integer() => "TruncateDiv",
        (Binary::Div, _) => "RealDiv",
        (Binary::Rem, _) => "TruncateMod",
        (Binary::FloorDiv, _) => "FloorDiv",
        (Binary::FloorMod, _) => "FloorMod",
        (Binary::Pow, _) => "Pow",
        (Binary::Max, _) => "Maximum",
        (Binary::Min, _) => "Minimum",
        (Binary::Atan2, _) => "Atan2",
        (Binary::And, DType::Bool) => "LogicalAnd",
        (Binary::Or, DType::Bool) => "LogicalOr",
        (Binary::Xor, DType::Bool) => "NotEqual",
        (Binary::And, _) => "BitwiseAnd",
        (Binary::Or, _) => "BitwiseOr",
        (Binary::Xor, _) => "BitwiseXor",
        (Binary::Shl, _) => "LeftShift",
        (Binary::Shr, _) => "RightShift",
        (Binary::Complex, _) => "Complex",
    })
}

fn compare(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "Equal",
        Compare::Ne => "NotEqual",
        Compare::Lt => "Less",
        Compare::Le => "LessEqual",
        Compare::Gt => "Greater",
        Compare::Ge => "GreaterEqual",
    }
}

fn reduction(op: Reduction, dtype: DType) -> &'static str {
    match (op, dtype) {
        (Reduction::Sum, _) => "Sum",
        (Reduction::Prod, _) => "Prod",
        (Reduction::Max, DType::Bool) => "Any",
        (Reduction::Min, DType::Bool) => "All",
        (Reduction::Max, _) => "Max",
        (Reduction::Min, _) => "Min",
    }
}
