//! A primitive's decomposition as steps that a back end takes with values of its own.

use anabranch_tensor::Tensor;
use rustc_hash::FxHashMap;

use crate::{Builder, Op, Prim, Program, Type, Value};

/// What [`Builder::decompose`] makes of one primitive on operands of given types.
pub struct Decomposition(Program);

/// What [`Decomposition::evaluate`] asks for the value of.
pub enum Step<'a, T> {
    Constant(&'a Tensor),
    /// A primitive, its operands and the type of its result.
    Apply(&'a Prim, Vec<T>, &'a Type),
}

impl Decomposition {
    pub fn of(prim: &Prim, operands: &[Type]) -> Option<Self> {
        let mut b = Builder::new(None).strict();
        let params = b.begin_function(operands);
        let result = b.decompose(prim, &params).ok()??;
        let main = b.end_function("main", &[result]);
        b.finish(main).ok().map(Self)
    }

    /// The primitives that it uses, each with the type of its last operand.
    pub fn prims(&self) -> impl Iterator<Item = (&Prim, &Type)> {
        self.insts().filter_map(|(prim, args, _)| Some((prim, self.0.ty(*args.last()?))))
    }

    fn insts(&self) -> impl Iterator<Item = (&Prim, &[Value], Value)> {
        self.0.main().body.insts.iter().map(|inst| match &inst.op {
            Op::Prim(prim, args) => (prim, &args[..], inst.results[0]),
            _ => unreachable!("a decomposition has no control flow"),
        })
    }

    /// The result for `operands`. Each value is moved into its last use, which may so reuse it.
    pub fn evaluate<T: Clone, E>(
        &self,
        operands: Vec<T>,
        mut take: impl FnMut(Step<T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let body = &self.0.main().body;
        let mut values: FxHashMap<_, _> = body.params.iter().copied().zip(operands).collect();
        let uses = self.insts().enumerate().flat_map(|(at, it)| it.1.iter().map(move |&x| (x, at)));
        let last_use: FxHashMap<_, _> = uses.collect();
        for (position, (prim, args, result)) in self.insts().enumerate() {
            let operand = |arg: &Value| match self.0.constant(*arg) {
                Some(tensor) => take(Step::Constant(tensor)),
                None => Ok(values[arg].clone()),
            };
            let operands = args.iter().map(operand).collect::<Result<_, E>>()?;
            args.iter()
                .filter(|arg| last_use[arg] == position)
                .for_each(|arg| _ = values.remove(arg));
            values.insert(result, take(Step::Apply(prim, operands, self.0.ty(result)))?);
        }
        Ok(values.remove(&body.results[0]).expect("the last step gives the result"))
    }
}
