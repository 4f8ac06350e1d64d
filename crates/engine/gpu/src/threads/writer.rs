//! What is known while a loop's shader is written: where each value is, and what the shader takes.

use anabranch_ir::{Inst, Program, Region, Type, Value};
use anabranch_plan::element_bits;
use anabranch_tensor::{DType, Dims};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ranges::Range;
use crate::device::Features;
use crate::wgsl::{Code, Name, emit};

/// The most elements of a tensor that a thread computes.
pub const MAX_ELEMENTS: usize = 64;
/// The most of one in memory that it uses whole, as a factor of a product.
const MAX_LOADED: usize = 1024;
/// In about the instructions of one pass over the shader. More would take too long to compile.
const MAX_COST: usize = 20_000;

/// The number of rows of each of [`Writer::measured`] follows these.
pub const PARAMS: [&str; 4] = ["is_first", "is_last", "threads", "budget"];
/// The status says whether a thread has failed, and whether one stopped in the last slice before a wait.
pub const STATUS: usize = 0;
/// For each thread, the loop at which it has stopped, or zero, and then its variables.
pub const STATE: usize = 1;

/// The operands after those two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    /// A carry's value before the first trip.
    Start(usize),
    /// Its value after the last, or what each trip gives it.
    End(usize),
    /// A position in [`Writer::inputs`].
    Input(usize),
}

/// A small tensor's elements.
pub type Elements = Vec<Name>;

#[derive(Clone)]
pub enum Held {
    Registers(Elements),
    /// Part of an operand, from this offset on.
    Memory(usize, Name),
}

pub struct Writer<'p> {
    pub program: &'p Program,
    pub features: Features,
    pub code: Code,
    pub values: FxHashMap<Value, Held>,
    pub ranges: FxHashMap<Value, Range>,
    pub operands: Vec<Operand>,
    /// The values from outside that are read, and those of them whose length is a param.
    pub inputs: Vec<Value>,
    pub measured: Vec<Value>,
    outside: FxHashSet<Value>,
    /// The dtype of each variable that may have to be saved.
    pub variables: FxHashMap<Name, DType>,
    /// The values that the enclosing regions have yet to use.
    pub pending: Vec<Value>,
    /// The updates of lists and tensors that are made afterwards, from the rows that trips give.
    pub deferred: Vec<Value>,
    /// Counts the trips of a loop that runs them in order.
    pub trip: Option<Name>,
    pub depth: usize,
    pub loops: usize,
    /// The most times that the loops of library functions go round, in one pass over the shader.
    pub library_rounds: usize,
    pub state_words: usize,
    pub cost: usize,
    pub may_fail: bool,
}

impl<'p> Writer<'p> {
    pub fn new(program: &'p Program, features: Features, regions: [&Region; 2]) -> Self {
        let mut code = Code::default();
        code.name_params(&PARAMS);
        code.first("if thread >= threads { return; }");
        code.first("var failed = false;");
        Self {
            program,
            features,
            code,
            values: FxHashMap::default(),
            ranges: FxHashMap::default(),
            operands: vec![],
            inputs: vec![],
            measured: vec![],
            outside: regions.iter().flat_map(|region| region.captures.iter().copied()).collect(),
            variables: FxHashMap::default(),
            pending: vec![],
            deferred: vec![],
            trip: None,
            depth: 0,
            loops: 0,
            library_rounds: 0,
            state_words: 0,
            cost: 0,
            may_fail: false,
        }
    }

    pub fn is_deferred(&self, inst: &Inst) -> bool {
        inst.results.iter().any(|result| self.deferred.contains(result))
    }

    /// Counts work. Gives `None` once there is too much.
    pub fn spend(&mut self, cost: usize) -> Option<()> {
        self.cost += cost;
        (self.cost <= MAX_COST).then_some(())
    }

    /// The dtype of a tensor, or of a list's elements, if the device has it.
    pub fn dtype(&self, value: Value) -> Option<DType> {
        let ty = self.program.ty(value);
        ty.element().unwrap_or(ty).dtype().filter(|&dtype| self.features.holds(dtype))
    }

    pub fn dims(&self, value: Value) -> Option<Dims> {
        self.program.ty(value).fixed_dims()
    }

    /// The dtype and the number of elements of a tensor that fits registers.
    pub fn small(&self, value: Value) -> Option<(DType, usize)> {
        let count = self.program.ty(value).element_count().filter(|&it| it <= MAX_ELEMENTS)?;
        Some((self.dtype(value)?, count))
    }

    /// The number of an operand.
    pub fn operand(&mut self, operand: Operand) -> usize {
        STATE + 1 + position_or_push(&mut self.operands, operand)
    }

    pub fn variable(&mut self, dtype: DType) -> Name {
        let name = self.code.variable(dtype);
        self.variables.insert(name.clone(), dtype);
        name
    }

    /// New variables for the elements of a small tensor.
    pub fn variables_for(&mut self, value: Value) -> Option<Elements> {
        let (dtype, count) = self.small(value)?;
        self.spend(count)?;
        Some((0..count).map(|_| self.variable(dtype)).collect())
    }

    /// Sets all at once, so that sources may be among the targets.
    pub fn assign(&mut self, targets: &[Elements], sources: &[Elements]) {
        // A carry that is given rows has no variables, so the values are paired before their elements.
        let pairs = targets.iter().zip(sources).flat_map(|(a, b)| a.iter().zip(b));
        let pairs = pairs.filter(|(a, b)| a != b);
        let copies: Vec<_> =
            pairs.map(|(target, source)| (target, self.code.bind(source))).collect();
        copies.into_iter().for_each(|(target, copy)| emit!(self.code, "{target} = {copy};"));
    }

    pub fn is_in_memory(&self, value: Value) -> bool {
        match self.values.get(&value) {
            Some(held) => matches!(held, Held::Memory(..)),
            None => self.outside.contains(&value) || self.program.constant(value).is_some(),
        }
    }

    /// The operand and the offset of a value that is in memory.
    pub fn memory(&mut self, value: Value) -> Option<(usize, Name)> {
        match self.values.get(&value) {
            Some(Held::Memory(operand, offset)) => Some((*operand, offset.clone())),
            None if self.is_in_memory(value) => {
                self.dtype(value)?;
                let input = Operand::Input(position_or_push(&mut self.inputs, value));
                Some((self.operand(input), self.code.constant(DType::U32, 0)))
            }
            _ => None,
        }
    }

    /// The first dimension of a tensor in memory, or the length of a list.
    pub fn rows(&mut self, value: Value) -> Name {
        match self.program.ty(value) {
            Type::Tensor(_, shape) if let Some(rows) = shape.dim(0) => format!("{rows}u"),
            Type::List { len: Some(len), .. } => format!("{len}u"),
            _ => self.code.param(PARAMS.len() + position_or_push(&mut self.measured, value)),
        }
    }

    pub fn tensor(&mut self, value: Value) -> Option<Elements> {
        if let Some(Held::Registers(elements)) = self.values.get(&value) {
            return Some(elements.clone());
        }
        let count = self.program.ty(value).element_count().filter(|&it| it <= MAX_LOADED)?;
        let dtype = self.dtype(value)?;
        if let Some(tensor) = self.program.constant(value) {
            let bits = tensor.bytes().ok()?.chunks(dtype.size()).map(element_bits);
            return Some(bits.map(|bits| self.code.constant(dtype, bits)).collect());
        }
        let (operand, offset) = self.memory(value)?;
        let load = |i| format!("load{operand}({offset} + {i}u)");
        if self.outside.contains(&value) && count <= MAX_ELEMENTS {
            return Some((0..count).map(|i| self.code.hoist(load(i))).collect());
        }
        self.spend(count)?;
        Some((0..count).map(|i| self.code.bind(load(i))).collect())
    }

    pub fn tensors(&mut self, values: &[Value]) -> Option<Vec<Elements>> {
        values.iter().map(|&value| self.tensor(value)).collect()
    }

    pub fn scalar(&mut self, value: Value) -> Option<Name> {
        self.tensor(value).filter(|elements| elements.len() == 1)?.pop()
    }

    pub fn bind(&mut self, values: &[Value], elements: &[Elements]) {
        self.values
            .extend(values.iter().copied().zip(elements.iter().cloned().map(Held::Registers)));
    }

    /// Writes the elements that one trip gives a carry.
    pub fn give(&mut self, carry: usize, trip: &str, elements: &[Name]) {
        let (operand, len) = (self.operand(Operand::End(carry)), elements.len());
        for (i, element) in elements.iter().enumerate() {
            emit!(self.code, "store{operand}({trip} * {len}u + {i}u, {element});");
        }
    }

    /// Has the whole loop given up. The thread goes on with nonsense until its slice ends.
    pub fn give_up_if(&mut self, condition: &str) {
        self.may_fail = true;
        emit!(self.code, "failed |= {condition};");
    }
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|it| *it == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
