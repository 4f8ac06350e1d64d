//! The node, or few nodes, for each primitive that is left after lowering.

use anabranch_ir::{Binary, Compare, Prim, Reduction, Unary, Value};
use anabranch_tensor::{DType, Result, Tensor};

use super::emit::Emitter;
use super::inexpressible;
use crate::elements::code_of;
use crate::graph::Attr;

impl Emitter<'_> {
    /// Gives the name of the result.
    pub fn prim(&mut self, prim: &Prim, args: &[Value]) -> Result<String> {
        let (mut inputs, dtype) = (self.names(args), self.dtype(args[0]));
        let int = |name, value: usize| (name, Attr::Int(value as i64));
        let sizes = |sizes: &[usize]| Vec::from_iter(sizes.iter().map(|&size| size as i64));
        let mut attrs = vec![];
        let op = match prim {
            Prim::Refine(_) => return Ok(inputs.remove(0)),
            Prim::Unary(op) => unary(*op, dtype),
            Prim::Binary(op) => {
                attrs.extend((*op == Binary::Rem).then(|| int("fmod", 1)));
                binary(*op, dtype)
            }
            Prim::Compare(Compare::Eq) => "Equal".into(),
            Prim::Compare(Compare::Lt) => "Less".into(),
            Prim::Compare(Compare::Le) => "LessOrEqual".into(),
            Prim::Compare(Compare::Gt) => "Greater".into(),
            Prim::Compare(Compare::Ge) => "GreaterOrEqual".into(),
            Prim::Select => "Where".into(),
            Prim::Cast(to) | Prim::Bitcast(to) => {
                attrs.push(("to", Attr::Int(code_of(*to))));
                if *prim == Prim::Cast(*to) { "Cast" } else { "BitCast" }.into()
            }
            Prim::Shape => "Shape".into(),
            Prim::Reshape => {
                inputs[1] = self.as_int64(args[1]);
                attrs.push(int("allowzero", 1));
                "Reshape".into()
            }
            Prim::Broadcast => {
                inputs[1] = self.as_int64(args[1]);
                "Expand".into()
            }
            Prim::Iota(_) => {
                let [zero, one] = [0, 1i64].map(|it| self.constant(Tensor::scalar(it)));
                inputs = vec![zero, self.as_int64(args[0]), one];
                "Range".into()
            }
            Prim::Transpose(order) => {
                attrs.push(("perm", Attr::Ints(sizes(order))));
                "Transpose".into()
            }
            Prim::Concat { axis } => {
                attrs.push(int("axis", *axis));
                "Concat".into()
            }
            Prim::Pad { low, high } => {
                inputs.insert(1, self.ints(&[sizes(low), sizes(high)].concat()));
                "Pad".into()
            }
            &Prim::Slice { axis, stride } => {
                let [start, end] = self.slice_ends(args[1], args[2], stride as i64);
                let (axes, steps) = (self.ints(&[axis as i64]), self.ints(&[stride as i64]));
                inputs.splice(1.., [start, end, axes, steps]);
                "Slice".into()
            }
            Prim::Gather(indexing) => {
                attrs.push(int("axis", indexing.axis));
                "Gather".into()
            }
            Prim::NonZero => {
                inputs = vec![self.node("NonZero", inputs, vec![]), self.ints(&[0])];
                "Squeeze".into()
            }
            Prim::Reduce { op, axes } => {
                inputs.push(self.ints(&sizes(axes)));
                attrs.push(int("keepdims", 0));
                format!("Reduce{}", capitalized(op.name()))
            }
            &Prim::Cumulative { op: Reduction::Sum, axis, exclusive, reverse } => {
                inputs.push(self.constant(Tensor::scalar(axis as i64)));
                attrs.extend([int("exclusive", exclusive.into()), int("reverse", reverse.into())]);
                "CumSum".into()
            }
            Prim::Softmax { log } => if *log { "LogSoftmax" } else { "Softmax" }.into(),
            Prim::MatMul { .. } => "MatMul".into(),
            _ => return Err(inexpressible(prim)),
        };
        Ok(self.node(&op, inputs, attrs))
    }

    fn as_int64(&mut self, value: Value) -> String {
        let mut name = self.names(&[value]);
        match self.dtype(value) {
            DType::I64 => name.remove(0),
            _ => self.node("Cast", name, vec![("to", Attr::Int(code_of(DType::I64)))]),
        }
    }

    /// The start and the end of a slice, each as a vector.
    fn slice_ends(&mut self, start: Value, len: Value, stride: i64) -> [String; 2] {
        if let [Some(start), Some(len)] =
            [start, len].map(|it| self.program.values.constant_int(it))
        {
            return [start, start + len * stride].map(|end| self.ints(&[end]));
        }
        let [start, span] = [(start, 1), (len, stride)].map(|(scalar, factor)| {
            let inputs = vec![self.as_int64(scalar), self.ints(&[factor])];
            self.node("Mul", inputs, vec![])
        });
        [start.clone(), self.node("Add", vec![start, span], vec![])]
    }
}

fn capitalized(name: &str) -> String {
    name[..1].to_uppercase() + &name[1..]
}

/// Those that are left have the same names in ONNX.
fn unary(op: Unary, dtype: DType) -> String {
    if op == Unary::Not && dtype != DType::Bool {
        "BitwiseNot".into()
    } else {
        capitalized(op.name())
    }
}

fn binary(op: Binary, dtype: DType) -> String {
    match op {
        Binary::Add if dtype == DType::String => "StringConcat".into(),
        Binary::Rem | Binary::FloorMod => "Mod".into(),
        Binary::And | Binary::Or | Binary::Xor if dtype != DType::Bool => {
            format!("Bitwise{}", capitalized(op.name()))
        }
        _ => capitalized(op.name()),
    }
}
