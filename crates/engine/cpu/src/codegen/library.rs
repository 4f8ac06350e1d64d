//! Calls of the precompiled kernels: products, convolutions, reductions and softmax.

use anabranch_ir::{ConvSpec, Prim, Reduction, Value};
use anabranch_kernels::{self as kernels, Extreme, Factor, Float, Number, Positions, Scan};
use anabranch_tensor::DType;

use super::Codegen;
use super::dense::Dense;
use super::extent::Extent;
use crate::runtime::library::{self, ConvGradient, MatMul, Reuse};
use crate::runtime::rows::around;
use crate::runtime::weights::Weights;

impl Codegen<'_, '_> {
    pub(super) fn library(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        self.has_readable_sizes(prim, args).then_some(())?;
        let reduces = matches!(
            prim,
            Prim::Reduce { .. } | Prim::SumTo | Prim::ArgReduce { .. } | Prim::Cumulative { .. }
        );
        let emit: fn(&mut Self, &Prim, &[Value], &Dense) = match (self.layout(args[0]).dtype, prim)
        {
            (_, Prim::ArgReduce { dtype, .. }) if !matches!(dtype, DType::I32 | DType::I64) => {
                return None;
            }
            (DType::F32, _) if reduces => Self::reduction::<f32>,
            (DType::F64, _) if reduces => Self::reduction::<f64>,
            (DType::I32, _) if reduces => Self::reduction::<i32>,
            (DType::I64, _) if reduces => Self::reduction::<i64>,
            (DType::I32, Prim::MatMul { .. } | Prim::Conv(_)) => Self::tiled::<i32>,
            (DType::I64, Prim::MatMul { .. }) => Self::plain_product::<i64>,
            (DType::Bool, Prim::Reduce { .. }) => Self::logical_reduction,
            (DType::F32, _) => Self::float_kernel::<f32>,
            (DType::F64, _) => Self::float_kernel::<f64>,
            _ => return None,
        };
        let dims = self.result_dims(prim, args, result);
        let out = self.output(result, dims);
        emit(self, prim, args, &out);
        self.define_dense(result, out)
    }

    fn reduction<T: Number>(&mut self, prim: &Prim, args: &[Value], out: &Dense) {
        let x = self.dense(args[0]);
        let (dtype, index) = (x.dtype, out.dtype);
        // SAFETY: in each arm the views hold `T`s (or indices), their shapes agree, and `out` is new.
        unsafe {
            match prim.clone() {
                Prim::Reduce { op, axes } => self.call_on([&x, out], [], move |cx, views, []| {
                    library::reduce::<T>(cx, dtype, op, |axis| axes.contains(&axis), views)
                        .map(|()| 0)
                }),
                Prim::Cumulative { op, axis, exclusive, reverse } => {
                    let scan = Scan { reduction: library::reduction(op), exclusive, reverse };
                    self.call_on([&x, out], [], move |_, [x, out], []| {
                        kernels::scan::<T>(
                            scan,
                            around(x.dims, axis),
                            x.elements(),
                            out.elements_mut(),
                        );
                        Ok(0)
                    })
                }
                Prim::ArgReduce { op, axis, .. } => {
                    self.call_on([&x, out], [], move |_, [x, out], []| {
                        let extreme =
                            if op == Reduction::Max { Extreme::Max } else { Extreme::Min };
                        let out = if index == DType::I32 {
                            Positions::I32(out.elements_mut())
                        } else {
                            Positions::I64(out.elements_mut())
                        };
                        kernels::arg_reduce::<T>(extreme, around(x.dims, axis), x.elements(), out);
                        Ok(0)
                    })
                }
                _ => self.call_on([&x, out], [], move |cx, [x, out], []| {
                    let added = x.dims.len() - out.dims.len();
                    let summed = |axis: usize| axis < added || out.dims[axis - added] == 1;
                    library::reduce::<T>(cx, dtype, Reduction::Sum, summed, [x, out]).map(|()| 0)
                }),
            }
        };
    }

    fn logical_reduction(&mut self, prim: &Prim, args: &[Value], out: &Dense) {
        let (x, Prim::Reduce { op, axes }) = (self.dense(args[0]), prim.clone()) else { return };
        self.call_on([&x, out], [], move |cx, [x, out], []| {
            // SAFETY: bools are bytes, the shapes agree, and `out` is new.
            unsafe {
                library::reduce::<u8>(cx, DType::U8, op, |axis| axes.contains(&axis), [x, out])?;
                // The minimum of no bytes is 255.
                out.elements_mut::<u8>().iter_mut().for_each(|flag| *flag &= 1);
            }
            Ok(0)
        });
    }

    fn plain_product<T: Number>(&mut self, prim: &Prim, args: &[Value], out: &Dense) {
        let Prim::MatMul { transpose_a, transpose_b } = *prim else { return };
        let (a, b) = (self.dense(args[0]), self.dense(args[1]));
        self.call_on([&a, &b, out], [], move |cx, views, []| {
            // SAFETY: the views hold `T`s, their shapes agree, and `out` is new.
            unsafe {
                library::products::<T>(
                    cx.team,
                    [transpose_a, transpose_b],
                    views,
                    kernels::plain_matmul,
                )
            };
            Ok(0)
        });
    }

    fn tiled<T: Factor>(&mut self, prim: &Prim, args: &[Value], out: &Dense) {
        let x = self.dense(args[0]);
        match *prim {
            Prim::MatMul { transpose_a, transpose_b } => {
                let (weights, (reuse, epoch)) =
                    (self.dense(args[1]), self.reuse(args[1], transpose_b));
                let product = MatMul::<T> { transpose_a, transpose_b, reuse };
                self.call_on([&x, &weights, out], [epoch], move |cx, views, [epoch]| {
                    // SAFETY: the views hold `T`s, their shapes agree, and `out` is new.
                    unsafe { product.run(cx, epoch, views) };
                    Ok(0)
                });
            }
            Prim::Conv(spec) => self.convolution::<T>(spec, &x, args[1], out),
            _ => unreachable!("{prim:?} has no kernel"),
        }
    }

    fn float_kernel<T: Float + Factor>(&mut self, prim: &Prim, args: &[Value], out: &Dense) {
        let x = self.dense(args[0]);
        match *prim {
            Prim::Softmax { log } => {
                self.call_on([&x, out], [], move |cx, [x, out], []| {
                    let columns = x.dims[x.dims.len() - 1];
                    // SAFETY: the views hold as many `T`s, and `out` is new.
                    let (x, out) = unsafe { (x.elements::<T>(), out.elements_mut()) };
                    kernels::softmax(cx.team, log, columns, x, out);
                    Ok(0)
                });
            }
            Prim::ConvImageGrad(spec) => {
                let filter = self.dense(args[1]);
                self.conv_gradient(
                    spec,
                    kernels::conv2d_input_gradient::<T>,
                    [&filter, &x, out],
                    [2, 0],
                );
            }
            Prim::ConvFilterGrad(spec) => {
                let cotangent = self.dense(args[1]);
                self.conv_gradient(
                    spec,
                    kernels::conv2d_filter_gradient::<T>,
                    [&x, &cotangent, out],
                    [0, 2],
                );
            }
            _ => self.tiled::<T>(prim, args, out),
        }
    }

    fn convolution<T: Factor>(
        &mut self,
        spec: ConvSpec,
        image: &Dense,
        filter: Value,
        out: &Dense,
    ) {
        let [(direct, epoch), (winograd, _)] = [false, true].map(|it| self.reuse(filter, it));
        let filter = self.dense(filter);
        self.call_on([image, &filter, out], [epoch], move |cx, [image, filter, out], [epoch]| {
            // SAFETY: the views hold `T`s, their shapes agree, and `out` is new.
            let (input, weights, out) =
                unsafe { (image.elements::<T>(), filter.elements::<T>(), out.elements_mut::<T>()) };
            if out.is_empty() || input.is_empty() {
                out.fill(T::zero());
                return Ok(0);
            }
            let (conv, team) = (library::conv(&spec, image.dims, filter.dims), cx.team);
            let reuse = if conv.suits_winograd() { &winograd } else { &direct };
            let packed = reuse.packed(cx, epoch, |into| T::pack_filter(team, &conv, weights, into));
            T::conv2d(team, &conv, [input, weights], packed, out);
            Ok(0)
        });
    }

    /// `shapes` says which of `operands` have the image's shape and the filter's.
    fn conv_gradient<T: Float>(
        &mut self,
        spec: ConvSpec,
        kernel: ConvGradient<T>,
        operands: [&Dense; 3],
        shapes: [usize; 2],
    ) {
        self.call_on(operands, [], move |cx, views @ [x, cotangent, out], []| {
            // SAFETY: the views hold `T`s, their shapes agree, and `out` is new.
            let (x, cotangent, out) =
                unsafe { (x.elements::<T>(), cotangent.elements::<T>(), out.elements_mut::<T>()) };
            if x.is_empty() || cotangent.is_empty() || out.is_empty() {
                out.fill(T::zero());
            } else {
                kernel(
                    cx.team,
                    &library::conv(&spec, views[shapes[0]].dims, views[shapes[1]].dims),
                    x,
                    cotangent,
                    out,
                );
            }
            Ok(0)
        });
    }

    /// For how long `weights` stay the same, and the epoch that tells. They have two packed forms:
    /// the second is a matrix's transpose, or a filter for Winograd's method.
    fn reuse<P: Send + Sync + 'static>(
        &mut self,
        weights: Value,
        second_form: bool,
    ) -> (Reuse<P>, Extent) {
        if let Some(constant) = self.unit.program.constant(weights) {
            return (Reuse::Always(Weights::of(constant, second_form)), Extent::ZERO);
        }
        let Some(scope) =
            self.scopes.iter().find(|scope| self.depth_of(weights) <= scope.invariant_depth)
        else {
            return (Reuse::Never, Extent::ZERO);
        };
        let slots = self.unit.packed_slots.len();
        let slot = *self.unit.packed_slots.entry((weights, second_form)).or_insert(slots);
        (Reuse::InEpoch { slot }, Extent::Dynamic(scope.epoch))
    }
}
