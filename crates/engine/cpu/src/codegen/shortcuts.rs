//! Lets each way into a block that only branches on a flag take that branch itself.
//!
//! ```text
//! a: jump c(false)              a: jump no
//! b: jump c(x > y)       =>     b: brif x > y, yes, no
//! c(flag): brif flag, yes, no
//! ```
//!
//! Python's `and` and `or` give such blocks, and so do loops that end by `break`.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstructionData, Opcode, Value, ValueDef,
};
use rustc_hash::FxHashMap;

/// The most instructions that are copied from such a block.
const MAX_COPIED: usize = 6;

pub fn take_shortcuts(function: &mut Function) {
    let blocks = Vec::from_iter(function.layout.blocks());
    // Whether a block is entered by other means than jumps, or has a value that others use.
    let mut must_stay = SecondaryMap::<Block, bool>::new();
    let mut jumps = SecondaryMap::<Block, Vec<Inst>>::new();
    for &block in &blocks {
        for inst in function.layout.block_insts(block) {
            let dfg = &function.dfg;
            for home in dfg.inst_values(inst).filter_map(|value| home(function, value)) {
                must_stay[home] |= home != block;
            }
            for call in dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
            {
                let target = call.block(&dfg.value_lists);
                match dfg.insts[inst].opcode() {
                    Opcode::Jump if target != block => jumps[target].push(inst),
                    _ => must_stay[target] = true,
                }
            }
        }
    }
    for &block in blocks.iter().rev().filter(|&&block| !must_stay[block]) {
        if branches_on_its_flag(function, block) {
            jumps[block].iter().for_each(|&jump| copy_over(function, block, jump));
        }
    }
}

fn home(function: &Function, value: Value) -> Option<Block> {
    match function.dfg.value_def(value) {
        ValueDef::Param(block, _) => Some(block),
        definition => function.layout.inst_block(definition.inst()?),
    }
}

fn branches_on_its_flag(function: &Function, block: Block) -> bool {
    let last = function.layout.last_inst(block).map(|inst| function.dfg.insts[inst]);
    matches!(last, Some(InstructionData::Brif { arg, .. }) if function.dfg.block_params(block).contains(&arg))
        && function.layout.block_insts(block).nth(MAX_COPIED).is_none()
}

/// Puts the instructions of `block` in the place of a jump to it.
fn copy_over(function: &mut Function, block: Block, jump: Inst) {
    let (dfg, layout) = (&mut function.stencil.dfg, &mut function.stencil.layout);
    let InstructionData::Jump { destination, .. } = dfg.insts[jump] else { return };
    let args = destination.args(&dfg.value_lists).filter_map(|arg: BlockArg| arg.as_value());
    let mut renamed: FxHashMap<_, _> = dfg.block_params(block).iter().copied().zip(args).collect();
    for inst in Vec::from_iter(layout.block_insts(block)) {
        let copy = dfg.clone_inst(inst);
        dfg.map_inst_values(copy, |value| renamed.get(&value).copied().unwrap_or(value));
        let results = dfg.inst_results(inst).iter().copied();
        renamed.extend(results.zip(dfg.inst_results(copy).iter().copied()));
        if let InstructionData::Brif { arg, blocks, .. } = dfg.insts[copy]
            && let Some(InstructionData::UnaryImm { imm, .. }) =
                dfg.value_def(arg).inst().map(|it| dfg.insts[it])
        {
            let destination = blocks[usize::from(imm.bits() == 0)];
            dfg.insts[copy] = InstructionData::Jump { opcode: Opcode::Jump, destination };
        }
        layout.insert_inst(copy, jump);
    }
    layout.remove_inst(jump);
}
