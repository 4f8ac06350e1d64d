//! Primitives on small tensors, unrolled into arithmetic on their elements.

use anabranch_ir::{Binary, Datum, Env, Prim, Reduction, Unary, Value};
use anabranch_tensor::{DType, Dims, Tensor};

use super::writer::{Elements, Held, Writer};
use crate::kernels::{Accumulator, Picking, around};
use crate::wgsl::{self, Name};

/// About the instructions that a primitive takes for each element.
fn cost(prim: &Prim) -> usize {
    use Unary::*;
    match prim {
        Prim::Unary(Neg | Abs | Sign | Relu | Not | Floor | Ceil | Round) => 1,
        Prim::Unary(Sqrt | Rsqrt) | Prim::Binary(Binary::Div) => 10,
        Prim::Unary(Exp | Log | Sigmoid | Tanh) => 40,
        Prim::Binary(Binary::Rem | Binary::FloorDiv | Binary::FloorMod) => 40,
        Prim::Unary(_) | Prim::Binary(Binary::Pow | Binary::Atan2) => 150,
        _ => 1,
    }
}

/// A tensor of the numbers from `first` on.
fn numbered(first: usize, dims: &[usize]) -> Option<Tensor> {
    Tensor::new(dims, (first as i64..).take(dims.iter().product()).collect()).ok()
}

/// Has the interpreter move the elements' numbers, to see where each one goes.
fn moved(prim: &Prim, data: &[(&[Name], &[usize])], constants: Vec<Tensor>) -> Option<Elements> {
    let (mut elements, mut args) = (vec![], vec![]);
    for (own, dims) in data {
        args.push(Datum::from(numbered(elements.len(), dims)?));
        elements.extend_from_slice(own);
    }
    args.extend(constants.into_iter().map(Datum::from));
    let moved = anabranch_interp::eval(prim, args, &[], &Env::default()).ok()?;
    let numbers = moved[0].tensor().ok()?.data::<i64>().ok()?;
    Some(numbers.iter().map(|&it| elements[it as usize].clone()).collect())
}

fn broadcast(elements: &[Name], own: &[usize], dims: &[usize]) -> Option<Elements> {
    let shape = Tensor::vector(dims.iter().map(|&dim| dim as i64).collect());
    moved(&Prim::Broadcast, &[(elements, own)], vec![shape])
}

impl Writer<'_> {
    pub fn prim(&mut self, prim: &Prim, args: &[Value], result: Option<Value>) -> Option<()> {
        let held = match prim {
            Prim::Keep => return Some(()),
            Prim::Fail { .. } => {
                self.fail_if("true");
                return Some(());
            }
            Prim::ListGet(_) => self.list_get(args, result?)?,
            _ => match Picking::of(prim) {
                Some(picking) => self.picked(picking, args, result?)?,
                None => Held::Registers(self.computed(prim, args, result?)?),
            },
        };
        self.values.insert(result?, held);
        self.ranges.extend(result.zip(self.range_of(prim, args)));
        Some(())
    }

    fn computed(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<Elements> {
        let ((to, count), dims) = (self.small(result)?, self.dims(result)?);
        let (&first, program) = (args.first()?, self.program);
        let (x, own, dtype) = (self.tensor(first)?, self.dims(first)?, self.dtype(first)?);
        let constants = || {
            args[1..].iter().map(|&it| program.constant(it).cloned()).collect::<Option<Vec<_>>>()
        };
        match *prim {
            Prim::StopGradient | Prim::Watch => Some(x),
            Prim::Refine(_) => (program.ty(first) == program.ty(result)).then_some(x),
            Prim::ZerosLike => Some(vec![self.code.constant(dtype, 0); count]),
            Prim::Accumulate if dtype != DType::Bool && self.dims(args[1])? == own => {
                self.elementwise(&Prim::Binary(Binary::Add), args, &dims)
            }
            Prim::Reshape | Prim::Broadcast | Prim::Transpose(_) => {
                moved(prim, &[(&x, &own)], constants()?)
            }
            Prim::Concat { .. } | Prim::Pad { .. } => {
                let (all, dims) = (self.tensors(args)?, args.iter().map(|&it| self.dims(it)));
                let dims: Vec<_> = dims.collect::<Option<_>>()?;
                moved(
                    prim,
                    &Vec::from_iter(all.iter().zip(&dims).map(|(a, b)| (&a[..], &b[..]))),
                    vec![],
                )
            }
            Prim::SumTo => self.reduced(Reduction::Sum, first, &constants().map(|_| dims)?),
            Prim::Reduce { op, ref axes } => {
                let kept = own
                    .iter()
                    .enumerate()
                    .map(|(axis, &dim)| if axes.contains(&axis) { 1 } else { dim });
                self.reduced(op, first, &Dims::from_iter(kept))
            }
            Prim::ArgReduce { op, axis, .. } => {
                self.spend(3 * x.len())?;
                let search = |line: Vec<usize>| {
                    let best = Accumulator::new(&mut self.code, op, &[dtype, DType::U32]);
                    for (position, at) in line.into_iter().enumerate() {
                        best.take(&mut self.code, &[x[at].clone(), format!("{position}u")]);
                    }
                    self.code.bind(wgsl::cast(&best.parts[1].0, DType::U32, to))
                };
                Some(lines(&own, axis).map(search).collect())
            }
            Prim::Cumulative { op, axis, exclusive, reverse } => {
                let mut result = x.clone();
                for mut line in lines(&own, axis) {
                    let mut total = self.code.identity(op, dtype);
                    if reverse {
                        line.reverse();
                    }
                    for at in line {
                        let next = self.combine(op.binary(dtype), dtype, &total, &x[at])?;
                        let before = std::mem::replace(&mut total, next);
                        result[at] = if exclusive { before } else { total.clone() };
                    }
                }
                Some(result)
            }
            Prim::Softmax { log } => {
                let rows = x.chunks((*own.last()?).max(1)).map(|row| self.softmax(dtype, row, log));
                Some(rows.collect::<Option<Vec<_>>>()?.concat())
            }
            Prim::MatMul { transpose_a, transpose_b } => {
                self.matmul(args, [transpose_a, transpose_b], &dims)
            }
            _ if prim.is_elementwise() => self.elementwise(prim, args, &dims),
            _ => None,
        }
    }

    fn apply(&mut self, prim: &Prim, dtype: DType, operands: &[Name]) -> Option<Name> {
        self.spend(cost(prim))?;
        self.library_rounds += wgsl::loop_rounds(prim, dtype);
        Some(self.code.apply(prim, dtype, operands))
    }

    pub fn combine(&mut self, op: Binary, dtype: DType, x: &Name, y: &Name) -> Option<Name> {
        self.apply(&Prim::Binary(op), dtype, &[x.clone(), y.clone()])
    }

    fn fold(&mut self, op: Reduction, dtype: DType, elements: &[Name]) -> Option<Name> {
        let Some((first, rest)) = elements.split_first() else {
            return Some(self.code.identity(op, dtype));
        };
        rest.iter()
            .try_fold(first.clone(), |total, it| self.combine(op.binary(dtype), dtype, &total, it))
    }

    fn elementwise(&mut self, prim: &Prim, args: &[Value], dims: &[usize]) -> Option<Elements> {
        let (last, program) = (*args.last()?, self.program);
        let dtype = self.dtype(last)?;
        let spread = |&arg: &Value| broadcast(&self.tensor(arg)?, &self.dims(arg)?, dims);
        let operands: Vec<_> = args.iter().map(spread).collect::<Option<_>>()?;
        let is_safe = program
            .constant(last)
            .and_then(|it| it.to_i64s().ok())
            .is_some_and(|all| all.iter().all(|&it| it > 0));
        let element = |i: usize| {
            let operands: Vec<_> = operands.iter().map(|all| all[i].clone()).collect();
            if let Some(invalid) =
                wgsl::domain_error(prim, dtype, operands.last()?).filter(|_| !is_safe)
            {
                self.fail_if(&invalid);
            }
            self.apply(prim, dtype, &operands)
        };
        (0..dims.iter().product()).map(element).collect()
    }

    /// Reduces to `kept`, which broadcasts to the dimensions of `x`.
    fn reduced(&mut self, op: Reduction, x: Value, kept: &[usize]) -> Option<Elements> {
        let (elements, dtype) = (self.tensor(x)?, self.dtype(x)?);
        let results: Elements =
            (0..kept.iter().product::<usize>()).map(|it| it.to_string()).collect();
        let destinations = broadcast(&results, kept, &self.dims(x)?)?;
        let reduce = |result: &Name| {
            let own = elements.iter().zip(&destinations).filter(|it| it.1 == result);
            self.fold(op, dtype, &Vec::from_iter(own.map(|it| it.0.clone())))
        };
        results.iter().map(reduce).collect()
    }

    fn softmax(&mut self, dtype: DType, row: &[Name], log: bool) -> Option<Elements> {
        let max = self.fold(Reduction::Max, dtype, row)?;
        let shifted: Elements = row
            .iter()
            .map(|it| self.combine(Binary::Sub, dtype, it, &max))
            .collect::<Option<_>>()?;
        let weights = shifted.chunks(1).map(|it| self.apply(&Prim::Unary(Unary::Exp), dtype, it));
        let weights: Elements = weights.collect::<Option<_>>()?;
        let total = self.fold(Reduction::Sum, dtype, &weights)?;
        let (op, all, by) = match log {
            true => (Binary::Sub, shifted, self.apply(&Prim::Unary(Unary::Log), dtype, &[total])?),
            false => (Binary::Div, weights, total),
        };
        all.iter().map(|it| self.combine(op, dtype, it, &by)).collect()
    }

    fn matmul(
        &mut self,
        args: &[Value],
        transposed: [bool; 2],
        dims: &[usize],
    ) -> Option<Elements> {
        let (&[ref batch @ .., rows, columns], dtype) = (dims, self.dtype(args[0])?) else {
            return None;
        };
        let mut factor = |i: usize| {
            let own = self.dims(args[i])?;
            let matrix = &own[own.len() - 2..];
            Some((
                broadcast(&self.tensor(args[i])?, &own, &[batch, matrix].concat())?,
                matrix[usize::from(!transposed[i])],
            ))
        };
        let ((a, depth), (b, _)) = (factor(0)?, factor(1)?);
        let element = |at: usize| {
            let (matrix, i, j) = (at / (rows * columns), at / columns % rows, at % columns);
            let (a, b) = (&a[matrix * rows * depth..], &b[matrix * depth * columns..]);
            let product = |k: usize| {
                let x = &a[if transposed[0] { k * rows + i } else { i * depth + k }];
                let y = &b[if transposed[1] { j * depth + k } else { k * columns + j }];
                self.combine(Binary::Mul, dtype, x, y)
            };
            let products: Elements = (0..depth).map(product).collect::<Option<_>>()?;
            self.fold(Reduction::Sum, dtype, &products)
        };
        (0..dims.iter().product()).map(element).collect()
    }
}

/// The positions in each line along an axis.
fn lines(dims: &[usize], axis: usize) -> impl Iterator<Item = Vec<usize>> + use<> {
    let [rows, len, inner] = around(dims, axis);
    (0..rows * inner).map(move |line| {
        (0..len).map(|i| (line / inner * len + i) * inner + line % inner).collect()
    })
}
