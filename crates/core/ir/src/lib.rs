//! Typed SSA with `case` and `while` regions and calls, over a closed set of primitives.
//!
//! A [`Program`] is made by a [`Builder`], which infers types, folds and deduplicates, and is never
//! changed afterwards: a pass reads one program and writes another through a [`Rebuilder`].
//! Instructions run in order. A region may use any value of the regions around it.

mod builder;
mod counting;
mod datum;
mod decomposition;
mod effects;
mod elementwise;
mod host;
mod infer;
mod info;
mod miss;
mod origin;
mod prim;
mod program;
mod rebuild;
pub mod shape_rules;
mod stage;
mod text;
mod types;
mod variable;
mod verify;

pub use builder::{Builder, Folder, LoopPart};
pub use counting::{Counted, Induction, Producers};
pub use datum::{Datum, List};
pub use decomposition::{Decomposition, Step};
pub use effects::Effects;
pub use elementwise::{Binary, Compare, Unary};
pub use host::{Env, Host, HostOp};
pub use infer::{Operand, infer};
pub use info::{Class, Cost, Info, Role, Tangent};
pub use miss::{Miss, Reason};
pub use origin::Origin;
pub use prim::{Combine, ConvSpec, Indexing, Padding, Prim, Reduction};
pub use program::{
    Case, CustomGradient, Derivative, Function, FunctionId, Inst, Mode, Op, Program, Region, Value,
    ValueTable, Values, While,
};
pub use rebuild::{Pass, Rebuilder, rebuild};
pub use stage::stage;
pub use text::{parse, parse_with};
pub use types::Type;
pub use variable::{Remote, Variable};
pub use verify::verify;

/// How deep regions may nest within one function.
pub const MAX_NESTING: usize = 256;

/// Runs `f` with stack to spare. Every recursion into a region or a call goes through this.
pub fn deeper<R>(f: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(512 << 10, 8 << 20, f)
}
