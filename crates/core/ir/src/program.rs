//! Programs, regions and instructions.

use std::fmt;

use anabranch_tensor::{DType, Result, Tensor};
use smallvec::SmallVec;

use crate::{Effects, Origin, Prim, Type};

/// A constant, a region's parameter or an instruction's result. Unique within its program.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

pub type Values = SmallVec<[Value; 4]>;

impl Value {
    /// The position in side tables, which are [`ValueTable::len`] long.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// The type of each value, and the content of those that are constants. A constant has no
/// instruction and is in scope everywhere.
#[derive(Clone, Debug, Default)]
pub struct ValueTable {
    types: Vec<Type>,
    constants: Vec<Option<Tensor>>,
}

impl ValueTable {
    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        self.constants[value.index()].as_ref()
    }

    /// The value of a constant with one integer element.
    pub fn constant_int(&self, value: Value) -> Option<i64> {
        self.constant(value).filter(|tensor| tensor.len() == 1)?.to_i64s().ok()?.pop()
    }

    pub fn len(&self) -> usize {
        self.types.len()
    }

    pub fn is_empty(&self) -> bool {
        self.types.is_empty()
    }

    pub(crate) fn set_type(&mut self, value: Value, ty: Type) {
        self.types[value.index()] = ty;
    }

    pub(crate) fn push(&mut self, ty: Type, constant: Option<Tensor>) -> Value {
        self.types.push(ty);
        self.constants.push(constant);
        Value(self.types.len() as u32 - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub(crate) u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub values: ValueTable,
    pub(crate) functions: Vec<Function>,
    pub entry: FunctionId,
}

impl Program {
    pub fn ty(&self, value: Value) -> &Type {
        self.values.ty(value)
    }

    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        self.values.constant(value)
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    /// Every function. Some may be unreachable from the entry until the program is rebuilt.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = (FunctionId, &Function)> {
        self.functions.iter().enumerate().map(|(i, function)| (FunctionId(i as u32), function))
    }

    pub fn main(&self) -> &Function {
        self.function(self.entry)
    }

    /// Every instruction of every function, at any depth.
    pub fn walk(&self) -> impl Iterator<Item = &Inst> {
        self.functions.iter().flat_map(|function| function.body.walk())
    }
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// Captures nothing.
    pub body: Region,
    pub result_types: Vec<Type>,
}

/// Straight-line code. Wherever a value passes into a parameter or out as a result, its type may
/// be narrower than the one that receives it.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub params: Values,
    pub insts: Vec<Inst>,
    pub results: Values,
    /// The values of enclosing regions used here or further in, in increasing order.
    pub captures: Vec<Value>,
    pub effects: Effects,
}

impl Region {
    /// Whether a run that enters it cannot leave it without failing.
    pub fn always_fails(&self) -> bool {
        self.insts.iter().any(|inst| matches!(inst.op, Op::Prim(Prim::Fail { .. }, _)))
    }

    /// Every instruction at any depth, each before those inside it.
    pub fn walk(&self) -> impl Iterator<Item = &Inst> {
        let mut pending = vec![self.insts.iter()];
        std::iter::from_fn(move || {
            loop {
                let Some(inst) = pending.last_mut()?.next() else {
                    pending.pop();
                    continue;
                };
                pending.extend(inst.op.regions().rev().map(|region| region.insts.iter()));
                return Some(inst);
            }
        })
    }
}

#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub results: Values,
    pub effects: Effects,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Op {
    Prim(Prim, Values),
    Case(Case),
    While(Box<While>),
    Call(FunctionId, Values),
    /// Replaced by ordinary instructions before anything runs.
    Derivative(Box<Derivative>),
    /// Gives its `outputs`; removed once all derivatives have been expanded.
    CustomGradient(Box<CustomGradient>),
    /// A region without parameters that a back end may compile as one kernel.
    Fused(Box<Region>),
}

/// Runs one branch. A bool picks branch 0 if false and 1 if true; an int32 out of range picks the
/// last. Branches have no parameters.
#[derive(Clone, Debug)]
pub struct Case {
    pub selector: Value,
    pub branches: Vec<Region>,
}

impl Case {
    pub(crate) fn can_choose(selector: &Type, branches: usize) -> bool {
        (*selector == Type::scalar(DType::Bool) && branches == 2)
            || (*selector == Type::scalar(DType::I32) && branches > 0)
    }

    /// The branch that `selector` picks among `branches`.
    pub fn taken(selector: &Tensor, branches: usize) -> Result<usize> {
        let index = match selector.dtype() {
            DType::Bool => selector.item::<bool>()?.into(),
            _ => selector.item::<i32>()?,
        };
        Ok(usize::try_from(index).unwrap_or(usize::MAX).min(branches - 1))
    }
}

/// Both regions take the carries, which start as `inits`. `cond` gives a bool scalar, `body` gives
/// the next carries, and the instruction gives the last.
#[derive(Clone, Debug)]
pub struct While {
    pub inits: Values,
    pub cond: Region,
    pub body: Region,
    /// The most states that reversing this loop may hold.
    pub checkpoints: Option<usize>,
}

impl While {
    /// Each list of values that stand for the carries before the loop ends.
    pub fn carries(&self) -> [&Values; 4] {
        [&self.inits, &self.cond.params, &self.body.params, &self.body.results]
    }
}

/// Derivatives of `of` by `wrt`, along the instructions that precede this one in its own region.
/// Each of `wrt` is the result of a `Watch` in that region.
#[derive(Clone, Debug)]
pub struct Derivative {
    pub mode: Mode,
    pub of: Values,
    pub wrt: Values,
    pub seeds: Values,
    /// Applies to the loops on the path that name no limit of their own.
    pub checkpoints: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A seed for each of `wrt`, and a result for each of `of`.
    Forward,
    /// A seed for each of `of`, and a result for each of `wrt`.
    Reverse,
}

/// Sends the cotangents of its results to `inputs` through `backward`, and none to `outputs`.
#[derive(Clone, Debug)]
pub struct CustomGradient {
    pub outputs: Values,
    pub inputs: Values,
    /// Takes a cotangent for each output and gives one for each input. It captures what it needs
    /// of the forward computation.
    pub backward: Region,
    /// Whether it serves only the first derivative that passes it, so that the next one follows
    /// `outputs`, as in JAX. In TensorFlow it serves all.
    pub once: bool,
}

impl Op {
    /// What it is called in reports, without its attributes.
    pub fn name(&self) -> String {
        match self {
            Self::Prim(Prim::Host(host), _) => host.name().into(),
            Self::Prim(prim, _) => prim.to_string().split('<').next().unwrap_or_default().into(),
            Self::Case(_) => "case".into(),
            Self::While(_) => "while".into(),
            Self::Call(..) => "call".into(),
            Self::Derivative(_) => "derivative".into(),
            Self::CustomGradient(_) => "custom_gradient".into(),
            Self::Fused(_) => "fused".into(),
        }
    }

    /// The values that the op takes directly, without what its regions capture.
    pub fn operands(&self) -> impl Iterator<Item = Value> + '_ {
        let groups: [&[Value]; 3] = match self {
            Self::Prim(_, args) | Self::Call(_, args) => [args, &[], &[]],
            Self::Case(case) => [std::slice::from_ref(&case.selector), &[], &[]],
            Self::While(repeat) => [&repeat.inits, &[], &[]],
            Self::Derivative(d) => [&d.of, &d.wrt, &d.seeds],
            Self::CustomGradient(custom) => [&custom.outputs, &custom.inputs, &[]],
            Self::Fused(_) => [&[], &[], &[]],
        };
        groups.into_iter().flatten().copied()
    }

    pub fn regions(&self) -> impl DoubleEndedIterator<Item = &Region> {
        let (first, rest): (Option<&Region>, &[Region]) = match self {
            Self::Prim(..) | Self::Call(..) | Self::Derivative(_) => (None, &[]),
            Self::Case(case) => (None, &case.branches),
            Self::While(repeat) => (Some(&repeat.cond), std::slice::from_ref(&repeat.body)),
            Self::CustomGradient(custom) => (Some(&custom.backward), &[]),
            Self::Fused(region) => (Some(region), &[]),
        };
        first.into_iter().chain(rest)
    }

    /// The operands, then what each region captures. A value may come more than once.
    pub fn uses(&self) -> impl Iterator<Item = Value> + '_ {
        self.operands().chain(self.regions().flat_map(|region| region.captures.iter().copied()))
    }
}
