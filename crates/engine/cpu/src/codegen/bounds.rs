//! Checks of single indices, which inner loops are full of: each is one branch, or none if it has
//! been made before.

use anabranch_ir::{Compare, Indexing, Op, Prim, Program, Type, Value, While};
use anabranch_tensor::{DType, Tensor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData, Opcode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::extent::Extent;
use super::{Codegen, WORD};

/// So many checks back, one that is repeated is left out.
const RECENT_CHECKS: usize = 32;

/// An index that is known to be below `len`, and the same as a position.
pub struct Checked {
    index: Extent,
    len: Extent,
    position: Extent,
}

/// What a `select(i < 0, i + n, i)` is for. Such an `i` is seldom negative, so a branch costs less
/// than the select, which a load would have to wait for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wrap {
    /// The index of a gather or a scatter, whose own check serves as the branch.
    Index,
    /// Compared without its sign, as one of several indices.
    Compared,
}

pub fn wraps(program: &Program) -> FxHashMap<Value, Wrap> {
    let (mut operands, mut found) = (FxHashMap::default(), FxHashMap::default());
    for inst in program.walk() {
        let Op::Prim(prim, args) = &inst.op else { continue };
        match prim {
            Prim::Gather(_) | Prim::Scatter(..) => _ = found.entry(args[1]).or_insert(Wrap::Index),
            Prim::Cast(DType::U64) => _ = found.insert(args[0], Wrap::Compared),
            Prim::Select | Prim::Compare(Compare::Lt) => {
                _ = operands.insert(inst.results[0], &args[..])
            }
            _ => {}
        }
    }
    found.retain(|index, _| {
        let Some(&&[test, _, plain]) = operands.get(index) else { return false };
        let is_sign = matches!(operands.get(&test), Some(&&[x, zero])
            if x == plain && program.values.constant_int(zero) == Some(0));
        is_sign && *program.ty(*index) == Type::scalar(DType::I64)
    });
    found
}

/// The elements that are read only so that their indices are checked.
pub fn only_checked(program: &Program) -> FxHashSet<Value> {
    super::rows::only_used_by(program, |inst| match &inst.op {
        Op::Prim(Prim::Keep, args) if args.len() == 1 => Some(args[0]),
        _ => None,
    })
}

impl Codegen<'_, '_> {
    pub(super) fn wrap_by_branch(&mut self, args: &[Value], result: Value) -> Option<()> {
        let [is_negative, wrapped, plain] = [0, 1, 2].map(|i| self.scalar(args[i]));
        let (rare, done) = (self.cold_block(), self.b.create_block());
        self.b.ins().brif(is_negative, rare, &[], done, &[plain.into()]);
        self.b.switch_to_block(rare);
        let wrapped = self.added_again(wrapped);
        self.b.ins().jump(done, &[wrapped.into()]);
        self.b.switch_to_block(done);
        let index = self.b.append_block_param(done, WORD);
        self.define_scalars(result, [index].into_iter().collect())
    }

    pub(super) fn definition(&self, x: clif::Value) -> Option<InstructionData> {
        self.b.func.dfg.value_def(x).inst().map(|inst| self.b.func.dfg.insts[inst])
    }

    /// The same sum, made here, so that the first may turn out to be unused.
    fn added_again(&mut self, sum: clif::Value) -> clif::Value {
        match self.definition(sum) {
            Some(InstructionData::Binary { opcode: Opcode::Iadd, args: [x, y] }) => {
                self.b.ins().iadd(x, y)
            }
            _ => sum,
        }
    }

    pub(super) fn is_checked(&self, index: Extent, len: Extent) -> bool {
        self.checked.iter().rev().take(RECENT_CHECKS).any(|it| (it.index, it.len) == (index, len))
    }

    pub(super) fn note_checked(&mut self, index: Extent, len: Extent) {
        self.checked.push(Checked { index, len, position: index });
    }

    /// The value of a scalar index. The function fails unless it is below `len`.
    pub(super) fn checked_index(&mut self, value: Value, len: Extent) -> Option<Extent> {
        let index = self.index(value)?;
        if self.current.inst.is_some_and(|inst| self.is_settled(inst)) {
            return Some(index);
        }
        let mut recent = self.checked.iter().rev().take(RECENT_CHECKS);
        if let Some(known) = recent.find(|it| (it.index, it.len) == (index, len)) {
            return Some(known.position);
        }
        let is_wrap = self.unit.wraps.get(&value) == Some(&Wrap::Index);
        let position = match index {
            Extent::Dynamic(chosen)
                if is_wrap
                    && let Some(InstructionData::Ternary { opcode: Opcode::Select, args }) =
                        self.definition(chosen) =>
            {
                self.wrapped_position([args[1], args[2]], len)
            }
            _ => {
                self.require_inside(index, len);
                index
            }
        };
        self.checked.push(Checked { index, len, position });
        Some(position)
    }

    fn wrapped_position(&mut self, [wrapped, plain]: [clif::Value; 2], len: Extent) -> Extent {
        let (rare, done, size) = (self.cold_block(), self.b.create_block(), self.word(len));
        let is_inside = self.b.ins().icmp(IntCC::UnsignedLessThan, plain, size);
        self.b.ins().brif(is_inside, done, &[plain.into()], rare, &[]);
        self.b.switch_to_block(rare);
        let is_negative = self.b.ins().icmp_imm_s(IntCC::SignedLessThan, plain, 0);
        let wrapped = self.added_again(wrapped);
        let index = self.b.ins().select(is_negative, wrapped, plain);
        self.require_inside(Extent::Dynamic(index), len);
        self.b.set_cold_block(self.b.current_block().expect("a block is open"));
        self.b.ins().jump(done, &[index.into()]);
        self.b.switch_to_block(done);
        Extent::Dynamic(self.b.append_block_param(done, WORD))
    }

    /// Unlike `require_below`, this keeps no operand alive for the sake of the error.
    fn require_inside(&mut self, index: Extent, len: Extent) {
        let is_inside = self.holds(index, IntCC::UnsignedLessThan, len);
        if is_inside == Extent::ONE {
            return;
        }
        let (is_inside, next, outside) =
            (self.word(is_inside), self.b.create_block(), self.cold_block());
        self.b.ins().brif(is_inside, next, &[], outside, &[]);
        self.b.switch_to_block(outside);
        let inputs = [index, len].map(|it| self.word(it));
        self.fail_with(&inputs, |cx, words| {
            // The interpreter words the error, for as many empty rows.
            let index = Tensor::scalar(words.next() as i64);
            let args = [Tensor::zeros(DType::U8, &[words.next(), 0])?.into(), index.into()];
            let (read, row) = (Prim::Gather(Indexing::default()), Type::fixed(DType::U8, &[0]));
            anabranch_interp::eval(&read, args.into_iter().collect(), &[row], &cx.env)?;
            anabranch_tensor::bail!(Internal, "native code refused a valid index")
        });
        self.b.switch_to_block(next);
    }

    /// In a loop's body, a counter that rises from zero or more is below its limit.
    pub(super) fn note_counter(&mut self, repeat: &While) -> Option<()> {
        let values = &self.unit.program.values;
        let counted = repeat.counted(values).filter(|it| it.counter.step > 0 && !it.inclusive)?;
        values.constant_int(counted.counter.init).filter(|&first| first >= 0)?;
        let index = self.index(repeat.body.params[counted.counter.carry])?;
        // The code for a run of trips has the limit only if the body uses it.
        let is_bound = self.unit.bindings[counted.limit.index()].is_some();
        (is_bound || values.constant(counted.limit).is_some()).then_some(())?;
        let len = self.index(counted.limit)?;
        self.note_checked(index, len);
        Some(())
    }
}
