//! Finds the counted loops whose trips seem to keep to their own strips of the buffers that they update.
//!
//! ```text
//! for i in range(n):
//!     for j in range(m):          every position in y is i * m plus something,
//!         y[i * m + j] += ...     so trip i seems to keep to y[i * m : (i + 1) * m]
//! ```
//!
//! That is a guess, which the code must check as it runs. If it holds, runs of trips give the same
//! result in any order, and so on several threads.

use anabranch_ir::{Binary, Counted, Effects, Indexing, Inst, Op, Prim, Program, Value, While};
use anabranch_tensor::DType;
use rustc_hash::FxHashMap;

use crate::{Carry, exclusive_carry};

/// No index is traced through more instructions.
const MAX_DEPTH: usize = 6;

#[derive(Clone)]
pub struct Strips {
    pub counted: Counted,
    pub carries: Vec<Share>,
}

/// What a run of trips does with a carry.
#[derive(Clone)]
pub enum Share {
    Independent(Carry),
    /// Reads and updates its strips. The buffer has these versions.
    Strip(Strip, Vec<Value>),
}

/// The trip with the counter at `i` has `width` positions from `(i + shift) * width` on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Strip {
    /// From outside the loop. By default it is 1.
    pub width: Option<Value>,
    pub shift: i64,
}

/// The positions along the first axis that an instruction reads or updates.
pub enum Reach {
    One(Value),
    /// A start and a length.
    Slice(Value, Value),
    /// A start, and what is written from there on.
    Update(Value, Value),
}

impl Reach {
    /// The buffer, and the part of it.
    pub fn of(program: &Program, inst: &Inst) -> Option<(Value, Self)> {
        let Op::Prim(prim, args) = &inst.op else { return None };
        let reach = match prim {
            Prim::Gather(how) | Prim::Scatter(how, _) if *how == Indexing::default() => {
                (program.ty(args[1]).element_count() == Some(1)).then_some(Self::One(args[1]))?
            }
            Prim::Slice { axis: 0, stride: 1 } => Self::Slice(args[1], args[2]),
            Prim::UpdateSlice { axis: 0, stride: 1, .. } => Self::Update(args[2], args[1]),
            _ => return None,
        };
        Some((args[0], reach))
    }

    pub fn start(&self) -> Value {
        let (Self::One(start) | Self::Slice(start, _) | Self::Update(start, _)) = *self;
        start
    }
}

impl Strips {
    /// A value that `is_copied` is never a view of another.
    pub fn of(
        program: &Program,
        repeat: &While,
        is_copied: &dyn Fn(Value) -> bool,
    ) -> Option<Self> {
        let is_pure = repeat.body.effects.is_repeatable() && repeat.cond.effects == Effects::NONE;
        let counted = repeat.counted(&program.values)?;
        (is_pure && counted.counter.step == 1 && !counted.inclusive).then_some(())?;
        let strip = |carry: usize| {
            let versions = exclusive_carry(program, repeat, carry, is_copied)?.versions;
            let strip = Tracer::new(program, repeat, counted).common_strip(&versions)?;
            Some(Share::Strip(strip, versions))
        };
        let share = |(carry, kind): (usize, Option<Carry>)| {
            kind.map(Share::Independent).or_else(|| strip(carry))
        };
        let carries = Carry::of(program, repeat).enumerate().map(share).collect::<Option<_>>()?;
        Some(Self { counted, carries })
    }
}

struct Tracer<'p> {
    program: &'p Program,
    repeat: &'p While,
    counter: Value,
    producers: FxHashMap<Value, (&'p Prim, &'p [Value])>,
}

impl<'p> Tracer<'p> {
    fn new(program: &'p Program, repeat: &'p While, counted: Counted) -> Self {
        let producer = |inst: &'p Inst| match (&inst.op, &inst.results[..]) {
            (Op::Prim(prim, args), &[result]) => Some((result, (prim, &args[..]))),
            _ => None,
        };
        let producers = repeat.body.walk().filter_map(producer).collect();
        Self { program, repeat, counter: repeat.body.params[counted.counter.carry], producers }
    }

    fn common_strip(&self, versions: &[Value]) -> Option<Strip> {
        let touches = |inst: &&Inst| match &inst.op {
            Op::Prim(prim, args) => {
                *prim != Prim::Shape && args.iter().any(|it| versions.contains(it))
            }
            _ => false,
        };
        let strip = |inst: &Inst| {
            let start = Reach::of(self.program, inst)?.1.start();
            let single = self.shift(start, MAX_DEPTH).map(|shift| Strip { width: None, shift });
            single.or_else(|| self.wide_strip(start, MAX_DEPTH))
        };
        let mut strips = self.repeat.body.walk().filter(touches).map(strip);
        let first = strips.next()??;
        strips.all(|it| it == Some(first)).then_some(first)
    }

    /// How far `value` is past the counter, if that is a constant.
    fn shift(&self, value: Value, depth: usize) -> Option<i64> {
        if value == self.counter {
            return Some(0);
        }
        let (shift, constant) =
            (|it| self.shift(it, depth.checked_sub(1)?), |it| self.program.values.constant_int(it));
        match *self.producers.get(&value)? {
            (Prim::Cast(DType::I32 | DType::I64) | Prim::Reshape, args) => shift(args[0]),
            // A negative index may be counted from the end.
            (Prim::Select, &[_, _, plain]) => shift(plain),
            (Prim::Binary(Binary::Add), &[x, y] | &[y, x]) if let Some(n) = constant(y) => {
                shift(x)?.checked_add(n)
            }
            (Prim::Binary(Binary::Sub), &[x, y]) => shift(x)?.checked_sub(constant(y)?),
            _ => None,
        }
    }

    fn wide_strip(&self, value: Value, depth: usize) -> Option<Strip> {
        let inner = |it| self.wide_strip(it, depth.checked_sub(1)?);
        let is_outer = |it: Value| {
            self.program.constant(it).is_some() || self.repeat.body.captures.contains(&it)
        };
        match *self.producers.get(&value)? {
            (Prim::Binary(Binary::Add), &[x, y]) => inner(x).or_else(|| inner(y)),
            (Prim::Binary(Binary::Sub), &[x, _]) => inner(x),
            (Prim::Binary(Binary::Mul), &[x, width] | &[width, x]) if is_outer(width) => {
                Some(Strip { width: Some(width), shift: self.shift(x, MAX_DEPTH)? })
            }
            _ => None,
        }
    }
}
